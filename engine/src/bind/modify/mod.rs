//! Statements that change rows. Each is a query that gives the rows to add, the IDs of those to
//! remove, and what RETURNING shows.
//!
//! | Module | Duty |
//! |---|---|
//! | `insert`, `update`, `merge`, `conflict` | INSERT; UPDATE and DELETE; MERGE; ON CONFLICT |
//! | `load` | COPY INTO |
//! | `rewrite` | The rows that ALTER TABLE stores again |
//! | `columns` | Defaults, assignments and CHECK |

mod columns;
mod conflict;
mod insert;
mod load;
mod merge;
mod rewrite;
mod update;

use std::sync::Arc;

pub use conflict::{UPDATED_TWICE, paired_columns};
use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::{
    Column, ColumnId, Error, Privileges, Relation, RelationKind, Result, Type, bail,
};
pub use load::Loading;
use sqlparser::ast::{SelectItem, TableAlias};

use super::block::Clause;
use super::scope::Scope;
use super::{Binder, BoundPlan, Named, Typed};
use crate::parse::{Action, At, Modify, Name, identifier};
use crate::plan::build;
use crate::postgres::names::Resolver;
use crate::write::Shape;

/// What a plan's rows do to their table.
#[derive(Clone, Debug)]
pub struct Write {
    pub shape: Shape,
    /// The columns of RETURNING.
    pub returned: Option<Arc<[Column]>>,
    /// The unique keys of ON CONFLICT. With that clause, the plan gives only the proposed rows.
    pub arbiters: Option<Vec<Vec<ColumnId>>>,
}

/// The table that `name` stands for, if the current role may change its rows as `needed`.
pub fn writable_table(
    resolver: &Resolver,
    name: &Name,
    needed: Privileges,
) -> Result<Arc<Relation>> {
    let table = resolver.require_relation(&name.parts).at(name.place)?;
    resolver.rights().require(table, needed)?;
    match table.kind {
        RelationKind::Table(_) if table.query().is_none() => Ok(table.clone()),
        RelationKind::View(_) => Err(Error::unsupported("changing rows through a view")),
        RelationKind::Files(_) => Err(Error::unsupported("changing a table over external files")),
        RelationKind::Remote(_) => Err(Error::unsupported("changing a table of another server")),
        RelationKind::System => {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied for table {}", table.name)
        }
        _ => bail!(WRONG_OBJECT_TYPE, "cannot change {} \"{}\"", table.noun(), table.name),
    }
}

/// The table being changed, as the statement reads it.
struct Target {
    table: Arc<Relation>,
    /// One range, whose columns are the table's.
    scope: Scope,
    row_id: Expr,
}

impl Target {
    fn values(&self) -> Vec<Typed> {
        self.scope.columns.iter().map(|column| column.value.clone()).collect()
    }
}

/// The expressions that fill a [`Shape`].
#[derive(Default)]
struct Outputs {
    values: Option<Vec<Typed>>,
    adds: Option<Expr>,
    row_id: Option<Expr>,
    file_number: Option<Expr>,
    line: Option<Expr>,
    shape: Shape,
}

impl Binder<'_> {
    pub fn bind_modify(&mut self, statement: &Modify) -> Result<(Write, BoundPlan)> {
        let table = writable_table(&self.resolver, &statement.table, statement.privileges())?;
        statement.with.iter().try_for_each(|with| self.with(with))?;
        self.in_block(Scope::default(), |this| match &statement.action {
            Action::Insert(insert) => this.insert(table, insert),
            Action::Update(update) => this.update(table, update),
            Action::Delete(delete) => this.delete(table, delete),
            Action::Merge(merge) => this.merge(table, merge),
        })
    }

    /// Reads the table's own rows, never a cached copy, as only they have IDs.
    fn target(
        &mut self,
        table: Arc<Relation>,
        alias: Option<&TableAlias>,
    ) -> Result<(LogicalPlan, Target)> {
        let qualifier = alias.map_or(table.name.clone(), |alias| identifier(&alias.name));
        let mut bound = self.read_table(&table, &qualifier, true)?;
        let row_id =
            bound.columns.pop().ok_or_else(|| Error::internal("rows have no IDs"))?.value.expr;
        let scope = self.scope_of(&table, bound.columns).aliased(alias)?;
        Ok((bound.plan, Target { table, scope, row_id }))
    }

    fn scope_of(&self, table: &Relation, columns: Vec<Named>) -> Scope {
        Scope::of_table(&table.name, self.schema_name(table), columns)
    }

    /// Has `values` computed once, as columns of `plan`.
    fn computed(&mut self, plan: LogicalPlan, values: &mut [Typed]) -> Result<LogicalPlan> {
        let plan = self.attach_steps(plan)?;
        let mut name = |value: &mut Typed| {
            let named;
            (named, value.expr) = self.name_freshly("new", std::mem::take(&mut value.expr));
            named
        };
        let named: Vec<Expr> = values.iter_mut().map(&mut name).collect();
        build::extend(plan, named)
    }

    /// `returning` has the items, the table's range, and the other tables that they can see.
    fn finish_write(
        &mut self,
        mut plan: LogicalPlan,
        Outputs { mut values, adds, row_id, file_number, line, mut shape }: Outputs,
        returning: Option<(&[SelectItem], Scope, Scope)>,
    ) -> Result<(Write, BoundPlan)> {
        let mut shown = Vec::new();
        if let Some((items, mut own, others)) = returning.clone() {
            if let Some(values) = &mut values {
                plan = self.computed(plan, values)?;
                let ranges = own.ranges.iter_mut().map(|range| &mut range.columns);
                for columns in ranges.chain([&mut own.columns]) {
                    columns.iter_mut().zip(&*values).for_each(|(old, new)| old.value = new.clone());
                }
            }
            (self.block().scope, self.block().clause) = (own.merged(others)?, Clause::Returning);
            for Named { name, value } in self.targets(items, true)? {
                shown.push(self.settle(value)?.named(name));
            }
        }
        let plan = self.attach_steps(plan)?;
        shape.has_values = values.is_some();
        let mut outputs: Vec<Named> =
            values.into_iter().flatten().map(|value| value.named("new")).collect();
        let mut add = |expr: Option<Expr>, ty: Type| {
            outputs.push(Typed::new(expr?, ty).named("write"));
            Some(outputs.len() - 1)
        };
        (shape.adds, shape.row_id) = (add(adds, Type::BOOL), add(row_id, Type::INT8));
        (shape.file_number, shape.line) = (add(file_number, Type::INT4), add(line, Type::INT8));
        let first_shown = outputs.len();
        outputs.extend(shown);
        shape.returning = returning.map(|_| first_shown..outputs.len());
        let bound = self.finish(plan, outputs)?;
        let returned = shape.returning.clone().map(|positions| bound.columns[positions].into());
        Ok((Write { shape, returned, arbiters: None }, bound))
    }
}

fn refuse(clauses: &[(&str, bool)]) -> Result<()> {
    let present = clauses.iter().find(|(_, is_present)| *is_present);
    present.map_or(Ok(()), |(clause, _)| Err(Error::unsupported(clause)))
}
