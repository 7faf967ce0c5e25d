//! The commonest values, read with few branches and no call. Anything else, valid or not, is left to jiter.
//!
//! Each function takes text that starts at a value, and returns the value and the text after it.

use crate::data::text::simd::{Baseline, Simd};
use crate::format::bulk::PlainNumber;

/// A string of ASCII that needs no escapes.
#[inline(always)]
pub fn string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    string_in_blocks::<16, 16>(Baseline, text)
}

/// The same with fewer branches, where much text follows.
#[inline(always)]
pub fn wide_string(simd: impl Simd, text: &[u8]) -> Option<(&[u8], &[u8])> {
    string_in_blocks::<32, 64>(simd, text)
}

#[inline(always)]
fn string_in_blocks<const FIRST: usize, const LATER: usize>(simd: impl Simd, text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let (mut start, mut end) = (0, FIRST);
    let mut marks = specials(simd, text.first_chunk::<FIRST>()?);
    while marks == 0 {
        marks = specials(simd, text[end..].first_chunk::<LATER>()?);
        start = end;
        end += LATER;
    }
    let (string, rest) = text.split_at(start + marks.trailing_zeros() as usize);
    Some((string, rest.strip_prefix(b"\"")?))
}

/// The mask of the bytes that cannot stand in such a string.
#[inline(always)]
fn specials<const N: usize>(simd: impl Simd, block: &[u8; N]) -> u64 {
    simd.equal(block, b'"') | simd.equal(block, b'\\') | simd.unprintable(block)
}

/// An integer of up to 15 digits.
#[inline(always)]
pub fn integer(simd: impl Simd, text: &[u8]) -> Option<(PlainNumber, &[u8])> {
    let number = PlainNumber::whole(simd, text)?;
    let rest = &text[number.length..];
    (!matches!(rest, [b'.' | b'e' | b'E', ..])).then_some((number, rest))
}

/// A number of up to 15 digits without an exponent.
#[inline(always)]
pub fn number(simd: impl Simd, text: &[u8]) -> Option<(PlainNumber, &[u8])> {
    let number = PlainNumber::with_fraction(simd, text)?;
    let rest = &text[number.length..];
    (!matches!(rest, [b'e' | b'E', ..])).then_some((number, rest))
}

#[cfg(test)]
mod tests {
    use jiter::{Jiter, NumberInt};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn whatever_is_read_here_jiter_reads_alike() {
        let (mut rng, mut read) = (StdRng::seed_from_u64(1), [0; 2]);
        for _ in 0..50_000 {
            let mut text = Vec::from_iter(rng.random_bool(0.5).then_some(b'"'));
            let (odd, length) = (b"\"\"\",,}.eE-/: \\\n\x1f\x7f\x80\xc3\xff", rng.random_range(0..50));
            text.extend((0..length).map(|_| match rng.random_bool(0.15) {
                true => *odd.choose(&mut rng).unwrap(),
                false => rng.random_range(b'0'..=b'9'),
            }));
            let mut json = Jiter::new(&text);
            let rest = if let Some((string, rest)) = string(&text) {
                assert_eq!(json.next_str().unwrap().as_bytes(), string);
                rest
            } else if let Some((integer, rest)) = integer(Baseline, &text) {
                assert_eq!(json.next_int().unwrap(), NumberInt::Int(integer.unscaled()));
                rest
            } else if let Some((number, rest)) = number(Baseline, &text) {
                assert_eq!(json.next_float().unwrap().to_bits(), number.double().to_bits());
                rest
            } else {
                continue;
            };
            assert_eq!(&text[json.current_index()..], rest);
            read[usize::from(text[0] == b'"')] += 1;
        }
        assert!(read.iter().all(|&count| count > 2_000), "{read:?}");
    }
}
