//! Reads records from a TCP server.

use std::io::{ErrorKind, Read};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::feed::{Feed, Supply};
use super::{
    Connector, DeadLetter, Positions, ReaderContext, Scan, Source, SourceEvent, SourceReader, Start, TableSpec,
};
use crate::error::{Result, bail, error};
use crate::format::{self, Decoder, Format, Ignored};
use crate::options::Options;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 256 << 10;
const LONGEST_RECORD: usize = 64 << 20;

#[derive(Clone)]
struct Socket {
    host: String,
    port: u16,
    delimiter: u8,
    format: Arc<dyn Format>,
    dead_letter_table: Option<String>,
}

pub fn create(table: &TableSpec, options: &Options) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Socket {
        host: options.text("hostname").ok_or_else(|| options.missing("hostname"))?.to_owned(),
        port: options.number("port")?.ok_or_else(|| options.missing("port"))?,
        delimiter: options.number("byte-delimiter")?.unwrap_or(b'\n'),
        format: format::create(options.text("format").unwrap_or("raw"), "", options, &table.columns, table.zone)?,
        dead_letter_table: options.text(DeadLetter::OPTION).map(str::to_owned),
    }))
}

impl Connector for Socket {
    fn dead_letter_table(&self) -> Option<&str> {
        self.dead_letter_table.as_deref()
    }

    fn source(&self, scan: &Scan) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(SocketSource { socket: self.clone(), scan: scan.clone(), stream: Mutex::default() }))
    }
}

struct SocketSource {
    socket: Socket,
    scan: Scan,
    /// Connected at each start, and taken by the first subtask.
    stream: Mutex<Option<TcpStream>>,
}

impl SocketSource {
    fn connect(&self) -> std::io::Result<TcpStream> {
        let mut attempts = (&*self.socket.host, self.socket.port)
            .to_socket_addrs()?
            .map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        let first = attempts.next().unwrap_or_else(|| Err(ErrorKind::AddrNotAvailable.into()));
        first.or_else(|cause| attempts.find_map(Result::ok).ok_or(cause))
    }

    fn swap_stream(&self, stream: Option<TcpStream>) -> Option<TcpStream> {
        std::mem::replace(&mut self.stream.lock().expect("the lock is never held over a panic"), stream)
    }
}

