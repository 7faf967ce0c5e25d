//! All that comes before a value in an object, such as `,"price":`.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use crate::data::text::simd::{Baseline, Simd};

const LONGEST_HASHED: usize = 256;

/// A lead in a form that is quick to compare.
#[derive(Clone)]
pub struct Lead {
    bytes: Box<[u8]>,
    /// The first 16 bytes as two words, each with a mask that covers its part.
    head: [(u64, u64); 2],
}

impl Lead {
    pub fn new(bytes: &[u8]) -> Self {
        let (head, mask) = (u128::from_le_bytes(padded(bytes)), u128::MAX >> (128 - 8 * bytes.len().min(16)));
        Self { bytes: bytes.into(), head: [0, 64].map(|shift| ((head >> shift) as u64, (mask >> shift) as u64)) }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The lead in one block, and the mask of its bytes there, unless it is longer.
    pub fn block(&self) -> Option<([u8; 32], u32)> {
        let spare = 32_usize.checked_sub(self.bytes.len())?;
        Some((padded(&self.bytes), u32::MAX >> spare))
    }

    /// The text after this lead, if it starts with that.
    #[inline(always)]
    pub fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let is_part = |bytes: &[u8; 8], (word, mask): (u64, u64)| u64::from_le_bytes(*bytes) & mask == word;
        match text.as_chunks().0 {
            [first, second, ..] if self.bytes.len() <= 16 => {
                (is_part(first, self.head[0]) && is_part(second, self.head[1])).then(|| &text[self.bytes.len()..])
            }
            _ => text.strip_prefix(&*self.bytes),
        }
    }
}

/// The first bytes of a text, and zeros where it has none.
fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let (mut block, length) = ([0; N], text.len().min(N));
    block[..length].copy_from_slice(&text[..length]);
    block
}

/// A hash of the text up to its first colon, and that colon's place.
#[inline(always)]
pub fn key_hash(hasher: &DefaultHashBuilder, text: &[u8]) -> (u64, usize) {
    let head = text.first_chunk().copied().unwrap_or_else(|| padded(text));
    match Baseline.equal::<16>(&head, b':').trailing_zeros() {
        colon @ ..16 => (hasher.hash_one(u128::from_le_bytes(head) & !(u128::MAX << (8 * colon))), colon as usize),
        _ => long_key_hash(hasher, text),
    }
}

#[inline(never)]
fn long_key_hash(hasher: &DefaultHashBuilder, text: &[u8]) -> (u64, usize) {
    let colon = memchr::memchr(b':', &text[..text.len().min(LONGEST_HASHED)]).unwrap_or(0);
    (hasher.hash_one(&text[..colon]), colon)
}
