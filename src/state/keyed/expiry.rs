//! The time to live of a store's entries, and of the parts within them.
//!
//! An entry expires when it has not been written for that long. A busy key is always being written, so a value that
//! collects rows dates each of them, and they expire one by one.
//!
//! What is in memory is swept at intervals. What is on disk expires when it is loaded, or when its run is merged.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CHANGED, KeyedStore, LIVE, Slot, Slots, grown};
use crate::data::time::{self, Millis};
use crate::state::run::Stamps;

/// What has expired by now.
#[derive(Clone, Copy)]
pub struct Lifetime {
    pub cutoff: Millis,
    /// The date of what was written without a time to live: the moment when the store got one.
    pub undated: Millis,
}

impl Lifetime {
    /// An entry with a timer stays: it holds rows that wait for the watermark, however long that takes.
    pub(in crate::state) fn has_expired(self, stamps: &Stamps) -> bool {
        stamps.written.unwrap_or(self.undated) < self.cutoff && !stamps.has_timer()
    }
}

/// A value whose parts carry the [date](KeyedStore::date) on which they were written.
pub trait Dated {
    /// The earliest date of any part. One that was written without a time to live has [`time::START`].
    fn oldest(&self) -> Millis;

    /// Drops the parts from before `cutoff`, and returns whether any is left. Those without a date get `undated`.
    fn expire(&mut self, cutoff: Millis, undated: Millis) -> bool;
}

/// [`Dated`] for a store's slots.
pub(super) struct PartExpiry<S> {
    oldest: fn(&S, Slot) -> Millis,
    expire: fn(&mut S, Slot, Millis, Millis) -> bool,
    /// No part of a slot is older than this. It stays true without upkeep, as new parts are always the youngest.
    pub no_older_than: Vec<Millis>,
}

impl<V: Dated + Default + Serialize + DeserializeOwned> KeyedStore<Vec<V>> {
    /// A store in which each part of a value has its own time to live.
    pub fn with_dated_parts() -> Self {
        let parts = PartExpiry::<Vec<V>> {
            oldest: |values, slot| values[slot as usize].oldest(),
            expire: |values, slot, cutoff, undated| values[slot as usize].expire(cutoff, undated),
            no_older_than: Vec::new(),
        };
        Self { parts: Some(parts), ..Self::default() }
    }
}

impl<S: Slots> KeyedStore<S> {
    /// The date of what is written now, if the store has a time to live.
    #[inline]
    pub fn date(&self) -> Option<Millis> {
        self.clock
    }

    pub(super) fn sweep(&mut self, now: Millis, cutoff: Millis) {
        self.settle_fragments();
        let undated = self.lifetime.map_or(now, |lifetime| lifetime.undated);
        let lifetime = *self.lifetime.insert(Lifetime { cutoff, undated });
        self.clock = Some(now);
        self.written.resize(self.flags.len(), time::START);
        for slot in 0..self.flags.len() as Slot {
            if self.flags[slot as usize] & LIVE == 0 {
                continue;
            }
            if self.written[slot as usize] == time::START {
                self.written[slot as usize] = undated;
            }
            if self.written[slot as usize] < cutoff && lifetime.has_expired(&self.stamps(slot)) {
                self.leave_out_of_flush(slot);
                self.remove(slot);
            } else {
                self.expire_parts(slot, cutoff);
            }
        }
    }

    /// Applies the time to live to an entry that has just been loaded.
    pub(super) fn expire_loaded(&mut self, slot: Slot) {
        let Some(lifetime @ Lifetime { cutoff, undated }) = self.lifetime else { return };
        let written = grown(&mut self.written, slot, time::START);
        if *written == time::START {
            *written = undated;
        }
        if lifetime.has_expired(&self.stamps(slot)) {
            return self.remove(slot);
        }
        if let Some(parts) = &mut self.parts {
            *grown(&mut parts.no_older_than, slot, time::START) = time::START;
        }
        self.expire_parts(slot, cutoff);
    }

    #[inline]
    fn expire_parts(&mut self, slot: Slot, cutoff: Millis) {
        let Some(parts) = &mut self.parts else { return };
        let bound = grown(&mut parts.no_older_than, slot, time::START);
        if *bound < cutoff {
            *bound = (parts.oldest)(&self.values, slot);
        }
        if *bound >= cutoff {
            return;
        }
        let expire = parts.expire;
        self.flush_early(slot);
        self.flags[slot as usize] |= CHANGED;
        if !expire(&mut self.values, slot, cutoff, self.written[slot as usize]) {
            self.remove(slot);
        }
    }
}
