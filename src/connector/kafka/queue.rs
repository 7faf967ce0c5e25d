//! Fetches one partition through librdkafka's C interface.
//!
//! The `rdkafka` crate hands out one message per call, each in an allocation of its own, drops the offset from
//! the notice of a partition's end, and cannot read without a group.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use rdkafka::Timestamp;
use rdkafka::bindings::{self as c, rd_kafka_timestamp_type_t as TimestampType};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{self, Cluster, Consumer};
use super::prefetch::Prefetch;
use super::properties::Properties;
use super::topics::Partition;
use crate::error::{Error, Result, error};

/// How many messages are taken from librdkafka at once.
const CHUNK: usize = 256;

/// A consumer for [`Queue`]s.
pub fn consumer(properties: &Properties, isolation: Option<&str>, prefetch: Prefetch) -> Result<Arc<Consumer>> {
    // librdkafka refuses to fetch less than this setting.
    let largest_message = properties.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    // A partition whose queue was full waits for the others' running fetch, so both pauses are short.
    let mut config = properties.config(&[
        ("fetch.wait.max.ms", "100"),
        ("fetch.queue.backoff.ms", "5"),
        ("fetch.max.bytes", &prefetch.response_bytes.max(largest_message).to_string()),
        ("max.partition.fetch.bytes", &prefetch.fetch_bytes.to_string()),
        ("queued.max.messages.kbytes", &(prefetch.queue_bytes >> 10).to_string()),
        ("queued.min.messages", &prefetch.queue_messages.to_string()),
        // As Java's client does.
        ("check.crcs", "true"),
    ]);
    if let Some(isolation) = isolation {
        config.set("isolation.level", isolation);
    }
    config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    client::create(&config).map(Arc::new)
}

/// What is next in a partition.
pub enum Fetched<'a> {
    Message(&'a Message),
    /// Nothing that can be read lies before this offset, and the broker had no more.
    End(i64),
    /// The partition does not hold the offset that is next. Fetching has stopped.
    OutOfRange,
    Failed(Error),
}

/// A partition's prefetched messages. librdkafka stops fetching while the queue is full.
pub struct Queue {
    topic: NonNull<c::rd_kafka_topic_t>,
    queue: NonNull<c::rd_kafka_queue_t>,
    partition: Partition,
    chunk: Vec<Message>,
    taken: usize,
    signal: Arc<Signal>,
    /// Outlives everything above, which `drop` releases.
    consumer: Arc<Consumer>,
}

struct Signal {
    may_have_more: AtomicBool,
    waker: Waker,
}

/// librdkafka calls this on its own threads when an empty queue gets something.
unsafe extern "C" fn on_arrival(_: *mut c::rd_kafka_t, signal: *mut c_void) {
    // SAFETY: the queue keeps its signal until it has removed this callback, under the lock that this call holds.
    let signal = unsafe { &*signal.cast::<Signal>() };
    signal.may_have_more.store(true, Ordering::SeqCst);
    signal.waker.wake_by_ref();
}

