//! Tests of the `weir` command and the library, as users reach them.

mod bad_rows;
mod cli;
mod files;
mod kafka;
mod patterns;
mod support;
