//! What sinks that write in transactions have in common: their guarantees, and the record that makes one exactly-once.

use serde::{Deserialize, Serialize};

use super::JobIdentity;
use crate::error::{Result, bail};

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
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub run: String,
    pub checkpoint: u64,
}

/// Whether the restored checkpoint's output is committed already. Fails where going on could repeat output.
pub fn is_sent(found: Option<&Progress>, job: &JobIdentity, restored: u64, has_output: bool) -> Result<bool> {
    let Some(Progress { run, checkpoint }) = found else {
        if has_output {
            bail!(
                State,
                "it is missing, so there is no telling whether the output of checkpoint {restored} was committed"
            );
        }
        return Ok(false);
    };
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

    #[test]
    fn output_is_sent_again_only_if_the_record_shows_it_missing() {
        let job = JobIdentity { run: "ours".into(), ..JobIdentity::default() };
        let verdict = |run: &str, checkpoint, restored| {
            is_sent(Some(&Progress { run: run.into(), checkpoint }), &job, restored, restored > 0).ok()
        };
        assert_eq!(
            [verdict("ours", 3, 5), verdict("ours", 5, 5), verdict("ours", 6, 5)],
            [Some(false), Some(true), None]
        );
        assert_eq!([verdict("other", 9, 0), verdict("other", 0, 5)], [Some(false), None]);
        assert!(is_sent(None, &job, 5, true).is_err());
        assert!(!is_sent(None, &job, 5, false).unwrap());
    }
}
