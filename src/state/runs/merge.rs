//! Merges some runs of a store into one that means the same.
//!
//! Of a key, only the last whole record and the fragments since are kept, and only the pages that the former lists.
//! A page is always written together with a
//! record that lists it, and a later record lists an old page only if the one before it did. So no newer run needs a
//! page that is dropped here. The mark of a removal stays unless there is no older run for it to hide.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashSet;

use super::{Layer, scan_newest};
use crate::data::Row;
use crate::error::{Result, bail};
use crate::fault::crash_point;
use crate::state::keyed::Lifetime;
use crate::state::page::PageNumber;
use crate::state::run::{Record, Run, RunWriter, Scan, Stamps, Timer, Value};
use crate::state::{Disk, HashRange};

/// What a merge may drop besides outdated records.
pub struct Rules {
    pub lifetime: Option<Lifetime>,
    /// The orders of the keys that have pages and are in memory. They may have been renewed there, and need their pages.
    pub in_use: HashSet<u64>,
}

struct Merger<'a> {
    writer: RunWriter,
    /// Whether the oldest run is among the inputs.
    is_bottom: bool,
    rules: &'a Rules,
    /// The keys of the order in hand that have pages.
    owners: Vec<Owner>,
    kept_keys: i64,
    last_kept: Option<u64>,
    expired_keys: i64,
    encoded: Vec<u8>,
}

struct Owner {
    order: u64,
    key: Row,
    pages: Vec<PageNumber>,
    stamps: Stamps,
}

pub fn merge(
    layers: &[Layer],
    is_bottom: bool,
    rules: &Rules,
    disk: &Arc<Disk>,
    is_cancelled: &AtomicBool,
) -> Result<Option<Run>> {
    let writer = RunWriter::new(disk);
    let mut merger = Merger {
        writer,
        is_bottom,
        rules,
        owners: Vec::new(),
        kept_keys: 0,
        last_kept: None,
        expired_keys: 0,
        encoded: Vec::new(),
    };
    scan_newest(layers, HashRange::ALL, |scan, record| {
        if is_cancelled.load(Relaxed) {
            bail!(Internal, "the merge was cancelled");
        }
        merger.writer.check()?;
        if record.position.page == 0 { merger.take_key(scan, record) } else { merger.take_page(scan, record) }
    })?;
    crash_point("during_compaction");
    let Merger { mut writer, kept_keys, expired_keys, .. } = merger;
    (0..2).try_for_each(|clock| merge_timers(layers, clock, &mut writer))?;

    let dropped_bytes = layers.iter().map(Layer::bytes).sum::<u64>().saturating_sub(writer.length());
    let summary = writer.summary();
    if is_bottom {
        summary.added_keys = kept_keys;
    } else {
        summary.added_keys = layers.iter().map(Layer::added_keys).sum::<i64>() - expired_keys;
        summary.outdated_bytes = layers.iter().map(Layer::outdated_bytes).sum::<u64>().saturating_sub(dropped_bytes);
    }
    writer.finish()
}

impl Merger<'_> {
    fn take_key(&mut self, scan: &Scan<'_>, mut record: Record<'_>) -> Result<()> {
        let (order, mut is_changed) = (record.position.order, false);
        if let Some(lifetime) = self.rules.lifetime.filter(|_| !matches!(record.value, Value::Removed)) {
            is_changed = record.stamps.written.is_none();
            record.stamps.written.get_or_insert(lifetime.undated);
            if lifetime.has_expired(&record.stamps) {
                is_changed = true;
                if self.rules.in_use.contains(&order) {
                    record.stamps.written = Some(lifetime.cutoff);
                } else {
                    record = Record::plain(record.position, record.key, Value::Removed);
                    self.expired_keys += 1;
                }
            }
        }
        match record.value {
            Value::Removed if self.is_bottom => return Ok(()),
            Value::Removed => {}
            _ => self.kept_keys += i64::from(self.last_kept.replace(order) != Some(order)),
        }
        self.owners.retain(|owner| owner.order == order);
        if !record.pages.is_empty() {
            let (key, pages) = (record.key.into(), record.pages.clone());
            self.owners.push(Owner { order, key, pages, stamps: record.stamps });
        }
        self.writer.summary().count_dated(&record.stamps, scan.encoded().len() as u64 + record.bytes_apart());
        if is_changed || matches!(record.value, Value::Apart(_)) {
            return self.rewrite(scan.run, record);
        }
        self.writer.push(record.position, scan.encoded());
        Ok(())
    }

    fn take_page(&mut self, scan: &Scan<'_>, record: Record<'_>) -> Result<()> {
        let lists_it =
            |owner: &&Owner| owner.key.is(record.key) && owner.pages.binary_search(&record.position.page).is_ok();
        let Some(owner) = self.owners.iter().find(lists_it) else { return Ok(()) };
        self.writer.summary().count_dated(&owner.stamps, record.bytes_apart());
        self.rewrite(scan.run, record)
    }

    /// Copies a record, and its value if that lies apart.
    fn rewrite(&mut self, from: &Run, mut record: Record<'_>) -> Result<()> {
        if let Value::Apart(_) = record.value {
            let content = from.value(record.value, &mut self.encoded)?.unwrap_or_default();
            record.value = Value::Apart(self.writer.write_piece(content));
        }
        self.encoded.clear();
        record.write(&mut self.encoded);
        self.writer.push(record.position, &self.encoded);
        Ok(())
    }
}

/// Outdated timers stay until their time has passed. They only make the store look at a key in vain.
fn merge_timers(layers: &[Layer], clock: usize, writer: &mut RunWriter) -> Result<()> {
    let mut unread: Vec<_> = layers.iter().map(|layer| layer.timer_blocks(clock)).collect();
    let (mut waiting, mut last) = (BinaryHeap::<Reverse<Timer>>::new(), None);
    loop {
        let next_block = (0..layers.len()).filter_map(|layer| Some((unread[layer].first()?.first, layer))).min();
        while let Some(&Reverse(timer)) = waiting.peek()
            && next_block.is_none_or(|(first, _)| timer.0 <= first)
        {
            waiting.pop();
            if last.replace(timer) != Some(timer) {
                writer.push_timer(clock, timer);
            }
        }
        let Some((_, layer)) = next_block else { return Ok(()) };
        let timers = layers[layer].run.read_timers(unread[layer].split_off_first().expect("it has a block"))?;
        waiting.extend(timers.into_iter().filter(|(_, order)| layers[layer].range.contains(*order)).map(Reverse));
    }
}
