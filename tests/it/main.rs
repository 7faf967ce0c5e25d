//! Tests of the `weir` command and the library, as users reach them.

mod cli;
mod files;
mod patterns;
mod support;
