use std::collections::BTreeMap;

use rdkafka::Message;

use super::job::OFTEN;
use super::topic::{Topic, text};
use crate::support::Sandbox;

const UPSERT: &str = "'connector' = 'upsert-kafka', 'key.format' = 'csv', 'value.format' = 'csv'";

fn sent(topic: &Topic<'_>) -> Vec<String> {
    topic.messages().iter().map(|message| format!("{}: {}", text(message.key()), text(message.payload()))).collect()
}

#[test]
fn an_update_is_one_message_and_a_delete_is_a_tombstone() {
    let sandbox = Sandbox::new();
    for guarantee in ["exactly-once", "at-least-once"] {
        let [input, counts] = ["input", "counts"].map(|name| Topic::new(&format!("upsert-{guarantee}-{name}"), 1));
        let options =
            format!("{UPSERT}, 'value.fields-include' = 'EXCEPT_KEY', 'sink.delivery-guarantee' = '{guarantee}'");
        let sql = [
            OFTEN,
            &input.table("input (n INT)", ""),
            &counts.table("counts (n INT, c BIGINT, PRIMARY KEY (n) NOT ENFORCED)", &options),
            "INSERT INTO counts SELECT n, COUNT(*) FROM input GROUP BY n HAVING COUNT(*) < 3",
        ];
        let mut job = sandbox.start(&sql.concat());
        for count in 1..=3 {
            input.send_numbers(0, [7]);
            job.wait_until(|_| sent(&counts).len() >= count);
        }
        job.stop().ok();
        assert_eq!(sent(&counts), ["7: 1", "7: 2", "7: NULL"]);
    }
}

#[test]
fn upserts_are_read_as_a_changelog() {
    let (topic, sandbox) = (Topic::new("upserts", 1), Sandbox::new());
    let columns = "t (k INT, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts, PRIMARY KEY (k) NOT ENFORCED)";
    let mut job = sandbox.start(&(topic.table(columns, UPSERT) + "SELECT n FROM t WHERE ts IS NOT NULL"));
    for (value, changes) in [(Some("1,10,2024-01-01 00:00:00"), 1), (Some("1,20,2024-01-01 00:00:01"), 3), (None, 4)] {
        let mut record = topic.record(0).key("1");
        record.payload = value;
        topic.queue(record);
        topic.flush();
        job.wait_until(|job| job.changes().len() >= changes);
    }
    assert_eq!(job.changes(), ["+I|10", "-U|10", "+U|20", "-D|20"]);
    topic.send(0, ["2,30,2024-01-01 00:00:02"]);
    job.wait().fails_with(&["topic 'upserts' partition 0 offset 3", "no key"]);
}

#[test]
fn updates_that_change_the_sinks_key_leave_the_right_table() {
    let [input, output] = ["rekeyed-input", "rekeyed-output"].map(|name| Topic::new(name, 3));
    // In each round every row moves to the seat that its neighbour has just left.
    for (round, id) in (0..50).flat_map(|round| (0..20).map(move |id| (round, id))) {
        input.queue(input.record(id % 3).key(&id.to_string()).payload(&format!("{id},{}", id + round)));
    }
    input.flush();
    let sql = [
        "SET 'parallelism.default' = '3';",
        &input.bounded_table(
            "input (id INT, seat INT, PRIMARY KEY (id) NOT ENFORCED)",
            &format!("{UPSERT}, 'properties.max.poll.records' = '5'"),
        ),
        &output.table("output (seat INT, id INT, PRIMARY KEY (seat) NOT ENFORCED)", UPSERT),
        "INSERT INTO output SELECT seat, id FROM input",
    ];
    Sandbox::new().run(&sql.concat()).ok();
    let messages = output.messages();
    let table: BTreeMap<_, _> = messages.iter().map(|message| (text(message.key()), message.payload())).collect();
    let rows: Vec<_> = table.into_values().filter(Option::is_some).map(text).collect();
    assert_eq!(rows, Vec::from_iter((0..20).map(|id| format!("{},{id}", id + 49))));
}

#[test]
fn a_tombstone_ends_a_version_in_a_temporal_join() {
    let [orders, rates] = ["versioned-orders", "versioned-rates"].map(|name| Topic::new(name, 1));
    for (key, value) in [("1", Some("1,10,1")), ("2", Some("2,20,2")), ("2", None), ("3", None)] {
        let mut record = rates.record(0).key(key);
        record.payload = value;
        rates.queue(record);
    }
    rates.flush();
    orders.send(0, ["1,5", "2,5"]);
    let time = "s BIGINT, ts AS TO_TIMESTAMP_LTZ(s * 1000, 3), WATERMARK FOR ts AS ts";
    let sql = [
        &orders.bounded_table(&format!("orders (k INT, {time})"), "'format' = 'csv'"),
        &rates.bounded_table(&format!("rates (k INT, rate INT, {time}, PRIMARY KEY (k) NOT ENFORCED)"), UPSERT),
        "SELECT o.k, rate FROM orders o LEFT JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.k = r.k",
    ];
    assert_eq!(Sandbox::new().run(&sql.concat()).table(), ["1|10", r"2|\N"]);
}
