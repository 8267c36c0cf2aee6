//! Comparisons of values and rows, IN lists, and ANY and ALL over arrays.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use firesteel_catalog::{Base, Category, Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{BinaryOperator, Expr as Ast};

use super::expr::unparenthesized;
use super::operator::symbol;
use super::typed::{no_such_operator, types_of};
use super::{Binder, Typed};
use crate::error::FromDataFusion;
use crate::parse::prefixed;
use crate::plan::build::{self, all, any};
use crate::postgres::coercion::{Coercion, common_type, exact_digits, is_implicit, is_number};
use crate::postgres::function::arithmetic::common_number;
use crate::postgres::function::internal;

pub fn comparison(symbol: &str) -> Option<Operator> {
    Some(match symbol {
        "=" => Operator::Eq,
        "<>" | "!=" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        _ => return None,
    })
}

/// The type in which two values are compared.
pub fn comparison_type(left: Type, right: Type) -> Option<Type> {
    let is_text = |ty: Type| ty.is_string() || ty.is(Base::Char);
    match (left.base, right.base) {
        (Base::Json, _) => None,
        _ if is_number(left) && is_number(right) => Some(common_number(left, right)),
        _ if left.is_oid() && is_implicit(right, Type::OID)
            || right.is_oid() && is_implicit(left, Type::OID) =>
        {
            Some(Type::OID)
        }
        (Base::Bpchar, Base::Varchar) | (Base::Varchar, Base::Bpchar) if !left.is_array => {
            Some(Type::of(Base::Bpchar))
        }
        _ if is_text(left) && is_text(right) => Some(Type::TEXT),
        _ if left.category() == Category::Array && left.base != right.base => None,
        _ if is_implicit(left, right) || is_implicit(right, left) => common_type(&[left, right])
            .ok()
            .or(Some(Type::INTERVAL))
            .map(|ty| if left.is_array && left != right { ty.unmodified() } else { ty }),
        _ => None,
    }
}

