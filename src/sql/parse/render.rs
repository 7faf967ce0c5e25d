//! Definitions back to text.

use sqlparser::tokenizer::Token;

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn identifier(name: impl AsRef<str>) -> String {
    format!("`{}`", name.as_ref().replace('`', "``"))
}

/// Text that reads back as the token.
pub(super) fn token_text(token: &Token) -> String {
    match token {
        Token::SingleQuotedString(text) | Token::UnicodeStringLiteral(text) | Token::NationalStringLiteral(text) => {
            quoted(text)
        }
        Token::Word(word) if word.quote_style.is_some() => identifier(&word.value),
        Token::Whitespace(_) => " ".to_owned(),
        other => other.to_string(),
    }
}
