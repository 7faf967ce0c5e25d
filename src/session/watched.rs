//! The jobs and queries of a session, for those who only look.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::runtime::{Job, JobWatch};

/// How many jobs that are over stay in the list.
const ENDED_JOBS: usize = 10;

/// Cloning shares the list.
#[derive(Clone, Default)]
pub struct Watched(Arc<Mutex<Vec<WatchedJob>>>);

#[derive(Clone)]
pub struct WatchedJob {
    pub watch: JobWatch,
    /// Whether its rows go to whoever asked for them, and not to a sink.
    pub is_query: bool,
}

impl Watched {
    fn list(&self) -> MutexGuard<'_, Vec<WatchedJob>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A job that has resumed takes the place of its earlier run.
    pub fn add(&self, job: &Job, is_query: bool) {
        let mut list = self.list();
        list.retain(|known| known.watch.description.id != job.id());
        let is_over = |known: &mut WatchedJob| known.watch.status.borrow().is_over();
        let surplus = list.iter_mut().map(is_over).filter(|&over| over).count().saturating_sub(ENDED_JOBS);
        list.extract_if(.., is_over).take(surplus).for_each(drop);
        list.push(WatchedJob { watch: job.watch(), is_query });
    }

    /// The oldest is first.
    pub fn all(&self) -> Vec<WatchedJob> {
        self.list().clone()
    }
}
