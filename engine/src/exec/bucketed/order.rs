//! Sorts the rows of one bucket by their window's partition and order.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use firesteel_catalog::Result;
use itertools::Itertools;

use crate::encoding::integers;
use crate::exec::bounds;
use crate::exec::keys::rows_by_number;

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
        let (starts, mut rows) =
            rows_by_number(partitions.iter().map(|&own| own as u32).zip(0..), count);
        let codes = packed(keys, rows.len()).map_or_else(|| ranked(keys), Ok)?;
        let mut coded = rows
            .iter()
            .map(|&row| codes[row as usize] << u32::BITS | u128::from(row))
            .collect_vec();
        starts
            .windows(2)
            .for_each(|ends| coded[ends[0] as usize..ends[1] as usize].sort_unstable());
        rows.iter_mut().zip(&coded).for_each(|(row, &code)| *row = code as u32);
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

/// Each row's keys side by side, if they are integers with narrow enough ranges.
fn packed(keys: &[(ArrayRef, SortOptions)], rows: usize) -> Option<Vec<u128>> {
    let (mut codes, mut used) = (vec![0u128; rows], 0);
    for (key, options) in keys {
        let values = integers::from_array(key)?;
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
    let (sorted, mut ranks) =
        (encoded.iter().zip(0..).sorted_unstable().collect_vec(), vec![0; encoded.num_rows()]);
    for (peers, rank) in sorted.chunk_by(|one, other| one.0 == other.0).zip(0..) {
        peers.iter().for_each(|&(_, row): &(_, usize)| ranks[row] = rank);
    }
    Ok(ranks)
}
