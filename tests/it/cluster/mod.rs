//! One job on several processes.

mod crash;
mod library;
mod namespaces;
mod scripts;

use std::process::Command;

use crate::support::{Process, Sandbox};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// The addresses of a cluster's processes.
pub struct Peers(pub Vec<String>);

impl Peers {
    /// A loopback address of their own keeps other tests from taking the port of a process that is down.
    pub fn on_loopback(count: usize) -> Self {
        let [a, b] = rand::random::<[u8; 2]>();
        Self((0..count).map(|process| format!("127.78.{a}.{b}:{}", 17_400 + process)).collect())
    }

    /// `weir run` as one of the processes.
    pub fn script(&self, sandbox: &Sandbox, process: usize, sql: &str) -> Command {
        let mut command = sandbox.script(sql);
        command.args(["--peers", &self.0.join(","), "--process", &process.to_string()]);
        command.env("WEIR_CLUSTER_SECRET", SECRET);
        command
    }

    pub fn start(&self, sandbox: &Sandbox, process: usize, sql: &str) -> Process {
        sandbox.spawn(&mut self.script(sandbox, process, sql))
    }

    pub fn start_all<const N: usize>(&self, sandbox: &Sandbox, sql: &str) -> [Process; N] {
        std::array::from_fn(|process| self.start(sandbox, process, sql))
    }
}

/// How many checkpoints a verbose process has reported.
fn checkpoints(leader: &Process) -> usize {
    leader.stderr().matches(" took ").count()
}

fn all_succeed(processes: impl IntoIterator<Item = Process>) {
    processes.into_iter().for_each(|process| drop(process.wait().ok()));
}

pub fn stop_all(processes: impl IntoIterator<Item = Process>) {
    processes.into_iter().for_each(|process| drop(process.stop().ok()));
}
