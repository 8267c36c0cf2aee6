//! Reading dates, times and timestamps.
//!
//! Text is cut into fields, and each field is recognised by its shape. An all-numeric date with
//! the year last is month first, as under PostgreSQL's default DateStyle.

use firesteel_catalog::{Error, Result, Type, error};

use super::zone::parse_offset;
use super::{
    Civil, Date, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS,
    Time, Timestamp, TimestampTz, WEEKDAYS, Zone,
};

/// What reading a date or time depends on, besides the text.
pub struct Reader<'a> {
    pub zone: Zone,
    /// Asked only for words such as `today`.
    pub now: &'a dyn Fn() -> TimestampTz,
}

#[derive(Default)]
struct Fields {
    /// Numbers that are parts of the date, each with its count of digits.
    numbers: [(i64, usize); 3],
    number_count: usize,
    named_month: Option<i64>,
    days: Option<i64>,
    micros: Option<i64>,
    afternoon: Option<bool>,
    before_christ: bool,
    zone: Option<Zone>,
    infinity: Option<Timestamp>,
}

enum Fault {
    Syntax,
    Range,
    Other(Error),
}

impl Reader<'_> {
    pub fn date(&self, text: &str) -> Result<Date> {
        if let Some(civil) = parse_iso_date(text) {
            return Date::from_days(civil.days());
        }
        let fields = self.fields(text, Type::DATE)?;
        match fields.infinity {
            Some(infinity) => Ok(infinity.date()),
            None => Date::from_days(fields.days.ok_or_else(|| syntax(text, Type::DATE))?),
        }
    }

    pub fn time(&self, text: &str) -> Result<Time> {
        self.fields(text, Type::TIME)?.micros.map(Time).ok_or_else(|| syntax(text, Type::TIME))
    }

    pub fn timestamp(&self, text: &str) -> Result<Timestamp> {
        Ok(self.local(text, Type::TIMESTAMP)?.0)
    }

    pub fn timestamptz(&self, text: &str) -> Result<TimestampTz> {
        if let Some(instant) = parse_iso_instant(text) {
            return Ok(instant);
        }
        let (local, zone) = self.local(text, Type::TIMESTAMPTZ)?;
        zone.as_ref().unwrap_or(&self.zone).instant(local)
    }

    /// Whether a timestamp names its zone.
    pub fn has_zone(&self, text: &str) -> Result<bool> {
        Ok(self.local(text, Type::TIMESTAMPTZ)?.1.is_some())
    }

    fn local(&self, text: &str, ty: Type) -> Result<(Timestamp, Option<Zone>)> {
        if let Some(local) = parse_iso_timestamp(text) {
            return Ok((local, None));
        }
        let fields = self.fields(text, ty)?;
        let local = match (fields.infinity, fields.days) {
            (Some(infinity), _) => infinity,
            (None, Some(days)) => Timestamp::from_parts(days, fields.micros.unwrap_or(0))?,
            (None, None) => return Err(syntax(text, ty)),
        };
        Ok((local, fields.zone))
    }

    fn fields(&self, text: &str, ty: Type) -> Result<Fields> {
        let mut fields = Fields::default();
        let mut words = text.split([' ', ',', '\t', '\n', '\r']).filter(|word| !word.is_empty());
        let read = words.try_for_each(|word| self.read_word(word, ty, &mut fields));
        match read.and_then(|()| fields.resolve()) {
            Ok(()) => Ok(fields),
            Err(Fault::Syntax) => Err(syntax(text, ty)),
            Err(Fault::Range) => {
                Err(error!(DATETIME_OVERFLOW, "date/time field value out of range: \"{text}\""))
            }
            Err(Fault::Other(error)) => Err(error),
        }
    }

    fn read_word(&self, word: &str, ty: Type, fields: &mut Fields) -> Result<(), Fault> {
        let starts_with_digit = word.starts_with(|c: char| c.is_ascii_digit());
        if !starts_with_digit {
            return self.read_name(word, fields);
        }
        let date_end = word.find(|c: char| !c.is_ascii_digit() && !"-/.".contains(c));
        if let Some(end) = date_end
            && word[end..].starts_with(['T', 't'])
        {
            fields.read_date(&word[..end])?;
            return self.read_word(&word[end + 1..], Type::TIME, fields);
        }
        let has_date = fields.number_count + usize::from(fields.named_month.is_some()) >= 3;
        let clock_end = word.find(|c: char| !c.is_ascii_digit() && !":.".contains(c));
        let (clock, suffix) = word.split_at(clock_end.unwrap_or(word.len()));
        let is_packed = (has_date || ty == Type::TIME)
            && matches!(clock.len(), 4 | 6)
            && !clock.contains('.')
            && suffix.len() != 6;
        if !is_packed && !clock.contains(':') {
            return fields.read_date(word);
        }
        fields.read_clock(clock)?;
        if suffix.is_empty() { Ok(()) } else { self.read_name(suffix, fields) }
    }

    fn read_name(&self, word: &str, fields: &mut Fields) -> Result<(), Fault> {
        let today = || Ok(self.zone.local((self.now)()).map_err(Fault::Other)?.days());
        match word.to_ascii_lowercase().as_str() {
            "infinity" | "+infinity" => fields.infinity = Some(Timestamp::INFINITY),
            "-infinity" => fields.infinity = Some(Timestamp::NEG_INFINITY),
            "epoch" => (fields.days, fields.zone) = (Some(0), Some(Zone::utc())),
            "today" => fields.days = Some(today()?),
            "tomorrow" => fields.days = Some(today()? + 1),
            "yesterday" => fields.days = Some(today()? - 1),
            "now" => {
                let local = self.zone.local((self.now)()).map_err(Fault::Other)?;
                (fields.days, fields.micros) = (Some(local.days()), Some(local.time().0));
                fields.zone = Zone::fixed("", self.zone.offset((self.now)()));
            }
            "am" => fields.afternoon = Some(false),
            "pm" => fields.afternoon = Some(true),
            "bc" => fields.before_christ = true,
            "ad" | "at" | "on" => {}
            _ if word.starts_with(['+', '-']) => {
                let seconds = parse_offset(word).ok_or(Fault::Syntax)?;
                fields.zone = Zone::fixed(word, seconds).filter(|_| seconds.abs() < 16 * 3600);
                if fields.zone.is_none() {
                    let message = "time zone displacement out of range";
                    return Err(Fault::Other(error!(
                        INVALID_ZONE_DISPLACEMENT,
                        "{message}: \"{word}\""
                    )));
                }
            }
            _ if find_name(&WEEKDAYS, word).is_some() => {}
            _ if word.split(['-', '/', '.']).any(|part| find_name(&MONTHS, part).is_some()) => {
                fields.read_date(word)?;
            }
            _ => {
                let fault =
                    |error| if word.contains('/') { Fault::Other(error) } else { Fault::Syntax };
                fields.zone = Some(Zone::parse(word).map_err(fault)?);
            }
        }
        Ok(())
    }
}

