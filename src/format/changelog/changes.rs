//! Turns the records of Debezium, Canal and Maxwell into rows, by the [contract](super::contract).

use std::mem;

use arrow::datatypes::{SchemaRef, TimeUnit};
use smallvec::SmallVec;

use super::contract::{self, Contract};
use super::envelope::Envelope;
use super::schemaless::Schemaless;
use super::{Changelog, Dialect};
use crate::data::{Batch, RowKind, types};
use crate::error::{Result, error};
use crate::format::column::Column;
use crate::format::conform::position;
use crate::format::connect::json::Rewriter;
use crate::format::declared::{Required, null_key};
use crate::format::excerpt;
use crate::format::json::decoder::{Records, Table};
use crate::format::json::value::{
    Context, Fault, Parsed, Shape, for_each_element, for_each_member, member, skip_value, split_value,
};
use crate::format::word::ValueRules;

struct MetadataColumn {
    path: &'static [&'static str],
    shape: Shape,
    column: Column,
}

pub struct Changes {
    dialect: Dialect,
    contract: Contract,
    schema: SchemaRef,
    table: Table,
    kinds: Vec<RowKind>,
    metadata: Vec<MetadataColumn>,
    key: Required,
    not_null: Required,
    rewriter: Rewriter,
    /// The columns that no new row has had a value in. The records may not have them at all.
    unseen: Vec<usize>,
    /// Whether the records leave out the keys whose value is NULL.
    omits_nulls: bool,
    early: Option<EarlyRow>,
}

/// A row that was read on the way through its record, which saves passing over it first. What the change is may only
/// be said later, so the row waits at the table's end until it is asked for, and is dropped if another is.
struct EarlyRow {
    /// Where its text is in memory.
    address: usize,
    length: usize,
    ignored_fields_before: u64,
}

/// What an old row says of one of the columns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Missing,
    /// NULL, or a zero that Debezium may have filled in.
    Blank,
    Value,
}

impl Changes {
    pub(super) fn new(format: &Changelog, columns: &SchemaRef, metadata: &[String]) -> Result<Self> {
        let Changelog { json, dialect, contract } = format;
        let unit = if matches!(dialect, Dialect::Maxwell) { TimeUnit::Second } else { TimeUnit::Millisecond };
        let rules = ValueRules { number_unit: Some(unit), strict: false, ..json.rules.clone() };
        let known = dialect.metadata();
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
        Ok(Self {
            metadata: metadata.collect::<Result<_>>()?,
            dialect: dialect.clone(),
            contract: contract.clone(),
            schema: types::schema(schema),
            table: json.table(columns)?,
            kinds: Vec::new(),
            key: contract.key(columns),
            not_null: contract.not_null(columns),
            rewriter: Rewriter::new(columns, Some("after")),
            unseen: (0..columns.fields().len()).collect(),
            omits_nulls: json.style.omit_nulls,
            early: None,
        })
    }

