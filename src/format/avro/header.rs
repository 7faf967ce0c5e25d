//! The header of the object container files that weir writes.
//!
//! arrow-avro's own makes a schema of the Arrow types, which is not the one that it then encodes the records by.

use std::io::Write;

use arrow::datatypes::Schema;
use arrow_avro::compression::{CODEC_METADATA_KEY, CompressionCodec};
use arrow_avro::errors::AvroError;
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::AvroFormat;

use super::CODECS;

#[derive(Debug, Default)]
pub struct Header {
    marker: [u8; 16],
}

impl AvroFormat for Header {
    const NEEDS_PREFIX: bool = false;

    fn start_stream<W: Write>(
        &mut self,
        file: &mut W,
        schema: &Schema,
        codec: Option<CompressionCodec>,
    ) -> Result<(), AvroError> {
        let (codec, _) = CODECS.iter().find(|(_, known)| *known == codec).expect("the option has chosen among these");
        let schema = schema.metadata().get(SCHEMA_METADATA_KEY).expect("the writer has attached it");
        let mut header = b"Obj\x01".to_vec();
        push_count(2, &mut header);
        for text in [SCHEMA_METADATA_KEY, schema, CODEC_METADATA_KEY, codec] {
            push_count(text.len(), &mut header);
            header.extend_from_slice(text.as_bytes());
        }
        push_count(0, &mut header);
        self.marker = rand::random();
        header.extend(self.marker);
        Ok(file.write_all(&header)?)
    }

    fn sync_marker(&self) -> Option<&[u8; 16]> {
        Some(&self.marker)
    }
}

fn push_count(count: usize, out: &mut Vec<u8>) {
    let mut zigzag = count << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
