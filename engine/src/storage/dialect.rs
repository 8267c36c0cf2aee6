//! How a CSV file is laid out: its separator, and what stands above its rows.

use csv::{ByteRecord, ReaderBuilder};
use encoding_rs::Encoding;
use firesteel_catalog::{Result, bail, error};
use itertools::Itertools;

use super::Options;
use super::cells::{Guess, Spelling};
use crate::postgres::input::parse_bool;

pub const OPTIONS: [&str; 12] = [
    "header",
    "delimiter",
    "sep",
    "quote",
    "skip",
    "encoding",
    "decimal",
    "date_format",
    "null",
    "all_text",
    "nullvalue",
    "inferschema",
];
const SEPARATORS: [u8; 4] = *b",;\t|";
/// Rows that the layout is judged by.
const SAMPLE_ROWS: usize = 200;

#[derive(Clone)]
pub struct Dialect {
    pub separator: u8,
    quote: u8,
    pub encoding: Option<&'static Encoding>,
    /// Rows above the header, not counting blank lines.
    pub title_rows: usize,
    pub has_header: Option<bool>,
    pub numbers: Option<Spelling>,
    pub dates: Option<Spelling>,
    null: String,
    pub is_all_text: bool,
    /// Whether a space follows each separator, and is no part of the value.
    is_spaced: bool,
}

pub fn is_blank(record: &ByteRecord) -> bool {
    record.as_slice().iter().all(u8::is_ascii_whitespace)
}

impl Dialect {
    /// The options that were given, with defaults for the rest until [`Self::sniff`] has run.
    pub fn from_options(options: &Options) -> Result<Self> {
        let get = |name: &str| options.get(name).map(String::as_str);
        let invalid = |name: &str, expected: &str| {
            error!(INVALID_PARAMETER_VALUE, "the option {name} must be {expected}")
        };
        let byte = |name, default| match get(name)
            .map(|text| text.replace("\\t", "\t").into_bytes())
            .as_deref()
        {
            None => Ok(default),
            Some(&[byte]) => Ok(byte),
            Some(_) => Err(invalid(name, "one character")),
        };
        let numbers = get("decimal").map(|mark| match mark {
            "," => Ok(Spelling::DecimalComma),
            "." => Ok(Spelling::GroupedNumber),
            _ => bail!(INVALID_PARAMETER_VALUE, "the option decimal must be ',' or '.'"),
        });
        let dates = get("date_format").map(|format| {
            match format.trim_start_matches('%').as_bytes().first() {
                Some(b'd' | b'D') => Ok(Spelling::DayFirst),
                Some(b'm' | b'M') => Ok(Spelling::MonthFirst),
                _ => Err(invalid("date_format", "'DMY' or 'MDY'")),
            }
        });
        let encoding = get("encoding").map(|label| {
            Encoding::for_label(label.as_bytes())
                .ok_or_else(|| invalid("encoding", "a name such as 'latin1'"))
        });
        Ok(Self {
            separator: byte("delimiter", byte("sep", b',')?)?,
            quote: byte("quote", b'"')?,
            encoding: encoding.transpose()?,
            title_rows: get("skip")
                .map_or(Ok(0), str::parse)
                .map_err(|_| invalid("skip", "a number of rows"))?,
            has_header: get("header").map(parse_bool).transpose()?,
            numbers: numbers.transpose()?,
            dates: dates.transpose()?,
            null: get("null").or(get("nullvalue")).unwrap_or_default().to_owned(),
            is_all_text: get("all_text").map_or(Ok(false), parse_bool)?
                || !get("inferschema").map_or(Ok(true), parse_bool)?,
            is_spaced: false,
        })
    }

    pub fn reader(&self) -> ReaderBuilder {
        let mut builder = ReaderBuilder::new();
        builder
            .has_headers(false)
            .flexible(true)
            .delimiter(self.separator)
            .quote(self.quote)
            .buffer_capacity(1 << 16);
        builder
    }

    /// Whether the text of a file's last row leaves a quote open. The reader would take all that
    /// follows the quote for one value, so a row added after it would not count.
    pub fn ends_inside_quotes(&self, last_row: impl std::io::Read) -> bool {
        const MARKER: &[u8] = b"\n\nend";
        let last = self.reader().from_reader(last_row.chain(MARKER)).into_byte_records().last();
        last.is_some_and(|row| row.is_ok_and(|row| row.as_slice().ends_with(MARKER)))
    }

