//! Table scans.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::TableScan;
use datafusion::physical_plan::work_table::WorkTableExec;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::{Planned, Planner, exchange};
use crate::cache::{CacheRead, Held, Reading};
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::cache_read::CacheReadExec;
use crate::exec::file_scan::FileScanExec;
use crate::exec::fused::{FusedScanExec, Source};
use crate::exec::memory_scan::MemoryScanExec;
use crate::exec::operator::Operator;
use crate::exec::round::RoundScanExec;
use crate::exec::series::SeriesExec;
use crate::optimize::inline_single_uses;
use crate::plan::{Table, TableData, build};

/// The rows assumed for one round of a recursive query.
const WORKING_ROWS: f64 = 100.0;

impl Planner<'_> {
    pub(super) fn scan(&mut self, scan: &TableScan) -> Result<Planned> {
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
            TableData::Files(table) => {
                let scan = FileScanExec::new(name, table.clone(), &columns, self.executor.clone());
                let rows = scan.rows() as f64;
                Planned::new(self.file_scan(scan)?, rows)
            }
            TableData::Cached(read) => self.cached_scan(name, read, columns, projected)?,
        })
    }

    /// The plain scan is for text files, and for Parquet with the tuned path off.
    fn file_scan(&self, scan: FileScanExec) -> Result<Plan> {
        match self.settings.fast_paths && scan.has_row_groups() {
            true => FusedScanExec::of_files(&scan)?.over(Vec::new()),
            false => scan.over(Vec::new()),
        }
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
