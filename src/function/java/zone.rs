//! Time zones by the names that Java knows.

use arrow::datatypes::TimeUnit::Second;
use chrono::{Offset, TimeZone};
use chrono_tz::{OffsetName, Tz};

use crate::data::text::DateTime;
use crate::error::{Result, error, suggestion};

/// Java's old three-letter names, as far as the time zone database lacks them.
const SHORT_NAMES: &[(&str, Tz)] = &[
    ("AET", Tz::Australia__Sydney),
    ("AST", Tz::America__Anchorage),
    ("BET", Tz::America__Sao_Paulo),
    ("CST", Tz::America__Chicago),
    ("CTT", Tz::Asia__Shanghai),
    ("ECT", Tz::Europe__Paris),
    ("IST", Tz::Asia__Kolkata),
    ("JST", Tz::Asia__Tokyo),
    ("NST", Tz::Pacific__Auckland),
    ("PST", Tz::America__Los_Angeles),
];

#[derive(Clone, Copy)]
pub enum Zone {
    Named(Tz),
    /// Seconds ahead of UTC.
    Fixed(i32),
}

impl Zone {
    /// `Europe/Berlin`, `PST`, `GMT+8`, `-05:30` or `Z`.
    pub fn new(name: &str) -> Result<Self> {
        let short = || SHORT_NAMES.iter().find(|(short, _)| *short == name).map(|(_, zone)| *zone);
        let fixed = || {
            let mut rest = name;
            take_offset(&mut rest).filter(|_| rest.is_empty()).map(Self::Fixed)
        };
        name.parse().ok().or_else(short).map(Self::Named).or_else(fixed).ok_or_else(|| {
            let nearest = suggestion(name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
            error!(Data, "there is no time zone '{name}'{nearest}")
        })
    }

    /// What the zone's clocks read at a second since 1970.
    #[inline]
    pub fn clock_at(self, second: i64) -> Option<DateTime> {
        let offset = match self {
            Self::Named(Tz::UTC) => 0,
            Self::Named(zone) => zone.timestamp_opt(second, 0).single()?.offset().fix().local_minus_utc(),
            Self::Fixed(offset) => offset,
        };
        Some(DateTime { seconds: second.checked_add(offset.into())?, nanos: 0, offset: Some(offset) })
    }

    /// A reading of the zone's clocks with its offset, unless it has one already.
    pub fn place(self, clock: DateTime) -> Option<DateTime> {
        let offset = match self {
            Self::Named(zone) => (clock.seconds - clock.instant(Second, zone)?) as i32,
            Self::Fixed(offset) => offset,
        };
        Some(DateTime { offset: clock.offset.or(Some(offset)), ..clock })
    }
}

/// `CET` or `CEST`, as a zone is called at a second since 1970.
pub fn abbreviation(zone: Tz, second: i64) -> Option<String> {
    zone.timestamp_opt(second, 0).single()?.offset().abbreviation().map(str::to_owned)
}

/// Takes `Z`, `GMT`, `+8`, `+0800` or `UTC-05:30` off a text, and gives its seconds.
pub fn take_offset(text: &mut &str) -> Option<i32> {
    let named = ["Z", "UTC", "GMT", "UT"].iter().find_map(|name| text.strip_prefix(name));
    *text = named.unwrap_or(text);
    let Some(rest) = text.strip_prefix(['+', '-']) else { return named.map(|_| 0) };
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (digits, rest) = rest.split_at(rest.bytes().take(4).take_while(u8::is_ascii_digit).count());
    let (hours, minutes, rest) = match rest.strip_prefix(':').and_then(|rest| rest.split_at_checked(2)) {
        _ if digits.len() > 2 => (&digits[..digits.len() - 2], &digits[digits.len() - 2..], rest),
        Some((minutes, rest)) => (digits, minutes, rest),
        None => (digits, "0", rest),
    };
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    *text = rest;
    (hours <= 18 && minutes < 60).then(|| sign * (i32::from(hours) * 3_600 + i32::from(minutes) * 60))
}
