//! From the rows that a statement computes to an edit of its table.
//!
//! 1. `intake` takes each batch, tests NOT NULL and CHECK, and collects its keys.
//! 2. `destination` keeps a few rows in memory, to be inlined, and sends more to files.
//! 3. The connection claims the rows to be removed, and applies the edit.
//! 4. `integrity` tests unique and foreign keys, now and again at commit, with `lookup`'s indexes.
//!
//! `compaction` moves rows to better files by the same means.

pub mod compaction;
mod destination;
mod intake;
pub mod integrity;
mod key_index;
pub mod lookup;

use std::ops::Range;

pub use destination::MAX_INLINED_ROWS;
pub use intake::{Intake, Written};
pub use key_index::KeyIndex;

use firesteel_catalog::ColumnId;

/// What the columns of a statement's batches mean. Each is given by its position.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// Whether the first columns are those of a row to add.
    pub has_values: bool,
    /// Whether that row is really added. Without this column, each is.
    pub adds: Option<usize>,
    /// The ID of a row to remove, or NULL.
    pub row_id: Option<usize>,
    /// The error if a row is to be removed twice. Without one, the second time is ignored.
    pub on_repeat: Option<&'static str>,
    /// Rows that differ here go to different files.
    pub file_number: Option<usize>,
    /// The line of input that the row came from, as a `bigint`, for errors.
    pub line: Option<usize>,
    /// If the rows come from files: which, so that each line is a place that this knows.
    pub triage: Option<std::sync::Arc<crate::storage::Triage>>,
    pub returning: Option<Range<usize>>,
    /// If every added row replaces one: the only columns in which they may differ.
    pub assigned: Option<Vec<ColumnId>>,
    /// Whether all the table's earlier rows go.
    pub clears: bool,
}

impl Shape {
    /// Rows of the table's columns, to be added.
    pub fn appending() -> Self {
        Self { has_values: true, ..Self::default() }
    }

    /// Whether an added row may have values in `columns` that no removed row had.
    pub fn may_change(&self, columns: &[ColumnId]) -> bool {
        self.assigned.as_ref().is_none_or(|assigned| columns.iter().any(|id| assigned.contains(id)))
    }
}
