//! What the page and the warnings say of a watermark that has stalled.

use std::time::{SystemTime, UNIX_EPOCH};

use super::Browser;
use crate::support::{Process, Sandbox, eventually, fold};

/// 2026-01-01 00:00:00, in milliseconds.
const NEW_YEAR: u64 = 1_767_225_600_000;
const MINUTE: u64 = 60_000;

/// Counts by the minute in the union of some folders, which begin with a row at each of these times.
fn count_minutes(sandbox: &Sandbox, settings: &str, folders: &[&str], times: &[u64]) -> (Process, String) {
    let mut tables = String::new();
    for folder in folders {
        sandbox.write(&format!("{folder}/first.csv"), String::from_iter(times.iter().map(|time| format!("{time}\n"))));
        tables += &format!(
            "CREATE TABLE {folder} (n BIGINT, ts AS TO_TIMESTAMP_LTZ(n, 3), WATERMARK FOR ts AS ts) WITH
             ('connector' = 'filesystem', 'path' = '{folder}', 'format' = 'csv', 'source.monitor-interval' = '100 ms');"
        );
    }
    let union = Vec::from_iter(folders.iter().map(|folder| format!("SELECT ts FROM {folder}"))).join(" UNION ALL ");
    sandbox.serve(&format!(
        "SET 'parallelism.default' = '2'; {settings} {tables} CREATE VIEW every_row AS {union};
         SELECT COUNT(*) FROM TUMBLE(TABLE every_row, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
         GROUP BY window_start, window_end"
    ))
}

/// Writes rows to the folder `busy`, until the banner and a warning both give this cause.
#[track_caller]
fn feed_until_told(sandbox: &Sandbox, job: &Process, browser: &Browser, time: impl Fn() -> u64, cause: &str) {
    let feed = || sandbox.write(&format!("busy/{}.csv", now()), format!("{}\n", time()));
    browser.shows_while("#cause", &["The watermark has stalled", "while rows come", cause], feed);
    let is_logged = || {
        feed();
        job.stderr().contains(cause)
    };
    assert!(eventually(is_logged), "{}", job.stderr());
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

#[test]
fn equal_times_are_reported_each_time_that_they_stall_the_watermark() {
    let sandbox = Sandbox::new();
    // The table is idle between two files, which must not be taken for the cause.
    let (job, url) = count_minutes(&sandbox, "SET 'table.exec.source.idle-timeout' = '10 ms';", &["busy"], &[NEW_YEAR]);
    let browser = Browser::open(&url);
    for minute in [1, 2] {
        let cause = format!("table 'busy' have no later times, so the watermark stays at 2026-01-01 00:0{minute}:00");
        feed_until_told(&sandbox, &job, &browser, || NEW_YEAR + minute * MINUTE, &cause);
        assert_eq!(fold(&job.stdout()).len() as u64, minute);
    }
    sandbox.write("busy/later.csv", format!("{}\n", NEW_YEAR + 3 * MINUTE));
    assert!(eventually(|| !browser.texts("#cause")[0].contains("stalled")));
    assert!(!job.stderr().contains("idle"), "{}", job.stderr());
}

#[test]
fn times_in_the_future_are_named_as_the_cause() {
    let sandbox = Sandbox::new();
    let next_week = || now() + 7 * 24 * 60 * MINUTE;
    let (job, url) = count_minutes(&sandbox, "", &["busy"], &[next_week()]);
    feed_until_told(&sandbox, &job, &Browser::open(&url), next_week, "table 'busy' are too far ahead of the clock");
}

#[test]
fn seconds_that_are_read_as_milliseconds_are_named_as_the_cause() {
    let sandbox = Sandbox::new();
    let seconds = || now() / 1_000;
    let (job, url) = count_minutes(&sandbox, "", &["busy"], &[seconds()]);
    feed_until_told(&sandbox, &job, &Browser::open(&url), seconds, "table 'busy' look like seconds");
}

#[test]
fn the_quiet_input_of_a_union_is_named_as_the_cause() {
    let sandbox = Sandbox::new();
    let (job, url) = count_minutes(&sandbox, "", &["busy", "quiet"], &[NEW_YEAR, NEW_YEAR + MINUTE]);
    let (browser, began) = (Browser::open(&url), now());
    let time = || NEW_YEAR + 2 * MINUTE + now().saturating_sub(began);
    feed_until_told(&sandbox, &job, &browser, time, "waits for new input in table 'quiet'. A quiet table holds");
    browser.shows(".step:has(.watermark.warn)", &["table 'quiet'"]);
    assert_eq!(fold(&job.stdout()), ["2"]);
}

#[test]
fn input_that_stops_after_a_window_is_reported() {
    let sandbox = Sandbox::new();
    let (mut job, _) = count_minutes(&sandbox, "", &["quiet"], &[NEW_YEAR, NEW_YEAR + MINUTE]);
    job.wait_until(|job| job.stderr().contains("the watermark of TUMBLE aggregate has stalled for"));
    assert!(job.stderr().contains("waits for new input in table 'quiet'"), "{}", job.stderr());
    assert_eq!(fold(&job.stdout()), ["1"]);
}
