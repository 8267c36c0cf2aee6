//! Joins: which side is built, and whether it is shared or both sides are shuffled.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::{DEFAULT_SELECTIVITY, Planned, Planner, exchange};
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::expression::{all_true, compile_all, compile_conjuncts};

/// One thread builds a shared table. Above this many rows, shuffling lets all threads help.
const MAX_SHARED_BUILD_ROWS: f64 = 500_000.0;

pub fn compile_filter(filter: &Expr, sides: [&DFSchemaRef; 2]) -> Result<JoinFilter> {
    let used = sides.map(|side| {
        filter
            .column_refs()
            .into_iter()
            .filter_map(|column| side.maybe_index_of_column(column))
            .sorted()
            .collect_vec()
    });
    let fields = sides
        .iter()
        .zip(&used)
        .flat_map(|(side, used)| used.iter().map(|&index| side.qualified_field(index)));
    let fields = fields.map(|(qualifier, field)| {
        (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
    });
    let schema = DFSchema::new_with_metadata(fields.collect(), Default::default()).sql()?;
    let [left, right] = used;
    let predicate = all_true(compile_conjuncts(filter, &schema)?);
    Ok(JoinFilter::new(
        predicate,
        JoinFilter::build_column_indices(left, right),
        Arc::new(Schema::new(schema.fields().clone())),
    ))
}

/// Takes the smaller side to hold keys that the larger refers to.
fn estimate(join: &Join, left: &Planned, right: &Planned) -> (f64, f64) {
    let (large, small) = if left.rows >= right.rows { (left, right) } else { (right, left) };
    let matches = match (join.on.is_empty(), &join.filter) {
        (true, None) => left.rows * right.rows,
        (true, Some(_)) => left.rows * right.rows * DEFAULT_SELECTIVITY,
        (false, _) if large.rows / large.kept >= small.rows / small.kept => large.rows * small.kept,
        (false, _) => small.rows * large.kept,
    };
    match join.join_type {
        JoinType::Inner => (matches, left.kept * right.kept),
        JoinType::Left => (matches.max(left.rows), left.kept),
        JoinType::Right => (matches.max(right.rows), right.kept),
        JoinType::Full => (matches.max(large.rows), 1.0),
        _ => (left.rows * DEFAULT_SELECTIVITY, left.kept * DEFAULT_SELECTIVITY),
    }
}

impl Planner<'_> {
    /// With `columns`, gives only those of the join's columns.
    pub(super) fn join(&mut self, join: &Join, columns: Option<Vec<usize>>) -> Result<Planned> {
        let mut is_hinted = false;
        for side in [&join.left, &join.right] {
            crate::plan::inspect::walk_plan(side, &mut |node| is_hinted |= crate::plan::MarkerNode::of(node).is_some_and(|own| matches!(own.marker, crate::plan::Marker::Broadcast(_))));
        }
        if self.settings.fast_paths && !is_hinted && let Some(planned) = self.tuned_join(join, columns.as_deref())? {
            return Ok(planned);
        }
        let (mut build, mut probe) = (self.node(&join.left)?, self.node(&join.right)?);
        let (rows, kept) = estimate(join, &build, &probe);
        let mut build_keys = compile_all(join.on.iter().map(|pair| &pair.0), join.left.schema())?;
        let mut probe_keys = compile_all(join.on.iter().map(|pair| &pair.1), join.right.schema())?;
        let (mut kind, mut columns) = (join.join_type, columns);
        let mut filter =
            join.filter.as_ref().map(|filter| compile_filter(filter, [join.left.schema(), join.right.schema()])).transpose()?;

        let builds_right = match (&build.broadcast, &probe.broadcast) {
            (Some(_), None) => false,
            (None, Some(_)) => true,
            _ => probe.rows < build.rows,
        };
        if builds_right {
            if matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) {
                let (left_width, width) =
                    (join.left.schema().fields().len(), join.schema.fields().len());
                let moved = |column: usize| (column + width - left_width) % width;
                columns = Some(
                    columns
                        .unwrap_or_else(|| (0..width).collect())
                        .into_iter()
                        .map(moved)
                        .collect(),
                );
            }
            (build, probe, build_keys, probe_keys) = (probe, build, probe_keys, build_keys);
            (kind, filter) = (kind.swap(), filter.map(|filter| filter.swap()));
        }
        self.drop_broadcast(
            &mut probe,
            "the other side of its join is broadcast too, and is smaller",
        );

        let partitions = self.settings.shuffle_partitions;
        let is_shared =
            build.broadcast.is_some() || build.rows <= MAX_SHARED_BUILD_ROWS || partitions == 1;
        let plan: Plan = if !join.on.is_empty() {
            let (mode, build, probe) = match is_shared {
                true => (PartitionMode::CollectLeft, exchange::gather(build.plan), probe.plan),
                false => (
                    PartitionMode::Partitioned,
                    exchange::shuffle(build.plan, build_keys.clone(), partitions)?,
                    exchange::shuffle(probe.plan, probe_keys.clone(), partitions)?,
                ),
            };
            let (keys, nulls): (_, NullEquality) =
                (build_keys.into_iter().zip(probe_keys).collect(), join.null_equality);
            Arc::new(
                HashJoinExec::try_new(
                    build, probe, keys, filter, &kind, columns, mode, nulls, false,
                )
                .sql()?,
            )
        } else {
 nested_loop([build.plan, probe.plan], filter, kind, columns)?
};
        Ok(Planned { plan, rows, kept: kept.max(f64::MIN_POSITIVE), broadcast: None })
    }
}

pub fn nested_loop([build, probe]: [Plan; 2], filter: Option<JoinFilter>, kind: JoinType, columns: Option<Vec<usize>>) -> Result<Plan> {
    if kind == JoinType::Inner && filter.is_none() {
        let product = Arc::new(CrossJoinExec::new(exchange::gather(build), probe));
        return if let Some(columns) = columns { exchange::select(product, columns) } else { Ok(product) };
    }
    Ok(Arc::new(NestedLoopJoinExec::try_new(exchange::gather(build), probe, filter, &kind, columns).sql()?))
}
