use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use rand::prelude::*;

use super::*;
use crate::data::Keys;
use crate::error::ErrorKind;
use crate::state::ordered::Ordered;
use crate::state::testing::{disk, live_size, restore, share, snapshot, spill};
use crate::state::{HashRange, Walk};

/// A value that is small, or has several pages.
type Value = Ordered<u16, u32>;
type Maps = KeyedStore<Vec<Value>>;
/// Each key's entries and timer.
type Model = BTreeMap<u8, (BTreeMap<u16, u32>, Option<Millis>)>;

fn attached<S: Slots + Default>(subtask: usize, parallelism: usize) -> KeyedStore<S> {
    let mut store = KeyedStore::default();
    store.attach(&disk(subtask, parallelism));
    store
}

fn restored<S: Slots + Default>(saved: &Snapshot, subtask: usize, parallelism: usize) -> KeyedStore<S> {
    let mut store = attached(subtask, parallelism);
    restore(&mut store, saved, &share(subtask, parallelism));
    store
}

fn contents(store: &mut Maps) -> Model {
    let (mut walk, mut all) = (Walk::new(store), Model::new());
    while !walk.is_done() {
        walk.refill(store);
        for slot in &mut walk {
            let entries = store.get(slot).iter().map(|(&key, &value)| (key, value)).collect();
            assert!(all.insert(store.key(slot)[0], (entries, store.stamps(slot).timers[0])).is_none());
        }
    }
    all
}

fn change(store: &mut Maps, model: &mut Model, rng: &mut StdRng) {
    let key = rng.random_range(0..40);
    assert_eq!(store.find(Key::new(&[key])).is_some(), model.contains_key(&key));
    let (slot, (entries, timer)) = (store.entry(Key::new(&[key])), model.entry(key).or_default());
    match rng.random_range(0..10) {
        0 => {
            store.remove(slot);
            model.remove(&key);
        }
        1 | 2 => {
            let time = rng.random_range(0..100);
            store.wake_at(slot, time);
            *timer = Some(timer.map_or(time, |earlier| earlier.min(time)));
        }
        3 => fire(store, model, rng.random_range(0..50)),
        4 => assert_eq!(store.get_mut(slot).pop_first(), entries.pop_first()),
        _ => {
            for _ in 0..if key < 5 { 20 } else { 1 } {
                let (inner, value) = (rng.random_range(0..200), rng.random());
                store.get_mut(slot).insert(inner, value);
                entries.insert(inner, value);
            }
        }
    }
}

fn fire(store: &mut Maps, model: &mut Model, progress: Millis) {
    while store.is_due(progress) {
        let Some((time, slot)) = store.pop_due_on(Clock::Main, progress) else { continue };
        assert_eq!(model.values().filter_map(|(_, timer)| *timer).min(), Some(time));
        assert_eq!(model.get_mut(&store.key(slot)[0]).unwrap().1.take(), Some(time));
    }
    assert!(model.values().all(|(_, timer)| timer.is_none_or(|time| time > progress)));
}

#[test]
fn a_snapshot_holds_the_moment_that_it_began_whatever_spills_and_at_any_parallelism() {
    for seed in 0..12 {
        let (mut rng, mut store, mut model) = (StdRng::seed_from_u64(seed), attached(0, 1), Model::new());
        let spill_chance = [0.0, 0.05, 0.6][seed as usize % 3];
        let step = |store: &mut Maps, model: &mut Model, rng: &mut StdRng| {
            change(store, model, rng);
            let _lease = rng.random_bool(0.2).then(|| store.lease());
            while rng.random_bool(spill_chance) && store.spill().unwrap() == Progress::Working {}
            store.compact().unwrap();
        };
        for round in 0..40 {
            (0..rng.random_range(0..50)).for_each(|_| step(&mut store, &mut model, &mut rng));
            let (expected, mut saved) = (model.clone(), Snapshot::default());
            store.begin_snapshot().unwrap();
            while store.continue_snapshot(&mut saved).unwrap() != Progress::Done {
                step(&mut store, &mut model, &mut rng);
            }
            let (parallelism, mut found, mut of_all) = (round % 3 + 1, Model::new(), Snapshot::default());
            for subtask in 0..parallelism {
                let mut own = contents(&mut restored(&saved, subtask, parallelism));
                found.extend(own.clone());
                fire(&mut restored(&saved, subtask, parallelism), &mut own, time::END);
                of_all.layers.extend(snapshot(&mut restored::<Vec<Value>>(&saved, subtask, parallelism)).layers);
            }
            assert_eq!(found, expected);
            if round % 7 == 6 {
                store = restored(&of_all, 0, 1);
                model = expected;
            }
        }
    }
}

