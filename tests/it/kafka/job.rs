//! Watching a job whose input never ends.

use crate::support::{Process, fold};

pub const OFTEN: &str = "SET 'execution.checkpointing.interval' = '200 ms';\n";

impl Process {
    /// The changes printed so far, with `|` between their fields.
    pub fn changes(&self) -> Vec<String> {
        self.stdout().lines().skip(1).map(|line| line.replace('\t', "|")).collect()
    }

    /// Waits for as many rows, which must be these.
    #[track_caller]
    pub fn prints(&mut self, rows: &[&str]) {
        self.wait_until(|job| fold(&job.stdout()).len() >= rows.len());
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        assert_eq!(fold(&self.stdout()), rows, "{}", self.stderr());
    }

    #[track_caller]
    pub fn logs(&mut self, text: &str) {
        self.wait_until(|job| job.stderr().contains(text));
    }
}
