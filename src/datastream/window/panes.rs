//! The function that keeps each key's open windows, and fires them.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::function::{WindowFunction, is_default};
use super::{Trigger, TriggerContext, TriggerResult, Window, WindowAssigner};
use crate::data::time::{self, Millis};
use crate::datastream::process::{KeyParts, Timers};
use crate::datastream::queue::Queue;
use crate::datastream::records::Stamp;
use crate::datastream::{
    Data, Fallible, KeyedContext, KeyedProcessFunction, OutputTag, Persist, State, TimeDomain, Timer,
};
use crate::state::Slot;

/// All that a program says about its windows, but for their contents and function.
#[derive(Clone)]
pub struct Rules<T, R> {
    pub assigner: WindowAssigner<T>,
    pub trigger: R,
    pub lateness: Millis,
    pub late_records: Option<OutputTag<T>>,
}

/// One key's share of one window.
#[derive(Serialize, Deserialize)]
struct Pane<C, S> {
    window: Window,
    kept: Option<C>,
    trigger: S,
    /// The times of the timers that the trigger has set, each with whether it is in event time.
    timers: Vec<(Millis, bool)>,
}

type PaneOf<T, R, C> = Pane<<C as Contents<T>>::Kept, <R as Trigger<T>>::State>;

pub struct Panes<K, T, R, C, F, Out> {
    rules: Rules<T, R>,
    contents: C,
    function: F,
    /// The window of an earlier record, if no other window overlaps it. Otherwise it is empty.
    tumbled: Window,
    types: PhantomData<fn(K) -> Out>,
}

impl<K, T: Clone, R: Clone, C: Clone, F: Clone, Out> Clone for Panes<K, T, R, C, F, Out> {
    fn clone(&self) -> Self {
        Self::new(self.rules.clone(), self.contents.clone(), self.function.clone())
    }
}

impl<K, T, R, C, F, Out> Panes<K, T, R, C, F, Out> {
    pub fn new(rules: Rules<T, R>, contents: C, function: F) -> Self {
        Self { rules, contents, function, tumbled: Window { start: 0, end: 0 }, types: PhantomData }
    }
}

fn trigger_timer((time, is_event): (Millis, bool), window: Window) -> Timer {
    Timer { time, domain: if is_event { TimeDomain::Event } else { TimeDomain::Processing }, window }
}

impl<T, R> Rules<T, R> {
    /// The timers at which a window ends, and at which it is dropped. They may be the same.
    #[inline]
    fn own_timers(&self, window: Window) -> [Timer; 2] {
        let domain = self.assigner.windows.domain;
        let lateness = if domain == TimeDomain::Event { self.lateness } else { 0 };
        let timer = |delay| Timer { time: window.last().saturating_add(delay), domain, window };
        [timer(0), timer(lateness)]
    }

    #[inline]
    fn is_over(&self, window: Window, watermark: Millis) -> bool {
        self.assigner.windows.domain == TimeDomain::Event
            && !self.assigner.windows.is_global()
            && self.own_timers(window)[1].time <= watermark
    }

    fn set_timers<C, S>(&self, pane: &Pane<C, S>, watermark: Millis, timers: &mut Timers, slot: Slot) {
        // The end of a window that opens late has passed: its record fires it.
        let is_ahead = |timer: &Timer| timer.domain == TimeDomain::Processing || timer.time > watermark;
        let own = self
            .own_timers(pane.window)
            .into_iter()
            .filter(|timer| !self.assigner.windows.is_global() && is_ahead(timer));
        own.chain(pane.timers.iter().map(|&timer| trigger_timer(timer, pane.window)))
            .for_each(|timer| timers.set(slot, timer));
    }

    fn delete_timers<C, S>(&self, pane: &Pane<C, S>, timers: &mut Timers, slot: Slot) {
        let of_trigger = pane.timers.iter().map(|&timer| trigger_timer(timer, pane.window));
        of_trigger.chain(self.own_timers(pane.window)).for_each(|timer| timers.delete(slot, timer));
    }

    /// Calls the trigger, and carries out its wishes for timers.
    #[inline]
    fn ask<C, S, Out: Data>(
        &self,
        position: usize,
        KeyParts { state, timers, slot, context }: &mut KeyParts<'_, Queue<Pane<C, S>>, Out>,
        call: impl FnOnce(&mut S, &mut TriggerContext) -> TriggerResult,
    ) -> TriggerResult {
        let pane = &mut state[position];
        let mut view = TriggerContext {
            window: pane.window,
            domain: self.assigner.windows.domain,
            timestamp: context.timestamp(),
            watermark: context.watermark(),
            processing_time: context.processing_time(),
            changes: Vec::new(),
        };
        let result = call(&mut pane.trigger, &mut view);
        if !view.changes.is_empty() {
            self.change_timers(pane, view.changes, timers, *slot);
        }
        result
    }

