//! The aggregates that combine bits. DataFusion's cannot run over a window frame that slides.

use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;
use firesteel_catalog::{Base, Result, Type};

use super::fold::{Fold, FoldAggregate};

struct Bitwise<T, const OPERATOR: char>(PhantomData<T>);

macro_rules! bitwise {
    ($($value:ty),*) => {$(
        impl<const OPERATOR: char> Fold for Bitwise<$value, OPERATOR> {
            type Value = $value;
            const REMOVE: Option<fn($value, $value) -> Result<$value>> = None;

            #[inline]
            fn combine(total: $value, value: $value) -> Result<$value> {
                Ok(match OPERATOR {
                    '&' => total & value,
                    '|' => total | value,
                    _ => total ^ value,
                })
            }
        }
    )*};
}

bitwise!(bool, i16, i32, i64);

/// Combines booleans or integers with `&`, `|` or `^`.
pub fn bitwise<const OPERATOR: char>(name: &'static str, ty: Type) -> Arc<AggregateUDF> {
    match ty.base {
        Base::Bool => FoldAggregate::<Bitwise<bool, OPERATOR>>::udf(name, ty),
        Base::Int2 => FoldAggregate::<Bitwise<i16, OPERATOR>>::udf(name, ty),
        Base::Int4 => FoldAggregate::<Bitwise<i32, OPERATOR>>::udf(name, ty),
        _ => FoldAggregate::<Bitwise<i64, OPERATOR>>::udf(name, ty),
    }
}
