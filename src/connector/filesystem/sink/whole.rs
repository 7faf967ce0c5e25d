//! Writes files that cannot be cut or added to: containers, compressed text, and all files in S3.
//!
//! Each is made in memory and stored in one piece, at the next checkpoint at the latest.

use std::io::{self, Write};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Instant;

use hashbrown::HashMap;

use super::part::Part;
use super::success::Progress;
use super::workbench::{Times, Workbench};
use crate::connector::filesystem::compression::Packer;
use crate::connector::{Prepared, SinkWriter};
use crate::data::time::Millis;
use crate::data::{Batch, Rows};
use crate::error::Result;
use crate::format::container::ContainerWriter;
use crate::format::{Encoded, Encoder};

/// Beyond this over all of a writer's files, the largest is finished.
const HELD_BYTES: usize = 256 << 20;
/// No rows are taken while more files than this wait to be stored.
const WAITING_FILES: usize = 2;

#[derive(Clone, Default)]
struct Content(Arc<Mutex<Vec<u8>>>);

impl Content {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Content {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct OpenFile {
    /// Its length is an estimate.
    part: Part,
    writer: Box<dyn ContainerWriter>,
    content: Content,
    times: Times,
}

pub struct WholeWriter {
    bench: Workbench,
    /// By the encoded values of the partition keys.
    open: HashMap<Box<[u8]>, OpenFile>,
}

impl WholeWriter {
    pub fn new(bench: Workbench) -> Self {
        Self { bench, open: HashMap::new() }
    }

    fn create(&mut self, folder: String) -> Result<OpenFile> {
        let (table, content, now) = (&self.bench.table, Content::default(), Instant::now());
        let output = Box::new(content.clone());
        let (writer, extension): (Box<dyn ContainerWriter>, _) = match table.format.container() {
            Some(container) => (container.writer(output)?, container.extension()),
            None => {
                let (encoder, output) = (table.format.encoder()?, table.sink.compression.pack(output)?);
                (Box::new(Lines { encoder, output, is_empty: true }), table.sink.compression.extension())
            }
        };
        Ok(OpenFile {
            part: self.bench.new_part(folder, extension),
            writer,
            content,
            times: Times { created: now, written: now },
        })
    }

    fn finish_if(&mut self, is_due: impl Fn(&Workbench, &OpenFile) -> bool) -> Result<()> {
        let due: Vec<_> = self.open.extract_if(|_, file| is_due(&self.bench, file)).collect();
        for (_, OpenFile { part, writer, content, .. }) in due {
            writer.finish()?;
            let (table, name, bytes) =
                (Arc::clone(&self.bench.table), part.hidden_name.clone(), mem::take(&mut *content.bytes()));
            self.bench.finished.push(Part { length: bytes.len() as u64, is_finished: true, ..part });
            self.bench.background.run(move || table.store.put(&name, bytes.into()));
        }
        Ok(())
    }
}

impl SinkWriter for WholeWriter {
    fn poll_ready(&mut self) -> Result<Poll<()>> {
        if self.bench.should_check() {
            self.finish_if(|bench, file| bench.is_due(&file.part, file.times))?;
        }
        Ok(if self.bench.background.outstanding()? > WAITING_FILES { Poll::Pending } else { Poll::Ready(()) })
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        let table = Arc::clone(&self.bench.table);
        let stored = batch.with_columns(&table.stored_columns, batch.select(&table.stored))?;
        let keys = Rows::encode(&batch.select(&table.partitions.positions), batch.num_rows());
        let (folder_of, mut shares) = (table.partitions.folders(batch)?, HashMap::<_, Vec<u32>>::new());
        (0..).zip(keys.iter()).for_each(|(row, key)| shares.entry(key).or_default().push(row));
        for (key, rows) in shares {
            let mut file = match self.open.remove(key) {
                Some(file) => file,
                None => self.create(folder_of(rows[0] as usize))?,
            };
            file.writer.write(&if rows.len() == stored.num_rows() {
                stored.clone()
            } else {
                stored.take(&rows.into())?
            })?;
            file.part.length = (file.content.bytes().len() + file.writer.held_bytes()) as u64;
            file.times.written = Instant::now();
            self.open.insert(key.into(), file);
        }
        let lengths = || self.open.values().map(|file| file.part.length);
        let largest = lengths().max().filter(|_| lengths().sum::<u64>() > HELD_BYTES as u64);
        let limit = table.sink.file_size.min(largest.unwrap_or(u64::MAX));
        self.finish_if(|_, file| file.part.length >= limit)
    }

    fn on_progress(&mut self, watermark: Millis, is_idle: bool) {
        self.bench.progress = Progress { watermark, is_idle };
    }

    fn poll_prepare(&mut self, _last: bool) -> Result<Poll<Prepared>> {
        self.finish_if(|_, _| true)?;
        self.bench.poll_prepared(std::iter::empty())
    }
}

/// A file of records, a line each.
struct Lines {
    encoder: Box<dyn Encoder>,
    output: Packer,
    is_empty: bool,
}

impl ContainerWriter for Lines {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        let mut encoded = Encoded::default();
        self.encoder.encode(batch, &mut encoded)?;
        if mem::take(&mut self.is_empty) {
            self.output.write(&self.encoder.file_header(encoded.get(0).unwrap_or_default()))?;
        }
        Ok(self.output.write(encoded.lines(0..batch.num_rows()))?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.output.finish()?)
    }
}
