//! Sorts the rows of one bucket by their window's partition and order.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::physical_expr::PhysicalSortExpr;
use firesteel_catalog::Result;
use itertools::Itertools;

use crate::encoding::integers;
use crate::exec::bounds;
use crate::exec::expression::evaluate_all;
use crate::exec::keys::rows_by_number;
use crate::postgres::current::check_interrupt;
use crate::postgres::float;

/// The values of `order` for the rows of `batch`.
pub fn sort_keys(
    order: &[PhysicalSortExpr],
    batch: &RecordBatch,
) -> Result<Vec<(ArrayRef, SortOptions)>> {
    let values = evaluate_all(order.iter().map(|key| &key.expr), batch)?;
    Ok(values.into_iter().zip(order.iter().map(|key| key.options)).collect())
}

/// A row's keys and its number must fit one 128-bit integer.
const KEY_BITS: u32 = u128::BITS - u32::BITS;

pub struct Sorted {
    /// The rows in order.
    pub rows: Vec<u32>,
    /// For each of those, whether it differs from the one before in its partition or its order.
    pub starts_peers: Vec<bool>,
    starts: Vec<u32>,
}

impl Sorted {
    /// `partitions` has each row's, below `count`.
    pub fn new(
        partitions: &[usize],
        count: usize,
        keys: &[(ArrayRef, SortOptions)],
    ) -> Result<Self> {
        let (starts, mut coded) = coded(partitions, count, keys)?;
        starts
            .windows(2)
            .try_for_each(|ends| sort(&mut coded[ends[0] as usize..ends[1] as usize]))?;
        let rows = coded.iter().map(|&code| code as u32).collect();
        let changes = coded.windows(2).map(|pair| (pair[0] ^ pair[1]) >> u32::BITS != 0);
        let mut starts_peers = [true].into_iter().chain(changes).collect_vec();
        starts[..count].iter().for_each(|&start| starts_peers[start as usize] = true);
        Ok(Self { rows, starts_peers, starts })
    }

    /// As places in `rows`.
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }
}

/// Very many values are sorted in halves, between which the statement can be interrupted.
fn sort<T: Ord>(values: &mut [T]) -> Result<()> {
    if values.len() <= 1 << 18 {
        values.sort_unstable();
        return Ok(());
    }
    let (lower, _, upper) = values.select_nth_unstable(values.len() / 2);
    [lower, upper].into_iter().try_for_each(|half| check_interrupt().and_then(|()| sort(half)))
}

/// Where each partition starts, and each row as an integer that sorts as it does and ends in its
/// number.
fn coded(
    partitions: &[usize],
    count: usize,
    keys: &[(ArrayRef, SortOptions)],
) -> Result<(Vec<u32>, Vec<u128>)> {
    let (starts, rows) = rows_by_number(partitions.iter().map(|&own| own as u32).zip(0..), count);
    let codes = packed(keys, rows.len()).map_or_else(|| ranked(keys), Ok)?;
    let code = |&row: &u32| codes[row as usize] << u32::BITS | u128::from(row);
    Ok((starts, rows.iter().map(code).collect()))
}

/// For each row, whether its rank in its partition is at most `limit`, which is not zero.
pub fn are_leading(
    partitions: &[usize],
    count: usize,
    keys: &[(ArrayRef, SortOptions)],
    limit: usize,
) -> Result<Vec<bool>> {
    let ((starts, mut coded), mut verdicts) =
        (coded(partitions, count, keys)?, vec![false; partitions.len()]);
    for ends in starts.windows(2) {
        let own = &mut coded[ends[0] as usize..ends[1] as usize];
        let last =
            if own.len() > limit { *own.select_nth_unstable(limit - 1).1 } else { u128::MAX };
        own.iter().for_each(|&code| {
            verdicts[code as u32 as usize] = code >> u32::BITS <= last >> u32::BITS
        });
    }
    Ok(verdicts)
}

/// Each row's keys side by side, if they are numbers with narrow enough ranges.
fn packed(keys: &[(ArrayRef, SortOptions)], rows: usize) -> Option<Vec<u128>> {
    let (mut codes, mut used) = (vec![0u128; rows], 0);
    for (key, options) in keys {
        let values = match key.as_primitive_opt::<Float64Type>() {
            Some(floats) => floats.values().iter().map(|&own| float::rank(own)).collect(),
            None => integers::from_array(key)?,
        };
        let (least, greatest) = bounds(&values);
        // With room for NULL at either end.
        let top = u128::from(greatest.abs_diff(least)) + 2;
        let (bits, first) = (top.ilog2() + 1, if options.descending { greatest } else { least });
        used = Some(used + bits).filter(|&used| used <= KEY_BITS)?;
        codes.iter_mut().zip(values).for_each(|(code, value)| {
            *code = (*code << bits) + 1 + u128::from(value.abs_diff(first))
        });
        for row in key.nulls().iter().flat_map(|nulls| (0..rows).filter(|&row| nulls.is_null(row)))
        {
            codes[row] = codes[row] >> bits << bits | if options.nulls_first { 0 } else { top };
        }
    }
    Some(codes)
}

/// Each row's rank among the different keys.
fn ranked(keys: &[(ArrayRef, SortOptions)]) -> Result<Vec<u128>> {
    let field = |(key, options): &(ArrayRef, SortOptions)| {
        SortField::new_with_options(key.data_type().clone(), *options)
    };
    let columns = keys.iter().map(|(key, _)| key.clone()).collect_vec();
    let encoded = RowConverter::new(keys.iter().map(field).collect())?.convert_columns(&columns)?;
    let (mut sorted, mut ranks) =
        (encoded.iter().zip(0..).collect_vec(), vec![0; encoded.num_rows()]);
    sort(&mut sorted)?;
    for (peers, rank) in sorted.chunk_by(|one, other| one.0 == other.0).zip(0..) {
        peers.iter().for_each(|&(_, row): &(_, usize)| ranks[row] = rank);
    }
    Ok(ranks)
}
