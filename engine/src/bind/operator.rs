//! Operators other than comparisons.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, Operator};
use firesteel_catalog::{Base, Error, Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{BinaryOperator, Expr as Ast, UnaryOperator, Value};

use super::compare::comparison;
use super::expr::unparenthesized;
use super::typed::no_such_operator;
use super::{Binder, Typed, literal};
use crate::parse::prefixed;
use crate::plan::build;
use crate::postgres::coercion::exact_digits;
use crate::postgres::coercion::{Coercion, is_implicit, is_number};
use crate::postgres::function::arithmetic::Arithmetic;
use crate::postgres::function::internal;
use crate::postgres::numeric::{Numeric, POWERS_OF_TEN};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    Like,
    Ilike,
    Similar,
}

impl Pattern {
    fn symbol(self, negated: bool) -> String {
        let symbol = match self {
            Self::Like => "~~",
            Self::Ilike => "~~*",
            Self::Similar => "~",
        };
        if negated { format!("!{symbol}") } else { symbol.to_owned() }
    }
}

pub fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        other => other.to_string(),
    }
}

/// The terms of a chain of one operator, found without recursion.
pub fn terms<'e>(expr: &'e Ast, operator: &BinaryOperator) -> Vec<&'e Ast> {
    let (mut terms, mut pending) = (Vec::new(), vec![expr]);
    while let Some(next) = pending.pop() {
        match unparenthesized(next) {
            Ast::BinaryOp { left, op, right } if op == operator => {
                pending.extend([right.as_ref(), left])
            }
            term => terms.push(term),
        }
    }
    terms
}

