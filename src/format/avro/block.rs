//! The blocks of an object container file. arrow-avro's own reader has no limit on their size, and trusts their counts.

use std::io::{BufRead, Read};

use arrow_avro::compression::CompressionCodec;

use super::file::damaged;
use super::shape::take_long;
use crate::error::{Result, bail};

/// Before and after decompression. Writers keep to about 64 KiB.
const LARGEST_BLOCK: usize = 256 << 20;

pub struct Blocks<R> {
    /// It starts after the header.
    pub file: R,
    pub codec: Option<CompressionCodec>,
    pub marker: [u8; 16],
}

impl<R: BufRead> Blocks<R> {
    /// The next block's number of records, and their bytes.
    pub fn read(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (records, length) = (self.count()?, self.count()?);
        let mut stored = Vec::new();
        self.file.by_ref().take(checked(length)? as u64 + 16).read_to_end(&mut stored)?;
        if stored.get(length..) != Some(&self.marker) {
            return Err(damaged(if stored.len() < length + 16 { "it is cut off" } else { "a block has no end mark" }));
        }
        stored.truncate(length);
        let bytes = match self.codec {
            None => stored,
            Some(CompressionCodec::Deflate) => unpack(flate2::bufread::DeflateDecoder::new(&stored[..]))?,
            Some(CompressionCodec::ZStandard) => unpack(zstd::Decoder::with_buffer(&stored[..]).map_err(damaged)?)?,
            Some(CompressionCodec::Snappy) => unpack_snappy(&stored)?,
            Some(other) => bail!(Unsupported, "Avro's codec {other:?} is not supported"),
        };
        if records > bytes.len() {
            return Err(damaged("a block has more records than bytes"));
        }
        Ok(Some((records, bytes)))
    }

    fn count(&mut self) -> Result<usize> {
        let mut digits = Vec::new();
        for byte in self.file.by_ref().take(10).bytes() {
            if *digits.push_mut(byte?) < 0x80 {
                break;
            }
        }
        take_long(&mut &digits[..])
            .and_then(|count| count.try_into().ok())
            .ok_or_else(|| damaged("a block has no size"))
    }
}

fn checked(length: usize) -> Result<usize> {
    if length > LARGEST_BLOCK {
        bail!(Data, "an Avro block is larger than the limit of {} MiB", LARGEST_BLOCK >> 20);
    }
    Ok(length)
}

fn unpack(packed: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    checked(packed.take(LARGEST_BLOCK as u64 + 1).read_to_end(&mut bytes).map_err(damaged)?).map(|_| bytes)
}

fn unpack_snappy(stored: &[u8]) -> Result<Vec<u8>> {
    let (packed, checksum) = stored.split_last_chunk().ok_or_else(|| damaged("a block has no checksum"))?;
    checked(snap::raw::decompress_len(packed).map_err(damaged)?)?;
    let (bytes, mut found) = (snap::raw::Decoder::new().decompress_vec(packed).map_err(damaged)?, flate2::Crc::new());
    found.update(&bytes);
    if found.sum() == u32::from_be_bytes(*checksum) { Ok(bytes) } else { Err(damaged("a block's checksum is wrong")) }
}
