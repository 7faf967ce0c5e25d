//! Runs a function on a stream that has no key.

use std::marker::PhantomData;

use super::{BroadcastProcessFunction, Context, Role};
use crate::data::{Batch, time};
use crate::datastream::Data;
use crate::datastream::plan::Blueprint;
use crate::datastream::records::{Records, Stamped};
use crate::error::Result;
use crate::operator::{self, Operator, Subtask};
use crate::state::{Cell, Store};

pub struct Unkeyed<In, B, F: BroadcastProcessFunction<In, B>> {
    function: F,
    role: Role,
    broadcast: Cell<F::State>,
    context: Context<F::Out>,
    /// What is left of the batch in hand.
    records: Stamped<In>,
    busy: bool,
    broadcast_records: PhantomData<B>,
}

/// All subtasks have the same, so any one's will do after a restart.
pub(super) fn broadcast_state<S: Default>() -> Cell<S> {
    Cell::new(S::default(), |own, saved| *own = saved)
}

impl<In: Data, B: Data, F: BroadcastProcessFunction<In, B>> Unkeyed<In, B, F> {
    pub fn new(function: F, role: Role, blueprint: &Blueprint) -> Self {
        let (context, records) = (Context::new(blueprint), Records::default().into_iter());
        Self {
            function,
            role,
            broadcast: broadcast_state(),
            context,
            records,
            busy: false,
            broadcast_records: PhantomData,
        }
    }
}

impl<In: Data, B: Data, F: BroadcastProcessFunction<In, B>> Operator for Unkeyed<In, B, F> {
    fn attach(&mut self, subtask: Subtask) {
        self.context.attach(&subtask);
    }

    fn open(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
        self.context.lists.settle();
        Context::run(&mut self.context, job, |context| self.function.open(context))
    }

    fn on_batch(&mut self, input: usize, batch: Batch, job: &mut operator::Context<'_>) -> Result<()> {
        if input == 0 {
            self.records = Records::of(batch).into_iter();
            return self.resume(job);
        }
        Context::run(&mut self.context, job, |context| {
            Records::of(batch).into_iter().try_for_each(|(record, stamp)| {
                context.stamp = stamp;
                self.function.on_broadcast(record, &mut self.broadcast, context)
            })
        })
    }

    fn on_watermark(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
        if job.watermark != time::END {
            return Ok(());
        }
        Context::run(&mut self.context, job, |context| self.function.close(context))
    }

    fn resumes_watermark(&self) -> bool {
        false
    }

    fn is_busy(&self) -> bool {
        self.busy
    }

    fn resume(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
        Context::run(&mut self.context, job, |context| {
            while !context.is_full()
                && let Some((record, stamp)) = self.records.next()
            {
                context.stamp = stamp;
                self.function.process(record, &self.broadcast, context)?;
            }
            self.busy = self.records.size_hint().0 > 0;
            Ok(())
        })
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        match self.role {
            Role::Stateless => Vec::new(),
            Role::Stateful | Role::Window => vec![&mut self.context.lists],
            Role::Broadcast => vec![&mut self.context.lists, &mut self.broadcast],
        }
    }
}
