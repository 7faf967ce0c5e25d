//! Which rows are late does not depend on the size of batches, whatever steps lie before the window.

use rand::prelude::*;
use serde_json::json;

use super::{fold, output, seeds, session_with};

/// Views of `events` or `changes` with `k`, `v` and the event time `ts`, and whether they update.
const FIRST_STEPS: [(&str, bool); 8] = [
    ("SELECT k, v, ts FROM events", false),
    ("SELECT k, v, ts FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY ts) = 1", false),
    ("SELECT k, SUM(v) OVER (PARTITION BY id ORDER BY ts ROWS 2 PRECEDING) AS v, ts FROM events", false),
    ("SELECT k, v, ts FROM events ORDER BY ts LIMIT 1000", false),
    (
        "SELECT k, v, ts FROM events MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
         MEASURES b.v AS v, MATCH_ROWTIME() AS ts PATTERN (a b) DEFINE b AS b.v > a.v)",
        false,
    ),
    ("SELECT k, v, ts FROM events QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY ts DESC) = 1", true),
    ("SELECT k, v, ts FROM changes", true),
    ("SELECT k, v + CHAR_LENGTH(UUID()) AS v, ts FROM changes", true),
];

/// Steps on `p`, and whether they take updates.
const LATER_STEPS: [(&str, bool); 6] = [
    ("SELECT p.k, p.v + r.v AS v, p.ts FROM p JOIN rates FOR SYSTEM_TIME AS OF p.ts AS r ON p.k = r.k", true),
    (
        "SELECT p.k, COALESCE(r.v, p.v) AS v, p.ts FROM p LEFT JOIN rates FOR SYSTEM_TIME AS OF p.ts AS r ON p.k = r.k",
        true,
    ),
    ("SELECT k, v + n AS v, ts FROM p CROSS JOIN UNNEST(ARRAY[1, 2]) AS t (n)", true),
    (
        "SELECT p.k, r.v, p.ts FROM p JOIN rates r ON p.k = r.k AND r.ts BETWEEN p.ts - INTERVAL '2' SECOND AND p.ts + INTERVAL '9' SECOND",
        false,
    ),
    (
        "SELECT p.k, p.v, r.ts FROM p JOIN rates r ON p.k = r.k AND r.ts BETWEEN p.ts - INTERVAL '9' SECOND AND p.ts + INTERVAL '2' SECOND",
        false,
    ),
    (
        "SELECT p.k, p.v, p.ts FROM p LEFT JOIN rates r ON p.k = r.k AND r.ts BETWEEN p.ts AND p.ts + INTERVAL '3' SECOND",
        false,
    ),
];

const SESSIONS: &str = "SESSION(TABLE result PARTITION BY k, DESCRIPTOR(ts), INTERVAL '2' SECOND)";
const WINDOWS: [&str; 3] = [
    SESSIONS,
    "TUMBLE(TABLE result, DESCRIPTOR(ts), INTERVAL '2' SECOND)",
    "HOP(TABLE result, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
];

/// Writes the three tables, whose times rise by about a second a row. Some share of the rows lags far behind.
fn tables(folder: &std::path::Path, lagging: f64, rng: &mut StdRng) -> String {
    let mut definitions = String::new();
    for (name, format, key) in
        [("events", "json", None), ("changes", "debezium-json", Some("id")), ("rates", "json", Some("k"))]
    {
        let line = |second: i64| {
            let lag = if rng.random_bool(lagging) { rng.random_range(0..15) } else { 0 };
            let (id, k, v) = (rng.random_range(0..25), rng.random_range(0..3), rng.random_range(0..100));
            let row = json!({"id": id, "k": k, "v": v, "second": second - lag});
            format!("{}\n", if format == "json" { row } else { json!({"op": "u", "before": {"id": id}, "after": row}) })
        };
        std::fs::write(folder.join(name), (20..80).map(line).collect::<String>()).unwrap();
        let key = key.map(|key| format!(", PRIMARY KEY ({key}) NOT ENFORCED")).unwrap_or_default();
        definitions += &format!(
            "CREATE TABLE {name} (id INT, k INT, v INT, `second` BIGINT, ts AS TO_TIMESTAMP_LTZ(`second`, 0),
               WATERMARK FOR ts AS ts - INTERVAL '1' SECOND{key})
             WITH ('connector' = 'filesystem', 'format' = '{format}', 'path' = '{}');",
            folder.join(name).display()
        );
    }
    definitions
}

#[test]
fn no_answer_depends_on_the_size_of_batches() {
    let mut windows = 0;
    for seed in seeds(64) {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let (first, updates) = FIRST_STEPS[seed as usize % FIRST_STEPS.len()];
        let allowed: Vec<_> = LATER_STEPS.iter().filter(|(_, takes_updates)| *takes_updates || !updates).collect();
        let mut view = first.to_owned();
        for _ in 0..rng.random_range(0..3) {
            view = allowed.choose(&mut rng).unwrap().0.replacen("FROM p", &format!("FROM ({view}) AS p"), 1);
        }
        // A late row joins a session only if that has begun, which depends on the order in which rows arrive.
        let window = WINDOWS[usize::from(updates)..].choose(&mut rng).unwrap();
        let lagging = if *window == SESSIONS { 0.0 } else { 0.3 };
        let definitions = format!("{} CREATE VIEW result AS {view}", tables(folder.path(), lagging, &mut rng));
        let sql = format!("SELECT window_start, COUNT(*), SUM(v) FROM {window} GROUP BY k, window_start, window_end");
        let context = format!("seed {seed}: {view}; {sql}");
        let ways = [(1, 1, "1 GB", 99), (1, 8192, "1 GB", 99), (3, 5, "1 GB", 99), (2, 7, "0", 99), (2, 3, "1 GB", 0)];
        let [row_by_row, others @ ..] = ways.map(|(parallelism, rows, memory, backlog)| {
            let settings = format!(
                "SET 'parallelism.default' = '{parallelism}'; SET 'weir.batch-rows' = '{rows}';
                 SET 'weir.state-memory-limit' = '{memory}'; SET 'weir.backlog-rows' = '{backlog}';"
            );
            fold(&output(&mut session_with(&(settings + &definitions)), &sql), &context)
        });
        others.iter().for_each(|table| assert_eq!(*table, row_by_row, "{context}"));
        windows += row_by_row.len();
    }
    assert!(windows > 500, "only {windows} windows were compared");
}