#[test]
fn keys_with_the_same_hash_stay_apart() {
    let (mut store, keys) = (Maps::default(), [b"a", b"b", b"c"].map(|bytes| Key { bytes, hash: 7 }));
    let slots = [store.entry(keys[0]), store.entry(keys[1])];
    assert_eq!((slots, keys.map(|key| store.find(key))), ([0, 1], [Some(0), Some(1), None]));
}

fn new_bytes(earlier: &Snapshot, later: &Snapshot) -> u64 {
    let is_new = |layer: &&Layer| !earlier.layers.iter().any(|(_, old)| Arc::ptr_eq(&old.run, &layer.run));
    later.layers.iter().map(|(_, layer)| layer).filter(is_new).map(Layer::bytes).sum()
}

#[test]
fn a_snapshot_adds_only_what_has_changed_even_within_one_key_and_after_a_restart() {
    let mut store: KeyedStore<Vec<Ordered<u32, Row>>> = attached(0, 1);
    let slot = store.entry(Key::new(b"hot"));
    (0..2_000).for_each(|number| store.get_mut(slot).insert(number, Row::from(&[7; 100][..])));
    let first = snapshot(&mut store);
    assert_eq!(new_bytes(&first, &snapshot(&mut store)), 0);

    let mut store: KeyedStore<Vec<Ordered<u32, Row>>> = restored(&first, 0, 1);
    assert_eq!(new_bytes(&first, &snapshot(&mut store)), 0);
    let slot = store.entry(Key::new(b"hot"));
    store.get_mut(slot).insert(2_000, Row::default());
    assert!(new_bytes(&first, &snapshot(&mut store)) * 5 < new_bytes(&Snapshot::default(), &first));
}

#[test]
fn the_runs_take_under_three_times_the_live_state() {
    for spills in [false, true] {
        let (mut rng, mut store) = (StdRng::seed_from_u64(1), attached::<Vec<Row>>(0, 1));
        for round in 0..150_u32 {
            for _ in 0..30 {
                let slot = store.entry(Key::new(&(round + rng.random_range(0..100)).to_le_bytes()));
                store.get_mut(slot).set(&[1; 400]);
            }
            store.find(Key::new(&round.to_le_bytes())).into_iter().for_each(|slot| store.remove(slot));
            if spills {
                spill(&mut store);
            }
            store.runs().borrow_mut().finish_compaction().unwrap();
            let (keys, live_bytes) = live_size(&snapshot(&mut store));
            assert!(store.usage().disk_bytes < 3 * live_bytes as u64);
            assert_eq!(store.usage().keys, keys as u64);
        }
    }
}

#[test]
fn a_damaged_byte_is_named_or_never_read() {
    let (mut rng, mut store, mut model) = (StdRng::seed_from_u64(1), attached(0, 1), Model::new());
    (0..400).for_each(|_| change(&mut store, &mut model, &mut rng));
    let saved = snapshot(&mut store);
    let run = &saved.layers[0].1.run;
    let (path, bytes) = (run.own_file().unwrap(), run.to_bytes().unwrap());
    let (file, mut named) = (std::fs::File::options().write(true).open(path).unwrap(), 0);
    for offset in (0..bytes.len()).step_by(23) {
        file.write_all_at(&[bytes[offset] ^ 1], offset as u64).unwrap();
        let read_all = || {
            assert_eq!(contents(&mut restored(&saved, 0, 1)), model);
            fire(&mut restored(&saved, 0, 1), &mut model.clone(), time::END);
        };
        if let Err(raised) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read_all)) {
            let error = raised.downcast::<crate::Error>().unwrap();
            assert_eq!(error.kind(), ErrorKind::State);
            assert!(error.message().starts_with(&format!("{} is damaged", path.display())), "{error}");
            assert!(run.verify().is_err());
            named += 1;
        }
        file.write_all_at(&bytes[offset..=offset], offset as u64).unwrap();
    }
    assert!(named > bytes.len() / 23 / 2);
}

fn keys(store: &mut Maps) -> Vec<u8> {
    contents(store).into_keys().collect()
}

#[test]
fn entries_expire_after_their_last_write_in_memory_and_on_disk() {
    for spills in [false, true] {
        let mut store = attached(0, 1);
        store.expire(0, 0);
        store.entry(Key::new(b"a"));
        store.entry(Key::new(b"b"));
        store.expire(10, 0);
        store.entry(Key::new(b"b"));
        if spills {
            spill(&mut store);
        }
        store.expire(20, 10);
        assert_eq!(store.find(Key::new(b"a")), None);
        assert_eq!(keys(&mut store), b"b");
    }
}

#[test]
fn expired_entries_leave_the_disk_unread() {
    let mut store: Maps = attached(0, 1);
    store.expire(0, 0);
    store.entries_for(&Keys::encode(0..20, |key, out| out.push(key)));
    spill(&mut store);
    store.expire(20, 10);
    store.compact().unwrap();
    store.runs().borrow_mut().finish_compaction().unwrap();
    assert_eq!((store.usage().disk_bytes, store.usage().keys), (0, 0));
}

