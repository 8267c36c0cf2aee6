//! Takes apart and orders records, which are held as their output text.

use arrow::row::{RowConverter, SortField};
use itertools::Itertools;

use super::Function;
use super::ordering::NULLS_LAST;
use crate::postgres::value::build;

/// The text of a record's field at a position from 0.
pub static RECORD_FIELD: Function = Function::internal("record_field", |call| {
    let (records, position) = (call.reader::<&str>(0)?, call.reader::<i32>(1)?.value(0));
    build(call.rows, |row| Ok(records.get(row).and_then(|record| record_field(record, position))))
});

pub fn record_field(record: &str, position: i32) -> Option<String> {
    let mut characters = record.strip_prefix('(')?.strip_suffix(')')?.chars().peekable();
    let (mut current, mut is_quoted, mut text) = (0, false, None::<String>);
    while let Some(character) = characters.next() {
        let kept = match character {
            ',' if !is_quoted => {
                current += 1;
                continue;
            }
            '"' | '\\' if is_quoted && characters.next_if_eq(&character).is_some() => {
                Some(character)
            }
            '"' => {
                is_quoted = !is_quoted;
                None
            }
            _ => Some(character),
        };
        if current == position {
            text.get_or_insert_default().extend(kept);
        }
    }
    text
}

/// Takes a record and the sort key of each of its fields, and gives one key for them all.
pub static RECORD_KEY: Function = Function::internal("record_key", |call| {
    let keys: Vec<_> = (1..call.arguments.len()).map(|at| call.column(at)).try_collect()?;
    let fields =
        keys.iter().map(|key| SortField::new_with_options(key.data_type().clone(), NULLS_LAST));
    let rows = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
    build(call.rows, |row| {
        let bytes = || if keys.is_empty() { &[][..] } else { rows.row(row).data() };
        Ok((!call.is_null(0, row)).then(bytes))
    })
})
.taking_nulls();
