//! Kafka from a program.

use rdkafka::Message;
use weir::datastream::{Connector, Decoder, Encoder, Environment, Guarantee, Source, WatermarkStrategy, Windows};

use super::broker::Broker;
use super::topic::{Topic, text};
use crate::api::examples;
use crate::support::Sandbox;

fn bounded(topic: &Topic<'_>) -> Connector {
    Connector::kafka(&Broker::shared().address(), &topic.name).option("scan.bounded.mode", "latest-offset")
}

#[test]
fn the_etl_example_cleans_payments_and_sets_bad_ones_aside() {
    let [input, output, rejects] = ["etl-in", "etl-out", "etl-rejects"].map(|name| Topic::new(name, 1));
    input.send(0, [r#"{"account": " se1 ", "euros": 1.5}"#, "oops", r#"{"account": "no2", "euros": -1}"#]);
    let sandbox = Sandbox::new();
    let mut etl = examples::start(
        &sandbox,
        "kafka_etl",
        &[&Broker::shared().address(), &input.name, &output.name, &rejects.name],
    );
    etl.wait_until(|_| output.values().len() + rejects.values().len() == 3);
    assert_eq!(output.values(), [r#"{"account":"SE1","cents":150}"#]);
    assert_eq!(text(output.messages()[0].key()), "SE1");
    let rejected = rejects.values();
    assert!(rejected[0].starts_with(r#"{"offset":1,"text":"oops","reason":"expected value"#), "{rejected:?}");
    assert!(rejected[1].ends_with(r#""reason":"the amount is not positive"}"#), "{rejected:?}");
}

#[test]
fn rebalance_evens_out_a_topic_with_one_partition() {
    let topic = Topic::new("api-one-partition", 1);
    topic.send_numbers(0, 0..90);
    let env = Environment::new().parallelism(3);
    env.source(Source::connector(bounded(&topic), Decoder::text())).rebalance().for_each(|_| ());
    let mut metrics = env.execute("test").unwrap().metrics();
    metrics[0].records_out.sort();
    assert_eq!((&metrics[0].records_out, &metrics[1].records_in), (&vec![0, 0, 90], &vec![30; 3]));
}

#[test]
fn each_partition_has_its_own_watermark_and_each_guarantee_delivers() {
    let (input, sandbox) = (Topic::new("api-times", 2), Sandbox::new());
    input.send(0, ["1", "25"]);
    input.send(1, ["2", "27"]);
    let env = Environment::new().parallelism(1).state_dir(sandbox.path("state"));
    let decoder = Decoder::bytes(|value| String::from_utf8_lossy(value).parse::<i64>());
    let times = env.source(
        Source::connector(bounded(&input), decoder).with_watermarks(WatermarkStrategy::monotonic(|time| *time)),
    );
    let sums = times.window_all(Windows::tumbling(std::time::Duration::from_millis(10))).sum(|time| time);
    let outputs = [Guarantee::None, Guarantee::AtLeastOnce, Guarantee::ExactlyOnce].map(|guarantee| {
        let topic = Topic::new(&format!("api-{guarantee:?}"), 1);
        sums.write_to(Connector::kafka(&Broker::shared().address(), &topic.name).guarantee(guarantee), Encoder::text());
        topic
    });
    env.execute("guarantees").unwrap();
    outputs.iter().for_each(|topic| assert_eq!(topic.values(), ["3", "52"]));
}
