//! Reads a cached table or Parquet files, filtering and computing on encoded chunks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::evaluator::Evaluator;
use super::filter::Filter;
use super::formula::{FormulaId, Formulas};
use super::source::{Cursor, Share, Source};
use super::top::Top;
use crate::encoding::{Chunk, EncodedTable, Rows};
use crate::error::FromDataFusion;
use crate::exec::file_scan::FileScanExec;
use crate::exec::key_filter::KeyFilters;
use crate::exec::operator::{Operator, Run};
use crate::exec::source::{Produced, source_stream};
use crate::exec::{BATCH_ROWS, Layout, Plan};

/// Inlining one expression into another may repeat it, so the result's size is bounded.
const MAX_INLINED_NODES: usize = 10_000;

#[derive(Clone)]
pub struct FusedScanExec {
    name: String,
    pub source: Source,
    layout: Layout,
    /// The table's columns that it gave at first, by whose places `key_filters` know them.
    pub scanned: Arc<[usize]>,
    pub key_filters: KeyFilters,
    /// These and `outputs` are over all the table's columns.
    conjuncts: Vec<PhysicalExprRef>,
    outputs: Vec<(PhysicalExprRef, String)>,
    top: Option<Top>,
    shares_work: Arc<AtomicBool>,
    next_part: Arc<AtomicUsize>,
}

impl FusedScanExec {
    pub fn of_files(files: &FileScanExec) -> Result<Self> {
        let all = (0..files.request.schema.fields().len()).collect_vec();
        let scan =
            Self::new(&files.name, Source::Files(files.clone().into()), files.layout.clone(), &all);
        Self { key_filters: files.key_filters.clone(), ..scan }.preferring_storage_cache()
    }

    pub fn new(name: &str, source: Source, layout: Layout, columns: &[usize]) -> Self {
        let output = |&index: &usize| {
            let name = source.schema().field(index).name();
            (Arc::new(Column::new(name, index)) as PhysicalExprRef, name.clone())
        };
        Self {
            name: name.to_owned(),
            outputs: columns.iter().map(output).collect(),
            source,
            layout,
            scanned: columns.into(),
            key_filters: KeyFilters::default(),
            conjuncts: Vec::new(),
            top: None,
            shares_work: Arc::default(),
            next_part: Arc::default(),
        }
    }

