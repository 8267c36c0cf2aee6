//! Leaves out rows that cannot be among the first few of a sort, before they are decoded.

use arrow::compute::SortOptions;

use crate::encoding::{Chunk, Rows, Values};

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

    /// Those of `rows` that tie with or beat the last wanted row so far, if the column can tell.
    pub fn keep(&mut self, chunk: &Chunk, rows: Rows) -> Option<Vec<u16>> {
        let column = &chunk.columns[self.column];
        let Values::Integers(packed) = &column.values else { return None };
        let flip = if self.options.descending { -1 } else { 0 };
        let for_null = if self.options.nulls_first { i128::MIN } else { i128::MAX };
        let (limit, mut kept) = (self.limit(), Vec::new());
        if i128::from((packed.min ^ flip).min(packed.max ^ flip)) > limit
            && (column.nulls.is_none() || for_null > limit)
        {
            return Some(Vec::new());
        }
        for (index, value) in packed.map(rows, |value| value ^ flip).into_iter().enumerate() {
            if i128::from(value) <= limit || for_null <= limit {
                let row = rows.get(index);
                let is_null = column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                kept.extend(
                    Some((if is_null { for_null } else { value.into() }, row as u16))
                        .filter(|own| own.0 <= limit),
                );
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
