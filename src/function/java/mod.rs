//! The little languages that Flink's functions inherit from Java.

mod date_parser;
pub mod date_pattern;
pub mod formatter;
pub mod regex;
pub mod zone;
