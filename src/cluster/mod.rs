//! The processes of a cluster, and the connections between them. It knows nothing of what jobs do.

mod link;
mod mesh;
mod switchboard;
#[cfg(all(test, feature = "cluster"))]
mod tests;
#[cfg_attr(not(feature = "cluster"), path = "no_tls.rs")]
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fmt};

use tokio::task::AbortHandle;

pub use self::link::{Incoming, Link};
pub use self::mesh::Mesh;
pub use self::switchboard::{Desk, JobKey, Purpose, Switchboard};
pub use self::tls::Stream;
use self::tls::Tls;
use crate::error::{Result, bail, error};

pub const PEERS_VARIABLE: &str = "WEIR_PEERS";
pub const PROCESS_VARIABLE: &str = "WEIR_PROCESS";
const SECRET_VARIABLE: &str = "WEIR_CLUSTER_SECRET";
/// Whoever records a handshake can try out secrets at leisure, so a password will not do.
const SHORTEST_SECRET: usize = 32;

/// This process's place in a cluster. It listens for its peers until the last clone is dropped.
///
/// Every process must start the same jobs in the same order. See [`Session::join`](crate::Session::join).
#[derive(Clone)]
pub struct Cluster(Arc<Member>);

struct Member {
    switchboard: Arc<Switchboard>,
    listener: AbortHandle,
    jobs: AtomicUsize,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl Cluster {
    /// `peers` has the `HOST:PORT` of every process, in the same order on all. This one listens on `peers[process]`.
    ///
    /// All must have the same `secret`, of at least 32 random characters.
    pub fn new(peers: impl IntoIterator<Item = impl Into<String>>, process: usize, secret: &str) -> Result<Self> {
        Self::of_version(env!("CARGO_PKG_VERSION"), peers.into_iter().map(Into::into).collect(), process, secret)
    }

    /// The cluster that `WEIR_PEERS`, `WEIR_PROCESS` and `WEIR_CLUSTER_SECRET` describe, if either of the first two is set.
    pub fn from_env() -> Result<Option<Self>> {
        let number = |text: String| {
            text.parse().map_err(|_| error!(Invalid, "{PROCESS_VARIABLE} must be a number from 0, not '{text}'"))
        };
        match (env::var(PEERS_VARIABLE).ok(), env::var(PROCESS_VARIABLE).ok().map(number).transpose()?) {
            (Some(peers), Some(process)) => Self::with_secret_from_env(&peers, process).map(Some),
            (None, None) => Ok(None),
            _ => bail!(Invalid, "{PEERS_VARIABLE} and {PROCESS_VARIABLE} go together"),
        }
    }

    /// `peers` are separated by commas.
    pub(crate) fn with_secret_from_env(peers: &str, process: usize) -> Result<Self> {
        let Ok(secret) = env::var(SECRET_VARIABLE) else {
            bail!(
                Invalid,
                "a cluster needs the same {SECRET_VARIABLE} on all processes; `openssl rand -hex 32` makes one"
            )
        };
        Self::new(peers.split(',').map(str::trim), process, &secret)
    }

    fn of_version(version: &'static str, peers: Vec<String>, process: usize, secret: &str) -> Result<Self> {
        for (position, peer) in peers.iter().enumerate() {
            let has_port =
                |(host, port): (&str, &str)| !host.is_empty() && port.parse().is_ok_and(|port: u16| port > 0);
            if !peer.rsplit_once(':').is_some_and(has_port) {
                bail!(Invalid, "the peer '{peer}' is not of the form HOST:PORT");
            }
            if peers[..position].contains(peer) {
                bail!(Invalid, "the peer '{peer}' is listed twice");
            }
        }
        if process >= peers.len() {
            bail!(Invalid, "there is no process {process} among {} peers, which count from 0", peers.len());
        }
        if secret.len() < SHORTEST_SECRET {
            bail!(
                Invalid,
                "{SECRET_VARIABLE} must have at least {SHORTEST_SECRET} characters; `openssl rand -hex 32` makes one"
            );
        }
        let switchboard = Arc::new(Switchboard::new(version, peers, process, Tls::new(secret)?));
        Ok(Self(Arc::new(Member { listener: switchboard.listen()?, switchboard, jobs: AtomicUsize::new(0) })))
    }

    /// This process's number. Process 0 takes the checkpoints, commits the output and gets the rows of queries.
    pub fn process(&self) -> usize {
        self.0.switchboard.process
    }

    /// How many processes there are.
    pub fn processes(&self) -> usize {
        self.0.switchboard.peers.len()
    }

    /// Counts a job. The processes match their jobs by these numbers.
    pub(crate) fn next_job(&self) -> usize {
        self.0.jobs.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn switchboard(&self) -> &Arc<Switchboard> {
        &self.0.switchboard
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Switchboard { peers, process, .. } = &*self.0.switchboard;
        f.debug_struct("Cluster").field("peers", peers).field("process", process).finish()
    }
}
