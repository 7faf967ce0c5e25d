//! What sinks that write in transactions have in common: their guarantees, and the record that makes one exactly-once.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::JobIdentity;
use crate::error::{Result, bail};
use crate::state::checkpoint::version::{self, VERSION};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    None,
    AtLeastOnce,
    ExactlyOnce,
}

impl Guarantee {
    pub const NAMES: &[(&str, Self)] =
        &[("none", Self::None), ("at-least-once", Self::AtLeastOnce), ("exactly-once", Self::ExactlyOnce)];

    /// The one that the table asks for, or else the best that the job can give.
    pub fn settle(asked: Option<Self>, checkpointed: bool) -> Result<Self> {
        match (asked, checkpointed) {
            (Some(Self::ExactlyOnce), false) => bail!(Invalid, "'exactly-once' needs checkpoints, and they are off"),
            (Some(guarantee), _) => Ok(guarantee),
            (None, true) => Ok(Self::ExactlyOnce),
            (None, false) => Ok(Self::AtLeastOnce),
        }
    }
}

/// The last checkpoint whose output is committed. It is written in the same transaction as that output.
///
/// A later version may only add to it, so that this one can still read which version that is.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub version: u64,
    pub run: String,
    pub checkpoint: u64,
    /// If only the first pieces of its output are committed, how many. Only a Kafka sink commits in parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pieces: Option<usize>,
}

impl Progress {
    pub fn of(job: &JobIdentity, checkpoint: u64) -> Self {
        Self { version: VERSION, run: job.run.clone(), checkpoint, pieces: None }
    }

    /// What a sink that writes to this topic or table stores its progress under.
    pub fn key(job: &JobIdentity, target: &str) -> String {
        format!("{}-{:08x}-{}", job.job, xxh3_64(target.as_bytes()) as u32, job.slot)
    }
}

/// Whether the restored checkpoint's output is committed already, or [some](Progress::pieces) of it.
/// Fails where going on could repeat output.
pub fn is_sent(found: Option<&Progress>, job: &JobIdentity, restored: u64, has_output: bool) -> Result<bool> {
    let Some(Progress { version, run, checkpoint, .. }) = found else {
        if has_output {
            bail!(
                State,
                "it is missing, so there is no telling whether the output of checkpoint {restored} was committed"
            );
        }
        return Ok(false);
    };
    if !job.fresh {
        version::check(*version)?;
    }
    if job.expects_no_progress && *checkpoint > 0 {
        bail!(State, "this job has run before: it committed the output of checkpoint {checkpoint}");
    }
    if *run != job.run && restored > 0 {
        bail!(State, "the job has been started anew from another state, so this one is out of date");
    }
    if *run == job.run && *checkpoint > restored {
        bail!(
            State,
            "the output of checkpoint {checkpoint} is committed, and going on from checkpoint {restored} would repeat it"
        );
    }
    Ok(*run == job.run && *checkpoint == restored)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::testing::stored;

    #[test]
    fn output_is_sent_again_only_if_the_record_shows_it_missing() {
        let job = JobIdentity { run: "ours".into(), ..JobIdentity::default() };
        let verdict = |run: &str, checkpoint, restored| {
            is_sent(
                Some(&Progress { version: VERSION, run: run.into(), checkpoint, pieces: None }),
                &job,
                restored,
                restored > 0,
            )
            .ok()
        };
        assert_eq!(
            [verdict("ours", 3, 5), verdict("ours", 5, 5), verdict("ours", 6, 5)],
            [Some(false), Some(true), None]
        );
        assert_eq!([verdict("other", 9, 0), verdict("other", 0, 5)], [Some(false), None]);
        assert!(is_sent(None, &job, 5, true).is_err());
        assert!(!is_sent(None, &job, 5, false).unwrap());
    }

    #[test]
    fn the_stored_record_is_read_and_a_newer_one_is_refused() {
        let job = JobIdentity { job: "job".into(), run: "ours".into(), slot: 1, ..JobIdentity::default() };
        let key = Progress::key(&job, "orders");
        let records =
            stored("progress", || [(key.clone(), serde_json::to_vec(&Progress::of(&job, 5)).unwrap())].into());
        let record: Progress = serde_json::from_slice(&records[&key]).unwrap();
        assert!(is_sent(Some(&record), &job, 5, true).unwrap());
        let newer = Progress { version: VERSION + 1, ..record };
        assert!(is_sent(Some(&newer), &job, 5, true).unwrap_err().message().contains("needs a newer weir"));
        let fresh = JobIdentity { run: "new".into(), fresh: true, ..job };
        assert!(!is_sent(Some(&newer), &fresh, 0, false).unwrap());
    }
}
