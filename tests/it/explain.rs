//! EXPLAIN, EXPLAIN ANALYZE, and the notice of state that grows for ever.

use crate::support::Sandbox;

const TABLES: &str = "SET 'parallelism.default' = '2';
    CREATE TABLE t (k INT, v INT, ts TIMESTAMP(3), pt AS PROCTIME(), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'datagen', 'rows-per-second' = '100');
    CREATE TABLE few WITH ('number-of-rows' = '50', 'fields.k.min' = '1', 'fields.k.max' = '1') LIKE t;";
const PATTERN: &str = "SELECT * FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A.v AS v PATTERN (A B)";

fn plan(statements: &str) -> String {
    let stdout = Sandbox::new().run(&format!("{TABLES} {statements}")).ok().stdout;
    stdout.lines().filter_map(|line| line.strip_prefix("+I\t")).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_plan_shows_chains_exchanges_updates_and_state() {
    let expected = "\
chain with parallelism 2
  #1 table 't'
  #2 combine while behind
chain with parallelism 2, from #2 by key
  #3 aggregate by k [updating]
       state: a row for each key, for ever
       to bound it, SET 'table.exec.state.ttl', or group by a window too
  #4 SELECT k, COUNT + 1 AS n [updating]
  #5 the result, as a changelog";
    assert_eq!(plan("EXPLAIN SELECT k, COUNT(*) + 1 AS n FROM t GROUP BY k"), expected);
}

#[test]
fn a_join_with_its_own_maximum_holds_only_the_rows_that_can_reach_it() {
    let by_key = |on| format!("SELECT v FROM t JOIN (SELECT k AS g, MAX(v) AS m FROM t GROUP BY k) ON {on}");
    for (query, has_top_n) in [
        ("SELECT v FROM t WHERE v >= (SELECT MAX(v) FROM t)".into(), true),
        ("SELECT v FROM (SELECT MIN(v) AS m FROM t WHERE k > 1), t WHERE m >= v AND k > 1 AND k < 9".into(), true),
        ("SELECT v FROM t a WHERE v >= (SELECT MAX(v) FROM t b WHERE a.k = b.k)".into(), true),
        (by_key("k = g AND v >= m"), true),
        (by_key("v >= m"), false),
        (by_key("v = g AND v >= m"), false),
        (by_key("k = g AND v <= m"), false),
        (by_key("k = g AND k >= m"), false),
        (by_key("k = g AND v >= m").replace("JOIN", "LEFT JOIN"), false),
        ("SELECT v FROM t WHERE v >= (SELECT MAX(v) FROM few)".into(), false),
        ("SELECT v FROM t WHERE v >= (SELECT MAX(v) FROM t WHERE k > 1)".into(), false),
        ("SELECT v FROM t WHERE v >= (SELECT MAX(v) FILTER (WHERE k > 1) FROM t)".into(), false),
    ] {
        assert_eq!(plan(&format!("EXPLAIN {query}")).contains("Top-N"), has_top_n, "{query}");
    }
}

#[test]
fn each_state_has_its_bound() {
    let windows = |time| {
        format!(
            "SELECT SUM(v) FROM TUMBLE(TABLE t, DESCRIPTOR({time}), INTERVAL '1' DAY) GROUP BY window_start, window_end"
        )
    };
    let over = |call, frame| format!("SELECT {call} OVER (PARTITION BY k ORDER BY ts {frame}) FROM t");
    let join = |hint, right, more| format!("SELECT {hint} a.v FROM t a JOIN {right} b ON a.k = b.k {more}");
    let cases = [
        (windows("ts"), "a row for each key and window, until the watermark passes the window's end"),
        (windows("pt"), "a row for each key and window, until the clock passes the window's end"),
        ("SELECT DISTINCT k FROM few".into(), "a row for each key, until the input ends"),
        ("SELECT DISTINCT k FROM (SELECT k FROM t LIMIT 5)".into(), "a row for each key, until the input ends"),
        ("SELECT MAX(v) FROM t".into(), "one row"),
        ("SELECT COUNT(DISTINCT v) FROM t".into(), "the values that it aggregates, for ever"),
        (
            "SELECT /*+ STATE_TTL('t' = '90 min') */ SUM(v) FROM t GROUP BY k".into(),
            "a row for each key, for 90 min after the key's last change",
        ),
        (join("", "few", ""), "the rows of both sides, until the bounded side ends, and then only that side's"),
        (join("", "t", ""), "the rows of both sides, for ever"),
        (join("/*+ STATE_TTL('b' = '1 d') */", "t", ""), "the rows of both sides, for ever"),
        (
            join("/*+ STATE_TTL('a' = '1 d', 'b' = '1 h') */", "t", ""),
            "the rows of both sides, for 1 d after the key's last change",
        ),
        (
            join("", "t", "AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '1' HOUR"),
            "the rows of both sides, until the watermark passes their interval",
        ),
        (
            over("SUM(v)", "RANGE INTERVAL '1' HOUR PRECEDING"),
            "the rows of each frame, until the watermark passes the frame's range",
        ),
        (over("SUM(v)", "ROWS 3 PRECEDING"), "a frame for each key, for ever"),
        ("SELECT v FROM t ORDER BY v LIMIT 3".into(), "the top rows"),
        (
            "SELECT v FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) = 1".into(),
            "each key that it has seen, for ever",
        ),
        (format!("{PATTERN} DEFINE B AS B.v > 0)"), "unfinished matches, for ever"),
        (
            format!("{PATTERN} WITHIN INTERVAL '1' HOUR DEFINE B AS B.v > 0)"),
            "unfinished matches, until the watermark passes their WITHIN",
        ),
    ];
    for (query, state) in cases {
        let plan = plan(&format!("EXPLAIN {query}"));
        assert_eq!(
            plan.lines().filter_map(|line| line.trim().strip_prefix("state: ")).next_back(),
            Some(state),
            "{query}"
        );
        assert_eq!(plan.contains("to bound it"), state.ends_with("for ever"), "{plan}");
    }
}

#[test]
fn only_the_branch_that_updates_is_marked() {
    let plan = plan("EXPLAIN SELECT DISTINCT k FROM t UNION ALL SELECT MAX(v) FROM t");
    let updates = |step| plan.lines().find(|line| line.contains(step)).unwrap().ends_with("[updating]");
    assert_eq!(["DISTINCT by k", "aggregate"].map(updates), [false, true], "{plan}");
}

#[test]
fn only_state_that_grows_for_ever_gets_a_notice() {
    let notices = |statements: &str| {
        let sandbox = Sandbox::new();
        let mut job = sandbox.start(&format!("{TABLES} {statements}"));
        job.wait_until(|job| job.stdout().contains("+I"));
        job.stderr()
    };
    assert_eq!(
        notices("SELECT k, MAX(v) FROM t GROUP BY k"),
        "note: aggregate by k keeps a row for each key, for ever. \
         To bound its state, SET 'table.exec.state.ttl', or group by a window too\n"
    );
    assert_eq!(notices("SET 'table.exec.state.ttl' = '1 h'; SELECT k, MAX(v) FROM t GROUP BY k"), "");
    assert_eq!(notices("SELECT k, MAX(v) FROM few GROUP BY k"), "");
    assert_eq!(notices("SELECT DISTINCT k FROM t LIMIT 3"), "");
}

#[test]
fn analyze_runs_an_insert_and_writes_nothing() {
    let sandbox = Sandbox::new();
    let sql = "CREATE TABLE keys (k INT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
        EXPLAIN ANALYZE INSERT INTO keys SELECT DISTINCT k FROM few";
    let plan = sandbox.run(&format!("{TABLES} {sql}")).ok().stdout;
    for part in ["  50 rows out, ", "  50 rows in, 1 rows out, ", "  1 rows in, ", " ms, up to ", "read 50 rows in "] {
        assert!(plan.contains(part), "{plan}");
    }
    assert!(!sandbox.path("out").exists() && !sandbox.path(".weir").exists());
}

#[test]
fn analyze_stops_input_that_does_not_end_and_reports_a_failure() {
    let plan = plan("SET 'weir.analyze-time' = '300 ms'; EXPLAIN ANALYZE SELECT k FROM t");
    assert!(plan.contains("of input that does not end") && !plan.contains("read 0 rows"), "{plan}");
    Sandbox::new()
        .run(&format!("{TABLES} EXPLAIN ANALYZE SELECT 1 / (k - k) FROM t"))
        .fails_with(&["division by zero"]);
}
