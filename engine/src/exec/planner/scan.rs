//! Table scans.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::work_table::WorkTableExec;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::{Planned, Planner, exchange};
use crate::cache::{CacheRead, Missing};
use crate::error::FromDataFusion;
use crate::exec::file_scan::FileScanExec;
use crate::exec::fused::CachedScanExec;
use crate::exec::memory_scan::MemoryScanExec;
use crate::exec::operator::Operator;
use crate::exec::round::RoundScanExec;
use crate::exec::series::SeriesExec;
use crate::plan::{Table, TableData};
use crate::storage::{FilePartition, Scannable};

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
            TableData::Files(files) => self.file_scan(name, files, None, &columns)?,
            TableData::Cached(read) => self.cached_scan(name, read, &columns)?,
        })
    }

    /// Reads `only` these partitions, or else the whole table.
    fn file_scan(
        &self,
        name: &str,
        files: &Arc<dyn Scannable>,
        only: Option<Vec<FilePartition>>,
        columns: &[usize],
    ) -> Result<Planned> {
        let whole = only.is_none().then(|| files.clone());
        let partitions = only.unwrap_or_else(|| {
            files.partitions(&self.settings, self.executor.resources.threads, None)
        });
        let rows: u64 = partitions.iter().flatten().map(|split| split.rows()).sum();
        let columns =
            columns.iter().map(|&position| (position, files.columns()[position].clone())).collect();
        Ok(Planned::new(
            FileScanExec::new(name, partitions, whole, columns, self.executor.context.clone())
                .over(Vec::new())?,
            rows as f64,
        ))
    }

    fn cached_scan(&mut self, name: &str, read: &CacheRead, columns: &[usize]) -> Result<Planned> {
        let contents = read
            .contents()
            .ok_or_else(|| Error::internal("a cache was read before it was filled"))?;
        let resident =
            CachedScanExec::new(name, contents.resident.clone(), columns).over(Vec::new())?;
        let resident = Planned::new(resident, contents.resident.rows() as f64);
        match (&contents.missing, &read.lineage) {
            _ if contents.is_complete() => Ok(resident),
            (Missing::Files(partitions), LogicalPlan::TableScan(scan))
                if let TableData::Files(files) = &Table::of(scan)?.data =>
            {
                let missing = self.file_scan(name, files, Some(partitions.clone()), columns)?;
                if contents.resident.partitions.is_empty() {
                    Ok(missing)
                } else {
                    self.union(vec![resident, missing])
                }
            }
            _ => {
                let all =
                    self.optimized(crate::optimize::inline_single_uses(read.lineage.clone())?)?;
                let plan = exchange::select(all.plan.clone(), columns.iter().copied())?;
                Ok(all.with(plan))
            }
        }
    }
}
