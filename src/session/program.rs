//! SQL as part of a job that a program describes.

use arrow::datatypes::SchemaRef;
use futures::FutureExt;

use super::Session;
use super::submit::write_all;
use crate::error::{Result, bail, error};
use crate::function::UserFunction;
use crate::runtime::NodeId;
use crate::sql::catalog::{Definition, Entry};
use crate::sql::lower::{Config, Lowering};
use crate::sql::parse::{Located, Name, Statement, parse_script};
use crate::sql::plan::StreamScan;
use crate::sql::translate::{Selection, Write};
use crate::stream::Environment;

/// A query, or some INSERTs, that are planned and wait to be lowered.
pub struct Planned {
    config: Config,
    pub query: Option<Selection>,
    writes: Vec<Write>,
    dead_letters: Vec<Write>,
}

impl Planned {
    /// `streams` has the nodes of each stream of the program. Returns those of the query.
    pub fn lower(&self, job: &mut Environment, streams: &[Vec<NodeId>], checkpointed: bool) -> Result<Vec<NodeId>> {
        let queries = self.query.iter().chain(self.writes.iter().map(|write| &write.rows));
        let mut lowering = Lowering::new(self.config.clone(), queries);
        lowering.streams = streams.to_vec();
        std::mem::swap(job, &mut lowering.environment);
        let nodes = self.query.as_ref().map_or(Ok(Vec::new()), |query| lowering.nodes_of(query))?;
        write_all(&mut lowering, &self.writes, checkpointed)?;
        write_all(&mut lowering, &self.dead_letters, checkpointed)?;
        *job = lowering.environment;
        Ok(nodes)
    }
}

impl Session {
    pub(crate) fn parallelism(&self) -> usize {
        self.settings.plan.parallelism
    }

    pub(crate) fn add_function(&mut self, function: UserFunction) -> Result<()> {
        self.catalog_mut().add_function(function)
    }

    pub(crate) fn add_stream(&mut self, scan: StreamScan, schema: SchemaRef) -> Result<()> {
        if let Some(path) = self.free_path(&Name { qualifiers: Vec::new(), object: scan.name.clone() }, false)? {
            self.catalog_mut().insert(Entry { path, schema, definition: Definition::Stream(scan) });
        }
        Ok(())
    }

    /// Runs the statements that start no job, and plans the INSERTs, if there are any.
    pub(crate) fn declare(&mut self, sql: &str) -> Result<Vec<Planned>> {
        let mut planned = Vec::new();
        for Located { statement, source } in parse_script(sql)? {
            let placed = |error| source.locate(error);
            let inserts = match statement {
                Statement::Insert(inserts) => inserts,
                Statement::CreateTable(table) => Vec::from_iter(self.define_table(*table).map_err(placed)?),
                Statement::Query(_)
                | Statement::StopJob { .. }
                | Statement::Explain { .. }
                | Statement::Show { .. }
                | Statement::ShowCreateTable(_)
                | Statement::Describe(_)
                | Statement::Set(None) => {
                    return Err(placed(error!(
                        Invalid,
                        "a statement with rows needs Environment::query, or a Session"
                    )));
                }
                statement => {
                    self.run(Located { statement, source }).now_or_never().expect("only jobs are waited for")?;
                    continue;
                }
            };
            let mut translator = self.translator();
            let writes =
                inserts.iter().map(|insert| translator.insert(insert)).collect::<Result<Vec<_>>>().map_err(placed)?;
            let (config, dead_letters) = (self.settings.plan.clone(), translator.take_dead_letters());
            planned.extend((!writes.is_empty()).then_some(Planned { config, query: None, writes, dead_letters }));
        }
        Ok(planned)
    }

    pub(crate) fn plan_selection(&self, sql: &str) -> Result<Planned> {
        let [Located { statement: Statement::Query(query), source }] = &parse_script(sql)?[..] else {
            bail!(Invalid, "the SQL must be one query");
        };
        let mut translator = self.translator();
        let (config, query) =
            (self.settings.plan.clone(), Some(translator.select(query).map_err(|error| source.locate(error))?));
        Ok(Planned { config, query, writes: Vec::new(), dead_letters: translator.take_dead_letters() })
    }
}
