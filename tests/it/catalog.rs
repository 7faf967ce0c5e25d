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
fn a_temporary_object_hides_a_permanent_one_until_it_is_dropped() {
    let sandbox = Sandbox::new();
    sandbox.write("kept.csv", "1\n");
    sandbox.write("own.csv", "2\n");
    let table = "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'kept.csv', 'format' = 'csv')";
    let definitions = format!("{table}; CREATE VIEW v AS SELECT n FROM t");
    let (hide, view) = ("CREATE TEMPORARY TABLE t WITH ('path' = 'own.csv') LIKE t", "VIEW t (n) AS VALUES (3)");
    run(&sandbox, &definitions).ok();
    let before = stored(&sandbox);
    for (sql, expected) in [
        (format!("{hide}; SELECT * FROM v"), &["2"][..]),
        (format!("{hide}; SHOW TABLES"), &["t", "v"]),
        (format!("{hide}; DROP TEMPORARY TABLE t; SELECT * FROM v"), &["1"]),
        (format!("{hide}; DROP TABLE t; SELECT * FROM v"), &["1"]),
        (format!("CREATE TEMPORARY {view}; SELECT * FROM v"), &["3"]),
        ("CREATE TEMPORARY VIEW IF NOT EXISTS v AS VALUES (4); SELECT * FROM v".into(), &["4"]),
        ("CREATE OR REPLACE TEMPORARY VIEW v AS VALUES (4); DROP VIEW v; SELECT * FROM v".into(), &["1"]),
    ] {
        assert_eq!(run(&sandbox, &sql).table(), expected, "{sql}");
        assert_eq!(sandbox.run(&format!("{definitions}; {sql}")).table(), expected, "with no file: {sql}");
    }
    assert_eq!(run(&sandbox, &format!("CREATE TEMPORARY {view}; {definitions}; SELECT * FROM v")).table(), ["3"]);
    run(&sandbox, &format!("{hide}; {hide}")).fails_with(&["'t' already exists"]);
    run(&sandbox, "CREATE TEMPORARY VIEW t AS SELECT n FROM t").fails_with(&["reads itself"]);
    assert_eq!(stored(&sandbox), before);

    let replace = table.replace("CREATE", "CREATE OR REPLACE").replace("kept", "own");
    assert_eq!(run(&sandbox, &format!("CREATE TEMPORARY {view}; {replace}; SELECT * FROM v")).table(), ["3"]);
    assert_eq!(run(&sandbox, "SELECT * FROM v").table(), ["2"]);
    let views = "CREATE TEMPORARY VIEW w AS VALUES (5); CREATE OR REPLACE VIEW w AS VALUES (6); SELECT * FROM w";
    assert_eq!(run(&sandbox, views).table(), ["6"]);
}

#[test]
fn or_replace_redefines_a_table_unless_the_statement_fails() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "1,2\n");
    let table = |columns: &str, path: &str| {
        format!(
            "CREATE OR REPLACE TABLE t {columns} WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv')"
        )
    };
    run(&sandbox, &format!("{}; CREATE VIEW v AS SELECT * FROM t", table("(a INT, b INT)", "a.csv"))).ok();
    run(&sandbox, &table("(a INT, b INT, c AS a + b)", "a.csv")).ok();
    assert_eq!(run(&sandbox, "SELECT * FROM t").table(), ["1|2|3"]);
    let before = stored(&sandbox);
    for (sql, message) in [
        ("SELECT * FROM v".to_owned(), "its columns differ; create it again"),
        (table("(a INT, a INT)", "a.csv"), "two columns are called 'a'"),
        (table("", "out") + " AS SELECT a, COUNT(*) AS n FROM t GROUP BY a", "takes only inserts"),
        ("CREATE OR REPLACE TABLE v (a INT)".to_owned(), "'v' already exists as a view; drop it first"),
        ("CREATE OR REPLACE TABLE IF NOT EXISTS t (a INT)".to_owned(), "IF NOT EXISTS is not supported"),
    ] {
        run(&sandbox, &sql).fails_with(&[message]);
        assert_eq!(stored(&sandbox), before, "{sql}");
    }
    run(&sandbox, &(table("", "out") + " AS SELECT c FROM t")).ok();
    assert_eq!(run(&sandbox, "SELECT * FROM t").table(), ["3"]);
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
