//! Results and the status line.

use super::Terminal;
use crate::support::{COUNTER, Sandbox};

const WATCHED: &str =
    "'connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '50 ms'";

/// The lines of the screen's tables.
fn framed(screen: &str) -> Vec<&str> {
    screen.lines().filter(|line| line.starts_with(['┌', '│', '├', '└'])).collect()
}

fn run(sandbox: &Sandbox, arguments: &[&str]) -> Terminal {
    let mut terminal = Terminal::run(sandbox.command(&[&["run"], arguments].concat()));
    terminal.wait();
    terminal
}

#[test]
fn a_table_is_aligned_and_fits_the_terminal() {
    let sql =
        "SELECT * FROM (VALUES (REPEAT('日本', 30), 7, ARRAY[MAP['k', 1]]), ('e\u{301}', NULL, NULL)) AS t (s, n, a)";
    assert_eq!(
        run(&Sandbox::new(), &["-e", sql]).screen(),
        "\
┌──────────────────────────────────────────────────────┬──────┬────────────────┐
│ s                                                    │    n │ a              │
│ STRING                                               │  INT │ ARRAY<MAP<STR… │
├──────────────────────────────────────────────────────┼──────┼────────────────┤
│ 日本日本日本日本日本日本日本日本日本日本日本日本日…  │    7 │ [{k=1}]        │
│ e\u{301}                                                    │ NULL │ NULL           │
└──────────────────────────────────────────────────────┴──────┴────────────────┘
2 rows · -x shows whole rows"
    );
}

#[test]
fn columns_without_room_are_left_out_and_expanded_output_has_them() {
    let (sandbox, columns) = (Sandbox::new(), (1..=12).map(|n| format!("{n}00000000 AS c{n}")));
    let sql = format!("SELECT {}", columns.collect::<Vec<_>>().join(", "));
    let screen = run(&sandbox, &["-e", &sql]).screen();
    assert!(screen.contains("│ 600000000 │ … │") && screen.contains("6 of 12 columns"), "{screen}");
    assert!(run(&sandbox, &["-x", "-e", &sql]).screen().ends_with("c11 │ 1100000000\nc12 │ 1200000000"));
}

#[test]
fn no_control_character_in_a_value_a_name_or_an_error_reaches_the_terminal() {
    let sandbox = Sandbox::new();
    let sql = "SELECT CHR(27) || ']0;x' || CHR(7) || CHR(155) AS `\x1b]0;y`; SELECT `\x1b]0;z\x07`";
    for option in ["--format=table", "--format=tsv", "--format=csv", "--format=json", "--expanded", "--log-format=json"]
    {
        let raw = run(&sandbox, &[option, "-e", sql]).raw();
        assert!(["]0;x", "]0;y", "]0;z"].iter().all(|text| raw.contains(text)), "{raw:?}");
        assert!(!raw.contains("\x1b]") && !raw.contains(['\x07', '\u{9b}']), "{raw:?}");
    }
}

#[test]
fn no_color_leaves_the_colours_out() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["run", "-e", "SELECT 1; SELECT x"]);
    command.env("NO_COLOR", "1");
    let mut terminal = Terminal::run(command);
    assert_eq!(terminal.wait(), Some(1));
    assert!(terminal.raw().contains('┌') && !terminal.raw().contains("\x1b[0m"));
}

#[test]
fn ctrl_c_ends_an_endless_query_and_closes_its_table() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::open(&sandbox);
    terminal.submit(&format!("{COUNTER}; SELECT n FROM counter;"));
    terminal.wait_for("rows/s");
    let screen = terminal.interrupt();
    assert!(screen.ends_with(" rows\nweir>") && framed(&screen).last().unwrap().starts_with('└'), "{screen}");
    assert!(terminal.enter("SELECT 6 * 7;").contains("42"));
}

#[test]
fn an_updating_result_changes_in_place_or_is_a_changelog_on_request() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1", "a\nb\nb\n");
    let terminal = Terminal::open(&sandbox);
    terminal.enter(&format!("CREATE TABLE t (k STRING) WITH ({WATCHED}); SET 'table.exec.state.ttl' = '1 h';"));
    let query = "SELECT k, COUNT(*) AS n FROM t GROUP BY k ORDER BY n DESC LIMIT 2;";
    terminal.submit(query);
    terminal.wait_for("│ b      │      2 │\n│ a      │      1 │");
    // Keys that are pressed meanwhile must not move the table.
    terminal.press("\r\r");
    sandbox.write("in/2", "c\nc\nc\n");
    terminal.wait_for("│ c      │      3 │\n│ b      │      2 │");
    let screen = terminal.interrupt();
    assert!(framed(&screen).len() == 7 && screen.ends_with("2 rows\nweir>"), "{screen}");
    terminal.submit(&format!("\\changelog\n{query}"));
    terminal.wait_for("│ +I │ c      │      3 │");
    sandbox.write("in/3", "c\n");
    terminal.wait_until(|screen| screen.contains("│ c      │      4 │") && screen.contains("│ -D │ c      │      3 │"));
}

