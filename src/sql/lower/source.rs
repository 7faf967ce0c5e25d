//! Sources. A table is read once, for all that a job needs of it.

use std::sync::Arc;

use arrow::compute::concat;

use super::flow::{Flow, Slot, by_position, digest, identity, origin};
use super::{Lowering, keeps};
use crate::connector::{Constant, Scan};
use crate::data::{Batch, Spell, types};
use crate::error::{Result, bail};
use crate::function::Expr;
use crate::operator::rank::KeepLast;
use crate::runtime::EventTime;
use crate::sql::plan::{Column, Needs, StreamScan, TableScan};
use crate::state::checkpoint::StateIdentity;
use crate::stream::{Step, Stream, step};

#[derive(Default)]
pub struct SharedScan {
    /// By position among the scan's columns.
    needs: Needs,
    /// For each use of the table, the conditions that its rows must meet, over such positions.
    filters: Vec<Vec<Expr>>,
    /// Its slots' ids are such positions too.
    flow: Option<Flow>,
}

impl Lowering {
    /// Whether a table's changes are only right once they have been compared with the row that they replace.
    fn needs_normalizing(&self, scan: &TableScan) -> bool {
        scan.connector.is_upsert() || (self.config.changelogs_repeat && scan.updating && !scan.primary_key.is_empty())
    }

    pub(super) fn survey_scan(&mut self, scan: &TableScan, columns: &[Column], needs: &Needs, conditions: &[Expr]) {
        let mut needs = needs.clone();
        // With no use for the event time, there is none for watermarks.
        if let Some((time, watermark)) =
            scan.event_time.as_ref().filter(|_| needs.contains(columns[columns.len() - 1].id))
        {
            needs.add_exprs([time, watermark]);
        }
        let mut conditions = conditions.to_vec();
        if self.needs_normalizing(scan) {
            needs.add_columns(scan.primary_key.iter().copied());
            // A row that is not wanted may still replace one that is.
            conditions.clear();
        }
        let position = |id| columns.iter().position(|column| column.id == id).expect("a filter reads its input");
        conditions.iter_mut().for_each(|condition| condition.renumber(&position));
        let shared = self.scans.entry(scan.identity.clone()).or_default();
        shared.needs.absorb(&needs, columns, 0..);
        shared.filters.push(conditions);
    }

    pub(super) fn scan(&mut self, scan: &TableScan, columns: &[Column], needs: &Needs) -> Result<Flow> {
        let mut shared = self.scans.remove(&scan.identity).expect("all scans have been surveyed");
        let flow = shared.flow.take().map_or_else(|| self.source(scan, columns, &shared), Ok);
        let mut flow = flow.map_err(|error| error.at(format_args!("table '{}'", scan.name)))?;
        self.scans.insert(scan.identity.clone(), SharedScan { flow: Some(flow.clone()), ..shared });
        if self.needs_normalizing(scan) && !self.keeps_versions {
            flow = self.normalize(scan, columns, &flow);
        }
        flow.slots.iter_mut().for_each(|slot| slot.id = columns[slot.id].id);
        flow.keep(needs);
        Ok(flow)
    }

    fn source(&mut self, scan: &TableScan, columns: &[Column], shared: &SharedScan) -> Result<Flow> {
        let needs = &shared.needs;
        let pruned = |(id, column): (usize, &Column)| {
            let by_position = Column { id, ..column.clone() };
            Some(Column { data_type: needs.pruned_type(&by_position)?, ..by_position })
        };
        let read: Vec<_> = columns.iter().enumerate().filter_map(pruned).collect();
        let (physical, stored) = (scan.physical.fields().len(), scan.physical.fields().len() + scan.metadata.len());
        let schema_below = |end| {
            types::schema(
                read.iter().filter(|column| column.id < end).map(|column| (&column.name, column.data_type.clone())),
            )
        };
        let metadata =
            read.iter().filter(|column| (physical..stored).contains(&column.id)).map(|column| column.name.clone());
        let source = scan.connector.filtered_source(
            &Scan { columns: schema_below(physical), metadata: metadata.collect() },
            &shared.filters,
        )?;
        let location = source.location();
        let slot = |column: &Column| Slot {
            id: columns[column.id].id,
            name: column.name.clone(),
            lineage: column.name.clone(),
            value: column.expr(),
        };
        let slots: Vec<_> = read.iter().map(slot).collect();
        let event_time =
            scan.event_time.as_ref().filter(|_| needs.contains(stored)).map(|(time, watermark)| EventTime {
                name: columns[stored].name.clone(),
                time: by_position(time, slots.iter()),
                watermark: by_position(watermark, slots.iter()),
                per_row: self.reads_watermarks,
                has_tombstones: scan.connector.is_upsert(),
            });
        let names: Vec<_> = read.iter().map(|column| column.name.clone()).collect();
        let origins = read.iter().map(|column| match &event_time {
            Some(event_time) if column.id == stored => {
                origin(column, &format!("{location} time {}", event_time.time.display(&names)))
            }
            _ if column.id < physical => origin(column, &format!("{location} column {}", column.name)),
            _ => origin(column, &format!("{location} metadata {}", column.name)),
        });
        let (origins, history): (Vec<_>, _) = (origins.collect(), digest(&location));
        let identity = StateIdentity {
            name: format!("table '{}'", scan.name),
            meaning: history.clone(),
            variant: digest(&scan.identity),
        };
        Ok(Flow::new(
            self.environment.source(identity, source, event_time, schema_below(usize::MAX), true),
            origins,
            history,
        ))
    }

