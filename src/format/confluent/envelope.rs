//! Finds the rows and the operation in a Debezium record, without decoding them.
//!
//! A connector must know at once how many rows a message has, and the Avro decoder shows values only by the batch.

use std::collections::HashMap;

use serde_json::Value;

use crate::data::RowKind;
use crate::error::{Result, bail, error};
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
            shape.skip(&mut rest)?;
            if let Some(index) = self.places.iter().position(|&wanted| wanted == place) {
                values[index] = (!matches!(shape, Shape::Null)).then(|| &start[..start.len() - rest.len()]);
            }
        }
        Some(values)
    }
}

/// An Avro type, as far as it tells where a value ends.
#[derive(Clone, PartialEq)]
enum Shape {
    Null,
    Fixed(usize),
    Varint,
    Bytes,
    Record(Vec<Shape>),
    /// An array, or a map of keys and values.
    Blocks(Box<Shape>),
    Union(Vec<Shape>),
}

impl Shape {
    /// `named` has the types defined so far, by their names without a namespace.
    fn of<'a>(schema: &'a Value, named: &mut HashMap<&'a str, Self>) -> Option<Self> {
        let short = |name: &'a str| name.rsplit('.').next();
        if let Some(branches) = schema.as_array() {
            return branches.iter().map(|branch| Self::of(branch, named)).collect::<Option<_>>().map(Self::Union);
        }
        let shape = match schema.as_str().or(schema["type"].as_str())? {
            "null" => Self::Null,
            "boolean" => Self::Fixed(1),
            "float" => Self::Fixed(4),
            "double" => Self::Fixed(8),
            "fixed" => Self::Fixed(schema["size"].as_u64()? as usize),
            "int" | "long" | "enum" => Self::Varint,
            "bytes" | "string" => Self::Bytes,
            "array" => Self::Blocks(Box::new(Self::of(&schema["items"], named)?)),
            "map" => Self::Blocks(Box::new(Self::Record(vec![Self::Bytes, Self::of(&schema["values"], named)?]))),
            "record" => {
                let fields = schema["fields"].as_array()?.iter().map(|field| Self::of(&field["type"], named));
                Self::Record(fields.collect::<Option<_>>()?)
            }
            name => named.get(short(name)?)?.clone(),
        };
        named.extend(schema["name"].as_str().and_then(short).map(|name| (name, shape.clone())));
        Some(shape)
    }

    fn unless_null(&self) -> Vec<&Self> {
        match self {
            Self::Union(branches) => branches.iter().filter(|branch| **branch != Self::Null).collect(),
            other => vec![other],
        }
    }

    /// Takes the number by which a union says what follows.
    fn branch(&self, bytes: &mut &[u8]) -> Option<&Self> {
        match self {
            Self::Union(branches) => branches.get(usize::try_from(take_long(bytes)?).ok()?),
            other => Some(other),
        }
    }

    fn skip(&self, bytes: &mut &[u8]) -> Option<()> {
        match self {
            Self::Null => Some(()),
            Self::Fixed(length) => bytes.split_off(..*length).map(drop),
            Self::Varint => take_long(bytes).map(drop),
            Self::Bytes => Self::Fixed(usize::try_from(take_long(bytes)?).ok()?).skip(bytes),
            Self::Record(fields) => fields.iter().try_for_each(|field| field.skip(bytes)),
            Self::Union(_) => self.branch(bytes)?.skip(bytes),
            Self::Blocks(item) => loop {
                match take_long(bytes)? {
                    0 => break Some(()),
                    // A negative count is followed by the block's size.
                    ..0 => Self::Bytes.skip(bytes)?,
                    // Only items without bytes can outnumber the bytes, and they need no skipping.
                    count => (0..count.min(bytes.len() as i64 + 1)).try_for_each(|_| item.skip(bytes))?,
                }
            },
        }
    }
}

fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let zigzag = bytes.split_off(..length)?.iter().rev().fold(0_u64, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}
