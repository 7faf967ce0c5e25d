//! Values as bytes, in postcard's format.

use std::any::Any;

use serde::{Deserialize, Serialize};

use crate::cpu;
use crate::error::{Result, error};

/// Appends a value in postcard's format, which is specified and stable.
#[inline]
pub fn save<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Append(out)).expect("state serializes, and a vector takes any bytes");
}

/// What [`save`] would append.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    save(value, &mut bytes);
    bytes
}

/// [`save`] for a key, which is done for each record. The commonest kinds take a third of the time.
#[inline(always)]
pub fn save_key<T: Serialize + Any>(key: &T, out: &mut Vec<u8>) {
    let any: &dyn Any = key;
    let signed = any.downcast_ref::<i64>().copied().or(any.downcast_ref::<i32>().map(|&number| number.into()));
    let unsigned = any.downcast_ref::<u64>().copied().or(any.downcast_ref::<u32>().map(|&number| number.into()));
    match (unsigned.or(signed.map(|number| (number << 1 ^ number >> 63) as u64)), any.downcast_ref::<String>()) {
        (Some(number @ ..0x100_0000_0000_0000), _) => save_varint(number, out),
        (_, Some(text)) if text.len() < 0x80 => {
            out.push(text.len() as u8);
            out.extend_from_slice(text.as_bytes());
        }
        _ => save(key, out),
    }
}

/// Appends up to 56 bits, seven to a byte. It has no branch on their number, which the processor could not foresee.
#[inline]
fn save_varint(number: u64, out: &mut Vec<u8>) {
    let (start, last_byte) = (out.len(), (number | 1).ilog2() / 7);
    let spread = number & 0xfff_ffff | (number & 0xff_ffff_f000_0000) << 4;
    let spread = spread & 0x3fff_0000_3fff | (spread & 0xfff_c000_0fff_c000) << 2;
    let spread = spread & 0x7f_007f_007f_007f | (spread & 0x3f80_3f80_3f80_3f80) << 1;
    out.extend_from_slice(&(spread | 0x8080_8080_8080_8080 & ((1 << (8 * last_byte)) - 1)).to_le_bytes());
    out.truncate(start + last_byte as usize + 1);
}

/// How many bytes [`save`] would append. A job without checkpoints may have state that cannot be saved, which has none.
pub fn size<T: Serialize + ?Sized>(value: &T) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).unwrap_or(0)
}

/// Draws the start of a value into the cache, wherever its parts lie.
#[inline]
pub fn prefetch<T: Serialize + ?Sized>(value: &T) {
    let _ = postcard::serialize_with_flavor(value, Touch { parts_left: 16 });
}

/// Fetches the first cache lines of each part, and gives up after a few parts.
struct Touch {
    parts_left: u8,
}

impl postcard::ser_flavors::Flavor for Touch {
    type Output = ();

    #[inline]
    fn try_push(&mut self, _byte: u8) -> postcard::Result<()> {
        self.parts_left = self.parts_left.checked_sub(1).ok_or(postcard::Error::SerializeBufferFull)?;
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        bytes.iter().step_by(64).take(6).chain(bytes.last()).for_each(cpu::prefetch);
        self.try_push(0)
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    /// Numbers come this way, made byte by byte. Copying them in one go would stall the processor.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes.len() {
            length @ ..=8 => {
                let (word, start) = (bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), self.0.len());
                self.0.extend_from_slice(&word.to_le_bytes());
                self.0.truncate(start + length);
            }
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Takes a value off the front of `bytes`.
#[inline]
pub fn load<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(|cause| error!(State, "unreadable state: {cause}"))?;
    Ok(value)
}

/// Appends what `write` writes, after its length.
#[inline]
pub fn save_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let length = u32::try_from(out.len() - start).expect("one key's state is under 4 GiB");
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// Takes what [`save_sized`] has written off the front of `bytes`.
#[inline]
pub fn load_sized<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = u32::from_le_bytes(load(bytes)?) as usize;
    bytes.split_off(..length).ok_or_else(|| error!(State, "unreadable state: a value is cut off"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Serialize + Any>(key: T) {
        let mut saved = Vec::new();
        save_key(&key, &mut saved);
        assert_eq!(saved, postcard::to_stdvec(&key).unwrap());
    }

    #[test]
    fn a_key_of_any_length_is_saved_like_a_value() {
        (0..200).for_each(|length| check("é".repeat(length / 2) + &"x".repeat(length % 2)));
        let patterns = [u64::MAX, 1 << 63, 0x9e37_79b9_7f4a_7c15, 0];
        for number in (0..64).flat_map(|shift| patterns.map(|bits| bits >> shift)) {
            check(number);
            check(number as u32);
            [number, !number].into_iter().for_each(|number| check(number as i64));
            [number, !number].into_iter().for_each(|number| check(number as i32));
        }
    }
}
