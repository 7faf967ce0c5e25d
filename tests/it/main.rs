//! Tests of the `weir` command and the library, as users reach them.

mod api;
mod bad_rows;
mod catalog;
mod check;
mod cli;
mod cluster;
mod docs;
mod explain;
mod files;
mod inference;
mod jdbc;
mod kafka;
mod layers;
mod limits;
mod minio;
mod patterns;
mod pipeline;
mod recovery;
mod secrets;
mod session;
mod shell;
mod socket;
mod statements;
mod stored;
mod support;
mod web;
