//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use firesteel_catalog::{Error, Result, bail};

use super::date_template::Calendar::{Gregorian, IsoWeeks};
use super::date_template::{Count, DateTemplate, Item, Part, Pattern};
use super::spelling::{ordinal_suffix, roman};
use crate::postgres::datetime::output::write_offset;
use crate::postgres::datetime::{
    Civil, Interval, JULIAN_EPOCH_DAYS, MICROS_PER_SECOND, MONTHS, Time, Timestamp, TimestampTz,
    WEEKDAYS, Zone,
};

/// The width of the longest month or day name.
const NAME_WIDTH: usize = 9;
const ROMAN_MONTH_WIDTH: usize = 4;

/// The fields to write. An interval's are amounts, which can be negative or out of range.
pub struct Moment<'a> {
    civil: Civil,
    time: Time,
    zone: Option<(&'a Zone, TimestampTz)>,
    is_interval: bool,
}

impl<'a> Moment<'a> {
    /// An infinite time has no fields.
    pub fn local(at: Timestamp) -> Option<Self> {
        let fields =
            || Self { civil: at.date().civil(), time: at.time(), zone: None, is_interval: false };
        at.is_finite().then(fields)
    }

    pub fn zoned(at: TimestampTz, zone: &'a Zone) -> Result<Option<Self>> {
        Ok(Self::local(zone.local(at)?).map(|local| Self { zone: Some((zone, at)), ..local }))
    }

    pub fn span(span: Interval) -> Self {
        let months = i64::from(span.months);
        let civil = Civil::new(months / 12, months % 12, span.days.into());
        Self { civil, time: Time(span.micros), zone: None, is_interval: true }
    }

    /// Seconds east of Greenwich.
    fn offset(&self) -> i32 {
        self.zone.map_or(0, |(zone, at)| zone.offset(at))
    }

    fn day_of_year(&self) -> i64 {
        let Civil { year, month, day } = self.civil;
        if self.is_interval { (year * 12 + month) * 30 + day } else { self.civil.day_of_year() }
    }

    fn written_year(&self, year: i64) -> i64 {
        if self.is_interval { year } else { Civil { year, ..self.civil }.era_year().0 }
    }

    /// A number, and the width to pad it to, which includes any minus sign.
    fn count(&self, count: Count) -> (i64, usize) {
        let civil = self.civil;
        let (hour, minute, micros) = self.time.parts();
        let two_digits = |value: i64| (value, 2 + usize::from(value < 0));
        let fraction = |digits: u8| {
            (micros % MICROS_PER_SECOND / 10_i64.pow(6 - u32::from(digits)), digits.into())
        };
        match count {
            Count::Century if self.is_interval => two_digits(civil.year / 100),
            Count::Century if civil.year > 0 => two_digits((civil.year + 99) / 100),
            Count::Century => two_digits(civil.year / 100 - 1),
            Count::Year(calendar, digits) => {
                let year = if calendar == IsoWeeks { civil.iso_week().0 } else { civil.year };
                let year = self.written_year(year);
                let shown = if digits < 4 { year % 10_i64.pow(digits.into()) } else { year };
                (shown, usize::from(digits) + usize::from(year < 0))
            }
            Count::YearWithComma => (self.written_year(civil.year), 0),
            Count::Quarter => ((civil.month - 1) / 3 + 1, 0),
            Count::Month => two_digits(civil.month),
            Count::WeekOfYear(Gregorian) => ((self.day_of_year() - 1) / 7 + 1, 2),
            Count::WeekOfYear(IsoWeeks) => (civil.iso_week().1, 2),
            Count::WeekOfMonth => ((civil.day - 1) / 7 + 1, 0),
            Count::DayOfYear(Gregorian) => (self.day_of_year(), 3),
            Count::DayOfYear(IsoWeeks) => ((civil.iso_week().1 - 1) * 7 + civil.iso_weekday(), 3),
            Count::DayOfMonth => (civil.day, 2),
            Count::DayOfWeek(Gregorian) => (civil.weekday() + 1, 0),
            Count::DayOfWeek(IsoWeeks) => (civil.iso_weekday(), 0),
            Count::JulianDay => (civil.days() + JULIAN_EPOCH_DAYS, 0),
            Count::Hour12 if hour % 12 == 0 => (12, two_digits(hour).1),
            Count::Hour12 => two_digits(hour % 12),
            Count::Hour24 => two_digits(hour),
            Count::Minute => two_digits(minute),
            Count::Second => two_digits(micros / MICROS_PER_SECOND),
            Count::SecondOfDay => (self.time.0 / MICROS_PER_SECOND, 0),
            Count::Millisecond => fraction(3),
            Count::Microsecond => fraction(6),
            Count::Fraction(digits) => fraction(digits),
        }
    }

