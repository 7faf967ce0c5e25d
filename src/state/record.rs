//! The records that a snapshot consists of: a log that is replayed in order.

use serde::{Deserialize, Serialize};

use crate::data::time::Millis;
use crate::error::{Result, error};

/// `window` is 0 in a store that has no windows.
#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    /// The entry's value follows, after a four-byte length.
    Put {
        window: Millis,
        #[serde(serialize_with = "as_bytes")]
        key: &'a [u8],
        timer: Option<Millis>,
        written: Option<Millis>,
    },
    Remove {
        window: Millis,
        #[serde(serialize_with = "as_bytes")]
        key: &'a [u8],
    },
    /// Removes a window with all its keys.
    DropWindow { window: Millis },
}

fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Appends a value in postcard's format, which is specified and stable.
#[inline]
pub fn save<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Append(out)).expect("state serializes, and a vector takes any bytes");
}

/// How many bytes [`save`] would append. A job without checkpoints may have state that cannot be saved, which has none.
pub fn size<T: Serialize + ?Sized>(value: &T) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).unwrap_or(0)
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

/// Calls `apply` with each record of a chunk and its value, which is empty unless it is a `Put`.
pub fn replay<'a>(mut chunk: &'a [u8], mut apply: impl FnMut(Record<'a>, &'a [u8]) -> Result<()>) -> Result<()> {
    while !chunk.is_empty() {
        let record = load(&mut chunk)?;
        let value = if matches!(record, Record::Put { .. }) { load_sized(&mut chunk)? } else { &[] };
        apply(record, value)?;
    }
    Ok(())
}
