//! Windows and aggregates.

use std::sync::Arc;
use std::time::Duration;

use super::flow::{Flow, Origin, digest, identity, origin};
use super::{Lowering, by_keys, keeps};
use crate::data::Spell;
use crate::error::{Result, bail};
use crate::function::aggregate::AggregateCall;
use crate::function::{self, Expr};
use crate::operator::aggregate::{Combine, GroupAggregate};
use crate::operator::window::{
    AssignedWindowAggregate, TimeSource, WatermarkMargin, Window, WindowAggregate, WindowAssign,
};
use crate::runtime::TimeUse;
use crate::sql::plan::{Aggregation, Bounds, Clock, Column, ColumnId, Needs, Op, Plan, Role};
use crate::state::checkpoint::StateIdentity;
use crate::stream::{Distribution, Step, step};

/// Calls with their results' columns, in an order that the query's wording does not change.
pub struct Calls<T> {
    pub calls: Vec<T>,
    pub origins: Vec<Origin>,
    pub meaning: String,
}

type Constructor<T> = fn(&str, Vec<Expr>, bool, Option<usize>) -> Result<T>;

/// `grouping` says which rows each call is over.
pub fn lower_calls<T: From<AggregateCall>>(
    calls: Vec<(&Column, &Aggregation)>,
    input: &Flow,
    grouping: &str,
    make: Constructor<T>,
) -> Result<Calls<T>> {
    let mut lowered = Vec::new();
    for (column, call) in calls {
        let typed = |arg: &Expr| format!("{} {},", input.lineage(arg), crate::data::types::name(&arg.data_type()));
        let (args, filter) = (String::from_iter(call.args.iter().map(typed)), input.lineages(call.filter.as_slice()));
        let origin = origin(column, &format!("{} {} ({args}) {filter} {grouping}", call.name, call.distinct));
        let args = call.args.iter().map(|arg| input.resolve(arg)).collect();
        let call = match &call.user {
            Some(function) => AggregateCall::of_user(function, args).into(),
            None => make(&call.name, args, call.distinct, call.filter.map(|id| input.position(id)))?,
        };
        lowered.push((origin, call));
    }
    lowered.sort_by(|(a, _), (b, _)| a.2.cmp(&b.2));
    let (origins, calls): (Vec<Origin>, _) = lowered.into_iter().unzip();
    let meaning = format!("{grouping} {}", String::from_iter(origins.iter().map(|(.., lineage)| lineage.as_str())));
    Ok(Calls { calls, origins, meaning })
}

/// The time that an operator follows, and its lineage.
pub fn time_source(time: &Column, input: &Flow) -> (TimeSource, String) {
    match time.clock() {
        Some(Clock::Processing) => (TimeSource::Processing, "clock".into()),
        _ => (TimeSource::Event(input.position(time.id)), input.slot(time.id).lineage.clone()),
    }
}

pub fn time_use(time: TimeSource) -> TimeUse {
    if time.is_event_time() { TimeUse::Emits } else { TimeUse::None }
}

/// A window's name, and its lengths as saved state knows them.
fn describe(window: Window) -> (&'static str, String) {
    let (name, lengths) = match window {
        Window::Tumble { size, offset } => ("TUMBLE", vec![size, offset]),
        Window::Hop { slide, size, offset } => ("HOP", vec![slide, size, offset]),
        Window::Cumulate { step, size, offset } => ("CUMULATE", vec![step, size, offset]),
        Window::Session { gap } => ("SESSION", vec![gap]),
    };
    (name, format!("{name} {}", lengths.spelt()))
}

fn is_window_column(column: &Column) -> bool {
    matches!(column.role, Some(Role::WindowStart(_) | Role::WindowEnd(_) | Role::WindowTime(_)))
}

/// The position among an operator's start, end and time of a window's column.
fn bound_position(column: &Column, bounds: &Bounds) -> Option<usize> {
    let windowing = bounds.windowing;
    [Role::WindowStart(windowing), Role::WindowEnd(windowing), Role::WindowTime(windowing)]
        .iter()
        .position(|&role| column.role == Some(role))
}

impl Lowering {
    /// What saved state knows a window by.
    fn window_meaning(&self, window: Window, time: &Column, lineage: &str) -> String {
        format!("{} {lineage} {}", describe(window).1, if time.is_instant() { self.config.env.zone.name() } else { "" })
    }

