//! What the text formats share for reading many lines at once, a column at a time.
//!
//! A loop over one column of many lines does the same to each, and no line waits for the one before. That makes it
//! several times as fast as reading record by record. It takes only the lines that it is sure of, and stops at the first
//! other one. That goes to the reader of single records, so all errors and oddities are dealt with there alone.

use std::ops::Range;

use crate::data::text::simd::{Baseline, POWERS_OF_TEN, Simd};

/// The lines of one pass stay in the core's cache, and a byte can number them.
pub const MOST_LINES: usize = 256;
/// A pass looks no further for its lines.
pub const MOST_BYTES: usize = 256 << 10;
/// A pass that takes fewer lines has cost more than it has saved.
const FEWEST_LINES: usize = 16;
const LONGEST_PAUSE: u32 = 1_024;

/// Chooses how many lines a pass tries. What it has done beyond an odd line is lost, so it tries fewer where those
/// are common, and pauses for more and more records where they are the rule.
pub struct Throttle {
    lines: usize,
    /// How many records are read singly before the next pass, and after it if that fails too.
    pause: u32,
    next_pause: u32,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { lines: MOST_LINES, pause: 0, next_pause: 1 }
    }
}

impl Throttle {
    /// How many lines to try, if it is time for a pass.
    #[inline]
    pub fn lines(&mut self, most_rows: usize) -> Option<usize> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        (most_rows >= FEWEST_LINES).then(|| self.lines.min(most_rows))
    }

    /// Notes how many lines a pass has tried, and how many of them it has taken.
    pub fn record(&mut self, tried: usize, taken: usize) {
        self.lines = if taken == tried { 2 * self.lines } else { taken }.clamp(2 * FEWEST_LINES, MOST_LINES);
        if taken >= FEWEST_LINES {
            self.next_pause = 1;
            self.pause = u32::from(taken < tried);
        } else {
            self.pause = self.next_pause;
            self.next_pause = LONGEST_PAUSE.min(2 * self.next_pause);
        }
    }
}

/// One column's plain values in the lines of a pass, on their way to [`Column::append`](super::Column::append).
/// A loop can fill this with no check and no call, and a NULL costs it nothing.
pub struct Stage {
    /// The row of the first line.
    pub first_row: usize,
    /// The lines before this one have been appended.
    appended: usize,
    values: [i64; MOST_LINES],
    has_value: [u8; MOST_LINES],
}

impl Stage {
    pub fn new(first_row: usize) -> Self {
        Self { first_row, appended: 0, values: [0; MOST_LINES], has_value: [0; MOST_LINES] }
    }

    #[inline(always)]
    pub fn set(&mut self, line: u8, value: i64) {
        self.values[usize::from(line)] = value;
        self.has_value[usize::from(line)] = 1;
    }

    /// A string's value is where it is in the text of the pass.
    #[inline(always)]
    pub fn string(part: Range<usize>) -> i64 {
        (part.start << 32 | (part.end - part.start)) as i64
    }

    /// The reverse of [`Self::string`]. A NULL is empty.
    #[inline(always)]
    pub fn part(value: i64) -> Range<usize> {
        let (start, length) = ((value >> 32) as usize, value as u32 as usize);
        start..start + length
    }

    /// Hands over the lines before `end` that are left: their numbers, their values, and which of all lines have one.
    /// The line at `end` is the caller's to set.
    pub fn take(&mut self, end: usize) -> Option<(Range<usize>, &[i64], [u64; MOST_LINES / 64])> {
        let lines = std::mem::replace(&mut self.appended, end + 1)..end;
        let mask = |block: usize| Baseline.equal(&self.has_value.as_chunks::<64>().0[block], 1);
        (!lines.is_empty()).then(|| (lines.clone(), &self.values[lines], std::array::from_fn(mask)))
    }
}

/// How much of a text is UTF-8, from its start.
pub fn valid_length(text: &[u8]) -> usize {
    simdutf8::compat::from_utf8(text).map_or_else(|error| error.valid_up_to(), str::len)
}

/// A number of up to 15 digits in its plainest form, such as `-12` or `0.25`. It has no `+`, no leading zero and no
/// exponent, so JSON, CSV and the strict formats all read it alike.
#[derive(Clone, Copy)]
pub struct PlainNumber {
    pub is_negative: bool,
    /// All its digits, as one integer.
    pub digits: u64,
    pub fraction_digits: usize,
    /// That of its text.
    pub length: usize,
}

impl PlainNumber {
    /// The sign and the digits that start the text, whatever follows. Near the text's end there is none.
    #[inline(always)]
    pub fn whole(simd: impl Simd, text: &[u8]) -> Option<Self> {
        let text = text.first_chunk::<17>()?;
        if let Some(number) = Self::unsigned(simd, text.first_chunk()?) {
            return Some(number);
        }
        let number = Self::unsigned(simd, text.strip_prefix(b"-")?.first_chunk()?)?;
        Some(Self { is_negative: true, length: 1 + number.length, ..number })
    }

    #[inline(always)]
    fn unsigned(simd: impl Simd, text: &[u8; 16]) -> Option<Self> {
        let (digits, length) = simd.leading_digits(text);
        let longest = if text[0] == b'0' { 1 } else { 15 };
        (length.wrapping_sub(1) < longest).then_some(Self { is_negative: false, digits, fraction_digits: 0, length })
    }

    /// The same with the fraction, if one follows.
    #[inline(always)]
    pub fn with_fraction(simd: impl Simd, text: &[u8]) -> Option<Self> {
        let whole = Self::whole(simd, text)?;
        let [b'.', rest @ ..] = &text[whole.length..] else { return Some(whole) };
        let (fraction, fraction_digits) = simd.leading_digits(rest.first_chunk()?);
        if fraction_digits == 0 || whole.length + fraction_digits > 15 {
            return None;
        }
        let digits = whole.digits * POWERS_OF_TEN[fraction_digits] + fraction;
        Some(Self { digits, fraction_digits, length: whole.length + 1 + fraction_digits, ..whole })
    }

    /// Its digits with their sign.
    #[inline(always)]
    pub fn unscaled(self) -> i64 {
        if self.is_negative { -(self.digits as i64) } else { self.digits as i64 }
    }

    /// Its digits with their sign, unless they are more than `max`.
    #[inline(always)]
    pub fn up_to(self, max: i64) -> Option<i64> {
        (self.digits <= max as u64).then(|| self.unscaled())
    }

    /// The nearest DOUBLE. Both operands are exact, so the division rounds only once.
    #[inline(always)]
    pub fn double(self) -> f64 {
        let magnitude = self.digits as i64 as f64 / POWERS_OF_TEN[self.fraction_digits] as i64 as f64;
        if self.is_negative { -magnitude } else { magnitude }
    }
}