#[test]
fn a_key_that_was_renewed_in_memory_keeps_its_pages_on_disk() {
    let mut store: Maps = attached(0, 1);
    store.expire(0, 0);
    let slot = store.entry(Key::new(b"a"));
    (0..200).for_each(|number| store.get_mut(slot).insert(number, 0));
    spill(&mut store);
    store.expire(10, 0);
    store.entry(Key::new(b"a"));
    store.expire(20, 10);
    store.compact().unwrap();
    store.runs().borrow_mut().finish_compaction().unwrap();
    assert_eq!(contents(&mut store)[&b'a'].0.len(), 200);
}

#[test]
fn an_entry_that_expires_during_a_snapshot_is_not_restored_in_an_earlier_version() {
    let (mut store, mut saved) = (attached::<Vec<Value>>(0, 1), Snapshot::default());
    store.expire(0, 0);
    store.entry(Key::new(b"a"));
    snapshot(&mut store);
    store.entries_for(&Keys::encode([b"a", b"b"], |key, out| out.extend(key)));
    store.expire(10, 0);
    store.entry(Key::new(b"c"));
    store.begin_snapshot().unwrap();
    store.expire(20, 10);
    while store.continue_snapshot(&mut saved).unwrap() != Progress::Done {}
    assert_eq!(keys(&mut restored(&saved, 0, 1)), b"c");
}

#[test]
fn an_entry_does_not_expire_while_its_timer_is_set() {
    for spills in [false, true] {
        let mut store: Maps = attached(0, 1);
        store.expire(0, 0);
        let slot = store.entry(Key::new(b"a"));
        store.wake_at(slot, 7);
        if spills {
            spill(&mut store);
        }
        store.expire(20, 10);
        store.compact().unwrap();
        assert_eq!(store.pop_due(7), Some(slot));
        store.expire(40, 30);
        assert!(store.load_part(HashRange::ALL).is_empty());
    }
}

#[derive(Default, Serialize, serde::Deserialize)]
struct List(crate::state::Queue<(Millis, u32)>);

impl Appendable for List {
    fn append(&mut self, later: Self) {
        self.0.append(later.0);
    }
}

impl Dated for List {
    fn oldest(&self) -> Millis {
        self.0.get(0).map_or(time::START, |(date, _)| *date)
    }

    fn expire(&mut self, cutoff: Millis, _undated: Millis) -> bool {
        while !self.0.is_empty() && self.oldest() < cutoff {
            self.0.pop_front();
        }
        !self.0.is_empty()
    }
}

#[test]
fn what_is_appended_unread_comes_back_once_and_in_order_until_it_expires() {
    let lists = |saved: &Snapshot, now: Millis, cutoff: Millis| {
        let mut store = KeyedStore::<Vec<List>>::with_dated_parts().with_appends();
        store.attach(&disk(0, 1));
        restore(&mut store, saved, &share(0, 1));
        store.expire(now, cutoff);
        store
    };
    for (seed, time_to_live) in (0..10).zip([30, 1_000].into_iter().cycle()) {
        let (mut rng, mut store) = (StdRng::seed_from_u64(seed), lists(&Snapshot::default(), 0, 0));
        let mut model = BTreeMap::<u8, Vec<(Millis, u32)>>::new();
        for now in 0..300 {
            let cutoff = now - time_to_live;
            store.expire(now, cutoff);
            model.values_mut().for_each(|list| list.retain(|(date, _)| *date >= cutoff));
            let rows: Vec<u8> =
                (0..rng.random_range(0..8)).map(|_| rng.random_range(0..6) * rng.random_range(0..6)).collect();
            let slots = store.entries_to_append(&Keys::encode(&rows, |&key, out| out.push(key)), |_| Some(20));
            for (key, slot) in rows.into_iter().zip(slots) {
                let item = (now, rng.random());
                store.values_mut()[slot as usize].0.push_back(item);
                model.entry(key).or_default().push(item);
            }
            match rng.random_range(0..12) {
                0..4 => spill(&mut store),
                4 => drop(store.spill().unwrap()),
                5 => store = lists(&snapshot(&mut store), now, cutoff),
                6 if now % 10 == 0 => store.load_all(),
                _ => {}
            }
            let key = rng.random_range(0..60);
            let found = store.find(Key::new(&[key])).map(|slot| &store.get(slot).0);
            let found = found.into_iter().flat_map(|list| list.range(0..list.len()).copied());
            assert_eq!(Vec::from_iter(found), model.get(&key).cloned().unwrap_or_default(), "seed {seed}");
        }
    }
}
