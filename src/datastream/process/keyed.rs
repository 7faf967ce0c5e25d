//! Runs a function on a keyed stream, and fires its timers.

use std::marker::PhantomData;

use super::unkeyed::broadcast_state;
use super::{Context, KeyedBroadcastProcessFunction, KeyedContext, Role, TimeDomain, Timer};
use crate::data::time::{self, Millis};
use crate::data::{Batch, Keys};
use crate::datastream::guard::guard;
use crate::datastream::partition::KeyWriter;
use crate::datastream::plan::Blueprint;
use crate::datastream::records::{Records, Stamp, Stamped};
use crate::datastream::{Data, Persist};
use crate::error::Result;
use crate::operator::{self, Operator, Subtask};
use crate::state::{Cell, Slot, Store};

/// Expired state is looked for at most this often, and a millisecond later for each thousand keys.
const SWEEP_INTERVAL: Millis = 1_000;
const PREFETCHED_ROWS: usize = 128;

pub struct Keyed<K, In, B, F: KeyedBroadcastProcessFunction<K, In, B>> {
    function: F,
    write_key: KeyWriter<In>,
    role: Role,
    broadcast: Cell<F::State>,
    context: KeyedContext<K, F::Out>,
    /// What is left of the batch in hand.
    records: Stamped<In>,
    next_row: usize,
    /// The batch's keys, and their slots until a key is forgotten, whose slot may then go to another.
    keys: Keys,
    slots: Vec<Slot>,
    busy: bool,
    closed: bool,
    earliest_sweep: Millis,
    broadcast_records: PhantomData<B>,
}

impl<K: Persist, In: Data, B: Data, F: KeyedBroadcastProcessFunction<K, In, B>> Keyed<K, In, B, F> {
    pub fn new(function: F, write_key: KeyWriter<In>, role: Role, blueprint: &Blueprint) -> Self {
        Self {
            function,
            write_key,
            role,
            broadcast: broadcast_state(),
            context: KeyedContext::new(Context::new(blueprint)),
            records: Records::default().into_iter(),
            next_row: 0,
            keys: Keys::default(),
            slots: Vec::new(),
            busy: false,
            closed: false,
            earliest_sweep: time::START,
            broadcast_records: PhantomData,
        }
    }

    fn next_sweep(&self) -> Option<Millis> {
        self.context.store.values().0.next_expiry().map(|expiry| expiry.max(self.earliest_sweep))
    }

    /// Frees the state that has outlived its time, which no function can see any more.
    fn sweep(&mut self, now: Millis) {
        let context = &mut self.context;
        for slot in context.store.values_mut().0.expired(now) {
            context.slot = slot;
            context.store.touch(slot);
            context.store.values_mut().0.clear_expired(slot, now);
            context.release();
        }
        self.earliest_sweep = now + SWEEP_INTERVAL + context.store.entries() as Millis / 1_000;
    }
}

/// Takes the next timer that is due, and makes its key the one in hand.
fn next_timer<K: Persist, Out: Data>(context: &mut KeyedContext<K, Out>, clock: Millis) -> Option<Timer> {
    let progress = [(TimeDomain::Event, context.watermark()), (TimeDomain::Processing, clock)];
    let timers = &mut context.store.values_mut().1;
    let (domain, slot) =
        progress.into_iter().find_map(|(domain, time)| Some((domain, timers.next_due(domain, time)?)))?;
    context.store.touch(slot);
    let timer = context.store.values_mut().1.pop(domain, slot);
    context.slot = slot;
    context.stamp = if domain == TimeDomain::Event { Stamp::at(timer.time) } else { Stamp::NONE };
    Some(timer)
}

impl<K: Persist, In: Data, B: Data, F: KeyedBroadcastProcessFunction<K, In, B>> Operator for Keyed<K, In, B, F> {
    fn attach(&mut self, subtask: Subtask) {
        self.context.attach(&subtask);
    }

    fn open(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
        self.context.lists.settle();
        // Its input may have ended, and its last records have been emitted, before the checkpoint.
        self.closed = job.watermark == time::END;
        Context::run(&mut self.context, job, |context| self.function.open(context))
    }

    fn on_batch(&mut self, input: usize, batch: Batch, job: &mut operator::Context<'_>) -> Result<()> {
        if input == 0 {
            let records = Records::of(batch);
            self.keys = guard(|| Ok(self.write_key.keys(&records.values)))?;
            // In a loop of their own, the lookups' cache misses overlap.
            self.slots = self.context.store.entries_for(&self.keys);
            (self.records, self.next_row) = (records.into_iter(), 0);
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
        self.resume(job)
    }

    fn next_alarm(&self) -> Option<Millis> {
        let timer =
            self.context.store.values().1.next_look(TimeDomain::Processing).and_then(|time| time.checked_add(1));
        timer.into_iter().chain(self.next_sweep()).min().filter(|_| !self.closed)
    }

    fn on_clock(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
        if self.next_sweep().is_some_and(|time| time <= job.now) {
            self.sweep(job.now);
        }
        self.resume(job)
    }

    fn is_busy(&self) -> bool {
        self.busy
    }

    fn resume(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
        let (has_ended, most_timers) = (job.watermark == time::END, job.batch_rows);
        // More records may come in the clock's current millisecond.
        let clock = if has_ended && self.role == Role::Window { time::END } else { job.now - 1 };
        Context::run(&mut self.context, job, |context| {
            while !context.is_full()
                && let Some((record, stamp)) = self.records.next()
            {
                let row = self.next_row;
                if row.is_multiple_of(PREFETCHED_ROWS) {
                    let coming = self.slots.chunks(PREFETCHED_ROWS).nth(row / PREFETCHED_ROWS).unwrap_or_default();
                    let (columns, timers) = context.store.values();
                    columns.prefetch(coming);
                    // A window sets its timers only when it opens.
                    if self.role != Role::Window {
                        timers.prefetch(coming);
                    }
                }
                context.slot = self.slots.get(row).copied().unwrap_or_else(|| context.store.entry(self.keys.get(row)));
                (context.stamp, self.next_row) = (stamp, row + 1);
                self.function.process(record, &self.broadcast, context)?;
                if context.release() {
                    self.slots.clear();
                }
            }
            let mut fired = 0;
            while !context.is_full()
                && fired < most_timers
                && let Some(timer) = next_timer(context, clock)
            {
                self.function.on_timer(timer, &self.broadcast, context)?;
                context.release();
                fired += 1;
            }
            self.busy = context.is_full() || fired == most_timers;
            if has_ended && !self.busy && !std::mem::replace(&mut self.closed, true) {
                context.stamp = Stamp::NONE;
                self.function.close(context)?;
            }
            Ok(())
        })
    }

    fn stores(&mut self) -> Vec<&mut dyn Store> {
        let mut stores = self.context.stores();
        if self.role == Role::Broadcast {
            stores.push(&mut self.broadcast);
        }
        stores
    }
}
