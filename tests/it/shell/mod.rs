//! `weir` on a terminal.

mod display;
mod prompt;
mod terminal;

pub use self::terminal::Terminal;
