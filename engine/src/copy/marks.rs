//! Where some bytes are in a block.

/// A bit for each byte that may end a value or make it need more work. Values are too short for
/// a search from each to pay.
pub struct Marks(Vec<u64>);

impl Marks {
    pub fn new<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> Self {
        // Multiplying by this gathers the lowest bits of eight bytes in the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let word = |chunk: &[u8; 64]| {
            let flags =
                chunk.map(|byte| wanted.iter().fold(0, |any, &own| any | u8::from(byte == own)));
            let eights = flags.as_chunks().0.iter().rev();
            eights.fold(0, |bits, own| {
                bits << 8 | u64::from_le_bytes(*own).wrapping_mul(GATHER) >> 56
            })
        };
        let ((chunks, rest), mut last) = (bytes.as_chunks(), [0; 64]);
        last[..rest.len()].copy_from_slice(rest);
        Self(chunks.iter().chain([&last]).map(word).collect())
    }

    pub fn add(&mut self, at: usize) {
        self.0[at / 64] |= 1 << (at % 64);
    }

    /// The first mark from `at` on. There must be one.
    #[inline]
    pub fn next(&self, mut at: usize) -> usize {
        loop {
            match self.0[at / 64] >> (at % 64) {
                0 => at = (at | 63) + 1,
                bits => return at + bits.trailing_zeros() as usize,
            }
        }
    }
}
