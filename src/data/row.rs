//! One encoded row.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cpu;

/// With its length and the enum's tag, this fills the 32 bytes that a long row takes.
const SHORT_BYTES: usize = 30;

/// One encoded row or key that owns its bytes. Short ones need no allocation.
///
/// State holds one or two of these for each key. A `SmallVec` would be larger, and hold fewer bytes.
#[derive(Clone)]
pub struct Row(Bytes);

#[derive(Clone)]
enum Bytes {
    Short { length: u8, bytes: [u8; SHORT_BYTES] },
    Long(Vec<u8>),
}

impl Row {
    /// Whether it has these bytes. Most keys are one number, which is compared without a call.
    #[inline(always)]
    pub fn is(&self, bytes: &[u8]) -> bool {
        fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
            (bytes.first_chunk(), bytes.last_chunk())
        }
        match bytes.len() {
            length if length != self.len() => false,
            length @ 1..=3 => [0, length / 2, length - 1].iter().all(|&at| self[at] == bytes[at]),
            4..=8 => ends::<4>(self) == ends(bytes),
            9..=16 => ends::<8>(self) == ends(bytes),
            17..=32 => ends::<16>(self) == ends(bytes),
            _ => **self == *bytes,
        }
    }

    /// Starts to draw both ends of a long row into the cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        if let Bytes::Long(bytes) = &self.0
            && let [first, .., last] = &**bytes
        {
            cpu::prefetch(first);
            cpu::prefetch(last);
        }
    }

    /// Replaces the bytes, in the memory that the row has if they fit.
    pub fn set(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            Bytes::Long(own) if bytes.len() <= own.capacity() => bytes.clone_into(own),
            _ => *self = bytes.into(),
        }
    }
}

impl Default for Row {
    #[inline]
    fn default() -> Self {
        Self(Bytes::Short { length: 0, bytes: [0; SHORT_BYTES] })
    }
}

impl From<&[u8]> for Row {
    #[inline]
    fn from(content: &[u8]) -> Self {
        let mut bytes = [0; SHORT_BYTES];
        let Some(place) = bytes.get_mut(..content.len()) else { return Self(Bytes::Long(content.into())) };
        place.copy_from_slice(content);
        Self(Bytes::Short { length: content.len() as u8, bytes })
    }
}

impl Deref for Row {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Bytes::Short { length, bytes } => &bytes[..usize::from(*length).min(SHORT_BYTES)],
            Bytes::Long(bytes) => bytes,
        }
    }
}

impl PartialEq for Row {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Row {}

impl PartialOrd for Row {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Row {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Row {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (**self).hash(hasher);
    }
}

impl Borrow<[u8]> for Row {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&**self))
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_its_bytes_whatever_it_held_before() {
        let bytes = Vec::from_iter(1..=2 * SHORT_BYTES as u8);
        for (before, after) in (0..bytes.len()).flat_map(|before| (0..bytes.len()).map(move |after| (before, after))) {
            let (old, new) = (Row::from(&bytes[..before]), &bytes[..after]);
            let mut row = old.clone();
            row.set(new);
            assert!(*row == *new && row.is(new) && row == Row::from(new));
            assert_eq!(old.cmp(&row), before.cmp(&after));
        }
        assert_eq!(size_of::<Option<Row>>(), 32);
    }
}
