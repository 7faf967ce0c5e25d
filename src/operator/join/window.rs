//! The join of the rows of one window, when it closes.

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;

use super::bag::{Bag, Bags, Entry};
use super::pairing::Pairing;
use super::probe::{Probe, Prober};
use super::{Join, LEFT, RIGHT};
use crate::data::time::Millis;
use crate::data::{Batch, Key, Keys};
use crate::error::Result;
use crate::operator::room::Room;
use crate::operator::window::{closes_at, rows_by_open_window};
use crate::operator::{Context, Operator};
use crate::state::{Slot, Store, WindowedStore};

/// Joins rows whose windows end at the same time. The inputs and the output are append-only.
#[derive(Clone, Debug)]
pub struct WindowJoin {
    pub join: Join,
    /// Each side's `window_end` column.
    pub window_ends: [usize; 2],
    /// The zone of the window bounds, if event time is an instant.
    pub zone: Option<Tz>,
}

impl WindowJoin {
    pub fn schema(&self) -> SchemaRef {
        self.join.schema()
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(Joiner {
            pairing: Pairing::new(&self.join),
            window_ends: self.window_ends,
            zone: self.zone,
            sides: [LEFT, RIGHT].map(|_| WindowedStore::new(Vec::new)),
            closing: None,
        })
    }
}

struct Joiner {
    pairing: Pairing,
    window_ends: [usize; 2],
    zone: Option<Tz>,
    sides: [WindowedStore<Vec<Bag>>; 2],
    closing: Option<Closing>,
}

impl Joiner {
    fn take_closed(&mut self, watermark: Millis) -> Option<Closing> {
        let end = self.sides.iter().filter_map(WindowedStore::first).min()?;
        (closes_at(end, self.zone) <= watermark).then(|| {
            let [left, right] = self.sides.each_mut().map(|side| side.take(end).unwrap_or_default());
            let kind = self.pairing.join.kind;
            let wanted = |&slot: &Slot| kind.shows_alone(LEFT, false) || right.find(Key::new(left.key(slot))).is_some();
            let to_join = Scan::new(left.slots().filter(wanted));
            let to_pad = Scan::new(right.slots().take_while(|_| kind.shows_alone(RIGHT, false)));
            Closing { left, right, to_join, probe: None, to_pad }
        })
    }
}

impl Operator for Joiner {
    fn on_batch(&mut self, side: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let join = &self.pairing.join;
        let (keys, encoded) = (Keys::of(&batch, &join.keys[side]), self.pairing.encode(side, &batch));
        let is_set = side == RIGHT && !join.kind.shows_pairs();
        for (end, rows) in rows_by_open_window(&batch, self.window_ends[side], self.zone, context)? {
            let bags = self.sides[side].window(end);
            for row in rows.into_iter().map(|row| row as usize) {
                let slot = bags.entry(keys.get(row));
                let bag = &mut bags.values_mut()[slot as usize];
                if is_set {
                    bag.add(encoded.get(row), None);
                    if bag.has_untidy_page() {
                        bag.tidy();
                    }
                } else {
                    bag.push(encoded.get(row), None);
                }
            }
        }
        Ok(())
    }

    fn on_watermark(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.closing = self.take_closed(context.watermark);
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.closing.is_some()
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(closing) = &mut self.closing else { return Ok(()) };
        match closing.step(&self.pairing, context.batch_rows)? {
            Some(batch) => context.emit(batch),
            None => self.closing = self.take_closed(context.watermark),
        }
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        self.sides.iter_mut().map(|side| side as &mut dyn Store).collect()
    }
}

/// A closed window. Its left rows look for matches, and then the right rows that got none are padded.
struct Closing {
    left: Bags,
    right: Bags,
    to_join: Scan,
    probe: Option<Probe>,
    to_pad: Scan,
}

impl Closing {
    /// Some more output, until the window is finished.
    fn step(&mut self, pairing: &Pairing, limit: usize) -> Result<Option<Batch>> {
        if self.probe.as_ref().is_none_or(Probe::is_done) {
            self.probe = self.next_probe(pairing, limit)?;
        }
        if let Some(probe) = &mut self.probe {
            return probe.step(pairing, &mut self.right, None, limit).map(Some);
        }
        let mut entries = self.to_pad.next_batch(&self.right, limit).peekable();
        if entries.peek().is_none() {
            return Ok(None);
        }
        let unmatched: Vec<_> = entries.filter(|(_, entry)| entry.matches == 0).map(|(_, entry)| entry.row).collect();
        pairing.padded(RIGHT, &unmatched).map(Some)
    }

    fn next_probe(&mut self, pairing: &Pairing, limit: usize) -> Result<Option<Probe>> {
        let (slots, rows): (Vec<_>, Vec<_>) =
            self.to_join.next_batch(&self.left, limit).map(|(slot, entry)| (slot, entry.row)).unzip();
        if rows.is_empty() {
            return Ok(None);
        }
        let batch = pairing.decode_left(&rows)?;
        let can_match = pairing.join.can_match(LEFT, &batch);
        let mut probers = Vec::with_capacity(rows.len());
        for run in slots.chunk_by(|a, b| a == b) {
            let first = probers.len();
            let partner = self.right.find(Key::new(self.left.key(run[0]))).filter(|_| can_match(first));
            let rows = first as u32..(first + run.len()) as u32;
            probers.extend(rows.map(|row| Prober { row, partner, had_match: false, matches: 0 }));
        }
        Ok(Some(Probe::new(LEFT, batch, probers, false)))
    }
}

/// A walk over the rows of some bags that can be left and taken up again.
struct Scan {
    slots: std::vec::IntoIter<Slot>,
    offset: usize,
}

impl Scan {
    fn new(slots: impl Iterator<Item = Slot>) -> Self {
        Self { slots: Vec::from_iter(slots).into_iter(), offset: 0 }
    }

    /// The next batch's worth of entries.
    fn next_batch<'a>(&mut self, bags: &'a Bags, limit: usize) -> impl Iterator<Item = (Slot, Entry<'a>)> {
        let mut room = Room::new(limit);
        std::iter::from_fn(move || {
            while room.is_left() {
                let slot = *self.slots.as_slice().first()?;
                if let Some(entry) = bags.get(slot).entries(self.offset).next() {
                    self.offset = entry.end();
                    room.take(entry.row.len());
                    return Some((slot, entry));
                }
                self.slots.next();
                self.offset = 0;
            }
            None
        })
    }
}
