//! Reads text by a date template, for `to_date` and `to_timestamp`.
//!
//! Reading is lenient, as in PostgreSQL: any separator stands for any other, spaces around a
//! field are skipped, and either the text or the template may end early.

use firesteel_catalog::{Error, Result, bail, error};

use super::date_parts::{Parts, Reading};
use super::date_template::{
    Calendar, Count, DateTemplate, Item, Part, Pattern, is_separator, is_space,
};
use super::scanner::skip;
use super::spelling::roman;
use crate::postgres::datetime::{MONTHS, WEEKDAYS};

pub fn read(template: &DateTemplate, text: &str) -> Result<Reading> {
    let mut reader = Reader { text, rest: text, surplus: 0, parts: Parts::default() };
    let mut is_exact = false;
    for (position, item) in template.items.iter().enumerate() {
        if reader.rest.is_empty() {
            break;
        }
        is_exact |= matches!(item, Item::Exact);
        if !is_exact && (position == 0 || matches!(item, Item::Pattern(_))) {
            reader.skip_spaces();
        }
        match item {
            Item::Exact => {}
            Item::Pattern(pattern) => {
                reader.read_pattern(pattern, template.items.get(position + 1))?;
                if !is_exact {
                    reader.surplus = 0;
                    reader.skip_spaces();
                }
            }
            Item::Separator(_) if !is_exact => match reader.rest.strip_prefix(is_separator) {
                Some(rest) => reader.rest = rest,
                None => reader.surplus -= 1,
            },
            Item::Text(_) if !is_exact && reader.surplus > 0 => reader.surplus -= 1,
            Item::Separator(_) | Item::Text(_) => reader.rest = skip(reader.rest, 1),
        }
    }
    reader.parts.resolve(text)
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    /// How many more characters than the template has were skipped since the last field.
    surplus: i64,
    parts: Parts,
}

/// Zero stands for a part that is not given, so it conflicts with nothing. PostgreSQL compares a
/// repeated field as `written` with the earlier one's `value`, which may have been scaled.
fn set(slot: &mut i64, written: i64, value: i64, pattern: &Pattern) -> Result<()> {
    if *slot != 0 && *slot != written {
        bail!(INVALID_DATETIME_FORMAT, "\"{}\" contradicts an earlier field", pattern.name);
    }
    *slot = value;
    Ok(())
}

/// The length of the signed whole number that `text` starts with, or zero.
fn number_length(text: &str) -> usize {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    match unsigned.bytes().take_while(u8::is_ascii_digit).count() {
        0 => 0,
        digits => text.len() - unsigned.len() + digits,
    }
}

/// Completes a year of up to three digits to the one nearest 2020.
fn complete_year(year: i64) -> i64 {
    year + match year {
        ..70 | 100..520 => 2000,
        70..100 => 1900,
        520..1000 => 1000,
        _ => 0,
    }
}

fn calendar_of(part: Part) -> Option<Calendar> {
    match part {
        Part::Count(
            Count::Year(calendar, _)
            | Count::WeekOfYear(calendar)
            | Count::DayOfYear(calendar)
            | Count::DayOfWeek(calendar),
        ) => Some(calendar),
        Part::Count(
            Count::YearWithComma | Count::Month | Count::WeekOfMonth | Count::DayOfMonth,
        )
        | Part::MonthName { .. }
        | Part::RomanMonth => Some(Calendar::Gregorian),
        _ => None,
    }
}

/// How many characters a number has when other digits follow it at once.
fn fixed_width(pattern: &Pattern) -> usize {
    match pattern.part {
        Part::Count(Count::DayOfWeek(_)) => 1,
        Part::Count(Count::Hour12 | Count::Hour24) | Part::ZoneHour | Part::ZoneMinute => 2,
        Part::Count(Count::Millisecond | Count::DayOfYear(_)) => 3,
        Part::Count(Count::Microsecond) => 6,
        Part::Count(Count::Fraction(digits)) => digits.into(),
        _ => pattern.name.len(),
    }
}

