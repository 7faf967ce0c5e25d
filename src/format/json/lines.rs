//! Reads many lines of JSON at once, a key at a time. [`bulk`](crate::format::bulk) says why.
//!
//! Each line has a place, which starts at its `{`. For each member of the object's layout, the lines that have its lead
//! at their place read the value and move on. The others stay, as they may just lack that key. At the end each must be
//! at a `}`. The objects in a ROW column are read in the same way, by the lines that have one.
//!
//! A place only moves over a lead that jiter has parsed, or over a value that has been checked. Only the first lead
//! starts with `{`, and the others start with a comma. So a line that gets to its end is one valid object. A layout has
//! each field once, so that each column is filled in the order of the lines.

use smallvec::SmallVec;

use super::object::{Member, ObjectReader, Target};
use super::plain;
use super::value::{Context, Shape, skip_space, skip_value};
use crate::data::text::simd::Simd;
use crate::format::bulk::{MOST_LINES, Stage};
use crate::format::column::{Column, Kind};

/// The numbers of some of a pass's lines, in order.
type Selection = SmallVec<[u8; MOST_LINES]>;

/// A plain value is looked for in this many bytes, which need no further checks of bounds.
const WINDOW: usize = 128;

struct Pass<'a, S> {
    simd: S,
    text: &'a [u8],
    places: [u32; MOST_LINES],
    /// The row of the first line.
    first_row: usize,
    /// The number of the first line that has been given up. The later ones are given up with it.
    good_lines: usize,
}

/// Sets a row for each line, whose line breaks are at `breaks`, and returns how many of the first lines are good.
/// The columns may hold parts of the others.
pub fn read(
    simd: impl Simd,
    text: &[u8],
    breaks: &[u32],
    reader: &mut ObjectReader,
    columns: &mut [Column],
    first_row: usize,
    cx: &mut Context,
) -> usize {
    let mut pass = Pass { simd, text, places: [0; MOST_LINES], first_row, good_lines: 0 };
    for (start, previous_break) in pass.places[1..].iter_mut().zip(breaks) {
        *start = previous_break + 1;
    }
    let is_object = |&&start: &&u32| text[start as usize] == b'{';
    pass.good_lines = pass.places[..breaks.len()].iter().take_while(is_object).count();
    let all = Selection::from_iter((0..breaks.len()).map(|line| line as u8));
    pass.read_objects(reader, columns, &all, cx);
    let is_at_end = |&(&place, &end): &(&u32, &u32)| {
        place == end || text.get(place as usize..end as usize).is_some_and(|rest| skip_space(rest).is_empty())
    };
    pass.places.iter().zip(&breaks[..pass.good_lines]).take_while(is_at_end).count()
}

impl<'a, S: Simd> Pass<'a, S> {
    /// Moves some lines from an object's `{` to the place after its `}`.
    fn read_objects(&mut self, reader: &mut ObjectReader, columns: &mut [Column], lines: &[u8], cx: &mut Context) {
        if lines.is_empty() {
            return;
        }
        let (layout, shapes, unread_rows) = reader.layout();
        for member in layout {
            match member.target {
                Target::Field(field) | Target::OtherCase(field) => {
                    self.read_field(member, &mut shapes[field], &mut columns[field], lines, cx);
                }
                Target::UnreadRow(row) => {
                    let objects = self.find_objects(member, lines);
                    self.read_objects(&mut unread_rows[row], &mut [], &objects, cx);
                }
                Target::Unread => self.skip_values(member, lines),
            }
        }
        let text = self.text;
        for line in self.good(lines).iter().map(|&line| usize::from(line)) {
            let place = self.places[line] as usize;
            self.places[line] = match text.get(place) {
                Some(b'}') => place as u32 + 1,
                _ if let [b'}', rest @ ..] = skip_space(&text[place..]) => (text.len() - rest.len()) as u32,
                _ => {
                    self.good_lines = line;
                    return;
                }
            };
        }
    }

    /// Reads a member into its column: runs of plain values in one loop, and each other value by itself.
    fn read_field(&mut self, member: &Member, shape: &mut Shape, column: &mut Column, lines: &[u8], cx: &mut Context) {
        let (simd, text, kind) = (self.simd, self.text, column.kind());
        let mut stage = Stage::new(self.first_row);
        if let Shape::Object(reader) = shape {
            let objects = self.find_objects(member, lines);
            objects.iter().for_each(|&line| stage.set(line, 0));
            column.append(&mut stage, self.good_lines, text);
            return self.read_objects(reader, column.fields(), &objects, cx);
        }
        let mut lines = self.good(lines);
        loop {
            let (staged, column) = (&mut stage, &mut *column);
            lines = match kind {
                Kind::Integer { max } => self.scan(
                    member,
                    lines,
                    #[inline(always)]
                    move |window, _, line| {
                        let (number, _) = plain::integer(simd, window)?;
                        staged.set(line, number.up_to(max)?);
                        Some(number.length)
                    },
                ),
                Kind::Fraction => self.scan(
                    member,
                    lines,
                    #[inline(always)]
                    |window, _, line| {
                        let (number, _) = plain::number(simd, window)?;
                        staged.set(line, column.fraction(number)?);
                        Some(number.length)
                    },
                ),
                Kind::Text => self.scan(
                    member,
                    lines,
                    #[inline(always)]
                    move |window, place, line| {
                        let length = string_length(simd, window, text, place)?;
                        staged.set(line, Stage::string(place + 1..place + length - 1));
                        Some(length)
                    },
                ),
                Kind::Timestamp => self.scan(
                    member,
                    lines,
                    #[inline(always)]
                    |window, _, line| {
                        let (string, _) = plain::wide_string(simd, window)?;
                        staged.set(line, column.timestamp(string)?);
                        Some(string.len() + 2)
                    },
                ),
                Kind::Other => lines,
            };
            let Some(&line) = lines.first() else { break };
            if !matches!(kind, Kind::Other) {
                column.append(&mut stage, line.into(), text);
            }
            let row = self.first_row + usize::from(line);
            lines = self.step(member, lines, |value| shape.read(value, column, row, cx).ok());
        }
        if !matches!(kind, Kind::Other) {
            column.append(&mut stage, self.good_lines, text);
        }
    }

