//! Hands librdkafka many messages in one call, through its C interface.
//!
//! The `rdkafka` crate sends one message per call, which looks up the topic, takes its locks and reads the clocks each time.

use std::ffi::{CString, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;

use rdkafka::bindings::{self as c, rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::message::{Blob, Message};
use crate::connector::kafka::client::Context;

/// The partition that leaves the choice to the partitioner.
const ANY_PARTITION: i32 = -1;

/// Consecutive messages with the same topic and lane. librdkafka takes no timestamps or headers in this way.
#[derive(Default)]
pub struct Stretch<'a> {
    pub topic: Option<&'a str>,
    pub lane: Option<u32>,
    pub has_keys: bool,
    /// The sum of the messages' usual sizes.
    pub bytes: usize,
    messages: Vec<c::rd_kafka_message_t>,
    /// The messages point to their keys and values.
    contents: PhantomData<&'a [u8]>,
}

impl<'a> Stretch<'a> {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// Adds a message, unless it cannot go with the others, and says whether it has.
    #[inline]
    pub fn push(&mut self, message: &Message<'a>) -> bool {
        if message.timestamp.is_some() || !message.headers.is_empty() {
            return false;
        }
        if self.messages.is_empty() {
            self.topic = message.topic;
            self.lane = message.lane;
            self.has_keys = false;
        } else if (self.topic, self.lane) != (message.topic, message.lane) {
            return false;
        }
        self.has_keys |= message.key.is_some();
        self.bytes += message.usual_size();
        let raw = |blob: Option<Blob<'_>>| match blob {
            Some(Blob(bytes)) => (bytes.as_ptr().cast_mut().cast(), bytes.len()),
            None => (null_mut(), 0),
        };
        let ((key, key_len), (payload, len)) = (raw(message.key), raw(message.value));
        self.messages.push(c::rd_kafka_message_t {
            key,
            key_len,
            payload,
            len,
            err: NO_ERROR,
            rkt: null_mut(),
            partition: ANY_PARTITION,
            offset: 0,
            _private: null_mut(),
        });
        true
    }

    /// Queues the messages in order, and keeps those from the first that is refused. Once the queue is full,
    /// librdkafka refuses all the rest, so offering them again repeats none. Any other refusal is for good.
    pub fn offer(&mut self, client: &Client<Context>, topic: &str, partition: Option<i32>) -> Result<(), Code> {
        let name = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
        // SAFETY: the client and the name are alive, and so are the keys and values, which librdkafka only copies.
        // It writes to nothing but the messages' errors. They hold the topic for themselves.
        unsafe {
            let topic = c::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), null_mut());
            if topic.is_null() {
                return Err(Code::InvalidTopic);
            }
            let (partition, count) = (partition.unwrap_or(ANY_PARTITION), self.len() as c_int);
            c::rd_kafka_produce_batch(topic, partition, c::RD_KAFKA_MSG_F_COPY, self.messages.as_mut_ptr(), count);
            c::rd_kafka_topic_destroy(topic);
        }
        let queued = self.messages.iter().take_while(|message| message.err == NO_ERROR).count();
        self.messages.drain(..queued);
        self.messages.first().map_or(Ok(()), |refused| Err(refused.err.into()))
    }
}
