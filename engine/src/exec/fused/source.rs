//! Where a fused scan's chunks come from, and one thread's way through them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::evaluator::Evaluator;
use super::filter::Filter;
use super::formula::Formulas;
use super::top::Top;
use crate::encoding::{Chunk, EncodedTable, Partition, Rows, Spread};
use crate::exec::file_scan::{FileChunks, FileScanExec};
use crate::exec::operator::Operator;
use crate::exec::workspace::{Flow, Workspace};

#[derive(Clone)]
pub enum Source {
    Held(EncodedTable),
    Files(Arc<FileScanExec>),
}

impl Source {
    pub fn schema(&self) -> &SchemaRef {
        match self {
            Self::Held(table) => &table.schema,
            Self::Files(files) => &files.request.schema,
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Held(table) => table.rows(),
            Self::Files(files) => files.rows() as usize,
        }
    }

    pub fn partitions(&self) -> usize {
        match self {
            Self::Held(table) => table.runs.len().max(1),
            Self::Files(files) => files.partitions(&[]),
        }
    }

    /// Holds back `rows` until there is room to read them.
    pub fn admit(&self, workspace: &Workspace, rows: Flow) -> Flow {
        match self {
            Self::Held(_) => rows,
            Self::Files(files) => files.readers.admit(workspace, rows),
        }
    }

    /// How many of `threads` it has work for.
    pub fn busy_threads(&self, threads: usize) -> usize {
        match self {
            Self::Held(table) => table.chunks().take(threads).count().max(1),
            Self::Files(files) => files.split_count().clamp(1, threads),
        }
    }

    pub fn may_have_nulls(&self, column: usize) -> bool {
        match self {
            Self::Held(table) => table.chunks().any(|chunk| chunk.columns[column].nulls.is_some()),
            Self::Files(_) => self.schema().field(column).is_nullable(),
        }
    }

    pub fn spread(&self, column: usize) -> Spread {
        match self {
            Self::Held(table) => table.spread(column),
            Self::Files(files) => files.spread(column),
        }
    }

    /// An estimate of the rows that pass all `conjuncts`, from samples.
    pub fn estimate_rows(&self, conjuncts: &[PhysicalExprRef]) -> Option<f64> {
        let share = |sample: &RecordBatch| {
            let apply = |sample: RecordBatch, test| batch_filter(&sample, test).unwrap_or(sample);
            let passed = conjuncts.iter().fold(sample.clone(), apply).num_rows();
            (passed as f64).max(0.5) / sample.num_rows().max(1) as f64
        };
        match self {
            Self::Held(table) => {
                // A few partitions stand for all.
                let tried =
                    table.partitions.iter().step_by(table.partitions.len().div_ceil(4).max(1));
                let (passed, rows) = tried.fold((0.0, 0), |(passed, rows), own| {
                    (passed + own.rows as f64 * share(&own.sample), rows + own.rows)
                });
                Some(passed * table.rows() as f64 / rows.max(1) as f64)
            }
            Self::Files(files) => {
                let columns = conjuncts.iter().flat_map(collect_columns).map(|own| own.index());
                files.estimate_rows(&columns.collect_vec(), share)
            }
        }
    }
}

/// The part of a source that one thread reads.
#[derive(Clone)]
pub enum Share {
    Partition(usize),
    /// Whatever is next of the whole, by a count that all threads share.
    Next(Arc<AtomicUsize>),
}

enum Chunks {
    Held(Vec<(Arc<Partition>, usize)>, Arc<AtomicUsize>),
    Files(Box<FileChunks>),
}

/// Finds the rows of a chunk that a scan gives.
struct Selector {
    filter: Filter,
    top: Option<Top>,
    best: Vec<u16>,
    scanned_rows: Count,
    skipped_chunks: Count,
}

impl Selector {
    fn select(&mut self, evaluator: &mut Evaluator, chunk: &Chunk) -> Result<Rows<'_>> {
        let Some(tests) = self.filter.specialize(evaluator, chunk) else {
            self.skipped_chunks.add(1);
            return Ok(Rows::all(0));
        };
        self.scanned_rows.add(chunk.rows);
        let rows = self.filter.select(&tests, evaluator, chunk)?;
        let Some(best) = self.top.as_mut().and_then(|top| top.keep(chunk, rows)) else {
            return Ok(rows);
        };
        self.best = best;
        Ok(Rows::of(&self.best))
    }
}

pub struct Cursor {
    chunks: Chunks,
    selector: Selector,
    /// Those that the selector reads. Files give the others only for a chunk in which it finds
    /// rows.
    tested_columns: Vec<usize>,
}

impl Cursor {
    /// Its counts go to one partition of `metrics`.
    pub fn new(
        source: &Source,
        share: Share,
        (filter, top): (Filter, Option<Top>),
        formulas: &Formulas,
        (metrics, partition): (&ExecutionPlanMetricsSet, usize),
    ) -> Self {
        let counter = |name: &'static str| MetricBuilder::new(metrics).counter(name, partition);
        let (own, next) = match share {
            Share::Partition(own) => (Some(own), Arc::default()),
            Share::Next(next) => (None, next),
        };
        let chunks = match source {
            Source::Held(table) => Chunks::Held(table.chunk_list(own), next),
            Source::Files(files) => Chunks::Files(Box::new(FileChunks::new(
                files,
                own,
                next,
                filter.key_sets.clone(),
                counter,
            ))),
        };
        let tested_columns =
            filter.columns(formulas).chain(top.as_ref().map(|top| top.column)).collect();
        let (scanned_rows, skipped_chunks) = (counter("rows_scanned"), counter("chunks_skipped"));
        let selector = Selector { filter, top, best: Vec::new(), scanned_rows, skipped_chunks };
        Self { chunks, selector, tested_columns }
    }

    /// The next chunk, and those of its rows that the scan gives, which may be none.
    pub fn next(&mut self, evaluator: &mut Evaluator) -> Result<Option<(&Chunk, Rows<'_>)>> {
        Ok(Some(match &mut self.chunks {
            Chunks::Held(chunks, next) => {
                let Some((partition, number)) = chunks.get(next.fetch_add(1, Ordering::Relaxed))
                else {
                    return Ok(None);
                };
                let chunk = &partition.chunks[*number];
                (chunk, self.selector.select(evaluator, chunk)?)
            }
            Chunks::Files(files) => {
                if !files.advance()? {
                    return Ok(None);
                }
                let mut rows = Rows::all(files.chunk.rows);
                if rows.len() > 0 {
                    files.fill(self.tested_columns.iter().copied())?;
                    rows = self.selector.select(evaluator, &files.chunk)?;
                }
                if rows.len() > 0 {
                    files.fill(0..files.chunk.columns.len())?;
                }
                (&files.chunk, rows)
            }
        }))
    }
}
