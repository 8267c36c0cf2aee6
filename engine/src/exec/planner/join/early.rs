//! Aggregates the largest relation of a join before the join, if few of its rows then remain.
//!
//! It is grouped by every column that the join or the group keys use. All rows of such a group meet
//! the same partners, so their subtotal can stand for them.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable};
use firesteel_catalog::{MAX_PRECISION, Result, Type};
use itertools::Itertools;

use super::cluster::Cluster;
use super::order::Tree;
use super::shared::Side;
use crate::exec::keys::can_hash;
use crate::exec::planner::Planner;
use crate::exec::planner::aggregate::Grouping;
use crate::plan::inspect::contains;
use crate::postgres::aggregate::sum;

/// A smaller join takes too little time for a further operator to pay.
const MIN_JOINED_ROWS: f64 = 50_000.0;
const MIN_ROWS_PER_GROUP: f64 = 16.0;
/// More would not stay in the processor's cache.
const MAX_GROUPS: f64 = (1 << 17) as f64;

/// It is computed for rows that the join may drop, and those must raise no error.
fn may_fail(call: &Expr, schema: &DFSchema) -> bool {
    contains(call, |part| match part {
        // Decimals are given the digits that their operands can need, up to the limit.
        Expr::ScalarFunction(own) => {
            !matches!(own.name(), "add" | "subtract" | "multiply")
                || !matches!(part.get_type(schema), Ok(DataType::Decimal128(..MAX_PRECISION, _)))
        }
        _ => false,
    })
}

/// The call that makes the result of `call` from its subtotals.
fn of_subtotals(call: &Expr, subtotals: Column, has_keys: bool) -> Option<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return None };
    let function = match call.func.name() {
        _ if call.params.distinct => return None,
        "sum" | "min" | "max" => call.func,
        // A sum of no counts would be NULL.
        "count" if has_keys => sum(Type::INT8),
        _ => return None,
    };
    Some(function.call(vec![Expr::Column(subtotals)]))
}

impl Planner<'_> {
    /// `streamed` is that relation of `tree`. Gives its subtotals, and the calls that finish them.
    pub(super) fn subtotals(
        &self,
        aggregate: &Aggregate,
        cluster: &Cluster,
        tree: &Tree,
        streamed: &Side,
    ) -> Result<Option<(Side, Vec<Expr>)>> {
        let Side { planned, schema } = streamed;
        let name = |at: usize| Column::new_unqualified(format!("subtotal#{at}"));
        let finish = |(at, call): (usize, &Expr)| {
            let is_own = call.column_refs().into_iter().all(|column| schema.has_column(column));
            of_subtotals(call, name(at), !aggregate.group_expr.is_empty())
                .filter(|_| is_own && !may_fail(call, schema))
        };
        let finals = aggregate.aggr_expr.iter().enumerate().map(finish).collect::<Option<Vec<_>>>();
        let is_fit =
            tree.rows >= MIN_JOINED_ROWS && !aggregate.group_expr.iter().any(Expr::is_volatile);
        let Some(finals) = finals.filter(|_| is_fit) else { return Ok(None) };
        let is_used = |column: &Column| {
            cluster.is_needed_beyond(column, 0)
                || aggregate.group_expr.iter().any(|key| key.column_refs().contains(column))
        };
        let columns = schema.columns().into_iter().filter(is_used).collect_vec();
        let keys = columns.iter().cloned().map(Expr::Column).collect_vec();
        let are_plain = keys.iter().all(|key| key.get_type(schema).is_ok_and(|own| can_hash(&own)));
        let most_groups = self.most_groups(cluster.relations[tree.streamed()], &keys);
        let few = MAX_GROUPS.min(planned.rows / MIN_ROWS_PER_GROUP);
        if keys.is_empty() || !are_plain || most_groups.is_none_or(|most| most > few) {
            return Ok(None);
        }
        let calls = aggregate.aggr_expr.iter().cloned().enumerate();
        let grouping = Grouping {
            keys: keys.into_iter().zip(columns.iter().map(|own| own.name.clone())).collect(),
            calls: calls.map(|(at, call)| (call, name(at).name)).collect(),
            most_groups,
        };
        let planned = self.aggregate_by(&grouping, planned.clone(), schema)?;
        let side = Side::new(planned, columns.into_iter().chain((0..finals.len()).map(name)))?;
        Ok(Some((side, finals)))
    }
}
