//! A large bag: a directory of pages, each a [`Buffer`].
//!
//! Rows that are only pushed fill one page after another, so a checkpoint writes the new pages alone. Rows that are
//! searched for are divided among the pages by their XXH3, so a search loads one page.
//!
//! Expiry loads no page. It drops those whose rows have all expired, and notes its cutoff on the others that have such
//! rows. These rows then count as having no copies, and are purged before their page next gains or loses a row.
//!
//! An entry's offset has the position of its page in the high bits. A join holds offsets only during one batch, and
//! `tidy` and expiry come between batches. The first search and a purge move entries too, but each comes before the
//! batch is given any offset among those entries.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::buffer::{Buffer, Entry};
use crate::data::time::{self, Millis};
use crate::state::{Dated, PAGE_BYTES, Page};

/// How many bits of an offset tell the place within a page.
const PAGE_SHIFT: u32 = 36;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    ByArrival,
    ByHash,
}

#[derive(Serialize, Deserialize)]
pub struct Pages {
    layout: Layout,
    parts: Vec<Part>,
    /// The positions of the parts that are overfull or have lost a row.
    untidy: Vec<usize>,
}

/// A page, and what is known of it without loading it.
#[derive(Default, Serialize, Deserialize)]
struct Part {
    page: Page<Buffer>,
    bytes: usize,
    /// In a layout by hash, it takes the hashes from this one up to the next part's. The first takes all lower ones too.
    first_hash: u64,
    /// No live row's date is before the first of these, or after the second.
    dates: Option<(Millis, Millis)>,
    has_undated: bool,
    unpurged: Option<Expiry>,
}

/// The arguments of [`Dated::expire`].
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Expiry {
    cutoff: Millis,
    undated: Millis,
}

impl Part {
    fn new(buffer: Buffer, first_hash: u64) -> Self {
        let mut part = Self { bytes: buffer.len(), first_hash, ..Self::default() };
        buffer.entries().for_each(|entry| part.note_date(buffer.date_of(&entry)));
        Self { page: Page::new(buffer), ..part }
    }

    #[inline]
    fn note_date(&mut self, date: Option<Millis>) {
        match (date, self.dates) {
            (None, _) => self.has_undated = true,
            (Some(date), None) => self.dates = Some((date, date)),
            (Some(date), Some((oldest, newest))) => self.dates = Some((oldest.min(date), newest.max(date))),
        }
    }

    fn oldest(&self) -> Millis {
        if self.has_undated { time::START } else { self.dates.map_or(time::END, |(oldest, _)| oldest) }
    }

    /// [`Dated::expire`], without loading the page.
    fn expire(&mut self, cutoff: Millis, undated: Millis) -> bool {
        if self.oldest() >= cutoff {
            return self.bytes > 0;
        }
        if std::mem::take(&mut self.has_undated) {
            self.note_date(Some(undated));
        }
        let expiry = self.unpurged.get_or_insert(Expiry { cutoff, undated });
        expiry.cutoff = expiry.cutoff.max(cutoff);
        let left = self.dates.filter(|&(_, newest)| newest >= cutoff);
        self.dates = left.map(|(oldest, newest)| (oldest.max(cutoff), newest));
        self.dates.is_some()
    }

    /// The page without its expired rows, for a change.
    #[inline]
    fn purged(&mut self) -> &mut Buffer {
        if let Some(Expiry { cutoff, undated }) = self.unpurged {
            let mut buffer = std::mem::take(&mut self.page).into_inner();
            buffer.expire(cutoff, undated);
            *self = Self::new(buffer, self.first_hash);
        }
        self.page.get_mut()
    }
}

fn offset_of(part: usize, within: usize) -> usize {
    part << PAGE_SHIFT | within
}

/// The position of an offset's part, and its place there.
fn place_of(offset: usize) -> (usize, usize) {
    (offset >> PAGE_SHIFT, offset & ((1 << PAGE_SHIFT) - 1))
}

