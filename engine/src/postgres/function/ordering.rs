//! Functions that compare values of any one type, in PostgreSQL's order.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, DynComparator, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use firesteel_catalog::{Base, Result, Type, bail};
use itertools::Itertools;

use super::arrays::{Lists, assemble};
use super::{Call, Function};
use crate::postgres::datetime::Interval;
use crate::postgres::float;
use crate::postgres::value::{List, ListShape, Reader, build, map, map_elements};

pub const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Stand-ins for values, which Arrow orders as PostgreSQL orders the values.
pub fn sort_keys(values: &ArrayRef, ty: Type) -> Result<ArrayRef> {
    match ty.base {
        _ if ty.is_array => {
            // Only the row format can say that a NULL element is greater than any other.
            let lists = map_elements(values, |elements| sort_keys(elements, ty.element()))?;
            let converter = RowConverter::new(vec![SortField::new_with_options(
                lists.data_type().clone(),
                NULLS_LAST,
            )])?;
            let rows = converter.convert_columns(&[lists])?;
            build(values.len(), |row| Ok(values.is_valid(row).then(|| rows.row(row).data())))
        }
        Base::Jsonb => map(values, super::jsonb_order::sort_key),
        Base::Float4 => map(values, |value: f32| Ok(value + 0.0)),
        Base::Float8 => {
            let floats = values.as_primitive_opt::<Float64Type>().map(|own| own.values());
            let is_odd =
                |value: &f64| value.is_sign_negative() & (value.is_nan() | (*value == 0.0));
            match floats
                .is_some_and(|own| !own.iter().fold(false, |any, value| any | is_odd(value)))
            {
                true => Ok(values.clone()),
                false => map(values, |value: f64| Ok(value + 0.0)),
            }
        }
        Base::Interval => {
            let intervals = Reader::<Interval>::new(values)?;
            let spans: Decimal128Array =
                (0..values.len()).map(|row| intervals.get(row).map(Interval::span)).collect();
            Ok(Arc::new(spans.with_precision_and_scale(38, 0)?))
        }
        _ => Ok(values.clone()),
    }
}

/// Compares a value of `left` with one of `right`. NULL is greatest, and equal to itself.
pub fn comparator(left: &ArrayRef, right: &ArrayRef, ty: Type) -> Result<DynComparator> {
    Ok(make_comparator(&sort_keys(left, ty)?, &sort_keys(right, ty)?, NULLS_LAST)?)
}

pub static SORT_KEY: Function =
    Function::internal("sort_key", |call| sort_keys(call.argument(0)?, call.types[0]));
pub static GREATEST: Function =
    Function::internal("greatest", |call| extreme(call, Ordering::Greater)).taking_nulls();
pub static LEAST: Function =
    Function::internal("least", |call| extreme(call, Ordering::Less)).taking_nulls();

fn extreme(call: &Call, wanted: Ordering) -> Result<ArrayRef> {
    (1..call.arguments.len()).try_fold(call.column(0)?, |best, position| {
        let other = call.argument(position)?;
        let compare = comparator(other, &best, call.result)?;
        let pick = |row| {
            let index = call.index(position, row);
            if other.is_valid(index) && (best.is_null(row) || compare(index, row) == wanted) {
                (1, index)
            } else {
                (0, row)
            }
        };
        Ok(interleave(&[&best, other], &(0..call.rows).map(pick).collect::<Vec<_>>())?)
    })
}

/// `value op ANY (array)`. Also takes the operator's symbol, and whether it is ALL instead.
pub static QUANTIFIED: Function = Function::internal("quantified", |call| {
    let (lists, is_all) = (Lists::new(call, 1)?, call.reader::<bool>(3)?.value(0));
    let holds = match call.reader::<&str>(2)?.value(0) {
        "=" => Ordering::is_eq,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => Ordering::is_ne,
    };
    let compare = comparator(call.argument(0)?, lists.elements, call.types[0])?;
    build(call.rows, |row| {
        let Some(range) = lists.get(row) else { return Ok(None) };
        let is_known = |&element: &usize| !call.is_null(0, row) && lists.elements.is_valid(element);
        let is_decided = range
            .clone()
            .filter(is_known)
            .any(|element| holds(compare(call.index(0, row), element)) != is_all);
        Ok(if is_decided {
            Some(!is_all)
        } else {
            range.clone().all(|element| is_known(&element)).then_some(is_all)
        })
    })
})
.taking_nulls();

