//! Hands a running query's batches to its reader, no faster than it takes them.
//!
//! A query whose reader has stopped gives up its seat. If such queries hold too much memory
//! between them, it runs on, and its rows wait on disk.

use std::collections::VecDeque;
use std::time::Duration;

use arrow::array::RecordBatch;
use firesteel_catalog::{Result, SqlState};
use futures::TryStreamExt;
use tokio::sync::mpsc::{Permit, Sender};
use tokio::time::timeout;

use crate::bind::BoundPlan;
use crate::error::unwound;
use crate::exec::{BATCH_ROWS, Block, BlockWriter, Executor, Flow, Workspace, flow};
use crate::plan::inspect::is_volatile;

/// A reader that takes no batch for so long has stopped.
const STALL: Duration = Duration::from_millis(100);
/// The rows that wait for one reader may take one part in this many of the spill space.
const SPILL_SHARE: u64 = 8;

/// `None` is the end.
type Next = Result<Option<RecordBatch>>;

pub struct Delivery {
    executor: Executor,
    state: State,
    /// Present while the query could start again without anyone noticing.
    again: Option<BoundPlan>,
    waiting: VecDeque<Block>,
    file: Option<BlockWriter>,
}

enum State {
    Running(Flow),
    /// Its memory is free before the reader hears of this.
    Ended(Result<()>),
}

impl Delivery {
    pub async fn start(bound: BoundPlan, executor: Executor) -> Result<Self> {
        let again = Some(bound.clone());
        let state = State::Running(start(bound, &executor).await?);
        Ok(Self { executor, state, again, waiting: VecDeque::new(), file: None })
    }

    pub async fn run(mut self, reader: Sender<Next>) {
        while let Some(room) = self.wait_for(&reader).await {
            let next = match self.waiting.pop_front() {
                Some(block) => block.read().map(Some),
                None => self.compute().await,
            };
            let is_last = !matches!(next, Ok(Some(_)));
            room.send(next);
            if is_last {
                return;
            }
        }
    }

    async fn compute(&mut self) -> Next {
        loop {
            let rows = match &mut self.state {
                State::Running(rows) => rows,
                State::Ended(outcome) => return outcome.clone().map(|()| None),
            };
            let (next, again) = (unwound(rows.try_next()).await, self.again.take());
            match next {
                Ok(Some(batch)) => return Ok(Some(batch)),
                ended => self.state = State::Ended(ended.map(drop)),
            }
            if let Some(bound) = again.filter(|bound| self.deserves_retry(bound)) {
                // Once more with no other heavy query beside it.
                self.executor.is_frugal = true;
                self.executor.allowance.take_all_seats().await;
                self.state = State::Running(unwound(start(bound, &self.executor)).await?);
            }
        }
    }

    fn deserves_retry(&self, bound: &BoundPlan) -> bool {
        let is_out_of_memory = matches!(&self.state, State::Ended(Err(error)) if error.state() == SqlState::OUT_OF_MEMORY);
        is_out_of_memory && self.executor.allowance.may_fit_later() && !is_volatile(&bound.plan)
    }

    /// Gives nothing once the reader has gone.
    async fn wait_for<'r>(&mut self, reader: &'r Sender<Next>) -> Option<Permit<'r, Next>> {
        let (mut room, allowance) =
            (std::pin::pin!(reader.reserve()), self.executor.allowance.clone());
        if let Ok(room) = timeout(STALL, &mut room).await {
            return room.ok();
        }
        while !allowance.may_stall() && self.can_run_ahead() {
            tokio::select! {
                biased;
                room = &mut room => return room.ok(),
                next = self.compute() => {
                    if let Ok(Some(batch)) = next && let Err(error) = self.put_aside(&batch) {
                        self.state = State::Ended(Err(error));
                    }
                }
            }
        }
        allowance.stall(room).await.ok()
    }

    fn can_run_ahead(&self) -> bool {
        let space = &self.executor.resources.spill_space;
        let written = self.file.as_ref().map_or(0, |file| file.written.value() as u64);
        matches!(self.state, State::Running(_))
            && written < space.limit / SPILL_SHARE
            && space.used() < space.limit / 2
    }

    fn put_aside(&mut self, batch: &RecordBatch) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(
                Workspace::new(
                    self.executor.allowance.task_context(BATCH_ROWS),
                    &Default::default(),
                    0,
                )?
                .new_file()?,
            ),
        };
        file.write(batch).map(|blocks| self.waiting.extend(blocks))
    }
}

async fn start(bound: BoundPlan, executor: &Executor) -> Result<Flow> {
    executor.stream(executor.fill_and_plan(bound).await?).map(flow)
}
