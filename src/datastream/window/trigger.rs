//! When a window fires.

use std::time::Duration;

use super::Window;
use crate::data::time::{self, Millis};
use crate::datastream::{Function, Persist, TimeDomain, Timer, millis};

/// What a trigger wants done with its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerResult {
    /// Nothing.
    Continue,
    /// Emits its result, and keeps its records.
    Fire,
    /// Drops its records.
    Purge,
    /// Emits its result, and then drops its records.
    FireAndPurge,
}

impl TriggerResult {
    #[inline]
    fn fire_if(is_due: bool) -> Self {
        if is_due { Self::Fire } else { Self::Continue }
    }
}

/// Decides when a window emits its result. A window that has no records emits nothing.
pub trait Trigger<T>: Function {
    /// What the trigger keeps for each key and window, until the window and its allowed lateness are over.
    type State: Persist + Default;

    /// Is called for each record. If the window fires, it has the record.
    fn on_record(&self, record: &T, state: &mut Self::State, context: &mut TriggerContext) -> TriggerResult;

    /// Is called for each timer that the trigger has set, and for the window's [end](TriggerContext::is_end).
    fn on_timer(&self, _timer: Timer, _state: &mut Self::State, _context: &mut TriggerContext) -> TriggerResult {
        TriggerResult::Continue
    }

    /// Takes in the state of a session that becomes part of this one. The timers of both go on.
    fn merge(&self, _state: &mut Self::State, _other: Self::State) {}
}

/// A trigger's view of its window and of time.
#[derive(Debug)]
pub struct TriggerContext {
    /// The window in hand.
    pub window: Window,
    /// The time that the windows go by.
    pub domain: TimeDomain,
    /// The event time of the record in hand, if it has one.
    pub timestamp: Option<Millis>,
    /// The operator's watermark.
    pub watermark: Millis,
    /// The clock.
    pub processing_time: Millis,
    /// The timers to set, and with `false` to delete.
    pub(super) changes: Vec<(Timer, bool)>,
}

impl TriggerContext {
    /// Has [`Trigger::on_timer`] called for this window, unless the window is over by then.
    pub fn set_timer(&mut self, timer: Timer) {
        self.changes.push((timer, true));
    }

    /// Removes one of the timers that the trigger has set for this window.
    pub fn delete_timer(&mut self, timer: Timer) {
        self.changes.push((timer, false));
    }

    /// Whether a timer is the one at the window's last millisecond, which every window but the global one has.
    pub fn is_end(&self, timer: Timer) -> bool {
        (timer.domain, timer.time) == (self.domain, self.window.last())
    }

    /// Whether the watermark has passed the window, so that the record in hand is late but allowed.
    #[inline]
    pub fn is_past_end(&self) -> bool {
        self.domain == TimeDomain::Event && self.watermark >= self.window.last()
    }
}

/// The default trigger. It fires at the window's end, and again for each record within the allowed lateness.
#[derive(Clone, Copy, Debug)]
pub struct AtEnd;

impl<T> Trigger<T> for AtEnd {
    type State = ();

    #[inline]
    fn on_record(&self, _: &T, (): &mut (), context: &mut TriggerContext) -> TriggerResult {
        TriggerResult::fire_if(context.is_past_end())
    }

    fn on_timer(&self, timer: Timer, (): &mut (), context: &mut TriggerContext) -> TriggerResult {
        TriggerResult::fire_if(context.is_end(timer))
    }
}

/// Fires after each so many records, and not at the window's end.
#[derive(Clone, Copy, Debug)]
pub struct CountTrigger(pub u64);

impl<T> Trigger<T> for CountTrigger {
    type State = u64;

    fn on_record(&self, _: &T, count: &mut u64, _: &mut TriggerContext) -> TriggerResult {
        *count = if *count + 1 >= self.0 { 0 } else { *count + 1 };
        TriggerResult::fire_if(*count == 0)
    }

    fn merge(&self, count: &mut u64, other: u64) {
        *count += other;
    }
}

/// Fires as [`AtEnd`] does, and before that at each multiple of an interval of one kind of time.
#[derive(Clone, Copy, Debug)]
pub struct ContinuousTrigger(pub TimeDomain, pub Duration);

impl ContinuousTrigger {
    fn timer_after(self, time: Millis, context: &mut TriggerContext) -> Millis {
        let interval = millis(self.1).max(1);
        let next = (time - time.rem_euclid(interval)).saturating_add(interval);
        context.set_timer(Timer { domain: self.0, ..Timer::event_time(next) });
        next
    }
}

impl<T> Trigger<T> for ContinuousTrigger {
    /// The time of the next firing.
    type State = Option<Millis>;

    fn on_record(&self, record: &T, next: &mut Option<Millis>, context: &mut TriggerContext) -> TriggerResult {
        let now = if self.0 == TimeDomain::Event { context.timestamp } else { Some(context.processing_time) };
        *next = next.or_else(|| Some(self.timer_after(now?, context)));
        AtEnd.on_record(record, &mut (), context)
    }

    fn on_timer(&self, timer: Timer, next: &mut Option<Millis>, context: &mut TriggerContext) -> TriggerResult {
        let is_next = (timer.domain, Some(timer.time)) == (self.0, *next);
        // Once the input has ended, time runs to the end of the window at once, and the global window has no end.
        if is_next && (context.watermark != time::END || (self.0 == context.domain && context.window != Window::GLOBAL))
        {
            *next = Some(self.timer_after(timer.time, context));
        }
        let is_early = timer.domain != context.domain || timer.time < context.window.last();
        TriggerResult::fire_if((is_next && is_early) || context.is_end(timer))
    }

    fn merge(&self, next: &mut Option<Millis>, other: Option<Millis>) {
        *next = next.iter().copied().chain(other).min();
    }
}

/// Drops a window's records each time that another trigger fires it.
#[derive(Clone, Copy, Debug)]
pub struct Purging<R>(pub R);

fn purging(result: TriggerResult) -> TriggerResult {
    if result == TriggerResult::Fire { TriggerResult::FireAndPurge } else { result }
}

impl<T, R: Trigger<T>> Trigger<T> for Purging<R> {
    type State = R::State;

    fn on_record(&self, record: &T, state: &mut R::State, context: &mut TriggerContext) -> TriggerResult {
        purging(self.0.on_record(record, state, context))
    }

    fn on_timer(&self, timer: Timer, state: &mut R::State, context: &mut TriggerContext) -> TriggerResult {
        purging(self.0.on_timer(timer, state, context))
    }

    fn merge(&self, state: &mut R::State, other: R::State) {
        self.0.merge(state, other);
    }
}
