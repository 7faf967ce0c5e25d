//! Kafka Connect's JSON, where a record may be the `payload` beside its `schema`.
//!
//! A row that has logical types is first rewritten as plain JSON, so the reader of objects spends nothing on them.

use arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Count, Logical, write_decimal};
use crate::data::json::write_string;
use crate::data::text::parse_integer;
use crate::data::types;
use crate::format::conform::position;
use crate::format::excerpt;
use crate::format::json::value::{Fault, Parsed, for_each_element, for_each_member, member, skip_space, split_value};

/// A topic may hold the changes of several tables, each with its own schema.
const MOST_SCHEMAS: usize = 16;

pub struct Wrapper<'a> {
    pub schema: &'a [u8],
    pub payload: &'a [u8],
    /// The text after the wrapper.
    pub rest: &'a [u8],
}

impl<'a> Wrapper<'a> {
    /// The object that starts the text, if it has a schema, a payload and nothing else.
    #[inline]
    pub fn parse(text: &'a [u8]) -> Parsed<Option<Self>> {
        if Self::may_start(text) { Self::parse_members(text) } else { Ok(None) }
    }

    /// Whether an object's first key is one of a wrapper's.
    #[inline]
    pub fn may_start(text: &[u8]) -> bool {
        let first_key = skip_space(&text[1..]);
        first_key.starts_with(b"\"schema\"") || first_key.starts_with(b"\"payload\"")
    }

    #[inline(never)]
    fn parse_members(text: &'a [u8]) -> Parsed<Option<Self>> {
        let (mut schema, mut payload, mut has_others) = (None, None, false);
        let rest = for_each_member(text, |key, text| {
            let (value, rest) = split_value(text)?;
            match (key, value) {
                ("schema", [b'{' | b'n', ..]) => schema = Some(value),
                ("payload", _) => payload = Some(value),
                _ => has_others = true,
            }
            Ok(rest)
        })?;
        Ok(schema.zip(payload).filter(|_| !has_others).map(|(schema, payload)| Self { schema, payload, rest }))
    }
}

/// The schema of the rows in a payload: its own, or that of one of its fields.
pub fn row_schema(schema: &[u8], field: Option<&str>) -> Option<Value> {
    let schema: Value = serde_json::from_slice(schema).ok()?;
    match field {
        Some(name) => schema["fields"].as_array()?.iter().find(|field| field["field"] == name).cloned(),
        None => Some(schema).filter(|schema| schema["type"].is_string()),
    }
}

/// Rewrites rows by their schemas. Every record repeats its schema, so the latest are remembered by their text.
pub struct Rewriter {
    /// What the payload, or its `field`, is read as.
    wanted: DataType,
    field: Option<&'static str>,
    known: Vec<(Box<[u8]>, Option<Plan>)>,
    text: Vec<u8>,
}

impl Rewriter {
    pub fn new(read: &SchemaRef, field: Option<&'static str>) -> Self {
        Self::of_type(DataType::Struct(read.fields().clone()), field)
    }

    pub fn of_type(wanted: DataType, field: Option<&'static str>) -> Self {
        Self { wanted, field, known: Vec::new(), text: Vec::new() }
    }

    /// A row as plain JSON, or `None` if the schema says nothing of it.
    pub fn rewrite<'a>(&'a mut self, schema: &[u8], row: &'a [u8]) -> Parsed<Option<&'a [u8]>> {
        let place = self.known.iter().position(|(known, _)| **known == *schema).unwrap_or_else(|| {
            let plan = row_schema(schema, self.field).map(|row| Plan::new(&row, &self.wanted));
            self.known.truncate(MOST_SCHEMAS - 1);
            self.known.insert(0, (schema.into(), plan));
            0
        });
        match &self.known[place].1 {
            None => Ok(None),
            Some(Plan::Keep) => Ok(Some(row)),
            Some(plan) => {
                self.text.clear();
                plan.apply(row, &mut self.text)?;
                Ok(Some(&self.text))
            }
        }
    }
}

/// What is done to a value on its way to a column.
enum Plan {
    Keep,
    Decimal {
        scale: Option<i64>,
    },
    VariableDecimal,
    Count(Count, DataType),
    /// Bytes, whose Base64 a numeric column might take for digits.
    Refuse(DataType),
    Fields(Vec<(String, Plan)>),
    Elements(Box<Plan>),
    MapValues(Box<Plan>),
}

impl Plan {
    fn new(schema: &Value, wanted: &DataType) -> Self {
        let logical = schema["name"].as_str().and_then(Logical::named);
        let around = |inner, wrap: fn(Box<Self>) -> Self| match inner {
            Self::Keep => Self::Keep,
            inner => wrap(Box::new(inner)),
        };
        match (logical.filter(|logical| logical.is_decoded_for(wanted)), wanted) {
            (Some(Logical::Decimal), _) => Self::Decimal { scale: parameter(schema, "scale") },
            (Some(Logical::VariableDecimal), _) => Self::VariableDecimal,
            (Some(Logical::Count(count)), _) => Self::Count(count, wanted.clone()),
            (_, DataType::Struct(fields)) => Self::of_fields(schema, fields),
            (_, DataType::List(element)) => around(Self::new(&schema["items"], element.data_type()), Self::Elements),
            _ if let Some((_, value)) = types::map_parts(wanted) => {
                around(Self::new(&schema["values"], value), Self::MapValues)
            }
            _ if schema["type"] == "bytes" && !matches!(wanted, DataType::Binary | DataType::Utf8) => {
                Self::Refuse(wanted.clone())
            }
            _ => Self::Keep,
        }
    }