fn starts_with_digit(item: &Item) -> bool {
    match item {
        Item::Pattern(pattern) => matches!(pattern.part, Part::Count(_) | Part::ZoneMinute),
        Item::Text(c) => c.is_ascii_digit(),
        Item::Separator(_) | Item::Exact => false,
    }
}

impl Reader<'_> {
    fn skip_spaces(&mut self) {
        let rest = self.rest.trim_start_matches(is_space);
        self.surplus += (self.rest.len() - rest.len()) as i64;
        self.rest = rest;
    }

    fn invalid(&self, pattern: &Pattern) -> Error {
        let word: String = self.rest.chars().take_while(|&c| !is_space(c)).take(20).collect();
        error!(INVALID_DATETIME_FORMAT, "invalid value \"{word}\" for \"{}\"", pattern.name)
    }

    /// Takes a number of exactly `width` characters, or else of any. Gives its length too.
    fn number(&mut self, pattern: &Pattern, width: Option<usize>) -> Result<(i64, usize)> {
        let start = self.rest.len();
        self.rest = self.rest.trim_start_matches(is_space);
        let field = width.map_or(Some(self.rest), |width| self.rest.get(..width));
        let length = field.map_or(0, number_length);
        if length == 0 || width.is_some_and(|width| length < width) {
            return Err(self.invalid(pattern));
        }
        let Ok(value) = self.rest[..length].parse::<i32>() else {
            bail!(DATETIME_OVERFLOW, "the value for \"{}\" is out of range", pattern.name);
        };
        self.rest = &self.rest[length..];
        Ok((value.into(), start - self.rest.len()))
    }

    /// Takes the longest of `words` that comes next, and gives its position from one.
    fn word<S: AsRef<str>>(
        &mut self,
        pattern: &Pattern,
        words: impl IntoIterator<Item = S>,
    ) -> Result<i64> {
        let found = words.into_iter().zip(1..).filter_map(|(word, position)| {
            let start = self.rest.get(..word.as_ref().len())?;
            start.eq_ignore_ascii_case(word.as_ref()).then_some((start.len(), position))
        });
        let (length, position) = found.max().ok_or_else(|| self.invalid(pattern))?;
        self.rest = &self.rest[length..];
        Ok(position)
    }

    fn read_pattern(&mut self, pattern: &Pattern, next: Option<&Item>) -> Result<()> {
        if let Some(calendar) = calendar_of(pattern.part)
            && *self.parts.calendar.get_or_insert(calendar) != calendar
        {
            bail!(INVALID_DATETIME_FORMAT, "a template cannot mix ISO week and Gregorian fields");
        }
        let is_delimited =
            pattern.is_compact || pattern.ordinal.is_some() || !next.is_some_and(starts_with_digit);
        let width = (!is_delimited).then(|| fixed_width(pattern));
        let cut = |name: &'static str, is_short| if is_short { &name[..3] } else { name };
        let (value, slot) = match pattern.part {
            Part::Count(count) => {
                self.read_count(pattern, count, width)?;
                self.rest = skip(self.rest, if pattern.ordinal.is_some() { 2 } else { 0 });
                return Ok(());
            }
            Part::MonthName { is_short } => {
                (self.word(pattern, MONTHS.map(|name| cut(name, is_short)))?, &mut self.parts.month)
            }
            Part::RomanMonth => {
                (self.word(pattern, (1..=12).filter_map(roman))?, &mut self.parts.month)
            }
            Part::DayName { is_short } => {
                let names = WEEKDAYS.map(|name| cut(name, is_short));
                let day = self.word(pattern, names)?;
                return set(&mut self.parts.day_of_week, day - 1, day, pattern);
            }
            Part::Meridiem(words) => {
                self.parts.has_12_hours = true;
                (self.word(pattern, words)? - 1, &mut self.parts.half_of_day)
            }
            Part::Era(words) => (self.word(pattern, words)? - 1, &mut self.parts.eras_back),
            Part::ZoneHour => {
                self.parts.zone_sign = self.zone_sign();
                (self.number(pattern, width)?.0, &mut self.parts.zone_hour)
            }
            Part::ZoneMinute => {
                self.parts.zone_sign = if self.parts.zone_sign < 0 { -1 } else { 1 };
                (self.number(pattern, width)?.0, &mut self.parts.zone_minute)
            }
            Part::ZoneName | Part::ZoneOffset => {
                bail!(FEATURE_NOT_SUPPORTED, "only to_char can use pattern \"{}\"", pattern.name)
            }
        };
        set(slot, value, value, pattern)
    }

    fn zone_sign(&mut self) -> i64 {
        let is_west = match self.rest.strip_prefix(['+', '-', ' ']) {
            Some(rest) => std::mem::replace(&mut self.rest, rest).starts_with('-'),
            // The minus may have been taken for a separator.
            None => {
                self.surplus > 0 && self.text[..self.text.len() - self.rest.len()].ends_with('-')
            }
        };
        if is_west { -1 } else { 1 }
    }

    /// The last three digits of a year, from the comma before them.
    fn after_thousands(&mut self, pattern: &Pattern) -> Result<i64> {
        self.rest = self.rest.strip_prefix(',').ok_or_else(|| self.invalid(pattern))?;
        Ok(self.number(pattern, Some(number_length(self.rest).min(3)))?.0)
    }

    fn read_count(&mut self, pattern: &Pattern, count: Count, width: Option<usize>) -> Result<()> {
        let width = width.filter(|_| count != Count::YearWithComma);
        let (number, length) = self.number(pattern, width)?;
        let as_fraction = |digits: usize| number * 10_i64.pow(digits.saturating_sub(length) as u32);
        let value = match count {
            Count::YearWithComma => number * 1000 + self.after_thousands(pattern)?,
            Count::Year(_, ..4) if length < 4 => complete_year(number),
            Count::DayOfWeek(Calendar::IsoWeeks) if number >= 7 => 1,
            Count::DayOfWeek(Calendar::IsoWeeks) => number + 1,
            Count::Millisecond => as_fraction(3),
            Count::Microsecond | Count::Fraction(_) => as_fraction(6),
            _ => number,
        };
        let parts = &mut self.parts;
        match count {
            Count::Year(_, digits) => parts.is_year_in_century = digits <= 2,
            Count::YearWithComma => parts.is_year_in_century = false,
            Count::Hour12 => parts.has_12_hours = true,
            Count::Fraction(digits) => parts.precision = Some(digits),
            _ => {}
        }
        let slot = match count {
            // A quarter does not say which of its days is meant.
            Count::Quarter => return Ok(()),
            Count::Century => &mut parts.century,
            Count::Year(..) | Count::YearWithComma => &mut parts.year,
            Count::Month => &mut parts.month,
            Count::WeekOfYear(_) => &mut parts.week_of_year,
            Count::WeekOfMonth => &mut parts.week_of_month,
            Count::DayOfYear(_) => &mut parts.day_of_year,
            Count::DayOfMonth => &mut parts.day_of_month,
            Count::DayOfWeek(_) => &mut parts.day_of_week,
            Count::JulianDay => &mut parts.julian_day,
            Count::Hour12 | Count::Hour24 => &mut parts.hour,
            Count::Minute => &mut parts.minute,
            Count::Second => &mut parts.second,
            Count::SecondOfDay => &mut parts.second_of_day,
            Count::Millisecond => &mut parts.millisecond,
            Count::Microsecond | Count::Fraction(_) => &mut parts.microsecond,
        };
        set(slot, if count == Count::YearWithComma { value } else { number }, value, pattern)
    }
}
