//! Templates for dates, times and intervals.

use firesteel_catalog::Result;

use super::scanner::{Case, Scanner};

/// Which way days are counted. One template cannot read by both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calendar {
    Gregorian,
    IsoWeeks,
}

/// A part that is written in digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Century,
    /// The year, cut to its last digits if they are fewer than four.
    Year(Calendar, u8),
    YearWithComma,
    Quarter,
    Month,
    WeekOfYear(Calendar),
    WeekOfMonth,
    DayOfYear(Calendar),
    DayOfMonth,
    DayOfWeek(Calendar),
    JulianDay,
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    /// This many digits of the second's fraction.
    Fraction(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Count(Count),
    MonthName {
        is_short: bool,
    },
    DayName {
        is_short: bool,
    },
    RomanMonth,
    /// The words for the first and second half of the day.
    Meridiem(&'static [&'static str; 2]),
    /// The words for our era and the one before.
    Era(&'static [&'static str; 2]),
    ZoneName,
    ZoneOffset,
    ZoneHour,
    ZoneMinute,
}

/// A keyword comes before any shorter one that it starts with.
const KEYWORDS: &[(&str, Part)] = {
    use Calendar::{Gregorian, IsoWeeks};
    &[
        ("A.D.", Part::Era(&["A.D.", "B.C."])),
        ("A.M.", Part::Meridiem(&["A.M.", "P.M."])),
        ("AD", Part::Era(&["AD", "BC"])),
        ("AM", Part::Meridiem(&["AM", "PM"])),
        ("B.C.", Part::Era(&["A.D.", "B.C."])),
        ("BC", Part::Era(&["AD", "BC"])),
        ("CC", Part::Count(Count::Century)),
        ("Day", Part::DayName { is_short: false }),
        ("DDD", Part::Count(Count::DayOfYear(Gregorian))),
        ("DD", Part::Count(Count::DayOfMonth)),
        ("Dy", Part::DayName { is_short: true }),
        ("D", Part::Count(Count::DayOfWeek(Gregorian))),
        ("FF1", Part::Count(Count::Fraction(1))),
        ("FF2", Part::Count(Count::Fraction(2))),
        ("FF3", Part::Count(Count::Fraction(3))),
        ("FF4", Part::Count(Count::Fraction(4))),
        ("FF5", Part::Count(Count::Fraction(5))),
        ("FF6", Part::Count(Count::Fraction(6))),
        ("HH24", Part::Count(Count::Hour24)),
        ("HH12", Part::Count(Count::Hour12)),
        ("HH", Part::Count(Count::Hour12)),
        ("IDDD", Part::Count(Count::DayOfYear(IsoWeeks))),
        ("ID", Part::Count(Count::DayOfWeek(IsoWeeks))),
        ("IW", Part::Count(Count::WeekOfYear(IsoWeeks))),
        ("IYYY", Part::Count(Count::Year(IsoWeeks, 4))),
        ("IYY", Part::Count(Count::Year(IsoWeeks, 3))),
        ("IY", Part::Count(Count::Year(IsoWeeks, 2))),
        ("I", Part::Count(Count::Year(IsoWeeks, 1))),
        ("J", Part::Count(Count::JulianDay)),
        ("MI", Part::Count(Count::Minute)),
        ("MM", Part::Count(Count::Month)),
        ("Month", Part::MonthName { is_short: false }),
        ("Mon", Part::MonthName { is_short: true }),
        ("MS", Part::Count(Count::Millisecond)),
        ("OF", Part::ZoneOffset),
        ("P.M.", Part::Meridiem(&["A.M.", "P.M."])),
        ("PM", Part::Meridiem(&["AM", "PM"])),
        ("Q", Part::Count(Count::Quarter)),
        ("RM", Part::RomanMonth),
        ("SSSSS", Part::Count(Count::SecondOfDay)),
        ("SSSS", Part::Count(Count::SecondOfDay)),
        ("SS", Part::Count(Count::Second)),
        ("TZH", Part::ZoneHour),
        ("TZM", Part::ZoneMinute),
        ("TZ", Part::ZoneName),
        ("US", Part::Count(Count::Microsecond)),
        ("WW", Part::Count(Count::WeekOfYear(Gregorian))),
        ("W", Part::Count(Count::WeekOfMonth)),
        ("Y,YYY", Part::Count(Count::YearWithComma)),
        ("YYYY", Part::Count(Count::Year(Gregorian, 4))),
        ("YYY", Part::Count(Count::Year(Gregorian, 3))),
        ("YY", Part::Count(Count::Year(Gregorian, 2))),
        ("Y", Part::Count(Count::Year(Gregorian, 1))),
    ]
};

/// A keyword with its modifiers.
pub struct Pattern {
    pub name: &'static str,
    pub part: Part,
    pub case: Case,
    /// `FM`: no padding.
    pub is_compact: bool,
    /// `TM`: in English names this only drops the padding.
    pub is_translated: bool,
    /// `TH`.
    pub ordinal: Option<Case>,
}

pub enum Item {
    Pattern(Pattern),
    /// A space or punctuation, outside quotes.
    Separator(char),
    Text(char),
    /// `FX`: from here on, input must have one character for each of the template's.
    Exact,
}

pub struct DateTemplate {
    pub items: Vec<Item>,
    /// Whether it was the empty text. A lone modifier also compiles to no items.
    pub is_empty: bool,
}

pub fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

pub fn is_separator(c: char) -> bool {
    is_space(c) || c.is_ascii_punctuation()
}

impl DateTemplate {
    pub fn new(template: &str) -> Result<Self> {
        let (mut scanner, mut items) = (Scanner::new(template)?, Vec::new());
        while !scanner.is_done() {
            let is_compact = scanner.keyword("FM").is_some();
            let is_translated = !is_compact && scanner.keyword("TM").is_some();
            if scanner.keyword("FX").is_some() {
                items.push(Item::Exact);
            } else if let Some((name, part, case)) = scanner.any_of(KEYWORDS) {
                let ordinal = scanner.keyword("TH");
                if ordinal.is_none() {
                    // PostgreSQL accepts this suffix, for spelling out, and ignores it.
                    scanner.exactly("SP");
                }
                let pattern = Pattern { name, part, case, is_compact, is_translated, ordinal };
                items.push(Item::Pattern(pattern));
            } else {
                scanner.literal(|c, is_quoted| match !is_quoted && is_separator(c) {
                    true => items.push(Item::Separator(c)),
                    false => items.push(Item::Text(c)),
                });
            }
        }
        Ok(Self { items, is_empty: template.is_empty() })
    }
}