impl Fields {
    fn read_date(&mut self, word: &str) -> Result<(), Fault> {
        let is_packed = matches!(word.len(), 6 | 8) && word.bytes().all(|b| b.is_ascii_digit());
        if is_packed && self.number_count == 0 {
            let (year, rest) = word.split_at(word.len() - 4);
            let century = if year.len() == 4 {
                ""
            } else if year < "70" {
                "20"
            } else {
                "19"
            };
            return self.read_date(&format!("{century}{year}-{}-{}", &rest[..2], &rest[2..]));
        }
        for part in word.trim_end_matches('.').split(['-', '/', '.']) {
            if let Some(month) = find_name(&MONTHS, part) {
                self.named_month
                    .replace(month as i64 + 1)
                    .map_or(Ok(()), |_| Err(Fault::Syntax))?;
            } else if part.is_empty() || !part.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(Fault::Syntax);
            } else {
                let number = part.parse::<i32>().map_err(|_| Fault::Range)?;
                *self.numbers.get_mut(self.number_count).ok_or(Fault::Syntax)? =
                    (number.into(), part.len());
                self.number_count += 1;
            }
        }
        Ok(())
    }

    fn read_clock(&mut self, clock: &str) -> Result<(), Fault> {
        if !clock.contains(':') {
            let pairs: Vec<_> = (0..clock.len()).step_by(2).map(|at| &clock[at..at + 2]).collect();
            return self.read_clock(&pairs.join(":"));
        }
        let is_shaped = clock.split(':').count() <= 3 && !clock.split(':').any(str::is_empty);
        let fault = if is_shaped { Fault::Range } else { Fault::Syntax };
        let micros = parse_clock(clock).filter(|&micros| micros <= MICROS_PER_DAY).ok_or(fault)?;
        self.micros.replace(micros).map_or(Ok(()), |_| Err(Fault::Syntax))
    }

    fn resolve(&mut self) -> Result<(), Fault> {
        if let (Some(micros), Some(afternoon)) = (&mut self.micros, self.afternoon) {
            if *micros >= 13 * MICROS_PER_HOUR {
                return Err(Fault::Range);
            }
            *micros =
                *micros % (12 * MICROS_PER_HOUR) + i64::from(afternoon) * 12 * MICROS_PER_HOUR;
        }
        let ((mut year, year_digits), month, day) =
            match (&self.numbers[..self.number_count], self.named_month) {
                ([], None) => return Ok(()),
                (&[year @ (_, 3..), month, day], None) | (&[month, day, year], None) => {
                    (year, month.0, day.0)
                }
                (&[year @ (_, 3..), day], Some(month)) | (&[day, year], Some(month)) => {
                    (year, month, day.0)
                }
                _ => return Err(Fault::Syntax),
            };
        if year_digits <= 2 && !self.before_christ {
            year += if year < 70 { 2000 } else { 1900 };
        }
        let civil = Civil::new(if self.before_christ { 1 - year } else { year }, month, day);
        self.days = Some(civil.days());
        if year > 0 && civil.is_valid() { Ok(()) } else { Err(Fault::Range) }
    }
}

