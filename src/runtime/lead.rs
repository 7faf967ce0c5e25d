//! Keeps the splits of one subtask from running ahead of the slowest split, as their rows would only pile up in state.
//!
//! A split's lead is what it has read beyond the slowest watermark. All leads together have a budget:
//!
//! 1. Half of it is shared out evenly. A split pauses when its share is full, and its batches are half a share, so
//!    that splits which cover the same time, as partitions do, go on side by side.
//! 2. The subtask's earliest split is its favourite while the budget lasts. It reads whole batches, and may go far
//!    ahead. So splits which follow each other in time, as files do, are read one after another at full speed.
//!
//! The slowest split has no lead, so it is never paused. Only the order of reading changes, and no watermark.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::connector::{BatchLimit, SplitId};
use crate::data::time::{self, Millis};

/// Any split pauses once it has read this many rows beyond the watermark of the slowest.
const ROWS_AHEAD: usize = 1 << 16;
/// Roughly what a row takes in state besides its values.
const ROW_OVERHEAD: usize = 128;
/// With less, reading would be all overhead.
const LEAST_SHARE: usize = 32 << 10;

pub struct Leads {
    budget: usize,
    batch_rows: usize,
    /// How many splits share the budget, with or without a backlog.
    pub splits: usize,
    /// The splits that have a backlog, and the finished ones that are still ahead.
    leads: HashMap<SplitId, Lead>,
    /// The splits that have a backlog, by watermark.
    backlog: BTreeSet<(Millis, SplitId)>,
    /// The splits that are ahead, by the watermark of the first batch of their lead.
    ahead: BTreeSet<(Millis, SplitId)>,
    bytes: usize,
    /// The slowest watermark at the latest alignment.
    passed: Millis,
    /// The size of a row of the latest batch, and its split.
    row_bytes: usize,
    latest: Option<SplitId>,
    favourite: Option<SplitId>,
    /// The splits whose pause is to be decided again.
    changed: Vec<SplitId>,
}

#[derive(Default)]
struct Lead {
    batches: VecDeque<Ahead>,
    rows: usize,
    bytes: usize,
    watermark: Millis,
    batches_read: u64,
    is_paused: bool,
    is_finished: bool,
}

/// A batch, and its split's watermark after it.
struct Ahead {
    watermark: Millis,
    rows: usize,
    bytes: usize,
}

impl Leads {
    pub fn new(budget: usize, batch_rows: usize) -> Self {
        Self {
            budget,
            batch_rows,
            splits: 0,
            leads: HashMap::new(),
            backlog: BTreeSet::new(),
            ahead: BTreeSet::new(),
            bytes: 0,
            passed: time::START,
            row_bytes: 2 * ROW_OVERHEAD,
            latest: None,
            favourite: None,
            changed: Vec::new(),
        }
    }

    /// A split has given a batch, and now has this watermark.
    pub fn record(&mut self, split: SplitId, watermark: Millis, rows: usize, value_bytes: usize) {
        let bytes = value_bytes + rows * ROW_OVERHEAD;
        let lead = self.leads.entry(split).or_default();
        self.backlog.remove(&(lead.watermark, split));
        self.backlog.insert((watermark, split));
        if lead.batches.is_empty() {
            self.ahead.insert((watermark, split));
        }
        lead.batches.push_back(Ahead { watermark, rows, bytes });
        lead.watermark = watermark;
        lead.batches_read += 1;
        lead.rows += rows;
        lead.bytes += bytes;
        self.bytes += bytes;
        self.row_bytes = (bytes / rows.max(1)).max(ROW_OVERHEAD);
        self.latest = Some(split);
        self.changed.push(split);
    }

    /// The split's rows stay in state, so its lead still counts until the slowest has passed it.
    pub fn finish(&mut self, split: SplitId) {
        match self.leads.get_mut(&split) {
            Some(lead) if !lead.batches.is_empty() => {
                lead.is_finished = true;
                self.backlog.remove(&(lead.watermark, split));
            }
            _ => drop(self.forget(split)),
        }
    }

    /// The split has no backlog, so nobody waits for it. Returns whether it was paused.
    pub fn forget(&mut self, split: SplitId) -> bool {
        let Some(lead) = self.leads.remove(&split) else { return false };
        self.backlog.remove(&(lead.watermark, split));
        if let Some(first) = lead.batches.front() {
            self.ahead.remove(&(first.watermark, split));
        }
        self.bytes -= lead.bytes;
        lead.is_paused
    }

    /// The lowest watermark of the splits that have a backlog.
    pub fn slowest(&self) -> Millis {
        self.backlog.first().map_or(time::END, |&(watermark, _)| watermark)
    }

    pub fn is_paused(&self, split: SplitId) -> bool {
        self.leads.get(&split).is_some_and(|lead| lead.is_paused)
    }

    pub fn batch_limit(&self) -> BatchLimit {
        BatchLimit { rows: (self.share() / 2 / self.row_bytes).clamp(1, self.batch_rows), exempt: self.favourite }
    }

    /// Pauses and resumes splits, given the watermark of the slowest in all subtasks.
    pub fn align(&mut self, slowest: Millis, mut set_paused: impl FnMut(SplitId, bool)) {
        self.fall_back(slowest);
        self.pass(slowest);
        self.passed = slowest;
        self.choose_favourite();
        let share = self.share();
        let is_crowded = self.batch_limit().rows < self.batch_rows;
        for split in self.changed.drain(..) {
            let Some(lead) = self.leads.get_mut(&split).filter(|lead| !lead.is_finished) else { continue };
            // A first batch shows where a split stands. If that is far ahead, a second would be wasted.
            let has_shown_its_place = is_crowded && lead.batches_read == 1 && !lead.batches.is_empty();
            let is_full = lead.bytes >= share || has_shown_its_place;
            let pause = lead.rows > ROWS_AHEAD || (is_full && self.favourite != Some(split));
            if pause != std::mem::replace(&mut lead.is_paused, pause) {
                set_paused(split, pause);
            }
        }
    }

