//! Writes what has changed as a new run, a slice at a time between batches.
//!
//! The run holds the moment at which the flush began. The entries that it owes are marked then, and queued by hash. One
//! that the operator is about to change before its turn is encoded at once, and waits in that form.
//!
//! While all keys are in memory, the store needs no merge to get rid of outdated records. Once there are many, it
//! flushes all entries, and drops the older runs.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hashbrown::HashMap;

use super::key_set::KeySet;
use super::load::saved_size;
use super::{CHANGED, FRAGMENT, KeyedStore, LIVE, OWED, PAGED, SAVED, Slot, Slots, grown};
use crate::cpu::prefetch;
use crate::data::{Key, Row};
use crate::error::{Result, bail};
use crate::state::page::Scope;
use crate::state::run::{Position, Record, RunWriter, Timer, Value, encoded_records};
use crate::state::runs::Layer;
use crate::state::share::order_of;
use crate::state::{Progress, Store};

/// How much is written before the operator has its turn again.
const SLICE_BYTES: u64 = if cfg!(test) { 64 } else { 4 << 20 };
/// This many entries are fetched before they are copied, so that their cache misses overlap.
const PREFETCHED_SLOTS: usize = 32;
/// A larger value that is encoded before its turn waits on disk, and so do smaller ones once there are many.
const LARGE_VALUE_BYTES: usize = if cfg!(test) { 40 } else { 4 << 10 };

/// What has happened since the last flush began, besides the changes that entries are marked with.
#[derive(Default)]
pub(super) struct Unflushed {
    /// The keys that were removed and are in a run. Some may have been added again.
    pub removed: KeySet,
    pub added_keys: i64,
    pub outdated_bytes: u64,
    pub has_fragments: bool,
}

pub(super) struct Flush {
    pub is_for_snapshot: bool,
    pub has_fragments: bool,
    /// Whether it writes all entries.
    is_full: bool,
    writer: Rc<RefCell<RunWriter>>,
    /// The slots that it owes, each below the high half of its key's order, and sorted. Those before `next` are written.
    queue: Vec<u64>,
    next: usize,
    /// The removed keys with their orders, likewise.
    removals: Vec<(u64, Row)>,
    next_removal: usize,
    /// The records of the slots that were encoded before their turn.
    early: HashMap<Slot, Range<usize>>,
    early_records: Vec<u8>,
    timers: [Vec<Timer>; 2],
    /// The size of the largest value, without its pages.
    largest_value: usize,
}

impl Flush {
    pub fn removes(&self, key: Key<'_>) -> bool {
        let from = self.removals.partition_point(|(order, _)| *order < order_of(key));
        self.removals[from..]
            .iter()
            .take_while(|(order, _)| *order == order_of(key))
            .any(|(_, other)| other.is(key.bytes))
    }

    pub fn added_keys(&self) -> i64 {
        self.writer.borrow_mut().summary().added_keys
    }

    /// Writes the removals up to an order.
    #[inline]
    fn write_removals(&mut self, last_order: u64) {
        while let Some((order, key)) = self.removals.get(self.next_removal).filter(|(order, _)| *order <= last_order) {
            let (position, mut encoded) = (Position::of_key(*order), Vec::with_capacity(key.len() + 16));
            Record::plain(position, key, Value::Removed).write(&mut encoded);
            let mut writer = self.writer.borrow_mut();
            writer.summary().outdated_bytes += encoded.len() as u64;
            writer.push(position, &encoded);
            self.next_removal += 1;
        }
    }

    /// Writes the records of the slots that are together in the queue. Mostly that is a single one.
    #[inline]
    fn write_records(&mut self, records: &[u8]) {
        let mut write = |(position, encoded): (Position, &[u8])| {
            self.write_removals(position.order);
            self.writer.borrow_mut().push(position, encoded);
        };
        match encoded_records(records).next() {
            Some(only) if only.1.len() == records.len() => write(only),
            _ => {
                let mut all = Vec::from_iter(encoded_records(records));
                all.sort_unstable_by_key(|(position, _)| *position);
                all.into_iter().for_each(write);
            }
        }
    }
}

