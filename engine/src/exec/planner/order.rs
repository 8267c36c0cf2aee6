//! Sorts, limits and windows.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, FetchType, Limit, SkipType, Sort, Window};

use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::create_window_expr;
use firesteel_catalog::{Error, Result};

use super::{MIN_TUNED_ROWS, Planned, Planner, exchange};
use crate::encoding::CHUNK_ROWS;
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::bucketed::{BucketedExec, WindowFunction, WindowTopExec, Windows};
use crate::exec::expression::{compile, compile_all, compile_order};
use crate::exec::operator::Operator;
use crate::exec::sort::SpillingSortExec;
use crate::exec::stock::PacedExec;
use crate::exec::window::{StreamedWindowExec, WholeWindowExec, WindowCall};

/// DataFusion's top-N sets aside room for all N rows, so a larger N is a full sort.
const MAX_TOP_ROWS: usize = 1 << 20;

fn plain_windows(
    mut plan: Plan,
    calls: &[WindowCall],
    keys: &[PhysicalExprRef],
    order: &[PhysicalSortExpr],
) -> Result<Plan> {
    let keys = keys.iter().cloned().map(PhysicalSortExpr::new_default);
    if let Some(order) = LexOrdering::new(keys.chain(order.iter().cloned())) {
        plan = sort_partitions(plan, &order, None)?;
    }
    match calls.iter().all(|call| call.function.uses_bounded_memory()) {
        true => StreamedWindowExec::plan(plan, calls),
        false => WholeWindowExec::plan(plan, calls),
    }
}

/// Sorts each partition, unless it is in that order already.
pub fn sort_partitions(input: Plan, order: &LexOrdering, fetch: Option<usize>) -> Result<Plan> {
    if input.equivalence_properties().ordering_satisfy(order.clone()).sql()? {
        return Ok(input);
    }
    SpillingSortExec::plan(input, order.clone(), fetch)
}

impl Planner<'_> {
    pub(super) fn sort(&mut self, sort: &Sort) -> Result<Planned> {
        let input = self.node(&sort.input)?;
        let mut plan = input.plan.clone();
        if let Some(order) = LexOrdering::new(compile_order(&sort.expr, sort.input.schema())?) {
            let few = sort.fetch.filter(|fetch| (1..=CHUNK_ROWS).contains(fetch));
            if let Some(scan) =
                few.and_then(|count| self.fusable(&input)?.before_top(order.first(), count))
            {
                plan = scan.over(Vec::new())?;
            }
            plan = sort_partitions(
                plan,
                &order,
                sort.fetch.filter(|fetch| (1..=MAX_TOP_ROWS).contains(fetch)),
            )?;
            if input.partitions() > 1 {
                plan = PacedExec::uncounted(Arc::new(SortPreservingMergeExec::new(order, plan)))?;
            }
        }
        if sort.fetch.is_some() {
            plan = Arc::new(GlobalLimitExec::new(exchange::gather(plan), 0, sort.fetch));
        }
        Ok(Planned {
            plan,
            rows: input.rows.min(sort.fetch.map_or(f64::MAX, |fetch| fetch as f64)),
            ..input
        })
    }

    pub(super) fn limit(&mut self, limit: &Limit) -> Result<Planned> {
        let input = self.node(&limit.input)?;
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type().sql()?, limit.get_fetch_type().sql()?)
        else {
            return Err(Error::internal("a LIMIT is not a constant"));
        };
        let mut plan = input.plan.clone();
        if let Some(needed) = fetch.map(|fetch| fetch.saturating_add(skip)) {
            // A filter otherwise holds rows back until it has a full batch.
            plan =
                plan.with_fetch(Some(needed)).filter(|_| plan.is::<FilterExec>()).unwrap_or(plan);
            if input.partitions() > 1 {
                plan = Arc::new(LocalLimitExec::new(plan, needed));
            }
        }
        let plan = Arc::new(GlobalLimitExec::new(exchange::gather(plan), skip, fetch));
        Ok(Planned {
            plan,
            rows: input.rows.min(fetch.map_or(f64::MAX, |fetch| fetch as f64)),
            ..input
        })
    }

    /// All functions of one node have the same partitioning and order.
    pub(super) fn window(&mut self, window: &Window) -> Result<Planned> {
        let mut input = self.node(&window.input)?;
        let (logical, mut tuned) = (window.input.schema(), Vec::new());
        let (mut functions, mut keys, mut order) = (Vec::new(), Vec::new(), Vec::new());
        for (call, field) in window
            .window_expr
            .iter()
            .zip(window.schema.fields().iter().skip(logical.fields().len()))
        {
            let columns = call.column_refs().into_iter().map(|own| logical.index_of_column(own));
            let columns = columns.collect::<Result<_, _>>().sql()?;
            let Expr::WindowFunction(call) = call.clone().unalias_nested().data else {
                return Err(Error::internal("expected a window function"));
            };
            let (arguments, frame) =
                (compile_all(&call.params.args, logical)?, Arc::new(call.params.window_frame));
            (keys, order) = (
                compile_all(&call.params.partition_by, logical)?,
                compile_order(&call.params.order_by, logical)?,
            );
            let filter = call.params.filter.map(|filter| compile(&filter, logical)).transpose()?;
            let (schema, is_filtered) = (input.plan.schema(), filter.is_some());
            let function = create_window_expr(
                &call.fun,
                field.name().clone(),
                &arguments,
                &keys,
                &order,
                frame,
                schema,
                false,
                false,
                filter.clone(),
            )
            .sql()?;
            tuned.push(
                WindowFunction::of(call.fun.name(), arguments, function.as_ref())
                    .filter(|_| !is_filtered),
            );
            functions.push(WindowCall {
                name: call.fun.name().to_owned(),
                function,
                filter,
                columns,
            });
        }
        let limit = self.rank_limits.remove(&std::ptr::from_ref(window).addr());
        if let Some(limit) = limit.filter(|_| input.rows >= MIN_TUNED_ROWS && !order.is_empty()) {
            input.plan = WindowTopExec { keys: keys.clone(), order: order.clone(), limit }
                .over(vec![input.plan])?;
        }
        let partitions = self.settings.shuffle_partitions;
        let together = exchange::bring_together(input.plan.clone(), keys.clone(), partitions)?;
        let plain = plain_windows(together, &functions, &keys, &order)?;
        let is_tuned = self.settings.fast_paths
            && input.rows >= MIN_TUNED_ROWS
            && !keys.is_empty()
            && !logical.fields().is_empty()
            && !window.window_expr.iter().any(Expr::is_volatile);
        let Some(tuned) = tuned.into_iter().collect::<Option<_>>().filter(|_| is_tuned) else {
            return Ok(input.with(plain));
        };
        let work = Windows {
            keys: keys.clone(),
            order: order.clone(),
            functions: tuned,
            schema: plain.schema(),
        };
        let over = move |input| plain_windows(input, &functions, &keys, &order);
        let plan = BucketedExec::new(work, partitions, over).over(vec![input.plan.clone()])?;
        Ok(input.with(plan))
    }
}
