//! Scan, filter and map-side aggregation as one operator.
//!
//! Each output partition is a thread that takes the next unread chunk of the whole table. If the
//! table is partitioned by group keys, each reads its own partition instead, and so needs no
//! exchange.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::datatypes::Schema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use firesteel_catalog::Result;

use super::formula::FormulaId;
use super::map_side::{MapSide, Recipe};
use super::scan::FusedScanExec;
use super::source::Share;
use crate::exec::operator::{Operator, Run};
use crate::exec::source::{Produced, source_stream};
use crate::exec::{Layout, Plan};

#[derive(Clone)]
pub struct FusedAggregateExec {
    scan: FusedScanExec,
    conjuncts: Arc<[FormulaId]>,
    recipe: Arc<Recipe>,
    partitions: usize,
    /// Has keys if each partition reads only its own chunks.
    layout: Layout,
    next_chunk: Arc<AtomicUsize>,
}

impl FusedAggregateExec {
    /// Does the work of `partial`, whose input is `scan`, if its expressions can be inlined.
    pub fn replacing(
        partial: &AggregateExec,
        scan: &FusedScanExec,
        threads: usize,
    ) -> Option<Self> {
        let (formulas, conjuncts) = scan.formulas().ok()?;
        let has_nulls = |column| scan.source.may_have_nulls(column);
        let recipe = Recipe::new(
            partial,
            formulas,
            |expr| scan.inline(expr),
            |key| scan.source_column(key).is_none_or(has_nulls),
        )?;
        let runs = scan.source.partitions();
        let keys = Layout::of(&(Arc::new(partial.clone()) as Plan)).keys.filter(|_| runs > 1);
        Some(Self {
            scan: scan.clone(),
            conjuncts,
            recipe: Arc::new(recipe),
            partitions: if keys.is_some() { runs } else { scan.source.busy_threads(threads) },
            layout: Layout { keys, ..Layout::default() },
            next_chunk: Arc::default(),
        })
    }
}

impl Operator for FusedAggregateExec {
    const NAME: &str = "FusedAggregateExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.recipe.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn layout(&self, _: &[Plan]) -> Layout {
        self.layout.clone()
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.describe_source(f)?;
        write!(f, ", {}", self.recipe.description)
    }

    fn restarted(&self) -> Self {
        Self { next_chunk: Arc::default(), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (share, rows) = match self.layout.keys {
            Some(_) => (Share::Partition(run.partition), self.scan.source.rows() / self.partitions),
            None => (Share::Next(self.next_chunk.clone()), self.scan.source.rows()),
        };
        let workspace = run.workspace(context)?;
        let mut map_side = MapSide::new(self.recipe.clone(), rows, &run, &workspace)?;
        let (formulas, metrics) = (&map_side.evaluator.formulas, (run.metrics, run.partition));
        let mut cursor = self.scan.cursor(share, formulas, self.conjuncts.clone(), metrics);
        let states = source_stream(workspace.clone(), move || {
            let Some((chunk, selected)) = cursor.next(&mut map_side.evaluator)? else {
                let last = map_side.flush()?;
                return Ok(if last.is_empty() { Produced::End } else { Produced::Batches(last) });
            };
            map_side.add(chunk, selected).map(Produced::Batches)
        });
        Ok(run.give(self.scan.source.admit(&workspace, states)))
    }
}
