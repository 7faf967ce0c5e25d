//! Changes to a database's table, in the JSON of Debezium, Canal or Maxwell.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use regex::Regex;
use smallvec::SmallVec;

use super::column::Column;
use super::json::Json;
use super::json::decoder::{JsonDecoder, Records, Table};
use super::json::value::{Context, Fault, Parsed, Shape, for_each_element, for_each_member, split_value};
use super::word::ValueRules;
use super::{Decoder, Encoder, Format, Spec, excerpt};
use crate::data::{Batch, RowKind, types};
use crate::error::{Result, bail, error};

#[derive(Clone)]
enum Dialect {
    /// `wrapped` says that the change is the `payload` beside a `schema`.
    Debezium {
        wrapped: bool,
    },
    /// Only the changes whose database and table match are read.
    Canal {
        database: Option<Regex>,
        table: Option<Regex>,
    },
    Maxwell,
}

struct Changelog {
    json: Json,
    dialect: Dialect,
}

pub(super) fn debezium(spec: &Spec<'_>) -> Result<Arc<dyn Format>> {
    create(spec, Dialect::Debezium { wrapped: spec.flag("schema-include", false)? })
}

pub(super) fn canal(spec: &Spec<'_>) -> Result<Arc<dyn Format>> {
    let pattern = |name| spec.options.whole_pattern(&spec.key(name));
    create(spec, Dialect::Canal { database: pattern("database.include")?, table: pattern("table.include")? })
}

pub(super) fn maxwell(spec: &Spec<'_>) -> Result<Arc<dyn Format>> {
    create(spec, Dialect::Maxwell)
}

fn create(spec: &Spec<'_>, dialect: Dialect) -> Result<Arc<dyn Format>> {
    Ok(Arc::new(Changelog { json: Json::new(spec)?, dialect }))
}

impl Dialect {
    /// The keys of a record that matter.
    fn keys(&self) -> &'static [&'static str] {
        match self {
            Self::Debezium { .. } => &["op", "after", "before", "ts_ms", "source", "schema", "payload"],
            Self::Canal { .. } => &["type", "data", "old", "database", "table", "sqlType", "pkNames", "ts", "es"],
            Self::Maxwell => &["type", "data", "old", "database", "table", "primary_key_columns", "ts"],
        }
    }

    /// Each metadata key, with its path in the record and its type.
    fn metadata(&self) -> Vec<(&'static str, &'static [&'static str], DataType)> {
        let (text, instant) = (|| DataType::Utf8, || types::timestamp_ltz(3));
        match self {
            Self::Debezium { .. } => vec![
                ("schema", &["schema"], text()),
                ("ingestion-timestamp", &["ts_ms"], instant()),
                ("source.timestamp", &["source", "ts_ms"], instant()),
                ("source.database", &["source", "db"], text()),
                ("source.schema", &["source", "schema"], text()),
                ("source.table", &["source", "table"], text()),
                ("source.properties", &["source"], types::map(text(), text())),
            ],
            Self::Canal { .. } => vec![
                ("database", &["database"], text()),
                ("table", &["table"], text()),
                ("sql-type", &["sqlType"], types::map(text(), DataType::Int32)),
                ("pk-names", &["pkNames"], types::array(text())),
                ("ingestion-timestamp", &["ts"], instant()),
                ("event-timestamp", &["es"], instant()),
            ],
            Self::Maxwell => vec![
                ("database", &["database"], text()),
                ("table", &["table"], text()),
                ("primary-key-columns", &["primary_key_columns"], types::array(text())),
                ("ingestion-timestamp", &["ts"], instant()),
            ],
        }
    }
}

impl Format for Changelog {
    fn is_updating(&self) -> bool {
        true
    }

    fn metadata(&self) -> Vec<(&'static str, DataType)> {
        self.dialect.metadata().into_iter().map(|(key, _, data_type)| (key, data_type)).collect()
    }

