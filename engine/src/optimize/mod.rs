//! Rewrites of the logical plan. The binder has typed everything and removed subqueries, so of
//! DataFusion's rules only those that move and drop work are needed.

mod conditions;
mod demand;
mod determined_keys;
mod filters;
mod from_lists;
mod outer_joins;
mod pivots;
mod projection_chains;
mod shared_columns;
mod single_use;

use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerRule;

use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_limit::PushDownLimit;

use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{Optimizer, OptimizerContext};
pub use demand::{Demand, demands};
use firesteel_catalog::Result;
pub use single_use::inline_single_uses;

use crate::error::FromDataFusion;
use crate::postgres::current::check_interrupt;

/// Each rule runs once, in this order.
static RULES: LazyLock<Vec<Optimizer>> = LazyLock::new(|| {
    let rules: [Arc<dyn OptimizerRule + Send + Sync>; _] = [
        Arc::new(conditions::SimplifyConditions),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateLimit::new()),
        // Before filters move, while each FROM list still has all its conditions above it.
        Arc::new(from_lists::JoinFromLists),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(projection_chains::CutProjectionChains),
        Arc::new(EliminateOuterJoin::new()),
        // Before filters, so that a limit stops above the filter that it must count after.
        Arc::new(PushDownLimit::new()),
        Arc::new(filters::MoveFiltersDown),
        // Again, for the conditions that have just reached their joins.
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(outer_joins::NarrowOuterJoins),
        Arc::new(pivots::GroupPivots),
        Arc::new(determined_keys::DropDeterminedKeys),
        Arc::new(SingleDistinctToGroupBy::new()),
        // Again, for the chains that filters have left.
        Arc::new(projection_chains::CutProjectionChains),
        Arc::new(OptimizeProjections::new()),
    ];
    rules.map(|rule| Optimizer::with_rules(vec![rule])).into()
});

pub fn optimize(plan: LogicalPlan) -> Result<LogicalPlan> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
        let mut options = ConfigOptions::new();
        options.optimizer.max_passes = 1;
        Arc::new(options)
    });
    let context = OptimizerContext::new_with_config_options(OPTIONS.clone());
    RULES.iter().try_fold(plan, |plan, rule| {
        check_interrupt()?;
        rule.optimize(plan, &context, |_, _| {}).sql()
    })
}
