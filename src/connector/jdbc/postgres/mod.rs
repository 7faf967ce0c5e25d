//! PostgreSQL. Each column of a batch is bound as one array of text, which the server casts to the column's type.

mod values;

use std::collections::HashMap;
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::BooleanArray;
use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::TryStreamExt;
use native_tls::{Certificate, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};

use self::values::{TextArray, parse};
use super::address::{Address, Dialect, Tls};
use super::connection::{Connection, Driver, Gatherer, Part, list};
use super::name::TableName;
use crate::data::Batch;
use crate::error::{Error, ErrorKind, Result, error, suggestion};

/// The spellings that [`values`] reads and writes.
const SETTINGS: [(&str, &str); 4] =
    [("TimeZone", "UTC"), ("DateStyle", "ISO"), ("bytea_output", "hex"), ("extra_float_digits", "3")];
/// The first half of weir's advisory locks: "weir" in ASCII.
const LOCK_CLASS: i32 = 0x7765_6972;

struct Postgres {
    client: Client,
    driver: Driver,
    described: HashMap<TableName, Arc<Columns>>,
}

pub fn connect(address: &Address) -> Result<Box<dyn Connection>> {
    let mut config = Config::new();
    config.host(&address.host).port(address.port).keepalives_idle(Duration::from_secs(60));
    address.user.iter().for_each(|user| _ = config.user(user));
    address.password.iter().for_each(|password| _ = config.password(password));
    if !address.database.is_empty() {
        config.dbname(&address.database);
    }
    config.ssl_mode(match address.tls {
        Tls::Off => SslMode::Disable,
        Tls::Preferred => SslMode::Prefer,
        _ => SslMode::Require,
    });
    let mut driver = Driver::new(address.connect_timeout)?;
    let (client, connection) = driver.wait(config.connect(tls_connector(address)?), explain)?;
    driver.runtime.spawn(connection);
    let given = address.settings.iter().map(|(name, value)| (*name, value.as_str()));
    let (names, values): (Vec<_>, Vec<_>) = SETTINGS.into_iter().chain(given).unzip();
    let set = "SELECT set_config(name, value, false) FROM unnest($1, $2) AS settings (name, value)";
    driver.wait(client.execute_typed(set, &[(&names, Type::TEXT_ARRAY), (&values, Type::TEXT_ARRAY)]), explain)?;
    driver.timeout = address.socket_timeout;
    Ok(Box::new(Postgres { client, driver, described: HashMap::new() }))
}

fn tls_connector(address: &Address) -> Result<MakeTlsConnector> {
    let failed = |cause| error!(Invalid, "cannot set TLS up: {cause}");
    let mut builder = TlsConnector::builder();
    builder.danger_accept_invalid_certs(address.tls < Tls::VerifyIssuer);
    builder.danger_accept_invalid_hostnames(address.tls < Tls::VerifyHost);
    if let Some(pem) = address.read_root_certificates()? {
        builder.disable_built_in_roots(true);
        Certificate::stack_from_pem(&pem)
            .map_err(failed)?
            .into_iter()
            .for_each(|root| _ = builder.add_root_certificate(root));
    }
    builder.build().map(MakeTlsConnector::new).map_err(failed)
}

fn explain(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let is_network = error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
        let cause = error.source().map_or_else(String::new, |cause| format!(": {cause}"));
        return Error::new(
            if is_network { ErrorKind::Transient } else { ErrorKind::External },
            format!("{error}{cause}"),
        );
    };
    let code = refusal.code().code();
    let is_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| code.starts_with(prefix));
    let kind = if is_any(&["08", "25006", "25P03", "40", "53", "55P03", "57", "58"]) {
        ErrorKind::Transient
    } else if is_any(&["21", "22", "23", "44", "54", "P0"]) {
        ErrorKind::Data
    } else {
        ErrorKind::External
    };
    Error::new(kind, refusal.message())
}

/// A table's columns as the server has them.
struct Columns(Vec<(String, Type)>);

impl Columns {
    /// Flink leaves names unquoted, so one in mixed case also stands for the column in lower case.
    fn find(&self, name: &str) -> Result<&(String, Type)> {
        let named = |name: &str| self.0.iter().find(|(known, _)| known == name);
        let hint = || suggestion(name, self.0.iter().map(|(known, _)| known));
        named(name)
            .or_else(|| named(&name.to_ascii_lowercase()))
            .ok_or_else(|| error!(External, "there is no column '{name}'{}", hint()))
    }

