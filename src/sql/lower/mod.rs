//! Lowers stream plans onto the DataStream layer.

mod aggregate;
mod flow;
mod join;
mod keeps;
mod lookup;
mod order;
mod pattern;
mod sink;
mod source;

use std::collections::HashMap;
use std::time::Duration;

use self::flow::{Flow, digest, identity, origin};
use self::source::SharedScan;
use super::plan::expr::all_of;
use super::plan::{AsOf, Column, ColumnId, Needs, Op, Plan};
use super::translate::Selection;
use crate::data::types;
use crate::error::Result;
use crate::function::{Env, Expr};
use crate::operator::calc::{Calc, reads_watermark};
use crate::operator::unnest::Unnest;
use crate::runtime::NodeId;
use crate::stream::{Distribution, Environment, Stream, step};

/// The settings that decide how a plan runs.
#[derive(Clone, Debug)]
pub struct Config {
    pub env: Env,
    pub parallelism: usize,
    /// Whether a query's rows must meet in the first subtask, as only its process has a reader for them.
    pub gathers_results: bool,
    /// For joins, aggregates and ranks that no window or watermark bounds.
    pub time_to_live: Option<Duration>,
    /// Whether a row with NULL in a sink's NOT NULL column is dropped, rather than an error.
    pub drops_null_rows: bool,
    /// Whether a changelog with a primary key may hold a change twice.
    pub changelogs_repeat: bool,
}

/// Builds one job from the plans of its queries.
pub struct Lowering {
    pub environment: Environment,
    /// The nodes of each of a program's streams.
    pub streams: Vec<Vec<NodeId>>,
    config: Config,
    scans: HashMap<String, SharedScan>,
    reads_watermarks: bool,
    /// The plan in hand is the versioned side of a temporal join.
    keeps_versions: bool,
}

