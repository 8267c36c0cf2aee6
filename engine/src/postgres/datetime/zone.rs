//! Time zones.

use std::sync::Arc;

use firesteel_catalog::{Result, error};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::calendar::DAYS_PER_CYCLE;
use super::{MICROS_PER_SECOND, Timestamp, TimestampTz};

/// Abbreviations and their minutes east of Greenwich, as PostgreSQL reads them by default.
const ABBREVIATIONS: [(&str, i32); 27] = [
    ("Z", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("ZULU", 0),
    ("WET", 0),
    ("BST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("MSK", 180),
    ("SGT", 480),
    ("HKT", 480),
    ("JST", 540),
    ("KST", 540),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("EDT", -240),
    ("EST", -300),
    ("CDT", -300),
    ("CST", -360),
    ("MDT", -360),
    ("MST", -420),
    ("PDT", -420),
    ("PST", -480),
    ("HST", -600),
];

#[derive(Clone, Debug)]
pub struct Zone {
    name: Arc<str>,
    rules: TimeZone,
    /// Seconds east of Greenwich, if that never changes.
    fixed: Option<i32>,
}

impl Zone {
    pub fn utc() -> Self {
        Self::new("UTC", TimeZone::UTC)
    }

    fn new(name: &str, rules: TimeZone) -> Self {
        let fixed = rules.to_fixed_offset().ok().map(Offset::seconds);
        Self { name: name.into(), rules, fixed }
    }

    pub fn fixed(name: &str, seconds_east: i32) -> Option<Self> {
        Some(Self::new(name, TimeZone::fixed(Offset::from_seconds(seconds_east).ok()?)))
    }

    /// A zone by its name in the tz database, or by a POSIX rule, whose offsets count westward.
    pub fn named(name: &str) -> Option<Self> {
        if let Ok(rules) = TimeZone::get(name) {
            return Some(Self::new(rules.iana_name().unwrap_or(name), rules.clone()));
        }
        match parse_offset(name.trim_start_matches(|c: char| c.is_ascii_alphabetic())) {
            Some(seconds_west) => Self::fixed(&name.to_ascii_uppercase(), -seconds_west),
            None => Some(Self::new(name, TimeZone::posix(name).ok()?)),
        }
    }

    /// A zone as `AT TIME ZONE` and timestamp literals name it, where abbreviations come first.
    pub fn parse(name: &str) -> Result<Self> {
        let abbreviation = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        abbreviation
            .map_or_else(|| Self::named(name), |(name, minutes)| Self::fixed(name, minutes * 60))
            .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Seconds east of Greenwich at `instant`.
    pub fn offset(&self, instant: TimestampTz) -> i32 {
        self.fixed.unwrap_or_else(|| self.rules.to_offset(within_rules(instant.0)).seconds())
    }

    pub fn abbreviation(&self, instant: TimestampTz) -> String {
        self.rules.to_offset_info(within_rules(instant.0)).abbreviation().to_owned()
    }

    pub fn local(&self, instant: TimestampTz) -> Result<Timestamp> {
        instant.utc().plus_micros(i64::from(self.offset(instant)) * MICROS_PER_SECOND)
    }

    /// As in PostgreSQL, a skipped time takes the offset before the change, and a repeated time
    /// the one after it.
    pub fn instant(&self, local: Timestamp) -> Result<TimestampTz> {
        let offset = self.fixed.unwrap_or_else(|| {
            let reading = Offset::UTC.to_datetime(within_rules(local.0));
            match self.rules.to_ambiguous_timestamp(reading).offset() {
                AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Gap { before: offset, .. }
                | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds(),
            }
        });
        Ok(TimestampTz(local.plus_micros(-i64::from(offset) * MICROS_PER_SECOND)?.0))
    }
}

/// Moves a far future time back by whole calendar cycles, into the years that jiff knows.
fn within_rules(micros: i64) -> jiff::Timestamp {
    const CYCLE: i64 = DAYS_PER_CYCLE * 86_400;
    let seconds = micros.div_euclid(MICROS_PER_SECOND);
    let seconds = if seconds > 2 * CYCLE { CYCLE + seconds % CYCLE } else { seconds };
    jiff::Timestamp::from_second(seconds.max(-20 * CYCLE)).unwrap_or_default()
}

/// Reads `[+-]H[H][:MM[:SS]]` or `[+-]HHMM` as seconds.
pub fn parse_offset(text: &str) -> Option<i32> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut seconds = 0;
    if digits.contains(':') || digits.len() <= 2 {
        let mut parts = digits.split(':');
        for (unit, part) in [3600, 60, 1].into_iter().zip(&mut parts) {
            seconds += unit * i32::from(part.parse::<u8>().ok().filter(|&value| value < 60)?);
        }
        if parts.next().is_some() {
            return None;
        }
    } else {
        let packed = i32::from(digits.parse::<u16>().ok().filter(|packed| packed % 100 < 60)?);
        seconds = packed / 100 * 3600 + packed % 100 * 60;
    }
    Some(if text.starts_with('-') { -seconds } else { seconds })
}
