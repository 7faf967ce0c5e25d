//! Keeps the process within its memory limit, by telling operators when to spill their state.
//!
//! The limit is on what the process really holds, so it covers whatever no estimate knows of. The stores' estimates only
//! tell who spills: the subtasks with at least an even share of all state in the process, whichever job they are in.
//!
//! | the process holds | what happens |
//! |---|---|
//! | 75% of the limit | they spill, and go on working meanwhile |
//! | 90% | smaller ones spill too, and all that spill take no rows until they are done. That pauses the sources |
//! | over the limit, and spilling does not help | the job ends, before the kernel ends the process |

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::control::{Attempt, Report};
use super::graph::NodeId;
use super::memory::{self, DEFAULT_LIMIT};
use crate::error::error;

pub const SETTING: &str = "weir.memory-limit";
const HIGH_PERCENT: u64 = 75;
const CRITICAL_PERCENT: u64 = 90;
/// State that is less than this share of the limit cannot be what fills it.
const NEGLIGIBLE_PERCENT: u64 = 3;
/// A job ends after this long over the limit with little state in memory, or after a fifth of it far over the limit.
const PATIENCE: Duration = Duration::from_secs(5);
const FAR_OVER_PERCENT: u64 = 120;
/// Looks come so often that memory which is filled at this rate cannot pass a threshold unseen.
const BYTES_PER_MILLISECOND: u64 = 8 << 20;
const LOOK_INTERVALS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(100));
const RELEASE_INTERVAL: Duration = Duration::from_millis(200);

/// The state in the memory of this process, and how many subtasks and jobs have any.
static ALL_BYTES: AtomicU64 = AtomicU64::new(0);
static SUBTASKS: AtomicU64 = AtomicU64::new(0);
static JOBS: AtomicU64 = AtomicU64::new(0);

