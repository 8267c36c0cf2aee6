//! `+ - * / %` on numbers: exact, or an error.
//!
//! A kernel first runs over every slot, NULL or not, noting only whether anything went wrong, so
//! that the loop has no branch. Only then does it look for a row to blame.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use firesteel_catalog::{Base, Error, MAX_PRECISION, Result, Type};

use super::{Call, Function};
use crate::postgres::cast::out_of_range;
use crate::postgres::coercion::{common_numeric, decimal_or_bare, exact_digits};
use crate::postgres::float;
use crate::postgres::numeric::{Numeric, POWERS_OF_TEN, division_by_zero};
use crate::postgres::value::build;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

use Arithmetic::{Add, Divide, Modulo, Multiply, Subtract};

static FUNCTIONS: [Function; 5] = [
    Function::internal("add", |call| Add.evaluate(call)),
    Function::internal("subtract", |call| Subtract.evaluate(call)),
    Function::internal("multiply", |call| Multiply.evaluate(call)),
    Function::internal("divide", |call| Divide.evaluate(call)),
    Function::internal("modulo", |call| Modulo.evaluate(call)),
];

/// Past this scale a capped decimal has too few whole digits left to be useful.
const MAX_CAPPED_SCALE: i32 = 18;

impl Arithmetic {
    const ALL: [Self; 5] = [Add, Subtract, Multiply, Divide, Modulo];

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        ["+", "-", "*", "/", "%"].iter().position(|known| *known == symbol).map(|at| Self::ALL[at])
    }

    pub fn function(self) -> &'static Function {
        &FUNCTIONS[self as usize]
    }

    pub fn of(function: &Function) -> Option<Self> {
        Self::ALL.into_iter().find(|operator| std::ptr::eq(operator.function(), function))
    }

    /// The types that two numbers are converted to, and the result's.
    pub fn typing(self, left: Type, right: Type) -> Option<([Type; 2], Type)> {
        let common = common_number(left, right);
        if !common.is(Base::Numeric) {
            return (self != Modulo || common.is_integer()).then_some(([common; 2], common));
        }
        let own = [left, right].map(|ty| common_numeric([ty]));
        let digits = |ty| {
            exact_digits(ty)
                .map(|(all, scale)| (i32::from(all) - i32::from(scale), i32::from(scale)))
        };
        let (Some(a), Some(b)) = (digits(own[0]), digits(own[1])) else {
            return Some((own, Type::NUMERIC));
        };
        let (whole, scale) = match self {
            Add | Subtract => (a.0.max(b.0) + 1, a.1.max(b.1)),
            Multiply => (a.0 + b.0, a.1 + b.1),
            Modulo => (a.0.min(b.0), a.1.max(b.1)),
            Divide => return Some((own, Type::NUMERIC)),
        };
        let room =
            if scale <= MAX_CAPPED_SCALE { i32::from(MAX_PRECISION) - scale } else { i32::MAX };
        let result = decimal_or_bare(whole.min(room), scale);
        let aligned = [a, b].map(|(whole, _)| decimal_or_bare(whole.min(room), scale));
        Some(match result.decimal() {
            Some(_) if self == Multiply => (own, result),
            Some(_) if aligned.iter().all(|ty| ty.decimal().is_some()) => (aligned, result),
            _ => (own, Type::NUMERIC),
        })
    }

    fn evaluate(self, call: &Call) -> Result<ArrayRef> {
        match (call.result.base, call.result.decimal()) {
            (Base::Int2, _) => self.exact::<Int16Type>(call, |_| true),
            (Base::Int4, _) => self.exact::<Int32Type>(call, |_| true),
            (Base::Int8, _) => self.exact::<Int64Type>(call, |_| true),
            (Base::Float4, _) => self.approximate::<Float32Type>(call),
            (Base::Float8, _) => self.approximate::<Float64Type>(call),
            (_, Some((precision, _))) => {
                self.decimal(call, POWERS_OF_TEN[usize::from(precision)].unsigned_abs())
            }
            (_, None) => self.bare(call),
        }
    }

    fn exact<T: ArrowPrimitiveType<Native: Exact>>(
        self,
        call: &Call,
        fits: impl Fn(T::Native) -> bool,
    ) -> Result<ArrayRef> {
        let fault = |_, right: T::Native| match self {
            Divide | Modulo if right.is_zero() => division_by_zero(),
            _ => out_of_range(call.result),
        };
        let checked = |(value, overflowed): (T::Native, bool)| (value, overflowed | !fits(value));
        match self {
            Add => binary::<T>(call, |a, b| checked(a.plus(b)), fault),
            Subtract => binary::<T>(call, |a, b| checked(a.minus(b)), fault),
            Multiply => binary::<T>(call, |a, b| checked(a.times(b)), fault),
            Divide => {
                binary::<T>(call, |a, b| if b.is_zero() { (b, true) } else { a.over(b) }, fault)
            }
            Modulo => binary::<T>(
                call,
                |a, b| if b.is_zero() { (b, true) } else { (a.mod_wrapping(b), false) },
                fault,
            ),
        }
    }

    fn decimal(self, call: &Call, limit: u128) -> Result<ArrayRef> {
        if self != Multiply {
            return self.exact::<Decimal128Type>(call, |value| value.unsigned_abs() < limit);
        }
        let multiply = |a: i128, b: i128| {
            // One widening multiplication serves nearly every real value.
            let (product, overflowed) = match (i64::try_from(a), i64::try_from(b)) {
                (Ok(a), Ok(b)) => (i128::from(a) * i128::from(b), false),
                _ => a.overflowing_mul(b),
            };
            (product, overflowed | (product.unsigned_abs() >= limit))
        };
        binary::<Decimal128Type>(call, multiply, |_, _| out_of_range(call.result))
    }

    fn approximate<T: ArrowPrimitiveType<Native: Into<f64>>>(
        self,
        call: &Call,
    ) -> Result<ArrayRef> {
        let wide = |value: T::Native| -> f64 { value.into() };
        let overflowed =
            |value, a, b| wide(value).is_infinite() & wide(a).is_finite() & wide(b).is_finite();
        let vanished = |value, a| (wide(value) == 0.0) & (wide(a) != 0.0);
        let fault = |a: T::Native, b: T::Native| match self {
            Divide if b.is_zero() => division_by_zero(),
            Multiply if a.mul_wrapping(b).is_zero() => float::underflow(),
            Divide if a.div_wrapping(b).is_zero() => float::underflow(),
            _ => float::overflow(),
        };
        // Processors make NaNs with the sign bit set, which Arrow would sort first.
        let tidy = |value: T::Native| match wide(value).is_nan() && value.is_lt(T::Native::ZERO) {
            true => value.neg_wrapping(),
            false => value,
        };
        let step = |value, a, b, also: bool| (tidy(value), overflowed(value, a, b) | also);
        match self {
            Add => binary::<T>(call, |a, b| step(a.add_wrapping(b), a, b, false), fault),
            Subtract => binary::<T>(call, |a, b| step(a.sub_wrapping(b), a, b, false), fault),
            Multiply => {
                let multiply = |a: T::Native, b| {
                    let product = a.mul_wrapping(b);
                    step(product, a, b, vanished(product, a) & (wide(b) != 0.0))
                };
                binary::<T>(call, multiply, fault)
            }
            Divide | Modulo => {
                let divide = |a: T::Native, b| {
                    let quotient = a.div_wrapping(b);
                    let by_zero = (wide(b) == 0.0) & !wide(a).is_nan();
                    step(quotient, a, b, by_zero | vanished(quotient, a) & wide(b).is_finite())
                };
                binary::<T>(call, divide, fault)
            }
        }
    }

    fn bare(self, call: &Call) -> Result<ArrayRef> {
        let apply = match self {
            Add => Numeric::plus,
            Subtract => Numeric::minus,
            Multiply => Numeric::times,
            Divide => Numeric::divided_by,
            Modulo => Numeric::remainder,
        };
        let (left, right) = (call.reader(0)?, call.reader(1)?);
        build(call.rows, |row| {
            left.get(row).zip(right.get(row)).map(|(a, b)| apply(a, b)).transpose()
        })
    }
}

