//! Integers as offsets from their minimum, in the narrowest width that holds them.

use super::Rows;

pub trait Offset: Copy + Ord + Into<u64> {
    /// The low bits of `value`.
    fn truncate(value: u64) -> Self;
    fn wrapping_sub(self, other: Self) -> Self;
}

macro_rules! offsets {
    ($($width:ty),*) => {$(
        impl Offset for $width {
            #[inline]
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[inline]
            fn wrapping_sub(self, other: Self) -> Self {
                <$width>::wrapping_sub(self, other)
            }
        }
    )*};
}

offsets!(u8, u16, u32, u64);

pub enum Offsets {
    U8(Box<[u8]>),
    U16(Box<[u16]>),
    U32(Box<[u32]>),
    U64(Box<[u64]>),
}

/// Evaluates `$body` with `$offsets` as the slice of whichever width `$packed` has.
macro_rules! with_offsets {
    ($packed:expr, |$offsets:ident| $body:expr) => {
        match &$packed.offsets {
            $crate::encoding::Offsets::U8($offsets) => $body,
            $crate::encoding::Offsets::U16($offsets) => $body,
            $crate::encoding::Offsets::U32($offsets) => $body,
            $crate::encoding::Offsets::U64($offsets) => $body,
        }
    };
}
pub(crate) use with_offsets;

/// Every slot is within the bounds, those of NULLs too, so a kernel need not look at validity
/// to be safe.
pub struct Packed {
    pub min: i64,
    pub max: i64,
    pub offsets: Offsets,
    pub is_sorted: bool,
}

impl Packed {
    pub fn new(values: &[i64]) -> Self {
        fn pack<T: Offset>(values: &[i64], min: i64) -> Box<[T]> {
            values.iter().map(|value| T::truncate(value.wrapping_sub(min) as u64)).collect()
        }
        let (min, max) = if values.is_empty() { (0, 0) } else { crate::exec::bounds(values) };
        let offsets = match max.abs_diff(min).checked_ilog2().unwrap_or(0) {
            0..8 => Offsets::U8(pack(values, min)),
            8..16 => Offsets::U16(pack(values, min)),
            16..32 => Offsets::U32(pack(values, min)),
            _ => Offsets::U64(pack(values, min)),
        };
        Self { min, max, offsets, is_sorted: values.is_sorted() }
    }

    /// No code is greater than `last`.
    pub fn of_codes(codes: &[u32], last: u16) -> Self {
        let offsets = match u8::try_from(last) {
            Ok(_) => Offsets::U8(codes.iter().map(|&code| code as u8).collect()),
            Err(_) => Offsets::U16(codes.iter().map(|&code| code as u16).collect()),
        };
        Self { min: 0, max: last.into(), offsets, is_sorted: false }
    }

    /// The values at `places`, with the same bounds.
    pub fn gather(&self, places: &[u32]) -> Self {
        fn pick<T: Offset>(offsets: &[T], places: &[u32]) -> Box<[T]> {
            places.iter().map(|&place| offsets[place as usize]).collect()
        }
        let offsets = match &self.offsets {
            Offsets::U8(own) => Offsets::U8(pick(own, places)),
            Offsets::U16(own) => Offsets::U16(pick(own, places)),
            Offsets::U32(own) => Offsets::U32(pick(own, places)),
            Offsets::U64(own) => Offsets::U64(pick(own, places)),
        };
        Self { offsets, is_sorted: false, ..*self }
    }

    pub fn bytes(&self) -> usize {
        with_offsets!(self, |offsets| size_of_val(&**offsets))
    }

    /// Converts the selected values.
    #[inline]
    pub fn map<U>(&self, rows: Rows, convert: impl Fn(i64) -> U) -> Vec<U> {
        let min = self.min;
        with_offsets!(self, |offsets| rows
            .map(offsets, |offset| convert(min.wrapping_add(Into::<u64>::into(offset) as i64))))
    }
}