    #[inline(never)]
    fn change_timers<C, S>(&self, pane: &mut Pane<C, S>, changes: Vec<(Timer, bool)>, timers: &mut Timers, slot: Slot) {
        for (timer, is_set) in changes {
            let (timer, noted) =
                (Timer { window: pane.window, ..timer }, (timer.time, timer.domain == TimeDomain::Event));
            pane.timers.retain(|other| *other != noted);
            if is_set {
                pane.timers.push(noted);
                timers.set(slot, timer);
            } else if !self.own_timers(pane.window).contains(&timer) {
                timers.delete(slot, timer);
            }
        }
    }
}

impl<K, T, R, C, F, Out> Panes<K, T, R, C, F, Out>
where
    K: Persist,
    T: Data,
    R: Trigger<T>,
    C: Contents<T>,
    F: WindowFunction<K, C::Result, Out>,
    Out: Data,
{
    /// In order of their windows.
    const PANES: State<Queue<PaneOf<T, R, C>>> = State::new("panes");

    /// The position of the pane for a record's own window, unless that is over.
    #[inline]
    fn pane_for(&mut self, window: Window, parts: &mut KeyParts<'_, Queue<PaneOf<T, R, C>>, Out>) -> Option<usize> {
        let is_latest =
            !self.rules.assigner.windows.merges() && parts.state.last().is_some_and(|pane| pane.window == window);
        if !is_latest {
            return self.find_or_open(window, parts);
        }
        (!self.rules.is_over(window, parts.context.record_watermark())).then(|| parts.state.len() - 1)
    }

    /// Sessions that the window touches become one.
    #[inline(never)]
    fn find_or_open(
        &mut self,
        mut window: Window,
        parts: &mut KeyParts<'_, Queue<PaneOf<T, R, C>>, Out>,
    ) -> Option<usize> {
        let KeyParts { state: panes, timers, slot, context } = parts;
        let (rules, watermark) = (&self.rules, context.record_watermark());
        let touched = if rules.assigner.windows.merges() {
            // A session that the record's own watermark has closed is over, even if its timer has yet to fire.
            let first =
                panes.partition_point(|pane| pane.window.end < window.start || rules.is_over(pane.window, watermark));
            first..(first..panes.len()).rfind(|&at| panes[at].window.start <= window.end).map_or(first, |last| last + 1)
        } else {
            let first = panes.partition_point(|pane| pane.window < window);
            first..first + usize::from(panes.get(first).is_some_and(|pane| pane.window == window))
        };
        for other in touched.clone().map(|position| panes[position].window) {
            window = Window { start: window.start.min(other.start), end: window.end.max(other.end) };
        }
        if rules.is_over(window, watermark) {
            return None;
        }
        if touched.len() != 1 || panes[touched.start].window != window {
            let mut merged = Pane { window, kept: None, trigger: R::State::default(), timers: Vec::new() };
            for (count, pane) in touched.clone().filter_map(|_| panes.remove(touched.start)).enumerate() {
                rules.delete_timers(&pane, timers, *slot);
                if count == 0 {
                    merged = Pane { window, ..pane };
                    continue;
                }
                merged.kept = merged.kept.into_iter().chain(pane.kept).reduce(|a, b| self.contents.merge(a, b));
                rules.trigger.merge(&mut merged.trigger, pane.trigger);
                merged.timers.extend(pane.timers);
            }
            rules.set_timers(&merged, context.watermark(), timers, *slot);
            panes.insert(touched.start, merged);
        }
        Some(touched.start)
    }

    /// Hands the record back if its window is over.
    #[inline(always)]
    fn add(&mut self, window: Window, record: T, context: &mut KeyedContext<K, Out>) -> Fallible<Option<T>> {
        let mut parts = context.parts(&Self::PANES);
        let Some(position) = self.pane_for(window, &mut parts) else { return Ok(Some(record)) };
        let trigger = &self.rules.trigger;
        let result = self.rules.ask(position, &mut parts, |state, view| trigger.on_record(&record, state, view));
        self.contents.add(&mut parts.state[position].kept, record, parts.context.stamp.time);
        if result != TriggerResult::Continue {
            self.obey(result, position, false, context)?;
        }
        Ok(None)
    }

    /// Adds a record to all its windows but the latest, and returns that.
    #[inline(never)]
    fn add_to_earlier(
        &mut self,
        record: &T,
        time: Millis,
        context: &mut KeyedContext<K, Out>,
    ) -> Fallible<Option<Window>> {
        let mut windows = self.rules.assigner.windows.at(time);
        let latest = windows.next();
        for window in windows {
            self.add(window, record.clone(), context)?;
        }
        if let Some(latest) = latest.filter(|&latest| self.rules.assigner.windows.is_tumbling(latest)) {
            self.tumbled = latest;
        }
        Ok(latest)
    }

    #[inline(never)]
    fn add_to_custom(&mut self, record: T, time: Millis, context: &mut KeyedContext<K, Out>) -> Fallible {
        let windows = self.rules.assigner.custom_windows(&record, time)?;
        let mut is_late = true;
        let mut refused = None;
        for (&window, record) in windows.iter().zip(std::iter::repeat_n(record, windows.len())) {
            refused = self.add(window, record, context)?;
            is_late &= refused.is_some();
        }
        if let Some(late) = refused.filter(|_| is_late) {
            self.drop_late(late, context);
        }
        Ok(())
    }

    fn drop_late(&self, record: T, context: &mut KeyedContext<K, Out>) {
        match &self.rules.late_records {
            Some(tag) => context.output(tag, record),
            None => context.late_records += 1,
        }
    }

    #[inline(never)]
    fn obey(
        &mut self,
        result: TriggerResult,
        position: usize,
        is_last: bool,
        context: &mut KeyedContext<K, Out>,
    ) -> Fallible {
        let Pane { window, kept, .. } = &mut context.state(&Self::PANES)[position];
        let (window, purges) = (*window, matches!(result, TriggerResult::Purge | TriggerResult::FireAndPurge));
        let fires = matches!(result, TriggerResult::Fire | TriggerResult::FireAndPurge);
        let contents = fires.then(|| self.contents.result(kept, window, is_last || purges)).flatten();
        kept.take_if(|_| purges);
        if purges && self.rules.assigner.windows.is_global() {
            // It never ends, so this is when a key that is not seen again can be forgotten.
            let panes = context.state(&Self::PANES);
            if panes[position].timers.is_empty() && is_default(&panes[position].trigger) {
                panes.remove(position);
            }
        }
        let Some(contents) = contents else { return Ok(()) };
        let of_record = std::mem::replace(&mut context.stamp, Stamp::at(window.last()));
        self.function.fire(window, contents, context)?;
        context.stamp = of_record;
        Ok(())
    }
}

