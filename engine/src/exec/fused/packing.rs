//! Several integer keys side by side in 64 bits.

use super::groups::Keys;

/// Only a key's low bits are kept. They tell its values apart while those span fewer, so a packing
/// outlasts most moves of the bounds.
pub struct Packing {
    /// Of all the values so far.
    bounds: Vec<(i64, i64)>,
    bits: Vec<u32>,
}

fn bits_for(&(low, high): &(i64, i64)) -> u32 {
    u64::BITS - high.abs_diff(low).leading_zeros()
}

impl Packing {
    /// Spare bits are dealt out evenly.
    pub fn new(bounds: Vec<(i64, i64)>) -> Option<Self> {
        let spare = u64::BITS.checked_sub(bounds.iter().map(bits_for).sum())?;
        let count = bounds.len() as u32;
        let bits = |(own, at)| bits_for(own) + spare / count + u32::from(at < spare % count);
        Some(Self { bits: bounds.iter().zip(0..).map(bits).collect(), bounds })
    }

    /// Widens its bounds to cover `keys`. If they then do not fit, gives them.
    pub fn outgrown_by(&mut self, keys: &[Keys]) -> Option<Vec<(i64, i64)>> {
        for (bounds, keys) in self.bounds.iter_mut().zip(keys) {
            *bounds = (bounds.0.min(keys.low), bounds.1.max(keys.high));
        }
        let fits = self.bounds.iter().zip(&self.bits).all(|(own, &bits)| bits_for(own) <= bits);
        (!fits).then(|| self.bounds.clone())
    }

    /// `codes` are zeros.
    pub fn pack(&self, keys: &[Keys], codes: &mut [i64]) {
        let mut shift = 0;
        for (keys, &bits) in keys.iter().zip(&self.bits).filter(|(_, bits)| **bits > 0) {
            let mask = (u64::MAX >> (u64::BITS - bits)) as i64;
            codes
                .iter_mut()
                .zip(keys.values)
                .for_each(|(code, key)| *code |= (key & mask) << shift);
            shift += bits;
        }
    }
}
