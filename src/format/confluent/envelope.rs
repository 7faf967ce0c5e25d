//! Finds the rows and the operation in a Debezium record, without decoding them.
//!
//! A connector must know at once how many rows a message has, and the Avro decoder shows values only by the batch.

use std::collections::HashMap;

use serde_json::Value;

use crate::data::RowKind;
use crate::error::{Result, bail, error};
use crate::format::avro::Shape;
use crate::format::excerpt;

/// One or two changes, each with the bytes of its row.
pub type Changes<'a> = [Option<(RowKind, &'a [u8])>; 2];

pub struct Envelope {
    /// The record's fields, up to the last that matters.
    fields: Vec<Shape>,
    /// The positions of `before`, `after` and `op`.
    places: [usize; 3],
    /// The schema of `before` and of `after`.
    pub row_schema: String,
}

impl Envelope {
    pub fn new(schema: &str) -> Result<Self> {
        let schema: Value = serde_json::from_str(schema).map_err(|cause| error!(Invalid, "it is not JSON: {cause}"))?;
        let declared = schema["fields"].as_array().map_or(&[][..], Vec::as_slice);
        let place = |name: &str| declared.iter().position(|field| field["name"] == name);
        let [Some(before), Some(after), Some(op)] = ["before", "after", "op"].map(place) else {
            bail!(Invalid, "it lacks Debezium's fields `before`, `after` and `op`");
        };
        let mut named = HashMap::new();
        let shapes = declared[..=before.max(after).max(op)].iter().map(|field| Shape::of(&field["type"], &mut named));
        let fields = shapes.collect::<Option<Vec<_>>>().ok_or_else(|| error!(Invalid, "it has an unknown type"))?;
        let first = &declared[before.min(after)]["type"];
        let branches = first.as_array().map_or(std::slice::from_ref(first), Vec::as_slice);
        let row = branches.iter().find(|branch| branch["type"] == "record");
        let Some(mut row) = row.filter(|_| fields[before].unless_null() == fields[after].unless_null()).cloned() else {
            bail!(Invalid, "its `before` and `after` are not records of one type");
        };
        if let (None, Some(namespace)) = (row.get("namespace"), schema.get("namespace")) {
            row["namespace"] = namespace.clone();
        }
        Ok(Self { fields, places: [before, after, op], row_schema: row.to_string() })
    }

    pub fn changes<'a>(&self, record: &'a [u8]) -> Result<Changes<'a>> {
        let [before, after, op] =
            self.split(record).ok_or_else(|| error!(Data, "the record does not fit its Avro schema"))?;
        let hint = "; in PostgreSQL, the table needs REPLICA IDENTITY FULL";
        let before = || before.ok_or_else(|| error!(Data, "the change has no `before`{hint}"));
        let after = || after.ok_or_else(|| error!(Data, "the change has no `after`"));
        // The text follows its length.
        Ok(match op.and_then(|op| op.get(1..)).unwrap_or_default() {
            b"c" | b"r" => [Some((RowKind::Insert, after()?)), None],
            b"u" => [Some((RowKind::UpdateBefore, before()?)), Some((RowKind::UpdateAfter, after()?))],
            b"d" => [Some((RowKind::Delete, before()?)), None],
            other => bail!(Data, "the operation '{}' is unknown", excerpt(other)),
        })
    }

    /// The values of the three fields, where they are not null.
    fn split<'a>(&self, mut rest: &'a [u8]) -> Option<[Option<&'a [u8]>; 3]> {
        let mut values = [None; 3];
        for (place, field) in self.fields.iter().enumerate() {
            let shape = field.branch(&mut rest)?;
            let start = rest;
            shape.skip(&mut rest, false)?;
            if let Some(index) = self.places.iter().position(|&wanted| wanted == place) {
                values[index] = (!matches!(shape, Shape::Null)).then(|| &start[..start.len() - rest.len()]);
            }
        }
        Some(values)
    }
}
