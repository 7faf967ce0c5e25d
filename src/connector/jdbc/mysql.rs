//! MySQL and MariaDB. Rows and keys are bound to prepared statements that have a tuple for each.

use std::io::Write;
use std::time::Duration;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, Schema, SchemaRef};
use chrono_tz::Tz;
use hashbrown::HashSet;
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, OptsBuilder, Row, SslOpts, Value};

use super::address::{Address, Dialect, Tls};
use super::connection::{Connection, Driver, Gatherer, Part, list};
use super::name::TableName;
use crate::data::text::{TextWriter, write_float, write_integer};
use crate::data::{Batch, Rows};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::Column;

/// MariaDB turns a longer IN list into a join, which reads the whole table.
const MOST_TUPLES: usize = 512;
const MOST_PLACEHOLDERS: usize = 65_535;
/// What the protocol may add to each value, and to a statement.
const OVERHEAD: usize = 32;
/// Without strict mode, a value that does not fit is cut off. A slow job must not make the server give up on a scan.
/// By the server's own settings, lookups might see one snapshot for ever, and a scan might end early.
const SETTINGS: &str = "SET NAMES utf8mb4, net_write_timeout = 86400, autocommit = 1, \
    sql_select_limit = 18446744073709551615, sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')";
const UNKNOWN_SESSION: u16 = 1094;

struct MySql {
    conn: Conn,
    driver: Driver,
    zone: Tz,
    largest_packet: usize,
}

pub fn connect(address: &Address) -> Result<Box<dyn Connection>> {
    let roots = address.read_root_certificates()?;
    let tls = SslOpts::default()
        .with_danger_accept_invalid_certs(address.tls < Tls::VerifyIssuer)
        .with_danger_skip_domain_validation(address.tls < Tls::VerifyHost)
        .with_disable_built_in_roots(roots.is_some())
        .with_root_certs(roots.into_iter().map(Into::into).collect());
    let plain = OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(60)))
        .user(address.user.as_ref())
        .pass(address.password.as_ref())
        .db_name(Some(&address.database).filter(|name| !name.is_empty()));
    let connecting = async {
        match Conn::new(plain.clone().ssl_opts((address.tls != Tls::Off).then_some(tls))).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if address.tls == Tls::Preferred =>
            {
                Conn::new(plain).await
            }
            connected => connected,
        }
    };
    let driver = Driver::new(address.connect_timeout)?;
    let conn = driver.wait(connecting, explain)?;
    let mut this = MySql { conn, driver, zone: address.server_zone.unwrap_or(Tz::UTC), largest_packet: 0 };
    this.execute(&[SETTINGS, if address.server_zone.is_none() { ", time_zone = '+00:00'" } else { "" }].concat())?;
    this.largest_packet = this.number("SELECT @@max_allowed_packet", Vec::new())?.unwrap_or_default() as usize;
    this.driver.timeout = address.socket_timeout;
    Ok(Box::new(this))
}

fn explain(error: mysql_async::Error) -> Error {
    use mysql_async::Error::{Driver, Io, Server};
    match error {
        Server(refusal) => {
            let kind = match (refusal.state.get(..2), refusal.code) {
                // Too many connections, a shutdown, a lock's timeout, a read-only server, or a kill.
                (Some("08" | "40"), _) | (_, 1040 | 1053 | 1205 | 1290 | 1317 | 1836 | 1927) => ErrorKind::Transient,
                // A user's share of connections, a table that was altered meanwhile, or an idle connection's end.
                (_, 1203 | 1226 | 1412 | 1615 | 4031) => ErrorKind::Transient,
                // A value that would be cut off or is of the wrong kind, or a failed CHECK.
                (Some("22" | "23" | "45"), _) | (_, 1265 | 1366 | 3819) => ErrorKind::Data,
                _ => ErrorKind::External,
            };
            Error::new(kind, refusal.message)
        }
        Io(IoError::Io(cause)) => error!(Transient, "{cause}"),
        Io(cause) => error!(External, "{cause}"),
        Driver(cause @ DriverError::ConnectionClosed) => error!(Transient, "{cause}"),
        other => error!(External, "{other}"),
    }
}

fn quote(name: &str) -> String {
    Dialect::MySql.quote(name)
}

fn names(schema: &Schema) -> String {
    list(schema.fields().iter().map(|field| quote(field.name())))
}

/// A row's placeholders. A decimal is bound as text, which a comparison would turn into a float.
fn placeholders(schema: &Schema) -> String {
    list(schema.fields().iter().map(|field| match field.data_type() {
        DataType::Decimal128(precision, scale @ ..=30) => format!("CAST(? AS DECIMAL({precision}, {scale}))"),
        _ => "?".to_owned(),
    }))
}