    /// An interval's months count back from the year's end if they are negative.
    fn roman_month(&self) -> Option<String> {
        roman(match (self.civil.month, self.civil.year.signum()) {
            (0, 1) => 12,
            (0, -1) => 1,
            (month @ ..0, _) => 13 + month,
            (month, _) => month,
        })
    }
}

/// NULL if there is no moment, or nothing in the template.
pub fn write(template: &DateTemplate, moment: Option<Moment>) -> Result<Option<String>> {
    let Some(moment) = moment.filter(|_| !template.is_empty) else { return Ok(None) };
    let mut out = String::with_capacity(32);
    for item in &template.items {
        match item {
            Item::Pattern(pattern) => write_pattern(pattern, &moment, &mut out)?,
            Item::Separator(c) | Item::Text(c) => out.push(*c),
            Item::Exact => {}
        }
    }
    Ok(Some(out))
}

fn check_fits_interval(pattern: &Pattern) -> Result<()> {
    match pattern.part {
        Part::Count(
            Count::Year(IsoWeeks, _)
            | Count::WeekOfYear(IsoWeeks)
            | Count::DayOfYear(IsoWeeks)
            | Count::JulianDay,
        ) => Err(Error::unsupported(format_args!("pattern \"{}\" for an interval", pattern.name))),
        Part::Count(count) if !matches!(count, Count::DayOfWeek(_)) => Ok(()),
        Part::RomanMonth | Part::Meridiem(_) => Ok(()),
        _ => bail!(
            INVALID_DATETIME_FORMAT,
            "pattern \"{}\" needs a calendar date, which an interval does not have",
            pattern.name
        ),
    }
}

fn write_pattern(pattern: &Pattern, moment: &Moment, out: &mut String) -> Result<()> {
    if moment.is_interval {
        check_fits_interval(pattern)?;
    }
    let civil = moment.civil;
    match pattern.part {
        Part::Count(count) => write_count(pattern, count, moment, out),
        Part::MonthName { is_short } => {
            write_name(pattern, MONTHS[civil.month as usize - 1], is_short, out);
        }
        Part::DayName { is_short } => {
            write_name(pattern, WEEKDAYS[civil.weekday() as usize], is_short, out);
        }
        Part::RomanMonth => {
            if let Some(numeral) = moment.roman_month() {
                write_padded(pattern, &numeral, ROMAN_MONTH_WIDTH, out);
            }
        }
        Part::Meridiem(words) => {
            pattern.case.write(words[usize::from(moment.time.parts().0 % 24 >= 12)], out);
        }
        Part::Era(words) => pattern.case.write(words[usize::from(civil.era_year().1)], out),
        Part::ZoneName => {
            if let Some((zone, at)) = moment.zone {
                pattern.case.write(&zone.abbreviation(at), out);
            }
        }
        Part::ZoneOffset | Part::ZoneHour | Part::ZoneMinute => {
            write_zone_offset(pattern, moment.offset(), out);
        }
    }
    Ok(())
}

fn write_count(pattern: &Pattern, count: Count, moment: &Moment, out: &mut String) {
    let (start, (value, width)) = (out.len(), moment.count(count));
    // Writing to a string cannot fail.
    let _ = match count {
        Count::Quarter if moment.civil.month == 0 => return,
        Count::YearWithComma => write!(out, "{},{:03}", value / 1000, value % 1000),
        // A fraction's leading zeros are not padding.
        Count::Millisecond | Count::Microsecond | Count::Fraction(_) => {
            write!(out, "{value:0width$}")
        }
        _ if pattern.is_compact => write!(out, "{value}"),
        _ => write!(out, "{value:0width$}"),
    };
    if let Some(case) = pattern.ordinal {
        case.write(ordinal_suffix(&out[start..]), out);
    }
}

fn write_name(pattern: &Pattern, name: &str, is_short: bool, out: &mut String) {
    match is_short {
        true => pattern.case.write(&name[..3], out),
        false if pattern.is_translated => pattern.case.write(name, out),
        false => write_padded(pattern, name, NAME_WIDTH, out),
    }
}

fn write_padded(pattern: &Pattern, name: &str, width: usize, out: &mut String) {
    pattern.case.write(name, out);
    if !pattern.is_compact {
        out.extend((name.len()..width).map(|_| ' '));
    }
}

fn write_zone_offset(pattern: &Pattern, seconds_east: i32, out: &mut String) {
    let mut text = Vec::new();
    write_offset(seconds_east, true, &mut text);
    let text = String::from_utf8_lossy(&text);
    let (sign, hours, minutes) = (&text[..1], &text[1..3], &text[4..6]);
    match pattern.part {
        Part::ZoneHour => out.extend([sign, hours]),
        Part::ZoneMinute => out.push_str(minutes),
        _ => {
            let compact_hours = hours.strip_prefix('0').filter(|_| pattern.is_compact);
            out.extend([sign, compact_hours.unwrap_or(hours)]);
            if seconds_east % 3600 != 0 {
                out.extend([":", minutes]);
            }
        }
    }
}
