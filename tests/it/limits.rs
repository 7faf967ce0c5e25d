//! What docs/limits.md promises: large SQL runs, and what is past a limit is refused, within a cap on memory.

use std::os::unix::process::CommandExt;

use futures::TryStreamExt;

use crate::support::{COUNTER, Ended, Sandbox};

/// One row, in which `a` is 0.
const TABLE: &str =
    "SET 'parallelism.default' = '2'; CREATE VIEW t AS SELECT * FROM (VALUES (CAST(0 AS BIGINT), 'x')) AS v (a, s);";

/// `count` copies of a text, in which `#` is the copy's number and `%` the next.
fn numbered(count: usize, text: &str, separator: &str) -> String {
    let copies = (0..count).map(|n| text.replace('#', &n.to_string()).replace('%', &(n + 1).to_string()));
    copies.collect::<Vec<_>>().join(separator)
}

/// A text within itself, at its `@`.
fn nested(count: usize, text: &str, innermost: &str) -> String {
    let (before, after) = text.split_once('@').unwrap();
    [numbered(count, before, ""), innermost.to_owned(), numbered(count, after, "")].concat()
}

fn value(expr: String) -> String {
    format!("SELECT {expr} FROM t")
}

fn subqueries(count: usize, text: &str) -> String {
    nested(count, text, "SELECT a FROM t")
}

fn with(count: usize, query: &str) -> String {
    format!(
        "WITH c0 AS (SELECT a FROM t), {} SELECT a FROM c{count}",
        numbered(count, &format!("c% AS ({query})"), ", ")
    )
}