    fn decoder(&self, columns: &SchemaRef, metadata: &[String]) -> Result<Box<dyn Decoder>> {
        let unit = if matches!(self.dialect, Dialect::Maxwell) { TimeUnit::Second } else { TimeUnit::Millisecond };
        let rules = ValueRules { number_unit: Some(unit), strict: false, ..self.json.rules.clone() };
        let known = self.dialect.metadata();
        let mut schema: Vec<_> = columns.fields().iter().map(|f| (f.name(), f.data_type().clone())).collect();
        let metadata = metadata.iter().map(|key| {
            let found = known.iter().find(|(known, ..)| known == key);
            let (_, path, data_type) = found.ok_or_else(|| error!(Invalid, "the format has no metadata '{key}'"))?;
            schema.push((key, data_type.clone()));
            Ok(MetadataColumn {
                path,
                shape: Shape::new(data_type, data_type),
                column: Column::new(data_type, &rules)?,
            })
        });
        let metadata = metadata.collect::<Result<_>>()?;
        let (dialect, table) = (self.dialect.clone(), self.json.table(columns)?);
        let changes = Changes { dialect, schema: types::schema(schema), table, kinds: Vec::new(), metadata };
        Ok(Box::new(JsonDecoder::new(changes, self.json.context())))
    }

    /// As in Flink, an update is written as a delete and an insert.
    fn encoder(&self) -> Result<Box<dyn Encoder>> {
        Ok(self.json.enclosing_encoder(match self.dialect {
            Dialect::Debezium { wrapped: true } => {
                bail!(Unsupported, "option 'debezium-json.schema-include' is only for reading")
            }
            Dialect::Debezium { .. } => |kind| match kind.is_retraction() {
                true => [r#"{"before":"#, r#","after":null,"op":"d"}"#],
                false => [r#"{"before":null,"after":"#, r#","op":"c"}"#],
            },
            Dialect::Canal { .. } => |kind| {
                [r#"{"data":["#, if kind.is_retraction() { r#"],"type":"DELETE"}"# } else { r#"],"type":"INSERT"}"# }]
            },
            Dialect::Maxwell => |kind| {
                [r#"{"data":"#, if kind.is_retraction() { r#","type":"delete"}"# } else { r#","type":"insert"}"# }]
            },
        }))
    }
}

/// The text of some of an object's values. One that is `null` counts as missing.
struct Envelope<'a> {
    keys: &'static [&'static str],
    values: [Option<&'a [u8]>; 9],
}

impl<'a> Envelope<'a> {
    fn new(keys: &'static [&'static str]) -> Self {
        Self { keys, values: Default::default() }
    }

    fn read(&mut self, text: &'a [u8]) -> Parsed<&'a [u8]> {
        for_each_member(text, |key, text| {
            let (value, rest) = split_value(text)?;
            if let Some(index) = self.keys.iter().position(|known| *known == key) {
                self.values[index] = (value != b"null").then_some(value);
            }
            Ok(rest)
        })
    }

    fn get(&self, key: &str) -> Option<&'a [u8]> {
        self.values[self.keys.iter().position(|known| *known == key)?]
    }

    fn require(&self, key: &str) -> Parsed<&'a [u8]> {
        self.get(key).ok_or_else(|| Fault::misfit(format!("the change has no '{key}'")))
    }

    fn at(&self, path: &'static [&'static str]) -> Parsed<Option<&'a [u8]>> {
        match (self.get(path[0]), &path[1..]) {
            (Some(object), inner @ [_, ..]) => {
                let mut envelope = Envelope::new(inner);
                envelope.read(object)?;
                envelope.at(inner)
            }
            (value, _) => Ok(value),
        }
    }

    fn matches(&self, key: &str, pattern: Option<&Regex>) -> bool {
        pattern.is_none_or(|pattern| {
            let name = self.get(key).and_then(|text| serde_json::from_slice::<Cow<str>>(text).ok());
            name.is_some_and(|name| pattern.is_match(&name))
        })
    }
}

struct MetadataColumn {
    path: &'static [&'static str],
    shape: Shape,
    column: Column,
}

struct Changes {
    dialect: Dialect,
    schema: SchemaRef,
    table: Table,
    kinds: Vec<RowKind>,
    metadata: Vec<MetadataColumn>,
}

impl Changes {
    fn add(&mut self, kind: RowKind, row: &[u8], cx: &mut Context) -> Parsed<()> {
        self.kinds.push(kind);
        self.table.read(row, cx).map(drop)
    }

    /// Adds an update whose `old` holds only the columns that have changed.
    fn add_update(&mut self, new: &[u8], old: &[u8], cx: &mut Context) -> Parsed<()> {
        self.add(RowKind::UpdateBefore, new, cx)?;
        self.table.reader.read(old, &mut self.table.columns, self.table.rows - 1, cx)?;
        self.add(RowKind::UpdateAfter, new, cx)
    }

