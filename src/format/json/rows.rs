//! The records of the `json` format: a row each, which may be in Kafka Connect's wrapper.

use arrow::datatypes::SchemaRef;

use super::Json;
use super::decoder::{Records, Table};
use super::value::{Context, Fault, Parsed};
use crate::data::Batch;
use crate::data::json::write_string;
use crate::error::Result;
use crate::format::conform::position;
use crate::format::connect::json::{Rewriter, Wrapper};
use crate::format::declared::{Required, null_key};
use crate::format::excerpt;

pub struct Rows {
    table: Table,
    required: Required,
    /// There is none if the table has the wrapper's own keys as columns.
    rewriter: Option<Rewriter>,
    /// The table's only column, which a payload that is no object is the value of.
    only_column: Option<(String, Rewriter)>,
}

impl Rows {
    pub fn new(json: &Json, read: &SchemaRef) -> Result<Self> {
        let declared = json.columns.fields();
        let unwraps = ["schema", "payload"].iter().all(|key| position(declared, key).is_none());
        let only_column = match &declared[..] {
            [only] => Some((only.name().clone(), Rewriter::of_type(only.data_type().clone(), None))),
            _ => None,
        };
        Ok(Self {
            table: json.table(read)?,
            required: Required::new(&json.required, read),
            rewriter: unwraps.then(|| Rewriter::new(read, None)),
            only_column,
        })
    }

    #[inline(never)]
    fn read_wrapped(&mut self, wrapper: &Wrapper<'_>, cx: &mut Context) -> Parsed<()> {
        let Wrapper { schema, payload, .. } = *wrapper;
        match (payload, &mut self.rewriter, &mut self.only_column) {
            (b"null", ..) => return Ok(()),
            ([b'{', ..], Some(rewriter), _) => {
                self.table.read(rewriter.rewrite(schema, payload)?.unwrap_or(payload), cx)?;
            }
            (_, _, Some((name, rewriter))) => {
                let mut row = vec![b'{'];
                write_string(name.as_bytes(), &mut row);
                row.push(b':');
                row.extend_from_slice(rewriter.rewrite(schema, payload)?.unwrap_or(payload));
                row.push(b'}');
                self.table.read(&row, cx)?;
            }
            _ => return Err(Fault::misfit(format!("the payload {} is not a JSON object", excerpt(payload)))),
        }
        self.check_key()
    }

    #[inline]
    fn check_key(&self) -> Parsed<()> {
        match self.required.first_null(&self.table.columns, self.table.rows - 1) {
            Some(column) => Err(null_key(column).into()),
            None => Ok(()),
        }
    }
}

impl Records for Rows {
    #[inline]
    fn read<'a>(&mut self, text: &'a [u8], cx: &mut Context) -> Parsed<&'a [u8]> {
        if self.rewriter.is_some()
            && let Some(wrapper) = Wrapper::parse(text)?
        {
            return self.read_wrapped(&wrapper, cx).map(|()| wrapper.rest);
        }
        let rest = self.table.read(text, cx)?;
        self.check_key().map(|()| rest)
    }

    fn table(&self) -> &Table {
        &self.table
    }

    fn plain_table(&mut self) -> Option<&mut Table> {
        let (layout, ..) = self.table.reader.layout();
        let may_be_wrapper = layout.first().is_some_and(|first| Wrapper::may_start(first.lead.bytes()));
        let is_plain = self.required.names().next().is_none() && !(may_be_wrapper && self.rewriter.is_some());
        is_plain.then_some(&mut self.table)
    }

    fn truncate(&mut self, rows: usize) {
        self.table.truncate(rows);
    }

    fn finish(&mut self) -> Result<Batch> {
        self.table.finish()
    }
}
