//! CREATE TABLE and CREATE VIEW.

use arrow::datatypes::DataType;

use super::{Outcome, Session};
use crate::data::types;
use crate::error::{Result, bail, error};
use crate::sql::catalog::{Definition, Entry};
use crate::sql::parse::{ColumnDefinition, ColumnKind, CreateTable, CreateView, Insert, Name, ObjectKind};

impl Session {
    /// Where a new table or view goes, or `None` if IF NOT EXISTS finds one there.
    pub(super) fn free_path(&self, name: &Name, if_not_exists: bool) -> Result<Option<(String, String)>> {
        let path = self.catalog.path(name, self.catalog.current_database())?;
        match self.catalog.at(&path) {
            Some(_) if if_not_exists => Ok(None),
            Some(_) => Err(error!(Invalid, "'{name}' already exists").about(&name.object)),
            None => Ok(Some(path)),
        }
    }

    pub(super) async fn create_table(&mut self, table: CreateTable) -> Result<Outcome> {
        let before = self.catalog.clone();
        let Some(insert) = self.define_table(table)? else { return Ok(Outcome::Done) };
        // The table of a job that cannot start is not kept.
        self.insert(&[insert]).await.map(Outcome::Job).inspect_err(|_| self.catalog = before)
    }

    /// Adds a table to the catalog. For CREATE TABLE AS, it returns the INSERT that is still to run.
    pub(super) fn define_table(&mut self, table: CreateTable) -> Result<Option<Insert>> {
        let Some(path) = self.free_path(&table.name, table.if_not_exists)? else { return Ok(None) };
        let (mut table, mut insert) = (self.catalog.expand_like(table)?, None);
        if let Some(query) = table.query.take() {
            let selected = self.translator().select(&query)?.schema();
            for field in selected
                .fields()
                .iter()
                .filter(|field| table.columns.iter().all(|own| own.name != *field.name()))
                .collect::<Vec<_>>()
            {
                if *field.data_type() == DataType::Null {
                    bail!(Invalid, "column '{}' is NULL with no type; add a CAST", field.name());
                }
                let kind = ColumnKind::Physical(field.data_type().clone().into());
                table.columns.push(ColumnDefinition { name: field.name().clone(), kind, comment: None });
            }
            let columns = Some(selected.fields().iter().map(|field| field.name().clone()).collect());
            insert =
                Some(Insert { table: table.name.clone(), options: Vec::new(), partition: Vec::new(), columns, query });
        }
        let schema = self
            .translator()
            .check_table(&table)
            .map_err(|error| error.at(format_args!("table '{}'", table.name)).about(&table.name.object))?;
        self.catalog_mut().insert(Entry { path, schema, definition: Definition::Table(Box::new(table)) });
        Ok(insert)
    }

    pub(super) fn create_view(
        &mut self,
        CreateView { name, if_not_exists, or_replace, columns, query }: CreateView,
    ) -> Result<()> {
        let path = match self.catalog.at(&self.catalog.path(&name, self.catalog.current_database())?) {
            Some(old) if or_replace && old.kind() == ObjectKind::View => Some(old.path.clone()),
            _ => self.free_path(&name, if_not_exists)?,
        };
        let Some(path) = path else { return Ok(()) };
        let mut schema = self.translator().select(&query)?.schema();
        if let Some(names) = columns {
            if names.len() != schema.fields().len() {
                bail!(
                    Invalid,
                    "the view '{name}' names {} columns, but its query has {}",
                    names.len(),
                    schema.fields().len()
                );
            }
            schema =
                types::schema(names.into_iter().zip(schema.fields().iter().map(|field| field.data_type().clone())));
        }
        let definition = Definition::View(query, self.catalog.current_database().to_owned());
        self.catalog_mut().insert(Entry { path, schema, definition });
        Ok(())
    }
}
