//! Map-side aggregation of another operator's batches, each taken as a chunk.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::formula::Formulas;
use super::map_side::{MapSide, Recipe};
use crate::encoding::{Chunk, Rows};
use crate::error::{DataFusionResult, FromDataFusion, IntoDataFusion};
use crate::exec::operator::{Operator, Run};
use crate::exec::{Layout, Plan};

#[derive(Clone)]
pub struct MapSideAggregateExec {
    recipe: Arc<Recipe>,
    layout: Layout,
    /// An estimate of the input's.
    rows: usize,
}

impl MapSideAggregateExec {
    pub fn replacing(partial: &AggregateExec, rows: f64) -> Option<Self> {
        let schema = partial.input().schema();
        let formulas = Formulas::new(schema.clone());
        let recipe = Recipe::new(
            partial,
            formulas,
            |expr| (!is_volatile(expr)).then(|| expr.clone()),
            |expr| {
                expr.downcast_ref::<Column>()
                    .is_none_or(|own| schema.field(own.index()).is_nullable())
            },
        )?;
        let layout = Layout {
            keys: Layout::of(&(Arc::new(partial.clone()) as Plan)).keys,
            ..Layout::default()
        };
        Some(Self { recipe: Arc::new(recipe), layout, rows: rows as usize })
    }
}

impl Operator for MapSideAggregateExec {
    const NAME: &str = "MapSideAggregateExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.recipe.schema.as_ref().clone())
    }

    fn layout(&self, _: &[Plan]) -> Layout {
        self.layout.clone()
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.recipe.description)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context.clone())?;
        let mut map_side = MapSide::new(self.recipe.clone(), self.rows, &run, &workspace)?;
        let time = workspace.time;
        let input = run.inputs[0].execute(run.partition, context).sql()?;
        let step = move |batch: DataFusionResult<Option<RecordBatch>>| {
            let _timer = time.timer();
            let states = match batch? {
                Some(batch) => map_side.add(&Chunk::of(&batch), Rows::all(batch.num_rows())),
                None => map_side.flush(),
            };
            states.map(|batches| stream::iter(batches).map(Ok)).into_datafusion()
        };
        Ok(run.output(input.map_ok(Some).chain(stream::iter([Ok(None)])).map(step).try_flatten()))
    }
}
