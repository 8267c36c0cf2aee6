//! The type of a column of text values, and their spelling.
//!
//! A column starts with every reading possible, and each value rules some out. Where two readings
//! are left that give different values, neither is guessed, and the column stays text.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder};
use firesteel_catalog::{Base, MAX_PRECISION, Modifier, Result, Type};

use crate::postgres::context::Context;
use crate::postgres::datetime::input::{Reader, parse_clock};
use crate::postgres::datetime::{MICROS_PER_DAY, MONTHS, TimestampTz, Zone};
use crate::postgres::input;

/// More digits after the point than this are taken for a float that was printed in full.
const MAX_EXACT_SCALE: usize = 9;
/// Decimal digits that tell any two floats apart.
const FLOAT_DIGITS: usize = 17;
const TYPOGRAPHIC_MINUS: char = '\u{2212}';
pub const DECIMAL_OPTIONS: &str = "decimal => ',' or decimal => '.'";
/// What people write for a missing value. They are NULL in any column that is not text.
const NULL_WORDS: [&str; 6] = ["null", "na", "n/a", "#n/a", "\\n", "none"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spelling {
    /// As PostgreSQL reads it.
    #[default]
    Plain,
    /// `1,234.50`
    GroupedNumber,
    /// `1.234,50`
    DecimalComma,
    DayFirst,
    MonthFirst,
}

/// How to read a column.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub ty: Type,
    pub spelling: Spelling,
}

/// The most digits that a column's numbers have.
#[derive(Clone, Copy, Default)]
struct Digits {
    whole: usize,
    fraction: usize,
    significant: usize,
    exceeds_bigint: bool,
    needs_float: bool,
}

/// The finest thing that a column's dates have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    Day,
    Clock,
    Zone,
}

/// The readings that are still possible.
#[derive(Clone)]
pub struct Guess {
    has_values: bool,
    is_boolean: bool,
    is_time: bool,
    numbers: [(Spelling, Option<Digits>); 3],
    dates: [(Spelling, Option<Detail>); 3],
}

impl Default for Guess {
    fn default() -> Self {
        use Spelling::*;
        let numbers = [Plain, GroupedNumber, DecimalComma]
            .map(|spelling| (spelling, Some(Digits::default())));
        let dates = [Plain, DayFirst, MonthFirst].map(|spelling| (spelling, Some(Detail::Day)));
        Self { has_values: false, is_boolean: true, is_time: true, numbers, dates }
    }
}

fn is_missing(cell: &str) -> bool {
    cell.is_empty()
        || cell.len() <= 4 && NULL_WORDS.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Rewrites a value as PostgreSQL reads it, if it has this spelling.
fn respell(cell: &str, spelling: Spelling) -> Option<Cow<'_, str>> {
    if let Some(unsigned) = cell.strip_prefix(TYPOGRAPHIC_MINUS)
        && !unsigned.starts_with(TYPOGRAPHIC_MINUS)
    {
        return Some(format!("-{}", respell(unsigned, spelling)?).into());
    }
    match spelling {
        Spelling::Plain => Some(cell.into()),
        Spelling::GroupedNumber | Spelling::DecimalComma => {
            let (mark, point) =
                if spelling == Spelling::DecimalComma { ('.', ',') } else { (',', '.') };
            let is_mark = |c: char| c == mark || [' ', '\'', '\u{a0}', '\u{202f}'].contains(&c);
            if !cell.contains(|c| is_mark(c) || c == ',') {
                return Some(cell.into());
            }
            let (whole, fraction) = cell
                .split_once(point)
                .map_or((cell, None), |(whole, fraction)| (whole, Some(fraction)));
            let mut groups = whole.trim_start_matches(['+', '-']).split(is_mark);
            let first = groups.next().filter(|first| {
                !whole.contains(is_mark)
                    || (1..=3).contains(&first.len()) && !first.starts_with('0')
            });
            first.filter(|_| groups.all(|group| group.len() == 3))?;
            Some(
                (whole.replace(is_mark, "")
                    + &fraction.map(|digits| format!(".{digits}")).unwrap_or_default())
                    .into(),
            )
        }
        Spelling::DayFirst | Spelling::MonthFirst => {
            let (date, clock) = cell.split_at(cell.find([' ', 'T']).unwrap_or(cell.len()));
            let mut parts = date.split(['/', '.', '-']);
            let (first, second, year) =
                (parts.next()?, parts.next()?, parts.next().filter(|_| parts.next().is_none())?);
            let (day, month) =
                if spelling == Spelling::DayFirst { (first, second) } else { (second, first) };
            let is_shaped =
                year.len() == 4 && [day, month].iter().all(|part| (1..=2).contains(&part.len()));
            is_shaped.then(|| format!("{year}-{month:0>2}-{day:0>2}{clock}").into())
        }
    }
}

