//! UPDATE and DELETE: the table, joined to any others, and filtered.

use std::sync::Arc;

use datafusion::logical_expr::{JoinType, LogicalPlan};
use firesteel_catalog::{Relation, Result};
use sqlparser::ast::{self, FromTable, TableWithJoins, UpdateTableFromKind};

use super::{Outputs, Target, Write, refuse};
use crate::bind::scope::Scope;
use crate::bind::{Binder, BoundPlan};
use crate::parse::target_alias;
use crate::write::Shape;

impl Binder<'_> {
    pub(super) fn update(
        &mut self,
        table: Arc<Relation>,
        update: &ast::Update,
    ) -> Result<(Write, BoundPlan)> {
        refuse(&[
            ("a join before SET", !update.table.joins.is_empty()),
            ("ORDER BY or LIMIT in UPDATE", !update.order_by.is_empty() || update.limit.is_some()),
            ("UPDATE OR", update.or.is_some()),
            ("OUTPUT", update.output.is_some()),
        ])?;
        let from = update.from.as_ref().map_or(&[][..], |from| {
            let (UpdateTableFromKind::AfterSet(items) | UpdateTableFromKind::BeforeSet(items)) =
                from;
            items
        });
        let (plan, target, others) =
            self.matching_rows(table, &update.table, from, update.selection.as_ref())?;
        let mut assigned = Vec::new();
        let values =
            self.assignments(&target.table, &update.assignments, target.values(), &mut assigned)?;
        let shape = Shape { assigned: Some(assigned), ..Shape::default() };
        let outputs = Outputs {
            values: Some(values),
            row_id: Some(target.row_id),
            shape,
            ..Outputs::default()
        };
        self.finish_write(
            plan,
            outputs,
            update.returning.as_deref().map(|items| (items, target.scope, others)),
        )
    }

    pub(super) fn delete(
        &mut self,
        table: Arc<Relation>,
        delete: &ast::Delete,
    ) -> Result<(Write, BoundPlan)> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        refuse(&[
            (
                "deleting from several tables",
                !delete.tables.is_empty() || from.len() != 1 || !from[0].joins.is_empty(),
            ),
            ("ORDER BY or LIMIT in DELETE", !delete.order_by.is_empty() || delete.limit.is_some()),
            ("OUTPUT", delete.output.is_some()),
        ])?;
        let using = delete.using.as_deref().unwrap_or_default();
        let (plan, target, others) =
            self.matching_rows(table, &from[0], using, delete.selection.as_ref())?;
        let outputs = Outputs { row_id: Some(target.row_id), ..Outputs::default() };
        self.finish_write(
            plan,
            outputs,
            delete.returning.as_deref().map(|items| (items, target.scope, others)),
        )
    }

    /// Gives the scope of `others` too, and leaves the block with that of all.
    fn matching_rows(
        &mut self,
        table: Arc<Relation>,
        written: &TableWithJoins,
        others: &[TableWithJoins],
        condition: Option<&ast::Expr>,
    ) -> Result<(LogicalPlan, Target, Scope)> {
        let (mut plan, target) = self.target(table, target_alias(&written.relation))?;
        let (other_plan, scope) = self.from(others)?;
        if !others.is_empty() {
            plan = self.dependent_join(plan, other_plan, JoinType::Inner, Vec::new())?;
        }
        self.block().scope = target.scope.clone().merged(scope.clone())?;
        Ok((self.filter(plan, condition)?, target, scope))
    }
}
