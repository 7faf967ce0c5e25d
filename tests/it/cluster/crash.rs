//! Numbers → join → window and running count → files, with state in MinIO, while processes die, stall and lose their
//! links, and the cluster goes from three processes to two and then four.
//!
//! As root, `WEIR_CLUSTER_FAULTS=50` gives the long form, in network namespaces. `WEIR_CRASH_SEED` gives other moments.

use std::collections::BTreeMap;
use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::namespaces::{HUB, Network};
use super::{Peers, all_succeed, checkpoints};
use crate::minio::Minio;
use crate::support::{ALWAYS_SPILLS, Process, Sandbox, lost_and_repeated};

const SHOPS: i64 = 7;
/// Order `n` is placed at `n * 10` ms, so that a window has 100 of them.
const ORDERS_PER_WINDOW: i64 = 100;
/// Each order pays for the one that came this many before it.
const PAID_AFTER: i64 = 9;
const ORDERS_PER_SECOND: i64 = 100;
const SINKS: &str = "
    CREATE TABLE paid (n BIGINT, nth BIGINT) WITH ('connector' = 'filesystem', 'path' = 'paid', 'format' = 'csv');
    CREATE TABLE totals (shop BIGINT, orders BIGINT, amount BIGINT)
      WITH ('connector' = 'filesystem', 'path' = 's3://lake/totals', 'format' = 'csv');";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    /// Process 0 dies at a step of the commit protocol.
    CrashAt(&'static str),
    /// A second process dies while the cluster recovers from the loss of the first.
    KillTwo,
    Pause,
    Terminate,
    CutOff,
    /// Only the link between two processes is cut.
    Part,
}

/// The first six need no network of their own.
const FAULTS: [Fault; 12] = [
    Fault::Kill,
    Fault::CrashAt("after_manifest:3"),
    Fault::Pause,
    Fault::KillTwo,
    Fault::Terminate,
    Fault::CrashAt("before_manifest:4"),
    Fault::CutOff,
    Fault::Kill,
    Fault::Part,
    Fault::CrashAt("after_commit:5"),
    Fault::CutOff,
    Fault::Kill,
];

struct Trial<'a> {
    network: Option<&'a Network>,
    store: Minio,
    sandbox: Sandbox,
    orders: i64,
    rate: i64,
    peers: Peers,
    processes: Vec<Process>,
    rng: StdRng,
    slowest_notice: Duration,
}

impl Trial<'_> {
    fn start(&self, process: usize, crash_at: &str) -> Process {
        let (size, last, rate) = (self.peers.0.len(), self.orders - 1, self.rate);
        let parallelism = if size == 3 { 6 } else { size };
        let spills = if process == 1 { ALWAYS_SPILLS } else { "" };
        let sql = format!(
            "SET 'execution.checkpointing.interval' = '200 ms'; SET 'parallelism.default' = '{parallelism}'; {spills} {SINKS}
             CREATE TABLE orders (n BIGINT, shop AS MOD(n, {SHOPS}), ts AS TO_TIMESTAMP_LTZ(n * 10, 3),
               WATERMARK FOR ts AS ts - INTERVAL '1' SECOND) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
               'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '{last}');
             CREATE VIEW joined AS SELECT o.n, o.shop, o.ts FROM orders o JOIN orders p
               ON o.n = p.n - {PAID_AFTER} AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '0.5' SECOND;
             EXECUTE STATEMENT SET BEGIN
               INSERT INTO paid SELECT n, COUNT(*) OVER (PARTITION BY shop ORDER BY ts) FROM joined;
               INSERT INTO totals SELECT shop, COUNT(*), SUM(n)
                 FROM TUMBLE(TABLE joined, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY shop, window_start, window_end;
             END"
        );
        let mut command = self.peers.script(&self.sandbox, process, &sql);
        command.args(["--once", "--verbose", "--state-dir", "s3://lake/state"]).env("WEIR_CRASH_AT", crash_at);
        let mut spawn = || self.sandbox.spawn(self.store.give_access(&mut command));
        match self.network {
            Some(network) => network.on(Some(process), spawn),
            None => spawn(),
        }
    }

    /// Starts a cluster on new ports, and returns the processes of the one before.
    fn start_cluster(&mut self, size: usize) -> Vec<Process> {
        let port = self.rng.random_range(10_000..30_000);
        self.peers = match self.network {
            Some(_) => Peers((0..size).map(|host| format!("{}:{port}", Network::address(host))).collect()),
            None => Peers::on_loopback(size),
        };
        let processes = (0..size).map(|process| self.start(process, "")).collect();
        std::mem::replace(&mut self.processes, processes)
    }

    fn restart(&mut self, process: usize, crash_at: &str) {
        self.processes[process].child.kill().ok();
        self.processes[process].child.wait().unwrap();
        self.dawdle();
        self.processes[process] = self.start(process, crash_at);
    }

    fn dawdle(&mut self) {
        sleep(Duration::from_millis(self.rng.random_range(0..400)));
    }

    /// Waits for more checkpoints. No process may end meanwhile.
    fn await_progress(&mut self) {
        let (leader, followers) = self.processes.split_first_mut().unwrap();
        let before = checkpoints(leader);
        leader.wait_until(|leader| {
            for follower in &mut *followers {
                assert_eq!(follower.child.try_wait().unwrap(), None, "{}", follower.stderr());
            }
            checkpoints(leader) > before + 1
        });
    }

    /// Causes a silent fault, and waits until a process has given up the attempt.
    fn await_notice(&mut self, witness: usize, cause: impl FnOnce(&Self)) {
        let restarts = |process: &Process| process.stderr().matches("restarting from the last checkpoint").count();
        let (before, began) = (restarts(&self.processes[witness]), Instant::now());
        cause(self);
        self.processes[witness].wait_until(|witness| restarts(witness) > before);
        self.slowest_notice = self.slowest_notice.max(began.elapsed());
    }

    fn suffer(&mut self, fault: Fault) {
        let size = self.processes.len();
        let victim = self.rng.random_range(0..size);
        let other = (victim + self.rng.random_range(1..size)) % size;
        match (fault, self.network) {
            (Fault::Kill, _) => self.restart(victim, ""),
            (Fault::KillTwo, _) => {
                self.restart(victim, "");
                sleep(Duration::from_millis(self.rng.random_range(0..1_000)));
                self.restart(other, "");
            }
            (Fault::CrashAt(step), _) => {
                self.restart(0, step);
                let ended = self.processes.remove(0).wait();
                assert_eq!(ended.code, None, "no crash at {step}:\n{}", ended.stderr);
                self.processes.insert(0, self.start(0, ""));
            }
            (Fault::Terminate, _) => {
                self.processes.remove(victim).stop().ok();
                self.processes.insert(victim, self.start(victim, ""));
            }
            (Fault::Pause, _) => {
                self.await_notice(other, |trial| trial.processes[victim].signal(libc::SIGSTOP));
                self.processes[victim].signal(libc::SIGCONT);
            }
            (Fault::CutOff, Some(network)) => {
                self.await_notice(other, |_| network.set_cut_off(victim, true));
                network.set_cut_off(victim, false);
            }
            (Fault::Part, Some(network)) => {
                self.await_notice(other, |_| network.set_parted([victim, other], true));
                network.set_parted([victim, other], false);
            }
            (Fault::CutOff | Fault::Part, None) => unreachable!("loopback cannot be cut"),
        }
    }

    /// The old cluster is only paused while the new one starts, and wakes to find that it has been replaced.
    fn resize(&mut self, size: usize) {
        self.processes.iter().for_each(|process| process.signal(libc::SIGSTOP));
        let mut replaced = self.start_cluster(size);
        self.await_progress();
        replaced.iter().for_each(|process| process.signal(libc::SIGCONT));
        replaced.remove(0).wait().fails_with(&[]);
    }

    fn read(&self, table: &str) -> Vec<String> {
        let mut query = self.sandbox.script(&format!("{SINKS} SELECT * FROM {table}"));
        self.sandbox.spawn(self.store.give_access(&mut query)).wait().table()
    }
}

