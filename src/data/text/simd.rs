//! Looks at many bytes of text at once, with the vector instructions that the processor turns out to have.
//!
//! Code is written once, generic over [`Simd`], and [`with_simd!`] picks its version at run time. A loop gets the wider
//! instructions only if it is inlined into [`Simd::run`], which is why all that it calls is `#[inline(always)]`.

/// A set of vector instructions. A value of the type proves that the processor has them.
///
/// A block has 16, 32 or 64 bytes. A mask has one bit for each of them, with the first byte's as the lowest.
pub trait Simd: Copy {
    /// Runs code that is compiled for these instructions.
    fn run<R>(self, code: impl FnOnce() -> R) -> R;

    /// The mask of the bytes that equal this one.
    fn equal<const N: usize>(self, block: &[u8; N], byte: u8) -> u64;

    /// The mask of the bytes that are the same in two blocks.
    fn same(self, block: &[u8; 32], other: &[u8; 32]) -> u32;

    /// The mask of the bytes that are below a space, or beyond ASCII.
    fn unprintable<const N: usize>(self, block: &[u8; N]) -> u64;

    /// The number that the digits at the start make, and how many they are.
    fn leading_digits(self, block: &[u8; 16]) -> (u64, usize);
}

/// Evaluates an expression with the best [`Simd`] that the processor has.
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        match $crate::data::text::simd::Wide::detect() {
            Some($simd) => $body,
            None => {
                let $simd = $crate::data::text::simd::Baseline;
                $body
            }
        }
    };
}
pub(crate) use with_simd;

/// What every processor of the architecture has.
#[derive(Clone, Copy)]
pub struct Baseline;

impl Simd for Baseline {
    #[inline(always)]
    fn run<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline(always)]
    fn equal<const N: usize>(self, block: &[u8; N], byte: u8) -> u64 {
        join_masks(block, |part| native::same(part, &[byte; 16]))
    }

    #[inline(always)]
    fn same(self, block: &[u8; 32], other: &[u8; 32]) -> u32 {
        let (halves, others) = (block.as_chunks().0, other.as_chunks().0);
        native::same(&halves[0], &others[0]) | native::same(&halves[1], &others[1]) << 16
    }

    #[inline(always)]
    fn unprintable<const N: usize>(self, block: &[u8; N]) -> u64 {
        join_masks(block, native::unprintable)
    }

    #[inline(always)]
    fn leading_digits(self, block: &[u8; 16]) -> (u64, usize) {
        let both = u128::from_le_bytes(*block);
        match digits_in_word(both as u64) {
            (high, 8) => {
                let (low, count) = digits_in_word((both >> 64) as u64);
                (high * POWERS_OF_TEN[count] + low, 8 + count)
            }
            short => short,
        }
    }
}

/// From 1 to 10^16.
pub const POWERS_OF_TEN: [u64; 17] = {
    let mut powers = [1; 17];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The mask of a block from those of its parts.
#[inline(always)]
fn join_masks<const PART: usize>(block: &[u8], mask_of: impl Fn(&[u8; PART]) -> u32) -> u64 {
    let mut mask = 0;
    for (index, part) in block.as_chunks().0.iter().enumerate() {
        mask |= u64::from(mask_of(part)) << (index * PART);
    }
    mask
}

/// [`Simd::leading_digits`] for eight bytes, with the first as the lowest.
#[inline(always)]
fn digits_in_word(bytes: u64) -> (u64, usize) {
    let in_each = |byte| u64::from_le_bytes([byte; 8]);
    let digits = bytes ^ in_each(b'0');
    let count = ((digits.wrapping_add(in_each(0x80 - 10)) | digits) & in_each(0x80)).trailing_zeros() / 8;
    // Neighbours are joined into numbers of two digits, then four, then eight.
    let digits = digits.unbounded_shl(64 - 8 * count);
    let twos = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff, count as usize)
}

