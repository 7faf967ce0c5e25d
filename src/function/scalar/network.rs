//! URLs and IPv4 addresses.

use std::io::Write;
use std::net::Ipv4Addr;

use arrow::datatypes::DataType::{Int64, Utf8};
use arrow::datatypes::Int64Type;
use percent_encoding::percent_decode;

use super::encoding::{encode, write_lossy};
use crate::function::binding::Param::{Int, Optional, Text};
use crate::function::binding::{Function, function};

pub const FUNCTIONS: &[Function] = &[
    function(
        "PARSE_URL(url, part[, key]): The PROTOCOL, AUTHORITY, USERINFO, HOST, FILE, PATH, QUERY or REF, or one key of the QUERY.",
        &[Text, Text, Optional, Text],
        |call| {
            call.returns(Utf8, |args| {
                let (url, part, key) = (args.text(0), args.text(1), (args.arrays.len() > 2).then(|| args.text(2)));
                args.write(|row, out| {
                    let found = url_part(url(row), part(row), key.map(|key| key(row)));
                    match part(row) {
                        "PROTOCOL" => {
                            found.map(|scheme| out.extend(scheme.bytes().map(|byte| byte.to_ascii_lowercase())))
                        }
                        _ => found.map(|found| out.extend_from_slice(found.as_bytes())),
                    }
                    .is_some()
                })
            })
        },
    ),
    function("URL_ENCODE(string): As a value of an HTML form.", &[Text], |call| {
        encode(call, |bytes, out| out.extend(form_urlencoded::byte_serialize(bytes).flat_map(str::bytes)))
    }),
    function("URL_DECODE(string): The reverse of URL_ENCODE, or NULL.", &[Text], |call| {
        call.returns(Utf8, |args| {
            let (text, mut bytes) = (args.bytes(0), Vec::new());
            args.write(|row, out| {
                bytes.clear();
                for word in text(row).split(|&byte| byte == b'+') {
                    bytes.extend(percent_decode(word).chain([b' ']));
                }
                write_lossy(&bytes[..bytes.len() - 1], out);
                let is_code = |rest: &[u8]| rest.get(..2).is_some_and(|code| code.iter().all(u8::is_ascii_hexdigit));
                text(row).split(|&byte| byte == b'%').skip(1).all(is_code)
            })
        })
    }),
    function("INET_ATON(string): An IPv4 address as a BIGINT, or NULL.", &[Text], |call| {
        call.returns(Int64, |args| {
            let text = args.text(0);
            args.map::<Int64Type>(|row| address(text(row)))
        })
    }),
    function("INET_NTOA(integer): The reverse of INET_ATON, or NULL.", &[Int], |call| {
        call.returns(Utf8, |args| {
            let number = args.int(0);
            args.write(|row, out| {
                u32::try_from(number(row)).is_ok_and(|bits| write!(out, "{}", Ipv4Addr::from(bits)).is_ok())
            })
        })
    }),
];

/// A part as it is written. Unlike the URL standard, Java neither escapes nor normalizes anything.
fn url_part<'a>(url: &'a str, part: &str, key: Option<&str>) -> Option<&'a str> {
    let cut = |text: &'a str, mark| text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)));
    let (scheme, rest) = url.trim_ascii().split_once(':')?;
    let (rest, fragment) = cut(rest, '#');
    let (authority, file) = match rest.strip_prefix("//") {
        Some(rest) => Some(rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()))).unzip(),
        None => (None, Some(rest)),
    };
    let (path, query) = cut(file?, '?');
    let (user, server) = authority.and_then(|authority| authority.rsplit_once('@')).unzip();
    let server = server.or(authority).unwrap_or("");
    let (host, port) = server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""));
    let is_scheme = scheme.starts_with(char::is_alphabetic)
        && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    if !is_scheme || !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    match (part, key) {
        ("QUERY", Some(key)) => query?.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')),
        ("QUERY", None) => query,
        ("PROTOCOL", None) => Some(scheme),
        ("AUTHORITY", None) => authority,
        ("USERINFO", None) => user,
        ("HOST", None) => Some(host),
        ("FILE", None) => file,
        ("PATH", None) => Some(path),
        ("REF", None) => fragment,
        _ => None,
    }
}

/// In a short form such as `127.1`, the last number is the last byte.
fn address(text: &str) -> Option<i64> {
    let byte = |digits: &str| digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+')).map(i64::from);
    let mut parts = text.split('.');
    let last = byte(parts.next_back()?)?;
    parts.enumerate().try_fold(last, |sum, (index, part)| Some(sum | byte(part)? << [24, 16, 8].get(index)?))
}
