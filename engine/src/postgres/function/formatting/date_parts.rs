//! Puts the parts that a date template has read together into a date and a time.

use firesteel_catalog::{Error, Result, bail, error};

use super::date_template::Calendar;
use crate::postgres::datetime::{
    Civil, Date, JULIAN_EPOCH_DAYS, MICROS_PER_SECOND, POSTGRES_EPOCH_DAYS, Timestamp, TimestampTz,
    Zone,
};
use crate::postgres::numeric::divide_rounded;

const MAX_ZONE_HOURS: i64 = 15;

/// As in PostgreSQL, a part that is zero counts as not given: month 00 reads as January.
#[derive(Default)]
pub struct Parts {
    pub calendar: Option<Calendar>,
    /// One for BC.
    pub eras_back: i64,
    pub century: i64,
    pub year: i64,
    /// Whether the year has too few digits to overrule the century.
    pub is_year_in_century: bool,
    pub month: i64,
    pub week_of_year: i64,
    pub week_of_month: i64,
    pub day_of_year: i64,
    pub day_of_month: i64,
    /// Sunday is 1.
    pub day_of_week: i64,
    pub julian_day: i64,
    pub has_12_hours: bool,
    /// One for PM.
    pub half_of_day: i64,
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub second_of_day: i64,
    pub millisecond: i64,
    pub microsecond: i64,
    /// Digits of the second's fraction to round to.
    pub precision: Option<u8>,
    pub zone_sign: i64,
    pub zone_hour: i64,
    pub zone_minute: i64,
}

pub struct Reading {
    days: i64,
    micros: i64,
    seconds_east: Option<i64>,
    precision: Option<u8>,
}

impl Reading {
    pub fn date(&self) -> Result<Date> {
        Date::from_days(self.days)
    }

    /// `zone` applies if the text had no offset.
    pub fn instant(&self, zone: &Zone) -> Result<TimestampTz> {
        let local = Timestamp::from_parts(self.days, self.micros)?;
        let utc = match self.seconds_east {
            Some(seconds) => local.plus_micros(-seconds * MICROS_PER_SECOND)?,
            None => zone.instant(local)?.utc(),
        };
        let Some(digits) = self.precision else { return Ok(TimestampTz(utc.0)) };
        // Halves round away from the year 2000, which is PostgreSQL's zero.
        let zero = i128::from(Date(POSTGRES_EPOCH_DAYS).midnight()?.0);
        let unit = 10_i128.pow(6 - u32::from(digits));
        let rounded = divide_rounded(i128::from(utc.0) - zero, unit) * unit + zero;
        Ok(TimestampTz(Timestamp::from_micros(rounded.try_into().ok())?.0))
    }
}

fn given(part: i64) -> Option<i64> {
    (part != 0).then_some(part)
}

fn field_out_of_range(text: &str) -> Error {
    error!(DATETIME_OVERFLOW, "date/time field value out of range: \"{text}\"")
}

/// The day `count` days after the Monday of the ISO year's first week, which has January 4.
fn iso_day(year: i64, count: i64) -> Civil {
    let fourth = Civil::new(year, 1, 4);
    Civil::from_days(fourth.days() - fourth.iso_weekday() + 1 + count)
}

impl Parts {
    pub fn resolve(&self, text: &str) -> Result<Reading> {
        let (micros, days) = (self.micros(text)?, self.days(text)?);
        if !(0..=MAX_ZONE_HOURS).contains(&self.zone_hour) || !(0..60).contains(&self.zone_minute) {
            bail!(INVALID_ZONE_DISPLACEMENT, "time zone displacement out of range: \"{text}\"");
        }
        let offset = self.zone_hour * 3600 + self.zone_minute * 60;
        let seconds_east = given(self.zone_sign).map(|sign| sign * offset);
        Ok(Reading { days, micros, seconds_east, precision: self.precision })
    }

    fn micros(&self, text: &str) -> Result<i64> {
        let mut hour = given(self.hour).unwrap_or(self.second_of_day / 3600);
        let minute = given(self.minute).unwrap_or(self.second_of_day / 60 % 60);
        let second = given(self.second).unwrap_or(self.second_of_day % 60);
        let fraction = self.millisecond * 1000 + self.microsecond;
        if self.has_12_hours {
            if !(1..=12).contains(&hour) {
                bail!(INVALID_DATETIME_FORMAT, "a 12-hour clock has no hour {hour}");
            }
            hour = hour % 12 + 12 * self.half_of_day;
        }
        let limits = [(hour, 24), (minute, 60), (second, 60), (fraction, MICROS_PER_SECOND)];
        let push = |sum, (part, limit)| (0..limit).contains(&part).then_some(sum * limit + part);
        limits.into_iter().try_fold(0, push).ok_or_else(|| field_out_of_range(text))
    }

    /// The year, in which 0 is 1 BC.
    fn full_year(&self) -> Option<i64> {
        let era = if self.eras_back > 0 { -1 } else { 1 };
        let signed = match (given(self.year), given(self.century)) {
            (None, None) => return None,
            (None, Some(century)) if century * era > 0 => century * era * 100 - 99,
            (None, Some(century)) => century * era * 100,
            (Some(year), Some(century)) if self.is_year_in_century => {
                let within = given(year % 100).unwrap_or(100);
                ((century.abs() - 1) * 100 + within) * century.signum() * era
            }
            (Some(year), _) => year * era,
        };
        Some(signed + i64::from(signed < 0))
    }

    fn days(&self, text: &str) -> Result<i64> {
        let is_iso = self.calendar == Some(Calendar::IsoWeeks);
        let first_day_of = |week: i64| (week - 1) * 7 + 1;
        let mut civil = match given(self.julian_day) {
            Some(day) => Civil::from_days(day - JULIAN_EPOCH_DAYS),
            None => Civil::new(self.full_year().unwrap_or(0), 1, 1),
        };
        let mut day_of_year = given(self.day_of_year);
        match given(self.week_of_year) {
            Some(week) if is_iso => {
                let from_monday =
                    given(self.day_of_week).map_or(0, |day| if day > 1 { day - 2 } else { 6 });
                civil = iso_day(civil.year, (week - 1) * 7 + from_monday);
            }
            Some(week) => day_of_year = Some(first_day_of(week)),
            None => {}
        }
        let day = given(self.week_of_month).map(first_day_of).or(given(self.day_of_month));
        civil.day = day.unwrap_or(civil.day);
        civil.month = given(self.month).unwrap_or(civil.month);
        if let Some(count) = day_of_year.filter(|_| civil.month <= 1 || civil.day <= 1) {
            if civil.year == 0 && self.eras_back == 0 {
                bail!(INVALID_DATETIME_FORMAT, "a day of the year needs a year");
            }
            civil = match is_iso {
                true => iso_day(civil.year, count - 1),
                false => with_day_of_year(civil, count).ok_or_else(|| field_out_of_range(text))?,
            };
        }
        civil.is_valid().then(|| civil.days()).ok_or_else(|| field_out_of_range(text))
    }
}

/// Fills in the month and the day, where they are still the first.
fn with_day_of_year(civil: Civil, count: i64) -> Option<Civil> {
    let found = Civil::from_days(Civil::new(civil.year, 1, 1).days() + count - 1);
    let month = if civil.month > 1 { civil.month } else { found.month };
    let day = if civil.day > 1 { civil.day } else { found.day };
    (found.year == civil.year).then_some(Civil { month, day, ..civil })
}
