//! Standard input as a file that is read once, as it comes.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::feed::{Feed, Supply};
use super::{Connector, DeadLetter, Positions, ReaderContext, Scan, Source, SourceEvent, SourceReader, Start};
use crate::error::{Error, Result, bail, error};
use crate::format::{Decoder, FileState, Format, Ignored};

pub const PATHS: [&str; 2] = ["/dev/stdin", "-"];
pub const NAME: &str = "standard input";
const READ_BYTES: usize = 256 << 10;
const LONGEST_RECORD: usize = 256 << 20;
/// An unfinished record that is longer is tried again only when it has grown by a quarter.
const LONG_RECORD: usize = 1 << 20;

const SAMPLE_BYTES: usize = 4 << 20;
/// How long a sample waits for more after its first line.
const SAMPLE_TIME: Duration = Duration::from_secs(1);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// What a sample has read, and how much of that it may look at. The job's reader starts with it.
static SAMPLED: OnceLock<(Vec<u8>, usize)> = OnceLock::new();

/// Takes standard input for one use, as data or as a script.
pub fn claim() -> Result<()> {
    if IS_TAKEN.swap(true, Ordering::Relaxed) { Err(taken()) } else { Ok(()) }
}

fn taken() -> Error {
    error!(Invalid, "{NAME} can be read only once, and holds either the script or the data of one job")
}

fn check_piped() -> Result<()> {
    if io::stdin().is_terminal() {
        bail!(Invalid, "{NAME} is a terminal; pipe the data into `weir run`");
    }
    Ok(())
}

/// The first lines, which stay to be read.
pub fn sample() -> Result<&'static [u8]> {
    check_piped()?;
    if IS_TAKEN.load(Ordering::Relaxed) {
        return Err(taken());
    }
    let (text, length) = match SAMPLED.get() {
        Some(sampled) => sampled,
        None => read_sample().map(|sampled| SAMPLED.get_or_init(|| sampled))?,
    };
    Ok(&text[..*length])
}

fn read_sample() -> Result<(Vec<u8>, usize)> {
    let (mut text, mut buffer, mut deadline) = (Vec::new(), vec![0; READ_BYTES], None);
    while text.len() < SAMPLE_BYTES && deadline.is_none_or(has_input_before) {
        let more = read_some(&mut buffer)?;
        if more.is_empty() {
            let length = text.len();
            return Ok((text, length));
        }
        deadline = deadline.or_else(|| more.contains(&b'\n').then(|| Instant::now() + SAMPLE_TIME));
        text.extend_from_slice(more);
    }
    let whole_lines = memchr::memrchr(b'\n', &text).map_or(text.len(), |last| last + 1);
    Ok((text, whole_lines))
}

fn has_input_before(deadline: Instant) -> bool {
    let millis = deadline.saturating_duration_since(Instant::now()).as_millis() as libc::c_int;
    let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one entry, as the count says.
    millis > 0 && unsafe { libc::poll(&raw mut input, 1, millis) } > 0
}

/// Nothing at the end.
fn read_some(buffer: &mut [u8]) -> Result<&[u8]> {
    loop {
        match io::stdin().read(buffer) {
            Ok(length) => return Ok(&buffer[..length]),
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) => bail!(External, "cannot read {NAME}: {cause}"),
        }
    }
}

pub fn create(format: Arc<dyn Format>, dead_letter_table: Option<String>) -> Result<Box<dyn Connector>> {
    if format.container().is_some() {
        bail!(Unsupported, "{NAME} can be read only in a format of text");
    }
    Ok(Box::new(Stdin { format, dead_letter_table }))
}

#[derive(Clone)]
struct Stdin {
    format: Arc<dyn Format>,
    dead_letter_table: Option<String>,
}

impl Connector for Stdin {
    fn dead_letter_table(&self) -> Option<&str> {
        self.dead_letter_table.as_deref()
    }

    fn source(&self, scan: &Scan) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(StdinSource(self.clone(), scan.clone())))
    }
}

struct StdinSource(Stdin, Scan);