    /// A window's input, with the time that the window follows and that time's lineage.
    fn window_input(
        &mut self,
        source: &Plan,
        (window, time): (Window, &Column),
        needs: &Needs,
    ) -> Result<(Flow, TimeSource, String)> {
        let mut input = self.pending_input(source, needs)?;
        // A retraction belongs in the windows that its row went into, not in those of its own arrival.
        let arrival = if source.is_updating() && time.clock() == Some(Clock::Processing) {
            Some(input.add_hidden("arrival".into(), &function::call("PROCTIME", Vec::new(), &self.config.env)?))
        } else {
            None
        };
        let mut input = self.finish(input)?;
        let (time, lineage) = time_source(time, &input);
        if matches!(window, Window::Session { .. }) && time.is_event_time() && holds_rows_back(source) {
            let name = "a millisecond's margin for sessions".into();
            let spec = WatermarkMargin { input: Arc::clone(&input.stream.schema) };
            let step = step!(StateIdentity { name, ..StateIdentity::default() }, spec);
            input.stream = self.environment.apply(step, &[(&input.stream, Distribution::Any)]);
        }
        let time = arrival.map_or(time, |id| TimeSource::Remembered(input.position(id)));
        Ok((input, time, lineage))
    }

    pub(super) fn assign_windows(
        &mut self,
        plan: &Plan,
        window: Window,
        time: ColumnId,
        keys: &[ColumnId],
        needs: &Needs,
    ) -> Result<Flow> {
        let (source, is_session) = (&plan.inputs[0], matches!(window, Window::Session { .. }));
        if is_session {
            refuse_updates(source, "SESSION without an aggregate")?;
        }
        let column = source.column(time);
        let (input, time, lineage) = self.window_input(source, (window, column), needs)?;
        // Without state nothing is late, so a row and its retraction can both go by the remembered time.
        let time = if let TimeSource::Remembered(arrival) = time { TimeSource::Event(arrival) } else { time };
        let keys = input.in_order(keys);
        let meaning = format!("{} {}", self.window_meaning(window, column, &lineage), input.lineages(&keys));
        let bounds = plan.added.iter().enumerate().map(|(part, column)| origin(column, &format!("{meaning} {part}")));
        let origins: Vec<_> = input.origins().chain(bounds).collect();
        let name = format!("{} windows{}", describe(window).0, by_keys(source, &keys));
        let identity = identity(name, &format!("{meaning} {}", input.layout()), &[&input]);
        let keys = input.positions(&keys);
        let spec = WindowAssign {
            input: Arc::clone(&input.stream.schema),
            keys: keys.clone(),
            window,
            time,
            zone: self.config.env.zone,
        };
        if is_session {
            let step = Step { time_use: time_use(time), keeps: Some(keeps::SESSION_ROWS), ..step!(identity, spec) };
            return Ok(self.keyed(step, &input, keys, origins));
        }
        let history = digest(&format!("{meaning} {}", input.history));
        Ok(Flow::new(
            self.environment.apply(step!(identity, spec), &[(&input.stream, Distribution::Any)]),
            origins,
            history,
        ))
    }

    pub(super) fn aggregate(
        &mut self,
        plan: &Plan,
        keys: &[ColumnId],
        calls: Vec<(&Column, &Aggregation)>,
        time_to_live: Option<Duration>,
        needs: &Needs,
    ) -> Result<Flow> {
        let source = &plan.inputs[0];
        if let Some(bounds) = source.bounds_among(keys) {
            return self.window_aggregate(source, keys, bounds, calls, needs);
        }
        let (input, updating) = (self.input(source, needs)?, source.is_updating());
        let name = if calls.is_empty() { "DISTINCT" } else { "aggregate" }.to_owned() + &by_keys(source, keys);
        let keys = input.in_order(keys);
        let keeps = Some(keeps::aggregate(!keys.is_empty(), updating, calls.iter().map(|(_, call)| *call)));
        let grouping = format!("group {} {updating}", key_layout(&input, &keys));
        let Calls { calls, origins, meaning } = lower_calls(calls, &input, &grouping, AggregateCall::new)?;
        let origins = input.origins().filter(|(id, ..)| keys.contains(id)).chain(origins);
        let spec =
            GroupAggregate { input: Arc::clone(&input.stream.schema), keys: input.positions(&keys), calls, updating };
        let combiner = spec.combiner();
        let step = Step {
            time_to_live: vec![self.time_to_live(time_to_live).filter(|_| !keys.is_empty())],
            keeps,
            keyed_by: vec![(0..keys.len()).collect()],
            ..step!(identity(name, &meaning, &[&input]), spec)
        };
        Ok(self.combined(step, combiner, &input, input.positions(&keys), origins))
    }

    /// [`keyed`](Self::keyed) for an aggregate.
    fn combined(
        &mut self,
        step: Step,
        combiner: Option<Combine>,
        input: &Flow,
        keys: Vec<usize>,
        origins: impl IntoIterator<Item = Origin>,
    ) -> Flow {
        let history = step.identity.variant.clone();
        Flow::new(self.environment.aggregate(step, combiner, &input.stream, keys), origins, history)
    }

