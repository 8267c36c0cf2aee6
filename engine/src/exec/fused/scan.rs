//! Reads a cached table, filtering and computing on its encoded chunks.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::evaluator::Evaluator;
use super::filter::Filter;
use super::formula::{FormulaId, Formulas};
use crate::encoding::{Chunk, EncodedTable, Rows};
use crate::error::FromDataFusion;
use crate::exec::key_filter::KeyFilters;
use crate::exec::operator::{Operator, Produced, Run, source_stream};
use crate::exec::{BATCH_ROWS, Layout, Plan};

/// Inlining one expression into another may repeat it, so the result's size is bounded.
const MAX_INLINED_NODES: usize = 10_000;

#[derive(Clone)]
pub struct CachedScanExec {
    name: String,
    pub table: EncodedTable,
    layout: Layout,
    /// The table's columns that it gave at first, by whose places `key_filters` know them.
    pub scanned: Arc<[usize]>,
    pub key_filters: KeyFilters,
    /// These and `outputs` are over all the table's columns.
    conjuncts: Vec<PhysicalExprRef>,
    outputs: Vec<(PhysicalExprRef, String)>,
}

impl CachedScanExec {
    pub fn new(name: &str, table: EncodedTable, layout: Layout, columns: &[usize]) -> Self {
        let output = |&index: &usize| {
            let name = table.schema.field(index).name();
            (Arc::new(Column::new(name, index)) as PhysicalExprRef, name.clone())
        };
        Self {
            name: name.to_owned(),
            outputs: columns.iter().map(output).collect(),
            table,
            layout,
            scanned: columns.into(),
            key_filters: KeyFilters::default(),
            conjuncts: Vec::new(),
        }
    }

    /// Rewrites an expression over this scan's output to one over the table. Gives nothing if
    /// that would evaluate something volatile more than once.
    pub fn inline(&self, expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
        let substitute = |part: PhysicalExprRef| {
            let output =
                part.downcast_ref::<Column>().map(|column| self.outputs[column.index()].0.clone());
            Ok(output.map_or(Transformed::no(part), Transformed::yes))
        };
        let mut nodes = 0;
        let is_unfit = |expr: &PhysicalExprRef, nodes: &mut usize| {
            let visit = |part: &PhysicalExprRef| {
                *nodes += 1;
                Ok(if part.is_volatile_node() || *nodes > MAX_INLINED_NODES {
                    TreeNodeRecursion::Stop
                } else {
                    TreeNodeRecursion::Continue
                })
            };
            !matches!(expr.apply(visit), Ok(TreeNodeRecursion::Continue))
        };
        let inlined = expr.clone().transform_up(substitute).ok()?.data;
        (!is_unfit(&inlined, &mut nodes)).then_some(inlined)
    }

    pub fn filtered(&self, conjuncts: &[PhysicalExprRef]) -> Option<Self> {
        let more =
            conjuncts.iter().map(|conjunct| self.inline(conjunct)).collect::<Option<Vec<_>>>()?;
        Some(Self { conjuncts: [self.conjuncts.clone(), more].concat(), ..self.clone() })
    }

    pub fn projected(&self, outputs: &[(PhysicalExprRef, String)]) -> Option<Self> {
        let outputs = outputs.iter().map(|(expr, name)| Some((self.inline(expr)?, name.clone())));
        Some(Self { outputs: outputs.collect::<Option<_>>()?, ..self.clone() })
    }

    /// The table's column that an output shows unchanged, if any.
    pub fn source_column(&self, output: &PhysicalExprRef) -> Option<usize> {
        self.inline(output)?.downcast_ref::<Column>().map(Column::index)
    }

    /// Call this when the scan starts, by when the joins above it have made their filters.
    pub(super) fn filter(&self, conjuncts: Arc<[FormulaId]>) -> Filter {
        Filter::new(conjuncts, self.key_filters.sets(|column| self.scanned[column]))
    }

    pub(super) fn formulas(&self) -> Result<(Formulas, Arc<[FormulaId]>)> {
        let mut formulas = Formulas::new(self.table.schema.clone());
        let conjuncts = formulas.add_all(&self.conjuncts)?.into();
        Ok((formulas, conjuncts))
    }

