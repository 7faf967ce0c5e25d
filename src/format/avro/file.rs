//! Avro's object container files, which carry their own schema.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow_avro::reader::ReaderBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{AvroWriter, WriterBuilder};

use super::Avro;
use super::datum::{arrow_schema, unwritable};
use crate::data::Batch;
use crate::error::{Error, Result, error};
use crate::format::conform::{check_overlap, conform};
use crate::format::container::{Batches, Container, ContainerWriter, Output, Reading, Seekable};

const READ_BYTES: usize = 4 << 20;

impl Container for Avro {
    fn extension(&self) -> &'static str {
        ".avro"
    }

    fn read(&self, mut file: Box<dyn Seekable>, reading: &Reading<'_>) -> Result<Batches> {
        let mut last_marker = [0; 16];
        let marker_start = file.seek(SeekFrom::End(0))?.checked_sub(16).ok_or_else(|| damaged("it is too short"))?;
        file.seek(SeekFrom::Start(marker_start))?;
        file.read_exact(&mut last_marker)?;
        file.rewind()?;
        let builder = ReaderBuilder::new().with_batch_size(reading.batch_rows);
        let reader = builder.build(BufReader::with_capacity(READ_BYTES, file)).map_err(unreadable)?;
        // The reader would take a file that stops within a block for one that ends before it.
        if reader.avro_header().sync() != last_marker {
            return Err(damaged("it is cut off"));
        }
        check_overlap(reader.schema().fields(), self.columns.fields())?;
        let (columns, mut to_skip) = (reading.columns.clone(), reading.skipped_rows);
        Ok(Box::new(reader.map(move |records| {
            let records = records.map_err(unreadable)?;
            let skipped = to_skip.min(records.num_rows());
            to_skip -= skipped;
            conform(&records.slice(skipped, records.num_rows() - skipped), &columns)
        })))
    }

    fn writer(&self, output: Output) -> Result<Box<dyn ContainerWriter>> {
        let schema = arrow_schema(&self.schema)?;
        let builder = WriterBuilder::new(Arc::unwrap_or_clone(schema.clone())).with_compression(self.codec);
        Ok(Box::new(FileWriter { writer: builder.build::<_, AvroOcfFormat>(output).map_err(unwritable)?, schema }))
    }
}

struct FileWriter {
    writer: AvroWriter<Output>,
    schema: SchemaRef,
}

impl ContainerWriter for FileWriter {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.writer.write(conform(batch.records(), &self.schema)?.records()).map_err(unwritable)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.writer.finish().map_err(unwritable)
    }
}

/// Tells a failure of the storage, which may pass, from one of the file.
fn unreadable(cause: arrow::error::ArrowError) -> Error {
    let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
    let mut failures = causes.filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    failures.find_map(|failure| failure.get_ref()?.downcast_ref::<Error>().cloned()).unwrap_or_else(|| damaged(&cause))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Data, "not a valid Avro file ({cause})")
}
