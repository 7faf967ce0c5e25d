//! A batch as bytes, which timely requires of whatever it exchanges. Between threads none is ever made.

use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::time::Millis;
use super::{Batch, RowKind};

/// The columns as Arrow IPC, the row kinds and the row watermarks.
type Wire = (Vec<u8>, Option<Vec<RowKind>>, Option<Vec<Millis>>);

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
        (columns().map_err(ser::Error::custom)?, self.kinds(), self.watermarks()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (columns, kinds, watermarks) = Wire::deserialize(deserializer)?;
        let records = StreamReader::try_new(&columns[..], None).and_then(|mut reader| reader.next().transpose());
        let mut batch = Self::from(records.map_err(de::Error::custom)?.ok_or_else(|| de::Error::custom("no batch"))?);
        if let Some(kinds) = kinds {
            batch = batch.with_kinds(kinds);
        }
        Ok(if let Some(watermarks) = watermarks { batch.with_watermarks(watermarks) } else { batch })
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::data::{testing, types};

    #[test]
    fn a_batch_comes_back_whole() {
        let changes = [(RowKind::Insert, vec![Some(1)]), (RowKind::Delete, vec![None])];
        let batch = testing::batch(&types::schema([("n", DataType::Int32)]), &changes).with_watermarks(vec![3, 4]);
        let back: Batch = postcard::from_bytes(&postcard::to_stdvec(&batch).unwrap()).unwrap();
        assert_eq!((testing::changes(&back), back.watermarks()), (changes.to_vec(), Some(&[3, 4][..])));
    }
}
