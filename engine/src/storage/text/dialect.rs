//! How a CSV file is laid out: its separator, and what stands above its rows.

use firesteel_catalog::Result;
use itertools::Itertools;

use super::blocks::mended;
use super::guess::{Guess, Spelling};
use super::rows::{Rows, Syntax};
use super::{Task, invalid_option};
use crate::postgres::input::parse_bool;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// What the layout is judged by.
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Dialect {
    pub syntax: Syntax,
    /// Rows above the header, not counting blank lines.
    pub title_rows: usize,
    pub has_header: Option<bool>,
    pub numbers: Option<Spelling>,
    pub dates: Option<Spelling>,
    null: String,
    /// Whether a space follows each separator, and is no part of the value.
    is_spaced: bool,
}

fn is_usable(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, 0 | b'\n' | b'\r')
}

/// What `of` makes of each row that the layout is judged by.
fn sampled<T>(sample: &str, syntax: Syntax, of: impl Fn(&Rows) -> T) -> Vec<T> {
    let mut rows = Rows::new(sample, syntax);
    std::iter::from_fn(|| rows.advance().map(|_| of(&rows))).take(SAMPLE_ROWS).collect()
}

impl Dialect {
    /// From the options, and for what they leave open, from the start of the file.
    pub fn new(task: &Task, start: &[u8]) -> Result<Self> {
        let byte = |name| match task
            .option(name)
            .map(|text| text.replace("\\t", "\t").into_bytes())
            .as_deref()
        {
            None => Ok(None),
            Some(&[byte]) if is_usable(byte) => Ok(Some(byte)),
            Some(_) => Err(invalid_option(name, "one character")),
        };
        let numbers = task.option("decimal").map(|mark| match mark {
            "," => Ok(Spelling::DecimalComma),
            "." => Ok(Spelling::GroupedNumber),
            _ => Err(invalid_option("decimal", "',' or '.'")),
        });
        let skip = task.option("skip").map(str::parse).transpose();
        let skip = skip.map_err(|_| invalid_option("skip", "a number of rows"))?;
        let (quote, escape) = (byte("quote")?.unwrap_or(b'"'), byte("escape")?);
        let (separator, skip) = match (byte("delimiter")?.or(byte("sep")?), start) {
            // Excel's own way to name the separator.
            (given, &[b's', b'e', b'p', b'=', own, b'\r' | b'\n', ..]) if is_usable(own) => {
                (given.or(Some(own)), skip.or(Some(1)))
            }
            (given, _) => (given, skip),
        };
        if separator == Some(quote) {
            return Err(invalid_option("delimiter", "different from the quote"));
        }
        let (sample, _) = mended(start[..start.len().min(SAMPLE_BYTES)].to_vec());
        let with = |separator| {
            let doubling = Syntax { separator, quote, escape: escape.unwrap_or(quote) };
            if escape.is_some() { doubling } else { with_likeliest_escape(&sample, doubling) }
        };
        let syntax = separator.map_or_else(|| likeliest_syntax(&sample, with), with);
        let rows = sampled(&sample, syntax, |rows| rows.values());
        let has_header = task.option("header").map(parse_bool).transpose()?;
        let title_rows =
            skip.unwrap_or_else(|| if has_header == Some(false) { 0 } else { title_rows(&rows) });
        Ok(Self {
            syntax,
            title_rows,
            has_header,
            numbers: numbers.transpose()?,
            dates: task.date_spelling()?,
            null: task.option("null").or(task.option("nullvalue")).unwrap_or_default().to_owned(),
            is_spaced: is_spaced(rows.get(title_rows..).unwrap_or_default(), syntax),
        })
    }

    /// Whether a cell of this length is surely its own value.
    #[inline(always)]
    pub fn is_verbatim(&self, length: usize) -> bool {
        length != self.null.len() && !self.is_spaced
    }

    /// The value of the cell at `position` in its row, unless it is NULL.
    #[inline]
    pub fn value<'a>(&self, position: usize, mut cell: &'a str) -> Option<&'a str> {
        if self.is_spaced && position > 0 {
            cell = cell.strip_prefix(' ').unwrap_or(cell);
        }
        (cell != self.null).then_some(cell)
    }
}

/// Below the first row, a value that needs quotes may go without its space.
fn is_spaced(rows: &[Vec<String>], syntax: Syntax) -> bool {
    let special = [syntax.separator, syntax.quote, b'\n'].map(char::from);
    rows.iter().enumerate().all(|(number, row)| {
        row[1..].iter().all(|cell| cell.starts_with(' ') || number > 0 && cell.contains(special))
    })
}

/// Spark writes a quote within quotes as `\"`, which reads badly by the usual rule.
fn with_likeliest_escape(sample: &str, doubling: Syntax) -> Syntax {
    let escaping = Syntax { escape: b'\\', ..doubling };
    let flaws = |syntax| {
        let mut rows = Rows::new(sample, syntax);
        std::iter::from_fn(|| rows.advance().map(|_| rows.flaw)).flatten().count()
    };
    if sample.contains("\\\"") && flaws(escaping) < flaws(doubling) { escaping } else { doubling }
}

/// The separator that splits the most rows alike wins. The comma loses a tie to one that also
/// splits the header, since it may be a decimal mark.
fn likeliest_syntax(sample: &str, with: impl Fn(u8) -> Syntax) -> Syntax {
    let scored = |separator: u8| {
        let widths = sampled(sample, with(separator), |rows| rows.fields.len());
        let (width, count) = usual_width(&widths);
        (width > 1).then(|| ((count, width, separator != b','), separator, widths[0]))
    };
    let present =
        SEPARATORS.into_iter().filter(|&own| memchr::memchr(own, sample.as_bytes()).is_some());
    match present.filter_map(scored).max_by_key(|own| own.0) {
        Some((_, separator, 1))
            if title_rows(&sampled(sample, with(separator), |rows| rows.values())) == 0 =>
        {
            with(b',')
        }
        best => with(best.map_or(b',', |own| own.1)),
    }
}

/// The most common number of fields, and the rows that have it. Of equals, the earliest wins,
/// unless that is a lone field.
fn usual_width(widths: &[usize]) -> (usize, usize) {
    let counts = widths.iter().counts();
    let counted = widths.iter().rev().dedup().map(|width| (*width, counts[width]));
    counted
        .max_by_key(|&(width, count)| (width > 1 && count > 1, count, width > 1))
        .unwrap_or_default()
}

/// Whether a row could name the columns: it has text, and no number or date.
pub fn is_header_like(row: &[String]) -> bool {
    let is_name = |cell: &String| {
        let mut guess = Guess::default();
        guess.observe(cell);
        guess.is_text() || !guess.has_values()
    };
    row.iter().all(is_name)
}

/// Whether a row is labelled as a sum of the others.
pub fn is_total_like(row: &[String]) -> bool {
    const LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];
    let label =
        row.iter().map(|cell| cell.trim_ascii()).find(|cell| !cell.is_empty()).unwrap_or_default();
    let label = label.strip_suffix(':').unwrap_or(label);
    LABELS.iter().any(|known| label.eq_ignore_ascii_case(known))
}

/// Leading rows that fill few of the columns are a title, if a header follows them.
fn title_rows(rows: &[Vec<String>]) -> usize {
    let (width, _) = usual_width(&rows.iter().map(Vec::len).collect_vec());
    let filled = |row: &[String]| row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
    let is_title = |row: &&Vec<String>| {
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
