//! The interactive shell.

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tokio::runtime::Runtime;
use tokio::signal::unix::SignalKind;

use super::on_signal;
use super::output::{self, Format};
use crate::error::{Result, error};
use crate::secret::holds_secret;
use crate::session::{Jobs, Outcome, Session};
use crate::sql::parse::{is_complete, parse_script};

const HELP: &str = "\
Statements end with ';'. Ctrl-C ends a query, and Ctrl-D or QUIT leaves.
INSERT runs in the background: see SHOW JOBS and STOP JOB 'id' [WITH SAVEPOINT] [WITH DRAIN].
SHOW TABLES, DESCRIBE t, EXPLAIN query, SHOW FUNCTIONS and SET tell what there is.";

pub fn run(mut session: Session, format: Format, runtime: &Runtime) -> Result<()> {
    let _context = runtime.enter();
    runtime.spawn(exit_after(on_signal(&[SignalKind::terminate(), SignalKind::hangup()])?, session.jobs()));
    let failed = |cause: ReadlineError| error!(External, "cannot read from the terminal: {cause}");
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(5_000).map_err(failed)?.build())
        .map_err(failed)?;
    let history = std::env::home_dir().map(|home| home.join(".weir_history"));
    // The shell works without a history.
    history.iter().for_each(|file: &PathBuf| _ = editor.load_history(file));
    eprintln!("weir {}. Type HELP for help.", env!("CARGO_PKG_VERSION"));
    let mut typed = String::new();
    let outcome = loop {
        match editor.readline(if typed.is_empty() { "weir> " } else { "   -> " }) {
            Ok(line) => typed += &(line + "\n"),
            Err(ReadlineError::Interrupted) => typed.clear(),
            Err(ReadlineError::Eof) if typed.is_empty() => break Ok(()),
            Err(ReadlineError::Eof) => {
                break Err(error!(Invalid, "the input ends in a statement with no ';', which was not run"));
            }
            Err(cause) => break Err(failed(cause)),
        }
        match typed.trim().trim_end_matches(';').to_uppercase().as_str() {
            "QUIT" | "EXIT" | "\\Q" => break Ok(()),
            "HELP" | "\\?" => eprintln!("{HELP}"),
            _ if !is_complete(&typed) => continue,
            _ => {
                if !holds_secret(&typed) && editor.add_history_entry(typed.trim()).map_err(failed)? {
                    history.iter().for_each(|file| _ = editor.append_history(file));
                }
                runtime
                    .block_on(submit(&mut session, &typed, format))
                    .unwrap_or_else(|error| tracing::error!("{error}"));
            }
        }
        typed.clear();
    };
    outcome.and(runtime.block_on(session.stop()))
}

/// The prompt cannot be woken, so the process ends from here.
async fn exit_after(signal: impl Future<Output = ()>, jobs: Jobs) {
    signal.await;
    let stopped = jobs.stop().await.inspect_err(|error| tracing::error!("{error}"));
    std::process::exit(stopped.is_err().into());
}

async fn submit(session: &mut Session, sql: &str, format: Format) -> Result<()> {
    let interrupted = on_signal(&[SignalKind::interrupt()])?;
    let statements = async {
        for statement in parse_script(sql)? {
            match session.run(statement).await? {
                Outcome::Rows(rows) => _ = output::print(rows, format).await?,
                Outcome::Job(job) => {
                    tracing::info!("job {} has started", job.id());
                    tokio::spawn(async move {
                        match job.wait().await {
                            Ok(status) => tracing::info!("job {} is {}", job.id(), status.name()),
                            Err(error) => tracing::error!("job {}: {error}", job.id()),
                        }
                    });
                }
                Outcome::Done => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        () = interrupted => Ok(()),
        outcome = statements => outcome,
    }
}
