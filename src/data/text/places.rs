//! Finds every place of a byte in some text, 64 bytes at a time.

use std::ops::{Deref, Range};

use super::simd::{Baseline, Simd, with_simd};

/// The places of the marked bytes in some text, in order.
#[derive(Default)]
pub struct Places {
    /// It is longer than `len`, so that more places than there are can be written without a branch.
    slots: Vec<u32>,
    len: usize,
}

/// Adds to [`Places`]. As a local variable it stays in registers.
pub struct PlaceWriter<'a> {
    slots: &'a mut [u32],
    len: usize,
    final_len: &'a mut usize,
}

impl PlaceWriter<'_> {
    /// Adds those of a block that begins at `start`. It takes no branch for up to `USUAL` of them.
    #[inline(always)]
    pub fn add<const USUAL: usize>(&mut self, start: usize, mut mask: u64) {
        let (slots, count) = (&mut self.slots[self.len..self.len + 64], mask.count_ones() as usize);
        let mut fill = |slots: &mut [u32]| {
            for slot in slots {
                // A plain write would be gathered with the others in a vector, which takes twice as long.
                // SAFETY: a reference is valid for writing.
                unsafe { std::ptr::write_volatile(slot, start as u32 + mask.trailing_zeros()) };
                mask &= mask.wrapping_sub(1);
            }
        };
        fill(&mut slots[..USUAL]);
        if count > USUAL {
            fill(&mut slots[USUAL..USUAL + 8]);
            if count > USUAL + 8 {
                fill(&mut slots[USUAL + 8..count]);
            }
        }
        self.len += count;
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.len
    }

    /// Makes the places count. Until then [`Places`] has its old length.
    #[inline(always)]
    pub fn finish(self) {
        *self.final_len = self.len;
    }
}

impl Places {
    /// Starts anew. Blocks can be added while there are no more than `most` places.
    #[inline(always)]
    pub fn writer(&mut self, most: usize) -> PlaceWriter<'_> {
        self.slots.resize(self.slots.len().max(most + 64), 0);
        PlaceWriter { slots: &mut self.slots, len: 0, final_len: &mut self.len }
    }

    /// Replaces the places with the first `most` of a byte in some text, which is below 4 GiB.
    pub fn find(&mut self, byte: u8, text: &[u8], most: usize) {
        with_simd!(simd => simd.run(#[inline(always)] || self.find_with(simd, byte, text, most)));
        self.len = self.len.min(most);
    }

    #[inline(always)]
    fn find_with(&mut self, simd: impl Simd, byte: u8, text: &[u8], most: usize) {
        let (mut writer, (blocks, rest)) = (self.writer(most), text.as_chunks::<64>());
        for (index, block) in blocks.iter().enumerate() {
            writer.add::<1>(index * 64, simd.equal(block, byte));
            if writer.count() >= most {
                return writer.finish();
            }
        }
        let mut last = [!byte; 64];
        last[..rest.len()].copy_from_slice(rest);
        writer.add::<1>(blocks.len() * 64, simd.equal(&last, byte));
        writer.finish();
    }
}

impl Deref for Places {
    type Target = [u32];

    #[inline]
    fn deref(&self) -> &[u32] {
        &self.slots[..self.len]
    }
}

/// The places of a byte in a part of some text. For short parts this beats a search for each, if more text follows.
#[inline(always)]
pub fn places_in(text: &[u8], part: Range<usize>, byte: u8) -> impl Iterator<Item = usize> {
    let mask_at = move |start: usize| {
        let mask = match text[start..].first_chunk::<64>() {
            Some(block) => Baseline.equal(block, byte),
            None => text[start..].iter().rev().fold(0, |mask, &other| mask << 1 | u64::from(other == byte)),
        };
        mask & !u64::MAX.unbounded_shl((part.end - start).min(64) as u32)
    };
    let (mut start, mut mask) = (part.start, mask_at(part.start));
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while mask == 0 {
                start += 64;
                if start >= part.end {
                    return None;
                }
                mask = mask_at(start);
            }
            let place = start + mask.trailing_zeros() as usize;
            mask &= mask - 1;
            Some(place)
        },
    )
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_place_is_found_however_dense_they_are() {
        let (mut rng, mut places) = (StdRng::seed_from_u64(1), Places::default());
        for _ in 0..2_000 {
            let (length, share) = (rng.random_range(0..200_usize), rng.random::<f64>());
            let text = Vec::from_iter((0..length).map(|_| if rng.random_bool(share) { b'/' } else { !b'/' }));
            let most = rng.random_range(0..=length);
            places.find(b'/', &text, most);
            assert!(places.iter().map(|&at| at as usize).eq(memchr::memchr_iter(b'/', &text).take(most)));
            let part = length / 5..rng.random_range(length / 5..=length);
            assert!(places_in(&text, part.clone(), b'/').eq(part.filter(|&at| text[at] == b'/')));
        }
    }
}
