//! How records get their timestamps, and streams their watermarks.

use std::sync::Arc;
use std::time::Duration;

use super::guard::guard;
use super::plan::Work;
use super::records::{Records, Stamp};
use super::{Data, DataStream, millis};
use crate::data::Batch;
use crate::data::time::{self, Millis};
use crate::error::Result;
use crate::operator::{Context, Operator, OwnWatermark};
use crate::runtime::TimeUse;

/// Gives each record its event time, and says which watermark it makes.
///
/// The watermark rises with each record, not at intervals as in Flink. So which records are late does not depend on
/// how fast the job runs. Give the strategy to [`Source::with_watermarks`](super::Source::with_watermarks), which
/// keeps a watermark for each split, or to [`DataStream::assign_timestamps`].
#[derive(Clone)]
pub struct WatermarkStrategy<T> {
    pub(super) times: Arc<Times<T>>,
    pub(super) idleness: Option<Duration>,
}

/// Each record's timestamp, and the watermark that it proposes.
type Times<T> = dyn Fn(&[T]) -> (Vec<Millis>, Vec<Millis>) + Send + Sync;

impl<T: Data> WatermarkStrategy<T> {
    /// For timestamps that never fall.
    pub fn monotonic(timestamp: impl Fn(&T) -> Millis + Send + Sync + 'static) -> Self {
        Self::bounded_out_of_orderness(Duration::ZERO, timestamp)
    }

    /// For timestamps that are at most `delay` behind the highest so far.
    pub fn bounded_out_of_orderness(delay: Duration, timestamp: impl Fn(&T) -> Millis + Send + Sync + 'static) -> Self {
        let lag = millis(delay).saturating_add(1);
        Self::custom(timestamp, move |_, time| Some(time.saturating_sub(lag)))
    }

    /// `watermark` takes a record and its timestamp, and may propose a watermark. The highest so far counts.
    pub fn custom(
        timestamp: impl Fn(&T) -> Millis + Send + Sync + 'static,
        watermark: impl Fn(&T, Millis) -> Option<Millis> + Send + Sync + 'static,
    ) -> Self {
        let both = move |record: &T| {
            let time = timestamp(record);
            (time, watermark(record, time).unwrap_or(time::START).min(time::END - 1))
        };
        Self { times: Arc::new(move |records| records.iter().map(&both).unzip()), idleness: None }
    }

    /// Stops waiting for a split or subtask that has had no record for this long.
    #[must_use]
    pub fn with_idleness(self, timeout: Duration) -> Self {
        Self { idleness: Some(timeout), ..self }
    }
}

impl<T: Data> DataStream<T> {
    /// Gives the records new timestamps, and the stream new watermarks, one for each subtask.
    ///
    /// Where a subtask reads several splits, their records mix, and many would be late: give the strategy to the source.
    #[track_caller]
    pub fn assign_timestamps(&self, strategy: WatermarkStrategy<T>) -> Self {
        let own = OwnWatermark { watermark: time::START, idle: false };
        let assigner = move |_: &_| Assigner { strategy: strategy.clone(), own, last_record: time::now() };
        self.then("assign_timestamps", self.own_width(), Work::operator(TimeUse::None, assigner))
    }
}

struct Assigner<T> {
    strategy: WatermarkStrategy<T>,
    own: OwnWatermark,
    last_record: Millis,
}

impl<T: Data> Operator for Assigner<T> {
    fn on_batch(&mut self, _input: usize, batch: Batch, context: &mut Context<'_>) -> Result<()> {
        let values = Records::<T>::of(batch).values;
        let (times, proposed) = guard(|| Ok((self.strategy.times)(&values)))?;
        let stamps = times.into_iter().zip(proposed).map(|(time, proposed)| {
            let raised = self.own.watermark.max(proposed);
            Stamp { time, watermark: std::mem::replace(&mut self.own.watermark, raised) }
        });
        context.emit(Records { values, stamps: stamps.collect() }.into_batch());
        (self.own.idle, self.last_record) = (false, context.now);
        Ok(())
    }

    fn own_watermark(&self) -> Option<OwnWatermark> {
        Some(self.own)
    }

    fn next_alarm(&self) -> Option<Millis> {
        self.strategy
            .idleness
            .filter(|_| !self.own.idle)
            .map(|timeout| self.last_record.saturating_add(millis(timeout).max(1)))
    }

    fn on_clock(&mut self, _context: &mut Context<'_>) -> Result<()> {
        self.own.idle = true;
        Ok(())
    }
}
