//! One job's folder, as the process that owns it sees it.

use super::data_file::{Chunk, DataFile};
use super::{Folder, Manifest, Segment};
use crate::error::{Error, Result, error};

const GENERATIONS: &str = "generations";
const CHECKPOINTS: &str = "checkpoints";
/// Data is written once this much has gathered, so that a large snapshot is never whole in memory.
pub const DATA_FILE_BYTES: usize = 32 << 20;

/// The right to write a job's checkpoints. It lasts until another start claims the next generation.
pub struct JobState {
    folder: Folder,
    generation: u64,
    /// What the names of its files start with.
    prefix: String,
    /// The number of the next file.
    next_file: u64,
    unwritten: Option<DataFile>,
}

impl JobState {
    /// Takes the job over from whichever process had it.
    pub fn claim(folder: Folder) -> Result<Self> {
        let latest = folder.files(GENERATIONS)?.iter().filter_map(|name| name.parse().ok()).max();
        Self::claim_after(folder, latest.unwrap_or(0))
    }

    /// Claims the job anew for a restart, unless another process has taken it over.
    pub fn renew(&mut self) -> Result<()> {
        *self = Self::claim_after(self.folder.clone(), self.generation)?;
        Ok(())
    }

    fn claim_after(folder: Folder, latest: u64) -> Result<Self> {
        if !folder.create(&generation_file(latest + 1))? {
            return Err(taken_over(&folder));
        }
        Ok(Self::new(folder, latest + 1, ""))
    }

    /// For a process that only adds data to the checkpoints of the generation's owner. Its files sort before the
    /// owner's second, so each clean-up takes those that are not needed. None is written during a clean-up.
    pub fn assisting(folder: Folder, generation: u64, process: usize) -> Self {
        Self::new(folder, generation, &format!("{:010}-{process}-", 0))
    }

    fn new(folder: Folder, generation: u64, writer: &str) -> Self {
        let prefix = format!("{CHECKPOINTS}/{generation:010}-{writer}");
        Self { folder, generation, prefix, next_file: 0, unwritten: None }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Fails if another process has taken the job over.
    pub fn check_ownership(&self) -> Result<()> {
        if self.folder.exists(&generation_file(self.generation + 1))? { Err(taken_over(&self.folder)) } else { Ok(()) }
    }

    /// The newest checkpoint in a job's folder.
    pub fn latest(folder: &Folder) -> Result<Option<Manifest>> {
        let newest = || folder.files(CHECKPOINTS).map(|names| names.into_iter().rfind(|name| name.ends_with(".json")));
        while let Some(name) = newest()? {
            let read = Manifest::read(folder, &format!("{CHECKPOINTS}/{name}"));
            // A running job may have replaced the manifest since it was listed.
            if read.is_ok() || newest()? == Some(name) {
                return read.map(Some);
            }
        }
        Ok(None)
    }

    fn file_name(&self, extension: &str) -> String {
        format!("{}{:010}.{extension}", self.prefix, self.next_file)
    }

    /// Adds data to the checkpoint that is being taken.
    pub fn append(&mut self, data: impl Into<Chunk>) -> Result<Segment> {
        let Chunk { bytes, checksum } = data.into();
        let (file, unwritten) = (self.file_name("data"), self.unwritten.get_or_insert_default());
        let segment = Segment { file, length: bytes.len() as u64, offset: unwritten.add(bytes) as u64, checksum };
        if unwritten.length() >= DATA_FILE_BYTES {
            self.flush()?;
        }
        Ok(segment)
    }

    /// Makes all that was appended durable.
    pub fn flush(&mut self) -> Result<()> {
        if let Some(data) = self.unwritten.take() {
            self.folder.write_data(&self.file_name("data"), data)?;
            self.next_file += 1;
        }
        Ok(())
    }

    /// Makes a checkpoint real. If this succeeds, every later start sees it or a later one.
    pub fn publish(&mut self, manifest: &Manifest) -> Result<()> {
        self.flush()?;
        crate::fault::crash_point("before_manifest");
        self.check_ownership()?;
        manifest.write(&self.folder, &self.file_name("json"))?;
        self.next_file += 1;
        self.check_ownership()
    }

    /// Deletes what came before the manifest that was just published, unless it refers to it.
    pub fn clean_up(&self, manifest: &Manifest) -> Result<()> {
        self.check_ownership()?;
        let published = format!("{:010}-{:010}", self.generation, self.next_file - 1);
        let needed = manifest.files();
        let earlier = self.folder.files(CHECKPOINTS)?.into_iter().filter(|name| *name < published);
        let files = earlier.map(|name| format!("{CHECKPOINTS}/{name}"));
        files.filter(|file| !needed.contains(file.as_str())).try_for_each(|file| self.folder.delete(&file))
    }
}

fn generation_file(generation: u64) -> String {
    format!("{GENERATIONS}/{generation:010}")
}

fn taken_over(folder: &Folder) -> Error {
    error!(State, "another process has taken over the job in {folder}, so this one stops")
}
