//! The sources that need no more than a closure, an iterator or a channel.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::sync::mpsc::Receiver;

use super::{Next, Source, SplitReader, SplitSource};
use crate::datastream::plan::{Blueprint, Width};
use crate::datastream::{Data, Fallible, Function, Persist};
use crate::error::bail;

/// A sequence is dealt out to this many splits, which up to as many subtasks share evenly or nearly so.
const SEQUENCE_SPLITS: i64 = 24;

impl<T: Data> Source<T> {
    /// A source of your own in one subtask. `next` gives the record at a position, and moves the position on.
    ///
    /// Checkpoints hold the position, which is at first `start`. [`SplitReader::next`] says how long it may block.
    pub fn resumable<P: Data + Persist>(start: P, next: impl FnMut(&mut P) -> Fallible<Next<T>> + Function) -> Self {
        Self::single("source", false, move |position: Option<P>| {
            let mut next = next.clone();
            (position.unwrap_or_else(|| start.clone()), move |position: &mut P, _: &Waker| next(position))
        })
    }

    /// The items of a collection or iterator, in order and in one subtask. After a restart it skips those that were
    /// read, so each clone of `items` must give the same.
    pub fn elements<I>(items: I) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: 'static> + Clone + Send + Sync + 'static,
    {
        Self::single("elements", true, move |read: Option<usize>| {
            let mut items = items.clone().into_iter().skip(read.unwrap_or(0));
            (read.unwrap_or(0), move |read: &mut usize, _: &Waker| Ok(items.next().inspect(|_| *read += 1).into()))
        })
    }

    /// What a channel receives, until all of its senders are dropped. A restart cannot read a record again.
    /// A cluster refuses it.
    pub fn channel(receiver: Receiver<T>) -> Self {
        let receiver = Arc::new(Mutex::new(receiver));
        let source = Self::single("channel", false, move |_: Option<()>| {
            let receiver = Arc::clone(&receiver);
            ((), move |(): &mut (), waker: &Waker| {
                let mut receiver = receiver.lock().unwrap_or_else(PoisonError::into_inner);
                Ok(match receiver.poll_recv(&mut Context::from_waker(waker)) {
                    Poll::Ready(record) => record.into(),
                    Poll::Pending => Next::Pending,
                })
            })
        });
        let make = move |blueprint: &Blueprint| {
            if blueprint.in_cluster {
                bail!(
                    Unsupported,
                    "a channel cannot feed a cluster, as only process 0 would read its own; use Source::splits"
                );
            }
            (source.make)(blueprint)
        };
        Self { make: Box::new(make), ..source }
    }

    fn single<P: Persist + Clone, F: FnMut(&mut P, &Waker) -> Fallible<Next<T>> + 'static>(
        kind: &'static str,
        bounded: bool,
        open: impl Fn(Option<P>) -> (P, F) + Send + Sync + 'static,
    ) -> Self {
        let source = Simple { splits: 1, bounded, open: Box::new(move |_, position| open(position)) };
        Self { kind, width: Width::Single, ..Self::splits(source) }
    }
}

impl Source<i64> {
    /// The numbers of a range, made by up to 24 subtasks. They come roughly in order, but not exactly.
    pub fn sequence(numbers: Range<i64>) -> Self {
        let open = move |split, next: Option<i64>| {
            (next.unwrap_or(numbers.start.saturating_add(split)), move |next: &mut i64, _: &Waker| {
                Ok((*next < numbers.end).then(|| std::mem::replace(next, next.saturating_add(SEQUENCE_SPLITS))).into())
            })
        };
        Self {
            kind: "sequence",
            ..Self::splits(Simple { splits: SEQUENCE_SPLITS, bounded: true, open: Box::new(open) })
        }
    }
}

/// Numbered splits, each of which is a position and a closure that reads on from it.
struct Simple<P, F> {
    splits: i64,
    bounded: bool,
    open: Box<Open<P, F>>,
}

type Open<P, F> = dyn Fn(i64, Option<P>) -> (P, F) + Send + Sync;

impl<T: Data, P: Persist + Clone, F: FnMut(&mut P, &Waker) -> Fallible<Next<T>> + 'static> SplitSource
    for Simple<P, F>
{
    type Reader = Cursor<P, F>;

    fn splits(&self) -> Fallible<Vec<String>> {
        Ok((0..self.splits).map(|number| number.to_string()).collect())
    }

    fn is_bounded(&self) -> bool {
        self.bounded
    }

    fn open(&self, split: &str, position: Option<P>) -> Fallible<Cursor<P, F>> {
        let (position, next) = (self.open)(split.parse()?, position);
        Ok(Cursor { position, next })
    }
}

struct Cursor<P, F> {
    position: P,
    next: F,
}

impl<T: Data, P: Persist + Clone, F: FnMut(&mut P, &Waker) -> Fallible<Next<T>> + 'static> SplitReader
    for Cursor<P, F>
{
    type Item = T;
    type Position = P;

    #[inline]
    fn next(&mut self, waker: &Waker) -> Fallible<Next<T>> {
        (self.next)(&mut self.position, waker)
    }

    fn position(&self) -> P {
        self.position.clone()
    }
}
