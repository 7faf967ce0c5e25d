//! Batches as bytes: one that stands alone, as in a checkpoint, and a series on its way to another process.

use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{StreamDecoder, StreamReader};
use arrow::ipc::writer::{StreamEncoder, StreamWriter};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::time::Millis;
use super::{Batch, RowKind};
use crate::error::{Result, error};

/// The columns as Arrow IPC, whose format is specified and stable, the row kinds and the row watermarks.
type Wire<'a> = (&'a [u8], Option<Vec<RowKind>>, Option<Vec<Millis>>);

/// Bytes that serde takes in one piece, where it would go through a plain slice byte by byte.
struct Slice<'a>(&'a [u8]);

impl Serialize for Slice<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.payload().is_some() {
            return Err(ser::Error::custom("Rust values cannot leave their process"));
        }
        let columns = || -> Result<_, ArrowError> {
            let mut writer = StreamWriter::try_new(Vec::new(), self.records().schema_ref())?;
            writer.write(self.records())?;
            writer.into_inner()
        };
        (Slice(&columns().map_err(ser::Error::custom)?), self.kinds(), self.watermarks()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (columns, kinds, watermarks) = Wire::deserialize(deserializer)?;
        let records = StreamReader::try_new(columns, None).and_then(|mut reader| reader.next().transpose());
        let mut batch = Self::from(records.map_err(de::Error::custom)?.ok_or_else(|| de::Error::custom("no batch"))?);
        if let Some(kinds) = kinds {
            batch = batch.with_kinds(kinds);
        }
        Ok(if let Some(watermarks) = watermarks { batch.with_watermarks(watermarks) } else { batch })
    }
}

/// Bytes that lie in several buffers. They are copied once when they are serialized, and arrive in one.
#[derive(Clone)]
pub struct Pieces(Vec<Buffer>);

impl From<Buffer> for Pieces {
    fn from(only: Buffer) -> Self {
        Self(vec![only])
    }
}

impl Pieces {
    pub fn joined(self) -> Buffer {
        <[Buffer; 1]>::try_from(self.0).map_or_else(|several| join(&several), |[only]| only)
    }
}

fn join(pieces: &[impl std::ops::Deref<Target = [u8]>]) -> Buffer {
    let mut joined = MutableBuffer::new(pieces.iter().map(|piece| piece.len()).sum());
    pieces.iter().for_each(|piece| joined.extend_from_slice::<u8>(piece));
    joined.into()
}

impl Serialize for Pieces {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        slices::serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Pieces {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(join(&Vec::<&[u8]>::deserialize(deserializer)?).into())
    }
}

/// For `#[serde(with)]` on a list of byte slices.
pub mod slices {
    use std::ops::Deref;

    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Slice;

    pub fn serialize<S: Serializer>(slices: &[impl Deref<Target = [u8]>], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(slices.iter().map(|slice| Slice(slice)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Bytes>, D::Error> {
        Ok(Vec::<&[u8]>::deserialize(deserializer)?.into_iter().map(Bytes::copy_from_slice).collect())
    }
}

/// One batch of a series, without its Rust values.
#[derive(Clone, Serialize, Deserialize)]
pub struct Packed {
    /// Whether the columns begin an Arrow IPC stream, with a schema. Otherwise they continue one.
    has_schema: bool,
    columns: Pieces,
    kinds: Option<Pieces>,
    watermarks: Option<Pieces>,
}

const KINDS: [RowKind; 4] = [RowKind::Insert, RowKind::UpdateBefore, RowKind::UpdateAfter, RowKind::Delete];

/// Packs the batches for one [`Unpacker`], which must get them all in order. It shares the columns' buffers.
#[derive(Default)]
pub struct Packer(Option<(SchemaRef, StreamEncoder)>);

impl Packer {
    pub fn pack(&mut self, batch: &Batch) -> Result<Packed> {
        let schema = batch.records().schema_ref();
        let known = self.0.take().filter(|(known, _)| known == schema);
        let has_schema = known.is_none();
        let (_, encoder) = self.0.insert(match known {
            Some(known) => known,
            None => (SchemaRef::clone(schema), StreamEncoder::try_new(schema)?),
        });
        Ok(Packed {
            has_schema,
            columns: Pieces(encoder.encode(batch.records())?),
            kinds: batch.kinds().map(|kinds| Buffer::from_iter(kinds.iter().map(|&kind| kind as u8)).into()),
            watermarks: batch.watermarks().map(|watermarks| Buffer::from_slice_ref(watermarks).into()),
        })
    }
}

/// The columns that it gives lie in the buffer that has arrived.
#[derive(Default)]
pub struct Unpacker(StreamDecoder);

impl Unpacker {
    pub fn unpack(&mut self, Packed { has_schema, columns, kinds, watermarks }: Packed) -> Result<Batch> {
        if has_schema {
            self.0 = StreamDecoder::new();
        }
        let records = self.0.decode(&mut columns.joined())?;
        let mut batch =
            Batch::from(records.ok_or_else(|| error!(Internal, "a batch from another process is cut short"))?);
        if let Some(kinds) = kinds {
            batch = batch.with_kinds(kinds.joined().iter().map(|&kind| KINDS[usize::from(kind)]).collect());
        }
        if let Some(watermarks) = watermarks {
            batch = batch.with_watermarks(watermarks.joined().typed_data().to_vec());
        }
        Ok(batch)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::data::{testing, types};

    #[test]
    fn a_series_names_each_schema_once() {
        let changes = KINDS.map(|kind| (kind, vec![Some(kind as i64)]));
        let whole =
            testing::batch(&types::schema([("n", DataType::Int32)]), &changes).with_watermarks(vec![3, 4, 5, 6]);
        let no_columns = Batch::new(&arrow::datatypes::Schema::empty().into(), Vec::new(), 7).unwrap();
        let (mut packer, mut unpacker) = (Packer::default(), Unpacker::default());
        for (batch, has_schema) in
            [(&whole, true), (&whole.slice(1, 2), false), (&no_columns, true), (&no_columns, false)]
        {
            let packed: Packed =
                postcard::from_bytes(&postcard::to_stdvec(&packer.pack(batch).unwrap()).unwrap()).unwrap();
            assert_eq!(packed.has_schema, has_schema);
            let back = unpacker.unpack(packed).unwrap();
            assert_eq!(
                (back.records(), back.kinds(), back.watermarks()),
                (batch.records(), batch.kinds(), batch.watermarks())
            );
        }
    }

    #[test]
    fn a_batch_comes_back_whole() {
        let changes = [(RowKind::Insert, vec![Some(1)]), (RowKind::Delete, vec![None])];
        let batch = testing::batch(&types::schema([("n", DataType::Int32)]), &changes).with_watermarks(vec![3, 4]);
        let back: Batch = postcard::from_bytes(&postcard::to_stdvec(&batch).unwrap()).unwrap();
        assert_eq!((testing::changes(&back), back.watermarks()), (changes.to_vec(), Some(&[3, 4][..])));
    }
}