/// The type in which PostgreSQL adds or compares two numbers.
pub fn common_number(left: Type, right: Type) -> Type {
    match (left.base, right.base) {
        (Base::Float4, Base::Float4) => Type::FLOAT4,
        _ if left.is_float() || right.is_float() => Type::FLOAT8,
        _ if left.is_integer() && right.is_integer() => {
            std::cmp::max_by_key(left, right, |ty| ty.length())
        }
        _ => common_numeric([left, right]),
    }
}

/// Integer operations that report overflow.
trait Exact: ArrowNativeTypeOp {
    fn plus(self, other: Self) -> (Self, bool);
    fn minus(self, other: Self) -> (Self, bool);
    fn times(self, other: Self) -> (Self, bool);
    fn over(self, other: Self) -> (Self, bool);
}

macro_rules! exact {
    ($($integer:ty),*) => {$(
        impl Exact for $integer {
            // Sign tests, unlike the processor's overflow flag, can be vectorised.
            fn plus(self, other: Self) -> (Self, bool) {
                let sum = self.wrapping_add(other);
                (sum, (sum ^ self) & (sum ^ other) < 0)
            }

            fn minus(self, other: Self) -> (Self, bool) {
                let difference = self.wrapping_sub(other);
                (difference, (difference ^ self) & (self ^ other) < 0)
            }

            fn times(self, other: Self) -> (Self, bool) {
                self.overflowing_mul(other)
            }

            fn over(self, other: Self) -> (Self, bool) {
                self.overflowing_div(other)
            }
        }
    )*};
}

