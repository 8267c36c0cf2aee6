//! Table scans.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::work_table::WorkTableExec;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::{Planned, Planner, exchange};
use crate::cache::{CacheRead, Held, Reading};
use crate::error::FromDataFusion;
use crate::exec::cache_read::CacheReadExec;
use crate::exec::file_scan::FileScanExec;
use crate::exec::fused::{FusedScanExec, Source};
use crate::exec::memory_scan::MemoryScanExec;
use crate::exec::operator::Operator;
use crate::exec::round::RoundScanExec;
use crate::exec::series::SeriesExec;
use crate::optimize::inline_single_uses;
use crate::plan::{Table, TableData, build};
use crate::storage::{Scannable, Wanted};

/// The rows assumed for one round of a recursive query.
const WORKING_ROWS: f64 = 100.0;

impl Planner<'_> {
    /// Plans `node`. If it is a scan, it may leave out rows that `filter` will drop.
    pub(super) fn filtered(
        &mut self,
        node: &LogicalPlan,
        filter: Option<&Expr>,
    ) -> Result<Planned> {
        let LogicalPlan::TableScan(scan) = node else { return self.node(node) };
        self.scan(scan, filter).inspect(|planned| self.note_scan(node, planned))
    }

    fn scan(&mut self, scan: &TableScan, filter: Option<&Expr>) -> Result<Planned> {
        let Table { name, schema, data } = Table::of(scan)?;
        let columns =
            scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let projected = scan.projected_schema.inner().clone();
        Ok(match data {
            TableData::Batches(batches) => {
                let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
                let batches = batches.iter().map(|batch| batch.project(&columns)).try_collect()?;
                Planned::new(
                    MemoryScanExec::new(name, projected, batches, self.executor.resources.threads)
                        .over(Vec::new())?,
                    rows as f64,
                )
            }
            TableData::Series(series) => Planned::new(
                SeriesExec { series: *series, schema: projected }.over(Vec::new())?,
                series.length as f64,
            ),
            TableData::Working if self.reread.contains(name) => {
                let scan = RoundScanExec {
                    table: name.clone(),
                    schema: projected,
                    columns,
                    rows: Arc::new([]),
                };
                Planned::new(scan.over(Vec::new())?, WORKING_ROWS)
            }
            TableData::Working => Planned::new(
                Arc::new(WorkTableExec::new(name.clone(), schema.clone(), Some(columns)).sql()?),
                WORKING_ROWS,
            ),
            TableData::Files(table) => self.file_scan(name, table.clone(), &columns)?,
            TableData::Deferred(table) => {
                let wanted = Wanted {
                    columns: &columns,
                    schema: &scan.projected_schema,
                    conjuncts: filter.map(split_conjunction).unwrap_or_default(),
                    context: &self.executor.context,
                    threads: self.executor.resources.threads,
                };
                self.file_scan(name, table.open(&wanted)?, &columns)?
            }
            TableData::Cached(read) => self.cached_scan(name, read, columns, projected)?,
        })
    }

    /// The plain scan is for rows that are read once, and for when the tuned path is off.
    fn file_scan(
        &self,
        name: &str,
        table: Arc<dyn Scannable>,
        columns: &[usize],
    ) -> Result<Planned> {
        let scan = FileScanExec::new(name, table, columns, self.executor.clone());
        let rows = scan.rows() as f64;
        let plan = match self.settings.fast_paths && scan.has_row_groups() {
            true => FusedScanExec::of_files(&scan)?.over(Vec::new()),
            false => scan.over(Vec::new()),
        };
        Ok(Planned::new(plan?, rows))
    }

    fn cached_scan(
        &mut self,
        name: &str,
        read: &Arc<CacheRead>,
        columns: Vec<usize>,
        schema: SchemaRef,
    ) -> Result<Planned> {
        let Reading::Partitions { contents, held, sources, .. } = read.reading() else {
            let mut planned = self
                .optimized(inline_single_uses(build::select(read.lineage.clone(), &columns)?)?)?;
            planned.plan = exchange::select(planned.plan, 0..columns.len())?;
            return Ok(planned);
        };
        if let Some(table) = read.resident() {
            let rows = table.rows() as f64;
            return Ok(Planned::new(
                FusedScanExec::new(name, Source::Held(table), contents.layout.clone(), &columns)
                    .over(Vec::new())?,
                rows,
            ));
        }
        let rows = |(partition, held): (usize, &Option<Held>)| match held {
            Some(held) => held.rows() as u64,
            None => sources.get(partition).into_iter().flatten().map(|split| split.rows()).sum(),
        };
        let rows = held.iter().enumerate().map(rows).sum::<u64>() as f64;
        Ok(Planned::new(
            CacheReadExec::new(name, read.clone(), columns, schema, self.executor.clone())
                .over(Vec::new())?,
            rows,
        ))
    }
}
