//! Joins under an aggregate, whose smaller relations number the group keys that they supply.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::cluster::{Cluster, join_under};
use super::shared::Side;
use crate::encoding::integers;
use crate::error::FromDataFusion;
use crate::exec::expression::compile_all;
use crate::exec::keys::can_hash;
use crate::exec::numbered_keys::{KeyNumbers, NumberKeysExec, NumberedKey};
use crate::exec::operator::Operator;
use crate::exec::planner::Planned;
use crate::exec::planner::{MIN_TUNED_ROWS, Planner};
use crate::plan::inspect::contains;

/// Numbering pays only if a relation's rows each come out of the join this often.
const MIN_REPEATS: f64 = 2.0;

/// A column with so many distinct values for its rows may be unique, as the count is an estimate.
const UNIQUE_SHARE: f64 = 0.9;

/// What an aggregate reads.
pub struct Grouped {
    pub input: Side,
    /// For each key of the aggregate, what to group by, and how to recall the key if that is its
    /// number.
    pub keys: Vec<(Expr, Option<NumberedKey>)>,
    pub calls: Vec<Expr>,
}

/// Keys are numbered for rows that the join may drop, and those must raise no error.
fn may_fail(key: &Expr) -> bool {
    let is_count =
        |argument: &Expr| matches!(argument, Expr::Literal(ScalarValue::Int32(Some(0..)), _));
    contains(key, |part| match part {
        Expr::ScalarFunction(call) => {
            !matches!(call.name(), "substr" | "substring" | "left" | "right" | "upper" | "lower")
                || !call.args.iter().skip(1).all(is_count)
        }
        _ => false,
    })
}

impl Planner<'_> {
    pub(in crate::exec::planner) fn grouped(&mut self, aggregate: &Aggregate) -> Result<Grouped> {
        let mut keys = aggregate.group_expr.iter().map(|key| (key.clone(), None)).collect_vec();
        let mut calls = aggregate.aggr_expr.clone();
        let cluster = join_under(&aggregate.input)
            .filter(|(join, filters)| {
                filters.is_empty() && !self.is_in_rounds && self.may_reorder(join)
            })
            .and_then(|(join, _)| Cluster::of(join));
        let Some(cluster) = cluster else {
            let input = Side {
                planned: self.node(&aggregate.input)?,
                schema: aggregate.input.schema().clone(),
            };
            return Ok(Grouped { input, keys, calls });
        };
        let (mut relations, mut tree) = self.arrange(&cluster)?;
        let streamed = &mut relations[tree.streamed()];
        if let Some((subtotals, finals)) = self.subtotals(aggregate, &cluster, &tree, streamed)? {
            tree = tree.thinned(subtotals.planned.rows / streamed.planned.rows);
            (*streamed, calls) = (subtotals, finals);
        }
        for (number, relation) in relations.iter_mut().enumerate() {
            // Any but the relation that is streamed has been read whole before a joined row comes
            // out.
            if number != tree.streamed()
                && self.can_hold(&relation.planned)
                && tree.rows >= MIN_TUNED_ROWS.max(MIN_REPEATS * relation.planned.rows)
            {
                self.number_keys(
                    relation,
                    cluster.relations[number],
                    format!("keys#{number}"),
                    &mut keys,
                )?;
            }
        }
        let used = keys.iter().map(|(key, _)| key).chain(&calls);
        let wanted = used.flat_map(Expr::column_refs).sorted().dedup().cloned().collect_vec();
        Ok(Grouped {
            input: self.subtree(&cluster, &relations, &tree, &wanted, true)?,
            keys,
            calls,
        })
    }

    /// Numbered keys stay in memory.
    fn can_hold(&self, relation: &Planned) -> bool {
        !self.executor.is_frugal
            && relation.bytes() <= (self.executor.resources.memory_limit / 4) as f64
    }

    /// Replaces those of `keys` that read only `relation`, unless they are one integer already.
    fn number_keys(
        &self,
        relation: &mut Side,
        logical: &LogicalPlan,
        column: String,
        keys: &mut [(Expr, Option<NumberedKey>)],
    ) -> Result<()> {
        let schema = &relation.schema;
        let is_own = |key: &Expr| {
            key.any_column_refs()
                && key.column_refs().into_iter().all(|column| schema.has_column(column))
                && !may_fail(key)
                && key.get_type(schema).is_ok_and(|own| can_hash(&own))
        };
        let own = keys.iter_mut().filter(|(key, _)| is_own(key)).collect_vec();
        let exprs = own.iter().map(|(key, _)| key.clone()).collect_vec();
        let types: Vec<_> = exprs.iter().map(|key| key.get_type(schema)).try_collect().sql()?;
        if types.len() <= 1 && types.iter().all(integers::always_fits) {
            return Ok(());
        }
        let fields = types.into_iter().map(|own| Field::new("key", own, true)).collect_vec();
        let is_unique = |key: &Expr| {
            self.domain(logical, key)
                .is_some_and(|own| own.distinct >= Some(UNIQUE_SHARE * own.table_rows))
        };
        let unique = (exprs.len() > 1).then(|| exprs.iter().position(is_unique)).flatten();
        let numbers =
            Arc::new(KeyNumbers::new(Arc::new(Schema::new(fields)), unique, self.executor)?);
        for (position, key) in own.into_iter().enumerate() {
            *key =
                (Expr::Column(Column::new_unqualified(&column)), Some((numbers.clone(), position)));
        }
        let plan = NumberKeysExec { keys: compile_all(&exprs, schema)?, column, numbers }
            .over(vec![relation.planned.plan.clone()])?;
        let added = DFSchema::try_from(plan.schema().project(&[schema.fields().len()])?).sql()?;
        *relation = Side {
            schema: schema.join(&added).sql()?.into(),
            planned: relation.planned.clone().with(plan),
        };
        Ok(())
    }
}
