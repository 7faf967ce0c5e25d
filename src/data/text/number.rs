//! Numbers and booleans.

use std::str::FromStr;

/// `true`, `t`, `yes`, `y`, `1` and their opposites, in any case.
pub fn parse_boolean(text: &[u8]) -> Option<bool> {
    let is_any = |names: [&str; 5]| names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(text));
    if is_any(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        is_any(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

/// Digits with an optional sign.
#[inline]
pub fn parse_integer<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    let (negative, digits) = split_sign(text);
    if digits.is_empty() {
        return None;
    }
    let magnitude =
        digits.iter().try_fold(0_u64, |sum, &byte| sum.checked_mul(10)?.checked_add(digit(byte)?.into()))?;
    let value = if negative { 0_i64.checked_sub_unsigned(magnitude)? } else { i64::try_from(magnitude).ok()? };
    T::try_from(value).ok()
}

/// A number such as `-1.50` or `2e3`, unscaled. Extra fraction digits round half up.
pub fn parse_decimal(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let (negative, text) = split_sign(text);
    let (whole, rest) = split_digits(text);
    let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let exponent = match rest {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => parse_integer::<i32>(exponent)?,
        _ => return None,
    };
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let Ok(kept) = usize::try_from(whole.len() as i64 + i64::from(exponent) + i64::from(scale)) else { return Some(0) };
    let mut digits = whole.iter().chain(fraction).map(|byte| u128::from(byte - b'0'));
    let mut value = digits.by_ref().take(kept).try_fold(0_u128, |sum, next| sum.checked_mul(10)?.checked_add(next))?;
    if let Some(dropped) = digits.next() {
        value = value.checked_add(u128::from(dropped >= 5))?;
    } else if value != 0 {
        let zeros = u32::try_from(kept - whole.len() - fraction.len()).ok()?;
        value = value.checked_mul(10_u128.checked_pow(zeros)?)?;
    }
    (value < 10_u128.pow(precision.into())).then(|| if negative { -(value as i128) } else { value as i128 })
}

/// A number, or `NaN` or `Infinity`, as the nearest `f32` or `f64`.
pub fn parse_float<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[inline]
pub(super) fn digit(byte: u8) -> Option<u8> {
    byte.is_ascii_digit().then(|| byte - b'0')
}

/// The leading digits, and the rest.
#[inline]
pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Appends an integer.
#[inline]
pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends an unscaled decimal with all its fraction digits.
pub fn write_decimal(value: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs()).as_bytes();
    if value < 0 {
        out.push(b'-');
    }
    let scale = scale.max(0) as usize;
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Appends a float as Java does: `100.0`, `2.5E-4`, `1.0E7`, `NaN`, `-Infinity`.
pub fn write_float<F: ryu::Float + Into<f64>>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let name = if wide.is_nan() { "NaN" } else { ["Infinity", "-Infinity"][usize::from(wide < 0.0)] };
        return out.extend_from_slice(name.as_bytes());
    }
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format_finite(value);
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(shortest.as_bytes());
    }
    if wide < 0.0 {
        out.push(b'-');
    }
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let mantissa = mantissa.trim_start_matches('-');
    let whole_digits = mantissa.find('.').unwrap_or(mantissa.len());
    let leading_zeros = mantissa.bytes().filter(u8::is_ascii_digit).take_while(|&digit| digit == b'0').count();
    let mut digits = mantissa.trim_matches(['0', '.']).bytes().filter(u8::is_ascii_digit);
    out.extend(digits.next());
    out.extend([b'.', digits.next().unwrap_or(b'0')]);
    out.extend(digits);
    out.push(b'E');
    write_integer(exponent.parse().unwrap_or(0) + whole_digits as i32 - leading_zeros as i32 - 1, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl Fn(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn integers_keep_to_their_range() {
        assert_eq!(parse_integer(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_integer(b"+0127"), Some(127_i8));
        assert_eq!(parse_integer::<i8>(b"128"), None);
        for text in ["", "-", "1.0", " 1", "9223372036854775808", "99999999999999999999"] {
            assert_eq!(parse_integer::<i64>(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn decimals_round_half_up_and_refuse_overflow() {
        let parse = |text: &str| parse_decimal(text.as_bytes(), 5, 2);
        let good = [("1.005", 101), ("-1.005", -101), ("1.00499", 100), (".5", 50), ("7.", 700), ("1.5e2", 15000)];
        let tiny = [("5e-3", 1), ("5e-4", 0), ("0e999", 0), ("0000000012", 1200), ("999.994", 99999)];
        for (text, value) in good.into_iter().chain(tiny) {
            assert_eq!(parse(text), Some(value), "{text}");
        }
        for text in ["999.995", "1e3", "1e999", "", ".", "1,5", "1e", "--1"] {
            assert_eq!(parse(text), None, "{text}");
        }
        assert_eq!(parse_decimal("9".repeat(38).as_bytes(), 38, 0), Some(10_i128.pow(38) - 1));
        assert_eq!(written(|out| write_decimal(-5, 3, out)), "-0.005");
        assert_eq!(written(|out| write_decimal(1200, 2, out)), "12.00");
    }

    #[test]
    fn floats_are_spelt_as_in_java() {
        let texts = ["2.5E-4", "0.001", "-0.0", "9999999.0", "1.0E7", "-1.2003E10", "1.0E-5", "1.5E300", "-Infinity"];
        for text in texts {
            assert_eq!(written(|out| write_float(parse_float::<f64>(text.as_bytes()).unwrap(), out)), text);
        }
        assert_eq!(written(|out| write_float(0.1_f32, out)), "0.1");
    }
}
