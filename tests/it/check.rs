//! `weir check`, and the places of errors.

use std::net::TcpListener;

use weir::Session;

use crate::support::{Ended, Sandbox};

fn check(sandbox: &Sandbox, sql: &str) -> Ended {
    sandbox.write("job.sql", sql);
    sandbox.spawn(&mut sandbox.command(&["check", "job.sql", "--catalog", "catalog.json"])).wait()
}

#[test]
fn every_statement_that_would_not_run_is_reported() {
    let ended = check(
        &Sandbox::new(),
        "CREATE TABLE a (n INT) WITH ('connector' = 'datagen');
         CREATE TABLE b (n INT) WITH ('connector' = 'elasticsearch-7');
         CREATE FUNCTION f AS 'com.example.F';
         SELECT n FROM a WHERE;
         SELECT nn FROM b;
         SELECT n FROM a;
         EXECUTE STATEMENT SET BEGIN INSERT INTO c VALUES (1); INSERT INTO d VALUES (1); END;
         SELECT 'open",
    );
    ended.fails_with(&[
        "elasticsearch-7",
        "CREATE FUNCTION is not supported",
        "expected an expression",
        "did you mean 'n'?",
        "no table 'c'",
        "no table 'd'",
        "Unterminated",
        "6 of 8 statements would not run",
    ]);
}

#[test]
fn several_files_are_checked_as_one_script() {
    let sandbox = Sandbox::new();
    sandbox.write("tables.sql", "CREATE VIEW v AS SELECT 1 AS n;\nSELEC 1;\nSELECT * FROM 'absent.csv'");
    sandbox.write("job.sql", "SELECT nn FROM v;\nSELECT n FROM v");
    sandbox.spawn(&mut sandbox.command(&["check", "tables.sql", "job.sql"])).wait().fails_with(&[
        "error: tables.sql, line 2, column 1",
        "warning: tables.sql, line 3, column 15: not checked",
        "error: job.sql, line 1, column 8: there is no column 'nn'",
        "2 of 5 statements would not run",
    ]);
}

#[test]
fn nothing_is_contacted_run_or_written() {
    let (sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    let kafka = format!(
        "WITH ('connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = '{address}', 'format' = 'json')"
    );
    let ended = check(
        &sandbox,
        &format!(
            "CREATE TABLE declared (n INT) {kafka}; CREATE TABLE inferred {kafka}; CREATE VIEW v AS SELECT n FROM inferred;
             CREATE TABLE copy WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv') AS SELECT n FROM declared;
             INSERT INTO declared SELECT n FROM v; SHOW TOPICS; EXPLAIN ANALYZE SELECT n FROM declared; SELECT 1"
        ),
    )
    .ok();
    assert!(
        ended.stdout.is_empty() && ended.stderr.contains("3 of 8 statements could not be checked"),
        "{}",
        ended.stderr
    );
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
    assert!(["out", ".weir", "catalog.json"].iter().all(|name| !sandbox.path(name).exists()));
}

#[test]
fn an_error_points_at_the_word_and_suggests_the_nearest() {
    let tables = "CREATE TABLE orders (id INT, item STRING, r ROW<part INT>) WITH ('connector' = 'datagen');
        CREATE TABLE sink (id INT) WITH ('connector' = 'blackhole');
        CREATE TABLE gone LIKE sink (EXCLUDING OPTIONS); CREATE VIEW v AS SELECT 1 AS n; CREATE VIEW w AS SELECT n FROM v; DROP VIEW v";
    for (marked, hint) in [
        ("SELECT ordres.id FROM «ordres»", "'orders'?"),
        ("SELECT id,\n  «itme» FROM orders", "'item'?"),
        ("SELECT «ordres.id» FROM orders", "'orders.id'?"),
        ("SELECT orders.r.«prat» FROM orders", "'part'?"),
        ("SELECT 'é', «uper»(item) FROM orders", "'UPPER'?"),
        ("SELECT «cuont»(id) FROM orders", "'COUNT'?"),
        ("SELECT UPPER(item), «UPPER»(item, id) FROM orders", ""),
        ("SELECT * FROM TUMBLE(TABLE orders, DESCRIPTOR(«ide»), INTERVAL '1' DAY)", "'id'?"),
        ("SELECT * FROM orders «/*+ OPTIONS('rows-per-secnod' = '1') */»", "'rows-per-second'?"),
        ("SELECT CAST(id AS «STIRNG») FROM orders", "'STRING'?"),
        ("SELECT n FROM «w»", "no table 'v'"),
        ("INSERT INTO sink («idd») VALUES (1)", "'id'?"),
        ("INSERT INTO «snik» VALUES (1)", "'sink'?"),
        ("INSERT INTO «gone» VALUES (1)", "'connector' is required"),
        ("CREATE TABLE t (n INT) WITH (\n'connector' = «'kafak'»)", "'kafka'?"),
        ("CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'p', 'format' = «'jsno'»)", "'json'?"),
        ("CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', «'pth'» = 'p')", "'path'?"),
        ("SET «'parallelism.defualt'» = '1'", "'parallelism.default'?"),
        ("USE «default_databse»", "'default_database'?"),
    ] {
        let mut session = Session::new();
        session.execute_blocking(tables, &[]).unwrap();
        let Err(error) = session.execute_blocking(&marked.replace(['«', '»'], ""), &[]) else {
            panic!("{marked} ran")
        };
        let (before, word) = marked.split_once('»').unwrap().0.split_once('«').unwrap();
        let expected =
            (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1, word.len());
        assert_eq!(error.place().map(|at| (at.line, at.column, at.length)), Some(expected), "{marked}: {error}");
        assert!(error.message().contains(hint), "{marked}: {error}");
    }
}
