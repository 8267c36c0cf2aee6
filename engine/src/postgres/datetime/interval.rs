//! Intervals: months, days and microseconds, which do not convert into each other exactly.

use arrow::datatypes::IntervalMonthDayNano;
use firesteel_catalog::Result;

use super::{MICROS_PER_DAY, MICROS_PER_SECOND, out_of_range};
use crate::postgres::numeric::division_by_zero;

pub const DAYS_PER_MONTH: i64 = 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    /// Arrow holds this part in nanoseconds, which bounds it to 292 years.
    pub micros: i64,
}

impl Interval {
    pub fn new(months: i64, days: i64, micros: i64) -> Result<Self> {
        match (months.try_into(), days.try_into(), micros.checked_mul(1000)) {
            (Ok(months), Ok(days), Some(_)) => Ok(Self { months, days, micros }),
            _ => Err(out_of_range("interval")),
        }
    }

    fn parts(self) -> (i64, i64, i64) {
        (self.months.into(), self.days.into(), self.micros)
    }

    /// The length by which intervals compare, with 30-day months and 24-hour days.
    pub fn span(self) -> i128 {
        let (months, days, micros) = self.parts();
        i128::from(months * DAYS_PER_MONTH + days) * i128::from(MICROS_PER_DAY) + i128::from(micros)
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let (a, b) = (self.parts(), other.parts());
        Self::new(a.0 + b.0, a.1 + b.1, a.2 + b.2)
    }

    pub fn negate(self) -> Result<Self> {
        let (months, days, micros) = self.parts();
        Self::new(-months, -days, -micros)
    }

    pub fn times(self, factor: f64) -> Result<Self> {
        self.scale(|part| part * factor)
    }

    pub fn divided_by(self, divisor: f64) -> Result<Self> {
        if divisor == 0.0 { Err(division_by_zero()) } else { self.scale(|part| part / divisor) }
    }

    /// Scales each part, handing fractions of months down to days, and of days down to time.
    fn scale(self, apply: impl Fn(f64) -> f64) -> Result<Self> {
        let to_micro = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (apply(self.months.into()), apply(self.days.into()));
        let days_from_months = to_micro(months.fract() * DAYS_PER_MONTH as f64);
        let seconds = to_micro((days.fract() + days_from_months.fract()) * 86_400.0);
        let days = days.trunc() + days_from_months.trunc() + (seconds / 86_400.0).trunc();
        let micros = apply(self.micros as f64) + seconds % 86_400.0 * MICROS_PER_SECOND as f64;
        if !(months + days + micros).is_finite() {
            return Err(out_of_range("interval"));
        }
        Self::new(months as i64, days as i64, micros.round_ties_even() as i64)
    }

    pub fn justify_hours(self) -> Result<Self> {
        let (months, days, micros) = self.parts();
        let (days, micros) = carry(days, micros, MICROS_PER_DAY);
        Self::new(months, days, micros)
    }

    pub fn justify_days(self) -> Result<Self> {
        let (months, days, micros) = self.parts();
        let (months, days) = carry(months, days, DAYS_PER_MONTH);
        Self::new(months, days, micros)
    }

    pub fn justify(self) -> Result<Self> {
        let (days, micros) =
            (self.span() / i128::from(MICROS_PER_DAY), self.span() % i128::from(MICROS_PER_DAY));
        Self::new(days as i64 / DAYS_PER_MONTH, days as i64 % DAYS_PER_MONTH, micros as i64)
    }
}

/// Moves whole units from `small` into `large`, leaving both with one sign.
fn carry(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let total = i128::from(large) * i128::from(unit) + i128::from(small);
    ((total / i128::from(unit)) as i64, (total % i128::from(unit)) as i64)
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(value: IntervalMonthDayNano) -> Self {
        Self { months: value.months, days: value.days, micros: value.nanoseconds / 1000 }
    }
}

impl From<Interval> for IntervalMonthDayNano {
    fn from(value: Interval) -> Self {
        Self::new(value.months, value.days, value.micros.saturating_mul(1000))
    }
}
