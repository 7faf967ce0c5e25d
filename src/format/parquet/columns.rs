//! Which of a file's leaf columns are read, and as which types.

use std::slice::Iter;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{LogicalType, Type};
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::ColumnDescPtr;

use crate::format::conform::{as_uuid, position};

/// Takes the types from Parquet's own schema, and not from what Arrow's writers add to it.
pub fn with_types(metadata: ParquetMetaData, wanted: &Fields) -> Result<ArrowReaderMetadata> {
    let (metadata, options) = (Arc::new(metadata), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options.clone())?;
    let fields = retyped_fields(plain.schema().fields(), wanted, &mut plain.parquet_schema().columns().iter());
    ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(Schema::new(fields))))
}

fn retyped_fields(found: &Fields, wanted: &Fields, leaves: &mut Iter<'_, ColumnDescPtr>) -> Fields {
    let wanted = |field: &Field| position(wanted, field.name()).map(|at| wanted[at].data_type());
    found.iter().map(|field| retyped(field, wanted(field), leaves)).collect()
}

/// INT96 is read in the unit that the table wants, or else in microseconds, since the default of nanoseconds would
/// wrap around for dates such as 9999-12-31.
fn retyped(field: &Field, wanted: Option<&DataType>, leaves: &mut Iter<'_, ColumnDescPtr>) -> FieldRef {
    let item = match wanted {
        Some(DataType::List(item) | DataType::Map(item, _)) => Some(item.data_type()),
        _ => None,
    };
    let data_type = match (field.data_type(), wanted) {
        (DataType::Struct(found), Some(DataType::Struct(wanted))) => {
            DataType::Struct(retyped_fields(found, wanted, leaves))
        }
        (DataType::Struct(found), _) => DataType::Struct(retyped_fields(found, &Fields::empty(), leaves)),
        (DataType::List(element), _) => DataType::List(retyped(element, item, leaves)),
        (DataType::Map(entry, sorted), _) => DataType::Map(retyped(entry, item, leaves), *sorted),
        (other, _) => match leaves.next() {
            Some(leaf) if leaf.physical_type() == Type::INT96 => match wanted {
                Some(&DataType::Timestamp(unit, _)) => DataType::Timestamp(unit, None),
                _ => DataType::Timestamp(TimeUnit::Microsecond, None),
            },
            Some(leaf) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => return as_uuid(field.clone()).into(),
            _ => other.clone(),
        },
    };
    field.clone().with_data_type(data_type).into()
}

pub fn projection(metadata: &ArrowReaderMetadata, wanted: &Fields) -> ProjectionMask {
    ProjectionMask::leaves(metadata.parquet_schema(), needed_leaves(metadata.schema().fields(), wanted, 0))
}

/// `first` is the number of the first leaf of `found`.
fn needed_leaves(found: &Fields, wanted: &Fields, mut first: usize) -> Vec<usize> {
    let mut needed = Vec::new();
    for field in found {
        let leaves_of = |field: &Field| first..first + leaf_count(field.data_type());
        for namesake in wanted.iter().filter(|wanted| wanted.name().to_lowercase() == field.name().to_lowercase()) {
            match (field.data_type(), namesake.data_type()) {
                (DataType::Struct(found), DataType::Struct(wanted)) => match needed_leaves(found, wanted, first) {
                    // It takes one of a ROW's fields to tell whether the ROW is NULL.
                    none if none.is_empty() => needed.extend(found.iter().take(1).flat_map(|field| leaves_of(field))),
                    some => needed.extend(some),
                },
                _ => needed.extend(leaves_of(field)),
            }
        }
        first = leaves_of(field).end;
    }
    needed
}

fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaf_count(field.data_type())).sum(),
        DataType::List(item) | DataType::Map(item, _) => leaf_count(item.data_type()),
        _ => 1,
    }
}