    fn add_debezium(&mut self, change: &Envelope<'_>, cx: &mut Context) -> Parsed<()> {
        let before = || {
            let problem = "an update or delete has no 'before'; PostgreSQL needs REPLICA IDENTITY FULL on the table";
            change.get("before").ok_or_else(|| Fault::misfit(problem))
        };
        if change.get("op").is_none() && change.get("payload").is_some() {
            return Err(Fault::misfit(
                "the change is inside a 'payload'; set 'debezium-json.schema-include' to 'true'",
            ));
        }
        match change.require("op")? {
            br#""c""# | br#""r""# => self.add(RowKind::Insert, change.require("after")?, cx),
            br#""u""# => {
                self.add(RowKind::UpdateBefore, before()?, cx)?;
                self.add(RowKind::UpdateAfter, change.require("after")?, cx)
            }
            br#""d""# => self.add(RowKind::Delete, before()?, cx),
            other => Err(unknown_operation(other)),
        }
    }

    fn add_canal(&mut self, change: &Envelope<'_>, cx: &mut Context) -> Parsed<()> {
        let rows = |key| {
            let mut rows = SmallVec::<[&[u8]; 4]>::new();
            for_each_element(change.require(key)?, |text| {
                split_value(text).inspect(|(row, _)| rows.push(row)).map(|(_, rest)| rest)
            })?;
            Parsed::Ok(rows)
        };
        match change.require("type")? {
            br#""INSERT""# => rows("data")?.iter().try_for_each(|row| self.add(RowKind::Insert, row, cx)),
            br#""DELETE""# => rows("data")?.iter().try_for_each(|row| self.add(RowKind::Delete, row, cx)),
            br#""UPDATE""# => {
                let (new, old) = (rows("data")?, rows("old")?);
                if new.len() != old.len() {
                    return Err(Fault::misfit("an update's 'data' and 'old' differ in length"));
                }
                new.iter().zip(old).try_for_each(|(new, old)| self.add_update(new, old, cx))
            }
            br#""CREATE""# => Ok(()),
            other => Err(unknown_operation(other)),
        }
    }

    fn add_maxwell(&mut self, change: &Envelope<'_>, cx: &mut Context) -> Parsed<()> {
        match change.require("type")? {
            br#""insert""# => self.add(RowKind::Insert, change.require("data")?, cx),
            br#""delete""# => self.add(RowKind::Delete, change.require("data")?, cx),
            br#""update""# => self.add_update(change.require("data")?, change.require("old")?, cx),
            other => Err(unknown_operation(other)),
        }
    }
}

fn unknown_operation(operation: &[u8]) -> Box<Fault> {
    Fault::misfit(format!("the operation {} is not an insert, update or delete", excerpt(operation)))
}

impl Records for Changes {
    fn read<'a>(&mut self, text: &'a [u8], cx: &mut Context) -> Parsed<&'a [u8]> {
        let mut change = Envelope::new(self.dialect.keys());
        let rest = change.read(text)?;
        let first_row = self.table.rows;
        match &self.dialect {
            Dialect::Debezium { wrapped } => {
                if *wrapped {
                    change.read(change.require("payload")?)?;
                }
                self.add_debezium(&change, cx)?;
            }
            Dialect::Canal { database, table } => {
                if change.matches("database", database.as_ref()) && change.matches("table", table.as_ref()) {
                    self.add_canal(&change, cx)?;
                }
            }
            Dialect::Maxwell => self.add_maxwell(&change, cx)?,
        }
        for MetadataColumn { path, shape, column } in &mut self.metadata {
            let Some(value) = change.at(path)? else { continue };
            for row in first_row..self.table.rows {
                shape.read(value, column, row, cx).map_err(|fault| fault.within(&path.join(".")))?;
            }
        }
        Ok(rest)
    }

    fn table(&self) -> &Table {
        &self.table
    }

    fn truncate(&mut self, rows: usize) {
        self.table.truncate(rows);
        self.kinds.truncate(rows);
        self.metadata.iter_mut().for_each(|metadata| metadata.column.truncate(rows));
    }

    fn finish(&mut self) -> Result<Batch> {
        let kinds = mem::take(&mut self.kinds);
        let mut columns = self.table.finish()?.columns().to_vec();
        for metadata in &mut self.metadata {
            columns.push(metadata.column.finish(kinds.len())?);
        }
        Ok(Batch::new(&self.schema, columns, kinds.len())?.with_kinds(kinds))
    }
}
