//! timely's connections between all processes, through TLS.
//!
//! timely's network threads panic at any failure. So they are shown none: to them a broken connection ends in order,
//! after its last whole message, and the loss is reported to the job.

use std::io::{self, Cursor, Read, Write};
use std::net::Shutdown;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::{CommsGuard, initialize_networking_from_sockets};
use timely::communication::allocator::zero_copy::stream::Stream as TimelyStream;
use timely::communication::{AllocatorBuilder, Hooks};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::link::{HEARTBEAT, SILENCE, lost};
use super::{Purpose, Stream, Switchboard};
use crate::error::{Error, Result, error};
use crate::network;

/// Each of timely's messages starts with six big-endian numbers. The fifth is its length, and the last message has none.
const HEADER_BYTES: usize = 48;
const LENGTH_AT: usize = 32;
/// A step makes many small messages. Waking the peer's threads for each would cost more than sending them.
const GATHERING_TIME: Duration = Duration::from_micros(700);

/// The network threads of one attempt. It must be dropped after the workers.
pub struct Mesh {
    // Dropping this ends all waiting for the network, and so must come before the threads are joined.
    _open: watch::Sender<()>,
    _threads: CommsGuard,
    sent_bytes: Arc<AtomicU64>,
}

impl Mesh {
    /// Connects to all other processes, which do the same with the same `id`. Returns an allocator for each local worker.
    pub fn connect(
        switchboard: &Arc<Switchboard>,
        id: u128,
        workers: usize,
        on_loss: impl Fn(Error) + Send + Sync + Clone + 'static,
    ) -> Result<(Vec<AllocatorBuilder>, Self)> {
        let (open, sent_bytes) = (watch::Sender::new(()), Arc::<AtomicU64>::default());
        let tunnel = |process, stream| {
            let ((reader, writer), peer, on_loss) =
                (tokio::io::split(stream), switchboard.name(process), on_loss.clone());
            let ends = Ends {
                reader: Mutex::new(reader),
                writer: Mutex::new(writer),
                on_loss: Box::new(move |cause| on_loss(lost(&peer, cause))),
                sent_bytes: Arc::clone(&sent_bytes),
            };
            Tunnel::new(Arc::new(ends), open.subscribe())
        };
        let streams = network::wait(meet(switchboard, Purpose::Data(id)))?.into_iter().enumerate();
        let tunnels = streams.map(|(process, stream)| Some(tunnel(process, stream?))).collect();
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
        let (allocators, threads) =
            initialize_networking_from_sockets(local, tunnels, switchboard.process, workers, hooks)
                .map_err(|cause| error!(External, "cannot start the network threads: {cause}"))?;
        let allocators = allocators.into_iter().map(AllocatorBuilder::Tcp).collect();
        Ok((allocators, Self { _open: open, _threads: threads, sent_bytes }))
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        tracing::debug!("the workers sent {} bytes to other processes", self.sent_bytes.load(Ordering::Relaxed));
    }
}

/// Each process dials those before it. Returns a connection for each but this one.
async fn meet(switchboard: &Arc<Switchboard>, purpose: Purpose) -> Result<Vec<Option<Stream>>> {
    let (deadline, (arrive, mut arrivals)) = (Instant::now() + SILENCE, mpsc::unbounded_channel());
    let _desk = switchboard.open_desk(purpose, move |process, stream| drop(arrive.send((process, stream))));
    let absent = |process| error!(Disconnected, "{} has not connected", switchboard.name(process));
    let dial = |to| async move {
        while Instant::now() < deadline {
            match switchboard.dial(to, purpose).await {
                Ok(Some(stream)) => return Ok(Some(stream)),
                Err(refusal) if !refusal.may_pass() => return Err(refusal),
                _ => sleep(HEARTBEAT / 10).await,
            }
        }
        Err(absent(to))
    };
    let mut streams = try_join_all((0..switchboard.process).map(dial)).await?;
    streams.resize_with(switchboard.peers.len(), || None);
    while let Some(missing) = (switchboard.process + 1..streams.len()).find(|&process| streams[process].is_none()) {
        let arrival = timeout_at(deadline, arrivals.recv()).await.ok().flatten();
        let (process, stream) = arrival.ok_or_else(|| absent(missing))?;
        streams[process] = Some(stream);
    }
    Ok(streams)
}

