//! CSV files.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use csv::ByteRecord;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use firesteel_catalog::{Column, Error, Result, Type, error};
use itertools::Itertools;

use super::cells::{CellBuilder, DECIMAL_OPTIONS, Guess, Reading, Spelling};
use super::dialect::{Dialect, is_blank, is_header_like, is_total_like};
use super::table::column_names;
use super::{Options, Piece, RawBatches, Survey, add_row};
use crate::exec::BATCH_ROWS;
use crate::postgres::context::Context;

const SAMPLE_BYTES: u64 = 1 << 18;
/// As for a table in PostgreSQL.
pub const MAX_COLUMNS: usize = 1600;

pub struct Layout {
    dialect: Dialect,
    /// For a column that can be read in two ways, the options that would choose one.
    spellings: Vec<Result<Spelling, &'static str>>,
    /// Where the UTF-8 text starts in the file. A file in another encoding is read from its
    /// start, as its offsets are not those of its text.
    text_start: Option<u64>,
}

/// The file's text from `offset` on, as UTF-8.
fn open(
    path: &Path,
    encoding: Option<&'static Encoding>,
    text_start: Option<u64>,
    offset: u64,
) -> Result<Box<dyn Read + Send>> {
    let mut file = File::open(path)?;
    if let Some(start) = text_start {
        file.seek(SeekFrom::Start(start + offset))?;
        return Ok(Box::new(file));
    }
    let mut text = DecodeReaderBytesBuilder::new().encoding(encoding).build(file);
    std::io::copy(&mut text.by_ref().take(offset), &mut std::io::sink())?;
    Ok(Box::new(text))
}

fn csv_error(cause: csv::Error) -> Error {
    error!(IO_ERROR, "{cause}")
}

/// The line on which the text after `offset` starts. Only errors and notices need it.
fn line_at(text: impl Read, offset: u64) -> usize {
    let (mut line, mut passed, mut previous) = (1, 0, 0);
    for byte in std::io::BufReader::new(text).bytes().map_while(Result::ok) {
        if passed >= offset && !matches!(byte, b'\r' | b'\n') {
            break;
        }
        line += usize::from(byte == b'\r' || byte == b'\n' && previous != b'\r');
        (passed, previous) = (passed + 1, byte);
    }
    line
}

fn cells(record: &ByteRecord) -> Result<impl Iterator<Item = &str>> {
    let not_utf8 = || {
        error!(
            CHARACTER_NOT_IN_REPERTOIRE,
            "the text is not UTF-8; name its encoding with the encoding option"
        )
        .with_hint("For example: read_csv('…', encoding => 'latin1').")
    };
    if memchr::memchr(0, record.as_slice()).is_some() {
        return Err(error!(CHARACTER_NOT_IN_REPERTOIRE, "the text has a zero byte")
            .with_hint("If the file is UTF-16, give encoding => 'utf-16'."));
    }
    let all = str::from_utf8(record.as_slice()).map_err(|_| not_utf8())?;
    Ok((0..record.len()).map(move |position| {
        record.range(position).and_then(|range| all.get(range)).unwrap_or_default()
    }))
}

fn observe<'a>(dialect: &Dialect, guesses: &mut [Guess], cells: impl Iterator<Item = &'a str>) {
    for (position, (guess, cell)) in guesses.iter_mut().zip(cells).enumerate() {
        guess.observe(dialect.value(position, cell).unwrap_or_default());
    }
}

/// How to read each column, given what the others show of the file's decimal mark.
fn readings(dialect: &Dialect, guesses: &[Guess]) -> Vec<Result<Reading, &'static str>> {
    let numbers = dialect
        .numbers
        .or(guesses.iter().any(Guess::needs_decimal_comma).then_some(Spelling::DecimalComma));
    // Semicolons are the separator where the comma is the decimal mark.
    let doubts_points = dialect.separator == b';'
        && numbers.is_none()
        && !guesses.iter().any(Guess::needs_decimal_point);
    let reading = |guess: &Guess| match doubts_points && guess.may_have_grouping_points() {
        true => Err(DECIMAL_OPTIONS),
        false => guess.reading(numbers, dialect.dates),
    };
    guesses.iter().map(reading).collect()
}

