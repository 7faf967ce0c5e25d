//! Files of text that are compressed as a whole.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::error::{Error, Result, bail};
use crate::format::container::Output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub const NAMES: &[(&str, Self)] = &[("none", Self::None), ("gzip", Self::Gzip), ("zstd", Self::Zstd)];

    /// As in Flink, a file's extension tells.
    pub fn of(name: &str) -> Result<Self> {
        Ok(match &*name.rsplit_once('.').map_or("", |(_, extension)| extension).to_lowercase() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            other @ ("bz2" | "deflate" | "lz4" | "snappy" | "xz" | "zip") => {
                bail!(Unsupported, ".{other} files are not supported, only .gz and .zst")
            }
            _ => Self::None,
        })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    pub fn unpack(self, file: impl BufRead + 'static) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::None => Box::new(file),
            Self::Gzip => Box::new(Unpacked(MultiGzDecoder::new(file))),
            Self::Zstd => Box::new(Unpacked(zstd::Decoder::with_buffer(file)?)),
        })
    }

    pub fn pack(self, output: Output) -> io::Result<Packer> {
        Ok(match self {
            Self::None => Packer::None(output),
            Self::Gzip => Packer::Gzip(GzEncoder::new(output, flate2::Compression::fast())),
            Self::Zstd => Packer::Zstd(zstd::Encoder::new(output, 1)?),
        })
    }
}

/// Marks the failures that are the decompressor's own, and not the storage's, as bad data.
struct Unpacked<R>(R);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| {
            let is_of_storage =
                cause.raw_os_error().is_some() || cause.get_ref().is_some_and(|inner| inner.is::<Error>());
            let damaged =
                |cause| io::Error::new(io::ErrorKind::InvalidData, format!("it does not decompress ({cause})"));
            if is_of_storage { cause } else { damaged(cause) }
        })
    }
}

pub enum Packer {
    None(Output),
    Gzip(GzEncoder<Output>),
    Zstd(zstd::Encoder<'static, Output>),
}

impl Packer {
    pub fn write(&mut self, text: &[u8]) -> io::Result<()> {
        match self {
            Self::None(output) => output.write_all(text),
            Self::Gzip(output) => output.write_all(text),
            Self::Zstd(output) => output.write_all(text),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::None(_) => Ok(()),
            Self::Gzip(output) => output.finish().map(drop),
            Self::Zstd(output) => output.finish().map(drop),
        }
    }
}
