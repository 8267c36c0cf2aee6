//! Functions that the binder calls to give SQL's constructs their meaning.

use arrow::array::ArrayRef;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::kernels::numeric::neg_wrapping;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use firesteel_catalog::{Base, Result, bail};

use itertools::Itertools;

pub use super::arrays::{ARRAY, ELEMENT, ORDINALS, SLICE};
pub use super::date_fields::{EXTRACT, extracted_type};
pub use super::json_checks::IS_JSON;
pub use super::json_records::{JSON_ROW, JSON_ROWS};
pub use super::jsons::{JSON_LIST, JSON_MERGE, JSON_RECORD};
pub use super::math::series_length;
pub use super::numeric_math::VARIANCE;
pub use super::ordering::sort_keys;
pub use super::ordering::{DROP_REPEATS, JOIN_SEPARATED, ROW_COUNT};
pub use super::ordering::{
    GREATEST, LEAST, MODE, PERCENTILE_CONT, PERCENTILE_DISC, QUANTIFIED, SORT_DISTINCT, SORT_KEY,
};
pub use super::parameters::{SPREAD, before_variadic};
pub use super::records::{RECORD_FIELD, RECORD_KEY, record_field};
pub use super::sequences::NEXT_DEFAULT;
use super::strings::Texts;
use super::{Call, Function};
use crate::postgres::cast::{cast, out_of_range};
use crate::postgres::coercion::Coercion;
use crate::postgres::output::to_text;
use crate::postgres::value::{build, map};

pub static CAST: Function = Function::internal("cast", |call| convert(call, Coercion::Explicit));

pub static JSON_KEY: Function = Function::internal("json_key", |call| {
    let documents = call.reader::<&str>(0)?;
    build(call.rows, |row| Ok(documents.get(row).map(crate::postgres::json::equality_key)))
});

/// Like [`CAST`], but text that is too long is an error.
pub static ASSIGNMENT_CAST: Function =
    Function::internal("assignment_cast", |call| convert(call, Coercion::Assignment));

fn convert(call: &Call, coercion: Coercion) -> Result<ArrayRef> {
    cast(call.argument(0)?, call.types[0], call.result, coercion, call.context)
}

pub static NEGATE: Function = Function::internal("negate", |call| {
    let (values, overflow) = (call.argument(0)?, || out_of_range(call.result));
    match call.result.base {
        Base::Int2 => map(values, |value: i16| value.checked_neg().ok_or_else(overflow)),
        Base::Int4 => map(values, |value: i32| value.checked_neg().ok_or_else(overflow)),
        Base::Int8 => map(values, |value: i64| value.checked_neg().ok_or_else(overflow)),
        Base::Float4 => map(values, |value: f32| Ok(-value)),
        Base::Float8 => map(values, |value: f64| Ok(-value)),
        _ if call.result.decimal().is_some() => Ok(neg_wrapping(values)?),
        _ => map(values, |value: crate::postgres::numeric::Numeric| Ok(value.negate())),
    }
});

/// The first of two values that is not NULL. Both are evaluated.
pub static COALESCE: Function = Function::internal("coalesce", |call| {
    let first = call.column(0)?;
    Ok(zip(&is_not_null(&first)?, &first, &call.column(1)?)?)
})
.taking_nulls();

pub static NULL_IF: Function = Function::internal("nullif", |call| {
    let value = call.column(0)?;
    let is_equal =
        eq(&sort_keys(&value, call.types[0])?, &sort_keys(&call.column(1)?, call.types[1])?)?;
    Ok(nullif(&value, &is_equal)?)
})
.taking_nulls();

/// A value's output text. For `char(n)` that includes the padding.
pub static OUTPUT_TEXT: Function = Function::internal("output_text", |call| {
    to_text(call.argument(0)?, call.types[0], call.context)
});

/// The value of a scalar subquery, given the number of rows that it returned.
pub static SINGLE_VALUE: Function = Function::internal("single_value", |call| {
    let counts = call.reader::<i64>(1)?;
    if (0..call.rows).any(|row| counts.get(row) > Some(1)) {
        bail!(
            CARDINALITY_VIOLATION,
            "more than one row returned by a subquery used as an expression"
        );
    }
    call.column(0)
})
.taking_nulls();

/// `ROW(a, b)`, as its output text.
pub static RECORD: Function = Function::internal("row", |call| {
    let quote = |text: String| {
        let is_special = |c: char| "(),\"\\".contains(c) || c.is_ascii_whitespace();
        match text.is_empty() || text.contains(is_special) {
            true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\"")),
            false => text,
        }
    };
    let texts = Texts::new(call)?;
    build(call.rows, |row| {
        let mut fields =
            (0..call.types.len()).map(|at| texts.get(at, row).map(quote).unwrap_or_default());
        Ok(Some(format!("({})", fields.join(","))))
    })
})
.taking_nulls();