fn two_readings(column: &str, options: &str) -> String {
    format!("column \"{column}\" can be read in two ways: choose with {options}")
}

pub fn survey(path: &Path, options: &Options) -> Result<Survey> {
    let mut dialect = Dialect::from_options(options)?;
    let mut sample = Vec::new();
    File::open(path).and_then(|file| file.take(3).read_to_end(&mut sample))?;
    let (encoding, mark) =
        Encoding::for_bom(&sample).unwrap_or((dialect.encoding.unwrap_or(UTF_8), 0));
    let text_start = (encoding == UTF_8).then_some(mark as u64);
    let text = || open(path, dialect.encoding, text_start, 0);
    sample.clear();
    text()?.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let (text, encoding) = (text()?, dialect.encoding);
    let line =
        |offset: u64| open(path, encoding, text_start, 0).map_or(0, |text| line_at(text, offset));
    dialect.sniff(&sample, options);

    let (mut reader, mut record) = (dialect.reader().from_reader(text), ByteRecord::new());
    let (mut titles, mut first) = (0, None::<(Vec<String>, bool, Piece)>);
    let (mut guesses, mut pieces, mut notices) = (Vec::new(), Vec::new(), Vec::new());
    let (mut last_start, mut total_start) = (0, None);
    // A second row with no number or date is judged last, against the rows below it.
    let mut second = None::<(Vec<String>, u64)>;
    while reader.read_byte_record(&mut record).map_err(csv_error)? {
        let (start, end) =
            (record.position().map_or(0, csv::Position::byte), reader.position().byte());
        let at_line = |error: Error| error.about(format_args!("line {}", line(start)));
        last_start = start;
        if is_blank(&record) {
            continue;
        }
        if titles < dialect.title_rows {
            titles += 1;
            continue;
        }
        let values = cells(&record).map_err(at_line)?;
        if first.is_none() {
            if record.len() > MAX_COLUMNS {
                return Err(at_line(error!(
                    TOO_MANY_COLUMNS,
                    "a table can have at most {MAX_COLUMNS} columns"
                )));
            }
            if titles > 0 && !options.contains_key("skip") {
                notices.push(format!(
                    "lines 1 to {} were skipped as a title; the skip option overrides this",
                    line(start) - 1
                ));
            }
            first = Some((
                values.map(str::to_owned).collect(),
                is_header_like(&record),
                Piece { offset: start, bytes: end - start, rows: 1 },
            ));
            guesses = vec![Guess::default(); record.len()];
            continue;
        }
        if record.len() < guesses.len()
            || record.iter().skip(guesses.len()).any(|extra| !extra.trim_ascii().is_empty())
        {
            return Err(at_line(error!(
                BAD_FILE_FORMAT,
                "expected {} fields separated by {:?}, but found {}",
                guesses.len(),
                char::from(dialect.separator),
                record.len()
            )));
        }
        if pieces.is_empty() && is_header_like(&record) {
            second = Some((values.map(str::to_owned).collect(), start));
        } else {
            observe(&dialect, &mut guesses, values);
        }
        total_start = is_total_like(&record).then_some(start);
        add_row(&mut pieces, start, end);
    }
    if dialect.ends_inside_quotes(open(path, encoding, text_start, last_start)?) {
        return Err(error!(BAD_FILE_FORMAT, "line {}: a quote is never closed", line(last_start)));
    }

    if let Some((row, start)) = second {
        let text_columns =
            |guesses: &[Guess]| guesses.iter().filter(|guess| guess.is_text()).count();
        let (before, typed) = (
            text_columns(&guesses),
            guesses.iter().filter(|guess| guess.has_values() && !guess.is_text()).count(),
        );
        observe(&dialect, &mut guesses, row.iter().map(String::as_str));
        if typed > 0 && text_columns(&guesses) > before {
            notices.push(format!("line {} has text above numbers or dates, as a second header or a row of units would; it was read as data", line(start)));
        }
    }
    if let Some(start) = total_start {
        notices
            .push(format!("line {} looks like a row of totals; it was read as data", line(start)));
    }

    let (mut names, looks_like_header, first_piece) = first.unwrap_or_default();
    let with_first = || {
        guesses
            .iter()
            .cloned()
            .zip(&names)
            .update(|(guess, cell)| guess.observe(cell))
            .map(|(guess, _)| guess)
    };
    // The first row is data if it has numbers or dates, and spoils no column's type.
    let fits_as_data = !looks_like_header
        && with_first()
            .zip(&guesses)
            .all(|(with, without)| with.is_text() == without.is_text() || !without.has_values());
    if !dialect.has_header.unwrap_or(!fits_as_data) && first_piece.rows > 0 {
        notices.extend(
            dialect.has_header.is_none().then(|| {
                "its first row was read as data; header => true overrides this".to_owned()
            }),
        );
        guesses = with_first().collect();
        names.fill(String::new());
        pieces.insert(0, first_piece);
    } else if names.last().is_some_and(|name| name.trim().is_empty())
        && guesses.last().is_some_and(|guess| !guess.has_values())
    {
        // Each line ends with a separator.
        names.pop();
    }
    if text_start.is_none()
        && let Some(&first) = pieces.first()
    {
        pieces = vec![Piece {
            bytes: pieces.iter().map(|piece| piece.bytes).sum(),
            rows: pieces.iter().map(|piece| piece.rows).sum(),
            ..first
        }];
    }
    let (mut columns, mut spellings) = (Vec::new(), Vec::new());
    for (name, reading) in column_names(&names).into_iter().zip(readings(&dialect, &guesses)) {
        if let Err(options) = reading {
            notices.push(format!("{}; until then it is text", two_readings(&name, options)));
        }
        let ty = reading.ok().filter(|_| !dialect.is_all_text).map_or(Type::TEXT, |found| found.ty);
        columns.push(Column::new(name, ty));
        spellings.push(reading.map(|found| found.spelling));
    }
    Ok(Survey {
        columns,
        pieces,
        notices,
        layout: super::Layout::Csv(Layout { dialect, spellings, text_start }),
    })
}

