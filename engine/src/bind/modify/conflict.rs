//! INSERT … ON CONFLICT, in two plans. The first gives the proposed rows. The connection looks
//! their keys up, and the second decides what becomes of each pair of a proposed and a present row.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::{LogicalPlan, lit};
use firesteel_catalog::{Column, ColumnId, Error, Relation, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, ConflictTarget, ObjectName, OnConflict, OnConflictAction, OnInsert};

use super::columns::position_of;
use super::merge::{Branch, Effect};
use super::{Outputs, Target, Write};
use crate::bind::block::Clause;
use crate::bind::scope::Scope;
use crate::bind::{Binder, Bound, BoundPlan, Typed};
use crate::parse::{Action, Modify, Name};
use crate::plan::TableData;
use crate::write::Shape;

pub const UPDATED_TWICE: &str = "ON CONFLICT DO UPDATE command cannot affect row a second time";

fn clause_of(insert: &ast::Insert) -> Result<&OnConflict> {
    match &insert.on {
        Some(OnInsert::OnConflict(clause)) => Ok(clause),
        _ => Err(Error::unsupported("ON DUPLICATE KEY UPDATE").with_hint("Use ON CONFLICT.")),
    }
}

/// The columns of the second plan's input: the proposed row, the present one, and that one's ID.
pub fn paired_columns(table: &Relation) -> Vec<Column> {
    let types = table.columns.iter().chain(table.columns.iter()).map(|column| column.ty);
    types
        .chain([Type::INT8])
        .enumerate()
        .map(|(at, ty)| Column::new(format!("c{at}"), ty))
        .collect()
}

fn arbiters(table: &Relation, clause: &OnConflict) -> Result<Vec<Vec<ColumnId>>> {
    let mut keys = table.as_table()?.definition.unique_keys();
    let found = match &clause.conflict_target {
        None if clause.action == OnConflictAction::DoNothing => {
            return Ok(keys.map(|key| key.columns.to_vec()).collect());
        }
        None => bail!(
            SYNTAX_ERROR,
            "ON CONFLICT DO UPDATE requires inference specification or constraint name"
        ),
        Some(ConflictTarget::OnConstraint(name)) => {
            let name = Name::from(name);
            keys.find(|key| key.name == name.last()).ok_or_else(|| {
                error!(
                    UNDEFINED_OBJECT,
                    "constraint \"{}\" for table \"{}\" does not exist",
                    name.last(),
                    table.name
                )
            })?
        }
        // A condition only lets a partial index serve too, and there are none.
        Some(ConflictTarget::Columns { columns, .. }) => {
            let id = |name: &ast::Ident| {
                Ok(table.columns[position_of(table, &Name::from(&ObjectName::from(name.clone())))?]
                    .id)
            };
            let wanted: Vec<ColumnId> = columns.iter().map(id).collect::<Result<_>>()?;
            keys.find(|key| key.columns.iter().sorted().eq(wanted.iter().sorted().dedup())).ok_or_else(|| {
                error!(
                    INVALID_COLUMN_REFERENCE,
                    "there is no unique or exclusion constraint matching the ON CONFLICT specification"
                )
            })?
        }
    };
    Ok(vec![found.columns.to_vec()])
}

impl Binder<'_> {
    /// The first plan. The second is bound too, for its errors, parameters and columns.
    pub(super) fn proposed_rows(
        &mut self,
        table: &Arc<Relation>,
        insert: &ast::Insert,
        plan: LogicalPlan,
        values: Vec<Typed>,
    ) -> Result<(Write, BoundPlan)> {
        let arbiters = arbiters(table, clause_of(insert)?)?;
        let outputs = Outputs { values: Some(values), ..Outputs::default() };
        let (write, proposed) = self.finish_write(plan, outputs, None)?;
        let returned = self.resolve_conflicts(table, insert, Vec::new())?.0.returned;
        Ok((Write { returned, arbiters: Some(arbiters), ..write }, proposed))
    }

    /// The second plan. `pairs` has the [`paired_columns`].
    pub fn bind_conflicts(
        &mut self,
        table: &Arc<Relation>,
        statement: &Modify,
        pairs: Vec<RecordBatch>,
    ) -> Result<(Write, BoundPlan)> {
        let Action::Insert(insert) = &statement.action else {
            return Err(Error::internal("only an INSERT has conflicts"));
        };
        statement.with.iter().try_for_each(|with| self.with(with))?;
        self.in_block(Scope::default(), |this| this.resolve_conflicts(table, insert, pairs))
    }

    fn resolve_conflicts(
        &mut self,
        table: &Arc<Relation>,
        insert: &ast::Insert,
        pairs: Vec<RecordBatch>,
    ) -> Result<(Write, BoundPlan)> {
        let Bound { plan, columns, .. } = self.scan_columns(
            "conflicts",
            "conflicts",
            &paired_columns(table),
            TableData::Batches(pairs),
        )?;
        let mut values = columns.into_iter().map(|column| column.value);
        let proposed = values.by_ref().take(table.columns.len()).collect_vec();
        let scope = self.insert_scope(table, insert, values.by_ref().take(table.columns.len()));
        let row_id = values.next().ok_or_else(|| Error::internal("rows have no IDs"))?.expr;
        let target = Target { table: table.clone(), scope, row_id };
        let mut branches = vec![Branch {
            condition: target.row_id.clone().is_null(),
            effect: Effect::Insert(proposed.clone()),
        }];
        if let OnConflictAction::DoUpdate(update) = &clause_of(insert)?.action {
            let excluded = proposed
                .into_iter()
                .zip(table.columns.iter())
                .map(|(value, own)| value.named(&own.name));
            self.block().scope = target.scope.clone().merged(Scope::of_table(
                "excluded",
                None,
                excluded.collect(),
            ))?;
            let values =
                self.assignments(table, &update.assignments, target.values(), &mut Vec::new())?;
            let test = |this: &mut Self| {
                update.selection.as_ref().map_or(Ok(lit(true)), |own| this.predicate(own, "WHERE"))
            };
            branches.push(Branch {
                condition: self.in_clause(Clause::Where, test)?,
                effect: Effect::Update(values),
            });
        }
        let shape = Shape { on_repeat: Some(UPDATED_TWICE), ..Shape::default() };
        let (plan, outputs) = self.take_branches(plan, &target, branches, shape)?;
        let returning =
            insert.returning.as_deref().map(|items| (items, target.scope, Scope::default()));
        self.finish_write(plan, outputs, returning)
    }
}