/// What timely's two threads for one peer share. Each uses one half.
struct Ends {
    reader: Mutex<ReadHalf<Stream>>,
    writer: Mutex<WriteHalf<Stream>>,
    on_loss: Box<dyn Fn(&io::Error) + Send + Sync>,
    sent_bytes: Arc<AtomicU64>,
}

/// A connection as timely wants it: blocking. Encryption runs on timely's own threads.
struct Tunnel {
    ends: Arc<Ends>,
    open: watch::Receiver<()>,
    is_over: bool,
    /// The message that is being handed to timely.
    message: Cursor<Vec<u8>>,
}

impl Tunnel {
    fn new(ends: Arc<Ends>, open: watch::Receiver<()>) -> Self {
        Self { ends, open, is_over: false, message: Cursor::default() }
    }

    /// Blocks until a transfer is done, has failed, or is no longer wanted. After either of the last two it does none.
    fn run(&mut self, transfer: impl Future<Output = io::Result<()>>) {
        if self.is_over {
            return;
        }
        let mut transfer = pin!(transfer);
        let outcome = transfer.as_mut().now_or_never().or_else(|| {
            let outcome = network::wait(async {
                tokio::select! { outcome = transfer => Some(outcome), _ = self.open.changed() => None }
            });
            // The wait may have used up a wake-up that was meant for timely's sending loop, which parks too.
            std::thread::current().unpark();
            outcome
        });
        if let Some(Err(cause)) = &outcome {
            (self.ends.on_loss)(cause);
        }
        self.is_over = !matches!(outcome, Some(Ok(())));
    }

    fn next_message(&mut self) {
        let (ends, mut bytes) = (Arc::clone(&self.ends), std::mem::take(&mut self.message).into_inner());
        let reader = &mut *ends.reader.lock().unwrap_or_else(PoisonError::into_inner);
        let mut header = [0; HEADER_BYTES];
        self.run(async {
            reader.read_exact(&mut header).await?;
            let length = u64::from_be_bytes(*header[LENGTH_AT..].first_chunk().expect("the header has a length"));
            bytes.resize(HEADER_BYTES + length as usize, 0);
            bytes[..HEADER_BYTES].copy_from_slice(&header);
            reader.read_exact(&mut bytes[HEADER_BYTES..]).await.map(drop)
        });
        self.is_over |= bytes.len() == HEADER_BYTES;
        self.message = Cursor::new(if self.is_over { vec![0; HEADER_BYTES] } else { bytes });
    }
}

impl Read for Tunnel {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.message.position() == self.message.get_ref().len() as u64 && !self.is_over {
            self.next_message();
        }
        Read::read(&mut self.message, out)
    }
}

impl Write for Tunnel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let ends = Arc::clone(&self.ends);
        self.run(ends.writer.lock().unwrap_or_else(PoisonError::into_inner).write_all(bytes));
        ends.sent_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let ends = Arc::clone(&self.ends);
        self.run(ends.writer.lock().unwrap_or_else(PoisonError::into_inner).flush());
        std::thread::sleep(GATHERING_TIME);
        Ok(())
    }
}

impl TimelyStream for Tunnel {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(Arc::clone(&self.ends), self.open.clone()))
    }

    fn set_nonblocking(&self, _nonblocking: bool) -> io::Result<()> {
        Ok(())
    }

    /// The last message has told the peer, and the connection closes when both threads have ended.
    fn shutdown(&self, _how: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
