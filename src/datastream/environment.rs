//! Where a job is described, and started.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::codec::Codecs;
use super::plan::{Plan, Step, StepId};
use super::{Data, DataStream, Persist, Sender, Source};
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::runtime::{Job, Task};
use crate::session::Session;
use crate::stream::Environment as Graph;

const DEFAULT_BUFFER_TIMEOUT: Duration = Duration::from_millis(100);

/// Collects the sources, operators and sinks of a job. Nothing runs until [`execute`](Self::execute) or
/// [`start`](Self::start), which also report any mistake in the description. Clones share the job.
#[derive(Clone)]
pub struct Environment {
    pub(super) plan: Rc<RefCell<Plan>>,
    /// It holds the settings, and the tables and functions for SQL.
    pub(super) session: Rc<RefCell<Session>>,
}

impl Default for Environment {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Session> for Environment {
    /// An environment with a session's settings, tables and functions.
    fn from(session: Session) -> Self {
        let plan = Plan {
            steps: Vec::new(),
            chains: true,
            buffer_timeout: DEFAULT_BUFFER_TIMEOUT,
            codecs: Codecs::default(),
            mistake: None,
        };
        Self { plan: Rc::new(RefCell::new(plan)), session: Rc::new(RefCell::new(session)) }
    }
}

impl Environment {
    /// An environment with one subtask of each operator for each core.
    pub fn new() -> Self {
        Session::new().into()
    }

    /// Changes one of the settings that SQL's `SET` does.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        let outcome = self.session.borrow_mut().set(key, &value.to_string());
        outcome.unwrap_or_else(|error| self.refuse(error));
        self
    }

    /// The number of subtasks of each operator that does not set its own.
    pub fn parallelism(self, subtasks: usize) -> Self {
        self.set("parallelism.default", subtasks)
    }

    /// The number of key groups, and so the highest parallelism at which the job's state can be restored.
    pub fn max_parallelism(self, key_groups: usize) -> Self {
        self.set("pipeline.max-parallelism", key_groups)
    }

    /// Takes a checkpoint at this interval, or none if it is zero.
    ///
    /// By default a job takes one every 10 s if it has a durable sink. A job resumes from its checkpoint by itself
    /// when it is run again under the same name.
    pub fn checkpoint_interval(self, interval: Duration) -> Self {
        self.set("execution.checkpointing.interval", format!("{} ns", interval.as_nanos()))
    }

    /// The folder for checkpoints, in place of `.weir`.
    pub fn state_dir(self, folder: impl AsRef<Path>) -> Self {
        self.set("execution.checkpointing.dir", folder.as_ref().display())
    }

    /// Starts from a savepoint, unless the job has already started from there.
    pub fn restore(self, savepoint: impl AsRef<Path>) -> Self {
        self.set("execution.state-recovery.path", savepoint.as_ref().display())
    }

    /// Discards the job's checkpoints when it starts, as `weir run --fresh` does.
    pub fn fresh(self) -> Self {
        self.session.borrow_mut().start.fresh = true;
        self
    }

    /// A job with checkpoints that has finished stays finished, as with `weir run --once`.
    pub fn once(self) -> Self {
        self.session.borrow_mut().once();
        self
    }

    /// Runs the job on all processes of a cluster, each of which must describe and start the same one.
    /// Call it before adding any SQL.
    ///
    /// The records that [`collect`](DataStream::collect) and [`execute_and_collect`](DataStream::execute_and_collect)
    /// hand back arrive at process 0.
    ///
    /// ```no_run
    /// use weir::datastream::Environment;
    ///
    /// let cluster = weir::Cluster::from_env()?.expect("WEIR_PEERS is set");
    /// let env = Environment::new().cluster(cluster).exchanges::<i64>();
    /// env.sequence(0..1_000).key_by(|number| number % 7).reduce(|a, b| a + b).print();
    /// env.execute("sums")?;
    /// # Ok::<(), weir::Error>(())
    /// ```
    pub fn cluster(self, cluster: Cluster) -> Self {
        self.session.borrow_mut().join(cluster);
        self
    }

