//! SQL from a program.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir::arrow::array::{ArrayRef, LargeStringArray, RecordBatch, UInt8Array};
use weir::arrow::compute::kernels::numeric::add;
use weir::datastream::*;
use weir::{Parameter, RowKind, Session};

use super::transform::Mean;
use super::{env, fails_with, next, run, sorted, timed};
use crate::support::Sandbox;

fn changes<T: DeserializeOwned + Send + 'static>(
    session: &mut Session,
    sql: &str,
    parameters: &[Parameter],
) -> weir::Result<Vec<(RowKind, T)>> {
    session.query_blocking(sql, parameters)?.deserialize().blocking().collect()
}

#[track_caller]
fn table<T: DeserializeOwned + Ord + Send + 'static>(session: &mut Session, sql: &str) -> Vec<T> {
    fold(changes(session, sql, &[]).unwrap())
}

fn fold<T: Ord>(changes: Vec<(RowKind, T)>) -> Vec<T> {
    let mut rows = Vec::new();
    for (kind, row) in changes {
        if kind.is_retraction() {
            drop(rows.remove(rows.iter().position(|kept| *kept == row).unwrap()))
        } else {
            rows.push(row)
        }
    }
    sorted(rows)
}

#[track_caller]
fn refused(session: &mut Session, sql: &str, part: &str) {
    let message = changes::<i64>(session, sql, &[]).unwrap_err().to_string();
    assert!(message.contains(part), "{message}");
}

#[test]
fn nested_structs_go_through_sql_and_come_back() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Status {
        Open,
        Paid,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: u64,
        status: Status,
        note: Option<String>,
        lines: Vec<(String, f64)>,
        tags: BTreeMap<String, u8>,
    }
    let order = |id, status| Order {
        id,
        status,
        note: None,
        lines: vec![("tea".into(), 1.5)],
        tags: [("a".into(), 200)].into(),
    };
    let env = env(2);
    env.elements([order(1, Status::Open), order(2, Status::Paid)]).create_view("orders").unwrap();
    let query = "SELECT tags, lines, lines[1].f0 AS note, status, id + tags['a'] AS id FROM orders WHERE status = 'Paid' AND note IS NULL";
    assert_eq!(
        run(&env.query::<Order>(query).unwrap()),
        [Order { note: Some("tea".into()), ..order(202, Status::Paid) }]
    );
}

#[test]
fn timestamps_watermarks_and_lateness_cross_the_border_both_ways() {
    let env = env(2);
    let times = timed(&env, 0, &[('a', 100), ('a', 900), ('a', 1_500), ('a', 200), ('a', 2_500)]).map(|event| event.1);
    times.create_view(View::named("times").rowtime("ts")).unwrap();
    let query = "SELECT COUNT(*), window_time FROM TABLE(TUMBLE(TABLE times, DESCRIPTOR(ts), INTERVAL '1' SECOND))
                 GROUP BY window_start, window_end, window_time";
    let counts = env
        .query::<(i64, Millis)>(query)
        .unwrap()
        .window_all(Windows::tumbling(super::ms(2_000)))
        .sum(|count| &mut count.0);
    assert_eq!(sorted(run(&counts)), [(1, 2_999), (3, 999)]);
}

#[test]
fn changelogs_go_in_and_out() {
    use RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
    let env = env(2);
    let prices = [
        (Insert, (1, 10)),
        (Insert, (2, 5)),
        (UpdateBefore, (1, 10)),
        (UpdateAfter, (1, 20)),
        (Insert, (3, 99)),
        (Delete, (3, 99)),
    ];
    env.elements(prices).create_changelog_view("prices").unwrap();
    let query = "SELECT f0 % 2, MAX(f1) FROM prices GROUP BY f0 % 2";
    assert!(env.query::<(i32, i32)>(query).err().unwrap().to_string().contains("Environment::changelog"));
    assert_eq!(fold(run(&env.changelog::<(i32, i32)>(query).unwrap())), [(0, 5), (1, 20)]);
}

#[test]
fn an_insert_joins_the_job_and_listed_columns_give_sql_types() {
    let (sandbox, env) = (Sandbox::new(), env(1));
    let view = View::named("sales").columns("`at` TIMESTAMP(3), price DECIMAL(5, 2)");
    env.elements([(86_400_000_i64, "1.53".to_owned())]).create_view(view).unwrap();
    let path = sandbox.path("out");
    let statements = format!(
        "CREATE TABLE doubled WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv') AS SELECT CAST(`at` AS DATE) AS d, price * 2 AS p FROM sales",
        path.display()
    );
    env.sql(&statements).unwrap();
    assert!(env.sql("SELECT 1").is_err() && !path.exists());
    env.state_dir(sandbox.path("state")).execute("test").unwrap();
    assert_eq!(super::connectors::lines_below(&path), ["1970-01-02,3.06"]);
}

