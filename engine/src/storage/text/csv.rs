//! CSV files.

use std::ops::Range;

use firesteel_catalog::{Error, Result, error};
use itertools::{Itertools, izip};

use super::blocks::{Block, Blocks};
use super::dialect::{Dialect, is_header_like, is_total_like};
use super::guess::{DECIMAL_OPTIONS, Guess, Reading, Spelling};
use super::rows::{Flaw, Rows};
use super::values::Values;
use super::{Format, MAX_COLUMNS, Surveyed, Task, changed};
use crate::storage::{Piece, Survey};

/// Spark's `multiLine` asks for what is always done.
pub const OPTIONS: &str = "header delimiter sep quote escape skip encoding decimal date_format \
    null nullvalue all_text inferschema multiline";

pub struct Layout {
    dialect: Dialect,
    pub has_header: bool,
}

/// The row below any title, which may be a header.
#[derive(Default)]
struct FirstRow {
    cells: Vec<String>,
    piece: Piece,
}

/// What one thread has seen.
struct Seen {
    guesses: Vec<Guess>,
    /// The second row, with its line, if it has no number or date. It is judged last.
    second: Option<(Vec<String>, u64)>,
    /// Where its last row starts in the file, and its line if it looks like a row of totals.
    last: (u64, Option<u64>),
}

fn fault(rows: &Rows, block: &Block, row: &Range<usize>) -> Option<Error> {
    block.flaw(row).or_else(|| {
        Some(match rows.flaw? {
            Flaw::Unclosed => error!(BAD_FILE_FORMAT, "a quote is never closed"),
            Flaw::Backslash => error!(
                BAD_FILE_FORMAT,
                "a quote follows a backslash; name the escape with the escape option"
            )
            .with_hint("For example: read_csv('…', escape => '\\')."),
        })
    })
}

/// Gives the rest of its block too.
fn first_row(dialect: &Dialect, blocks: &mut Blocks) -> Result<(FirstRow, Option<Block>)> {
    let mut titles = dialect.title_rows;
    while let Some(mut block) = blocks.next(|bytes| dialect.syntax.whole_rows(bytes))? {
        let mut rows = Rows::new(&block.text, dialect.syntax);
        while titles > 0 && rows.advance().is_some() {
            titles -= 1;
        }
        let Some(row) = rows.advance() else { continue };
        let too_wide =
            || error!(TOO_MANY_COLUMNS, "a table can have at most {MAX_COLUMNS} columns");
        let (line, cells) = (block.line_at(row.start), rows.values());
        if let Some(error) =
            fault(&rows, &block, &row).or_else(|| (cells.len() > MAX_COLUMNS).then(too_wide))
        {
            return Err(error.about(format_args!("line {line}")));
        }
        let piece = Piece {
            offset: block.offset + row.start as u64,
            line,
            bytes: row.len() as u64,
            rows: 1,
        };
        block.skip_to(row.end);
        return Ok((FirstRow { cells, piece }, Some(block)));
    }
    Ok(Default::default())
}

impl Seen {
    fn observe<'a>(&mut self, dialect: &Dialect, cells: impl Iterator<Item = &'a String>) {
        for (position, (guess, cell)) in self.guesses.iter_mut().zip(cells).enumerate() {
            guess.observe(dialect.value(position, cell).unwrap_or_default());
        }
    }

    /// `start` is where the text after the first row does.
    fn take_in(
        &mut self,
        task: &Task,
        (dialect, start): (&Dialect, u64),
        block: &Block,
        found: &mut Surveyed,
    ) -> Result<()> {
        let (mut rows, width, mut last) =
            (Rows::new(&block.text, dialect.syntax), self.guesses.len(), None);
        while let Some(row) = rows.advance() {
            let extra = rows.fields.get(width..);
            let is_ragged = extra.is_none_or(|own| {
                own.iter().any(|field| !rows.value(field).trim_ascii().is_empty())
            });
            let (separator, count) = (char::from(dialect.syntax.separator), rows.fields.len());
            let ragged = || {
                error!(
                    BAD_FILE_FORMAT,
                    "expected {width} fields separated by {separator:?}, but found {count}"
                )
            };
            match fault(&rows, block, &row).or_else(|| is_ragged.then(ragged)) {
                // It has swallowed the rows below it, which are not bad.
                Some(error) if rows.flaw == Some(Flaw::Unclosed) => {
                    return Err(error.about(format_args!("line {}", block.line_at(row.start))));
                }
                Some(error) => {
                    task.set_aside(found, block, row, error)?;
                    continue;
                }
                None if found.piece.rows == 0
                    && block.offset == start
                    && is_header_like(&rows.values()) =>
                {
                    self.second = Some((rows.values(), block.line_at(row.start)));
                }
                None => {
                    for (position, (guess, field)) in
                        self.guesses.iter_mut().zip(&rows.fields).enumerate()
                    {
                        if !(field.is_literal && guess.covers(&block.text, field.range.clone())) {
                            guess.observe(
                                dialect.value(position, &rows.value(field)).unwrap_or_default(),
                            );
                        }
                    }
                }
            }
            (found.piece.rows, last) = (found.piece.rows + 1, Some(row));
        }
        if let Some(row) = last {
            let mut rows = Rows::new(&block.text[row.clone()], dialect.syntax);
            let is_total = rows.advance().is_some() && is_total_like(&rows.values());
            self.last =
                (block.offset + row.start as u64, is_total.then(|| block.line_at(row.start)));
        }
        Ok(())
    }

    fn merged(mut self, other: Self) -> Self {
        self.guesses.iter_mut().zip(&other.guesses).for_each(|(own, other)| own.absorb(other));
        Self {
            second: self.second.or(other.second),
            last: self.last.max(other.last),
            guesses: self.guesses,
        }
    }

    /// Takes in the second row, and remarks on rows that may not be data.
    fn remarks(&mut self, dialect: &Dialect) -> Vec<String> {
        let mut remarks = Vec::new();
        if let Some((row, line)) = self.second.take() {
            let typed = |own: &Self| {
                own.guesses.iter().map(|guess| guess.has_values() && !guess.is_text()).collect_vec()
            };
            let before = typed(self);
            self.observe(dialect, row.iter());
            // A code such as `007` also makes its column text.
            let is_word = |cell: &str| !cell.trim_ascii().bytes().all(|own| own.is_ascii_digit());
            if izip!(before, typed(self), &row).any(|(was, is, cell)| was && !is && is_word(cell)) {
                remarks.push(format!("line {line} has text above numbers or dates, as a second header or a row of units would; it was read as data"));
            }
        }
        remarks.extend(
            self.last
                .1
                .map(|line| format!("line {line} looks like a row of totals; it was read as data")),
        );
        remarks
    }

    /// The first row is data if it has numbers or dates, and spoils no column's type.
    fn fits_as_data(&self, row: &[String]) -> bool {
        let is_unspoilt = |(guess, cell): (&Guess, &String)| {
            let mut with = guess.clone().strict();
            with.observe(cell);
            with.is_text() == guess.is_text() || !guess.has_values()
        };
        !is_header_like(row) && self.guesses.iter().zip(row).all(is_unspoilt)
    }
}

