//! Top-N and deduplication within windows.

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;

use super::TopN;
use super::ranking::Ranking;
use super::top_n::{Contest, RankedChanges, Rankings, by_key};
use crate::data::Batch;
use crate::data::time::Millis;
use crate::error::Result;
use crate::operator::window::{closes_at, rows_by_open_window};
use crate::operator::{Context, Operator};
use crate::state::{Slot, Store, WindowedStore};

/// Emits the best rows of each key and window when the window closes. Input and output are append-only.
///
/// Deduplication is the Top-1 by time, in which the later row wins ties if the last is kept.
#[derive(Clone, Debug)]
pub struct WindowTopN {
    pub top: TopN,
    pub window_end: usize,
    /// The zone of the window bounds, if event time is an instant.
    pub zone: Option<Tz>,
}

impl WindowTopN {
    pub fn schema(&self) -> SchemaRef {
        self.top.schema()
    }

    pub fn build(&self) -> Box<dyn Operator> {
        Box::new(WindowRanker { spec: self.clone(), windows: WindowedStore::new(Vec::new), closing: None })
    }
}

struct WindowRanker {
    spec: WindowTopN,
    windows: WindowedStore<Vec<Ranking>>,
    /// A closed window, and its slots that are still to be emitted.
    closing: Option<(Rankings, std::vec::IntoIter<Slot>)>,
}

impl WindowRanker {
    fn take_closed(&mut self, watermark: Millis) {
        let end = self.windows.first().filter(|&end| closes_at(end, self.spec.zone) <= watermark);
        self.closing = end.and_then(|end| self.windows.take(end)).map(|store| {
            let slots = Vec::from_iter(store.slots());
            (store, slots.into_iter())
        });
    }
}

impl Operator for WindowRanker {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let top = &self.spec.top;
        let windows = rows_by_open_window(&batch, self.spec.window_end, self.spec.zone, context)?;
        let contest = Contest::new(top, batch);
        for (end, rows) in windows {
            let store = self.windows.window(end);
            let contenders = contest.contenders(top, store, rows.into_iter());
            by_key(&contenders).for_each(|(slot, run)| contest.offer(top, store.get_mut(slot), run, &mut Vec::new()));
            contest.keep_winners(top, store, &contenders)?;
        }
        Ok(())
    }

    fn on_watermark(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.take_closed(context.watermark);
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.closing.is_some()
    }

    fn resume(&mut self, context: &mut Context<'_>) -> Result<()> {
        let mut output = RankedChanges::default();
        while output.len() < context.batch_rows
            && let Some((store, slots)) = &mut self.closing
        {
            let emit = |kind, entry: &_, rank| output.push(kind, entry, rank);
            match slots.next() {
                Some(slot) => store.get_mut(slot).settle(&self.spec.top, &mut Vec::new(), emit),
                None => self.take_closed(context.watermark),
            }
        }
        output.emit(&self.spec.top, None, context)
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        vec![&mut self.windows]
    }
}
