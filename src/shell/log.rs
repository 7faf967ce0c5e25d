//! Notices, warnings and errors, a line each on standard error.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use clap::ValueEnum;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::report::Failure;
use crate::runtime::Notice;

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// For people
    #[default]
    Text,
    /// An object on each line, with timestamp, level and message
    Json,
}

static WARNINGS: Mutex<Vec<Notice>> = Mutex::new(Vec::new());

pub fn to_standard_error(verbose: bool, format: LogFormat) {
    let ours = Targets::new().with_target("weir", if verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer().with_writer(|| super::screen::Log);
    let lines = match format {
        LogFormat::Text => lines.event_format(Line).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(KeepWarnings).with(ours).init();
}

/// The latest warnings that are in no job's history, such as those of connectors, and the script's error.
pub fn recent_warnings() -> Vec<Notice> {
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Keeps the error that has ended a script for the job page, which is gone by the time that it is logged.
pub fn keep_failure(failure: &Failure) {
    Notice::new(&failure.to_string(), true).add_to(&mut WARNINGS.lock().unwrap_or_else(PoisonError::into_inner));
}

fn message(event: &Event<'_>) -> String {
    let mut message = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        if field.name() == "message" {
            message = format!("{value:?}");
        }
    });
    message
}

struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Line {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "note",
        };
        writeln!(writer, "{level}: {}", message(event))
    }
}

struct KeepWarnings;

impl<S: Subscriber> Layer<S> for KeepWarnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == Level::WARN && event.metadata().fields().field("job").is_none() {
            Notice::new(&message(event), false).add_to(&mut WARNINGS.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }
}