/// An aggregate's collected values, and the direction in which the second argument sorts them.
struct Collected<'a> {
    lists: Lists<'a>,
    compare: DynComparator,
}

impl<'a> Collected<'a> {
    fn new(call: &'a Call, nulls_first: bool) -> Result<Self> {
        let lists = Lists::new(call, 0)?;
        let keys = sort_keys(lists.elements, call.types[0].element())?;
        let options = SortOptions { descending: call.reader::<bool>(1)?.value(0), nulls_first };
        Ok(Self { lists, compare: make_comparator(&keys, &keys, options)? })
    }

    fn sorted(&self, range: Range<usize>) -> Vec<usize> {
        let mut positions: Vec<usize> = range.collect();
        positions.sort_by(|&a, &b| (self.compare)(a, b));
        positions
    }

    fn gather(&self, positions: impl IntoIterator<Item = Option<usize>>) -> Result<ArrayRef> {
        Ok(take(
            self.lists.elements,
            &positions.into_iter().map(|position| Some(position? as u32)).collect::<UInt32Array>(),
            None,
        )?)
    }
}

/// Takes an array, whether to sort it descending, and whether NULLs come first.
pub static SORT_DISTINCT: Function = Function::internal("sort_distinct", |call| {
    let collected = Collected::new(call, call.reader::<bool>(2)?.value(0))?;
    let (mut shape, mut positions) = (ListShape::new(call.rows), Vec::new());
    for row in 0..call.rows {
        let mut distinct = collected.lists.get(row).map(|range| collected.sorted(range));
        distinct
            .iter_mut()
            .for_each(|sorted| sorted.dedup_by(|a, b| (collected.compare)(*a, *b).is_eq()));
        shape.push(distinct.as_ref().map(Vec::len))?;
        positions.extend(distinct.into_iter().flatten().map(Some));
    }
    shape.finish(collected.gather(positions)?)
});

/// An array without the elements that equal the one before.
pub static DROP_REPEATS: Function = Function::internal("drop_repeats", |call| {
    let lists = Lists::new(call, 0)?;
    let compare = comparator(lists.elements, lists.elements, call.result.element())?;
    assemble(call, &[lists.elements], |row| {
        let distinct = lists.get(row).map(|range| range.dedup_by(|&a, &b| compare(a, b).is_eq()));
        Ok(distinct.map(|positions| positions.map(|position| (0, position)).collect()))
    })
});

/// `string_agg` over an array in which each value is followed by a NUL and its own separator.
pub static JOIN_SEPARATED: Function = Function::internal("join_separated", |call| {
    map(call.argument(0)?, |pairs: List<&str>| {
        let pairs = pairs.into_iter().flatten().filter_map(|pair| pair.rsplit_once('\0'));
        let parts = pairs.flat_map(|(value, separator)| [separator, value]);
        Ok(parts.skip(1).collect::<String>())
    })
});

/// Checks the count of a LIMIT or an OFFSET. The second argument names the clause.
pub static ROW_COUNT: Function = Function::internal("row_count", |call| {
    let clause = call.reader::<&str>(1)?.value(0);
    map(call.argument(0)?, |count: i64| match count {
        ..0 if clause == "LIMIT" => bail!(INVALID_LIMIT, "LIMIT must not be negative"),
        ..0 => bail!(INVALID_OFFSET, "OFFSET must not be negative"),
        _ => Ok(count),
    })
});

pub static MODE: Function = Function::internal("mode", |call| {
    let collected = Collected::new(call, false)?;
    collected.gather((0..call.rows).map(|row| {
        let sorted = collected.sorted(collected.lists.get(row)?);
        Some(
            sorted
                .chunk_by(|&a, &b| (collected.compare)(a, b).is_eq())
                .rev()
                .max_by_key(|run| run.len())?[0],
        )
    }))
});

