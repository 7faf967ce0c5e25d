//! One encoded row.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cpu;

/// One encoded row or key that owns its bytes. Short ones need no allocation.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row(smallvec::SmallVec<[u8; 24]>);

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

    /// Starts to draw both ends of its bytes into the cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        if let [first, .., last] = &**self {
            cpu::prefetch(first);
            cpu::prefetch(last);
        }
    }

    /// Replaces the bytes, in the memory that the row has if they fit.
    pub fn set(&mut self, bytes: &[u8]) {
        self.0.clear();
        self.0.reserve_exact(bytes.len());
        self.0.extend_from_slice(bytes);
    }
}

impl From<&[u8]> for Row {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self(smallvec::SmallVec::from_slice(bytes))
    }
}

impl Deref for Row {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Row {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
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
