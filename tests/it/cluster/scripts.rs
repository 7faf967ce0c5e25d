//! `weir run --peers`.

use std::io::Write;
use std::net::TcpStream;

use super::{Peers, SECRET, all_succeed, checkpoints, stop_all};
use crate::support::{COUNTER, Process, Sandbox, eventually};
use crate::web::http::get;

const THREE: &str = "SET 'parallelism.default' = '3';";
const OFTEN: &str = "SET 'execution.checkpointing.interval' = '200 ms';";

/// A table `numbers` from 1 up, and a table `copy` in files.
fn tables(rows: u64, rate: u64) -> String {
    format!(
        "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{rows}');
         CREATE TABLE copy (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'copy', 'format' = 'csv');"
    )
}

fn copy_job() -> String {
    format!("{THREE} {} INSERT INTO copy SELECT * FROM numbers", tables(1_000, 100_000))
}

/// Starts a process that reports its checkpoints.
fn start_verbose(peers: &Peers, sandbox: &Sandbox, process: usize, sql: &str) -> Process {
    sandbox.spawn(peers.script(sandbox, process, sql).arg("--verbose"))
}

fn await_checkpoints(leader: &mut Process) {
    let before = checkpoints(leader);
    leader.wait_until(|leader| checkpoints(leader) > before + 2);
}

#[test]
fn processes_start_in_any_order_and_rows_arrive_at_the_first() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    let sql = format!("{}; SELECT MOD(n, 2), COUNT(*), SUM(n) FROM copy GROUP BY MOD(n, 2)", copy_job());
    let mut last = peers.start(&sandbox, 2, &sql);
    last.logs(&format!("waiting for process 0: cannot reach process 0 ({})", peers.0[0]));
    let mut first = peers.start(&sandbox, 0, &sql);
    for process in [&mut first, &mut last] {
        process.logs(&format!("waiting for process 1 ({})\n", peers.0[1]));
    }
    let mut strays = [(); 2].map(|()| TcpStream::connect(&peers.0[0]).unwrap());
    strays[0].write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let variables = [("WEIR_PEERS", &*peers.0.join(",")), ("WEIR_PROCESS", "1"), ("WEIR_CLUSTER_SECRET", SECRET)];
    let middle = sandbox.spawn(sandbox.script(&sql).envs(variables));
    assert_eq!(first.wait().table(), ["0|500|250500", "1|500|250000"]);
    assert_eq!([middle, last].map(|follower| follower.wait().ok().stdout), ["", ""]);
    assert_eq!(std::fs::read_dir(sandbox.path("copy")).unwrap().count(), 3, "each process wrote a file");
}

#[test]
fn a_cluster_that_is_wrongly_described_does_not_start() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(2));
    let mut query = peers.script(&sandbox, 0, "SELECT 1");
    sandbox.spawn(query.env("WEIR_CLUSTER_SECRET", "short")).wait().fails_with(&["at least 32 characters"]);
    sandbox.spawn(query.env_remove("WEIR_CLUSTER_SECRET")).wait().fails_with(&["needs the same WEIR_CLUSTER_SECRET"]);
    peers.start(&sandbox, 2, "SELECT 1").wait().fails_with(&["no process 2 among 2 peers"]);
    Peers(vec!["127.0.0.1".into()]).start(&sandbox, 0, "SELECT 1").wait().fails_with(&["HOST:PORT"]);
    Peers(vec![peers.0[0].clone(); 2]).start(&sandbox, 0, "SELECT 1").wait().fails_with(&["listed twice"]);
}

#[test]
fn a_peer_that_differs_is_refused_by_name_and_the_leader_waits_on() {
    let (sandbox, peers, sql) = (Sandbox::new(), Peers::on_loopback(2), copy_job());
    let (mut leader, refused) = (peers.start(&sandbox, 0, &sql), format!("process 1 ({}) is refused", peers.0[1]));
    let edits = [
        ("FROM numbers", "FROM numbers WHERE n > 7", "WHERE"),
        ("= '3'", "= '4'", "SET 'parallelism.default' = '4', where process 0 has SET 'parallelism.default' = '3'"),
        ("'csv'", "'json'", "table 'copy' with 'format' = 'json'"),
    ];
    for (old, new, named) in edits {
        peers.start(&sandbox, 1, &sql.replace(old, new)).wait().fails_with(&[&refused, "another plan", named]);
    }
    let elsewhere = sandbox.spawn(peers.script(&sandbox, 1, &sql).env("WEIR_STATE_DIR", "elsewhere"));
    elsewhere.wait().fails_with(&[&refused, "its state folder", "elsewhere, is not the one that process 0 sees"]);
    leader.logs(&refused);
    let mut impostor = sandbox.spawn(peers.script(&sandbox, 1, &sql).env("WEIR_CLUSTER_SECRET", SECRET.to_uppercase()));
    impostor.logs("did not prove that it holds the same secret");
    drop(impostor);
    all_succeed([peers.start(&sandbox, 1, &sql), leader]);
}

