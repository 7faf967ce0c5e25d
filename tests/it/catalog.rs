//! `--catalog`.

use std::process::Command;

use weir::Session;

use crate::support::{Ended, Sandbox};

const JDBC: &str = "(n INT) WITH ('connector' = 'jdbc', 'table-name' = 't', 'url' = 'jdbc:mysql://127.0.0.1/x'";

fn command(sandbox: &Sandbox, sql: &str) -> Command {
    let mut command = sandbox.script(sql);
    command.args(["--catalog", "catalog.json"]);
    command
}

fn run(sandbox: &Sandbox, sql: &str) -> Ended {
    sandbox.spawn(&mut command(sandbox, sql)).wait()
}

fn stored(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.path("catalog.json")).unwrap()
}

#[test]
fn what_is_not_temporary_is_there_in_the_next_run() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n");
    let script = "CREATE DATABASE shop COMMENT 'it''s ours'; USE shop;
        CREATE TABLE t (`a``b` AS n + 1) WITH ('connector' = 'filesystem', 'path' = 'a.csv');
        CREATE VIEW doubled (m) COMMENT 'twice' AS SELECT `a``b` * 2 -- all\n FROM t;
        CREATE TEMPORARY VIEW passing AS SELECT 1";
    // The same script can run again, as it must after a crash.
    (0..2).for_each(|_| drop(run(&sandbox, script).ok()));
    assert_eq!(run(&sandbox, "SHOW TABLES FROM shop").table(), ["doubled", "t"]);
    assert_eq!(run(&sandbox, "SELECT m FROM shop.doubled").table(), ["4"]);
    assert_eq!(run(&sandbox, "SHOW CREATE DATABASE shop").table(), ["CREATE DATABASE `shop` COMMENT 'it''s ours'"]);
    assert!(run(&sandbox, "SHOW CREATE VIEW shop.doubled").ok().stdout.contains("COMMENT 'twice'"));
    run(&sandbox, "CREATE VIEW shop.t AS SELECT 1").fails_with(&["already exists"]);
    run(&sandbox, "DROP TABLE shop.t").ok();
    run(&sandbox, "SELECT m FROM shop.doubled").fails_with(&["view 'doubled'", "no table 't'"]);
    assert_eq!(run(&sandbox, "DROP DATABASE shop CASCADE; SHOW DATABASES").table(), ["default_database"]);
    assert!(!stored(&sandbox).contains("shop"));
}

#[test]
fn references_are_stored_and_secrets_are_not() {
    let sandbox = Sandbox::new();
    let create = format!("CREATE TABLE t {JDBC}, 'password' = '${{WEIR_TEST_VALUE}}')");
    sandbox.spawn(command(&sandbox, &create).env("WEIR_TEST_VALUE", "hunter2")).wait().ok();
    for refused in [
        format!("CREATE TABLE u {JDBC}, 'password' = 'hunter2')"),
        format!("CREATE TABLE u {JDBC})").replace("//", "//ada:hunter2@"),
        format!("CREATE TABLE p {JDBC}); CREATE VIEW v AS SELECT * FROM p /*+ OPTIONS('password' = 'hunter2') */"),
    ] {
        run(&sandbox, &refused).fails_with(&["a catalog never stores"]);
    }
    run(&sandbox, &format!("CREATE TEMPORARY TABLE u {JDBC}, 'password' = 'hunter2')")).ok();
    assert!(stored(&sandbox).contains("${WEIR_TEST_VALUE}") && !stored(&sandbox).contains("hunter2"));
    assert_eq!(run(&sandbox, "SHOW TABLES").table(), ["p", "t"]);
    run(&sandbox, "EXPLAIN SELECT * FROM t").fails_with(&["WEIR_TEST_VALUE is not set"]);
}

#[test]
fn processes_that_write_at_once_lose_nothing() {
    let sandbox = Sandbox::new();
    let script = |name: char| String::from_iter((0..15).map(|n| format!("CREATE VIEW {name}{n} AS SELECT {n};")));
    let writers = ['a', 'b', 'c'].map(|name| sandbox.spawn(&mut command(&sandbox, &script(name))));
    writers.into_iter().for_each(|writer| drop(writer.wait().ok()));
    assert_eq!(run(&sandbox, "SHOW VIEWS").table().len(), 45);
}

#[test]
fn a_session_sees_what_another_has_made_unless_it_hides_that() {
    let sandbox = Sandbox::new();
    let [mut first, mut second] = [(); 2].map(|()| Session::with_catalog(sandbox.path("catalog.json")).unwrap());
    let column = |session: &mut Session| {
        session.query_blocking("SELECT * FROM v", &[]).unwrap().schema().field(0).name().clone()
    };
    first.execute_blocking("CREATE TEMPORARY VIEW v AS SELECT 1 AS own", &[]).unwrap();
    second.execute_blocking("CREATE VIEW v AS SELECT ? AS kept", &["it's".into()]).unwrap();
    assert_eq!(column(&mut first), "own");
    first.execute_blocking("CREATE VIEW w AS SELECT 1; DROP VIEW v", &[]).unwrap();
    assert_eq!(column(&mut first), "kept");
    assert_eq!(run(&sandbox, "SELECT * FROM v, w").table(), ["it's|1"]);
}

#[test]
fn version_1_opens_and_what_is_newer_or_no_catalog_is_left_alone() {
    let (sandbox, version_1) = (Sandbox::new(), include_str!("../catalog/1.json"));
    sandbox.write("catalog.json", version_1);
    sandbox.write("orders.csv", "1,2.50,2026-03-01 10:00:00\n2,1.00,2026-03-01 10:00:30\n");
    assert_eq!(run(&sandbox, "SELECT * FROM shop.minutes").table(), ["2026-03-01 10:00:00.000|350.00"]);
    for (text, message) in [
        (version_1.replace("version\": 1", "version\": 2"), "it has format version 2"),
        (version_1[..100].to_owned(), "it is damaged"),
        (r#"{"name": "something else"}"#.to_owned(), "not one of weir's"),
    ] {
        sandbox.write("catalog.json", &text);
        run(&sandbox, "CREATE VIEW v AS SELECT 1").fails_with(&["catalog.json", message]);
        assert_eq!(stored(&sandbox), text);
    }
}
