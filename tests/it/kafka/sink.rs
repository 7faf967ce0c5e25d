use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};

use super::broker::Broker;
use super::job::OFTEN;
use super::topic::{Topic, text};
use crate::support::Sandbox;

#[test]
fn each_guarantee_and_compression_delivers_a_bounded_job() {
    let sandbox = Sandbox::new();
    let numbers = "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
                   'fields.n.kind' = 'sequence', 'fields.n.start' = '10000', 'fields.n.end' = '29999');";
    let expected = Vec::from_iter((10_000..30_000).map(|n| n.to_string()));
    for (guarantee, codec) in
        [("none", "gzip"), ("at-least-once", "snappy"), ("exactly-once", "lz4"), ("exactly-once", "zstd")]
    {
        // Batches must fit a topic that takes only small ones.
        let topic = Topic::on(Broker::shared(), codec, 3, &[("max.message.bytes", "4096")]);
        let options = format!(
            "'format' = 'csv', 'sink.delivery-guarantee' = '{guarantee}', 'properties.compression.type' = '{codec}'"
        );
        let table = topic.bounded_table("t (n INT)", &options);
        let read_back =
            sandbox.run(&format!("{numbers} {table} INSERT INTO t SELECT n FROM numbers; SELECT n FROM t")).table();
        assert!(topic.values() == expected && read_back == expected, "{guarantee}");
    }
}

