//! The page in a browser.

use super::Browser;
use crate::support::Sandbox;

const TAG: &str = "<img src=x onerror=alert(1)>";

#[test]
fn the_page_follows_a_job_and_shows_its_names_as_text() {
    let sandbox = Sandbox::new();
    let row = |second: u32| format!("hot,2026-01-01 00:00:{second:02}\n");
    sandbox.write("in/a.csv", row(30).repeat(2_000));
    let (job, url) = sandbox.serve(&format!(
        "SET 'pipeline.name' = '</title><b>bold'; SET 'parallelism.default' = '2';
         SET 'execution.checkpointing.interval' = '500 ms';
         CREATE TABLE `{TAG}` (`<i>` STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '100 ms');
         CREATE TABLE counts (k STRING, n BIGINT) WITH ('connector' = 'blackhole');
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO counts SELECT `<i>`, COUNT(*) FROM `{TAG}` GROUP BY `<i>`;
           INSERT INTO counts SELECT 'all', COUNT(*) FROM TUMBLE(TABLE `{TAG}`, DESCRIPTOR(ts), INTERVAL '10' SECOND)
           GROUP BY window_start, window_end;
         END"
    ));
    let browser = Browser::open(&url);
    browser.shows(".title", &["</title><b>bold", "running"]);
    browser.shows(".step", &[&format!("table '{TAG}'")]);
    browser.shows(".tile", &["Rows read", "2,000 in all"]);
    browser.shows(".tile", &["Watermark", "00:00:30", "2026-01-01"]);
    browser.shows("#subtasks", &["aggregate by <i>", "updating", "2,000", "for ever", "table.exec.state.ttl"]);
    browser.shows("#checkpoints tbody tr", &["all state"]);
    browser.shows("#subtasks", &["In memory", "On disk", "Hit rate", "100%"]);

    sandbox.write("in/<b>.csv", row(55));
    browser.shows(".tile", &["Rows read", "2,001 in all"]);
    sandbox.write("in/c.csv", row(1));
    browser.shows("#notices li", &["TUMBLE aggregate: 1 late rows dropped"]);
    browser.click(".step[title='TUMBLE aggregate']");
    browser.shows("#subtasks", &["TUMBLE aggregate", "Late", "until the watermark passes the window's end"]);

    assert_eq!(browser.evaluate("main img, b", "found.length"), 0);
    assert_eq!(browser.evaluate("title", "document.title"), "</title><b>bold · weir");
    let background = |scheme| {
        browser.prefer(scheme);
        browser.evaluate("body", "getComputedStyle(found[0]).backgroundColor")
    };
    assert_ne!(background("light"), background("dark"));
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());

    job.stop().ok();
    browser.shows(".title", &["stopped"]);
}

#[test]
fn the_page_lists_each_job_and_says_why_one_has_failed() {
    let mut session = weir::Session::new();
    let server = weir::web::Server::start(&session, "0").unwrap();
    let browser = Browser::open(&format!("http://{}/", server.address()));
    browser.shows("main", &["No job has started yet"]);

    let sql = format!("{}; SET 'pipeline.name' = 'unread'; SELECT n FROM counter", fast_counter());
    let _unread = session.query_blocking(&sql, &[]).unwrap();
    browser.shows("#cause", &["Reading is paused", "the result"]);
    browser.shows("#splits tbody tr", &["lane 1 of", "table 'counter'"]);

    let _failing = session.query_blocking("SET 'pipeline.name' = 'failing'; SELECT 1 / (n - 5) FROM counter", &[]);
    browser.shows("nav", &["unread", "failing"]);
    browser.click("nav a:first-child");
    browser.shows("#cause", &["The job has failed", "division by zero"]);
}

fn fast_counter() -> String {
    crate::support::COUNTER.replace("'datagen',", "'datagen', 'rows-per-second' = '1000000',")
}
