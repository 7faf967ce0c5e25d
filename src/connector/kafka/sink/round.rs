//! Sizes the rounds in which a producer sends.
//!
//! An idempotent librdkafka has one request in flight for each partition. While further messages for that partition are
//! due, its thread does not sleep but spins, which costs more than all its work. So a producer queues about one batch
//! for each partition, has them sent at once, and waits for the answers before it queues more.
//!
//! Only speed depends on these estimates. A round that is too large for a partition takes two requests.

use std::time::{Duration, Instant};

/// A batch is filled in this many shares.
const SHARES: usize = 8;
/// The list of leaders is asked for this often while rounds are large, and is trusted for twice as long.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

/// What decides the partition of some messages.
#[derive(Clone, Copy)]
pub enum Route {
    Partition(i32),
    ByKey,
    Free,
}

/// The bytes that have been queued for a topic since its messages were last sent.
pub struct Round {
    batch_bytes: usize,
    /// By partition, those that were given one here.
    placed: Vec<usize>,
    most_placed: usize,
    /// Those that spread over all partitions by their keys.
    keyed: usize,
    /// Those that librdkafka puts in one partition of its choice.
    sticky: usize,
    total: usize,
    /// All free bytes that were ever placed. The next partition has its turn after each share of them.
    spread: usize,
    partitions: usize,
    /// The partitions that had a leader when the cluster was last asked.
    led: Vec<i32>,
    listed_at: Option<Instant>,
}

impl Round {
    pub fn new(batch_bytes: usize) -> Self {
        Self {
            batch_bytes,
            placed: Vec::new(),
            most_placed: 0,
            keyed: 0,
            sticky: 0,
            total: 0,
            spread: rand::random::<u32>() as usize / 2,
            partitions: 1,
            led: Vec::new(),
            listed_at: None,
        }
    }

    /// How much should be added at a time.
    pub fn share_bytes(&self) -> usize {
        (self.batch_bytes / SHARES).max(1)
    }

    /// Counts some messages, and returns their partition unless librdkafka is to choose it.
    pub fn add(&mut self, route: Route, bytes: usize) -> Option<i32> {
        self.total += bytes;
        let partition = match route {
            Route::Partition(partition) => partition,
            Route::ByKey => {
                self.keyed += bytes;
                return None;
            }
            // librdkafka would fill one partition only. For a small round that is best, and it knows the leaders sooner.
            Route::Free if !self.is_large() || self.led.is_empty() => {
                self.sticky += bytes;
                return None;
            }
            Route::Free => {
                let turn = self.spread / self.share_bytes();
                self.spread = self.spread.wrapping_add(bytes.min(self.share_bytes()));
                self.led[turn % self.led.len()]
            }
        };
        let index = partition as usize;
        if self.placed.len() <= index {
            self.placed.resize(index + 1, 0);
        }
        self.placed[index] += bytes;
        self.most_placed = self.most_placed.max(self.placed[index]);
        Some(partition)
    }

    /// Whether another share might not fit in some partition's batch.
    pub fn is_full(&self) -> bool {
        self.most_placed + self.sticky + self.keyed / self.partitions + self.share_bytes() > self.batch_bytes
    }

    fn is_large(&self) -> bool {
        self.total >= self.share_bytes()
    }

    /// Begins the next round, and says whether the partitions should be listed for it.
    pub fn next(&mut self, now: Instant) -> bool {
        let wants_listing = self.is_large() && self.listed_at.is_none_or(|at| now - at >= LISTING_INTERVAL);
        self.placed.fill(0);
        self.most_placed = 0;
        self.keyed = 0;
        self.sticky = 0;
        self.total = 0;
        wants_listing
    }

    /// Forgets the leaders if they were listed too long ago.
    pub fn expire(&mut self, now: Instant) {
        if self.listed_at.is_some_and(|at| now - at >= 2 * LISTING_INTERVAL) {
            self.led.clear();
        }
    }

    /// Takes each partition with whether it has a leader. There are none if the cluster has not answered.
    pub fn list(&mut self, partitions: &[(i32, bool)], now: Instant) {
        self.led = partitions.iter().filter(|(_, is_led)| *is_led).map(|(partition, _)| *partition).collect();
        self.partitions = self.partitions.max(partitions.len());
        self.listed_at = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The partitions of the shares that fill a round.
    fn fill(round: &mut Round, route: Route) -> Vec<Option<i32>> {
        std::iter::from_fn(|| (!round.is_full()).then(|| round.add(route, 100))).collect()
    }

    #[test]
    fn a_round_holds_a_batch_for_each_partition_that_its_messages_reach() {
        let (mut round, now) = (Round::new(800), Instant::now());
        assert_eq!(fill(&mut round, Route::Free), [None; 8]);
        assert!(round.next(now));
        round.list(&[(0, true), (1, false), (2, true)], now);
        assert_eq!(fill(&mut round, Route::Partition(1)), [Some(1); 8]);
        assert!(!round.next(now));
        assert_eq!(fill(&mut round, Route::ByKey), [None; 22]);
    }

    #[test]
    fn free_messages_of_a_large_round_go_round_the_partitions_that_are_known_to_have_leaders() {
        let (mut round, now) = (Round::new(800), Instant::now());
        round.list(&[(0, true), (1, false), (2, true)], now);
        assert_eq!(round.add(Route::Free, 99), None);
        round.next(now);
        let chosen = fill(&mut round, Route::Free);
        assert_eq!(chosen.len(), 15);
        assert!(chosen.windows(2).all(|pair| matches!(pair, [Some(0), Some(2)] | [Some(2), Some(0)])));
        round.next(now);
        round.expire(now + 2 * LISTING_INTERVAL);
        assert_eq!(fill(&mut round, Route::Free), [None; 8]);
    }
}
