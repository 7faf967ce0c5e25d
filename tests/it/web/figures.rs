//! The snapshot that the page and the metrics are made from.

use futures::executor::block_on_stream;
use weir::{JobSnapshot, Session};

use crate::support::{Sandbox, eventually};

#[test]
fn a_files_lag_and_progress_follow_a_slow_reader() {
    let (sandbox, mut session) = (Sandbox::new(), Session::new());
    sandbox.write("in/a.csv", "123456789\n".repeat(10_000));
    let sql = format!(
        "SET 'weir.batch-rows' = '10'; CREATE TABLE t (n INT)
         WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv'); SELECT n FROM t",
        sandbox.path("in").display()
    );
    let rows = session.query_blocking(&sql, &[]).unwrap();
    let job = rows.job().unwrap().clone();
    let is_held_up = |snapshot: JobSnapshot| {
        let (read, source) = (snapshot.rows_read(), &snapshot.operators[0]);
        (1..10_000).contains(&read)
            && snapshot.lag().bytes == Some(100_000 - 10 * read)
            && snapshot.progress() == Some(read as f64 / 10_000.0)
            && source.splits().map(|split| (&*split.name, split.rows)).eq([("a.csv", read)])
            && source.total(|subtask| subtask.backpressured_nanos) > 0
    };
    assert!(eventually(|| is_held_up(job.snapshot())), "{:#?}", job.snapshot());

    assert_eq!(block_on_stream(rows).map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 10_000);
    let last = job.snapshot();
    assert_eq!((last.rows_read(), last.progress(), last.operators[0].splits().count()), (10_000, Some(1.0), 0));
    assert_eq!((&*last.status, last.history.ended_at.is_some()), ("FINISHED", true));
}

#[test]
fn a_snapshot_survives_a_binary_encoding() {
    let rows = Session::new().query_blocking("SELECT COUNT(*) FROM (VALUES (1), (2))", &[]).unwrap();
    rows.job().unwrap().join().unwrap();
    let snapshot = rows.job().unwrap().snapshot();
    let copy: JobSnapshot = postcard::from_bytes(&postcard::to_stdvec(&snapshot).unwrap()).unwrap();
    assert_eq!((copy.rows_read(), format!("{copy:?}")), (2, format!("{snapshot:?}")));
}
