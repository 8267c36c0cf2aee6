//! Whole columns of numbers and dates in their plainest spelling, which is what files nearly
//! always have. One value in any other sends the column to `input`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, PrimitiveArray, StringViewArray};
use arrow::datatypes::{ArrowPrimitiveType, Date32Type, Decimal128Type, Int32Type, Int64Type};
use firesteel_catalog::{Base, Type};

use super::datetime::input::parse_iso_date;

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
/// Any number of this many digits fits 64 bits.
const MAX_DIGITS: usize = 18;

/// The value of up to eight digits, the first of which is the lowest byte.
#[inline(always)]
fn eight_digits(word: u64, count: u32) -> Option<i64> {
    let digits = (word ^ (0x30 * EACH_BYTE)).checked_shl(64 - 8 * count)?;
    let are_digits = (digits | digits.wrapping_add(0x06 * EACH_BYTE)) & (0xf0 * EACH_BYTE) == 0;
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    are_digits.then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

/// The digits of a number such as `-12.50` as one integer, and how many follow the point.
#[inline(always)]
fn number(texts: &StringViewArray, row: usize, view: u128) -> Option<(i64, u32)> {
    let (length, word) = (view as u32, (view >> 32) as u64);
    if length > 8 {
        return long_number(texts.value(row).as_bytes());
    }
    // A short value is in its view, and is read with no branch on its length.
    let is_negative = u32::from(word as u8 == b'-');
    let (length, word) = (length.checked_sub(is_negative)?, word >> (8 * is_negative));
    let others = word ^ (u64::from(b'.') * EACH_BYTE);
    let point =
        (others.wrapping_sub(EACH_BYTE) & !others & (0x80 * EACH_BYTE)).trailing_zeros() / 8;
    let (has_point, before) = (u32::from(point < length), u64::MAX.unbounded_shr(64 - 8 * point));
    let value = eight_digits(word & before | word >> 8 & !before, length - has_point)?;
    let scale = length.saturating_sub(point + 1);
    (has_point == 0 || scale > 0).then_some((if is_negative == 1 { -value } else { value }, scale))
}

fn long_number(text: &[u8]) -> Option<(i64, u32)> {
    let (digits, mut sum, mut scale) = (text.strip_prefix(b"-").unwrap_or(text), 0i64, 0);
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => sum = sum.checked_mul(10)?.checked_add((byte - b'0').into())?,
            b'.' if scale == 0 && at + 1 < digits.len() => scale = digits.len() - at - 1,
            _ => return None,
        }
    }
    Some((if digits.len() < text.len() { -sum } else { sum }, scale as u32))
}

#[inline(always)]
fn column<T: ArrowPrimitiveType>(
    texts: &StringViewArray,
    ty: Type,
    read: impl Fn(usize, u128) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let mut values = vec![T::Native::default(); texts.len()];
    for (row, (value, &view)) in values.iter_mut().zip(texts.views()).enumerate() {
        match read(row, view) {
            Some(found) => *value = found,
            None if texts.is_null(row) => {}
            None => return None,
        }
    }
    Some(Arc::new(
        PrimitiveArray::<T>::new(values.into(), texts.nulls().cloned()).with_data_type(ty.arrow()),
    ))
}

pub fn parse(texts: &StringViewArray, ty: Type) -> Option<ArrayRef> {
    let whole = |row, view| number(texts, row, view).filter(|own| own.1 == 0).map(|own| own.0);
    match (ty.base, ty.decimal()) {
        _ if ty.is_array => None,
        (Base::Int4, _) => {
            column::<Int32Type>(texts, ty, |row, view| whole(row, view)?.try_into().ok())
        }
        (Base::Int8, _) => column::<Int64Type>(texts, ty, whole),
        (Base::Date, _) => column::<Date32Type>(texts, ty, |row, _| {
            Some(parse_iso_date(texts.value(row))?.days() as i32)
        }),
        (_, Some((precision, scale))) => {
            let scale = usize::try_from(scale).ok().filter(|&own| own <= MAX_DIGITS)?;
            let factors: Vec<i64> =
                (0..=scale as u32).rev().map(|missing| 10i64.pow(missing)).collect();
            let limit = 10u128.pow(precision.into());
            column::<Decimal128Type>(texts, ty, |row, view| {
                let (digits, own_scale) = number(texts, row, view)?;
                let value = i128::from(digits) * i128::from(*factors.get(own_scale as usize)?);
                (value.unsigned_abs() < limit).then_some(value)
            })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use firesteel_catalog::Modifier;
    use proptest::prelude::*;

    use super::*;
    use crate::postgres::cast::to_numeric;
    use crate::postgres::input::parse_integer;
    use crate::postgres::numeric::Numeric;
    use crate::postgres::value::map;

    proptest! {
        #![proptest_config(crate::testing::seeded(5000))]

        #[test]
        fn a_plain_number_is_read_as_any_other(text in "-?[0-9]{0,12}(\\.[0-9]{0,4})?|[-./09:é]{0,9}") {
            let (texts, decimal) = (StringViewArray::from(vec![text.as_str()]), Type::NUMERIC.with(Modifier::Decimal(12, 3)));
            let integers = map(&texts, |own| parse_integer::<i64>(own, Type::INT8)).ok();
            prop_assert_eq!(parse(&texts, Type::INT8), integers);
            if let Some(found) = parse(&texts, decimal) {
                prop_assert_eq!(Some(found), to_numeric(&texts, decimal, Numeric::parse).ok());
            }
        }
    }
}
