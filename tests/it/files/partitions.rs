//! Wildcards, pruning and success files.

use super::{files, partitioned, table};
use crate::support::Sandbox;

#[test]
fn wildcards_choose_files_and_folders() {
    let sandbox = Sandbox::new();
    for (n, name) in
        ["t/2025/a.csv", "t/2026/a.csv", "t/2026/b.txt", "t/2026/deep/c.csv", "t/2026/.d.csv"].iter().enumerate()
    {
        sandbox.write(name, n.to_string());
    }
    let run = |path: &str, sql: &str| {
        sandbox.run(&(table("t", "n INT", "csv", "").replace("'t'", &format!("'{path}'")) + sql))
    };
    for (path, rows) in
        [("t/*/a.csv", "0 1"), ("t/**/*.csv", "0 1 3"), ("*/20?6", "1 2 3"), ("t/{2025,2026/deep}/*", "0 3")]
    {
        assert_eq!(run(path, "SELECT * FROM t").table().join(" "), rows, "{path}");
    }
    run("t/*.json", "SELECT * FROM t").fails_with(&["there is no file at", "t/*.json"]);
    run("t/*", "INSERT INTO t VALUES (1)").fails_with(&["wildcards"]);
}

#[test]
fn partitions_that_no_query_wants_are_not_read() {
    let sandbox = Sandbox::new();
    for (name, content) in [("t/k=1/a", "10"), ("t/k=2/a", "20"), ("t/k=3/a", "unreadable")] {
        sandbox.write(name, content);
    }
    let select = |query: &str| sandbox.run(&(partitioned("t", "n INT, k INT", "k", "csv", "") + query));
    assert_eq!(select("SELECT n FROM t WHERE k + 1 < 4 AND n > 10").table(), ["20"]);
    assert_eq!(select("SELECT n FROM t WHERE k = 1 UNION ALL SELECT n FROM t WHERE k IN (2, 9)").table(), ["10", "20"]);
    assert!(select("SELECT n FROM t WHERE k = 9").table().is_empty());
    select("SELECT n FROM t WHERE k = 1 UNION ALL SELECT n FROM t").fails_with(&["k=3/a, line 1"]);
    select("SELECT n FROM t WHERE k = 1 OR n = 20").fails_with(&["k=3/a, line 1"]);
}

#[test]
fn a_partition_gets_its_success_file_once_the_watermark_has_passed_it_even_after_a_crash() {
    let sandbox = Sandbox::new();
    let commit = ", 'sink.partition-commit.policy.kind' = 'success-file', 'sink.partition-commit.trigger' = 'partition-time', \
                  'sink.partition-commit.delay' = '1 h', 'partition.time-extractor.timestamp-pattern' = '$d $h:00:00'";
    let output = partitioned("o", "ts TIMESTAMP(3), d STRING, h STRING", "d, h", "csv", commit);
    let job = |options| {
        format!(
            "SET 'execution.checkpointing.interval' = '30 ms'; SET 'parallelism.default' = '2'; {} {output}
             INSERT INTO o SELECT ts, DATE_FORMAT(ts, 'yyyy-MM-dd'), DATE_FORMAT(ts, 'HH') FROM i",
            table("i", "ts TIMESTAMP(3), WATERMARK FOR ts AS ts", "csv", options)
        )
    };
    let is_marked = |hour: u32| sandbox.path(format!("o/d=2026-03-01/h={hour}/_SUCCESS")).exists();
    let monitored = job(", 'source.monitor-interval' = '20 ms'");
    sandbox.write("i/a", "2026-03-01 10:10:00\n2026-03-01 11:10:00\n");
    sandbox.start(&monitored).wait_until(|_| is_marked(10));
    assert!(!is_marked(11));
    assert!(files(&sandbox, "o/d=2026-03-01/h=10").iter().all(|name| !name.starts_with('.')));

    sandbox.write("i/b", "2026-03-01 12:10:00\n");
    let mut resumed = sandbox.start(&monitored);
    resumed.wait_until(|_| is_marked(11));
    resumed.stop().ok();
    assert!(!is_marked(12));
    sandbox.run(&job("")).ok();
    assert!(is_marked(12));
    assert_eq!(sandbox.run(&format!("{output} SELECT h FROM o")).table(), ["10", "11", "12"]);
}

#[test]
fn by_the_clock_a_partition_is_committed_with_the_next_checkpoint() {
    let sandbox = Sandbox::new();
    sandbox.write("i/a", "1,a\n");
    let input = table("i", "n INT, k STRING", "csv", ", 'source.monitor-interval' = '20 ms'");
    let output =
        partitioned("o", "n INT, k STRING", "k", "json", ", 'sink.partition-commit.policy.kind' = 'success-file'");
    let mut job = sandbox.start(&format!(
        "SET 'execution.checkpointing.interval' = '30 ms'; {input} {output} INSERT INTO o SELECT * FROM i"
    ));
    job.wait_until(|_| sandbox.path("o/k=a/_SUCCESS").exists());
    assert_eq!(sandbox.run(&format!("{output} SELECT * FROM o")).table(), ["1|a"]);
}
