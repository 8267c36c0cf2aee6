//! A result that is read a part at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use firesteel_catalog::{Result, bail, error};
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::Rows;
use crate::encoding::logical_size;
use crate::error::FromDataFusion;
use crate::parse::Direction;

/// Rows count from one. At place zero it is before the first, and one past the last it is after it.
pub struct Cursor {
    rows: Rows,
    place: u64,
    /// Each with the number of rows before it.
    batches: VecDeque<(u64, RecordBatch)>,
    /// The rows that have been taken from `rows`.
    taken: u64,
    /// Present if it can go back, for which it keeps every row.
    memory: Option<MemoryReservation>,
    has_failed: bool,
}

/// What is left of one FETCH.
pub struct Fetch {
    cursor: Arc<Mutex<Cursor>>,
    /// Negative to go back.
    rows: i64,
}

impl Cursor {
    pub fn new(rows: Rows, memory: Option<MemoryReservation>) -> Arc<Mutex<Self>> {
        Arc::new(
            Self { rows, place: 0, batches: VecDeque::new(), taken: 0, memory, has_failed: false }
                .into(),
        )
    }

    /// Reads on until it has `row`, or the end.
    async fn reach(&mut self, row: u64) -> Result<()> {
        while self.taken < row {
            if std::mem::replace(&mut self.has_failed, true) {
                bail!(OBJECT_NOT_IN_STATE, "the cursor's query has failed");
            }
            let batch = self.rows.next().await?;
            match (&self.memory, &batch) {
                (Some(memory), Some(batch)) => memory.try_grow(logical_size(batch)).sql()?,
                (None, Some(_)) => self.batches.clear(),
                (_, None) => {}
            }
            self.has_failed = false;
            let Some(batch) = batch else { break };
            let before = self.taken;
            self.taken += batch.num_rows() as u64;
            self.batches.push_back((before, batch));
        }
        Ok(())
    }

    /// Moves to `row`, and gives up to `count` rows from there on, stopping at the last of them.
    async fn read(&mut self, row: u64, count: u64) -> Result<Option<RecordBatch>> {
        self.reach(row).await?;
        self.place = row.min(self.taken + 1);
        let later = self.batches.partition_point(|(before, _)| *before < row);
        let found = later.checked_sub(1).filter(|_| row <= self.taken);
        Ok(found.map(|at| {
            let (before, batch) = &self.batches[at];
            let start = (row - before - 1) as usize;
            let length = count.min((batch.num_rows() - start) as u64);
            self.place += length - 1;
            batch.slice(start, length as usize)
        }))
    }

    fn require_scroll(&self, goes_back: bool) -> Result<()> {
        match goes_back && self.memory.is_none() {
            true => Err(error!(OBJECT_NOT_IN_STATE, "cursor can only scan forward")
                .with_hint("Declare it with SCROLL option to enable backward scan.")),
            false => Ok(()),
        }
    }
}

impl Fetch {
    pub async fn start(cursor: Arc<Mutex<Cursor>>, direction: Direction) -> Result<Self> {
        let mut own = cursor.lock().await;
        let target = match direction {
            Direction::Onward(rows) if rows != 0 => {
                own.require_scroll(rows < 0)?;
                drop(own);
                return Ok(Self { cursor, rows });
            }
            Direction::Onward(rows) | Direction::Relative(rows) => {
                own.place.saturating_add_signed(rows)
            }
            Direction::Absolute(row @ 0..) => row.unsigned_abs(),
            Direction::Absolute(row) => {
                own.require_scroll(true)?;
                own.reach(u64::MAX).await?;
                (own.taken + 1).saturating_add_signed(row)
            }
        };
        own.require_scroll(own.place > 0 && target <= own.place)?;
        own.place = target.saturating_sub(1);
        drop(own);
        Ok(Self { cursor, rows: target.min(1) as i64 })
    }

    /// Boxed, since a cursor's rows may be fetched from another.
    pub fn next(&mut self) -> BoxFuture<'_, Result<Option<RecordBatch>>> {
        Box::pin(self.step())
    }

    async fn step(&mut self) -> Result<Option<RecordBatch>> {
        let cursor = &mut *self.cursor.lock().await;
        let batch = match self.rows {
            0 => None,
            1.. => cursor.read(cursor.place + 1, self.rows.unsigned_abs()).await?,
            _ => cursor.read(cursor.place.saturating_sub(1), 1).await?,
        };
        self.rows =
            batch.as_ref().map_or(0, |own| self.rows - self.rows.signum() * own.num_rows() as i64);
        Ok(batch)
    }
}
