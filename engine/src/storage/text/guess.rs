//! The type of a column of text values, and their spelling.
//!
//! A column starts with every reading possible, and each value rules some out. Where two readings
//! are left that give different values, neither is guessed, and the column stays text.

use firesteel_catalog::{MAX_PRECISION, Modifier, Result, Type};
use std::borrow::Cow;
use std::ops::Range;

use crate::copy::Window;
use crate::postgres::datetime::input::{
    Reader, parse_clock, parse_iso_date, parse_iso_instant, parse_iso_timestamp,
};
use crate::postgres::datetime::{MICROS_PER_DAY, MONTHS, TimestampTz, Zone};

/// More digits after the point than this are taken for a float that was printed in full.
const MAX_EXACT_SCALE: usize = 9;
/// Decimal digits that tell any two floats apart.
const FLOAT_DIGITS: usize = 17;
/// Any number of this many digits fits a `bigint`.
const BIGINT_DIGITS: usize = 18;
const TYPOGRAPHIC_MINUS: char = '\u{2212}';
pub const DECIMAL_OPTIONS: &str = "decimal => ',' or decimal => '.'";
pub const DATE_OPTIONS: &str = "date_format => 'DMY' or date_format => 'MDY'";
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

#[derive(Clone, Copy)]
enum Settled {
    Nothing,
    Boolean,
    /// A plain number with at most these digits.
    Number(Digits),
    /// A date as ISO 8601 writes it.
    Date(Detail),
    Text,
}

/// The readings that are still possible.
#[derive(Clone)]
pub struct Guess {
    has_values: bool,
    is_boolean: bool,
    is_time: bool,
    numbers: [(Spelling, Option<Digits>); 3],
    dates: [(Spelling, Option<Detail>); 3],
    /// What a value can be like without changing any of the above, which most values are.
    settled: Settled,
    /// How many more values that fit no reading are passed over.
    allowance: u16,
}

impl Default for Guess {
    fn default() -> Self {
        use Spelling::*;
        let numbers = [Plain, GroupedNumber, DecimalComma]
            .map(|spelling| (spelling, Some(Digits::default())));
        let dates = [Plain, DayFirst, MonthFirst].map(|spelling| (spelling, Some(Detail::Day)));
        Self {
            has_values: false,
            is_boolean: true,
            is_time: true,
            numbers,
            dates,
            settled: Settled::Nothing,
            allowance: 0,
        }
    }
}

#[inline]
pub fn is_missing(cell: &str) -> bool {
    cell.is_empty()
        || cell.len() <= 4
            && !cell.as_bytes()[0].is_ascii_digit()
            && NULL_WORDS.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Rewrites a value as PostgreSQL reads it, if it has this spelling.
pub fn respell(cell: &str, spelling: Spelling) -> Option<Cow<'_, str>> {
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
        Some(self.with(Self {
            whole: whole.len(),
            fraction: fraction.len().max(usize::from(mantissa.ends_with('.'))),
            significant,
            exceeds_bigint: whole.len() > BIGINT_DIGITS && number.parse::<i64>().is_err(),
            needs_float: exponent.is_some(),
        }))
    }

    fn with(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            fraction: self.fraction.max(other.fraction),
            significant: self.significant.max(other.significant),
            exceeds_bigint: self.exceeds_bigint || other.exceeds_bigint,
            needs_float: self.needs_float || other.needs_float,
        }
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

fn iso_detail(cell: &str) -> Option<Detail> {
    let day = parse_iso_date(cell).map(|_| Detail::Day);
    day.or_else(|| parse_iso_instant(cell).map(|_| Detail::Zone))
        .or_else(|| parse_iso_timestamp(cell).map(|_| Detail::Clock))
}

impl Digits {
    /// Whether `cell` is a plain number that has no more. It seldom branches on the digits.
    #[inline(always)]
    fn cover(&self, bytes: &[u8], cell: Range<usize>) -> bool {
        let start = cell.start + usize::from(bytes.get(cell.start) == Some(&b'-'));
        let length = cell.end.wrapping_sub(start);
        if length >= Window::BYTES {
            return false;
        }
        let (window, end) = (Window::at(bytes, start), 1u32 << length);
        let (others, zeros) = (!window.digits() & (end - 1), window.any_of(*b"0"));
        let whole = (others | end).trailing_zeros() as usize;
        let has_fraction = (others == window.any_of(*b".") & 1 << whole)
            & ((length - whole).wrapping_sub(2) < self.fraction);
        let is_plain = ((others == 0) | has_fraction)
            & (whole.wrapping_sub(1) < self.whole)
            & ((zeros & 1 == 0) | (whole == 1));
        let is_no_longer = || {
            let significant = length.saturating_sub(
                (zeros | others).trailing_ones() as usize
                    + usize::from(others != 0 && zeros & 1 == 0),
            );
            significant <= self.significant
                && (whole <= BIGINT_DIGITS
                    || self.exceeds_bigint
                    || whole == BIGINT_DIGITS + 1 && bytes[start] < b'9')
        };
        is_plain && (length <= FLOAT_DIGITS || is_no_longer())
    }
}