pub fn read(
    path: &Path,
    layout: &Layout,
    offset: u64,
    mut rows: u64,
    wanted: Vec<(usize, Column)>,
    context: Arc<Context>,
) -> Result<RawBatches> {
    let mut reader = layout.dialect.reader().from_reader(open(
        path,
        layout.dialect.encoding,
        layout.text_start,
        offset,
    )?);
    let builder = |(own, column): &(usize, Column)| {
        let spelling = match layout.spellings[*own] {
            Err(options) if !column.ty.is_string() => {
                return Err(error!(BAD_FILE_FORMAT, "{}", two_readings(&column.name, options)));
            }
            known => known.unwrap_or_default(),
        };
        Ok(CellBuilder::new(Reading { ty: column.ty, spelling }))
    };
    let mut builders: Vec<_> = wanted.iter().map(builder).try_collect()?;
    let (mut record, dialect) = (ByteRecord::new(), layout.dialect.clone());
    let mut next_batch = move |count: usize| {
        for _ in 0..count {
            while reader.read_byte_record(&mut record).map_err(csv_error)? && is_blank(&record) {}
            for (builder, (own, _)) in builders.iter_mut().zip(&wanted) {
                let cell = record
                    .get(*own)
                    .ok_or_else(|| error!(BAD_FILE_FORMAT, "it changed while it was being read"))?;
                builder.push(dialect.value(*own, crate::postgres::input::utf8(cell)?))?;
            }
        }
        let finish = |(builder, (_, column)): (&mut CellBuilder, &(usize, Column))| {
            builder
                .finish(&context)
                .map_err(|error| error.about(format_args!("column \"{}\"", column.name)))
        };
        Ok((builders.iter_mut().zip(&wanted).map(finish).try_collect()?, count))
    };
    Ok(Box::new(std::iter::from_fn(move || {
        let count = rows.min(BATCH_ROWS as u64);
        rows -= count;
        (count > 0).then(|| next_batch(count as usize))
    })))
}
