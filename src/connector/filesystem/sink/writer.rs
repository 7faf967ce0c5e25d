//! One subtask's unfinished files, one for each partition.
//!
//! A file is only open while a buffer is added to it. So any number of partitions can be written, and a
//! process that has been replaced fails as soon as its successor has taken its files away.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use hashbrown::HashMap;

use super::part::Part;
use super::syncer::Syncer;
use crate::connector::filesystem::{Table, cannot};
use crate::connector::{JobIdentity, Prepared, SinkWriter, WriterContext};
use crate::data::{Batch, Rows};
use crate::error::Result;
use crate::format::{Encoded, Encoder};

/// How much is gathered, over all files, before it is written.
const BUFFERED_BYTES: usize = 2 << 20;
/// The disk is set to work after this much of a file, so that little is left to wait for at a checkpoint.
const UNSYNCED_BYTES: u64 = 32 << 20;

struct OpenFile {
    /// Its length counts the buffer too.
    part: Part,
    buffer: Vec<u8>,
    /// The length at the latest request to sync.
    synced: u64,
    created_at: Instant,
    written_at: Instant,
}

impl OpenFile {
    fn append(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        self.part.length += bytes.len() as u64;
    }

    /// Writes the buffer, and has the file synced if more than `slack` bytes are not.
    fn flush(&mut self, root: &Path, slack: u64, syncer: &mut Syncer) -> Result<()> {
        if !self.buffer.is_empty() {
            let path = self.part.hidden_path(root);
            let file = File::options().append(true).open(&path);
            file.and_then(|mut file| file.write_all(&self.buffer)).map_err(cannot("write", &path))?;
            self.buffer.clear();
        }
        if self.part.length - self.synced > slack {
            self.synced = self.part.length;
            syncer.request(self.part.hidden_path(root));
        }
        Ok(())
    }
}

pub struct FileWriter {
    table: Arc<Table>,
    job: JobIdentity,
    checkpointed: bool,
    /// Tells this writer's files from all others, even those of another INSERT in the same job.
    name: String,
    files_made: u64,
    encoder: Box<dyn Encoder>,
    encoded: Encoded,
    /// By the encoded values of the partition keys.
    open: HashMap<Box<[u8]>, OpenFile>,
    buffered: usize,
    finished: Vec<Part>,
    /// The folders that have gained a name since the last checkpoint.
    changed_folders: BTreeSet<PathBuf>,
    syncer: Syncer,
    checked_at: Instant,
}

impl FileWriter {
    pub(super) fn new(table: Arc<Table>, checkpointed: bool, context: WriterContext<'_>) -> Result<Self> {
        Ok(Self {
            job: context.job.clone(),
            checkpointed,
            name: format!("{}-{:08x}", context.subtask, rand::random::<u32>()),
            files_made: 0,
            encoder: table.format.encoder()?,
            encoded: Encoded::default(),
            open: HashMap::new(),
            buffered: 0,
            finished: Vec::new(),
            changed_folders: BTreeSet::new(),
            syncer: Syncer::start(context.waker)?,
            checked_at: Instant::now(),
            table,
        })
    }

    /// Begins the file whose first record is that of `row`.
    fn create(&mut self, folder: String, row: usize, now: Instant) -> Result<OpenFile> {
        let part = Part::new(&self.job, folder, format!("{}-{:06}", self.name, self.files_made));
        self.files_made += 1;
        let (folder, path) = (self.table.root.join(&part.folder), part.hidden_path(&self.table.root));
        fs::create_dir_all(&folder).map_err(cannot("create", &folder))?;
        File::create_new(&path).map_err(cannot("create", &path))?;
        self.changed_folders.extend(Path::new(&part.folder).ancestors().map(|folder| self.table.root.join(folder)));
        let mut file = OpenFile { part, buffer: Vec::new(), synced: 0, created_at: now, written_at: now };
        file.append(&self.encoder.file_header(self.encoded.get(row).unwrap_or_default()));
        Ok(file)
    }

    fn finish(&mut self, mut file: OpenFile) -> Result<()> {
        file.flush(&self.table.root, 0, &mut self.syncer)?;
        self.finished.push(Part { is_finished: true, ..file.part });
        Ok(())
    }

    /// Finishes the files whose time is up, or all.
    fn roll(&mut self, all: bool) -> Result<()> {
        let (rolling, now) = (&self.table.rolling, Instant::now());
        let is_due =
            |file: &OpenFile| now - file.created_at >= rolling.age || now - file.written_at >= rolling.inactivity;
        let due: Vec<_> = self.open.extract_if(|_, file| all || is_due(file)).collect();
        self.checked_at = now;
        due.into_iter().try_for_each(|(_, file)| self.finish(file))
    }

    fn flush(&mut self, slack: u64) -> Result<()> {
        let kept_capacity = 4 * BUFFERED_BYTES / self.open.len().max(1);
        self.buffered = 0;
        for file in self.open.values_mut() {
            file.flush(&self.table.root, slack, &mut self.syncer)?;
            file.buffer.shrink_to(kept_capacity);
        }
        Ok(())
    }
}

impl SinkWriter for FileWriter {
    fn poll_ready(&mut self) -> Result<Poll<()>> {
        if self.checked_at.elapsed() >= self.table.rolling.check_interval {
            self.roll(false)?;
        }
        self.syncer.poll().map(|_| Poll::Ready(()))
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        let (table, rows, now) = (Arc::clone(&self.table), batch.num_rows(), Instant::now());
        let stored = batch.with_columns(&table.stored_columns, batch.select(&table.stored))?;
        self.encoder.encode(&stored, &mut self.encoded)?;
        let keys = Rows::encode(&batch.select(&table.partitions.positions), rows);
        let folder_of = table.partitions.folders(batch)?;
        let mut row = 0;
        while row < rows {
            let key = keys.get(row);
            let Some(file) = self.open.get_mut(key) else {
                let file = self.create(folder_of(row), row, now)?;
                self.open.insert(key.into(), file);
                continue;
            };
            let room = table.rolling.size.saturating_sub(file.part.length);
            let belongs = |&next: &usize| keys.get(next) == key && (self.encoded.lines(row..next).len() as u64) < room;
            let end = row + 1 + (row + 1..rows).take_while(belongs).count();
            let lines = self.encoded.lines(mem::replace(&mut row, end)..end);
            file.append(lines);
            file.written_at = now;
            self.buffered += lines.len();
            if file.part.length >= table.rolling.size
                && let Some(full) = self.open.remove(key)
            {
                self.finish(full)?;
            }
        }
        if self.buffered >= BUFFERED_BYTES { self.flush(UNSYNCED_BYTES) } else { Ok(()) }
    }

    fn poll_prepare(&mut self, last: bool) -> Result<Poll<Prepared>> {
        self.roll(last)?;
        self.flush(if self.checkpointed { 0 } else { UNSYNCED_BYTES })?;
        mem::take(&mut self.changed_folders).into_iter().for_each(|folder| self.syncer.request(folder));
        Ok(self.syncer.poll()?.map(|()| {
            mem::take(&mut self.finished)
                .iter()
                .chain(self.open.values().map(|file| &file.part))
                .map(Part::save)
                .collect()
        }))
    }
}

impl Drop for FileWriter {
    /// Without checkpoints, no later start would know these files.
    fn drop(&mut self) {
        let parts = self.finished.iter().chain(self.open.values().map(|file| &file.part));
        parts.filter(|_| !self.checkpointed).for_each(|part| drop(fs::remove_file(part.hidden_path(&self.table.root))));
    }
}
