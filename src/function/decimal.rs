//! Exact arithmetic on unscaled values, and Flink's rules for precision and scale.

use arrow::datatypes::{DataType, i256};

pub const MAX_PRECISION: u8 = 38;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Ten to a power of at most 38.
#[inline]
pub fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

/// The value, if it has at most this many digits.
#[inline]
pub fn within(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < power_of_ten(precision) as u128).then_some(value)
}

/// The value with more fraction digits, or with fewer and rounded half up. `None` if it overflows.
#[inline]
pub fn rescale(value: i128, more_digits: i32) -> Option<i128> {
    match more_digits {
        0 => Some(value),
        1..=38 => value.checked_mul(power_of_ten(more_digits as u8)),
        _ => divide(value, 1, more_digits),
    }
}

/// `dividend * 10^more_digits / divisor`, rounded half up. `None` if it overflows or the divisor is zero.
pub fn divide(dividend: i128, divisor: i128, more_digits: i32) -> Option<i128> {
    let narrow = || {
        let factor = *POWERS_OF_TEN.get(more_digits.unsigned_abs() as usize)?;
        let (dividend, divisor) = if more_digits < 0 {
            (dividend, divisor.checked_mul(factor)?)
        } else {
            (dividend.checked_mul(factor)?, divisor)
        };
        let quotient = dividend.checked_div(divisor)?;
        let rounds_away = (dividend - quotient * divisor).unsigned_abs() * 2 >= divisor.unsigned_abs();
        Some(quotient + i128::from(rounds_away) * dividend.signum() * divisor.signum())
    };
    narrow().or_else(|| divide_wide(i256::from_i128(dividend), i256::from_i128(divisor), more_digits))
}

/// [`divide`], for the intermediate results that need more than 128 bits.
pub fn divide_wide(dividend: i256, divisor: i256, more_digits: i32) -> Option<i128> {
    let factor = i256::from_i128(10).checked_pow(more_digits.unsigned_abs())?;
    let (dividend, divisor) = if more_digits < 0 {
        (dividend, divisor.checked_mul(factor)?)
    } else {
        (dividend.checked_mul(factor)?, divisor)
    };
    let quotient = dividend.checked_div(divisor)?;
    let remainder = (dividend - quotient * divisor).wrapping_abs();
    let rounds_away = remainder >= divisor.wrapping_abs() - remainder;
    if rounds_away { quotient + dividend.signum() * divisor.signum() } else { quotient }.to_i128()
}

/// The shortest decimal that reads back as a double, unscaled and with its scale. That is what Java rounds.
pub(super) fn of_double(value: f64) -> Option<(i128, i32)> {
    let mut buffer = ryu::Buffer::new();
    let shortest = value.is_finite().then(|| buffer.format_finite(value))?;
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let fraction_digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    Some((if value < 0.0 { -digits } else { digits }, fraction_digits - exponent.parse::<i32>().ok()?))
}

/// The precision and scale of a DECIMAL, or of the DECIMAL that holds an integer type.
pub fn digits(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((precision, scale as u8)),
        _ => None,
    }
}

/// The whole and the fraction digits that hold the values of two exact types.
pub(super) fn covering(a: &DataType, b: &DataType) -> Option<(u8, u8)> {
    let ((p1, s1), (p2, s2)) = (digits(a)?, digits(b)?);
    Some(((p1 - s1).max(p2 - s2), s1.max(s2)))
}

/// The type of a result. One that needs over 38 digits gives up fraction digits, down to six.
pub fn result_type(whole: u8, scale: u8) -> DataType {
    let kept = scale.min(MAX_PRECISION.saturating_sub(whole).max(6));
    DataType::Decimal128((whole + scale).clamp(1, MAX_PRECISION), kept as i8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_away_from_zero() {
        assert_eq!([15, 14, -15, -14].map(|value| rescale(value, -1)), [2, 1, -2, -1].map(Some));
        assert_eq!(divide(2, -3, 2), Some(-67));
        assert_eq!(divide(1, 0, 0), None);
    }

    #[test]
    fn intermediate_results_may_be_wide() {
        let big = power_of_ten(37);
        assert_eq!(divide(2 * big, 3 * big, 6), Some(666_667));
        assert_eq!(rescale(big, 2), None);
    }
}
