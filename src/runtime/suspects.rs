//! Finds the rows whose times are to blame when other rows come late.

use std::collections::HashMap;

use crate::connector::{Bookmark, SplitId};
use crate::data::time::{self, Millis};

/// A row that raised its split's watermark.
#[derive(Clone)]
pub struct Suspect {
    pub place: Bookmark,
    pub time: Millis,
    /// How many rows came behind the watermark before another row raised it.
    pub overtaken: u64,
}

/// The latest such row of each split.
#[derive(Default)]
pub struct Suspects(HashMap<SplitId, Suspect>);

/// A batch's times, with the watermark before each row and after the last.
pub struct Progress<'a> {
    pub times: &'a [Millis],
    pub before_each: &'a [Millis],
    pub after: Millis,
    /// Unless this is set, every row is ahead of the watermark before it.
    pub any_behind: bool,
}

impl Suspects {
    /// Takes a split's next batch, and returns the suspect that has overtaken most of those with rows behind them in it.
    pub fn observe(
        &mut self,
        split: SplitId,
        batch: &Progress<'_>,
        bookmark: impl Fn(usize) -> Bookmark,
    ) -> Option<Suspect> {
        let Progress { times, before_each, after, any_behind } = *batch;
        let suspect = |row: usize, overtaken| Suspect { place: bookmark(row), time: times[row], overtaken };
        if !any_behind {
            let raiser = before_each.partition_point(|&before| before < after).checked_sub(1);
            self.0.extend(raiser.map(|row| (split, suspect(row, 0))));
            return None;
        }
        // The rows with one watermark come after the row that made it, and the last of them makes the next.
        let (mut worst, mut inherited, mut start, mut latest) = ((0, 0), 0, 0, None);
        for run in before_each.chunk_by(|a, b| a == b) {
            let behind = times[start..][..run.len()].iter().filter(|&&time| time <= run[0] && run[0] != time::START);
            match (start.checked_sub(1), behind.count() as u64) {
                (None, behind) => inherited = behind,
                (Some(row), behind) => (worst, latest) = (worst.max((behind, row)), Some((row, behind))),
            }
            start += run.len();
        }
        let earlier = self.0.get_mut(&split).filter(|_| inherited > 0).map(|earlier| {
            earlier.overtaken += inherited;
            earlier.clone()
        });
        if before_each.last().is_some_and(|&last| last < after) {
            latest = Some((times.len() - 1, 0));
        }
        self.0.extend(latest.map(|(row, overtaken)| (split, suspect(row, overtaken))));
        let own = (worst.0 > 0).then(|| suspect(worst.1, worst.0));
        earlier.into_iter().chain(own).max_by_key(|suspect| suspect.overtaken)
    }

    pub fn forget(&mut self, split: SplitId) {
        self.0.remove(&split);
    }
}
