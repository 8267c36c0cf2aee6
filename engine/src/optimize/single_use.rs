//! A shared subplan with only one reader is just a subplan, and filters can then move into it.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::Result;

use crate::error::{FromDataFusion, IntoDataFusion};
use crate::plan::Marker;
use crate::plan::inspect::{shared, walk_plan};

fn count_readers(plan: &LogicalPlan, weight: usize, readers: &mut HashMap<usize, usize>) {
    walk_plan(plan, &mut |node| {
        if let LogicalPlan::RecursiveQuery(query) = node {
            // Each round reads it again.
            count_readers(&query.recursive_term, 2, readers);
        }
        if let Some((number, input)) = shared(node) {
            let is_first = !readers.contains_key(&number);
            *readers.entry(number).or_default() += weight;
            if is_first {
                count_readers(input, 1, readers);
            }
        }
    });
}

pub fn inline_single_uses(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut readers = HashMap::new();
    count_readers(&plan, 1, &mut readers);
    if readers.is_empty() { Ok(plan) } else { inline(plan, &readers, &mut HashMap::new()) }
}

fn inline(
    plan: LogicalPlan,
    readers: &HashMap<usize, usize>,
    done: &mut HashMap<usize, LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut rewritten = |number: usize, input: &LogicalPlan| {
        if let Some(known) = done.get(&number) {
            return Ok(known.clone());
        }
        let input = inline(input.clone(), readers, done)?;
        let node = if readers[&number] > 1 { Marker::Shared(number).over(input)? } else { input };
        done.insert(number, node.clone());
        Ok(node)
    };
    let replace = |node: LogicalPlan| match shared(&node) {
        Some((number, input)) => rewritten(number, input).into_datafusion().map(Transformed::yes),
        None => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(replace).sql()?.data)
}
