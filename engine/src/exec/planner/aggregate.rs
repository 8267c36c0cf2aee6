//! Aggregation: a map-side step in each partition, an exchange, and a final merge.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, Expr};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::{Planned, Planner, exchange};
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::expression::{compile, compile_all, compile_order};
use crate::exec::fused::{CachedScanExec, FusedAggregateExec};
use crate::exec::observe::Call;
use crate::exec::operator::Operator;

/// Fewer partial states than this are merged by one thread faster than they could be shuffled.
const MIN_SHUFFLED_STATES: f64 = 40_000.0;
/// The share of rows assumed to start a group, without statistics.
const DEFAULT_GROUP_RATIO: f64 = 0.25;

pub fn compile_call(
    call: &Expr,
    name: &str,
    logical: &DFSchema,
    physical: SchemaRef,
) -> Result<Call> {
    let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
        return Err(Error::internal("expected an aggregate"));
    };
    let arguments = compile_all(&call.params.args, logical)?;
    let shown = format!(
        "{}({}{})",
        call.func.name(),
        if call.params.distinct { "DISTINCT " } else { "" },
        arguments.iter().format(", ")
    );
    let builder = AggregateExprBuilder::new(call.func, arguments)
        .schema(physical)
        .alias(name)
        .human_display(shown);
    let built = builder
        .order_by(compile_order(&call.params.order_by, logical)?)
        .with_distinct(call.params.distinct)
        .build()
        .sql()?;
    Ok((Arc::new(built), call.params.filter.map(|filter| compile(&filter, logical)).transpose()?))
}

/// The most groups that there can be, if the keys' distinct values were counted.
fn most_groups(input: &Planned, keys: &[PhysicalExprRef]) -> Option<f64> {
    let scan = CachedScanExec::of(&input.plan);
    keys.iter().map(|key| scan?.distinct_count(key)).product()
}

impl Planner<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Planned> {
        let input = self.node(&aggregate.input)?;
        let (logical, schema) = (aggregate.input.schema(), input.plan.schema());
        let mut names = aggregate.schema.fields().iter().map(|field| field.name());
        let keys = compile_all(&aggregate.group_expr, logical)?;
        let group_by = PhysicalGroupBy::new_single(
            keys.iter().cloned().zip(names.by_ref().take(keys.len()).cloned()).collect(),
        );
        let calls = aggregate
            .aggr_expr
            .iter()
            .zip(names)
            .map(|(call, name)| compile_call(call, name, logical, schema.clone()));
        let (calls, filters): (Vec<_>, Vec<_>) = calls.process_results(|calls| calls.unzip())?;
        let step = |mode, group_by, input: Plan| {
            AggregateExec::try_new(
                mode,
                group_by,
                calls.clone(),
                filters.clone(),
                input,
                schema.clone(),
            )
            .sql()
        };
        let is_spread = |plan: &Plan| plan.output_partitioning().partition_count() > 1;
        let most = most_groups(&input, &keys);
        let groups =
            most.map_or(input.rows * DEFAULT_GROUP_RATIO, |most| most.min(input.rows).max(1.0));
        // An estimate of rows may be far too low, so it never leaves the merge to one thread.
        let map_tasks = input.partitions().max(self.executor.resources.threads) as f64;
        let is_small = most.is_some_and(|most| most * map_tasks < MIN_SHUFFLED_STATES);
        let partitions = if is_small { 1 } else { self.settings.shuffle_partitions };
        // An ordered aggregate's partial state is its whole input, so a map-side step gains nothing.
        let is_ordered = calls.iter().any(|call| !call.order_bys().is_empty());
        // Threads that take chunks as they come would lose the order of a sorted view.
        let shows_order = input.partitions() == 1
            && calls.iter().any(|call| call.fun().name() == "array_agg" && !call.is_distinct());
        let scan = self.fusable(&input).filter(|_| !is_ordered && !shows_order);
        let plan = if scan.is_none() && (is_ordered || exchange::keeps_together(&input.plan, &keys))
        {
            let together = exchange::bring_together(input.plan.clone(), keys, partitions)?;
            step(
                if is_spread(&together) {
                    AggregateMode::SinglePartitioned
                } else {
                    AggregateMode::Single
                },
                group_by,
                together,
            )?
        } else {
            let partial = step(AggregateMode::Partial, group_by.clone(), input.plan.clone())?;
            let merged_keys = partial.output_group_expr();
            let fused = scan.and_then(|scan| {
                FusedAggregateExec::replacing(&partial, scan, self.executor.resources.threads)
            });
            let map_side = fused
                .map_or_else(|| Ok(Arc::new(partial) as Plan), |fused| fused.over(Vec::new()))?;
            let together = exchange::bring_together(map_side, merged_keys, partitions)?;
            step(
                if is_spread(&together) {
                    AggregateMode::FinalPartitioned
                } else {
                    AggregateMode::Final
                },
                group_by.as_final(),
                together,
            )?
        };
        Ok(Planned { plan: Arc::new(plan), rows: groups, ..input })
    }
}
