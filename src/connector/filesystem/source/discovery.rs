//! Finds a table's files.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::connector::filesystem::{Table, absolute, cannot, if_found, walked};
use crate::error::{Result, bail, error};
use crate::options::Options;

/// A file that stops within a line is taken to be still in the making until it has been quiet for this long.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// Flink unpacks files with these extensions.
const COMPRESSED: &[&str] = &["bz2", "deflate", "gz", "gzip", "xz", "zst"];

pub struct Discovery {
    /// How often to look for new files. Without it the table is bounded.
    pub interval: Option<Duration>,
    pattern: Option<Regex>,
}

impl Discovery {
    pub fn new(options: &Options) -> Result<Self> {
        let interval = options.duration("source.monitor-interval")?;
        if interval == Some(Duration::ZERO) {
            bail!(Invalid, "option 'source.monitor-interval' must be above zero")
        }
        Ok(Self { interval, pattern: options.whole_pattern("source.path.regex-pattern")? })
    }
}

pub struct Listed {
    pub size: u64,
    modified: Option<SystemTime>,
}

impl Listed {
    /// Whether the file can be read up to its size without cutting a line in two.
    pub fn looks_complete(&self, path: &Path) -> bool {
        let is_fresh = self.modified.and_then(|time| time.elapsed().ok()).is_some_and(|age| age < SETTLING_TIME);
        let mut last = [0];
        let mut read_last = || File::open(path)?.read_exact_at(&mut last, self.size.saturating_sub(1));
        !is_fresh || (read_last().is_ok() && last == *b"\n")
    }
}

/// The table's files, by their paths below its folder. A table that is one file has that file's name.
pub(super) fn list(table: &Table) -> Result<BTreeMap<String, Listed>> {
    let is_visible = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !name.starts_with(['.', '_']) || table.partitions.is_partition(&name)
    };
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(&table.root).follow_links(true).into_iter().filter_entry(is_visible) {
        let Some(entry) = walked(entry, &table.root)?.filter(|entry| !entry.file_type().is_dir()) else { continue };
        let path = entry.path();
        if table.discovery.pattern.as_ref().is_some_and(|pattern| !pattern.is_match(&absolute(path).to_string_lossy()))
        {
            continue;
        }
        if !entry.file_type().is_file() {
            bail!(Invalid, "{} is not a regular file or a folder", path.display())
        }
        if path.extension().is_some_and(|extension| COMPRESSED.iter().any(|known| extension == *known)) {
            bail!(Unsupported, "{}: compressed files are not supported", path.display())
        }
        let below = path.strip_prefix(&table.root).ok().filter(|_| entry.depth() > 0);
        let name = below.map_or(entry.file_name(), Path::as_os_str).to_str();
        let name = name.ok_or_else(|| error!(Data, "the name of {} is not UTF-8", path.display()))?;
        if let Some(file) = if_found(path.metadata()).map_err(cannot("read", path))? {
            files.insert(name.to_owned(), Listed { size: file.len(), modified: file.modified().ok() });
        }
    }
    Ok(files)
}
