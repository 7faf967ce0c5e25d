//! Walks over Avro values without decoding them.

use std::collections::HashMap;

use serde_json::Value;

/// An Avro type, as far as it tells where a value ends.
#[derive(Clone, PartialEq)]
pub enum Shape {
    Null,
    Fixed(usize),
    Varint,
    /// With the number of its symbols.
    Enum(usize),
    Bytes,
    Text,
    Record(Vec<Shape>),
    /// An array, or a map of keys and values.
    Blocks(Box<Shape>),
    Union(Vec<Shape>),
}

impl Shape {
    /// `named` has the types defined so far, by their names without a namespace.
    pub fn of<'a>(schema: &'a Value, named: &mut HashMap<&'a str, Self>) -> Option<Self> {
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
            "int" | "long" => Self::Varint,
            "enum" => Self::Enum(schema["symbols"].as_array()?.len()),
            "bytes" => Self::Bytes,
            "string" => Self::Text,
            "array" => Self::Blocks(Box::new(Self::of(&schema["items"], named)?)),
            "map" => Self::Blocks(Box::new(Self::Record(vec![Self::Text, Self::of(&schema["values"], named)?]))),
            "record" => {
                let fields = schema["fields"].as_array()?.iter().map(|field| Self::of(&field["type"], named));
                Self::Record(fields.collect::<Option<_>>()?)
            }
            name => named.get(short(name)?)?.clone(),
        };
        named.extend(schema["name"].as_str().and_then(short).map(|name| (name, shape.clone())));
        Some(shape)
    }

    pub fn unless_null(&self) -> Vec<&Self> {
        match self {
            Self::Union(branches) => branches.iter().filter(|branch| **branch != Self::Null).collect(),
            other => vec![other],
        }
    }

    /// Takes the number by which a union says what follows.
    pub fn branch(&self, bytes: &mut &[u8]) -> Option<&Self> {
        match self {
            Self::Union(branches) => branches.get(usize::try_from(take_long(bytes)?).ok()?),
            other => Some(other),
        }
    }

    /// Takes a value, and gives its shape and its bytes without a union's number. A NULL gives none.
    pub fn take<'a>(&self, bytes: &mut &'a [u8]) -> Option<Option<(&Self, &'a [u8])>> {
        let shape = self.branch(bytes)?;
        let start = *bytes;
        shape.skip(bytes, false)?;
        Some((!matches!(shape, Self::Null)).then(|| (shape, &start[..start.len() - bytes.len()])))
    }

    /// The value of each of a record's fields, as [`take`](Self::take) gives it. It ends early at a damaged one.
    pub fn values<'a>(&self, mut record: &'a [u8]) -> impl Iterator<Item = Option<(&Self, &'a [u8])>> {
        let fields = if let Self::Record(fields) = self { &fields[..] } else { &[] };
        fields.iter().map_while(move |field| field.take(&mut record))
    }

    /// With `checks`, it also fails on what arrow-avro would notice only at the end of a batch.
    pub fn skip(&self, bytes: &mut &[u8], checks: bool) -> Option<()> {
        match self {
            Self::Null => Some(()),
            Self::Fixed(length) => bytes.split_off(..*length).map(drop),
            Self::Varint => take_long(bytes).map(drop),
            Self::Enum(symbols) => take_long(bytes).filter(|at| !checks || (0..*symbols as i64).contains(at)).map(drop),
            Self::Bytes => take_bytes(bytes).map(drop),
            Self::Text => {
                take_bytes(bytes).filter(|text| !checks || text.is_ascii() || str::from_utf8(text).is_ok()).map(drop)
            }
            Self::Record(fields) => fields.iter().try_for_each(|field| field.skip(bytes, checks)),
            Self::Union(_) => self.branch(bytes)?.skip(bytes, checks),
            Self::Blocks(item) => loop {
                let count = take_long(bytes)?;
                match count {
                    0 => break Some(()),
                    // A negative count is followed by the block's size.
                    ..0 => take_long(bytes).map(drop)?,
                    _ => {}
                }
                // Only items without bytes can outnumber the bytes, and they need no skipping.
                (0..count.unsigned_abs().min(bytes.len() as u64 + 1)).try_for_each(|_| item.skip(bytes, checks))?;
            },
        }
    }
}

#[inline(always)]
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_long(bytes)?).ok()?;
    bytes.split_off(..length)
}

#[inline(always)]
pub fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = match **bytes {
        [byte @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            u64::from(byte)
        }
        _ => take_varint(bytes)?,
    };
    Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

/// Each byte has seven of a number's bits, the lowest first, and its top bit is set unless it is the last.
#[inline]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for (at, &byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            *bytes = &bytes[at + 1..];
            // The tenth byte has room for one bit.
            return (at < 9 || byte <= 1).then_some(number);
        }
    }
    None
}