/// The rows of some buffers in parts that are divided by hash, and about half full. The first begins at `first_hash`.
fn divide_by_hash(buffers: &[&Buffer], first_hash: u64) -> Vec<Part> {
    let mut entries = Vec::new();
    for &buffer in buffers {
        let live = buffer.entries().filter(|entry| entry.copies > 0);
        entries.extend(live.map(|entry| (xxh3_64(entry.row), buffer, entry)));
    }
    entries.sort_by_key(|(hash, ..)| *hash);
    let total: usize = entries.iter().map(|(.., entry)| entry.size()).sum();
    let share = total.div_ceil((total / (PAGE_BYTES / 2)).max(1));

    let mut parts = Vec::new();
    let mut rest = &entries[..];
    while let Some(&(hash, ..)) = rest.first() {
        // Rows of one hash stay together.
        let (mut rows, mut bytes) = (0, 0);
        while rows < rest.len() && (bytes < share || rest[rows].0 == rest[rows - 1].0) {
            bytes += rest[rows].2.size();
            rows += 1;
        }
        let mut buffer = Buffer::default();
        buffer.reserve(bytes, 0);
        rest[..rows].iter().for_each(|(_, from, entry)| buffer.copy(from, entry));
        parts.push(Part::new(buffer, if parts.is_empty() { first_hash.min(hash) } else { hash }));
        rest = &rest[rows..];
    }
    parts
}

impl Pages {
    /// Pages of which this is the first.
    pub fn new(layout: Layout, mut first: Buffer) -> Self {
        first.shrink_to_fit();
        let untidy = if layout == Layout::ByHash { vec![0] } else { Vec::new() };
        Self { layout, parts: vec![Part::new(first, 0)], untidy }
    }

    /// The rows of an oversized buffer, in their order.
    pub fn cut(whole: &Buffer) -> Self {
        let mut pages = Self { layout: Layout::ByArrival, parts: Vec::new(), untidy: Vec::new() };
        for entry in whole.entries().filter(|entry| entry.copies > 0) {
            let last = pages.last_with_room(entry.size());
            pages.grow(last, whole.date_of(&entry), |buffer| buffer.copy(whole, &entry));
        }
        pages
    }

