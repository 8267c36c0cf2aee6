//! Which conversions between types exist, and which PostgreSQL makes unasked.

use firesteel_catalog::{Base, Category, MAX_PRECISION, Modifier, Type};

/// The weakest setting in which a conversion is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// A number converts implicitly to any type of higher rank.
fn numeric_rank(ty: Type) -> Option<usize> {
    use Base::{Float4, Float8, Int2, Int4, Int8, Numeric};
    [Int2, Int4, Int8, Numeric, Float4, Float8].iter().position(|&base| ty.is(base))
}

pub fn is_number(ty: Type) -> bool {
    numeric_rank(ty).is_some()
}

pub fn coercion(from: Type, to: Type) -> Option<Coercion> {
    use Base::*;
    use Coercion::{Assignment, Explicit, Implicit};
    if from.unmodified() == to.unmodified() || from.is(Unknown) {
        return Some(Implicit);
    }
    if let (Some(from), Some(to)) = (numeric_rank(from), numeric_rank(to)) {
        return Some(if from < to { Implicit } else { Assignment });
    }
    if from.is_array && to.is_array {
        return coercion(from.element(), to.element());
    }
    let direct = match (from.base, to.base) {
        _ if from.is_array || to.is_array => None,
        (Name, Bpchar | Varchar) | (Char, Bpchar | Varchar) => Some(Assignment),
        _ if from.is_string() && to.is_string() => Some(Implicit),
        (Char, Text) | (Text | Varchar, RegClass) => Some(Implicit),
        (Text | Varchar | Bpchar, Char) => Some(Assignment),
        (Int2 | Int4 | Int8 | Oid, _) if to.is_oid() => Some(Implicit),
        (_, Oid) if from.is_oid() => Some(Implicit),
        (_, Int4 | Int8) if from.is_oid() => Some(Assignment),
        (Bool, Int4) | (Int4, Bool) => Some(Explicit),
        (Date, Timestamp | TimestampTz) | (Timestamp, TimestampTz) | (Time, Interval) => {
            Some(Implicit)
        }
        (Timestamp | TimestampTz, Date | Time | Timestamp) | (Interval, Time) => Some(Assignment),
        (Json, Jsonb) | (Jsonb, Json) => Some(Assignment),
        (Jsonb, _) if to.base == Bool || is_number(to) => Some(Explicit),
        _ => None,
    };
    // Anything converts to and from text by way of its text form.
    direct.or(to.is_string().then_some(Assignment)).or(from.is_string().then_some(Explicit))
}

pub fn is_implicit(from: Type, to: Type) -> bool {
    coercion(from, to) == Some(Coercion::Implicit)
}

/// Whether this is the type of its category that resolves an otherwise even choice.
pub fn is_preferred(ty: Type) -> bool {
    use Base::{Bool, Float8, Interval, Oid, Text, TimestampTz};
    !ty.is_array && matches!(ty.base, Bool | Float8 | Interval | Oid | Text | TimestampTz)
}

/// The precision and scale that hold every value of an integer or fixed decimal type.
pub fn exact_digits(ty: Type) -> Option<(u8, i8)> {
    match ty.base {
        _ if ty.is_array => None,
        Base::Int2 => Some((5, 0)),
        Base::Int4 => Some((10, 0)),
        Base::Int8 => Some((19, 0)),
        _ => ty.decimal(),
    }
}

/// A fixed decimal with these digits before and after the point, or else bare `numeric`.
pub fn decimal_or_bare(whole_digits: i32, scale: i32) -> Type {
    let precision = (whole_digits.max(0) + scale).max(1);
    match u8::try_from(precision) {
        Ok(precision @ ..=MAX_PRECISION) if scale >= 0 => {
            Type::inferred_decimal(precision, scale as i8)
        }
        _ => Type::NUMERIC,
    }
}

/// The numeric that holds every value of all of `types` exactly.
pub fn common_numeric(types: impl IntoIterator<Item = Type>) -> Type {
    let (mut whole_digits, mut scale) = (0, 0);
    for ty in types {
        let Some((precision, own_scale)) = exact_digits(ty) else { return Type::NUMERIC };
        whole_digits = whole_digits.max(i32::from(precision) - i32::from(own_scale));
        scale = scale.max(own_scale.into());
    }
    decimal_or_bare(whole_digits, scale)
}

/// The one type to which CASE, UNION and the like convert their parts, or the two that clash.
pub fn common_type(types: &[Type]) -> Result<Type, (Type, Type)> {
    let known = || types.iter().copied().filter(|ty| !ty.is(Base::Unknown));
    let Some(mut chosen) = known().next() else { return Ok(Type::TEXT) };
    if types.iter().all(|&ty| ty == chosen) {
        return Ok(chosen);
    }
    for ty in known() {
        if ty.category() != chosen.category() {
            return Err((chosen, ty));
        }
        if !is_preferred(chosen) && is_implicit(chosen, ty) && !is_implicit(ty, chosen) {
            chosen = ty;
        }
    }
    Ok(match chosen.category() {
        Category::Numeric if chosen.is(Base::Numeric) => common_numeric(known()),
        // The length of a `char(n)` is all that remembers its padding.
        _ if chosen.base == Base::Bpchar && known().all(|ty| ty == chosen) => chosen,
        _ => chosen.with(Modifier::None),
    })
}
