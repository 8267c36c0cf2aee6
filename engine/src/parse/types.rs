//! Type names to types.

use firesteel_catalog::{Base, Error, MAX_PRECISION, Modifier, Result, Type, bail, error};
use sqlparser::ast::{
    ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo, TypeModifier,
};

use super::{At, Name};

/// The longest `varchar(n)`, as in PostgreSQL.
const MAX_LENGTH: u64 = 10_485_760;

pub fn resolve_type(data_type: &DataType) -> Result<Type> {
    use DataType as D;
    let zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
    Ok(match data_type {
        D::Bool | D::Boolean => Type::BOOL,
        D::SmallInt(None) | D::Int2(None) | D::TinyInt(None) => Type::INT2,
        D::Int(None) | D::Integer(None) | D::Int4(None) => Type::INT4,
        D::BigInt(None) | D::Int8(None) => Type::INT8,
        D::Real | D::Float4 | D::Float(ExactNumberInfo::Precision(1..=24)) => Type::FLOAT4,
        D::DoublePrecision | D::Float8 | D::Double(ExactNumberInfo::None) => Type::FLOAT8,
        D::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => Type::FLOAT8,
        D::Numeric(digits) | D::Decimal(digits) | D::Dec(digits) => match *digits {
            ExactNumberInfo::None => Type::NUMERIC,
            ExactNumberInfo::Precision(precision) => decimal(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => decimal(precision, scale)?,
        },
        D::Text | D::String(None) => Type::TEXT,
        D::Char(None) | D::Character(None) => with_length(Base::Bpchar, 1)?,
        D::Varchar(None) | D::CharacterVarying(None) | D::CharVarying(None) => {
            Type::of(Base::Varchar)
        }
        D::Char(Some(CharacterLength::IntegerLength { length, .. }))
        | D::Character(Some(CharacterLength::IntegerLength { length, .. })) => {
            with_length(Base::Bpchar, *length)?
        }
        D::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
        | D::CharacterVarying(Some(CharacterLength::IntegerLength { length, .. }))
        | D::CharVarying(Some(CharacterLength::IntegerLength { length, .. })) => {
            with_length(Base::Varchar, *length)?
        }
        D::Bytea => Type::BYTEA,
        D::Date => Type::DATE,
        D::Time(_, zone) if zoned(zone) => {
            return Err(Error::unsupported("the type time with time zone"));
        }
        D::Time(digits, _) => with_fraction(Type::TIME, *digits),
        D::Timestamp(digits, zone) if zoned(zone) => with_fraction(Type::TIMESTAMPTZ, *digits),
        D::Timestamp(digits, _) | D::TimestampNtz(digits) => {
            with_fraction(Type::TIMESTAMP, *digits)
        }
        D::Interval { fields: None, precision } => with_fraction(Type::INTERVAL, *precision),
        D::Uuid => Type::UUID,
        D::JSON => Type::JSON,
        D::JSONB => Type::JSONB,
        D::Regclass => Type::of(Base::RegClass),
        D::Array(
            ArrayElemTypeDef::SquareBracket(element, _)
            | ArrayElemTypeDef::Qualified(element, _)
            | ArrayElemTypeDef::AngleBracket(element),
        ) => resolve_type(element)?.array(),
        D::Custom(name, modifiers) => {
            let name = Name::from(name);
            by_name(&name, modifiers).at(name.place)?
        }
        other => {
            return Err(Error::unsupported(format_args!(
                "the type {}",
                other.to_string().to_lowercase()
            )));
        }
    })
}

fn by_name(name: &Name, modifiers: &[TypeModifier]) -> Result<Type> {
    const KNOWN_ELSEWHERE: &str = "serial smallserial bigserial serial2 serial4 serial8 money inet cidr \
        macaddr xml timetz regprocedure regoper regconfig int4range int8range \
        numrange daterange tsrange tstzrange jsonpath xid tid point line lseg box path polygon circle \
        tsvector tsquery macaddr8 pg_lsn";
    if let Some(vector) = Type::all().find(|ty| ty.is_vector() && ty.to_string() == name.last()) {
        return Ok(vector);
    }
    let base = Base::ALL.iter().find(|base| base.name() == name.last().trim_start_matches('_'));
    let Some(&base) =
        base.filter(|_| matches!(&name.parts[..], [_]) || name.parts[0] == "pg_catalog")
    else {
        return Err(match KNOWN_ELSEWHERE.split(' ').any(|known| known == name.last()) {
            true => Error::unsupported(format_args!("the type {}", name.last())),
            false => error!(UNDEFINED_OBJECT, "type \"{}\" does not exist", name.parts.join(".")),
        });
    };
    let numbers: Option<Vec<u64>> =
        modifiers.iter().map(|modifier| modifier.to_string().parse().ok()).collect();
    let ty = match (base, numbers.as_deref()) {
        (_, Some([])) => Type::of(base),
        (Base::Bpchar | Base::Varchar, Some(&[length])) => with_length(base, length)?,
        (Base::Numeric, Some(&[precision])) => decimal(precision, 0)?,
        (Base::Numeric, Some(&[precision, scale])) => decimal(precision, scale.min(1000) as i64)?,
        (Base::Time | Base::Timestamp | Base::TimestampTz, Some(&[digits])) => {
            with_fraction(Type::of(base), Some(digits))
        }
        _ => bail!(SYNTAX_ERROR, "invalid type modifier for type \"{}\"", base.name()),
    };
    Ok(if name.last().starts_with('_') { ty.array() } else { ty })
}

fn decimal(precision: u64, scale: i64) -> Result<Type> {
    if !(1..=1000).contains(&precision) {
        bail!(INVALID_PARAMETER_VALUE, "NUMERIC precision {precision} must be between 1 and 1000");
    }
    if precision > MAX_PRECISION.into() || !(0..=precision as i64).contains(&scale) {
        return Err(Error::unsupported(format_args!("numeric({precision},{scale})"))
            .with_hint("The precision may be at most 38, and the scale from 0 to the precision."));
    }
    Ok(Type::NUMERIC.with(Modifier::Decimal(precision as u8, scale as i8)))
}

fn with_length(base: Base, length: u64) -> Result<Type> {
    if !(1..=MAX_LENGTH).contains(&length) {
        bail!(
            INVALID_PARAMETER_VALUE,
            "length for type {} must be from 1 to {MAX_LENGTH}",
            base.name()
        );
    }
    Ok(Type::of(base).with(Modifier::Length(length as u32)))
}

fn with_fraction(ty: Type, digits: Option<u64>) -> Type {
    digits.map_or(ty, |digits| ty.with(Modifier::Fraction(digits.min(6) as u8)))
}
