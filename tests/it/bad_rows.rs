//! Unreadable records that go to a table of their own, and rows whose time is wrong.

use crate::support::Sandbox;

const COLUMNS: &str = "source STRING, place STRING, cause STRING, record BYTES";

/// `rejects` with these columns, and `orders` with these options.
fn tables(columns: &str, options: &str) -> String {
    format!(
        "CREATE TABLE rejects ({columns}) WITH ('connector' = 'filesystem', 'path' = 'rejects', 'format' = 'json');
         CREATE TABLE orders (id INT, item STRING) WITH ('connector' = 'filesystem', 'path' = 'orders', {options});"
    )
}

fn with_letters(format: &str) -> String {
    tables(COLUMNS, &format!("'format' = '{format}', 'scan.dead-letter-table' = 'rejects'"))
}

#[test]
fn bad_records_go_to_their_table_and_their_neighbours_stay() {
    let files = [
        ("csv", "1,a\r\nx,b\r\n2,c\n3,d,e\n4,f", [(2, "x,b"), (4, "3,d,e")]),
        (
            "json",
            "{\"id\":1}\n{\"id\":\"x\"}\n{\"id\":2}\n{\"id\":3\n{\"id\":4}\n",
            [(2, "{\"id\":\"x\"}"), (4, "{\"id\":3")],
        ),
    ];
    for ((format, content, bad), batch_rows) in files.into_iter().flat_map(|file| [(file, 1), (file, 100)]) {
        let (sandbox, tables) = (Sandbox::new(), with_letters(format));
        sandbox.write("orders", content);
        let query = sandbox.run(&format!("SET 'weir.batch-rows' = '{batch_rows}'; {tables} SELECT id FROM orders"));
        assert!(query.stderr.contains("2 unreadable records sent to its dead letter table"), "{}", query.stderr);
        assert_eq!(query.table(), ["1", "2", "4"]);
        let letters = "SELECT source, place, DECODE(record, 'UTF-8'), cause LIKE '%`id`%x%' FROM rejects";
        let expected = bad.map(|(line, record)| format!("orders|orders, line {line}|{record}|{}", line == 2));
        let expected = expected.map(|row| row.replace("true", "TRUE").replace("false", "FALSE"));
        assert_eq!(sandbox.run(&format!("{tables} {letters}")).table(), expected);
    }
}

#[test]
fn a_job_that_a_bad_record_stopped_resumes_with_a_table_for_it() {
    let sandbox = Sandbox::new();
    sandbox.write("orders", "1,a\nx,b\n2,c\n");
    let copy = "CREATE TABLE copy (id INT) WITH ('connector' = 'filesystem', 'path' = 'copy', 'format' = 'csv');";
    let job = format!("{copy} INSERT INTO copy SELECT id FROM orders");
    sandbox.run(&format!("{} {job}", tables(COLUMNS, "'format' = 'csv'"))).fails_with(&["line 2"]);
    let resumed = sandbox.run(&format!("{} {job}", with_letters("csv"))).ok();
    assert!(resumed.stderr.contains("resumes from"), "{}", resumed.stderr);
    let both = "SELECT CAST(id AS STRING) FROM copy UNION ALL SELECT place FROM rejects";
    assert_eq!(sandbox.run(&format!("{} {copy} {both}", with_letters("csv"))).table(), ["1", "2", "orders, line 2"]);
}

#[test]
fn a_table_that_cannot_take_the_letters_is_refused() {
    let sandbox = Sandbox::new();
    for (columns, options, message) in [
        ("recrod BYTES", "'rejects'", "did you mean 'record'?"),
        (COLUMNS, "'rejets'", "did you mean 'rejects'?"),
        (COLUMNS, "'rejects', 'csv.ignore-parse-errors' = 'true'", "set only one of them"),
    ] {
        let tables = tables(columns, &format!("'format' = 'csv', 'scan.dead-letter-table' = {options}"));
        sandbox.run(&format!("{tables} SELECT * FROM orders")).fails_with(&[message]);
    }
}

/// Counts rows by the minute, where the second of four has this time. Returns the counts and the reports.
fn count_around(time: &str, data_type: &str, settings: &str) -> (Vec<String>, String) {
    let sandbox = Sandbox::new();
    sandbox.write("times", format!("2020-01-01 10:00:00\n{time}\n2020-01-01 10:00:10\n2020-01-01 10:00:20\n"));
    let ended = sandbox.run(&format!(
        "{settings} CREATE TABLE times (ts {data_type}, WATERMARK FOR ts AS ts)
         WITH ('connector' = 'filesystem', 'path' = 'times', 'format' = 'csv');
         SELECT COUNT(*) FROM TUMBLE(TABLE times, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end"
    ));
    let reports = ended.stderr.clone();
    (ended.table(), reports)
}

#[test]
fn a_row_far_ahead_of_the_clock_stays_and_makes_no_other_late() {
    let cases = [
        (2, "TIMESTAMP_LTZ(3)", "", true),
        (2, "TIMESTAMP_LTZ(3)", "SET 'weir.max-time-ahead.timestamp-ltz' = '3 h';", false),
        (2, "TIMESTAMP(3)", "", false),
        (25, "TIMESTAMP(3)", "", true),
        (2, "TIMESTAMP(3)", "SET 'weir.max-time-ahead.timestamp' = '1 h';", true),
    ];
    for (hours, data_type, settings, is_too_far) in cases {
        let time = (chrono::Utc::now() + chrono::TimeDelta::hours(hours)).format("%Y-%m-%d %H:%M:%S").to_string();
        let (counts, reports) = count_around(&time, data_type, settings);
        assert_eq!(counts, ["1", if is_too_far { "3" } else { "1" }], "{reports}");
        assert_eq!(
            reports.contains("did not move the watermark; one is the row at times, line 2"),
            is_too_far,
            "{reports}"
        );
    }
}

#[test]
fn the_report_of_late_rows_names_the_row_that_moved_the_watermark() {
    for batch_rows in [1, 2, 100] {
        let settings = format!("SET 'weir.batch-rows' = '{batch_rows}';");
        let (_, reports) = count_around("2020-01-01 10:30:00", "TIMESTAMP(3)", &settings);
        let blame =
            "late rows dropped; the watermark was moved by the row at times, line 2, whose time is 2020-01-01 10:30:00";
        assert!(reports.contains(blame), "{reports}");
    }
}
