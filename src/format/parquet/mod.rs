//! The `parquet` format, which is only for files.

mod columns;

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::DecodeResult;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
};
use parquet::file::properties::WriterProperties;
use parquet::file::serialized_reader::SerializedPageReader;

use self::columns::{projection, with_types};
use super::conform::{Origin, check_fields, conform};
use super::container::{Batches, Container, ContainerWriter, Output, Reading, Seekable};
use super::{Decoder, Encoder, Format, Spec};
use crate::data::{BATCH_BYTES, Batch, types};
use crate::error::{Error, Result, bail, error};

struct Parquet {
    columns: SchemaRef,
    /// The columns in types that Parquet has.
    stored: SchemaRef,
    properties: WriterProperties,
    strict: bool,
}

pub(super) fn create(spec: &Spec<'_>) -> Result<Arc<dyn Format>> {
    let codecs = [
        ("UNCOMPRESSED", Compression::UNCOMPRESSED),
        ("SNAPPY", Compression::SNAPPY),
        ("GZIP", Compression::GZIP(Default::default())),
        ("LZ4_RAW", Compression::LZ4_RAW),
        ("ZSTD", Compression::ZSTD(Default::default())),
    ];
    for always_so in ["utc-timezone", "write.int64.timestamp"] {
        spec.options.choice(&spec.key(always_so), &[("true", ())])?;
    }
    let units = [("millis", TimeUnit::Millisecond), ("micros", TimeUnit::Microsecond), ("nanos", TimeUnit::Nanosecond)];
    let unit = spec.options.choice(&spec.key("timestamp.time.unit"), &units)?;
    let group_bytes = spec.options.size(&spec.key("block.size"))?.unwrap_or(128 << 20).max(1);
    let properties = WriterProperties::builder()
        .set_compression(spec.options.choice(&spec.key("compression"), &codecs)?.unwrap_or(Compression::SNAPPY))
        .set_max_row_group_bytes(Some(group_bytes as usize))
        .set_coerce_types(true);
    let stored = spec.columns.fields().iter().map(|field| Ok((field.name(), stored_type(field.data_type(), unit)?)));
    let stored = types::schema(stored.collect::<Result<Vec<_>>>()?);
    Ok(Arc::new(Parquet {
        columns: spec.columns.clone(),
        stored,
        properties: properties.build(),
        strict: spec.flag("strict", false)?,
    }))
}

fn stored_type(data_type: &DataType, unit: Option<TimeUnit>) -> Result<DataType> {
    if let Some((key, value)) = types::map_parts(data_type) {
        return Ok(types::map(stored_type(key, unit)?, stored_type(value, unit)?));
    }
    Ok(match data_type {
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| Ok((field.name(), stored_type(field.data_type(), unit)?)));
            types::row(fields.collect::<Result<Vec<_>>>()?)
        }
        DataType::List(element) => types::array(stored_type(element.data_type(), unit)?),
        DataType::Time32(_) => types::time(3),
        DataType::Timestamp(own, zone) => {
            DataType::Timestamp(unit.unwrap_or(*own.max(&TimeUnit::Millisecond)), zone.clone())
        }
        DataType::Duration(_) | DataType::Interval(_) | DataType::Null => {
            bail!(Unsupported, "the 'parquet' format cannot hold {}", types::name(data_type))
        }
        other => other.clone(),
    })
}

impl Format for Parquet {
    fn container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn decoder(&self, _columns: &SchemaRef, _metadata: &[String]) -> Result<Box<dyn Decoder>> {
        bail!(Invalid, "the 'parquet' format is only for files")
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>> {
        bail!(Invalid, "the 'parquet' format is only for files")
    }
}

impl Container for Parquet {
    fn extension(&self) -> &'static str {
        ".parquet"
    }

    fn fields(&self, mut file: Box<dyn Seekable>) -> Result<Fields> {
        Ok(with_types(footer(&mut *file)?.1, &Fields::empty()).map_err(damaged)?.schema().fields().clone())
    }

    /// Fetches the column chunks of one row group at a time, and only those that are read.
    fn read(&self, mut file: Box<dyn Seekable>, reading: &Reading<'_>) -> Result<Batches> {
        let (size, footer) = footer(&mut *file)?;
        let metadata = with_types(footer, self.columns.fields()).map_err(damaged)?;
        check_fields(metadata.schema().fields(), self.columns.fields(), self.strict)?;
        let mask = projection(&metadata, reading.columns.fields());
        let (mut passed_rows, all_rows) = (reading.skipped_rows, metadata.metadata().file_metadata().num_rows());
        let chunks = chunks_by_start(metadata.metadata(), &mask)?;
        let batch_rows = reading.batch_rows.min(BATCH_BYTES / widest_rows(metadata.metadata(), &mask)).max(1);
        let builder = ParquetPushDecoderBuilder::new_with_metadata(metadata).with_projection(mask);
        let builder = builder.with_offset(reading.skipped_rows).with_batch_size(batch_rows);
        let (mut decoder, columns) = (builder.build().map_err(damaged)?, reading.columns.clone());
        Ok(Box::new(std::iter::from_fn(move || {
            let records = drive(&mut *file, size, |ranges, bytes| {
                for (range, fetched) in ranges.iter().zip(&bytes) {
                    chunks.get(&range.start).map_or(Ok(()), |chunk| check_dictionary(chunk, fetched))?;
                }
                if !ranges.is_empty() {
                    decoder.push_ranges(ranges, bytes)?;
                }
                decoder.try_decode()
            });
            Some(records.transpose()?.and_then(|records| {
                passed_rows += records.num_rows();
                let share = (passed_rows as f64 / all_rows as f64).min(1.0);
                Ok((conform(&records, &columns, Origin::Parquet)?, (share * size as f64) as u64))
            }))
        })))
    }

