//! What the page is left with when `weir run` ends.

use std::process::Stdio;
use std::time::{Duration, Instant};

use super::Browser;
use super::http::get;
use crate::support::{COUNTER, Process, Sandbox};

/// Runs a query that lasts until standard input is closed, and then `rest`.
fn watch_a_pipe(sandbox: &Sandbox, rest: &str) -> (Process, Browser) {
    let sql = format!(
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = '-', 'format' = 'csv');
         SELECT n FROM t; {rest}"
    );
    let (process, url) = sandbox.serve_command(sandbox.script(&sql).stdin(Stdio::piped()));
    let browser = Browser::open(&url);
    browser.shows(".title", &["running"]);
    (process, browser)
}

#[test]
fn the_page_ends_on_a_jobs_error() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "1\n");
    let (process, url) = sandbox.serve(
        "CREATE TABLE t (n INT)
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '100 ms');
         CREATE TABLE sunk (n INT) WITH ('connector' = 'blackhole'); INSERT INTO sunk SELECT 1 / n FROM t",
    );
    let browser = Browser::open(&url);
    browser.shows(".title", &["running"]);
    sandbox.write("in/b.csv", "0\n");
    process.wait().fails_with(&["division by zero"]);
    browser.shows(".title", &["failed"]);
    browser.shows("#cause", &["The job has failed", "division by zero"]);
    browser.shows(".bar", &["weir has ended"]);
    assert_eq!(browser.texts("#notices li.bad").len(), 1);
}

#[test]
fn the_page_ends_on_a_finished_job_and_on_the_scripts_error() {
    let sandbox = Sandbox::new();
    let (mut process, browser) = watch_a_pipe(&sandbox, "SELECT * FROM absent");
    drop(process.child.stdin.take());
    process.wait().fails_with(&["absent"]);
    browser.shows(".title", &["finished"]);
    browser.shows("#cause", &["The script has failed", "absent"]);
}

#[test]
fn the_page_ends_on_an_interrupted_query() {
    let sandbox = Sandbox::new();
    let (process, browser) = watch_a_pipe(&sandbox, "");
    process.stop().ok();
    browser.shows(".title", &["canceled"]);
}

#[test]
fn the_page_of_a_killed_process_says_what_it_saw_last() {
    let sandbox = Sandbox::new();
    let (process, browser) = watch_a_pipe(&sandbox, "");
    drop(process);
    browser.shows(".title", &["last seen running"]);
    browser.shows(".bar", &["weir does not answer"]);
}

#[test]
fn the_server_ends_at_once_if_no_page_is_open() {
    let mut session = weir::Session::new();
    let server = weir::web::Server::start(&session, "0").unwrap();
    let _running = session.query_blocking(&format!("{COUNTER}; SELECT n FROM counter"), &[]).unwrap();
    for path in ["metrics", "health", "api/jobs"] {
        assert_eq!(get(&format!("http://{}/{path}", server.address())).status, 200);
    }
    let began = Instant::now();
    drop(server);
    // For a page it would wait one and a half seconds, as the query goes on.
    assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());
}
