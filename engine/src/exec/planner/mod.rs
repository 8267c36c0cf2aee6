//! Logical plans to physical ones.
//!
//! DataFusion's planner leaves exchanges to a later rule, which also removes any that it finds.
//! Hints need a partitioning to stay as it was asked for, so this planner places every exchange
//! and sort itself, in one pass from the leaves up.

mod aggregate;
mod exchange;
mod hints;
mod join;
mod order;
mod ranks;
mod repeats;
mod scan;
mod sources;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::logical_expr::{Filter, LogicalPlan, Projection, RecursiveQuery, Unnest};

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::work_table::WorkTableExec;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::expression::{all_true, compile_all, compile_conjuncts};
use super::file_scan::FileScanExec;
use super::fused::{FusedScanExec, Source};
use super::numbering::{NumberingExec, Numbers};
use super::observe::Observer;
use super::operator::Operator;
use super::round::RoundExec;
use super::shared::SharedExec;
use super::stock::PacedExec;
use super::{Executor, KeptPlan, Plan};
use crate::encoding::Spread;
use crate::error::FromDataFusion;
use crate::optimize::{Demand, demands, inline_single_uses, optimize};
use crate::plan::hint::{HintOutcome, JoinHint};
use crate::plan::inspect::{walk_plan, walk_with_shared};
use crate::plan::{Marker, MarkerNode, Table};
use crate::postgres::settings::Settings;

/// The share of rows assumed to pass a filter that cannot be tried on a sample.
const DEFAULT_SELECTIVITY: f64 = 0.25;
/// For fewer rows, tuned aggregates and windows take longer to start than they save.
const MIN_TUNED_ROWS: f64 = 2000.0;
/// The rows assumed for each list that is expanded.
const DEFAULT_LIST_LENGTH: f64 = 10.0;

#[derive(Clone)]
struct Planned {
    plan: Plan,
    /// An estimate, from which joins choose their build side.
    rows: f64,
    /// The share of its tables' rows that filters are estimated to have kept.
    kept: f64,
    /// A hint on its way up to the nearest join.
    hint: Option<JoinHint>,
}

impl Planned {
    fn new(plan: Plan, rows: f64) -> Self {
        Self { plan, rows, kept: 1.0, hint: None }
    }

    fn with(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    /// An estimate of the size of its rows in memory.
    fn bytes(&self) -> f64 {
        self.rows * super::assumed_width(&self.plan.schema()) as f64
    }

    fn partitions(&self) -> usize {
        self.plan.output_partitioning().partition_count()
    }
}

struct Planner<'a> {
    executor: &'a Executor,
    settings: Arc<Settings>,
    shared: HashMap<usize, (Planned, Vec<Spread>)>,
    demands: HashMap<usize, Demand>,
    /// By the address of the logical node.
    scans: HashMap<usize, sources::Source>,
    /// The greatest rank that is wanted of a window, by the window's address.
    rank_limits: HashMap<usize, usize>,
    /// The working tables that a round scans more than once.
    reread: HashSet<String>,
    /// Whether what is being planned runs in each round of a recursive query.
    is_in_rounds: bool,
    has_joins: bool,
    outcomes: Vec<HintOutcome>,
    observers: Vec<Arc<Observer>>,
}

pub fn plan(
    logical: LogicalPlan,
    executor: &Executor,
    kept: Option<&KeptPlan>,
) -> Result<(Plan, Vec<HintOutcome>)> {
    let mut planner = Planner::new(executor);
    let hints = hints::hints_in(&logical);
    let rewrite = |bound| {
        let plan = inline_single_uses(bound)?;
        optimize(if planner.settings.fast_paths { planner.share_repeats(plan)? } else { plan })
    };
    let logical = match kept {
        Some(kept) => kept.or_else(logical, &planner.settings, rewrite)?,
        None => rewrite(logical)?,
    };
    walk_with_shared(&logical, &mut |node| {
        planner.has_joins |= matches!(node, LogicalPlan::Join(_))
    });
    if planner.settings.fast_paths {
        planner.demands = demands(&logical);
    }
    let plan = planner.node(&logical)?.plan;
    planner.refuse_unused_hints(hints);
    Ok((planner.reporting(plan)?, planner.outcomes))
}

