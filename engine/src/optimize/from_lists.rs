//! Joins the tables of a FROM list by the equalities in WHERE, in the order written, except that
//! a table is put off until an equality links it to those before.
//!
//! DataFusion's rule for this takes time in the fourth power of the number of tables.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use firesteel_catalog::Result;
use itertools::Itertools;

use crate::error::{DataFusionResult, IntoDataFusion};
use crate::plan::build;

#[derive(Debug)]
pub struct JoinFromLists;

/// The inputs of the cross joins at the top of `plan`.
fn tables_of(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    let (mut tables, mut pending) = (Vec::new(), vec![plan]);
    while let Some(node) = pending.pop() {
        match node {
            LogicalPlan::Join(join)
                if join.join_type == JoinType::Inner
                    && join.on.is_empty()
                    && join.filter.is_none() =>
            {
                pending.extend([join.right.as_ref(), &join.left])
            }
            _ => tables.push(node),
        }
    }
    tables
}

/// An equality, and the tables that each of its sides reads.
struct Link<'e> {
    condition: &'e Expr,
    sides: [Vec<usize>; 2],
}

impl<'e> Link<'e> {
    fn of(condition: &'e Expr, owners: &HashMap<Column, usize>) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
            return None;
        };
        let tables = |side: &Expr| {
            side.column_refs()
                .into_iter()
                .filter_map(|own| owners.get(own).copied())
                .unique()
                .collect_vec()
        };
        let sides = [tables(left), tables(right)];
        (sides.iter().all(|own| !own.is_empty()) && !condition.is_volatile())
            .then_some(Self { condition, sides })
    }

    /// The table that it links to those that are `joined`, if there is one.
    fn adds(&self, joined: &HashSet<usize>) -> Option<usize> {
        let [left, right] = &self.sides;
        [(left, right), (right, left)].into_iter().find_map(|(old, new)| match new[..] {
            [table] if !joined.contains(&table) && old.iter().all(|own| joined.contains(own)) => {
                Some(table)
            }
            _ => None,
        })
    }
}

fn joined(filter: &Filter, tables: &[&LogicalPlan]) -> Result<LogicalPlan> {
    let columns = |(number, table): (usize, &&LogicalPlan)| {
        table.schema().columns().into_iter().map(move |own| (own, number))
    };
    let owners = tables.iter().enumerate().flat_map(columns).collect();
    let mut conditions = split_conjunction(&filter.predicate);
    let links = conditions.iter().filter_map(|own| Link::of(own, &owners)).collect_vec();
    let (mut plan, mut done) = (tables[0].clone(), HashSet::from([0]));
    while let Some(next) = links
        .iter()
        .filter_map(|own| own.adds(&done))
        .min()
        .or_else(|| (0..tables.len()).find(|own| !done.contains(own)))
    {
        let keys = links
            .iter()
            .filter(|own| own.adds(&done) == Some(next))
            .map(|own| own.condition)
            .collect_vec();
        conditions.retain(|&own| !keys.iter().any(|&key| std::ptr::eq(key, own)));
        plan = build::join(
            plan,
            tables[next].clone(),
            JoinType::Inner,
            keys.into_iter().cloned().collect(),
        )?;
        done.insert(next);
    }
    if plan.schema() != filter.input.schema() {
        plan = build::project(plan, build::columns(&filter.input))?;
    }
    build::filter(plan, conditions.into_iter().cloned().collect())
}

impl OptimizerRule for JoinFromLists {
    fn name(&self) -> &str {
        "join_from_lists"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        if let LogicalPlan::Filter(filter) = &plan
            && let tables @ [_, _, ..] = &tables_of(&filter.input)[..]
        {
            return joined(filter, tables).into_datafusion().map(Transformed::yes);
        }
        Ok(Transformed::no(plan))
    }
}
