//! The INSERT jobs of a session.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::{join_all, try_join_all};

use crate::error::{Result, unknown};
use crate::runtime::{Job, JobStatus, Stop};

/// How many jobs that are over outlast [`Jobs::forget_old`].
const ENDED_JOBS: usize = 100;

/// Cloning shares the list.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<Vec<Job>>>);

impl Jobs {
    fn list(&self) -> MutexGuard<'_, Vec<Job>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A job that has resumed takes the place of its earlier run.
    pub fn add(&self, job: Job) {
        let mut list = self.list();
        list.retain(|known| known.id() != job.id());
        list.push(job);
    }

    /// Keeps a long session from growing. The first failure stays, as [`wait`](Self::wait) must report it.
    pub fn forget_old(&self) {
        let (mut list, mut has_failure) = (self.list(), false);
        let surplus = list.iter().filter(|job| job.status().is_over()).count().saturating_sub(ENDED_JOBS);
        let may_go = |job: &mut Job| match job.status() {
            JobStatus::Failed(_) => std::mem::replace(&mut has_failure, true),
            status => status.is_over(),
        };
        list.extract_if(.., may_go).take(surplus).for_each(drop);
    }

    pub fn all(&self) -> Vec<Job> {
        self.list().clone()
    }

    pub fn running(&self) -> Vec<Job> {
        self.all().into_iter().filter(|job| !job.status().is_over()).collect()
    }

    /// The job with this id, or else the latest with this name.
    pub fn find(&self, wanted: &str) -> Result<Job> {
        let all = self.all();
        let found =
            all.iter().find(|job| job.id() == wanted).or_else(|| all.iter().rfind(|job| job.name() == Some(wanted)));
        found.cloned().ok_or_else(|| unknown("job", wanted, all.iter().map(Job::id)))
    }

    /// Waits until all jobs are over, or one has failed.
    pub async fn wait(&self) -> Result<Vec<JobStatus>> {
        try_join_all(self.all().iter().map(Job::wait)).await
    }

    /// Stops every running job at a last checkpoint.
    pub async fn stop(&self) -> Result<()> {
        let running = self.running();
        running.iter().for_each(|job| job.stop(Stop::default()));
        for (job, outcome) in running.iter().zip(join_all(running.iter().map(Job::wait)).await) {
            if matches!(outcome?, JobStatus::Stopped(_)) && job.is_checkpointed() {
                tracing::info!("job {} has stopped, and resumes when it is run again", job.id());
            }
        }
        Ok(())
    }
}
