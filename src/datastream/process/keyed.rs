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
use crate::state::{Cell, Clock, Slot, Store};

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
    /// The batch's keys, and their slots until the call ends or a key is forgotten, whose slot may then go to another.
    keys: Keys,
    slots: Vec<Slot>,
    busy: bool,
    closed: bool,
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
            broadcast_records: PhantomData,
        }
    }
}

/// The domain in which a key may be due, with its progress. Event time goes first.
fn due_domain<K: Persist, Out: Data>(context: &KeyedContext<K, Out>, clock: Millis) -> Option<(TimeDomain, Millis)> {
    let progress = [(TimeDomain::Event, context.watermark()), (TimeDomain::Processing, clock)];
    progress
        .into_iter()
        .find(|&(domain, time)| context.store.next_due_on(domain.clock()).is_some_and(|due| due <= time))
}

/// Makes a key that was due at `time` the one in hand, frees its expired state, and takes its timer if it has one.
fn wake<K: Persist, Out: Data>(
    context: &mut KeyedContext<K, Out>,
    domain: TimeDomain,
    (time, slot): (Millis, Slot),
) -> Option<Timer> {
    let (columns, timers) = context.store.values_mut();
    let timer = timers.pop_at(domain, slot, time);
    if timer.is_none() && domain == TimeDomain::Processing {
        columns.clear_expired(slot, time);
    }
    // The store has cleared the key's timer.
    timers.has_news = true;
    context.slot = slot;
    context.stamp = if domain == TimeDomain::Event { Stamp::at(time) } else { Stamp::NONE };
    timer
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
        self.context.store.next_due_on(Clock::Wall).filter(|_| !self.closed)?.checked_add(1)
    }

    fn on_clock(&mut self, job: &mut operator::Context<'_>) -> Result<()> {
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
            // The store may spill before the next call, which must find and announce the remaining keys anew.
            self.slots.clear();
            let mut woken = 0;
            while !context.is_full()
                && woken < most_timers
                && let Some((domain, progress)) = due_domain(context, clock)
                && let Some(due) = context.store.pop_due_on(domain.clock(), progress)
            {
                if let Some(timer) = wake(context, domain, due) {
                    self.function.on_timer(timer, &self.broadcast, context)?;
                }
                context.release();
                woken += 1;
            }
            self.busy = context.is_full() || due_domain(context, clock).is_some();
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
