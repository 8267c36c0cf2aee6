//! Divides rows on disk so that equal keys are in one part.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExprRef;
use firesteel_catalog::Result;
use futures::TryStreamExt;

use super::{Block, BlockWriter, in_modest_batches};
use crate::encoding::{logical_size, trimmed};
use crate::exec::keys::Buckets;
use crate::exec::workspace::{Flow, Workspace, in_parallel};

const PARTS: usize = 64;
/// With more in a buffer, its blocks would be cut anyway.
const MAX_BUFFER_BYTES: usize = PARTS * Block::USUAL_BYTES;

/// The blocks of each part.
type Divided = Vec<Vec<Block>>;

#[derive(Clone)]
pub struct Part {
    pub blocks: Vec<Block>,
    /// Whether nearly all rows came here, so that dividing it again would be futile.
    pub is_skewed: bool,
}

impl Part {
    fn rows(&self) -> usize {
        self.blocks.iter().map(|block| block.rows).sum()
    }
}

/// Inputs that go through one divider have their equal keys in parts of the same number.
#[derive(Clone)]
pub struct Divider {
    workspace: Workspace,
    file: BlockWriter,
    seed: u64,
}

impl Divider {
    pub fn new(workspace: &Workspace) -> Result<Self> {
        Ok(Self { workspace: workspace.clone(), file: workspace.new_file()?, seed: rand::random() })
    }

    /// All of `inputs` together.
    pub async fn parts(&self, inputs: Vec<Flow>, keys: Vec<PhysicalExprRef>) -> Result<Vec<Part>> {
        let mut parts = vec![Part { blocks: Vec::new(), is_skewed: false }; PARTS];
        for divided in self.divide_each(inputs, keys).await? {
            parts.iter_mut().zip(divided).for_each(|(part, blocks)| part.blocks.extend(blocks));
        }
        let rows: usize = parts.iter().map(Part::rows).sum();
        parts.iter_mut().for_each(|part| part.is_skewed = part.rows() >= rows - rows / 16);
        Ok(parts)
    }

    pub async fn divide_each(
        &self,
        inputs: Vec<Flow>,
        keys: Vec<PhysicalExprRef>,
    ) -> Result<Vec<Divided>> {
        let keys = Arc::<[_]>::from(keys);
        let tasks = inputs
            .into_iter()
            .map(|input| self.clone().divide(in_modest_batches(input), keys.clone()));
        in_parallel(tasks.collect()).await
    }

    async fn divide(self, mut input: Flow, keys: Arc<[PhysicalExprRef]>) -> Result<Divided> {
        let Workspace { allowance, time, .. } = &self.workspace;
        let memory = allowance.spillable_reservation("rows on their way to disk");
        let (mut parts, mut buffer) = (vec![Vec::new(); PARTS], Buckets::empty(PARTS));
        let most = allowance.working_bytes().min(MAX_BUFFER_BYTES);
        while let Some(batch) = input.try_next().await? {
            let (batch, timer) = (trimmed(batch)?, time.timer());
            buffer.push_by_hash(&batch, &keys, self.seed)?;
            timer.done();
            let bytes = logical_size(&batch) + size_of::<[u32; PARTS]>();
            if memory.size() + bytes > most || memory.try_grow(bytes).is_err() {
                self.flush(std::mem::replace(&mut buffer, Buckets::empty(PARTS)), &mut parts)
                    .await?;
                memory.free();
            }
        }
        self.flush(buffer, &mut parts).await.map(|()| parts)
    }

    async fn flush(&self, buffer: Buckets, parts: &mut Divided) -> Result<()> {
        let pacer = self.workspace.pacer();
        for (number, blocks) in parts.iter_mut().enumerate() {
            pacer.pace().await;
            let _timer = self.workspace.time.timer();
            if let Some(rows) = buffer.get(number) {
                blocks.extend(self.file.write(&rows?)?);
            }
        }
        Ok(())
    }
}

impl Workspace {
    /// How many of `blocks`, from the first, can be held at `cost`, and the memory for them. There
    /// is always room for one.
    pub fn make_room(
        &self,
        blocks: &[Block],
        cost: fn(&Block) -> usize,
    ) -> (usize, MemoryReservation) {
        let memory = self.allowance.spillable_reservation("rows back from disk");
        let share = self.allowance.spillable_limit() / self.threads();
        let fits = |&bytes: &usize| match memory.size() + bytes {
            total if total <= share && memory.try_grow(bytes).is_ok() => true,
            total if memory.size() == 0 || total <= self.allowance.working_bytes() => {
                memory.grow(bytes);
                true
            }
            _ => false,
        };
        (blocks.iter().map(cost).take_while(fits).count(), memory)
    }
}
