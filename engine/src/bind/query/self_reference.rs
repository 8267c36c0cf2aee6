//! Where a recursive query may refer to itself. Each round sees only the rows of the last, so a
//! construct that needs all of them would give wrong answers, or never end.

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Result, bail};
use sqlparser::ast::{self, SetExpr, SetOperator, TableFactor, TableWithJoins};

use super::{Cte, bare};
use crate::bind::{Binder, Bound};
use crate::parse::Name;
use crate::plan::inspect::walk_plan;
use crate::plan::{Table, build};

impl Binder<'_> {
    /// Binds a query of WITH RECURSIVE, whether or not it refers to itself.
    pub(super) fn maybe_recursive(&mut self, name: &str, cte: &ast::Cte) -> Result<Bound> {
        // This catches the references that the working table does not.
        let bound = Bound { plan: build::one_row(), columns: Vec::new(), order: Vec::new() };
        let position = self.ctes.len();
        self.ctes.push(Cte { name: name.to_owned(), bound, uses: 0 });
        let bound = self.recursive(name, cte).transpose();
        let bound = bound.unwrap_or_else(|| self.typed_query(&cte.query));
        let is_misplaced = self.ctes.drain(position..).next().is_some_and(|own| own.uses > 0);
        match bare(&cte.query.body) {
            _ if !is_misplaced => bound,
            SetExpr::SetOperation { op: SetOperator::Union, .. } => bail!(
                INVALID_RECURSION,
                "recursive reference to query \"{name}\" must not appear within its non-recursive term"
            ),
            _ => bail!(
                INVALID_RECURSION,
                "recursive query \"{name}\" does not have the form non-recursive-term UNION [ALL] recursive-term"
            ),
        }
    }

    /// Fails if `plan`, which stands in `place`, reads a recursive query that is being bound.
    pub(in crate::bind) fn refuse_recursion(&self, plan: &LogicalPlan, place: &str) -> Result<()> {
        for cte in &self.ctes {
            let Some(working) = Table::working(&cte.bound.plan) else { continue };
            let mut is_read = false;
            walk_plan(plan, &mut |node| {
                is_read |= Table::working(node).is_some_and(|table| table.name == working.name)
            });
            if is_read {
                bail!(
                    INVALID_RECURSION,
                    "recursive reference to query \"{}\" must not appear within {place}",
                    cte.name
                );
            }
        }
        Ok(())
    }

    /// Fails if `from`, whose rows are aggregated, itself names such a query.
    pub(in crate::bind) fn refuse_recursive_aggregate(
        &self,
        from: &[TableWithJoins],
    ) -> Result<()> {
        let joined = from.iter().flat_map(|item| &item.joins).map(|join| &join.relation);
        for factor in from.iter().map(|item| &item.relation).chain(joined) {
            match factor {
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    self.refuse_recursive_aggregate(std::slice::from_ref(table_with_joins))?
                }
                TableFactor::Table { name, args: None, .. } => {
                    let parts = Name::from(name).parts;
                    let cte = self.ctes.iter().rfind(|cte| parts == [cte.name.as_str()]);
                    if cte.is_some_and(|cte| Table::working(&cte.bound.plan).is_some()) {
                        bail!(
                            INVALID_RECURSION,
                            "aggregate functions are not allowed in a recursive query's recursive term"
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
