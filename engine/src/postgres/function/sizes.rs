//! Counts of bytes to and from text such as `118 MB`.

use firesteel_catalog::{Result, Type, error};

use super::{Registry, scalar};
use crate::postgres::cast::out_of_range;
use crate::postgres::numeric::Numeric;

const UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

pub fn register(r: &mut Registry) {
    scalar!(r, "pg_size_pretty", |bytes: Numeric| -> String { pretty(bytes)? });
    scalar!(r, "pg_size_bytes", |text: &str| -> i64 { parse(text)? });
}

fn unit_size(unit: usize) -> Numeric {
    Numeric::new(1 << (10 * unit), 0)
}

/// Uses the smallest unit of which there are fewer than ten times 1024.
fn pretty(bytes: Numeric) -> Result<String> {
    let (mut count, mut unit) = (bytes, 0);
    while count.abs() >= Numeric::new(10 * 1024, 0) && unit + 1 < UNITS.len() {
        unit += 1;
        count = bytes.divided_by(unit_size(unit))?.round(0);
    }
    Ok(format!("{count} {}", UNITS[unit]))
}

fn parse(text: &str) -> Result<i64> {
    let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid size: \"{text}\"");
    let trimmed = text.trim_ascii();
    let number = trimmed.trim_end_matches(char::is_alphabetic);
    let unit = match &trimmed[number.len()..] {
        "" | "B" | "b" => 0,
        name => {
            UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(name)).ok_or_else(invalid)?
        }
    };
    let bytes = Numeric::parse(number).map_err(|_| invalid())?.times(unit_size(unit))?.round(0);
    bytes
        .rescaled(0)
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| out_of_range(Type::INT8))
}
