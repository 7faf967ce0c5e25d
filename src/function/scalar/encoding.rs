//! Hashes, and numbers and bytes as text.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Binary, Int32, Int64, Utf8};
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::error::{Result, bail, error};
use crate::function::args::{Args, push_char};
use crate::function::binding::Param::{Any, Bytes, Int, Text};
use crate::function::binding::{Binding, Function, function};
use crate::function::compiled::Compiled;
use crate::function::expr::Expr;

pub const FUNCTIONS: &[Function] = &[
    function("MD5(string): The digest of a string or bytes, in hexadecimal.", &[Bytes], |call| {
        encode(call, digest::<Md5>)
    }),
    function("SHA1(string): Likewise.", &[Bytes], |call| encode(call, digest::<Sha1>)),
    function("SHA224(string): Likewise.", &[Bytes], |call| encode(call, digest::<Sha224>)),
    function("SHA256(string): Likewise.", &[Bytes], |call| encode(call, digest::<Sha256>)),
    function("SHA384(string): Likewise.", &[Bytes], |call| encode(call, digest::<Sha384>)),
    function("SHA512(string): Likewise.", &[Bytes], |call| encode(call, digest::<Sha512>)),
    function("SHA2(string, bits): The SHA-2 digest of 224, 256, 384 or 512 bits.", &[Bytes, Int], |call| {
        call.returns(Utf8, sha2)
    }),
    function("HASH_CODE(a): Flink's INT hash of a string, number, boolean or date.", &[Any], |call| {
        let given = &call.given[0];
        call.require(given.is_numeric() || matches!(given, Utf8 | DataType::Boolean | DataType::Date32))?;
        call.returns(Int32, hash_code)
    }),
    function("UUID(): A random UUID. As in Flink, equal subqueries of one job get the same ones.", &[], |call| {
        call.returns_anew(Utf8, |args| args.write(|_, out| write!(out, "{}", uuid::Uuid::new_v4()).is_ok()))
    }),
    function("BIN(integer): In binary.", &[Int], |call| {
        call.returns(Utf8, |args| {
            let value = args.int(0);
            args.write(|row, out| write!(out, "{:b}", value(row)).is_ok())
        })
    }),
    function("HEX(a): An integer, or the bytes of a string, in hexadecimal.", &[Any], |mut call| {
        if !call.given[0].is_integer() {
            call.expect(0, Bytes)?;
            return encode(call, |bytes, out| write_hex(bytes, b"0123456789ABCDEF", out));
        }
        call.expect(0, Int)?;
        call.returns(Utf8, |args| {
            let value = args.int(0);
            args.write(|row, out| write!(out, "{:X}", value(row)).is_ok())
        })
    }),
    function("UNHEX(string): The BYTES that hexadecimal digits spell, or NULL.", &[Text], |call| {
        call.returns(Binary, |args| {
            let text = args.bytes(0);
            args.write(|row, out| unhex(text(row), out).is_some())
        })
    }),
    function("TO_BASE64(string): A string or bytes in Base64.", &[Bytes], |call| {
        encode(call, |bytes, out| {
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            BASE64.encode_slice(bytes, &mut out[start..]).expect("there is room for it");
        })
    }),
    function("FROM_BASE64(string): The string that Base64 spells.", &[Bytes], |call| call.returns(Utf8, from_base64)),
    function(
        "ENCODE(string, charset): The BYTES in UTF-8, UTF-16, UTF-16BE, UTF-16LE, ISO-8859-1 or US-ASCII.",
        &[Text, Text],
        |call| {
            let charset = Compiled::new(&call, 1, Charset::named)?;
            call.returns(Binary, move |args| {
                let (text, name) = (args.text(0), args.text(1));
                args.try_write(|row, out| {
                    charset.with(name(row), |charset| charset.encode(text(row), out)).map(|()| true)
                })
            })
        },
    ),
    function("DECODE(bytes, charset): The reverse of ENCODE.", &[Bytes, Text], |call| {
        let charset = Compiled::new(&call, 1, Charset::named)?;
        call.returns(Utf8, move |args| {
            let (bytes, name) = (args.bytes(0), args.text(1));
            args.try_write(|row, out| charset.with(name(row), |charset| charset.decode(bytes(row), out)).map(|()| true))
        })
    }),
];

/// As lenient as Java's decoder.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// Binds a function from bytes to text.
pub fn encode(call: Binding<'_>, write: fn(&[u8], &mut Vec<u8>)) -> Result<Expr> {
    call.returns(Utf8, move |args| {
        let bytes = args.bytes(0);
        args.write_all(|row, out| write(bytes(row), out))
    })
}

/// Appends bytes as text, with U+FFFD for what is not UTF-8.
pub fn write_lossy(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(String::from_utf8_lossy(bytes).as_bytes());
}

fn write_hex(bytes: &[u8], digits: &[u8; 16], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|half| digits[usize::from(half)]));
}

fn digest<D: Digest>(bytes: &[u8], out: &mut Vec<u8>) {
    write_hex(&D::digest(bytes), b"0123456789abcdef", out);
}

