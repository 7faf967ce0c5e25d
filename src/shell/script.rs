//! `weir run`.

use std::path::Path;

use tokio::signal::unix::SignalKind;

use super::on_signal;
use super::output::{self, Format, Printed};
use crate::error::{Result, bail, error};
use crate::session::{Outcome, Session};
use crate::sql::parse::{Located, parse_script};

pub fn read(file: &Path) -> Result<String> {
    let text = if file == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(file) };
    text.map_err(|cause| error!(Invalid, "cannot read {}: {cause}", file.display()))
}

/// However the script ends, the jobs that still run stop at a last checkpoint.
pub async fn run(mut session: Session, sql: &str, format: Format) -> Result<()> {
    let (statements, jobs) = (parse_script(sql)?, session.jobs());
    let on_interrupt = || on_signal(&[SignalKind::interrupt(), SignalKind::terminate()]);
    let interrupted = on_interrupt()?;
    let outcome = tokio::select! {
        outcome = run_statements(&mut session, statements, format) => outcome,
        () = interrupted => Ok(()),
    };
    tokio::select! {
        stopped = jobs.stop() => outcome.and(stopped),
        () = on_interrupt()? => bail!(External, "interrupted before the last checkpoint; the jobs resume from the one before"),
    }
}

async fn run_statements(session: &mut Session, statements: Vec<Located>, format: Format) -> Result<()> {
    for statement in statements {
        let earlier_jobs = session.jobs();
        let this_one = async {
            match session.run(statement).await? {
                Outcome::Rows(rows) => output::print(rows, format).await,
                Outcome::Job(job) if job.is_bounded() => job.wait().await.map(|_| Printed::All),
                _ => Ok(Printed::All),
            }
        };
        let printed = tokio::select! {
            biased;
            printed = this_one => printed?,
            Err(failure) = earlier_jobs.wait() => return Err(failure),
        };
        if printed == Printed::UntilClosed {
            return Ok(());
        }
    }
    session.end_script().await
}
