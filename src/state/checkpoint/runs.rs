//! Puts runs into checkpoints, and opens them from there.
//!
//! A run never changes, so it is put in once, and later checkpoints only name it. A large run's file is linked, or else
//! copied or uploaded. Small runs are appended to the checkpoint's data file, so that they cost no flush or request each.

use std::sync::{Arc, PoisonError};

use serde::{Deserialize, Serialize};

use super::{Folder, JobState, Segment};
use crate::data::time::Millis;
use crate::error::{Result, bail};
use crate::spill::SpillFolder;
use crate::state::run::Run;
use crate::state::{Disk, HashRange, Layer};

/// A small run is written again after this many checkpoints, so that it does not keep a whole data file for ever.
const MOST_USES: u32 = 60;

/// A [`Layer`] in a manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRun {
    /// The store's position among the operator's.
    pub store: usize,
    pub window: Millis,
    pub range: HashRange,
    pub passed_timers: [usize; 2],
    pub segment: Segment,
    /// Whether the segment is a file of its own. Its checksum is then that of the run's directory.
    pub is_file: bool,
}

/// Where a run is in the job's folder, and how many checkpoints have named it there.
pub struct Kept {
    pub segment: Segment,
    uses: u32,
}

impl JobState {
    /// Adds a run to the checkpoint that is being taken.
    pub fn keep(&mut self, store: usize, window: Millis, layer: &Layer) -> Result<SavedRun> {
        let Layer { run, range, passed_timers } = layer;
        let is_file = run.own_file().is_some();
        let kept = || run.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = kept().take().filter(|kept| is_file || kept.uses < MOST_USES);
        let (segment, uses) = match (earlier, run.own_file()) {
            (Some(earlier), _) => (earlier.segment, earlier.uses.saturating_add(1)),
            (None, None) => (self.append(bytes::Bytes::from(run.to_bytes()?))?, 0),
            (None, Some(path)) => {
                let file = self.next_run_name();
                self.folder().adopt(&file, path)?;
                (Segment { file, offset: 0, length: run.length(), checksum: run.checksum() }, 0)
            }
        };
        *kept() = Some(Kept { segment: segment.clone(), uses });
        Ok(SavedRun { store, window, range: *range, passed_timers: *passed_timers, segment, is_file })
    }

    /// Adds a run of a savepoint, which is then not needed again.
    pub fn import(&mut self, saved: &mut SavedRun, from: &Folder, spill: &SpillFolder) -> Result<()> {
        if saved.is_file {
            let name = self.next_run_name();
            self.folder().adopt(&name, from.fetch(&saved.segment.file, spill)?.path())?;
            saved.segment.file = name;
        } else {
            saved.segment = self.append(from.read_segment(&saved.segment)?)?;
        }
        Ok(())
    }
}

impl SavedRun {
    /// Opens the part of the run that belongs to a subtask, if there is any.
    pub fn open(&self, folder: &Folder, disk: &Disk) -> Result<Option<Layer>> {
        let range = self.range.common(disk.owned);
        if range.is_empty() {
            return Ok(None);
        }
        let run = if self.is_file {
            self.open_file(folder, &disk.folder, disk.memory_limit)?
        } else {
            let (file, bytes) = disk.append(&folder.read_segment(&self.segment)?)?;
            Run::open_at(file, bytes, false, disk.memory_limit)?
        };
        *run.kept.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Kept { segment: self.segment.clone(), uses: 0 });
        Ok(Some(Layer { run: Arc::new(run), range, passed_timers: self.passed_timers }))
    }

    /// Reads and checks all of a run that is a file.
    pub(super) fn verify(&self, folder: &Folder, spill: &SpillFolder) -> Result<()> {
        self.open_file(folder, spill, 0)?.verify()
    }

    fn open_file(&self, folder: &Folder, spill: &SpillFolder, memory_limit: u64) -> Result<Run> {
        let Segment { file, length, checksum, .. } = &self.segment;
        let run = Run::open(folder.fetch(file, spill)?, *length, memory_limit)?;
        if run.checksum() != *checksum {
            bail!(State, "{folder}/{file} is damaged: it is not the file that the manifest means");
        }
        Ok(run)
    }
}