/// How much of a date and time a value has, if its day and month cannot be mistaken.
fn date_detail(cell: &str) -> Option<Detail> {
    if let Some(detail) = iso_detail(cell) {
        return Some(detail);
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
    /// One that a few bad values do not turn to text.
    pub fn forgiving() -> Self {
        Self { allowance: 1000, ..Self::default() }
    }

    pub fn strict(self) -> Self {
        Self { allowance: 0, ..self }
    }

    /// Whether a cell of `text` would change nothing. It may say no even so.
    #[inline(always)]
    pub fn covers(&self, text: &str, cell: Range<usize>) -> bool {
        match &self.settled {
            Settled::Text => true,
            Settled::Number(digits) => digits.cover(text.as_bytes(), cell),
            Settled::Date(Detail::Day) => text.get(cell).and_then(parse_iso_date).is_some(),
            Settled::Date(most) => {
                text.get(cell).and_then(iso_detail).is_some_and(|own| own <= *most)
            }
            Settled::Boolean => matches!(text.get(cell), Some("true" | "false")),
            Settled::Nothing => false,
        }
    }

    pub fn observe(&mut self, cell: &str) {
        let trimmed = cell.trim_ascii();
        if !is_missing(trimmed) && !self.covers(trimmed, 0..trimmed.len()) {
            let earlier = (self.allowance > 0).then(|| self.clone());
            self.narrow(trimmed);
            if let Some(earlier) = earlier.filter(|_| self.is_text()) {
                *self = Self { allowance: earlier.allowance - 1, ..earlier };
            }
        }
    }

    /// Where no word stands for NULL.
    pub fn observe_exactly(&mut self, value: &str) {
        self.narrow(value);
    }

    /// Takes in what `other` has seen of the same column.
    pub fn absorb(&mut self, other: &Self) {
        self.has_values |= other.has_values;
        self.is_boolean &= other.is_boolean;
        self.is_time &= other.is_time;
        for ((_, own), (_, other)) in self.numbers.iter_mut().zip(other.numbers) {
            *own = own.zip(other).map(|(own, other)| own.with(other));
        }
        for ((_, own), (_, other)) in self.dates.iter_mut().zip(other.dates) {
            *own = own.zip(other).map(|(own, other)| own.max(other));
        }
        self.settle();
    }

    fn settle(&mut self) {
        let (numbers, dates) = (self.numbers.map(|own| own.1), self.dates.map(|own| own.1));
        self.settled = match (numbers, dates) {
            _ if self.is_time || !self.has_values && self.is_boolean => Settled::Nothing,
            _ if self.is_boolean => Settled::Boolean,
            ([None, None, None], [None, None, None]) => Settled::Text,
            ([None, None, None], [Some(detail), None, None]) => Settled::Date(detail),
            (_, [None, None, None]) => {
                let least =
                    |of: fn(&Digits) -> usize| numbers.iter().flatten().map(of).min().unwrap_or(0);
                Settled::Number(Digits {
                    whole: least(|own| own.whole),
                    // A point may rule out the decimal comma.
                    fraction: if numbers[2].is_some() { 0 } else { least(|own| own.fraction) },
                    significant: least(|own| own.significant),
                    exceeds_bigint: least(|own| own.exceeds_bigint.into()) == 1,
                    needs_float: false,
                })
            }
            _ => Settled::Nothing,
        };
    }

    fn narrow(&mut self, cell: &str) {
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
        self.settle();
    }

    /// Whether no reading but text is left.
    pub fn is_text(&self) -> bool {
        matches!(self.settled, Settled::Text)
    }

    pub fn has_values(&self) -> bool {
        self.has_values
    }

    pub fn rule_out_numbers(&mut self) {
        (self.numbers, self.is_boolean) =
            (self.numbers.map(|(spelling, _)| (spelling, None)), false);
        self.settle();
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
                None => Err(DATE_OPTIONS),
            },
            _ => plain(Type::TEXT),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn neither_shortcuts_nor_threads_change_a_reading(
            cells in prop_oneof![
                prop::collection::vec("-?[0129]{1,4}([.,][09]{1,3})?", 1..6),
                prop::collection::vec("[019][09]{0,20}(\\.[09]{1,12})?", 1..6),
                prop::collection::vec("2030-0[129]-[03]1([T ]10:00:00Z?)?", 1..6),
            ],
            cut in 0..6usize,
        ) {
            let (mut plain, mut first, mut second) = <(Guess, Guess, Guess)>::default();
            for (place, cell) in cells.iter().enumerate() {
                plain.narrow(cell);
                if place < cut { &mut first } else { &mut second }.observe(cell);
            }
            first.absorb(&second);
            let shown = |guess: &Guess| format!("{:?}", guess.reading(None, None));
            prop_assert_eq!(shown(&first), shown(&plain));
        }
    }
}
