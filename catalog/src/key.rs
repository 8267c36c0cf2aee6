//! PRIMARY KEY and UNIQUE constraints.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::row::{RowConverter, SortField};

use crate::{Base, Oid, Result, Type, bail};

/// What the set spends on a value besides its bytes: a pointer, a hash and its share of a node.
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub struct Key {
    pub oid: Oid,
    pub name: String,
    pub is_primary: bool,
    /// Positions in the table.
    pub columns: Vec<usize>,
}

impl Key {
    /// Whether equal values of a type are always stored as the same bytes.
    pub fn can_hold(ty: Type) -> bool {
        use Base::*;
        !ty.is_array
            && !matches!(ty.base, Float4 | Float8 | Interval | Json | Jsonb | Record)
            && ty != Type::CHAR
    }
}

/// The values that a table has for one key. Cheap to clone, like the rows.
#[derive(Clone)]
pub(crate) struct KeyValues {
    pub key: Arc<Key>,
    values: imbl::HashSet<Arc<[u8]>>,
}

impl KeyValues {
    pub fn new(key: Key) -> Self {
        Self { key: Arc::new(key), values: imbl::HashSet::new() }
    }

    /// Adds the keys of `batch`, and gives the memory that they take.
    pub fn extend(&mut self, batch: &RecordBatch) -> Result<usize> {
        let key_batch = batch.project(&self.key.columns)?;
        let columns = key_batch.columns();
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(columns)?;
        let mut bytes = 0;
        // A NULL equals nothing.
        for (_, row) in rows
            .iter()
            .enumerate()
            .filter(|(at, _)| columns.iter().all(|column| column.is_valid(*at)))
        {
            if self.values.insert(row.data().into()).is_some() {
                bail!(
                    UNIQUE_VIOLATION,
                    "duplicate key value violates unique constraint \"{}\"",
                    self.key.name
                );
            }
            bytes += row.data().len() + ENTRY_BYTES;
        }
        Ok(bytes)
    }
}
