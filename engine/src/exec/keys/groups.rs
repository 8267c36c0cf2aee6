//! Numbers the groups of rows that are all at hand.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::{Coding, Index, can_hash, same_keys};
use crate::error::FromDataFusion;

/// Gives each row's group, and the groups' keys.
pub fn number_groups(keys: &[ArrayRef]) -> Result<(Vec<usize>, Vec<ArrayRef>)> {
    if keys.iter().all(|key| can_hash(key.data_type()))
        && let Some(found) = by_codes(keys)?
    {
        return Ok(found);
    }
    let fields = keys.iter().map(|key| Field::new("key", key.data_type().clone(), true));
    let mut known =
        new_group_values(Arc::new(Schema::new(fields.collect_vec())), &GroupOrdering::None)
            .sql()?;
    let mut groups = Vec::new();
    known.intern(keys, &mut groups).sql()?;
    Ok((groups, known.emit(EmitTo::All).sql()?))
}

/// Gives nothing if two different keys have one hash.
fn by_codes(keys: &[ArrayRef]) -> Result<Option<(Vec<usize>, Vec<ArrayRef>)>> {
    let coding = Coding::choose(keys, true)?;
    let (_, numbers, count) = Index::new(&coding.encode(keys, true)?.0)?;
    let mut rows = vec![0; count];
    numbers.iter().zip(0..).for_each(|(&number, row)| rows[number as usize] = row);
    if let Coding::Hashed(_) = coding {
        let pairs = numbers.iter().map(|&number| rows[number as usize]).zip(0..);
        let (chosen, others): (Vec<u32>, Vec<u32>) =
            pairs.filter(|(chosen, row)| chosen != row).unzip();
        if same_keys(keys, &chosen, keys, &others)?.count_set_bits() < others.len() {
            return Ok(None);
        }
    }
    let keys = take_arrays(keys, &UInt32Array::from(rows), None)?;
    Ok(Some((numbers.into_iter().map(|number| number as usize).collect(), keys)))
}
