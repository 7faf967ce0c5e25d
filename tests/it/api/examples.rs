//! The programs in `examples`. That for Kafka is tested beside the broker.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use redis::Commands;

use super::connectors::lines_below;
use super::sorted;
use crate::support::{Process, Sandbox};

pub fn start(sandbox: &Sandbox, example: &str, args: &[&str]) -> Process {
    let program = Path::new(env!("CARGO_BIN_EXE_weir")).with_file_name("examples").join(example);
    assert!(program.exists(), "plain `cargo test` builds the examples; otherwise run `cargo build --examples` first");
    sandbox.spawn(Command::new(program).args(args).current_dir(sandbox.path("")))
}

fn printed(example: &str) -> Vec<String> {
    start(&Sandbox::new(), example, &[]).wait().ok().stdout.lines().map(String::from).collect()
}

#[test]
fn word_count() {
    let lines = printed("word_count");
    let counts_of = |word: &str| {
        sorted(
            lines
                .iter()
                .filter_map(|line| line.split_once(&format!("(\"{word}\", ")))
                .map(|(_, count)| count)
                .collect(),
        )
    };
    assert_eq!((lines.len(), counts_of("to"), counts_of("fortune")), (25, vec!["1)", "2)", "3)"], vec!["1)"]));
}

#[test]
fn order_timeout() {
    assert_eq!(sorted(printed("order_timeout")), ["paid> 1", "paid> 4", "timed out> 2", "timed out> 3"]);
}

#[test]
fn broadcast_rules() {
    let expected = [
        "subtask 0 limits EUR to 100",
        "subtask 0 limits EUR to 1000",
        "subtask 1 limits EUR to 100",
        "subtask 1 limits EUR to 1000",
        "transfer 1 of 500 EUR is allowed",
        "transfer 2 of 5000 EUR is blocked",
        "transfer 3 of 500 EUR is blocked",
        "transfer 4 of 5000 EUR is blocked",
    ];
    assert_eq!(sorted(printed("broadcast_rules")), expected);
}

#[test]
fn sql_and_process() {
    assert_eq!(printed("sql_and_process"), ["oven went from 20 to 100 °C at 00:01"]);
}

#[test]
fn redis_enrichment() {
    let sandbox = Sandbox::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut redis = Command::new("redis-server");
    let mut server =
        sandbox.spawn(redis.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).current_dir(sandbox.path("")));
    server.wait_until(|server| server.stdout().contains("Ready to accept connections"));
    let url = format!("redis://127.0.0.1:{port}");
    let mut connection = redis::Client::open(&*url).unwrap().get_connection().unwrap();
    let () = connection.mset(&[("user:0", "SE"), ("user:1", "NO"), ("user:2", "SE")]).unwrap();

    start(&sandbox, "redis_enrichment", &[&url]).wait().ok();
    let clicks: Vec<(String, u64)> = connection.hgetall("clicks").unwrap();
    assert_eq!(sorted(clicks), [("NO".into(), 250), ("SE".into(), 500), ("unknown".into(), 250)]);
}

#[test]
fn resumable_source() {
    let sandbox = Sandbox::new();
    let mut killed = start(&sandbox, "resumable_source", &[]);
    killed.wait_until(|_| !lines_below(&sandbox.path("totals")).is_empty());
    assert_eq!(killed.stdout(), "reading from position 0\n");
    drop(killed);

    let resumed = start(&sandbox, "resumable_source", &[]).wait().ok().stdout;
    assert!(resumed.starts_with("reading from position ") && !resumed.ends_with(" 0\n"), "{resumed}");
    let totals = (1..=2_000_u64).map(|readings| (readings * (readings + 1) / 2).to_string());
    assert_eq!(lines_below(&sandbox.path("totals")), sorted(totals.collect()));
}
