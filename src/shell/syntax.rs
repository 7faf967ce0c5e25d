//! Splits SQL into tokens and colours it. Unlike the parser's tokenizer, it takes any half-typed text.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::text::Style;
use crate::sql::parse::TYPE_NAMES;

/// The words that begin a statement.
pub const VERBS: &str = "BEGIN CREATE DESCRIBE DROP EXECUTE EXPLAIN INSERT RESET SELECT SET SHOW STOP USE VALUES WITH";

pub const KEYWORDS: &str = "\
    AFTER ALL ANALYZE AND AS ASC BETWEEN BY CASCADE CASE CAST COMMENT CROSS CUBE CURRENT DATABASE DAY DEFINE DESC \
    DESCRIPTOR DISTINCT DRAIN ELSE END ENFORCED ESCAPE EXCEPT EXCLUDING EXISTS FALSE FETCH FILTER FIRST FOLLOWING FOR \
    FROM FULL GROUP GROUPING HAVING HOUR IF IN INCLUDING INNER INSERT INTERSECT INTERVAL INTO IS JOB JOIN KEY LAST \
    LATERAL LEFT LIKE LIMIT MATCH MATCH_RECOGNIZE MEASURES METADATA MINUTE MONTH NOT NULL NULLS OF OFFSET ON OPTIONS OR \
    ORDER ORDINALITY OUTER OVER PARTITION PARTITIONED PATTERN PER PRECEDING PRIMARY QUALIFY RANGE RIGHT ROLLUP ROWS \
    SAVEPOINT SECOND SELECT SET SETS SKIP STATEMENT SYSTEM_TIME TABLE TEMPORARY THEN TO TRUE UNBOUNDED UNION UNNEST \
    USING VALUES VIEW VIRTUAL WATERMARK WHEN WHERE WINDOW WITH WITHIN YEAR";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    /// A name in backticks.
    Quoted,
    /// In single quotes.
    Text,
    Number,
    Comment,
    Space,
    /// From a backslash to the end of its line.
    Command,
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    /// Whether it is one of these words or marks, which spaces separate.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').any(|word| word.eq_ignore_ascii_case(self.text))
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.kind, Kind::Space | Kind::Comment)
    }

    /// Whether its closing quote is still to come.
    pub fn is_open(&self) -> bool {
        matches!(self.kind, Kind::Text | Kind::Quoted) && self.text.matches(&self.text[..1]).count() % 2 == 1
    }

    /// What it stands for, without its quotes.
    pub fn value(&self) -> String {
        if !matches!(self.kind, Kind::Text | Kind::Quoted) {
            return self.text.to_owned();
        }
        let quote = &self.text[..1];
        self.text[1..self.text.len() - usize::from(!self.is_open())].replace(&quote.repeat(2), quote)
    }
}

/// Together they are the whole text. What a hint holds is not a comment.
pub fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?s)/\*\+|--[^\n]*|/\*.*?(?:\*/|\z)|'(?:[^']|'')*'?|`(?:[^`]|``)*`?|\\[^\n]*|[0-9][0-9.eE]*|[\w$]+|\s+|.";
        Regex::new(pattern).expect("the pattern is valid")
    });
    TOKEN.find_iter(sql).map(|found| {
        let kind = match found.as_str().as_bytes() {
            b"/*+" => Kind::Mark,
            [b'-', b'-', ..] | [b'/', b'*', ..] => Kind::Comment,
            [b'\'', ..] => Kind::Text,
            [b'`', ..] => Kind::Quoted,
            [b'\\', ..] => Kind::Command,
            [b'0'..=b'9', ..] => Kind::Number,
            _ if found.as_str().starts_with(char::is_whitespace) => Kind::Space,
            _ if found.as_str().starts_with(|c: char| c.is_alphabetic() || c == '_') => Kind::Word,
            _ => Kind::Mark,
        };
        Token { kind, text: found.as_str(), start: found.start() }
    })
}

pub fn highlight(sql: &str) -> String {
    let style = |token: &Token<'_>| match token.kind {
        Kind::Word if token.is(KEYWORDS) || token.is(VERBS) => Some(Style::Magenta),
        Kind::Word if TYPE_NAMES.iter().any(|name| token.is(name)) => Some(Style::Cyan),
        Kind::Text => Some(Style::Green),
        Kind::Number => Some(Style::Yellow),
        Kind::Comment => Some(Style::Dim),
        Kind::Command => Some(Style::Bold),
        _ => None,
    };
    tokens(sql).map(|token| style(&token).map_or(Cow::from(token.text), |style| style.paint(token.text))).collect()
}
