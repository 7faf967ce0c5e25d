//! What writers put into a checkpoint, and the names that a file goes by.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::success::Progress;
use crate::connector::{JobIdentity, Piece};
use crate::error::{Result, error};
use crate::state;

/// What the names of all finished files start with.
pub const VISIBLE: &str = "part-";
const HIDDEN: &str = ".part-";
/// The generation in the names of a job that takes no checkpoints.
pub const UNCHECKPOINTED: u64 = 0;

#[derive(Serialize, Deserialize)]
pub enum Entry {
    File(Part),
    Progress(Progress),
}

impl Entry {
    pub fn save(&self) -> Piece {
        Piece::Held(state::encode(self).into())
    }

    pub fn load_all(saved: &[Piece]) -> Result<(Vec<Part>, Vec<Progress>)> {
        let (mut parts, mut progress) = (Vec::new(), Vec::new());
        for entry in saved {
            match postcard::from_bytes(&entry.read()?)
                .map_err(|cause| error!(State, "unreadable record of output: {cause}"))?
            {
                Self::File(part) => parts.push(part),
                Self::Progress(of_writer) => progress.push(of_writer),
            }
        }
        Ok((parts, progress))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// The partition's folder below the table's: empty, or ending in a slash.
    pub folder: String,
    /// With the folder. It shows which job, and which start of it, the file belongs to.
    pub hidden_name: String,
    /// Unique among all writers. It ends with the file's extension.
    pub id: String,
    pub length: u64,
    pub is_finished: bool,
}

impl Part {
    pub fn new(job: &JobIdentity, folder: String, id: String) -> Self {
        let hidden_name = format!("{folder}{}{}-{id}.inprogress", hidden_prefix(&job.job), job.generation);
        Self { folder, hidden_name, id, length: 0, is_finished: false }
    }

    /// The names of one run sort in the order in which they were committed.
    pub fn visible_name(&self, job: &JobIdentity, checkpoint: u64) -> String {
        format!("{}{}{checkpoint:08}-{}", self.folder, visible_prefix(job), self.id)
    }
}

/// What the names of a job's unfinished files start with. The generation follows.
pub fn hidden_prefix(job: &str) -> String {
    format!("{HIDDEN}{:016x}-", xxh3_64(job.as_bytes()))
}

/// The generation in the name of any job's unfinished file.
pub fn generation_of(name: &str) -> Option<u64> {
    let (job, rest) = name.strip_prefix(HIDDEN)?.split_once('-')?;
    number_after("", rest).filter(|_| job.len() == 16 && name.ends_with(".inprogress"))
}

/// What the names of a run's finished files start with. The number of the checkpoint follows.
pub fn visible_prefix(job: &JobIdentity) -> String {
    format!("{VISIBLE}{}-", short_run(&job.run))
}

pub fn short_run(run: &str) -> &str {
    run.get(..8).unwrap_or(run)
}

/// The number that follows a prefix in a file's name.
pub fn number_after(prefix: &str, name: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.split_once('-')?.0.parse().ok()
}
