//! The wanted values of one piece, first as text that PostgreSQL reads, and then in their types.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use firesteel_catalog::{Base, Result, Type, bail};

use super::guess::{DATE_OPTIONS, Reading, Spelling, is_missing, respell};
use super::{changed, two_readings};
use crate::copy::{Cell, Cells};
use crate::postgres::context::Context;
use crate::postgres::input;
use crate::storage::Piece;

/// Whether a value of this type is anything but its text.
pub fn is_spelled(ty: Type) -> bool {
    !ty.is_string() && !matches!(ty.base, Base::Json | Base::Jsonb)
}

pub struct Values<'a> {
    cells: Cells<'a>,
    /// Each column's position in the file.
    pub wanted: &'a [(usize, Reading)],
    /// For each of those, its spelling if it has one.
    spellings: Vec<Option<Spelling>>,
    piece: Piece,
    /// Where the rows that are still to be passed over start.
    skipped: &'a [u64],
    rows: Vec<Range<usize>>,
}

impl<'a> Values<'a> {
    pub fn new(
        block: &'a Buffer,
        wanted: &'a [(usize, Reading)],
        piece: Piece,
        skipped: &'a [u64],
    ) -> Self {
        let spellings =
            wanted.iter().map(|(_, own)| is_spelled(own.ty).then_some(own.spelling)).collect();
        let rows = piece.rows as usize;
        Self {
            cells: Cells::text(block, wanted.len(), rows),
            wanted,
            spellings,
            piece,
            skipped,
            rows: Vec::with_capacity(rows),
        }
    }

    pub fn text(&self) -> &'a str {
        self.cells.valid_text()
    }

    /// Gives false for a row that was set aside.
    #[inline]
    pub fn start_row(&mut self, row: Range<usize>) -> Result<bool> {
        if self.skipped.first() == Some(&(self.piece.offset + row.start as u64)) {
            self.skipped = &self.skipped[1..];
            return Ok(false);
        }
        self.rows.push(row);
        (self.rows.len() as u64 <= self.piece.rows).then_some(true).ok_or_else(changed)
    }

    #[inline]
    pub fn set(&mut self, column: usize, value: Option<&str>) -> Result<()> {
        let cell = match (value, self.spellings[column]) {
            (None, _) => Cell::NULL,
            (Some(text), None) => self.cell(text)?,
            (Some(text), Some(spelling)) => match text.trim_ascii() {
                text if is_missing(text) => Cell::NULL,
                text if spelling == Spelling::Plain && text.as_bytes()[0].is_ascii() => {
                    self.cell(text)?
                }
                text => self.cell(&respell(text, spelling).unwrap_or(text.into()))?,
            },
        };
        self.cells.set(column, self.rows.len() - 1, cell);
        Ok(())
    }

    #[inline]
    fn cell(&mut self, value: &str) -> Result<Cell> {
        match self.text().substr_range(value) {
            Some(range) => Ok(self.cells.cut(range.into())),
            None => self.cells.copy(value.as_bytes()),
        }
    }

    /// The columns, and where each row lies.
    pub fn finish(self) -> Result<(Vec<ArrayRef>, Vec<Range<usize>>)> {
        let is_whole = self.rows.len() as u64 == self.piece.rows
            && self.text().len() as u64 == self.piece.bytes;
        is_whole.then(|| (self.cells.finish(), self.rows)).ok_or_else(changed)
    }
}

pub fn convert(texts: &ArrayRef, ty: Type, context: &Context) -> Result<ArrayRef> {
    // Such a value has its year first by now, if the order of day and month is known.
    let is_doubtful = |text: &&str| {
        !text.as_bytes().first_chunk::<4>().is_some_and(|year| year.iter().all(u8::is_ascii_digit))
            && text.split([' ', 'T']).next().is_some_and(|date| {
                date.contains(['/', '.', '-']) && !date.contains(|c: char| c.is_alphabetic())
            })
    };
    if [Base::Date, Base::Timestamp, Base::TimestampTz].iter().any(|&base| ty.is(base))
        && let Some(text) = texts.as_string_view().iter().flatten().find(is_doubtful)
    {
        bail!(
            BAD_FILE_FORMAT,
            "\"{text}\" {}, and write the year in full",
            two_readings(DATE_OPTIONS)
        );
    }
    // Rows may be kept for long, and must not keep their whole block with them.
    Ok(crate::copy::detached(input::parse(texts, ty, context)?))
}
