//! DISTINCT in front of any accumulator.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::array_agg::DistinctArrayAggAccumulator;
use datafusion::logical_expr::Accumulator;

use crate::error::DataFusionResult;

#[derive(Debug)]
pub struct DistinctAccumulator {
    values: DistinctArrayAggAccumulator,
    /// Gets the distinct values once, at the end.
    inner: Box<dyn Accumulator>,
}

impl DistinctAccumulator {
    pub fn new(data_type: &DataType, inner: Box<dyn Accumulator>) -> DataFusionResult<Self> {
        Ok(Self { values: DistinctArrayAggAccumulator::try_new(data_type, None, true)?, inner })
    }
}

impl Accumulator for DistinctAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.values.update_batch(values)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.values.merge_batch(states)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        self.values.state()
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        if let ScalarValue::List(list) = self.values.evaluate()? {
            self.inner.update_batch(&[list.value(0)])?;
        }
        self.inner.evaluate()
    }

    fn size(&self) -> usize {
        self.values.size() + self.inner.size()
    }
}
