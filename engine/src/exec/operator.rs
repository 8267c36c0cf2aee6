//! What our operators have in common, so that each need only say what is its own.

use std::fmt;
use std::future::ready;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use firesteel_catalog::Result;
use futures::{Stream, StreamExt, TryStreamExt};

use super::stock::Stock;
use super::workspace::{Flow, Workspace};
use super::{Layout, Plan};
use crate::error::{DataFusionResult, FromDataFusion, IntoDataFusion};

/// What an operator is given to run one of its partitions.
pub struct Run<'a> {
    pub partition: usize,
    pub inputs: &'a [Plan],
    pub schema: SchemaRef,
    pub metrics: &'a ExecutionPlanMetricsSet,
}

impl Run<'_> {
    /// Counts the rows of `batches` as this partition's output.
    pub fn output(
        &self,
        batches: impl Stream<Item = DataFusionResult<RecordBatch>> + Send + 'static,
    ) -> SendableRecordBatchStream {
        let baseline = BaselineMetrics::new(self.metrics, self.partition);
        let counted = batches.inspect_ok(move |batch| baseline.output_rows().add(batch.num_rows()));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), counted))
    }

    /// The same for a stream with our own errors.
    pub fn give(&self, batches: Flow) -> SendableRecordBatchStream {
        self.output(batches.map(IntoDataFusion::into_datafusion))
    }

    pub fn workspace(&self, context: Arc<TaskContext>) -> Result<Workspace> {
        Workspace::new(context, self.metrics, self.partition)
    }

    /// Gives what `convert` makes of each batch of the one input that has rows.
    pub fn map_batches(
        &self,
        context: Arc<TaskContext>,
        mut convert: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Result<SendableRecordBatchStream> {
        let time = MetricBuilder::new(self.metrics).elapsed_compute(self.partition);
        let input = self.inputs[0].execute(self.partition, context).sql()?;
        Ok(self.output(input.try_filter(|batch| ready(batch.num_rows() > 0)).and_then(
            move |batch| {
                let _timer = time.timer();
                ready(convert(batch).into_datafusion())
            },
        )))
    }
}

pub trait Operator: Clone + Send + Sync + 'static {
    const NAME: &'static str;

    /// What EXPLAIN calls it.
    fn name(&self) -> &str {
        self.stock().map_or(Self::NAME, |stock| stock.plan.name())
    }

    /// The operator of DataFusion's that it runs, if any. It has that one's properties, and looks
    /// like it in EXPLAIN.
    fn stock(&self) -> Option<&Stock> {
        None
    }

    fn schema(&self, inputs: &[Plan]) -> Result<Schema> {
        Ok(inputs.first().map_or_else(Schema::empty, |input| input.schema().as_ref().clone()))
    }

    fn partitions(&self, inputs: &[Plan]) -> usize {
        inputs.first().map_or(1, |input| input.output_partitioning().partition_count())
    }

    /// How its output is partitioned and ordered.
    fn layout(&self, _inputs: &[Plan]) -> Layout {
        Layout::default()
    }

    /// The details that EXPLAIN shows after the name.
    fn describe(&self, _: &mut fmt::Formatter) -> fmt::Result {
        Ok(())
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream>;

    /// A copy that can run again, as each round of a recursive query needs.
    fn restarted(&self) -> Self {
        self.clone()
    }

    fn properties(&self, inputs: &[Plan]) -> Result<Arc<PlanProperties>> {
        if let Some(stock) = self.stock() {
            return Ok(stock.properties.clone());
        }
        let schema = Arc::new(self.schema(inputs)?);
        let (partitioning, order) =
            self.layout(inputs).properties(&schema, self.partitions(inputs));
        let mut equivalences = EquivalenceProperties::new(schema);
        equivalences.add_ordering(order);
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)))
    }

    fn over(self, inputs: Vec<Plan>) -> Result<Plan> {
        let properties = self.properties(&inputs)?;
        Ok(Arc::new(Exec {
            operator: self,
            inputs,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }

    fn of(plan: &Plan) -> Option<&Self> {
        plan.downcast_ref::<Exec<Self>>().map(|exec| &exec.operator)
    }
}

struct Exec<O> {
    operator: O,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl<O: Operator> ExecutionPlan for Exec<O> {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        // DataFusion looks here for dynamic filters, of which ours have none.
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DataFusionResult<Plan> {
        self.operator.restarted().over(inputs).into_datafusion()
    }

    fn reset_state(self: Arc<Self>) -> DataFusionResult<Plan> {
        self.operator.restarted().over(self.inputs.clone()).into_datafusion()
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let run =
            Run { partition, inputs: &self.inputs, schema: self.schema(), metrics: &self.metrics };
        self.operator.execute(run, context).into_datafusion()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl<O: Operator> DisplayAs for Exec<O> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl<O: Operator> fmt::Debug for Exec<O> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(stock) = self.operator.stock() {
            return stock.plan.fmt_as(DisplayFormatType::Default, f);
        }
        write!(
            f,
            "{}: partitions={}, ",
            self.name(),
            self.properties.partitioning.partition_count()
        )?;
        self.operator.describe(f)
    }
}