fn values_of(column: &dyn Array, zone: Tz) -> Result<Vec<Value>> {
    Ok(match column.data_type() {
        exact if exact.is_integer() || *exact == DataType::Boolean => {
            cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(Value::from).collect()
        }
        float if float.is_floating() => {
            let values = cast(column, &DataType::Float64)?;
            let values = values.as_primitive::<Float64Type>();
            if let Some(value) = values.iter().flatten().find(|value| !value.is_finite()) {
                bail!(Data, "MySQL has no {value}");
            }
            values.iter().map(Value::from).collect()
        }
        DataType::Binary => column.as_binary::<i32>().iter().map(Value::from).collect(),
        _ => {
            let (writer, mut text) = (TextWriter::new(column, zone)?, Vec::new());
            let value = |row| {
                text.clear();
                writer.write(row, &mut text);
                if writer.is_null(row) { Value::NULL } else { Value::Bytes(text.clone()) }
            };
            (0..column.len()).map(value).collect()
        }
    })
}

/// A value of a result as text, which is in `buffer` unless the server sent it so.
fn text_of<'a>(value: &'a Value, is_bits: bool, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    buffer.clear();
    match *value {
        Value::NULL => return None,
        Value::Bytes(ref bits) if is_bits => {
            write_integer(bits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)), buffer)
        }
        Value::Bytes(ref bytes) => return Some(bytes),
        Value::Int(number) => write_integer(number, buffer),
        Value::UInt(number) => write_integer(number, buffer),
        Value::Float(number) => write_float(number, buffer),
        Value::Double(number) => write_float(number, buffer),
        Value::Date(year, month, day, hours, minutes, seconds, micros) => {
            write!(buffer, "{year:04}-{month:02}-{day:02}").ok()?;
            if (hours, minutes, seconds, micros) != (0, 0, 0, 0) {
                write!(buffer, " {hours:02}:{minutes:02}:{seconds:02}.{micros:06}").ok()?;
            }
        }
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            write!(buffer, "{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}").ok()?;
        }
    }
    Some(buffer)
}

fn parse(column: &mut Column, row: usize, text: &[u8]) -> bool {
    match column.data_type() {
        DataType::Binary => column.set_bytes(row, text),
        DataType::Utf8 => simdutf8::basic::from_utf8(text).is_ok() && column.set_bytes(row, text),
        _ => column.set_text(row, text),
    }
}

impl MySql {
    fn number(&mut self, sql: &str, values: Vec<Value>) -> Result<Option<u64>> {
        let row: Option<Row> = self.driver.wait(self.conn.exec_first(sql, values), explain)?;
        Ok(row.and_then(|row| row.get_opt(0)?.ok()))
    }

    /// A batch's values, row after row.
    fn bind(&self, rows: &Batch) -> Result<Vec<Value>> {
        let columns = rows.columns().iter().map(|column| Ok(values_of(column, self.zone)?.into_iter()));
        let (mut columns, mut values) = (columns.collect::<Result<Vec<_>>>()?, Vec::new());
        (0..rows.num_rows()).for_each(|_| values.extend(columns.iter_mut().filter_map(Iterator::next)));
        Ok(values)
    }

    /// Calls `run` with lists of tuples and their values. Their lengths are powers of two, so few statements are prepared.
    fn in_lists(&mut self, rows: &Batch, mut run: impl FnMut(&mut Self, &str, Vec<Value>) -> Result<()>) -> Result<()> {
        let (tuple, width) = (format!("({})", placeholders(rows.records().schema_ref())), rows.columns().len());
        let size =
            |values: &[Value]| OVERHEAD + values.iter().map(|value| value.bin_len() as usize + OVERHEAD).sum::<usize>();
        let mut values = self.bind(rows)?.into_iter();
        while values.len() > 0 {
            let mut count = 1 << (values.len().min(MOST_PLACEHOLDERS) / width).min(MOST_TUPLES).ilog2();
            while size(&values.as_slice()[..count * width]) > self.largest_packet {
                if count == 1 {
                    bail!(Data, "it is larger than the server's max_allowed_packet");
                }
                count /= 2;
            }
            run(self, &vec![tuple.as_str(); count].join(","), values.by_ref().take(count * width).collect())?;
        }
        Ok(())
    }

    fn run(&mut self, sql: &str, values: Vec<Value>) -> Result<()> {
        self.driver.wait(self.conn.exec_drop(sql, values), explain)
    }

    fn select(&mut self, table: &TableName, clauses: &str, values: Vec<Value>, into: &mut Gatherer<'_>) -> Result<()> {
        let sql =
            format!("SELECT {} FROM {} {clauses}", into.select_list(|field| Ok(quote(field.name())))?, table.quoted());
        let (mut rows, mut buffer) = (self.driver.wait(self.conn.exec_iter(sql, values), explain)?, Vec::new());
        while let Some(row) = self.driver.wait(rows.next(), explain)? {
            for column in 0..into.schema.fields().len() {
                let is_bits = row.columns_ref()[column].column_type() == ColumnType::MYSQL_TYPE_BIT
                    && *into.schema.field(column).data_type() != DataType::Binary;
                if let Some(text) = text_of(&row[column], is_bits, &mut buffer) {
                    into.set(column, text, parse)?;
                }
            }
            into.end_row()?;
        }
        Ok(())
    }

