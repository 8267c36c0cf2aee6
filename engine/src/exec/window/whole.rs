//! Window functions that need all of a partition before they can give a row, over sorted input.
//!
//! DataFusion's operator would hold its whole input. Here a partition's rows wait in a spool. An
//! aggregate of the partition streams over that, and other functions get only the columns they read.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::windows::WindowAggExec;
use firesteel_catalog::Result;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::encoding::{logical_size, trimmed};
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::expression::evaluate_all;
use crate::exec::operator::{Operator, Run};
use crate::exec::spill::{Spool, Spooler};
use crate::exec::stock::Stock;
use crate::exec::workspace::{Emitter, Flow, Workspace, generate};

#[derive(Clone)]
pub struct WindowCall {
    pub name: String,
    pub function: Arc<dyn WindowExpr>,
    pub filter: Option<PhysicalExprRef>,
    /// The positions of the columns that it reads.
    pub columns: Vec<usize>,
}

impl WindowCall {
    fn whole_aggregate(&self) -> Option<&AggregateFunctionExpr> {
        let frame = self.function.get_window_frame();
        let aggregate = self.function.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
        (frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
            .then(|| aggregate.get_aggregate_expr())
    }
}

#[derive(Clone)]
pub struct WholeWindowExec {
    stock: Stock,
    calls: Arc<[WindowCall]>,
}

impl WholeWindowExec {
    pub fn plan(input: Plan, calls: &[WindowCall]) -> Result<Plan> {
        let functions = calls.iter().map(|call| call.function.clone()).collect();
        let (stock, inputs) =
            Stock::new(Arc::new(WindowAggExec::try_new(functions, input, true).sql()?))?;
        Self { stock, calls: calls.into() }.over(inputs)
    }
}

impl Operator for WholeWindowExec {
    const NAME: &str = "WindowAggExec";

    fn stock(&self) -> Option<&Stock> {
        Some(&self.stock)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context)?;
        let input = workspace.start(&run.inputs[0], run.partition)?;
        let windows = Windows { calls: self.calls.clone(), schema: run.schema.clone(), workspace };
        Ok(run.give(generate(|out| windows.run(input, out))))
    }
}

struct Windows {
    calls: Arc<[WindowCall]>,
    schema: SchemaRef,
    workspace: Workspace,
}

enum Values {
    Constant(ScalarValue),
    ForEachRow(ArrayRef),
}

impl Windows {
    async fn run(self, mut input: Flow, mut out: Emitter) -> Result<()> {
        let new_spooler = || Spooler::new(&self.workspace, self.workspace.threads());
        // The partition that the last batch ended in, and its keys.
        let (mut open, mut open_keys) = (new_spooler(), None::<Vec<ArrayRef>>);
        while let Some(batch) = input.try_next().await? {
            let Some(last_row) = batch.num_rows().checked_sub(1) else { continue };
            let keys = evaluate_all(self.calls[0].function.partition_by(), &batch)?;
            let ranges =
                if keys.is_empty() { vec![0..last_row + 1; 1] } else { partition(&keys)?.ranges() };
            let mut parts =
                ranges.into_iter().map(|rows| batch.slice(rows.start, rows.len())).collect_vec();
            let last_keys = keys.iter().map(|key| key.slice(last_row, 1)).collect();
            if let Some(earlier) = open_keys.replace(last_keys)
                && start_with(&keys, &earlier)?
            {
                open.push(parts.remove(0))?;
            }
            let Some(last) = parts.pop() else { continue };
            self.finish(std::mem::replace(&mut open, new_spooler()).finish(), &mut out).await?;
            if !parts.is_empty() {
                out.emit(self.of_small_partitions(&parts)?).await;
            }
            open.push(last)?;
        }
        self.finish(open.finish(), &mut out).await
    }

    fn of_small_partitions(&self, parts: &[RecordBatch]) -> Result<RecordBatch> {
        let column = |call: &WindowCall| {
            let each: Vec<_> =
                parts.iter().map(|rows| call.function.evaluate(rows)).try_collect().sql()?;
            Ok(concat(&each.iter().map(AsRef::as_ref).collect_vec())?)
        };
        let added = self.at_length(|| self.calls.iter().map(column).collect::<Result<_>>())?;
        self.extended(&concat_batches(parts[0].schema_ref(), parts)?, added)
    }

