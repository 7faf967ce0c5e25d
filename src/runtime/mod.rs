//! Runs a job graph on timely dataflow.
//!
//! A job has one thread per worker and a supervisor. Each worker runs its subtask of every chain of
//! operators; the supervisor takes checkpoints, commits output and restarts the workers after a fault.

mod chain;
mod checkpointer;
mod control;
mod coordinator;
mod exchange;
mod graph;
mod job;
mod metrics;
mod monitor;
mod pace;
mod recovery;
mod source;
mod stage;
mod suspects;
mod watermark;
mod worker;

pub use graph::{
    DEAD_LETTER_PORT, Edge, EventTime, Fan, JobGraph, Node, NodeId, OperatorNode, Partitioner, Partitioning, Task,
    TimeUse,
};
pub use job::{CheckpointSettings, Job, JobSettings, JobStatus, Stop};
pub use metrics::OperatorMetrics;
pub use worker::panic_message;
