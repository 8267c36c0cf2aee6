//! Finds bytes many at a time. Values are too short for a call to search from each to pay.

use wide::u8x32;

/// The 32 bytes from some place on, and zeros past the end. Each answer has a bit for each.
#[derive(Clone, Copy)]
pub struct Window(u8x32);

impl Window {
    pub const BYTES: usize = 32;

    #[inline(always)]
    pub fn at(bytes: &[u8], at: usize) -> Self {
        match bytes.get(at..at + Self::BYTES).and_then(<[u8]>::first_chunk) {
            Some(whole) => Self(u8x32::from_array(*whole)),
            None => Self(u8x32::from_array(Self::padded(bytes, at))),
        }
    }

    #[cold]
    fn padded(bytes: &[u8], at: usize) -> [u8; Self::BYTES] {
        let (rest, mut padded) = (bytes.get(at..).unwrap_or_default(), [0; Self::BYTES]);
        padded[..rest.len()].copy_from_slice(rest);
        padded
    }

    #[inline(always)]
    pub fn any_of<const N: usize>(self, wanted: [u8; N]) -> u32 {
        let equal = |any, own| any | self.0.simd_eq(u8x32::splat(own));
        wanted.into_iter().fold(u8x32::splat(0), equal).to_bitmask()
    }

    #[inline(always)]
    pub fn digits(self) -> u32 {
        let values = self.0 - u8x32::splat(b'0');
        values.min(u8x32::splat(9)).simd_eq(values).to_bitmask()
    }

    #[inline(always)]
    pub fn same_as(self, other: Self) -> u32 {
        self.0.simd_eq(other.0).to_bitmask()
    }

    /// The first of `wanted` from `at` on. None of them may be zero.
    #[inline(always)]
    pub fn find<const N: usize>(bytes: &[u8], mut at: usize, wanted: [u8; N]) -> Option<usize> {
        while at < bytes.len() {
            match Self::at(bytes, at).any_of(wanted) {
                0 => at += Self::BYTES,
                bits => return Some(at + bits.trailing_zeros() as usize),
            }
        }
        None
    }
}

/// A bit for each byte of a block that may end a value or make it need more work.
pub struct Marks(Vec<u64>);

/// The marks that are yet to be taken, in one word of them.
#[derive(Clone, Copy)]
pub struct Cursor {
    word: usize,
    bits: u64,
}

impl Marks {
    pub fn new<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> Self {
        let half = |at| u64::from(Window::at(bytes, at).any_of(wanted));
        Self(
            (0..=bytes.len() / 64)
                .map(|word| half(64 * word) | half(64 * word + 32) << 32)
                .collect(),
        )
    }

    pub fn add(&mut self, at: usize) {
        self.0[at / 64] |= 1 << (at % 64);
    }

    #[inline(always)]
    pub fn cursor(&self, at: usize) -> Cursor {
        Cursor { word: at / 64, bits: self.0[at / 64] & u64::MAX << (at % 64) }
    }

    /// The cursor's next mark. There must be one.
    #[inline(always)]
    pub fn take(&self, cursor: &mut Cursor) -> usize {
        while cursor.bits == 0 {
            cursor.word += 1;
            cursor.bits = self.0[cursor.word];
        }
        let at = 64 * cursor.word + cursor.bits.trailing_zeros() as usize;
        cursor.bits &= cursor.bits - 1;
        at
    }

    /// The first mark from `at` on.
    #[inline]
    pub fn next(&self, at: usize) -> usize {
        self.take(&mut self.cursor(at))
    }
}
