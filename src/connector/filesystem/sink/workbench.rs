//! What both kinds of writer need: names, a thread to wait on, and the entries for a checkpoint.

use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use super::background::Background;
use super::part::{Entry, Part};
use super::success::Progress;
use crate::connector::filesystem::Table;
use crate::connector::{JobIdentity, Prepared, WriterContext};
use crate::error::Result;

pub struct Workbench {
    pub(super) table: Arc<Table>,
    job: JobIdentity,
    /// Tells this writer's files from all others, even those of another INSERT in the same job.
    name: String,
    files_made: u64,
    pub finished: Vec<Part>,
    pub background: Background,
    pub progress: Progress,
    checked_at: Instant,
}

/// When a file got its first row and its latest.
#[derive(Clone, Copy)]
pub struct Times {
    pub created: Instant,
    pub written: Instant,
}

impl Workbench {
    pub(super) fn new(table: Arc<Table>, context: WriterContext<'_>) -> Result<Self> {
        Ok(Self {
            table,
            job: context.job.clone(),
            name: format!("{}-{:08x}", context.subtask, rand::random::<u32>()),
            files_made: 0,
            finished: Vec::new(),
            background: Background::start(context.waker)?,
            progress: Progress::default(),
            checked_at: Instant::now(),
        })
    }

    pub fn new_part(&mut self, folder: String, extension: &str) -> Part {
        self.files_made += 1;
        Part::new(&self.job, folder, format!("{}-{:06}{extension}", self.name, self.files_made))
    }

    /// Whether it is time to look for files whose time is up.
    pub fn should_check(&mut self) -> bool {
        let should = self.checked_at.elapsed() >= self.table.sink.check_interval;
        if should {
            self.checked_at = Instant::now();
        }
        should
    }

    /// Whether a file's time is up, or its partition is complete.
    pub fn is_due(&self, part: &Part, times: Times) -> bool {
        let options = &self.table.sink;
        let success = options.success.as_ref();
        times.created.elapsed() >= options.age
            || times.written.elapsed() >= options.inactivity
            || success.is_some_and(|success| success.is_due(&part.folder, times.created, self.progress.watermark))
    }

    pub fn sync(&mut self, name: &str) {
        let (table, name) = (Arc::clone(&self.table), name.to_owned());
        self.background.run(move || table.store.sync(&name));
    }

    /// Is ready once the work in the background is done.
    pub fn poll_prepared<'a>(&mut self, unfinished: impl Iterator<Item = &'a Part>) -> Result<Poll<Prepared>> {
        if self.background.outstanding()? > 0 {
            return Ok(Poll::Pending);
        }
        let files = mem::take(&mut self.finished).into_iter().chain(unfinished.cloned()).map(Entry::File);
        let progress = self.table.sink.success.as_ref().map(|_| Entry::Progress(self.progress));
        Ok(Poll::Ready(files.chain(progress).map(|entry| entry.save()).collect()))
    }
}
