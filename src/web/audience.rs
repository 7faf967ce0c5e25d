//! The pages that are open, which get a last listing before the server goes.
//!
//! A page always has a request waiting. So its last listing depends on no timer, which a hidden tab would delay.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::session::Watched;

/// The time between two listings.
const INTERVAL: Duration = Duration::from_secs(1);
/// A page that has not asked for this long has been closed.
const GONE_AFTER: Duration = Duration::from_secs(3);
/// How long a job that has just been cancelled gets to end.
const ENDING_TIME: Duration = Duration::from_secs(1);
/// How long the last listing is served, for a page that is between two requests.
const LAST_CALL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Audience {
    asked_at: Mutex<Option<Instant>>,
    closed: watch::Sender<bool>,
}

impl Audience {
    /// Holds a page's request until its next listing is due.
    pub async fn wait(&self) {
        *self.asked_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        timeout(INTERVAL, self.closed.subscribe().wait_for(|&closed| closed)).await.ok();
    }

    pub fn is_closed(&self) -> bool {
        *self.closed.borrow()
    }

    /// Returns once the open pages have had their last listing, and at once if there are none.
    pub async fn close(&self, jobs: &Watched) {
        let asked_at = *self.asked_at.lock().unwrap_or_else(PoisonError::into_inner);
        if asked_at.is_none_or(|at| at.elapsed() > GONE_AFTER) {
            return;
        }
        let all_over = async {
            for mut job in jobs.all() {
                job.watch.status.wait_for(|status| status.is_over()).await.ok();
            }
        };
        timeout(ENDING_TIME, all_over).await.ok();
        self.closed.send_replace(true);
        sleep(LAST_CALL).await;
    }
}
