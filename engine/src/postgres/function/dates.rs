//! Arithmetic on dates, times and intervals, their constructors, and the clock.

use firesteel_catalog::{Error, Result, bail, error};

use super::math::{check_series_length, zero_step};
use super::{Compiled, Registry, scalar};
use crate::postgres::context::Context;
use crate::postgres::datetime::{
    Civil, Date, Interval, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, Time, Timestamp,
    TimestampTz, Zone, days_in_month, out_of_range,
};
use crate::postgres::value::List;

pub type Zones<'a> = Compiled<'a, Zone>;

impl Zones<'_> {
    pub fn named(&mut self, name: &str) -> Result<&Zone> {
        self.get(&[name], || Zone::parse(name))
    }
}

pub fn register(r: &mut Registry) {
    register_operators(r);
    register_constructors(r);
    register_clock_and_zones(r);
    register_spans(r);
}

fn days_between(later: Date, earlier: Date) -> Result<i32> {
    if !later.is_finite() || !earlier.is_finite() {
        bail!(DATETIME_OVERFLOW, "cannot subtract infinite dates");
    }
    later.0.checked_sub(earlier.0).ok_or_else(|| out_of_range("date"))
}

fn register_operators(r: &mut Registry) {
    macro_rules! commutative {
        ($name:literal, $($zone:ident as $setup:ty,)? |$a:ident: $a_ty:ty, $b:ident: $b_ty:ty| -> $result:ty $body:block) => {
            scalar!(r, $name, $($zone as $setup,)? |$a: $a_ty, $b: $b_ty| -> $result $body);
            scalar!(r, $name, $($zone as $setup,)? |$b: $b_ty, $a: $a_ty| -> $result $body);
        };
    }
    commutative!("+", |date: Date, days: i32| -> Date { date.plus_days(days.into())? });
    commutative!("+", |date: Date, span: Interval| -> Timestamp { date.midnight()?.plus(span)? });
    commutative!("+", |date: Date, time: Time| -> Timestamp {
        date.midnight()?.plus_micros(time.0)?
    });
    commutative!("+", |at: Timestamp, span: Interval| -> Timestamp { at.plus(span)? });
    commutative!("+", zone as Zone, |at: TimestampTz, span: Interval| -> TimestampTz {
        at.plus(span, &zone)?
    });
    commutative!("+", |time: Time, span: Interval| -> Time {
        Time((time.0 + span.micros).rem_euclid(MICROS_PER_DAY))
    });
    commutative!("*", |span: Interval, factor: f64| -> Interval { span.times(factor)? });
    scalar!(r, "+", |a: Interval, b: Interval| -> Interval { a.plus(b)? });
    scalar!(r, "/", |span: Interval, divisor: f64| -> Interval { span.divided_by(divisor)? });
    scalar!(r, "-", |span: Interval| -> Interval { span.negate()? });
    scalar!(r, "-", |a: Interval, b: Interval| -> Interval { a.plus(b.negate()?)? });
    scalar!(r, "-", |date: Date, days: i32| -> Date { date.plus_days(-i64::from(days))? });
    scalar!(r, "-", |date: Date, span: Interval| -> Timestamp {
        date.midnight()?.plus(span.negate()?)?
    });
    scalar!(r, "-", |at: Timestamp, span: Interval| -> Timestamp { at.plus(span.negate()?)? });
    scalar!(r, "-", zone as Zone, |at: TimestampTz, span: Interval| -> TimestampTz {
        at.plus(span.negate()?, &zone)?
    });
    scalar!(r, "-", |time: Time, span: Interval| -> Time {
        Time((time.0 - span.micros).rem_euclid(MICROS_PER_DAY))
    });
    scalar!(r, "-", |a: Time, b: Time| -> Interval { Interval::new(0, 0, a.0 - b.0)? });
    scalar!(r, "-", |a: Timestamp, b: Timestamp| -> Interval { a.since(b)? });
    scalar!(r, "-", |a: TimestampTz, b: TimestampTz| -> Interval { a.utc().since(b.utc())? });
    for name in ["-", "datediff"] {
        scalar!(r, name, |later: Date, earlier: Date| -> i32 { days_between(later, earlier)? });
    }
    scalar!(r, "datediff", zone as Zone, |later: TimestampTz, earlier: TimestampTz| -> i32 {
        days_between(zone.local(later)?.date(), zone.local(earlier)?.date())?
    });
    scalar!(r, "date_add", |date: Date, days: i32| -> Date { date.plus_days(days.into())? });
    scalar!(r, "date_sub", |date: Date, days: i32| -> Date { date.plus_days(-i64::from(days))? });
    macro_rules! shifting {
        ($name:literal, $direct:expr) => {
            scalar!(r, $name, zone as Zone, |at: TimestampTz, span: Interval| -> TimestampTz {
                at.plus($direct(span)?, &zone)?
            });
            scalar!(r, $name, zones as Zones, |at: TimestampTz,
                                               span: Interval,
                                               zone: &str|
             -> TimestampTz {
                at.plus($direct(span)?, zones.named(zone)?)?
            });
        };
    }
    shifting!("date_add", Ok::<_, Error>);
    shifting!("date_subtract", Interval::negate);
    scalar!(r, "add_months", |date: Date, months: i32| -> Date {
        date.midnight()?.plus(Interval::new(months.into(), 0, 0)?)?.date()
    });
}