    /// An estimate of the rows that pass the filter, from the partitions' samples.
    pub fn estimated_rows(&self) -> f64 {
        let estimate = |partition: &Arc<crate::encoding::Partition>| {
            let apply = |sample: RecordBatch, test| {
                datafusion::physical_plan::filter::batch_filter(&sample, test).unwrap_or(sample)
            };
            let passed = self.conjuncts.iter().fold(partition.sample.clone(), apply).num_rows();
            partition.rows as f64 * (passed as f64).max(0.5)
                / partition.sample.num_rows().max(1) as f64
        };
        // A few partitions stand for all.
        let tried =
            self.table.partitions.iter().step_by(self.table.partitions.len().div_ceil(4).max(1));
        let (passed, rows) = tried.fold((0.0, 0), |(passed, rows), partition| {
            (passed + estimate(partition), rows + partition.rows)
        });
        passed * self.table.rows() as f64 / rows.max(1) as f64
    }

    /// Whether bounds leave at most `most` chunks to read.
    pub fn reads_at_most(&self, most: usize) -> bool {
        let Ok((formulas, conjuncts)) = self.formulas() else { return false };
        let (mut evaluator, filter) =
            (Evaluator::new(Arc::new(formulas)), Filter::new(conjuncts, Vec::new()));
        self.table
            .chunks()
            .filter(|chunk| filter.specialize(&mut evaluator, chunk).is_some())
            .nth(most)
            .is_none()
    }

    /// Reads everything on the caller's thread.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        let read = self.reader(Arc::new(self.schema(&[])?), ScanCounts::default())?;
        self.table.chunks().map(read).flatten_ok().collect()
    }

    fn reader(
        &self,
        schema: SchemaRef,
        counts: ScanCounts,
    ) -> Result<impl FnMut(&Chunk) -> Result<Vec<RecordBatch>> + use<>> {
        let (mut formulas, conjuncts) = self.formulas()?;
        let outputs = formulas.add_all(self.outputs.iter().map(|(expr, _)| expr))?;
        let (mut evaluator, mut filter) =
            (Evaluator::new(Arc::new(formulas)), self.filter(conjuncts));
        Ok(move |chunk: &Chunk| {
            let pieces = counts.select(&mut filter, &mut evaluator, chunk)?.pieces(BATCH_ROWS);
            let decode = |rows: Rows| {
                evaluator.start_vector(rows);
                let columns = outputs
                    .iter()
                    .map(|&output| evaluator.arrow(output, chunk, rows))
                    .try_collect()?;
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
            };
            pieces.map(decode).collect()
        })
    }

    pub(super) fn describe_source(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}{}", self.name, self.key_filters)?;
        if self.conjuncts.is_empty() {
            Ok(())
        } else {
            write!(f, ", filter={}", self.conjuncts.iter().join(" AND "))
        }
    }
}

/// What EXPLAIN ANALYZE shows of a scan.
#[derive(Default)]
pub(super) struct ScanCounts {
    scanned_rows: Count,
    skipped_chunks: Count,
}

impl ScanCounts {
    pub fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let counter = |name: &'static str| MetricBuilder::new(metrics).counter(name, partition);
        Self { scanned_rows: counter("rows_scanned"), skipped_chunks: counter("chunks_skipped") }
    }

    pub fn select<'f>(
        &self,
        filter: &'f mut Filter,
        evaluator: &mut Evaluator,
        chunk: &Chunk,
    ) -> Result<Rows<'f>> {
        let Some(tests) = filter.specialize(evaluator, chunk) else {
            self.skipped_chunks.add(1);
            return Ok(Rows::all(0));
        };
        self.scanned_rows.add(chunk.rows);
        filter.select(&tests, evaluator, chunk)
    }
}

impl Operator for CachedScanExec {
    const NAME: &str = "CachedScanExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        let field = |(expr, name): &(PhysicalExprRef, String)| {
            Ok(expr.return_field(&self.table.schema).sql()?.as_ref().clone().with_name(name))
        };
        Ok(Schema::new(self.outputs.iter().map(field).collect::<Result<Vec<_>>>()?))
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.table.runs.len().max(1)
    }

    fn layout(&self, _: &[Plan]) -> Layout {
        let shows = |expr: &PhysicalExprRef, column| {
            expr.downcast_ref::<Column>().is_some_and(|own| own.index() == column)
        };
        self.layout
            .projected(|column| self.outputs.iter().position(|(expr, _)| shows(expr, column)))
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.describe_source(f)?;
        write!(f, ", columns=[{}]", self.outputs.iter().map(|(expr, _)| expr).join(", "))
    }

    fn execute(&self, run: Run, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut read =
            self.reader(run.schema.clone(), ScanCounts::new(run.metrics, run.partition))?;
        let mut chunks = self.table.chunk_list(Some(run.partition)).into_iter();
        Ok(source_stream(&run, move || {
            chunks.next().map_or(Ok(Produced::End), |(own, number)| {
                read(&own.chunks[number]).map(Produced::Batches)
            })
        }))
    }
}
