//! The writes that take tables' unreadable records.

use std::sync::Arc;

use arrow::array::StringArray;

use super::{Translator, Write};
use crate::connector::DeadLetter;
use crate::error::{Result, bail, suggestion};
use crate::function::Expr;
use crate::sql::catalog::Entry;
use crate::sql::parse::{ColumnKind, Name};
use crate::sql::plan::{Op, Plan, TableScan};

impl Translator {
    /// The writes for the tables that have been read so far. They belong after the job's own.
    pub fn take_dead_letters(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.dead_letters).into_values().collect()
    }

    /// Plans where a scan's unreadable records go, if its options say so.
    pub(super) fn plan_dead_letters(
        &mut self,
        entry: &Entry,
        hint: &[(String, String)],
        scan: &TableScan,
    ) -> Result<()> {
        let Some(target) = scan.connector.dead_letter_table() else { return Ok(()) };
        let options: std::collections::BTreeMap<_, _> = entry.table()?.options.iter().chain(hint).cloned().collect();
        let ignores = |(key, value): &(&String, &String)| {
            key.ends_with(".ignore-parse-errors") && value.trim().eq_ignore_ascii_case("true")
        };
        if let Some((key, _)) = options.iter().find(ignores) {
            bail!(Invalid, "'{key}' would keep bad records from '{}'; set only one of them", DeadLetter::OPTION);
        }
        let write = self.write_letters(target, &entry.path.0, scan);
        let write = write.map_err(|error| error.at(format_args!("its dead letter table '{target}'")))?;
        self.dead_letters.insert(scan.identity.clone(), write);
        Ok(())
    }

    fn write_letters(&mut self, target: &str, database: &str, scan: &TableScan) -> Result<Write> {
        let name = Name::from_parts(target.split('.').map(str::to_owned).collect())?;
        let entry = Arc::clone(self.catalog.get_within(&name, database)?);
        let (table, schema) = (entry.table()?, DeadLetter::schema());
        let columns: Vec<_> =
            schema.fields().iter().map(|field| self.new_column(field.name(), field.data_type().clone())).collect();
        let source = ("source".to_owned(), Expr::Literal(Arc::new(StringArray::from(vec![scan.name.as_str()]))));
        let values: Vec<_> =
            [source].into_iter().chain(columns.iter().map(|column| (column.name.clone(), column.expr()))).collect();
        let mut given = Vec::new();
        for column in &table.columns {
            let ColumnKind::Physical(sql_type) = &column.kind else { continue };
            let Some((name, value)) = values.iter().find(|(name, _)| *name == column.name) else {
                let names: Vec<_> = values.iter().map(|(name, _)| name.as_str()).collect();
                let hint = suggestion(&column.name, &names);
                bail!(Invalid, "it has a column '{}', but may have only {}{hint}", column.name, names.join(", "));
            };
            let value = self.cast(value.clone(), &sql_type.data_type);
            given.push((name.clone(), value.map_err(|error| error.at(format_args!("column '{name}'")))?));
        }
        self.write(
            &entry.path.0,
            table,
            &[],
            &given,
            Plan::new(Op::DeadLetters(scan.identity.clone()), columns, Vec::new()),
        )
    }
}
