//! Values that a program gives for the `?` marks of its SQL.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::render::token_text;
use super::tokens::Piece;
use super::{is_word, place_of};
use crate::error::{Result, bail, error};

/// The value of a `?`. It takes the place of a literal after the text has been read, so it is never taken for SQL.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Parameter {
    /// NULL.
    Null,
    /// A BOOLEAN.
    Boolean(bool),
    /// An INT, or a BIGINT if it needs one.
    Integer(i64),
    /// A DOUBLE, which must be finite.
    Double(f64),
    /// A STRING. For a time or a decimal, write `CAST(? AS …)`.
    Text(String),
    /// BYTES.
    Bytes(Vec<u8>),
}

macro_rules! conversions {
    ($($variant:ident: $($from:ty),*;)*) => {$($(
        impl From<$from> for Parameter {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

conversions! {
    Boolean: bool;
    Integer: i32, u32, i64;
    Double: f64;
    Text: &str, String;
    Bytes: &[u8], Vec<u8>;
}

impl<T: Into<Self>> From<Option<T>> for Parameter {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

impl Parameter {
    fn token(&self) -> Result<Token> {
        Ok(match self {
            Self::Null => Token::make_keyword("NULL"),
            Self::Boolean(value) => Token::make_keyword(if *value { "TRUE" } else { "FALSE" }),
            Self::Integer(value) => Token::Number(value.to_string(), false),
            Self::Double(value) if value.is_finite() => Token::Number(format!("{value:e}"), false),
            Self::Double(value) => bail!(Invalid, "a parameter is {value}, for which SQL has no literal"),
            Self::Text(value) => Token::SingleQuotedString(value.clone()),
            Self::Bytes(value) => Token::HexStringLiteral(hex::encode(value)),
        })
    }
}

/// Puts the parameters in place of the marks, in order. Within `PATTERN (…)` a `?` is a quantifier.
pub(super) fn bind(pieces: &mut [Piece], parameters: &[Parameter]) -> Result<()> {
    let (mut marks, mut pattern_depth, mut follows_pattern) = (0, 0, false);
    let mut unbound = None;
    for (TokenWithSpan { token, span }, text) in pieces {
        match token {
            Token::Whitespace(_) => continue,
            Token::LParen if follows_pattern || pattern_depth > 0 => pattern_depth += 1,
            Token::RParen if pattern_depth > 0 => pattern_depth -= 1,
            Token::Placeholder(mark) if mark == "?" && pattern_depth == 0 => {
                match parameters.get(marks) {
                    Some(parameter) => {
                        *token = parameter.token()?;
                        *text = format!(" {} ", token_text(token));
                    }
                    None => unbound = unbound.or(place_of(*span)),
                }
                marks += 1;
            }
            _ => {}
        }
        follows_pattern = is_word(token, "PATTERN");
    }
    if marks != parameters.len() {
        let error = error!(Invalid, "the SQL has {marks} '?', but {} parameters are given", parameters.len());
        return Err(error.placed(unbound));
    }
    Ok(())
}