/// The bytes that the process may hold.
pub fn limit(setting: Option<u64>) -> u64 {
    setting.unwrap_or_else(|| *DEFAULT_LIMIT)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pressure {
    #[default]
    Low,
    High,
    Critical,
}

/// The result of one look at the memory.
#[derive(Clone, Copy, Default)]
pub struct Look {
    /// Counts up, so that a subtask acts on each look once.
    pub number: u64,
    pub pressure: Pressure,
    /// Whether the subtasks must measure their state now, as some may have to spill.
    pub needs_measures: bool,
    /// Whether the job's state is over a limit of its own.
    is_over_own_limit: bool,
}

/// The state that one attempt holds in this process.
#[derive(Default)]
pub struct Budget(Mutex<Held>);

#[derive(Default)]
struct Held {
    by_node: BTreeMap<NodeId, u64>,
    total: u64,
    subtasks: u64,
    look: Look,
    next_look: Option<Instant>,
    next_release: Option<Instant>,
    /// Since when the process has been over the limit, and far over it.
    over_since: Option<Instant>,
    far_over_since: Option<Instant>,
    has_warned: bool,
}

impl Attempt {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.budget.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records how much state one of a node's subtasks has in memory.
    pub fn charge(&self, node: NodeId, before: u64, now: u64) {
        let change = |before: u64, now: u64| now.wrapping_sub(before);
        let change_in_count = |before: u64, now: u64| change(before.min(1), now.min(1));
        let mut held = self.held();
        let (of_node, total) = (held.by_node.get(&node).unwrap_or(&0) - before + now, held.total - before + now);
        ALL_BYTES.fetch_add(change(before, now), Relaxed);
        SUBTASKS.fetch_add(change_in_count(before, now), Relaxed);
        JOBS.fetch_add(change_in_count(held.total, total), Relaxed);
        held.by_node.insert(node, of_node);
        held.total = total;
        held.subtasks = held.subtasks.wrapping_add(change_in_count(before, now));
    }

    /// The latest look at the memory, which is taken now if one is due. The first also waits, so that a short query
    /// never asks the system.
    pub fn look(&self) -> Look {
        if self.settings.state_memory_limit == Some(0) {
            return Look { pressure: Pressure::Critical, ..Look::default() };
        }
        let (mut held, now) = (self.held(), Instant::now());
        if *held.next_look.get_or_insert(now + LOOK_INTERVALS.0) > now {
            return held.look;
        }
        let (limit, mut resident) = (limit(self.settings.memory_limit), memory::resident_bytes());
        let high = limit / 100 * HIGH_PERCENT;
        // A program that has set no limit may hold most of the machine's memory itself.
        let answers_for_process =
            memory::is_dedicated() || self.settings.memory_limit.is_some() || !is_negligible(limit);
        if resident > high && answers_for_process && held.next_release.is_none_or(|next| next <= now) {
            memory::release_free();
            resident = memory::resident_bytes();
            held.next_release = Some(now + RELEASE_INTERVAL);
        }
        let is_over_own_limit = self.settings.state_memory_limit.is_some_and(|own| held.total > own);
        let pressure = match resident {
            _ if is_over_own_limit => Pressure::Critical,
            _ if resident <= high || !answers_for_process => Pressure::Low,
            _ if resident <= limit / 100 * CRITICAL_PERCENT => Pressure::High,
            _ => Pressure::Critical,
        };
        let needs_measures = pressure != Pressure::Low || self.settings.state_memory_limit.is_some();
        let room = if needs_measures { 0 } else { high.saturating_sub(resident) };
        let interval = Duration::from_millis(room / BYTES_PER_MILLISECOND).clamp(LOOK_INTERVALS.0, LOOK_INTERVALS.1);
        held.next_look = Some(now + interval);
        held.look = Look { number: held.look.number + 1, pressure, needs_measures, is_over_own_limit };
        held.over_since = (resident > limit && answers_for_process).then(|| held.over_since.unwrap_or(now));
        let is_far_over = held.over_since.is_some() && resident > limit / 100 * FAR_OVER_PERCENT;
        held.far_over_since = is_far_over.then(|| held.far_over_since.unwrap_or(now));
        self.give_up_if_hopeless(&held, resident, limit);
        held.look
    }

    /// Whether a subtask with this much state in memory is one of those to spill.
    pub fn must_spill(&self, node: NodeId, own: u64, look: Look) -> bool {
        let (mut held, limit) = (self.held(), limit(self.settings.memory_limit));
        if look.is_over_own_limit {
            return own >= held.total / held.subtasks.max(1);
        }
        let even_share = ALL_BYTES.load(Relaxed) / SUBTASKS.load(Relaxed).max(1);
        let must_spill = match look.pressure {
            Pressure::Low => false,
            Pressure::High => own >= even_share && !is_negligible(limit),
            Pressure::Critical => own >= even_share / 4 && !is_negligible(limit),
        };
        if must_spill && !std::mem::replace(&mut held.has_warned, true) {
            let operator = self.graph.describe().swap_remove(node);
            let remedy = operator.state.and_then(|state| state.remedy).map(|remedy| format!(". To bound it, {remedy}"));
            self.metrics.journal.warn(&format!(
                "the state of {} has outgrown '{SETTING}' of {} MiB, and goes on on disk{}",
                operator.name,
                limit >> 20,
                remedy.unwrap_or_default()
            ));
        }
        must_spill
    }

    /// A subtask has ended a spill, so the last look is out of date.
    pub fn note_spill(&self) {
        if self.settings.state_memory_limit != Some(0) {
            memory::release_free();
            self.held().next_look = Some(Instant::now());
        }
    }

    fn give_up_if_hopeless(&self, held: &Held, resident: u64, limit: u64) {
        let Some(over_for) = held.over_since.map(|since| since.elapsed()) else { return };
        let all = ALL_BYTES.load(Relaxed);
        let has_spilled = all < resident / 10;
        let is_hopeless = (has_spilled && over_for > PATIENCE)
            || held.far_over_since.is_some_and(|since| since.elapsed() > PATIENCE / 5);
        // Of several jobs, only one with at least an even share of the state ends.
        if !is_hopeless || held.total < all / JOBS.load(Relaxed).max(1) || self.is_halted() {
            return;
        }
        let cause = match held.by_node.iter().max_by_key(|(_, bytes)| **bytes) {
            Some((&node, bytes)) if !has_spilled => {
                let name = &self.graph.nodes[node].identity.name;
                format!("{name} needs {} MiB of its state in memory at once. Raise the limit", bytes >> 20)
            }
            _ => format!(
                "Only {} MiB of that is state. The rest is the program itself, and the rows that connectors and \
                 exchanges hold. Raise the limit, or lower 'parallelism.default'",
                all >> 20
            ),
        };
        let (resident, limit) = (resident >> 20, limit >> 20);
        let failure =
            error!(State, "out of memory: the process holds {resident} MiB, and '{SETTING}' is {limit} MiB. {cause}");
        self.report(Report::Failed(failure));
        // The supervisor may be busy with a checkpoint, and nothing must grow meanwhile.
        self.halted.store(true, Relaxed);
    }
}

fn is_negligible(limit: u64) -> bool {
    ALL_BYTES.load(Relaxed) < limit / 100 * NEGLIGIBLE_PERCENT
}
