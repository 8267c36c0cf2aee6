//! `extract`, `date_part` and `date_trunc`.

use arrow::array::ArrayRef;
use firesteel_catalog::{Base, Error, Result, Type, bail};

use super::dates::Zones;
use super::{Call, Compiled, Function, Registry, Setup, scalar};
use crate::postgres::cast::build_numeric;
use crate::postgres::datetime::{
    Civil, Date, Interval, JULIAN_EPOCH_DAYS, MICROS_PER_DAY, MICROS_PER_SECOND, Time, Timestamp,
    TimestampTz, Unit, Zone,
};
use crate::postgres::numeric::Numeric;
use crate::postgres::value::{Input, build, map};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    Unit(Unit),
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
    Julian,
    /// The zone's offset, as a count of this many seconds within `modulus`.
    Offset {
        seconds: i64,
        modulus: i64,
    },
}

impl Field {
    fn parse(name: &str, ty: Type) -> Result<Self> {
        let lower = name.to_ascii_lowercase();
        Ok(match lower.as_str() {
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "epoch" => Self::Epoch,
            "julian" | "j" => Self::Julian,
            "timezone" => Self::Offset { seconds: 1, modulus: i64::MAX },
            "timezone_hour" => Self::Offset { seconds: 3600, modulus: i64::MAX },
            "timezone_minute" => Self::Offset { seconds: 60, modulus: 60 },
            _ => match Unit::parse(&lower) {
                Some(unit) => Self::Unit(unit),
                None => bail!(
                    INVALID_PARAMETER_VALUE,
                    "unit \"{lower}\" not recognized for type {}",
                    ty.sql_name()
                ),
            },
        })
    }

    /// Digits after the point in what `extract` returns for a value of `ty`.
    fn scale(self, ty: Type) -> Option<i8> {
        match self {
            Self::Epoch if ty.is(Base::Date) => Some(0),
            Self::Epoch | Self::Unit(Unit::Second) => Some(6),
            Self::Unit(Unit::Millisecond) => Some(3),
            Self::Julian => None,
            _ => Some(0),
        }
    }
}

fn unsupported(name: &str, ty: Type) -> Error {
    Error::unsupported(format_args!("unit \"{name}\" for type {}", ty.sql_name()))
}

/// The length of a minute, hour or day within which neither a timestamp's field of this name changes,
/// nor the result of truncating to it.
pub fn granule(name: &str) -> Option<i64> {
    match Field::parse(name, Type::TIMESTAMP).ok()? {
        Field::Unit(unit @ (Unit::Minute | Unit::Hour)) => Some(unit.length().2),
        Field::Unit(unit) => (unit >= Unit::Day).then_some(MICROS_PER_DAY),
        Field::DayOfWeek | Field::IsoDayOfWeek | Field::DayOfYear | Field::IsoYear => {
            Some(MICROS_PER_DAY)
        }
        _ => None,
    }
}

/// The fixed decimal type that holds this field of any value, if there is one. With it,
/// grouping by an extracted field is integer work.
pub fn extracted_type(name: &str, ty: Type) -> Option<Type> {
    Some(Type::inferred_decimal(26, Field::parse(name, ty).ok()?.scale(ty)?))
}

fn clock_field(field: Field, time: Time) -> Option<Numeric> {
    let (hours, minutes, micros) = time.parts();
    Some(match field {
        Field::Unit(Unit::Hour) => hours.into(),
        Field::Unit(Unit::Minute) => minutes.into(),
        Field::Unit(Unit::Second) => Numeric::new(micros.into(), 6),
        Field::Unit(Unit::Millisecond) => Numeric::new(micros.into(), 3),
        Field::Unit(Unit::Microsecond) => micros.into(),
        Field::Epoch => Numeric::new(time.0.into(), 6),
        _ => return None,
    })
}

