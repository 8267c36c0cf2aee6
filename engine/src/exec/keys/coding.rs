//! A row's keys as one integer.

use arrow::array::make_comparator;
use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use crate::encoding::integers;
use crate::error::FromDataFusion;
use crate::exec::fused::bounds;
use crate::exec::key_filter::scramble;

/// Whether equal values of a type have equal bytes.
pub fn can_hash(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
}

/// A NULL has some other row's value.
pub fn as_integers(values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    match values.as_primitive_opt::<Int64Type>().filter(|own| own.null_count() == 0) {
        Some(own) => Ok(own.values().clone()),
        None => integers::from_array(values)
            .map(Into::into)
            .ok_or_else(|| Error::internal("a key is not an integer")),
    }
}

pub enum Coding {
    /// The one key itself.
    Integer,
    /// Each key's place in its least value and span, side by side. Keys outside these give -1.
    /// With `has_nulls`, NULL has the place after the last.
    Packed { ranges: Vec<(i64, u64)>, has_nulls: bool },
    /// A hash with this seed, so that a match must be confirmed.
    Hashed(u64),
}

impl Coding {
    /// The best for a build side with these keys.
    pub fn choose(keys: &[ArrayRef], nulls_are_equal: bool) -> Result<Self> {
        let is_integer = |own: &ArrayRef| integers::always_fits(own.data_type());
        let has_nulls = nulls_are_equal && keys.iter().any(|own| own.null_count() > 0);
        match keys {
            _ if !keys.iter().all(is_integer) => return Ok(Self::Hashed(rand::random())),
            [_] if !has_nulls => return Ok(Self::Integer),
            _ => {}
        }
        let range = |own: &ArrayRef| {
            as_integers(own)
                .map(|values| bounds(&values))
                .map(|(min, max)| (min, max.abs_diff(min)))
        };
        let ranges: Vec<(i64, u64)> = keys.iter().map(range).try_collect()?;
        let size = ranges.iter().try_fold(1i64, |size, &(_, span)| {
            size.checked_mul(i64::try_from(span).ok()?.checked_add(1 + i64::from(has_nulls))?)
        });
        Ok(if size.is_some() {
            Self::Packed { ranges, has_nulls }
        } else {
            Self::Hashed(rand::random())
        })
    }

    /// Also gives the rows that can match at all, unless all can.
    pub fn encode(
        &self,
        keys: &[ArrayRef],
        nulls_are_equal: bool,
    ) -> Result<(ScalarBuffer<i64>, Option<NullBuffer>)> {
        let rows = keys.first().map_or(0, |own| own.len());
        let codes = match self {
            Self::Integer => as_integers(&keys[0])?,
            &Self::Packed { ref ranges, has_nulls } => {
                let mut codes = vec![0i64; rows];
                for (key, &(min, span)) in keys.iter().zip(ranges) {
                    let places = span as i64 + 1 + i64::from(has_nulls);
                    let absent = key.nulls().filter(|_| has_nulls).map(|nulls| !nulls.inner());
                    let of_nulls = absent
                        .iter()
                        .flat_map(|own| own.set_indices())
                        .map(|row| {
                            (
                                row,
                                if codes[row] < 0 { -1 } else { codes[row] * places + places - 1 },
                            )
                        })
                        .collect_vec();
                    for (code, value) in codes.iter_mut().zip(&as_integers(key)?) {
                        let offset = value.wrapping_sub(min);
                        let is_outside = (*code < 0) | (offset as u64 > span);
                        *code = if is_outside { -1 } else { *code * places + offset };
                    }
                    of_nulls.into_iter().for_each(|(row, code)| codes[row] = code);
                }
                codes.into()
            }
            Self::Hashed(seed) => {
                let (mut codes, mut hashes) = (vec![0i64; rows], vec![0; rows]);
                for key in keys {
                    hashes.fill(0);
                    create_hashes([key], &RandomState::with_seed(*seed), &mut hashes).sql()?;
                    codes
                        .iter_mut()
                        .zip(&hashes)
                        .for_each(|(code, &hash)| *code = (scramble(*code) ^ hash) as i64);
                }
                codes.into()
            }
        };
        let has_null_keys = nulls_are_equal
            && matches!(self, Self::Hashed(_) | Self::Packed { has_nulls: true, .. });
        let nulls = keys
            .iter()
            .filter(|_| !has_null_keys)
            .fold(None, |all, own| NullBuffer::union(all.as_ref(), own.nulls()));
        Ok((codes, nulls.filter(|nulls| nulls.null_count() > 0)))
    }
}

/// Whether each pair of rows has equal keys, which their hashes do not prove.
pub fn same_keys(
    left: &[ArrayRef],
    left_rows: &[u32],
    right: &[ArrayRef],
    right_rows: &[u32],
) -> Result<BooleanBuffer> {
    let [left_rows, right_rows] =
        [left_rows, right_rows].map(|rows| UInt32Array::from(rows.to_vec()));
    left.iter().zip(right).try_fold(
        BooleanBuffer::new_set(left_rows.len()),
        |all, (left, right)| {
            let left = normalize_float_zero(&take(left, &left_rows, None)?);
            let right = normalize_float_zero(&take(right, &right_rows, None)?);
            if !left.data_type().is_nested() {
                return Ok(&all & not_distinct(&left, &right)?.values());
            }
            let compare = make_comparator(&left, &right, Default::default())?;
            Ok(&all & &BooleanBuffer::collect_bool(all.len(), |row| compare(row, row).is_eq()))
        },
    )
}
