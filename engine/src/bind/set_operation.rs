//! UNION, INTERSECT and EXCEPT.

use datafusion::logical_expr::{Expr, lit};
use firesteel_catalog::{Error, Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::block::unnest;
use super::{Binder, Bound, Typed};
use crate::plan::build;
use crate::postgres::aggregate::sum;
use crate::postgres::function::arithmetic::Arithmetic;

pub fn check_widths(left: &Bound, right: &Bound, construct: &str) -> Result<()> {
    if left.columns.len() != right.columns.len() {
        bail!(SYNTAX_ERROR, "each {construct} query must have the same number of columns");
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, operation: &SetExpr) -> Result<Bound> {
        let SetExpr::SetOperation { op, set_quantifier, .. } = operation else {
            return self.body(operation);
        };
        let is_all = match set_quantifier {
            SetQuantifier::All => true,
            SetQuantifier::None | SetQuantifier::Distinct => false,
            other => return Err(Error::unsupported(format_args!("{op} {other}"))),
        };
        // A chain of unions, which may be hundreds long, becomes one.
        let (mut operands, mut rest) = (Vec::new(), operation);
        while let SetExpr::SetOperation { left, op: inner, set_quantifier: quantifier, right } =
            rest
            && (operands.is_empty()
                || *op == SetOperator::Union && (inner, quantifier) == (op, set_quantifier))
        {
            operands.push(right.as_ref());
            rest = left;
        }
        let mut inputs: Vec<Bound> = [rest]
            .into_iter()
            .chain(operands.into_iter().rev())
            .map(|operand| self.body(operand))
            .try_collect()?;
        inputs
            .iter()
            .tuple_windows()
            .try_for_each(|(left, right)| check_widths(left, right, &op.to_string()))?;
        if *op == SetOperator::Union {
            let mut all = self.union_all(inputs, "UNION")?;
            all.plan = if is_all { all.plan } else { self.distinct(all.plan, &mut all.columns)? };
            return Ok(all);
        }
        for (side, input) in inputs.iter().enumerate() {
            if is_all || side == 1 && *op != SetOperator::Intersect {
                self.refuse_recursion(&input.plan, &op.to_string())?;
            }
        }
        // Each row is tagged with its side, and each distinct row counts its tags.
        for (side, input) in inputs.iter_mut().enumerate() {
            input.columns.extend(
                [0, 1].map(|tag| Typed::constant(i64::from(side == tag), Type::INT8).named("side")),
            );
        }
        let mut all = self.union_all(inputs, &op.to_string())?;
        let tags = all.columns.split_off(all.columns.len() - 2);
        let total = |tag: super::Named| {
            self.name_freshly("count", sum(Type::INT8).call(vec![tag.value.expr]))
        };
        let (totals, counts): (Vec<Expr>, Vec<Expr>) = tags.into_iter().map(total).unzip();
        let (plan, keys) = self.group(
            all.plan,
            &all.columns.iter().map(|column| column.value.clone()).collect_vec(),
            totals,
        )?;
        all.columns.iter_mut().zip(keys).for_each(|(column, key)| column.value.expr = key);
        let [left, right] = [0, 1].map(|side| Typed::new(counts[side].clone(), Type::INT8));
        let is_intersect = *op == SetOperator::Intersect;
        all.plan = if is_all {
            let copies = if is_intersect {
                self.extreme(vec![left, right], false)?
            } else {
                self.arithmetic(left, Arithmetic::Subtract, right)?
            };
            let series = self
                .call_named("generate_series", vec![Typed::constant(1i64, Type::INT8), copies])?;
            unnest(plan, vec![(series.expr, self.fresh("copy"))])?
        } else {
            let in_right =
                if is_intersect { right.expr.gt(lit(0i64)) } else { right.expr.eq(lit(0i64)) };
            build::filter(plan, vec![left.expr.gt(lit(0i64)), in_right])?
        };
        Ok(all)
    }

    fn union_all(&mut self, inputs: Vec<Bound>, construct: &str) -> Result<Bound> {
        let (mut projections, mut columns) = (vec![Vec::new(); inputs.len()], Vec::new());
        for (position, first) in inputs[0].columns.iter().enumerate() {
            let values = inputs.iter().map(|input| {
                input
                    .untyped_constant(position)
                    .unwrap_or_else(|| input.columns[position].value.clone())
            });
            let (converted, ty) = self.unify(values.collect(), construct)?;
            let column = self.fresh(&first.name);
            self.records.inherit(&Expr::Column(column.clone()), &converted);
            projections
                .iter_mut()
                .zip(converted)
                .for_each(|(projection, value)| projection.push(value.alias(&column.name)));
            columns.push(Typed::new(Expr::Column(column), ty).named(&first.name));
        }
        let plans = inputs
            .into_iter()
            .zip(projections)
            .map(|(input, projection)| build::project(input.plan, projection));
        Ok(Bound { plan: build::union(plans.try_collect()?)?, columns, order: Vec::new() })
    }
}

impl Bound {
    /// The literal or parameter behind an output that has no type yet, so that it can take one.
    pub(super) fn untyped_constant(&self, position: usize) -> Option<Typed> {
        let value = &self.columns[position].value;
        let datafusion::logical_expr::LogicalPlan::Projection(projection) = &self.plan else {
            return None;
        };
        let index = projection
            .schema
            .maybe_index_of_column(value.expr.try_as_col().filter(|_| value.is_unknown())?)?;
        let constant = projection.expr[index].clone().unalias();
        matches!(constant, Expr::Literal(..) | Expr::Placeholder(_))
            .then_some(Typed::new(constant, value.ty))
    }
}
