//! Streams `generate_series`.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use firesteel_catalog::Result;

use super::operator::{Operator, Run};
use super::source::{Produced, source_stream};
use super::{BATCH_ROWS, Plan};
use crate::encoding::integers::{Source, to_array};
use crate::plan::Series;

/// One partition, so that the values come in order as they do in PostgreSQL.
#[derive(Clone)]
pub struct SeriesExec {
    pub series: Series,
    /// Has no column if only the number of rows matters.
    pub schema: SchemaRef,
}

impl Operator for SeriesExec {
    const NAME: &str = "SeriesExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "first={}, step={}, length={}",
            self.series.first, self.series.step, self.series.length
        )
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Series { first, step, length }, schema, mut done) =
            (self.series, run.schema.clone(), 0);
        Ok(run.give(source_stream(run.workspace(context)?, move || {
            let rows = (length - done).min(BATCH_ROWS as u64);
            let values: Vec<i64> = (done..done + rows)
                .map(|index| first.wrapping_add(step.wrapping_mul(index as i64)))
                .collect();
            done += rows;
            let columns = schema
                .fields()
                .iter()
                .map(|field| to_array(Source::Slice(&values), field.data_type(), None));
            let options = RecordBatchOptions::new().with_row_count(Some(values.len()));
            let batch = RecordBatch::try_new_with_options(
                schema.clone(),
                columns.collect::<Result<_>>()?,
                &options,
            )?;
            Ok(Produced::from((rows > 0).then_some(batch)))
        })))
    }
}