/// How to read each column, given what the others show of the file's decimal mark.
fn readings(dialect: &Dialect, guesses: &[Guess]) -> Vec<Result<Reading, &'static str>> {
    let numbers = dialect
        .numbers
        .or(guesses.iter().any(Guess::needs_decimal_comma).then_some(Spelling::DecimalComma));
    // Semicolons are the separator where the comma is the decimal mark.
    let doubts_points = dialect.syntax.separator == b';'
        && numbers.is_none()
        && !guesses.iter().any(Guess::needs_decimal_point);
    let reading = |guess: &Guess| match doubts_points && guess.may_have_grouping_points() {
        true => Err(DECIMAL_OPTIONS),
        false => guess.reading(numbers, dialect.dates),
    };
    guesses.iter().map(reading).collect()
}

pub fn survey(task: &Task) -> Result<Survey> {
    let (decoding, mut blocks) = task.open()?;
    let dialect = Dialect::new(task, blocks.sample()?)?;
    let (FirstRow { cells: mut names, piece }, rest) = first_row(&dialect, &mut blocks)?;
    let new_state =
        || Seen { guesses: vec![task.new_guess(); names.len()], second: None, last: (0, None) };
    let (states, mut found) = task.share_out(
        (rest, blocks),
        |bytes| dialect.syntax.whole_rows(bytes),
        new_state,
        |seen, block, found| {
            seen.take_in(task, (&dialect, piece.offset + piece.bytes), block, found)
        },
    )?;
    let mut seen = states.into_iter().reduce(Seen::merged).unwrap_or_else(new_state);
    let mut notices = Vec::new();
    if dialect.title_rows > 0 && piece.rows > 0 && task.option("skip").is_none() {
        notices.push(format!(
            "lines 1 to {} were skipped as a title; the skip option overrides this",
            piece.line - 1
        ));
    }
    notices.extend(seen.remarks(&dialect));
    let has_header = dialect.has_header.unwrap_or_else(|| !seen.fits_as_data(&names));
    if let Some(Surveyed { piece: next, .. }) = found.first_mut().filter(|_| !has_header) {
        let guessed = "its first row was read as data; header => true overrides this";
        notices.extend(dialect.has_header.is_none().then(|| guessed.to_owned()));
        seen.observe(&dialect, names.iter());
        names.fill(String::new());
        *next = Piece { bytes: piece.bytes + next.bytes, rows: next.rows + 1, ..piece };
    } else if names.last().is_some_and(|name| name.trim().is_empty())
        && seen.guesses.last().is_some_and(|guess| !guess.has_values())
    {
        // Each line ends with a separator.
        names.pop();
    }
    let readings = readings(&dialect, &seen.guesses);
    task.conclude(
        (decoding, Format::Csv(Layout { dialect, has_header })),
        (&names, readings),
        found,
        notices,
    )
}

impl Layout {
    pub fn read(&self, values: &mut Values) -> Result<()> {
        let (mut rows, wanted) = (Rows::new(values.text(), self.dialect.syntax), values.wanted);
        while let Some(row) = rows.advance() {
            if values.start_row(row)? {
                for (column, (own, _)) in wanted.iter().enumerate() {
                    let field = rows.fields.get(*own).ok_or_else(changed)?;
                    match field.is_literal && self.dialect.is_verbatim(field.range.len()) {
                        true => values.set_within(column, field.range.clone())?,
                        false => {
                            values.set(column, self.dialect.value(*own, &rows.value(field)))?
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