    fn writer(&self, output: Output) -> Result<Box<dyn ContainerWriter>> {
        let options = ArrowWriterOptions::new().with_properties(self.properties.clone()).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(output, self.stored.clone(), options).map_err(unwritable)?;
        Ok(Box::new(ParquetWriter { writer, stored: self.stored.clone() }))
    }
}

/// The file's size, and what it says of itself.
fn footer(file: &mut dyn Seekable) -> Result<(u64, ParquetMetaData)> {
    let size = file.seek(SeekFrom::End(0))?;
    let footer = ParquetMetaDataPushDecoder::try_new(size).map_err(damaged)?;
    let mut footer = footer.with_page_index_policy(PageIndexPolicy::Skip);
    let metadata =
        drive(file, size, |ranges, bytes| footer.push_ranges(ranges, bytes).and_then(|()| footer.try_decode()))?;
    Ok((size, with_counted_rows(metadata.ok_or_else(|| damaged("it has no footer"))?)?))
}

/// Some writers leave the file's number of rows at 0. The decoder would make no batch larger than that.
fn with_counted_rows(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let mut counts = metadata.row_groups().iter().map(|group| group.num_rows());
    let rows = counts.try_fold(0_i64, |sum, count| sum.checked_add(count).filter(|_| count >= 0));
    let rows = rows.ok_or_else(|| damaged("a row group's number of rows is impossible"))?;
    let file = metadata.file_metadata();
    if rows == file.num_rows() {
        return Ok(metadata);
    }
    if rows < file.num_rows() {
        return Err(damaged(format_args!("it claims {} rows, but its row groups hold {rows}", file.num_rows())));
    }
    let (writer, properties) = (file.created_by().map(str::to_owned), file.key_value_metadata().cloned());
    let orders = file.column_orders().cloned();
    let file = FileMetaData::new(file.version(), rows, writer, properties, file.schema_descr_ptr(), orders);
    Ok(ParquetMetaData::new(file, metadata.row_groups().to_vec()))
}

/// The column chunks that are read, by where they start.
fn chunks_by_start(metadata: &ParquetMetaData, mask: &ProjectionMask) -> Result<HashMap<u64, ColumnChunkMetaData>> {
    let leaves = metadata.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    let chunks = leaves.filter(|&(leaf, _)| mask.leaf_included(leaf)).map(|(_, chunk)| {
        if matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO) {
            bail!(Unsupported, "Parquet's codecs BROTLI and LZO are not supported")
        }
        let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok();
        let start = start.filter(|_| chunk.compressed_size() >= 0).ok_or_else(|| damaged("a size is negative"))?;
        Ok((start, chunk.clone()))
    });
    chunks.collect()
}

/// The mean size of a decoded row, in the row group where that is largest.
fn widest_rows(metadata: &ParquetMetaData, mask: &ProjectionMask) -> usize {
    let row_bytes = metadata.row_groups().iter().map(|group| {
        let chunks = group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf));
        // A dictionary makes strings look small, but newer writers note their real size.
        let sizes = chunks
            .map(|(_, chunk)| chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)));
        sizes.fold(0, i64::saturating_add).checked_div(group.num_rows()).unwrap_or(0)
    });
    row_bytes.fold(1, i64::max) as usize
}

/// The decoder would make room for as many values as a dictionary claims, which can take all memory.
fn check_dictionary(chunk: &ColumnChunkMetaData, bytes: &Bytes) -> parquet::errors::Result<()> {
    let alone = chunk.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0);
    let alone = alone.set_total_compressed_size(bytes.len() as i64).build()?;
    let mut pages = SerializedPageReader::new(Arc::new(bytes.clone()), &alone, 0, None)?;
    let dictionary = pages.get_next_page()?.filter(|page| page.is_dictionary_page());
    if dictionary.is_some_and(|page| page.num_values() as usize > page.buffer().len() * 8) {
        return Err(ParquetError::General("a dictionary has more values than bits".into()));
    }
    Ok(())
}

/// Gives a decoder the parts of the file that it asks for, until it has its next result.
fn drive<T: Debug>(
    file: &mut dyn Seekable,
    size: u64,
    mut step: impl FnMut(Vec<Range<u64>>, Vec<Bytes>) -> parquet::errors::Result<DecodeResult<T>>,
) -> Result<Option<T>> {
    let mut ranges = Vec::<Range<u64>>::new();
    loop {
        if ranges.iter().any(|range| range.start > range.end || range.end > size) {
            return Err(damaged("it refers to bytes beyond its end"));
        }
        let fetched = ranges.iter().map(|range| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut bytes).map(|()| Bytes::from(bytes))
        });
        let fetched = fetched.collect::<io::Result<_>>()?;
        match step(ranges, fetched).map_err(damaged)? {
            DecodeResult::NeedsData(needed) => ranges = needed,
            DecodeResult::Data(data) => return Ok(Some(data)),
            DecodeResult::Finished => return Ok(None),
        }
    }
}

struct ParquetWriter {
    writer: ArrowWriter<Output>,
    stored: SchemaRef,
}

impl ContainerWriter for ParquetWriter {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.writer.write(conform(batch.records(), &self.stored, Origin::Table)?.records()).map_err(unwritable)
    }

    fn held_bytes(&self) -> usize {
        self.writer.in_progress_size()
    }

    fn memory_bytes(&self) -> usize {
        self.writer.memory_size()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.writer.close().map(drop).map_err(unwritable)
    }
}

fn damaged(cause: impl Display) -> Error {
    error!(Data, "not a valid Parquet file ({cause})")
}

fn unwritable(cause: impl Display) -> Error {
    error!(Data, "cannot write Parquet: {cause}")
}
