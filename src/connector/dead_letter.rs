//! Records that cannot be read, on their way to another table.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::datatypes::{DataType, SchemaRef};

use crate::data::{Batch, types};
use crate::error::{Error, Result};

#[derive(Debug)]
pub struct DeadLetter {
    /// A file and line, or a partition and offset.
    pub place: String,
    pub cause: Error,
    pub record: Option<Vec<u8>>,
    /// A message's key.
    pub key: Option<Vec<u8>>,
}

impl DeadLetter {
    /// The option that names the table.
    pub const OPTION: &str = "scan.dead-letter-table";

    /// What is kept of a record of text.
    pub fn without_line_break(line: &[u8]) -> &[u8] {
        let ([record @ .., b'\r', b'\n'] | [record @ .., b'\n'] | record) = line;
        record
    }

    pub fn schema() -> SchemaRef {
        use DataType::{Binary, Utf8};
        types::schema([("place", Utf8), ("cause", Utf8), ("record", Binary), ("record_key", Binary)])
    }

    pub fn batch(letters: &[Self]) -> Result<Batch> {
        let columns: [ArrayRef; 4] = [
            Arc::new(StringArray::from_iter_values(letters.iter().map(|letter| &letter.place))),
            Arc::new(StringArray::from_iter_values(letters.iter().map(|letter| letter.cause.to_string()))),
            Arc::new(BinaryArray::from_iter(letters.iter().map(|letter| letter.record.as_ref()))),
            Arc::new(BinaryArray::from_iter(letters.iter().map(|letter| letter.key.as_ref()))),
        ];
        Batch::new(&Self::schema(), columns.into(), letters.len())
    }
}
