//! Each operator against sorting its final input.

use std::cell::Cell;

use rand::prelude::*;

use super::*;
use crate::data::RowKind;
use crate::data::testing::{Change, Values, batch, fold};
use crate::data::time::Millis;
use crate::operator::testing::{
    self, Harness, KEY, TIME, VALUE, assert_flat_state, assert_inserts, insert, random_changelog, run, schema,
};

/// Few different times, which serve as the ends of windows too.
fn random_row(rng: &mut StdRng) -> Values {
    let time = rng.random_range(1..4) * 100;
    testing::random_row(rng, time)
}

fn random_top(rng: &mut StdRng, updating: bool) -> TopN {
    let from = rng.random_range(1..3);
    TopN {
        input: schema(),
        keys: Vec::from_iter(rng.random_bool(0.8).then_some(KEY)),
        order: vec![SortOrder { column: VALUE, descending: false, nulls_first: true }],
        function: *[RankFunction::RowNumber, RankFunction::Rank, RankFunction::DenseRank].choose(rng).unwrap(),
        from,
        to: from + rng.random_range(0..7) - 1,
        with_rank: rng.random(),
        updating,
        later_wins_ties: rng.random(),
        passes_unmatched: false,
    }
}

/// The table that a changelog leaves, in order of arrival. A retraction takes the newest copy or the oldest.
fn table(log: &[Change], retracts_oldest: bool) -> Vec<Values> {
    let mut rows: Vec<Values> = Vec::new();
    for (kind, row) in log {
        if kind.is_retraction() {
            let mut copies = (0..rows.len()).filter(|&index| rows[index] == *row);
            rows.remove(if retracts_oldest { copies.next() } else { copies.next_back() }.unwrap());
        } else {
            rows.push(row.clone());
        }
    }
    rows
}

fn naive(spec: &TopN, log: &[Change]) -> Vec<Values> {
    let mut rows = table(log, spec.later_wins_ties);
    if spec.later_wins_ties {
        rows.reverse();
    }
    let order = |row: &Values| {
        spec.order.first().map(|order| row[order.column].map(|value| if order.descending { -value } else { value }))
    };
    rows.sort_by_key(order);
    let mut result = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let same_key = |other: &&Values| spec.keys.iter().all(|&key| other[key] == row[key]);
        let mut ahead: Vec<_> = rows[..index].iter().filter(same_key).map(order).collect();
        ahead.retain(|other| spec.function == RankFunction::RowNumber || *other != order(row));
        ahead.dedup_by(|a, b| spec.function == RankFunction::DenseRank && a == b);
        let rank = ahead.len() as u64 + 1;
        if (spec.from..=spec.to).contains(&rank) {
            result.push(row.iter().copied().chain(spec.with_rank.then_some(Some(rank as i64))).collect());
        }
    }
    result.sort();
    result
}

/// The Top-1 of each key by time, or by arrival.
fn top_one(time: Option<usize>, last: bool) -> TopN {
    let order = Vec::from_iter(time.map(|column| SortOrder { column, descending: last, nulls_first: true }));
    TopN { order, later_wins_ties: last, ..TopN::materialize(schema(), vec![KEY]) }
}

#[test]
fn top_n_folds_to_the_best_rows_of_its_table() {
    let mut rng = StdRng::seed_from_u64(1);
    for round in 0..100 {
        let spec =
            if round < 90 { random_top(&mut rng, round % 2 == 0) } else { TopN::materialize(schema(), vec![KEY]) };
        let log = random_changelog(&mut rng, 50, spec.updating, random_row);
        let expected = naive(&spec, &log);
        assert_eq!(
            fold(&run(Harness::keyed(&[Vec::clone(&spec.keys)], move || spec.build()), &log, &mut rng)),
            expected,
            "round {round}"
        );
    }
}