    /// Counts what `source`, a view of the information schema, lists about a table. `rest` follows the conditions.
    fn count_about(&mut self, table: &TableName, source: &str, rest: &str, more: Vec<Value>) -> Result<u64> {
        let sql = format!(
            "SELECT COUNT(*) FROM {source} WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? {rest}"
        );
        let (database, name) = table.split();
        Ok(self.number(&sql, [vec![database.into(), name.into()], more].concat())?.unwrap_or(0))
    }
}

impl Connection for MySql {
    fn execute(&mut self, sql: &str) -> Result<()> {
        self.driver.wait(self.conn.query_drop(sql), explain)
    }

    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN")
    }

    /// MySQL defers none.
    fn check_constraints(&mut self) -> Result<()> {
        Ok(())
    }

    fn check_writable(&mut self, table: &TableName, columns: &SchemaRef, key: &[usize]) -> Result<()> {
        let sql = format!("INSERT INTO {} ({}) VALUES ({})", table.quoted(), names(columns), placeholders(columns));
        self.driver.wait(self.conn.prep(sql), explain)?;
        if key.is_empty() {
            return Ok(());
        }
        // Without a unique index, an update would add a second row and say nothing.
        let wanted = key.iter().map(|&column| Value::from(columns.field(column).name()));
        let is_that_key = format!(
            "AND non_unique = 0 GROUP BY index_name HAVING COUNT(*) = {0} AND SUM(column_name IN ({1})) = {0}",
            key.len(),
            vec!["?"; key.len()].join(",")
        );
        if self.count_about(table, "information_schema.statistics", &is_that_key, wanted.collect())? == 0 {
            bail!(
                External,
                "it has no primary or unique key on ({}), which the declared PRIMARY KEY needs",
                names(&columns.project(key)?)
            );
        }
        Ok(())
    }

    fn has_transactions(&mut self, table: &TableName) -> Result<bool> {
        let source = "information_schema.tables JOIN information_schema.engines USING (engine)";
        Ok(self.count_about(table, source, "AND transactions <> 'YES'", Vec::new())? == 0)
    }

    fn insert(&mut self, table: &TableName, rows: &Batch, key: &[usize]) -> Result<()> {
        let schema = rows.records().schema_ref();
        let changes = list(schema.fields().iter().map(|field| format!("{0} = VALUES({0})", quote(field.name()))));
        let action = if key.is_empty() { String::new() } else { format!(" ON DUPLICATE KEY UPDATE {changes}") };
        let start = format!("INSERT INTO {} ({}) VALUES ", table.quoted(), names(schema));
        self.in_lists(rows, |this, tuples, values| this.run(&[&start, tuples, &action].concat(), values))
    }

    fn delete(&mut self, table: &TableName, keys: &Batch) -> Result<()> {
        let start = format!("DELETE FROM {} WHERE ({})", table.quoted(), names(keys.records().schema_ref()));
        self.in_lists(keys, |this, tuples, values| this.run(&format!("{start} IN ({tuples})"), values))
    }

    fn find(&mut self, table: &TableName, keys: &Batch, columns: &SchemaRef) -> Result<Batch> {
        let (start, width) = (format!("WHERE ({})", names(keys.records().schema_ref())), keys.columns().len());
        let encoded = Rows::encode(keys.columns(), keys.num_rows());
        let (mut unasked, mut batches) = (encoded.iter(), Vec::new());
        self.in_lists(keys, |this, tuples, values| {
            let asked: HashSet<_> = unasked.by_ref().take(values.len() / width).collect();
            let clause = format!("{start} IN ({tuples})");
            let rows = Gatherer::collect(columns, Some(this.zone), |into| this.select(table, &clause, values, into))?;
            // Under a collation that ignores case, a row would also come for a key in another list.
            let found = Rows::encode(&rows.columns()[..width], rows.num_rows());
            batches.push(rows.filter(&found.iter().map(|key| Some(asked.contains(key))).collect())?);
            Ok(())
        })?;
        Batch::concat(&batches)
    }

    fn scan(&mut self, table: &TableName, part: &Part<'_>, into: &mut Gatherer<'_>) -> Result<()> {
        let values = part.after.map_or(Ok(Vec::new()), |after| self.bind(after))?;
        self.select(table, &part.clauses(|name| Ok(quote(name)), &placeholders(part.order))?, values, into)
    }

    fn lock(&mut self, lock: u32) -> Result<()> {
        match self.number("SELECT GET_LOCK(?, 60)", lock_name(lock))? {
            Some(1) => Ok(()),
            _ => bail!(Transient, "another process of this job is writing"),
        }
    }

    fn unlock(&mut self, lock: u32) -> Result<()> {
        self.run("DO RELEASE_LOCK(?)", lock_name(lock))
    }

    fn evict(&mut self, lock: u32) -> Result<()> {
        let Some(holder) = self.number("SELECT IS_USED_LOCK(?)", lock_name(lock))? else { return Ok(()) };
        let kill = async {
            match self.conn.query_drop(format!("KILL {holder}")).await {
                Err(mysql_async::Error::Server(refusal)) if refusal.code == UNKNOWN_SESSION => Ok(()),
                killed => killed,
            }
        };
        self.driver.wait(kill, explain)
    }
}

fn lock_name(lock: u32) -> Vec<Value> {
    vec![format!("weir-{lock:08x}").into()]
}
