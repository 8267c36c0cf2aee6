//! Work that needs all rows with one key together, done in buckets.
//!
//! Rows are divided by their keys into buckets small enough for the processor's cache, and each
//! partition takes the next bucket that is left. Rows that do not fit in memory are first divided
//! into parts on disk. A key that does not fit by itself goes to the plain operators, which stream.
//!
//! | Module | Duty |
//! |---|---|
//! | `merge` | The final step of an aggregation |
//! | `window`, `order` | Window functions |
//! | `leaders` | Drops rows ahead of a window whose first ranks alone are wanted |

mod leaders;
mod merge;
mod order;
mod window;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use firesteel_catalog::Result;
use futures::TryStreamExt;
use itertools::Itertools;
pub use leaders::WindowTopExec;
pub use merge::MergeGroups;
use parking_lot::Mutex;
pub use window::{Function as WindowFunction, Windows};

use super::keys::{BUCKET_ROWS, Buckets, number_groups};
use super::operator::{Operator, Run};
use super::shared::Once;
use super::spill::{Block, Divider, Gathered, Part};
use super::stock::plan_of;
use super::workspace::{Emitter, Flow, Workspace, emit_all, generate};
use super::{Plan, in_batches};
use crate::encoding::logical_size;

/// A bucket with more rows has a skewed key, and its work takes time and memory of note.
const LARGE_BUCKET_ROWS: usize = 4 * BUCKET_ROWS;

pub trait Work: Send + Sync + 'static {
    const NAME: &'static str;

    fn keys(&self) -> Vec<PhysicalExprRef>;
    fn schema(&self) -> SchemaRef;
    /// `bucket` is not empty.
    fn run(&self, bucket: RecordBatch) -> Result<RecordBatch>;
}

enum Input {
    Held(Buckets, #[expect(dead_code, reason = "it is held, and not read")] Arc<MemoryReservation>),
    /// The parts that no partition has taken yet.
    Spilled(Mutex<Vec<Part>>),
}

/// Puts the plain operators for the same work over an input with one partition.
type Plain = dyn Fn(Plan) -> Result<Plan> + Send + Sync;

pub struct BucketedExec<W> {
    work: Arc<W>,
    plain: Arc<Plain>,
    partitions: usize,
    input: Arc<Once<Input>>,
}

impl<W> Clone for BucketedExec<W> {
    fn clone(&self) -> Self {
        Self {
            work: self.work.clone(),
            plain: self.plain.clone(),
            input: self.input.clone(),
            ..*self
        }
    }
}

impl<W> BucketedExec<W> {
    pub fn new(
        work: W,
        partitions: usize,
        plain: impl Fn(Plan) -> Result<Plan> + Send + Sync + 'static,
    ) -> Self {
        Self { work: Arc::new(work), plain: Arc::new(plain), partitions, input: Arc::default() }
    }
}

async fn collect(
    input: Plan,
    keys: Vec<PhysicalExprRef>,
    partitions: usize,
    workspace: Workspace,
) -> Result<Input> {
    Ok(match workspace.gather(workspace.start_all(input)?, logical_size).await? {
        Gathered::Held(batches, memory) => {
            Input::Held(Buckets::new(batches, keys, partitions, &workspace).await?, memory)
        }
        Gathered::TooLarge(inputs) => {
            Input::Spilled(Divider::new(&workspace)?.parts(inputs, keys).await?.into())
        }
    })
}

impl<W: Work> Operator for BucketedExec<W> {
    const NAME: &str = W::NAME;

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.work.schema().as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys=[{}]", self.work.keys().iter().format(", "))
    }

    fn restarted(&self) -> Self {
        Self { input: Arc::default(), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Self { work, plain, partitions, .. }, workspace) =
            (self.clone(), run.workspace(context)?);
        let input = self.input.get(collect(
            run.inputs[0].clone(),
            work.keys(),
            partitions,
            workspace.clone(),
        ));
        // More would only share the same threads, and each would hold a part.
        let takes_parts = run.partition < workspace.threads();
        let worker = Worker { work, plain, schema: run.inputs[0].schema(), workspace };
        Ok(run.give(generate(move |mut out| async move {
            match input.await?.as_ref() {
                Input::Held(buckets, _) => worker.work_off(buckets, &mut out).await,
                Input::Spilled(parts) if takes_parts => {
                    worker.work_off_parts(parts, &mut out).await
                }
                Input::Spilled(_) => Ok(()),
            }
        })))
    }
}

/// One partition of the output.
struct Worker<W> {
    work: Arc<W>,
    plain: Arc<Plain>,
    /// The input's.
    schema: SchemaRef,
    workspace: Workspace,
}

impl<W: Work> Worker<W> {
    async fn work_off_parts(&self, parts: &Mutex<Vec<Part>>, out: &mut Emitter) -> Result<()> {
        let (workspace, next) = (&self.workspace, || parts.lock().pop());
        while let Some(Part { blocks, is_skewed }) = next() {
            let (fitting, memory) = workspace.make_room(&blocks, |block: &Block| 2 * block.bytes);
            let (fits, rows) = (fitting == blocks.len(), workspace.read(blocks));
            if fits {
                let buckets =
                    Buckets::new(rows.try_collect().await?, self.work.keys(), 1, workspace).await?;
                self.work_off(&buckets, out).await?;
                continue;
            }
            drop(memory);
            if is_skewed {
                emit_all(self.plainly(rows)?, out).await?;
            } else {
                let smaller = Divider::new(workspace)?.parts(vec![rows], self.work.keys()).await?;
                parts.lock().extend(smaller);
            }
        }
        Ok(())
    }

    async fn work_off(&self, buckets: &Buckets, out: &mut Emitter) -> Result<()> {
        let (Workspace { allowance, time, .. }, pacer) = (&self.workspace, self.workspace.pacer());
        loop {
            pacer.pace().await;
            let timer = time.timer();
            let Some(bucket) = buckets.take_next().transpose()? else { return Ok(()) };
            let memory = allowance.spillable_reservation("a large bucket");
            let done = match bucket.num_rows() {
                ..=LARGE_BUCKET_ROWS => Ok(self.work.run(bucket)?),
                rows if memory.try_grow(2 * logical_size(&bucket) + 64 * rows).is_ok() => {
                    Ok(allowance.at_length(|| self.work.run(bucket))?)
                }
                _ => Err(bucket),
            };
            timer.done();
            let rows = match done {
                Ok(done) => self.workspace.replay(in_batches(done)),
                Err(too_large) => self.plainly(self.workspace.replay(in_batches(too_large)))?,
            };
            emit_all(rows, out).await?;
        }
    }

    fn plainly(&self, rows: Flow) -> Result<Flow> {
        self.workspace.start(&(self.plain)(plan_of(self.schema.clone(), rows)?)?, 0)
    }
}
