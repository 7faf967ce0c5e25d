//! Kafka → join → window → Kafka and files, on three brokers, while everything that can die does.
//!
//! `WEIR_CRASH_KILLS=200` gives the long form, and `WEIR_CRASH_SEED` other moments.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rdkafka::Message;
use walkdir::WalkDir;

use super::broker::Broker;
use super::job::OFTEN;
use super::topic::{Topic, text};
use crate::support::{ALWAYS_SPILLS, Process, Sandbox, lost_and_repeated};

/// The steps of the commit protocol, each with the visit that is fatal. Kafka's count only transactions with output.
/// A crash in a recovery follows one that has left output to recover.
const STEPS: [&str; 13] = [
    "before_manifest:3",
    "after_manifest:2",
    "kafka_after_fence",
    "kafka_after_output:1",
    "kafka_after_progress:1",
    "kafka_after_commit:1",
    "after_recovery",
    "kafka_after_output:2",
    "kafka_after_commit:2",
    "after_commit:6",
    "after_commit:7",
    "during_compaction:5",
    "during_compaction:40",
];
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(8);
const PARTITIONS: i64 = 4;
const SHOPS: i64 = 7;
/// Order `n` is placed at `n * 10` ms, so that a window has 100 of them.
const ORDERS_PER_WINDOW: i64 = 100;

/// How long after order `n` its payment comes, in ms. Those after 500 ms do not join.
fn delay(n: i64) -> i64 {
    n * 37 % 600
}

struct Pipeline<'a> {
    broker: &'a Broker,
    orders: Topic<'a>,
    payments: Topic<'a>,
    paid: Topic<'a>,
    totals: Topic<'a>,
    latest: Topic<'a>,
    sandbox: Sandbox,
}

