//! What is called when a window fires, and the state that it may keep between calls.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::Window;
use crate::datastream::{Context, Data, Fallible, Function, KeyedContext, Persist, State, StateValue};
use crate::state::encode;

pub trait WindowFunction<K, In, Out>: Function {
    fn fire(&mut self, window: Window, contents: In, context: &mut KeyedContext<K, Out>) -> Fallible;

    /// The window and its allowed lateness are over.
    #[inline]
    fn forget(&self, _window: Window, _context: &mut KeyedContext<K, Out>) {}
}

impl<K: Persist, In, Out: Data, F> WindowFunction<K, In, Out> for F
where
    F: FnMut(K, Window, In, &mut Context<Out>) -> Fallible + Function,
{
    #[inline]
    fn fire(&mut self, window: Window, contents: In, context: &mut KeyedContext<K, Out>) -> Fallible {
        self(context.key(), window, contents, context)
    }
}

/// A [`Context`] with the state that all windows of the key in hand share.
pub struct WindowContext<'a, K, Out>(&'a mut KeyedContext<K, Out>);

impl<K: Persist, Out: Data> WindowContext<'_, K, Out> {
    /// See [`KeyedContext::state`]. It outlives the windows, so give it a time to live unless the keys are few.
    pub fn state<S: StateValue>(&mut self, state: &State<S>) -> &mut S {
        self.0.state(state)
    }

    /// See [`KeyedContext::peek`].
    pub fn peek<S: StateValue>(&mut self, state: &State<S>) -> &S {
        self.0.peek(state)
    }
}

impl<K, Out> Deref for WindowContext<'_, K, Out> {
    type Target = Context<Out>;

    fn deref(&self) -> &Context<Out> {
        self.0
    }
}

impl<K, Out> DerefMut for WindowContext<'_, K, Out> {
    fn deref_mut(&mut self) -> &mut Context<Out> {
        self.0
    }
}

/// A function with an `S` for each key and window.
pub struct Stateful<F, S>(F, PhantomData<fn(S)>);

impl<F, S> Stateful<F, S> {
    const BY_WINDOW: State<BTreeMap<Window, S>> = State::new("window states");

    pub fn new(function: F) -> Self {
        Self(function, PhantomData)
    }
}

impl<F: Clone, S> Clone for Stateful<F, S> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<K: Persist, In, Out: Data, S: Persist + Default, F> WindowFunction<K, In, Out> for Stateful<F, S>
where
    F: FnMut(K, Window, In, &mut S, &mut WindowContext<K, Out>) -> Fallible + Function,
{
    fn fire(&mut self, window: Window, contents: In, context: &mut KeyedContext<K, Out>) -> Fallible {
        let mut state = context.state(&Self::BY_WINDOW).remove(&window).unwrap_or_default();
        self.0(context.key(), window, contents, &mut state, &mut WindowContext(context))?;
        if !is_default(&state) {
            context.state(&Self::BY_WINDOW).insert(window, state);
        }
        Ok(())
    }

    fn forget(&self, window: Window, context: &mut KeyedContext<K, Out>) {
        context.state(&Self::BY_WINDOW).remove(&window);
    }
}

/// Such a state need not be kept.
pub fn is_default<S: Persist + Default>(state: &S) -> bool {
    encode(state) == encode(&S::default())
}
