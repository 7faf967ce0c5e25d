//! Typing into the shell.

use vt100::Color;

use super::Terminal;
use crate::support::{COUNTER, Sandbox};

#[test]
fn a_statement_spans_lines_and_is_coloured() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::open(&sandbox);
    terminal.press("SELECT 'a;' AS s, 6 *\r7;\r");
    terminal.wait_for("│ a;     │     42 │");
    assert_eq!([terminal.colour_of("SELECT"), terminal.colour_of("'a;'")], [Color::Idx(5), Color::Idx(2)]);
}

#[test]
fn tab_completes_keywords_options_tables_and_columns() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::open(&sandbox);
    terminal.press("CRE\t TABLE orders (amount INT, amber INT) WITH ('conn\t = 'datag\t, 'number\t = '1');\r");
    terminal.wait_for("'datagen'");
    terminal.wait_for_prompt();
    terminal.press("sel\t COUNT(*) FROM or\t WHERE am\t");
    terminal.wait_for("amber   amount");
    terminal.press("o\t IS NOT NULL;\r");
    assert!(terminal.wait_for("1 row").contains("weir> select COUNT(*) FROM orders WHERE amount IS NOT NULL;"));
}

#[test]
fn an_error_points_at_its_place_and_the_shell_goes_on() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::open(&sandbox);
    let screen = terminal.enter("SELECT '日本',\n'語', amont FROM (VALUES (1)) AS t (amount);");
    assert!(screen.contains("line 2, column 6: there is no column 'amont'; did you mean 'amount'?"), "{screen}");
    assert!(screen.contains("  2 │ '語', amont FROM (VALUES (1)) AS t (amount);\n            ^^^^^\n"), "{screen}");
    sandbox.write("secret.sql", "\\timing\nSET 's3.secret-key' =\n  'a'hunter2'';");
    let screen = terminal.enter(r"\i secret.sql");
    assert!(screen.contains("secret.sql, line 3") && !screen.contains("hunter2"), "{screen}");
    terminal.enter("CREATE VIEW v AS SELECT 1 AS n;");
    assert!(terminal.enter(r"\d+ v").contains("SELECT 1 AS n"));
    assert!(terminal.enter(r"\timming").contains(r"did you mean '\timing'?"));
}

#[test]
fn the_history_is_searched_and_its_file_has_no_secrets() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox);
    for text in [
        "SELECT 11 *\n11;",
        "SELECT 5;",
        r"\set KEY hunter2",
        "SET 'pasword' = 'hunter2';",
        "SELECT 'hunter2' AS password;",
    ] {
        terminal.enter(text);
    }
    terminal.press("\x1b[A");
    terminal.wait_until(|screen| screen.ends_with("AS password;"));
    terminal.interrupt();
    terminal.press("\x04");
    assert_eq!(terminal.wait(), Some(0));
    assert!(!std::fs::read_to_string(sandbox.path(".weir_history")).unwrap().contains("hunter2"));
    let terminal = Terminal::open(&sandbox);
    terminal.press("\x1211 *\r");
    terminal.wait_for("121");
}

#[test]
fn a_pasted_script_runs_in_order_with_its_commands() {
    let sandbox = Sandbox::new();
    sandbox.write("fill.sql", "INSERT INTO t VALUES (1), (2);");
    let screen = Terminal::open(&sandbox).enter(
        "\\set DIR out\nCREATE TABLE t (n INT)\n\tWITH ('connector' = 'filesystem', 'path' = '${DIR}', 'format' = 'csv');\n\
         \\i fill.sql\nINSERT INTO t VALUES (4);\n\\format json\n\\timing on\nSELECT SUM(n) AS total FROM t;\n\\d",
    );
    assert!(screen.contains("{\"total\":7}\ntook ") && screen.contains(r#"{"table name":"t"}"#), "{screen}");
    assert!(sandbox.path("out").is_dir());
}

#[test]
fn a_paste_that_the_terminal_does_not_mark_loses_no_statement() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::open(&sandbox);
    terminal.press("\\format csv\rSELECT 11 *\r11;\rSELECT 12 * 12;\r");
    terminal.wait_until(|screen| screen.contains("\n121\n") && screen.contains("\n144\n"));
}

#[test]
fn the_editor_changes_the_last_statement_and_a_file_cannot_include_itself_for_ever() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&[]);
    command.env("EDITOR", "sed -i s/111/222/");
    let terminal = Terminal::run(command);
    terminal.wait_for_prompt();
    terminal.enter("SELECT 111 * 2;");
    terminal.submit(r"\e");
    terminal.wait_for("weir> SELECT 222 * 2;");
    terminal.press("\r");
    terminal.wait_for("444");
    terminal.wait_for_prompt();
    sandbox.write("loop.sql", r"\i loop.sql");
    assert!(terminal.enter(r"\i loop.sql").contains("include each other"));
}

#[test]
fn an_insert_runs_in_the_background_and_leaving_stops_it_at_a_checkpoint() {
    let sandbox = Sandbox::new();
    let job = format!(
        "{COUNTER}; CREATE TABLE t WITH ('connector' = 'filesystem', 'path' = 't', 'format' = 'csv') AS SELECT n FROM counter;"
    );
    let mut terminal = Terminal::open(&sandbox);
    assert!(terminal.enter(&job).contains("has started"));
    assert!(terminal.enter("SHOW JOBS;").contains("RUNNING"));
    terminal.submit(r"\watch");
    terminal.wait_for("rows/s");
    terminal.interrupt();
    terminal.press("quit\r");
    assert_eq!(terminal.wait(), Some(0));
    assert!(terminal.screen().contains("resumes when it is run again"));
    assert!(Terminal::open(&sandbox).enter(&job).contains("resumes from checkpoint"));
}

#[test]
fn what_a_background_job_prints_appears_above_what_is_being_typed() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    let terminal = Terminal::open(&sandbox);
    terminal.enter(
        "CREATE TABLE t (s STRING) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'raw', 'source.monitor-interval' = '50 ms');
         CREATE TABLE p WITH ('connector' = 'print') AS SELECT s FROM t;",
    );
    terminal.press("SELECT 1");
    terminal.wait_for("weir> SELECT 1");
    sandbox.write("in/a", "\x1b[2J\n");
    terminal.wait_until(|screen| screen.ends_with("+I[\\u{1b}[2J]\nweir> SELECT 1"));
}
