//! Which windows a record is in.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::data::time::{self, Millis};
use crate::datastream::{TimeDomain, millis};
use crate::error::{Result, bail};

/// A span of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first millisecond.
    pub start: Millis,
    /// The first millisecond after it.
    pub end: Millis,
}

impl Window {
    /// The one window of [`Windows::global`], and of count windows.
    pub const GLOBAL: Self = Self { start: time::START, end: time::END };

    /// Its last millisecond, which is the timestamp of its results.
    pub const fn last(self) -> Millis {
        self.end - 1
    }
}

/// How a stream is cut into windows: by event time, unless [`in_processing_time`](Self::in_processing_time).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Windows {
    shape: Shape,
    offset: Millis,
    pub(super) domain: TimeDomain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Grid { size: Millis, slide: Millis },
    Session { gap: Millis },
    Global,
}

impl Windows {
    /// Windows of one size, end to end.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of one size, of which one starts every `slide`.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self::of(Shape::Grid { size: millis(size), slide: millis(slide) })
    }

    /// Windows that end where a key has no record for longer than `gap`.
    pub fn session(gap: Duration) -> Self {
        Self::of(Shape::Session { gap: millis(gap) })
    }

    /// One window for each key, which fires only if it is given a trigger.
    pub fn global() -> Self {
        Self::of(Shape::Global)
    }

    /// Moves tumbling or sliding windows later by this much. By default they are aligned with 1970 in UTC.
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset: millis(offset), ..self }
    }

    /// Goes by the clock, not by the records' timestamps. The windows that are open when the input ends fire then.
    pub fn in_processing_time(self) -> Self {
        Self { domain: TimeDomain::Processing, ..self }
    }

    fn of(shape: Shape) -> Self {
        Self { shape, offset: 0, domain: TimeDomain::Event }
    }

    pub(super) fn check(self) -> Result<()> {
        match self.shape {
            Shape::Grid { size: 0, .. } | Shape::Grid { slide: 0, .. } | Shape::Session { gap: 0 } => {
                bail!(Invalid, "a window's size, slide or gap must be at least a millisecond")
            }
            Shape::Session { .. } | Shape::Global if self.offset != 0 => {
                bail!(Invalid, "only tumbling and sliding windows have an offset")
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn merges(self) -> bool {
        matches!(self.shape, Shape::Session { .. })
    }

    #[inline]
    pub(super) fn is_global(self) -> bool {
        matches!(self.shape, Shape::Global)
    }

    /// The windows that hold a time, latest first. A session is that of this one record.
    #[inline]
    pub(super) fn at(self, time: Millis) -> impl Iterator<Item = Window> {
        let of_size = |start: Millis, size| Window { start, end: start.saturating_add(size) };
        let (latest, slide) = match self.shape {
            Shape::Grid { size, slide } => {
                (of_size(time.saturating_sub(time.saturating_sub(self.offset).rem_euclid(slide)), size), Some(slide))
            }
            Shape::Session { gap } => (of_size(time, gap), None),
            Shape::Global => (Window::GLOBAL, None),
        };
        let earlier =
            move |window: &Window| Some(Window { start: window.start.checked_sub(slide?)?, end: window.end - slide? });
        std::iter::successors(Some(latest), earlier).take_while(move |window| window.end > time)
    }
}
