//! Avro with a schema registry. The bytes are worked out from Avro's specification, where a number n is the byte 2n.

use rdkafka::Message;

use super::registry::Registry;
use super::topic::{Topic, text};
use crate::support::Sandbox;

const AVRO: &str = "avro-confluent";
const DEBEZIUM: &str = "debezium-avro-confluent";

pub fn framed(id: u8, record: &str) -> String {
    format!("\0\0\0\0{}{record}", char::from(id))
}

#[test]
fn messages_of_evolving_schemas_fill_the_same_columns() {
    let old = r#"{"type":"record","name":"r","fields":[{"name":"n","type":"int"},{"name":"gone","type":"boolean"}]}"#;
    let new = r#"{"type":"record","name":"r","fields":[{"name":"note","type":"string","default":"none"},{"name":"n","type":"long"}]}"#;
    let (registry, topic, sandbox) = (Registry::new(&[old, new]), Topic::new("evolving", 1), Sandbox::new());
    topic.send(0, [framed(1, "\x02\x01"), framed(2, "\x04hi\x04"), framed(1, "\x06\0")]);
    let read = |options: &str, columns: &str| {
        let options = registry.options("value", AVRO) + options;
        let table = topic.bounded_table("t (n BIGINT, note STRING, `offset` BIGINT METADATA)", &options);
        sandbox.run(&format!("{table} SELECT {columns} FROM t")).table()
    };
    assert_eq!(read("", "*"), [r"1|\N|0", "2|hi|1", r"3|\N|2"]);
    assert_eq!(read("", "COUNT(*)"), ["3"]);
    assert_eq!(read(&format!(", 'value.{AVRO}.schema' = '{new}'"), "n, note"), ["1|none", "2|hi", "3|none"]);
}

#[test]
fn keys_and_values_are_written_under_their_topics_subjects() {
    let (registry, topic) = (Registry::new(&[]), Topic::new("registered", 1));
    let options = format!("{}, {}, 'key.fields' = 'n'", registry.options("key", AVRO), registry.options("value", AVRO));
    let table = topic.bounded_table("t (n INT, note STRING)", &options);
    assert_eq!(Sandbox::new().run(&(table + "INSERT INTO t VALUES (3, 'hi'); SELECT * FROM t")).table(), ["3|hi"]);
    assert_eq!(registry.subjects(), ["registered-key", "registered-value"]);
    let [message] = &topic.messages()[..] else { panic!("there is not one message") };
    assert_eq!(text(message.key()), framed(1, "\x02\x06"));
    assert_eq!(text(message.payload()), framed(2, "\x02\x06\x02\x04hi"));
}

#[test]
fn debezium_changes_are_read_and_written() {
    let envelope = r#"{"type":"record","name":"Envelope","namespace":"shop.stock","fields":[
        {"name":"before","type":["null",{"type":"record","name":"Value","fields":[
            {"name":"id","type":"int"},{"name":"tags","type":{"type":"array","items":"string"}}]}]},
        {"name":"after","type":["null","shop.stock.Value"]},
        {"name":"source","type":{"type":"record","name":"Source","fields":[{"name":"db","type":["null","string"]}]}},
        {"name":"op","type":"string"},{"name":"ts_ms","type":["null","long"]}]}"#;
    let (registry, sandbox) = (Registry::new(&[envelope]), Sandbox::new());
    let [input, output] = ["cdc-input", "cdc-output"].map(|name| Topic::new(name, 1));
    let change = |before: &str, after: &str, op: &str| framed(1, &format!("{before}{after}\x02\x08shop\x02{op}\0"));
    let (none, one, one_tagged, two) = ("\0", "\x02\x02\0", "\x02\x02\x04\x02a\x02b\0", "\x02\x04\x01\x04\x02c\0");
    input.send(
        0,
        [change(none, one, "r"), change(none, two, "c"), change(one, one_tagged, "u"), change(two, none, "d")],
    );
    let tables = [("input", &input), ("output", &output)].map(|(name, topic)| {
        topic.bounded_table(&format!("{name} (id INT, tags ARRAY<STRING>)"), &registry.options("value", DEBEZIUM))
    });
    let run = |sql: &str| sandbox.run(&(tables.concat() + sql));
    let changes = run("SELECT * FROM input").ok().stdout.replace('\t', " ");
    assert_eq!(Vec::from_iter(changes.lines().skip(1)), ["+I 1 []", "+I 2 [c]", "-U 1 []", "+U 1 [a, b]", "-D 2 [c]"]);
    assert_eq!(run("INSERT INTO output SELECT * FROM input; SELECT * FROM output").table(), ["1|[a, b]"]);
    input.send(0, [change(none, one, "u")]);
    run("SELECT * FROM input").fails_with(&["offset 4", "REPLICA IDENTITY FULL"]);
}

#[test]
fn bad_messages_and_refusals_are_named_without_the_password() {
    let record = |field| format!(r#"{{"type":"record","name":"r","fields":[{field}]}}"#);
    let schemas = [r#"{"name":"n","type":"int"}"#, r#"{"name":"other","type":"int"}"#].map(record);
    let (registry, topic, sandbox) =
        (Registry::new(&[&schemas[0], &schemas[1]]), Topic::new("unregistered", 1), Sandbox::new());
    topic
        .send(0, [r#"{"n":1}"#.to_owned(), framed(9, ""), framed(2, "\x02"), framed(1, "\x02\x02"), framed(1, "\x02")]);
    let options = registry.options("value", AVRO);
    let read = |options: &str, offset: usize| {
        let start = format!(
            "'scan.startup.mode' = 'specific-offsets', 'scan.startup.specific-offsets' = 'partition:0,offset:{offset}'"
        );
        sandbox.run(&(topic.bounded_table("t (n INT)", &format!("{options}, {start}")) + "SELECT n FROM t"))
    };
    for (offset, cause) in
        ["a zero byte", "Schema not found", "none of the table's columns", "left over"].iter().enumerate()
    {
        read(&options, offset).fails_with(&[&format!("offset {offset}"), cause]);
    }
    let refused = read(&options.replace("hunter2", "hunter3"), 4);
    refused.fails_with(&["401 Unauthorized", &registry.address]);
    assert!(!refused.stderr.contains("hunter"));
}