impl Source for StdinSource {
    fn location(&self) -> String {
        NAME.into()
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn is_updating(&self) -> bool {
        self.0.format.is_updating()
    }

    fn start(&self, _start: &Start<'_>) -> Result<Positions> {
        check_piped().and_then(|()| claim()).map(|()| Positions::new())
    }

    fn reader(&self, context: ReaderContext<'_>) -> Result<Box<dyn SourceReader>> {
        let feed = (context.subtask == 0).then(|| Feed::start(read));
        Ok(Box::new(Reader {
            unreported: feed.as_ref().map(|_| SourceEvent::Added(0, NAME.into())),
            is_finished: feed.is_none(),
            feed,
            decoder: self.0.format.decoder(&self.1.columns, &[])?,
            state: FileState::default(),
            batch_rows: context.batch_rows,
            waker: context.waker,
            text: Vec::new(),
            taken: 0,
            lines_before: 0,
            wanted: 1,
            starts: Vec::new(),
            dead_letters: self.0.dead_letter_table.as_ref().map(|_| Vec::new()),
            is_paused: false,
        }))
    }
}

fn read(supply: &mut Supply<Vec<u8>>) -> Result<()> {
    let mut buffer = vec![0; READ_BYTES];
    SAMPLED.get().into_iter().try_for_each(|(text, _)| supply.send(text.clone()))?;
    while let more @ [_, ..] = read_some(&mut buffer)? {
        supply.send(more.to_vec())?;
    }
    Ok(())
}

struct Reader {
    /// Only one subtask has it, until the input ends.
    feed: Option<Feed<Vec<u8>>>,
    unreported: Option<SourceEvent>,
    is_finished: bool,
    decoder: Box<dyn Decoder>,
    state: FileState,
    batch_rows: usize,
    waker: Waker,
    /// Some of the input, how much of that has been decoded, and how many lines came before it.
    text: Vec<u8>,
    taken: usize,
    lines_before: usize,
    /// How many undecoded bytes are worth a try.
    wanted: usize,
    /// Where in the text each row's record starts.
    starts: Vec<usize>,
    /// Without them, a bad record is an error.
    dead_letters: Option<Vec<DeadLetter>>,
    is_paused: bool,
}

impl Reader {
    fn can_decode(&self) -> bool {
        self.text.len() - self.taken >= if self.feed.is_some() { self.wanted } else { 1 }
    }

    fn decode_record(&mut self) -> Result<()> {
        let rest = &self.text[self.taken..];
        let length = match self.decoder.decode_next(rest, self.feed.is_none(), &mut self.state) {
            Ok(0) if rest.len() > LONGEST_RECORD || self.feed.is_none() => {
                let place = self.place(self.taken);
                bail!(
                    Data,
                    "{place}: the record has not ended after {} bytes; is a quote or bracket left open?",
                    rest.len()
                )
            }
            Ok(length) => length,
            Err(cause) => self.reject(cause)?,
        };
        let left = self.text.len() - self.taken;
        self.wanted = if length > 0 { 1 } else { left + if left > LONG_RECORD { left / 4 } else { 1 } };
        self.starts.resize(self.decoder.rows(), self.taken);
        self.taken += length;
        Ok(())
    }

    /// Makes a dead letter of the record that has failed, and returns its length.
    fn reject(&mut self, cause: Error) -> Result<usize> {
        let place = self.place(self.taken);
        let Some((letters, length)) = self.dead_letters.as_mut().zip(self.decoder.failed_length()) else {
            return Err(cause.at(place));
        };
        letters.push(DeadLetter::of_line(place, cause, &self.text[self.taken..][..length]));
        Ok(length)
    }

    fn lines_up_to(&self, at: usize) -> usize {
        self.lines_before + memchr::memchr_iter(b'\n', &self.text[..at]).count()
    }

    fn place(&self, at: usize) -> String {
        format!("{NAME}, line {}", self.lines_up_to(at) + 1)
    }
}

impl SourceReader for Reader {
    fn poll(&mut self) -> Result<SourceEvent> {
        if let Some(event) = self.unreported.take() {
            return Ok(event);
        }
        self.starts.clear();
        while !self.is_paused && !self.is_finished {
            while self.can_decode() && self.decoder.rows() < self.batch_rows {
                self.decode_record()?;
            }
            if self.decoder.rows() > 0 {
                self.unreported = (!self.can_decode()).then_some(SourceEvent::CaughtUp(0));
                return Ok(SourceEvent::Rows(0, self.decoder.finish()?));
            }
            if self.dead_letters.as_ref().is_some_and(|letters| !letters.is_empty()) {
                // They are handed over before more are read.
                self.waker.wake_by_ref();
                break;
            }
            let Some(feed) = &mut self.feed else {
                self.is_finished = true;
                return self
                    .decoder
                    .end_file(&self.state)
                    .map(|()| SourceEvent::Finished(0))
                    .map_err(|error| error.at(NAME));
            };
            match feed.poll(&self.waker)? {
                Poll::Ready(Some(more)) => {
                    self.lines_before = self.lines_up_to(self.taken);
                    self.text.drain(..std::mem::take(&mut self.taken));
                    self.text.extend(more);
                }
                Poll::Ready(None) => self.feed = None,
                Poll::Pending => break,
            }
        }
        Ok(if self.is_finished { SourceEvent::End } else { SourceEvent::Pending })
    }

    fn locate(&self, row: usize) -> String {
        self.place(self.starts[row])
    }

    fn dead_letters(&mut self) -> Vec<DeadLetter> {
        self.dead_letters.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn set_paused(&mut self, _split: usize, paused: bool) {
        self.is_paused = paused;
    }

    /// What a pipe has given cannot be read again.
    fn positions(&self) -> Positions {
        Positions::new()
    }

    fn ignored(&self) -> Ignored {
        self.decoder.ignored()
    }
}