impl Queue {
    /// Starts fetching at `offset`, without waiting. A consumer can have one queue for each partition.
    pub fn open(consumer: &Arc<Consumer>, partition: &Partition, offset: i64, waker: Waker) -> Result<Self> {
        let refused = || error!(Internal, "the Kafka client cannot fetch {partition} from offset {offset}");
        let name = CString::new(partition.topic.as_str()).map_err(|_| refused())?;
        let signal = Arc::new(Signal { may_have_more: AtomicBool::new(true), waker });
        let client = consumer.handle().native_ptr();
        // SAFETY: the client and the name are alive. The handles pass to a `Queue`, or are released here.
        let (topic, queue) = unsafe {
            let topic =
                NonNull::new(c::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut())).ok_or_else(refused)?;
            if c::rd_kafka_consume_start(topic.as_ptr(), partition.index, offset) != 0 {
                c::rd_kafka_topic_destroy(topic.as_ptr());
                return Err(refused());
            }
            let queue = c::rd_kafka_queue_get_partition(client, name.as_ptr(), partition.index);
            let queue = NonNull::new(queue).expect("a partition that is being fetched has a queue");
            c::rd_kafka_queue_cb_event_enable(queue.as_ptr(), Some(on_arrival), Arc::as_ptr(&signal).cast_mut().cast());
            (topic, queue)
        };
        let (partition, consumer) = (partition.clone(), Arc::clone(consumer));
        Ok(Self { topic, queue, partition, chunk: Vec::with_capacity(CHUNK), taken: 0, signal, consumer })
    }

    /// Whether a message is next.
    pub fn has_message(&mut self) -> bool {
        self.refill();
        self.chunk.get(self.taken).is_some_and(|next| !next.is_notice())
    }

    /// The next thing that has arrived. After `None`, the waker is woken when there is more.
    #[inline]
    pub fn pop(&mut self) -> Option<Fetched<'_>> {
        self.refill();
        let message = self.chunk.get(self.taken)?;
        self.taken += 1;
        if !message.is_notice() {
            return Some(Fetched::Message(message));
        }
        Some(match Code::from(message.fields().err) {
            Code::PartitionEOF => Fetched::End(message.offset()),
            Code::AutoOffsetReset => Fetched::OutOfRange,
            code => {
                let context = self.consumer.handle().context();
                Fetched::Failed(
                    context.failure(format!("read {}", self.partition), &KafkaError::MessageConsumption(code)),
                )
            }
        })
    }

    #[inline]
    fn refill(&mut self) {
        if self.taken < self.chunk.len() {
            return;
        }
        self.chunk.clear();
        self.taken = 0;
        if !self.signal.may_have_more.swap(false, Ordering::SeqCst) {
            return;
        }
        // SAFETY: `Message` is a transparent pointer and the vector has room for `CHUNK` of them. librdkafka
        // writes as many valid ones as it returns, and gives up their ownership.
        unsafe {
            let count = c::rd_kafka_consume_batch_queue(self.queue.as_ptr(), 0, self.chunk.as_mut_ptr().cast(), CHUNK);
            self.chunk.set_len(count.max(0) as usize);
        }
        if !self.chunk.is_empty() {
            self.signal.may_have_more.store(true, Ordering::SeqCst);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.chunk.clear();
        // SAFETY: the handles are ours and are not used again. Stopping waits for librdkafka, not for a broker.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            c::rd_kafka_consume_stop(self.topic.as_ptr(), self.partition.index);
            c::rd_kafka_queue_destroy(self.queue.as_ptr());
            c::rd_kafka_topic_destroy(self.topic.as_ptr());
        }
    }
}

#[repr(transparent)]
pub struct Message(NonNull<c::rd_kafka_message_t>);

impl Message {
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message is alive until we drop it.
        unsafe { self.0.as_ref() }
    }

    fn is_notice(&self) -> bool {
        self.fields().err != c::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    /// # Safety
    /// `start` is null, or points to `length` bytes that belong to this message.
    unsafe fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: as the caller promises.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: these are the message's own key and its length.
        unsafe { self.bytes(self.fields().key, self.fields().key_len) }
    }

    /// `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: these are the message's own value and its length.
        unsafe { self.bytes(self.fields().payload, self.fields().len) }
    }

    pub fn timestamp(&self) -> Timestamp {
        let mut kind = TimestampType::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is alive.
        let time = unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), &mut kind) };
        match kind {
            TimestampType::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => Timestamp::NotAvailable,
            TimestampType::RD_KAFKA_TIMESTAMP_CREATE_TIME => Timestamp::CreateTime(time),
            TimestampType::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => Timestamp::LogAppendTime(time),
        }
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is alive.
        Some(unsafe { c::rd_kafka_message_leader_epoch(self.0.as_ptr()) }).filter(|epoch| *epoch >= 0)
    }

    /// Each header's name and value.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is alive and owns the list. Without headers, the pointer stays null.
        let count = unsafe {
            c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers);
            if headers.is_null() { 0 } else { c::rd_kafka_header_cnt(headers) }
        };
        (0..count).map(move |index| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the index is in range, so the call sets a terminated name and a value that the message owns.
            unsafe {
                c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
                (CStr::from_ptr(name).to_bytes(), self.bytes(value, length))
            }
        })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: we own the message, and its queue still holds the consumer.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
