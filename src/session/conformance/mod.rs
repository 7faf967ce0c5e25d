//! Runs the conformance cases, whose answers were recorded on Flink.

mod cases;
mod fuzz;
mod midway;

use futures::TryStreamExt;
use futures::executor::block_on;

use self::cases::{Case, Expected, judge};
use super::{Outcome, Session};
use crate::cluster::Cluster;
use crate::data::Batch;
use crate::error::{ErrorKind, Result};

/// Runs every case, with `answer` for the queries.
fn check_all(settings: &[(&str, &str)], answer: impl Fn(&mut Session, &str) -> Result<Vec<Batch>>) {
    check_all_as(None, settings, answer);
}

/// The processes of a cluster other than the first must get no rows.
fn check_all_as(
    cluster: Option<Cluster>,
    settings: &[(&str, &str)],
    answer: impl Fn(&mut Session, &str) -> Result<Vec<Batch>>,
) {
    let (mut faults, mut queries) = (Vec::new(), 0);
    let gets_rows = cluster.as_ref().is_none_or(|cluster| cluster.process() == 0);
    for file in cases::all() {
        let mut session = Session::new();
        cluster.iter().for_each(|cluster| session.join(cluster.clone()));
        settings.iter().for_each(|(key, value)| session.set(key, value).unwrap());
        for Case { place, sql, expected } in file {
            let verdict = match expected {
                Expected::Accepted => run(&mut session, &sql).map(drop).map_err(|error| error.to_string()),
                Expected::Refused => match run(&mut session, &sql) {
                    Ok(_) => Err("it was accepted".into()),
                    Err(error) if error.kind() == ErrorKind::Internal => Err(error.to_string()),
                    Err(_) => Ok(()),
                },
                Expected::Table { rows, append_only } => {
                    queries += 1;
                    let rows = if gets_rows { rows } else { Vec::new() };
                    let changes = answer(&mut session, &sql).map_err(|error| error.to_string());
                    changes.and_then(|changes| judge(&changes, session.settings.plan.env.zone, &rows, append_only))
                }
            };
            faults.extend(verdict.err().map(|fault| format!("{place}: {fault}")));
        }
    }
    assert!(
        queries > 150 && faults.is_empty(),
        "{} faults with {queries} queries:\n{}",
        faults.len(),
        faults.join("\n")
    );
}

fn run(session: &mut Session, sql: &str) -> Result<Vec<Batch>> {
    block_on(async {
        match session.execute(sql).await? {
            Outcome::Rows(rows) => rows.try_collect().await,
            Outcome::Job(job) => job.wait().await.map(|_| Vec::new()),
            Outcome::Done => Ok(Vec::new()),
        }
    })
}

#[test]
fn at_parallelism_1() {
    check_all(&[("parallelism.default", "1")], run);
}

#[test]
fn at_parallelism_3() {
    check_all(&[("parallelism.default", "3")], run);
}

#[test]
fn at_parallelism_1_row_by_row() {
    check_all(&[("parallelism.default", "1"), ("weir.batch-rows", "1")], run);
}

#[test]
fn at_parallelism_3_row_by_row() {
    check_all(&[("parallelism.default", "3"), ("weir.batch-rows", "1")], run);
}

/// Each process is a thread with its own session, port and connections.
#[cfg(feature = "cluster")]
fn check_all_on_three_processes(settings: &'static [(&str, &str)]) {
    let (ended, ends) = std::sync::mpsc::channel();
    let processes = Cluster::on_loopback(3);
    for cluster in processes.clone() {
        let ended = ended.clone();
        std::thread::spawn(move || {
            let check = std::panic::AssertUnwindSafe(|| check_all_as(Some(cluster), settings, run));
            ended.send(std::panic::catch_unwind(check).is_ok())
        });
    }
    // The others would wait for ever for one that has failed.
    assert!(ends.iter().take(processes.len()).all(|passed| passed));
}

#[cfg(feature = "cluster")]
#[test]
fn on_three_processes() {
    check_all_on_three_processes(&[("parallelism.default", "6")]);
}

#[cfg(feature = "cluster")]
#[test]
fn on_three_processes_row_by_row() {
    check_all_on_three_processes(&[("parallelism.default", "3"), ("weir.batch-rows", "1")]);
}

#[test]
fn stopped_midway_and_restored_at_another_parallelism() {
    check_all(&[("weir.batch-rows", "1")], midway::answer);
}

const ALWAYS_BEHIND: (&str, &str) = ("weir.backlog-rows", "0");

#[test]
fn as_a_backlog() {
    check_all(&[ALWAYS_BEHIND, ("parallelism.default", "3"), ("weir.batch-rows", "3")], run);
}

#[test]
fn as_a_backlog_that_is_stopped_midway() {
    check_all(&[ALWAYS_BEHIND, ("weir.batch-rows", "1")], midway::answer);
}

#[cfg(feature = "cluster")]
#[test]
fn as_a_backlog_on_three_processes() {
    check_all_on_three_processes(&[ALWAYS_BEHIND, ("parallelism.default", "3"), ("weir.batch-rows", "5")]);
}

const ALWAYS_SPILLS: (&str, &str) = ("weir.state-memory-limit", "0");

#[test]
fn spilled_after_every_batch() {
    check_all(&[ALWAYS_SPILLS, ("parallelism.default", "3")], run);
}

#[test]
fn spilled_after_every_row() {
    check_all(&[ALWAYS_SPILLS, ("parallelism.default", "1"), ("weir.batch-rows", "1")], run);
}

#[test]
fn spilled_after_every_row_and_stopped_midway() {
    check_all(&[ALWAYS_SPILLS, ("weir.batch-rows", "1")], midway::answer);
}