impl<S: Slots> KeyedStore<S> {
    /// No other flush may be running. There is none afterwards if nothing has changed.
    pub(super) fn begin_flush(&mut self, is_for_snapshot: bool) {
        let runs = self.runs();
        for (clock, timers) in self.timers.iter().enumerate() {
            runs.borrow_mut().skip_timers(clock, timers.next());
        }
        self.note_timers_on_disk();
        let mut unflushed = std::mem::take(&mut self.unflushed);
        let changed = self.flags.iter().zip(&self.saved_sizes).filter(|(flags, _)| *flags & CHANGED != 0);
        let outdated_bytes = unflushed.outdated_bytes + changed.map(|(_, &size)| u64::from(size)).sum::<u64>();
        let is_full = !self.is_spilled && runs.borrow().is_wasteful(outdated_bytes);
        if is_full {
            unflushed = Unflushed { added_keys: self.table.len() as i64, ..Unflushed::default() };
            self.homes.clear();
            self.flags.iter_mut().for_each(|flags| *flags &= !PAGED);
        }
        if is_for_snapshot {
            self.snapshot = if is_full { Vec::new() } else { runs.borrow().layers().to_vec() };
        }

        let (wanted, mut queue) = (if is_full { LIVE } else { CHANGED }, Vec::new());
        for (slot, flags) in self.flags.iter_mut().enumerate().filter(|(_, flags)| **flags & wanted != 0) {
            *flags = *flags & !CHANGED | OWED | SAVED;
            queue.push(order_of(Key::new(&self.keys[slot])) >> 32 << 32 | slot as u64);
        }
        queue.sort_unstable();
        let mut removals = Vec::with_capacity(unflushed.removed.len());
        for (hash, bytes) in unflushed.removed.into_keys() {
            let key = Key { bytes: &bytes, hash };
            if self.find_in_memory(key).is_none() {
                removals.push((order_of(key), bytes));
            }
        }
        removals.sort_unstable_by_key(|(order, _)| *order);
        if queue.is_empty() && removals.is_empty() && !is_full {
            return;
        }
        let mut writer = RunWriter::new(&runs.borrow().disk);
        writer.summary().added_keys = unflushed.added_keys;
        writer.summary().outdated_bytes = if is_full { 0 } else { outdated_bytes };
        self.flush = Some(Box::new(Flush {
            is_for_snapshot,
            has_fragments: unflushed.has_fragments,
            is_full,
            writer: Rc::new(RefCell::new(writer)),
            queue,
            next: 0,
            removals,
            next_removal: 0,
            early: HashMap::new(),
            early_records: Vec::new(),
            timers: Default::default(),
            largest_value: 0,
        }));
    }

    /// Writes a slice of the running flush, unless the disk is behind.
    pub(super) fn continue_flush(&mut self) -> Result<Progress> {
        if self.flush.as_ref().is_some_and(|flush| flush.writer.borrow().is_backlogged()) {
            return Ok(Progress::Waiting);
        }
        self.write_slice()
    }

    /// Writes the rest of the running flush, and waits for the disk if it must.
    pub(in crate::state) fn finish_flush(&mut self) -> Result<()> {
        while self.write_slice()? != Progress::Done {}
        Ok(())
    }

    fn write_slice(&mut self) -> Result<Progress> {
        let Some(mut flush) = self.flush.take() else { return Ok(Progress::Done) };
        let (end, mut records) = (flush.writer.borrow().length() + SLICE_BYTES, Vec::new());
        while let Some(&queued) = flush.queue.get(flush.next) {
            if flush.next.is_multiple_of(PREFETCHED_SLOTS) {
                self.prefetch_entries(&flush.queue[flush.next..]);
            }
            let slot = queued as Slot;
            if self.flags[slot as usize] & OWED != 0 {
                self.encode(slot, &mut flush, usize::MAX, &mut records);
                if self.flags[slot as usize] & FRAGMENT != 0 {
                    self.vacate(slot);
                }
            } else {
                records.extend_from_slice(&flush.early_records[flush.early[&slot].clone()]);
            }
            flush.next += 1;
            if flush.queue.get(flush.next).is_none_or(|following| following >> 32 != queued >> 32) {
                flush.write_records(&records);
                records.clear();
                let writer = flush.writer.borrow();
                if writer.length() >= end || writer.is_backlogged() {
                    break;
                }
            }
        }
        flush.writer.borrow().check()?;
        if flush.next < flush.queue.len() {
            self.flush = Some(flush);
            return Ok(Progress::Working);
        }
        self.complete(*flush).map(|()| Progress::Done)
    }

    fn complete(&mut self, mut flush: Flush) -> Result<()> {
        flush.write_removals(u64::MAX);
        let runs = self.runs();
        let most_bytes = (runs.borrow().disk.memory_limit / 4).max(16 << 20);
        if self.is_spilling && flush.largest_value as u64 > most_bytes {
            bail!(
                State,
                "out of memory: one key has {} MiB of state that is used as a whole, so it cannot stay on disk",
                flush.largest_value >> 20
            );
        }
        let mut writer = Rc::into_inner(flush.writer).expect("no value is being saved").into_inner();
        for (clock, mut timers) in flush.timers.into_iter().enumerate() {
            timers.sort_unstable();
            timers.into_iter().for_each(|timer| writer.push_timer(clock, timer));
        }
        let layer = writer.finish()?.map(Layer::new);
        if flush.is_full {
            runs.borrow_mut().clear();
        }
        if let Some(layer) = layer {
            if flush.is_for_snapshot {
                self.snapshot.push(layer.clone());
            }
            runs.borrow_mut().push(layer);
        }
        self.compact()
    }

