//! Which windows a record is in.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::data::time::{self, Millis};
use crate::datastream::{TimeDomain, millis};
use crate::error::{Result, bail};
use crate::operator::window::MAX_WINDOWS_PER_ROW;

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
    #[inline]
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
    Grid {
        size: Millis,
        slide: Millis,
    },
    Session {
        gap: Millis,
    },
    Global,
    /// A [`WindowAssigner`]'s closure knows them.
    Custom {
        merges: bool,
    },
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
            Shape::Grid { size, slide } if (size - 1) / slide >= MAX_WINDOWS_PER_ROW => too_many_windows(),
            Shape::Session { .. } | Shape::Global if self.offset != 0 => {
                bail!(Invalid, "only tumbling and sliding windows have an offset")
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn merges(self) -> bool {
        matches!(self.shape, Shape::Session { .. } | Shape::Custom { merges: true })
    }

    #[inline]
    pub(super) fn is_global(self) -> bool {
        matches!(self.shape, Shape::Global)
    }

    /// Whether one of these windows is the only one for each of its times. Those at the ends of time may be cut short.
    pub(super) fn is_tumbling(self, window: Window) -> bool {
        let is_whole = window.start > time::START / 2 && window.end < time::END / 2;
        is_whole && matches!(self.shape, Shape::Grid { size, slide } if size == slide)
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
            Shape::Global | Shape::Custom { .. } => (Window::GLOBAL, None),
        };
        let earlier =
            move |window: &Window| Some(Window { start: window.start.checked_sub(slide?)?, end: window.end - slide? });
        std::iter::successors(Some(latest), earlier).take_while(move |window| window.end > time)
    }
}

fn too_many_windows() -> Result<()> {
    bail!(Invalid, "a record would be in more windows than the limit of {MAX_WINDOWS_PER_ROW}")
}

type Assigned = SmallVec<[Window; 4]>;
type Assign<T> = Arc<dyn Fn(&T, Millis) -> Assigned + Send + Sync>;

/// Windows that depend on the record, or that [`Windows`] cannot describe: by event time, unless
/// [`in_processing_time`](Self::in_processing_time).
///
/// ```
/// use weir::datastream::*;
///
/// // Each sale counts for its shop's own day, which starts so many hours after midnight in UTC.
/// const HOUR: Millis = 3_600_000;
/// let local_days = WindowAssigner::new(|&(hours, _): &(Millis, Millis), time| {
///     let start = time - (time - hours * HOUR).rem_euclid(24 * HOUR);
///     [Window { start, end: start + 24 * HOUR }]
/// });
/// let env = Environment::new().parallelism(1);
/// let counts = env
///     .elements([(5, 4 * HOUR), (5, 6 * HOUR), (5, 28 * HOUR)])
///     .assign_timestamps(WatermarkStrategy::monotonic(|sale: &(Millis, Millis)| sale.1))
///     .key_by(|sale| sale.0)
///     .window(local_days)
///     .process(|_, day, sales, context| Ok(context.emit((day.end / HOUR, sales.len()))))
///     .collect();
/// env.execute("days")?;
/// assert_eq!(counts.take(), [(5, 1), (29, 2)]);
/// # Ok::<(), weir::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct WindowAssigner<T> {
    pub(super) windows: Windows,
    assign: Option<Assign<T>>,
}

impl<T> From<Windows> for WindowAssigner<T> {
    fn from(windows: Windows) -> Self {
        Self { windows, assign: None }
    }
}

impl<T> WindowAssigner<T> {
    /// A closure is given each record and its time, and returns its windows. A record that has none is dropped.
    pub fn new<I: IntoIterator<Item = Window>>(assign: impl Fn(&T, Millis) -> I + Send + Sync + 'static) -> Self {
        Self::custom(false, assign)
    }

    /// Like [`new`](Self::new), but a key's windows become one where they overlap or touch.
    pub fn merging<I: IntoIterator<Item = Window>>(assign: impl Fn(&T, Millis) -> I + Send + Sync + 'static) -> Self {
        Self::custom(true, assign)
    }

    /// Sessions, each of whose records keeps it open for a gap of its own.
    pub fn session(gap: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        Self::merging(move |record, start| [Window { start, end: start.saturating_add(millis(gap(record))) }])
    }

    /// See [`Windows::in_processing_time`].
    pub fn in_processing_time(self) -> Self {
        Self { windows: self.windows.in_processing_time(), ..self }
    }

    fn custom<I: IntoIterator<Item = Window>>(
        merges: bool,
        assign: impl Fn(&T, Millis) -> I + Send + Sync + 'static,
    ) -> Self {
        // One more than the limit is enough to refuse an endless list.
        let most = MAX_WINDOWS_PER_ROW as usize + 1;
        let assign = move |record: &T, time| assign(record, time).into_iter().take(most).collect();
        Self { windows: Windows::of(Shape::Custom { merges }), assign: Some(Arc::new(assign)) }
    }

    #[inline]
    pub(super) fn is_custom(&self) -> bool {
        self.assign.is_some()
    }

    /// The windows that the program's closure gives a record.
    pub(super) fn custom_windows(&self, record: &T, time: Millis) -> Result<Assigned> {
        let windows = self.assign.as_ref().map(|assign| assign(record, time)).unwrap_or_default();
        if windows.len() > MAX_WINDOWS_PER_ROW as usize {
            too_many_windows()?;
        }
        if let Some(Window { start, end }) = windows.iter().find(|window| window.start >= window.end) {
            bail!(User, "a window or gap must last at least a millisecond, but one is from {start} to {end}");
        }
        Ok(windows)
    }
}
