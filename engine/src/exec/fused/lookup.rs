//! An expression over one column, evaluated once for each value that the column can have.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, StringViewArray, new_null_array};
use arrow::compute::concat;

use super::formula::{FormulaId, Formulas};
use super::program::Table;
use crate::encoding::integers::{self, Source};
use crate::encoding::{Chunk, Values};

/// The widest range of integers, such as 44 years of days, that is tabulated.
const MAX_RANGE: u64 = 1 << 14;

/// A formula's value for each code or integer from `first` on, and then for NULL. Timestamps
/// are first divided by the formula's granule.
pub struct Lookup {
    pub first: i64,
    pub results: ArrayRef,
    integers: OnceLock<Option<(Table, Table)>>,
    /// The results as a group key's dictionary numbers them.
    pub interned: OnceLock<Table>,
}

impl Lookup {
    /// The key under which the result for NULL is found.
    pub fn null_key(&self) -> i64 {
        self.first + (self.results.len() as i64 - 1)
    }

    /// The results as integers, and whether each is present.
    pub fn integers(&self) -> Option<&(Table, Table)> {
        let convert = || {
            let presence =
                (0..self.results.len()).map(|entry| i64::from(self.results.is_valid(entry)));
            Some((Table(integers::from_array(&self.results)?.into()), Table(presence.collect())))
        };
        self.integers.get_or_init(convert).as_ref()
    }
}

enum Domain {
    Dictionary(Arc<StringViewArray>),
    Range(i64, i64),
}

/// One thread's tables. Each lasts while chunks stay within its domain.
#[derive(Default)]
pub struct Lookups(HashMap<FormulaId, (Domain, Option<Arc<Lookup>>)>);

impl Lookups {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Gives nothing if a table would not pay, or if the formula fails on some entry: the error
    /// must then wait for a selected row that has that entry.
    pub fn get(
        &mut self,
        formulas: &Formulas,
        id: FormulaId,
        chunk: &Chunk,
    ) -> Option<Arc<Lookup>> {
        let [column] = formulas[id].columns[..] else { return None };
        let (known, granule) = (self.0.get(&id), formulas[id].granule);
        let domain = match (&chunk.columns[column].values, known) {
            _ if formulas[id].is_volatile => return None,
            (Values::Dictionary { entries, .. }, Some((Domain::Dictionary(known), lookup)))
                if Arc::ptr_eq(entries, known) =>
            {
                return lookup.clone();
            }
            (Values::Dictionary { entries, .. }, _) => Domain::Dictionary(entries.clone()),
            (Values::Integers(packed), _)
                if packed.max == i64::MAX || granule > 1 && packed.min < 0 =>
            {
                return None;
            }
            (Values::Integers(packed), known) => {
                let (min, max) = (packed.min / granule, packed.max / granule);
                match known {
                    Some(&(Domain::Range(low, high), ref lookup)) if low <= min && max <= high => {
                        return lookup.clone();
                    }
                    // Ranges that overlap are joined, so that shuffled data settles on one table.
                    Some(&(Domain::Range(low, high), _))
                        if granule == 1
                            && min <= high
                            && low <= max
                            && high.max(max).abs_diff(low.min(min)) < MAX_RANGE =>
                    {
                        Domain::Range(low.min(min), high.max(max))
                    }
                    _ => Domain::Range(min, max),
                }
            }
            _ => return None,
        };
        let data_type = formulas.schema.field(column).data_type();
        let (first, inputs): (i64, ArrayRef) = match &domain {
            Domain::Dictionary(entries) if entries.len() <= 2 * chunk.rows => (0, entries.clone()),
            &Domain::Range(low, high) if high.abs_diff(low) < MAX_RANGE.min(chunk.rows as u64) => (
                low,
                integers::to_array(
                    Source::Slice(&(low..=high).map(|key| key * granule).collect::<Vec<_>>()),
                    data_type,
                    None,
                )
                .ok()?,
            ),
            _ => return None,
        };
        let inputs = concat(&[&inputs, &new_null_array(data_type, 1)]).ok()?;
        let results = formulas.evaluate(id, vec![inputs.clone()], inputs.len()).ok();
        let lookup = results.map(|results| {
            Arc::new(Lookup {
                first,
                results,
                integers: OnceLock::new(),
                interned: OnceLock::new(),
            })
        });
        self.0.insert(id, (domain, lookup.clone()));
        lookup
    }
}
