//! The window functions that DataFusion's own cannot stand in for: those whose count varies by
//! row, and those over a frame with EXCLUDE. Each sees a whole partition at once.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::compute::{filter, partition, take};
use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    AggregateUDF, PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use firesteel_catalog::{Result, bail};
use itertools::Itertools;

use crate::error::{DataFusionResult, FromDataFusion, IntoDataFusion};
use crate::parse::Exclusion;
use crate::postgres::context::Context;
use crate::postgres::value::Reader;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// These take a value and an offset.
    Lag,
    Lead,
    /// Takes a value and a position from 1.
    Nth,
    Last,
    /// Takes the aggregate's arguments, and then its FILTER.
    Aggregate(Arc<AggregateUDF>),
}

#[derive(Clone)]
pub struct GeneralWindow {
    task: Task,
    exclusion: Exclusion,
    name: String,
    context: Arc<Context>,
    signature: Signature,
}

impl GeneralWindow {
    pub fn udf(task: Task, exclusion: Exclusion, context: Arc<Context>) -> Arc<WindowUDF> {
        let name = match &task {
            Task::Lag => "lag",
            Task::Lead => "lead",
            Task::Nth => "nth_value",
            Task::Last => "last_value",
            Task::Aggregate(function) => function.name(),
        };
        let (name, signature) = (name.to_owned(), Signature::variadic_any(Volatility::Immutable));
        Arc::new(WindowUDF::new_from_impl(Self { task, exclusion, name, context, signature }))
    }

    fn aggregate(&self, inputs: &[FieldRef]) -> DataFusionResult<Option<AggregateFunctionExpr>> {
        let (Task::Aggregate(function), [arguments @ .., _]) = (&self.task, inputs) else {
            return Ok(None);
        };
        let columns = arguments
            .iter()
            .zip(0..)
            .map(|(field, at)| Arc::new(Column::new(field.name(), at)) as _);
        let builder = AggregateExprBuilder::new(function.clone(), columns.collect());
        builder.schema(Arc::new(Schema::new(arguments))).alias(&self.name).build().map(Some)
    }
}

impl WindowUDFImpl for GeneralWindow {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, call: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        let result = self.aggregate(call.input_fields())?.map(|aggregate| aggregate.field());
        let result = result.as_ref().unwrap_or(&call.input_fields()[0]);
        Ok(Arc::new(Field::new(call.name(), result.data_type().clone(), true)))
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator {
            function: self.clone(),
            aggregate: self.aggregate(call.input_fields())?,
            arity: call.input_fields().len(),
            row: 0,
            peers: Vec::new(),
        }))
    }
}

impl PartialEq for GeneralWindow {
    fn eq(&self, other: &Self) -> bool {
        (&self.task, self.exclusion) == (&other.task, other.exclusion)
    }
}

impl Eq for GeneralWindow {}

impl Hash for GeneralWindow {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.task, self.exclusion).hash(state);
    }
}

impl fmt::Debug for GeneralWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Debug)]
struct Evaluator {
    function: GeneralWindow,
    aggregate: Option<AggregateFunctionExpr>,
    arity: usize,
    /// DataFusion gives each row's frame in turn, but not the row.
    row: usize,
    /// The partition's groups of peers.
    peers: Vec<Range<usize>>,
}

impl Evaluator {
    /// What the exclusion leaves of the current row's frame, in order.
    fn remaining(&mut self, frame: &Range<usize>, order: &[ArrayRef]) -> Result<[Range<usize>; 3]> {
        if self.row == 0 && !order.is_empty() {
            self.peers = partition(order)?.ranges();
        }
        let group = self.peers.partition_point(|group| group.end <= self.row);
        // Without an order all rows are peers.
        let peers = self.peers.get(group).cloned().unwrap_or(0..usize::MAX);
        let own = self.row..self.row + 1;
        let (gap, kept) = match self.function.exclusion {
            Exclusion::NoOthers => (0..0, 0..0),
            Exclusion::CurrentRow => (own, 0..0),
            Exclusion::Group => (peers, 0..0),
            Exclusion::Ties => (peers, own),
        };
        let within = |part: Range<usize>| part.start.max(frame.start)..part.end.min(frame.end);
        Ok([0..gap.start, kept, gap.end..usize::MAX].map(within))
    }

    fn over_frame(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        // An aggregate starts afresh for each row, which can take long.
        self.function.context.interrupt.check()?;
        let (arguments, order) = values.split_at(self.arity);
        let parts = self.remaining(frame, order)?.into_iter().filter(|part| !part.is_empty());
        if let (Some(aggregate), [arguments @ .., passes]) = (&self.aggregate, arguments) {
            let mut accumulator = aggregate.create_accumulator().sql()?;
            for part in parts {
                let passes = passes.as_boolean().slice(part.start, part.len());
                let passed =
                    |values: &ArrayRef| filter(&values.slice(part.start, part.len()), &passes);
                let batch: Vec<ArrayRef> = arguments.iter().map(passed).try_collect()?;
                accumulator.update_batch(&batch).sql()?;
            }
            return accumulator.evaluate().sql();
        }
        let picked = match arguments.get(1) {
            None => parts.flatten().next_back(),
            Some(positions) => match Reader::<i32>::new(positions)?.get(self.row) {
                Some(..=0) => bail!(
                    INVALID_NTH_VALUE_ARGUMENT,
                    "argument of nth_value must be greater than zero"
                ),
                position => {
                    position.and_then(|position| parts.flatten().nth(position as usize - 1))
                }
            },
        };
        match picked {
            Some(row) => ScalarValue::try_from_array(&arguments[0], row).sql(),
            None => ScalarValue::try_new_null(arguments[0].data_type()).sql(),
        }
    }
}

impl PartitionEvaluator for Evaluator {
    fn uses_window_frame(&self) -> bool {
        !matches!(self.function.task, Task::Lag | Task::Lead)
    }

    fn evaluate(
        &mut self,
        values: &[ArrayRef],
        frame: &Range<usize>,
    ) -> DataFusionResult<ScalarValue> {
        let value = self.over_frame(values, frame);
        self.row += 1;
        value.into_datafusion()
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> DataFusionResult<ArrayRef> {
        let offsets = Reader::<i32>::new(&values[1]).into_datafusion()?;
        let direction = if self.function.task == Task::Lag { -1 } else { 1 };
        let source = |row: usize| {
            let source = row.checked_add_signed(offsets.get(row)? as isize * direction)?;
            (source < rows).then_some(source as u64)
        };
        Ok(take(&values[0], &(0..rows).map(source).collect::<UInt64Array>(), None)?)
    }
}
