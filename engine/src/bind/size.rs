//! Bounds what a short text can expand to. `BETWEEN` repeats its operand, and each use of a view or
//! a CTE repeats its plan, so nesting them doubles the size at each level.

use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::{Error, Result, error};

use super::Binder;
use crate::plan::inspect::{node_count, walk_plan};

const MAX_NODES: usize = 500_000;
/// About how many the plan of one query has.
const QUERY_NODES: usize = 5;

fn too_large() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "the statement expands to more than {MAX_NODES} operations")
}

impl Binder<'_> {
    pub(super) fn check_size(&self, expr: &Expr) -> Result<()> {
        // A list that was written out is as long as its text allows.
        let excess = node_count(expr).saturating_sub(MAX_NODES);
        if excess > 0 && excess > self.context.statement_text().len() {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    pub(super) fn count_query(&mut self) -> Result<()> {
        self.plan_nodes += QUERY_NODES;
        if self.plan_nodes > MAX_NODES { Err(too_large()) } else { Ok(()) }
    }

    pub(super) fn count_copy(&mut self, plan: &LogicalPlan) -> Result<()> {
        walk_plan(plan, &mut |_| self.plan_nodes += 1);
        self.count_query()
    }
}
