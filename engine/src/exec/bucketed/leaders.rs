//! A top-N for each partition of a ranking window, before the window itself.
//!
//! A row that is not among the first of its partition in one batch is not among the first of all.
//! Leaving it out changes the rank of no row before it.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::order::{are_leading, sort_keys};
use crate::exec::expression::evaluate_all;
use crate::exec::keys::number_groups;
use crate::exec::operator::{Operator, Run};
use crate::exec::{Layout, Plan};

/// After a batch that keeps most of its rows, this many pass untested.
const PAUSE: usize = 32;

#[derive(Clone)]
pub struct WindowTopExec {
    pub keys: Vec<PhysicalExprRef>,
    pub order: Vec<PhysicalSortExpr>,
    /// Not zero.
    pub limit: usize,
}

impl WindowTopExec {
    fn leaders(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (partitions, count) = match self.keys.is_empty() {
            true => (vec![0; batch.num_rows()], 1),
            false => number_groups(&evaluate_all(&self.keys, batch)?)
                .map(|(partitions, keys)| (partitions, keys[0].len()))?,
        };
        let kept = are_leading(&partitions, count, &sort_keys(&self.order, batch)?, self.limit)?;
        Ok(filter_record_batch(batch, &kept.into())?)
    }
}

impl Operator for WindowTopExec {
    const NAME: &str = "WindowTopExec";

    fn layout(&self, inputs: &[Plan]) -> Layout {
        Layout::of(&inputs[0])
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys=[{}], top={}", self.keys.iter().format(", "), self.limit)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (this, mut paused) = (self.clone(), 0usize);
        run.map_batches(context, move |batch| {
            paused = paused.saturating_sub(1);
            if paused > 0 || batch.num_rows() <= this.limit {
                return Ok(batch);
            }
            let kept = this.leaders(&batch)?;
            if kept.num_rows() > batch.num_rows() / 2 {
                paused = PAUSE;
            }
            Ok(kept)
        })
    }
}