fn sha2(args: &Args<'_>) -> Result<ArrayRef> {
    let (bytes, bits) = (args.bytes(0), args.int(1));
    args.try_write(|row, out| {
        match bits(row) {
            224 => digest::<Sha224>(bytes(row), out),
            256 => digest::<Sha256>(bytes(row), out),
            384 => digest::<Sha384>(bytes(row), out),
            512 => digest::<Sha512>(bytes(row), out),
            other => bail!(Data, "SHA-2 has 224, 256, 384 or 512 bits, not {other}"),
        }
        Ok(true)
    })
}

fn unhex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // Flink reads a digit that is left over at the start as a zero byte.
    let (odd, pairs) = digits.split_at(digits.len() % 2);
    out.extend(odd.iter().map(|_| 0));
    let start = out.len();
    out.resize(start + pairs.len() / 2, 0);
    hex::decode_to_slice(pairs, &mut out[start..]).ok().filter(|()| odd.iter().all(u8::is_ascii_hexdigit))
}

fn from_base64(args: &Args<'_>) -> Result<ArrayRef> {
    let (text, mut bytes) = (args.bytes(0), Vec::new());
    args.try_write(|row, out| {
        bytes.clear();
        let invalid = |_| error!(Data, "'{}' is not valid Base64", String::from_utf8_lossy(text(row)));
        BASE64.decode_vec(text(row), &mut bytes).map_err(invalid)?;
        write_lossy(&bytes, out);
        Ok(true)
    })
}

/// Java's `hashCode`, which for a string Flink makes positive.
fn hash_code(args: &Args<'_>) -> Result<ArrayRef> {
    let values = &args.arrays[0];
    let of_long = |value: i64| (value ^ (value >> 32)) as i32;
    let step = |hash: i32, next: i32| hash.wrapping_mul(31).wrapping_add(next);
    let hash: Box<dyn Fn(usize) -> i32> = match *values.data_type() {
        Utf8 => Box::new(|row| {
            values.as_string::<i32>().value(row).encode_utf16().map(i32::from).fold(0, step).wrapping_abs()
        }),
        DataType::Boolean => Box::new(|row| if values.as_boolean().value(row) { 1231 } else { 1237 }),
        Int64 => Box::new(|row| of_long(values.as_primitive::<Int64Type>().value(row))),
        DataType::Float32 => Box::new(|row| values.as_primitive::<Float32Type>().value(row).to_bits() as i32),
        DataType::Float64 => Box::new(|row| of_long(values.as_primitive::<Float64Type>().value(row).to_bits() as i64)),
        DataType::Decimal128(_, scale) => Box::new(move |row| {
            let value = values.as_primitive::<Decimal128Type>().value(row);
            let magnitude =
                [96, 64, 32, 0].map(|shift| (value.unsigned_abs() >> shift) as i32).into_iter().fold(0, step);
            step(magnitude.wrapping_mul(value.signum() as i32), scale.into())
        }),
        _ => return Ok(cast(values, &Int32)?),
    };
    args.map::<Int32Type>(|row| Some(hash(row)))
}

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// Each byte is a code, up to this one.
    Narrow(u8),
    /// With no byte order, the text starts with a mark that gives it.
    Utf16 {
        big_endian: Option<bool>,
    },
}

impl Charset {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().replace(['-', '_'], "").as_str() {
            "UTF8" => Self::Utf8,
            "USASCII" | "ASCII" => Self::Narrow(0x7F),
            "ISO88591" | "LATIN1" => Self::Narrow(0xFF),
            "UTF16" => Self::Utf16 { big_endian: None },
            "UTF16BE" => Self::Utf16 { big_endian: Some(true) },
            "UTF16LE" => Self::Utf16 { big_endian: Some(false) },
            _ => bail!(Data, "the charset '{name}' is not UTF-8, UTF-16, UTF-16BE, UTF-16LE, ISO-8859-1 or US-ASCII"),
        })
    }

    fn encode(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Narrow(last) => {
                out.extend(
                    text.chars().map(|next| u8::try_from(next).ok().filter(|code| *code <= last).unwrap_or(b'?')),
                );
            }
            Self::Utf16 { big_endian } => {
                let mark = (big_endian.is_none() && !text.is_empty()).then_some(0xFEFF);
                let bytes = if big_endian == Some(false) { u16::to_le_bytes } else { u16::to_be_bytes };
                out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(bytes));
            }
        }
    }

    fn decode(self, bytes: &[u8], out: &mut Vec<u8>) {
        let mut push = |character: Option<char>| push_char(character.unwrap_or(char::REPLACEMENT_CHARACTER), out);
        match self {
            Self::Utf8 => write_lossy(bytes, out),
            Self::Narrow(last) => bytes.iter().for_each(|&code| push((code <= last).then_some(code.into()))),
            Self::Utf16 { big_endian } => {
                let (big_endian, bytes) = match (big_endian, bytes) {
                    (None, [0xFF, 0xFE, rest @ ..]) => (false, rest),
                    (None, [0xFE, 0xFF, rest @ ..]) => (true, rest),
                    _ => (big_endian.unwrap_or(true), bytes),
                };
                let (pairs, odd) = bytes.as_chunks();
                let units = pairs.iter().copied().map(if big_endian { u16::from_be_bytes } else { u16::from_le_bytes });
                char::decode_utf16(units).map(Result::ok).chain(odd.iter().map(|_| None)).for_each(push);
            }
        }
    }
}
