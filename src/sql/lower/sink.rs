//! Sinks.

use std::sync::Arc;

use super::flow::{digest, identity};
use super::{Lowering, keeps};
use crate::connector::Sink;
use crate::data::Spell;
use crate::error::{Result, bail};
use crate::function;
use crate::operator::calc::RequireValues;
use crate::operator::rank::TopN;
use crate::sql::translate::{Selection, Write};
use crate::state::checkpoint::StateIdentity;
use crate::stream::{Distribution, step};

impl Lowering {
    /// Sends a query's rows to whoever asked for them.
    pub fn deliver(&mut self, query: &Selection, sink: Arc<dyn Sink>) -> Result<()> {
        let flow = self.select(query)?;
        let name = if query.plan.is_updating() { "the result, as a changelog" } else { "the result" };
        self.environment.sink(
            StateIdentity { name: name.into(), ..StateIdentity::default() },
            sink,
            &flow.stream,
            if self.config.gathers_results { Distribution::Keyed(Vec::new()) } else { Distribution::Any },
        );
        Ok(())
    }

    pub fn write(&mut self, write: &Write, sink: Arc<dyn Sink>) -> Result<()> {
        let (Write { table, rows, primary_key, .. }, name) = (write, format!("table '{}'", write.table));
        if let Some(cause) = rows.plan.updated_by.as_ref().filter(|_| !sink.accepts_updates()) {
            bail!(Invalid, "table '{table}' takes only inserts, but {cause} updates its rows");
        }
        let mut flow = self.select(rows)?;
        if self.config.drops_null_rows {
            let is_there = |&column: &usize| {
                function::call("IS NOT NULL", vec![flow.slots[column].value.clone()], &self.config.env)
            };
            flow.conditions = write.not_null.iter().map(is_there).collect::<Result<_>>()?;
            flow = self.finish(flow)?;
        } else if !write.not_null.is_empty() {
            let spec = RequireValues { input: Arc::clone(&flow.stream.schema), columns: write.not_null.clone() };
            let step = step!(
                StateIdentity { name: format!("the NOT NULL check of {name}"), ..StateIdentity::default() },
                spec
            );
            flow.stream = self.environment.apply(step, &[(&flow.stream, Distribution::Any)]);
        }
        let by_key = !primary_key.is_empty()
            && (rows.plan.is_updating() || write.connector.is_upsert() || sink.replaces_by_key());
        let is_in_key = |id: &usize| primary_key.iter().any(|&column| rows.columns[column].id == *id);
        if by_key
            && rows.plan.is_updating()
            && !rows.plan.unique_key.as_ref().is_some_and(|key| key.iter().all(is_in_key))
        {
            let identity = identity(
                format!("the latest row of each key of {name}"),
                &format!("sink {} {}", primary_key.spelt(), flow.layout()),
                &[&flow],
            );
            let mut step = step!(identity, TopN::materialize(Arc::clone(&flow.stream.schema), primary_key.clone()));
            (step.time_to_live, step.keyed_by) = (vec![self.time_to_live(None)], vec![primary_key.clone()]);
            step.keeps = Some(keeps::SINK_ROWS);
            flow = self.keyed(step, &flow, primary_key.clone(), flow.origins());
        }
        let identity =
            StateIdentity { name, meaning: digest(&sink.location().unwrap_or_default()), variant: flow.history };
        let distribution = if by_key { Distribution::Keyed(primary_key.clone()) } else { Distribution::Any };
        self.environment.sink(identity, sink, &flow.stream, distribution);
        Ok(())
    }
}