    fn skip_values(&mut self, member: &Member, lines: &[u8]) {
        let (simd, text, mut lines) = (self.simd, self.text, self.good(lines));
        while !lines.is_empty() {
            lines = self.scan(
                member,
                lines,
                #[inline(always)]
                move |window, place, _| match window {
                    [b'"', ..] => string_length(simd, window, text, place),
                    _ if let Some((number, _)) = plain::number(simd, window) => Some(number.length),
                    [b't', b'r', b'u', b'e', ..] => Some(4),
                    [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
                    _ => None,
                },
            );
            lines = self.step(member, lines, |value| skip_value(value).ok());
        }
    }

    /// The lines in which a member is an object. Their places are left at its `{`.
    fn find_objects(&mut self, member: &Member, lines: &[u8]) -> Selection {
        let (mut objects, mut count, mut lines) = ([0; MOST_LINES], 0, self.good(lines));
        while !lines.is_empty() {
            let mut add = |value: &[u8], line| {
                value.starts_with(b"{").then(|| {
                    objects[count] = line;
                    count += 1;
                })
            };
            lines = self.scan(
                member,
                lines,
                #[inline(always)]
                |window, _, line| add(window, line).map(|()| 0),
            );
            lines = self.step(member, lines, |value| match add(value, lines[0]) {
                Some(()) => Some(value),
                None => value.strip_prefix(b"null"),
            });
        }
        Selection::from_buf_and_len(objects, count)
    }

    /// Those of some lines that have not been given up.
    fn good<'l>(&self, lines: &'l [u8]) -> &'l [u8] {
        &lines[..lines.iter().rposition(|&line| usize::from(line) < self.good_lines).map_or(0, |last| last + 1)]
    }

    /// Moves lines over a member for as long as its values are plain or `null`, and returns the lines that are left.
    ///
    /// This is the loop that takes the time. `read` is given the text from a value on, its place and its line, and
    /// returns the value's length if it is plain.
    #[inline(always)]
    fn scan<'l>(
        &mut self,
        member: &Member,
        lines: &'l [u8],
        mut read: impl FnMut(&'a [u8; WINDOW], usize, u8) -> Option<usize>,
    ) -> &'l [u8] {
        let Some((lead, lead_mask)) = member.lead.block() else { return lines };
        let (simd, text, places) = (self.simd, self.text, &mut self.places);
        let lead_length = member.lead.bytes().len();
        simd.run(
            #[inline(always)]
            move || {
                // With this bound, the compiler knows that the lead and the window lie within the block.
                let lead_length = lead_length.min(lead.len());
                for (done, &line) in lines.iter().enumerate() {
                    let place = places[usize::from(line)] as usize;
                    let Some(block) = text.get(place..place + lead.len() + WINDOW) else { return &lines[done..] };
                    let (Some(start), Some(window)) = (block.first_chunk(), block[lead_length..].first_chunk()) else {
                        return &lines[done..];
                    };
                    if !simd.same(start, &lead) & lead_mask != 0 {
                        continue;
                    }
                    let length = match read(window, place + lead_length, line) {
                        Some(length) => length,
                        None if window.starts_with(b"null") => 4,
                        None => return &lines[done..],
                    };
                    places[usize::from(line)] = (place + lead_length + length) as u32;
                }
                &[]
            },
        )
    }

    /// Moves the first of some lines over a member with any value, and returns the lines that are left. `read` returns
    /// the text after the value, or `None` to give the line up.
    fn step<'l>(
        &mut self,
        member: &Member,
        lines: &'l [u8],
        read: impl FnOnce(&'a [u8]) -> Option<&'a [u8]>,
    ) -> &'l [u8] {
        let [line, later @ ..] = lines else { return lines };
        let line = usize::from(*line);
        if let Some(value) = member.lead.strip(&self.text[self.places[line] as usize..]) {
            let Some(rest) = read(value) else {
                self.good_lines = line;
                return &[];
            };
            self.places[line] = (self.text.len() - rest.len()) as u32;
        }
        later
    }
}

/// The length of a plain string with its quotes. It starts the window, which is at `place` in the text.
#[inline(always)]
fn string_length(simd: impl Simd, window: &[u8; WINDOW], text: &[u8], place: usize) -> Option<usize> {
    let (string, _) = match plain::wide_string(simd, window) {
        Some(within_window) => within_window,
        None => plain::wide_string(simd, &text[place..])?,
    };
    Some(string.len() + 2)
}
