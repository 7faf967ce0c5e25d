//! Random keyed changelogs through random chains of steps, into each kind of sink.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use rand::prelude::*;

use super::chain::{self, CHANGING_KEYS, COINS, KEEPING_KEYS, Step};
use super::database::{Database, Table};
use super::{Change, fold, output, seeds, session_with};

/// Who takes the rows. `print` needs exact retractions, and `blackhole` goes by key.
const SINKS: [&str; 3] = ["", "INSERT INTO printed ", "INSERT INTO keyed "];

/// A table's metadata and options, if it is in a file of its name.
fn in_file(folder: &Path, name: &str) -> String {
    let path = folder.join(name);
    format!(
        "sent TIMESTAMP_LTZ(3) METADATA FROM 'ingestion-timestamp') WITH ('connector' = 'filesystem', 'path' = '{}'",
        path.display()
    )
}

fn definitions([a, b]: [String; 2], time_to_live: &str, rng: &mut StdRng) -> String {
    let source = |name, rest| {
        format!(
            "CREATE TABLE {name} (k INT PRIMARY KEY NOT ENFORCED, g INT, v INT, {rest}, 'format' = 'debezium-json');"
        )
    };
    format!(
        "SET 'parallelism.default' = '{}'; SET 'weir.batch-rows' = '{}'; SET 'table.exec.state.ttl' = '{time_to_live}'; {} {}
         SET 'weir.state-memory-limit' = '{}';
         CREATE TABLE printed (k {} PRIMARY KEY NOT ENFORCED, g INT, v INT NOT NULL, u STRING) WITH ('connector' = 'print');
         CREATE TABLE keyed WITH ('connector' = 'blackhole') LIKE printed",
        [1, 3].choose(rng).unwrap(),
        [1, 1, 3, 8192].choose(rng).unwrap(),
        source("a", a),
        source("b", b),
        ["0", "1 GB", "1 GB"].choose(rng).unwrap(),
        ["INT", "BIGINT"].choose(rng).unwrap(),
    )
}

fn number(value: &Option<String>) -> i64 {
    value.as_ref().expect("only `u` is ever NULL in a row").parse().unwrap()
}

/// What a table that overwrites and deletes by `k` is left with.
fn by_key(changes: &[Change]) -> Table {
    let last: BTreeMap<_, _> = changes.iter().map(|change| (number(&change.1[0]), change)).collect();
    let rows = last.into_iter().filter(|(_, (kind, _))| !kind.is_retraction());
    rows.map(|(k, (_, row))| (k, (number(&row[1]), number(&row[2])))).collect()
}

/// Runs a chain over two random tables, which end up empty if `drains`. Returns how many changes came out.
fn check(seed: u64, steps: &[Step], drains: bool) -> usize {
    let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
    let (chain, sink) = (chain::random(steps, &mut rng), *SINKS.choose(&mut rng).unwrap());
    let [a, b] = ["a", "b"].map(|name| {
        let mut database = Database::default();
        // A job that keeps no state for its source refuses a truncate.
        (0..50).for_each(|_| database.change(sink != SINKS[2] || name == "b", &mut rng));
        if drains {
            database.table.clone().into_keys().for_each(|k| database.delete(k, &mut rng));
        }
        std::fs::write(folder.path().join(name), database.take_lines()).unwrap();
        database.table
    });
    let time_to_live = ["0", "0", "1 h"].choose(&mut rng).unwrap();
    let definitions = definitions(["a", "b"].map(|name| in_file(folder.path(), name)), time_to_live, &mut rng);
    let sql = sink.to_owned() + &chain::sql(&chain);
    let changes = output(&mut session_with(&definitions), &sql);
    let (expected, context) = (chain::model(&chain, &a, &b), format!("seed {seed}: {definitions};\n{sql}"));
    if !sink.is_empty() {
        assert_eq!(by_key(&changes), expected, "{context}");
    }
    if sink.is_empty() || (sink == SINKS[1] && *time_to_live == "0") {
        let mut rows: Vec<_> =
            fold(&changes, &context).iter().map(|row| (number(&row[0]), (number(&row[1]), number(&row[2])))).collect();
        rows.sort_unstable();
        assert_eq!(rows, Vec::from_iter(expected), "{context}");
    }
    changes.len()
}

#[test]
fn the_sink_ends_as_the_query_of_the_final_tables() {
    let steps = [&KEEPING_KEYS[..], &CHANGING_KEYS].concat();
    let changes: usize = seeds(200).map(|seed| check(seed, &steps, false)).sum();
    assert!(changes > 5_000, "only {changes} changes were checked");
}

#[test]
fn rows_that_passed_a_condition_by_chance_are_all_taken_back() {
    let steps = [&KEEPING_KEYS[..], &CHANGING_KEYS, &COINS, &COINS].concat();
    let changes: usize = seeds(100).map(|seed| check(seed, &steps, true)).sum();
    assert!(changes > 2_000, "only {changes} changes were checked");
}

/// Deletes some keys after all state has expired, and returns how many of them the sink had held.
fn check_deletes_after_a_pause(seed: u64) -> usize {
    let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
    let (chain, sink) = (
        chain::random(&[&KEEPING_KEYS[..], &[Step::CoinFilter]].concat(), &mut rng),
        SINKS[1..].choose(&mut rng).unwrap(),
    );
    let [mut a, mut b] = [Database::default(), Database::default()];
    (0..30).for_each(|_| [&mut a, &mut b].into_iter().for_each(|database| database.change(false, &mut rng)));
    std::fs::write(folder.path().join("b"), b.take_lines()).unwrap();
    let before_pause = a.take_lines();
    (0..10).for_each(|_| a.change(false, &mut rng));
    (0..4).for_each(|k| a.delete(k, &mut rng));
    let after_pause = a.take_lines();

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let from_socket =
        format!("sent AS NOW()) WITH ('connector' = 'socket', 'hostname' = '127.0.0.1', 'port' = '{port}'");
    let writer = std::thread::spawn(move || {
        let (mut socket, _) = server.accept().unwrap();
        socket.write_all(before_pause.as_bytes()).unwrap();
        std::thread::sleep(Duration::from_millis(1_200));
        socket.write_all(after_pause.as_bytes()).unwrap();
    });
    let definitions = definitions([from_socket, in_file(folder.path(), "b")], "200 ms", &mut rng);
    let sql = sink.to_string() + &chain::sql(&chain);
    let changes = output(&mut session_with(&definitions), &sql);
    writer.join().unwrap();
    let survivors: Vec<_> = by_key(&changes).into_keys().filter(|k| !a.table.contains_key(k)).collect();
    assert_eq!(survivors, [0; 0], "seed {seed}: {definitions};\n{sql}");
    (0..4).filter(|&k| changes.iter().any(|(kind, row)| !kind.is_retraction() && number(&row[0]) == k)).count()
}

#[test]
fn a_delete_reaches_a_keyed_sink_after_all_state_has_expired() {
    let mut deleted = 0;
    for seeds in Vec::from_iter(seeds(32)).chunks(8) {
        let jobs: Vec<_> =
            seeds.iter().map(|&seed| std::thread::spawn(move || check_deletes_after_a_pause(seed))).collect();
        deleted += jobs.into_iter().map(|job| job.join().unwrap()).sum::<usize>();
    }
    assert!(deleted > 20, "only {deleted} deletes were checked");
}
