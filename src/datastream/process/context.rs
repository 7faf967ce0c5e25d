//! What every process function can see and do.

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::sync::Arc;

use crate::data::Batch;
use crate::data::time::{self, Millis};
use crate::datastream::guard::guard;
use crate::datastream::plan::Blueprint;
use crate::datastream::records::{Records, Stamp};
use crate::datastream::state::{Lists, OperatorState};
use crate::datastream::{Data, Fallible, Persist};
use crate::error::{Result, error};
use crate::operator::{self, Subtask};

/// Which subtask of which operator a function is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuntimeContext {
    /// The operator's name.
    pub name: Arc<str>,
    /// From 0 to below the parallelism.
    pub subtask: usize,
    /// The number of the operator's subtasks.
    pub parallelism: usize,
}

/// Names a side output, and gives the type of its records. Declare it as a constant.
pub struct OutputTag<T> {
    name: &'static str,
    records: PhantomData<fn(T)>,
}

impl<T> Clone for OutputTag<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for OutputTag<T> {}

impl<T: Data> OutputTag<T> {
    /// Tags with the same name and type are the same tag.
    pub const fn new(name: &'static str) -> Self {
        Self { name, records: PhantomData }
    }

    pub(in crate::datastream) fn port(&self) -> SidePort {
        SidePort { name: self.name, records: TypeId::of::<T>(), new_buffer: || Box::new(Records::<T>::default()) }
    }
}

/// A side output that the job reads.
#[derive(Clone)]
pub struct SidePort {
    name: &'static str,
    records: TypeId,
    new_buffer: fn() -> Box<dyn Buffer>,
}

impl SidePort {
    pub fn is<T: Data>(&self, tag: &OutputTag<T>) -> bool {
        self.name == tag.name && self.records == TypeId::of::<T>()
    }
}

trait Buffer: Any {
    fn take_batch(&mut self) -> Option<Batch>;
}

impl<T: Data> Buffer for Records<T> {
    fn take_batch(&mut self) -> Option<Batch> {
        (!self.values.is_empty()).then(|| self.take().into_batch())
    }
}

/// A function's view of the record in hand and of time, and its way to emit. `Out` is its main output's type.
pub struct Context<Out> {
    runtime: RuntimeContext,
    main: Records<Out>,
    sides: Vec<(SidePort, Box<dyn Buffer>)>,
    pub(in crate::datastream) lists: Lists,
    /// What emitted records get.
    pub(in crate::datastream) stamp: Stamp,
    pub(in crate::datastream) late_records: usize,
    watermark: Millis,
    now: Millis,
    batch_rows: usize,
}

impl<Out: Data> Context<Out> {
    /// Emits a record, with the timestamp of the record or event-time timer in hand.
    #[inline]
    pub fn emit(&mut self, record: Out) {
        self.main.push(record, self.stamp);
    }

    /// Emits a record to a side output. It is dropped unless the job reads that
    /// [`side_output`](crate::datastream::DataStream::side_output).
    pub fn output<S: Data>(&mut self, tag: &OutputTag<S>, record: S) {
        let buffer = self.sides.iter_mut().find(|(port, _)| port.is(tag));
        if let Some(records) =
            buffer.and_then(|(_, buffer)| (&mut **buffer as &mut dyn Any).downcast_mut::<Records<S>>())
        {
            records.push(record, self.stamp);
        }
    }

    /// The event time of the record or event-time timer in hand, if it has one.
    #[inline]
    pub fn timestamp(&self) -> Option<Millis> {
        self.stamp.time()
    }

    /// The operator's watermark: `Millis::MIN` at first, and `Millis::MAX` once the input has ended.
    /// It moves between batches of records.
    #[inline]
    pub fn watermark(&self) -> Millis {
        self.watermark
    }

    /// Whether the record in hand is at or behind the watermark, counting the one that the records just before it made.
    pub fn is_late(&self) -> bool {
        self.timestamp().is_some_and(|time| time <= self.record_watermark())
    }

    /// The clock, which is read once for each batch of records.
    #[inline]
    pub fn processing_time(&self) -> Millis {
        self.now
    }

    /// Which subtask this is.
    pub fn runtime(&self) -> &RuntimeContext {
        &self.runtime
    }

    /// One of this subtask's lists, which checkpoints save.
    pub fn operator_state<T: Persist>(&mut self, state: &OperatorState<T>) -> &mut Vec<T> {
        self.lists.get(state)
    }

    /// The watermark that the record in hand is judged against.
    #[inline]
    pub(in crate::datastream) fn record_watermark(&self) -> Millis {
        self.watermark.max(self.stamp.watermark)
    }

    #[inline]
    pub(in crate::datastream) fn event_time(&self) -> Millis {
        let advice = "give the stream a WatermarkStrategy";
        self.timestamp().unwrap_or_else(|| error!(Invalid, "a record has no timestamp; {advice}").raise())
    }

    pub(super) fn new(blueprint: &Blueprint) -> Self {
        Self {
            runtime: RuntimeContext { name: Arc::clone(&blueprint.name), subtask: 0, parallelism: 1 },
            main: Records::default(),
            sides: blueprint.side_outputs.iter().map(|port| (port.clone(), (port.new_buffer)())).collect(),
            lists: Lists::default(),
            stamp: Stamp::NONE,
            late_records: 0,
            watermark: time::START,
            now: time::START,
            batch_rows: 0,
        }
    }

    pub(super) fn attach(&mut self, subtask: &Subtask) {
        (self.runtime.subtask, self.runtime.parallelism) = (subtask.index, subtask.parallelism);
        self.lists.attach(subtask);
    }

    /// Whether a batch's worth has been emitted, so that the operator should give way.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.main.values.len() >= self.batch_rows
    }

    /// Calls into a function, and passes on what it emits. `holder` has the context, and perhaps more.
    pub(super) fn run<H: AsMut<Self>>(
        holder: &mut H,
        job: &mut operator::Context<'_>,
        work: impl FnOnce(&mut H) -> Fallible,
    ) -> Result<()> {
        let this = holder.as_mut();
        (this.watermark, this.now, this.batch_rows, this.stamp) = (job.watermark, job.now, job.batch_rows, Stamp::NONE);
        guard(|| work(holder))?;
        let this = holder.as_mut();
        let sides = this.sides.iter_mut().map(|(_, buffer)| buffer.take_batch());
        for (port, batch) in std::iter::once(this.main.take_batch()).chain(sides).enumerate() {
            batch.into_iter().for_each(|batch| job.emit_to(port, batch));
        }
        job.count_late(std::mem::take(&mut this.late_records));
        Ok(())
    }
}

impl<Out> AsMut<Self> for Context<Out> {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl<Out: Data> Extend<Out> for Context<Out> {
    /// Emits each of some records.
    #[inline]
    fn extend<I: IntoIterator<Item = Out>>(&mut self, records: I) {
        // `for_each` would move the iterator, which stalls the processor if it has only just been made.
        for record in records {
            self.emit(record);
        }
    }
}
