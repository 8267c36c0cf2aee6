//! A row's keys as one integer.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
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
    Packed(Vec<(i64, u64)>),
    /// A hash with this seed, so that a match must be confirmed.
    Hashed(u64),
}

impl Coding {
    /// The best for a build side with these keys.
    pub fn choose(keys: &[ArrayRef], nulls_are_equal: bool) -> Result<Self> {
        let is_integer = |own: &ArrayRef| {
            integers::always_fits(own.data_type()) && !(nulls_are_equal && own.null_count() > 0)
        };
        match keys {
            _ if !keys.iter().all(is_integer) => return Ok(Self::Hashed(rand::random())),
            [_] => return Ok(Self::Integer),
            _ => {}
        }
        let range = |own: &ArrayRef| {
            as_integers(own)
                .map(|values| bounds(&values))
                .map(|(min, max)| (min, max.abs_diff(min)))
        };
        let ranges: Vec<(i64, u64)> = keys.iter().map(range).try_collect()?;
        let size = ranges.iter().try_fold(1i64, |size, &(_, span)| {
            size.checked_mul(i64::try_from(span).ok()?.checked_add(1)?)
        });
        Ok(if size.is_some() { Self::Packed(ranges) } else { Self::Hashed(rand::random()) })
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
            Self::Packed(ranges) => {
                let mut codes = vec![0i64; rows];
                for (key, &(min, span)) in keys.iter().zip(ranges) {
                    for (code, value) in codes.iter_mut().zip(&as_integers(key)?) {
                        let offset = value.wrapping_sub(min);
                        let is_outside = (*code < 0) | (offset as u64 > span);
                        *code = if is_outside { -1 } else { *code * (span as i64 + 1) + offset };
                    }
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
        let has_null_keys = nulls_are_equal && matches!(self, Self::Hashed(_));
        let nulls = keys
            .iter()
            .filter(|_| !has_null_keys)
            .fold(None, |all, own| NullBuffer::union(all.as_ref(), own.nulls()));
        Ok((codes, nulls.filter(|nulls| nulls.null_count() > 0)))
    }
}