fn date_field(field: Field, date: Date) -> Option<Numeric> {
    let civil = date.civil();
    // No year, century or millennium is numbered zero.
    let skip_zero = |number: i64| if number > 0 { number } else { number - 1 };
    let ordinal = |years: i64| skip_zero((civil.year - 1).div_euclid(years) + 1);
    Some(Numeric::from(match field {
        Field::Unit(Unit::Day) => civil.day,
        Field::Unit(Unit::Week) => civil.iso_week().1,
        Field::Unit(Unit::Month) => civil.month,
        Field::Unit(Unit::Quarter) => (civil.month + 2) / 3,
        Field::Unit(Unit::Year) => ordinal(1),
        Field::Unit(Unit::Decade) => civil.year.div_euclid(10),
        Field::Unit(Unit::Century) => ordinal(100),
        Field::Unit(Unit::Millennium) => ordinal(1000),
        Field::DayOfWeek => civil.weekday(),
        Field::IsoDayOfWeek => civil.iso_weekday(),
        Field::DayOfYear => civil.day_of_year(),
        Field::IsoYear => skip_zero(civil.iso_week().0),
        Field::Epoch => i64::from(date.0) * 86_400,
        Field::Julian => i64::from(date.0) + JULIAN_EPOCH_DAYS,
        _ => return None,
    }))
}

fn timestamp_field(field: Field, at: Timestamp) -> Option<Numeric> {
    match field {
        Field::Epoch => Some(Numeric::new(at.0.into(), 6)),
        Field::Julian => {
            let fraction = Numeric::from(at.time().0).divided_by(MICROS_PER_DAY.into()).ok()?;
            date_field(field, at.date())?.plus(fraction).ok()
        }
        _ => clock_field(field, at.time()).or_else(|| date_field(field, at.date())),
    }
}

fn interval_field(field: Field, span: Interval) -> Option<Numeric> {
    let months = i64::from(span.months);
    Some(match field {
        Field::Unit(Unit::Day) => i64::from(span.days).into(),
        Field::Unit(Unit::Month) => (months % 12).into(),
        Field::Unit(Unit::Quarter) => (months % 12 / 3 + 1).into(),
        Field::Unit(unit) if unit >= Unit::Year => (months / unit.length().0).into(),
        // A year is 365.25 days here, where comparisons count 360.
        Field::Epoch => Numeric::new(
            span.span() + i128::from(months / 12) * i128::from(MICROS_PER_DAY) * 21 / 4,
            6,
        ),
        _ => clock_field(field, Time(span.micros))?,
    })
}

/// Whether a field grows with time, and so is infinite for an infinite time. Others are NULL.
fn grows(field: Field) -> bool {
    match field {
        Field::Unit(unit) => unit >= Unit::Year,
        other => matches!(other, Field::IsoYear | Field::Epoch | Field::Julian),
    }
}

fn extract(call: &Call) -> Result<ArrayRef> {
    fn each<'a, T: Input<'a> + Copy>(
        call: &Call<'a>,
        infinity: impl Fn(T) -> Option<f64>,
        read: impl Fn(Field, T) -> Option<Numeric>,
    ) -> Result<ArrayRef> {
        let (names, values, ty) = (call.reader::<&str>(0)?, call.reader::<T>(1)?, call.types[1]);
        let mut fields = Compiled::<Field>::new(call);
        let mut input = |row| -> Result<Option<(&str, Field, T)>> {
            let Some((name, value)) = names.get(row).zip(values.get(row)) else { return Ok(None) };
            let field = *fields.get(&[name], || Field::parse(name, ty))?;
            Ok((infinity(value).is_none() || grows(field)).then_some((name, field, value)))
        };
        let exact = |(name, field, value)| match infinity(value) {
            Some(_) => Err(Error::unsupported("an infinite numeric value")),
            None => read(field, value).ok_or_else(|| unsupported(name, ty)),
        };
        let float = |(name, field, value)| {
            infinity(value).map_or_else(|| exact((name, field, value)).map(Numeric::to_f64), Ok)
        };
        match call.result.base {
            Base::Float8 => build(call.rows, |row| input(row)?.map(float).transpose()),
            _ => build_numeric(call.rows, call.result, |row| input(row)?.map(exact).transpose()),
        }
    }
    let of_date = |date: Date| (!date.is_finite()).then(|| f64::INFINITY.copysign(date.0.into()));
    let of_timestamp =
        |at: Timestamp| (!at.is_finite()).then(|| f64::INFINITY.copysign(at.0 as f64));
    let zone = call.context.zone();
    match call.types[1].base {
        Base::Date if call.result.is_float() => {
            each(call, of_date, |field, date| timestamp_field(field, date.midnight().ok()?))
        }
        Base::Date => each(call, of_date, date_field),
        Base::Time => each(call, |_| None, clock_field),
        Base::Interval => each(call, |_| None, interval_field),
        Base::Timestamp => each(call, of_timestamp, timestamp_field),
        _ => each(
            call,
            |at: TimestampTz| of_timestamp(at.utc()),
            |field, at| match field {
                Field::Epoch => timestamp_field(field, at.utc()),
                Field::Offset { seconds, modulus } => {
                    Some((i64::from(zone.offset(at)) / seconds % modulus).into())
                }
                _ => timestamp_field(field, zone.local(at).ok()?),
            },
        ),
    }
}

