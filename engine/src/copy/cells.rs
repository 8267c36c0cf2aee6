//! The values of a block, a column at a time, as Arrow views that point into it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanBufferBuilder, make_view};
use arrow::buffer::{Buffer, NullBuffer};
use firesteel_catalog::Result;

use crate::postgres::input::utf8;

/// The longest value that is kept inside its view.
const INLINE_BYTES: usize = 12;

/// A value's view, or nothing for NULL.
#[derive(Clone, Copy)]
pub struct Cell(Option<u128>);

impl Cell {
    pub const NULL: Self = Self(None);
}

pub struct Cells<'a> {
    block: &'a Buffer,
    /// All of `block` that a value may come from, if the values are text.
    text: Option<&'a str>,
    /// Values that the block does not have as they are, because of their escapes.
    rewritten: Vec<u8>,
    columns: Vec<(Vec<u128>, BooleanBufferBuilder)>,
}

impl<'a> Cells<'a> {
    pub fn binary(block: &'a Buffer, columns: usize, rows: usize) -> Self {
        let column = |_| {
            let mut validity = BooleanBufferBuilder::new(rows);
            validity.append_n(rows, true);
            (vec![0; rows], validity)
        };
        let columns = (0..columns).map(column).collect();
        Self { block, text: None, rewritten: Vec::new(), columns }
    }

    /// Takes `block` up to the first byte that text may not have.
    pub fn text(block: &'a Buffer, columns: usize, rows: usize) -> Self {
        let bytes = &block[..memchr::memchr(0, block).unwrap_or(block.len())];
        let valid_start = |_| bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let text = Some(str::from_utf8(bytes).unwrap_or_else(valid_start));
        Self { text, ..Self::binary(block, columns, rows) }
    }

    /// What values may be cut from, if they are text.
    pub fn valid_text(&self) -> &'a str {
        self.text.unwrap_or_default()
    }

    /// What values may be cut from.
    pub fn bytes(&self) -> &'a [u8] {
        self.text.map_or(self.block, str::as_bytes)
    }

    #[inline(always)]
    pub fn cut(&self, range: Range<usize>) -> Cell {
        let (start, length) = (range.start, range.len());
        let value = match self.text {
            Some(text) => text[range].as_bytes(),
            None => &self.block[range],
        };
        // Masking a wide load spares the branch on each length, which is hard to predict.
        Cell(Some(match self.block[start..].first_chunk() {
            Some(wide) if length <= INLINE_BYTES => {
                (u128::from_le_bytes(*wide) & ((1 << (8 * length)) - 1)) << 32 | length as u128
            }
            _ => make_view(value, 0, start as u32),
        }))
    }

    pub fn copy(&mut self, value: &[u8]) -> Result<Cell> {
        let view = make_view(utf8(value)?.as_bytes(), 1, self.rewritten.len() as u32);
        if value.len() > INLINE_BYTES {
            self.rewritten.extend_from_slice(value);
        }
        Ok(Cell(Some(view)))
    }

    #[inline(always)]
    pub fn set(&mut self, column: usize, row: usize, cell: Cell) {
        let (views, validity) = &mut self.columns[column];
        match cell.0 {
            Some(view) => views[row] = view,
            None => validity.set_bit(row, false),
        }
    }

    /// Columns of `text`, or else of `bytea`. A value that was never set is empty.
    #[allow(unsafe_code)]
    pub fn finish(self) -> Vec<ArrayRef> {
        let buffers = vec![self.block.clone(), Buffer::from_vec(self.rewritten)];
        let column = |(views, mut validity): (Vec<u128>, BooleanBufferBuilder)| -> ArrayRef {
            let nulls = Some(NullBuffer::new(validity.finish())).filter(|own| own.null_count() > 0);
            // SAFETY: each view is zero, or `cut` or `copy` made it from bytes of these buffers.
            let values =
                unsafe { BinaryViewArray::new_unchecked(views.into(), buffers.clone(), nulls) };
            match self.text {
                // SAFETY: `cut` sliced a `str`, and `copy` checked its value.
                Some(_) => Arc::new(unsafe { values.to_string_view_unchecked() }),
                None => Arc::new(values),
            }
        };
        self.columns.into_iter().map(column).collect()
    }
}