    /// Turns upserts into a changelog that takes each old row back.
    fn normalize(&mut self, scan: &TableScan, columns: &[Column], flow: &Flow) -> Flow {
        let is_key = |slot: &Slot| scan.primary_key.contains(&columns[slot.id].id);
        let keys: Vec<_> = (0..flow.slots.len()).filter(|&position| is_key(&flow.slots[position])).collect();
        let spec =
            KeepLast { input: Arc::clone(&flow.stream.schema), keys: keys.clone(), time: None, every_version: false };
        let identity = identity(
            format!("the current rows of '{}'", scan.name),
            &format!("upserts {} {}", keys.spelt(), flow.layout()),
            &[flow],
        );
        let step = Step {
            time_to_live: vec![self.time_to_live(None)],
            keeps: Some(keeps::CURRENT_ROWS),
            keyed_by: vec![keys.clone()],
            ..step!(identity, spec)
        };
        self.keyed(step, flow, keys, flow.origins())
    }

    pub(super) fn dead_letters(&mut self, scan: &str, columns: &[Column]) -> Result<Flow> {
        let Some(source) = self.scans.get(scan).and_then(|shared| shared.flow.as_ref()) else {
            bail!(Internal, "dead letters were planned for a table that the job does not read");
        };
        let history = digest(&format!("{} dead letters", source.history));
        let origins = columns.iter().map(|column| origin(column, &format!("{history} {}", column.name)));
        Ok(Flow::new(self.environment.dead_letters(&source.stream), origins, history.clone()))
    }

    pub(super) fn stream(&self, scan: &StreamScan, columns: &[Column]) -> Flow {
        let schema = types::schema(columns.iter().map(|column| (&column.name, column.data_type.clone())));
        let history = digest(&format!("stream {}", scan.name));
        let origins = columns.iter().map(|column| origin(column, &format!("{history} {}", column.name)));
        Flow::new(Stream::of(self.streams[scan.stream].clone(), schema), origins, history.clone())
    }

    pub(super) fn values(&mut self, rows: &[Vec<Expr>], columns: &[Column]) -> Result<Flow> {
        let one_row = Batch::new(&Arc::new(arrow::datatypes::Schema::empty()), Vec::new(), 1)?;
        let column = |position: usize| {
            let values = rows.iter().map(|row| row[position].evaluate(&one_row)).collect::<Result<Vec<_>>>()?;
            Ok(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        };
        let schema = types::schema(columns.iter().map(|column| (&column.name, column.data_type.clone())));
        let batch = Batch::new(&schema, (0..columns.len()).map(column).collect::<Result<_>>()?, rows.len())?;
        let history = digest(&rows.iter().flatten().map(|value| value.display(&[]) + ",").collect::<String>());
        let identity = StateIdentity { name: "VALUES".into(), meaning: history.clone(), variant: String::new() };
        let source = Arc::new(Constant { location: format!("values:{history}"), batch });
        let origins =
            columns.iter().enumerate().map(|(position, column)| origin(column, &format!("{history} {position}")));
        Ok(Flow::new(self.environment.source(identity, source, None, schema, false), origins, history.clone()))
    }
}
