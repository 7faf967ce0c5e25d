//! Reads a table's files. Each file is one split.

mod cursor;
mod discovery;
mod look_ahead;
mod position;
mod reader;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::UNIX_EPOCH;

use arrow::array::{ArrayRef, Int64Array, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};

pub use self::discovery::Discovery;
use self::discovery::Listed;
use self::position::Position;
use self::reader::FileReader;
use super::{Table, absolute, cannot};
use crate::connector::{Positions, ReaderContext, Scan, Source, SourceReader, Start};
use crate::data::{Batch, time, types};
use crate::error::{Result, error};
use crate::format::Decoder;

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
    pub(super) fn new(table: Arc<Table>, scan: &Scan) -> Result<Self> {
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
            table,
            schema: types::schema(schema),
            decoded_columns: scan.columns.project(&decoded)?.into(),
            decoded_metadata: decoded_metadata.into(),
            origins: origins.into(),
            resting_readers: Arc::default(),
        })
    }

    /// The path of the file that is listed under this name.
    fn path(&self, name: &str) -> PathBuf {
        if self.table.root.is_dir() { self.table.root.join(name) } else { self.table.root.clone() }
    }

    fn decoder(&self) -> Result<Box<dyn Decoder>> {
        self.table.format.decoder(&self.decoded_columns, &self.decoded_metadata)
    }

    /// For each column that is the same throughout a file, its value as one row.
    fn constants(&self, name: &str) -> Result<Vec<Option<ArrayRef>>> {
        let path = self.path(name);
        let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let file = || path.metadata().map_err(cannot("read", &path));
        let constant = |origin: &Origin| {
            Ok(Some(match origin {
                Origin::Decoder => return Ok(None),
                Origin::Folder(key) => {
                    self.table.partitions.value(key, name).map_err(|error| error.at(path.display()))?
                }
                Origin::File("file.path") => text(&absolute(&path).to_string_lossy()),
                Origin::File("file.name") => text(name.rsplit('/').next().unwrap_or(name)),
                Origin::File("file.size") => Arc::new(Int64Array::from(vec![file()?.len() as i64])),
                Origin::File(_) => {
                    let modified = file()?.modified().map_err(cannot("read", &path))?;
                    let millis = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
                    time::from_ticks(vec![millis as i64].into(), &types::timestamp_ltz(3))?
                }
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
        let listed = discovery::list(&self.table)?;
        let is_ready = |file: &Listed, path: &Path| self.is_bounded() || file.looks_complete(path);
        let mut positions = Positions::new();
        for (name, saved) in start.restored.into_iter().flatten() {
            let (position, path) = (Position::load(saved)?, self.path(name));
            match listed.get(name) {
                _ if position.is_finished() => drop(positions.insert(name.clone(), saved.clone())),
                Some(file) => {
                    let end = if is_ready(file, &path) { file.size } else { file.size.min(position.end) };
                    positions.insert(name.clone(), position.resume(&path, end)?.save());
                }
                None => {
                    tracing::warn!("{} is gone, so its last {} bytes are not read", path.display(), position.left())
                }
            }
        }
        if start.restored.is_none() || !self.is_bounded() {
            for (name, file) in listed {
                if !positions.contains_key(&name) && is_ready(&file, &self.path(&name)) {
                    positions.insert(name, Position::before(file.size).save());
                }
            }
        }
        Ok(positions)
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(FileReader::new(self.clone(), &context)?))
    }
}
