//! A stream of typed records, and how its operator is set up and its records are shared out.

use std::sync::Arc;

use super::partition::{Pattern, Route};
use super::plan::{Chaining, Link, Step, StepId, Width, Work};
use super::process::OutputTag;
use super::{Data, Environment};
use crate::error::{Result, bail, error};

/// A stream of records of one type. Each method adds a step to the job and leaves the stream as it is,
/// so a stream can be read any number of times.
#[derive(Clone)]
pub struct DataStream<T> {
    pub(super) env: Environment,
    /// Several make a union.
    pub(super) taps: Vec<Tap<T>>,
}

/// One output of a step, and how its records are to be shared out.
#[derive(Clone)]
pub(super) struct Tap<T> {
    pub step: StepId,
    pub port: usize,
    pub route: Route<T>,
}

/// Implements the settings of a step, given `fn configure(&self, change)`.
macro_rules! step_settings {
    () => {
        /// Names the operator in errors, metrics and the plan. By default that is its kind and its place in the program.
        pub fn name(self, name: impl Into<String>) -> Self {
            self.configure(|step| Ok(step.name = name.into()))
        }

        /// Ties the operator's state to this id, so that it is found again after the job has been edited.
        pub fn uid(self, uid: impl Into<String>) -> Self {
            self.configure(|step| Ok(step.uid = Some(uid.into())))
        }

        /// Runs the operator in so many subtasks.
        pub fn parallelism(self, subtasks: usize) -> Self {
            self.configure(|step| step.set_parallelism(subtasks))
        }

        /// Does not chain the operator to the one before it.
        pub fn start_new_chain(self) -> Self {
            self.configure(|step| Ok(step.chaining = Chaining::Head))
        }

        /// Chains the operator to neither of its neighbours.
        pub fn disable_chaining(self) -> Self {
            self.configure(|step| Ok(step.chaining = Chaining::Never))
        }
    };
}

impl Step {
    fn set_parallelism(&mut self, subtasks: usize) -> Result<()> {
        match (self.width, subtasks) {
            (_, 0) => bail!(Invalid, "the parallelism must be at least 1"),
            (Width::Single, 1) => {}
            (Width::Single, _) => bail!(Invalid, "it cannot run in parallel; set the parallelism of the next operator"),
            _ => self.width = Width::Set(subtasks),
        }
        Ok(())
    }
}

impl Environment {
    fn configure(&self, step: StepId, change: impl FnOnce(&mut Step) -> Result<()>) {
        let outcome = {
            let step = &mut self.plan.borrow_mut().steps[step];
            change(step).map_err(|error| error.at(&step.name))
        };
        outcome.unwrap_or_else(|error| self.refuse(error));
    }
}

/// The end of a stream, which can be set up like any operator.
pub struct StreamSink {
    pub(super) env: Environment,
    pub(super) step: StepId,
}

impl StreamSink {
    step_settings!();

    fn configure(self, change: impl FnOnce(&mut Step) -> Result<()>) -> Self {
        self.env.configure(self.step, change);
        self
    }
}

impl<T: Data> DataStream<T> {
    step_settings!();

    fn configure(self, change: impl FnOnce(&mut Step) -> Result<()>) -> Self {
        self.env.configure(self.taps[0].step, |step| match &self.taps[..] {
            [Tap { port: 0, route, .. }] if route.is_default() => change(step),
            _ => bail!(Invalid, "set the operator up before its union, side output or partitioning"),
        });
        self
    }

    /// The records that the operator of this stream has sent to a tag with [`Context::output`](super::Context::output).
    pub fn side_output<S: Data>(&self, tag: &OutputTag<S>) -> DataStream<S> {
        let mut port = 0;
        self.clone().configure(|step| {
            let known = step.side_outputs.iter().position(|known| known.is(tag));
            port = 1 + known.unwrap_or(step.side_outputs.len());
            step.side_outputs.extend(known.is_none().then(|| tag.port()));
            Ok(())
        });
        DataStream { env: self.env.clone(), taps: vec![Tap { step: self.taps[0].step, port, route: Route::DEFAULT }] }
    }

    /// The records of both streams, in no order between the two.
    pub fn union(&self, other: &Self) -> Self {
        if !self.shares_job_with(other) {
            return self.clone();
        }
        Self { env: self.env.clone(), taps: [&self.taps[..], &other.taps].concat() }
    }

    /// Keeps each record in its subtask. The next operator must have the same parallelism.
    ///
    /// It is the default between operators of the same parallelism, and [`rebalance`](Self::rebalance) otherwise.
    pub fn forward(&self) -> Self {
        self.routed(Route::Blind(Pattern::Forward))
    }

    /// Deals the records out in turn to all subtasks of the next operator.
    pub fn rebalance(&self) -> Self {
        self.routed(Route::Blind(Pattern::Rebalance))
    }

    /// Deals each subtask's records out in turn to its own share of the next operator's subtasks.
    pub fn rescale(&self) -> Self {
        self.routed(Route::Blind(Pattern::Rescale))
    }

    /// Sends each record to a random subtask.
    pub fn shuffle(&self) -> Self {
        self.routed(Route::Blind(Pattern::Shuffle))
    }

    /// Sends each record to every subtask.
    pub fn broadcast(&self) -> Self {
        self.routed(Route::Blind(Pattern::Broadcast))
    }

    /// Sends all records to the first subtask.
    pub fn global(&self) -> Self {
        self.routed(Route::Blind(Pattern::Global))
    }

    /// Sends each record to the subtask that `choose` picks, given the record and the number of subtasks.
    pub fn partition_custom(&self, choose: impl Fn(&T, usize) -> usize + Send + Sync + 'static) -> Self {
        self.routed(Route::Custom(Arc::new(choose)))
    }

    pub(super) fn routed(&self, route: Route<T>) -> Self {
        let taps = self.taps.iter().map(|tap| Tap { route: route.clone(), ..*tap }).collect();
        Self { env: self.env.clone(), taps }
    }

    pub(super) fn shares_job_with<U>(&self, other: &DataStream<U>) -> bool {
        let is_shared = self.env.is(&other.env);
        if !is_shared {
            self.env.refuse(error!(Invalid, "streams of two environments cannot be combined"));
        }
        is_shared
    }

    pub(super) fn from_step(env: &Environment, step: Step) -> Self {
        Self { env: env.clone(), taps: vec![Tap { step: env.add(step), port: 0, route: Route::DEFAULT }] }
    }

    /// The edges from this stream into one input of an operator.
    pub(super) fn links(&self, input: usize) -> Vec<Link> {
        let link = |Tap { step, port, route }: Tap<T>| Link {
            from: step,
            port,
            input,
            route: Box::new(move |ends| route.between(ends)),
        };
        self.taps.iter().cloned().map(link).collect()
    }

    /// The width for a step that only prepares records for the next, and so should add no exchange.
    pub(super) fn own_width(&self) -> Width {
        if self.taps.iter().all(|tap| tap.route.is_default()) { Width::OfInput } else { Width::Default }
    }

    #[track_caller]
    pub(super) fn then<U: Data>(&self, kind: &'static str, width: Width, work: Work) -> DataStream<U> {
        DataStream::from_step(&self.env, Step::new(kind, width, self.links(0), work))
    }
}