impl<K, T, R, C, F, Out> KeyedProcessFunction<K, T> for Panes<K, T, R, C, F, Out>
where
    K: Persist,
    T: Data,
    R: Trigger<T>,
    C: Contents<T>,
    F: WindowFunction<K, C::Result, Out>,
    Out: Data,
{
    type Out = Out;

    #[inline]
    fn process(&mut self, record: T, context: &mut KeyedContext<K, Out>) -> Fallible {
        let time = match self.rules.assigner.windows.domain {
            _ if self.rules.assigner.windows.is_global() => time::START,
            TimeDomain::Event => context.event_time(),
            TimeDomain::Processing => context.processing_time(),
        };
        if self.rules.assigner.is_custom() {
            return self.add_to_custom(record, time, context);
        }
        // Most records are in the same window as the one before, and finding it takes a division.
        let latest = if (self.tumbled.start..self.tumbled.end).contains(&time) {
            self.tumbled
        } else {
            let Some(latest) = self.add_to_earlier(&record, time, context)? else { return Ok(()) };
            latest
        };
        // If the latest window is over, so are the others.
        if let Some(late) = self.add(latest, record, context)? {
            self.drop_late(late, context);
        }
        Ok(())
    }

    fn on_timer(&mut self, timer: Timer, context: &mut KeyedContext<K, Out>) -> Fallible {
        let mut parts = context.parts(&Self::PANES);
        let Some(position) = parts.state.iter().position(|pane| pane.window == timer.window) else { return Ok(()) };
        parts.state[position].timers.retain(|&noted| trigger_timer(noted, timer.window) != timer);
        let (trigger, shown) = (&self.rules.trigger, Timer { window: Window::GLOBAL, ..timer });
        let result = self.rules.ask(position, &mut parts, |state, view| trigger.on_timer(shown, state, view));
        let is_last = timer == self.rules.own_timers(timer.window)[1];
        self.obey(result, position, is_last, context)?;
        let KeyParts { state, timers, slot, .. } = context.parts(&Self::PANES);
        if let Some(pane) = is_last.then(|| state.remove(position)).flatten() {
            self.rules.delete_timers(&pane, timers, slot);
            self.function.forget(pane.window, context);
        }
        Ok(())
    }
}