/// The rows of `paid` and `totals` for so many orders.
fn expected(orders: i64) -> [Vec<String>; 2] {
    let (paid, mut windows) = (0..orders - PAID_AFTER, BTreeMap::<_, Vec<i64>>::new());
    paid.clone().for_each(|n| windows.entry((n % SHOPS, n / ORDERS_PER_WINDOW)).or_default().push(n));
    let total = |((shop, _), orders): (_, Vec<i64>)| format!("{shop}|{}|{}", orders.len(), orders.iter().sum::<i64>());
    [paid.map(|n| format!("{n}|{}", n / SHOPS + 1)).collect(), windows.into_iter().map(total).collect()]
}

fn run(faults: usize, network: Option<&Network>) {
    let seed = env::var("WEIR_CRASH_SEED").map_or(1, |text| text.parse().unwrap());
    let mut trial = Trial {
        network,
        store: Minio::start(network.map_or("127.0.0.1", |_| HUB)),
        sandbox: Sandbox::new(),
        // Enough that they outlast the faults on a slow machine. The rest is read at full speed.
        orders: 12 * ORDERS_PER_SECOND * (faults as i64 + 14),
        rate: ORDERS_PER_SECOND,
        peers: Peers(Vec::new()),
        processes: Vec::new(),
        rng: StdRng::seed_from_u64(seed),
        slowest_notice: Duration::ZERO,
    };
    let (began, mut suffered) = (Instant::now(), BTreeMap::<_, usize>::new());
    trial.start_cluster(3);
    for (number, fault) in FAULTS.into_iter().cycle().take(faults).enumerate() {
        trial.await_progress();
        trial.dawdle();
        trial.suffer(fault);
        *suffered.entry(fault).or_default() += 1;
        if let Some((_, size)) = [(faults * 3 / 5, 2), (faults * 4 / 5, 4)].into_iter().find(|(at, _)| *at == number) {
            trial.await_progress();
            trial.resize(size);
        }
    }
    trial.await_progress();
    trial.processes.clear();
    trial.rate = trial.orders;
    trial.start_cluster(4);
    all_succeed(trial.processes.drain(..));

    println!("{} orders, seed {seed}, {:?}: {suffered:?}", trial.orders, began.elapsed());
    println!("the slowest notice of a silent fault took {:?}", trial.slowest_notice);
    let outcomes = ["paid", "totals"].into_iter().zip(expected(trial.orders)).map(|(table, expected)| {
        let (lost, repeated) = lost_and_repeated(&expected, &trial.read(table));
        println!("{table}: {} rows, {lost} lost, {repeated} repeated", expected.len());
        (lost, repeated)
    });
    assert_eq!(outcomes.collect::<Vec<_>>(), [(0, 0); 2]);
}

#[test]
fn nothing_is_lost_or_repeated() {
    let Ok(faults) = env::var("WEIR_CLUSTER_FAULTS") else { return run(6, None) };
    let network = Network::new(4);
    network.on(None, || run(faults.parse().unwrap(), Some(&network)));
}
