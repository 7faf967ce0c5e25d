//! Tables whose columns come from their data.
//!
//! A later sample may give other columns, which a job's saved state would not fit. So the state folder keeps
//! the columns with which a job has started, and they are used again for as long as that job is unfinished.
//!
//! A table is defined before its job is known, and `--fresh` can give two jobs different columns of one table.
//! So the columns are kept twice: as those of the script, and as the latest for any other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{Catalog, Definition, Entry};
use crate::connector::{self, Sampling};
use crate::data::{Spell, types};
use crate::error::Result;
use crate::options::Options;
use crate::sql::parse::{ColumnDefinition, CreateTable, Located, Name, Statement, parse_type};
use crate::state::checkpoint::{Folder, StateDir, Status, version};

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
    /// Tells the script from others by what it writes to, which most edits leave alone.
    script: Option<String>,
    made: Arc<Mutex<Made>>,
}

/// By `is_query` and the names of its files in a state folder, with the statement that last used it.
type Made = BTreeMap<(bool, Vec<String>), (u64, Inferred)>;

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
            script: None,
            made: Arc::default(),
        }
    }
}

impl Inference {
    pub const DEFAULT_ROWS: usize = 20_000;

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_script(&mut self, statements: &[Located]) {
        let statements = || statements.iter().map(|located| &located.statement);
        let targets = statements().flat_map(|statement| match statement {
            Statement::Insert(inserts) => inserts.iter().map(|insert| &insert.table.object).collect(),
            Statement::CreateTable(table) if table.query.is_some() => vec![&table.name.object],
            _ => Vec::new(),
        });
        let targets: BTreeSet<_> = targets.collect();
        let details = statements().filter_map(|statement| match statement {
            Statement::Set(Some((key, name))) if key == "pipeline.name" => Some(name.clone()),
            Statement::CreateTable(table) if targets.contains(&table.name.object) => {
                Some(Options::from_iter(table.options.clone()).shown().spelt())
            }
            _ => None,
        });
        let marks: Vec<_> = targets.iter().copied().cloned().chain(details).collect();
        self.script = (!targets.is_empty()).then(|| format!("{:016x}", xxh3_64(marks.join("\n").as_bytes())));
    }

    /// The files that keep the answer to a question, the script's own first.
    fn file_names(&self, question: &str) -> Vec<String> {
        let stem = format!("columns-{:032x}", xxh3_128(question.as_bytes()));
        self.script.iter().map(|script| format!("{stem}-{script}.json")).chain([format!("{stem}.json")]).collect()
    }

    /// Keeps the columns that were inferred for the sources at these locations.
    pub fn save(&self, state_dir: &Path, locations: &[String]) -> Result<()> {
        let made = self.made();
        let mut read: Vec<_> = made
            .iter()
            .filter(|((is_query, _), (_, inferred))| !is_query && locations.contains(&inferred.location))
            .collect();
        read.sort_by_key(|(_, (statement, _))| *statement);
        for ((_, names), (_, inferred)) in read {
            let folder = Folder::at(state_dir)?;
            names.iter().try_for_each(|name| version::write(&folder, name, inferred))?;
        }
        Ok(())
    }

    fn recall(&self, names: &[String]) -> Result<Option<Inferred>> {
        let Some(state_dir) = &self.state_dir else { return Ok(None) };
        let folder = Folder::at(state_dir)?;
        let found = names.iter().find_map(|name| folder.exists(name).map(|exists| exists.then_some(name)).transpose());
        let Some(name) = found.transpose()? else { return Ok(None) };
        let inferred: Inferred = version::read(&folder, name)?;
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
        let question = format!("{} {rows} {} {}", options.shown().spelt(), primary_key.spelt(), partition_keys.spelt());
        let key = (inference.is_query, inference.file_names(&question));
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
