//! What the supervisor and the workers share, and tell each other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use super::graph::{JobGraph, NodeId};
use super::job::{JobSettings, Stop};
use super::metrics::Metrics;
use crate::connector::{JobIdentity, Positions, Prepared, RollCall};
use crate::data::KeyGroups;
use crate::data::time::Millis;
use crate::error::{Error, Result};
use crate::state::checkpoint::{Chunk, Folder, OperatorState, SourceState};

/// One run of the workers, from a checkpoint until the job ends or fails.
pub struct Attempt {
    pub graph: Arc<JobGraph>,
    pub settings: JobSettings,
    pub identity: JobIdentity,
    pub key_groups: KeyGroups,
    /// Where each source begins.
    pub sources: BTreeMap<NodeId, SourceState>,
    /// The state to restore, and the folder that holds its segments.
    pub operators: BTreeMap<NodeId, (OperatorState, Folder)>,
    pub metrics: Arc<Metrics>,
    pub roll_call: RollCall,
    pub messages: Sender<Message>,
    pub halted: AtomicBool,
}

impl Attempt {
    /// Tells the supervisor something. If it has gone, the workers are about to be halted.
    pub fn report(&self, report: Report) {
        self.messages.send(Message::Report { generation: self.identity.generation, report }).ok();
    }

    pub fn is_halted(&self) -> bool {
        self.halted.load(Ordering::Relaxed)
    }
}

/// From the supervisor to every worker.
#[derive(Clone, Copy, Debug)]
pub enum Command {
    Checkpoint(Barrier),
    /// The sources are to end as if their input had.
    Drain,
}

/// Divides the stream: a checkpoint holds the effects of all earlier epochs.
#[derive(Clone, Copy, Debug)]
pub struct Barrier {
    /// The epoch that begins after it.
    pub epoch: u64,
    pub snapshot: Snapshot,
    /// Nothing is processed after it.
    pub last: bool,
}

/// How much of the stores a checkpoint saves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snapshot {
    Nothing,
    Changes,
    Full,
}

/// To the supervisor.
pub enum Message {
    /// From a worker. One from before a restart has an older generation.
    Report {
        generation: u64,
        report: Report,
    },
    Stop(Stop),
    Savepoint(SavepointRequest),
    Cancel,
}

/// Asks for a copy of the next checkpoint in a new folder below `parent`.
pub struct SavepointRequest {
    pub parent: PathBuf,
    pub reply: oneshot::Sender<Result<PathBuf>>,
}

pub enum Report {
    /// A worker has restored its state.
    Ready,
    /// One subtask's share of the running checkpoint.
    Part {
        node: NodeId,
        subtask: usize,
        part: Part,
    },
    /// A subtask of a chain has reported all its parts.
    ChainSaved,
    /// Much output waits for a checkpoint.
    WantsCheckpoint,
    /// A subtask of a sink has reached the end of its input.
    SinkEnded,
    Failed(Error),
}

pub enum Part {
    Source {
        positions: Positions,
        watermarks: BTreeMap<String, Millis>,
    },
    /// Begins the snapshot of an operator that has stores.
    Operator {
        watermark: Millis,
    },
    Store {
        store: usize,
        chunk: Chunk,
    },
    /// How much of a store's snapshots, this one included, is not outdated.
    CurrentBytes(u64),
    Sink(Prepared),
}