fn truncate(unit: Unit, at: Timestamp) -> Result<Timestamp> {
    if !at.is_finite() {
        return Ok(at);
    }
    let civil = || at.date().civil();
    let year_start = |years: i64, first: i64| {
        Civil::new(civil().year - (civil().year - first).rem_euclid(years), 1, 1).days()
    };
    let days = match unit {
        Unit::Day => at.days(),
        Unit::Week => at.days() - (at.days() + 3).rem_euclid(7),
        Unit::Month => at.days() - civil().day + 1,
        Unit::Quarter => Civil::new(civil().year, (civil().month - 1) / 3 * 3 + 1, 1).days(),
        Unit::Year => year_start(1, 0),
        Unit::Decade => year_start(10, 0),
        Unit::Century => year_start(100, 1),
        Unit::Millennium => year_start(1000, 1),
        _ => return Ok(Timestamp(at.0 - at.0.rem_euclid(unit.length().2))),
    };
    Timestamp::from_parts(days, 0)
}

/// Within a day the offset is kept, so both of a repeated hour stay apart.
fn truncate_in_zone(unit: Unit, at: TimestampTz, zone: &Zone) -> Result<TimestampTz> {
    let local = truncate(unit, zone.local(at)?)?;
    match unit < Unit::Day {
        true => {
            Ok(TimestampTz(local.plus_micros(-i64::from(zone.offset(at)) * MICROS_PER_SECOND)?.0))
        }
        false => zone.instant(local),
    }
}

fn truncation_unit(name: &str, ty: Type) -> Result<Unit> {
    match Field::parse(name, ty)? {
        Field::Unit(Unit::Week) if ty.is(Base::Interval) => Err(unsupported(name, ty)),
        Field::Unit(unit) => Ok(unit),
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "unit \"{name}\" not recognized for type {}",
            ty.sql_name()
        ),
    }
}

fn date_trunc(call: &Call) -> Result<ArrayRef> {
    fn each<'a, T: Input<'a> + crate::postgres::value::Output>(
        call: &Call<'a>,
        apply: impl Fn(Unit, T) -> Result<T>,
    ) -> Result<ArrayRef> {
        let (names, values) = (call.reader::<&str>(0)?, call.reader::<T>(1)?);
        if let (Some(name), true) = (names.get(0), call.arguments[0].len() == 1 && call.rows > 1) {
            let unit = truncation_unit(name, call.result)?;
            return map(call.argument(1)?, |value| apply(unit, value));
        }
        let truncated = |(name, value)| apply(truncation_unit(name, call.result)?, value);
        build(call.rows, |row| names.get(row).zip(values.get(row)).map(truncated).transpose())
    }
    let zone = call.context.zone();
    match call.result.base {
        Base::Timestamp => each(call, truncate),
        Base::TimestampTz => each(call, |unit, at| truncate_in_zone(unit, at, &zone)),
        _ => each(call, |unit, span: Interval| Ok(span.truncate(unit))),
    }
}

/// `extract` with a result type from [`extracted_type`].
pub static EXTRACT: Function = Function::internal("extract", extract);

pub fn register(r: &mut Registry) {
    for ty in [Type::DATE, Type::TIME, Type::TIMESTAMP, Type::TIMESTAMPTZ, Type::INTERVAL] {
        r.fixed("extract", &[Type::TEXT, ty], Type::NUMERIC, extract);
        r.fixed("date_part", &[Type::TEXT, ty], Type::FLOAT8, extract);
    }
    for ty in [Type::TIMESTAMP, Type::TIMESTAMPTZ, Type::INTERVAL] {
        r.fixed("date_trunc", &[Type::TEXT, ty], ty, date_trunc);
    }
    scalar!(r, "date_trunc", zones as Zones, |unit: &str,
                                              at: TimestampTz,
                                              zone: &str|
     -> TimestampTz {
        truncate_in_zone(truncation_unit(unit, Type::TIMESTAMPTZ)?, at, zones.named(zone)?)?
    });
}
