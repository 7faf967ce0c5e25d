//! Tables whose columns come from their data.
//!
//! A later sample may give other columns, which a job's saved state would not fit. So the state folder keeps
//! the columns with which a job has started, and they are used again for as long as that job is unfinished.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{Catalog, Definition, Entry};
use crate::connector::{self, Sampling};
use crate::data::types;
use crate::error::{Result, error};
use crate::sql::parse::{ColumnDefinition, CreateTable, Name, parse_type};
use crate::state::checkpoint::{Folder, StateDir, Status};

#[derive(Clone, Debug)]
pub struct Inference {
    /// How many records a sample has.
    pub rows: usize,
    /// Only files on this machine may be read.
    pub is_offline: bool,
    /// The state folder of the jobs that the statement may resume.
    pub state_dir: Option<PathBuf>,
    /// Counts the statements. Within one, equal tables are sampled once.
    pub statement: u64,
    /// Whether the statement only reads, so that no job will resume with its columns.
    pub is_query: bool,
    made: Arc<Mutex<Made>>,
}

/// By `is_query` and the name of its file in a state folder, with the statement that last used it.
type Made = BTreeMap<(bool, String), (u64, Inferred)>;

/// What a definition lacked. It is part of the state folder's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Inferred {
    location: String,
    /// Names and types.
    columns: Vec<(String, String)>,
    partition_keys: Vec<String>,
    options: Vec<(String, String)>,
}

impl Default for Inference {
    fn default() -> Self {
        Self {
            rows: Self::DEFAULT_ROWS,
            is_offline: false,
            state_dir: None,
            statement: 0,
            is_query: false,
            made: Arc::default(),
        }
    }
}

impl Inference {
    pub const DEFAULT_ROWS: usize = 20_000;

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the columns that were inferred for the sources at these locations.
    pub fn save(&self, state_dir: &Path, locations: &[String]) -> Result<()> {
        for ((is_query, name), (_, inferred)) in self.made().iter() {
            if *is_query || !locations.contains(&inferred.location) {
                continue;
            }
            let json = serde_json::to_vec_pretty(inferred).expect("it has only text");
            Folder::at(state_dir)?.write(name, vec![json.into()])?;
        }
        Ok(())
    }

    fn recall(&self, name: &str) -> Result<Option<Inferred>> {
        let Some(state_dir) = &self.state_dir else { return Ok(None) };
        let folder = Folder::at(state_dir)?;
        if !folder.exists(name)? {
            return Ok(None);
        }
        let inferred: Inferred = serde_json::from_slice(&folder.read(name)?)
            .map_err(|cause| error!(State, "{folder}/{name} is damaged: {cause}"))?;
        let reader = StateDir::at(state_dir)?.jobs()?.into_iter().find(|(_, manifest)| {
            manifest
                .as_ref()
                .is_ok_and(|last| last.status != Status::Closed && last.job.sources.contains(&inferred.location))
        });
        Ok(reader.map(|(id, _)| {
            tracing::info!("{} keeps the columns with which the unfinished job {id} has started", inferred.location);
            inferred
        }))
    }
}

impl Catalog {
    /// Gives a definition that has no physical column those of its data. Returns whether it has done so.
    pub fn infer_columns(&self, table: &mut CreateTable) -> Result<bool> {
        if !table.physical_columns().fields().is_empty() {
            return Ok(false);
        }
        let Some(Inferred { columns, partition_keys, options, .. }) = self.inferred(table)? else { return Ok(false) };
        let columns = columns.into_iter().map(|(name, text)| Ok(ColumnDefinition::physical(name, parse_type(&text)?)));
        table.columns.splice(..0, columns.collect::<Result<Vec<_>>>()?);
        if table.partition_keys.is_empty() {
            table.partition_keys = partition_keys;
        }
        for (key, value) in options {
            if table.options.iter().all(|(own, _)| *own != key) {
                table.options.push((key, value));
            }
        }
        Ok(true)
    }

    fn inferred(&self, table: &CreateTable) -> Result<Option<Inferred>> {
        let (inference, options) = (&self.inference, self.options(&table.options)?);
        let CreateTable { primary_key, partition_keys, .. } = table;
        let Inference { rows, is_offline, statement, .. } = *inference;
        let question = format!("{} {rows} {primary_key:?} {partition_keys:?}", options.shown());
        let key = (inference.is_query, format!("columns-{:032x}.json", xxh3_128(question.as_bytes())));
        let known = inference.made().get(&key).filter(|(when, _)| *when == statement).map(|(_, known)| known.clone());
        let inferred = match known.map_or_else(|| inference.recall(&key.1), |known| Ok(Some(known)))? {
            Some(inferred) => inferred,
            None => match connector::sample(&options, &Sampling { rows, is_offline, primary_key, partition_keys }) {
                // It is only there for LIKE.
                Err(_) if options.is_incomplete() && table.watermark.is_none() => return Ok(None),
                Err(error) => return Err(error),
                Ok(None) => return Ok(None),
                Ok(Some(sampled)) => Inferred {
                    columns: sampled.columns.iter().map(|f| (f.name().clone(), types::name(f.data_type()))).collect(),
                    location: sampled.location,
                    partition_keys: sampled.partition_keys,
                    options: sampled.options,
                },
            },
        };
        inference.made().insert(key, (statement, inferred.clone()));
        Ok(Some(inferred))
    }

    /// The table that `FROM 'path'` stands for.
    pub fn file_table(&self, path: &str, hint: Vec<(String, String)>, database: &str) -> Result<Entry> {
        let options = [("connector", "filesystem"), ("path", path)].map(|(key, value)| (key.into(), value.into()));
        let name = Name { qualifiers: Vec::new(), object: path.to_owned() };
        let mut table =
            CreateTable { name, options: options.into_iter().chain(hint).collect(), ..CreateTable::default() };
        self.infer_columns(&mut table)?;
        let (path, schema) = ((database.to_owned(), path.to_owned()), table.physical_columns());
        Ok(Entry { path, schema, definition: Definition::Table(Box::new(table)), origin: None })
    }
}
