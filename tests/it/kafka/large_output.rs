//! Exactly-once output of one batch that is more than a sink may hold in memory.

use rdkafka::Message;

use super::broker::Broker;
use super::topic::{Topic, text};
use crate::cluster::Peers;
use crate::support::{Process, Sandbox};

const MESSAGES: usize = 400;

/// One row becomes 40 MB of messages.
fn fan_out(sandbox: &Sandbox, output: &Topic<'_>, options: &str) -> String {
    sandbox.write("in.json", format!(r#"{{"ns": {:?}}}"#, Vec::from_iter(0..MESSAGES)));
    format!(
        "SET 'weir.memory-limit' = '300 MB'; SET 'weir.batch-rows' = '16'; SET 'parallelism.default' = '2';
         SET 'execution.checkpointing.interval' = '1 h';
         CREATE TABLE t (ns ARRAY<INT>) WITH ('connector' = 'filesystem', 'path' = 'in.json', 'format' = 'json'); {}
         INSERT INTO output SELECT n, RPAD(CAST(n AS STRING), 100000, 'x') FROM t CROSS JOIN UNNEST(ns) u (n)",
        output.table("output (n INT, pad STRING)", &format!("'format' = 'csv'{options}"))
    )
}

fn numbers(output: &Topic<'_>) -> Vec<usize> {
    output
        .messages()
        .iter()
        .map(|message| text(message.payload()).split(',').next().unwrap().parse().unwrap())
        .collect()
}

fn crash_after_checkpoint(sandbox: &Sandbox, sql: &str) {
    sandbox.spawn(sandbox.script(sql).env("WEIR_CRASH_AT", "after_manifest")).wait();
}

#[test]
fn it_spills_and_is_sent_once_after_a_crash() {
    let (sandbox, output) = (Sandbox::new(), Topic::new("large-output", 1));
    let sql = fan_out(&sandbox, &output, "");
    sandbox.start(&format!("SET 'weir.spill-dir' = 'in.json'; {sql}")).logs("cannot use the spill folder in.json");
    crash_after_checkpoint(&sandbox, &sql);
    assert!(numbers(&output).is_empty());
    sandbox.run(&sql).ok();
    assert_eq!(numbers(&output), Vec::from_iter(0..MESSAGES));
}

#[test]
fn the_pieces_that_an_earlier_transaction_has_committed_are_not_sent_again() {
    let progress = Topic::on(Broker::shared(), "partial-progress", 1, &[("cleanup.policy", "compact")]);
    let (sandbox, output) = (Sandbox::new(), Topic::new("partial-output", 1));
    let sql = fan_out(&sandbox, &output, ", 'sink.progress-topic' = 'partial-progress'");
    crash_after_checkpoint(&sandbox, &sql);
    let claim = progress.messages().pop().unwrap();
    let mut record: serde_json::Value = serde_json::from_slice(claim.payload().unwrap()).unwrap();
    record["checkpoint"] = 1.into();
    record["pieces"] = 2.into();
    progress.send_bytes(claim.key(), Some(record.to_string().as_bytes()));
    sandbox.run(&sql).ok();
    // A piece ends with the batch that takes it to 4 MiB, which is the third.
    assert_eq!(numbers(&output), Vec::from_iter(2 * 3 * 16..MESSAGES));
}

#[test]
fn another_process_hands_it_over_through_the_state_folder() {
    let (sandbox, output) = (Sandbox::new(), Topic::new("large-cluster-output", 1));
    let sql = fan_out(&sandbox, &output, "").replace("in.json", "in");
    // Each process reads one of the files.
    let row = std::fs::read(sandbox.path("in.json")).unwrap();
    ["in/a", "in/b"].iter().for_each(|name| sandbox.write(name, &row));
    for ended in Peers::on_loopback(2).start_all::<2>(&sandbox, &sql).map(Process::wait) {
        ended.ok();
    }
    assert_eq!(numbers(&output), Vec::from_iter((0..MESSAGES).chain(0..MESSAGES)));
}