    #[inline]
    pub fn get(&self, offset: usize) -> Entry<'_> {
        let (part, within) = place_of(offset);
        let part = &self.parts[part];
        let buffer = part.page.get();
        let mut entry = buffer.get(within);
        if part.unpurged.is_some_and(|expiry| buffer.date_of(&entry).unwrap_or(expiry.undated) < expiry.cutoff) {
            entry.copies = 0;
        }
        entry.offset = offset;
        entry
    }

    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(|part| part.bytes == 0)
    }

    pub fn first(&self) -> Option<&Buffer> {
        self.parts.first().map(|part| part.page.get())
    }

    /// There must be no untidy page.
    pub fn drop_first(&mut self) {
        self.parts.drain(..self.parts.len().min(1));
    }

    /// The entry at an offset, or the next one if a page ends there.
    #[inline]
    pub fn at_or_after(&self, offset: usize) -> Option<Entry<'_>> {
        let (mut part, mut within) = place_of(offset);
        while within >= self.parts.get(part)?.bytes {
            part += 1;
            within = 0;
        }
        Some(self.get(offset_of(part, within)))
    }

    /// The position of the last part, which is a new one unless the last so far has room for an entry.
    #[inline]
    fn last_with_room(&mut self, size: usize) -> usize {
        if self.parts.last().is_none_or(|last| last.bytes > 0 && last.bytes + size > PAGE_BYTES) {
            self.parts.push(Part::default());
        }
        let position = self.parts.len() - 1;
        let last = &mut self.parts[position];
        // A page is allocated once, unless its rows are so wide that much of it would stay unused.
        let buffer = last.purged();
        let room = if size > PAGE_BYTES / 8 { 0 } else { PAGE_BYTES.saturating_sub(buffer.len()) };
        buffer.reserve(size, room);
        position
    }

    /// The position of the part that a row belongs in by its hash.
    fn part_of(&mut self, row: &[u8]) -> usize {
        if self.layout == Layout::ByArrival {
            // This loads all pages, once: the bag is from an older format, or from a plan that only inserted.
            self.layout = Layout::ByHash;
            self.divide(0..self.parts.len());
        }
        if self.parts.is_empty() {
            self.parts.push(Part::default());
        }
        let hash = xxh3_64(row);
        self.parts[1..].partition_point(|part| part.first_hash <= hash)
    }

    /// Divides the rows of some parts anew by hash.
    fn divide(&mut self, positions: std::ops::Range<usize>) {
        let parts = &mut self.parts[positions.clone()];
        let first_hash = parts.first().map_or(0, |first| first.first_hash);
        let buffers: Vec<_> = parts.iter_mut().map(|part| &*part.purged()).collect();
        let divided = divide_by_hash(&buffers, first_hash);
        self.parts.splice(positions, divided);
    }

    /// Lets `write` add a row to a part.
    #[inline]
    fn grow<T>(&mut self, position: usize, date: Option<Millis>, write: impl FnOnce(&mut Buffer) -> T) -> T {
        let part = &mut self.parts[position];
        let buffer = part.purged();
        let result = write(buffer);
        let bytes = buffer.len();
        let before = std::mem::replace(&mut part.bytes, bytes);
        part.note_date(date);
        if self.layout == Layout::ByHash && part.bytes > PAGE_BYTES.max(before) {
            self.untidy.push(position);
        }
        result
    }

    #[inline]
    pub fn push(&mut self, row: &[u8], date: Option<Millis>) -> usize {
        let part = match self.layout {
            Layout::ByArrival => self.last_with_room(Buffer::size_of(row, date.is_some())),
            Layout::ByHash => self.part_of(row),
        };
        offset_of(part, self.grow(part, date, |buffer| buffer.push(row, date)))
    }

    /// The pages, without the rows that have expired.
    pub fn into_buffers(self) -> impl Iterator<Item = Buffer> {
        self.parts.into_iter().map(|mut part| std::mem::take(part.purged()))
    }

    /// Adds a copy of a row, and returns its offset.
    pub fn add(&mut self, row: &[u8], date: Option<Millis>) -> usize {
        let part = self.part_of(row);
        let within = self.grow(part, date, |buffer| {
            buffer.reserve(Buffer::size_of(row, date.is_some()), buffer.len() / 4);
            buffer.add(row, date).offset
        });
        offset_of(part, within)
    }

    pub fn retract(&mut self, row: &[u8]) -> Option<Entry<'_>> {
        let part = self.part_of(row);
        let mut entry = self.parts[part].purged().retract(row)?;
        if entry.copies == 0 {
            self.untidy.push(part);
        }
        entry.offset = offset_of(part, entry.offset);
        Some(entry)
    }

    pub fn set_matches(&mut self, offset: usize, matches: u32) {
        if self.get(offset).matches != matches {
            let (part, within) = place_of(offset);
            self.parts[part].page.get_mut().set_matches(within, matches);
        }
    }

    pub fn is_untidy(&self) -> bool {
        !self.untidy.is_empty()
    }

    /// Returns whether any row may be left.
    pub fn tidy(&mut self) -> bool {
        let mut untidy = std::mem::take(&mut self.untidy);
        untidy.sort_unstable();
        untidy.dedup();
        // From the back, so that the positions which are still to come stay right.
        for position in untidy.into_iter().rev() {
            let part = &mut self.parts[position];
            let buffer = part.purged();
            buffer.tidy();
            part.bytes = buffer.len();
            if part.bytes > PAGE_BYTES {
                self.divide(position..position + 1);
            } else {
                self.absorb(position);
            }
        }
        !self.is_empty()
    }

    /// Drops a part that is empty, or joins it with the next if both fit in half a page.
    fn absorb(&mut self, position: usize) {
        let bytes = self.parts[position].bytes;
        if bytes == 0 {
            self.parts.remove(position);
        } else if self.layout == Layout::ByHash
            && self.parts.get(position + 1).is_some_and(|next| bytes + next.bytes <= PAGE_BYTES / 2)
        {
            self.divide(position..position + 2);
        }
    }
}

impl Dated for Pages {
    fn oldest(&self) -> Millis {
        self.parts.iter().map(Part::oldest).min().unwrap_or(time::START)
    }

    fn expire(&mut self, cutoff: Millis, undated: Millis) -> bool {
        // The positions of untidy parts would be wrong afterwards.
        self.tidy();
        self.parts.retain_mut(|part| part.expire(cutoff, undated));
        !self.parts.is_empty()
    }
}
