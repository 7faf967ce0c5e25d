//! Brings columns that carry their own types into those of another schema.
//!
//! Fields go by name, and one that is missing is NULL. A conversion that would lose a value, or guess a unit, is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields, Int64Type, SchemaRef, TimeUnit};
use arrow::error::ArrowError;

use super::infer::check_whole;
use crate::data::{Batch, time, types};
use crate::error::{Error, Result, bail, error};

pub fn conform(records: &RecordBatch, schema: &SchemaRef) -> Result<Batch> {
    let rows = records.num_rows();
    let columns = conform_fields(records.schema_ref().fields(), records.columns(), schema.fields(), rows)?;
    match schema.fields().iter().zip(&columns).find(|(field, column)| !field.is_nullable() && column.null_count() > 0) {
        Some((field, _)) => bail!(Data, "column `{}` is NULL, which its schema does not allow", field.name()),
        None => Batch::new(schema, columns, rows),
    }
}

/// Where a name is among some fields: exactly if it is, or else in another case.
pub fn position(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.find(name).map(|(position, _)| position);
    exact.or_else(|| fields.iter().position(|field| field.name().to_lowercase() == name.to_lowercase()))
}

/// Refuses data that would give only NULLs, which is most likely of another table.
/// With `strict`, it also refuses data of which something would be lost.
pub fn check_fields(found: &Fields, declared: &Fields, strict: bool) -> Result<()> {
    if declared.iter().all(|field| position(found, field.name()).is_none()) {
        let names: Vec<_> = found.iter().map(|field| field.name().as_str()).collect();
        bail!(Data, "it has none of the table's columns, but `{}`", names.join("`, `"))
    }
    if strict { check_whole(found, declared) } else { Ok(()) }
}

fn conform_fields(fields: &Fields, columns: &[ArrayRef], wanted: &Fields, rows: usize) -> Result<Vec<ArrayRef>> {
    let conformed = wanted.iter().map(|field| match position(fields, field.name()) {
        Some(at) => conform_array(&columns[at], field.data_type())
            .map_err(|error| error.at(format_args!("column `{}`", field.name()))),
        None => Ok(new_null_array(field.data_type(), rows)),
    });
    conformed.collect()
}

fn conform_array(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), wanted) {
        (found, _) if found == wanted => Arc::clone(array),
        (DataType::Null, _) => new_null_array(wanted, array.len()),
        (DataType::Struct(found), DataType::Struct(fields)) => {
            let (rows, nulls) = (array.len(), array.nulls().cloned());
            let columns = conform_fields(found, array.as_struct().columns(), fields, rows)?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, rows).map_err(misfit)?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = conform_array(&values, element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), offsets, values, nulls).map_err(misfit)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) if let DataType::Struct(parts) = entry.data_type() => {
            let (_, offsets, pairs, nulls, _) = array.as_map().clone().into_parts();
            let columns =
                pairs.columns().iter().zip(parts).map(|(column, part)| conform_array(column, part.data_type()));
            let pairs = StructArray::try_new(parts.clone(), columns.collect::<Result<_>>()?, None).map_err(misfit)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, pairs, nulls, false)?)
        }
        (&DataType::Timestamp(from, _), &DataType::Timestamp(to, _)) => rescale(array, from, to, wanted)?,
        (found, _) if converts(found, wanted) => {
            cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() }).map_err(misfit)?
        }
        (found, _) => bail!(Data, "{} does not convert to {}", types::name(found), types::name(wanted)),
    })
}

/// Arrow's own cast would round times before 1970 up, and shift those that have no zone.
fn rescale(array: &ArrayRef, from: TimeUnit, to: TimeUnit, wanted: &DataType) -> Result<ArrayRef> {
    let (ticks, from, to) = (time::ticks(array), time::ticks_per_second(from), time::ticks_per_second(to));
    let out_of_range = || error!(Data, "a time is beyond the range of {}", types::name(wanted));
    let rescaled = match to / from {
        0 => ticks.unary(|ticks| ticks.div_euclid(from / to)),
        factor => ticks.try_unary::<_, Int64Type, _>(|ticks| ticks.checked_mul(factor).ok_or_else(out_of_range))?,
    };
    time::from_ticks(rescaled, wanted)
}

fn converts(found: &DataType, wanted: &DataType) -> bool {
    let is_bytes = |data_type: &DataType| match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        other => other.is_string() || other.is_binary(),
    };
    let is_time = |data_type: &DataType| matches!(data_type, DataType::Time32(_) | DataType::Time64(_));
    match wanted {
        _ if wanted.is_integer() => found.is_integer(),
        _ if wanted.is_decimal() => found.is_integer() || found.is_decimal(),
        _ if wanted.is_floating() => found.is_numeric(),
        DataType::Timestamp(..) => *found == DataType::Date32,
        _ => (is_bytes(found) && is_bytes(wanted)) || (is_time(found) && is_time(wanted)),
    }
}

fn misfit(cause: ArrowError) -> Error {
    error!(Data, "{cause}")
}