#[test]
fn arrow_batches_are_pushed_into_a_table() {
    let columns: [(_, ArrayRef); 2] = [
        ("name", Arc::new(LargeStringArray::from(vec!["a", "b"]))),
        ("size", Arc::new(UInt8Array::from(vec![1, 255]))),
    ];
    let (batch, env) = (RecordBatch::try_from_iter(columns).unwrap(), env(2));
    let (sender, batches) = env.channel(1);
    batches.create_arrow_view("pushed", &batch.schema()).unwrap();
    let names = env.query::<String>("SELECT UPPER(name) FROM pushed WHERE size > 200").unwrap().collect();
    let job = env.start("test").unwrap();
    sender.blocking_send(batch.clone()).unwrap();
    assert_eq!(next(&names, 1), ["B"]);
    sender.blocking_send(batch.project(&[0]).unwrap()).unwrap();
    assert!(job.join().unwrap_err().to_string().starts_with("view 'pushed': a batch has the schema"));
}

#[test]
fn a_closure_works_on_whole_arrow_batches() {
    let sums = env(1)
        .elements([(1, 2), (3, 4)])
        .map_batches::<i32, _>(|batch| RecordBatch::try_from_iter([("sum", add(batch.column(0), batch.column(1))?)]));
    assert_eq!(run(&sums), [3, 7]);
}

#[test]
fn parameters_are_values_and_never_sql() {
    let (mut session, text) = (Session::new(), "'; DROP TABLE t; -- ?");
    let parameters = [text.into(), (-2).into(), 0.25.into(), true.into(), None::<i32>.into(), vec![1_u8, 2].into()];
    let rows = changes(&mut session, "SELECT '?' || ?, 5 -?, ?, ?, CAST(? AS INT), ? = x'0102'", &parameters).unwrap();
    assert_eq!(rows, [(RowKind::Insert, (format!("?{text}"), 7, 0.25, true, None::<i32>, true))]);
    refused(&mut session, "SELECT ?", "the SQL has 1 '?', but 0 parameters are given");
}

#[test]
fn a_row_that_does_not_fit_its_type_is_an_error() {
    refused(&mut Session::new(), "SELECT CAST(NULL AS BIGINT) AS amount", "amount");
    let env = env(1);
    env.query::<(i32, i32)>("SELECT 1, 'x'").unwrap();
    fails_with(&env, &["query at sql.rs"]);
}

#[test]
fn functions_are_written_in_rust() {
    let mut session = Session::new();
    session
        .execute_blocking(
            "CREATE VIEW t (k, n, s) AS VALUES (1, 2, 'a b'), (1, 4, ''), (2, CAST(NULL AS INT), 'c'), (2, 9, NULL)",
            &[],
        )
        .unwrap();
    session
        .register_scalar("pad", |(text, length): (Option<String>, usize)| {
            Ok(format!("{:.<length$}", text.unwrap_or_default()))
        })
        .unwrap();
    session
        .register_scalar("half", |number: i32| if number % 2 == 0 { Ok(number / 2) } else { Err("it is odd".into()) })
        .unwrap();
    session
        .register_table_function("words", |text: String| {
            Ok(text.split_whitespace().map(String::from).zip(1..).collect::<Vec<(_, i32)>>())
        })
        .unwrap();
    session.register_aggregate("mean", Mean).unwrap();

    let padded = ["", ".........", "....", "a b"].map(|text| Some(text.to_owned()).filter(|text| !text.is_empty()));
    assert_eq!(table::<Option<String>>(&mut session, "SELECT pad(s, n) FROM t"), sorted(padded.into()));
    let words = [(1, "a", 1), (1, "b", 2), (2, "c", 1)].map(|(k, word, at)| (k, word.to_owned(), at));
    assert_eq!(
        table::<(i32, String, i32)>(&mut session, "SELECT k, w, i FROM t, LATERAL TABLE(words(s)) AS x (w, i)"),
        words
    );
    assert_eq!(table::<i64>(&mut session, "SELECT COUNT(*) FROM t LEFT JOIN LATERAL TABLE(words(s)) ON TRUE"), [5]);
    assert_eq!(table::<i32>(&mut session, "SELECT f1 FROM TABLE(words('x y'))"), [1, 2]);
    assert_eq!(table::<(i32, i64)>(&mut session, "SELECT k, mean(n) FROM t GROUP BY k"), [(1, 3), (2, 9)]);
    session.register_aggregate("mean_discount", Mean).unwrap();
    let over_no_rows = "SELECT (SELECT mean_discount(n) FROM t WHERE k = v.x) FROM (VALUES (7)) AS v (x)";
    assert_eq!(table::<Option<i64>>(&mut session, over_no_rows), [None]);

    refused(&mut session, "SELECT half(n) FROM t WHERE n > 0", "HALF(EXPR$1): it is odd");
    refused(&mut session, "SELECT half(s) FROM t", "cannot apply 'HALF' to (STRING); it takes (INT)");
    refused(&mut session, "SELECT k FROM t, LATERAL TABLE(half(n))", "there is no table function 'HALF'");
    session.set("weir.batch-rows", "1").unwrap();
    let updated =
        "SELECT mean(c) FROM (SELECT COUNT(*) AS c FROM (SELECT k FROM t UNION ALL SELECT k FROM t) GROUP BY k)";
    refused(&mut session, updated, "MEAN: its input is updated, and it does not implement `retract`");
    assert!(session.register_scalar("upper", |text: String| Ok(text)).is_err());
}
