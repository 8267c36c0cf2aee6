//! Dates, times and intervals.
//!
//! Dates count days, and timestamps microseconds, from 1970 in the proleptic Gregorian
//! calendar. PostgreSQL's years reach far past those of the calendar crates, so the calendar is
//! ours and only the zone rules are jiff's.

mod calendar;
pub mod input;
mod interval;
mod interval_input;
pub mod output;
mod zone;

pub use calendar::{Civil, MONTHS, WEEKDAYS, days_in_month};
use firesteel_catalog::{Error, Result, error};
pub use interval::Interval;
pub use interval_input::Unit;
pub use zone::Zone;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
/// Days from 1970 to 2000, from which the binary protocol counts.
pub const POSTGRES_EPOCH_DAYS: i32 = 10_957;
/// The Julian day number of 1970-01-01. Day zero is the first that PostgreSQL accepts.
pub const JULIAN_EPOCH_DAYS: i64 = 2_440_588;
const LAST_DAY: i64 = 2_147_483_493 - JULIAN_EPOCH_DAYS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub i32);

/// Microseconds since midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

/// A reading of a clock, in no particular zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

/// An instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimestampTz(pub i64);

pub fn out_of_range(what: &str) -> Error {
    error!(DATETIME_OVERFLOW, "{what} out of range")
}

impl Date {
    pub const INFINITY: Self = Self(i32::MAX);
    pub const NEG_INFINITY: Self = Self(i32::MIN);

    pub fn from_days(days: i64) -> Result<Self> {
        let in_range = (-JULIAN_EPOCH_DAYS..=LAST_DAY).contains(&days);
        in_range.then_some(Self(days as i32)).ok_or_else(|| out_of_range("date"))
    }

    pub fn is_finite(self) -> bool {
        self != Self::INFINITY && self != Self::NEG_INFINITY
    }

    pub fn civil(self) -> Civil {
        Civil::from_days(self.0.into())
    }

    pub fn plus_days(self, days: i64) -> Result<Self> {
        if self.is_finite() { Self::from_days(i64::from(self.0) + days) } else { Ok(self) }
    }

    pub fn midnight(self) -> Result<Timestamp> {
        match self {
            Self::INFINITY => Ok(Timestamp::INFINITY),
            Self::NEG_INFINITY => Ok(Timestamp::NEG_INFINITY),
            _ => Timestamp::from_parts(self.0.into(), 0),
        }
    }
}

impl Timestamp {
    pub const INFINITY: Self = Self(i64::MAX);
    pub const NEG_INFINITY: Self = Self(i64::MIN);

    pub fn from_micros(micros: Option<i64>) -> Result<Self> {
        let range = -JULIAN_EPOCH_DAYS * MICROS_PER_DAY..i64::MAX;
        micros
            .filter(|micros| range.contains(micros))
            .map(Self)
            .ok_or_else(|| out_of_range("timestamp"))
    }

    pub fn from_parts(days: i64, micros: i64) -> Result<Self> {
        Self::from_micros(days.checked_mul(MICROS_PER_DAY).and_then(|day| day.checked_add(micros)))
    }

    pub fn is_finite(self) -> bool {
        self != Self::INFINITY && self != Self::NEG_INFINITY
    }

    pub fn days(self) -> i64 {
        self.0.div_euclid(MICROS_PER_DAY)
    }

    pub fn date(self) -> Date {
        match self {
            Self::INFINITY => Date::INFINITY,
            Self::NEG_INFINITY => Date::NEG_INFINITY,
            _ => Date(self.days() as i32),
        }
    }

    pub fn time(self) -> Time {
        Time(self.0.rem_euclid(MICROS_PER_DAY))
    }

    pub fn plus_micros(self, micros: i64) -> Result<Self> {
        if self.is_finite() { Self::from_micros(self.0.checked_add(micros)) } else { Ok(self) }
    }

    /// Adds months first, landing on the month's last day if the same day is missing.
    fn plus_calendar(self, months: i32, days: i32) -> Result<Self> {
        if !self.is_finite() {
            return Ok(self);
        }
        let day = match months {
            0 => self.days(),
            _ => self.date().civil().plus_months(months.into()).days(),
        };
        Self::from_parts(day + i64::from(days), self.time().0)
    }

    pub fn plus(self, interval: Interval) -> Result<Self> {
        self.plus_calendar(interval.months, interval.days)?.plus_micros(interval.micros)
    }

    /// The time from `earlier`, in days and less.
    pub fn since(self, earlier: Self) -> Result<Interval> {
        if !self.is_finite() || !earlier.is_finite() {
            return Err(error!(DATETIME_OVERFLOW, "cannot subtract infinite timestamps"));
        }
        let micros = self.0.checked_sub(earlier.0).ok_or_else(|| out_of_range("interval"))?;
        Interval::new(0, micros / MICROS_PER_DAY, micros % MICROS_PER_DAY)
    }
}

impl TimestampTz {
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_microsecond())
    }

    pub fn utc(self) -> Timestamp {
        Timestamp(self.0)
    }

    /// Months and days move the clock in `zone`; the rest is elapsed time.
    pub fn plus(self, interval: Interval, zone: &Zone) -> Result<Self> {
        let mut moved = self;
        for (months, days) in [(interval.months, 0), (0, interval.days)] {
            if (months, days) != (0, 0) {
                moved = zone.instant(zone.local(moved)?.plus_calendar(months, days)?)?;
            }
        }
        Ok(Self(moved.utc().plus_micros(interval.micros)?.0))
    }
}

impl Time {
    /// Hours, minutes, and microseconds within the minute.
    pub fn parts(self) -> (i64, i64, i64) {
        (self.0 / MICROS_PER_HOUR, self.0 / MICROS_PER_MINUTE % 60, self.0 % MICROS_PER_MINUTE)
    }
}
