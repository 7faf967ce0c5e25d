//! The list of jobs, and a job's main figures.

use super::Browser;
use crate::support::{COUNTER, Sandbox};

fn served() -> (weir::Session, weir::web::Server, String) {
    let session = weir::Session::new();
    let server = weir::web::Server::start(&session, "0").unwrap();
    let url = format!("http://{}/", server.address());
    (session, server, url)
}

#[test]
fn an_unknown_job_is_not_replaced_and_a_long_name_hides_no_other() {
    let (mut session, _server, url) = served();
    for name in ["first", "second", &"a long name ".repeat(40)] {
        let rows = session.query_blocking(&format!("SET 'pipeline.name' = '{name}'; SELECT 1"), &[]).unwrap();
        rows.job().unwrap().join().unwrap();
    }
    let browser = Browser::open(&format!("{url}#job-absent/2"));
    browser.shows("main", &["There is no job with the id job-absent"]);
    assert_eq!(browser.evaluate(".title, nav [aria-current]", "found.length"), 0);

    assert_eq!(browser.texts("nav a").len(), 3);
    assert_eq!(browser.evaluate("nav", "found[0].scrollWidth <= found[0].clientWidth"), true);
    browser.click("nav a:last-child");
    browser.shows(".title", &["first"]);
}

#[test]
fn a_job_that_is_over_has_totals_and_counts_bad_rows_apart_from_fields() {
    let (sandbox, (mut session, _server, url)) = (Sandbox::new(), served());
    sandbox.write("a.json", "{\"a\": 1, \"b\": 2}\n{\"a\": \"x\", \"b\": \"y\"}\nnot json\n");
    let sql = format!(
        "CREATE TABLE t (a INT, b INT)
         WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'json', 'json.ignore-parse-errors' = 'true');
         SELECT a, b FROM t",
        sandbox.path("a.json").display()
    );
    let rows = futures::executor::block_on_stream(session.query_blocking(&sql, &[]).unwrap());
    assert_eq!(rows.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 2);
    let browser = Browser::open(&url);
    browser.shows(".title", &["finished"]);
    browser.shows(".tile", &["1 bad row, 2 fields set to NULL"]);
    assert_eq!(browser.texts(".tile:first-child .value"), ["2"]);
}

#[test]
fn a_job_that_has_resumed_names_its_checkpoint() {
    let sandbox = Sandbox::new();
    let sql = format!(
        "SET 'execution.checkpointing.interval' = '1 h'; {COUNTER};
         CREATE TABLE sunk (n BIGINT) WITH ('connector' = 'blackhole'); INSERT INTO sunk SELECT n FROM counter"
    );
    let (first, url) = sandbox.serve(&sql);
    let browser = Browser::open(&url);
    browser.shows(".title", &["running"]);
    browser.shows(".tile", &["Checkpoint", "none so far"]);
    first.stop().ok();
    browser.shows(".tile", &["Checkpoint", "#1"]);

    let (_second, url) = sandbox.serve(&sql);
    browser.visit(&url);
    browser.shows(".tile", &["Checkpoint", "#1", "resumed from it"]);
    browser.shows("#checkpoints", &["The job has resumed from checkpoint #1"]);
}
