//! Shows an error, with the SQL in which it lies.

use std::fmt::{self, Display};

use super::screen;
use super::terminal::{self, Stream};
use super::text::{Style, cut, printable, width};
use crate::error::{Error, Place};
use crate::secret::holds_secret;

/// Of a line that is too long, this many characters are shown before the place.
const LEAD: usize = 24;

pub struct Failure {
    error: Error,
    task: Option<String>,
    file: Option<String>,
    /// The line in which the error lies, unless that may hold a secret.
    line: Option<String>,
}

/// A place means nothing without the text that it is in.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error: error.unplaced(), task: None, file: None, line: None }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.task.iter().try_for_each(|task| write!(f, "{task}: "))?;
        match &self.file {
            Some(file) if self.error.place().is_some() => write!(f, "{file}, {}", self.error),
            _ => write!(f, "{}", self.error),
        }
    }
}

impl Failure {
    pub fn within(error: Error, sql: &str) -> Self {
        let line = error.place().and_then(|place| harmless_line(sql.trim_start_matches('\u{feff}'), place.line));
        Self { error, task: None, file: None, line }
    }

    /// Names the file that the SQL came from, unless one within it has been named.
    pub fn in_file(self, file: impl Display) -> Self {
        Self { file: self.file.or_else(|| Some(file.to_string())), ..self }
    }

    /// Says what the error is part of, such as a test.
    pub fn during(self, task: impl Display) -> Self {
        Self { task: Some(task.to_string()), ..self }
    }

    pub fn unless_closed(self) -> Result<(), Self> {
        screen::unless_closed(self.error).map_err(|error| Self { error, ..self })
    }

    /// Only a person at a terminal gets more than the log line.
    pub fn report(&self, is_for_people: bool) {
        tracing::error!("{self}");
        if let Some((line, place)) = self.line.as_ref().zip(self.error.place())
            && is_for_people
            && Stream::Err.is_terminal()
        {
            _ = screen::write_styled(Stream::Err, &excerpt(line, place, terminal::size().columns));
        }
    }
}

fn harmless_line(sql: &str, number: usize) -> Option<String> {
    let lines: Vec<_> = sql.lines().take(number).collect();
    let line = lines.get(number.checked_sub(1)?)?;
    // A secret may go on for lines after its key.
    let earlier = lines.iter().rev().skip(1).take_while(|line| !line.trim_end().ends_with(';'));
    (!earlier.chain([line]).any(|line| holds_secret(line))).then(|| line.replace('\t', " "))
}

fn excerpt(line: &str, place: Place, room: usize) -> String {
    let characters =
        |from: usize, count| printable(&line.chars().skip(from).take(count).collect::<String>()).into_owned();
    let (gutter, start) = (format!("  {} │ ", place.line), place.column.saturating_sub(1));
    let room = room.saturating_sub(width(&gutter));
    let (mut before, culprit) = (characters(0, start), characters(start, place.length));
    if start > LEAD && width(&before) + width(&culprit) + LEAD > room && width(line) > room {
        before = format!("…{}", characters(start - LEAD, LEAD));
    }
    let culprit = cut(&culprit, room.saturating_sub(width(&before)));
    let after = characters(start + place.length, room);
    format!(
        "{}{before}{}{}\n{}{}\n",
        Style::Dim.paint(&gutter),
        Style::Red.paint(&culprit),
        cut(&after, room.saturating_sub(width(&before) + width(&culprit))),
        " ".repeat(width(&gutter) + width(&before)),
        Style::Red.paint(&"^".repeat(width(&culprit).max(1))),
    )
}