    fn of_fields(schema: &Value, wanted: &Fields) -> Self {
        let plans = schema["fields"].as_array().into_iter().flatten().filter_map(|field| {
            let name = field["field"].as_str()?;
            let plan = Self::new(field, wanted[position(wanted, name)?].data_type());
            (!matches!(plan, Self::Keep)).then(|| (name.to_owned(), plan))
        });
        let plans: Vec<_> = plans.collect();
        if plans.is_empty() { Self::Keep } else { Self::Fields(plans) }
    }

    /// Appends the value that starts the text, and returns the text after it. What is not as the schema says is kept.
    fn apply<'a>(&self, text: &'a [u8], out: &mut Vec<u8>) -> Parsed<&'a [u8]> {
        let text = skip_space(text);
        match (self, text.first()) {
            (Self::Fields(plans), Some(b'{')) => {
                let plan_of = |key: &str| plans.iter().find(|(name, _)| name == key).map(|(_, plan)| plan);
                return apply_to_members(text, out, |key| plan_of(key).unwrap_or(&Self::Keep));
            }
            (Self::MapValues(plan), Some(b'{')) => return apply_to_members(text, out, |_| plan),
            (Self::Elements(plan), Some(b'[')) => {
                out.push(b'[');
                let rest = for_each_element(text, |text| plan.apply(text, out).inspect(|_| out.push(b',')))?;
                close(b']', out);
                return Ok(rest);
            }
            _ => {}
        }
        let (value, rest) = split_value(text)?;
        match (self, value) {
            (Self::Decimal { scale }, [b'"', ..]) => write_base64_decimal(value, *scale, out)?,
            (Self::VariableDecimal, [b'{', ..]) => write_variable_decimal(value, out)?,
            (Self::Count(count, column), _) if let Some(number) = parse_integer(value) => {
                out.push(b'"');
                count.write(number, column, out);
                out.push(b'"');
            }
            (Self::Refuse(column), [b'"', ..]) => {
                return Err(Fault::misfit(format!("BYTES does not convert to {}", types::name(column))));
            }
            _ => out.extend_from_slice(value),
        }
        Ok(rest)
    }
}

fn apply_to_members<'a, 'p>(text: &'a [u8], out: &mut Vec<u8>, plan_of: impl Fn(&str) -> &'p Plan) -> Parsed<&'a [u8]> {
    out.push(b'{');
    let rest = for_each_member(text, |key, text| {
        write_string(key.as_bytes(), out);
        out.push(b':');
        let rest = plan_of(key).apply(text, out).map_err(|fault| fault.within(key))?;
        out.push(b',');
        Ok(rest)
    })?;
    close(b'}', out);
    Ok(rest)
}

/// Ends an array or object, each of whose parts has a comma after it.
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

fn parameter(schema: &Value, name: &str) -> Option<i64> {
    let value = &schema["parameters"][name];
    value.as_str().map_or(value.as_i64(), |text| text.parse().ok())
}

/// Appends the number that a JSON string of Base64 stands for.
pub fn write_base64_decimal(string: &[u8], scale: Option<i64>, out: &mut Vec<u8>) -> Parsed<()> {
    let scale = scale.ok_or_else(|| Fault::misfit("the decimal has no scale"))?;
    let unscaled = serde_json::from_slice::<String>(string).ok().and_then(|text| BASE64_STANDARD.decode(text).ok());
    unscaled
        .and_then(|unscaled| write_decimal(&unscaled, scale, out))
        .ok_or_else(|| Fault::misfit(format!("{} is not a decimal of up to 76 digits in Base64", excerpt(string))))
}

/// Appends the number that `{"scale": 2, "value": "B88="}` stands for.
pub fn write_variable_decimal(object: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    let scale = member(object, "scale")?.and_then(parse_integer);
    write_base64_decimal(member(object, "value")?.unwrap_or(object), scale, out)
}

/// The columns of a row's schema that have logical types, which the look of their values would not tell.
pub fn logical_columns(row: &Value) -> Fields {
    fn has_logical(schema: &Value) -> bool {
        let parts = schema["fields"].as_array().into_iter().flatten();
        let mut parts = parts.chain(["items", "values"].iter().filter_map(|key| schema.get(key)));
        schema["name"].as_str().and_then(Logical::named).is_some() || parts.any(has_logical)
    }
    row["fields"].as_array().into_iter().flatten().filter(|field| has_logical(field)).filter_map(field_of).collect()
}

fn field_of(schema: &Value) -> Option<FieldRef> {
    Some(types::field(schema["field"].as_str()?, type_of(schema)?))
}

fn type_of(schema: &Value) -> Option<DataType> {
    match schema["name"].as_str().and_then(Logical::named) {
        Some(Logical::Decimal) => {
            let precision = parameter(schema, "connect.decimal.precision").unwrap_or(38);
            let scale = parameter(schema, "scale")?;
            let fits = (1..=38).contains(&precision) && (0..=precision).contains(&scale);
            return Some(if fits { DataType::Decimal128(precision as u8, scale as i8) } else { DataType::Utf8 });
        }
        Some(logical) => return Some(logical.data_type()),
        None => {}
    }
    Some(match schema["type"].as_str()? {
        "int8" | "int16" | "int32" | "int64" => DataType::Int64,
        "float" | "double" => DataType::Float64,
        "boolean" => DataType::Boolean,
        "string" => DataType::Utf8,
        "bytes" => DataType::Binary,
        "array" => types::array(type_of(&schema["items"])?),
        "map" if schema["keys"]["type"] == "string" => types::map(DataType::Utf8, type_of(&schema["values"])?),
        "struct" => DataType::Struct(schema["fields"].as_array()?.iter().map(field_of).collect::<Option<_>>()?),
        _ => return None,
    })
}
