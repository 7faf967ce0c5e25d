//! A streaming SQL engine that runs Flink SQL.

pub mod connector;
pub mod data;
pub mod error;
pub mod format;
pub mod function;
pub mod operator;
pub mod options;
pub mod state;
