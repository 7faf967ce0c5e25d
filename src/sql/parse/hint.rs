//! `/*+ … */` hints, which sqlparser would drop as comments.

use sqlparser::ast::{ObjectName, OptimizerHint};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::{Name, Words, discreet, parse_options, parser_for, place_of, unsupported};
use crate::error::{Error, Result, error};

const MARK: &str = "/*+";
/// Hints that choose among Flink's own ways to run a join.
const TUNING: &[&str] = &["BROADCAST", "SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "LOOKUP", "MULTI_JOIN"];

/// Turns a hint after a table's name into a last part of that name, which any parser then keeps.
pub fn attach_to_tables(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut result: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let Token::Whitespace(Whitespace::MultiLineComment(comment)) = &token.token else {
            result.push(token);
            continue;
        };
        let before = result.iter().rfind(|token| !matches!(token.token, Token::Whitespace(_)));
        match (comment.strip_prefix('+'), before.map(|token| &token.token)) {
            (Some(_), Some(Token::Word(word))) if word.keyword == Keyword::SELECT => result.push(token),
            (Some(hint), Some(Token::Word(_) | Token::SingleQuotedString(_))) => {
                let part = Token::make_word(&format!("{MARK}{hint}"), Some('`'));
                result.extend([Token::Period, part].map(|part| TokenWithSpan::new(part, token.span)));
            }
            (Some(_), _) => {
                return Err(error!(Invalid, "a hint must follow SELECT or a table's name").placed(place_of(token.span)));
            }
            (None, _) => result.push(TokenWithSpan::new(Token::Whitespace(Whitespace::Space), token.span)),
        }
    }
    Ok(result)
}

impl Name {
    /// A table's name, and the options that a hint after it gives.
    pub fn with_hint(name: &ObjectName) -> Result<(Self, Vec<(String, String)>)> {
        let mut parts: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect();
        let mut options = Vec::new();
        if let Some(hint) = parts.pop_if(|part| part.starts_with(MARK)) {
            for_each_hint(&hint[MARK.len()..], |parser| {
                parser.require("OPTIONS")?;
                options.extend(parse_options(parser)?);
                Ok(())
            })?;
        }
        Ok((Self::from_parts(parts)?, options))
    }
}

/// The tables that a SELECT's STATE_TTL hints name, each with its duration.
pub fn state_time_to_live(hints: &[OptimizerHint]) -> Result<Vec<(String, String)>> {
    let mut tables = Vec::new();
    for hint in hints {
        for_each_hint(&hint.text, |parser| {
            match parser.require_any(&[&["STATE_TTL", "OPTIONS"], TUNING].concat())? {
                "STATE_TTL" => tables.extend(parse_options(parser)?),
                "OPTIONS" => return Err(unsupported("OPTIONS anywhere but after a table's name")),
                "LOOKUP" if hint.text.contains("retry-predicate") => {
                    return Err(unsupported("the LOOKUP hint's 'retry-predicate'"));
                }
                tuning => {
                    if parser.consume_token(&Token::LParen) {
                        while !matches!(parser.next_token().token, Token::RParen | Token::EOF) {}
                    }
                    tracing::info!("the hint {tuning} only tunes Flink's runtime, and has no effect");
                }
            }
            Ok(())
        })?;
    }
    Ok(tables)
}

fn for_each_hint(text: &str, mut parse: impl FnMut(&mut sqlparser::parser::Parser<'_>) -> Result<()>) -> Result<()> {
    let in_hint = |error: Error| error.unplaced().at("in a hint");
    let mut parser = parser_for(text).map_err(in_hint)?;
    while parser.peek_token_ref().token != Token::EOF {
        parse(&mut parser).map_err(|error| in_hint(discreet(error, &parser)))?;
        let _optional = parser.consume_token(&Token::Comma);
    }
    Ok(())
}