#[test]
fn a_live_table_follows_a_resize() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1", (0..40).map(|n| format!("{n:02}{}\n", "x".repeat(90))).collect::<String>());
    let terminal = Terminal::open(&sandbox);
    terminal.enter(&format!("CREATE TABLE t (k STRING) WITH ({WATCHED}); SET 'table.exec.state.ttl' = '1 h';"));
    terminal.submit("SELECT k, COUNT(*) FROM t GROUP BY k;");
    for (rows, columns, shown) in [(24, 80, 16), (50, 60, 40), (30, 100, 22)] {
        terminal.resize(rows, columns);
        terminal.wait_until(|screen| {
            let lines = framed(screen);
            let fills =
                |line: &&str| line.chars().count() == usize::from(columns) && line.ends_with(['┐', '│', '┤', '┘']);
            lines.len() == shown + 5 && lines.iter().all(fills) && screen.contains("40 rows")
        });
    }
}

#[test]
fn the_status_line_counts_late_and_bad_rows_and_warnings_do_not_tear_the_table() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1", "2026-01-01 10:00:00\n2026-01-01 10:05:00\n");
    let terminal = Terminal::open(&sandbox);
    terminal.enter(&format!(
        "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ({WATCHED}, 'csv.ignore-parse-errors' = 'true');"
    ));
    terminal.submit(
        "SELECT COUNT(*) FROM (SELECT COUNT(*) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end);",
    );
    terminal.wait_for("│      1 │");
    sandbox.write("in/2", "2026-01-01 10:00:01\n\"a\"b\n2026-01-01 10:00:02\n");
    terminal.wait_for("watermark 2026-01-01 10:05:00 · 2 late · 1 bad");
    let screen = terminal.wait_until(|screen| screen.contains("warning: ") && screen.contains("rows/s"));
    assert_eq!(framed(&screen).len(), 6, "{screen}");
    assert!(screen.rfind("warning: ") < screen.find('┌'), "{screen}");
}

#[test]
fn a_bounded_insert_has_a_progress_bar_that_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    let sql = format!("{COUNTER}; CREATE TABLE t WITH ('connector' = 'blackhole') AS SELECT n FROM counter");
    let mut terminal = Terminal::run(sandbox.command(&["run", "-e", &sql]));
    terminal.wait_for("░  0% · ");
    terminal.press("\x03");
    assert_eq!((terminal.wait(), terminal.screen()), (Some(0), String::new()));
}

#[test]
fn a_table_that_a_bounded_query_has_not_finished_says_so_and_ctrl_z_erases_it() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::run(sandbox.command(&["run", "-e", &format!("{COUNTER}; SELECT COUNT(*) FROM counter")]));
    terminal.wait_for("1 row · not final");
    terminal.press("\x1a");
    terminal.wait_until(|screen| !screen.contains("not final"));
}

#[test]
fn the_demo_shows_a_live_table() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::run(sandbox.command(&["demo"]));
    terminal
        .wait_until(|screen| screen.contains("│ Oslo") && screen.contains("4 rows") && screen.contains("watermark 2"));
    terminal.press("\x03");
    assert_eq!(terminal.wait(), Some(0));
}

#[test]
fn many_rows_each_begin_a_line_and_so_does_what_follows_them() {
    let sql = "SET 'parallelism.default' = '1';
               CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
                 'fields.n.kind' = 'sequence', 'fields.n.start' = '10000', 'fields.n.end' = '14999');
               SELECT n FROM t; SELECT 'end' AS s";
    let terminal = run(&Sandbox::new(), &["-e", sql]);
    let (raw, screen) = (terminal.raw(), terminal.screen());
    assert!((10_000..15_000).all(|n| raw.contains(&format!(" {n} "))));
    assert!(raw.matches('\n').count() == raw.matches("\r\n").count() && !raw.contains("\r\r\n"));
    assert!(screen.contains("\n│ 14998 │\n│ 14999 │\n└───────┘\n5,000 rows\n┌"), "{screen}");
}
