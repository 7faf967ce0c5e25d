//! Fits a table's columns to the terminal, and draws its lines.

use std::borrow::Cow;
use std::sync::LazyLock;

use arrow::datatypes::DataType;

use super::Shape;
use super::cells::{Cell, Cells};
use crate::data::types;
use crate::shell::text::{Style, cut, printable, shortened, width};

/// A column is left out rather than squeezed below this.
const NARROWEST: usize = 10;
/// A longer name of a type does not widen its column.
const WIDEST_TYPE: usize = 14;
/// What a column takes besides its text: a bar and two spaces.
const FRAME: usize = 3;

const TOP: [&str; 3] = ["┌", "┬", "┐"];
const MIDDLE: [&str; 3] = ["├", "┼", "┤"];
pub const BOTTOM: [&str; 3] = ["└", "┴", "┘"];

struct Column {
    name: String,
    type_name: String,
    is_number: bool,
    /// The start of a number or a time would mislead.
    can_be_cut: bool,
    /// That of the values so far.
    width: usize,
}

impl Column {
    fn natural(&self) -> usize {
        self.width.max(width(&self.name)).max(width(&self.type_name).min(WIDEST_TYPE))
    }

    fn least(&self) -> usize {
        self.natural().min(if self.can_be_cut { NARROWEST } else { self.width.max(NARROWEST) })
    }
}

pub struct Grid {
    columns: Vec<Column>,
    has_op: bool,
    is_query: bool,
    /// Those of the columns that are shown, which are the first ones.
    widths: Vec<usize>,
    /// Whether a value has been cut.
    pub has_cut: bool,
}

impl Grid {
    pub fn new(shape: &Shape) -> Self {
        let columns = shape.schema.fields().iter().enumerate().map(|(at, field)| {
            let data_type = field.data_type();
            let shows_type = shape.is_query && !(shape.has_op && at == 0);
            Column {
                name: printable(field.name()).into_owned(),
                type_name: if shows_type { printable(&types::name(data_type)).into_owned() } else { String::new() },
                is_number: data_type.is_numeric(),
                can_be_cut: data_type.is_nested() || matches!(data_type, DataType::Utf8 | DataType::Binary),
                width: 0,
            }
        });
        let (columns, widths) = (columns.collect(), Vec::new());
        Self { columns, has_op: shape.has_op, is_query: shape.is_query, widths, has_cut: false }
    }

    /// Lays the columns out for these rows and all earlier ones, and returns whether the layout has changed.
    pub fn fit(&mut self, cells: &Cells, room: usize) -> bool {
        for (column, &needed) in self.columns.iter_mut().zip(cells.widths()) {
            // A column that has had to grow gets room to spare, so that it seldom has to again.
            let spare = if column.width > 0 && needed > column.natural() { needed / 4 } else { 0 };
            column.width = column.width.max(needed + spare);
        }
        let widths = self.layout(room);
        std::mem::replace(&mut self.widths, widths) != self.widths
    }

    fn layout(&self, room: usize) -> Vec<usize> {
        let frame = |shown: usize| 1 + shown * FRAME + if shown < self.columns.len() { FRAME + 1 } else { 0 };
        let fits =
            |shown: &usize| frame(*shown) + self.columns[..*shown].iter().map(Column::least).sum::<usize>() <= room;
        let Some(shown) = (1..=self.columns.len().min(room)).rev().find(fits) else {
            return self.columns.iter().take(1).map(|_| room.saturating_sub(frame(1)).max(1)).collect();
        };
        let mut widths: Vec<_> = self.columns[..shown].iter().map(Column::least).collect();
        for _ in frame(shown) + widths.iter().sum::<usize>()..room {
            let narrowest =
                (0..shown).filter(|&at| widths[at] < self.columns[at].natural()).min_by_key(|&at| widths[at]);
            let Some(at) = narrowest else { break };
            widths[at] += 1;
        }
        widths
    }

    /// How many columns are shown, and how many there are.
    pub fn shown(&self) -> (usize, usize) {
        (self.widths.len(), self.columns.len())
    }

    fn hides_columns(&self) -> bool {
        self.widths.len() < self.columns.len()
    }

    pub fn rule(&self, [left, cross, right]: [&str; 3], room: usize) -> String {
        let widths = self.widths.iter().copied().chain(self.hides_columns().then_some(1));
        let stretches: Vec<_> = widths.map(|width| "─".repeat(width + 2)).collect();
        Style::Dim.paint(&cut(&format!("{left}{}{right}", stretches.join(cross)), room)).into_owned()
    }

    pub fn header(&self, room: usize) -> Vec<String> {
        let titles = |title: fn(&Column) -> &str, style| {
            let mut line = String::new();
            let titles = self.columns.iter().map(|column| (title(column), width(title(column)), Some(style)));
            self.write_line(titles, &mut line);
            line
        };
        let (names, types) =
            (titles(|column| &column.name, Style::Bold), titles(|column| &column.type_name, Style::Dim));
        let lines =
            [Some(self.rule(TOP, room)), Some(names), self.is_query.then_some(types), Some(self.rule(MIDDLE, room))];
        lines.into_iter().flatten().collect()
    }

    /// Appends a line for each row.
    pub fn write_rows<'a>(&mut self, cells: &'a Cells, out: &mut String) {
        self.has_cut |= cells.widths().iter().zip(&self.widths).any(|(needed, width)| needed > width);
        let style = |at: usize, cell: Cell<'_>| match cell.text {
            _ if cell.is_null => Some(Style::Dim),
            kind if self.has_op && at == 0 => Some(if kind.starts_with('+') { Style::Green } else { Style::Red }),
            _ => None,
        };
        // In a listing, NULL only says that there is nothing to tell.
        let shown = |(at, cell): (usize, Cell<'a>)| {
            if cell.is_null && !self.is_query { ("", 0, None) } else { (cell.text, cell.width, style(at, cell)) }
        };
        for row in cells.rows() {
            self.write_line(row.enumerate().map(shown), out);
            out.push('\n');
        }
    }

    fn write_line<'a>(&self, cells: impl Iterator<Item = (&'a str, usize, Option<Style>)>, out: &mut String) {
        static BAR: LazyLock<Cow<'static, str>> = LazyLock::new(|| Style::Dim.paint("│"));
        let bar: &str = &BAR;
        *out += bar;
        for (((text, needed, style), &room), column) in cells.zip(&self.widths).zip(&self.columns) {
            let [text, mark] = if needed > room { shortened(text, room) } else { [text, ""] };
            let padding = room.saturating_sub(if needed > room { width(text) + width(mark) } else { needed });
            let (before, after) = if column.is_number { (padding, 0) } else { (0, padding) };
            write_spaces(before + 1, out);
            match style {
                Some(style) => *out += &style.paint(&[text, mark].concat()),
                None => out.extend([text, mark]),
            }
            write_spaces(after + 1, out);
            *out += bar;
        }
        if self.hides_columns() {
            *out += &Style::Dim.paint(" … │");
        }
    }
}

fn write_spaces(count: usize, out: &mut String) {
    const SPACES: &str = "                ";
    let end = out.len() + count;
    // Copies of a fixed length need no call.
    while out.len() < end {
        *out += SPACES;
    }
    out.truncate(end);
}
