//! A file as a checkpoint holds it, and the names that it goes by.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::JobIdentity;
use crate::error::{Result, error};

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// The partition's folder below the table's: empty, or ending in a slash.
    pub folder: String,
    /// Shows which job, and which start of it, the file belongs to.
    pub hidden_name: String,
    /// Unique among all writers.
    pub id: String,
    pub length: u64,
    pub is_finished: bool,
}

impl Part {
    pub fn new(job: &JobIdentity, folder: String, id: String) -> Self {
        let hidden_name = format!("{}{}-{id}.inprogress", hidden_prefix(job), job.generation);
        Self { folder, hidden_name, id, length: 0, is_finished: false }
    }

    pub fn load(saved: &[u8]) -> Result<Self> {
        postcard::from_bytes(saved).map_err(|cause| error!(State, "unreadable record of an output file: {cause}"))
    }

    pub fn save(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a part serializes").into()
    }

    pub fn hidden_path(&self, root: &Path) -> PathBuf {
        root.join(&self.folder).join(&self.hidden_name)
    }

    /// The names of one run sort in the order in which they were committed.
    pub fn visible_path(&self, root: &Path, job: &JobIdentity, checkpoint: u64) -> PathBuf {
        root.join(&self.folder).join(format!("{}{checkpoint:08}-{}", visible_prefix(job), self.id))
    }
}

/// What the names of a job's unfinished files start with. The generation follows.
pub fn hidden_prefix(job: &JobIdentity) -> String {
    format!(".part-{:016x}-", xxh3_64(job.job.as_bytes()))
}

/// What the names of a run's finished files start with. The number of the checkpoint follows.
pub fn visible_prefix(job: &JobIdentity) -> String {
    format!("part-{}-", job.run.get(..8).unwrap_or(&job.run))
}

/// The number that follows a prefix in a file's name.
pub fn number_after(prefix: &str, name: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.split_once('-')?.0.parse().ok()
}
