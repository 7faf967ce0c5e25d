//! Adds to a value without reading it.
//!
//! A join stores each row of an input that only inserts, and may never look at that key again. So a spilled store can
//! give it an empty slot for the key, which holds a *fragment*: only the end of the value. A flush writes the fragment,
//! and frees its slot. Whoever reads the key gets the last whole value on disk with all later fragments appended.
//!
//! A fragment must be in one place only, or it would be appended twice. While a flush writes fragments it is in neither
//! memory nor a run, so all that reads or appends first finishes that flush.
//!
//! Fragments have no pages. So that those of a busy key do not pile up, a key is made whole about once for each
//! megabyte that is appended to it. Picking rows at random does that, with no knowledge of what is on disk.

use hashbrown::HashMap;

use super::{CHANGED, FRAGMENT, KeyedStore, SAVED, Slot, Slots, USED, grown};
use crate::data::time::{self, Millis};
use crate::data::{Key, Keys, Row};
use crate::error::Result;
use crate::state::codec;
use crate::state::page::with_pages_inline;
use crate::state::sorted_pages::Stored;

const BYTES_PER_WHOLE: usize = if cfg!(test) { 1 << 10 } else { 1 << 20 };

/// A value that can be stored in pieces.
pub trait Appendable {
    fn append(&mut self, later: Self);
}

/// Decodes a fragment, and appends it to a slot's value.
pub(super) type Append<S> = fn(&mut S, Slot, &[u8]) -> Result<()>;

/// The fragments that were found for one key.
#[derive(Default)]
pub(super) struct Fragments {
    /// The newest comes first.
    values: Vec<Vec<u8>>,
    written: Option<Millis>,
    saved_bytes: u32,
    /// Whether the newest is in no run.
    is_changed: bool,
}

impl Fragments {
    pub fn push(&mut self, value: Vec<u8>, written: Option<Millis>, saved_bytes: u32) {
        self.values.push(value);
        self.written = self.written.max(written);
        self.saved_bytes += saved_bytes;
    }
}

impl<V: Appendable + Default + Stored> KeyedStore<Vec<V>> {
    /// Allows [`entries_to_append`](Self::entries_to_append). It must not be called while the store has timers.
    #[must_use]
    pub fn with_appends(self) -> Self {
        let append: Append<Vec<V>> = |values, slot, mut fragment| {
            values[slot as usize].append(codec::load(&mut fragment)?);
            Ok(())
        };
        Self { append: Some(append), ..self }
    }
}

impl<S: Slots> KeyedStore<S> {
    /// A slot to append to for each row that has some bytes to add, and 0 for any other. The slot may hold only the
    /// end of its value. It must not be read, nor be kept beyond this call of the operator.
    pub fn entries_to_append(&mut self, keys: &Keys, bytes_of: impl Fn(usize) -> Option<usize>) -> Vec<Slot> {
        self.prefetch_table(keys);
        let rows = || keys.iter().enumerate().map(|(row, key)| (key, bytes_of(row)));
        if !self.is_spilled {
            self.count_lookups(keys.iter().len());
            return rows().map(|(key, bytes)| bytes.map_or(0, |_| self.entry(key))).collect();
        }
        let mut to_make_whole = Vec::new();
        for (key, bytes) in rows() {
            self.bytes_until_whole = self.bytes_until_whole.checked_sub(bytes.unwrap_or(0)).unwrap_or_else(|| {
                to_make_whole.push(key);
                rand::random_range(0..2 * BYTES_PER_WHOLE)
            });
        }
        self.count_lookups(keys.iter().len() - to_make_whole.len());
        self.load(to_make_whole.into_iter());
        rows().map(|(key, bytes)| bytes.map_or(0, |_| self.entry_to_append(key))).collect()
    }

    #[inline]
    fn entry_to_append(&mut self, key: Key<'_>) -> Slot {
        let slot = self.find_in_memory(key).unwrap_or_else(|| {
            let is_new = self.sought.contains(key) || self.is_removed(key);
            let slot = self.insert(key);
            self.unflushed.added_keys += 1;
            if !is_new {
                self.flags[slot as usize] |= FRAGMENT | SAVED;
                self.unflushed.has_fragments = true;
            }
            slot
        });
        self.touch(slot);
        slot
    }

    /// To be called before anything is read, appended or expired.
    pub(super) fn settle_fragments(&mut self) {
        if self.flush.as_ref().is_some_and(|flush| flush.has_fragments) {
            self.finish_flush().unwrap_or_else(|error| error.raise());
        }
    }

    /// Takes a fragment out of its slot, so that the key can be read whole.
    pub(super) fn take_fragment(&mut self, slot: Slot) -> Fragments {
        let mut value = Vec::new();
        with_pages_inline(|| self.values.save(slot, &mut value));
        let written = self.stamps(slot).written;
        self.vacate(slot);
        Fragments { values: vec![value], written, saved_bytes: 0, is_changed: true }
    }

    /// Appends fragments to their keys' last whole values, which have been loaded if there are any.
    pub(super) fn append_all(&mut self, all: HashMap<Row, Fragments>) -> Result<()> {
        for (key, Fragments { values, written, saved_bytes, is_changed }) in all {
            let key = Key::new(&key);
            let whole = self.find_in_memory(key);
            let slot = whole.unwrap_or_else(|| self.insert(key));
            let append = self.append.expect("only a store that appends has fragments");
            values.iter().rev().try_for_each(|value| append(&mut self.values, slot, value))?;
            self.flags[slot as usize] |= SAVED | USED;
            *grown(&mut self.saved_sizes, slot, 0) += saved_bytes;
            // The whole value may have expired just now, which has noted the key as removed.
            if is_changed || self.unflushed.removed.contains(key) {
                self.flags[slot as usize] |= CHANGED;
            }
            if is_changed {
                // Each fragment was counted as a key.
                self.unflushed.added_keys -= (values.len() - usize::from(whole.is_none())) as i64;
            }
            if written.is_some() || !self.written.is_empty() {
                *grown(&mut self.written, slot, time::START) = written.unwrap_or(time::START);
            }
            self.expire_loaded(slot);
        }
        Ok(())
    }
}
