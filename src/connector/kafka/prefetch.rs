//! Shares a reader's memory out among its partitions.
//!
//! librdkafka has no limit for all partitions together. It fetches for each whose own queue is not full, and unpacks
//! all that comes. So a partition holds up to a full queue and one more fetch, and both are sized to its share.

/// What librdkafka keeps beside each message.
const MESSAGE_OVERHEAD: usize = 320;
/// Messages may take this many times the memory that they took in the response, compressed and without overhead.
const EXPANSION: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefetch {
    /// The size of a response. It stays in memory until its last message has been read.
    pub response_bytes: usize,
    /// One partition's part of a response. A producer's batch that is larger comes all the same.
    pub fetch_bytes: usize,
    /// A partition's queue is full with this many bytes of values, or this many messages.
    pub queue_bytes: usize,
    pub queue_messages: usize,
}

impl Prefetch {
    /// More makes nothing faster.
    pub const AMPLE: Self =
        Self { response_bytes: 50 << 20, fetch_bytes: 1 << 20, queue_bytes: 8 << 20, queue_messages: 100_000 };

    pub fn within(bytes: usize, partitions: usize) -> Self {
        let share = bytes / partitions.max(1);
        Self {
            response_bytes: (bytes / 8).clamp(1 << 20, Self::AMPLE.response_bytes),
            fetch_bytes: (share / EXPANSION).clamp(1 << 10, Self::AMPLE.fetch_bytes),
            queue_bytes: (share / 4).clamp(1 << 10, Self::AMPLE.queue_bytes),
            queue_messages: (share / 4 / MESSAGE_OVERHEAD).clamp(1, Self::AMPLE.queue_messages),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_partitions_share_the_memory_and_few_have_all_that_they_can_use() {
        let Prefetch { fetch_bytes, queue_bytes, queue_messages, .. } = Prefetch::within(64 << 20, 500);
        assert!(500 * (queue_bytes + queue_messages * MESSAGE_OVERHEAD + 16 * fetch_bytes) <= 64 << 20);
        assert_eq!(Prefetch::within(1 << 30, 4), Prefetch::AMPLE);
    }
}
