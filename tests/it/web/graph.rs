//! The job's graph.

use super::Browser;
use crate::support::{Sandbox, eventually};

#[test]
fn the_graph_marks_a_step_for_as_long_as_it_is_skewed() {
    let sandbox = Sandbox::new();
    sandbox.write("in/0.csv", "0\n");
    let (_job, url) = sandbox.serve(
        "SET 'parallelism.default' = '2'; CREATE TABLE t (k INT)
         WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '100 ms');
         SELECT k, COUNT(*) FROM t GROUP BY k",
    );
    let (browser, mut files) = (Browser::open(&url), 0);
    let mut feed = |rows: &str| {
        files += 1;
        sandbox.write(&format!("in/{files}.csv"), rows);
    };
    let aggregate = ".step[title^='aggregate']";
    browser.shows(aggregate, &["aggregate by k"]);
    browser.click(".step");
    browser.shows("#subtasks", &["table 't'"]);
    browser.shows_while(aggregate, &["skewed 2.0×"], || feed(&"0\n".repeat(2_000)));
    browser.click(aggregate);
    browser.shows("#subtasks", &["aggregate by k", "skewed: 2.0 times the average"]);

    let even = String::from_iter((1..=40).map(|key| format!("{key}\n")));
    assert!(eventually(|| {
        feed(&even);
        !browser.texts(aggregate)[0].contains("skewed")
    }));
    let rows_in =
        browser.evaluate("#subtasks td:nth-child(3)", "found.map((cell) => +cell.innerText.replace(/,/g, ''))");
    let [one, other]: [u64; 2] = serde_json::from_value(rows_in).unwrap();
    assert!(one.abs_diff(other) > 1_000, "the totals still show the hot key: {one} and {other}");
}