    fn name(&self, name: &str) -> Result<String> {
        Ok(Dialect::Postgres.quote(&self.find(name)?.0))
    }

    /// A column of the table that is called `t`. In ORDER BY, a bare name would mean its text in the SELECT list.
    fn qualified(&self, name: &str) -> Result<String> {
        Ok(format!("t.{}", self.name(name)?))
    }

    /// Text as a value for a column. The type has no length, since a cast would cut off what an assignment refuses.
    fn cast(&self, field: &Field, text: &str) -> Result<String> {
        let (_, stored) = self.find(field.name())?;
        let target = match *stored {
            Type::INT2 | Type::INT4 | Type::INT8 if field.data_type().is_integer() => "int8".to_owned(),
            Type::INT2 | Type::INT4 | Type::INT8 if field.data_type().is_numeric() => "numeric".to_owned(),
            _ => [stored.schema(), stored.name()].map(|part| Dialect::Postgres.quote(part)).join("."),
        };
        Ok(format!("CAST({text} AS {target})"))
    }

    /// A query of the rows of a batch that is bound.
    fn bound_rows(&self, schema: &Schema) -> Result<String> {
        let numbers = || 1..=schema.fields().len();
        let values = each(schema, |number, field| self.cast(field, &format!("c{number}")))?;
        let (arrays, names) = (list(numbers().map(|n| format!("${n}"))), list(numbers().map(|n| format!("c{n}"))));
        Ok(format!("SELECT {values} FROM unnest({arrays}) AS bound ({names})"))
    }

    /// The condition that a row has one of the keys that are bound.
    fn has_bound_key(&self, keys: &Schema) -> Result<String> {
        Ok(format!("({}) IN ({})", each(keys, |_, field| self.qualified(field.name()))?, self.bound_rows(keys)?))
    }
}

/// A list with an item for each column, which are numbered from 1.
fn each(schema: &Schema, item: impl Fn(usize, &Field) -> Result<String>) -> Result<String> {
    Ok(list((1..).zip(schema.fields()).map(|(number, field)| item(number, field)).collect::<Result<Vec<_>>>()?))
}

impl Postgres {
    fn columns(&mut self, table: &TableName) -> Result<Arc<Columns>> {
        if !self.described.contains_key(table) {
            let statement =
                self.driver.wait(self.client.prepare(&format!("SELECT * FROM {}", table.quoted())), explain)?;
            let columns = statement.columns().iter().map(|column| (column.name().to_owned(), column.type_().clone()));
            self.described.insert(table.clone(), Arc::new(Columns(columns.collect())));
        }
        Ok(Arc::clone(&self.described[table]))
    }

    fn run(&self, sql: &str, bound: &Batch) -> Result<()> {
        let arrays = TextArray::of_each(bound.columns())?;
        let values: Vec<_> = arrays.iter().map(|array| (array as &(dyn ToSql + Sync), Type::TEXT_ARRAY)).collect();
        self.driver.wait(self.client.execute_typed(sql, &values), explain).map(drop)
    }

    fn select(
        &mut self,
        table: &TableName,
        clauses: &str,
        bound: Option<&Batch>,
        into: &mut Gatherer<'_>,
    ) -> Result<()> {
        let columns = self.columns(table)?;
        let texts = into.select_list(|field| Ok(format!("CAST({} AS text)", columns.qualified(field.name())?)))?;
        let sql = format!("SELECT {texts} FROM {} AS t {clauses}", table.quoted());
        let arrays = TextArray::of_each(bound.map_or(&[], Batch::columns))?;
        let values = arrays.iter().map(|array| (array, Type::TEXT_ARRAY));
        let mut rows = Box::pin(self.driver.wait(self.client.query_typed_raw(&sql, values), explain)?);
        while let Some(row) = self.driver.wait(rows.try_next(), explain)? {
            for column in 0..into.schema.fields().len() {
                if let Some(text) = row.try_get::<_, Option<&str>>(column).map_err(explain)? {
                    into.set(column, text.as_bytes(), parse)?;
                }
            }
            into.end_row()?;
        }
        Ok(())
    }

