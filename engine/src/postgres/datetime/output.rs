//! Writing dates, times and intervals in the ISO DateStyle and the `postgres` IntervalStyle.

use super::{Civil, Date, Interval, MICROS_PER_SECOND, Time, Timestamp, TimestampTz, Zone};

/// Writes a number that is not negative, with zeros in front up to `width`.
pub fn write_padded(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

fn write_two_digits(separator: u8, value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(&[separator, b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
}

/// Writes the day, then `rest`, then the era if it is BC.
fn write_day(civil: Civil, out: &mut Vec<u8>, rest: impl FnOnce(&mut Vec<u8>)) {
    let (year, before_christ) = civil.era_year();
    write_padded(year, 4, out);
    write_two_digits(b'-', civil.month, out);
    write_two_digits(b'-', civil.day, out);
    rest(out);
    if before_christ {
        out.extend_from_slice(b" BC");
    }
}

fn write_infinity(is_positive: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if is_positive { b"infinity" } else { b"-infinity" });
}

pub fn write_date(date: Date, out: &mut Vec<u8>) {
    if date.is_finite() {
        write_day(date.civil(), out, |_| {})
    } else {
        write_infinity(date.0 > 0, out)
    }
}

pub fn write_time(time: Time, out: &mut Vec<u8>) {
    let (hours, minutes, micros) = Time(time.0.saturating_abs()).parts();
    write_padded(hours, 2, out);
    write_two_digits(b':', minutes, out);
    write_two_digits(b':', micros / MICROS_PER_SECOND, out);
    if micros % MICROS_PER_SECOND != 0 {
        out.push(b'.');
        write_padded(micros % MICROS_PER_SECOND, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub fn write_offset(seconds_east: i32, always_minutes: bool, out: &mut Vec<u8>) {
    let seconds = i64::from(seconds_east.abs());
    write_two_digits(if seconds_east < 0 { b'-' } else { b'+' }, seconds / 3600, out);
    if seconds % 3600 != 0 || always_minutes {
        write_two_digits(b':', seconds / 60 % 60, out);
    }
    if seconds % 60 != 0 {
        write_two_digits(b':', seconds % 60, out);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Sql,
    /// With a `T` and a full offset, as JSON has it.
    Iso8601,
}

fn write_local(local: Timestamp, offset: Option<i32>, style: Style, out: &mut Vec<u8>) {
    if !local.is_finite() {
        return write_infinity(local.0 > 0, out);
    }
    write_day(local.date().civil(), out, |out| {
        out.push(if style == Style::Sql { b' ' } else { b'T' });
        write_time(local.time(), out);
        if let Some(offset) = offset {
            write_offset(offset, style == Style::Iso8601, out);
        }
    });
}

pub fn write_timestamp(timestamp: Timestamp, style: Style, out: &mut Vec<u8>) {
    write_local(timestamp, None, style, out);
}

pub fn write_timestamptz(instant: TimestampTz, zone: &Zone, style: Style, out: &mut Vec<u8>) {
    let offset = if instant.utc().is_finite() { zone.offset(instant) } else { 0 };
    let local = instant.0.saturating_add(i64::from(offset) * MICROS_PER_SECOND);
    write_local(Timestamp(local), Some(offset), style, out);
}

pub fn write_interval(interval: Interval, out: &mut Vec<u8>) {
    let start = out.len();
    let mut follows_negative = false;
    let mut begin_field = |value: i64, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b' ');
        }
        if value < 0 || follows_negative {
            out.push(if value < 0 { b'-' } else { b'+' });
        }
        follows_negative = value < 0;
    };
    let fields =
        [(interval.months / 12, " year"), (interval.months % 12, " mon"), (interval.days, " day")];
    for (value, unit) in fields.into_iter().filter(|&(value, _)| value != 0) {
        begin_field(value.into(), out);
        write_padded(value.into(), 1, out);
        out.extend_from_slice(unit.as_bytes());
        if value != 1 {
            out.push(b's');
        }
    }
    if interval.micros != 0 || out.len() == start {
        begin_field(interval.micros, out);
        write_time(Time(interval.micros), out);
    }
}