    fn window_aggregate(
        &mut self,
        source: &Plan,
        all_keys: &[ColumnId],
        bounds: Bounds,
        calls: Vec<(&Column, &Aggregation)>,
        needs: &Needs,
    ) -> Result<Flow> {
        let (own, keys): (Vec<_>, Vec<_>) =
            all_keys.iter().partition(|&&key| bound_position(source.column(key), &bounds).is_some());
        let (name, updating) = (
            format!("{} aggregate{}", describe(bounds.windowing.window).0, by_keys(source, &keys)),
            source.is_updating(),
        );
        let mut reads = Needs::from_iter(keys.iter().copied());
        reads.add_calls(calls.clone());
        // An aggregate right above its window needs no copy of a row for each of the row's windows.
        let fused = match &source.op {
            Op::Window { window, time, keys: partition }
                if !source.columns.iter().any(|column| is_window_column(column) && reads.contains(column.id)) =>
            {
                let is_per_key = partition.len() == keys.len() && partition.iter().all(|key| keys.contains(key));
                (is_per_key || !matches!(window, Window::Session { .. }))
                    .then_some((*window, source.inputs[0].column(*time)))
            }
            _ => None,
        };
        let (input, windows, fused) = match fused {
            Some((window, column)) => {
                let (input, time, lineage) =
                    self.window_input(&source.inputs[0], (window, column), &source.input_needs(needs))?;
                (input, self.window_meaning(window, column, &lineage), Some((window, time)))
            }
            None if bounds.windowing.clock == Clock::Event => {
                let input = self.input(source, needs)?;
                let windows = input.lineages(&[bounds.start, bounds.end]);
                (input, windows, None)
            }
            None => bail!(
                Unsupported,
                "an aggregate over processing-time windows must read them straight from the window function"
            ),
        };
        let keys = input.in_order(&keys);
        let grouping = format!("window {windows} {} {updating}", key_layout(&input, &keys));
        let Calls { calls, origins, meaning } = lower_calls(calls, &input, &grouping, AggregateCall::new)?;
        let (schema, positions, zone) =
            (Arc::clone(&input.stream.schema), input.positions(&keys), self.config.env.zone);
        let identity = identity(name, &meaning, &[&input]);
        let (combiner, step) = match fused {
            Some((window, time)) => {
                let spec =
                    WindowAggregate { input: schema, keys: positions.clone(), calls, updating, window, time, zone };
                (spec.combiner(), Step { time_use: time_use(time), ..step!(identity, spec) })
            }
            None => {
                let (start, end, zone) =
                    (input.position(bounds.start), input.position(bounds.end), bounds.windowing.local.then_some(zone));
                let spec = AssignedWindowAggregate {
                    input: schema,
                    keys: positions.clone(),
                    calls,
                    updating,
                    start,
                    end,
                    zone,
                };
                (None, Step { time_use: TimeUse::Emits, ..step!(identity, spec) })
            }
        };
        let origins = input.origins().filter(|(id, ..)| keys.contains(id)).chain(origins);
        let step = Step { keeps: Some(keeps::WINDOW_AGGREGATES), keyed_by: vec![(0..keys.len()).collect()], ..step };
        let mut flow = self.combined(step, combiner, &input, positions, origins);
        let first_bound = flow.slots.len();
        for column in own.into_iter().map(|id| source.column(id)) {
            let part = bound_position(column, &bounds).expect("it was picked by that");
            let (id, name, lineage) = origin(column, &format!("{windows} {part}"));
            flow.slots.push(super::flow::Slot {
                id,
                name,
                lineage,
                value: Expr::column(first_bound + part, column.data_type.clone()),
            });
        }
        Ok(flow)
    }
}

/// Whether some step of a plan may release its rows as the watermark rises.
fn holds_rows_back(plan: &Plan) -> bool {
    match plan.op {
        Op::Scan(_) | Op::Stream(_) | Op::DeadLetters(_) | Op::Values(_) => false,
        Op::Compute(_) | Op::Filter(_) | Op::Union(_) | Op::Unnest { .. } => plan.inputs.iter().any(holds_rows_back),
        _ => true,
    }
}

fn key_layout(input: &Flow, keys: &[ColumnId]) -> String {
    let mut only_keys = input.clone();
    only_keys.keep(&keys.iter().copied().collect());
    only_keys.layout()
}

pub fn refuse_updates(input: &Plan, consumer: &str) -> Result<()> {
    match &input.updated_by {
        Some(cause) => bail!(Invalid, "{consumer} takes only inserts, but {cause} updates its rows"),
        None => Ok(()),
    }
}
