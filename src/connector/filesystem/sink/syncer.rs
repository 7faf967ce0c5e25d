//! Waits for the disk on a thread of its own, so that workers do not.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Poll, Waker};
use std::thread;

use crate::connector::filesystem::cannot;
use crate::error::{Result, error};

/// Makes a file's content, or the names in a folder, survive a power cut.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(cannot("flush", path))
}

pub struct Syncer {
    requests: Sender<PathBuf>,
    results: Receiver<Result<()>>,
    outstanding: usize,
}

impl Syncer {
    pub fn start(waker: Waker) -> Result<Self> {
        let ((requests, paths), (replies, results)) = (mpsc::channel::<PathBuf>(), mpsc::channel());
        let spawned = thread::Builder::new().name("weir-fsync".into()).spawn(move || {
            for path in paths {
                if replies.send(sync(&path)).is_err() {
                    return;
                }
                waker.wake_by_ref();
            }
        });
        spawned.map_err(|cause| error!(External, "cannot start a thread: {cause}"))?;
        Ok(Self { requests, results, outstanding: 0 })
    }

    pub fn request(&mut self, path: PathBuf) {
        self.requests.send(path).expect("the thread runs as long as its syncer");
        self.outstanding += 1;
    }

    /// Is ready once all that was requested is on disk.
    pub fn poll(&mut self) -> Result<Poll<()>> {
        for result in self.results.try_iter() {
            self.outstanding -= 1;
            result?;
        }
        Ok(if self.outstanding == 0 { Poll::Ready(()) } else { Poll::Pending })
    }
}
