//! A join gives the same result whether or not it can tell that some rows will never match again.

use rand::prelude::*;

use super::{fold, output, seeds, session_with};

const WINDOWS: [&str; 3] = [
    "TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '4' SECOND)",
    "HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND)",
    "CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '8' SECOND)",
];

const LIMITS: [&str; 4] = [
    "e.ts BETWEEN w.window_end - INTERVAL '4' SECOND AND w.window_end",
    "e.ts >= w.window_start AND e.ts < w.window_end",
    "w.window_time < e.ts + INTERVAL '3' SECOND",
    "e.ts > w.window_end + INTERVAL '5' SECOND",
];

/// Two files of events, of which some are late.
fn events(folder: &std::path::Path, rng: &mut StdRng) -> String {
    for file in ["a", "b"] {
        let line = |second: i64| {
            let lag = if rng.random_bool(0.2) { rng.random_range(0..15) } else { 0 };
            format!("{},{},{}\n", rng.random_range(0..3), rng.random_range(0..4), second - lag)
        };
        std::fs::write(folder.join(file), (20..100).map(line).collect::<String>()).unwrap();
    }
    format!(
        "CREATE TABLE events (k INT, v INT, s INT, ts AS TIMESTAMPADD(SECOND, s, TIMESTAMP '2020-01-01 00:00:00.000'),
           WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
         WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{}')",
        folder.display()
    )
}

#[test]
fn a_join_with_closed_windows_loses_no_match_to_its_time_limit() {
    for seed in seeds(12) {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let (window, limit) = (WINDOWS[seed as usize % 3], LIMITS[seed as usize % 4]);
        let maxima = format!(
            "(SELECT window_start, window_end, window_time, MAX(v) AS v FROM {window}
              GROUP BY k, window_start, window_end, window_time) w"
        );
        let sides = if rng.random() { format!("events e JOIN {maxima}") } else { format!("{maxima} JOIN events e") };
        let table = events(folder.path(), &mut rng);
        let result = |limit: &str, (parallelism, rows, memory, backlog): (u8, u8, &str, u16)| {
            let definitions = format!(
                "SET 'parallelism.default' = '{parallelism}'; SET 'weir.batch-rows' = '{rows}';
                 SET 'weir.state-memory-limit' = '{memory}'; SET 'weir.backlog-rows' = '{backlog}'; {table}"
            );
            let sql = format!("SELECT e.k, e.s, w.window_start, w.window_end FROM {sides} ON e.v = w.v AND {limit}");
            fold(&output(&mut session_with(&definitions), &sql), &sql)
        };
        // The planner does not see through a CASE.
        let expected = result(&format!("CASE WHEN {limit} THEN 1 ELSE 0 END = 1"), (1, 99, "1 GB", 999));
        assert!(expected.len() > 20);
        for way in [(1, 1, "1 GB", 999), (3, 4, "1 GB", 0), (2, 7, "0", 0)] {
            assert_eq!(result(limit, way), expected, "seed {seed}: {way:?}");
        }
    }
}

#[test]
fn a_time_limit_allows_for_fractions_of_a_millisecond() {
    let folder = tempfile::tempdir().unwrap();
    // The watermark rests just before each window's time for many steps, and `fine` is just after that time.
    let line = |second| format!("{second},2020-01-01 00:00:{second}.998,2020-01-01 00:00:{second}.9995\n").repeat(30);
    std::fs::write(folder.path().join("events"), (10..20).map(line).collect::<String>()).unwrap();
    let definitions = format!(
        "SET 'parallelism.default' = '1'; SET 'weir.batch-rows' = '1';
         CREATE TABLE events (v INT, ts TIMESTAMP(3), fine TIMESTAMP(6), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{}')",
        folder.path().display()
    );
    let sql = "SELECT e.v FROM events e JOIN (
        SELECT window_time, MAX(v) AS v FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND)
        GROUP BY window_start, window_end, window_time) w ON e.v = w.v AND w.window_time < e.fine";
    assert_eq!(fold(&output(&mut session_with(&definitions), sql), sql).len(), 300);
}
