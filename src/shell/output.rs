//! Prints results as they come.

use std::io::{ErrorKind, Write};

use futures::TryStreamExt;
use unicode_width::UnicodeWidthStr;

use crate::data::Batch;
use crate::data::text::{TextWriter, cast_to_text};
use crate::error::{Result, bail};
use crate::session::Rows;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    #[default]
    Table,
    /// Each change's kind and values, between tabs
    Tsv,
}

#[derive(PartialEq, Eq)]
pub enum Printed {
    All,
    /// Whatever read standard output has gone.
    UntilClosed,
}

pub async fn print(mut rows: Rows, format: Format) -> Result<Printed> {
    let names: Vec<_> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
    let (mut table, mut text) = (Table::new(&rows), Vec::new());
    if let Format::Tsv = format {
        text.extend(b"op");
        names.iter().for_each(|name| tsv_field(name.as_bytes(), &mut text));
        text.push(b'\n');
    }
    let mut has_ended = false;
    loop {
        match std::io::stdout().write_all(&text) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => return Ok(Printed::UntilClosed),
            Err(cause) => bail!(External, "cannot write to standard output: {cause}"),
            Ok(()) if has_ended => return Ok(Printed::All),
            Ok(()) => text.clear(),
        }
        // With batches always at hand, a signal would never be looked at.
        tokio::task::yield_now().await;
        let batch = rows.try_next().await?;
        has_ended = batch.is_none();
        match (format, batch) {
            (Format::Tsv, Some(batch)) => tsv_rows(&batch, &rows, &mut text)?,
            (Format::Tsv, None) => {}
            (Format::Table, batch) => {
                table.write(batch.map_or(Ok(Vec::new()), |batch| cells(&batch, &rows))?, &mut text)
            }
        }
    }
}

fn tsv_rows(batch: &Batch, rows: &Rows, out: &mut Vec<u8>) -> Result<()> {
    let writers =
        batch.columns().iter().map(|column| TextWriter::new(column, rows.zone())).collect::<Result<Vec<_>>>()?;
    let mut value = Vec::new();
    for row in 0..batch.num_rows() {
        out.extend(batch.kind(row).symbol().as_bytes());
        for writer in &writers {
            if writer.is_null(row) {
                out.extend(b"\t\\N");
            } else {
                value.clear();
                writer.write(row, &mut value);
                tsv_field(&value, out);
            }
        }
        out.push(b'\n');
    }
    Ok(())
}

fn tsv_field(value: &[u8], out: &mut Vec<u8>) {
    out.push(b'\t');
    for &byte in value {
        match byte {
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\\' => out.extend(b"\\\\"),
            other => out.push(other),
        }
    }
}

fn cells(batch: &Batch, rows: &Rows) -> Result<Vec<Vec<String>>> {
    let columns = batch.columns().iter().map(|column| cast_to_text(column, rows.zone())).collect::<Result<Vec<_>>>()?;
    let mut lines: Vec<_> = (0..batch.num_rows())
        .map(|row| Vec::from_iter(rows.is_updating().then(|| batch.kind(row).to_string())))
        .collect();
    for column in &columns {
        lines.iter_mut().zip(column).for_each(|(line, value)| line.push(printable(value.unwrap_or("NULL"))));
    }
    Ok(lines)
}

/// Control characters in data must not reach the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// Its columns are as wide as the values so far, and no value is cut.
struct Table {
    /// Until the first rows come.
    header: Option<Vec<String>>,
    widths: Vec<usize>,
    is_number: Vec<bool>,
}

impl Table {
    fn new(rows: &Rows) -> Self {
        let columns =
            rows.schema().fields().iter().map(|field| (printable(field.name()), field.data_type().is_numeric()));
        let (header, is_number): (Vec<_>, _) =
            rows.is_updating().then(|| ("op".to_owned(), false)).into_iter().chain(columns).unzip();
        Self { widths: header.iter().map(|name| name.width()).collect(), header: Some(header), is_number }
    }

    fn write(&mut self, lines: Vec<Vec<String>>, out: &mut Vec<u8>) {
        for line in &lines {
            self.widths.iter_mut().zip(line).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        if let Some(header) = self.header.take() {
            self.write_line(&header, out);
            self.write_line(&self.widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>(), out);
        }
        lines.iter().for_each(|line| self.write_line(line, out));
    }

    fn write_line(&self, cells: &[String], out: &mut Vec<u8>) {
        let mut gap = 0;
        for ((cell, width), &is_number) in cells.iter().zip(&self.widths).zip(&self.is_number) {
            let padding = width - cell.width();
            out.extend(std::iter::repeat_n(b' ', gap + if is_number { padding } else { 0 }));
            out.extend(cell.as_bytes());
            gap = 2 + if is_number { 0 } else { padding };
        }
        out.push(b'\n');
    }
}