exact!(i16, i32, i64, i128);

/// Applies `step`, which gives a value and whether it is wrong, to each pair of arguments.
fn binary<T: ArrowPrimitiveType>(
    call: &Call,
    step: impl Fn(T::Native, T::Native) -> (T::Native, bool),
    fault: impl Fn(T::Native, T::Native) -> Error,
) -> Result<ArrayRef> {
    let operand = |position| {
        let array = call.argument(position)?.as_primitive_opt::<T>();
        array.ok_or_else(|| Error::internal("an operand has the wrong type"))
    };
    let (left, right) = (operand(0)?, operand(1)?);
    if left.null_count() == left.len() || right.null_count() == right.len() {
        return Ok(new_null_array(&call.result.arrow(), call.rows));
    }
    let mut any_wrong = false;
    let mut apply = |a, b| {
        let (value, is_wrong) = step(a, b);
        any_wrong |= is_wrong;
        value
    };
    let values: Vec<T::Native> = match (&left.values()[..], &right.values()[..]) {
        (&[a], many) => many.iter().map(|&b| apply(a, b)).collect(),
        (many, &[b]) => many.iter().map(|&a| apply(a, b)).collect(),
        (a, b) => a.iter().zip(b).map(|(&a, &b)| apply(a, b)).collect(),
    };
    let nulls =
        |array: &PrimitiveArray<T>| array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
    let nulls = NullBuffer::union(nulls(left).as_ref(), nulls(right).as_ref());
    if any_wrong {
        let valid =
            (0..values.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let mut pairs =
            valid.map(|row| (left.value(call.index(0, row)), right.value(call.index(1, row))));
        if let Some((a, b)) = pairs.find(|&(a, b)| step(a, b).1) {
            return Err(fault(a, b));
        }
    }
    Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(call.result.arrow())))
}
