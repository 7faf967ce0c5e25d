//! Infers CSV's delimiter, header and columns.

use std::collections::BTreeMap;

use super::record::{Broken, Record, Syntax};
use super::{Csv, column_names};
use crate::error::{Result, bail};
use crate::format::infer::{Guess, Inferred, SampledFile, Sampler, strictness, take_records};
use crate::format::{BYTE_ORDER_MARK, Spec, excerpt, line_length};

/// Those that are less likely to be there by chance come last, and win a tie.
const DELIMITERS: [(u8, &str); 4] = [(b',', ","), (b'|', "|"), (b';', ";"), (b'\t', "\\t")];
/// How many records show the delimiter and the usual number of fields.
const OPENING_RECORDS: usize = 100;

struct CsvSampler {
    csv: Csv,
    knows_delimiter: bool,
    files: Vec<Observed>,
    messages: Vec<Guess>,
    options: Vec<(String, String)>,
}

/// A file's first row, and the types of the rows below it.
#[derive(Default)]
struct Observed {
    first: Vec<String>,
    first_types: Vec<Guess>,
    rest: Vec<Guess>,
}

pub(in crate::format) fn sampler(spec: &Spec<'_>) -> Result<Box<dyn Sampler>> {
    Ok(Box::new(CsvSampler {
        csv: Csv::new(spec)?,
        knows_delimiter: spec.options.text(&spec.key("field-delimiter")).is_some(),
        files: Vec::new(),
        messages: Vec::new(),
        options: strictness(spec),
    }))
}

/// Like [`Record::split`], but what is no row is passed over, and comes with `false`. The length is 0 if it may go on.
fn next_row(record: &mut Record, text: &[u8], reaches_end: bool, syntax: &Syntax) -> (usize, bool) {
    match text {
        [0xEF, 0xBB, 0xBF, ..] => (BYTE_ORDER_MARK.len(), false),
        [b'#', ..] if syntax.comments => (line_length(text, reaches_end), false),
        _ => match record.split(text, reaches_end, syntax) {
            Ok(length) => (length, record.len() > 1 || !text[..length].trim_ascii().is_empty()),
            Err(Broken::Incomplete) => (0, false),
            Err(Broken::Malformed(_)) => (line_length(text, reaches_end), false),
        },
    }
}

/// The first rows, each with its offset.
fn opening(whole: &[u8], reaches_end: bool, syntax: &Syntax) -> Vec<(usize, Vec<String>)> {
    let (mut record, mut rows, mut at) = (Record::default(), Vec::new(), 0);
    while at < whole.len() && rows.len() < OPENING_RECORDS {
        let (length @ 1.., is_row) = next_row(&mut record, &whole[at..], reaches_end, syntax) else { break };
        rows.extend(is_row.then(|| (at, record.strings(&whole[at..]))));
        at += length;
    }
    rows
}

/// How many rows have the commonest number of fields above one, and that number.
fn usual_width(rows: &[(usize, Vec<String>)]) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    rows.iter().filter(|(_, row)| row.len() > 1).for_each(|(_, row)| *counts.entry(row.len()).or_insert(0) += 1);
    counts.into_iter().map(|(width, count)| (count, width)).max()
}

fn widen(types: &mut Vec<Guess>, row: impl IntoIterator<Item = Guess>) {
    for (position, value) in row.into_iter().enumerate() {
        types.resize(types.len().max(position + 1), Guess::Nothing);
        types[position].add(value);
    }
}

impl CsvSampler {
    fn settle_delimiter(&mut self, text: &[u8], reaches_end: bool) {
        let syntax = self.csv.syntax;
        let agreeing = |&(delimiter, _): &(u8, &str)| {
            let rows = opening(text, reaches_end, &Syntax { delimiter, ..syntax });
            usual_width(&rows).map_or(0, |(count, _)| if count * 2 > rows.len() { count } else { 0 })
        };
        if !std::mem::replace(&mut self.knows_delimiter, true)
            && let Some((delimiter, name)) =
                DELIMITERS.into_iter().max_by_key(agreeing).filter(|best| agreeing(best) > 0)
            && delimiter != syntax.delimiter
        {
            self.csv.syntax.delimiter = delimiter;
            self.options.push((format!("{}field-delimiter", self.csv.prefix), name.to_owned()));
        }
    }

