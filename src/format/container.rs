//! Files that have a structure of their own, and so are read and written whole.

use std::io::{Read, Seek, Write};

use arrow::datatypes::{Fields, SchemaRef};

use crate::data::Batch;
use crate::error::Result;

/// A file's bytes. Each read may be a request over the network, so reads should be large.
pub trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

/// Each batch comes with roughly how many of the file's bytes lie behind it.
pub type Batches = Box<dyn Iterator<Item = Result<(Batch, u64)>>>;
pub type Output = Box<dyn Write + Send>;

/// Which of a file's rows and columns to read.
pub struct Reading<'a> {
    /// Pruned from the table's.
    pub columns: &'a SchemaRef,
    pub skipped_rows: usize,
    pub batch_rows: usize,
}

pub trait Container {
    /// What the names of its files end with, such as `.avro`.
    fn extension(&self) -> &'static str;

    /// The columns that a file has.
    fn fields(&self, file: Box<dyn Seekable>) -> Result<Fields>;

    fn read(&self, file: Box<dyn Seekable>, reading: &Reading<'_>) -> Result<Batches>;

    fn writer(&self, output: Output) -> Result<Box<dyn ContainerWriter>>;
}

/// Writes one file from batches of all the table's columns.
pub trait ContainerWriter {
    fn write(&mut self, batch: &Batch) -> Result<()>;

    /// Roughly how many bytes of the file it has yet to give to its output.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Roughly how much memory it takes, with its buffers and dictionaries.
    fn memory_bytes(&self) -> usize {
        self.held_bytes()
    }

    fn finish(self: Box<Self>) -> Result<()>;
}
