//! The kinds of window, and the arithmetic of those whose bounds are known in advance.

use std::ops::Range;

use crate::data::time::Millis;
use crate::error::{Result, bail};

/// The most windows that one row may be in.
pub const MAX_WINDOWS_PER_ROW: Millis = 1_000_000;
/// Ten thousand years.
const MAX_LENGTH: Millis = 10_000 * 365 * 86_400_000;

/// How time is cut into windows. All lengths are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Window {
    Tumble { size: Millis, offset: Millis },
    Hop { slide: Millis, size: Millis, offset: Millis },
    Cumulate { step: Millis, size: Millis, offset: Millis },
    Session { gap: Millis },
}

impl Window {
    /// Operators take only windows that pass this.
    pub fn validate(&self) -> Result<()> {
        let (name, lengths, offset) = match *self {
            Self::Tumble { size, offset } => ("TUMBLE", vec![("size", size)], offset),
            Self::Hop { slide, size, offset } => ("HOP", vec![("slide", slide), ("size", size)], offset),
            Self::Cumulate { step, size, offset } => ("CUMULATE", vec![("step", step), ("size", size)], offset),
            Self::Session { gap } => ("SESSION", vec![("gap", gap)], 0),
        };
        if let Some((what, length)) = lengths.iter().find(|(_, length)| !(1..=MAX_LENGTH).contains(length)) {
            bail!(Invalid, "{name}'s {what} must be positive and at most 10,000 years, but is {length} ms");
        }
        if !(-MAX_LENGTH..=MAX_LENGTH).contains(&offset) {
            bail!(Invalid, "{name}'s offset must be at most 10,000 years, but is {offset} ms");
        }
        if let [(what, step), (_, size)] = lengths[..] {
            if matches!(self, Self::Cumulate { .. }) && size % step != 0 {
                bail!(Invalid, "CUMULATE's size ({size} ms) must be a multiple of its step ({step} ms)");
            }
            let windows = (size + step - 1) / step;
            if windows > MAX_WINDOWS_PER_ROW {
                bail!(
                    Invalid,
                    "{name} would put a row in {windows} windows, and the limit is {MAX_WINDOWS_PER_ROW}; \
                     use a longer {what} or a shorter size"
                );
            }
        }
        Ok(())
    }

    pub(super) fn layout(self) -> Layout {
        let grid =
            |step, size, offset, cumulative| Layout::Grid(Grid { step, size, offset, cut: size % step, cumulative });
        match self {
            Self::Tumble { size, offset } => grid(size, size, offset, false),
            Self::Hop { slide, size, offset } => grid(slide, size, offset, false),
            Self::Cumulate { step, size, offset } => grid(step, size, offset, true),
            Self::Session { gap } => Layout::Sessions { gap },
        }
    }
}

pub(super) enum Layout {
    Grid(Grid),
    Sessions { gap: Millis },
}

/// A window's number. Numbers rise with the windows' ends.
pub(super) type WindowId = i64;
/// A slice's number. A slice is a stretch of time in which no window starts or ends.
pub type SliceId = i64;

/// Windows that end one step apart.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    step: Millis,
    size: Millis,
    offset: Millis,
    /// Where in each step a window ends. Unless that is 0, it cuts the step into two slices.
    cut: Millis,
    /// Whether windows share their start until they have grown to the full size.
    pub cumulative: bool,
}

impl Grid {
    pub fn bounds(&self, window: WindowId) -> Range<Millis> {
        let position = window * self.step;
        if self.cumulative {
            self.offset + position - position.rem_euclid(self.size)..self.offset + position + self.step
        } else {
            self.offset + position..self.offset + position + self.size
        }
    }

    /// Whether a time can be in several windows.
    pub fn overlaps(&self) -> bool {
        self.size > self.step
    }

    /// The windows that hold a time. There may be none if the step is longer than the size.
    pub fn windows_at(&self, time: Millis) -> Range<WindowId> {
        let time = time - self.offset;
        if self.cumulative {
            time.div_euclid(self.step)..(time.div_euclid(self.size) + 1) * (self.size / self.step)
        } else {
            (time - self.size).div_euclid(self.step) + 1..time.div_euclid(self.step) + 1
        }
    }

    pub fn slice_at(&self, time: Millis) -> SliceId {
        let (steps, rest) = ((time - self.offset).div_euclid(self.step), (time - self.offset).rem_euclid(self.step));
        if self.cut == 0 { steps } else { 2 * steps + i64::from(rest >= self.cut) }
    }

    pub fn slice_start(&self, slice: SliceId) -> Millis {
        let (steps, halves) = if self.cut == 0 { (slice, 0) } else { (slice >> 1, slice & 1) };
        self.offset + steps * self.step + halves * self.cut
    }

    pub fn slices_of(&self, window: WindowId) -> Range<SliceId> {
        let bounds = self.bounds(window);
        self.slice_at(bounds.start)..self.slice_at(bounds.end)
    }
}
