//! The inner loops. They are safe, plain Rust that the compiler vectorises; each is compiled for
//! the baseline processor and for AVX2, and the first call picks one.

use multiversion::multiversion;

use crate::encoding::{Offset, Rows};
use crate::postgres::datetime::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE};

macro_rules! kernels {
    ($($(#[$attribute:meta])* $visibility:vis fn $name:ident $([$($generics:tt)*])? ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[multiversion(targets("x86_64+avx+avx2+bmi1+bmi2+fma+lzcnt+popcnt"))]
        $visibility fn $name $(<$($generics)*>)? ($($parameters)*) $(-> $result)? $body
    )*};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Both operands fit 32 bits, for which there is a vector instruction.
    MultiplyNarrow,
    Equal,
    Less,
    And,
    Or,
}

/// For each byte, the positions of its set bits.
const POSITIONS: [[u16; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (byte, bit) = (index / 8, index % 8);
        if byte >> bit & 1 == 1 {
            table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u16;
        }
        index += 1;
    }
    table
};

/// Gathers the low bits of eight bytes into one.
#[inline]
fn pack_flags(flags: &[u8; 8]) -> usize {
    (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as usize
}

#[inline]
fn zip(left: &[i64], right: &[i64], out: &mut [i64], apply: impl Fn(i64, i64) -> i64) {
    out.iter_mut()
        .zip(left.iter().zip(right))
        .for_each(|(out, (&left, &right))| *out = apply(left, right));
}

kernels! {
    /// Clears the flag of each value that is not from `low` to `low + span`, wrapping around.
    pub fn keep_range[T: Offset](values: &[T], low: T, span: T, flags: &mut [u8]) {
        flags.iter_mut().zip(values).for_each(|(flag, value)| *flag &= u8::from(value.wrapping_sub(low) <= span));
    }

    /// Writes `first` plus the position of each set flag, and gives their number. `flags` is a
    /// multiple of eight long, and `out` no shorter.
    pub fn positions(flags: &[u8], first: u16, out: &mut [u16]) -> usize {
        let mut count = 0;
        for (block, flags) in flags.as_chunks::<8>().0.iter().enumerate() {
            let (bits, start) = (pack_flags(flags), first + block as u16 * 8);
            // All eight slots are written, and those past the set bits are overwritten next.
            out[count..count + 8].copy_from_slice(&POSITIONS[bits].map(|position| start + position));
            count += bits.count_ones() as usize;
        }
        count
    }

    /// Copies the rows for which `keep` is not zero, and gives their number.
    pub fn refine(rows: Rows, keep: &[i64], out: &mut [u16]) -> usize {
        let mut count = 0;
        let mut step = |row: u16, keep: i64| {
            out[count] = row;
            count += usize::from(keep != 0);
        };
        match rows {
            Rows::Range { start, .. } => keep.iter().zip(start as u16..).for_each(|(&keep, row)| step(row, keep)),
            Rows::List(list) => keep.iter().zip(list).for_each(|(&keep, &row)| step(row, keep)),
        }
        count
    }

    pub fn load[T: Offset](offsets: &[T], min: i64, rows: Rows, out: &mut [i64]) {
        let widen = |offset: T| min.wrapping_add(offset.into() as i64);
        match rows {
            Rows::Range { start, end } => out.iter_mut().zip(&offsets[start..end]).for_each(|(out, &offset)| *out = widen(offset)),
            Rows::List(list) => out.iter_mut().zip(list).for_each(|(out, &row)| *out = widen(offsets[usize::from(row)])),
        }
    }

    pub fn load_bits(bits: &[u8], rows: Rows, out: &mut [i64]) {
        let bit = |row: usize| i64::from(bits[row / 8] >> (row % 8) & 1);
        match rows {
            Rows::Range { start, .. } => {
                let (head, rest) = out.split_at_mut((start.next_multiple_of(8) - start).min(out.len()));
                let ((bytes, tail), first) = (rest.as_chunks_mut::<8>(), start + head.len());
                for (out, &byte) in bytes.iter_mut().zip(&bits[first / 8..]) {
                    for (place, out) in out.iter_mut().enumerate() {
                        *out = (u64::from(byte) >> place & 1) as i64;
                    }
                }
                let ends = head.iter_mut().zip(start..).chain(tail.iter_mut().zip(first + bytes.len() * 8..));
                ends.for_each(|(out, row)| *out = bit(row));
            }
            Rows::List(list) => out.iter_mut().zip(list).for_each(|(out, &row)| *out = bit(row.into())),
        }
    }

    pub fn binary(operation: Binary, left: &[i64], right: &[i64], out: &mut [i64]) {
        match operation {
            Binary::Add => zip(left, right, out, i64::wrapping_add),
            Binary::Subtract => zip(left, right, out, i64::wrapping_sub),
            Binary::Multiply => zip(left, right, out, i64::wrapping_mul),
            Binary::MultiplyNarrow => zip(left, right, out, |a, b| i64::from(a as i32) * i64::from(b as i32)),
            Binary::Equal => zip(left, right, out, |a, b| i64::from(a == b)),
            Binary::Less => zip(left, right, out, |a, b| i64::from(a < b)),
            Binary::And => zip(left, right, out, |a, b| a & b),
            Binary::Or => zip(left, right, out, |a, b| a | b),
        }
    }

    /// `divisor` is above one. A dividend of 32 bits is divided by one multiplication.
    pub fn divide(values: &[i64], divisor: i64, is_narrow: bool, out: &mut [i64]) {
        let inverse = u128::from(u64::MAX / divisor as u64 + 1);
        match is_narrow {
            true => zip(values, values, out, |value, _| ((value as u64 as u128 * inverse) >> 64) as i64),
            // The compiler multiplies by the inverse of a constant.
            false if divisor == MICROS_PER_MINUTE => zip(values, values, out, |value, _| value / MICROS_PER_MINUTE),
            false if divisor == MICROS_PER_HOUR => zip(values, values, out, |value, _| value / MICROS_PER_HOUR),
            false if divisor == MICROS_PER_DAY => zip(values, values, out, |value, _| value / MICROS_PER_DAY),
            false => zip(values, values, out, |value, _| value / divisor),
        }
    }

    pub fn choose(conditions: &[i64], then: &[i64], otherwise: &[i64], out: &mut [i64]) {
        for ((out, &condition), (&then, &otherwise)) in out.iter_mut().zip(conditions).zip(then.iter().zip(otherwise)) {
            *out = if condition != 0 { then } else { otherwise };
        }
    }

    pub fn look_up(table: &[i64], first: i64, keys: &[i64], out: &mut [i64]) {
        out.iter_mut().zip(keys).for_each(|(out, key)| *out = table[key.wrapping_sub(first) as usize]);
    }

    pub fn bounds(values: &[i64]) -> (i64, i64) {
        // With a closure, the loop would be compiled apart, and for the baseline.
        let (mut lows, mut highs) = ([i64::MAX; 16], [i64::MIN; 16]);
        let (blocks, rest) = values.as_chunks::<16>();
        for block in blocks {
            for lane in 0..16 {
                (lows[lane], highs[lane]) = (lows[lane].min(block[lane]), highs[lane].max(block[lane]));
            }
        }
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        for lane in 0..16 {
            (low, high) = (low.min(lows[lane]), high.max(highs[lane]));
        }
        for &value in rest {
            (low, high) = (low.min(value), high.max(value));
        }
        (low, high)
    }

    pub fn sum(values: &[i64]) -> i64 {
        values.iter().fold(0, |sum, &value| sum.wrapping_add(value))
    }

    /// Whether every value is finite, and so far from overflow that no table could sum to it.
    pub fn are_modest(values: &[f64]) -> bool {
        values.iter().fold(true, |all, value| all & (value.abs() < 1e280))
    }

    pub fn sum_floats(values: &[f64]) -> f64 {
        let (blocks, rest) = values.as_chunks::<16>();
        let lanes = blocks.iter().fold([-0.0; 16], |sums, block| std::array::from_fn(|lane| sums[lane] + block[lane]));
        lanes.iter().chain(rest).sum()
    }

    /// Adds each key's position in its range, times `stride`, to the row's slot.
    pub fn add_slots(keys: &[i64], low: i64, stride: u32, slots: &mut [u32]) {
        slots.iter_mut().zip(keys).for_each(|(slot, key)| *slot += key.wrapping_sub(low) as u32 * stride);
    }

    /// Adds `N` columns to their groups' totals, which lie side by side.
    pub fn add_rows[const N: usize](groups: &[u32], columns: [&[i64]; N], totals: &mut [i64]) {
        let (totals, columns) = (totals.as_chunks_mut::<N>().0, columns.map(|column| &column[..groups.len()]));
        for (row, &group) in groups.iter().enumerate() {
            let totals = &mut totals[group as usize];
            for column in 0..N {
                totals[column] = totals[column].wrapping_add(columns[column][row]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn positions_are_those_of_the_set_flags(blocks in prop::collection::vec(any::<[bool; 8]>(), 0..40)) {
            let flags: Vec<u8> = blocks.concat().into_iter().map(u8::from).collect();
            let mut out = vec![0; flags.len()];
            let count = positions(&flags, 100, &mut out);
            let expected: Vec<u16> = (100..).zip(&flags).filter(|(_, flag)| **flag == 1).map(|(at, _)| at).collect();
            prop_assert_eq!(&out[..count], expected);
        }

        #[test]
        fn narrow_division_is_exact(value in any::<u32>(), divisor in prop_oneof![2..100i64, 2..=i64::from(u32::MAX)]) {
            let mut out = [0; 2];
            divide(&[value.into(), u32::MAX.into()], divisor, true, &mut out);
            prop_assert_eq!(out, [i64::from(value) / divisor, i64::from(u32::MAX) / divisor]);
        }
    }
}
