//! Turns a join whose right side refers to its left into ordinary joins, after Neumann and
//! Kemper, "Unnesting Arbitrary Queries" (2015).
//!
//! Conditions near the top of the right side simply become join conditions. For the rest, the
//! right side is evaluated once for the whole domain: the distinct values that the left side
//! has in the columns referred to. The domain is pushed down until nothing below refers outward.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, FetchType, Join, JoinType, Limit, LogicalPlan,
    Operator, SkipType, lit,
};
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::Binder;
use crate::error::{FromDataFusion, IntoDataFusion};
use crate::plan::inspect::{
    contains, may_fail, may_fail_on_selected_rows, outer_columns, replace, walk_plan,
};
use crate::plan::{Table, build};

pub struct Domain {
    source: LogicalPlan,
    pub columns: Vec<Column>,
    /// The working tables of the recursive queries being rewritten, which now hold the domain too.
    pub working: Vec<(String, SchemaRef)>,
    /// Whether the domain was joined in anywhere. If not, equalities stood in for it, and the
    /// pushed plan has no NULL in its copies of the columns.
    is_joined: bool,
    /// Whether it leaves out rows for which the plan must not run.
    is_guarded: bool,
    /// Whether the plan might fail on a row that no outer row asks for, so that nothing may stand
    /// in for the domain.
    computes: bool,
}

/// A plan with the domain pushed into it, and its copy of each of the domain's columns.
pub type Pushed = (LogicalPlan, Vec<Expr>);

impl Domain {
    fn position(&self, expr: &Expr) -> Option<usize> {
        let Expr::OuterReferenceColumn(_, column) = expr else { return None };
        self.columns.iter().position(|own| own == column)
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> bool {
        let mut is_used = outer_columns(plan).iter().any(|column| self.columns.contains(column));
        walk_plan(plan, &mut |node| is_used |= self.widened(node).is_some());
        is_used || self.is_only_guard() && may_fail(plan)
    }

    /// A guard alone is one row or none, and so is cheap to put under all that can fail.
    fn is_only_guard(&self) -> bool {
        self.is_guarded && self.columns.len() == 1
    }

    /// The name and new columns of the working table that `node` scans, if it is one of ours.
    fn widened(&self, node: &LogicalPlan) -> Option<&(String, SchemaRef)> {
        let table = Table::working(node)?;
        self.working.iter().find(|(name, _)| *name == table.name)
    }

    fn resolve(&self, expr: Expr, copies: &[Expr]) -> Result<Expr> {
        replace(expr, |part| self.position(part).map(|position| copies[position].clone()))
    }

    fn resolve_all(&self, exprs: Vec<Expr>, copies: &[Expr]) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.resolve(expr, copies)).collect()
    }

    fn matching(&self, copies: &[Expr]) -> Vec<Expr> {
        let equal = if self.is_joined { build::not_distinct } else { Expr::eq };
        self.columns
            .iter()
            .zip(copies)
            .map(|(own, copy)| equal(Expr::Column(own.clone()), copy.clone()))
            .collect()
    }
}

fn refers_to(expr: &Expr, schema: &DFSchema) -> bool {
    contains(
        expr,
        |part| matches!(part, Expr::OuterReferenceColumn(_, column) if schema.has_column(column)),
    )
}

fn refer_inward(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    replace(expr, |part| match part {
        Expr::OuterReferenceColumn(_, column) if schema.has_column(column) => {
            Some(Expr::Column(column.clone()))
        }
        _ => None,
    })
}

/// Makes the columns of `schema` in `expr` into outer references.
pub fn refer_outward(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    replace(expr, |part| {
        let column = part.try_as_col()?;
        Some(Expr::OuterReferenceColumn(
            schema.field(schema.maybe_index_of_column(column)?).clone(),
            column.clone(),
        ))
    })
}

/// The columns of an aggregate that was outer joined, with a missing count as zero.
pub fn values_when_empty(plan: &LogicalPlan) -> Vec<Expr> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return build::columns(plan) };
    let is_count = |call: &Expr| matches!(call.clone().unalias(), Expr::AggregateFunction(call) if call.func.name() == "count");
    let counts = std::iter::repeat_n(false, aggregate.group_expr.len())
        .chain(aggregate.aggr_expr.iter().map(is_count));
    let value = |(column, is_count): (Column, bool)| match is_count {
        true => build::or_else(Expr::Column(column.clone()), lit(0i64)).alias(column.name),
        false => Expr::Column(column),
    };
    plan.schema().columns().into_iter().zip(counts).map(value).collect()
}

