//! Reads a table's files. Each file is one split.

mod cursor;
mod discovery;
mod feed;
mod file;
mod lines;
mod look_ahead;
mod position;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::array::{ArrayRef, Int64Array, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};

pub use self::discovery::Discovery;
use self::file::TableFile;
use self::position::Position;
use self::reader::FileReader;
use super::Table;
use super::store::base_name;
use crate::connector::{Positions, ReaderContext, Scan, Source, SourceReader, Start};
use crate::data::{Batch, time, types};
use crate::error::{Result, bail, error};
use crate::format::Decoder;
use crate::function::Expr;

pub fn metadata() -> [(&'static str, DataType); 4] {
    [
        ("file.path", DataType::Utf8),
        ("file.name", DataType::Utf8),
        ("file.size", DataType::Int64),
        ("file.modification-time", types::timestamp_ltz(3)),
    ]
}

#[derive(Clone)]
pub struct FileSource {
    table: Arc<Table>,
    schema: SchemaRef,
    /// What the decoder is asked for. The rest of `schema` is the same for all rows of a file.
    decoded_columns: SchemaRef,
    decoded_metadata: Arc<[String]>,
    origins: Arc<[Origin]>,
    /// A file is read if its partition meets all the conditions of one of these.
    filters: Arc<[Vec<Expr>]>,
    /// How many readers have no file to read, so that their cores are free.
    resting_readers: Arc<AtomicUsize>,
}

/// Where one column of the batches comes from.
enum Origin {
    Decoder,
    Folder(FieldRef),
    File(&'static str),
}

impl FileSource {
    pub(super) fn new(table: Arc<Table>, scan: &Scan, filters: &[Vec<Expr>]) -> Result<Self> {
        let mut schema: Vec<_> = scan.columns.fields().iter().map(|f| (f.name(), f.data_type().clone())).collect();
        let (mut origins, mut decoded, mut decoded_metadata) = (Vec::new(), Vec::new(), Vec::new());
        for (index, column) in scan.columns.fields().iter().enumerate() {
            let is_key = table.partitions.keys.iter().any(|key| key.name() == column.name());
            origins.push(if is_key { Origin::Folder(column.clone()) } else { Origin::Decoder });
            decoded.extend((!is_key).then_some(index));
        }
        for key in &scan.metadata {
            let find = |known: &[(&'static str, DataType)]| known.iter().find(|(known, _)| known == key).cloned();
            let (origin, data_type) = match find(&metadata()) {
                Some((key, data_type)) => (Origin::File(key), data_type),
                None => {
                    decoded_metadata.push(key.clone());
                    let found = find(&table.format.metadata());
                    (Origin::Decoder, found.ok_or_else(|| error!(Invalid, "there is no metadata '{key}'"))?.1)
                }
            };
            origins.push(origin);
            schema.push((key, data_type));
        }
        Ok(Self {
            filters: filters.iter().map(|conditions| table.partitions.conditions_on_keys(conditions)).collect(),
            table,
            schema: types::schema(schema),
            decoded_columns: scan.columns.project(&decoded)?.into(),
            decoded_metadata: decoded_metadata.into(),
            origins: origins.into(),
            resting_readers: Arc::default(),
        })
    }

    fn is_pruned(&self, name: &str) -> bool {
        !self.filters.iter().any(|conditions| self.table.partitions.may_meet(conditions, name))
    }

    fn decoder(&self) -> Result<Box<dyn Decoder>> {
        self.table.format.decoder(&self.decoded_columns, &self.decoded_metadata)
    }

    /// For each column that is the same throughout a file, its value as one row.
    fn constants(&self, file: &TableFile, position: &Position) -> Result<Vec<Option<ArrayRef>>> {
        let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let constant = |origin: &Origin| {
            Ok(Some(match origin {
                Origin::Decoder => return Ok(None),
                Origin::Folder(key) => {
                    self.table.partitions.value(key, &file.name).map_err(|error| error.at(file.show()))?
                }
                Origin::File("file.path") => text(&self.table.store.full_path(&file.name)),
                Origin::File("file.name") => text(base_name(&file.name)),
                Origin::File("file.size") => Arc::new(Int64Array::from(vec![position.size as i64])),
                Origin::File(_) => time::from_ticks(vec![position.modified].into(), &types::timestamp_ltz(3))?,
            }))
        };
        self.origins.iter().map(constant).collect()
    }

    /// Puts a file's constants among the decoded columns.
    fn complete(&self, batch: &Batch, constants: &[Option<ArrayRef>]) -> Result<Batch> {
        let mut decoded = batch.columns().iter();
        let columns = constants.iter().map(|constant| match constant {
            Some(value) => Ok(take(value, &UInt32Array::from_value(0, batch.num_rows()), None)?),
            None => Ok(Arc::clone(decoded.next().expect("the decoder gives all other columns"))),
        });
        batch.with_columns(&self.schema, columns.collect::<Result<_>>()?)
    }
}

impl Source for FileSource {
    fn location(&self) -> String {
        self.table.location()
    }

    fn is_bounded(&self) -> bool {
        self.table.discovery.interval.is_none()
    }

    fn is_updating(&self) -> bool {
        self.table.format.is_updating()
    }

    /// A bounded job keeps to the files that it first found, which may be its own output by now.
    fn start(&self, start: &Start<'_>) -> Result<Positions> {
        let (mut listed, mut positions) = (discovery::list(&self.table)?, Positions::new());
        // A folder in S3 does not exist without files, so a misspelt path shows in no other way.
        if listed.is_empty()
            && self.is_bounded()
            && start.restored.is_none()
            && (self.table.glob.is_some() || !self.table.is_local())
        {
            bail!(External, "there is no file at {}", self.table.location())
        }
        for (name, saved) in start.restored.into_iter().flatten() {
            let (position, file) = (Position::load(saved)?, TableFile::new(&self.table, name)?);
            let resumed = match listed.remove(name) {
                _ if position.is_finished() => position,
                Some(mut now) => {
                    if !self.is_bounded() && !file.looks_complete(&now) {
                        now.size = now.size.min(position.size);
                    }
                    file.resume(&position, &now)?
                }
                None => {
                    tracing::warn!("{} is gone, so the rest of it is not read", file.show());
                    continue;
                }
            };
            positions.insert(name.clone(), resumed.save());
        }
        for (name, new) in listed.into_iter().filter(|_| start.restored.is_none() || !self.is_bounded()) {
            let file = TableFile::new(&self.table, &name)?;
            if self.is_bounded() || file.looks_complete(&new) {
                positions.insert(name, file.start(&new).save());
            }
        }
        Ok(positions)
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(FileReader::new(self.clone(), &context)?))
    }
}
