//! The markers that hints leave, and the account of which were applied.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use datafusion::physical_expr::LexOrdering;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::aggregate::compile_call;
use super::{Planned, Planner, exchange, order};
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::coalesce::CoalesceExec;
use crate::exec::expression::{compile, compile_all, compile_order};
use crate::exec::observe::{Call, ObserveExec, Observer, ReportExec};
use crate::exec::operator::Operator;
use crate::plan::hint::{HintOutcome, JoinHint, Observation, Partitioning, Scheme};
use crate::plan::inspect::walk_with_shared;
use crate::plan::{Marker, MarkerNode};
use crate::postgres::settings::MAX_PARTITIONS;

/// A plan's partitions are counted before it runs, so REBALANCE allows for this many times the
/// estimated size. Those that it turns out not to need stay empty.
const REBALANCE_HEADROOM: f64 = 4.0;

/// Each hint in `plan`, with the reason to give if the planner never comes to use it.
pub fn hints_in(plan: &LogicalPlan) -> Vec<(String, &'static str)> {
    const UNREAD: &str = "the query does not need the rows of its SELECT";
    let mut hints = Vec::new();
    walk_with_shared(plan, &mut |node| {
        hints.extend(match MarkerNode::of(node).map(|own| &own.marker) {
            Some(Marker::Join(own)) => {
                Some((own.text.clone(), "there is no join above that relation"))
            }
            Some(Marker::Partition(own)) => own.text.clone().map(|text| (text, UNREAD)),
            Some(Marker::Observe(own)) => Some((own.text.clone(), UNREAD)),
            _ => None,
        })
    });
    hints
}

impl Planner<'_> {
    pub(super) fn apply_hint(&mut self, hint: &str) {
        self.outcomes.push(HintOutcome::applied(hint));
    }

    pub(super) fn refuse_hint(&mut self, hint: &str, reason: &str) {
        self.outcomes.push(HintOutcome::refused(hint, reason, &self.executor.context));
    }

    pub(super) fn refuse_unused_hints(&mut self, hints: Vec<(String, &str)>) {
        for (hint, reason) in hints {
            if self.outcomes.iter().all(|outcome| outcome.hint != hint) {
                self.refuse_hint(&hint, reason);
            }
        }
    }

    pub(super) fn join_hint(&mut self, hint: &JoinHint, input: &LogicalPlan) -> Result<Planned> {
        let mut input = self.node(input)?;
        if let Some(inner) = input.hint.replace(hint.clone()).filter(|inner| inner != hint) {
            self.refuse_hint(&inner.text, &format!("{} overrides it", hint.text));
        }
        Ok(input)
    }

    pub(super) fn partition(
        &mut self,
        hint: &Partitioning,
        input: &LogicalPlan,
    ) -> Result<Planned> {
        let (schema, input) = (input.schema(), self.node(input)?);
        let (plan, keys) = (input.plan.clone(), compile_all(&hint.keys, schema)?);
        hint.text.iter().for_each(|text| self.apply_hint(text));
        let plan = match hint.scheme {
            Scheme::Coalesce(partitions) if partitions >= input.partitions() => plan,
            Scheme::Coalesce(partitions) => CoalesceExec { partitions }.over(vec![plan])?,
            Scheme::Hash(count) | Scheme::Rebalance(Some(count)) if keys.is_empty() => {
                exchange::deal(plan, count)?
            }
            Scheme::Hash(count) => exchange::shuffle(plan, keys, count)?,
            Scheme::Range(count) => exchange::by_range(plan, keys, count)?,
            Scheme::Rebalance(Some(count)) => exchange::rebalance(plan, keys, count, None)?,
            Scheme::Rebalance(None) => {
                let advisory = self.settings.spark.advisory_partition_bytes;
                let most = input.bytes() / input.kept * REBALANCE_HEADROOM / advisory as f64;
                let most = (most.ceil() as usize).clamp(1, MAX_PARTITIONS);
                exchange::rebalance(plan, keys, most, Some(advisory))?
            }
            Scheme::Sort(ref directions) => {
                let key = |(key, &(ascends, nulls_first)): (&Expr, _)| {
                    SortExpr::new(key.clone(), ascends, nulls_first)
                };
                let keys = hint.keys.iter().zip(directions).map(key).collect_vec();
                match LexOrdering::new(compile_order(&keys, schema)?) {
                    Some(keys) => order::sort_partitions(plan, &keys, None)?,
                    None => plan,
                }
            }
        };
        Ok(input.with(plan))
    }

    pub(super) fn observe(&mut self, hint: &Observation, input: &LogicalPlan) -> Result<Planned> {
        let (schema, input) = (input.schema(), self.node(input)?);
        if self.is_in_rounds {
            self.refuse_hint(
                &hint.text,
                "its SELECT runs again in each round of a recursive query",
            );
            return Ok(input);
        }
        let call =
            |call: &Expr| compile_call(call, &call.qualified_name().1, schema, input.plan.schema());
        let calls: Vec<Call> = hint.calls.iter().map(call).try_collect()?;
        let results = Schema::new(calls.iter().map(|call| call.0.field()).collect_vec());
        let results = DFSchema::try_from(results).sql()?;
        let value =
            |(label, value): &(String, Expr)| Ok((label.clone(), compile(value, &results)?));
        let values = hint.values.iter().map(value).collect::<Result<_>>()?;
        let observer =
            Arc::new(Observer::new(hint.name.clone(), calls, results.inner().clone(), values));
        self.observers.push(observer.clone());
        self.apply_hint(&hint.text);
        let plan = ObserveExec(observer).over(vec![input.plan.clone()])?;
        Ok(input.with(plan))
    }

    /// `plan`, reporting its observations when it ends.
    pub(super) fn reporting(&mut self, plan: Plan) -> Result<Plan> {
        if self.observers.is_empty() {
            return Ok(plan);
        }
        let (observers, executor) = (std::mem::take(&mut self.observers), self.executor.clone());
        ReportExec { observers, executor, ended: Arc::default() }.over(vec![plan])
    }
}