    fn at_length<T>(&self, work: impl FnOnce() -> T) -> T {
        let _timer = self.workspace.time.timer();
        self.workspace.allowance.at_length(work)
    }

    fn extended(&self, rows: &RecordBatch, added: Vec<ArrayRef>) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(self.schema.clone(), [rows.columns(), &added].concat())?)
    }

    async fn finish(&self, rows: Arc<Spool>, out: &mut Emitter) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (memory, mut all) =
            (self.workspace.allowance.reservation("a window's partition"), Vec::new());
        for call in self.calls.iter() {
            let (input, scratch) = (rows.read(&self.workspace), memory.new_empty());
            let values = match call.whole_aggregate() {
                Some(aggregate) => self.aggregated(aggregate, call, input, scratch).await?,
                None => self.evaluated(call, input, scratch).await?,
            };
            if let Values::ForEachRow(values) = &values {
                memory.try_grow(values.get_buffer_memory_size()).sql()?;
            }
            all.push(values);
        }
        let (mut input, mut done) = (rows.read(&self.workspace), 0);
        while let Some(batch) = input.try_next().await? {
            let column = |values: &Values| match values {
                Values::Constant(value) => value.to_array_of_size(batch.num_rows()).sql(),
                Values::ForEachRow(values) => Ok(values.slice(done, batch.num_rows())),
            };
            let added = all.iter().map(column).try_collect()?;
            out.emit(self.extended(&batch, added)?).await;
            done += batch.num_rows();
        }
        Ok(())
    }

    async fn aggregated(
        &self,
        aggregate: &AggregateFunctionExpr,
        call: &WindowCall,
        mut input: Flow,
        memory: MemoryReservation,
    ) -> Result<Values> {
        let mut accumulator = aggregate.create_accumulator().sql()?;
        while let Some(mut batch) = input.try_next().await? {
            let _timer = self.workspace.time.timer();
            if let Some(filter) = &call.filter {
                batch = batch_filter(&batch, filter).sql()?;
            }
            accumulator.update_batch(&call.function.evaluate_args(&batch).sql()?).sql()?;
            memory.try_resize(accumulator.size()).sql()?;
        }
        accumulator.evaluate().sql().map(Values::Constant)
    }

    async fn evaluated(
        &self,
        call: &WindowCall,
        mut input: Flow,
        memory: MemoryReservation,
    ) -> Result<Values> {
        // With a frame, each row's value is made as a scalar.
        let has_frames = !matches!(call.name.as_str(), "ntile" | "percent_rank" | "cume_dist");
        let per_row = if has_frames { size_of::<ScalarValue>() } else { 16 };
        let mut batches = Vec::new();
        while let Some(batch) = input.try_next().await? {
            let batch = trimmed(with_only(batch, &call.columns)?)?;
            memory.try_grow(2 * logical_size(&batch) + per_row * batch.num_rows()).sql()?;
            batches.push(batch);
        }
        self.at_length(|| {
            let whole = concat_batches(batches[0].schema_ref(), &batches)?;
            drop(batches);
            call.function.evaluate(&whole).sql().map(Values::ForEachRow)
        })
    }
}

/// Whether the first row of `keys` equals the one row of `earlier`.
fn start_with(keys: &[ArrayRef], earlier: &[ArrayRef]) -> Result<bool> {
    let pairs = earlier.iter().zip(keys).map(|(earlier, key)| concat(&[earlier, &key.slice(0, 1)]));
    let pairs: Vec<_> = pairs.try_collect()?;
    Ok(pairs.is_empty() || partition(&pairs)?.len() == 1)
}

/// Other columns keep their places, but take no memory.
fn with_only(batch: RecordBatch, wanted: &[usize]) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    for position in (0..columns.len()).filter(|position| !wanted.contains(position)) {
        columns[position] = Arc::new(NullArray::new(rows));
    }
    let field = |(field, column): (&Arc<Field>, &ArrayRef)| {
        Field::new(field.name(), column.data_type().clone(), true)
    };
    let schema = Schema::new(schema.fields().iter().zip(&columns).map(field).collect_vec());
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.into(), columns, &options)?)
}
