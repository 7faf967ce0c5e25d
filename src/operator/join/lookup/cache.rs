//! The rows that one subtask has fetched, by key.

use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;

use crate::connector::Caching;
use crate::data::Row;
use crate::data::time::Millis;

/// A cache that only expires is not swept while it is smaller than this.
const FIRST_SWEEP: usize = 1_024;

/// All rows with one key.
pub type Found = Rc<Vec<Row>>;

pub struct Cache {
    limits: Caching,
    entries: HashMap<Row, Entry>,
    /// A key without rows counts as one.
    rows: usize,
    next_sweep: usize,
    uses: u64,
}

struct Entry {
    found: Found,
    written: Millis,
    used: Millis,
    last_use: u64,
}

impl Entry {
    fn rows(&self) -> usize {
        self.found.len().max(1)
    }

    fn has_expired(&self, limits: &Caching, now: Millis) -> bool {
        let is_over = |limit: Option<Duration>, since: Millis| {
            limit.is_some_and(|limit| limit.as_millis() as Millis <= now - since)
        };
        is_over(limits.after_write, self.written) || is_over(limits.after_access, self.used)
    }
}

impl Cache {
    pub fn new(limits: Caching) -> Self {
        Self { limits, entries: HashMap::new(), rows: 0, next_sweep: FIRST_SWEEP, uses: 0 }
    }

    pub fn get(&mut self, key: &[u8], now: Millis) -> Option<Found> {
        let entry = self.entries.get_mut(key).filter(|entry| !entry.has_expired(&self.limits, now))?;
        self.uses += 1;
        (entry.used, entry.last_use) = (now, self.uses);
        Some(Rc::clone(&entry.found))
    }

    pub fn put(&mut self, key: &[u8], found: &Found, now: Millis) {
        self.rows -= self.entries.remove(key).map_or(0, |old| old.rows());
        if found.is_empty() && !self.limits.missing_keys {
            return;
        }
        self.uses += 1;
        let entry = Entry { found: Rc::clone(found), written: now, used: now, last_use: self.uses };
        self.rows += entry.rows();
        self.entries.insert(key.into(), entry);
        if self.rows > self.limits.max_rows.unwrap_or(self.next_sweep) {
            self.sweep(now);
        }
    }

    /// Drops what has expired, and then the least recently used. It leaves some room, so that it is seldom needed.
    fn sweep(&mut self, now: Millis) {
        self.entries.retain(|_, entry| !entry.has_expired(&self.limits, now));
        let mut newest_first: Vec<_> = self.entries.values().map(|entry| (entry.last_use, entry.rows())).collect();
        newest_first.sort_unstable_by(|a, b| b.cmp(a));
        let room = self.limits.max_rows.map_or(usize::MAX, |most| most - most / 8);
        self.rows = 0;
        for (last_use, rows) in newest_first {
            if self.rows + rows > room {
                self.entries.retain(|_, entry| entry.last_use > last_use);
                break;
            }
            self.rows += rows;
        }
        self.next_sweep = FIRST_SWEEP.max(2 * self.rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNLIMITED: Caching = Caching { max_rows: None, after_write: None, after_access: None, missing_keys: true };

    fn rows(count: usize) -> Found {
        Rc::new(vec![Row::default(); count])
    }

    #[test]
    fn the_least_recently_used_rows_make_room() {
        let mut cache = Cache::new(Caching { max_rows: Some(4), ..UNLIMITED });
        [(b"a", 2), (b"b", 0), (b"c", 1)].into_iter().for_each(|(key, count)| cache.put(key, &rows(count), 0));
        assert!(cache.get(b"a", 0).is_some());
        cache.put(b"d", &rows(1), 0);
        assert_eq!([b"a", b"b", b"c", b"d"].map(|key| cache.get(key, 0).is_some()), [true, false, true, true]);
    }

    #[test]
    fn rows_expire_after_their_write_and_after_their_last_use() {
        let [after_write, after_access] = [100, 40].map(|millis| Some(Duration::from_millis(millis)));
        let mut cache = Cache::new(Caching { after_write, after_access, missing_keys: false, ..UNLIMITED });
        [(b"a", 1), (b"b", 1), (b"c", 0)].into_iter().for_each(|(key, count)| cache.put(key, &rows(count), 0));
        assert_eq!([30, 60, 90, 100].map(|now| cache.get(b"a", now).is_some()), [true, true, true, false]);
        assert!(cache.get(b"b", 40).is_none() && cache.get(b"c", 0).is_none());
    }
}
