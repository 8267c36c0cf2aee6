//! Roman numerals and ordinals.

/// The numeral for a number from 1 to 3999.
pub fn roman(mut number: i64) -> Option<String> {
    const SYMBOLS: [(i64, &str); 13] = [
        (1000, "M"),
        (900, "CM"),
        (500, "D"),
        (400, "CD"),
        (100, "C"),
        (90, "XC"),
        (50, "L"),
        (40, "XL"),
        (10, "X"),
        (9, "IX"),
        (5, "V"),
        (4, "IV"),
        (1, "I"),
    ];
    if !(1..4000).contains(&number) {
        return None;
    }
    let mut numeral = String::new();
    for (value, symbol) in SYMBOLS {
        numeral.extend((0..number / value).map(|_| symbol));
        number %= value;
    }
    Some(numeral)
}

/// The English suffix for the number that `digits` ends with.
pub fn ordinal_suffix(digits: &str) -> &'static str {
    match digits.as_bytes() {
        [.., b'1', _] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}