#[test]
fn long_ties_enter_and_leave_the_output_whole() {
    let mut rng = StdRng::seed_from_u64(4);
    for round in 0..60 {
        let function = [RankFunction::Rank, RankFunction::DenseRank][round / 2 % 2];
        let from = rng.random_range(1..5);
        let to = from + rng.random_range(0..if function == RankFunction::Rank { 30 } else { 4 });
        let spec = TopN { keys: Vec::new(), function, from, to, ..random_top(&mut rng, round % 2 == 0) };
        // The values fall, so that new ties push the shown ones out.
        let mut rows = 0;
        let log = random_changelog(&mut rng, 150, spec.updating, |rng| {
            rows += 1;
            insert([0, rows % 3, rng.random_range(0..4) - rows / 15]).1
        });
        let expected = naive(&spec, &log);
        assert_eq!(fold(&run(Harness::new(move || spec.build()), &log, &mut rng)), expected, "round {round}");
    }
}

#[test]
fn a_shortlist_drops_most_rows_and_none_that_would_win() {
    let mut rng = StdRng::seed_from_u64(5);
    let (mut offered, mut passed) = (0, 0);
    for round in 0..60 {
        let mut spec = random_top(&mut rng, false);
        spec.order[0].descending = round % 2 == 0;
        spec.order[0].nulls_first = round % 3 == 0;
        let values = [5, 1_000][round / 2 % 2];
        let mut row = |n| {
            vec![Some(rng.random_range(0..2)), Some(n), Some(rng.random_range(-1..values)).filter(|&value| value >= 0)]
        };
        let log: Vec<_> = (0..300).map(|n| (RowKind::Insert, row(n))).collect();
        let shortlist = Shortlist(spec.clone());
        let mut harness = Harness::new(move || shortlist.build());
        log.chunks(7).for_each(|part| harness.push(0, batch(&schema(), part)).unwrap());
        let [all, few] = [&log, &harness.finish()].map(|rows| {
            let spec = spec.clone();
            fold(&run(Harness::new(move || spec.build()), rows, &mut rng))
        });
        assert_eq!(few, all, "{spec:?}");
        offered += log.len();
        passed += harness.changes().len();
    }
    assert!(passed * 3 < offered * 2, "{passed} of {offered}");
}

#[test]
fn a_batch_may_have_many_keys() {
    let spec = TopN { updating: false, ..top_one(None, true) };
    let log: Vec<_> = (0..1_500).map(|n| insert([n * 7 % 600, 0, n])).collect();
    let mut harness = Harness::new(move || spec.build());
    harness.push(0, batch(&schema(), &log)).unwrap();
    assert_eq!((harness.changes().len(), fold(&harness.changes())), (600, fold(&log[900..])));
}

#[test]
fn top_n_emits_one_net_change_for_a_batch() {
    let spec = top_one(Some(TIME), false);
    let mut harness = Harness::new(move || TopN { updating: false, ..spec.clone() }.build());
    for times in [[9, 8, 7], [5, 4, 6], [4, 5, 6]] {
        harness.push(0, batch(&schema(), &times.map(|time| insert([1, time, 0])))).unwrap();
    }
    let expected = [(RowKind::Insert, 7), (RowKind::UpdateBefore, 7), (RowKind::UpdateAfter, 4)];
    assert_eq!(harness.finish(), expected.map(|(kind, time)| (kind, insert([1, time, 0]).1)));
}

#[test]
fn a_top_n_that_is_edited_to_show_its_rank_takes_rows_back_at_their_true_ranks() {
    let (spec, with_rank) = (TopN { updating: false, to: 2, ..top_one(Some(TIME), false) }, Cell::new(false));
    let mut harness = Harness::new(move || TopN { with_rank: with_rank.replace(true), ..spec.clone() }.build());
    harness.push(0, batch(&schema(), &[insert([1, 5, 0]), insert([1, 7, 0])])).unwrap();
    harness.restart();
    harness.push(0, batch(&schema(), &[insert([1, 6, 0])])).unwrap();
    let expected = [(RowKind::UpdateBefore, 7), (RowKind::UpdateAfter, 6)];
    assert_eq!(harness.finish()[2..], expected.map(|(kind, time)| (kind, insert([1, time, 0, 2]).1)));
}