/// Values that an integer can stand for in comparisons.
enum Numbers<'a> {
    Narrow(&'a [i32]),
    Wide(&'a [i64]),
    Floats(&'a [f64]),
}

impl<'a> Numbers<'a> {
    fn of(values: &'a ArrayRef) -> Option<Self> {
        Some(match values.data_type() {
            DataType::Int32 => Self::Narrow(values.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::Wide(values.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Self::Floats(values.as_primitive::<Float64Type>().values()),
            _ => return None,
        })
    }

    #[inline]
    fn rank(&self, position: usize) -> i64 {
        match self {
            Self::Narrow(own) => own[position].into(),
            Self::Wide(own) => own[position],
            Self::Floats(own) => float::rank(own[position]),
        }
    }

    fn ranks(&self, positions: Range<usize>, flip: i64) -> Vec<i64> {
        positions.map(|position| self.rank(position) ^ flip).collect()
    }

    fn position(&self, mut positions: Range<usize>, rank: i64) -> usize {
        positions.find(|&position| self.rank(position) == rank).unwrap_or_default()
    }
}

/// For each fraction that is asked of a group, calls `pick` with the group's size and a way to find
/// its nth value. `finish` makes one value of each pick.
fn percentiles<T>(
    call: &Call,
    pick: impl Fn(usize, &mut dyn FnMut(usize) -> usize, f64) -> T,
    finish: impl FnOnce(&Collected, Vec<Option<T>>) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let collected = Collected::new(call, false)?;
    let numbers = Numbers::of(collected.lists.elements);
    let flip = -i64::from(call.reader::<bool>(1)?.value(0));
    let ranks = |range| Some(numbers.as_ref()?.ranks(range, flip));
    let (mut shape, mut picks) = (ListShape::new(call.rows), Vec::new());
    for row in 0..call.rows {
        let range = collected.lists.get(row).unwrap_or_default();
        let size = range.len();
        // Plain integers are selected several times faster than positions, through a comparator.
        let mut items =
            ranks(range.clone()).unwrap_or_else(|| range.clone().map(|own| own as i64).collect());
        let fractions = match call.result.is_array {
            true => call.reader::<List<f64>>(2)?.get(row).filter(|_| size > 0),
            false => Some(vec![call.reader::<f64>(2)?.get(row)]),
        };
        shape.push(fractions.as_ref().map(Vec::len))?;
        // Each selection leaves a fence with no greater value before it, and no lesser one after.
        let mut fences = BTreeSet::from([0, size]);
        let mut nth = |place: usize| {
            let start = fences.range(..=place).next_back().copied().unwrap_or(0);
            let end = fences.range(place + 1..).next().copied().unwrap_or(size);
            fences.extend([place, place + 1]);
            let (items, place) = (&mut items[start..end], place - start);
            match &numbers {
                Some(numbers) => {
                    let found = *items.select_nth_unstable(place).1 ^ flip;
                    numbers.position(range.clone(), found)
                }
                None => {
                    *items
                        .select_nth_unstable_by(place, |&a, &b| {
                            (collected.compare)(a as usize, b as usize)
                        })
                        .1 as usize
                }
            }
        };
        for fraction in fractions.into_iter().flatten() {
            if let Some(fraction) = fraction.filter(|fraction| !(0.0..=1.0).contains(fraction)) {
                bail!(NUMERIC_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1");
            }
            picks
                .push(fraction.filter(|_| size > 0).map(|fraction| pick(size, &mut nth, fraction)));
        }
    }
    let values = finish(&collected, picks)?;
    if call.result.is_array { shape.finish(values) } else { Ok(values) }
}

pub static PERCENTILE_DISC: Function = Function::internal("percentile_disc", |call| {
    let pick = |size: usize, nth: &mut dyn FnMut(usize) -> usize, fraction: f64| {
        nth(((fraction * size as f64).ceil() as usize).saturating_sub(1))
    };
    percentiles(call, pick, |collected, picks| collected.gather(picks))
});

pub static PERCENTILE_CONT: Function = Function::internal("percentile_cont", |call| {
    let pick = |size: usize, nth: &mut dyn FnMut(usize) -> usize, fraction: f64| {
        let position = fraction * (size - 1) as f64;
        (nth(position.floor() as usize), nth(position.ceil() as usize), position.fract())
    };
    percentiles(call, pick, |Collected { lists, .. }, picks| {
        match lists.elements.as_primitive_opt::<Float64Type>() {
            Some(values) => {
                let between = |(low, high, share): (usize, usize, f64)| match share {
                    0.0 => values.value(low),
                    _ => values.value(low) + share * (values.value(high) - values.value(low)),
                };
                build(picks.len(), |index| Ok(picks[index].map(between)))
            }
            None => {
                let values = Reader::<Interval>::new(lists.elements)?;
                let between = |(low, high, share)| {
                    values
                        .value(low)
                        .plus(values.value(high).plus(values.value(low).negate()?)?.times(share)?)
                };
                build(picks.len(), |index| picks[index].map(between).transpose())
            }
        }
    })
});