impl Binder<'_> {
    pub(super) fn unary(&mut self, operator: &UnaryOperator, operand: &Ast) -> Result<Typed> {
        if let (UnaryOperator::Minus, Ast::Value(value)) = (operator, unparenthesized(operand))
            && let Value::Number(digits, _) = &value.value
        {
            return literal::number(&format!("-{digits}"));
        }
        if *operator == UnaryOperator::Not {
            return Ok(Typed::boolean(!self.predicate(operand, "NOT")?));
        }
        let value = self.expr(operand)?;
        let ty = value.ty.computed();
        match operator {
            UnaryOperator::Plus if is_number(ty) => Ok(Typed::new(value.expr, ty)),
            UnaryOperator::Plus if value.is_unknown() => {
                self.convert(value, Type::FLOAT8, Coercion::Implicit)
            }
            UnaryOperator::Minus if is_number(ty) => {
                Ok(self.call(&internal::NEGATE, vec![value], ty))
            }
            UnaryOperator::Minus if value.is_unknown() => {
                bail!(AMBIGUOUS_FUNCTION, "operator is not unique: - unknown")
            }
            other => self.call_named(&other.to_string(), vec![value]),
        }
    }

    pub(super) fn binary(
        &mut self,
        whole: &Ast,
        left: &Ast,
        operator: &BinaryOperator,
        right: &Ast,
    ) -> Result<Typed> {
        let symbol = symbol(operator);
        if let BinaryOperator::And | BinaryOperator::Or = operator {
            let terms = terms(whole, operator)
                .into_iter()
                .map(|term| self.predicate(term, &symbol))
                .try_collect()?;
            let operator =
                if *operator == BinaryOperator::And { Operator::And } else { Operator::Or };
            return Ok(Typed::boolean(build::chain(operator, terms).unwrap_or_default()));
        }
        match (operator, comparison(&symbol)) {
            (BinaryOperator::Overlaps, _) => self.overlaps(left, right),
            (BinaryOperator::Spaceship, _) => self.distinctness(left, right, false),
            (_, Some(comparison)) => {
                let left = self.operands(left)?;
                let right = match unparenthesized(right) {
                    Ast::Subquery(query) if left.len() > 1 => self.row_subquery(query)?,
                    _ => self.operands(right)?,
                };
                self.compare_rows(left, comparison, right).map(Typed::boolean)
            }
            (_, None) => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.operate(left, &symbol, right)
            }
        }
    }

    /// Applies any binary operator to two values.
    pub(super) fn operate(&mut self, left: Typed, symbol: &str, right: Typed) -> Result<Typed> {
        if let Some(operator) = comparison(symbol) {
            return self.compare(left, operator, right).map(Typed::boolean);
        }
        let is_numeric = |value: &Typed, other: &Typed| {
            is_number(value.ty) || value.is_unknown() && is_number(other.ty)
        };
        match (symbol, Arithmetic::from_symbol(symbol)) {
            (_, Some(operator)) if is_numeric(&left, &right) && is_numeric(&right, &left) => {
                self.arithmetic(left, operator, right)
            }
            (_, Some(_)) if left.is_unknown() && right.is_unknown() => {
                bail!(AMBIGUOUS_FUNCTION, "operator is not unique: unknown {symbol} unknown")
            }
            ("!~" | "!~*" | "!~~" | "!~~*", _) => {
                Ok(Typed::boolean(!self.operate(left, &symbol[1..], right)?.expr))
            }
            ("~~" | "~~*", _) if !left.ty.is(Base::Bytea) => self.like(left, symbol, right),
            ("~" | "~*", _) => {
                let left = self.padded(left);
                self.call_named(symbol, vec![left, right])
            }
            ("||", _) => self.concatenate(left, right),
            _ => self.call_named(symbol, vec![left, right]),
        }
    }

    /// Gives an untyped operand the other's type.
    pub(super) fn alike(&mut self, left: Typed, right: Typed) -> Result<(Typed, Typed)> {
        let like =
            |other: Type| if other.is(Base::Varchar) { Type::TEXT } else { other.unmodified() };
        Ok(match (left.is_unknown(), right.is_unknown()) {
            (true, true) => (self.settle(left)?, self.settle(right)?),
            (true, false) => (self.coerce(left, like(right.ty), Coercion::Implicit)?, right),
            (false, true) => {
                let ty = like(left.ty);
                (left, self.coerce(right, ty, Coercion::Implicit)?)
            }
            (false, false) => (left, right),
        })
    }

    pub(super) fn arithmetic(
        &mut self,
        left: Typed,
        operator: Arithmetic,
        right: Typed,
    ) -> Result<Typed> {
        let (left, right) = self.alike(left, right)?;
        // Beside a decimal, an integer constant counts for the digits that it has.
        let fitted = |value: Typed, other: Type| match value.as_integer() {
            Some(constant) if other.is(Base::Numeric) => Typed::numeric(constant.into()),
            _ => value,
        };
        let types = [left.ty, right.ty];
        let (left, right) = (fitted(left, types[1]), fitted(right, types[0]));
        let (operator, right) = match operator {
            Arithmetic::Divide
                if left.literal().is_none()
                    && let Some(inverse) = exact_inverse(left.ty, &right) =>
            {
                (Arithmetic::Multiply, Typed::numeric(inverse))
            }
            _ => (operator, right),
        };
        let ([to_left, to_right], result) =
            operator.typing(left.ty, right.ty).ok_or_else(|| no_such_operator("%", &types))?;
        let arguments = vec![
            self.convert(left, to_left, Coercion::Implicit)?,
            self.convert(right, to_right, Coercion::Implicit)?,
        ];
        Ok(self.call(operator.function(), arguments, result))
    }

    /// Text joins with any other scalar, by way of that one's cast to text.
    fn concatenate(&mut self, left: Typed, right: Typed) -> Result<Typed> {
        let is_text = |value: &Typed| value.ty.is_string() || value.is_unknown();
        let has_own_operator = |value: &Typed, other: &Typed| {
            value.ty.is_array
                || matches!(value.ty.base, Base::Bytea | Base::Jsonb) && other.is_unknown()
        };
        let mut operands = vec![left, right];
        if operands.iter().any(is_text)
            && !has_own_operator(&operands[0], &operands[1])
            && !has_own_operator(&operands[1], &operands[0])
        {
            operands = operands
                .into_iter()
                .map(|value| self.convert(value, Type::TEXT, Coercion::Explicit))
                .try_collect()?;
        }
        self.call_named("||", operands)
    }

    /// A `char(n)` with its padding, which patterns and `octet_length` see.
    pub(super) fn padded(&self, value: Typed) -> Typed {
        if value.ty.is(Base::Bpchar) {
            self.call(&internal::OUTPUT_TEXT, vec![value], Type::TEXT)
        } else {
            value
        }
    }

    fn like(&mut self, text: Typed, symbol: &str, pattern: Typed) -> Result<Typed> {
        if !is_implicit(text.ty, Type::TEXT) || !is_implicit(pattern.ty, Type::TEXT) {
            return Err(no_such_operator(symbol, &[text.ty, pattern.ty]));
        }
        let text = self.convert(self.padded(text), Type::TEXT, Coercion::Implicit)?;
        let pattern = self.convert(pattern, Type::TEXT, Coercion::Implicit)?;
        // Arrow is quick for a plain prefix, suffix or part, and DataFusion can prune files by it.
        let is_plain = |pattern: &str| {
            let rest = pattern.strip_prefix('%').unwrap_or(pattern);
            !rest.strip_suffix('%').unwrap_or(rest).contains(['%', '_', '\\'])
        };
        if symbol != "~~" || !pattern.as_text().is_some_and(is_plain) {
            return self.call_named(symbol, vec![text, pattern]);
        }
        let like = Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, false);
        Ok(Typed::boolean(Expr::Like(like)))
    }

    pub(super) fn pattern(
        &mut self,
        kind: Pattern,
        negated: bool,
        any: bool,
        [text, pattern]: [&Ast; 2],
        escape: Option<&Ast>,
    ) -> Result<Typed> {
        let symbol = kind.symbol(negated);
        if let Some(patterns) = prefixed(pattern, "ALL") {
            return self.quantified_by(text, &symbol, unparenthesized(patterns), true);
        }
        if let Some(patterns) = prefixed(pattern, "SOME").or(any.then_some(pattern)) {
            return self.quantified_by(text, &symbol, unparenthesized(patterns), false);
        }
        let (text, mut pattern) = (self.expr(text)?, self.expr(pattern)?);
        if escape.is_some() || kind == Pattern::Similar {
            let escape =
                escape.map_or_else(|| Ok(Typed::text("\\")), |escape| self.expr(escape))?;
            let rewrite =
                if kind == Pattern::Similar { "similar_to_escape" } else { "like_escape" };
            pattern = self.call_named(rewrite, vec![pattern, escape])?;
        }
        self.operate(text, &symbol, pattern)
    }

    fn overlaps(&mut self, left: &Ast, right: &Ast) -> Result<Typed> {
        let mut period = |expr| {
            let Ok([from, to]) = <[Typed; 2]>::try_from(self.operands(expr)?) else {
                bail!(SYNTAX_ERROR, "wrong number of parameters on a side of OVERLAPS");
            };
            let to =
                if to.ty.is(Base::Interval) { self.operate(from.clone(), "+", to)? } else { to };
            let is_reversed = self.compare(to.clone(), Operator::Lt, from.clone())?;
            let (ends, ty) = self.unify(vec![from, to], "OVERLAPS")?;
            let pick = |first: usize| {
                Typed::new(
                    build::case(
                        vec![(is_reversed.clone(), ends[1 - first].clone())],
                        Some(ends[first].clone()),
                    ),
                    ty,
                )
            };
            Ok::<_, Error>((pick(0), pick(1)))
        };
        let ((start, end), (other_start, other_end)) = (period(left)?, period(right)?);
        let start_together = self.compare(start.clone(), Operator::Eq, other_start.clone())?;
        let cross = self.compare(start, Operator::Lt, other_end)?.and(self.compare(
            other_start,
            Operator::Lt,
            end,
        )?);
        Ok(Typed::boolean(start_together.or(cross)))
    }
}

/// One over a constant such as 2 or 100.0, if its product with any value of `dividend` is an exact
/// decimal. That stays on integer arithmetic, which a quotient does not.
fn exact_inverse(dividend: Type, divisor: &Typed) -> Option<Numeric> {
    const MAX_SHIFT: usize = 6;
    let &ScalarValue::Decimal128(Some(value @ 1..), _, scale) = divisor.literal()? else {
        return None;
    };
    let own = Numeric::new(value, scale.into()).normalized();
    let shift = (0..=MAX_SHIFT).find(|&shift| POWERS_OF_TEN[shift] % own.coefficient() == 0)?;
    let inverse =
        Numeric::new(POWERS_OF_TEN[shift] / own.coefficient(), shift as i32 - own.scale());
    let digits = i32::from(exact_digits(dividend)?.0) + inverse.digits().max(inverse.scale());
    ((0..=MAX_SHIFT as i32).contains(&inverse.scale()) && digits <= MAX_INVERTED_DIGITS)
        .then_some(inverse)
}

/// A longer product would leave too little room for what is then done with it.
const MAX_INVERTED_DIGITS: i32 = 24;
