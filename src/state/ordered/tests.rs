//! Sorted maps and queues against those of the standard library.

use std::collections::{BTreeMap, VecDeque};

use rand::prelude::*;

use super::*;
use crate::state::{PAGE_BYTES, Queue, Shelf, codec};

fn random_bounds(rng: &mut StdRng) -> (Bound<u16>, Bound<u16>) {
    let start = rng.random_range(0..200);
    let end = start + rng.random_range(1..60);
    let mut bound = |key| *[Bound::Included(key), Bound::Excluded(key), Bound::Unbounded].choose(rng).unwrap();
    (bound(start), bound(end))
}

#[test]
fn a_map_behaves_like_a_tree() {
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let shelf = Shelf::default();
        let mut map = Ordered::<u16, u32>::default();
        let mut model = BTreeMap::new();
        for step in 0..2000 {
            let key = if seed % 4 == 0 { (step / 2 % 200) as u16 } else { rng.random_range(0..200) };
            let is_growing = step / 400 % 2 == 0;
            match rng.random_range(0..if is_growing { 20 } else { 9 }) {
                0..3 => assert_eq!(map.remove(&key), model.remove(&key)),
                3 => assert_eq!(map.pop_first(), model.pop_first()),
                4 => assert_eq!(map.pop_last(), model.pop_last()),
                5 => assert_eq!(
                    map.get_mut(&key).map(|value| std::mem::replace(value, step)),
                    model.get_mut(&key).map(|value| std::mem::replace(value, step))
                ),
                6 if step % 10 == 0 => {
                    let divisor = rng.random_range(1..5);
                    map.retain(|value| *value % divisor != 0);
                    model.retain(|_, value| *value % divisor != 0);
                }
                6 => {
                    map.iter_mut().take(key.into()).for_each(|(_, value)| *value += 1);
                    model.values_mut().take(key.into()).for_each(|value| *value += 1);
                }
                7 => _ = shelf.spill(&mut map),
                _ => {
                    map.insert(key, step);
                    model.insert(key, step);
                }
            }
            let bounds = random_bounds(&mut rng);
            assert!(map.range(bounds).eq(model.range(bounds)), "seed {seed}");
            assert!(map.range(bounds).rev().eq(model.range(bounds).rev()), "seed {seed}");
            assert_eq!(map.get(&key), model.get(&key));
            assert_eq!(map.first_key(), model.keys().next());
            assert_eq!(map.last_key(), model.keys().next_back());
            assert_eq!(map.len(), model.len());
        }
    }
}

#[test]
fn an_operation_on_a_large_map_uses_only_its_own_pages() {
    let shelf = Shelf::default();
    let mut map = Ordered::<u32, u32>::default();
    (0..1000).for_each(|key| map.insert(2 * key, key));
    assert!(shelf.spill(&mut map) > 50);

    assert_eq!(shelf.cost(&mut map, |map| assert_eq!(map.get(&500), Some(&250))), (1, 0));
    assert_eq!(shelf.cost(&mut map, |map| assert_eq!(map.get_mut(&501), None)), (1, 0));
    assert_eq!(shelf.cost(&mut map, |map| assert_eq!(map.range(..=900).next_back(), Some((&900, &450)))), (1, 0));
    assert_eq!(shelf.cost(&mut map, |map| assert_eq!(map.iter().next_back(), Some((&1998, &999)))), (1, 0));
    assert_eq!(shelf.cost(&mut map, |map| *map.iter_mut().next().unwrap().1 = 7), (1, 1));
    assert_eq!(shelf.cost(&mut map, |map| assert_eq!(map.pop_first(), Some((0, 7)))), (1, 1));
    assert_eq!(shelf.cost(&mut map, |map| map.insert(2000, 0)), (1, 1));
    assert_eq!(shelf.cost(&mut map, |map| map.insert(701, 0)), (1, 2));
}

#[test]
fn pages_go_by_bytes_and_are_joined_as_they_empty() {
    let mut rng = StdRng::seed_from_u64(1);
    let shelf = Shelf::default();
    let mut keys = Vec::from_iter(0..1000);
    keys.shuffle(&mut rng);
    let mut map = Ordered::<u16, String>::default();
    keys.iter().for_each(|&key| map.insert(key, "x".repeat(if key < 500 { 0 } else { 2 * PAGE_BYTES })));
    shelf.spill(&mut map);
    assert!(shelf.sizes().iter().all(|&size| size < 10 * PAGE_BYTES));

    let mut map = Ordered::<u16, ()>::default();
    keys.iter().for_each(|&key| map.insert(key, ()));
    let full = shelf.spill(&mut map);
    keys[100..].iter().for_each(|key| map.remove(key).unwrap());
    shelf.spill(&mut map);
    assert!(shelf.sizes().len() < full / 2);
}

#[test]
fn a_map_keeps_its_unloaded_pages_when_it_moves_into_a_page() {
    let shelf = Shelf::default();
    let mut outer = Ordered::<u8, Multiset<u32>>::default();
    for key in 0..20 {
        let mut inner = Multiset::default();
        (0..50).for_each(|value| inner.add(value, 1));
        outer.insert(key, inner);
        shelf.spill(&mut outer);
    }
    assert_eq!(Vec::from_iter(outer.iter().map(|(_, inner)| inner.iter().count())), [50; 20]);
}

#[test]
fn maps_and_queues_of_older_formats_are_loaded_into_pages() {
    let tree = BTreeMap::from_iter((0..200_u32).map(|key| (key, key + 1)));
    let saved = codec::encode(&(Vec::<(u32, u32)>::new(), &tree));
    let mut map: Ordered<u32, u32> = codec::load(&mut &saved[..]).unwrap();
    assert!(Shelf::default().spill(&mut map) > 10);
    assert!(map.iter().eq(&tree));

    let items = Vec::from_iter(0..200_u32);
    let mut queue: Queue<u32> = codec::load(&mut &codec::encode(&items)[..]).unwrap();
    assert!(Shelf::default().spill(&mut queue) > 10);
    assert!(queue.range(0..200).eq(&items));
}

#[test]
fn small_collections_take_no_more_room_than_plain_ones() {
    assert!(size_of::<Ordered<u64, u64>>() <= size_of::<(Vec<u64>, usize)>());
    assert_eq!(size_of::<Queue<u64>>(), size_of::<VecDeque<u64>>());
}

#[test]
fn a_queue_behaves_like_a_deque() {
    for seed in 0..10 {
        let mut rng = StdRng::seed_from_u64(seed);
        let shelf = Shelf::default();
        let mut queue = Queue::<u32>::default();
        let mut model = VecDeque::new();
        for step in 0..2000 {
            if rng.random_bool(if step / 200 % 2 == 0 { 0.7 } else { 0.25 }) {
                queue.push_back(step);
                model.push_back(step);
            } else {
                assert_eq!(queue.pop_front(), model.pop_front());
            }
            if rng.random_bool(0.1) {
                shelf.spill(&mut queue);
            }
            let start = rng.random_range(0..=model.len());
            let end = rng.random_range(start..=model.len());
            assert!(queue.range(start..end).eq(model.range(start..end)), "seed {seed}");
            assert_eq!(queue.get(start), model.get(start));
            assert_eq!(queue.front(), model.front());
            assert_eq!(queue.len(), model.len());
        }
    }
}
