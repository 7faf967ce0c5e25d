//! What a keyed function can do besides: reach its key's state and timers.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::{Context, OutputTag, Timer, Timers};
use crate::datastream::state::{AggregatingState, Columns, ReducingState, State, StateValue, fold_into};
use crate::datastream::{AggregateFunction, Data, Persist};
use crate::state::{KeyedStore, Slot, load};

/// A [`Context`] with the state and timers of the key in hand.
pub struct KeyedContext<K, Out> {
    context: Context<Out>,
    pub(super) store: KeyedStore<(Columns, Timers)>,
    /// That of the key in hand. The store has been told that it changes.
    pub(super) slot: Slot,
    key: PhantomData<fn() -> K>,
}

/// One state, the timers and the outputs, all borrowed at once.
pub struct KeyParts<'a, S, Out> {
    pub state: &'a mut S,
    pub timers: &'a mut Timers,
    pub slot: Slot,
    pub context: &'a mut Context<Out>,
}

impl<K: Persist, Out: Data> KeyedContext<K, Out> {
    /// The key in hand, which is decoded for each call.
    pub fn key(&self) -> K {
        load(&mut self.store.key(self.slot)).unwrap_or_else(|error| error.at("the key").raise())
    }

    // Through `DerefMut` these two could not take an argument that reads the context, such as the key.

    /// See [`Context::emit`].
    #[inline]
    pub fn emit(&mut self, record: Out) {
        self.context.emit(record);
    }

    /// See [`Context::output`].
    pub fn output<S: Data>(&mut self, tag: &OutputTag<S>, record: S) {
        self.context.output(tag, record);
    }

    /// The key's value of a state, to read or change. It starts empty, and its time to live starts anew.
    ///
    /// A key whose states are all empty, and which has no timer, takes no memory.
    #[inline(always)]
    pub fn state<S: StateValue>(&mut self, state: &State<S>) -> &mut S {
        self.parts(state).state
    }

    /// Reads a state without renewing its time to live.
    pub fn peek<S: StateValue>(&mut self, state: &State<S>) -> &S {
        self.store.values_mut().0.get(state, self.slot, self.context.processing_time(), false)
    }

    /// Folds a value into a reducing state, and returns the result so far.
    pub fn reduce<T: Persist>(&mut self, state: &ReducingState<T>, value: T) -> &T {
        fold_into(self.state(state), value, state.reduce)
    }

    /// Adds a value to an aggregating state, and returns the result so far.
    pub fn aggregate<T, A: AggregateFunction<T>>(&mut self, state: &AggregatingState<T, A>, value: T) -> A::Out {
        let accumulator = self.state(state).get_or_insert_default();
        state.function.add(accumulator, value);
        state.function.result(accumulator)
    }

    /// Has `on_timer` called for this key once the timer's time has passed. Setting the same timer again does nothing.
    #[inline]
    pub fn set_timer(&mut self, timer: Timer) {
        self.store.values_mut().1.set(self.slot, timer);
    }

    /// Removes one of this key's timers, if it is set.
    #[inline]
    pub fn delete_timer(&mut self, timer: Timer) {
        self.store.values_mut().1.delete(self.slot, timer);
    }

    #[inline(always)]
    pub(in crate::datastream) fn parts<S: StateValue>(&mut self, state: &State<S>) -> KeyParts<'_, S, Out> {
        let (slot, now) = (self.slot, self.context.processing_time());
        let (columns, timers) = self.store.values_mut();
        KeyParts { state: columns.get(state, slot, now, true), timers, slot, context: &mut self.context }
    }

    pub(super) fn new(context: Context<Out>) -> Self {
        Self { context, store: KeyedStore::new(Default::default()), slot: 0, key: PhantomData }
    }

    /// Forgets the key in hand if nothing is left of it, and says whether it has. Otherwise the store learns when it is due.
    #[inline(always)]
    pub(super) fn release(&mut self) -> bool {
        let (columns, timers) = self.store.values_mut();
        let is_empty = columns.is_empty(self.slot) && timers.is_empty(self.slot);
        let has_news = std::mem::take(&mut columns.has_news) | timers.take_news();
        if is_empty {
            self.store.remove(self.slot);
        } else if has_news {
            self.store.schedule(self.slot);
        }
        is_empty
    }

    pub(super) fn stores(&mut self) -> Vec<&mut dyn crate::state::Store> {
        vec![&mut self.context.lists, &mut self.store]
    }
}

impl<K, Out> Deref for KeyedContext<K, Out> {
    type Target = Context<Out>;

    fn deref(&self) -> &Context<Out> {
        &self.context
    }
}

impl<K, Out> DerefMut for KeyedContext<K, Out> {
    fn deref_mut(&mut self) -> &mut Context<Out> {
        &mut self.context
    }
}

impl<K, Out> AsMut<Context<Out>> for KeyedContext<K, Out> {
    fn as_mut(&mut self) -> &mut Context<Out> {
        self
    }
}
