//! One port for all of a process's jobs: it dials peers, answers them, and puts each through to the desk that it wants.
//!
//! Nothing that a caller sends is decoded before TLS has proved that it holds the secret.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::link::{receive, send};
use super::tls::{Stream, Tls};
use crate::error::{Result, bail, error};
use crate::network;

/// The longest that a call may take to be answered.
const CALL_TIME: Duration = Duration::from_secs(5);
/// How long a caller is held for a desk that is not open yet.
const HOLD_TIME: Duration = Duration::from_secs(1);
/// Beyond this many unanswered calls the oldest is dropped, so that strays can neither use up files nor keep peers out.
const MOST_CALLS: usize = 256;

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purpose {
    /// To follow the job with this number.
    Job(usize),
    /// For the batches of one attempt.
    Data(u128),
}

/// Which of a process's jobs this is, and a digest of its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKey {
    pub number: usize,
    pub plan: u64,
}

/// It follows the versions, which come first so that all else may change between them.
#[derive(Serialize, Deserialize)]
struct Greeting {
    from: usize,
    to: usize,
    processes: usize,
    purpose: Purpose,
    finished: BTreeSet<JobKey>,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Through,
    /// No desk is open, perhaps as its job is among these, which have finished.
    Closed(BTreeSet<JobKey>),
    Refused(String),
}

pub struct Switchboard {
    pub peers: Vec<String>,
    pub process: usize,
    version: &'static str,
    tls: Tls,
    directory: watch::Sender<Directory>,
}

#[derive(Default)]
struct Directory {
    desks: BTreeMap<Purpose, Arc<dyn Fn(usize, Stream) + Send + Sync>>,
    /// Peers tell each other, so that one which starts its script again passes the jobs that the others are done with.
    finished: BTreeSet<JobKey>,
}

/// Takes calls until it is dropped.
pub struct Desk(Arc<Switchboard>, Purpose);

impl Drop for Desk {
    fn drop(&mut self) {
        self.0.directory.send_modify(|directory| drop(directory.desks.remove(&self.1)));
    }
}

impl Switchboard {
    pub(super) fn new(version: &'static str, peers: Vec<String>, process: usize, tls: Tls) -> Self {
        Self { peers, process, version, tls, directory: watch::Sender::default() }
    }

