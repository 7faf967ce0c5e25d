//! SHOW and DESCRIBE.

use std::collections::BTreeSet;

use super::{Rows, Session};
use crate::data::types;
use crate::error::Result;
use crate::function::{self, Expr};
use crate::operator::over::OverCall;
use crate::runtime::{Job, JobStatus};
use crate::secret;
use crate::sql::catalog::CATALOG_NAME;
use crate::sql::parse::render::{identifier, quoted};
use crate::sql::parse::{ColumnDefinition, ColumnKind, Listing, Name, ObjectKind};

fn identifiers(names: &[String]) -> String {
    names.iter().map(identifier).collect::<Vec<_>>().join(", ")
}

/// A column's declared type, and what else says where its values come from.
fn declaration(column: &ColumnDefinition) -> (Option<String>, Option<String>) {
    match &column.kind {
        ColumnKind::Physical(sql_type) => (Some(sql_type.to_string()), None),
        ColumnKind::Computed(_, text) => (None, Some(format!("AS {text}"))),
        ColumnKind::Metadata { sql_type, key, is_virtual } => (
            Some(sql_type.to_string()),
            Some(format!("METADATA FROM {}{}", quoted(key), if *is_virtual { " VIRTUAL" } else { "" })),
        ),
    }
}

fn is_not_null(column: &ColumnDefinition) -> bool {
    matches!(&column.kind, ColumnKind::Physical(sql_type) | ColumnKind::Metadata { sql_type, .. } if sql_type.not_null)
}

impl Session {
    pub(super) fn show(&self, listing: Listing, database: Option<&Name>, like: Option<(bool, String)>) -> Result<Rows> {
        let entries = |kinds: &[ObjectKind]| {
            let listed = self.catalog.entries(database)?.filter(|entry| kinds.contains(&entry.kind()));
            Result::<_>::Ok(listed.map(|entry| entry.path.1.clone()).collect())
        };
        let (title, names): (_, BTreeSet<String>) = match listing {
            Listing::Jobs => return self.show_jobs(),
            Listing::Tables => ("table name", entries(&[ObjectKind::Table, ObjectKind::View])?),
            Listing::Views => ("view name", entries(&[ObjectKind::View])?),
            Listing::Databases => ("database name", self.catalog.database_names().cloned().collect()),
            Listing::CurrentDatabase => ("current database name", [self.catalog.current_database().into()].into()),
            Listing::Catalogs => ("catalog name", [CATALOG_NAME.into()].into()),
            Listing::CurrentCatalog => ("current catalog name", [CATALOG_NAME.into()].into()),
            Listing::Functions => ("function name", self.function_names().map(Into::into).collect()),
        };
        let mut rows = Vec::new();
        for name in names {
            if like
                .as_ref()
                .map_or(Ok(true), |(wanted, pattern)| self.is_like(&name, pattern).map(|found| found == *wanted))?
            {
                rows.push([Some(name)]);
            }
        }
        Rows::of_text([title], rows)
    }

    pub(crate) fn function_names(&self) -> impl Iterator<Item = &'static str> {
        function::names()
            .chain(function::aggregate::names())
            .chain(OverCall::NAMES)
            .chain(self.catalog.function_names())
    }

    fn is_like(&self, name: &str, pattern: &str) -> Result<bool> {
        let args = [name, pattern].map(Expr::text);
        Ok(function::call("LIKE", args.into(), &self.settings.plan.env)?.is_true())
    }

    fn show_jobs(&self) -> Result<Rows> {
        let row = |job: Job| {
            let error = if let JobStatus::Failed(error) = job.status() { Some(error.to_string()) } else { None };
            [Some(job.id().to_owned()), job.name().map(str::to_owned), Some(job.status().name().to_owned()), error]
        };
        Rows::of_text(["job id", "job name", "status", "error"], self.jobs.all().into_iter().map(row).collect())
    }

    pub(super) fn show_settings(&self) -> Result<Rows> {
        let row = |(key, value): (&String, &String)| [Some(key.clone()), Some(secret::shown(key, value))];
        Rows::of_text(["key", "value"], self.values.iter().map(row).collect())
    }

    pub(super) fn describe(&self, name: &Name) -> Result<Rows> {
        let entry = self.catalog.get(name)?;
        let table = entry.table().ok();
        let rows = entry.schema.fields().iter().enumerate().map(|(position, field)| {
            let column = table.map(|table| &table.columns[position]);
            let (declared, extras) = column.map(declaration).unwrap_or_default();
            let key = table
                .filter(|table| table.primary_key.contains(field.name()))
                .map(|table| format!("PRI({})", table.primary_key.join(", ")));
            let watermark =
                table.and_then(|table| table.watermark.as_ref()).filter(|watermark| watermark.column == *field.name());
            let nullable = key.is_none() && !column.is_some_and(is_not_null);
            let data_type = declared.unwrap_or_else(|| types::name(field.data_type()));
            [
                Some(field.name().clone()),
                Some(data_type),
                Some(nullable.to_string().to_uppercase()),
                key,
                extras,
                watermark.map(|watermark| watermark.text.clone()),
            ]
        });
        Rows::of_text(["name", "type", "null", "key", "extras", "watermark"], rows.collect())
    }

    pub(super) fn show_create_table(&self, name: &Name) -> Result<Rows> {
        let table = self.catalog.get(name)?.table()?;
        let comment = |comment: &Option<String>| comment.as_deref().map(|text| format!("COMMENT {}", quoted(text)));
        let column = |column: &ColumnDefinition| {
            let (declared, extras) = declaration(column);
            let not_null = is_not_null(column).then(|| "NOT NULL".to_owned());
            [Some(identifier(&column.name)), declared, not_null, extras, comment(&column.comment)]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mut elements: Vec<_> = table.columns.iter().map(column).collect();
        elements.extend(
            table
                .watermark
                .iter()
                .map(|watermark| format!("WATERMARK FOR {} AS {}", identifier(&watermark.column), watermark.text)),
        );
        elements.extend(
            (!table.primary_key.is_empty())
                .then(|| format!("PRIMARY KEY ({}) NOT ENFORCED", identifiers(&table.primary_key))),
        );
        let partitions = (!table.partition_keys.is_empty())
            .then(|| format!("PARTITIONED BY ({})", identifiers(&table.partition_keys)));
        let clauses: String =
            comment(&table.comment).into_iter().chain(partitions).map(|clause| clause + " ").collect();
        let shown = if self.catalog.reads_environment { secret::shown_with_references } else { secret::shown };
        let options: Vec<_> = table
            .options
            .iter()
            .map(|(key, value)| format!("{} = {}", quoted(key), quoted(&shown(key, value))))
            .collect();
        let text = format!(
            "CREATE TABLE {} (\n  {}\n) {clauses}WITH (\n  {}\n)",
            identifier(&table.name.object),
            elements.join(",\n  "),
            options.join(",\n  ")
        );
        Rows::of_text(["result"], text.lines().map(|line| [Some(line.to_owned())]).collect())
    }
}
