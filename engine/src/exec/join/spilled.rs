//! A join whose build side does not fit in memory.
//!
//! Both sides are divided on disk by their keys, and each pair of parts is joined alone, or divided
//! again. Rows with one key cannot be divided, so a skewed part is built a piece at a time, and its
//! probe rows are read once for each piece.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use firesteel_catalog::{Error, Result};
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Join;
use super::probe::{Passes, Prober};
use super::table::{Table, concatenated};
use crate::exec::spill::{Block, Divider, Part};
use crate::exec::workspace::{Emitter, Flow, Workspace};
use crate::plan::hint::HintOutcome;

struct Pair {
    build: Part,
    probe: Vec<Block>,
}

pub struct Spilled {
    join: Arc<Join>,
    /// The pairs that are left: in one list for all partitions, or in one for each.
    pairs: Vec<Mutex<Vec<Pair>>>,
    /// Each pair that is being joined holds a table.
    turns: Semaphore,
}

fn cost(block: &Block) -> usize {
    2 * block.bytes + Table::MAX_BYTES_PER_ROW * block.rows
}

impl Spilled {
    /// With `keeps_partitions`, each probe row comes out in the partition that it came in.
    pub async fn new(
        join: Arc<Join>,
        build: Vec<Flow>,
        probe: Vec<Flow>,
        keeps_partitions: bool,
        workspace: &Workspace,
    ) -> Result<Self> {
        if let Some(hint) = &join.hint {
            let reason = "that side does not fit in memory, so both sides were divided on disk";
            HintOutcome::refused(hint, reason, &workspace.allowance.client);
        }
        let pairs = divide(&join, build, probe, keeps_partitions, workspace).await?;
        let (pairs, turns) =
            (pairs.into_iter().map(Mutex::new).collect(), Semaphore::new(workspace.threads()));
        Ok(Self { join, pairs, turns })
    }

    pub async fn run(
        &self,
        partition: usize,
        schema: &SchemaRef,
        workspace: &Workspace,
        out: &mut Emitter,
    ) -> Result<()> {
        let _turn = self.turns.acquire().await.map_err(Error::internal)?;
        let pairs = &self.pairs[partition % self.pairs.len()];
        let next = || pairs.lock().pop();
        while let Some(Pair { build, probe }) = next() {
            if build.is_skewed || workspace.make_room(&build.blocks, cost).0 == build.blocks.len() {
                self.join_pair(build.blocks, probe, schema, workspace, out).await?;
                continue;
            }
            let [build, probe] = [build.blocks, probe].map(|blocks| vec![workspace.read(blocks)]);
            let smaller = divide(&self.join, build, probe, false, workspace).await?;
            pairs.lock().extend(smaller.into_iter().flatten());
        }
        Ok(())
    }

    async fn join_pair(
        &self,
        mut build: Vec<Block>,
        probe: Vec<Block>,
        schema: &SchemaRef,
        workspace: &Workspace,
        out: &mut Emitter,
    ) -> Result<()> {
        let mut earlier = Default::default();
        loop {
            let (fitting, memory) = workspace.make_room(&build, cost);
            let piece: Vec<RecordBatch> =
                workspace.read(build.drain(..fitting).collect()).try_collect().await?;
            let piece = concatenated(&self.join.build_schema, piece, workspace)?;
            let table = Table::part(&self.join, &piece, memory, workspace)?;
            let mut prober = Prober::new(
                table.into(),
                Some(workspace.read(probe.clone())),
                schema.clone(),
                workspace,
            );
            prober.passes = Passes { earlier, later: (!build.is_empty()).then(Default::default) };
            let Some(later) = prober.run(out).await?.later else { return Ok(()) };
            earlier = later;
        }
    }
}

/// Gives one list of pairs, or one for each of `probe`.
async fn divide(
    join: &Join,
    build: Vec<Flow>,
    probe: Vec<Flow>,
    keeps_partitions: bool,
    workspace: &Workspace,
) -> Result<Vec<Vec<Pair>>> {
    let (divider, (build_keys, probe_keys)) =
        (Divider::new(workspace)?, join.keys.iter().cloned().unzip());
    let build = divider.parts(build, build_keys).await?;
    let probes = match keeps_partitions {
        true => divider.divide_each(probe, probe_keys).await?,
        false => vec![
            divider.parts(probe, probe_keys).await?.into_iter().map(|part| part.blocks).collect(),
        ],
    };
    let may_give_rows =
        |Pair { build, probe }: &Pair| match (build.blocks.is_empty(), probe.is_empty()) {
            (false, false) => true,
            (false, true) => join.marks_build_rows(),
            (true, false) => Join::keeps_unmatched_probe_rows(join.kind),
            (true, true) => false,
        };
    let pairs = |probe: Vec<Vec<Block>>| {
        let all = build.iter().cloned().zip(probe).map(|(build, probe)| Pair { build, probe });
        all.filter(may_give_rows).collect_vec()
    };
    Ok(probes.into_iter().map(pairs).collect())
}
