//! One SELECT: its clauses are bound in the order in which they take effect.

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use firesteel_catalog::{Error, Result, bail};
use itertools::Itertools;
use sqlparser::ast::{
    self, BinaryOperator, Distinct, OrderByExpr, Select, SelectItem,
    SelectItemQualifiedWildcardKind,
};

use super::block::Clause;
use super::column_name::column_name;
use super::operator::terms;
use super::scope::Scope;
use super::{Binder, Bound, Named};
use crate::parse::hint::parse_hints;
use crate::parse::{identifier, is_star};
use crate::plan::build;

impl Binder<'_> {
    /// The result is not sorted yet, but has the columns that `order_by` needs. Also gives what
    /// FROM names.
    pub(super) fn select(
        &mut self,
        select: &Select,
        order_by: &[OrderByExpr],
    ) -> Result<(Bound, Scope)> {
        refuse_other_dialects(select)?;
        self.in_block(Default::default(), |this| {
            Ok((this.select_block(select, order_by)?, std::mem::take(&mut this.block().scope)))
        })
    }

    fn select_block(&mut self, select: &Select, order_by: &[OrderByExpr]) -> Result<Bound> {
        let hints = self.take_hints(parse_hints(&select.optimizer_hints)?)?;
        let (plan, scope) = self.from(&select.from)?;
        self.report_unmatched_hints();
        if let Some(name) =
            select.named_window.iter().map(|window| identifier(&window.0)).duplicates().next()
        {
            bail!(WINDOWING_ERROR, "window \"{name}\" is already defined");
        }
        (self.block().scope, self.block().named_windows) = (scope, select.named_window.clone());
        let mut plan = self.filter(plan, select.selection.as_ref())?;

        self.block().clause = Clause::Select;
        let mut targets = self.targets(&select.projection, !select.from.is_empty())?;
        let visible = targets.len();
        let group_by = self.group_by(&select.group_by, &mut targets)?;
        let having = select
            .having
            .as_ref()
            .map(|having| self.in_clause(Clause::Having, |this| this.predicate(having, "HAVING")));
        let mut having = having.transpose()?;
        let sorted: Vec<usize> = order_by
            .iter()
            .map(|item| self.sort_target(&item.expr, &mut targets, visible, "ORDER BY"))
            .try_collect()?;
        let clause = if targets.len() > visible {
            "ORDER BY"
        } else {
            "DISTRIBUTE BY, SORT BY and CLUSTER BY"
        };
        let arrangement = self.arrangement(select, &mut targets, visible)?;
        let distinct_on: Vec<usize> = match &select.distinct {
            Some(Distinct::On(keys)) => keys
                .iter()
                .map(|key| self.sort_target(key, &mut targets, visible, "DISTINCT ON"))
                .try_collect()?,
            _ => Vec::new(),
        };

        if !self.block().aggregates.is_empty() {
            self.refuse_recursive_aggregate(&select.from)?;
        }
        let block = self.block();
        if !group_by.is_absent()
            || having.is_some()
            || !block.aggregates.is_empty()
            || !block.groupings.is_empty()
        {
            let regrouping;
            (plan, regrouping) = self.attach_aggregation(plan, group_by)?;
            for expr in targets.iter_mut().map(|target| &mut target.value.expr).chain(&mut having) {
                *expr = self.regroup(std::mem::take(expr), &regrouping)?;
            }
        }
        if let Some(having) = having {
            plan = self
                .attach_steps_for(plan, &having)
                .and_then(|plan| build::filter(plan, vec![having]))?;
        }
        let plan =
            self.attach_steps_under(plan, targets.iter().map(|target| &target.value.expr))?;
        let mut plan = self.project(plan, &mut targets)?;

        if select.distinct == Some(Distinct::Distinct) {
            if targets.len() > visible {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "for SELECT DISTINCT, {clause} expressions must appear in select list"
                );
            }
            plan = self.distinct(plan, &mut targets)?;
        }
        let order: Vec<SortExpr> = sorted
            .iter()
            .zip(order_by)
            .map(|(&at, item)| self.sort_key(targets[at].value.clone(), item))
            .try_collect()?;
        if !distinct_on.is_empty() {
            plan = self.first_of_each(plan, &targets, &distinct_on, &sorted, &order)?;
        }
        let plan = self.observe(plan, &targets[..visible], &hints.observations)?;
        let plan = self.partition(plan, (&targets, visible), &hints.partitions, arrangement)?;
        targets.truncate(visible);
        Ok(Bound { plan, columns: targets, order })
    }

    /// WHERE. Plain conditions go first, so that subqueries see fewer rows.
    pub(super) fn filter(
        &mut self,
        plan: LogicalPlan,
        condition: Option<&ast::Expr>,
    ) -> Result<LogicalPlan> {
        let Some(condition) = condition else { return Ok(plan) };
        self.block().clause = Clause::Where;
        let (mut plain, mut dependent, mut joins) = (Vec::new(), Vec::new(), Vec::new());
        let conjuncts = terms(condition, &BinaryOperator::And);
        let construct = if conjuncts.len() > 1 { "AND" } else { "WHERE" };
        for conjunct in conjuncts {
            match self.semi_join(conjunct, &plan)? {
                Some(join) => joins.push(join),
                None => {
                    let test = self.predicate(conjunct, construct)?;
                    let is_plain =
                        test.column_refs().iter().all(|column| plan.schema().has_column(column));
                    if is_plain { &mut plain } else { &mut dependent }.push(test);
                }
            }
        }
        let mut plan = build::filter(plan, plain)?;
        for join in joins {
            for needed in &join.conditions {
                plan = self.attach_steps_for(plan, needed)?;
            }
            plan = self.dependent_join(plan, join.plan, join.kind, join.conditions)?;
            dependent.extend(join.residual);
        }
        build::filter(self.attach_steps_under(plan, [&build::all(dependent.clone())])?, dependent)
    }

    pub(super) fn targets(&mut self, items: &[SelectItem], has_tables: bool) -> Result<Vec<Named>> {
        let mut targets = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(ast::Expr::CompoundFieldAccess { root, access_chain })
                    if matches!(&access_chain[..], [only] if is_star(only)) =>
                {
                    targets.extend(self.fields(root)?)
                }
                SelectItem::UnnamedExpr(expr) => {
                    targets.push(self.expr(expr)?.named(column_name(expr)))
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    targets.push(self.expr(expr)?.named(identifier(alias)))
                }
                SelectItem::Wildcard(options) if item.to_string() == "*" => {
                    if !has_tables {
                        bail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
                    }
                    for column in self.block().scope.columns.clone() {
                        targets.push(self.mention(
                            self.blocks.len() - 1,
                            column,
                            options.wildcard_token.0.span.start,
                        )?);
                    }
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    _,
                ) if item.to_string().ends_with('*') => {
                    targets.extend(self.starred(name)?.columns);
                }
                other => return Err(Error::unsupported(format_args!("the select item {other}"))),
            }
        }
        Ok(targets)
    }

    /// Computes `targets`, each of which then refers to a column of the result.
    pub(super) fn project(
        &mut self,
        plan: LogicalPlan,
        targets: &mut [Named],
    ) -> Result<LogicalPlan> {
        let mut expressions = Vec::new();
        let mut passed = std::collections::HashSet::new();
        for Named { name, value } in targets {
            match &value.expr {
                Expr::Column(column) if passed.insert(column.clone()) => {
                    expressions.push(value.expr.clone())
                }
                Expr::Column(_) => {}
                _ => {
                    let named;
                    (named, value.expr) = self.name_freshly(name, std::mem::take(&mut value.expr));
                    expressions.push(named);
                }
            }
        }
        build::project(plan, expressions)
    }

    pub(super) fn distinct(
        &mut self,
        plan: LogicalPlan,
        targets: &mut [Named],
    ) -> Result<LogicalPlan> {
        if targets.is_empty() {
            return Ok(build::limit(plan, None, Some(1)));
        }
        let keys: Vec<_> =
            targets.iter().map(|target| self.settle(target.value.clone())).try_collect()?;
        let (plan, columns) = self.group(plan, &keys, Vec::new())?;
        for ((target, column), key) in targets.iter_mut().zip(columns).zip(keys) {
            (target.value.expr, target.value.ty) = (column, key.ty);
        }
        Ok(plan)
    }

    /// DISTINCT ON. `keys` and `sorted` are positions in `targets`.
    fn first_of_each(
        &mut self,
        plan: LogicalPlan,
        targets: &[Named],
        keys: &[usize],
        sorted: &[usize],
        order: &[SortExpr],
    ) -> Result<LogicalPlan> {
        let leading = sorted.iter().take_while(|position| keys.contains(position)).collect_vec();
        if leading.len() < sorted.len() && !keys.iter().all(|key| leading.contains(&key)) {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
            );
        }
        let partition_by =
            keys.iter().map(|&key| self.partition_key(targets[key].value.clone())).try_collect()?;
        self.keep_ranked(
            plan,
            build::ranking(None, partition_by, order[leading.len()..].to_vec()),
            0,
            Some(1),
        )
    }
}

/// In Spark, these clauses after a set operation apply to all of it, and not to its last SELECT.
pub fn refuse_arranged_operand(select: &Select) -> Result<()> {
    if select.cluster_by.len() + select.distribute_by.len() + select.sort_by.len() == 0 {
        return Ok(());
    }
    Err(Error::unsupported("DISTRIBUTE BY, SORT BY or CLUSTER BY in a set operation")
        .with_hint("Put the set operation in a subquery, or this SELECT in brackets."))
}

fn refuse_other_dialects(select: &Select) -> Result<()> {
    let clauses = [
        ("SELECT INTO", select.into.is_some()),
        ("TOP", select.top.is_some()),
        ("EXCLUDE", select.exclude.is_some()),
        ("LATERAL VIEW", !select.lateral_views.is_empty()),
        ("PREWHERE", select.prewhere.is_some()),
        ("CONNECT BY", !select.connect_by.is_empty()),
        ("QUALIFY", select.qualify.is_some()),
    ];
    clauses
        .iter()
        .find(|(_, is_present)| *is_present)
        .map_or(Ok(()), |(clause, _)| Err(Error::unsupported(clause)))
}
