//! A split block Bloom filter: a position sets one bit in each of eight words that lie side by side.
//!
//! A test touches one cache line. With 16 bits for each position, about one in 750 absent ones passes.

use super::Position;

const BITS_PER_POSITION: usize = 16;
const WORDS: usize = 8;
const BUCKET_BYTES: usize = WORDS * size_of::<u32>();

/// Positions that are near each other have the same first bits, so all bits are mixed. The function is part of the format.
#[inline]
pub fn fingerprint(position: Position) -> u64 {
    let product =
        u128::from(position.order ^ position.page.wrapping_mul(0xd6e8_feb8_6659_fd93)) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// Where a fingerprint's bucket begins, and its bit in each word.
#[inline]
fn locate(filter_bytes: usize, fingerprint: u64) -> (usize, [u32; WORDS]) {
    let bucket = ((fingerprint >> 32) * (filter_bytes / BUCKET_BYTES) as u64) >> 32;
    let bits = fingerprint.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 24;
    (bucket as usize * BUCKET_BYTES, std::array::from_fn(|word| 1 << (bits >> (5 * word) & 31)))
}

pub fn build(fingerprints: &[u64]) -> Vec<u8> {
    let mut filter = vec![0; (fingerprints.len() * BITS_PER_POSITION / 8).next_multiple_of(BUCKET_BYTES)];
    for &fingerprint in fingerprints {
        let (start, bits) = locate(filter.len(), fingerprint);
        for (word, bit) in filter[start..start + BUCKET_BYTES].as_chunks_mut().0.iter_mut().zip(bits) {
            *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
        }
    }
    filter
}

#[inline]
pub fn may_hold(filter: &[u8], position: Position) -> bool {
    let (start, bits) = locate(filter.len(), fingerprint(position));
    let words = filter[start..start + BUCKET_BYTES].as_chunks().0.iter();
    words.zip(bits).fold(0, |missing, (word, bit)| missing | bit & !u32::from_le_bytes(*word)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_all_its_positions_and_few_others() {
        let position = |number: u64| {
            let order = xxhash_rust::xxh3::xxh3_64(&(number / 2).to_le_bytes()) >> 20;
            Position { order, page: number % 2 }
        };
        let filter = build(&Vec::from_iter((0..20_000).map(|number| fingerprint(position(number)))));
        assert!((0..20_000).all(|number| may_hold(&filter, position(number))));
        let passed = (20_000..220_000).filter(|&number| may_hold(&filter, position(number))).count();
        assert!(passed < 400, "{passed}");
    }
}
