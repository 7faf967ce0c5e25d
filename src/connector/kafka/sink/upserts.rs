//! Holds upserts for a moment, so that an update is one message and not a tombstone followed by a value.

use std::hash::BuildHasher;
use std::ops::Range;
use std::time::{Duration, Instant};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::message::Message;
use super::options::Buffering;

const WITHOUT_BUFFERING: Buffering = Buffering { rows: usize::MAX, interval: Duration::from_millis(100) };

pub struct Upserts {
    /// Whether a value, too, is dropped for a later change of its key.
    keeps_only_last: bool,
    limits: Buffering,
    round: Round,
    began: Instant,
    hasher: DefaultHashBuilder,
}

/// The messages since the last release.
#[derive(Default)]
struct Round {
    bytes: Vec<u8>,
    held: Vec<Held>,
    /// Each key's last entry in `held`.
    latest: HashTable<usize>,
}

#[derive(Clone)]
struct Held {
    /// The topic and key, which the message follows.
    key: Range<usize>,
    end: usize,
    hash: u64,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Value,
    /// It may be the first half of an update, so it stays for one more round.
    NewTombstone,
    OldTombstone,
    Replaced,
}

impl Upserts {
    pub fn new(buffering: Option<Buffering>) -> Self {
        Self {
            keeps_only_last: buffering.is_some(),
            limits: buffering.unwrap_or(WITHOUT_BUFFERING),
            round: Round::default(),
            began: Instant::now(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.round.bytes.len()
    }

    pub fn push(&mut self, message: &Message<'_>) {
        let bytes = &mut self.round.bytes;
        let start = bytes.len();
        crate::state::save(&(message.topic, message.key), bytes);
        let (key, hash) = (start..bytes.len(), self.hasher.hash_one(&bytes[start..]));
        message.append_to(bytes);
        let fate = if message.value.is_some() { Fate::Value } else { Fate::NewTombstone };
        let held = Held { key, end: bytes.len(), hash, fate };
        self.round.add(held, self.keeps_only_last);
    }

    pub fn is_due(&self) -> bool {
        self.round.latest.len() >= self.limits.rows || self.began.elapsed() >= self.limits.interval
    }

    /// Appends the messages that are to be sent. Unless `all` are, tombstones wait for the next call.
    pub fn release(&mut self, all: bool, run: &mut Vec<u8>) {
        let Round { bytes, held, .. } = std::mem::take(&mut self.round);
        for Held { key, end, hash, fate } in held {
            match fate {
                Fate::Replaced => {}
                Fate::NewTombstone if !all => {
                    let start = self.round.bytes.len();
                    self.round.bytes.extend_from_slice(&bytes[key.start..end]);
                    let (key, end) = (start..start + key.len(), self.round.bytes.len());
                    self.round.add(Held { key, end, hash, fate: Fate::OldTombstone }, false);
                }
                _ => run.extend_from_slice(&bytes[key.end..end]),
            }
        }
        self.began = Instant::now();
    }
}

impl Round {
    fn add(&mut self, new: Held, replaces_values: bool) {
        let Self { bytes, held, latest } = self;
        let has_same_key = |&index: &usize| bytes[held[index].key.clone()] == bytes[new.key.clone()];
        match latest.entry(new.hash, has_same_key, |&index| held[index].hash) {
            Entry::Vacant(entry) => drop(entry.insert(held.len())),
            Entry::Occupied(mut entry) => {
                let earlier = std::mem::replace(entry.get_mut(), held.len());
                if replaces_values || held[earlier].fate != Fate::Value {
                    held[earlier].fate = Fate::Replaced;
                }
            }
        }
        held.push(new);
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::Blob;
    use super::*;

    /// `a1` gives key `a` the value 1, `a` deletes it, and `|` ends a round.
    fn sent(buffering: Option<Buffering>, changes: &str) -> String {
        let (mut upserts, mut run) = (Upserts::new(buffering), Vec::new());
        for change in changes.split(' ').map(str::as_bytes) {
            let (key, value) = (Some(Blob(&change[..1])), (change.len() > 1).then(|| Blob(&change[1..])));
            match change {
                b"|" => upserts.release(false, &mut run),
                _ => upserts.push(&Message { key, value, ..Message::default() }),
            }
        }
        upserts.release(true, &mut run);
        let text =
            |message: Message<'_>| Vec::from_iter(message.key.iter().chain(&message.value).map(|blob| blob.0)).concat();
        String::from_utf8(Message::all_in(&run).map(|message| text(message.unwrap())).collect::<Vec<_>>().join(&b' '))
            .unwrap()
    }

    #[test]
    fn an_update_is_one_message_even_if_its_halves_come_apart() {
        assert_eq!(sent(None, "a1 b1 a a2 b | b2 a"), "a1 b1 a2 b2 a");
        assert_eq!(sent(None, "a1 a | | a2"), "a1 a a2");
    }

    #[test]
    fn buffering_keeps_each_keys_last_change() {
        assert_eq!(sent(Some(WITHOUT_BUFFERING), "a1 b1 a a2 a3 | b2 b"), "b1 a3 b");
    }
}
