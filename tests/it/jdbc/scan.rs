//! Reading a whole table, and going on with that after a crash.

use super::server::{Database, Kind, on_all_servers};
use crate::support::{Ended, Sandbox};

const ROWS: usize = 20_000;
const PARTITIONED: &str = "'scan.partition.column' = 'id', 'scan.partition.num' = '4', 'scan.partition.lower-bound' = '3', 'scan.partition.upper-bound' = '9'";

on_all_servers!(
    partitions_read_the_rows_within_their_bounds,
    a_scan_with_a_key_resumes_in_a_table_that_has_changed,
    a_scan_without_a_key_resumes_only_in_the_same_rows,
    a_scan_with_a_condition_resumes,
);

fn partitions_read_the_rows_within_their_bounds(kind: Kind) {
    let database =
        Database::new(kind, &format!("CREATE TABLE t AS SELECT n AS id FROM {}", Database::numbers(kind, 12)));
    let run = |options, query| {
        Sandbox::new()
            .run(&format!("SET 'parallelism.default' = '3'; {} {query}", database.table("t (id INT)", options)))
            .table()
    };
    assert_eq!(run(PARTITIONED, "SELECT * FROM t"), ["3", "4", "5", "6", "7", "8", "9"]);
    assert_eq!(run(PARTITIONED, "SELECT * FROM t WHERE id < 4 OR id > 8"), ["3", "9"]);
    assert_eq!(run(PARTITIONED, "SELECT COUNT(*) FROM (SELECT id FROM t LIMIT 5 OFFSET 1)"), ["5"]);
    assert_eq!(run("'scan.auto-commit' = 'false', 'scan.fetch-size' = '5'", "SELECT COUNT(*) FROM t"), ["12"]);
}

/// Copies a table, slowly.
struct Copy {
    database: Database<'static>,
    sandbox: Sandbox,
    sql: String,
}

impl Copy {
    /// Has the job crash until it has copied some of the rows.
    fn interrupted(kind: Kind, key: &str) -> Self {
        Self::interrupted_with(kind, key, "")
    }

    fn interrupted_with(kind: Kind, key: &str, clause: &str) -> Self {
        // MySQL sorts an ENUM by its place in this list, and compares it by its text.
        let shop = kind.pick("VARCHAR(9)", "ENUM('s1', 's0')");
        let database = Database::new(
            kind,
            &format!(
                "CREATE TABLE t (shop {shop}, id INT, n INT, PRIMARY KEY (shop, id)); CREATE TABLE copied (id INT, n INT);
                 INSERT INTO t SELECT CONCAT('s', MOD(n, 2)), n, 0 FROM {}",
                Database::numbers(kind, ROWS)
            ),
        );
        let sql = format!(
            "SET 'execution.checkpointing.interval' = '1 ms'; {} {} INSERT INTO copied SELECT id, n FROM t {clause}",
            database.table(&format!("t (shop STRING, id INT, n INT{key})"), "'scan.fetch-size' = '4'"),
            database.table("copied (id INT, n INT)", "")
        );
        let this = Self { database, sandbox: Sandbox::new(), sql };
        // The first transaction is the recovery, the second has the first rows, and the third is left to the next start.
        assert_eq!(this.run("jdbc_in_transaction:3").code, None);
        assert!((1..ROWS / 2).contains(&this.database.count("copied")));
        this
    }

    fn run(&self, crash_at: &str) -> Ended {
        self.sandbox.spawn(self.sandbox.script(&self.sql).env("WEIR_CRASH_AT", crash_at)).wait()
    }

    fn finish(&self) {
        self.run("").ok();
        assert_eq!(self.database.sql("SELECT COUNT(*), COUNT(DISTINCT id) FROM copied"), [format!("{ROWS}|{ROWS}")]);
    }
}

fn a_scan_with_a_key_resumes_in_a_table_that_has_changed(kind: Kind) {
    let copy = Copy::interrupted(kind, ", PRIMARY KEY (shop, id) NOT ENFORCED");
    copy.database.sql("DELETE FROM t WHERE id = 2; UPDATE t SET n = 1");
    copy.finish();
    assert_eq!(copy.database.sql("SELECT DISTINCT n FROM copied"), ["0", "1"]);
}

fn a_scan_without_a_key_resumes_only_in_the_same_rows(kind: Kind) {
    Copy::interrupted(kind, "").finish();
    let copy = Copy::interrupted(kind, "");
    copy.database.sql("UPDATE t SET n = 1");
    copy.run("").fails_with(&["have changed", "PRIMARY KEY"]);
}

fn a_scan_with_a_condition_resumes(kind: Kind) {
    let mut keyless = Copy::interrupted_with(kind, "", "WHERE id > 0");
    let begun = keyless.sql.clone();
    keyless.sql = begun.replace("id > 0", "id > -1");
    keyless.run("").fails_with(&["begun with WHERE id > 0", "PRIMARY KEY"]);
    keyless.sql = begun;
    keyless.finish();

    let mut unfiltered = Copy::interrupted(kind, "");
    unfiltered.sql += "WHERE id > 0";
    unfiltered.finish();
}