    /// Fetches the next entries in two rounds: first their slots, and a round later what those point to.
    fn prefetch_entries(&self, queue: &[u64]) {
        let mut rounds = queue.chunks(PREFETCHED_SLOTS);
        let (next, following) = (rounds.next().unwrap_or_default(), rounds.next().unwrap_or_default());
        for slot in following.iter().map(|&queued| queued as Slot) {
            prefetch(&self.flags[slot as usize]);
            prefetch(&self.keys[slot as usize]);
            self.saved_sizes.get(slot as usize).inspect(|size| prefetch(*size));
            self.written.get(slot as usize).inspect(|date| prefetch(*date));
            self.values.prefetch_slot(slot);
        }
        for slot in next.iter().map(|&queued| queued as Slot) {
            self.key(slot).first().inspect(|start| prefetch(*start));
            self.values.prefetch_value(slot);
        }
    }

    /// Encodes an entry that is about to change, if the running flush has yet to write it.
    #[inline]
    pub(super) fn flush_early(&mut self, slot: Slot) {
        if self.flags[slot as usize] & OWED != 0 {
            self.set_aside(slot, |store, flush, out| {
                let has_room = (out.len() as u64) < 2 * store.runs().borrow().disk.part_bytes();
                store.encode(slot, flush, if has_room { LARGE_VALUE_BYTES } else { LARGE_VALUE_BYTES / 16 }, out);
            });
        }
    }

    /// The running flush need not save an expired entry. Once restored, it would expire before it was read.
    pub(super) fn leave_out_of_flush(&mut self, slot: Slot) {
        if self.flags[slot as usize] & OWED != 0 {
            self.flags[slot as usize] &= !OWED;
            self.set_aside(slot, |store, _, out| {
                let position = Position::of_key(order_of(Key::new(store.key(slot))));
                Record::plain(position, store.key(slot), Value::Removed).write(out);
            });
        }
    }

    #[inline(never)]
    fn set_aside(&mut self, slot: Slot, encode: impl FnOnce(&mut Self, &mut Flush, &mut Vec<u8>)) {
        let mut flush = self.flush.take().expect("only a running flush owes entries");
        let mut records = std::mem::take(&mut flush.early_records);
        let start = records.len();
        encode(self, &mut flush, &mut records);
        flush.early.insert(slot, start..records.len());
        flush.early_records = records;
        self.flush = Some(flush);
    }

    /// Appends the records of an entry and of its changed pages. A value over `most_inline` bytes is written apart.
    fn encode(&mut self, slot: Slot, flush: &mut Flush, most_inline: usize, out: &mut Vec<u8>) {
        self.flags[slot as usize] &= !OWED;
        let (key, start) = (self.key(slot), out.len());
        let order = order_of(Key::new(key));
        let is_fragment = self.flags[slot as usize] & FRAGMENT != 0;
        let plain = Record::plain(Position::of_key(order), key, Value::Inline(&[]));
        let mut record = Record { stamps: self.stamps(slot), is_fragment, ..plain };
        let page_writer = (!is_fragment).then(|| Rc::clone(&flush.writer));
        let mut scope = Scope { writer: page_writer, ..Scope::at(self.home(slot)) };
        let value_start = record.write_with(out, |out| scope.enter(|| self.values.save(slot, out)));
        let value_bytes = out.len() - value_start;

        let (value, mut writer);
        writer = flush.writer.borrow_mut();
        if !scope.listed.is_empty() || value_bytes > most_inline {
            value = out.split_off(value_start);
            out.truncate(start);
            record.value = if value_bytes > most_inline {
                Value::Apart(writer.write_piece(&value))
            } else {
                Value::Inline(&value)
            };
            record.pages = std::mem::take(&mut scope.listed);
            record.pages.sort_unstable();
            record.write(out);
            for &(page, extent) in &scope.written {
                Record::plain(Position { order, page }, key, Value::Apart(extent)).write(out);
            }
        }
        for (timers, time) in flush.timers.iter_mut().zip(record.stamps.timers) {
            timers.extend(time.map(|time| (time, order)));
        }
        let size = saved_size(&record, value_bytes);
        writer.summary().count_dated(&record.stamps, u64::from(size) + scope.written_bytes);
        flush.largest_value = flush.largest_value.max(value_bytes);
        *grown(&mut self.saved_sizes, slot, 0) = size;

        if let Some(home) = scope.home {
            let kept_bytes = scope.listed_bytes - scope.written_bytes;
            writer.summary().outdated_bytes += home.bytes.replace(scope.listed_bytes).saturating_sub(kept_bytes);
            home.version.set(home.version.get() + 1);
            self.settle(slot, home);
        }
    }
}