    /// Rewrites an expression over this scan's output to one over the table. Gives nothing if
    /// that would evaluate something volatile more than once.
    pub fn inline(&self, expr: &PhysicalExprRef) -> Option<PhysicalExprRef> {
        let substitute = |part: PhysicalExprRef| {
            // A column past the last is a parameter, and stays.
            let output = part
                .downcast_ref::<Column>()
                .and_then(|column| Some(self.outputs.get(column.index())?.0.clone()));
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

    /// For a sort that wants only its first `count` rows, and starts with `key`.
    pub fn before_top(&self, key: &PhysicalSortExpr, count: usize) -> Option<Self> {
        // A float is sorted by a stand-in, which only makes its two zeros one.
        let is_float = |own: &&PhysicalExprRef| {
            self.source_column(own)
                .is_some_and(|column| self.source.schema().field(column).data_type().is_floating())
        };
        let call =
            key.expr.downcast_ref::<ScalarFunctionExpr>().filter(|own| own.name() == "sort_key");
        let sorted = call.and_then(|own| own.args().first()).filter(is_float).unwrap_or(&key.expr);
        let top = Top::new(self.source_column(sorted)?, key.options, count);
        Some(Self { top: Some(top), ..self.clone() })
    }

    /// The table's column that an output shows unchanged, if any.
    pub fn source_column(&self, output: &PhysicalExprRef) -> Option<usize> {
        self.inline(output)?.downcast_ref::<Column>().map(Column::index)
    }

    /// Lets each partition take the next unread part of the whole source, so that all end together.
    /// Every partition must then be read once, by something that does not mind which has a row.
    pub fn share_work(&self) {
        if self.layout == Layout::default() {
            self.shares_work.store(true, Ordering::Relaxed);
        }
    }

    /// Skips parts of files in which no row can pass its filter, and `later` ones of its output.
    pub fn pruned(self, later: &[PhysicalExprRef]) -> Result<Self> {
        let Source::Files(files) = &self.source else { return Ok(self) };
        let later = later.iter().filter_map(|own| self.inline(own));
        let files = files.pruned_by(self.conjuncts.iter().cloned().chain(later));
        Self { source: Source::Files(files.into()), ..self }.preferring_storage_cache()
    }

    fn preferring_storage_cache(self) -> Result<Self> {
        let Source::Files(files) = &self.source else { return Ok(self) };
        let Some(table) = files.in_storage_cache()? else { return Ok(self) };
        Ok(Self {
            name: format!("{} (storage cache)", self.name),
            source: Source::Held(table),
            ..self
        })
    }

    pub fn estimated_rows(&self) -> Option<f64> {
        self.source.estimate_rows(&self.conjuncts)
    }

    pub(super) fn formulas(&self) -> Result<(Formulas, Arc<[FormulaId]>)> {
        let mut formulas = Formulas::new(self.source.schema().clone());
        let conjuncts = formulas.add_all(&self.conjuncts)?.into();
        Ok((formulas, conjuncts))
    }

    /// Call this when the scan starts, by when the joins above it have made their filters.
    pub(super) fn cursor(
        &self,
        share: Share,
        formulas: &Formulas,
        conjuncts: Arc<[FormulaId]>,
        metrics: (&ExecutionPlanMetricsSet, usize),
    ) -> Cursor {
        let filter = Filter::new(conjuncts, self.key_filters.sets(|column| self.scanned[column]));
        Cursor::new(&self.source, share, (filter, self.top.clone()), formulas, metrics)
    }

    /// Whether bounds leave at most `most` chunks to read, all of them in memory.
    pub fn reads_at_most(&self, most: usize) -> bool {
        let (Source::Held(table), Ok((formulas, conjuncts))) = (&self.source, self.formulas())
        else {
            return false;
        };
        let (mut evaluator, filter) =
            (Evaluator::new(Arc::new(formulas)), Filter::new(conjuncts, Vec::new()));
        table
            .chunks()
            .filter(|chunk| filter.specialize(&mut evaluator, chunk).is_some())
            .nth(most)
            .is_none()
    }

    /// Reads everything on the caller's thread, unless that is more than `most` chunks.
    pub fn collect(&self, most: usize) -> Result<Option<Vec<RecordBatch>>> {
        let Source::Held(table) = &self.source else { return Ok(None) };
        let (mut formulas, conjuncts) = self.formulas()?;
        let outputs = formulas.add_all(self.outputs.iter().map(|(expr, _)| expr))?;
        let (mut evaluator, mut filter) =
            (Evaluator::new(Arc::new(formulas)), Filter::new(conjuncts, Vec::new()));
        let chunks = table
            .chunks()
            .filter_map(|chunk| Some((chunk, filter.specialize(&mut evaluator, chunk)?)));
        let chunks = chunks.take(most + 1).collect_vec();
        if chunks.len() > most {
            return Ok(None);
        }
        let (schema, mut batches) = (Arc::new(self.schema(&[])?), Vec::new());
        for (chunk, tests) in chunks {
            let selected = filter.select(&tests, &mut evaluator, chunk)?;
            batches.extend(decode(&mut evaluator, &outputs, &schema, chunk, selected)?);
        }
        Ok(Some(batches))
    }

    /// The same scan of `table`, with each of its expressions rewritten.
    pub fn over(
        &self,
        table: EncodedTable,
        rewrite: impl Fn(&PhysicalExprRef) -> Option<PhysicalExprRef>,
    ) -> Option<Self> {
        let outputs = self.outputs.iter().map(|(expr, name)| Some((rewrite(expr)?, name.clone())));
        Some(Self {
            name: self.name.clone(),
            source: Source::Held(table),
            layout: self.layout.clone(),
            scanned: self.scanned.clone(),
            key_filters: self.key_filters.clone(),
            outputs: outputs.collect::<Option<_>>()?,
            conjuncts: self.conjuncts.iter().map(&rewrite).collect::<Option<_>>()?,
            top: None,
            shares_work: Arc::default(),
            next_part: Arc::default(),
        })
    }

    /// Gives the batches of one chunk at each call.
    fn reader(
        &self,
        share: Share,
        schema: SchemaRef,
        metrics: (&ExecutionPlanMetricsSet, usize),
    ) -> Result<impl FnMut() -> Result<Option<Vec<RecordBatch>>> + use<>> {
        let (mut formulas, conjuncts) = self.formulas()?;
        let outputs = formulas.add_all(self.outputs.iter().map(|(expr, _)| expr))?;
        let mut cursor = self.cursor(share, &formulas, conjuncts, metrics);
        let mut evaluator = Evaluator::new(Arc::new(formulas));
        Ok(move || {
            let Some((chunk, selected)) = cursor.next(&mut evaluator)? else { return Ok(None) };
            decode(&mut evaluator, &outputs, &schema, chunk, selected).map(Some)
        })
    }

    pub(super) fn describe_source(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}{}", self.name, self.key_filters)?;
        if let Source::Files(files) = &self.source {
            write!(f, ", splits={}", files.split_count())?;
        }
        if self.conjuncts.is_empty() {
            Ok(())
        } else {
            write!(f, ", filter={}", self.conjuncts.iter().join(" AND "))
        }
    }
}

fn decode(
    evaluator: &mut Evaluator,
    outputs: &[FormulaId],
    schema: &SchemaRef,
    chunk: &Chunk,
    selected: Rows,
) -> Result<Vec<RecordBatch>> {
    let batch = |rows: Rows| {
        evaluator.start_vector(rows);
        let columns =
            outputs.iter().map(|&output| evaluator.arrow(output, chunk, rows)).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
    };
    selected.pieces(BATCH_ROWS).map(batch).collect()
}

impl Operator for FusedScanExec {
    const NAME: &str = "CachedScanExec";

    fn name(&self) -> &str {
        if let Source::Files(_) = self.source { FileScanExec::NAME } else { Self::NAME }
    }

    fn restarted(&self) -> Self {
        Self { next_part: Arc::default(), ..self.clone() }
    }

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        let field = |(expr, name): &(PhysicalExprRef, String)| {
            Ok(expr.return_field(self.source.schema()).sql()?.as_ref().clone().with_name(name))
        };
        Ok(Schema::new(self.outputs.iter().map(field).collect::<Result<Vec<_>>>()?))
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.source.partitions()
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
        self.top.iter().try_for_each(|top| write!(f, ", top={}", top.count))?;
        write!(f, ", columns=[{}]", self.outputs.iter().map(|(expr, _)| expr).join(", "))
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context)?;
        let share = match self.shares_work.load(Ordering::Relaxed) {
            // More would only share the same threads, and what is above each holds memory.
            true if run.partition >= workspace.threads() => {
                return Ok(run.output(futures::stream::empty()));
            }
            true => Share::Next(self.next_part.clone()),
            false => Share::Partition(run.partition),
        };
        let mut read = self.reader(share, run.schema.clone(), (run.metrics, run.partition))?;
        let step = move || Ok(read()?.map_or(Produced::End, Produced::Batches));
        Ok(run.give(self.source.admit(&workspace, source_stream(workspace.clone(), step))))
    }
}