/// It has 2 GiB for all that it maps, stacks too.
fn run_capped(sandbox: &Sandbox, sql: &str) -> Ended {
    sandbox.write("capped.sql", format!("{TABLE}\n{sql}"));
    let mut command = sandbox.command(&["run", "--format", "tsv", "capped.sql"]);
    let cap = libc::rlimit { rlim_cur: 2 << 30, rlim_max: 2 << 30 };
    // SAFETY: `setrlimit` is safe after a fork, and reads only the value that the closure owns.
    unsafe {
        command.pre_exec(move || {
            if libc::setrlimit(libc::RLIMIT_DATA, &cap) == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    };
    sandbox.spawn(&mut command).wait()
}

#[test]
fn large_and_deep_sql_runs_on_a_small_stack() {
    let cases = [
        (value(numbered(1_000, "a", " + ")), "0"),
        (value(format!("a IN ({})", numbered(3_000, "#", ", "))), "true"),
        (value(numbered(2_000, "a = %", " OR ")), "false"),
        (value(format!("CASE a {} END", numbered(1_000, "WHEN # THEN %", " "))), "1"),
        (value(nested(250, "CASE WHEN a = % THEN 1 ELSE @ END", "7")), "7"),
        (value(nested(250, "ABS(@)", "a")), "0"),
        (value(format!("CAST(NULL AS {}) IS NULL", nested(100, "ARRAY<@>", "INT"))), "true"),
        (format!("SELECT {} FROM t", numbered(20, "(SELECT COUNT(*) FROM t AS u WHERE u.a < t.a + %)", " + ")), "20"),
        (subqueries(120, "SELECT a + 1 AS a FROM (@)"), "120"),
        (subqueries(40, "SELECT *, a + 1 AS c# FROM (@)"), "0"),
        (subqueries(60, "SELECT COALESCE(a, a) AS a FROM (@)") + " WHERE a = 0", "0"),
        (subqueries(60, "SELECT MAX(a + a) AS a FROM (@)"), "0"),
        (numbered(120, "SELECT a FROM t UNION ALL SELECT a FROM t", " UNION "), "0"),
        (with(600, "SELECT a + 1 AS a FROM c#"), "600"),
        (format!("SELECT a FROM ({}) WHERE a = 299", numbered(300, "SELECT a + # AS a FROM t", " UNION ALL ")), "299"),
    ];
    let run = move || {
        for (sql, expected) in cases {
            let mut session = weir::Session::new();
            let rows = session.query_blocking(&format!("{TABLE} {sql}"), &[]).unwrap();
            let last = futures::executor::block_on(rows.try_collect::<Vec<_>>()).unwrap().pop().unwrap();
            let found = weir::arrow::util::display::array_value_to_string(last.column(0), last.num_rows() - 1);
            assert_eq!(found.unwrap(), expected, "{sql:.80}");
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn long_lists_of_literals_keep_their_values_types_and_errors() {
    let sandbox = Sandbox::new();
    let last_line = |sql: &str| run_capped(&sandbox, sql).ok().stdout.lines().last().unwrap().to_owned();
    let rows = numbered(3_000, "(#, 'n#', ARRAY[#])", ", ");
    let values = |more: &str| format!("(VALUES {rows}, {more}, {rows}) AS v (n, s, list)");
    let totals =
        format!("SELECT SUM(n), COUNT(s), MAX(s), SUM(list[1]) FROM {}", values("(0.5, NULL, ARRAY[5000000000])"));
    assert_eq!(last_line(&totals), "+I\t8997000.5\t6000\tn999\t5008997000");
    let short_row = format!("SELECT * FROM {}", values("(1, 'short')"));
    run_capped(&sandbox, &short_row).fails_with(&["row 3001 of VALUES has 2 values, and the first has 3"]);
    let broken_row = format!("SELECT * FROM {}", values("\n(1 2)"));
    run_capped(&sandbox, &broken_row).fails_with(&["expected ), found 2"]);

    let test = format!("a + 1700 IN ({})", numbered(3_000, "#", ", "));
    let respaced = test.replace(", ", ",");
    assert_eq!(last_line(&format!("SELECT {test}, COUNT(*) FROM t GROUP BY {respaced}")), "+I\tTRUE\t1");
    let table = format!("CREATE TABLE w (a INT, known AS {test}) WITH ('connector' = 'datagen'); SHOW CREATE TABLE w");
    assert!(run_capped(&sandbox, &table).ok().stdout.replace(' ', "").contains(&test.replace(' ', "")));
}

#[test]
fn the_widest_cube_is_planned() {
    let columns = numbered(11, "c#", ", ");
    let table = format!("CREATE TABLE w ({}) WITH ('connector' = 'datagen')", numbered(11, "c# INT", ", "));
    let sql = format!("{table}; EXPLAIN SELECT {columns}, COUNT(*) FROM w GROUP BY CUBE ({columns})");
    assert_eq!(run_capped(&Sandbox::new(), &sql).ok().stdout.matches("aggregate by").count(), (1 << 11) - 1);
}

#[test]
fn sql_past_a_limit_is_refused() {
    let (deep, terms, steps) = ("nests too deeply", "more than 1000000 names", "more than 10000 steps");
    let pattern = |pattern: String| format!("SELECT * FROM t MATCH_RECOGNIZE (PATTERN ({pattern}) DEFINE A AS TRUE)");
    for (sql, refusal) in [
        (value(numbered(5_000, "a", " + ")), deep),
        (value(format!("a{}", " IS NULL".repeat(5_000))), deep),
        (value(format!("a{}", "[1]".repeat(5_000))), deep),
        (value(nested(5_000, "(@)", "a")), deep),
        (value(nested(5_000, "CASE WHEN TRUE THEN @ END", "a")), deep),
        (value(nested(5_000, "NOT @", "TRUE")), deep),
        (numbered(300, "SELECT 1 UNION ALL SELECT 2", " UNION "), deep),
        ("SELECT * FROM TABLE(`$VALUES`())".into(), "there is no function '$VALUES'"),
        (pattern(format!("A{}", "+".repeat(5_000))), deep),
        (pattern(nested(5_000, "(@)", "A")), deep),
        (value(format!("CAST(NULL AS {})", nested(5_000, "ARRAY<@>", "INT"))), "more than 100 levels"),
        (value(nested(40, "CASE @ WHEN 1 THEN 1 WHEN 2 THEN 2 END", "a")), terms),
        (value(nested(40, "(@ BETWEEN SYMMETRIC FALSE AND TRUE)", "TRUE")), terms),
        (value(nested(40, "NULLIF(@, 1)", "a")), terms),
        (subqueries(20, "SELECT a FROM t WHERE a >= ALL (@)"), terms),
        (subqueries(40, "SELECT ROW(a, a) AS a FROM (@)"), "more than 10000 fields"),
        (with(40, "SELECT a FROM c# UNION ALL SELECT a FROM c#"), steps),
        (format!("SELECT 1 FROM t GROUP BY CUBE ({})", numbered(12, "a + #", ", ")), "12 columns in a CUBE"),
        (format!("SELECT 1 FROM t GROUP BY ROLLUP ({})", numbered(101, "a + #", ", ")), "101 columns in a ROLLUP"),
        (with(5_000, "SELECT a FROM c#"), "5001 queries in a WITH"),
        (numbered(2_002, "SELECT 1", " UNION "), "2001 set operators"),
        (value(numbered(5_000, "a", ", ")), "5000 columns in a SELECT"),
        (format!("CREATE TABLE w ({})", numbered(5_000, "c# INT", ", ")), "columns in a table"),
        (format!("SELECT 1 FROM {}", numbered(300, "t AS t#", ", ")), "300 tables in a FROM"),
        ("SET 'weir.batch-rows' = '1000000000000'".into(), "from 1 to 1048576"),
    ] {
        run_capped(&Sandbox::new(), &sql).fails_with(&[refusal]);
    }
}

#[test]
fn a_function_refuses_a_result_that_is_too_long_before_it_makes_it() {
    for call in [
        "REPEAT(s, 2000000000)",
        "LPAD(s, 2000000000, 'ab')",
        "CAST(s AS CHAR(2000000000))",
        "REPLACE(REPEAT(s, 100000), s, REPEAT(s, 100000))",
        "REGEXP_REPLACE(REPEAT(s, 10000), s, REPEAT(s, 1000000))",
        "ARRAY_JOIN(SPLIT(REPEAT(s, 10000), ''), REPEAT(s, 1000000))",
    ] {
        run_capped(&Sandbox::new(), &value(call.into())).fails_with(&["longer than the limit of 256 MiB"]);
    }
}

#[test]
fn a_pattern_with_too_many_partial_matches_is_refused() {
    let sql = format!(
        "CREATE TABLE ticks (n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts) WITH (
           'connector' = 'datagen', 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '1000');
         SELECT * FROM ticks MATCH_RECOGNIZE (ORDER BY ts MEASURES z.n AS n PATTERN (a {} z) DEFINE z AS z.n < 0)",
        numbered(12, "v#+?", " ")
    );
    run_capped(&Sandbox::new(), &sql).fails_with(&["more than 100000 partial matches"]);
}

#[test]
fn an_avro_block_that_is_too_large_or_miscounted_is_refused() {
    let (sandbox, marker) = (Sandbox::new(), [7; 16]);
    let schema = r#"{"type":"record","name":"r","fields":[{"name":"n","type":"int"}]}"#;
    let zeros = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap();
    let long =
        |number: usize| (0..4).map(|at| (number << 1 >> (7 * at)) as u8 & 0x7f | 0x80).chain([0]).collect::<Vec<_>>();
    let sized = |bytes: &[u8]| [&long(bytes.len()), bytes].concat();
    let header = ["avro.schema", schema, "avro.codec", "zstandard"].map(|text| sized(text.as_bytes())).concat();
    for (block, refusal) in
        [(zeros.repeat(4_000), "larger than the limit of 256 MiB"), (zeros, "more bytes than its records")]
    {
        sandbox.write(
            "in.avro",
            [&b"Obj\x01\x04"[..], &header, &[0], &marker, &long(1), &sized(&block), &marker].concat(),
        );
        let sql = "CREATE TABLE f (n INT) WITH ('connector' = 'filesystem', 'path' = 'in.avro', 'format' = 'avro'); SELECT n FROM f";
        run_capped(&sandbox, sql).fails_with(&["in.avro", refusal]);
    }
}

#[test]
fn a_job_without_state_that_cannot_keep_the_memory_limit_names_the_cause() {
    let sql = format!(
        "SET 'weir.memory-limit' = '1 MB'; {COUNTER};
         CREATE TABLE sink WITH ('connector' = 'blackhole') AS SELECT n FROM counter"
    );
    Sandbox::new().run(&sql).fails_with(&["out of memory", "Only 0 MiB of that is state", "connectors"]);
}

#[test]
fn the_table_of_an_updating_result_spills_at_the_memory_limit() {
    let sandbox = Sandbox::new();
    let change = |op, side, n| format!("{{\"op\": \"{op}\", \"{side}\": {{\"n\": {n}}}}}\n");
    let inserts = (0..6_000).map(|n| change("c", "after", n));
    let deletes = (2..6_000).map(|n| change("d", "before", n));
    sandbox.write("changes.json", String::from_iter(inserts.chain(deletes)));
    // The table grows to 360 MB.
    let sql = "SET 'weir.memory-limit' = '300 MB'; SET 'weir.batch-rows' = '64'; SET 'parallelism.default' = '1';
        CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'changes.json', 'format' = 'debezium-json');
        SELECT LPAD(CAST(n AS STRING), 30000, 'x') AS s FROM t";
    let run = |sql: &str| sandbox.spawn(&mut sandbox.command(&["run", "--format", "csv", "-e", sql])).wait();
    assert_eq!(run(sql).ok().stdout.replace(['x', '"'], ""), "s\n0\n1\n");
    run(&format!("SET 'weir.spill-dir' = 'changes.json'; {sql}")).fails_with(&["spill folder", "--changelog"]);
}
