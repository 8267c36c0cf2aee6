//! What a table scan reads.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableScan, TableSource};
use firesteel_catalog::{Error, Result};

use crate::cache::CacheRead;
use crate::error::FromDataFusion;
use crate::storage::{Deferred, Scannable};

pub struct Table {
    pub name: String,
    pub schema: SchemaRef,
    pub data: TableData,
}

pub enum TableData {
    Batches(Vec<RecordBatch>),
    Files(Arc<dyn Scannable>),
    Deferred(Arc<dyn Deferred>),
    Cached(Arc<CacheRead>),
    Series(Series),
    /// The rows that the last round of a recursive query added.
    Working,
}

/// `generate_series` over constant integers, which is streamed and so has no bound on its length.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Series {
    pub first: i64,
    pub step: i64,
    pub length: u64,
}

impl Table {
    /// A scan whose columns are qualified by `qualifier`.
    pub fn scan(self, qualifier: &str) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan(TableReference::bare(qualifier), Arc::new(self), None)
            .and_then(LogicalPlanBuilder::build)
            .sql()
    }

    /// The working table that `plan` is a scan of.
    pub fn working(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        Self::of(scan).ok().filter(|table| matches!(table.data, TableData::Working))
    }

    pub fn scanned_by(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::TableScan(scan) = plan { Self::of(scan).ok() } else { None }
    }

    pub fn of(scan: &TableScan) -> Result<&Self> {
        scan.source.downcast_ref().ok_or_else(|| Error::internal("a scan has a foreign source"))
    }
}

impl TableSource for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
