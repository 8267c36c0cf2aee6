//! OBSERVE: each partition aggregates the rows that pass, and the top of the plan reports them.
//!
//! A LIMIT may stop an observed subplan early, so only the top knows when the values are final.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::batch_filter;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::operator::{Operator, Run};
use super::{Executor, Layout, Plan};
use crate::error::{DataFusionResult, FromDataFusion};

/// An aggregate and its FILTER.
pub type Call = (Arc<AggregateFunctionExpr>, Option<PhysicalExprRef>);

struct Partial {
    accumulators: Vec<Box<dyn Accumulator>>,
    memory: MemoryReservation,
}

pub struct Observer {
    name: String,
    calls: Vec<Call>,
    /// The results of `calls`, over which `values` are.
    results: SchemaRef,
    values: Vec<(String, PhysicalExprRef)>,
    /// A partition that runs again replaces its entry, and so counts once.
    partials: Mutex<BTreeMap<usize, Arc<Mutex<Partial>>>>,
}

impl Observer {
    pub fn new(
        name: String,
        calls: Vec<Call>,
        results: SchemaRef,
        values: Vec<(String, PhysicalExprRef)>,
    ) -> Self {
        Self { name, calls, results, values, partials: Mutex::default() }
    }

    fn accumulators(&self) -> DataFusionResult<Vec<Box<dyn Accumulator>>> {
        self.calls.iter().map(|(function, _)| function.create_accumulator()).collect()
    }

    fn update(&self, partial: &mut Partial, batch: &RecordBatch) -> DataFusionResult<()> {
        for ((function, filter), accumulator) in self.calls.iter().zip(&mut partial.accumulators) {
            let rows = filter.as_ref().map_or(Ok(batch.clone()), |own| batch_filter(batch, own))?;
            let mut arguments = function.expressions();
            arguments.extend(function.order_bys().iter().map(|key| key.expr.clone()));
            accumulator.update_batch(&evaluate_expressions_to_arrays(&arguments, &rows)?)?;
        }
        partial.memory.try_resize(partial.accumulators.iter().map(|own| own.size()).sum())
    }

    /// Each label, with its value over all partitions.
    fn merged(&self) -> DataFusionResult<Vec<(String, Option<String>)>> {
        let mut totals = self.accumulators()?;
        for partial in std::mem::take(&mut *self.partials.lock()).into_values() {
            // Tasks that a LIMIT has cut off may still be running, and find nothing to update.
            let accumulators = std::mem::take(&mut partial.lock().accumulators);
            for (total, mut own) in totals.iter_mut().zip(accumulators) {
                let state: Vec<_> = own.state()?.iter().map(ScalarValue::to_array).try_collect()?;
                total.merge_batch(&state)?;
            }
        }
        let results: Vec<ArrayRef> =
            totals.iter_mut().map(|total| total.evaluate()?.to_array()).try_collect()?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let results = RecordBatch::try_new_with_options(self.results.clone(), results, &one_row)?;
        let value = |(label, expr): &(String, PhysicalExprRef)| {
            let text = ScalarValue::try_from_array(&expr.evaluate(&results)?.into_array(1)?, 0)?;
            Ok((label.clone(), text.try_as_str().flatten().map(str::to_owned)))
        };
        self.values.iter().map(value).collect()
    }
}

#[derive(Clone)]
pub struct ObserveExec(pub Arc<Observer>);

impl Operator for ObserveExec {
    const NAME: &str = "ObserveExec";

    fn layout(&self, inputs: &[Plan]) -> Layout {
        Layout::of(&inputs[0])
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let labels = self.0.values.iter().map(|(label, _)| label);
        write!(f, "name={}, values=[{}]", self.0.name, labels.format(", "))
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let observer = self.0.clone();
        let partial = Arc::new(Mutex::new(Partial {
            accumulators: observer.accumulators().sql()?,
            memory: MemoryConsumer::new(Self::NAME).register(context.memory_pool()),
        }));
        observer.partials.lock().insert(run.partition, partial.clone());
        Ok(run.output(run.inputs[0].execute(run.partition, context).sql()?.map(move |batch| {
            let batch = batch?;
            observer.update(&mut partial.lock(), &batch).map(|()| batch)
        })))
    }
}

/// Reports when its last partition ends. A query that fails reports nothing.
#[derive(Clone)]
pub struct ReportExec {
    pub observers: Vec<Arc<Observer>>,
    pub executor: Executor,
    pub ended: Arc<AtomicUsize>,
}

impl ReportExec {
    fn report(&self) -> DataFusionResult<()> {
        let Executor { resources, context, .. } = &self.executor;
        for observer in &self.observers {
            resources.observations.publish(&observer.name, observer.merged()?, context);
        }
        Ok(())
    }
}

impl Operator for ReportExec {
    const NAME: &str = "ReportExec";

    fn layout(&self, inputs: &[Plan]) -> Layout {
        Layout::of(&inputs[0])
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "observations=[{}]", self.observers.iter().map(|own| &own.name).format(", "))
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (own, input) = (self.clone(), &run.inputs[0]);
        let partitions = input.output_partitioning().partition_count();
        let state = (input.execute(run.partition, context).sql()?, own);
        Ok(run.output(futures::stream::try_unfold(state, move |(mut rows, own)| async move {
            match rows.try_next().await? {
                Some(batch) => Ok(Some((batch, (rows, own)))),
                None if own.ended.fetch_add(1, Ordering::AcqRel) + 1 < partitions => Ok(None),
                None => own.report().map(|()| None),
            }
        })))
    }
}
