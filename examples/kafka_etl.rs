//! Cleans the payments of one Kafka topic into a second, exactly once, and sends the bad records to a third.
//!
//! `cargo run --example kafka_etl -- localhost:9092 payments clean-payments bad-payments`

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir::datastream::{BoxError, Connector, Decoder, Encoder, Environment, Fallible, OutputTag, Source};

#[derive(Deserialize)]
struct Raw {
    account: String,
    euros: f64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    account: String,
    cents: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rejected {
    offset: i64,
    text: String,
    reason: String,
}

const REJECTED: OutputTag<Rejected> = OutputTag::new("rejected");

fn clean(message: &[u8]) -> Fallible<Payment> {
    let Raw { account, euros } = serde_json::from_slice(message)?;
    if euros <= 0.0 {
        return Err("the amount is not positive".into());
    }
    Ok(Payment { account: account.trim().to_uppercase(), cents: (euros * 100.0).round() as i64 })
}

fn main() -> Fallible {
    let [servers, input, output, rejects] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: kafka_etl SERVERS INPUT OUTPUT REJECTS".into());
    };
    let env = Environment::new().checkpoint_interval(Duration::from_secs(1));
    let decoder = Decoder::messages(|message| Ok::<_, BoxError>((message.offset, message.value.to_vec())));
    let messages = env.source(Source::connector(Connector::kafka(servers, input), decoder));
    let payments = messages.process_with(|(offset, bytes), context| {
        match clean(&bytes) {
            Ok(payment) => context.emit(payment),
            Err(reason) => {
                let text = String::from_utf8_lossy(&bytes).into_owned();
                context.output(&REJECTED, Rejected { offset, text, reason: reason.to_string() });
            }
        }
        Ok(())
    });
    let by_account = Encoder::format("json").key(|payment: &Payment| payment.account.clone());
    payments.write_to(Connector::kafka(servers, output), by_account);
    payments.side_output(&REJECTED).write_to(Connector::kafka(servers, rejects), Encoder::format("json"));
    env.execute("kafka etl")?;
    Ok(())
}
