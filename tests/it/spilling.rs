//! State that does not stay in memory.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::process::Command;

use walkdir::WalkDir;

use crate::minio::Minio;
use crate::support::{ALWAYS_SPILLS, Process, Sandbox, eventually};

/// Each word takes 2 kB of state, so that a file of them makes a run that is a file too.
const JOB: &str = "SET 'pipeline.name' = 'words'; SET 'execution.checkpointing.interval' = '100 ms';
    CREATE TABLE words (word STRING, n INT) WITH (
        'connector' = 'filesystem', 'path' = 'words', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
    CREATE TABLE totals (words BIGINT, total INT) WITH (
        'connector' = 'filesystem', 'path' = 'totals', 'format' = 'debezium-json', 'sink.rolling-policy.rollover-interval' = '1 ms');
    INSERT INTO totals SELECT COUNT(*), SUM(n) FROM
        (SELECT SUM(n) AS n, MAX(REPEAT(word, 200)) AS text FROM words GROUP BY word) WHERE text <> ''";

/// A job whose every input file adds one to each of the same words.
struct Words {
    sandbox: Sandbox,
    words: usize,
    files: usize,
}

impl Words {
    fn new(words: usize) -> Self {
        Self { sandbox: Sandbox::new(), words, files: 0 }
    }

    fn add_file(&mut self) {
        self.files += 1;
        let lines = (0..self.words).map(|number| format!("word{number:06},1\n"));
        self.sandbox.write(&format!("words/{}.csv", self.files), String::from_iter(lines));
    }

    fn command(&self, parallelism: usize, settings: &str) -> Command {
        self.sandbox.script(&format!("SET 'parallelism.default' = '{parallelism}'; {settings} {JOB}"))
    }

    /// Whether the committed changes add up to exactly the right row.
    fn is_up_to_date(&self) -> bool {
        let mut sums = [0, 0];
        let files = fs::read_dir(self.sandbox.path("totals")).into_iter().flatten().flatten();
        for file in files.filter(|file| !file.file_name().to_string_lossy().starts_with('.')) {
            for line in fs::read_to_string(file.path()).unwrap().lines() {
                let change: serde_json::Value = serde_json::from_str(line).unwrap();
                for (sum, column) in sums.iter_mut().zip(["words", "total"]) {
                    let value = |image: &str| change[image][column].as_i64().unwrap_or(0);
                    *sum += value("after") - value("before");
                }
            }
        }
        sums == [self.words as i64, (self.words * self.files) as i64]
    }

    /// Adds a file, and runs the job until it has committed that.
    #[track_caller]
    fn advance(&mut self, command: &mut Command) -> Process {
        self.add_file();
        let mut process = self.sandbox.spawn(command);
        process.wait_until(|_| self.is_up_to_date());
        process
    }

    fn files_below(&self, folder: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let all = WalkDir::new(self.sandbox.path(folder)).sort_by_file_name().into_iter().flatten();
        all.map(walkdir::DirEntry::into_path).filter(|path| is_wanted(path.to_str().unwrap())).collect()
    }

    fn large_runs(&self) -> Vec<PathBuf> {
        self.files_below(".weir", |path| path.ends_with(".run"))
    }
}

#[test]
fn a_job_whose_state_outgrows_the_limit_goes_on_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    let ended = sandbox.run(
        "SET 'weir.memory-limit' = '250 MB'; SET 'weir.spill-dir' = 'spill'; SET 'weir.batch-rows' = '8';
         SET 'parallelism.default' = '2';
         CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10000000',
             'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '3999');
         SELECT copies, COUNT(*) FROM (SELECT COUNT(*) AS copies FROM t
             GROUP BY REPEAT(LPAD(CAST(MOD(n, 2000) AS STRING), 1000, 'x'), 150)) GROUP BY copies",
    );
    assert!(ended.stderr.contains("has outgrown 'weir.memory-limit'"), "{}", ended.stderr);
    assert_eq!(ended.table(), ["2|2000"]);
    assert_eq!(fs::read_dir(sandbox.path("spill")).unwrap().count(), 0);
}

