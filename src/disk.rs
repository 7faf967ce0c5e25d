//! Makes files and folders on this machine survive a power cut.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path};

/// Flushes a file's content, or the names in a folder.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Creates a folder with those above it, and flushes the name of each that is new.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = path::absolute(folder)?;
    let new_folders = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(new_folders).try_for_each(sync)
}
