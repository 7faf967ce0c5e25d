//! Tests of the `weir` command and the library, as users reach them.

mod bad_rows;
mod cli;
mod files;
mod kafka;
mod patterns;
mod recovery;
mod session;
mod shell;
mod statements;
mod support;
