//! Bags against lists and maps of rows.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::*;
use crate::state::{self, Shelf};

/// A few rows are wider than a page.
fn row(number: u32) -> Vec<u8> {
    number.to_le_bytes().repeat(if number % 50 == 49 { PAGE_BYTES / 2 } else { 1 + number as usize % 3 })
}

fn rows(bag: &Bag) -> Vec<Vec<u8>> {
    bag.entries(0).filter(|entry| entry.copies > 0).map(|entry| entry.row.to_vec()).collect()
}

#[test]
fn pushed_rows_keep_their_order_and_their_offsets_until_they_expire() {
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let shelf = Shelf::default();
        let mut bag = Bag::default();
        let mut model = Vec::new();
        for now in 0..60 {
            let date = (now > 10).then_some(now);
            let batch = Vec::from_iter((0..rng.random_range(0..12)).map(|_| row(rng.random_range(0..100))));
            if rng.random() {
                bag.reserve(batch.iter().map(|row| Bag::size_of(row, date.is_some())).sum());
            }
            let offsets = Vec::from_iter(batch.iter().map(|row| bag.push(row, date)));
            shelf.spill(&mut bag);
            assert!(offsets.iter().map(|&offset| bag.get(offset).row).eq(&batch));
            if let Some(&first) = offsets.first() {
                assert!(bag.entries(first).map(|entry| entry.row).eq(&batch));
            }
            model.extend(batch.into_iter().map(|row| (row, date.unwrap_or(10))));
            if now > 10 && rng.random_bool(0.3) {
                let cutoff = now - rng.random_range(0..20);
                model.retain(|(_, date)| *date >= cutoff);
                assert_eq!(bag.expire(cutoff, 10), !model.is_empty());
            }
            assert!(rows(&bag).iter().eq(model.iter().map(|(row, _)| row)), "seed {seed}");
        }
    }
}

#[test]
fn a_searched_bag_counts_copies_and_matches_like_a_map() {
    for seed in 0..20 {
        let mut rng = StdRng::seed_from_u64(seed);
        let shelf = Shelf::default();
        let mut bag = Bag::default();
        // Each row's copies, matches and date.
        let mut model = BTreeMap::<Vec<u8>, (u32, u32, Millis)>::new();
        for now in 0..150 {
            let mut added = Vec::new();
            for _ in 0..rng.random_range(0..40) {
                let row = row(rng.random_range(0..150));
                let held = model.entry(row.clone()).or_default();
                if rng.random_bool(if now / 30 % 2 == 0 { 0.6 } else { 0.05 }) {
                    *held = (held.0 + 1, now as u32, now);
                    let entry = bag.add(&row, Some(now));
                    assert_eq!(entry.copies, held.0);
                    added.push(entry.offset);
                } else {
                    assert_eq!(bag.retract(&row).map(|entry| entry.copies), held.0.checked_sub(1));
                    held.0 = held.0.saturating_sub(1);
                }
            }
            if rng.random() {
                shelf.spill(&mut bag);
            }
            added.into_iter().for_each(|offset| bag.set_matches(offset, now as u32));
            model.retain(|_, (copies, ..)| *copies > 0);
            assert!(bag.tidy() || model.is_empty());
            if rng.random_bool(0.1) {
                let cutoff = now - rng.random_range(0..15);
                assert!(model.values().all(|(.., date)| *date >= bag.oldest()));
                model.retain(|_, (.., date)| *date >= cutoff);
                assert!(bag.expire(cutoff, now) || model.is_empty());
            }
            let live = bag.entries(0).filter(|entry| entry.copies > 0);
            let mut held = Vec::from_iter(live.map(|entry| (entry.row, entry.copies, entry.matches)));
            held.sort();
            let expected = model.iter().map(|(row, &(copies, matches, _))| (&row[..], copies, matches));
            assert_eq!(held, Vec::from_iter(expected), "seed {seed}");
        }
        assert!(!bag.expire(150, 0));
    }
}

#[test]
fn appending_uses_the_last_page_and_expiry_none() {
    let shelf = Shelf::default();
    let mut bag = Bag::default();
    for date in 0..1001_i64 {
        bag.push(&date.to_le_bytes(), Some(date));
    }
    assert!(shelf.spill(&mut bag) > 200);
    let (read, written) = shelf.cost(&mut bag, |bag| _ = bag.push(&[0; 8], Some(1001)));
    assert!(read <= 1 && written == 1);
    assert_eq!(shelf.cost(&mut bag, |bag| assert_eq!(bag.entries(0).take(2).count(), 2)), (1, 0));
    assert_eq!(shelf.cost(&mut bag, |bag| assert_eq!(bag.oldest(), 0)), (0, 0));
    assert_eq!(shelf.cost(&mut bag, |bag| assert!(bag.expire(500, 0))), (0, 0));
    assert!(shelf.sizes().len() < 130);
    assert_eq!(rows(&bag).len(), 502);
}

#[test]
fn a_search_uses_one_page_however_many_there_are() {
    let shelf = Shelf::default();
    let mut bag = Bag::default();
    for number in 0..2000_u32 {
        bag.add(&number.to_le_bytes(), None);
        if bag.has_untidy_page() {
            bag.tidy();
        }
    }
    shelf.spill(&mut bag);
    assert!(shelf.sizes().iter().all(|&size| size <= PAGE_BYTES + 2));
    let row = 700_u32.to_le_bytes();
    assert_eq!(shelf.cost(&mut bag, |bag| assert_eq!(bag.add(&row, None).copies, 2)), (1, 1));
    assert_eq!(shelf.cost(&mut bag, |bag| assert_eq!(bag.retract(&row).unwrap().copies, 1)), (1, 1));

    bag.add(&[1], Some(20));
    bag.tidy();
    assert_eq!(shelf.cost(&mut bag, |bag| assert!(bag.expire(5, 10))).0, 0);
    assert_eq!(rows(&bag).len(), 2001);
    assert_eq!(shelf.cost(&mut bag, |bag| assert!(bag.expire(15, 20))), (0, 0));
    assert_eq!(rows(&bag), [[1]]);
}

#[test]
fn a_large_bag_of_an_older_format_is_loaded_into_pages() {
    let mut whole = Buffer::default();
    for number in 0..300 {
        whole.push(&row(number), None);
    }
    whole.set_matches(0, 5);
    let mut bag: Bag = state::load(&mut &state::encode(&whole)[..]).unwrap();
    assert!(Shelf::default().spill(&mut bag) > 20);
    assert_eq!(rows(&bag), Vec::from_iter((0..300).map(row)));

    assert_eq!(bag.retract(&row(0)).unwrap().matches, 5);
    for number in 1..300 {
        assert!(bag.tidy());
        assert_eq!(bag.retract(&row(number)).unwrap().copies, 0);
    }
    assert!(!bag.tidy());
}

#[test]
fn a_small_bag_is_no_larger_than_its_buffer() {
    assert_eq!(size_of::<Bag>(), size_of::<Buffer>());
}