impl Source for SocketSource {
    fn location(&self) -> String {
        format!("socket://{}:{}", self.socket.host, self.socket.port)
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn is_updating(&self) -> bool {
        self.socket.format.is_updating()
    }

    fn start(&self, _start: &Start<'_>) -> Result<Positions> {
        let stream =
            self.connect().map_err(|cause| error!(Transient, "cannot connect to {}: {cause}", self.location()));
        self.swap_stream(Some(stream?));
        Ok(Positions::new())
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        let stream = (context.subtask == 0).then(|| self.swap_stream(None)).flatten().map(Arc::new);
        let (location, delimiter) = (self.location(), self.socket.delimiter);
        let feed = stream.clone().map(|stream| {
            let location = location.clone();
            Feed::start(move |supply| read(&stream, delimiter, supply).map_err(|error| error.at(location)))
        });
        Ok(Box::new(Reader {
            unreported: feed.as_ref().map(|_| SourceEvent::Added(0, location.clone())),
            decoder: self.socket.format.decoder(&self.scan.columns, &[])?,
            batch_rows: context.batch_rows,
            waker: context.waker,
            text: Vec::new(),
            taken: 0,
            records: 0,
            record_of_row: Vec::new(),
            dead_letters: self.socket.dead_letter_table.as_ref().map(|_| Vec::new()),
            paused: false,
            location,
            delimiter,
            stream,
            feed,
        }))
    }
}

/// Supplies runs of whole records.
fn read(mut stream: &TcpStream, delimiter: u8, supply: &mut Supply<Vec<u8>>) -> Result<()> {
    let (mut buffer, mut unfinished) = (vec![0; READ_BYTES], Vec::new());
    loop {
        let received = match stream.read(&mut buffer) {
            Ok(0) => return supply.send(unfinished),
            Ok(length) => &buffer[..length],
            Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
            Err(cause) => bail!(Transient, "{cause}"),
        };
        let (whole, rest) = received.split_at(memchr::memrchr(delimiter, received).map_or(0, |last| last + 1));
        if !whole.is_empty() {
            unfinished.extend_from_slice(whole);
            supply.send(std::mem::take(&mut unfinished))?;
        }
        unfinished.extend_from_slice(rest);
        if unfinished.len() > LONGEST_RECORD {
            bail!(Data, "a record is longer than {} MiB; is 'byte-delimiter' right?", LONGEST_RECORD >> 20);
        }
    }
}

struct Reader {
    location: String,
    delimiter: u8,
    batch_rows: usize,
    waker: Waker,
    /// Only one subtask has these two, and the feed is dropped at its end.
    stream: Option<Arc<TcpStream>>,
    feed: Option<Feed<Vec<u8>>>,
    unreported: Option<SourceEvent>,
    decoder: Box<dyn Decoder>,
    /// Whole records, and how many bytes of them have been decoded.
    text: Vec<u8>,
    taken: usize,
    records: u64,
    record_of_row: Vec<u64>,
    /// Without them, a bad record is an error.
    dead_letters: Option<Vec<DeadLetter>>,
    paused: bool,
}

impl Reader {
    fn decode_record(&mut self) -> Result<()> {
        let rest = &self.text[self.taken..];
        let record = &rest[..memchr::memchr(self.delimiter, rest).unwrap_or(rest.len())];
        (self.taken, self.records) = (self.taken + record.len() + 1, self.records + 1);
        let record = record.strip_suffix(b"\r").filter(|_| self.delimiter == b'\n').unwrap_or(record);
        if let Err(cause) = self.decoder.decode(record) {
            let place = self.place(self.records);
            let Some(letters) = &mut self.dead_letters else { return Err(cause.at(place)) };
            letters.push(DeadLetter { place, cause, record: Some(record.to_vec()), key: None });
        }
        self.record_of_row.resize(self.decoder.rows(), self.records);
        Ok(())
    }

    fn place(&self, record: u64) -> String {
        format!("{}, record {record}", self.location)
    }
}

impl SourceReader for Reader {
    fn poll(&mut self) -> Result<SourceEvent> {
        if let Some(event) = self.unreported.take() {
            return Ok(event);
        }
        self.record_of_row.clear();
        while !self.paused {
            while self.taken < self.text.len() && self.decoder.rows() < self.batch_rows {
                self.decode_record()?;
            }
            if self.decoder.rows() > 0 {
                self.unreported = (self.taken >= self.text.len()).then_some(SourceEvent::CaughtUp(0));
                return Ok(SourceEvent::Rows(0, self.decoder.finish()?));
            }
            if self.dead_letters.as_ref().is_some_and(|letters| !letters.is_empty()) {
                // They are handed over before more are read.
                self.waker.wake_by_ref();
                break;
            }
            let Some(feed) = &mut self.feed else { return Ok(SourceEvent::End) };
            match feed.poll(&self.waker)? {
                Poll::Ready(Some(text)) => (self.text, self.taken) = (text, 0),
                Poll::Ready(None) => {
                    self.feed = None;
                    return Ok(SourceEvent::Finished(0));
                }
                Poll::Pending => break,
            }
        }
        Ok(SourceEvent::Pending)
    }

    fn locate(&self, row: usize) -> String {
        self.place(self.record_of_row[row])
    }

    fn dead_letters(&mut self) -> Vec<DeadLetter> {
        self.dead_letters.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn set_paused(&mut self, _split: usize, paused: bool) {
        self.paused = paused;
    }

    /// What a socket has given cannot be read again.
    fn positions(&self) -> Positions {
        Positions::new()
    }

    fn ignored(&self) -> Ignored {
        self.decoder.ignored()
    }
}

impl Drop for Reader {
    /// Ends the thread's wait for the server.
    fn drop(&mut self) {
        self.stream.iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}
