//! Gives finished files their visible names, marks complete partitions, and clears up after earlier processes.
//!
//! Every step can be repeated, by this process or by another, with the same result.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::part::{Entry, Part, VISIBLE, hidden_prefix, number_after, visible_prefix};
use super::success::Progress;
use crate::connector::filesystem::Table;
use crate::connector::filesystem::store::{Listed, base_name, cannot};
use crate::connector::{Committer, JobIdentity};
use crate::error::{Result, bail};

pub struct FileCommitter {
    table: Arc<Table>,
    job: JobIdentity,
    /// The hidden files of earlier starts. They stay until the first commit, because another INSERT of
    /// this job may write to the same folder and have yet to recover its own.
    leftovers: Vec<String>,
    /// The partitions that wait for their success file, and since when.
    unmarked: BTreeMap<String, Instant>,
}

impl FileCommitter {
    pub(super) fn new(table: Arc<Table>, job: &JobIdentity) -> Self {
        Self { table, job: job.clone(), leftovers: Vec::new(), unmarked: BTreeMap::new() }
    }

    /// Notes what earlier starts have left undone, and refuses to go back behind output that is visible.
    fn survey(&mut self, checkpoint: u64) -> Result<()> {
        let (hidden, visible) = (hidden_prefix(&self.job), visible_prefix(&self.job));
        let success_file = self.table.sink.success.as_ref().map(|success| success.file_name.as_str());
        let (mut written, mut marked) = (BTreeSet::new(), BTreeSet::new());
        let files = self.table.store.list(&|_, _| true)?;
        for Listed { name, .. } in &files {
            let (folder, base) = name.split_at(name.len() - base_name(name).len());
            if let Some(later) = number_after(&visible, base).filter(|&committed| committed > checkpoint) {
                let file = self.table.store.show(name);
                bail!(
                    State,
                    "{file} is from checkpoint {later}, so going on from checkpoint {checkpoint} would repeat rows"
                )
            }
            if number_after(&hidden, base).is_some_and(|generation| generation < self.job.generation) {
                self.leftovers.push(name.clone());
            }
            written.extend((base.starts_with(VISIBLE) && success_file.is_some()).then_some(folder));
            marked.extend((Some(base) == success_file).then_some(folder));
        }
        self.unmarked.extend(written.difference(&marked).map(|&folder| (folder.into(), Instant::now())));
        Ok(())
    }

    /// Replaces an unfinished file with a copy of what the checkpoint covers, and returns the name of that.
    /// Cutting the file itself would not do: a paused process may wake and append to it.
    fn seal(&self, part: &Part) -> Result<String> {
        let (store, hidden) = (&self.table.store, &part.hidden_name);
        let (sealed, draft) = (format!("{hidden}.sealed"), format!("{hidden}.{:08x}", rand::random::<u32>()));
        let (Some(draft_path), true) = (store.local_path(&draft), store.exists(hidden)?) else { return Ok(sealed) };
        let mut covered = store.open(hidden, part.length)?.take(part.length);
        let copied = File::create_new(&draft_path).and_then(|mut copy| io::copy(&mut covered, &mut copy));
        let copied = copied.inspect_err(|_| drop(store.remove(&draft))).map_err(cannot("write", &draft_path))?;
        if copied < part.length {
            bail!(State, "{} has {copied} bytes, but the checkpoint says {}", store.show(hidden), part.length)
        }
        store.sync(&draft)?;
        store.rename(&draft, &sealed)?;
        store.sync(&part.folder)?;
        store.remove(hidden)?;
        Ok(sealed)
    }

    fn sync_folders<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Result<()> {
        let folders: BTreeSet<_> = parts.into_iter().map(|part| &part.folder).collect();
        folders.into_iter().try_for_each(|folder| self.table.store.sync(folder))
    }

    /// Gives a success file to each partition that is due and has no unfinished file.
    fn mark_partitions(&mut self, parts: &[Part], progress: &[Progress]) -> Result<()> {
        let Some(success) = &self.table.sink.success else { return Ok(()) };
        for part in parts {
            self.unmarked.entry(part.folder.clone()).or_insert_with(|| {
                success.warn_if_timeless(&part.folder);
                Instant::now()
            });
        }
        let busy: BTreeSet<_> = parts.iter().filter(|part| !part.is_finished).map(|part| &part.folder).collect();
        let watermark = Progress::combine(progress);
        let is_due =
            |folder: &String, begun: &mut Instant| !busy.contains(folder) && success.is_due(folder, *begun, watermark);
        let mut due = self.unmarked.extract_if(.., is_due);
        due.try_for_each(|(folder, _)| self.table.store.put(&(folder + &success.file_name), Bytes::new()))
    }
}

impl Committer for FileCommitter {
    fn recover(&mut self, checkpoint: u64, entries: &[Bytes]) -> Result<()> {
        self.survey(checkpoint)?;
        let (store, (parts, progress)) = (&self.table.store, Entry::load_all(entries)?);
        let mut present = Vec::new();
        for part in parts {
            let hidden = if part.is_finished { part.hidden_name.clone() } else { self.seal(&part)? };
            let visible = part.visible_name(&self.job, checkpoint);
            if store.rename(&hidden, &visible)? || store.exists(&visible)? {
                present.push(Part { is_finished: true, ..part });
            } else {
                tracing::warn!(
                    "{} is gone; its rows are lost unless it was committed and then moved",
                    store.show(&visible)
                );
            }
        }
        self.sync_folders(&present)?;
        self.mark_partitions(&present, &progress)
    }

    fn commit(&mut self, checkpoint: u64, entries: &[Bytes]) -> Result<()> {
        let (store, (parts, progress)) = (&self.table.store, Entry::load_all(entries)?);
        let finished = || parts.iter().filter(|part| part.is_finished);
        for part in finished() {
            if !store.rename(&part.hidden_name, &part.visible_name(&self.job, checkpoint))? {
                let hidden = store.show(&part.hidden_name);
                bail!(State, "{hidden} is gone: it was deleted, or another process has taken over the job")
            }
        }
        self.sync_folders(finished())?;
        std::mem::take(&mut self.leftovers).iter().try_for_each(|name| store.remove(name))?;
        self.mark_partitions(&parts, &progress)
    }
}