fn owned(plan: &Arc<LogicalPlan>) -> LogicalPlan {
    plan.as_ref().clone()
}

fn join_conditions(join: &Join) -> Vec<Expr> {
    join.filter.clone().map(split_conjunction_owned).unwrap_or_default()
}

/// Rebuilds a node over a new input, after `rewrite` has changed its expressions.
fn rebuild(
    node: &LogicalPlan,
    input: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let expressions = match node {
        LogicalPlan::Unnest(_) => Vec::new(),
        _ => node.expressions().into_iter().map(&mut rewrite).try_collect()?,
    };
    node.with_new_exprs(expressions, vec![input]).sql()
}

impl Binder<'_> {
    /// Joins `left` and `right`, which may refer to the columns of `left`.
    pub(super) fn dependent_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        mut conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let schema = left.schema().clone();
        let referred = |plan: &LogicalPlan| {
            outer_columns(plan).into_iter().filter(|column| schema.has_column(column)).collect_vec()
        };
        if referred(&right).is_empty() {
            return build::join(left, right, kind, conditions);
        }
        if kind == JoinType::Inner && is_row_wise(&right) {
            return build::filter(graft(&right, left)?, conditions);
        }
        let (right, lifted) = self.lift(right, &schema)?;
        for condition in lifted {
            conditions.push(refer_inward(condition, &schema)?);
        }
        let columns = referred(&right);
        if columns.is_empty() {
            return build::join(left, right, kind, conditions);
        }
        let mut domain = Domain {
            source: left.clone(),
            columns,
            working: Vec::new(),
            is_joined: false,
            is_guarded: false,
            computes: may_fail_on_selected_rows(&right),
        };
        let is_summary = kind == JoinType::Inner
            && matches!(&right, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty());
        let attempt = |this: &mut Self, domain: &mut Domain| match &right {
            LogicalPlan::Aggregate(aggregate) if is_summary => {
                this.push_into_groups(aggregate, domain)
            }
            _ => this.push(&right, domain),
        };
        let (mut pushed, mut copies) = attempt(self, &mut domain)?;
        // The left side is now read twice, and both readings must agree.
        if domain.is_joined && crate::plan::inspect::may_vary(&left) {
            domain.source = self.evaluated_once(left, false)?;
            (pushed, copies) = attempt(self, &mut domain)?;
        }
        let matching = domain.matching(&copies);
        if is_summary {
            return build::filter(with_summary(domain.source, pushed, matching)?, conditions);
        }
        build::join(domain.source, pushed, kind, [conditions, matching].concat())
    }

    /// Joins subqueries that are aggregates without GROUP BY, each run only for the rows of `left`
    /// that meet its guard. The other rows get the aggregates' values over no rows.
    pub(super) fn guarded_joins(
        &mut self,
        left: LogicalPlan,
        subqueries: Vec<(LogicalPlan, Expr)>,
    ) -> Result<LogicalPlan> {
        if subqueries.is_empty() {
            return Ok(left);
        }
        let guards = subqueries.iter().map(|_| self.fresh("guard")).collect_vec();
        let named = subqueries
            .iter()
            .zip(&guards)
            .map(|((_, test), guard)| test.clone().alias(&guard.name));
        let left = self.evaluated_once(build::extend(left, named)?, false)?;
        let mut joined = left.clone();
        for ((subquery, _), guard) in subqueries.iter().zip(guards) {
            let LogicalPlan::Aggregate(aggregate) = subquery else {
                return Err(Error::internal("a guarded subquery is not an aggregate"));
            };
            let mut columns = outer_columns(subquery);
            columns.retain(|column| left.schema().has_column(column));
            columns.push(guard.clone());
            let source = build::filter(left.clone(), vec![Expr::Column(guard)])?;
            let mut domain = Domain {
                source,
                columns,
                working: Vec::new(),
                is_joined: false,
                is_guarded: true,
                computes: true,
            };
            let (pushed, copies) = self.push_into_groups(aggregate, &mut domain)?;
            joined = with_summary(joined, pushed, domain.matching(&copies))?;
        }
        Ok(joined)
    }

    /// Takes out the conditions that refer to `outer`, as far as they can be moved to the top.
    fn lift(&mut self, plan: LogicalPlan, outer: &DFSchemaRef) -> Result<(LogicalPlan, Vec<Expr>)> {
        let split = |conditions: Vec<Expr>| {
            conditions.into_iter().partition::<Vec<_>, _>(|condition| {
                refers_to(condition, outer) && !condition.is_volatile()
            })
        };
        match &plan {
            LogicalPlan::Filter(filter) => {
                let (input, below) = self.lift(owned(&filter.input), outer)?;
                let (lifted, kept) = split(split_conjunction_owned(filter.predicate.clone()));
                Ok((build::filter(input, kept)?, [below, lifted].concat()))
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.lift(owned(&sort.input), outer),
            // Lifting past a computation would run it on rows that the conditions exclude.
            LogicalPlan::Projection(projection)
                if projection
                    .expr
                    .iter()
                    .all(|expr| crate::plan::inspect::is_trivial(&expr.clone().unalias())) =>
            {
                let (input, lifted) = self.lift(owned(&projection.input), outer)?;
                let mut expressions = projection.expr.clone();
                let needed = lifted
                    .iter()
                    .flat_map(|condition| condition.column_refs().into_iter().sorted())
                    .unique()
                    .cloned()
                    .collect_vec();
                let mut exposed = Vec::new();
                for column in needed {
                    let (named, copy) =
                        self.name_freshly(&column.name.clone(), Expr::Column(column.clone()));
                    expressions.push(named);
                    exposed.push((column, copy));
                }
                let copy_of = |part: &Expr| {
                    exposed
                        .iter()
                        .find(|(column, _)| part.try_as_col() == Some(column))
                        .map(|(_, copy)| copy.clone())
                };
                Ok((
                    build::project(input, expressions)?,
                    lifted
                        .into_iter()
                        .map(|condition| replace(condition, copy_of))
                        .try_collect()?,
                ))
            }
            LogicalPlan::Join(join)
                if !matches!(join.join_type, JoinType::Right | JoinType::Full) =>
            {
                let (left, mut lifted) = self.lift(owned(&join.left), outer)?;
                let (mut right, mut kept) = (owned(&join.right), join_conditions(join));
                if join.join_type == JoinType::Inner {
                    let (own, from_right);
                    ((own, kept), (right, from_right)) = (split(kept), self.lift(right, outer)?);
                    lifted.extend(from_right.into_iter().chain(own));
                }
                Ok((build::join(left, right, join.join_type, kept)?, lifted))
            }
            _ => Ok((plan, Vec::new())),
        }
    }

    /// The distinct values of the domain, under fresh names.
    pub(super) fn instantiate(&mut self, domain: &mut Domain) -> Result<Pushed> {
        domain.is_joined = true;
        let (named, copies): (Vec<Expr>, Vec<Expr>) = domain
            .columns
            .iter()
            .map(|column| self.name_freshly(&column.name, Expr::Column(column.clone())))
            .unzip();
        Ok((
            build::aggregate(
                build::project(domain.source.clone(), named)?,
                copies.clone(),
                Vec::new(),
            )?,
            copies,
        ))
    }

    pub(super) fn push(&mut self, plan: &LogicalPlan, domain: &mut Domain) -> Result<Pushed> {
        if !domain.is_used_by(plan) {
            let (values, copies) = self.instantiate(domain)?;
            return Ok((build::join(values, plan.clone(), JoinType::Inner, Vec::new())?, copies));
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let conditions = split_conjunction_owned(filter.predicate.clone());
                let ((input, copies), conditions) =
                    match self.substitute(&filter.input, &conditions, domain)? {
                        Some(substituted) => substituted,
                        None => (self.push(&filter.input, domain)?, conditions),
                    };
                Ok((build::filter(input, domain.resolve_all(conditions, &copies)?)?, copies))
            }
            LogicalPlan::Projection(projection) => {
                let (input, copies) = self.push(&projection.input, domain)?;
                Ok((
                    build::project(
                        input,
                        [domain.resolve_all(projection.expr.clone(), &copies)?, copies.clone()]
                            .concat(),
                    )?,
                    copies,
                ))
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let (grouped, grouped_copies) = self.push_into_groups(aggregate, domain)?;
                let (values, copies) = self.instantiate(domain)?;
                let matching = copies
                    .iter()
                    .cloned()
                    .zip(grouped_copies)
                    .map(|(value, copy)| build::not_distinct(value, copy));
                Ok((with_summary(values, grouped, matching.collect())?, copies))
            }
            LogicalPlan::Aggregate(aggregate) => self.push_into_groups(aggregate, domain),
            LogicalPlan::Window(window) => {
                let (input, copies) = self.push(&window.input, domain)?;
                let per_value = |call: Expr| {
                    let partitioned = call.transform_down(|part| match part {
                        Expr::WindowFunction(mut call) => {
                            call.params.partition_by.extend(copies.iter().cloned());
                            Ok(Transformed::yes(Expr::WindowFunction(call)))
                        }
                        other => Ok(Transformed::no(other)),
                    });
                    partitioned
                        .and_then(|call| domain.resolve(call.data, &copies).into_datafusion())
                        .sql()
                };
                Ok((
                    build::window(
                        input,
                        window.window_expr.iter().cloned().map(per_value).try_collect()?,
                    )?,
                    copies,
                ))
            }
            LogicalPlan::Sort(sort) if !domain.is_only_guard() => self.push(&sort.input, domain),
            LogicalPlan::Limit(limit) if !domain.is_only_guard() => {
                self.push_into_limit(limit, domain)
            }
            LogicalPlan::Join(join) => self.push_into_join(join, domain),
            LogicalPlan::Union(union) => {
                let names =
                    domain.columns.iter().map(|column| self.fresh(&column.name)).collect_vec();
                let mut inputs = Vec::new();
                for input in &union.inputs {
                    let (pushed, copies) = self.push(input, domain)?;
                    let copies =
                        copies.into_iter().zip(&names).map(|(copy, name)| copy.alias(&name.name));
                    inputs.push(build::project(
                        pushed,
                        build::columns(input).into_iter().chain(copies).collect(),
                    )?);
                }
                Ok((build::union(inputs)?, names.into_iter().map(Expr::Column).collect()))
            }
            LogicalPlan::Unnest(_)
            | LogicalPlan::Extension(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_) => {
                let (input, copies) = self.push(plan.inputs()[0], domain)?;
                Ok((rebuild(plan, input, |expr| domain.resolve(expr, &copies))?, copies))
            }
            LogicalPlan::RecursiveQuery(query) => self.push_into_recursion(query, domain),
            _ => match domain.widened(plan) {
                Some((name, schema)) => self.scan_widened(plan, name, schema),
                None => Err(Error::internal(format_args!("{} refers outward", plan.display()))),
            },
        }
    }

    /// Where a filter equates every column of the domain with something of its own input, that
    /// can stand in for the domain, and the left side need not be read again. Also gives the
    /// conditions that are left.
    fn substitute(
        &mut self,
        input: &Arc<LogicalPlan>,
        conditions: &[Expr],
        domain: &Domain,
    ) -> Result<Option<(Pushed, Vec<Expr>)>> {
        if domain.computes || domain.is_used_by(input) {
            return Ok(None);
        }
        let (mut equals, mut rest) = (vec![None; domain.columns.len()], Vec::new());
        for condition in conditions {
            let equated = match condition {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                    [(left, right), (right, left)]
                        .into_iter()
                        .filter(|(_, own)| {
                            !own.is_volatile()
                                && !contains(own, |part| domain.position(part).is_some())
                        })
                        // A float's two zeros are equal, but would make two partitions of a window.
                        .filter(|(_, own)| {
                            own.get_type(input.schema()).is_ok_and(|ty| !ty.is_floating())
                        })
                        .find_map(|(outer, own)| {
                            Some((domain.position(outer)?, own.as_ref().clone()))
                        })
                }
                _ => None,
            };
            match equated {
                Some((position, own)) if equals[position].is_none() => equals[position] = Some(own),
                _ => rest.push(condition.clone()),
            }
        }
        let Some(equals) = equals.into_iter().collect::<Option<Vec<Expr>>>() else {
            return Ok(None);
        };
        let (own, mut rest): (Vec<_>, Vec<_>) = rest
            .into_iter()
            .partition(|condition| !contains(condition, |part| domain.position(part).is_some()));
        let (named, copies): (Vec<Expr>, Vec<Expr>) = equals
            .into_iter()
            .zip(&domain.columns)
            .map(|(own, column)| self.name_freshly(&column.name, own))
            .unzip();
        rest.extend(copies.iter().cloned().map(Expr::is_not_null));
        Ok(Some(((build::extend(build::filter(owned(input), own)?, named)?, copies), rest)))
    }

    fn push_into_groups(&mut self, aggregate: &Aggregate, domain: &mut Domain) -> Result<Pushed> {
        let (input, copies) = self.push(&aggregate.input, domain)?;
        let keys =
            [domain.resolve_all(aggregate.group_expr.clone(), &copies)?, copies.clone()].concat();
        Ok((
            build::aggregate(
                input,
                keys,
                domain.resolve_all(aggregate.aggr_expr.clone(), &copies)?,
            )?,
            copies,
        ))
    }

    fn push_into_limit(&mut self, limit: &Limit, domain: &mut Domain) -> Result<Pushed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type().sql()?, limit.get_fetch_type().sql()?)
        else {
            return Err(Error::internal("a LIMIT is not a constant"));
        };
        let (input, copies) = self.push(&limit.input, domain)?;
        let mut order = if let LogicalPlan::Sort(sort) = limit.input.as_ref() {
            sort.expr.clone()
        } else {
            Vec::new()
        };
        for key in &mut order {
            key.expr = domain.resolve(std::mem::take(&mut key.expr), &copies)?;
        }
        let last = fetch.map(|fetch| (fetch as i64).saturating_add(skip as i64));
        Ok((
            self.keep_ranked(
                input,
                build::ranking(None, copies.clone(), order),
                skip as i64,
                last,
            )?,
            copies,
        ))
    }

    fn push_into_join(&mut self, join: &Join, domain: &mut Domain) -> Result<Pushed> {
        let kind = join.join_type;
        let (mut left, mut right, mut conditions) =
            (owned(&join.left), owned(&join.right), join_conditions(join));
        let (copies, mut shown);
        if !domain.is_used_by(&right) && !matches!(kind, JoinType::Right | JoinType::Full) {
            (left, copies) = self.push(&left, domain)?;
            shown = copies.clone();
        } else if !domain.is_used_by(&left) && matches!(kind, JoinType::Inner | JoinType::Right) {
            (right, copies) = self.push(&right, domain)?;
            shown = copies.clone();
        } else {
            let right_copies;
            ((left, copies), (right, right_copies)) =
                (self.push(&left, domain)?, self.push(&right, domain)?);
            let pairs = || copies.iter().cloned().zip(right_copies.iter().cloned());
            conditions.extend(pairs().map(|(left, right)| build::not_distinct(left, right)));
            shown = match kind {
                JoinType::Right => right_copies.clone(),
                JoinType::Full => {
                    pairs().map(|(left, right)| build::or_else(left, right)).collect()
                }
                _ => copies.clone(),
            };
        }
        let mut joined = build::join(left, right, kind, domain.resolve_all(conditions, &copies)?)?;
        if kind == JoinType::Full {
            let named: Vec<Expr>;
            (named, shown) =
                shown.into_iter().map(|value| self.name_freshly("domain", value)).unzip();
            joined = build::extend(joined, named)?;
        }
        Ok((joined, shown))
    }
}