#[test]
fn window_top_n_inserts_the_best_rows_of_each_window() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..40 {
        let spec = WindowTopN { top: random_top(&mut rng, false), window_end: TIME, zone: None };
        let log = random_changelog(&mut rng, 60, false, random_row);
        let expected = naive(&TopN { keys: [&spec.top.keys[..], &[TIME]].concat(), ..spec.top.clone() }, &log);
        let output = run(Harness::keyed(&[Vec::clone(&spec.top.keys)], move || spec.build()), &log, &mut rng);
        assert_inserts(&output);
        assert_eq!(fold(&output), expected);
    }
}

#[test]
fn the_state_of_window_top_n_stays_flat() {
    let top = TopN { updating: false, ..top_one(None, true) };
    assert_flat_state(
        1,
        |time| time / 2,
        move || WindowTopN { top: top.clone(), window_end: TIME, zone: None }.build(),
    );
}

#[test]
fn a_row_is_late_once_its_window_has_closed() {
    let top = TopN { updating: false, ..top_one(None, true) };
    let mut harness = Harness::new(move || WindowTopN { top: top.clone(), window_end: TIME, zone: None }.build());
    let rows = [1, 2].map(|value| insert([1, 100, value]));
    harness.push(0, batch(&schema(), &rows).with_watermarks(vec![98, 99])).unwrap();
    harness.watermark(99);
    assert_eq!((&harness.changes()[..], harness.output.late_rows, harness.state_entries()), (&rows[..1], 1, 0));
}

#[test]
fn deduplication_is_the_top_one() {
    let mut rng = StdRng::seed_from_u64(3);
    for time in [None, Some(TIME)].into_iter().cycle().take(20) {
        let log = random_changelog(&mut rng, 30, false, random_row);
        let first = KeepFirst { input: schema(), keys: vec![KEY], time };
        let firsts = run(Harness::keyed(&[vec![KEY]], move || first.build()), &log, &mut rng);
        assert_inserts(&firsts);
        assert_eq!(fold(&firsts), naive(&top_one(time, false), &log));
        let last = KeepLast { input: schema(), keys: vec![KEY], time, every_version: rng.random() };
        assert_eq!(
            fold(&run(Harness::keyed(&[vec![KEY]], move || last.build()), &log, &mut rng)),
            naive(&top_one(time, true), &log)
        );
    }
}

#[test]
fn the_first_row_by_event_time_waits_for_the_watermark() {
    let mut harness = Harness::new(|| KeepFirst { input: schema(), keys: vec![KEY], time: Some(TIME) }.build());
    let row = |time: Millis| insert([1, time, 0]);
    for (time, watermark) in [(20, 10), (15, 14), (13, 15), (15, 30)] {
        harness.push(0, batch(&schema(), &[row(time)])).unwrap();
        harness.watermark(watermark);
        assert_eq!(harness.changes(), Vec::from_iter((watermark >= 15).then(|| row(15))));
    }
    assert_eq!(harness.output.late_rows, 1);
}

#[test]
fn a_sink_gets_the_retraction_of_a_key_that_state_has_lost() {
    let mut harness = Harness::new(|| TopN::materialize(schema(), vec![KEY]).build());
    let delete = |key, value| (RowKind::Delete, insert([key, 0, value]).1);
    for change in [insert([1, 0, 5]), delete(1, 4), delete(2, 7)] {
        harness.push(0, batch(&schema(), &[change])).unwrap();
    }
    assert_eq!(harness.changes(), [insert([1, 0, 5]), delete(2, 7)]);
    assert_eq!(harness.output.unmatched_retractions, 2);
}
