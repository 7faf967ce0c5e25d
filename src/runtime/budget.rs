//! Ends a job whose state outgrows the memory, before the kernel ends the process.
//!
//! The limit is on what the process really holds. The stores' estimates only tell which job and operator are to blame.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

use super::control::{Attempt, Report};
use super::graph::NodeId;
use crate::error::{Result, bail, error};

pub const SETTING: &str = "weir.memory-limit";
/// The default share of all memory. The rest is room for a table that doubles between two looks.
const DEFAULT_PERCENT: u64 = 80;
const WARNING_PERCENT: u64 = 80;
/// State that is less than this share of the process cannot be what fills it.
const NEGLIGIBLE_PERCENT: u64 = 2;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// The state of all jobs in this process, and how many have any.
static ALL_BYTES: AtomicU64 = AtomicU64::new(0);
static HOLDERS: AtomicU64 = AtomicU64::new(0);

/// Whether the process does nothing but run jobs.
static IS_DEDICATED: AtomicBool = AtomicBool::new(false);

/// Says that all of the process's memory is the jobs'. A sample of their state can miss one huge key.
pub fn dedicate_process() {
    IS_DEDICATED.store(true, Relaxed);
}

/// A share of the machine's memory, or of that of the process's cgroup if it has less.
static DEFAULT_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let of_machine = System::new().ok().map(|mut system| {
        system.refresh_memory();
        system.total_memory()
    });
    let of_cgroup = about_process(|process| Some(process.cgroup_limits()?.total_memory));
    let least = of_cgroup.into_iter().chain(of_machine).filter(|&bytes| bytes > 0).min();
    least.unwrap_or(u64::MAX) / 100 * DEFAULT_PERCENT
});

/// The bytes that the process may hold.
pub fn limit(setting: Option<u64>) -> u64 {
    setting.unwrap_or_else(|| *DEFAULT_LIMIT)
}

fn resident_bytes() -> u64 {
    about_process(|process| Some(process.memory())).unwrap_or(0)
}

fn about_process(question: impl FnOnce(&Process) -> Option<u64>) -> Option<u64> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let details = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, details);
    question(system.process(id)?)
}

/// The state that one attempt holds in this process.
#[derive(Default)]
pub struct Budget(Mutex<Held>);

#[derive(Default)]
struct Held {
    by_node: BTreeMap<NodeId, u64>,
    total: u64,
    next_look: Option<Instant>,
    has_warned: bool,
}

impl Held {
    fn replace(&mut self, node: NodeId, before: u64, now: u64) {
        let (of_node, held_any) = (self.by_node.entry(node).or_default(), self.total > 0);
        (*of_node, self.total) = (*of_node - before + now, self.total - before + now);
        ALL_BYTES.fetch_add(now.wrapping_sub(before), Relaxed);
        HOLDERS.fetch_add(u64::from(self.total > 0).wrapping_sub(held_any.into()), Relaxed);
    }

    /// The first look also waits, so that a short query never asks the system.
    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = self.next_look.take_if(|next| *next <= now).is_some();
        self.next_look.get_or_insert(now + LOOK_INTERVAL);
        is_due
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        ALL_BYTES.fetch_sub(self.total, Relaxed);
        HOLDERS.fetch_sub((self.total > 0).into(), Relaxed);
    }
}

/// Whether a job with `own` bytes of state answers for the process's memory. With less than its even share it does not.
/// `shared` is the memory that may be the program's own.
fn is_to_blame(own: u64, all: u64, holders: u64, shared: u64) -> bool {
    own >= all / holders.max(1) && all >= shared / 100 * NEGLIGIBLE_PERCENT
}

/// Memory that is held outside any job, and answers for the limit as their state does.
#[derive(Default)]
pub struct Holding(Held);

impl Holding {
    /// Records its size. Fails if memory has run out and it is to blame.
    pub fn resize(&mut self, bytes: u64, limit: Option<u64>) -> Result<()> {
        self.0.replace(0, self.0.total, bytes);
        if !self.0.is_due() || !is_to_blame(bytes, ALL_BYTES.load(Relaxed), HOLDERS.load(Relaxed), 0) {
            return Ok(());
        }
        let (resident, limit) = (resident_bytes(), limit.unwrap_or_else(|| *DEFAULT_LIMIT));
        if resident > limit {
            bail!(State, "the process holds {} MiB, and '{SETTING}' is {} MiB", resident >> 20, limit >> 20);
        }
        Ok(())
    }
}

impl Attempt {
    /// Records the size of the state of one of a node's subtasks, and ends the job if memory has run out.
    pub fn charge(&self, node: NodeId, before: u64, now: u64) {
        if before == 0 && now == 0 {
            return;
        }
        let mut held = self.budget.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.replace(node, before, now);
        if !held.is_due() || self.is_halted() {
            return;
        }
        let resident = resident_bytes();
        let limit = self.settings.memory_limit.unwrap_or_else(|| *DEFAULT_LIMIT);
        let shared = if IS_DEDICATED.load(Relaxed) || self.settings.memory_limit.is_some() { 0 } else { resident };
        if !is_to_blame(held.total, ALL_BYTES.load(Relaxed), HOLDERS.load(Relaxed), shared) {
            return;
        }
        if resident > limit {
            self.report(Report::Failed(error!(State, "out of memory: {}", self.explain(resident, limit, &held))));
            // The supervisor may be busy with a checkpoint, and state must not grow meanwhile.
            self.halted.store(true, Relaxed);
        } else if resident > limit / 100 * WARNING_PERCENT && !std::mem::replace(&mut held.has_warned, true) {
            self.metrics.journal.warn(&format!("memory is running out: {}", self.explain(resident, limit, &held)));
        }
    }

    fn explain(&self, resident: u64, limit: u64, held: &Held) -> String {
        let (&node, _) = held.by_node.iter().max_by_key(|(_, bytes)| **bytes).expect("a node has been charged");
        let operator = self.graph.describe().swap_remove(node);
        let remedy = operator.state.and_then(|state| state.remedy).map(|remedy| format!(" To bound it, {remedy}."));
        format!(
            "the process holds {} MiB, and jobs stop at {} MiB. The largest state is that of {}.{} \
             For more room, add memory or raise '{SETTING}'",
            resident >> 20,
            limit >> 20,
            operator.name,
            remedy.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_with_much_of_the_memory_is_blamed() {
        assert!(is_to_blame(300, 400, 2, 1_000));
        assert!(!is_to_blame(100, 400, 2, 1_000), "another job has more");
        assert!(!is_to_blame(10, 10, 1, 1_000), "the program has it");
    }

    #[test]
    fn the_system_tells_its_memory_and_that_of_the_process() {
        let resident = about_process(|process| Some(process.memory())).unwrap();
        assert!((1 << 20..*DEFAULT_LIMIT).contains(&resident) && *DEFAULT_LIMIT < 1 << 50);
    }
}
