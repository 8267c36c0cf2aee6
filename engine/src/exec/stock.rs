//! Runs DataFusion's own operators under our rules. Some of them cannot spill or never yield, and
//! they count a shared buffer once for each batch. So they get only rows that fit, and we do the
//! counting.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{MetricValue, MetricsSet};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use firesteel_catalog::{Error, Result};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Plan;
use super::operator::{Operator, Run};
use super::workspace::{Flow, Workspace, flow};
use crate::error::FromDataFusion;
use crate::resources::with_pool;

/// Starts a partition of an input.
pub type Opener = Arc<dyn Fn(usize) -> Result<Flow> + Send + Sync>;

/// Gives `rows` to whichever partition asks first.
pub fn only(rows: Flow) -> Opener {
    let rows = Mutex::new(Some(rows));
    Arc::new(move |_| rows.lock().take().ok_or_else(|| Error::internal("a stream was read twice")))
}

#[derive(Clone)]
pub struct Stock {
    /// Over inputs that give nothing.
    pub plan: Plan,
    pub properties: Arc<PlanProperties>,
}

impl Stock {
    /// Also gives the inputs of `plan`.
    pub fn new(plan: Plan) -> Result<(Self, Vec<Plan>)> {
        let inputs = plan.children().into_iter().cloned().collect_vec();
        let whole = Self { properties: plan.properties().clone(), plan };
        let blank: Opener = Arc::new(|_| Err(Error::internal("a placeholder was run")));
        Ok((Self { plan: whole.over(vec![blank; inputs.len()])?, ..whole }, inputs))
    }

    /// For an operator whose rows may come in another order if it spills.
    pub fn unordered(self) -> Self {
        let mut equivalences = self.plan.equivalence_properties().clone();
        equivalences.clear_orderings();
        let properties = PlanProperties::clone(&self.properties).with_eq_properties(equivalences);
        Self { properties: properties.into(), ..self }
    }

    pub fn over(&self, inputs: Vec<Opener>) -> Result<Plan> {
        let stand_in = |(input, open): (&Plan, Opener)| {
            StandInExec { properties: input.properties().clone(), open }.over(Vec::new())
        };
        let inputs = self.plan.children().into_iter().zip(inputs).map(stand_in).try_collect()?;
        // A join would otherwise share its build side with every earlier copy.
        replace_children_if_necessary(self.plan.clone(), inputs)
            .and_then(|own| own.reset_state())
            .sql()
    }
}

impl Workspace {
    pub fn opener(&self, input: &Plan) -> Opener {
        let (workspace, input) = (self.clone(), input.clone());
        Arc::new(move |partition| workspace.start(&input, partition))
    }

    /// Runs what [`Stock::over`] gave, without counting its memory.
    pub fn run_uncounted(&self, plan: &Plan, partition: usize) -> Result<Flow> {
        self.run_stock(
            plan,
            partition,
            with_pool(&self.context, Arc::new(UnboundedMemoryPool::default())).into(),
        )
    }

    fn run_stock(&self, plan: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Flow> {
        let rows = flow(plan.execute(partition, context).sql()?);
        plan.metrics().inspect(|metrics| self.count_time(metrics, partition));
        Ok(self.paced(rows))
    }

    /// Takes the time and the spills of one partition in `metrics` as this operator's, from now on.
    pub fn count_time(&self, metrics: &MetricsSet, partition: usize) {
        let own = metrics.iter().filter(|metric| metric.partition() == Some(partition));
        let wanted = own.filter(|own| {
            matches!(own.value(), MetricValue::ElapsedCompute(_) | MetricValue::SpilledBytes(_))
        });
        wanted.for_each(|metric| self.metrics.register(metric.clone()));
    }
}

/// A plan with one partition, which is `rows`.
pub fn plan_of(schema: SchemaRef, rows: Flow) -> Result<Plan> {
    StandInExec { properties: EmptyExec::new(schema).properties().clone(), open: only(rows) }
        .over(Vec::new())
}

/// Gives rows that come from outside its plan.
#[derive(Clone)]
struct StandInExec {
    properties: Arc<PlanProperties>,
    open: Opener,
}

impl Operator for StandInExec {
    const NAME: &str = "StandInExec";

    fn properties(&self, _: &[Plan]) -> Result<Arc<PlanProperties>> {
        Ok(self.properties.clone())
    }

    fn execute(&self, run: Run, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(run.give((self.open)(run.partition)?))
    }
}

/// For an operator that may give many batches for one, and so must be made to yield between them.
#[derive(Clone)]
pub struct PacedExec {
    stock: Stock,
    is_counted: bool,
}

impl PacedExec {
    /// For one that spills by itself.
    pub fn counted(plan: Plan) -> Result<Plan> {
        Stock::new(plan).and_then(|(stock, inputs)| Self { stock, is_counted: true }.over(inputs))
    }

    /// For one that holds only a few batches.
    pub fn uncounted(plan: Plan) -> Result<Plan> {
        Stock::new(plan).and_then(|(stock, inputs)| Self { stock, is_counted: false }.over(inputs))
    }
}

impl Operator for PacedExec {
    const NAME: &str = "PacedExec";

    fn stock(&self) -> Option<&Stock> {
        Some(&self.stock)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context.clone())?;
        let plan =
            self.stock.over(run.inputs.iter().map(|input| workspace.opener(input)).collect())?;
        Ok(run.give(match self.is_counted {
            true => workspace.run_stock(&plan, run.partition, context)?,
            false => workspace.run_uncounted(&plan, run.partition)?,
        }))
    }
}
