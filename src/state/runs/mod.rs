//! The runs of one store, from the oldest to the newest. A key's newest record is the one that counts,
//! and if that is a fragment, so does the one before it.

mod compaction;
mod merge;

use std::cell::Cell;
use std::sync::Arc;

use self::compaction::Compaction;
pub(super) use self::merge::Rules;
use super::page::PageNumber;
use super::run::{Position, Record, Run, Scan, TimerBlock};
use super::{Disk, HashRange};
use crate::data::time::Millis;
use crate::data::{Row, Rows};
use crate::error::{Result, error};

/// A run as one store uses it.
#[derive(Clone)]
pub struct Layer {
    pub run: Arc<Run>,
    /// The keys that count. After a change of parallelism, the others are another subtask's.
    pub range: HashRange,
    /// For each clock, how many of its blocks of timers are done with.
    pub passed_timers: [usize; 2],
}

impl Layer {
    pub(super) fn new(run: Run) -> Self {
        Self { range: run.summary().range, run: Arc::new(run), passed_timers: [0; 2] }
    }

    /// The layer's part of a figure of the whole run.
    fn share_of(&self, figure: u64) -> u64 {
        (u128::from(figure) * u128::from(self.range.width()) / u128::from(self.run.summary().range.width())) as u64
    }

    pub fn bytes(&self) -> u64 {
        self.share_of(self.run.length())
    }

    fn outdated_bytes(&self) -> u64 {
        self.share_of(self.run.summary().outdated_bytes)
    }

    fn added_keys(&self) -> i64 {
        let added = self.run.summary().added_keys;
        added.signum() * self.share_of(added.unsigned_abs()) as i64
    }

    fn timer_blocks(&self, clock: usize) -> &[TimerBlock] {
        self.run.timer_blocks(clock).get(self.passed_timers[clock]..).unwrap_or_default()
    }
}

pub(super) struct Runs {
    pub disk: Arc<Disk>,
    layers: Vec<Layer>,
    compaction: Option<Compaction>,
    /// How often a run was asked for a key that it did not settle, since the last merge.
    probes: Cell<u64>,
    page_bytes_read: Cell<u64>,
}

impl Runs {
    pub fn new(disk: &Arc<Disk>) -> Self {
        Self {
            disk: Arc::clone(disk),
            layers: Vec::new(),
            compaction: None,
            probes: Cell::new(0),
            page_bytes_read: Cell::new(0),
        }
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn push(&mut self, layer: Layer) {
        self.layers.push(layer);
    }

    pub fn clear(&mut self) {
        self.compaction = None;
        self.layers.clear();
    }

    /// Drops all keys in a range.
    pub fn remove(&mut self, range: HashRange) {
        self.compaction = None;
        let outside =
            [HashRange { end: range.start, ..HashRange::ALL }, HashRange { start: range.end, ..HashRange::ALL }];
        let clip = |layer: &Layer| outside.map(|side| Layer { range: layer.range.common(side), ..layer.clone() });
        self.layers = self.layers.iter().flat_map(clip).filter(|layer| !layer.range.is_empty()).collect();
    }

    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(Layer::bytes).sum()
    }

    pub fn outdated_bytes(&self) -> u64 {
        self.layers.iter().map(Layer::outdated_bytes).sum()
    }

    /// How many keys they hold. After a change of parallelism it is an estimate.
    pub fn keys(&self) -> i64 {
        self.layers.iter().map(Layer::added_keys).sum()
    }

