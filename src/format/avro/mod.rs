//! The `avro` format. A message is one record without its schema, and a file is an object container.

mod block;
mod datum;
mod file;
mod schema;
mod shape;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow_avro::compression::CompressionCodec;

pub use self::datum::{DatumDecoder, DatumEncoder, arrow_schema};
pub use self::schema::schema_of;
pub use self::shape::Shape;
use super::conform::check_fields;
use super::container::Container;
use super::{Decoder, Encoder, Format, Spec};
use crate::error::Result;

struct Avro {
    columns: SchemaRef,
    /// That of the messages, and of the files that are written.
    schema: String,
    codec: Option<CompressionCodec>,
    strict: bool,
}

pub(super) fn create(spec: &Spec<'_>) -> Result<Arc<dyn Format>> {
    use CompressionCodec::{Deflate, Snappy, ZStandard};
    spec.options.choice(&spec.key("encoding"), &[("binary", ())])?;
    let codecs = [("null", None), ("deflate", Some(Deflate)), ("snappy", Some(Snappy)), ("zstandard", Some(ZStandard))];
    let legacy_timestamps = spec.flag("timestamp_mapping.legacy", true)?;
    let schema = given_schema(spec, spec.columns)?.map_or_else(|| schema_of(spec.columns, legacy_timestamps), Ok)?;
    let codec = spec.options.choice(&spec.key("codec"), &codecs)?.unwrap_or(Some(Snappy));
    Ok(Arc::new(Avro { columns: spec.columns.clone(), schema, codec, strict: spec.flag("strict", false)? }))
}

/// The `schema` option, checked against the fields that it is for.
pub(super) fn given_schema(spec: &Spec<'_>, fields: &SchemaRef) -> Result<Option<String>> {
    let key = spec.key("schema");
    let Some(given) = spec.options.text(&key) else { return Ok(None) };
    let fits = arrow_schema(given).and_then(|given| check_fields(given.fields(), fields.fields(), false));
    fits.map_err(|error| error.at(format_args!("option '{key}'")))?;
    Ok(Some(given.to_owned()))
}

impl Format for Avro {
    fn container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn decoder(&self, columns: &SchemaRef, _metadata: &[String]) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(DatumDecoder::new(&self.schema, columns)?))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(DatumEncoder::new(&self.schema)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field, Schema};

    use super::*;
    use crate::data::types;
    use crate::format::Encoded;
    use crate::format::testing::{format, from_json, show};

    fn encode(format: &dyn Format, columns: &SchemaRef, row: &str) -> Result<Vec<u8>> {
        let mut encoded = Encoded::default();
        format.encoder()?.encode(&from_json(columns, row), &mut encoded)?;
        Ok(encoded.get(0).unwrap().to_vec())
    }

    #[test]
    fn only_a_column_that_may_be_null_has_a_union() {
        let declared =
            Arc::new(Schema::new(vec![Field::new("id", DataType::Int8, false), Field::new("s", DataType::Utf8, true)]));
        let (avro, columns) =
            (format("avro", &[], &declared).unwrap(), types::schema([("id", DataType::Int8), ("s", DataType::Utf8)]));
        assert_eq!(encode(&*avro, &columns, r#"{"id":-2,"s":"ab"}"#).unwrap(), b"\x03\x02\x04ab");
        assert!(encode(&*avro, &columns, "{}").unwrap_err().to_string().contains("column `id` is NULL"));
    }

    #[test]
    fn a_given_schema_goes_by_name_and_a_bad_message_harms_no_other() {
        let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "other", "type": ["null", "long"]},
            {"name": "s", "type": "string"}, {"name": "id", "type": "int"}]}"#;
        let columns = types::schema([("id", DataType::Int64), ("s", DataType::Utf8)]);
        let avro = format("avro", &[("schema", schema)], &columns).unwrap();
        let good = encode(&*avro, &columns, r#"{"id":7,"s":"ab"}"#).unwrap();
        assert_eq!(good, b"\0\x04ab\x0e");
        let mut decoder = avro.decoder(&columns, &[]).unwrap();
        for bad in [&good[..4], b"\0\x04\xe9b\x0e", b"\0\x04ab\x0e\0", br#"{"id":7}"#, b""] {
            decoder.decode(&good).unwrap();
            assert!(decoder.decode(bad).unwrap_err().to_string().contains("does not fit its Avro schema"));
        }
        assert_eq!(show(&decoder.finish().unwrap()), ["7|ab"; 5]);
        assert!(decoder.finish().unwrap().is_empty());
    }
}
