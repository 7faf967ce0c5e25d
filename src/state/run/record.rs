//! One record of a run.
//!
//! ```text
//! record = order length flags [page] key [timer] [timer] [written] [pages] value
//! ```
//!
//! The order has eight bytes, and the length of all that follows it has four, so a search steps from record to record
//! without decoding them. The other fields are postcard, and the flags say which are there.

use super::Extent;
use crate::data::time::Millis;
use crate::error::Result;
use crate::state::codec;
use crate::state::page::PageNumber;

const PREFIX_BYTES: usize = 12;

const PAGE: u8 = 1;
const TIMERS: [u8; 2] = [2, 4];
const WRITTEN: u8 = 8;
const PAGES: u8 = 16;
const APART: u8 = 32;
const REMOVED: u8 = 64;
const FRAGMENT: u8 = 128;

/// What records are sorted by. Keys with the same hash have the same position, and are always in one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Position {
    pub order: u64,
    /// It is 0 for the key's own record, which so comes before its pages.
    pub page: PageNumber,
}

impl Position {
    pub fn of_key(order: u64) -> Self {
        Self { order, page: 0 }
    }
}

/// The times that a store keeps for an entry.
#[derive(Clone, Copy, Default)]
pub struct Stamps {
    /// By [`Clock`](crate::state::Clock).
    pub timers: [Option<Millis>; 2],
    /// When it was last written, under a time to live.
    pub written: Option<Millis>,
}

impl Stamps {
    pub fn has_timer(&self) -> bool {
        self.timers != [None; 2]
    }
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// The key is gone, whatever older runs hold.
    Removed,
    Inline(&'a [u8]),
    Apart(Extent),
}

pub struct Record<'a> {
    pub position: Position,
    pub key: &'a [u8],
    pub stamps: Stamps,
    /// The pages that belong to the value, in this run or in older ones, in ascending order.
    pub pages: Vec<PageNumber>,
    pub value: Value<'a>,
    /// Whether the value is to be appended to that of the key's next record, in this run or an older one.
    pub is_fragment: bool,
}

impl<'a> Record<'a> {
    /// A record with no times and no pages.
    pub fn plain(position: Position, key: &'a [u8], value: Value<'a>) -> Self {
        Self { position, key, stamps: Stamps::default(), pages: Vec::new(), value, is_fragment: false }
    }

    /// The bytes of a value that lies apart.
    pub fn bytes_apart(&self) -> u64 {
        if let Value::Apart(extent) = self.value { extent.length } else { 0 }
    }

    pub fn value_bytes(&self) -> u64 {
        if let Value::Inline(bytes) = self.value { bytes.len() as u64 } else { self.bytes_apart() }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_with(out, |out| match self.value {
            Value::Removed => {}
            Value::Inline(bytes) => out.extend_from_slice(bytes),
            Value::Apart(extent) => codec::save(&extent, out),
        });
    }

    /// Appends the record with the value that `write_value` appends, and returns where that begins.
    #[inline]
    pub fn write_with(&self, out: &mut Vec<u8>, write_value: impl FnOnce(&mut Vec<u8>)) -> usize {
        let mut value_start = 0;
        out.extend_from_slice(&self.position.order.to_le_bytes());
        codec::save_sized(out, |out| {
            out.push(self.flags());
            if self.position.page != 0 {
                codec::save(&self.position.page, out);
            }
            codec::save(&self.key.len(), out);
            out.extend_from_slice(self.key);
            let Stamps { timers: [first, second], written } = self.stamps;
            [first, second, written].iter().flatten().for_each(|time| codec::save(time, out));
            if !self.pages.is_empty() {
                codec::save(&self.pages, out);
            }
            value_start = out.len();
            write_value(out);
        });
        value_start
    }

    #[inline]
    fn flags(&self) -> u8 {
        let flags = [
            (PAGE, self.position.page != 0),
            (TIMERS[0], self.stamps.timers[0].is_some()),
            (TIMERS[1], self.stamps.timers[1].is_some()),
            (WRITTEN, self.stamps.written.is_some()),
            (PAGES, !self.pages.is_empty()),
            (APART, matches!(self.value, Value::Apart(_))),
            (FRAGMENT, self.is_fragment),
            (REMOVED, matches!(self.value, Value::Removed)),
        ];
        flags.iter().fold(0, |all, &(flag, is_set)| all | (flag * u8::from(is_set)))
    }

    /// Decodes one of the [`encoded_records`].
    #[inline]
    pub fn read(encoded: &'a [u8]) -> Result<Self> {
        let (flags, bytes) = (encoded[PREFIX_BYTES], &mut &encoded[PREFIX_BYTES + 1..]);
        let page = if flags & PAGE != 0 { codec::load(bytes)? } else { 0 };
        let key = codec::load(bytes)?;
        let mut time = |flag: u8| (flags & flag != 0).then(|| codec::load(bytes)).transpose();
        let stamps = Stamps { timers: [time(TIMERS[0])?, time(TIMERS[1])?], written: time(WRITTEN)? };
        let pages = if flags & PAGES != 0 { codec::load(bytes)? } else { Vec::new() };
        let value = match flags & (APART | REMOVED) {
            APART => Value::Apart(codec::load(bytes)?),
            REMOVED => Value::Removed,
            _ => Value::Inline(bytes),
        };
        Ok(Self {
            position: Position { order: order_of(encoded), page },
            key,
            stamps,
            pages,
            value,
            is_fragment: flags & FRAGMENT != 0,
        })
    }

    /// A block's records at a position.
    pub(super) fn all_at(block: &'a [u8], position: Position) -> impl Iterator<Item = Result<Self>> {
        let from_there = encoded_records(block).skip_while(move |(other, _)| *other < position);
        from_there.take_while(move |(other, _)| *other == position).map(|(_, encoded)| Self::read(encoded))
    }
}

#[inline]
fn order_of(encoded: &[u8]) -> u64 {
    u64::from_le_bytes(*encoded.first_chunk().expect("a record is whole"))
}

/// The position and bytes of each record in a block whose checksum was right, or that was just written.
#[inline]
pub fn encoded_records(mut block: &[u8]) -> impl Iterator<Item = (Position, &[u8])> {
    std::iter::from_fn(move || {
        let &[.., a, b, c, d, flags] = block.first_chunk::<{ PREFIX_BYTES + 1 }>()?;
        let encoded = block.split_off(..PREFIX_BYTES + u32::from_le_bytes([a, b, c, d]) as usize);
        let encoded = encoded.expect("a record is whole");
        let page = || codec::load(&mut &encoded[PREFIX_BYTES + 1..]).expect("a page has a number");
        Some((Position { order: order_of(encoded), page: if flags & PAGE != 0 { page() } else { 0 } }, encoded))
    })
}
