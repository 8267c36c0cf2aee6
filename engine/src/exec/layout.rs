//! How a plan's rows are divided and ordered, in a form that outlasts the plan.
//!
//! DataFusion's hash partitioning names no function. Rows that are in a table's buckets are told
//! from shuffled ones by a constant among the keys, which projections carry along.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{Partitioning, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;

use super::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashFunction {
    Shuffle,
    Bucket,
}

/// Columns are given by their positions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The columns whose hash decides each row's partition.
    pub keys: Option<(Vec<usize>, HashFunction)>,
    /// The order within each partition.
    pub order: Vec<(usize, SortOptions)>,
}

/// The expressions by whose hash `plan` is partitioned, if it is.
pub fn hash_keys(plan: &Plan) -> Option<(Vec<PhysicalExprRef>, HashFunction)> {
    let Partitioning::Hash(keys, _) = plan.output_partitioning() else { return None };
    Some(match keys.split_first()? {
        (first, rest) if first.eq(&bucket_mark()) => (rest.to_vec(), HashFunction::Bucket),
        _ => (keys.clone(), HashFunction::Shuffle),
    })
}

/// No key of a query has this type, as text is always a view.
fn bucket_mark() -> PhysicalExprRef {
    Arc::new(Literal::new("bucket".into()))
}

fn position(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

impl Layout {
    pub fn of(plan: &Plan) -> Self {
        let keys = hash_keys(plan).and_then(|(keys, function)| {
            Some((keys.iter().map(position).collect::<Option<_>>()?, function))
        });
        let order = plan.output_ordering().into_iter().flatten();
        Self {
            keys,
            order: order.map_while(|key| Some((position(&key.expr)?, key.options))).collect(),
        }
    }

    /// The layout of the same rows, where `moved` gives each column's new place, if it has one.
    pub fn projected(&self, moved: impl Fn(usize) -> Option<usize>) -> Self {
        let keys = self.keys.as_ref().and_then(|(keys, function)| {
            Some((keys.iter().map(|&key| moved(key)).collect::<Option<_>>()?, *function))
        });
        Self {
            keys,
            order: self
                .order
                .iter()
                .map_while(|&(key, options)| Some((moved(key)?, options)))
                .collect(),
        }
    }

    /// The layout of the rows' `columns` alone.
    pub fn selected(&self, columns: &[usize]) -> Self {
        self.projected(|column| columns.iter().position(|&own| own == column))
    }

    pub(super) fn properties(
        &self,
        schema: &Schema,
        partitions: usize,
    ) -> (Partitioning, Vec<PhysicalSortExpr>) {
        let column =
            |&at: &usize| Arc::new(Column::new(schema.field(at).name(), at)) as PhysicalExprRef;
        let partitioning = self.keys.as_ref().map_or(
            Partitioning::UnknownPartitioning(partitions),
            |(keys, function)| {
                let mark = (*function == HashFunction::Bucket).then(bucket_mark);
                Partitioning::Hash(
                    mark.into_iter().chain(keys.iter().map(column)).collect(),
                    partitions,
                )
            },
        );
        (
            partitioning,
            self.order
                .iter()
                .map(|(at, options)| PhysicalSortExpr::new(column(at), *options))
                .collect(),
        )
    }
}
