//! Files on this machine: making them survive a power cut, and steering the page cache.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{self, Path};

pub const BLOCK: usize = 4 << 10;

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

/// Raises the process's limit on open files as far as it may. Many windows that have spilled need more than the usual 1,024.
pub fn allow_many_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls use only the struct, which outlives them.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}

/// Opens a file for writing past the page cache, where the system can. Such a write must be whole [`BLOCK`]s, both in
/// memory and in the file.
#[cfg(target_os = "linux")]
pub fn open_direct(path: &Path) -> Option<File> {
    std::os::unix::fs::OpenOptionsExt::custom_flags(File::options().write(true), libc::O_DIRECT).open(path).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn open_direct(_path: &Path) -> Option<File> {
    None
}

/// Asks the system to begin reading these bytes, and does not wait for them.
#[cfg(target_os = "linux")]
pub fn will_read(file: &File, bytes: Range<u64>) {
    use std::os::fd::AsRawFd;
    let length = bytes.end - bytes.start;
    // SAFETY: the file is open, and the call takes no pointer.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), bytes.start as _, length as _, libc::POSIX_FADV_WILLNEED) };
}

#[cfg(not(target_os = "linux"))]
pub fn will_read(_file: &File, _bytes: Range<u64>) {}
