//! Temporary files for what does not fit in memory.
//!
//! Each user of a spill folder has a private subfolder, and holds a lock on a file in it. A process that is killed leaves
//! its subfolder behind, but not its lock. So whoever spills next can tell the abandoned ones, and deletes them.

mod blocks;
mod sorted;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

pub use self::blocks::{Block, BlockWriter};
pub use self::sorted::{Entry, SortedRuns};
use crate::error::{Error, Result, error};

pub const SETTING: &str = "weir.spill-dir";
const PREFIX: &str = "weir-spill-";
const LOCK: &str = "lock";

/// Where to spill. Nothing is made on disk until a file is needed, and nothing is left once all is dropped.
#[derive(Clone)]
pub struct SpillFolder {
    parent: Arc<Path>,
    own: Arc<Mutex<Option<Arc<Subfolder>>>>,
}

struct Subfolder {
    path: PathBuf,
    files: AtomicU64,
    _lock: File,
}

/// A file that is deleted when it is dropped.
pub struct SpillFile {
    file: File,
    path: PathBuf,
    _folder: Arc<Subfolder>,
}

impl SpillFolder {
    /// Without a path it is `$TMPDIR` or else `/var/tmp`. `/tmp` is often in memory.
    pub fn new(path: Option<&Path>) -> Self {
        let temporary = || std::env::var_os("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/var/tmp".into());
        let parent = path.map_or_else(|| PathBuf::from(temporary()), Path::to_owned);
        Self { parent: parent.into(), own: Arc::default() }
    }

    /// Makes an empty file, which is open for reading and writing.
    pub fn create_file(&self) -> Result<SpillFile> {
        let folder = self.subfolder().map_err(|cause| self.failure(&cause))?;
        let path = folder.path.join(folder.files.fetch_add(1, Relaxed).to_string());
        let file = File::create_new(&path).map_err(|cause| self.failure(&cause))?;
        Ok(SpillFile { file, path, _folder: folder })
    }

    /// The error for a file here that cannot be used. A full disk may pass.
    pub fn failure(&self, cause: &io::Error) -> Error {
        error!(
            Transient,
            "cannot use the spill folder {}: {cause}. Make room there, or set '{SETTING}' to another folder",
            self.parent.display()
        )
    }

    fn subfolder(&self) -> io::Result<Arc<Subfolder>> {
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        match &*own {
            Some(folder) => Ok(Arc::clone(folder)),
            None => Ok(Arc::clone(own.insert(Arc::new(Subfolder::create(&self.parent)?)))),
        }
    }
}

impl Subfolder {
    fn create(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        delete_abandoned(parent);
        let name = format!("{PREFIX}{}", uuid::Uuid::new_v4().simple());
        // It gets its name only once it is locked, so that nobody takes it for abandoned.
        let (unlocked, path) = (parent.join(format!(".{name}")), parent.join(name));
        DirBuilder::new().mode(0o700).create(&unlocked)?;
        let lock = File::create_new(unlocked.join(LOCK)).and_then(|lock| {
            lock.lock()?;
            fs::rename(&unlocked, &path)?;
            Ok(lock)
        });
        let lock = lock.inspect_err(|_| drop(fs::remove_dir_all(&unlocked)))?;
        Ok(Self { path, files: AtomicU64::new(0), _lock: lock })
    }
}

/// What cannot be opened or deleted belongs to another user.
fn delete_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_spill_folder = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX))
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        let lock = || File::options().read(true).write(true).open(entry.path().join(LOCK));
        if is_spill_folder && lock().is_ok_and(|lock| lock.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

impl Drop for Subfolder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.path).ok();
    }
}

impl SpillFile {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_files_are_deleted_and_nothing_is_left() {
        let parent = tempfile::tempdir().unwrap();
        let (abandoned, unrelated) = (parent.path().join("weir-spill-0"), parent.path().join("other"));
        for folder in [&abandoned, &unrelated] {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join(LOCK), "").unwrap();
        }
        let files = [(); 2].map(|()| SpillFolder::new(Some(parent.path())).create_file().unwrap());
        assert!(files.iter().all(|file| file.path().exists()) && !abandoned.exists());
        drop(files);
        let left = fs::read_dir(parent.path()).unwrap().map(|entry| entry.unwrap().path());
        assert_eq!(Vec::from_iter(left), [unrelated]);
    }
}
