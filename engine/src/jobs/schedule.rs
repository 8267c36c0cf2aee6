//! When a job runs.

use chrono::DateTime;
use croner::Cron;
use firesteel_catalog::{Result, error};

use crate::postgres::datetime::{
    Interval, MICROS_PER_DAY, MICROS_PER_SECOND, Timestamp, TimestampTz, Unit, Zone,
};

pub enum Schedule {
    Cron(Box<Cron>),
    /// In microseconds.
    Every(i64),
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |reason: &dyn std::fmt::Display| {
            error!(INVALID_PARAMETER_VALUE, "invalid schedule \"{text}\": {reason}")
                .with_hint("Give a cron expression such as '0 6 * * MON-FRI', or an interval such as '5 minutes'.")
        };
        let lowered = text.trim().to_ascii_lowercase();
        let span = lowered.strip_prefix("every ").unwrap_or(&lowered);
        let has_unit = span.contains(|c: char| c.is_alphabetic() || c == ':');
        match (text.parse::<Cron>(), Interval::parse(span, Unit::Second).ok().filter(|_| has_unit))
        {
            (Ok(cron), _) => {
                let schedule = Self::Cron(Box::new(cron));
                schedule
                    .next(0, TimestampTz::now().0, &Zone::utc())
                    .map(|_| schedule)
                    .ok_or_else(|| invalid(&"it is never due"))
            }
            (_, Some(Interval { months: 0, days, micros })) => {
                let micros = i64::from(days).saturating_mul(MICROS_PER_DAY).saturating_add(micros);
                let is_usable = (MICROS_PER_SECOND..=36_525 * MICROS_PER_DAY).contains(&micros);
                is_usable
                    .then_some(Self::Every(micros))
                    .ok_or_else(|| invalid(&"it must be from a second to a century"))
            }
            (_, Some(_)) => Err(invalid(&"months differ in length")),
            (Err(cause), None) => Err(invalid(&cause)),
        }
    }

    /// The first time that is later than `after`. An interval counts from `start`.
    pub fn next(&self, start: i64, after: i64, zone: &Zone) -> Option<i64> {
        let cron = match self {
            Self::Every(step) => return Some(start + ((after - start).max(0) / step + 1) * step),
            Self::Cron(cron) => cron,
        };
        let local = DateTime::from_timestamp(
            zone.local(TimestampTz(after)).ok()?.0.div_euclid(MICROS_PER_SECOND),
            0,
        )?;
        let times = cron
            .iter_after(local.naive_utc())
            .map(|own| Timestamp(own.and_utc().timestamp_micros()));
        // Where the clock is put back, a later time on it may be an earlier instant.
        times.map_while(|own| zone.instant(own).ok()).map(|own| own.0).find(|&own| own > after)
    }
}
