//! Notes that an operator makes about rows, to look up when the rows are taken back.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::ordered::Ordered;
use super::sorted_pages::Stored;
use super::{Dated, KeyedStore};
use crate::data::Key;
use crate::data::time::{self, Millis};

/// Each key's notes. Make it with [`KeyedStore::with_dated_parts`], so that each note has its own time to live.
pub type Memo<V> = KeyedStore<Vec<Notes<V>>>;

/// Notes with their dates, by the 128-bit XXH3 of the row that they are about. The row itself is never needed again.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "V: Stored")]
pub struct Notes<V>(Ordered<u128, (Option<Millis>, V)>);

impl<V: Default + PartialEq + Stored> Memo<V> {
    /// Changes the note about an encoded row. A note begins as the default, and is dropped when it is that again.
    pub fn revise<T>(&mut self, key: Key<'_>, row: &[u8], change: impl FnOnce(&mut V) -> T) -> T {
        let (subject, date) = (xxh3_128(row), self.date());
        let slot = self.entry(key);
        let Notes(notes) = self.get_mut(slot);
        let result;
        if let Some((written, note)) = notes.get_mut(&subject) {
            *written = date;
            result = change(note);
            if *note == V::default() {
                notes.remove(&subject);
            }
        } else {
            let mut note = V::default();
            result = change(&mut note);
            if note != V::default() {
                notes.insert(subject, (date, note));
            }
        }
        if notes.is_empty() {
            self.remove(slot);
        }
        result
    }
}

impl<V: Stored> Dated for Notes<V> {
    fn oldest(&self) -> Millis {
        self.0.iter().map(|(_, (date, _))| date.unwrap_or(time::START)).min().unwrap_or(time::START)
    }

    fn expire(&mut self, cutoff: Millis, undated: Millis) -> bool {
        self.0.retain(|(date, _)| *date.get_or_insert(undated) >= cutoff);
        !self.0.is_empty()
    }
}
