//! Small random changes to valid input.

use rand::prelude::*;

#[rustfmt::skip]
const EXTREMES: &[&str] = &[
    "0", "-1", "99", "32768", "2147483647", "-2147483648", "4294967296", "9223372036854775807",
    "-9223372036854775808", "99999999999999999999999999999999999999", "1e308", "1e-400", ".5",
    "NULL", "NaN", "infinity", "''", "'", "\"", "\\", "(", ")", "[", "]", "{", "}", ",", ";", ":",
    "%", "$", "*", "-", " ", "\t", "\n", "\r", "ž", "İ", "日", "🔥", "\u{301}", "\u{feff}",
];

/// Removes, repeats and replaces parts of `seed`, with parts of `other` or of `extremes`.
fn edit<T: Clone>(
    rng: &mut StdRng,
    mut seed: Vec<T>,
    other: &[T],
    extreme: impl Fn(&mut StdRng) -> Vec<T>,
) -> Vec<T> {
    let span = |rng: &mut StdRng, length: usize| {
        let (start, most) = (rng.random_range(0..=length), *[1, 1, 1, 3, 12].choose(rng).unwrap());
        start..length.min(start + rng.random_range(1..=most))
    };
    for _ in 0..*[1, 1, 1, 2, 2, 5].choose(rng).unwrap() {
        let (place, borrowed) = (span(rng, seed.len()), other[span(rng, other.len())].to_vec());
        let (place, new) = match rng.random_range(0..16) {
            0..3 => (place, Vec::new()),
            3..6 => (place, borrowed),
            6..8 => (place.start..place.start, borrowed),
            8..12 => (place, extreme(rng)),
            12 => (place.start..place.start, extreme(rng)),
            13 => (
                place.clone(),
                vec![seed[place].to_vec(); *[2, 3, 40].choose(rng).unwrap()].concat(),
            ),
            14 => (place, seed[span(rng, seed.len())].to_vec()),
            _ => (place.start..seed.len(), Vec::new()),
        };
        seed.splice(place, new);
    }
    seed
}

pub fn bytes(rng: &mut StdRng, seed: &[u8], other: &[u8]) -> Vec<u8> {
    edit(rng, seed.to_vec(), other, |rng| match rng.random_range(0..3) {
        0 => EXTREMES.choose(rng).unwrap().as_bytes().to_vec(),
        _ => vec![*[0, 0x7f, 0x80, 0xff, rng.random()].choose(rng).unwrap()],
    })
}

/// Keeps the length, so that most of a binary format still lines up.
pub fn overwritten(rng: &mut StdRng, seed: &[u8]) -> Vec<u8> {
    let (mut bytes, start) = (seed.to_vec(), rng.random_range(0..=seed.len()));
    let (length, first) =
        (*[1, 1, 2, 4, 8].choose(rng).unwrap(), [0, 0x7f, 0x80, 0xff, rng.random()]);
    let (first, rest) = (*first.choose(rng).unwrap(), *[0, 0xff].choose(rng).unwrap());
    for (at, byte) in bytes[start..].iter_mut().take(length).enumerate() {
        *byte = if at == 0 { first } else { rest };
    }
    bytes
}

/// Changes whole words and numbers, or now and then single characters.
pub fn text(rng: &mut StdRng, seed: &str, other: &str) -> String {
    let by_words = rng.random_bool(0.8);
    let split = |text: &str| -> Vec<String> {
        let chars: Vec<char> = text.chars().collect();
        let is_word = |own: &char| by_words && (own.is_alphanumeric() || *own == '_');
        let parts =
            chars.chunk_by(|one, next| is_word(one) && is_word(next) || by_words && *next == ' ');
        parts.map(String::from_iter).collect()
    };
    let extreme = |rng: &mut StdRng| {
        vec![EXTREMES.choose(rng).unwrap().to_string() + ["", " "].choose(rng).unwrap()]
    };
    edit(rng, split(seed), &split(other), extreme).concat()
}

/// One of `seeds`, changed with the help of another.
pub fn one_of(rng: &mut StdRng, seeds: &[impl AsRef<str>]) -> String {
    let [seed, other] = [(); 2].map(|()| seeds.choose(rng).unwrap().as_ref());
    text(rng, seed, other)
}
