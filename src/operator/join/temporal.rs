//! The join of each row with the version of a table that was valid at the row's time.

use arrow::array::Int64Array;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::pairing::{Pairing, Pairs};
use super::{Join, LEFT, RIGHT};
use crate::data::ordered::{Ordered, Timeline};
use crate::data::time::{self, Millis};
use crate::data::{Batch, Keys, Row, RowKind, Rows};
use crate::error::Result;
use crate::operator::input::event_times;
use crate::operator::{Context, Operator};
use crate::state::{KeyedStore, Store};

/// An inner or left join `FOR SYSTEM_TIME AS OF` event time. Output rows have the kind of their left row.
///
/// The right side is a changelog whose primary key is the join's. A `-U` is ignored, and a `-D` ends a version.
#[derive(Clone, Debug)]
pub struct TemporalJoin {
    pub join: Join,
    /// Each side's event time column.
    pub times: [usize; 2],
}

impl TemporalJoin {
    pub fn schema(&self) -> SchemaRef {
        self.join.schema()
    }

    pub fn build(&self) -> Box<dyn Operator> {
        let pairing = Pairing::new(&self.join);
        Box::new(Joiner { pairing, times: self.times, store: KeyedStore::default(), firing: false })
    }
}

/// One key's rows. A row of either side takes effect at its time or, if it is late, at the watermark that it
/// was judged against. That makes the result the same however far this operator's watermark lags.
#[derive(Default, Serialize, Deserialize)]
struct History {
    waiting: Timeline<Waiting>,
    /// By the time of effect and then the version's own. A deletion has no row.
    versions: Ordered<(Millis, Millis), Option<Row>>,
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    time: Millis,
    kind: RowKind,
    row: Row,
}

impl History {
    /// The version in effect at a time, with its own time.
    fn version_at(&self, time: Millis) -> Option<(Millis, Option<&Row>)> {
        self.versions.range(..=(time, time::END)).next_back().map(|(key, row)| (key.1, row.as_ref()))
    }

    /// From when the oldest version serves no purpose.
    fn oldest_ends(&self) -> Option<Millis> {
        let mut versions = self.versions.range(..);
        let (oldest, row) = versions.next()?;
        if row.is_none() { Some(oldest.0) } else { versions.next().map(|(next, _)| next.0) }
    }

    /// The watermark must pass this time for there to be work.
    fn next_due(&self) -> Option<Millis> {
        self.waiting.first_time().into_iter().chain(self.oldest_ends()).min()
    }
}

struct Joiner {
    pairing: Pairing,
    times: [usize; 2],
    store: KeyedStore<Vec<History>>,
    firing: bool,
}

/// Left rows whose time has come, and the versions of those that have one.
#[derive(Default)]
struct Due {
    left: Vec<Waiting>,
    with_version: Vec<u32>,
    versions: Rows,
}

impl Joiner {
    fn take_due(&mut self, context: &mut Context<'_>) -> Due {
        // Rows exactly at the watermark wait, for a version of the same time may still come.
        let passed = time::just_before(context.watermark);
        let pads = self.pairing.join.kind.shows_alone(LEFT, false);
        let mut due = Due::default();
        while due.left.len() < context.batch_rows
            && let Some(slot) = self.store.pop_due(passed)
        {
            let history = self.store.get_mut(slot);
            while due.left.len() < context.batch_rows
                && let Some(effect) = history.waiting.first_time().filter(|&effect| effect <= passed)
                && let Some((_, left)) = history.waiting.pop_first()
            {
                match history.version_at(effect) {
                    // The row is so late that its version is gone. A retraction would match nothing emitted.
                    Some((since, _)) if since > left.time && (!pads || left.kind.is_retraction()) => {
                        context.count_late(1);
                        continue;
                    }
                    Some((since, Some(version))) if since <= left.time => {
                        due.with_version.push(due.left.len() as u32);
                        due.versions.push(&[version]);
                    }
                    _ if !pads => continue,
                    _ => {}
                }
                due.left.push(left);
            }
            let settled = history.waiting.first_time().map_or(passed, |waiting| waiting.min(passed));
            while history.oldest_ends().is_some_and(|end| end <= settled) {
                history.versions.pop_first();
            }
            match history.next_due() {
                Some(time) => self.store.wake_at(slot, time),
                None if history.versions.is_empty() => self.store.remove(slot),
                None => {}
            }
        }
        self.firing = due.left.len() >= context.batch_rows;
        due
    }

    fn output(&self, due: Due) -> Result<Batch> {
        let left = self.pairing.decode_left(&due.left.iter().map(|left| &*left.row).collect::<Vec<_>>())?;
        let candidates = Pairs { rows: due.with_version, stored: due.versions.iter().collect() };
        let mut versions = vec![None; due.left.len()];
        for index in self.pairing.test(LEFT, &left, &candidates)?.set_indices() {
            versions[candidates.rows[index] as usize] = Some(candidates.stored[index]);
        }
        let padding = self.pairing.join.kind.shows_alone(LEFT, false).then(|| self.pairing.nulls(RIGHT));
        let (mut pairs, mut kinds) = (Pairs::default(), Vec::new());
        for (row, version) in versions.into_iter().enumerate() {
            if let Some(right) = version.or(padding) {
                pairs.push(row as u32, right);
                kinds.push(due.left[row].kind);
            }
        }
        Ok(self.pairing.output(LEFT, &left, &pairs)?.with_kinds(kinds))
    }
}

impl Operator for Joiner {
    fn on_batch(&mut self, side: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let join = &self.pairing.join;
        let (keys, rows) = (Keys::of(&batch, &join.keys[side]), self.pairing.encode(side, &batch));
        let can_match = join.can_match(side, &batch);
        let times = match side {
            LEFT => Int64Array::new(event_times(&batch, self.times[side])?, None),
            _ => time::millis(batch.column(self.times[side])),
        };
        for (row, time) in times.iter().enumerate() {
            let kind = batch.kind(row);
            if side == RIGHT && (kind == RowKind::UpdateBefore || !can_match(row)) {
                continue;
            }
            let slot = self.store.entry(keys.get(row));
            let history = self.store.get_mut(slot);
            // A tombstone has no time. As in Flink, it takes that of the version which it deletes.
            let time = time.or_else(|| history.version_at(time::END).map(|(since, _)| since)).unwrap_or(time::START);
            let effect = time.max(batch.watermark_at(row, context.watermark));
            if side == LEFT {
                history.waiting.push(effect, Waiting { time, kind, row: rows.get(row).into() });
            } else if history.version_at(effect).is_none_or(|(since, _)| since <= time) {
                history.versions.insert((effect, time), (!kind.is_retraction()).then(|| rows.get(row).into()));
            } else {
                context.count_late(1);
            }
            if let Some(due) = history.next_due() {
                self.store.wake_at(slot, due);
            }
        }
        Ok(())
    }

    fn on_watermark(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.resume(context)
    }

    fn output_watermark(&self, input: Millis) -> Millis {
        time::just_before(input)
    }

    fn is_busy(&self) -> bool {
        self.firing
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let due = self.take_due(context);
        if !due.left.is_empty() {
            context.emit(self.output(due)?);
        }
        Ok(())
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.store]
    }
}