#[test]
fn only_exactly_once_output_waits_for_a_checkpoint() {
    let [input, prompt, exact] = ["relay-input", "relay-prompt", "relay-exact"].map(|name| Topic::new(name, 1));
    input.send_numbers(0, [1]);
    let sql = [
        "SET 'execution.checkpointing.interval' = '1 h';",
        &input.table("input (n INT)", ""),
        &prompt.table("prompt (n INT)", "'sink.delivery-guarantee' = 'at-least-once'"),
        &exact.table("exact (n INT)", ""),
        "EXECUTE STATEMENT SET BEGIN INSERT INTO prompt SELECT * FROM input; INSERT INTO exact SELECT * FROM input; END",
    ];
    let sandbox = Sandbox::new();
    let mut job = sandbox.start(&sql.concat());
    job.logs("read_committed");
    job.wait_until(|_| prompt.values() == [r#"{"n":1}"#]);
    assert!(exact.values().is_empty());
    job.stop().ok();
    assert_eq!(exact.values(), [r#"{"n":1}"#]);
}

#[test]
fn two_inserts_of_one_job_share_a_topic() {
    let [input, output] = ["twice-input", "twice-output"].map(|name| Topic::new(name, 1));
    input.send_numbers(0, [1]);
    let sql = [
        OFTEN,
        &input.table("input (n INT)", ""),
        &output.table("a (n INT)", ""),
        &output.table("b (m INT)", ""),
        "EXECUTE STATEMENT SET BEGIN INSERT INTO a SELECT n FROM input; INSERT INTO b SELECT n FROM input; END",
    ];
    let sandbox = Sandbox::new();
    let mut job = sandbox.start(&sql.concat());
    job.wait_until(|_| output.values() == [r#"{"m":1}"#, r#"{"n":1}"#]);
    assert!(!job.stop().ok().stderr.contains("restarting"));
}

#[test]
fn keys_go_to_the_partitions_that_java_chooses() {
    // Kafka's Java client gives these keys these murmur2 hashes.
    let hashes =
        [("21", -973932308), ("abc", 479470107), ("foobar", -790332482), ("a-little-bit-long-string", -985981536)];
    let topic = Topic::new("hashed", 7);
    let table = topic.table("t (k STRING)", "'format' = 'json', 'key.format' = 'raw', 'key.fields' = 'k'");
    let rows: Vec<_> = hashes.iter().map(|(key, _)| format!("('{key}')")).collect();
    Sandbox::new().run(&format!("{table} INSERT INTO t VALUES {}", rows.join(", "))).ok();
    let messages = topic.messages();
    let partition = |key| messages.iter().find(|message| text(message.key()) == key).map(Message::partition);
    assert_eq!(hashes.map(|(key, _)| partition(key)), hashes.map(|(_, hash)| Some((hash & i32::MAX) % 7)));
}

#[test]
fn fixed_and_round_robin_partitioners_place_messages() {
    let sandbox = Sandbox::new();
    for (partitioner, partitions) in [("fixed", [0, 0, 0, 0]), ("round-robin", [0, 0, 1, 1])] {
        let topic = Topic::new(partitioner, 2);
        let table = topic.table("t (n INT)", &format!("'sink.partitioner' = '{partitioner}'"));
        sandbox.run(&format!("SET 'parallelism.default' = '1'; {table} INSERT INTO t VALUES (1), (2), (3), (4)")).ok();
        assert_eq!(Vec::from_iter(topic.messages().iter().map(Message::partition)), partitions);
    }
}

#[test]
fn a_row_gives_its_messages_topic_key_time_and_headers() {
    let [first, second] =
        ["routed-1", "routed-2"].map(|name| Topic::on(Broker::shared(), name, 1, &[("retention.ms", "-1")]));
    let table = first.table(
        "t (k_id INT, n INT, topic STRING METADATA, `timestamp` TIMESTAMP_LTZ(3) METADATA, headers MAP<STRING, BYTES> METADATA)",
        "'topic' = 'routed-1;routed-2', 'value.format' = 'json', 'key.format' = 'json', 'key.fields' = 'k_id',
         'key.fields-prefix' = 'k_', 'value.fields-include' = 'EXCEPT_KEY'",
    );
    let insert = |topic| {
        format!("{table} INSERT INTO t SELECT 7, 1, '{topic}', TO_TIMESTAMP_LTZ(1500, 3), MAP['h', CAST('v' AS BYTES)]")
    };
    let sandbox = Sandbox::new();
    sandbox.run(&insert("routed-2")).ok();
    let ([], [message]) = (&first.messages()[..], &second.messages()[..]) else { panic!("the message went astray") };
    let header = message.headers().unwrap().get(0);
    assert_eq!(
        [text(message.key()), text(message.payload()), header.key, text(header.value)],
        [r#"{"id":7}"#, r#"{"n":1}"#, "h", "v"]
    );
    assert_eq!(message.timestamp().to_millis(), Some(1500));
    sandbox.run(&insert("routed-3")).fails_with(&["'routed-3', which is not among the table's topics"]);
}

#[test]
fn a_message_that_the_broker_would_refuse_never_enters_a_checkpoint() {
    let (input, sandbox) = (Topic::new("refused-input", 1), Sandbox::new());
    let output =
        Topic::on(Broker::shared(), "refused", 1, &[("max.message.bytes", "2000"), ("cleanup.policy", "compact")]);
    input.send_numbers(0, [1, 2]);
    let columns = "output (k STRING, v STRING, `timestamp` TIMESTAMP_LTZ(3) METADATA)";
    let sql = |options: &str, query: &str| {
        [
            &input.bounded_table("input (n INT)", ""),
            &output.table(columns, options),
            "INSERT INTO output SELECT ",
            query,
        ]
        .concat()
    };
    let keyed = "'format' = 'json', 'key.format' = 'raw', 'key.fields' = 'k'";
    for (options, query, message) in [
        ("", "'k', 'v', NOW() FROM input", "is compacted, so the table needs options 'key.format'"),
        (keyed, "'k', REPEAT('v', n * 1000), NOW() FROM input", "too large for topic 'refused'"),
        (keyed, "IF(n = 1, 'k', CAST(NULL AS STRING)), 'v', NOW() FROM input", "a message needs a key"),
        (keyed, "'k', 'v', NOW() + INTERVAL '2' DAY FROM input", "message.timestamp.after.max.ms"),
    ] {
        sandbox.run(&sql(options, query)).fails_with(&[message]);
    }
    sandbox.run(&sql(keyed, "'k', CAST(n AS STRING), NOW() FROM input")).ok();
    assert_eq!(output.values(), [r#"{"k":"k","v":"1"}"#, r#"{"k":"k","v":"2"}"#]);
}

#[test]
fn a_message_that_the_buffer_can_never_hold_is_an_error() {
    let topic = Topic::new("unbuffered", 1);
    let table = topic.table("t (s STRING)", "'properties.buffer.memory' = '1024'");
    let sql = table + "INSERT INTO t VALUES (REPEAT('x', 2000))";
    Sandbox::new().run(&sql).fails_with(&["larger than 'properties.buffer.memory'"]);
}

#[test]
fn messages_keep_their_order_through_a_full_queue_and_among_those_with_timestamps() {
    let numbers = "SET 'parallelism.default' = '1';
                   CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
                   'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '4999');";
    let insert = "INSERT INTO t SELECT n, CASE WHEN n % 700 = 0 THEN CURRENT_TIMESTAMP END FROM numbers";
    let cases = [
        ("small-queue", "'properties.buffer.memory' = '1024'"),
        ("small-rounds", "'properties.batch.size' = '2000', 'sink.delivery-guarantee' = 'at-least-once'"),
        ("no-rounds", "'properties.buffer.memory' = '1024', 'properties.linger.ms' = '0'"),
    ];
    for (name, options) in cases {
        let topic = Topic::new(name, 1);
        let declaration = "t (n INT, ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp')";
        let table = topic.table(declaration, &format!("'format' = 'csv', {options}"));
        Sandbox::new().run(&format!("{numbers} {table} {insert}")).ok();
        let messages = topic.messages();
        let sent = messages.iter().map(|message| text(message.payload()).parse::<i32>().unwrap());
        assert!(sent.eq(0..5_000), "{name}");
    }
}

#[test]
fn large_rounds_without_keys_reach_each_partition_in_order() {
    let numbers = "SET 'parallelism.default' = '1';
                   CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
                   'fields.n.kind' = 'sequence', 'fields.n.start' = '10000', 'fields.n.end' = '29999');";
    for guarantee in ["at-least-once", "exactly-once"] {
        let topic = Topic::new(&format!("spread-{guarantee}"), 2);
        let options =
            format!("'format' = 'csv', 'properties.batch.size' = '2000', 'sink.delivery-guarantee' = '{guarantee}'");
        let table = topic.table("t (n INT)", &options);
        Sandbox::new().run(&format!("{numbers} {table} INSERT INTO t SELECT n FROM numbers")).ok();
        let messages = topic.messages();
        for partition in 0..2 {
            let its_own = messages.iter().filter(|message| message.partition() == partition);
            let values = Vec::from_iter(its_own.map(|message| text(message.payload())));
            assert!(!values.is_empty() && values.is_sorted(), "{guarantee}");
        }
        assert!(topic.values() == Vec::from_iter((10_000..30_000).map(|n| n.to_string())), "{guarantee}");
    }
}

#[test]
fn an_empty_key_or_value_is_not_a_missing_one() {
    let topic = Topic::new("empty-or-missing", 1);
    let options = "'format' = 'raw', 'key.format' = 'raw', 'key.fields' = 'k', 'value.fields-include' = 'EXCEPT_KEY'";
    let table = topic.table("t (k STRING, v STRING)", options);
    let insert = "INSERT INTO t VALUES ('', CAST(NULL AS STRING)), (CAST(NULL AS STRING), '')";
    Sandbox::new().run(&format!("{table} {insert}")).ok();
    let lengths = |message: &OwnedMessage| (message.key().map(<[u8]>::len), message.payload().map(<[u8]>::len));
    let mut sent = Vec::from_iter(topic.messages().iter().map(lengths));
    sent.sort();
    assert_eq!(sent, [(None, Some(0)), (Some(0), None)]);
}

#[test]
fn a_progress_topic_that_expires_is_refused() {
    let topic = Topic::new("expiring", 1);
    let table = topic.table("t (n INT)", "'sink.progress-topic' = 'expiring'");
    Sandbox::new().run(&(table + "INSERT INTO t VALUES (1)")).fails_with(&["'cleanup.policy' = 'compact'"]);
}
