//! Converts one field of [many CSV records](super::lines), for as long as its values are plain.

use std::ops::Range;

use super::Csv;
use super::lines::{Lines, field_at};
use crate::data::text::simd::Simd;
use crate::format::bulk::{PlainNumber, Stage};
use crate::format::column::{Column, Kind};

/// One field of the records that have been found.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub csv: &'a Csv,
    pub lines: &'a Lines,
    pub text: &'a [u8],
    pub field: usize,
}

impl Fields<'_> {
    /// Stages the values of some records, and returns the first record whose value is not plain, or their end.
    pub fn stage(
        self,
        simd: impl Simd,
        column: &mut Column,
        kind: Kind,
        records: Range<usize>,
        stage: &mut Stage,
    ) -> usize {
        let text = self.text;
        match kind {
            Kind::Integer { max } => self.stage_with(
                simd,
                records,
                stage,
                true,
                #[inline(always)]
                move |part| {
                    let number = PlainNumber::whole(simd, &text[part.start..])?;
                    number.up_to(max).filter(|_| number.length == part.len())
                },
            ),
            Kind::Fraction => self.stage_with(
                simd,
                records,
                stage,
                true,
                #[inline(always)]
                move |part| {
                    let number = PlainNumber::with_fraction(simd, &text[part.start..])?;
                    column.fraction(number).filter(|_| number.length == part.len())
                },
            ),
            Kind::Timestamp => self.stage_with(
                simd,
                records,
                stage,
                true,
                #[inline(always)]
                move |part| column.timestamp(&text[part]),
            ),
            Kind::Text => {
                let quote = self.csv.syntax.quote.filter(|_| self.lines.has_doubled_quotes);
                self.stage_with(
                    simd,
                    records,
                    stage,
                    self.csv.empty_is_null,
                    #[inline(always)]
                    move |part| {
                        let has_quote = quote.is_some_and(|quote| text[part.clone()].contains(&quote));
                        (!has_quote).then(|| Stage::string(part))
                    },
                )
            }
            Kind::Other => records.start,
        }
    }

    /// `convert` is given where a value is, without its quotes.
    #[inline(always)]
    fn stage_with(
        self,
        simd: impl Simd,
        records: Range<usize>,
        stage: &mut Stage,
        empty_is_null: bool,
        mut convert: impl FnMut(Range<usize>) -> Option<i64>,
    ) -> usize {
        let Self { csv, lines, text, field } = self;
        let (quote, null_literal) = (csv.syntax.quote, csv.null_literal.as_deref().map(str::as_bytes));
        let (ends, width) = (&*lines.field_ends, lines.width);
        let (may_be_quoted, may_have_return) = (lines.has_quotes_or_returns, lines.may_have_return(field));
        simd.run(
            #[inline(always)]
            move || {
                // The compiler makes two loops of this, and that for bare values looks for no quote or NULL literal.
                // The closure passes through `identity` because only an argument can have an attribute.
                let mut stage_all = std::convert::identity(
                    #[inline(always)]
                    |is_bare: bool| {
                        for record in records.clone() {
                            let mut part = field_at(ends, record * width + field);
                            if !is_bare {
                                part.end -= usize::from(may_have_return && text[part.end - 1] == b'\r');
                                if null_literal.is_some_and(|literal| {
                                    literal == &text[part.clone()] && Some(text[part.start]) != quote
                                }) {
                                    continue;
                                }
                                let quotes = usize::from(Some(text[part.start]) == quote);
                                part = part.start + quotes..part.end - quotes;
                            }
                            if empty_is_null && part.is_empty() {
                                continue;
                            }
                            let Some(value) = convert(part) else { return record };
                            stage.set(record as u8, value);
                        }
                        records.end
                    },
                );
                if may_be_quoted || null_literal.is_some() { stage_all(false) } else { stage_all(true) }
            },
        )
    }
}
