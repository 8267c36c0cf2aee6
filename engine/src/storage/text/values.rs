//! The wanted values of one piece, first as text that PostgreSQL reads, and then in their types.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use firesteel_catalog::{Base, Result, Type, bail};

use super::guess::{DATE_OPTIONS, Reading, Spelling, is_missing, respell};
use super::{changed, two_readings};
use crate::copy::{Cell, Cells};
use crate::postgres::context::Context;
use crate::postgres::{input, plain_input};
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

    /// To the value that the block has at `range`.
    #[inline(always)]
    pub fn set_within(&mut self, column: usize, range: Range<usize>) -> Result<()> {
        let is_ready = match (self.spellings[column], &self.text().as_bytes()[range.clone()]) {
            (None, _) => true,
            (Some(Spelling::Plain), [first, .., last] | [first @ last]) => {
                (b'-'..=b'9').contains(first) && *last > b' '
            }
            _ => false,
        };
        if !is_ready {
            return self.set(column, Some(&self.text()[range]));
        }
        self.cells.set(column, self.rows.len() - 1, self.cells.cut(range));
        Ok(())
    }

    pub fn set(&mut self, column: usize, value: Option<&str>) -> Result<()> {
        let value = match (value, self.spellings[column]) {
            (Some(text), Some(spelling)) => {
                let text = Some(text.trim_ascii()).filter(|own| !is_missing(own));
                text.map(|own| respell(own, spelling).unwrap_or(own.into()))
            }
            (value, _) => value.map(Into::into),
        };
        let cell = value.map_or(Ok(Cell::NULL), |own| self.cells.copy(own.as_bytes()))?;
        self.cells.set(column, self.rows.len() - 1, cell);
        Ok(())
    }

    /// The columns, and where each row lies.
    pub fn finish(self) -> Result<(Vec<ArrayRef>, Vec<Range<usize>>)> {
        let is_whole = self.rows.len() as u64 == self.piece.rows
            && self.text().len() as u64 == self.piece.bytes;
        is_whole.then(|| (self.cells.finish(), self.rows)).ok_or_else(changed)
    }
}

pub fn convert(texts: &ArrayRef, ty: Type, context: &Context) -> Result<ArrayRef> {
    if let Some(plain) = plain_input::parse(texts.as_string_view(), ty) {
        return Ok(plain);
    }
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
