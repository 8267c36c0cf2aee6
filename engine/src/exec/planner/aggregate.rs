//! Aggregation: a map-side step in each partition, an exchange, and a final merge.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::SortExpr;
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};

use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::join::Grouped;
use super::order::sort_partitions;
use super::{MIN_TUNED_ROWS, Planned, Planner, exchange};
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::bucketed::{BucketedExec, MergeGroups};
use crate::exec::expression::{compile, compile_all, compile_order};
use crate::exec::fused::{FusedAggregateExec, MapSideAggregateExec};
use crate::exec::keys::can_hash;
use crate::exec::numbered_keys::RecallKeysExec;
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

fn parameters(mut call: &Expr) -> Option<&AggregateFunctionParams> {
    while let Expr::Alias(alias) = call {
        call = &alias.expr;
    }
    if let Expr::AggregateFunction(call) = call { Some(&call.params) } else { None }
}

/// The order of all `calls` that have one. DataFusion would sort each group's values one by one, in
/// memory, which takes far longer than a sort of the input.
fn common_order(calls: &[(Expr, String)]) -> Option<&[SortExpr]> {
    let ordered = || {
        calls.iter().filter_map(|call| parameters(&call.0)).filter(|own| !own.order_by.is_empty())
    };
    let is_plain = ordered().all(|own| !own.distinct);
    ordered().map(|own| &own.order_by[..]).all_equal_value().ok().filter(|_| is_plain)
}

fn unordered(call: &Expr) -> Expr {
    let mut call = call.clone().unalias_nested().data;
    if let Expr::AggregateFunction(call) = &mut call {
        call.params.order_by.clear();
    }
    call
}

/// What an aggregate computes. Each key and call comes with the name of its column.
pub struct Grouping {
    pub keys: Vec<(Expr, String)>,
    pub calls: Vec<(Expr, String)>,
    /// By the statistics of its keys.
    pub most_groups: Option<f64>,
}

impl Planner<'_> {
    /// The combinations that the columns of `keys` can have. `input` must have been planned.
    pub(super) fn most_groups(&self, input: &LogicalPlan, keys: &[Expr]) -> Option<f64> {
        let columns = keys.iter().flat_map(Expr::column_refs).unique();
        columns.map(|own| self.domain(input, &Expr::Column(own.clone()))?.distinct).product()
    }
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Planned> {
        let Grouped { input, keys, calls } = self.grouped(aggregate)?;
        let fields = aggregate.schema.fields();
        let (mut named, mut outputs) = (Vec::<(Expr, String)>::new(), Vec::new());
        for ((key, numbered), field) in keys.into_iter().zip(fields) {
            let known = named.iter().position(|own| numbered.is_some() && own.0 == key);
            let name = if numbered.is_some() { key.to_string() } else { field.name().clone() };
            outputs.push((known.unwrap_or(named.len()), numbered));
            named.extend(known.is_none().then_some((key, name)));
        }
        let names = fields.iter().skip(outputs.len()).map(|field| field.name().clone());
        let grouping = Grouping {
            keys: named,
            calls: calls.into_iter().zip(names).collect(),
            most_groups: self.most_groups(&aggregate.input, &aggregate.group_expr),
        };
        let planned = self.aggregate_by(&grouping, input.planned, &input.schema)?;
        if outputs.iter().all(|(_, numbered)| numbered.is_none()) {
            return Ok(planned);
        }
        let own = planned.plan.schema();
        outputs.extend((grouping.keys.len()..own.fields().len()).map(|column| (column, None)));
        let field = |((column, numbered), wanted): (&(usize, Option<_>), &FieldRef)| match numbered
        {
            Some(_) => wanted.as_ref().clone().with_nullable(true),
            None => own.field(*column).clone(),
        };
        let schema = Arc::new(Schema::new(outputs.iter().zip(fields).map(field).collect_vec()));
        let plan = RecallKeysExec { outputs, schema }.over(vec![planned.plan.clone()])?;
        Ok(planned.with(plan))
    }

    /// `logical` names the columns of `input`.
    pub(super) fn aggregate_by(
        &self,
        Grouping { keys: named, calls, most_groups: most }: &Grouping,
        input: Planned,
        logical: &DFSchema,
    ) -> Result<Planned> {
        let schema = input.plan.schema();
        let keys: Vec<_> = named.iter().map(|(key, _)| compile(key, logical)).try_collect()?;
        let is_float =
            |key: &PhysicalExprRef| !key.data_type(&schema).is_ok_and(|own| can_hash(&own));
        // A sort tells a float's two zeros apart, and a group must not.
        let presorted = common_order(calls).filter(|_| !keys.iter().any(is_float));
        let calls = calls.iter().map(|(call, name)| {
            (if presorted.is_some() { unordered(call) } else { call.clone() }, name)
        });
        let group_by = PhysicalGroupBy::new_single(
            keys.iter().cloned().zip(named.iter().map(|own| own.1.clone())).collect(),
        );
        let calls = calls.map(|(call, name)| compile_call(&call, name, logical, schema.clone()));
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

        let groups =
            most.map_or(input.rows * DEFAULT_GROUP_RATIO, |most| most.min(input.rows).max(1.0));
        // An estimate of rows may be far too low, so it never leaves the merge to one thread.
        let map_tasks = input.partitions().max(self.executor.resources.threads) as f64;
        let is_small = most.is_some_and(|most| most * map_tasks < MIN_SHUFFLED_STATES);
        let partitions = if is_small { 1 } else { self.settings.shuffle_partitions };
        // An ordered aggregate's partial state is its whole input, so a map-side step gains
        // nothing.
        let is_ordered =
            presorted.is_some() || calls.iter().any(|call| !call.order_bys().is_empty());
        // Threads that take chunks as they come would lose the order of a sorted view.
        let shows_order = input.partitions() == 1
            && calls.iter().any(|call| call.fun().name() == "array_agg" && !call.is_distinct());
        let scan = self.fusable(&input).filter(|_| !is_ordered && !shows_order);
        let is_tuned = self.settings.fast_paths
            && !is_ordered
            && (scan.is_some() || input.rows >= MIN_TUNED_ROWS);
        let plan = if !is_tuned && (is_ordered || exchange::keeps_together(&input.plan, &keys)) {
            let mut together =
                exchange::bring_together(input.plan.clone(), keys.clone(), partitions)?;
            if let Some(order) = presorted {
                let keys = keys.into_iter().map(PhysicalSortExpr::new_default);
                if let Some(order) = LexOrdering::new(keys.chain(compile_order(order, logical)?)) {
                    together = sort_partitions(together, &order, None)?;
                }
            }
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
            let map_side = match fused {
                Some(fused) => fused.over(Vec::new())?,
                None if is_tuned
                    && let Some(own) = MapSideAggregateExec::replacing(&partial, input.rows) =>
                {
                    exchange::share_work(&input.plan);
                    own.over(vec![input.plan.clone()])?
                }
                None => Arc::new(partial),
            };
            let is_exchanged =
                !exchange::keeps_together(&map_side, &merged_keys) || !is_spread(&map_side);
            if is_tuned && is_exchanged && partitions > 1 && !keys.is_empty() {
                let plain = step(
                    AggregateMode::Final,
                    group_by.as_final(),
                    exchange::gather(map_side.clone()),
                )?;
                let work = MergeGroups(plain.clone());
                let over = move |input| {
                    replace_children_if_necessary(Arc::new(plain.clone()), vec![input]).sql()
                };
                let plan = BucketedExec::new(work, partitions, over).over(vec![map_side])?;
                return Ok(Planned { plan, rows: groups, ..input });
            }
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
