//! Writes a table's files, each row exactly once.
//!
//! A file grows under a hidden name, across checkpoints. Each checkpoint holds the length that is on disk, and says
//! whether the file is finished. Committing renames the finished ones. After a crash the others are finished too,
//! at the length that the checkpoint holds.

mod committer;
mod part;
mod syncer;
#[cfg(test)]
mod tests;
mod writer;

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use self::committer::FileCommitter;
use self::writer::FileWriter;
use super::{Table, absolute, cannot};
use crate::connector::{Committer, Insert, JobIdentity, Sink, SinkWriter, WriterContext};
use crate::error::{Result, bail};
use crate::options::Options;

/// When a file is finished and the next one begun.
pub struct Rolling {
    size: u64,
    age: Duration,
    inactivity: Duration,
    /// How often the two times are checked, besides at each checkpoint.
    check_interval: Duration,
}

impl Rolling {
    pub fn new(options: &Options) -> Result<Self> {
        let minutes = |name: &str, default| -> Result<Duration> {
            Ok(options.duration(&format!("sink.rolling-policy.{name}"))?.unwrap_or(Duration::from_mins(default)))
        };
        Ok(Self {
            size: options.size("sink.rolling-policy.file-size")?.unwrap_or(128 << 20),
            age: minutes("rollover-interval", 30)?,
            inactivity: minutes("inactivity-interval", 30)?,
            check_interval: minutes("check-interval", 1)?,
        })
    }
}

pub struct FileSink {
    table: Arc<Table>,
    checkpointed: bool,
}

impl FileSink {
    pub(super) fn new(table: Arc<Table>, insert: &Insert) -> Result<Self> {
        table.format.encoder()?;
        Ok(Self { table, checkpointed: insert.checkpointed })
    }
}

impl Sink for FileSink {
    fn location(&self) -> Option<String> {
        Some(self.table.location())
    }

    fn accepts_updates(&self) -> bool {
        self.table.format.is_updating()
    }

    fn start(&self, job: &JobIdentity) -> Result<Option<Box<dyn Committer>>> {
        let root = absolute(&self.table.root);
        if root.is_file() {
            bail!(Invalid, "{} is a file, but a table is written as a folder of files", self.table.root.display())
        }
        let new_folders = root.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&root).map_err(cannot("create", &self.table.root))?;
        root.ancestors().skip(1).take(new_folders).try_for_each(syncer::sync)?;
        Ok(Some(Box::new(FileCommitter::new(self.table.root.clone(), job))))
    }

    fn writer(&self, context: WriterContext<'_>) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(FileWriter::new(Arc::clone(&self.table), self.checkpointed, context)?))
    }
}