    /// A process as messages name it.
    pub fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.peers[process])
    }

    /// `take` gets each caller's number and connection, on a thread that must not block.
    pub fn open_desk(self: &Arc<Self>, purpose: Purpose, take: impl Fn(usize, Stream) + Send + Sync + 'static) -> Desk {
        self.directory.send_modify(|directory| drop(directory.desks.insert(purpose, Arc::new(take))));
        Desk(Arc::clone(self), purpose)
    }

    pub fn note_finished(&self, jobs: impl IntoIterator<Item = JobKey>) {
        self.directory.send_modify(|directory| directory.finished.extend(jobs));
    }

    pub fn has_finished(&self, job: JobKey) -> bool {
        self.directory.borrow().finished.contains(&job)
    }

    /// Returns `None` if the peer has no desk open for the purpose. A failure that may not pass is a refusal.
    pub async fn dial(&self, to: usize, purpose: Purpose) -> Result<Option<Stream>> {
        let call = async {
            let mut stream = self.tls.connect(tuned(TcpStream::connect(&self.peers[to]).await?)?).await?;
            let answer = match self.other_version(&mut stream).await? {
                Some(theirs) => Answer::Refused(format!("it runs weir {theirs}, and this is weir {}", self.version)),
                None => {
                    let (processes, finished) = (self.peers.len(), self.directory.borrow().finished.clone());
                    send(&mut stream, Greeting { from: self.process, to, processes, purpose, finished }).await?;
                    receive(&mut stream).await?
                }
            };
            io::Result::Ok((stream, answer))
        };
        let peer = self.name(to);
        match timeout(CALL_TIME, call).await {
            Ok(Ok((stream, Answer::Through))) => Ok(Some(stream)),
            Ok(Ok((_, Answer::Refused(why)))) => bail!(Invalid, "{peer} refuses this process: {why}"),
            Ok(Ok((_, Answer::Closed(finished)))) => {
                self.note_finished(finished);
                Ok(None)
            }
            Ok(Err(cause)) => bail!(Disconnected, "cannot reach {peer}: {cause}"),
            Err(_) => bail!(Disconnected, "{peer} does not answer"),
        }
    }

    pub(super) fn listen(self: &Arc<Self>) -> Result<AbortHandle> {
        let (this, address) = (Arc::clone(self), &self.peers[self.process]);
        let listener = std::net::TcpListener::bind(address)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .and_then(|listener| network::within(|| TcpListener::from_std(listener)))
            .map_err(|cause| error!(External, "process {} cannot listen on {address}: {cause}", self.process))?;
        let listening = network::spawn(async move {
            let mut calls = VecDeque::<AbortHandle>::new();
            loop {
                let Ok((socket, caller)) = listener.accept().await else {
                    // The process may be out of files for now.
                    sleep(HOLD_TIME).await;
                    continue;
                };
                calls.retain(|call| !call.is_finished());
                calls.drain(..calls.len().saturating_sub(MOST_CALLS)).for_each(|oldest| oldest.abort());
                let this = Arc::clone(&this);
                let call = network::spawn(async move {
                    if let Err(cause) =
                        timeout(CALL_TIME, this.answer(socket)).await.unwrap_or_else(|late| Err(late.into()))
                    {
                        tracing::debug!("dropped a connection from {caller}: {cause}");
                    }
                });
                calls.push_back(call.abort_handle());
            }
        });
        Ok(listening.abort_handle())
    }

    async fn answer(&self, socket: TcpStream) -> io::Result<()> {
        let caller = socket.peer_addr()?.ip();
        let mut stream = self.tls.accept(tuned(socket)?).await?;
        if let Some(theirs) = self.other_version(&mut stream).await? {
            tracing::warn!("refused the process at {caller}: it runs weir {theirs}, and this is weir {}", self.version);
            return Ok(());
        }
        let Greeting { from, to, processes, purpose, finished } = receive(&mut stream).await?;
        if (to, processes) != (self.process, self.peers.len()) {
            let why = format!(
                "the lists of peers differ: process {from} wants process {to} of {processes}, and has reached process {} of {}",
                self.process,
                self.peers.len()
            );
            tracing::warn!("refused the process at {caller}: {why}");
            return send(&mut stream, Answer::Refused(why)).await;
        }
        self.note_finished(finished);
        let is_settled = |directory: &Directory| {
            directory.desks.contains_key(&purpose)
                || directory.finished.iter().any(|job| Purpose::Job(job.number) == purpose)
        };
        timeout(HOLD_TIME, self.directory.subscribe().wait_for(is_settled)).await.ok();
        let desk = self.directory.borrow().desks.get(&purpose).cloned();
        let Some(take) = desk else {
            let finished = self.directory.borrow().finished.clone();
            return send(&mut stream, Answer::Closed(finished)).await;
        };
        send(&mut stream, Answer::Through).await.map(|()| take(from, stream))
    }

    /// Exchanges versions, and returns the peer's if it is not this one's.
    async fn other_version(&self, stream: &mut Stream) -> io::Result<Option<String>> {
        send(stream, self.version).await?;
        receive(stream).await.map(|theirs: String| Some(theirs).filter(|theirs| theirs != self.version))
    }
}

/// Small messages go at once. timely's connections have no heartbeat, so the kernel watches their path.
fn tuned(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    for (level, option, value) in [
        (libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1),
        (libc::IPPROTO_TCP, libc::TCP_KEEPIDLE, super::link::HEARTBEAT.as_secs() as libc::c_int),
        (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL, super::link::HEARTBEAT.as_secs() as libc::c_int),
        (libc::IPPROTO_TCP, libc::TCP_USER_TIMEOUT, super::link::SILENCE.as_millis() as libc::c_int),
    ] {
        let (descriptor, length) = (std::os::fd::AsRawFd::as_raw_fd(&socket), size_of_val(&value) as libc::socklen_t);
        // SAFETY: the socket is open, and each of these options reads one `int`, which `value` is.
        if unsafe { libc::setsockopt(descriptor, level, option, (&raw const value).cast(), length) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(socket)
}
