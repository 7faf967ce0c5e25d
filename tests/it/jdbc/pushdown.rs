//! Conditions and limits that the server applies.

use super::server::{Database, Kind, on_all_servers};
use crate::support::Sandbox;

on_all_servers!(the_server_leaves_out_no_row_that_weir_would_keep, rows_that_are_ruled_out_never_arrive);

fn the_server_leaves_out_no_row_that_weir_would_keep(kind: Kind) {
    let (reading, instant) = kind.pick(("TIMESTAMP", "TIMESTAMPTZ"), ("DATETIME(6)", "TIMESTAMP(6) NULL"));
    let latin = kind.pick("VARCHAR(9)", "VARCHAR(9) CHARACTER SET latin1");
    let backslash = kind.pick(r"\", r"\\");
    let database = Database::new(
        kind,
        &format!(
            "CREATE TABLE t (id BIGINT, price DECIMAL(9, 3), ratio REAL, name {latin}, code CHAR(4), born DATE,
               seen {reading}, paid {instant}, local_paid {instant});
             INSERT INTO t VALUES
               (1, 1.004, 0.1, 'ann', 'ab', '2026-03-01', '2026-03-01 10:00:00.999999', '2026-03-01 10:00:00.6', '2026-03-01 10:00:00'),
               (2, 0.995, 0.2, 'Ann', 'AB', '2026-03-02', '2026-03-01 10:00:01', '2026-03-01 23:00:00', '2026-03-01 23:00:00'),
               (3, -0.005, 0.3, 'it''s{backslash}', 'ab c', '1969-12-31', '1969-12-31 23:59:59.5', '2026-09-01 10:00:00', '2026-09-01 10:00:00'),
               (9007199254740993, 7, 0.4, 'é', '', '9999-12-31', '9999-12-31 23:59:59', '1971-01-01 00:00:00', '2037-12-31 00:00:00'),
               (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
        ),
    );
    let table = database.table(
        "t (id BIGINT, price DECIMAL(9, 2), ratio FLOAT, name STRING, code STRING, born DATE, seen TIMESTAMP(0),
           paid TIMESTAMP_LTZ(0), local_paid TIMESTAMP(3))",
        "",
    );
    let conditions = [
        "id < 2.5",
        "3 <= id AND id < 9007199254740993",
        "id = 9007199254740992e0",
        "id IN (1, 3) OR name IS NULL",
        "id = 1 OR ratio > 0.25",
        "price = 1.00",
        "price <= 1",
        "price >= 1",
        "price IN (-0.01, 0.00, 7)",
        "ratio = CAST(0.1 AS FLOAT)",
        r"name IN ('Ann', 'it''s\')",
        "name > 'B'",
        "name IN ('é', '☕')",
        "code = 'ab'",
        "code = ''",
        "born < DATE '2026-03-02' AND born IS NOT NULL",
        "seen = TIMESTAMP '2026-03-01 10:00:00'",
        "seen <= TIMESTAMP '1969-12-31 23:59:59'",
        "seen >= TIMESTAMP '9999-12-31 23:59:59'",
        "paid <= CAST('2026-03-02 00:00:00' AS TIMESTAMP_LTZ(0))",
        "paid > CAST('2026-03-02 00:00:00' AS TIMESTAMP_LTZ(0))",
        "local_paid BETWEEN TIMESTAMP '2026-03-01 00:00:00' AND TIMESTAMP '2026-09-02 02:00:00'",
    ];
    // The conditions are first computed as columns, for which the server is asked for all rows.
    let run = |query: &str| {
        Sandbox::new().run(&format!("SET 'table.local-time-zone' = 'Pacific/Kiritimati'; {table} {query}")).table()
    };
    let verdicts =
        run(&format!("SELECT id, {} FROM t", conditions.map(|condition| format!("({condition})")).join(", ")));
    for (number, condition) in conditions.into_iter().enumerate() {
        let rows = verdicts.iter().map(|row| Vec::from_iter(row.split('|')));
        let expected: Vec<_> = rows.filter(|row| row[number + 1] == "TRUE").map(|row| row[0]).collect();
        assert!(!expected.is_empty(), "{condition}");
        assert_eq!(run(&format!("SELECT id FROM t WHERE {condition}")), expected, "{condition}");
    }
}

fn rows_that_are_ruled_out_never_arrive(kind: Kind) {
    // weir cannot read the last row.
    let reading = kind.pick("TIMESTAMP", "DATETIME");
    let database = Database::new(
        kind,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, n VARCHAR(9), name VARCHAR(9), seen {reading});
             INSERT INTO t VALUES (1, '10', 'a', '2026-03-01'), (2, '20', 'a', '2026-03-02'), (3, 'x', 'b', '2026-03-03')"
        ),
    );
    let table = database.table(
        "t (id INT, n INT, name STRING, seen TIMESTAMP(3), WATERMARK FOR seen AS seen, PRIMARY KEY (id) NOT ENFORCED)",
        "",
    );
    let plain = table.replace("WATERMARK FOR seen AS seen, ", "");
    let run = |table: &str, query: &str| Sandbox::new().run(&format!("{table} {query}"));
    for rest in ["WHERE id < 3", "WHERE name = 'a'", "WHERE seen < TIMESTAMP '2026-03-02 01:00:00'", "LIMIT 2"] {
        assert_eq!(run(&plain, &format!("SELECT n FROM t {rest}")).table(), ["10", "20"], "{rest}");
    }
    assert_eq!(run(&plain, "SELECT n + 1 FROM t LIMIT 1 OFFSET 1").table(), ["21"]);
    let both = "SELECT n FROM t WHERE id = 1 UNION ALL SELECT n FROM t WHERE id = 2";
    assert_eq!(run(&plain, both).table(), ["10", "20"]);
    let plan = run(&plain, "EXPLAIN SELECT n FROM t WHERE id < 3 AND name LIKE 'a%'").ok().stdout;
    assert!(plan.contains("table 't', asking for rows WHERE id < 3"), "{plan}");

    // Another use wants all rows, and so does the watermark.
    run(&plain, "SELECT n FROM t WHERE id = 1 UNION ALL SELECT n FROM t").fails_with(&["'x'"]);
    run(&table, "SELECT n, seen FROM t WHERE id < 3").fails_with(&["'x'"]);
}