fn make_date(year: i32, month: i32, day: i32) -> Result<Date> {
    let civil = Civil::new(i64::from(year) + i64::from(year < 0), month.into(), day.into());
    if year == 0 || !civil.is_valid() {
        bail!(DATETIME_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}");
    }
    Date::from_days(civil.days())
}

fn seconds_to_micros(seconds: f64) -> Option<i64> {
    let micros = (seconds * 1e6).round_ties_even();
    (micros.abs() < i64::MAX as f64).then_some(micros as i64)
}

fn make_time(hour: i32, minute: i32, seconds: f64) -> Result<Time> {
    let is_valid =
        (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&seconds);
    let start = i64::from(hour) * MICROS_PER_HOUR + i64::from(minute) * MICROS_PER_MINUTE;
    let micros = seconds_to_micros(seconds).filter(|_| is_valid).map(|micros| start + micros);
    let invalid = || {
        error!(DATETIME_OVERFLOW, "time field value out of range: {hour}:{minute:02}:{seconds:02}")
    };
    micros.filter(|&micros| micros <= MICROS_PER_DAY).map(Time).ok_or_else(invalid)
}

fn make_timestamp([year, month, day, hour, minute]: [i32; 5], seconds: f64) -> Result<Timestamp> {
    make_date(year, month, day)?.midnight()?.plus_micros(make_time(hour, minute, seconds)?.0)
}

fn register_constructors(r: &mut Registry) {
    scalar!(r, "make_date", |year: i32, month: i32, day: i32| -> Date {
        make_date(year, month, day)?
    });
    scalar!(r, "make_time", |hour: i32, minute: i32, seconds: f64| -> Time {
        make_time(hour, minute, seconds)?
    });
    scalar!(r, "make_timestamp", |y: i32, mo: i32, d: i32, h: i32, mi: i32, s: f64| -> Timestamp {
        make_timestamp([y, mo, d, h, mi], s)?
    });
    scalar!(r, "make_timestamptz", zone as Zone, |y: i32,
                                                  mo: i32,
                                                  d: i32,
                                                  h: i32,
                                                  mi: i32,
                                                  s: f64|
     -> TimestampTz {
        zone.instant(make_timestamp([y, mo, d, h, mi], s)?)?
    });
    scalar!(r, "make_timestamptz", zones as Zones, |y: i32,
                                                    mo: i32,
                                                    d: i32,
                                                    h: i32,
                                                    mi: i32,
                                                    s: f64,
                                                    zone: &str|
     -> TimestampTz {
        zones.named(zone)?.instant(make_timestamp([y, mo, d, h, mi], s)?)?
    });
    scalar!(r, "make_interval", |years: i32,
                                 months: i32,
                                 weeks: i32,
                                 days: i32,
                                 hours: i32,
                                 mins: i32,
                                 secs: f64|
     -> Interval {
        let clock = i64::from(hours) * MICROS_PER_HOUR + i64::from(mins) * MICROS_PER_MINUTE;
        let micros =
            seconds_to_micros(secs).ok_or_else(|| out_of_range("interval"))?.saturating_add(clock);
        Interval::new(
            i64::from(years) * 12 + i64::from(months),
            i64::from(weeks) * 7 + i64::from(days),
            micros,
        )?
    })
    .named_parameters = &[
        ("years", "0"),
        ("months", "0"),
        ("weeks", "0"),
        ("days", "0"),
        ("hours", "0"),
        ("mins", "0"),
        ("secs", "0"),
    ];
    scalar!(r, "to_timestamp", |seconds: f64| -> TimestampTz {
        match seconds.is_infinite() {
            true => TimestampTz(if seconds > 0.0 { i64::MAX } else { i64::MIN }),
            false => TimestampTz(Timestamp::from_micros(seconds_to_micros(seconds))?.0),
        }
    });
}

