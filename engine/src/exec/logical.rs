//! AND and OR, in which a row that one term decides raises no error in another.
//!
//! The optimizer reorders terms, so a guard such as `b <> 0` may come after `a / b > 0`. A term
//! that fails is therefore put off, and tried again on the rows that the others leave undecided.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use itertools::Itertools;

use crate::error::DataFusionResult;

/// With fewer than one row in this many undecided, it pays to filter before the next term.
const SELECTIVE_RATIO: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Connective {
    And,
    Or,
    /// The AND at the top of a filter, where NULL is as decisive as false.
    Filter,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct LogicalExpr {
    connective: Connective,
    terms: Vec<PhysicalExprRef>,
}

impl LogicalExpr {
    pub fn new(connective: Connective, terms: Vec<PhysicalExprRef>) -> Self {
        Self { connective, terms }
    }

    pub fn is_and(&self) -> bool {
        self.connective != Connective::Or
    }
}

impl PhysicalExpr for LogicalExpr {
    fn data_type(&self, _: &Schema) -> DataFusionResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> DataFusionResult<bool> {
        self.terms.iter().try_fold(false, |any, term| Ok(any || term.nullable(schema)?))
    }

    fn evaluate(&self, batch: &RecordBatch) -> DataFusionResult<ColumnarValue> {
        let rows = batch.num_rows();
        let (mut undecided, mut met_null) =
            (BooleanBuffer::new_set(rows), BooleanBuffer::new_unset(rows));
        let mut pending: VecDeque<_> = self.terms.iter().map(|term| (term, None)).collect();
        while let Some((term, failure)) = pending.pop_front() {
            let open = undecided.count_set_bits();
            let is_selective = open * SELECTIVE_RATIO < rows || failure.is_some();
            let evaluated = match failure {
                _ if open == 0 => break,
                Some((tried, error)) if tried == open => return Err(error),
                _ if is_selective => {
                    term.evaluate_selection(batch, &BooleanArray::from(undecided.clone()))
                }
                _ => term.evaluate(batch),
            };
            let truth = match evaluated {
                Ok(truth) => truth.into_array(rows)?,
                Err(error) => {
                    pending
                        .push_back((term, Some((if is_selective { open } else { rows }, error))));
                    continue;
                }
            };
            let values = truth.as_boolean().values();
            let mut leaves_open = if self.is_and() { values.clone() } else { !values };
            match truth.nulls() {
                Some(nulls) if self.connective == Connective::Filter => {
                    leaves_open &= nulls.inner()
                }
                Some(nulls) => {
                    leaves_open |= &!nulls.inner();
                    met_null |= &!nulls.inner();
                }
                None => {}
            }
            undecided &= &leaves_open;
        }
        let nulls = NullBuffer::new(!&(&undecided & &met_null));
        let values = if self.is_and() { undecided } else { !&undecided };
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(
            values,
            (nulls.null_count() > 0).then_some(nulls),
        ))))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.terms.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        terms: Vec<PhysicalExprRef>,
    ) -> DataFusionResult<PhysicalExprRef> {
        Ok(Arc::new(Self::new(self.connective, terms)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for LogicalExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.terms.iter().format(if self.is_and() { " AND " } else { " OR " }))
    }
}
