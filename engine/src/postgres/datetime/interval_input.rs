//! Reading intervals, in PostgreSQL's own form, the SQL standard's and ISO 8601's.

use firesteel_catalog::{Result, error};

use super::input::parse_clock;
use super::interval::DAYS_PER_MONTH;
use super::{Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use crate::postgres::numeric::Numeric;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
}

impl Unit {
    /// Reads any of PostgreSQL's lower-case spellings.
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Microsecond,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Millisecond,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Hour,
            "day" | "days" | "d" => Self::Day,
            "week" | "weeks" | "w" => Self::Week,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "quarter" | "qtr" => Self::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Self::Year,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "century" | "centuries" | "c" | "cent" => Self::Century,
            "millennium" | "millennia" | "millenniums" | "mil" | "mils" => Self::Millennium,
            _ => return None,
        })
    }

    /// One of this unit, as months, days and microseconds.
    pub fn length(self) -> (i64, i64, i64) {
        match self {
            Self::Microsecond => (0, 0, 1),
            Self::Millisecond => (0, 0, 1000),
            Self::Second => (0, 0, MICROS_PER_SECOND),
            Self::Minute => (0, 0, MICROS_PER_MINUTE),
            Self::Hour => (0, 0, MICROS_PER_HOUR),
            Self::Day => (0, 1, 0),
            Self::Week => (0, 7, 0),
            Self::Month => (1, 0, 0),
            Self::Quarter => (3, 0, 0),
            Self::Year => (12, 0, 0),
            Self::Decade => (120, 0, 0),
            Self::Century => (1200, 0, 0),
            Self::Millennium => (12_000, 0, 0),
        }
    }
}

/// Running totals, too wide to overflow before they are checked.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
}

impl Sum {
    fn add(&mut self, amount: &str, unit: Unit) -> Option<()> {
        let amount = Numeric::parse(amount).ok().filter(|amount| amount.magnitude() < 20)?;
        let (months, days, micros) = unit.length();
        let split = |value: Numeric, factor: i64| {
            let value = value.times(factor.into()).ok()?;
            Some((value.truncate(0).rescaled(0)?, value.minus(value.truncate(0)).ok()?))
        };
        if unit >= Unit::Year {
            self.months += amount.times(months.into()).ok()?.rescaled(0)?;
            return Some(());
        }
        let (whole_months, part_month) = split(amount, months)?;
        let (whole_days, part_day) =
            if months > 0 { split(part_month, DAYS_PER_MONTH)? } else { split(amount, days)? };
        let (rest, factor) = if micros > 0 { (amount, micros) } else { (part_day, MICROS_PER_DAY) };
        self.months += whole_months;
        self.days += whole_days;
        self.micros += rest.times(factor.into()).ok()?.rescaled(0)?;
        Some(())
    }

    /// Reads amounts with units, and clock times. A bare number counts `last_unit`, or days if
    /// a clock time follows.
    fn read_words(&mut self, text: &str, last_unit: Unit) -> Option<()> {
        let mut rest = text.trim_start_matches('@').trim_start();
        while !rest.is_empty() {
            let (sign, unsigned) = match rest.strip_prefix(['+', '-']) {
                Some(unsigned) => {
                    (if rest.starts_with('-') { "-" } else { "" }, unsigned.trim_start())
                }
                None => ("", rest),
            };
            let (amount, after) =
                split_while(unsigned, |c| c.is_ascii_digit() || ".:-".contains(c));
            let (word, after) = split_while(after.trim_start(), |c| c.is_ascii_alphabetic());
            rest = after.trim_start_matches([' ', ',']);
            if amount.contains(':') && word.is_empty() {
                let micros = i128::from(parse_clock(amount)?);
                self.micros += if sign.is_empty() { micros } else { -micros };
            } else if let Some((years, months)) = amount.split_once('-') {
                self.add(&format!("{sign}{years}"), Unit::Year)?;
                self.add(&format!("{sign}{months}"), Unit::Month).filter(|()| word.is_empty())?;
            } else {
                let unit = match word {
                    "" if rest.is_empty() => last_unit,
                    "" => rest.contains(':').then_some(Unit::Day)?,
                    _ => Unit::parse(word).filter(|&unit| unit != Unit::Quarter)?,
                };
                self.add(&format!("{sign}{amount}"), unit)?;
            }
        }
        Some(())
    }

    fn read_iso(&mut self, text: &str) -> Option<()> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        for (part, m_unit) in [(date, Unit::Month), (time, Unit::Minute)] {
            for field in part.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
                let (amount, letter) = field.split_at_checked(field.len() - 1)?;
                self.add(amount, if letter == "m" { m_unit } else { Unit::parse(letter)? })?;
            }
        }
        Some(())
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

impl Interval {
    /// `last_unit` is the last field of a qualifier such as `DAY TO HOUR`. It names what a bare
    /// number counts, and finer fields are dropped.
    pub fn parse(text: &str, last_unit: Unit) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (body, sign) = lower.strip_suffix("ago").map_or((lower.as_str(), 1), |body| (body, -1));
        let mut sum = Sum::default();
        let read = match body.strip_prefix('p') {
            Some(iso) => sum.read_iso(iso),
            None => sum.read_words(body.trim_end(), last_unit),
        };
        if read.is_none() || !body.contains(|c: char| c.is_ascii_digit()) {
            return Err(error!(
                INVALID_DATETIME_FORMAT,
                "invalid input syntax for type interval: \"{text}\""
            ));
        }
        let part = |value: i128| (value * sign).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let interval =
            Self::new(part(sum.months), part(sum.days), part(sum.micros)).map_err(|_| {
                error!(INTERVAL_OVERFLOW, "interval field value out of range: \"{text}\"")
            })?;
        Ok(if last_unit > Unit::Second { interval.truncate(last_unit) } else { interval })
    }

    /// Drops everything finer than `unit`.
    pub fn truncate(self, unit: Unit) -> Self {
        match unit.length() {
            (0, 0, micros) => Self { micros: self.micros - self.micros % micros, ..self },
            (0, ..) => Self { micros: 0, ..self },
            (months, ..) => {
                Self { months: self.months - self.months % months as i32, days: 0, micros: 0 }
            }
        }
    }
}
