//! Which subtask gets a record, as the job's metrics show it, and which operators are chained.

use weir::datastream::{DataStream, Environment};

use super::env;

const RECORDS: i64 = 1_200;

/// The records that each of four subtasks gets from `senders` subtasks, of which only the first has any.
fn counts(senders: usize, partition: fn(DataStream<i64>) -> DataStream<i64>) -> Vec<u64> {
    let env = env(4).set("weir.batch-rows", 7);
    let in_first = env.elements(0..RECORDS).global().map(|number| number).parallelism(senders);
    partition(in_first).for_each(|_| ()).name("count");
    let metrics = env.execute("test").unwrap().metrics();
    metrics.into_iter().find(|operator| operator.name == "count").unwrap().records_in
}

#[test]
fn each_partitioner_sends_records_where_it_says() {
    assert_eq!(counts(4, |stream| stream.forward()), [1_200, 0, 0, 0]);
    assert_eq!(counts(4, |stream| stream.rebalance()), [300; 4]);
    assert_eq!(counts(2, |stream| stream.rescale()), [600, 600, 0, 0]);
    assert_eq!(counts(2, |stream| stream.broadcast()), [1_200; 4]);
    assert_eq!(counts(1, |stream| stream.map(|number| number).global()), [1_200, 0, 0, 0]);
    assert_eq!(
        counts(1, |stream| stream.partition_custom(|number, count| (*number as usize / 100).min(count - 1))),
        [100, 100, 100, 900]
    );
}

#[test]
fn rescale_gathers_neighbours_when_there_are_fewer_receivers() {
    let env = env(4);
    let uneven =
        env.elements(0..100).partition_custom(|number, _| [0, 1, 1, 1, 3][*number as usize % 5]).map(|number| number);
    uneven.rescale().for_each(|_| ()).parallelism(2);
    assert_eq!(env.execute("test").unwrap().metrics()[2].records_in, [80, 20]);
}

#[test]
fn a_key_has_one_subtask_and_keys_and_shuffles_spread() {
    let mut one_key = counts(2, |stream| stream.key_by(|_| "key".to_owned()).stream().clone());
    one_key.sort();
    assert_eq!(one_key, [0, 0, 0, 1_200]);
    for spread in
        [counts(2, |stream| stream.key_by(|number| *number).stream().clone()), counts(2, |stream| stream.shuffle())]
    {
        assert!(
            spread.iter().sum::<u64>() == 1_200 && spread.iter().all(|count| (180..420).contains(count)),
            "{spread:?}"
        );
    }
}

#[test]
fn operators_of_different_parallelism_are_rebalanced() {
    assert_eq!(counts(1, |stream| stream), [300; 4]);
}

#[test]
fn the_plan_shows_the_chains_that_the_program_asks_for() {
    let chains = |env: Environment, middle: fn(DataStream<i64>) -> DataStream<i64>| {
        let doubled = middle(env.sequence(0..9).name("a").map(|number| number * 2).name("b"));
        doubled.key_by(|number| *number).reduce(i64::max).name("c").for_each(|_| ()).name("d");
        let taken: u64 = env.execute("test").unwrap().metrics()[3].records_in.iter().sum();
        assert_eq!(taken, 9);
        env.explain().unwrap()
    };
    assert_eq!(
        chains(env(2), |stream| stream),
        "chain with parallelism 2\n  #1 a\n  #2 b\nchain with parallelism 2, from #2 by key\n  #3 c\n  #4 d"
    );
    let count = |plan: String| plan.matches("chain with").count();
    assert_eq!(count(chains(env(1), |stream| stream)), 1);
    assert_eq!(count(chains(env(1), DataStream::start_new_chain)), 2);
    assert_eq!(count(chains(env(1), DataStream::disable_chaining)), 3);
    assert_eq!(count(chains(env(2).disable_chaining(), |stream| stream)), 4);
}
