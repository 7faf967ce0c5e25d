//! The job's graph.

use super::Browser;
use crate::support::{COUNTER, Sandbox, eventually};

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

/// Whether all that a selector finds lies within an element, or within the window if there is none.
fn lies_within(browser: &Browser, selector: &str, outer: Option<&str>) -> bool {
    let outer = outer.map_or("new DOMRect(0, 0, innerWidth, innerHeight)".into(), |outer| {
        format!("document.querySelector('{outer}').getBoundingClientRect()")
    });
    let all_within = format!(
        "found.length > 0 && found.map((each) => [each.getBoundingClientRect(), {outer}]).every(([a, b]) =>
           a.left > b.left - 1 && a.right < b.right + 1 && a.top > b.top - 1 && a.bottom < b.bottom + 1)"
    );
    browser.evaluate(selector, &all_within) == true
}

#[test]
fn a_large_plan_is_fitted_and_zoomed_and_a_chosen_step_comes_into_view() {
    let insert = |first: u32| {
        let query = (0..6).fold("SELECT n, n AS c FROM counter".to_owned(), |inner, level| {
            let key = format!("MOD(n, {})", first - level);
            format!("SELECT {key} AS n, SUM(c) AS c FROM ({inner}) GROUP BY {key}")
        });
        format!("INSERT INTO sunk {query};")
    };
    let sandbox = Sandbox::new();
    let (_job, url) = sandbox.serve(&format!(
        "SET 'parallelism.default' = '2'; {}; CREATE TABLE sunk (n BIGINT, c BIGINT) WITH ('connector' = 'blackhole');
         EXECUTE STATEMENT SET BEGIN {} END",
        COUNTER.replace("'datagen',", "'datagen', 'rows-per-second' = '10',"),
        [10, 20, 30, 40].map(insert).concat()
    ));
    let browser = Browser::open(&url);
    browser.shows(".title", &["running"]);
    let steps = browser.texts(".step").len();
    assert!(steps >= 39, "{steps}");
    let is_fitted = || lies_within(&browser, ".step", Some(".board"));
    let card_width = || browser.evaluate(".chain", "found[0].getBoundingClientRect().width").as_f64().unwrap();
    let fitted_width = card_width();
    assert!(is_fitted());

    browser.click("[data-zoom=in]");
    assert!(card_width() > fitted_width && !is_fitted());
    browser.click("[data-zoom=out]");
    assert!((card_width() - fitted_width).abs() < 1.0);
    browser.click("[data-zoom=full]");
    assert_eq!(card_width().round(), 272.0);

    let last = format!(".step[href$='/{steps}']");
    assert!(!lies_within(&browser, &last, Some(".board")) && !lies_within(&browser, "#subtasks", None));
    browser.evaluate(&last, "location.hash = found[0].hash");
    browser.shows("#subtasks", &[&format!("#{steps}")]);
    assert!(lies_within(&browser, &last, Some(".board")));
    assert!(lies_within(&browser, &format!("{last}, #subtasks"), None));

    browser.click("[data-zoom=fit]");
    assert!(is_fitted());
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}