    /// Lets records of this type go to another process of the cluster. A job that needs this for some type, and
    /// lacks it, does not start, and names the type. On one process it changes nothing.
    pub fn exchanges<T: Data + Persist>(self) -> Self {
        self.plan.borrow_mut().codecs.add::<T>();
        self
    }

    /// Ends the job at a passing fault too. By default a job with checkpoints restarts after one, with backoff.
    pub fn disable_restarts(self) -> Self {
        self.set("restart-strategy.type", "none")
    }

    /// Puts each operator in a chain of its own. Those that SQL makes stay chained.
    pub fn disable_chaining(self) -> Self {
        self.plan.borrow_mut().chains = false;
        self
    }

    /// How long a source of your own may gather records that keep coming, before it sends them as a batch.
    /// The default is 100 ms. Nothing else in a job waits for a buffer to fill.
    pub fn buffer_timeout(self, timeout: Duration) -> Self {
        self.plan.borrow_mut().buffer_timeout = timeout;
        self
    }

    /// The records of any source.
    #[track_caller]
    pub fn source<T: Data>(&self, source: Source<T>) -> DataStream<T> {
        DataStream::from_step(self, source.into_step())
    }

    /// The items of a collection or iterator. See [`Source::elements`].
    #[track_caller]
    pub fn elements<I>(&self, items: I) -> DataStream<I::Item>
    where
        I: IntoIterator<Item: Data, IntoIter: 'static> + Clone + Send + Sync + 'static,
    {
        self.source(Source::elements(items))
    }

    /// The numbers of a range, made in parallel. See [`Source::sequence`].
    #[track_caller]
    pub fn sequence(&self, numbers: Range<i64>) -> DataStream<i64> {
        self.source(Source::sequence(numbers))
    }

    /// A stream that the program feeds while the job runs, and that ends when all senders are dropped.
    #[track_caller]
    pub fn channel<T: Data>(&self, capacity: usize) -> (Sender<T>, DataStream<T>) {
        let (sender, receiver) = mpsc::channel(capacity.max(1));
        (sender, self.source(Source::channel(receiver)))
    }

    /// The job's chains and exchanges, as text.
    pub fn explain(&self) -> Result<String> {
        Ok(self.graph()?.0.explain().join("\n"))
    }

    /// Starts the job in the background. Dropping the last clone of the handle cancels it.
    ///
    /// The name tells whose checkpoints the job resumes from.
    pub fn start(&self, name: &str) -> Result<Job> {
        let (graph, checkpointed) = self.graph()?;
        let bounded =
            graph.nodes().iter().all(|node| !matches!(&node.task, Task::Source(source, _) if !source.is_bounded()));
        let mut session = self.session.borrow_mut();
        session.set("pipeline.name", name)?;
        session.start_job(graph, checkpointed, bounded)
    }

    /// Runs the job and blocks until it is over. In async code, [`start`](Self::start) it and await [`Job::wait`].
    pub fn execute(&self, name: &str) -> Result<Job> {
        let job = self.start(name)?;
        job.join().map(|_| job)
    }

    /// The job, and whether it takes checkpoints.
    fn graph(&self) -> Result<(Graph, bool)> {
        let (plan, session) = (self.plan.borrow(), self.session.borrow());
        let with_checkpoints = plan.build(&session, true)?;
        let is_durable = |task: &Task| matches!(task, Task::Sink(sink) if sink.location().is_some());
        if session.takes_checkpoints(with_checkpoints.nodes().iter().any(|node| is_durable(&node.task))) {
            return Ok((with_checkpoints, true));
        }
        Ok((plan.build(&session, false)?, false))
    }

    pub(super) fn add(&self, step: Step) -> StepId {
        let steps = &mut self.plan.borrow_mut().steps;
        steps.push(step);
        steps.len() - 1
    }

    pub(super) fn refuse(&self, mistake: Error) {
        self.plan.borrow_mut().mistake.get_or_insert(mistake);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.plan, &other.plan)
    }
}