impl Binder<'_> {
    /// Something that Arrow compares for equality as PostgreSQL compares `value`.
    pub(super) fn equality_key(&mut self, value: Typed) -> Result<Typed> {
        let value = self.settle(value)?;
        match value.ty.base {
            Base::Json => bail!(
                UNDEFINED_FUNCTION,
                "could not identify an equality operator for type {}",
                value.ty.sql_name()
            ),
            Base::Interval | Base::Jsonb if value.ty.is_array => self.order_key(value),
            Base::Jsonb => Ok(self.call(&internal::JSON_KEY, vec![value], Type::JSONB)),
            Base::Interval => {
                Ok(self.call(&internal::SORT_KEY, vec![value], Type::inferred_decimal(38, 0)))
            }
            _ => Ok(value),
        }
    }

    /// Something that Arrow sorts as PostgreSQL sorts `value`.
    pub(super) fn order_key(&mut self, value: Typed) -> Result<Typed> {
        match value.ty {
            ty if ty.base == Base::Json => bail!(
                UNDEFINED_FUNCTION,
                "could not identify an ordering operator for type {}",
                ty.sql_name()
            ),
            ty if ty.base == Base::Record => self.record_key(value),
            ty if ty.is_float() => Ok(self.call(&internal::SORT_KEY, vec![value], ty)),
            ty if ty.is_array || ty.is(Base::Jsonb) => {
                Ok(self.call(&internal::SORT_KEY, vec![value], Type::BYTEA))
            }
            _ => self.equality_key(value),
        }
    }

    /// An equality key for DataFusion's sets and sorted runs, which tell a float's zeros apart.
    pub(super) fn partition_key(&mut self, value: Typed) -> Result<Expr> {
        Ok(if value.ty.is_float() { self.order_key(value)? } else { self.equality_key(value)? }
            .expr)
    }

    /// `constant` as a value of `ty`, if that loses nothing. Comparing in a column's own type
    /// leaves the column bare, so that scans can use its statistics and its encoding.
    fn narrowed(&mut self, constant: &Typed, ty: Type) -> Option<Typed> {
        let is_exact = exact_digits(ty).is_some() && exact_digits(constant.ty).is_some();
        let is_day = ty.is(Base::Date) && constant.ty.is(Base::Timestamp);
        constant.literal().filter(|_| is_exact || is_day)?;
        let narrow = self.convert(constant.clone(), ty, Coercion::Explicit).ok()?;
        (self.convert(narrow.clone(), constant.ty, Coercion::Explicit).ok()? == *constant)
            .then_some(narrow)
    }

    /// Converts two values to the one type that they are compared in.
    pub(super) fn comparable(
        &mut self,
        left: Typed,
        symbol: &str,
        right: Typed,
    ) -> Result<(Typed, Typed)> {
        let (left, right) = self.alike(left, right)?;
        let ty = comparison_type(left.ty, right.ty)
            .ok_or_else(|| no_such_operator(symbol, &[left.ty, right.ty]))?;
        if let Some(right) = self.narrowed(&right, left.ty) {
            return Ok((left, right));
        }
        if let Some(left) = self.narrowed(&left, right.ty) {
            return Ok((left, right));
        }
        Ok((
            self.convert(left, ty, Coercion::Implicit)?,
            self.convert(right, ty, Coercion::Implicit)?,
        ))
    }

    pub(super) fn compare(
        &mut self,
        left: Typed,
        operator: Operator,
        right: Typed,
    ) -> Result<Expr> {
        let is_ordering =
            matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
        let symbol = match operator {
            Operator::NotEq => "<>".to_owned(),
            _ if is_ordering => operator.to_string(),
            _ => "=".to_owned(),
        };
        let (left, right) = self.comparable(left, &symbol, right)?;
        if is_ordering && left.ty.is(Base::Record) {
            self.records.check_alike(&left.expr, &right.expr)?;
        }
        // DataFusion's comparisons already take the two zeros of a float as equal.
        let key =
            if is_ordering && !left.ty.is_float() { Self::order_key } else { Self::equality_key };
        let is_null = |side: &Typed| side.literal().is_some_and(ScalarValue::is_null);
        let is_unknown = (is_null(&left) || is_null(&right))
            && !matches!(operator, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom);
        let test = binary_expr(key(self, left)?.expr, operator, key(self, right)?.expr);
        // As in PostgreSQL, the other side is then not evaluated, and cannot fail.
        Ok(if is_unknown { build::null_boolean() } else { test })
    }

    /// Rows compare field by field, and the first unequal pair decides an ordering.
    pub(super) fn compare_rows(
        &mut self,
        left: Vec<Typed>,
        operator: Operator,
        right: Vec<Typed>,
    ) -> Result<Expr> {
        let is_record = |side: &[Typed]| matches!(side, [only] if only.ty.is(Base::Record));
        if left.len() != right.len() && is_record(&left) {
            let right = vec![self.record(right)?];
            return self.compare_rows(left, operator, right);
        }
        if left.len() != right.len() && is_record(&right) {
            let left = vec![self.record(left)?];
            return self.compare_rows(left, operator, right);
        }
        if left.len() != right.len() {
            bail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
        }
        let mut pairs = left.into_iter().zip(right);
        let strict = match operator {
            Operator::Lt | Operator::LtEq => Operator::Lt,
            Operator::Gt | Operator::GtEq => Operator::Gt,
            _ => {
                let tests =
                    pairs.map(|(left, right)| self.compare(left, operator, right)).try_collect()?;
                return Ok(if matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom) {
                    all(tests)
                } else {
                    any(tests)
                });
            }
        };
        let (left, right) =
            pairs.next_back().ok_or_else(|| Error::unsupported("comparing rows of zero length"))?;
        let last = self.compare(left, operator, right)?;
        pairs.try_rfold(last, |rest, (left, right)| {
            let equal = self.compare(left.clone(), Operator::Eq, right.clone())?;
            Ok(self.compare(left, strict, right)?.or(equal.and(rest)))
        })
    }

    pub(super) fn distinctness(
        &mut self,
        left: &Ast,
        right: &Ast,
        is_distinct: bool,
    ) -> Result<Typed> {
        let operator =
            if is_distinct { Operator::IsDistinctFrom } else { Operator::IsNotDistinctFrom };
        let (left, right) = (self.operands(left)?, self.operands(right)?);
        self.compare_rows(left, operator, right).map(Typed::boolean)
    }

    pub(super) fn between(
        &mut self,
        value: &Ast,
        low: &Ast,
        high: &Ast,
        negated: bool,
    ) -> Result<Typed> {
        let symmetric = prefixed(low, "SYMMETRIC");
        let low = symmetric.or(prefixed(low, "ASYMMETRIC")).unwrap_or(low);
        let (value, low, high) = (self.operands(value)?, self.operands(low)?, self.operands(high)?);
        let reversed = symmetric.map(|_| (high.clone(), low.clone()));
        let mut tests = Vec::new();
        for (low, high) in [(low, high)].into_iter().chain(reversed) {
            let mut test = |operator, bound| self.compare_rows(value.clone(), operator, bound);
            tests.push(match negated {
                true => test(Operator::Lt, low)?.or(test(Operator::Gt, high)?),
                false => test(Operator::GtEq, low)?.and(test(Operator::LtEq, high)?),
            });
        }
        Ok(Typed::boolean(if negated { all(tests) } else { any(tests) }))
    }

    pub(super) fn in_list(&mut self, value: &Ast, list: &[Ast]) -> Result<Typed> {
        match <[Typed; 1]>::try_from(self.operands(value)?) {
            Ok([value]) => {
                let items = self.exprs(list)?;
                self.is_among(value, items).map(Typed::boolean)
            }
            Err(row) => {
                let equals = |item| {
                    self.operands(item)
                        .and_then(|item| self.compare_rows(row.clone(), Operator::Eq, item))
                };
                Ok(Typed::boolean(any(list.iter().map(equals).try_collect()?)))
            }
        }
    }

    fn is_among(&mut self, value: Typed, items: Vec<Typed>) -> Result<Expr> {
        if items.len() > 1
            && items.iter().all(|item| item.literal().is_some())
            && let Some((value, items)) = self.comparable_list(&value, &items)?
        {
            let items = items.into_iter().map(|item| self.partition_key(item)).try_collect()?;
            return Ok(self.partition_key(value)?.in_list(items, false));
        }
        Ok(any(items
            .into_iter()
            .map(|item| self.compare(value.clone(), Operator::Eq, item))
            .try_collect()?))
    }

    /// Converts a value and the candidates that it is tested against to one type, if they have one.
    pub(super) fn comparable_list(
        &mut self,
        value: &Typed,
        items: &[Typed],
    ) -> Result<Option<(Typed, Vec<Typed>)>> {
        let mut types = types_of(items);
        types.insert(0, value.ty);
        let Ok(common) = common_type(&types) else { return Ok(None) };
        if common.is_array || types.iter().any(|&ty| !is_implicit(ty, common)) {
            return Ok(None);
        }
        let read = |item: &Typed| {
            self.coerce(
                item.clone(),
                if item.is_unknown() { common.unmodified() } else { item.ty },
                Coercion::Implicit,
            )
        };
        let mut values: Vec<Typed> = [value].into_iter().chain(items).map(read).try_collect()?;
        let own = values[0].ty;
        let narrow = |item: &Typed| {
            if item.ty == own { Some(item.clone()) } else { self.narrowed(item, own) }
        };
        if let Some(narrowed) = values[1..].iter().map(narrow).collect() {
            return Ok(Some((values.swap_remove(0), narrowed)));
        }
        let (exprs, ty) = self.unify(values, "IN")?;
        let mut values = exprs.into_iter().map(|expr| Typed::new(expr, ty));
        Ok(values.next().map(|value| (value, values.collect())))
    }

    pub(super) fn quantified(
        &mut self,
        left: &Ast,
        operator: &BinaryOperator,
        right: &Ast,
        is_all: bool,
    ) -> Result<Typed> {
        self.quantified_by(left, &symbol(operator), right, is_all)
    }

    /// `left op ANY (right)` or `left op ALL (right)`.
    pub(super) fn quantified_by(
        &mut self,
        left: &Ast,
        symbol: &str,
        right: &Ast,
        is_all: bool,
    ) -> Result<Typed> {
        if let Ast::Subquery(query) = right {
            // `x op ALL (…)` is `NOT (x negated-op ANY (…))`.
            let found = self.any_subquery(left, symbol, query, is_all)?;
            return Ok(if is_all { Typed::boolean(!found.expr) } else { found });
        }
        let (value, mut array) = (self.expr(left)?, self.expr(unparenthesized(right))?);
        if array.is_unknown() {
            let element = if value.is_unknown() || value.ty.is(Base::Varchar) {
                Type::TEXT
            } else {
                value.ty.unmodified()
            };
            array = self.convert(array, element.array(), Coercion::Implicit)?;
        }
        if !array.ty.is_array {
            return Err(error!(
                WRONG_OBJECT_TYPE,
                "op ANY/ALL (array) requires array on right side"
            ));
        }
        let element = array.ty.element();
        if let Some(ScalarValue::List(list)) = array.literal().filter(|list| !list.is_null()) {
            let items = list.value(0);
            let item = |index| {
                Ok(Typed::computed(ScalarValue::try_from_array(&items, index).sql()?, element))
            };
            let items: Vec<Typed> = (0..items.len()).map(item).collect::<Result<_>>()?;
            return Ok(Typed::boolean(match (comparison(symbol), is_all) {
                (Some(Operator::Eq), false) => self.is_among(value, items)?,
                (Some(Operator::NotEq), true) => !self.is_among(value, items)?,
                _ => {
                    let tests = items.into_iter().map(|item| {
                        self.operate(value.clone(), symbol, item)
                            .and_then(|test| self.condition(test, "ANY"))
                    });
                    if is_all { all(tests.try_collect()?) } else { any(tests.try_collect()?) }
                }
            }));
        }
        let Some(operator) = comparison(symbol) else {
            self.needs_values |= matches!(array.expr, Expr::Placeholder(_));
            return match array.expr {
                Expr::Placeholder(_) | Expr::Literal(..) => {
                    Ok(Typed::boolean(build::null_boolean()))
                }
                _ => {
                    let found = self.any_element(value, symbol, array, is_all)?;
                    Ok(if is_all { Typed::boolean(!found.expr) } else { found })
                }
            };
        };
        let value = if value.is_unknown() {
            self.convert(value, element.unmodified(), Coercion::Implicit)?
        } else {
            value
        };
        let ty = comparison_type(value.ty, element)
            .ok_or_else(|| no_such_operator(symbol, &[value.ty, element]))?;
        let arguments = vec![
            self.convert(value, ty, Coercion::Implicit)?,
            self.convert(array, ty.array(), Coercion::Implicit)?,
            Typed::text(&operator.to_string()),
            Typed::constant(is_all, Type::BOOL),
        ];
        Ok(self.call(&internal::QUANTIFIED, arguments, Type::BOOL))
    }
}