/// Gives each row of `left` its group of `grouped`, or the aggregates' values over no rows.
fn with_summary(
    left: LogicalPlan,
    grouped: LogicalPlan,
    matching: Vec<Expr>,
) -> Result<LogicalPlan> {
    let columns = [build::columns(&left), values_when_empty(&grouped)].concat();
    build::project(build::join(left, grouped, JoinType::Left, matching)?, columns)
}

/// Whether `plan` only computes and expands one row, as a function in FROM does.
fn is_row_wise(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => {
            is_row_wise(plan.inputs()[0])
        }
        _ => false,
    }
}

/// Does to each row of `left` what `plan` does to its one row.
fn graft(plan: &LogicalPlan, left: LogicalPlan) -> Result<LogicalPlan> {
    let Some(&input) = plan.inputs().first() else { return Ok(left) };
    let (schema, passed) = (left.schema().clone(), build::columns(&left));
    let input = graft(input, left)?;
    match plan {
        LogicalPlan::Projection(projection) => {
            let own = projection.expr.iter().map(|expr| refer_inward(expr.clone(), &schema));
            build::project(input, passed.into_iter().map(Ok).chain(own).try_collect()?)
        }
        _ => rebuild(plan, input, |expr| refer_inward(expr, &schema)),
    }
}
