//! A prepared query's optimized plan.
//!
//! Each run binds the query again, which checks its privileges and looks for changed files. If that
//! gives what it gave before, over the same rows, the optimizer's work stands. The plan is kept
//! without its tables, so that it holds no memory of theirs.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{LogicalPlan, TableScan, TableSource};
use firesteel_catalog::Result;
use parking_lot::Mutex;

use crate::cache::matching::each_table;
use crate::error::{FromDataFusion, IntoDataFusion};
use crate::plan::inspect::{each_expression, shared, walk_with_shared};
use crate::plan::{Marker, MarkerNode, Table, TableData};
use crate::postgres::settings::Settings;

type Source = Arc<dyn TableSource>;

pub struct KeptPlan {
    last: Mutex<Option<Run>>,
    reuses: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Run {
    fingerprint: u64,
    settings: Arc<Settings>,
    /// Kept only from the second such run in a row, as most statements run once.
    plan: Option<LogicalPlan>,
}

/// Stands for the table at this place among those of the bound plan.
struct Vacancy(usize, SchemaRef);

impl TableSource for Vacancy {
    fn schema(&self) -> SchemaRef {
        self.1.clone()
    }
}

/// Equal only if the tables in `plan` have the same rows.
pub(super) fn splits_in(plan: &LogicalPlan, settings: &Settings) -> Vec<u64> {
    let mut splits = Vec::new();
    each_table(plan, &mut |table| {
        let partitions = table.partitions(settings, 1, None);
        splits.extend(partitions.iter().flatten().map(|split| split.identity()));
    });
    splits
}

/// A fingerprint of `bound`, and its tables. Hashing it whole would visit a shared subplan at each
/// use.
fn survey(bound: &LogicalPlan, settings: &Settings) -> (u64, Vec<Source>) {
    let (mut hasher, mut sources) = (DefaultHasher::new(), Vec::new());
    splits_in(bound, settings).hash(&mut hasher);
    walk_with_shared(bound, &mut |node| {
        (std::mem::discriminant(node), node.schema(), MarkerNode::of(node).map(|own| &own.marker))
            .hash(&mut hasher);
        each_expression(node, |expr| expr.hash(&mut hasher));
        match (node, Table::scanned_by(node).map(|table| &table.data)) {
            (LogicalPlan::Join(join), _) => (join.join_type, join.null_equality).hash(&mut hasher),
            (LogicalPlan::Sort(sort), _) => (&sort.expr, sort.fetch).hash(&mut hasher),
            (LogicalPlan::Limit(limit), _) => (&limit.skip, &limit.fetch).hash(&mut hasher),
            (LogicalPlan::EmptyRelation(empty), _) => empty.hash(&mut hasher),
            (_, Some(TableData::Series(series))) => series.hash(&mut hasher),
            (_, Some(TableData::Files(table))) => table.identity().hash(&mut hasher),
            (_, Some(TableData::Deferred(table))) => table.identity().hash(&mut hasher),
            (_, Some(TableData::Cached(read))) => {
                (Arc::as_ptr(&read.entry), crate::cache::constants_in(&read.lineage))
                    .hash(&mut hasher)
            }
            _ => {}
        }
        if let LogicalPlan::TableScan(scan) = node {
            sources.push(scan.source.clone());
        }
    });
    (hasher.finish(), sources)
}

fn with_sources(
    plan: LogicalPlan,
    swap: &impl Fn(&Source) -> Option<Source>,
    done: &mut HashMap<usize, LogicalPlan>,
) -> Result<LogicalPlan> {
    let mut swapped = |node: LogicalPlan| {
        if let Some((number, input)) = shared(&node) {
            if !done.contains_key(&number) {
                let own = Marker::Shared(number).over(with_sources(input.clone(), swap, done)?)?;
                done.insert(number, own);
            }
            return Ok(done[&number].clone());
        }
        let LogicalPlan::TableScan(scan) = node else { return Ok(node) };
        let source = swap(&scan.source).ok_or_else(|| {
            firesteel_catalog::Error::internal("a plan has a table from elsewhere")
        })?;
        Ok(LogicalPlan::TableScan(TableScan { source, ..scan }))
    };
    Ok(plan.transform_up(|node| swapped(node).map(Transformed::yes).into_datafusion()).sql()?.data)
}

impl KeptPlan {
    pub fn new(reuses: Arc<AtomicU64>) -> Self {
        Self { last: Mutex::default(), reuses }
    }

    pub(super) fn or_else(
        &self,
        bound: LogicalPlan,
        settings: &Arc<Settings>,
        optimize: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let (fingerprint, sources) = survey(&bound, settings);
        let last = self.last.lock().clone().filter(|last| {
            last.fingerprint == fingerprint && Arc::ptr_eq(&last.settings, settings)
        });
        if let Some(Run { plan: Some(plan), .. }) = last {
            self.reuses.fetch_add(1, Relaxed);
            let filled = |own: &Source| sources.get(own.downcast_ref::<Vacancy>()?.0).cloned();
            return with_sources(plan, &filled, &mut HashMap::new());
        }
        let plan = optimize(bound)?;
        let vacated = |own: &Source| {
            let place = sources.iter().position(|source| Arc::ptr_eq(source, own))?;
            Some(Arc::new(Vacancy(place, own.schema())) as Source)
        };
        let kept =
            last.and_then(|_| with_sources(plan.clone(), &vacated, &mut HashMap::new()).ok());
        *self.last.lock() = Some(Run { fingerprint, settings: settings.clone(), plan: kept });
        Ok(plan)
    }
}