fn syntax(text: &str, ty: Type) -> Error {
    let name = ty.base.sql_name().trim_end_matches(" without time zone");
    error!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {name}: \"{text}\"")
}

/// Finds a month or weekday by its name, or by a prefix of three letters or more.
fn find_name(names: &[&str], word: &str) -> Option<usize> {
    let matches =
        |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(matches).filter(|_| word.len() >= 3)
}

fn parse_digits(digits: &str) -> Option<i64> {
    let is_number = (1..=12).contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_digit());
    is_number.then(|| digits.bytes().fold(0, |sum, byte| sum * 10 + i64::from(byte - b'0')))
}

/// Reads `H:MM`, `H:MM:SS[.f]` or `M:SS.f` as microseconds. Hours have no bound.
pub fn parse_clock(text: &str) -> Option<i64> {
    let point = text.bytes().position(|byte| byte == b'.');
    let (whole, fraction) = point.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
    let mut parts = whole.split(':').map(parse_digits);
    let (hours, minutes, seconds) = match *whole.as_bytes() {
        [a, b, b':', c, d, b':', e, f] => (pair(a, b)?, pair(c, d)?, pair(e, f)?),
        _ => match (parts.next()??, parts.next()??, parts.next(), parts.next()) {
            (minutes, seconds, None, _) if fraction.is_some() => (0, minutes, seconds),
            (hours, minutes, None, _) => (hours, minutes, 0),
            (hours, minutes, Some(seconds), None) => (hours, minutes, seconds?),
            _ => return None,
        },
    };
    let micros = match fraction.unwrap_or("") {
        "" => 0,
        digits if digits.len() <= 6 => parse_digits(digits)? * 10i64.pow(6 - digits.len() as u32),
        digits => (format!("0.{digits}").parse::<f64>().ok()? * 1e6).round_ties_even() as i64,
    };
    let rest = minutes * MICROS_PER_MINUTE + seconds * MICROS_PER_SECOND + micros;
    hours.checked_mul(MICROS_PER_HOUR)?.checked_add(rest).filter(|_| minutes < 60 && seconds <= 60)
}

#[inline]
fn pair(tens: u8, units: u8) -> Option<i64> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    (tens < 10 && units < 10).then(|| i64::from(tens * 10 + units))
}

/// Reads exactly `YYYY-MM-DD`, the form that files nearly always have.
#[inline]
pub fn parse_iso_date(text: &str) -> Option<Civil> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text.as_bytes() else { return None };
    let civil = Civil::new(pair(a, b)? * 100 + pair(c, d)?, pair(e, f)?, pair(g, h)?);
    (civil.is_valid() && civil.year > 0).then_some(civil)
}

/// Reads an ISO date and clock time with no zone.
pub fn parse_iso_timestamp(text: &str) -> Option<Timestamp> {
    let (date, rest) = text.split_at_checked(10)?;
    let micros = parse_clock(rest.strip_prefix([' ', 'T'])?).filter(|&at| at <= MICROS_PER_DAY)?;
    Timestamp::from_parts(parse_iso_date(date)?.days(), micros).ok()
}

/// Reads an ISO date and clock time in UTC or with an offset of whole hours.
pub fn parse_iso_instant(text: &str) -> Option<TimestampTz> {
    if let Some(local) = text.strip_suffix('Z').or_else(|| text.strip_suffix("+00:00")) {
        return Some(TimestampTz(parse_iso_timestamp(local)?.0));
    }
    let &[.., sign @ (b'+' | b'-'), tens, units] = text.as_bytes() else { return None };
    let micros = pair(tens, units).filter(|&hours| hours < 16)? * MICROS_PER_HOUR;
    let local = parse_iso_timestamp(&text[..text.len() - 3])?;
    Some(TimestampTz(local.plus_micros(if sign == b'+' { -micros } else { micros }).ok()?.0))
}