    fn rows(&self, sample: &[u8]) -> Vec<ByteRecord> {
        self.reader()
            .from_reader(sample)
            .into_byte_records()
            .map_while(Result::ok)
            .filter(|row| !is_blank(row))
            .take(SAMPLE_ROWS)
            .collect()
    }

    /// Fills in what `options` leave open, from the start of the file.
    pub fn sniff(&mut self, sample: &[u8], options: &Options) {
        if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = *sample {
            // Excel's own way to name the separator.
            (self.separator, self.title_rows) = (separator, 1);
            return;
        }
        if !options.contains_key("delimiter") && !options.contains_key("sep") {
            // The separator that splits the most rows alike wins. The comma loses a tie to one
            // that also splits the header, since it may be a decimal mark.
            let score = |separator: u8| {
                let rows = Self { separator, ..self.clone() }.rows(sample);
                let (width, count) = usual_width(&rows);
                (if width > 1 { count } else { 0 }, width, separator != b',')
            };
            self.separator = SEPARATORS
                .into_iter()
                .filter(|&separator| score(separator).0 > 0)
                .max_by_key(|&separator| score(separator))
                .unwrap_or(b',');
            let rows = self.rows(sample);
            if rows.first().is_some_and(|first| first.len() == 1)
                && title_rows(&rows) == 0
                && self.separator != b','
            {
                self.separator = b',';
            }
        }
        let rows = self.rows(sample);
        if !options.contains_key("skip") && self.has_header != Some(false) {
            self.title_rows = title_rows(&rows);
        }
        self.is_spaced = rows
            .iter()
            .skip(self.title_rows)
            .flat_map(|row| row.iter().skip(1))
            .all(|cell| cell.starts_with(b" "));
    }

    /// The value of the cell at `position` in its row, unless it is NULL.
    pub fn value<'a>(&self, position: usize, cell: &'a str) -> Option<&'a str> {
        let cell =
            cell.strip_prefix(' ').filter(|_| self.is_spaced && position > 0).unwrap_or(cell);
        (cell != self.null).then_some(cell)
    }
}

/// The most common number of fields, and the rows that have it. Of equals, the earliest wins,
/// unless that is a lone field.
fn usual_width(rows: &[ByteRecord]) -> (usize, usize) {
    let counts = rows.iter().map(ByteRecord::len).counts();
    rows.iter()
        .rev()
        .map(|row| (row.len(), counts[&row.len()]))
        .max_by_key(|&(width, count)| (width > 1 && count > 1, count, width > 1))
        .unwrap_or_default()
}

/// Whether a row could name the columns: it has text, and no number or date.
pub fn is_header_like(row: &ByteRecord) -> bool {
    let is_name = |cell: &[u8]| {
        let mut guess = Guess::default();
        guess.observe(&String::from_utf8_lossy(cell));
        guess.is_text() || !guess.has_values()
    };
    row.iter().all(is_name)
}

/// Whether a row is labelled as a sum of the others.
pub fn is_total_like(row: &ByteRecord) -> bool {
    const LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];
    let label =
        row.iter().map(<[u8]>::trim_ascii).find(|cell| !cell.is_empty()).unwrap_or_default();
    let label = label.strip_suffix(b":").unwrap_or(label);
    LABELS.iter().any(|known| label.eq_ignore_ascii_case(known.as_bytes()))
}

/// Leading rows that fill few of the columns are a title, if a header follows them.
fn title_rows(rows: &[ByteRecord]) -> usize {
    let (width, _) = usual_width(rows);
    let filled = |row: &ByteRecord| row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
    let is_title = |row: &&ByteRecord| {
        width > 1
            && (filled(row) == 1 && !row[0].is_empty()
                || row.len() < width && filled(row) <= width / 2 + 1 && row.len() + 1 < width)
    };
    let count = rows.iter().take_while(is_title).count();
    if rows.get(count).is_some_and(|row| row.len() == width && is_header_like(row)) {
        count
    } else {
        0
    }
}
