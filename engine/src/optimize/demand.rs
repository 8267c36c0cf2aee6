//! A shared subplan need only give the rows and columns that some reader wants.

use std::collections::{HashMap, HashSet};

use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::shared_columns::{used_columns, with_only};

use crate::plan::build;
use crate::plan::inspect::{calls_function, past_selections, shared, walk_plan, walk_with_shared};

/// What the readers of a shared subplan want of it.
pub struct Demand {
    /// Every reader's rows meet these.
    conditions: Vec<Expr>,
    columns: HashSet<Column>,
}

impl Demand {
    pub fn of(self, subplan: LogicalPlan) -> Result<LogicalPlan> {
        with_only(build::filter(subplan, self.conditions)?, &self.columns)
    }
}

/// For the shared subplans that only `plan` reads. `plan` has been optimized, so that its filters
/// are just above the readers.
pub fn demands(plan: &LogicalPlan) -> HashMap<usize, Demand> {
    let (mut readers, mut filters) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    walk_plan(plan, &mut |node| {
        if let Some((number, input)) = shared(node) {
            readers.entry(number).or_default().push(input);
        }
        if let LogicalPlan::Filter(filter) = node
            && let Some((number, _)) = shared(past_selections(&filter.input))
        {
            filters.entry(number).or_default().push(split_conjunction(&filter.predicate));
        }
    });
    let (mut read_elsewhere, mut is_volatile) = (HashSet::new(), false);
    for inputs in readers.values() {
        walk_with_shared(inputs[0], &mut |node| {
            read_elsewhere.extend(shared(node).map(|(number, _)| number));
            is_volatile |= node.expressions().iter().any(Expr::is_volatile);
        });
    }
    if is_volatile || readers.is_empty() {
        return HashMap::new();
    }
    let demand = |(number, columns)| {
        let of_all = filters.get(&number).filter(|own| own.len() == readers[&number].len());
        (
            number,
            Demand { conditions: of_all.map_or(Vec::new(), |own| common_conditions(own)), columns },
        )
    };
    used_columns(plan)
        .into_iter()
        .filter(|(number, _)| !read_elsewhere.contains(number))
        .map(demand)
        .collect()
}

/// One for each column that every reader tests, so that each can move down on its own.
fn common_conditions(readers: &[Vec<&Expr>]) -> Vec<Expr> {
    let tests_of = |column: &Column, conditions: &Vec<&Expr>| {
        let is_fit =
            |own: &&&Expr| own.column_refs() == HashSet::from([column]) && !calls_function(own);
        let tests = conditions.iter().filter(is_fit).map(|&own| own.clone()).collect_vec();
        (!tests.is_empty()).then(|| build::all(tests))
    };
    let columns = readers[0].iter().flat_map(|own| own.column_refs()).sorted().dedup();
    let any = |column| {
        let each: Vec<Expr> =
            readers.iter().map(|own| tests_of(column, own)).collect::<Option<_>>()?;
        Some(build::any(each.into_iter().unique().collect()))
    };
    columns.filter_map(any).collect()
}