impl Digits {
    fn widened(self, number: &str) -> Option<Self> {
        let unsigned = number.strip_prefix('-').unwrap_or(number);
        if ["nan", "inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
            return Some(Self { needs_float: true, ..self });
        }
        let (mantissa, exponent) = unsigned
            .split_once(['e', 'E'])
            .map_or((unsigned, None), |(mantissa, exponent)| (mantissa, Some(exponent)));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        // A leading zero or plus marks a code, such as a postal code or a telephone number.
        let is_code = whole.len() > 1 && whole.starts_with('0')
            || exponent
                .is_some_and(|exponent| fraction.is_empty() && !exponent.starts_with(['+', '-']));
        if is_code || !is_digits(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0
        {
            return None;
        }
        if exponent.is_some() {
            crate::postgres::float::parse::<f64>(number).ok()?;
        }
        let significant = if whole == "0" {
            fraction.trim_start_matches('0').len()
        } else {
            whole.len() + fraction.len()
        };
        Some(Self {
            whole: self.whole.max(whole.len()),
            fraction: self.fraction.max(fraction.len().max(usize::from(mantissa.ends_with('.')))),
            significant: self.significant.max(significant),
            exceeds_bigint: self.exceeds_bigint
                || whole.len() > 18 && number.parse::<i64>().is_err(),
            needs_float: self.needs_float || exponent.is_some(),
        })
    }

    fn ty(self) -> Type {
        let decimal =
            |precision| Type::NUMERIC.with(Modifier::Decimal(precision, self.fraction as u8 as i8));
        match self.whole + self.fraction {
            _ if self.needs_float
                || self.fraction > MAX_EXACT_SCALE && self.significant <= FLOAT_DIGITS =>
            {
                Type::FLOAT8
            }
            _ if self.fraction == 0 && !self.exceeds_bigint => Type::INT8,
            ..=18 => decimal(18),
            19..=38 => decimal(MAX_PRECISION),
            _ => Type::TEXT,
        }
    }
}

/// How much of a date and time a value has, if its day and month cannot be mistaken.
fn date_detail(cell: &str) -> Option<Detail> {
    if crate::postgres::datetime::input::parse_iso_date(cell).is_some() {
        return Some(Detail::Day);
    }
    let starts_with_year =
        cell.get(..4).is_some_and(is_digits) && cell[4..].starts_with(['-', '/', '.']);
    let words = || cell.split(|c: char| !c.is_ascii_alphanumeric());
    let names_month = || {
        words().any(|word| {
            word.len() >= 3
                && MONTHS.iter().any(|month| {
                    month.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
                })
        })
    };
    let is_plain = || {
        starts_with_year || names_month() && words().any(|word| word.len() == 4 && is_digits(word))
    };
    if !(8..=64).contains(&cell.len()) || !is_plain() {
        return None;
    }
    let reader = Reader { zone: Zone::utc(), now: &TimestampTz::now };
    Some(match reader.has_zone(cell).ok()? {
        true => Detail::Zone,
        false if cell.contains(':') => Detail::Clock,
        false => Detail::Day,
    })
}

impl Guess {
    pub fn observe(&mut self, cell: &str) {
        let cell = cell.trim_ascii();
        if is_missing(cell) || self.is_text() {
            return;
        }
        self.has_values = true;
        self.is_boolean = self.is_boolean
            && (cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false"));
        self.is_time = self.is_time
            && cell.matches(':').count() == 2
            && parse_clock(cell).is_some_and(|micros| micros < MICROS_PER_DAY);
        for (spelling, digits) in &mut self.numbers {
            *digits = digits.and_then(|digits| digits.widened(&respell(cell, *spelling)?));
        }
        for (spelling, detail) in &mut self.dates {
            *detail = detail
                .and_then(|detail| Some(detail.max(date_detail(&respell(cell, *spelling)?)?)));
        }
    }

    /// Whether no reading but text is left.
    pub fn is_text(&self) -> bool {
        !self.is_boolean
            && !self.is_time
            && self.numbers.iter().all(|number| number.1.is_none())
            && self.dates.iter().all(|date| date.1.is_none())
    }

    pub fn has_values(&self) -> bool {
        self.has_values
    }

    pub fn rule_out_numbers(&mut self) {
        (self.numbers, self.is_boolean) =
            (self.numbers.map(|(spelling, _)| (spelling, None)), false);
    }

    /// Whether its numbers can only be read with a decimal comma.
    pub fn needs_decimal_comma(&self) -> bool {
        matches!(self.numbers, [(_, None), (_, None), (_, Some(_))])
    }

    /// Whether its numbers can only be read with a decimal point.
    pub fn needs_decimal_point(&self) -> bool {
        matches!(self.numbers, [_, (_, Some(_)), (_, None)])
    }

    /// Whether every point in its numbers could also be a mark between thousands.
    pub fn may_have_grouping_points(&self) -> bool {
        matches!(self.numbers, [(_, Some(plain)), _, (_, Some(_))] if plain.fraction > 0)
    }

    /// The type, counting only spellings that PostgreSQL reads.
    pub fn plain_type(&self) -> Type {
        self.reading(None, None)
            .ok()
            .filter(|found| found.spelling == Spelling::Plain)
            .map_or(Type::TEXT, |found| found.ty)
    }

    /// The one reading that fits, given any spellings that are known for the file. The error names
    /// the option that would settle a choice. A column with no values has the unknown type.
    pub fn reading(
        &self,
        numbers: Option<Spelling>,
        dates: Option<Spelling>,
    ) -> Result<Reading, &'static str> {
        let plain = |ty| Ok(Reading { ty, spelling: Spelling::Plain });
        let number = |(spelling, digits): (Spelling, Option<Digits>)| {
            Some(Reading { ty: digits?.ty(), spelling })
        };
        let date = |(spelling, detail): (Spelling, Option<Detail>)| {
            Some(Reading {
                ty: [Type::DATE, Type::TIMESTAMP, Type::TIMESTAMPTZ][detail? as usize],
                spelling,
            })
        };
        match (self.numbers.map(number), self.dates.map(date)) {
            _ if !self.has_values => plain(Type::UNKNOWN),
            _ if self.is_boolean => plain(Type::BOOL),
            _ if self.is_time => plain(Type::TIME),
            ([_, _, Some(found)], _) if numbers == Some(Spelling::DecimalComma) => Ok(found),
            ([Some(found), ..], _) | ([_, Some(found), None], _) | ([_, None, Some(found)], _) => {
                Ok(found)
            }
            ([_, Some(found), Some(other)], _) if numbers.is_some() || found.ty == other.ty => {
                Ok(found)
            }
            ([_, Some(_), Some(_)], _) => Err(DECIMAL_OPTIONS),
            (_, [Some(found), ..] | [_, Some(found), None] | [_, None, Some(found)]) => Ok(found),
            (_, [_, Some(day_first), Some(month_first)]) => match dates {
                Some(spelling) => {
                    Ok(if spelling == Spelling::DayFirst { day_first } else { month_first })
                }
                None => Err("date_format => 'DMY' or date_format => 'MDY'"),
            },
            _ => plain(Type::TEXT),
        }
    }
}

/// Collects a column's cells, and converts them in one go.
pub struct CellBuilder {
    reading: Reading,
    texts: StringViewBuilder,
}

impl CellBuilder {
    pub fn new(reading: Reading) -> Self {
        Self { reading, texts: StringViewBuilder::new() }
    }

    pub fn push(&mut self, cell: Option<&str>) -> Result<()> {
        crate::postgres::value::check_size(cell.map_or(0, str::len))?;
        match cell {
            Some(text)
                if !self.reading.ty.is_string()
                    && !matches!(self.reading.ty.base, Base::Json | Base::Jsonb) =>
            {
                let text = Some(text.trim_ascii()).filter(|text| !is_missing(text));
                self.texts.append_option(
                    text.map(|text| respell(text, self.reading.spelling).unwrap_or(text.into())),
                );
            }
            _ => self.texts.append_option(cell),
        }
        Ok(())
    }

    pub fn finish(&mut self, context: &Context) -> Result<ArrayRef> {
        input::parse(&(Arc::new(self.texts.finish()) as ArrayRef), self.reading.ty, context)
    }
}
