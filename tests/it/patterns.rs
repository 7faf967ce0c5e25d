//! What MATCH_RECOGNIZE does where Flink gives no answer, or a wrong one, to record.

use crate::support::{Ended, Sandbox};

/// A query over the prices 9, 1, 2, 3 and 0, a second apart.
fn recognize(clauses: &str) -> Ended {
    let sandbox = Sandbox::new();
    let rows = [9, 1, 2, 3, 0].iter().zip(0..).map(|(price, second)| format!("{price},2026-03-01 10:00:0{second}\n"));
    sandbox.write("ticks.csv", String::from_iter(rows));
    sandbox.run(&format!(
        "CREATE TABLE ticks (price INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
         WITH ('connector' = 'filesystem', 'path' = 'ticks.csv', 'format' = 'csv');
         SELECT * FROM (SELECT *, CAST(ROW(price) AS ROW<price INT>) AS tick FROM ticks) AS t
         MATCH_RECOGNIZE (ORDER BY ts {clauses})"
    ))
}

#[test]
fn a_match_behind_an_open_attempt_comes_at_the_end() {
    let clauses = "MEASURES A.price AS a, C.tick.price AS c PATTERN (A B*? C) DEFINE C AS C.price > A.price";
    assert_eq!(recognize(clauses).table(), ["1|2", "2|3"]);
}

#[test]
fn a_greedy_variable_may_end_the_pattern() {
    let clauses = "MEASURES A.price AS a, COUNT(B.price) AS n AFTER MATCH SKIP PAST LAST ROW
                   PATTERN (A B+) DEFINE B AS B.price > A.price";
    assert_eq!(recognize(clauses).table(), ["1|2"]);
}

#[test]
fn mistakes_are_named() {
    for (clauses, message) in [
        ("PATTERN (A Down) DEFINE Dwon AS price < 0", "no variable Dwon; did you mean 'Down'?"),
        ("PATTERN (A) DEFINE A AS A.prise > 0", "no column 'prise'; did you mean 'price'?"),
        ("PATTERN (A) DEFINE A AS A.price", "is INT, not BOOLEAN"),
        ("PATTERN (A) DEFINE A AS TRUE, A AS FALSE", "A is defined twice"),
        ("PATTERN (A) DEFINE A AS LAST(A.price, -1) > 0", "offset must be a whole number"),
        ("PATTERN (A) DEFINE A AS price IN (SELECT 1)", "a subquery is not supported"),
        ("PATTERN (A{3,2})", "must allow some rows"),
        ("PATTERN (A) WITHIN INTERVAL '1' MONTH", "a constant interval of days or less"),
        ("PATTERN (A) WITHIN INTERVAL '0' SECOND", "WITHIN must be positive"),
        ("PATTERN (A) WITIHN INTERVAL '1' SECOND", "expected WITHIN or DEFINE, found WITIHN"),
        ("PATTERN (A B) SUBSET U = (A, B)", "SUBSET"),
        ("PATTERN (A", "its clauses in brackets"),
    ] {
        recognize(&format!("MEASURES A.price AS a {clauses}")).fails_with(&[message]);
    }
}
