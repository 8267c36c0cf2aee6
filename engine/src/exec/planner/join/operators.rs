//! One function for each kind of join operator.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, DFSchemaRef, JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use firesteel_catalog::Result;
use itertools::Itertools;

use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::expression::{all_true, compile_all, compile_conjuncts};
use crate::exec::join::{self, PlainJoinExec};
use crate::exec::planner::{exchange, order};
use crate::exec::stock::PacedExec;

/// A join that lacks only its operator. Operators that build a side build the left.
pub struct Sides {
    pub left: Plan,
    pub right: Plan,
    pub keys: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub filter: Option<JoinFilter>,
    pub kind: JoinType,
    pub nulls: NullEquality,
    /// Those of the join's columns that are wanted, unless all are.
    pub columns: Option<Vec<usize>>,
    /// The BROADCAST hint that it follows, if any.
    pub hint: Option<String>,
}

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

fn selected(join: Plan, columns: Option<Vec<usize>>) -> Result<Plan> {
    if let Some(columns) = columns { exchange::select(join, columns) } else { Ok(join) }
}

impl Sides {
    pub fn new(join: &Join, left: Plan, right: Plan, columns: Option<Vec<usize>>) -> Result<Self> {
        let left_keys = compile_all(join.on.iter().map(|pair| &pair.0), join.left.schema())?;
        let right_keys = compile_all(join.on.iter().map(|pair| &pair.1), join.right.schema())?;
        Ok(Self {
            left,
            right,
            keys: left_keys.into_iter().zip(right_keys).collect(),
            filter: join
                .filter
                .as_ref()
                .map(|filter| compile_filter(filter, [join.left.schema(), join.right.schema()]))
                .transpose()?,
            kind: join.join_type,
            nulls: join.null_equality,
            columns,
            hint: None,
        })
    }

    /// Gives the same columns in the same order.
    pub fn swapped(mut self) -> Self {
        if matches!(self.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
        {
            let right_width = self.right.schema().fields().len();
            let width = self.left.schema().fields().len() + right_width;
            let columns = self.columns.unwrap_or_else(|| (0..width).collect());
            self.columns = Some(columns.iter().map(|own| (own + right_width) % width).collect());
        }
        Self {
            left: self.right,
            right: self.left,
            keys: self.keys.into_iter().map(|(left, right)| (right, left)).collect(),
            filter: self.filter.map(|filter| filter.swap()),
            kind: self.kind.swap(),
            ..self
        }
    }

    /// One table for all partitions of the right side, which is not shuffled.
    pub fn shared_hash_join(self) -> Result<Plan> {
        Self { left: exchange::gather(self.left), ..self }.hash_join(PartitionMode::CollectLeft)
    }

    /// The sides must be colocated.
    pub fn partitioned_hash_join(self) -> Result<Plan> {
        self.hash_join(PartitionMode::Partitioned)
    }

    /// The same join as our own operator would do it.
    fn fallback(&self) -> join::Join {
        let all = |side, input: &Plan| (0..input.schema().fields().len()).map(move |at| (side, at));
        let (left, right) = (all(JoinSide::Left, &self.left), all(JoinSide::Right, &self.right));
        let places = match self.kind {
            JoinType::LeftSemi | JoinType::LeftAnti => left.collect_vec(),
            JoinType::RightSemi | JoinType::RightAnti => right.collect(),
            _ => left.chain(right).collect(),
        };
        join::Join {
            kind: self.kind,
            build_schema: self.left.schema(),
            keys: self.keys.clone(),
            nulls_are_equal: self.nulls == NullEquality::NullEqualsNull,
            residual: self.filter.clone(),
            outputs: match &self.columns {
                Some(columns) => columns.iter().map(|&at| places[at]).collect(),
                None => places,
            },
            filters: Vec::new(),
            estimate: 0.0,
            hint: self.hint.clone(),
        }
    }

    fn hash_join(self, mode: PartitionMode) -> Result<Plan> {
        let (fallback, Self { left, right, keys, filter, kind, nulls, columns, .. }) =
            (self.fallback(), self);
        let join =
            HashJoinExec::try_new(left, right, keys, filter, &kind, columns, mode, nulls, false);
        PlainJoinExec::plan(Arc::new(join.sql()?), fallback, mode == PartitionMode::Partitioned)
    }

    /// The sides must be colocated.
    pub fn sort_merge_join(self) -> Result<Plan> {
        let Self { left, right, keys, filter, kind, nulls, columns, .. } = self;
        // The order of CLUSTER BY, so that its rows need no second sort.
        let options = SortOptions::default().nulls_last();
        let sorted = |input: Plan, keys: Vec<PhysicalExprRef>| match LexOrdering::new(
            keys.into_iter().map(|key| PhysicalSortExpr::new(key, options)),
        ) {
            Some(keys) => order::sort_partitions(input, &keys, None),
            None => Ok(input),
        };
        let (left_keys, right_keys) = keys.iter().cloned().unzip();
        let (left, right) = (sorted(left, left_keys)?, sorted(right, right_keys)?);
        let options = vec![options; keys.len()];
        let join = SortMergeJoinExec::try_new(left, right, keys, filter, kind, options, nulls);
        selected(PacedExec::counted(Arc::new(join.sql()?))?, columns)
    }

    /// There must be no keys.
    pub fn nested_loop_join(mut self) -> Result<Plan> {
        // A cross join cannot choose its columns.
        let is_cross = self.kind == JoinType::Inner && self.filter.is_none();
        let later = self.columns.take_if(|_| is_cross);
        let (fallback, Self { left, right, filter, kind, columns, .. }) = (self.fallback(), self);
        let left = exchange::gather(left);
        let plain: Plan = match is_cross {
            true => Arc::new(CrossJoinExec::new(left, right)),
            false => {
                Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &kind, columns).sql()?)
            }
        };
        selected(PlainJoinExec::plan(plain, fallback, false)?, later)
    }
}