impl<'a> Planner<'a> {
    fn new(executor: &'a Executor) -> Self {
        Self {
            rank_limits: HashMap::new(),
            executor,
            settings: executor.context.settings(),
            shared: HashMap::new(),
            reread: HashSet::new(),
            is_in_rounds: false,
            has_joins: false,
            outcomes: Vec::new(),
            observers: Vec::new(),
            scans: HashMap::new(),
            demands: HashMap::new(),
        }
    }

    fn optimized(&mut self, logical: LogicalPlan) -> Result<Planned> {
        self.node(&optimize(logical)?)
    }

    /// The scan that `planned` is, if the tuned path may move work into it.
    fn fusable<'p>(&self, planned: &'p Planned) -> Option<&'p FusedScanExec> {
        FusedScanExec::of(&planned.plan).filter(|_| self.settings.fast_paths)
    }

    /// Only the order of joins is worth reading files for.
    fn may_sample(&self, source: &Source) -> bool {
        self.has_joins || matches!(source, Source::Held(_))
    }

    fn node(&mut self, node: &LogicalPlan) -> Result<Planned> {
        self.executor.context.interrupt.check()?;
        match node {
            LogicalPlan::TableScan(_) => self.filtered(node, None),
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::Projection(projection) => self.projection(projection),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Join(join) => self.join(join, None),
            LogicalPlan::Sort(sort) => self.sort(sort),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::SubqueryAlias(alias) => self.node(&alias.input),
            LogicalPlan::EmptyRelation(empty) => Ok(match empty.produce_one_row {
                true => Planned::new(
                    Arc::new(PlaceholderRowExec::new(empty.schema.inner().clone())),
                    1.0,
                ),
                false => Planned::new(Arc::new(EmptyExec::new(empty.schema.inner().clone())), 0.0),
            }),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.node(input)).try_collect()?;
                self.union(inputs)
            }
            LogicalPlan::RecursiveQuery(query) => self.recursion(query),
            _ => match MarkerNode::of(node) {
                Some(marker) => self.marker(node, marker),
                None => Err(Error::internal(format_args!("{} cannot be planned", node.display()))),
            },
        }
    }

    fn recursion(&mut self, query: &RecursiveQuery) -> Result<Planned> {
        let (name, mut scans) = (&query.name, Vec::new());
        walk_plan(&query.recursive_term, &mut |node| {
            scans.extend(Table::working(node).filter(|table| table.name == *name))
        });
        // Another use of the same CTE may have been optimized differently.
        self.reread.remove(name);
        self.reread.extend(scans.get(1).map(|table| table.name.clone()));
        let first = self.node(&query.static_term)?;
        let was_in_rounds = std::mem::replace(&mut self.is_in_rounds, true);
        let next = self.node(&query.recursive_term)?;
        self.is_in_rounds = was_in_rounds;
        let (rows, schema) = (first.rows + next.rows, query.schema.inner().clone());
        let [first, mut next] = [first.plan, next.plan].map(exchange::gather);
        if let Some(table) = scans.get(1) {
            let working = WorkTableExec::new(name.clone(), table.schema.clone(), None).sql()?;
            next = RoundExec { table: name.clone() }.over(vec![Arc::new(working), next])?;
        }
        let plan =
            RecursiveQueryExec::try_new(name.clone(), schema, first, next, query.is_distinct);
        Ok(Planned::new(Arc::new(plan.sql()?), rows))
    }

    fn union(&self, inputs: Vec<Planned>) -> Result<Planned> {
        let rows = inputs.iter().map(|input| input.rows).sum();
        Ok(Planned::new(
            UnionExec::try_new(inputs.into_iter().map(|input| input.plan).collect()).sql()?,
            rows,
        ))
    }

    fn marker(&mut self, whole: &LogicalPlan, node: &MarkerNode) -> Result<Planned> {
        match &node.marker {
            Marker::Join(hint) => self.join_hint(hint, &node.input),
            Marker::Partition(hint) => self.partition(hint, &node.input),
            Marker::Barrier => self.node(&node.input),
            Marker::Observe(hint) => self.observe(hint, &node.input),
            Marker::PartitionId(column) => {
                let input = self.node(&node.input)?;
                let plan = NumberingExec { column: column.clone(), numbers: Numbers::Own }
                    .over(vec![input.plan.clone()])?;
                Ok(input.with(plan))
            }
            Marker::Shared(number) => {
                if !self.shared.contains_key(number) {
                    let all = node.input.as_ref().clone();
                    let wanted = match self.demands.remove(number) {
                        Some(demand) => demand.of(all)?,
                        None => all,
                    };
                    let was_in_rounds = std::mem::take(&mut self.is_in_rounds);
                    let logical = optimize(wanted)?;
                    let input = self.node(&logical)?;
                    self.is_in_rounds = was_in_rounds;
                    let plan = SharedExec::new(*number).over(vec![input.plan.clone()])?;
                    self.shared.insert(*number, (input.with(plan), self.spreads(&logical)));
                }
                let (planned, spreads) = self.shared[number].clone();
                self.note_reader(whole, planned.rows, spreads);
                Ok(planned)
            }
        }
    }

    fn filter(&mut self, filter: &Filter) -> Result<Planned> {
        if let Some((window, limit)) =
            ranks::rank_limit(filter).filter(|_| self.settings.fast_paths)
        {
            self.rank_limits.insert(std::ptr::from_ref(window).addr(), limit);
        }
        let mut input = self.filtered(&filter.input, Some(&filter.predicate))?;
        let conjuncts = compile_conjuncts(&filter.predicate, filter.input.schema())?;
        let mut filtered =
            FusedScanExec::of(&input.plan).and_then(|scan| scan.filtered(&conjuncts));
        if self.settings.spark.prunes_files {
            match (filtered.take(), FusedScanExec::of(&input.plan), FileScanExec::of(&input.plan)) {
                (Some(scan), ..) => filtered = Some(scan.pruned(&[])?),
                (None, Some(scan), _) => {
                    input.plan = scan.clone().pruned(&conjuncts)?.over(Vec::new())?
                }
                (None, _, Some(files)) => {
                    input.plan = files.pruned_by(conjuncts.iter().cloned()).over(Vec::new())?
                }
                _ => {}
            }
        }
        let sampled = filtered.as_ref().filter(|scan| self.may_sample(&scan.source));
        let rows = sampled
            .and_then(FusedScanExec::estimated_rows)
            .unwrap_or(input.rows * DEFAULT_SELECTIVITY);
        let plan = match filtered.filter(|_| self.settings.fast_paths) {
            Some(scan) => scan.over(Vec::new())?,
            None => Arc::new(FilterExec::try_new(all_true(conjuncts), input.plan.clone()).sql()?),
        };
        Ok(Planned { plan, rows, kept: input.kept * rows / input.rows.max(1.0), ..input })
    }

    fn projection(&mut self, projection: &Projection) -> Result<Planned> {
        let schema = projection.input.schema();
        if let LogicalPlan::Join(join) = projection.input.as_ref()
            && let Some(columns) = projection
                .expr
                .iter()
                .map(|expr| schema.maybe_index_of_column(expr.try_as_col()?))
                .collect()
        {
            return self.join(join, Some(columns));
        }
        let input = self.node(&projection.input)?;
        let names = projection.schema.fields().iter().map(|field| field.name().clone());
        let outputs = compile_all(&projection.expr, schema)?.into_iter().zip(names).collect_vec();
        if let Some(scan) = self.fusable(&input).and_then(|scan| scan.projected(&outputs)) {
            return Ok(input.with(scan.over(Vec::new())?));
        }
        let plan = ProjectionExec::try_new(outputs, input.plan.clone()).sql()?;
        // A filter that does the projection too copies fewer columns.
        let embedded = match input.plan.downcast_ref::<FilterExec>() {
            Some(filter) if filter.projection().is_none() => {
                datafusion::physical_plan::projection::try_embed_projection(&plan, filter).sql()?
            }
            _ => None,
        };
        Ok(input.with(embedded.unwrap_or_else(|| Arc::new(plan))))
    }

    fn unnest(&mut self, unnest: &Unnest) -> Result<Planned> {
        let input = self.node(&unnest.input)?;
        let lists = unnest
            .list_type_columns
            .iter()
            .map(|(index, list)| ListUnnest { index_in_input_schema: *index, depth: list.depth });
        let schema = unnest.schema.inner().clone();
        let plan = UnnestExec::new(
            input.plan.clone(),
            lists.collect(),
            Vec::new(),
            schema,
            unnest.options.clone(),
        )
        .sql()?;
        Ok(Planned {
            plan: PacedExec::uncounted(Arc::new(plan))?,
            rows: input.rows * DEFAULT_LIST_LENGTH,
            ..input
        })
    }
}
