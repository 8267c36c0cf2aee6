//! Plan nodes that pass their input's rows through, and tell the physical planner something.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use firesteel_catalog::Result;

use super::hint::{JoinHint, Observation, Partitioning};
use crate::error::{DataFusionResult, FromDataFusion};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd)]
pub enum Marker {
    /// How the nearest join above is to be done.
    Join(JoinHint),
    Partition(Partitioning),
    Observe(Observation),
    /// Adds a column of this name, with the number of each row's partition.
    PartitionId(String),
    /// All nodes with this number read one evaluation of the input.
    Shared(usize),
    /// Its input hides rows from the reader, whose functions could tell of them by failing.
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MarkerNode {
    pub marker: Marker,
    pub input: Arc<LogicalPlan>,
    schema: DFSchemaRef,
}

impl Marker {
    pub fn over(self, input: LogicalPlan) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension {
            node: Arc::new(MarkerNode::new(self, input).sql()?),
        }))
    }
}

impl MarkerNode {
    fn new(marker: Marker, input: LogicalPlan) -> DataFusionResult<Self> {
        let schema = match &marker {
            Marker::PartitionId(name) => {
                let id = vec![Field::new(name, DataType::Int32, false)];
                Arc::new(
                    input
                        .schema()
                        .join(&DFSchema::from_unqualified_fields(id.into(), Default::default())?)?,
                )
            }
            _ => input.schema().clone(),
        };
        Ok(Self { marker, input: Arc::new(input), schema })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }
}

/// The optimizer hashes each plan twice, and must not go through a shared one at every use.
impl Hash for MarkerNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.marker, UserDefinedLogicalNodeCore::inputs(self)).hash(state)
    }
}

impl PartialOrd for MarkerNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.marker, &self.input).partial_cmp(&(&other.marker, &other.input))
    }
}

impl UserDefinedLogicalNodeCore for MarkerNode {
    fn name(&self) -> &str {
        "Marker"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        // A shared plan is optimized alone, so that no reader's needs change what the others get.
        if matches!(self.marker, Marker::Shared(_)) { Vec::new() } else { vec![&self.input] }
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        match &self.marker {
            Marker::Partition(Partitioning { keys: exprs, .. })
            | Marker::Observe(Observation { calls: exprs, .. }) => exprs.clone(),
            _ => Vec::new(),
        }
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        // The optimizer's own rule stops filters where they must stop.
        HashSet::new()
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let inputs = 0..self.input.schema().fields().len();
        let needed = || wanted.iter().copied().filter(|index| inputs.contains(index)).collect();
        Some(self.inputs().iter().map(|_| needed()).collect())
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.marker)
    }

    fn with_exprs_and_inputs(
        &self,
        exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> DataFusionResult<Self> {
        let mut marker = self.marker.clone();
        if let Marker::Partition(Partitioning { keys: own, .. })
        | Marker::Observe(Observation { calls: own, .. }) = &mut marker
        {
            *own = exprs;
        }
        Self::new(marker, inputs.pop().unwrap_or_else(|| self.input.as_ref().clone()))
    }
}