impl Pipeline<'_> {
    fn start(&self, rng: &mut StdRng, crash_at: &str) -> Process {
        let time = "ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND";
        let timeout = format!("'properties.transaction.timeout.ms' = '{}'", TRANSACTION_TIMEOUT.as_millis());
        let csv = format!("'format' = 'csv', {timeout}");
        let upsert = format!("'connector' = 'upsert-kafka', 'key.format' = 'csv', 'value.format' = 'csv', {timeout}");
        let totals = "(shop BIGINT, first_order BIGINT, orders BIGINT, amount BIGINT)";
        let sql = [
            OFTEN,
            if crash_at.contains("compaction") || rng.random() { ALWAYS_SPILLS } else { "" },
            &format!("SET 'parallelism.default' = '{}';", rng.random_range(1..=4)),
            &self.orders.table(&format!("orders (n BIGINT, shop BIGINT, {time})"), &self.orders.group()),
            &self.payments.table(&format!("payments (n BIGINT, amount BIGINT, {time})"), ""),
            &self.paid.table("paid (n BIGINT)", &csv),
            &self.totals.table(&format!("totals {totals}"), &csv),
            &self.latest.table("latest (shop BIGINT, orders BIGINT, PRIMARY KEY (shop) NOT ENFORCED)", &upsert),
            &format!("CREATE TABLE files {totals} WITH ('connector' = 'filesystem', 'path' = 'files', 'format' = 'csv');"),
            "CREATE VIEW joined AS SELECT o.n, shop, amount, o.ts FROM orders o JOIN payments p
               ON o.n = p.n AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '0.5' SECOND;
             CREATE VIEW windows AS SELECT shop, MIN(n), COUNT(*), SUM(amount)
               FROM TABLE(TUMBLE(TABLE joined, DESCRIPTOR(ts), INTERVAL '1' SECOND)) GROUP BY shop, window_start, window_end;
             EXECUTE STATEMENT SET BEGIN
               INSERT INTO paid SELECT n FROM joined;
               INSERT INTO totals SELECT * FROM windows;
               INSERT INTO files SELECT * FROM windows;
               INSERT INTO latest SELECT shop, COUNT(*) FROM joined GROUP BY shop;
             END",
        ];
        self.sandbox.spawn(self.sandbox.script(&sql.concat()).env("WEIR_CRASH_AT", crash_at))
    }

    /// Sends orders and payments until told to stop, then rows that close all windows. Returns the number of orders.
    fn feed(&self, stop: &AtomicBool) -> i64 {
        let send = |topic: &Topic<'_>, partition: i64, value: String| {
            topic.queue(topic.record((partition % PARTITIONS) as i32).payload(&value))
        };
        let mut n = 0;
        while !stop.load(Ordering::Relaxed) {
            send(&self.orders, n, format!(r#"{{"n":{n},"shop":{},"ms":{}}}"#, n % SHOPS, n * 10));
            send(&self.payments, n / 3, format!(r#"{{"n":{n},"amount":{n},"ms":{}}}"#, n * 10 + delay(n)));
            n += 1;
            if n % 10 == 0 {
                sleep(Duration::from_millis(50));
            }
        }
        for (topic, unmatched) in [(&self.orders, -1), (&self.payments, -2)] {
            (0..PARTITIONS).for_each(|partition| {
                send(topic, partition, format!(r#"{{"n":{unmatched},"ms":{}}}"#, n * 10 + 60_000))
            });
            topic.flush();
        }
        n
    }

    /// Waits until the job has committed a checkpoint with new input.
    fn await_progress(&self, job: &mut Process) {
        let mut first = None;
        job.wait_until(|_| self.orders.committed(0).is_some_and(|offset| offset > *first.get_or_insert(offset)));
    }

    fn crash_at(&self, rng: &mut StdRng, step: &str) {
        let ended = self.start(rng, step).wait();
        assert_eq!(ended.code, None, "no crash at {step}:\n{}", ended.stderr);
    }

    /// The job goes on while one broker is down, and so does its successor, which starts without that broker.
    fn lose_broker(&self, rng: &mut StdRng, end: fn(&Broker, i32)) {
        let mut job = self.start(rng, "");
        self.await_progress(&mut job);
        sleep(Duration::from_millis(rng.random_range(0..300)));
        end(self.broker, rng.random_range(self.broker.ids()));
        self.await_progress(&mut job);
        drop(job);
        let mut job = self.start(rng, "");
        self.await_progress(&mut job);
        self.broker.start();
        self.await_progress(&mut job);
    }

    fn lose_all_brokers(&self, rng: &mut StdRng) {
        let mut job = self.start(rng, "");
        self.await_progress(&mut job);
        sleep(Duration::from_millis(rng.random_range(0..300)));
        self.broker.crash();
        self.broker.start();
        self.await_progress(&mut job);
    }

    fn pause_until_replaced(&self, rng: &mut StdRng) {
        let mut paused = self.start(rng, "");
        self.await_progress(&mut paused);
        sleep(Duration::from_millis(rng.random_range(0..300)));
        paused.signal(libc::SIGSTOP);
        let mut successor = self.start(rng, "");
        self.await_progress(&mut successor);
        paused.signal(libc::SIGCONT);
        paused.wait().fails_with(&["another process has taken over"]);
        self.await_progress(&mut successor);
    }

    /// One kill in three comes while the job starts and recovers, and the others among its checkpoints.
    fn torment(&self, rng: &mut StdRng, kills: u64) {
        self.await_progress(&mut self.start(rng, ""));
        STEPS.iter().for_each(|step| self.crash_at(rng, step));
        self.crash_at(rng, "kafka_after_progress:4");
        sleep(TRANSACTION_TIMEOUT + Duration::from_secs(2));
        let mut start_time = Duration::ZERO;
        for kill in 0..kills {
            if kill % 40 == 0 {
                self.lose_broker(rng, Broker::stop_one);
                self.lose_broker(rng, Broker::crash_one);
                self.lose_all_brokers(rng);
                self.pause_until_replaced(rng);
            }
            let (mut job, began) = (self.start(rng, ""), Instant::now());
            if kill % 3 == 2 {
                sleep(start_time.mul_f64(rng.random()));
            } else {
                self.await_progress(&mut job);
                start_time = began.elapsed();
                sleep(Duration::from_millis(rng.random_range(0..400)));
            }
            assert_eq!(job.child.try_wait().unwrap(), None, "{}", job.stderr());
        }
    }

    fn files(&self) -> Vec<String> {
        let entries = WalkDir::new(self.sandbox.path("files")).into_iter().map(Result::unwrap);
        let files = entries
            .filter(|entry| entry.file_type().is_file() && !entry.file_name().to_string_lossy().starts_with('.'));
        files
            .map(|file| fs::read_to_string(file.path()).unwrap())
            .collect::<String>()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Each shop's last count. A count that fails to rise has been sent twice.
    fn latest(&self) -> Vec<String> {
        let mut latest = BTreeMap::new();
        for message in self.latest.messages() {
            let (shop, count) = text(message.payload()).split_once(',').expect("an update is no tombstone");
            let count: u64 = count.parse().unwrap();
            assert!(latest.insert(shop.to_owned(), count) < Some(count), "shop {shop} goes back to {count}");
        }
        latest.iter().map(|(shop, count)| format!("{shop},{count}")).collect()
    }
}

/// The rows of `paid`, `totals` and `latest` for so many orders.
fn expected(orders: i64) -> [Vec<String>; 3] {
    let paid: Vec<_> = (0..orders).filter(|&n| delay(n) <= 500).collect();
    let mut windows: BTreeMap<_, Vec<i64>> = BTreeMap::new();
    paid.iter().for_each(|&n| windows.entry((n % SHOPS, n / ORDERS_PER_WINDOW)).or_default().push(n));
    let total = |((shop, _), orders): (_, Vec<i64>)| {
        format!("{shop},{},{},{}", orders[0], orders.len(), orders.iter().sum::<i64>())
    };
    let latest = |shop| format!("{shop},{}", paid.iter().filter(|&n| n % SHOPS == shop).count());
    [
        paid.iter().map(i64::to_string).collect(),
        windows.into_iter().map(total).collect(),
        (0..SHOPS).map(latest).collect(),
    ]
}

/// Stops the feeder even if the test panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn nothing_is_lost_or_repeated() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (kills, seed, began) = (setting("WEIR_CRASH_KILLS", 10), setting("WEIR_CRASH_SEED", 1), Instant::now());
    let (broker, mut rng, stop) = (&Broker::cluster_of_three(), StdRng::seed_from_u64(seed), AtomicBool::new(false));
    let [orders, payments, paid, totals, latest] =
        ["orders", "payments", "paid", "totals", "latest"].map(|name| Topic::on(broker, name, PARTITIONS as i32, &[]));
    let pipeline = Pipeline { broker, orders, payments, paid, totals, latest, sandbox: Sandbox::new() };

    let orders = thread::scope(|scope| {
        let (feeder, stop) = (scope.spawn(|| pipeline.feed(&stop)), StopOnDrop(&stop));
        pipeline.torment(&mut rng, kills);
        drop(stop);
        feeder.join().unwrap()
    });
    let [paid, totals, latest] = expected(orders);
    let mut job = pipeline.start(&mut rng, "");
    job.wait_until(|_| pipeline.totals.values().len() >= totals.len() && pipeline.paid.values().len() >= paid.len());
    job.stop().ok();

    println!("{orders} orders, {kills} kills, seed {seed}, {:?}", began.elapsed());
    let outputs = [
        ("paid", &paid, pipeline.paid.values()),
        ("totals", &totals, pipeline.totals.values()),
        ("files", &totals, pipeline.files()),
        ("latest", &latest, pipeline.latest()),
    ];
    let faults = outputs.map(|(name, expected, found)| {
        let (lost, repeated) = lost_and_repeated(expected, &found);
        println!("{name}: {} rows, {lost} lost, {repeated} repeated", expected.len());
        (lost, repeated)
    });
    assert_eq!(faults, [(0, 0); 4]);
}