    /// Tells for each row whether `casts` takes it.
    fn sift(&self, casts: &str, rows: &Batch, fitting: &mut Vec<bool>) -> Result<()> {
        let (count, half) = (rows.num_rows(), rows.num_rows() / 2);
        match self.run(casts, rows) {
            Err(error) if error.kind() != ErrorKind::Data => return Err(error),
            Err(_) if count > 1 => {
                self.sift(casts, &rows.slice(0, half), fitting)?;
                self.sift(casts, &rows.slice(half, count - half), fitting)?;
            }
            outcome => fitting.extend(std::iter::repeat_n(outcome.is_ok(), count)),
        }
        Ok(())
    }
}

impl Connection for Postgres {
    fn execute(&mut self, sql: &str) -> Result<()> {
        self.driver.wait(self.client.batch_execute(sql), explain)
    }

    /// At a stricter level, a read after [`lock`](Self::lock) would miss what the lock's last holder wrote.
    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    }

    fn check_constraints(&mut self) -> Result<()> {
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")
    }

    fn check_writable(&mut self, table: &TableName, columns: &SchemaRef, key: &[usize]) -> Result<()> {
        self.begin()?;
        self.insert(table, &Batch::decode(columns, std::iter::empty())?, key)?;
        self.execute("ROLLBACK")
    }

    fn has_transactions(&mut self, _table: &TableName) -> Result<bool> {
        Ok(true)
    }

    fn insert(&mut self, table: &TableName, rows: &Batch, key: &[usize]) -> Result<()> {
        let (columns, schema) = (self.columns(table)?, rows.records().schema_ref());
        let names = schema.fields().iter().map(|field| columns.name(field.name())).collect::<Result<Vec<_>>>()?;
        let mut sql = format!("INSERT INTO {} ({}) {}", table.quoted(), names.join(", "), columns.bound_rows(schema)?);
        if !key.is_empty() {
            let others = (0..names.len()).filter(|column| !key.contains(column));
            let changes = list(others.map(|column| format!("{0} = excluded.{0}", names[column])));
            let action = if changes.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {changes}") };
            sql += &format!(" ON CONFLICT ({}) DO {action}", list(key.iter().map(|&column| names[column].clone())));
        }
        self.run(&sql, rows)
    }

    fn delete(&mut self, table: &TableName, keys: &Batch) -> Result<()> {
        let condition = self.columns(table)?.has_bound_key(keys.records().schema_ref())?;
        self.run(&format!("DELETE FROM {} AS t WHERE {condition}", table.quoted()), keys)
    }

    fn find(&mut self, table: &TableName, keys: &Batch, wanted: &SchemaRef) -> Result<Batch> {
        let (columns, schema) = (self.columns(table)?, keys.records().schema_ref());
        // A key that the column's type cannot hold, such as a text that is no UUID, has no row. It would fail the query.
        let mut fitting = Vec::new();
        if schema.fields().iter().all(|field| field.data_type().is_integer()) {
            fitting.resize(keys.num_rows(), true);
        } else {
            self.sift(
                &format!("SELECT count(cast_keys) FROM ({}) AS cast_keys", columns.bound_rows(schema)?),
                keys,
                &mut fitting,
            )?;
        }
        let keys = keys.filter(&BooleanArray::from(fitting))?;
        let clause = format!("WHERE {}", columns.has_bound_key(schema)?);
        Gatherer::collect(wanted, None, |into| self.select(table, &clause, Some(&keys), into))
    }

    fn scan(&mut self, table: &TableName, part: &Part<'_>, into: &mut Gatherer<'_>) -> Result<()> {
        if part.order.fields().is_empty() {
            self.execute("SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0")?;
        }
        let columns = self.columns(table)?;
        let after = each(part.order, |number, field| columns.cast(field, &format!("${number}[1]")))?;
        self.select(table, &part.clauses(|name| columns.qualified(name), &after)?, part.after, into)
    }

    fn lock(&mut self, lock: u32) -> Result<()> {
        self.execute(&format!("SELECT pg_advisory_xact_lock({LOCK_CLASS}, {})", lock >> 1))
    }

    fn unlock(&mut self, _lock: u32) -> Result<()> {
        Ok(())
    }

    fn evict(&mut self, lock: u32) -> Result<()> {
        self.execute(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_database ON database = pg_database.oid \
             WHERE datname = current_database() AND locktype = 'advisory' AND granted \
             AND classid = {LOCK_CLASS} AND objid = {} AND objsubid = 2",
            lock >> 1
        ))
    }
}