    fn share(&self) -> usize {
        (self.budget / 2 / self.splits.max(1)).max(LEAST_SHARE)
    }

    /// A split that has just been opened may be slower than all before it, which are then ahead again.
    fn fall_back(&mut self, slowest: Millis) {
        if slowest >= self.passed {
            return;
        }
        for &(watermark, split) in self.backlog.range((slowest + 1, 0)..=(self.passed, SplitId::MAX)) {
            let lead = self.leads.get_mut(&split).expect("a split with a backlog has a lead");
            if lead.batches.is_empty() {
                lead.batches.push_back(Ahead { watermark, rows: 0, bytes: 0 });
                self.ahead.insert((watermark, split));
                self.changed.push(split);
            }
        }
    }

    /// Takes the batches that the slowest split has caught up with out of the leads.
    fn pass(&mut self, slowest: Millis) {
        while let Some(&(watermark, split)) = self.ahead.first().filter(|(watermark, _)| *watermark <= slowest) {
            self.ahead.remove(&(watermark, split));
            let lead = self.leads.get_mut(&split).expect("a split that is ahead has a lead");
            while let Some(passed) = lead.batches.pop_front_if(|batch| batch.watermark <= slowest) {
                lead.rows -= passed.rows;
                lead.bytes -= passed.bytes;
                self.bytes -= passed.bytes;
            }
            match lead.batches.front() {
                Some(first) => drop(self.ahead.insert((first.watermark, split))),
                None if lead.is_finished => drop(self.leads.remove(&split)),
                None => {}
            }
            self.changed.push(split);
        }
    }

    fn choose_favourite(&mut self) {
        let earliest = self.backlog.first().map(|&(_, split)| split);
        // A split that is still the slowest after its own batch piles nothing up.
        let stays_slowest = |split| self.latest == Some(split) && self.leads[&split].bytes == 0;
        let favourite = earliest.filter(|&split| self.bytes < self.budget || stays_slowest(split));
        if favourite != self.favourite {
            self.changed.extend(self.favourite);
            self.changed.extend(favourite);
            self.favourite = favourite;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: usize = 16 << 20;
    const BATCH_ROWS: usize = 8192;
    const VALUE_BYTES: usize = 72;
    const SPLITS: usize = 200;

    /// Reads all splits in turn. Returns the most bytes that were ever ahead of the watermark, and the batches.
    fn backfill(rows_each: usize, time_of: impl Fn(SplitId, usize) -> usize) -> (usize, usize) {
        let mut leads = Leads::new(BUDGET, BATCH_ROWS);
        leads.splits = SPLITS;
        let (mut read, mut paused) = ([0; SPLITS], [false; SPLITS]);
        let (mut in_state, mut most_rows, mut batches) = (Vec::new(), 0, 0);
        let mut split = 0;
        while leads.splits > 0 {
            leads.align(leads.slowest(), |split, pause| paused[split] = pause);
            let mut turns = (1..=SPLITS).map(|step| (split + step) % SPLITS);
            split = turns.find(|&split| read[split] < rows_each && !paused[split]).expect("some split may go on");
            let rows = leads.batch_limit().of(split, BATCH_ROWS).min(rows_each - read[split]);
            read[split] += rows;
            let watermark = time_of(split, read[split] - 1);
            leads.record(split, watermark as Millis, rows, rows * VALUE_BYTES);
            if read[split] == rows_each {
                leads.finish(split);
                leads.splits -= 1;
            }
            in_state.push((watermark, rows));
            let unfinished = (0..SPLITS).filter(|&split| read[split] < rows_each);
            let lowest = unfinished.map(|split| read[split].checked_sub(1).map(|row| time_of(split, row))).min();
            in_state.retain(|&(watermark, _)| lowest.is_some_and(|lowest| Some(watermark) > lowest));
            most_rows = most_rows.max(in_state.iter().map(|&(_, rows)| rows).sum());
            batches += 1;
        }
        (most_rows * (VALUE_BYTES + ROW_OVERHEAD), batches)
    }

    #[test]
    fn splits_that_follow_each_other_are_read_in_time_order_and_in_whole_batches() {
        let rows = 2 * BATCH_ROWS;
        for reversed in [false, true] {
            let place = |split| if reversed { SPLITS - split } else { split };
            let (bytes, batches) = backfill(rows, |split, row| place(split) * rows + row);
            assert!(bytes < BUDGET, "{bytes}");
            assert!(batches <= 4 * SPLITS, "{batches}");
        }
    }

    #[test]
    fn splits_that_cover_the_same_time_keep_near_the_budget() {
        let (bytes, _) = backfill(BATCH_ROWS, |split, row| row * SPLITS + split);
        assert!(bytes < BUDGET * 3 / 2, "{bytes}");
    }

    #[test]
    fn finished_splits_keep_a_subtask_from_outrunning_another() {
        let mut leads = Leads::new(BUDGET, BATCH_ROWS);
        leads.splits = SPLITS;
        leads.record(0, 10, BATCH_ROWS, BUDGET);
        leads.finish(0);
        leads.record(1, 20, 1, VALUE_BYTES);
        leads.align(5, |_, _| {});
        assert!(leads.is_paused(1));
        leads.align(10, |_, _| {});
        assert!(!leads.is_paused(1));
    }
}