    /// Calls `visit` with the records of each key that count, the newest first. The keys must be sorted by position.
    pub fn read(
        &self,
        keys: Vec<(Position, &[u8])>,
        mut visit: impl FnMut(&Run, Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut is_read = vec![false; keys.len()];
        let mut keys: Vec<_> =
            keys.into_iter().zip(0..).map(|((position, key), number)| (position, key, number)).collect();
        let mut positions: Vec<_> = keys.iter().map(|(position, ..)| *position).collect();
        for Layer { run, range, .. } in self.layers.iter().rev() {
            let start = positions.partition_point(|position| position.order < range.first_order());
            let end = positions.partition_point(|position| position.order <= range.last_order());
            let mut found = Vec::new();
            run.read_at(&positions[start..end], |index, record| {
                if record.key != keys[start + index].1 {
                    return Ok(());
                }
                is_read[keys[start + index].2] = true;
                self.disk.count_bytes_read(record.value_bytes());
                if !record.is_fragment {
                    found.push(start + index);
                }
                visit(run, record)
            })?;
            self.probes.update(|probes| probes + (end - start - found.len()) as u64);
            if !found.is_empty() {
                let (mut found, mut index) = (found.into_iter().peekable(), 0..);
                keys.retain(|_| found.next_if_eq(&index.next().unwrap_or_default()).is_none());
                positions = keys.iter().map(|(position, ..)| *position).collect();
            }
        }
        self.disk.count_reads(is_read.into_iter().filter(|&is_read| is_read).count());
        Ok(())
    }

    pub fn read_page(&self, order: u64, key: &[u8], page: PageNumber) -> Result<Vec<u8>> {
        let mut content = None;
        self.read(vec![(Position { order, page }, key)], |run, record| {
            content = run.value(record.value, &mut Vec::new())?.map(Vec::from);
            Ok(())
        })?;
        let content = content.ok_or_else(|| error!(State, "unreadable state: page {page} of a value is missing"))?;
        self.page_bytes_read.update(|bytes| bytes + content.len() as u64);
        Ok(content)
    }

    /// Whether a part's worth of pages has been read since this last said so.
    pub fn has_read_many_pages(&self) -> bool {
        let has_read_many = self.page_bytes_read.get() > self.disk.part_bytes();
        if has_read_many {
            self.page_bytes_read.set(0);
        }
        has_read_many
    }

    /// Calls `visit` with the records of each key and page in a range that count.
    pub fn scan(&self, range: HashRange, mut visit: impl FnMut(&Run, Record<'_>) -> Result<()>) -> Result<()> {
        scan_newest(&self.layers, range, |scan, record| visit(scan.run, record))
    }

    /// A time before which no timer on disk is due.
    pub fn next_timer(&self, clock: usize) -> Option<Millis> {
        self.layers.iter().filter_map(|layer| layer.timer_blocks(clock).first()).map(|block| block.first).min()
    }

    /// Passes over the block with the earliest timer, and returns its keys. Their timers may have moved since.
    pub fn take_timers(&mut self, clock: usize) -> Result<Vec<Row>> {
        let next_blocks = self.layers.iter_mut().filter_map(|layer| Some((*layer.timer_blocks(clock).first()?, layer)));
        let Some((block, layer)) = next_blocks.min_by_key(|(block, _)| block.first) else { return Ok(Vec::new()) };
        let orders = layer.run.read_timers(&block)?.into_iter().map(|(_, order)| order);
        let mut positions: Vec<_> = orders.filter(|&order| layer.range.contains(order)).map(Position::of_key).collect();
        positions.sort_unstable();
        let mut keys = Vec::with_capacity(positions.len());
        layer.run.read_at(&positions, |_, record| {
            keys.push(record.key.into());
            Ok(())
        })?;
        layer.passed_timers[clock] += 1;
        Ok(keys)
    }

    /// Passes over the blocks that are outdated, given that no timer is set for a time before `earliest`.
    pub fn skip_timers(&mut self, clock: usize, earliest: Option<Millis>) {
        let is_outdated = |block: &TimerBlock| earliest.is_none_or(|earliest| block.last < earliest);
        for layer in &mut self.layers {
            layer.passed_timers[clock] += layer.timer_blocks(clock).partition_point(is_outdated);
        }
    }
}

/// Visits the records in a range that count, in order, each with the scan that is at it.
fn scan_newest(
    layers: &[Layer],
    range: HashRange,
    mut visit: impl FnMut(&Scan<'_>, Record<'_>) -> Result<()>,
) -> Result<()> {
    let ranges = layers.iter().rev().map(|layer| (&*layer.run, layer.range.common(range)));
    let scans = ranges.filter(|(_, range)| !range.is_empty()).map(|(run, range)| Scan::new(run, range));
    let mut scans = scans.collect::<Result<Vec<_>>>()?;
    // The keys at the position in hand whose older records do not count. Only a collision of hashes makes it two.
    let mut settled = Rows::default();
    while let Some(position) = scans.iter().filter_map(Scan::position).min() {
        settled.clear();
        for scan in &mut scans {
            while scan.position() == Some(position) {
                let record = scan.record()?;
                if !settled.iter().any(|key| key == record.key) {
                    if !record.is_fragment {
                        settled.push(&[record.key]);
                    }
                    visit(scan, record)?;
                }
                scan.advance()?;
            }
        }
    }
    Ok(())
}
