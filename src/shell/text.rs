//! Makes text fit for a terminal: harmless, of a known width, and in colour.

use std::borrow::Cow;
use std::sync::LazyLock;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Each is its SGR code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Magenta = 35,
    Cyan = 36,
}

impl Style {
    /// Only for what goes to a terminal.
    pub fn paint(self, text: &str) -> Cow<'_, str> {
        static IS_PLAIN: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) || is_dumb());
        if *IS_PLAIN || text.is_empty() { text.into() } else { format!("\x1b[{}m{text}\x1b[0m", self as u8).into() }
    }
}

/// Whether the terminal knows no escape sequences.
pub fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Whether it is all printable ASCII, so that it needs no escapes and each byte takes one column.
pub fn is_plain(text: &[u8]) -> bool {
    // A pass without an early exit is vectorized.
    text.iter().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

/// The text with an escape in place of each character that would steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, &[])
}

/// Like [`printable`], but tabs and line breaks stay.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escape(text, &['\t', '\n'])
}

fn escape<'a>(text: &'a str, allowed: &[char]) -> Cow<'a, str> {
    // Besides the control characters, these break a line or turn the rest of it round.
    let steers = |c: char| {
        (c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')) && !allowed.contains(&c)
    };
    if is_plain(text.as_bytes()) || !text.contains(steers) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown.into()
}

/// How many columns of a terminal some printable text takes.
pub fn width(text: &str) -> usize {
    match text.strip_suffix('…').map_or((text, 0), |start| (start, 1)) {
        (start, mark) if start.is_ascii() => start.len() + mark,
        _ => text.graphemes(true).map(UnicodeWidthStr::width).sum(),
    }
}

/// The longest start of the text that fits.
fn head(text: &str, room: usize) -> &str {
    // One byte more, as a mark after the last letter would belong to it.
    if text.as_bytes()[..text.len().min(room.saturating_add(1))].is_ascii() {
        return &text[..text.len().min(room)];
    }
    let mut used = 0;
    let too_far = text.grapheme_indices(true).find(|(_, grapheme)| {
        used += grapheme.width();
        used > room
    });
    too_far.map_or(text, |(at, _)| &text[..at])
}

/// The text, or its start and `…` if it does not fit.
pub fn cut(text: &str, room: usize) -> Cow<'_, str> {
    if head(text, room).len() == text.len() {
        return text.into();
    }
    shortened(text, room).concat().into()
}

/// What is shown of text that does not fit: its start, and `…` if there is room for that.
pub fn shortened(text: &str, room: usize) -> [&str; 2] {
    room.checked_sub(1).map_or(["", ""], |room| [head(text, room), "…"])
}

/// One or more lines that fit. They break after a space where they can.
pub fn wrap(mut text: &str, room: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    loop {
        let fitting = head(text, room);
        let least = text.graphemes(true).next().map_or(0, str::len);
        let space = fitting.rfind(' ').filter(|_| fitting.len() < text.len());
        let (line, rest) = text.split_at(space.map_or(fitting.len().max(least), |at| at + 1));
        lines.push(line);
        if rest.is_empty() {
            return lines;
        }
        text = rest;
    }
}

/// `1,234,567`.
pub fn grouped(count: u64) -> String {
    if count < 1_000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1_000), count % 1_000) }
}

/// `1 row`, `1,234 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `987`, `12.3k`, `4.5M`.
pub fn rounded(count: u64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let unit = units.into_iter().find(|(size, _)| count >= 1_000 && count as f64 >= size * 0.99995);
    unit.map_or_else(|| count.to_string(), |(size, name)| format!("{:.1}{name}", count as f64 / size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_and_wrapped_between_whole_characters() {
        assert_eq!([6, 5, 4, 1, 0].map(|room| cut("日本語", room)), ["日本語", "日本…", "日…", "…", ""]);
        assert_eq!(cut("e\u{301}e\u{301}e\u{301}", 2), "e\u{301}…");
        assert_eq!([4, 3, 2, 0].map(|room| cut("abc", room)), ["abc", "abc", "a…", ""]);
        assert_eq!(cut("abe\u{301}", 3), "abe\u{301}");
        assert_eq!(["ab", "ab…", "日…"].map(width), [2, 3, 3]);
        assert_eq!(wrap("to be 日本語です", 7), ["to be ", "日本語", "です"]);
        assert_eq!(wrap("日本", 1), ["日", "本"]);
        assert_eq!(wrap("", 5), [""]);
    }

    #[test]
    fn what_would_steer_a_terminal_is_escaped() {
        assert_eq!(printable("a\x1b[2J\u{9b}\u{202e}\n"), r"a\u{1b}[2J\u{9b}\u{202e}\n");
        assert_eq!(printable_lines("a\tb\r\n"), "a\tb\\r\n");
    }

    #[test]
    fn counts_are_easy_to_read() {
        assert_eq!(grouped(1_002_030), "1,002,030");
        assert_eq!([999, 1_000, 999_949, 999_999].map(rounded), ["999", "1.0k", "999.9k", "1.0M"]);
    }
}