pub use native::Wide;

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::x86_64::*;

    use super::{Baseline, Simd, join_masks};

    #[inline(always)]
    pub fn same(part: &[u8; 16], other: &[u8; 16]) -> u32 {
        // SAFETY: every x86-64 processor has SSE2, and the loads are of the bytes of the two parts.
        unsafe {
            let (part, other) = (_mm_loadu_si128(part.as_ptr().cast()), _mm_loadu_si128(other.as_ptr().cast()));
            _mm_movemask_epi8(_mm_cmpeq_epi8(part, other)).cast_unsigned()
        }
    }

    /// As signed numbers, the bytes beyond ASCII are below a space too.
    #[inline(always)]
    pub fn unprintable(part: &[u8; 16]) -> u32 {
        // SAFETY: as above.
        unsafe {
            let part = _mm_loadu_si128(part.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmplt_epi8(part, _mm_set1_epi8(0x20))).cast_unsigned()
        }
    }

    /// AVX2, with the instructions on bits that came along with it.
    #[derive(Clone, Copy)]
    pub struct Wide(());

    impl Wide {
        #[inline]
        pub fn detect() -> Option<Self> {
            let has_bit_instructions = is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("popcnt");
            (is_x86_feature_detected!("avx2") && has_bit_instructions).then_some(Self(()))
        }
    }

    impl Simd for Wide {
        #[inline(always)]
        fn run<R>(self, code: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn with_features<R>(code: impl FnOnce() -> R) -> R {
                code()
            }
            // SAFETY: `detect` has found these features.
            unsafe { with_features(code) }
        }

        #[inline(always)]
        fn equal<const N: usize>(self, block: &[u8; N], byte: u8) -> u64 {
            if N < 32 {
                return Baseline.equal(block, byte);
            }
            join_masks(
                block,
                #[inline(always)]
                |part| self.same(part, &[byte; 32]),
            )
        }

        #[inline(always)]
        fn same(self, block: &[u8; 32], other: &[u8; 32]) -> u32 {
            // SAFETY: `detect` has found AVX2, and the loads are of the bytes of the two blocks.
            unsafe {
                let (block, other) =
                    (_mm256_loadu_si256(block.as_ptr().cast()), _mm256_loadu_si256(other.as_ptr().cast()));
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(block, other)).cast_unsigned()
            }
        }

        #[inline(always)]
        fn unprintable<const N: usize>(self, block: &[u8; N]) -> u64 {
            if N < 32 {
                return Baseline.unprintable(block);
            }
            join_masks::<32>(
                block,
                // SAFETY: as above.
                #[inline(always)]
                |part| unsafe {
                    let part = _mm256_loadu_si256(part.as_ptr().cast());
                    _mm256_movemask_epi8(_mm256_cmpgt_epi8(_mm256_set1_epi8(0x20), part)).cast_unsigned()
                },
            )
        }

        #[inline(always)]
        fn leading_digits(self, block: &[u8; 16]) -> (u64, usize) {
            // SAFETY: `detect` has found AVX2, which includes these, and the load is of the bytes of `block`.
            unsafe {
                let digits = _mm_sub_epi8(_mm_loadu_si128(block.as_ptr().cast()), _mm_set1_epi8(b'0'.cast_signed()));
                let is_digit = _mm_cmpeq_epi8(_mm_min_epu8(digits, _mm_set1_epi8(9)), digits);
                let count = _mm_movemask_epi8(is_digit).trailing_ones();
                // This moves the digits to the end. A negative place gives a zero.
                let places = _mm_setr_epi8(-16, -15, -14, -13, -12, -11, -10, -9, -8, -7, -6, -5, -4, -3, -2, -1);
                let digits = _mm_shuffle_epi8(digits, _mm_add_epi8(places, _mm_set1_epi8(count as i8)));
                // Neighbours are joined into numbers of two digits, then four, then eight.
                let twos = _mm_maddubs_epi16(digits, _mm_set1_epi16((1 << 8) | 10));
                let fours = _mm_madd_epi16(twos, _mm_set1_epi32((1 << 16) | 100));
                let eights = _mm_madd_epi16(_mm_packus_epi32(fours, fours), _mm_set1_epi32((1 << 16) | 10_000));
                let high = _mm_mul_epu32(eights, _mm_set1_epi32(100_000_000));
                let value = _mm_cvtsi128_si64(_mm_add_epi64(high, _mm_srli_epi64(eights, 32)));
                (value.cast_unsigned(), count as usize)
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod native {
    pub use super::Baseline as Wide;
    use super::portable_mask;

    impl Wide {
        pub fn detect() -> Option<Self> {
            None
        }
    }

    #[inline(always)]
    pub fn same(part: &[u8; 16], other: &[u8; 16]) -> u32 {
        portable_mask(|at| part[at] == other[at])
    }

    #[inline(always)]
    pub fn unprintable(part: &[u8; 16]) -> u32 {
        portable_mask(|at| part[at].cast_signed() < 0x20)
    }
}

/// The compiler makes one vector comparison of the tests. A multiplication then gathers eight results in a byte.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_mask(test: impl Fn(usize) -> bool) -> u32 {
    let results = u128::from_le_bytes(std::array::from_fn(|at| u8::from(test(at))));
    let gather = |half: u64| (half.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
    gather(results as u64) | gather((results >> 64) as u64) << 8
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn mask(block: &[u8], test: impl Fn(u8) -> bool) -> u64 {
        block.iter().rev().fold(0, |mask, &byte| mask << 1 | u64::from(test(byte)))
    }

    fn check(simd: impl Simd, block: &[u8; 64]) {
        let first = block.first_chunk().unwrap();
        assert_eq!(simd.equal(block, b'/'), mask(block, |byte| byte == b'/'));
        assert_eq!(simd.equal(first, 0xff), mask(first, |byte| byte == 0xff));
        assert_eq!(simd.unprintable(block), mask(block, |byte| !(0x20..0x80).contains(&byte)));
        let digits = first.iter().take_while(|byte| byte.is_ascii_digit());
        let value = digits.clone().fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
        assert_eq!(simd.leading_digits(first), (value, digits.count()));
    }

    #[test]
    fn all_instruction_sets_agree_with_plain_loops() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..2_000 {
            let odd_share = rng.random::<f64>().powi(2);
            let block: [u8; 64] = std::array::from_fn(|_| match rng.random_bool(odd_share) {
                true => *b"////: \x1f\x7f\x80\xb5\xff\0".choose(&mut rng).unwrap(),
                false => rng.random_range(b'0'..=b'9'),
            });
            check(Baseline, &block);
            with_simd!(simd => check(simd, &block));
            let first = block.first_chunk::<16>().unwrap();
            assert_eq!(u64::from(portable_mask(|at| first[at] == b'/')), Baseline.equal(first, b'/'));
        }
    }
}