impl Lowering {
    /// It must be given all queries at once, since they share their sources.
    pub fn new<'a>(config: Config, queries: impl IntoIterator<Item = &'a Selection>) -> Self {
        let environment = Environment::new(config.parallelism);
        let mut lowering = Self {
            environment,
            streams: Vec::new(),
            config,
            scans: HashMap::new(),
            reads_watermarks: false,
            keeps_versions: false,
        };
        queries.into_iter().for_each(|query| lowering.survey(&query.plan, &query.needs(), &[]));
        lowering
    }

    /// `conditions` are those of a filter just above the plan.
    fn survey(&mut self, plan: &Plan, needs: &Needs, conditions: &[Expr]) {
        match &plan.op {
            Op::Scan(scan) => self.survey_scan(scan, &plan.added, needs, conditions),
            Op::Compute(exprs) | Op::Filter(exprs) => self.reads_watermarks |= exprs.iter().any(reads_watermark),
            _ => {}
        }
        let input_needs = plan.input_needs(needs);
        let conditions = if let Op::Filter(own) = &plan.op { &own[..] } else { &[] };
        // The table of a lookup join is not read as a stream.
        let is_lookup = matches!(&plan.op, Op::Join(joining) if joining.as_of == Some(AsOf::Now));
        let streams = &plan.inputs[..plan.inputs.len() - usize::from(is_lookup)];
        for input in streams {
            let of_branch = matches!(plan.op, Op::Union(_)).then(|| input_needs.of(input));
            self.survey(input, of_branch.as_ref().unwrap_or(&input_needs), conditions);
        }
    }

    /// The nodes from which a program can read a query's rows.
    pub fn nodes_of(&mut self, query: &Selection) -> Result<Vec<NodeId>> {
        Ok(self.select(query)?.stream.into_nodes())
    }

    /// A query's rows, with exactly its columns.
    fn select(&mut self, query: &Selection) -> Result<Flow> {
        let flow = self.lower(&query.plan, &query.needs())?;
        self.arrange(flow, query.columns.iter().map(|column| (column.id, column)))
    }

    fn lower(&mut self, plan: &Plan, needs: &Needs) -> Result<Flow> {
        let flow = self.lower_step(plan, needs)?;
        self.environment.characterize(&flow.stream, plan.is_updating(), plan.bounded);
        Ok(flow)
    }

    fn lower_step(&mut self, plan: &Plan, needs: &Needs) -> Result<Flow> {
        let input_needs = plan.input_needs(needs);
        match &plan.op {
            Op::Scan(scan) => self.scan(scan, &plan.added, needs),
            Op::DeadLetters(scan) => self.dead_letters(scan, &plan.added),
            Op::Stream(scan) => Ok(self.stream(scan, &plan.added)),
            Op::Values(rows) => self.values(rows, &plan.added),
            Op::Compute(exprs) => {
                let wanted = || plan.added.iter().zip(exprs).filter(|(column, _)| needs.contains(column.id));
                let mut flow = self.inlinable(&plan.inputs[0], &input_needs, wanted().map(|(_, expr)| expr))?;
                wanted().for_each(|(column, expr)| flow.add(column, expr));
                Ok(flow)
            }
            Op::Filter(conditions) => {
                let mut flow = self.inlinable(&plan.inputs[0], &input_needs, conditions.iter())?;
                for condition in conditions {
                    flow.history = digest(&format!("{} {}", flow.history, flow.lineage(condition)));
                    flow.conditions.push(flow.resolve(condition));
                }
                Ok(flow)
            }
            Op::Union(sources) => self.union(plan, sources, needs),
            Op::Window { window, time, keys } => self.assign_windows(plan, *window, *time, keys, &input_needs),
            Op::Aggregate { keys, calls, time_to_live } => {
                self.aggregate(plan, keys, needs.calls(&plan.added, calls), *time_to_live, &input_needs)
            }
            Op::Over { keys, order, frame, calls } => match needs.calls(&plan.added, calls) {
                calls if calls.is_empty() => self.lower(&plan.inputs[0], &input_needs),
                calls => self.over(plan, keys, order, *frame, calls, &input_needs),
            },
            Op::Rank(ranking) => self.rank(plan, ranking, needs.contains(plan.added[0].id), &input_needs),
            Op::Sort(order) => self.sort(plan, order, &input_needs),
            Op::Limit { offset, count } => self.limit(plan, *offset, *count, &input_needs),
            Op::Match(matching) => self.match_recognize(plan, matching, &input_needs),
            Op::Join(joining) => self.join(plan, joining, needs),
            &Op::Unnest { collection, outer, with_ordinality, multiset } => {
                let mut flow = self.lower(&plan.inputs[0], &input_needs)?;
                let elements = flow.slot(collection).clone();
                flow.keep(needs);
                let kept: Vec<_> = flow.origins().collect();
                flow.slots.push(elements.clone());
                let flow = self.finish(flow)?;
                let spec = Unnest { input: flow.stream.schema.clone(), outer, with_ordinality, multiset };
                let identity = identity(
                    format!("UNNEST({})", elements.name),
                    &format!("unnest {} {outer}", elements.lineage),
                    &[&flow],
                );
                let parts = plan
                    .added
                    .iter()
                    .enumerate()
                    .map(|(part, column)| origin(column, &format!("{} {part}", identity.meaning)));
                let (origins, history): (Vec<_>, _) =
                    (kept.into_iter().chain(parts).collect(), identity.variant.clone());
                Ok(Flow::new(
                    self.environment.apply(step!(identity, spec), &[(&flow.stream, Distribution::Any)]),
                    origins,
                    history,
                ))
            }
        }
    }

    /// An input for an operator: a stream of the needed columns.
    fn input(&mut self, plan: &Plan, needs: &Needs) -> Result<Flow> {
        self.keeps_versions = false;
        let mut flow = self.lower(plan, needs)?;
        flow.keep(needs);
        self.finish(flow)
    }

    /// An input into whose pending work these expressions fit.
    fn inlinable<'a>(&mut self, plan: &Plan, needs: &Needs, mut exprs: impl Iterator<Item = &'a Expr>) -> Result<Flow> {
        let mut flow = self.lower(plan, needs)?;
        if exprs.all(|expr| flow.can_inline(expr)) {
            return Ok(flow);
        }
        flow.keep(needs);
        self.finish(flow)
    }

    /// A stream of these columns, each under the id and name of another.
    fn arrange<'a>(&mut self, mut flow: Flow, columns: impl Iterator<Item = (ColumnId, &'a Column)>) -> Result<Flow> {
        let renamed = |(from, to): (ColumnId, &Column)| flow::Slot {
            id: to.id,
            name: to.name.clone(),
            ..flow.slot(from).clone()
        };
        flow.slots = columns.map(renamed).collect();
        self.finish(flow)
    }

    /// Does a flow's pending work.
    fn finish(&mut self, flow: Flow) -> Result<Flow> {
        let columns: Vec<_> = flow.slots.iter().map(|slot| slot.value.clone()).collect();
        let output = types::schema(flow.slots.iter().map(|slot| (&slot.name, slot.value.data_type())));
        let is_unmoved =
            |(position, column): (usize, &Expr)| matches!(column, Expr::Column { index, .. } if *index == position);
        if flow.conditions.is_empty() && output == flow.stream.schema && columns.iter().enumerate().all(is_unmoved) {
            return Ok(flow);
        }
        let names: Vec<_> = flow.stream.schema.fields().iter().map(|field| field.name().clone()).collect();
        let shown = flow.slots.iter().map(|slot| match slot.value.display(&names) {
            value if value == slot.name => value,
            value => format!("{value} AS {}", slot.name),
        });
        let condition = all_of(flow.conditions.clone(), &self.config.env)?;
        let filter =
            condition.as_ref().map_or_else(String::new, |condition| format!(" WHERE {}", condition.display(&names)));
        let shown = shown.reduce(|all, next| all + ", " + &next).unwrap_or_else(|| "no columns".into());
        let name = format!("SELECT {shown}{filter}");
        let stream = self.environment.calc(name, &flow.stream, Calc { condition, columns, output });
        Ok(Flow::new(stream, flow.origins(), flow.history))
    }

    fn union(&mut self, plan: &Plan, sources: &[Vec<ColumnId>], needs: &Needs) -> Result<Flow> {
        let (input_needs, mut branches) = (plan.input_needs(needs), Vec::new());
        for (input, ids) in plan.inputs.iter().zip(sources) {
            let flow = self.lower(input, &input_needs.of(input))?;
            branches.push(
                self.arrange(flow, ids.iter().copied().zip(&plan.added).filter(|(_, to)| needs.contains(to.id)))?,
            );
        }
        let origins = branches[0].origins().map(|(id, name, _)| {
            (id, name, digest(&branches.iter().map(|branch| branch.slot(id).lineage.as_str()).collect::<String>()))
        });
        let history = digest(&branches.iter().map(|branch| branch.history.as_str()).collect::<String>());
        let streams: Vec<_> = branches.iter().map(|branch| branch.stream.clone()).collect();
        Ok(Flow::new(Stream::union(&streams), origins, history))
    }

    /// A hint's time to live, or else the setting's. Zero is for ever.
    fn time_to_live(&self, hinted: Option<Duration>) -> Option<Duration> {
        hinted.or(self.config.time_to_live).filter(|duration| !duration.is_zero())
    }

    /// Runs a step over one input that is partitioned by `keys`.
    fn keyed(
        &mut self,
        step: crate::stream::Step,
        input: &Flow,
        keys: Vec<usize>,
        origins: impl IntoIterator<Item = flow::Origin>,
    ) -> Flow {
        let history = step.identity.variant.clone();
        Flow::new(self.environment.apply(step, &[(&input.stream, Distribution::Keyed(keys))]), origins, history)
    }
}

impl Selection {
    fn needs(&self) -> Needs {
        self.columns.iter().map(|column| column.id).collect()
    }
}

/// ` by a, b`, or nothing.
fn by_keys(plan: &Plan, keys: &[ColumnId]) -> String {
    if keys.is_empty() { String::new() } else { format!(" by {}", plan.names(keys)) }
}
