//! Sends messages, on a thread that may block.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use super::message::Message;
use super::rules::Rules;
use crate::connector::kafka::Table;
use crate::connector::kafka::client::{self, Cluster, Context, PATIENCE};
use crate::connector::kafka::topics::Topics;
use crate::error::{Result, bail};

/// How long a step of a transaction waits. A cluster's first transaction must wait for its log to be made.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);

pub struct Producer {
    client: BaseProducer<Context>,
    only_topic: String,
    partition_counts: HashMap<String, u32>,
}

impl Producer {
    pub fn new(table: &Table, rules: &Rules, transactional_id: Option<&str>) -> Result<Self> {
        let properties = &table.properties;
        // Like Java's client, do without idempotence where the table's settings rule it out.
        let in_flight = properties.get("max.in.flight.requests.per.connection").and_then(|count| count.parse().ok());
        let idempotent = matches!(properties.get("acks"), None | Some("all" | "-1"))
            && properties.get("retries") != Some("0")
            && in_flight.is_none_or(|count: u32| count <= 5);
        let mut config = properties.config(&[
            ("enable.idempotence", if idempotent { "true" } else { "false" }),
            // Messages come a batch at a time, so there is little to wait for.
            ("linger.ms", "1"),
            ("queue.buffering.max.kbytes", "32768"),
        ]);
        let (batch_bytes, message_bytes) = rules.sizes();
        let wanted_batch = properties.get("batch.size").and_then(|bytes| bytes.parse().ok()).unwrap_or(usize::MAX);
        config.set("batch.size", batch_bytes.min(wanted_batch).to_string());
        config.set("message.max.bytes", message_bytes.clamp(1_000, 1_000_000_000).to_string());
        config.set("partitioner", "murmur2_random").set("delivery.report.only.error", "true");
        if let Some(id) = transactional_id {
            config.set("transactional.id", id);
        }
        let only_topic = table.topics.only().unwrap_or_default().to_owned();
        Ok(Self { client: client::create(&config)?, only_topic, partition_counts: HashMap::new() })
    }

    /// The topics' names. A broker that makes topics on demand makes those that are named.
    pub fn find_topics(table: &Table) -> Result<BTreeSet<String>> {
        let client: BaseProducer<Context> = client::create(&table.properties.config(&[]))?;
        let partitions = client.partitions(&table.topics);
        client::dispose(client);
        Ok(partitions?.into_iter().map(|partition| partition.topic).collect())
    }

    /// Queues a run of messages, and waits while the queue is full.
    pub fn send_all(&mut self, run: &[u8]) -> Result<()> {
        Message::all_in(run).try_for_each(|message| self.send(&message?))?;
        self.check()
    }

    pub fn send(&mut self, message: &Message<'_>) -> Result<()> {
        let topic = message.topic.unwrap_or(&self.only_topic);
        if message.lane.is_some() && !self.partition_counts.contains_key(topic) {
            let partitions = self.client.partitions(&Topics::Named([topic.to_owned()].into()))?;
            self.partition_counts.insert(topic.to_owned(), partitions.len().max(1) as u32);
        }
        let headers = (!message.headers.is_empty()).then(|| {
            let headers = message.headers.iter().map(|&(key, value)| Header { key, value: value.map(|blob| blob.0) });
            headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)
        });
        let mut record = BaseRecord {
            topic,
            partition: message.lane.map(|lane| (lane % self.partition_counts[topic]) as i32),
            key: message.key.map(|blob| blob.0),
            payload: message.value.map(|blob| blob.0),
            timestamp: message.timestamp,
            headers,
            delivery_opaque: (),
        };
        let mut is_empty = false;
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                // librdkafka also calls its queue full for a message that could never fit.
                Err((KafkaError::MessageProduction(Code::QueueFull), _)) if is_empty => {
                    bail!(External, "a message for topic '{topic}' is larger than 'properties.buffer.memory'")
                }
                Err((KafkaError::MessageProduction(Code::QueueFull), refused)) => record = refused,
                Err((cause, _)) => return self.explain(format_args!("write to topic '{topic}'"), Err(cause)),
            }
            let queued = self.client.in_flight_count();
            is_empty = queued == 0;
            self.wait_until_below(queued.max(1))?;
        }
    }

    /// Waits until the broker has taken every message.
    pub fn flush(&self) -> Result<()> {
        self.wait_until_below(1)
    }

    /// The wait ends at the latest with the delivery timeout, when librdkafka gives the messages up.
    fn wait_until_below(&self, messages: i32) -> Result<()> {
        let mut reported_at = Instant::now();
        while self.client.in_flight_count() >= messages {
            self.client.poll(POLL);
            self.client.context().check_deliveries()?;
            if reported_at.elapsed() > PATIENCE {
                let delay =
                    self.client.context().failure("deliver messages", &KafkaError::Flush(Code::OperationTimedOut));
                tracing::warn!("{delay}; trying again");
                reported_at = Instant::now();
            }
        }
        self.check()
    }

    /// Fails if a message could not be delivered.
    pub fn check(&self) -> Result<()> {
        self.client.serve_events();
        self.client.context().check_deliveries()
    }

    /// Shuts out every other producer with this transactional id, and settles the transaction that it left.
    pub fn fence(&self, id: &str, topics: &Topics) -> Result<()> {
        // A producer that is not yet connected would sleep for half a second before it tries again.
        self.client.partitions(topics)?;
        self.explain(
            format_args!("use the transactional id '{id}'"),
            self.client.init_transactions(TRANSACTION_PATIENCE),
        )
    }

    pub fn begin(&self) -> Result<()> {
        self.explain("begin a transaction", self.client.begin_transaction())
    }

    pub fn commit(&self) -> Result<()> {
        self.explain("commit a transaction", self.client.commit_transaction(TRANSACTION_PATIENCE))
    }

    /// A message that was not delivered is the cause of whatever fails after it.
    fn explain(&self, action: impl Display, outcome: KafkaResult<()>) -> Result<()> {
        outcome.or_else(|cause| self.check().and_then(|()| Err(self.client.context().failure(action, &cause))))
    }
}
