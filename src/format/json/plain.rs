//! The commonest values, read with few branches and no call. Anything else, valid or not, is left to jiter.
//!
//! Each function takes text that starts at a value, and returns the value and the text after it.

/// A string of ASCII that needs no escapes.
#[inline(always)]
pub fn string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let mut blocks = text.as_chunks().0.iter().enumerate();
    let length = blocks.find_map(|(index, block)| Some(index * block.len() + first_special(block)?))?;
    let (string, rest) = text.split_at(length);
    Some((string, rest.strip_prefix(b"\"")?))
}

/// Where the first byte is that cannot stand in such a string.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn first_special(block: &[u8; 16]) -> Option<usize> {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the load is of the 16 bytes of `block`.
    let marks = unsafe {
        let (block, in_each) = (_mm_loadu_si128(block.as_ptr().cast()), |byte: u8| _mm_set1_epi8(byte.cast_signed()));
        let quoting = _mm_or_si128(_mm_cmpeq_epi8(block, in_each(b'"')), _mm_cmpeq_epi8(block, in_each(b'\\')));
        // As signed numbers, the bytes beyond ASCII are below a space too.
        _mm_movemask_epi8(_mm_or_si128(quoting, _mm_cmplt_epi8(block, in_each(b' '))))
    };
    (marks != 0).then(|| marks.trailing_zeros() as usize)
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn first_special(block: &[u8; 16]) -> Option<usize> {
    let is_special = |byte: u8| (byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\');
    let marks = u128::from_le_bytes(block.map(|byte| u8::from(is_special(byte)).wrapping_neg()));
    (marks != 0).then(|| marks.trailing_zeros() as usize / 8)
}

/// An integer of up to 15 digits.
#[inline(always)]
pub fn integer(text: &[u8]) -> Option<(i64, &[u8])> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
    let [first, second, ..] = text.as_chunks().0 else { return None };
    let (value, length) = match leading_digits(first) {
        (high, 8) => {
            let (low, length) = leading_digits(second);
            (high * POWERS.get(length)? + low, 8 + length)
        }
        short => short,
    };
    let is_whole = length > 0 && (first[0] != b'0' || length == 1) && !matches!(text[length], b'.' | b'e' | b'E');
    is_whole.then(|| (sign * value as i64, &text[length..]))
}

/// The number that the digits at the start make, and how many they are.
#[inline(always)]
fn leading_digits(bytes: &[u8; 8]) -> (u64, usize) {
    let in_each = |byte| u64::from_le_bytes([byte; 8]);
    let digits = u64::from_le_bytes(*bytes) ^ in_each(b'0');
    let count = ((digits.wrapping_add(in_each(0x80 - 10)) | digits) & in_each(0x80)).trailing_zeros() / 8;
    // Neighbours are joined into numbers of two digits, then four, then eight.
    let digits = digits.unbounded_shl(64 - 8 * count);
    let twos = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff, count as usize)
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
            } else if let Some((integer, rest)) = integer(&text) {
                assert_eq!(json.next_int().unwrap(), NumberInt::Int(integer));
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