#[test]
fn a_folder_of_output_that_is_not_shared_is_refused() {
    // The path is the same for both, but leads to each one's own working directory.
    let (sandboxes, peers) = ([Sandbox::new(), Sandbox::new()], Peers::on_loopback(2));
    let sql = format!("SET 'execution.checkpointing.interval' = '0'; {}", copy_job())
        .replace("'copy'", "'/proc/self/cwd/copy'");
    let _leader = peers.start(&sandboxes[0], 0, &sql);
    peers.start(&sandboxes[1], 1, &sql).wait().fails_with(&["its folder of table 'copy'", "is not the one"]);
}

#[test]
fn a_bad_row_on_one_process_fails_all_with_its_name() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    sandbox.write("in/large", "1\n2\n3\n4\n5\n");
    sandbox.write("in/small", "6\nx\n");
    let sql = format!(
        "{THREE} CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv'); SELECT SUM(n) FROM t"
    );
    for process in peers.start_all::<3>(&sandbox, &sql) {
        process.wait().fails_with(&[&format!("process 1 ({})", peers.0[1]), "small"]);
    }
}

#[test]
fn a_query_fails_when_a_process_is_lost() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    let [mut first, second, third] = peers.start_all(&sandbox, &format!("{THREE} {COUNTER}; SELECT * FROM counter"));
    first.wait_until(|first| first.stdout().lines().count() > 1);
    drop(third);
    [first, second].into_iter().for_each(|process| process.wait().fails_with(&["has gone"]));
}

#[test]
fn a_process_that_starts_again_passes_the_statements_that_the_others_are_done_with() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    let sql = format!(
        "{}; SELECT COUNT(*) FROM copy; {OFTEN} {COUNTER}; CREATE TABLE hole (n BIGINT) WITH ('connector' = 'blackhole');
         INSERT INTO hole SELECT MAX(n) FROM counter GROUP BY MOD(n, 9)",
        copy_job()
    );
    let mut processes = Vec::from_iter((0..3).map(|process| start_verbose(&peers, &sandbox, process, &sql)));
    await_checkpoints(&mut processes[0]);
    for victim in [1, 0] {
        drop(processes.remove(victim));
        processes.insert(victim, start_verbose(&peers, &sandbox, victim, &sql));
        await_checkpoints(&mut processes[0]);
    }
    stop_all(processes);
    assert_eq!(sandbox.run(&(tables(1, 1) + "SELECT COUNT(*) FROM copy")).table(), ["1000"]);
}

#[test]
fn a_process_that_is_stopped_leaves_a_checkpoint_that_one_process_can_finish() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    let job = |rate| {
        format!(
            "{THREE} {OFTEN} {} INSERT INTO copy SELECT COUNT(*) OVER (PARTITION BY MOD(n, 10) ORDER BY p) FROM (SELECT n, PROCTIME() AS p FROM numbers)",
            tables(20_000, rate)
        )
    };
    let [mut first, mut second, third] = [0, 1, 2].map(|process| start_verbose(&peers, &sandbox, process, &job(100)));
    await_checkpoints(&mut first);
    third.stop().ok();
    second.logs(&format!("process 2 ({}) was stopped", peers.0[2]));
    stop_all([first, second]);
    assert!(sandbox.run(&job(1_000_000)).ok().stderr.contains("resumes from checkpoint"));
    assert_eq!(sandbox.run(&(tables(1, 1) + "SELECT COUNT(*), SUM(n) FROM copy")).table(), ["20000|20010000"]);
}

#[test]
fn with_once_a_finished_job_needs_no_peers() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(2));
    let start = |process| sandbox.spawn(peers.script(&sandbox, process, &copy_job()).arg("--once"));
    all_succeed([0, 1].map(start));
    [1, 0].into_iter().for_each(|process| all_succeed([start(process)]));
    assert_eq!(sandbox.run(&(tables(1, 1) + "SELECT COUNT(*) FROM copy")).table(), ["1000"]);
}

#[test]
fn the_page_of_the_first_process_covers_all() {
    let (sandbox, peers) = (Sandbox::new(), Peers::on_loopback(3));
    let (sql, page) =
        (format!("{THREE} {COUNTER}; SELECT * FROM counter WHERE n < 0"), peers.0[0].replace(":174", ":175"));
    let mut first = sandbox.spawn(peers.script(&sandbox, 0, &sql).args(["--web", &page]));
    let _others = [1, 2].map(|process| peers.start(&sandbox, process, &sql));
    first.logs("the job page is at");
    assert!(eventually(|| {
        let jobs = get(&format!("http://{page}/api/jobs")).json();
        (0..3).all(|subtask| jobs["jobs"][0]["operators"][0]["subtasks"][subtask]["rows_out"].as_u64() > Some(0))
    }));
}
