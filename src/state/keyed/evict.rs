//! Frees memory: flushes the store, and then drops the entries that were not used meanwhile.

use std::rc::Rc;

use super::{CHANGED, KeyedStore, PAGED, Slot, Slots, USED, grown};
use crate::data::Key;
use crate::error::Result;
use crate::state::Progress;
use crate::state::page::Scope;
use crate::state::run::{Position, Record, Value, encoded_records};

/// While it lives, every key of its store keeps its slot. Flushes go on, so each call must announce its changes anew.
#[derive(Clone, Default)]
pub struct Lease(Rc<()>);

impl<S: Slots> KeyedStore<S> {
    /// For an operator that keeps slots until its next call. It must drop the lease now and then, so that the store can spill.
    #[must_use]
    pub fn lease(&self) -> Lease {
        self.leases.clone()
    }

    /// Spills at once if the store has spilled before. It is for an operator that must visit many keys in one call.
    pub fn make_room(&mut self) -> Result<()> {
        while self.is_spilled && !matches!(self.continue_spill()?, Progress::Done | Progress::Leased) {
            self.finish_flush()?;
        }
        Ok(())
    }

    pub(super) fn continue_spill(&mut self) -> Result<Progress> {
        if !self.is_spilling && self.flush.is_none() {
            self.is_spilling = true;
            self.flags.iter_mut().for_each(|flags| *flags &= !USED);
            self.begin_flush(false);
        }
        match self.continue_flush()? {
            // That flush was a checkpoint's.
            Progress::Done if !self.is_spilling => Ok(Progress::Working),
            Progress::Done if Rc::strong_count(&self.leases.0) > 1 => self.drop_pages_under_lease(),
            Progress::Done => {
                self.evict()?;
                self.is_spilling = false;
                Ok(Progress::Done)
            }
            unfinished => Ok(unfinished),
        }
    }

    /// An operator may walk through one huge value under a lease. The pages that it has changed go the next time.
    fn drop_pages_under_lease(&mut self) -> Result<Progress> {
        if self.runs().borrow().has_read_many_pages() {
            self.drop_pages()?;
            self.begin_flush(false);
        }
        Ok(Progress::Leased)
    }

    fn evict(&mut self) -> Result<()> {
        let stays = |store: &Self, slot: Slot| store.flags[slot as usize] & (CHANGED | USED) != 0;
        let staying: Vec<_> = self.slots_in_memory().filter(|&slot| stays(self, slot)).collect();
        if staying.len() * 4 > self.flags.len() || !self.rebuild_with(&staying)? {
            let leaving: Vec<_> = self.slots_in_memory().filter(|&slot| !stays(self, slot)).collect();
            leaving.into_iter().for_each(|slot| self.vacate(slot));
            self.drop_pages()?;
        }
        self.sought = Default::default();
        self.note_spilled(true);
        Ok(())
    }

    /// Saves and loads each value with pages, which leaves those that have not changed on disk.
    fn drop_pages(&mut self) -> Result<()> {
        let mut value = Vec::new();
        for slot in Vec::from_iter(self.homes.keys().copied()) {
            value.clear();
            Scope::at(self.home(slot)).enter(|| self.values.save(slot, &mut value));
            self.decode_value(slot, &value)?;
        }
        self.note_spilled(self.is_spilled || !self.homes.is_empty());
        Ok(())
    }

    /// Moves a few entries into new memory. Where they are, they would keep most of the old from being freed.
    /// Returns false, and changes nothing, if they are too large to be copied.
    fn rebuild_with(&mut self, slots: &[Slot]) -> Result<bool> {
        let most_bytes = self.runs().borrow().disk.memory_limit / 64;
        let (mut records, mut rest) = (Vec::new(), Vec::new());
        for &slot in slots {
            let plain = Record::plain(Position::of_key(0), self.key(slot), Value::Inline(&[]));
            let save = |out: &mut Vec<u8>| Scope::at(self.home(slot)).enter(|| self.values.save(slot, out));
            Record { stamps: self.stamps(slot), ..plain }.write_with(&mut records, save);
            rest.push((self.flags[slot as usize], self.saved_sizes.get(slot as usize).copied(), self.home(slot)));
            if records.len() as u64 > most_bytes {
                return Ok(false);
            }
        }
        self.clear_memory();
        for ((_, encoded), (flags, saved_size, home)) in encoded_records(&records).zip(rest) {
            let Record { key, stamps, value: Value::Inline(value), .. } = Record::read(encoded)? else {
                unreachable!("it has just been written inline")
            };
            let slot = self.insert(Key::new(key));
            self.flags[slot as usize] = flags & !PAGED;
            *grown(&mut self.saved_sizes, slot, 0) = saved_size.unwrap_or(0);
            home.into_iter().for_each(|home| self.settle(slot, home));
            self.decode(slot, &stamps, value)?;
        }
        Ok(true)
    }

    fn clear_memory(&mut self) {
        self.table = Default::default();
        self.keys = Vec::new();
        self.flags = Vec::new();
        self.values.clear();
        self.room = 0;
        self.free = Vec::new();
        self.timers = Default::default();
        self.written = Vec::new();
        self.saved_sizes = Vec::new();
        self.homes = Default::default();
        if let Some(parts) = &mut self.parts {
            parts.no_older_than = Vec::new();
        }
    }
}
