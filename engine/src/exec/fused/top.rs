//! Leaves out rows that cannot be among the first few of a sort, before they are decoded.

use arrow::array::AsArray;
use arrow::compute::SortOptions;
use arrow::datatypes::Float64Type;

use crate::encoding::{Chunk, Rows, Values};
use crate::postgres::float;

#[derive(Clone)]
pub struct Top {
    /// The first sort key.
    pub column: usize,
    options: SortOptions,
    pub count: usize,
    /// The least ranks so far. Once there are `count`, the last is the greatest.
    best: Vec<i128>,
}

impl Top {
    /// `count` is not zero.
    pub fn new(column: usize, options: SortOptions, count: usize) -> Self {
        Self { column, options, count, best: Vec::new() }
    }

    fn limit(&self) -> i128 {
        self.best.get(self.count - 1).copied().unwrap_or(i128::MAX)
    }

    /// Those of `rows` that may tie with or beat the last wanted row so far, if the column can tell.
    pub fn keep(&mut self, chunk: &Chunk, rows: Rows) -> Option<Vec<u16>> {
        let (column, limit) = (&chunk.columns[self.column], self.limit());
        let flip = if self.options.descending { -1 } else { 0 };
        let for_null = if self.options.nulls_first { i128::MIN } else { i128::MAX };
        let has_early_nulls = column.nulls.is_some() && for_null <= limit;
        let mut kept = Vec::new();
        let mut consider = |(index, rank): (usize, i128)| {
            if rank ^ flip <= limit || has_early_nulls {
                let row = rows.get(index);
                let is_null = column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                kept.extend(
                    Some((if is_null { for_null } else { rank ^ flip }, row as u16))
                        .filter(|own| own.0 <= limit),
                );
            }
        };
        match &column.values {
            Values::Integers(packed) => {
                if (i128::from(packed.min) ^ flip).min(i128::from(packed.max) ^ flip) <= limit
                    || has_early_nulls
                {
                    packed
                        .map(rows, |value| value)
                        .into_iter()
                        .map(i128::from)
                        .enumerate()
                        .for_each(&mut consider);
                }
            }
            Values::Dictionary { codes, entries } => {
                let ranks = codes.map(rows, |code| text_rank(entries.value(code as usize)));
                ranks.into_iter().enumerate().for_each(&mut consider);
            }
            Values::Text(text) => {
                let values = text.decode(rows, None).ok()?;
                values
                    .as_string_view()
                    .iter()
                    .flatten()
                    .map(text_rank)
                    .enumerate()
                    .for_each(&mut consider);
            }
            Values::Plain(values) => {
                let ranks = rows.map(values.as_primitive_opt::<Float64Type>()?.values(), |value| {
                    float::rank(value + 0.0)
                });
                ranks.into_iter().map(i128::from).enumerate().for_each(&mut consider);
            }
        }
        self.best.extend(kept.iter().map(|own| own.0));
        if self.best.len() >= self.count && !kept.is_empty() {
            self.best.select_nth_unstable(self.count - 1);
            self.best.truncate(self.count);
        }
        Some(kept.into_iter().filter(|own| own.0 <= self.limit()).map(|own| own.1).collect())
    }
}

/// Its first 15 bytes. Texts that differ only later tie, and are all kept.
fn text_rank(text: &str) -> i128 {
    let (mut bytes, length) = ([0; 16], text.len().min(15));
    bytes[1..=length].copy_from_slice(&text.as_bytes()[..length]);
    i128::from_be_bytes(bytes)
}
