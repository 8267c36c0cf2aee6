//! MERGE: the source joined to the table, each row of which takes the first branch that fits it.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use firesteel_catalog::{ColumnId, Error, Relation, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{
    self, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr, MergeInsertKind,
    MergeUpdateKind, OutputClause,
};

use super::columns::{is_always_generated, is_default, positions_of};
use super::insert::{fit, generated_error};
use super::{Outputs, Target, Write, refuse};
use crate::bind::block::Clause;
use crate::bind::scope::{Scope, find_column};
use crate::bind::{Binder, BoundPlan, Typed};
use crate::parse::target_alias;
use crate::plan::build;
use crate::write::Shape;

/// What is done with the rows for which `condition` is the first to hold.
pub struct Branch {
    pub condition: Expr,
    pub effect: Effect,
}

pub enum Effect {
    Insert(Vec<Typed>),
    Update(Vec<Typed>),
    Delete,
    Nothing,
}

impl Binder<'_> {
    pub(super) fn merge(
        &mut self,
        table: Arc<Relation>,
        merge: &ast::Merge,
    ) -> Result<(Write, BoundPlan)> {
        let (target_plan, target) = self.target(table, target_alias(&merge.table))?;
        let (source_plan, source) = self.table_factor(&merge.source, &Scope::default())?;
        let (flag, has_source) = self.name_freshly("present", lit(true));
        let mut both = source.clone().merged(target.scope.clone())?;
        let on = self.in_scope(&mut both, |this| {
            this.in_clause(Clause::Join, |this| this.predicate(&merge.on, "JOIN/ON"))
        })?;
        let has = |kinds: &[MergeClauseKind]| {
            merge.clauses.iter().any(|own| kinds.contains(&own.clause_kind))
        };
        let inserts = has(&[MergeClauseKind::NotMatched, MergeClauseKind::NotMatchedByTarget]);
        let kind = match (inserts, has(&[MergeClauseKind::NotMatchedBySource])) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let plan =
            self.join_with_steps(build::extend(source_plan, [flag])?, target_plan, kind, vec![on])?;
        let (mut branches, mut assigned, mut exhausted) = (Vec::new(), Vec::new(), Vec::new());
        for clause in &merge.clauses {
            let is_matched =
                target.row_id.clone().is_not_null().and(has_source.clone().is_not_null());
            let (case, scope) = match clause.clause_kind {
                MergeClauseKind::Matched => (is_matched, &both),
                MergeClauseKind::NotMatchedBySource => {
                    (has_source.clone().is_null(), &target.scope)
                }
                _ => (target.row_id.clone().is_null(), &source),
            };
            if exhausted.contains(&case) {
                bail!(
                    SYNTAX_ERROR,
                    "unreachable WHEN clause specified after unconditional WHEN clause"
                );
            }
            exhausted.extend(clause.predicate.is_none().then(|| case.clone()));
            self.block().scope = scope.clone();
            branches.push(self.branch(clause, case, &target, &source, &mut assigned)?);
        }
        let shape = Shape {
            on_repeat: Some("MERGE command cannot affect row a second time"),
            assigned: (!inserts).then_some(assigned),
            ..Shape::default()
        };
        let (plan, outputs) = self.take_branches(plan, &target, branches, shape)?;
        let returning = merge.output.as_ref().map(|output| match output {
            OutputClause::Returning { select_items, .. } => {
                Ok((&select_items[..], target.scope, source))
            }
            OutputClause::Output { .. } => Err(Error::unsupported("OUTPUT")),
        });
        self.finish_write(plan, outputs, returning.transpose()?)
    }

    fn branch(
        &mut self,
        clause: &MergeClause,
        case: Expr,
        target: &Target,
        source: &Scope,
        assigned: &mut Vec<ColumnId>,
    ) -> Result<Branch> {
        self.block().clause = Clause::Update;
        let condition = match &clause.predicate {
            Some(predicate) => case.and(self.predicate(predicate, "WHEN")?),
            None => case,
        };
        let table = &target.table;
        let effect = match &clause.action {
            MergeAction::Insert(insert) => {
                Effect::Insert(self.merged_insert(table, insert, source)?)
            }
            MergeAction::Update(update) => {
                refuse(&[(
                    "WHERE in MERGE",
                    update.update_predicate.is_some() || update.delete_predicate.is_some(),
                )])?;
                Effect::Update(match &update.kind {
                    MergeUpdateKind::Set(assignments) => {
                        self.assignments(table, assignments, target.values(), assigned)?
                    }
                    MergeUpdateKind::Wildcard => {
                        assigned.extend(table.columns.iter().map(|column| column.id));
                        self.values_by_name(table, source)?
                    }
                })
            }
            MergeAction::Delete { .. } => Effect::Delete,
            MergeAction::DoNothing { .. } => Effect::Nothing,
        };
        Ok(Branch { condition, effect })
    }

    fn merged_insert(
        &mut self,
        table: &Relation,
        insert: &MergeInsertExpr,
        source: &Scope,
    ) -> Result<Vec<Typed>> {
        refuse(&[("WHERE in MERGE", insert.insert_predicate.is_some())])?;
        let row = match &insert.kind {
            MergeInsertKind::Values(values) if let [row] = &values.rows[..] => &row.content,
            MergeInsertKind::Wildcard => return self.values_by_name(table, source),
            _ => bail!(SYNTAX_ERROR, "INSERT in MERGE needs one row of VALUES"),
        };
        let targets =
            fit(&positions_of(table, &insert.columns)?, 0..table.columns.len(), row.len())?;
        let value = |(position, column)| match targets.iter().position(|&target| target == position)
        {
            Some(at) if is_always_generated(column) && !is_default(&row[at]) => {
                Err(generated_error(column))
            }
            Some(at) => self.value_for(&row[at], column),
            None => self.default_value(column),
        };
        table.columns.iter().enumerate().map(value).collect()
    }

    /// Spark's `*`: each of the table's columns from the source's of that name.
    fn values_by_name(&mut self, table: &Relation, source: &Scope) -> Result<Vec<Typed>> {
        let value = |column: &firesteel_catalog::Column| {
            let missing =
                || error!(UNDEFINED_COLUMN, "the source has no column \"{}\"", column.name);
            let found = find_column(&source.columns, &column.name)?.ok_or_else(missing)?;
            if is_always_generated(column) {
                return Err(generated_error(column));
            }
            self.store(found.value.clone(), column)
        };
        table.columns.iter().map(value).collect()
    }

    /// Keeps the rows whose branch has an effect, and gives each that branch's values.
    pub(super) fn take_branches(
        &mut self,
        plan: LogicalPlan,
        target: &Target,
        branches: Vec<Branch>,
        shape: Shape,
    ) -> Result<(LogicalPlan, Outputs)> {
        let number = |at: usize| lit(at as i32);
        let cases =
            branches.iter().enumerate().map(|(at, branch)| (branch.condition.clone(), number(at)));
        let (named, taken) = self.name_freshly("branch", build::case(cases.collect(), None));
        let plan = build::extend(self.attach_steps(plan)?, [named])?;
        let is_taken = |at: usize| taken.clone().eq(number(at));
        let any_with = |test: fn(&Effect) -> bool| {
            build::any(
                branches.iter().positions(|branch| test(&branch.effect)).map(is_taken).collect(),
            )
        };
        let plan =
            build::filter(plan, vec![any_with(|effect| !matches!(effect, Effect::Nothing))])?;
        let mut values = target.values();
        for (position, value) in values.iter_mut().enumerate() {
            let changed =
                branches.iter().enumerate().filter_map(|(at, branch)| match &branch.effect {
                    Effect::Insert(new) | Effect::Update(new) if new[position] != *value => {
                        Some((is_taken(at), new[position].expr.clone()))
                    }
                    _ => None,
                });
            let changed = changed.collect_vec();
            if !changed.is_empty() {
                value.expr = build::case(changed, Some(value.expr.clone()));
            }
        }
        let adds = any_with(|effect| matches!(effect, Effect::Insert(_) | Effect::Update(_)));
        let row_id = Some(target.row_id.clone());
        Ok((
            plan,
            Outputs {
                line: None,
                values: Some(values),
                adds: Some(adds),
                row_id,
                file_number: None,
                shape,
            },
        ))
    }
}
