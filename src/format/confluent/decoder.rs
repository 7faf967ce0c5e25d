//! Reads messages of any number of schemas into the same columns.

use std::mem;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};

use super::envelope::Envelope;
use super::{Confluent, MAGIC};
use crate::data::{Batch, RowKind};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::avro::{DatumDecoder, arrow_schema};
use crate::format::conform::check_fields;
use crate::format::{Decoder, excerpt};

pub struct ConfluentDecoder {
    format: Confluent,
    columns: SchemaRef,
    versions: Vec<Version>,
    /// Each row's version, and its number there.
    rows: Vec<(usize, usize)>,
    kinds: Vec<RowKind>,
}

/// The rows that were written with one schema.
struct Version {
    id: u32,
    envelope: Option<Envelope>,
    decoder: DatumDecoder,
}

impl ConfluentDecoder {
    pub fn new(format: Confluent, columns: &SchemaRef) -> Self {
        Self { format, columns: Arc::clone(columns), versions: Vec::new(), rows: Vec::new(), kinds: Vec::new() }
    }

    /// This is the one place where reading waits for the network, once for each schema.
    #[cold]
    fn add_version(&mut self, id: u32) -> Result<usize> {
        let schema = self.format.registry.schema(id)?;
        let unfit = |cause| Error::new(ErrorKind::Data, format!("schema {id} does not fit the table: {cause}"));
        self.versions.push(self.version(id, &schema).map_err(unfit)?);
        Ok(self.versions.len() - 1)
    }

    fn version(&self, id: u32, schema: &str) -> Result<Version> {
        let Confluent { fields, is_debezium, given_schema, .. } = &self.format;
        let envelope = is_debezium.then(|| Envelope::new(schema)).transpose()?;
        let wanted = match given_schema {
            Some(given) if *is_debezium => Some(Envelope::new(given)?.row_schema),
            given => given.clone(),
        };
        let schema = envelope.as_ref().map_or(schema, |envelope| &envelope.row_schema);
        let declared = match fields.field(0).data_type() {
            DataType::Struct(columns) if *is_debezium => columns,
            _ => fields.fields(),
        };
        // A given schema says which fields are wanted.
        check_fields(arrow_schema(schema)?.fields(), declared, self.format.strict && wanted.is_none())?;
        Ok(Version { id, decoder: DatumDecoder::resolving(schema, wanted.as_deref(), &self.columns)?, envelope })
    }
}

impl Decoder for ConfluentDecoder {
    fn decode(&mut self, message: &[u8]) -> Result<()> {
        let Some((&[MAGIC, ref id @ ..], record)) = message.split_first_chunk::<5>() else {
            bail!(Data, "the message does not start with a zero byte and a schema's id: {}", excerpt(message));
        };
        let id = u32::from_be_bytes(*id);
        let known = self.versions.iter().rposition(|version| version.id == id);
        let index = known.map_or_else(|| self.add_version(id), Ok)?;
        let Version { envelope, decoder, .. } = &mut self.versions[index];
        let changes = match envelope {
            Some(envelope) => envelope.changes(record)?,
            None => [Some((RowKind::Insert, record)), None],
        };
        let first = decoder.rows();
        changes.iter().flatten().try_for_each(|(_, row)| decoder.decode(row))?;
        self.rows.extend((first..decoder.rows()).map(|row| (index, row)));
        self.kinds.extend(changes.iter().flatten().map(|(kind, _)| *kind));
        Ok(())
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn finish(&mut self) -> Result<Batch> {
        let (mut batches, mut starts, mut total) = (Vec::new(), Vec::new(), 0);
        for Version { decoder, .. } in &mut self.versions {
            starts.push(total);
            total += decoder.rows();
            batches.extend((decoder.rows() > 0).then(|| decoder.finish()).transpose()?);
        }
        let batch = match &batches[..] {
            [] => RecordBatch::new_empty(Arc::clone(&self.columns)).into(),
            [only] if total == self.rows.len() => only.clone(),
            // This also leaves out the first half of an update whose second half was bad.
            _ => {
                let order = self.rows.iter().map(|&(version, row)| (starts[version] + row) as u32);
                Batch::concat(&batches)?.take(&UInt32Array::from_iter_values(order))?
            }
        };
        self.rows.clear();
        Ok(batch.with_kinds(mem::take(&mut self.kinds)))
    }
}
