//! Reads a table's files.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::MetricBuilder;
use firesteel_catalog::{Column, Result};
use itertools::Itertools;

use super::Plan;
use super::operator::{Operator, Produced, Run, source_stream};
use crate::postgres::context::Context;
use crate::postgres::settings::Settings;
use crate::storage::{Batches, FilePartition, Request, Scannable};

#[derive(Clone)]
pub struct FileScanExec {
    name: String,
    partitions: Arc<[FilePartition]>,
    /// Present if the partitions are all of a table, and so can be planned again.
    table: Option<Arc<dyn Scannable>>,
    request: Request,
}

impl FileScanExec {
    /// `columns` has each wanted column with its position in the table.
    pub fn new(
        name: &str,
        partitions: Vec<FilePartition>,
        table: Option<Arc<dyn Scannable>>,
        columns: Vec<(usize, Column)>,
        context: Arc<Context>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            partitions: partitions.into(),
            table,
            request: Request::new(columns, context),
        }
    }

    /// Skips parts of files in which no row can satisfy `predicate`. Other rows still need testing.
    pub fn pruned_by(
        &self,
        predicate: PhysicalExprRef,
        settings: &Settings,
        threads: usize,
    ) -> Self {
        let request = self.request.clone().with_predicate(predicate);
        let partitions =
            self.table.as_ref().map(|table| table.partitions(settings, threads, Some(&request)));
        Self {
            partitions: partitions.map_or(self.partitions.clone(), Into::into),
            request,
            ..self.clone()
        }
    }
}

impl Operator for FileScanExec {
    const NAME: &str = "FileScanExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.request.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions.len().max(1)
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "table={}, splits={}, columns=[{}]",
            self.name,
            self.partitions.iter().map(Vec::len).sum::<usize>(),
            self.request.schema.fields().iter().map(|field| field.name()).format(", ")
        )
    }

    fn execute(&self, run: Run, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut splits =
            self.partitions.get(run.partition).cloned().unwrap_or_default().into_iter();
        let skipped = MetricBuilder::new(run.metrics).counter("row_groups_skipped", run.partition);
        let (request, mut open): (_, Option<Batches>) = (self.request.clone(), None);
        Ok(source_stream(&run, move || {
            if let Some(batch) = open.as_mut().and_then(Iterator::next) {
                return Ok(Some(batch?).into());
            }
            open = splits
                .next()
                .map(|split| split.read(&request, &|count| skipped.add(count)))
                .transpose()?;
            Ok(if open.is_some() { Produced::Batches(Vec::new()) } else { Produced::End })
        }))
    }
}
