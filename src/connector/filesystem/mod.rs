//! The `filesystem` connector: a file, or a folder of files, on this machine.

mod partition;
mod sink;
mod source;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use self::partition::Partitions;
use self::sink::{FileSink, Rolling};
use self::source::{Discovery, FileSource};
use super::{Connector, DeadLetter, Insert, Metadata, Scan, Sink, Source, TableSpec};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::{self, Format};
use crate::options::Options;

const UNSUPPORTED: &[&str] = &[
    "auto-compaction",
    "compaction.file-size",
    "compaction.parallelism",
    "partition.time-extractor.class",
    "partition.time-extractor.kind",
    "partition.time-extractor.timestamp-formatter",
    "partition.time-extractor.timestamp-pattern",
    "sink.parallelism",
    "sink.partition-commit.delay",
    "sink.partition-commit.policy.class",
    "sink.partition-commit.policy.kind",
    "sink.partition-commit.success-file.name",
    "sink.partition-commit.trigger",
    "sink.partition-commit.watermark-time-zone",
    "sink.shuffle-by-partition.enable",
    "source.report-statistics",
];

pub fn create(spec: &TableSpec, options: &Options) -> Result<Box<dyn Connector>> {
    options.refuse(UNSUPPORTED)?;
    let root = local_path(options.text("path").ok_or_else(|| options.missing("path"))?)?;
    let format = options.text("format").ok_or_else(|| options.missing("format"))?;
    let stored: Vec<_> = (0..spec.columns.fields().len()).filter(|at| !spec.partition_keys.contains(at)).collect();
    if stored.is_empty() {
        bail!(Invalid, "the files need a column that is not a partition key")
    }
    let stored_columns = SchemaRef::new(spec.columns.project(&stored)?);
    Ok(Box::new(Filesystem(Arc::new(Table {
        root,
        format: format::create(format, "", options, &stored_columns, spec.zone)?,
        stored,
        stored_columns,
        partitions: Partitions::new(spec, options)?,
        discovery: Discovery::new(options)?,
        dead_letter_table: options.text(DeadLetter::OPTION).map(str::to_owned),
        rolling: Rolling::new(options)?,
    }))))
}

fn local_path(path: &str) -> Result<PathBuf> {
    match path.split_once("://") {
        _ if path.is_empty() => bail!(Invalid, "option 'path' cannot be empty"),
        Some(("file", local)) => Ok(local.into()),
        Some((scheme, _)) => bail!(Unsupported, "'{scheme}://' paths are not supported, only local ones"),
        None => Ok(path.strip_prefix("file:").unwrap_or(path).into()),
    }
}

/// A table's options.
struct Table {
    root: PathBuf,
    format: Arc<dyn Format>,
    /// The columns that are in the files, which are all but the partition keys.
    stored: Vec<usize>,
    stored_columns: SchemaRef,
    partitions: Partitions,
    discovery: Discovery,
    dead_letter_table: Option<String>,
    rolling: Rolling,
}

impl Table {
    fn location(&self) -> String {
        format!("file://{}", absolute(&self.root).display())
    }
}

struct Filesystem(Arc<Table>);

impl Connector for Filesystem {
    fn metadata(&self) -> Vec<Metadata> {
        let keys = source::metadata().into_iter().chain(self.0.format.metadata());
        keys.map(|(key, data_type)| Metadata { key: key.into(), data_type, writable: false }).collect()
    }

    fn dead_letter_table(&self) -> Option<&str> {
        self.0.dead_letter_table.as_deref()
    }

    fn source(&self, scan: &Scan) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(FileSource::new(Arc::clone(&self.0), scan)?))
    }

    fn sink(&self, insert: &Insert) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(FileSink::new(Arc::clone(&self.0), insert)?))
    }
}

/// One spelling of a path, whether or not it exists yet.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).as_deref().unwrap_or(path).components().collect()
}

/// Makes "cannot {action} {path}: {cause}" of a failure, which is a passing one unless the path itself is at fault.
fn cannot<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    use io::ErrorKind::{
        AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound, PermissionDenied,
        ReadOnlyFilesystem,
    };
    move |cause| {
        let kind = match cause.kind() {
            AlreadyExists | InvalidFilename | InvalidInput | IsADirectory | NotADirectory | NotFound
            | PermissionDenied | ReadOnlyFilesystem => ErrorKind::External,
            _ => ErrorKind::Transient,
        };
        Error::new(kind, format!("cannot {action} {}: {cause}", path.display()))
    }
}

/// `None` in place of the error that says that there is no such file.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The next entry of a walk below `root`, unless it was removed during the walk.
fn walked(entry: walkdir::Result<walkdir::DirEntry>, root: &Path) -> Result<Option<walkdir::DirEntry>> {
    let Err(error) = entry else { return Ok(entry.ok()) };
    let (path, is_root) = (error.path().unwrap_or(root).to_owned(), error.depth() == 0);
    let cause =
        error.into_io_error().unwrap_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "its links form a loop"));
    if is_root { Err(cause) } else { if_found(Err(cause)) }.map_err(cannot("read", &path))
}
