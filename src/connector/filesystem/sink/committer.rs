//! Gives finished files their visible names, and clears up after earlier processes.
//!
//! Every step can be repeated, by this process or by another, with the same result.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use walkdir::WalkDir;

use super::part::{Part, hidden_prefix, number_after, visible_prefix};
use super::syncer::sync;
use crate::connector::filesystem::{cannot, if_found, walked};
use crate::connector::{Committer, JobIdentity};
use crate::error::{Result, bail};

pub struct FileCommitter {
    root: PathBuf,
    job: JobIdentity,
    /// The hidden files of earlier starts. They stay until the first commit, because another INSERT of
    /// this job may write to the same folder and have yet to recover its own.
    leftovers: Vec<PathBuf>,
}

impl FileCommitter {
    pub fn new(root: PathBuf, job: &JobIdentity) -> Self {
        Self { root, job: job.clone(), leftovers: Vec::new() }
    }

    /// Notes the leftovers, and refuses to go back behind output that is visible.
    fn survey(&mut self, checkpoint: u64) -> Result<()> {
        let (hidden, visible) = (hidden_prefix(&self.job), visible_prefix(&self.job));
        for entry in WalkDir::new(&self.root) {
            let Some(entry) = walked(entry, &self.root)? else { continue };
            let name = entry.file_name().to_string_lossy();
            if let Some(later) = number_after(&visible, &name).filter(|&committed| committed > checkpoint) {
                let path = entry.path().display();
                bail!(
                    State,
                    "{path} is from checkpoint {later}, so going on from checkpoint {checkpoint} would repeat rows"
                )
            }
            if number_after(&hidden, &name).is_some_and(|generation| generation < self.job.generation) {
                self.leftovers.push(entry.into_path());
            }
        }
        Ok(())
    }

    /// Replaces an unfinished file with a copy of what the checkpoint covers, and returns the path of that.
    /// Cutting the file itself would not do: a paused process may wake and append to it.
    fn seal(&self, part: &Part) -> Result<PathBuf> {
        let hidden = part.hidden_path(&self.root);
        let sealed = hidden.with_extension("sealed");
        let Some(original) = if_found(File::open(&hidden)).map_err(cannot("read", &hidden))? else { return Ok(sealed) };
        let draft = hidden.with_extension(format!("copy-{:08x}", rand::random::<u32>()));
        let copied = File::create_new(&draft).and_then(|mut copy| io::copy(&mut original.take(part.length), &mut copy));
        let copied = copied.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(cannot("write", &draft))?;
        if copied < part.length {
            bail!(State, "{} has {copied} bytes, but the checkpoint says {}", hidden.display(), part.length)
        }
        sync(&draft)?;
        rename(&draft, &sealed)?;
        sync(&self.root.join(&part.folder))?;
        remove(&hidden)?;
        Ok(sealed)
    }

    fn sync_folders<'a>(&self, parts: impl Iterator<Item = &'a Part>) -> Result<()> {
        let folders: BTreeSet<_> = parts.map(|part| self.root.join(&part.folder)).collect();
        folders.iter().filter(|folder| folder.exists()).try_for_each(|folder| sync(folder))
    }
}

impl Committer for FileCommitter {
    fn recover(&mut self, checkpoint: u64, parts: &[Bytes]) -> Result<()> {
        self.survey(checkpoint)?;
        let parts = load(parts)?;
        for part in &parts {
            let hidden = if part.is_finished { part.hidden_path(&self.root) } else { self.seal(part)? };
            let visible = part.visible_path(&self.root, &self.job, checkpoint);
            if !rename(&hidden, &visible)? && !visible.exists() {
                let visible = visible.display();
                tracing::warn!("{visible} is gone; its rows are lost unless it was committed and then moved away");
            }
        }
        self.sync_folders(parts.iter())
    }

    fn commit(&mut self, checkpoint: u64, parts: &[Bytes]) -> Result<()> {
        let parts = load(parts)?;
        let finished = || parts.iter().filter(|part| part.is_finished);
        for part in finished() {
            let hidden = part.hidden_path(&self.root);
            if !rename(&hidden, &part.visible_path(&self.root, &self.job, checkpoint))? {
                bail!(State, "{} is gone: it was deleted, or another process has taken over the job", hidden.display())
            }
        }
        self.sync_folders(finished())?;
        std::mem::take(&mut self.leftovers).iter().try_for_each(|path| remove(path))
    }
}

fn load(parts: &[Bytes]) -> Result<Vec<Part>> {
    parts.iter().map(|part| Part::load(part)).collect()
}

/// Returns whether the file was there.
fn rename(from: &Path, to: &Path) -> Result<bool> {
    Ok(if_found(fs::rename(from, to)).map_err(cannot("rename", from))?.is_some())
}

fn remove(path: &Path) -> Result<()> {
    if_found(fs::remove_file(path)).map(drop).map_err(cannot("remove", path))
}