fn fixed_zone(offset: Interval) -> Result<Zone> {
    let seconds = i32::try_from(offset.micros / 1_000_000)
        .ok()
        .filter(|_| offset.months == 0 && offset.days == 0);
    let invalid = || {
        error!(
            INVALID_PARAMETER_VALUE,
            "an interval time zone must be hours and minutes within a day"
        )
    };
    seconds.and_then(|seconds| Zone::fixed("", seconds)).ok_or_else(invalid)
}

/// Rounds a reading of the clock to this many digits of a second.
fn rounded(micros: i64, digits: i32) -> i64 {
    let step = 10i64.pow(6 - digits.clamp(0, 6) as u32);
    (micros + step / 2) / step * step
}

fn register_clock_and_zones(r: &mut Registry) {
    fn local_now(context: &Context) -> Result<Timestamp> {
        context.zone().local(context.transaction_start())
    }
    for name in ["now", "current_timestamp"] {
        scalar!(r, name, context as &Context, || -> TimestampTz { context.transaction_start() });
    }
    scalar!(r, "statement_timestamp", context as &Context, || -> TimestampTz {
        context.statement_start()
    });
    scalar!(r, "clock_timestamp", || -> TimestampTz { TimestampTz::now() }).volatile();
    scalar!(r, "localtimestamp", context as &Context, || -> Timestamp { local_now(context)? });
    scalar!(r, "current_date", context as &Context, || -> Date { local_now(context)?.date() });
    scalar!(r, "localtime", context as &Context, || -> Time { local_now(context)?.time() });
    scalar!(r, "current_timestamp", context as &Context, |digits: i32| -> TimestampTz {
        TimestampTz(rounded(context.transaction_start().0, digits))
    });
    scalar!(r, "localtimestamp", context as &Context, |digits: i32| -> Timestamp {
        Timestamp(rounded(local_now(context)?.0, digits))
    });
    scalar!(r, "localtime", context as &Context, |digits: i32| -> Time {
        Time(rounded(local_now(context)?.time().0, digits))
    });
    scalar!(r, "age", context as &Context, |at: Timestamp| -> Interval {
        age(local_now(context)?.date().midnight()?, at)?
    });
    scalar!(r, "age", context as &Context, |at: TimestampTz| -> Interval {
        age(local_now(context)?.date().midnight()?, context.zone().local(at)?)?
    });
    scalar!(r, "timezone", zones as Zones, |zone: &str, at: TimestampTz| -> Timestamp {
        zones.named(zone)?.local(at)?
    });
    scalar!(r, "timezone", zones as Zones, |zone: &str, at: Timestamp| -> TimestampTz {
        zones.named(zone)?.instant(at)?
    });
    scalar!(r, "timezone", |offset: Interval, at: TimestampTz| -> Timestamp {
        fixed_zone(offset)?.local(at)?
    });
    scalar!(r, "timezone", |offset: Interval, at: Timestamp| -> TimestampTz {
        fixed_zone(offset)?.instant(at)?
    });
}