    /// Refuses a file that would give nonsense for names.
    fn check_opening(&self, text: &[u8], reaches_end: bool) -> Result<()> {
        let rows = opening(text, reaches_end, &self.csv.syntax);
        let first = &text[..rows.get(1).map_or(line_length(text, true), |(end, _)| *end)];
        if first.contains(&0) || str::from_utf8(first).is_err() {
            bail!(Data, "the text is not UTF-8: {}", excerpt(first.trim_ascii()))
        }
        let Some((_, width)) = usual_width(&rows).filter(|(count, _)| count * 2 > rows.len()) else { return Ok(()) };
        let filled = |row: &[String]| row.iter().filter(|field| !field.is_empty()).count();
        let titles = rows.iter().take_while(|(_, row)| filled(row) <= 1 && (row.len() == 1 || width > 2)).count();
        let is_header = |row: &[String]| row.iter().all(|title| Guess::of_text(title.as_bytes()) == Guess::Text);
        match rows.get(titles) {
            Some((offset, row))
                if titles > 0 && (rows[0].1.len() == 1 || (self.csv.header.is_none() && is_header(row))) =>
            {
                let lines = self.csv.skip_lines + memchr::memchr_iter(b'\n', &text[..*offset]).count() as u64;
                let (line, prefix) = (excerpt(first.trim_ascii()), &self.csv.prefix);
                bail!(Data, "'{line}' looks like a title; to pass over it, set '{prefix}skip-lines' to '{lines}'")
            }
            _ => Ok(()),
        }
    }

    fn types_of(&self, record: &Record, text: &[u8]) -> Vec<Guess> {
        let guess = |index| match &self.csv.null_literal {
            Some(literal) if record.is_bare(text, index, literal.as_bytes(), &self.csv.syntax) => Guess::Nothing,
            _ => Guess::of_text(record.field(text, index)),
        };
        (0..record.len()).map(guess).collect()
    }

    /// Text above numbers or times is a header, and a number or time in the first row is data.
    fn has_header(&self, Observed { first, first_types, rest }: &Observed) -> Result<bool> {
        let option = format!("'{}header'", self.csv.prefix);
        let has_title = first_types.iter().zip(rest).any(|(top, below)| *top == Guess::Text && below.is_typed());
        match (has_title, first_types.iter().any(Guess::is_typed)) {
            (true, true) => bail!(
                Data,
                "the first row may be a header or data: {}; set {option} to 'true' or 'false'",
                excerpt(first.join(", ").as_bytes())
            ),
            (false, false) => {
                tracing::info!("the first row is taken for a header; if it is data, set {option} to 'false'");
                Ok(true)
            }
            _ => Ok(has_title),
        }
    }
}

impl Sampler for CsvSampler {
    fn file(&mut self, file: &dyn SampledFile, rows: usize) -> Result<usize> {
        let (mut record, mut observed) = (Record::default(), Observed::default());
        let (mut lines_to_skip, mut is_start, mut taken) = (self.csv.skip_lines, true, 0);
        take_records(file.text()?, |text, reaches_end| {
            if lines_to_skip > 0 {
                let length = line_length(text, reaches_end);
                lines_to_skip -= u64::from(length > 0);
                return Ok(Some(length));
            }
            if std::mem::take(&mut is_start) {
                self.settle_delimiter(text, reaches_end);
                self.check_opening(text, reaches_end)?;
            }
            let (length, is_row) = next_row(&mut record, text, reaches_end, &self.csv.syntax);
            if is_row && observed.first.is_empty() {
                (observed.first, observed.first_types) = (record.strings(text), self.types_of(&record, text));
            } else if is_row {
                widen(&mut observed.rest, self.types_of(&record, text));
                taken += 1;
            }
            Ok((taken < rows).then_some(length))
        })?;
        self.files.extend((!observed.first.is_empty()).then_some(observed));
        Ok(taken)
    }

    fn message(&mut self, mut message: &[u8]) -> Result<()> {
        self.settle_delimiter(message, true);
        let mut record = Record::default();
        while !message.is_empty() {
            let (length, is_row) = next_row(&mut record, message, true, &self.csv.syntax);
            let types = if is_row { self.types_of(&record, message) } else { Vec::new() };
            widen(&mut self.messages, types);
            message = &message[length..];
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Inferred> {
        let mut types = std::mem::take(&mut self.messages);
        let mut names = column_names(&vec![String::new(); types.len()]);
        if let Some(model) = self.files.iter().find(|file| !file.rest.is_empty()).or(self.files.first()) {
            let has_header = self.csv.header.map_or_else(|| self.has_header(model), Ok)?;
            self.options.push((format!("{}header", self.csv.prefix), has_header.to_string()));
            let mut titles = if has_header { model.first.clone() } else { vec![String::new(); model.first.len()] };
            // A delimiter may end each line.
            let is_unused = |at: usize| model.rest.get(at).is_none_or(|values| *values == Guess::Nothing);
            while has_header && titles.len() > 1 && titles[titles.len() - 1].is_empty() && is_unused(titles.len() - 1) {
                titles.pop();
            }
            names = column_names(&titles);
            for file in &self.files {
                let own = if has_header { column_names(&file.first) } else { names.clone() };
                let values = |name| file.rest.get(own.iter().position(|title| title == name)?).cloned();
                widen(&mut types, names.iter().map(|name| values(name).unwrap_or_default()));
                widen(&mut types, file.first_types.iter().filter(|_| !has_header).cloned());
            }
        }
        let columns = names.iter().zip(&types).map(|(name, values)| values.column(name));
        Ok(Inferred { columns: columns.collect(), options: self.options })
    }
}
