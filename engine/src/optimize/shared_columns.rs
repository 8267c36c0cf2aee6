//! A shared subplan need only compute the columns that some reader uses.

use std::collections::{HashMap, HashSet};

use datafusion::common::{Column, ExprSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use firesteel_catalog::Result;

use crate::error::FromDataFusion;
use crate::plan::build;
use crate::plan::inspect::{each_expression, shared};

/// By shared subplan, the columns that `plan` reads of it. `plan` has been optimized.
pub fn used_columns(plan: &LogicalPlan) -> HashMap<usize, HashSet<Column>> {
    let (mut used, mut pending) = (HashMap::<_, HashSet<_>>::new(), vec![(plan, all_of(plan))]);
    while let Some((node, mut wanted)) = pending.pop() {
        if let Some((number, _)) = shared(node) {
            used.entry(number).or_default().extend(wanted);
            continue;
        }
        let passes_columns = matches!(
            node,
            LogicalPlan::Filter(_)
                | LogicalPlan::Join(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Limit(_)
                | LogicalPlan::Window(_)
        );
        let reads_by_name = passes_columns
            || matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_));
        if !passes_columns {
            wanted.clear();
        }
        each_expression(node, |expr| wanted.extend(expr.column_refs().into_iter().cloned()));
        for input in node.inputs() {
            pending.push((input, if reads_by_name { wanted.clone() } else { all_of(input) }));
        }
    }
    used
}

fn all_of(plan: &LogicalPlan) -> HashSet<Column> {
    plan.schema().columns().into_iter().collect()
}

/// `plan` with NULLs in place of its other columns, so that readers find theirs where they were.
pub fn with_only(plan: LogicalPlan, used: &HashSet<Column>) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    let value = |column: Column| {
        if used.contains(&column) {
            return Ok(Expr::Column(column));
        }
        let null = ScalarValue::try_from(schema.field_from_column(&column).sql()?.data_type());
        Ok(lit(null.sql()?).alias_qualified(column.relation, column.name))
    };
    match schema.columns().iter().all(|column| used.contains(column)) {
        true => Ok(plan),
        false => {
            build::project(plan, schema.columns().into_iter().map(value).collect::<Result<_>>()?)
        }
    }
}