/// The difference field by field, borrowing days from the month of the earlier time.
fn age(end: Timestamp, start: Timestamp) -> Result<Interval> {
    if !end.is_finite() || !start.is_finite() {
        return Err(out_of_range("timestamp"));
    }
    if end < start {
        return age(start, end)?.negate();
    }
    let (to, from) = (end.date().civil(), start.date().civil());
    let micros = end.time().0 - start.time().0;
    let days = to.day - from.day - i64::from(micros < 0);
    let months = (to.year - from.year) * 12 + to.month - from.month - i64::from(days < 0);
    let days = if days < 0 { days + days_in_month(from.year, from.month) } else { days };
    Interval::new(months, days, micros.rem_euclid(MICROS_PER_DAY))
}

fn bin(stride: Interval, at: Timestamp, origin: Timestamp) -> Result<Timestamp> {
    if !at.is_finite() {
        return Ok(at);
    }
    if stride.months != 0 {
        return Err(Error::unsupported("binning into intervals that contain months or years"));
    }
    if stride.span() <= 0 || !origin.is_finite() {
        bail!(DATETIME_OVERFLOW, "the stride must be greater than zero, and the origin finite");
    }
    let past = (i128::from(at.0) - i128::from(origin.0)).rem_euclid(stride.span());
    Timestamp::from_micros((i128::from(at.0) - past).try_into().ok())
}

fn series<T: Ord + Copy>(
    from: T,
    to: T,
    step: Interval,
    advance: impl Fn(T) -> Result<T>,
) -> Result<List<T>> {
    if step.span() == 0 {
        return Err(zero_step());
    }
    let (mut values, mut next) = (Vec::new(), from);
    while if step.span() > 0 { next <= to } else { next >= to } {
        values.push(Some(next));
        check_series_length(values.len() as u128)?;
        next = advance(next)?;
    }
    Ok(values)
}

fn register_spans(r: &mut Registry) {
    scalar!(r, "age", |end: Timestamp, start: Timestamp| -> Interval { age(end, start)? });
    scalar!(r, "age", zone as Zone, |end: TimestampTz, start: TimestampTz| -> Interval {
        age(zone.local(end)?, zone.local(start)?)?
    });
    scalar!(r, "justify_hours", |span: Interval| -> Interval { span.justify_hours()? });
    scalar!(r, "justify_days", |span: Interval| -> Interval { span.justify_days()? });
    scalar!(r, "justify_interval", |span: Interval| -> Interval { span.justify()? });
    scalar!(r, "isfinite", |date: Date| -> bool { date.is_finite() });
    scalar!(r, "isfinite", |at: Timestamp| -> bool { at.is_finite() });
    scalar!(r, "isfinite", |at: TimestampTz| -> bool { at.utc().is_finite() });
    scalar!(r, "isfinite", |_span: Interval| -> bool { true });
    scalar!(r, "date_bin", |stride: Interval, at: Timestamp, origin: Timestamp| -> Timestamp {
        bin(stride, at, origin)?
    });
    scalar!(r, "date_bin", |stride: Interval,
                            at: TimestampTz,
                            origin: TimestampTz|
     -> TimestampTz {
        TimestampTz(bin(stride, at.utc(), origin.utc())?.0)
    });
    scalar!(r, "generate_series", |from: Timestamp,
                                   to: Timestamp,
                                   step: Interval|
     -> List<Timestamp> {
        series(from, to, step, |at| at.plus(step))?
    })
    .returns_set();
    scalar!(r, "generate_series", zone as Zone, |from: TimestampTz,
                                                 to: TimestampTz,
                                                 step: Interval|
     -> List<TimestampTz> {
        series(from, to, step, |at| at.plus(step, &zone))?
    })
    .returns_set();
    scalar!(r, "generate_series", zones as Zones, |from: TimestampTz,
                                                   to: TimestampTz,
                                                   step: Interval,
                                                   zone: &str|
     -> List<TimestampTz> {
        let zone = zones.named(zone)?;
        series(from, to, step, |at| at.plus(step, zone))?
    })
    .returns_set();
}
