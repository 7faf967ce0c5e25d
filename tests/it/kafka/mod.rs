//! The `weir` binary against a real Apache Kafka broker.

mod api;
mod broker;
mod crash;
mod idleness;
mod job;
mod recovery;
mod security;
mod sink;
mod source;
mod topic;
mod upsert;