    /// Passes over a value of the record, and reads it as the early row if it is the first that can be one.
    #[inline]
    fn pass_value<'a>(&mut self, key: &str, text: &'a [u8], cx: &mut Context) -> Parsed<&'a [u8]> {
        let (row, closing, schemaless): (_, &[u8], _) = match (&self.dialect, key, text) {
            _ if self.early.is_some() => return skip_value(text),
            (&Dialect::Debezium { schemaless, .. }, "before" | "after", [b'{', ..]) => (text, b"", Some(schemaless)),
            (Dialect::Canal { .. }, "data", [b'[', b'{', ..]) => (&text[1..], b"]", None),
            (Dialect::Maxwell, "data", [b'{', ..]) => (text, b"", None),
            _ => return skip_value(text),
        };
        let mut early = EarlyRow { address: row.as_ptr().addr(), length: 0, ignored_fields_before: cx.ignored_fields };
        cx.schemaless = schemaless;
        let read = self.table.read(row, cx);
        cx.schemaless = None;
        early.length = read.as_ref().map_or(0, |rest| row.len() - rest.len());
        self.early = Some(early);
        // A fault counts only if the row is asked for, and is then found again.
        if read.is_err() {
            self.drop_early_row(cx);
        }
        match read.ok().and_then(|rest| rest.strip_prefix(closing)) {
            Some(rest) => Ok(rest),
            None => skip_value(text),
        }
    }

    fn drop_early_row(&mut self, cx: &mut Context) {
        if let Some(early) = self.early.take() {
            self.table.truncate(self.table.rows - 1);
            cx.ignored_fields = early.ignored_fields_before;
        }
    }

    /// Puts the row that starts the text at the table's end, and returns the text after it.
    fn read_row<'a>(&mut self, text: &'a [u8], cx: &mut Context) -> Parsed<&'a [u8]> {
        if let Some(early) = self.early.take_if(|early| early.address == text.as_ptr().addr()) {
            return Ok(&text[early.length..]);
        }
        self.drop_early_row(cx);
        self.table.read(text, cx)
    }

    /// Adds the row that starts the text, and returns the text after it.
    fn add<'a>(&mut self, kind: RowKind, text: &'a [u8], cx: &mut Context) -> Parsed<&'a [u8]> {
        let rest = self.read_row(text, cx)?;
        self.accept(kind).map(|()| rest)
    }

    /// Gives the row that was read last its kind, if it has its key.
    fn accept(&mut self, kind: RowKind) -> Parsed<()> {
        let (columns, row) = (&self.table.columns, self.table.rows - 1);
        if let Some(column) = self.key.first_null(columns, row) {
            return Err(null_key(column).into());
        }
        if self.contract.doubts_old_rows() && !kind.is_retraction() {
            self.unseen.retain(|&column| !columns[column].has_value(row));
        }
        self.kinds.push(kind);
        Ok(())
    }

    fn add_truncate(&mut self, cx: &mut Context) -> Parsed<()> {
        self.contract.check_truncate()?;
        self.drop_early_row(cx);
        self.table.rows += 1;
        self.kinds.push(RowKind::Delete);
        Ok(())
    }

    /// Adds an update whose `old` holds only the columns that have changed.
    fn add_update(&mut self, new: &[u8], old: Option<&[u8]>, cx: &mut Context) -> Parsed<()> {
        match old {
            Some(old) => {
                self.read_row(new, cx)?;
                self.table.reader.read(old, &mut self.table.columns, self.table.rows - 1, cx)?;
                self.accept(RowKind::UpdateBefore)?;
            }
            None => self.contract.check_update_without_old_row()?,
        }
        self.add(RowKind::UpdateAfter, new, cx).map(drop)
    }

    fn add_delete(&mut self, old: &[u8], cx: &mut Context) -> Parsed<()> {
        self.add(RowKind::Delete, old, cx)?;
        self.check_deleted(old, None)
    }

    fn add_debezium(&mut self, change: &Envelope<'_>, schemaless: Schemaless, cx: &mut Context) -> Parsed<()> {
        let mut add = |this: &mut Self, kind, row: &[u8]| {
            this.check_available(row)?;
            if change.get("schema").is_some() {
                this.drop_early_row(cx);
            }
            let plain = change.get("schema").map(|schema| this.rewriter.rewrite(schema, row)).transpose()?.flatten();
            cx.schemaless = plain.is_none().then_some(schemaless);
            let read = match plain {
                Some(plain) => this.table.read(plain, cx).map(drop),
                None => this.read_row(row, cx).map(drop),
            };
            cx.schemaless = None;
            read.and_then(|()| this.accept(kind))
        };
        match (change.require("op")?, change.get("before")) {
            (br#""c""# | br#""r""#, _) => add(self, RowKind::Insert, change.require("after")?),
            (br#""u""#, Some(old)) => {
                let new = change.require("after")?;
                add(self, RowKind::UpdateBefore, old)?;
                self.check_updated(old, new)?;
                add(self, RowKind::UpdateAfter, new)
            }
            (br#""u""#, None) => {
                self.contract.check_update_without_old_row()?;
                add(self, RowKind::UpdateAfter, change.require("after")?)
            }
            (br#""d""#, Some(old)) => {
                add(self, RowKind::Delete, old)?;
                self.check_deleted(old, change.get("source"))
            }
            (br#""d""#, None) => Err(self.contract.delete_without_old_row().into()),
            (br#""t""#, _) => self.add_truncate(cx),
            // A message that a program has put in the database's log.
            (br#""m""#, _) => Ok(()),
            (other, _) => Err(unknown_operation(other)),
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
        let operation = change.require("type")?;
        match unquoted(operation) {
            b"INSERT" => for_each_element(change.require("data")?, |row| self.add(RowKind::Insert, row, cx)).map(drop),
            b"DELETE" => rows("data")?.iter().try_for_each(|row| self.add_delete(row, cx)),
            b"UPDATE" if change.get("old").is_none() => {
                rows("data")?.iter().try_for_each(|new| self.add_update(new, None, cx))
            }
            b"UPDATE" => {
                let (new, old) = (rows("data")?, rows("old")?);
                if new.len() != old.len() {
                    return Err(Fault::misfit("an update's 'data' and 'old' differ in length"));
                }
                new.iter().zip(old).try_for_each(|(new, old)| self.add_update(new, Some(old), cx))
            }
            b"TRUNCATE" => self.add_truncate(cx),
            b"CREATE" | b"ALTER" | b"ERASE" | b"RENAME" | b"CINDEX" | b"DINDEX" | b"QUERY" => Ok(()),
            b"GTID" | b"XACOMMIT" | b"XAROLLBACK" | b"MHEARTBEAT" | b"TIDB_WATERMARK" => Ok(()),
            _ => Err(unknown_operation(operation)),
        }
    }

    fn add_maxwell(&mut self, change: &Envelope<'_>, cx: &mut Context) -> Parsed<()> {
        let operation = change.require("type")?;
        match unquoted(operation) {
            b"insert" | b"bootstrap-insert" => self.add(RowKind::Insert, change.require("data")?, cx).map(drop),
            b"delete" => self.add_delete(change.require("data")?, cx),
            b"update" => self.add_update(change.require("data")?, change.get("old"), cx),
            b"bootstrap-start" | b"bootstrap-complete" | b"heartbeat" => Ok(()),
            b"table-create" | b"table-alter" | b"table-drop" => Ok(()),
            b"database-create" | b"database-alter" | b"database-drop" => Ok(()),
            _ => Err(unknown_operation(operation)),
        }
    }

    /// Refuses a row that has Debezium's placeholder in a column that is read.
    fn check_available(&self, row: &[u8]) -> Parsed<()> {
        if self.contract.may_have_placeholder(row) {
            for_each_member(row, |key, text| {
                let (value, rest) = split_value(text)?;
                match position(self.table.schema.fields(), key) {
                    Some(_) if self.contract.is_placeholder(value) => Err(contract::unavailable(key).into()),
                    _ => Ok(rest),
                }
            })?;
        }
        Ok(())
    }

    /// Whether the old row that was read last has to be looked into. It is refused if it lacks a NOT NULL column.
    fn is_doubtful(&self) -> Parsed<bool> {
        if !self.contract.doubts_old_rows() {
            return Ok(false);
        }
        match self.not_null.first_null(&self.table.columns, self.table.rows - 1) {
            Some(column) => Err(self.contract.partial(column).into()),
            None => Ok(true),
        }
    }

    fn has_null(&self) -> bool {
        self.table.columns.iter().any(|column| !column.has_value(self.table.rows - 1))
    }

    /// Refuses an update whose old row, which was read last, lacks a key that the new one has.
    fn check_updated(&self, old: &[u8], new: &[u8]) -> Parsed<()> {
        if !self.is_doubtful()? || self.omits_nulls || !self.has_null() {
            return Ok(());
        }
        let (old, new) = (self.survey(old)?.0, self.survey(new)?.0);
        self.refuse_first(|column| old[column] == Presence::Missing && new[column] != Presence::Missing)
    }

    /// Refuses a deleted row, which was read last, that has one value and seems to have been stripped of the others.
    fn check_deleted(&self, old: &[u8], source: Option<&[u8]>) -> Parsed<()> {
        if !self.is_doubtful()? {
            return Ok(());
        }
        let connector = source.and_then(|source| member(source, "connector").ok().flatten());
        let is_filled_in = connector.is_some_and(|name| name == br#""postgresql""#);
        if !is_filled_in && (self.omits_nulls || !self.has_null()) {
            return Ok(());
        }
        let (columns, values) = self.survey(old)?;
        self.refuse_first(|column| match columns[column] {
            Presence::Missing => values <= 1 && !self.omits_nulls && !self.unseen.contains(&column),
            Presence::Blank => values <= 1 && is_filled_in,
            Presence::Value => false,
        })
    }

    fn refuse_first(&self, is_lacking: impl Fn(usize) -> bool) -> Parsed<()> {
        match (0..self.table.columns.len()).find(|&column| is_lacking(column)) {
            Some(column) => Err(self.contract.partial(self.table.schema.field(column).name()).into()),
            None => Ok(()),
        }
    }

    /// What a row has for each column that is read, and how many values it has in all.
    fn survey(&self, row: &[u8]) -> Parsed<(Vec<Presence>, usize)> {
        let fields = self.table.schema.fields();
        let (mut columns, mut values) = (vec![Presence::Missing; fields.len()], 0);
        for_each_member(row, |key, text| {
            let (value, rest) = split_value(text)?;
            let is_blank = matches!(value, b"null" | b"false" | br#""AA==""#) || contract::is_filler(unquoted(value));
            values += usize::from(!is_blank);
            if let Some(column) = position(fields, key) {
                columns[column] = if is_blank { Presence::Blank } else { Presence::Value };
            }
            Ok(rest)
        })?;
        Ok((columns, values))
    }
}

fn unquoted(value: &[u8]) -> &[u8] {
    if let [b'"', text @ .., b'"'] = value { text } else { value }
}

/// Whether a record of Debezium's is about something other than a row: DDL, a transaction's bounds, a heartbeat.
fn is_notice(record: &[u8]) -> Parsed<bool> {
    let mut keys = Vec::new();
    for_each_member(record, |key, text| {
        keys.push(key.to_owned());
        Ok(split_value(text)?.1)
    })?;
    // A wrapper that is left by now has a `null` in it.
    let is_tombstone = keys == ["schema", "payload"];
    let is_mark = |key: &String| matches!(key.as_str(), "ddl" | "tableChanges" | "data_collections");
    Ok(keys == ["ts_ms"] || is_tombstone || keys.iter().any(is_mark))
}

fn unknown_operation(operation: &[u8]) -> Box<Fault> {
    Fault::misfit(format!("the operation {} is unknown", excerpt(operation)))
}

impl Records for Changes {
    fn read<'a>(&mut self, text: &'a [u8], cx: &mut Context) -> Parsed<&'a [u8]> {
        let mut change = Envelope::new(self.dialect.keys());
        let first_row = self.table.rows;
        let rest = change.read_with(text, |key, value| self.pass_value(key, value, cx))?;
        match &self.dialect {
            &Dialect::Debezium { schemaless, .. } => {
                let record = change.get("payload").filter(|_| change.get("op").is_none());
                if let Some(payload) = record {
                    change.read(payload)?;
                }
                if change.get("op").is_some() || !is_notice(record.unwrap_or(text))? {
                    self.add_debezium(&change, schemaless, cx)?;
                }
            }
            Dialect::Canal { database, table } => {
                if change.matches("database", database.as_ref()) && change.matches("table", table.as_ref()) {
                    self.add_canal(&change, cx)?;
                }
            }
            Dialect::Maxwell => self.add_maxwell(&change, cx)?,
        }
        self.drop_early_row(cx);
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
        self.early = None;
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
