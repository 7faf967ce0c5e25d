//! When a regular join can let go of the rows of a side that only inserts: once no row that could match them can come.
//!
//! That is so if the other side has ended, or if its watermark has passed a limit that the join's condition sets. Both
//! hold for the job as it was planned. An edited job may resume with more rows on the other side, whose matches would be
//! missing. So the join saves up to where it has relied on them, and ends the job at a plan or a row that breaks
//! that promise.

use super::bag::Bags;
use super::pairing::Pairing;
use crate::data::Batch;
use crate::data::time::{self, Millis};
use crate::error::{Result, bail};
use crate::state::{Cell, Store};

const OTHER_SIDE: [&str; 2] = ["right", "left"];

/// For how long the rows of one side are needed. The default is for ever.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// Whether they are dropped when the other side ends.
    pub until_other_ends: bool,
    /// Whether the other side reads a table without end.
    pub other_is_endless: bool,
    /// For an inner join only.
    pub limit: Option<TimeLimit>,
}

/// Says that a row can only match rows whose time is at most `reach` after its own, and that those are never late.
#[derive(Clone, Copy, Debug)]
pub struct TimeLimit {
    /// The time columns of the side itself, and of the other.
    pub own: usize,
    pub other: usize,
    pub reach: Millis,
    /// The other side's times are later than its watermark less this.
    pub lag: Millis,
}

impl TimeLimit {
    /// The watermark of the other side from which on a row of this time has no more use.
    pub fn expiry(&self, time: Millis) -> Millis {
        time.saturating_add(self.reach).saturating_add(self.lag)
    }

    /// Drops expired rows from the bags whose timers are due, for about `most_rows` rows.
    ///
    /// A bag loses a page at a time, once all rows there have expired. So a row is looked at about twice.
    pub fn drop_due(
        &self,
        (pairing, side): (&Pairing, usize),
        bags: &mut Bags,
        watermark: Millis,
        most_rows: usize,
    ) -> Result<()> {
        let (mut due, mut total) = (Vec::new(), 0);
        while total < most_rows
            && let Some(slot) = bags.pop_due(watermark)
        {
            let rows = bags.get(slot).first_page().count();
            due.push((slot, rows));
            total += rows.max(1);
        }
        let rows: Vec<_> = due.iter().flat_map(|&(slot, _)| bags.get(slot).first_page()).collect();
        let times = time::millis(&pairing.decode_tested(side, self.own, &rows)?);
        let mut times = times.iter();
        for (slot, rows) in due {
            let latest = times.by_ref().take(rows).flatten().max();
            match latest.map(|time| self.expiry(time)).filter(|&expiry| expiry > watermark) {
                Some(expiry) => bags.wake_at(slot, expiry),
                None if bags.get_mut(slot).drop_first_page() => bags.wake_at(slot, watermark),
                None => bags.remove(slot),
            }
        }
        Ok(())
    }
}

/// For each side, how far the other had come when it last let go of a row.
pub struct Forgotten(Cell<[Millis; 2]>);

impl Default for Forgotten {
    fn default() -> Self {
        Self(Cell::new([time::START; 2], |own, other| *own = [0, 1].map(|side| own[side].max(other[side]))))
    }
}

impl Forgotten {
    pub fn note(&mut self, side: usize, other_has_reached: Millis) {
        self.0[side] = self.0[side].max(other_has_reached);
    }

    /// Refuses to resume with an endless other side. At its first row, a checkpoint could already hold the edit, and
    /// then undoing it would not help.
    pub fn check_plan(&self, side: usize, retention: Retention) -> Result<()> {
        if self.0[side] == time::END && retention.other_is_endless {
            bail!(
                State,
                "its {} input had ended before the checkpoint, and is now unbounded. The rows that it would match were \
                 not kept. Undo the change to that input, or start with --fresh",
                OTHER_SIDE[side]
            );
        }
        Ok(())
    }

    /// Refuses a batch of the other side that the forgotten rows of `side` might have matched.
    pub fn check(&self, side: usize, limit: Option<TimeLimit>, batch: &Batch) -> Result<()> {
        let (reached, other) = (self.0[side], OTHER_SIDE[side]);
        if reached == time::END {
            bail!(
                State,
                "its {other} input had ended before the checkpoint, and now has more rows. The rows that these would \
                 match were not kept. Undo the change to that input, or start with --fresh"
            );
        }
        let are_ahead = |limit: TimeLimit| {
            let times = time::millis(batch.column(limit.other));
            times.iter().flatten().all(|time| time > reached.saturating_sub(limit.lag))
        };
        if reached > time::START && !limit.is_some_and(are_ahead) {
            bail!(
                State,
                "its {other} input has a row that may belong to a window which had closed before the checkpoint. The rows \
                 that it would match were not kept. Undo the change to that input, or start with --fresh"
            );
        }
        Ok(())
    }

    pub fn store(&mut self) -> &mut dyn Store {
        &mut self.0
    }
}