#[test]
fn what_cannot_spill_ends_the_job_with_its_cause() {
    let (sandbox, endless) = (Sandbox::new(), "CREATE TABLE t (n INT) WITH ('connector' = 'datagen');");
    let tiny_limit = format!("SET 'weir.memory-limit' = '1 MB'; {endless} SELECT COUNT(*) FROM t");
    sandbox.run(&tiny_limit).fails_with(&["out of memory", "'weir.memory-limit' is 1 MiB", "the program itself"]);
    sandbox.write("file", "");
    let no_folder = format!("{ALWAYS_SPILLS} SET 'weir.spill-dir' = 'file/spill'; {endless} SELECT COUNT(*) FROM t");
    sandbox.run(&no_folder).fails_with(&["aggregate", "cannot use the spill folder file/spill", "'weir.spill-dir'"]);
}

#[test]
fn a_checkpoint_links_to_the_spilled_files_and_a_restart_rewrites_none() {
    let mut job = Words::new(2_000);
    let running = job.advance(&mut job.command(1, ALWAYS_SPILLS));
    let runs = job.large_runs();
    assert!(!runs.is_empty() && runs.iter().all(|run| run.metadata().unwrap().nlink() == 2), "{runs:?}");
    drop(running);

    let mut rescaled = job.sandbox.spawn(job.command(3, ALWAYS_SPILLS).arg("--verbose"));
    rescaled.wait_until(|process| process.stderr().matches(" took ").count() > 2);
    rescaled.stop().ok();
    assert_eq!(job.large_runs(), runs);
    assert_eq!(job.files_below(".weir", |path| path.contains("weir-spill")), [""; 0].map(PathBuf::from));
    job.advance(&mut job.command(2, ""));
}

#[test]
fn a_crash_during_compaction_harms_no_checkpoint() {
    let mut job = Words::new(2_000);
    for (visit, parallelism) in [(1, 1), (3, 2), (6, 3), (4, 1)] {
        let mut command = job.command(parallelism, ALWAYS_SPILLS);
        let mut process = job.sandbox.spawn(command.env("WEIR_CRASH_AT", format!("during_compaction:{visit}")));
        while process.child.try_wait().unwrap().is_none() {
            assert!(job.files < 60, "nothing is merged");
            job.add_file();
            assert!(eventually(|| job.is_up_to_date() || process.child.try_wait().unwrap().is_some()));
        }
        assert_eq!(process.wait().code, None);
    }
    job.advance(&mut job.command(2, ALWAYS_SPILLS));
}

#[test]
fn a_damaged_block_is_named_by_a_savepoint_and_by_the_job() {
    let mut job = Words::new(2_000);
    job.advance(&mut job.command(1, "")).stop().ok();
    let run = job.large_runs().remove(0);
    fs::File::options().write(true).open(&run).unwrap().write_all_at(b"other", 500_000).unwrap();
    let damaged = format!("{} is damaged: the checksum of the block", run.file_name().unwrap().display());

    let id = fs::read_dir(job.sandbox.path(".weir")).unwrap().next().unwrap().unwrap().file_name();
    let mut savepoint = job.sandbox.command(&["state", id.to_str().unwrap(), "--savepoint", "copy"]);
    job.sandbox.spawn(&mut savepoint).wait().fails_with(&[&damaged]);
    job.add_file();
    for settings in ["", ALWAYS_SPILLS] {
        job.sandbox.spawn(&mut job.command(1, settings)).wait().fails_with(&["aggregate by word", &damaged]);
    }
}

#[test]
fn large_runs_travel_to_a_bucket_to_a_savepoint_and_back() {
    // One run is then large enough to be uploaded in parts.
    let (store, mut job) = (Minio::start("127.0.0.1"), Words::new(6_000));
    let in_bucket = "SET 'execution.checkpointing.dir' = 's3://lake/state';";
    job.advance(store.give_access(&mut job.command(1, in_bucket)));
    job.advance(store.give_access(&mut job.command(3, &format!("{in_bucket} {ALWAYS_SPILLS}")))).stop().ok();

    let state = |args: &[&str]| {
        let mut command = job.sandbox.command(&["state", "--state-dir", "s3://lake/state", "--format", "tsv"]);
        job.sandbox.spawn(store.give_access(command.args(args))).wait().table()
    };
    state(&[state(&[])[0].split('|').next().unwrap(), "--savepoint", "copy"]);
    assert!(!job.files_below("copy", |path| path.ends_with(".run")).is_empty());
    let from_savepoint = format!("SET 'execution.state-recovery.path' = 'copy'; {ALWAYS_SPILLS}");
    job.advance(&mut job.command(2, &from_savepoint)).stop().ok();
    fs::remove_dir_all(job.sandbox.path("copy")).unwrap();
    job.advance(&mut job.command(1, &from_savepoint));
}
