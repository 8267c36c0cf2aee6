//! Writes a stream of rows as files. Threads encode groups of rows side by side, and the
//! groups are appended in their order, so the number of files does not depend on that of cores.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use firesteel_catalog::{Catalog, Result};

use super::ROW_GROUP_ROWS;
use super::routing::{Route, Router};
use crate::encoding::logical_size;
use crate::error::{FromDataFusion, joined};
use crate::resources::Resources;

const MAX_ROW_GROUP_BYTES: usize = 64 << 20;
/// Rows that wait for their row group to fill may take this share of the memory limit.
const BUFFER_SHARE: usize = 16;

/// How files of one sort are made.
pub trait FileKind: Send + Sync + 'static {
    /// Some rows, encoded.
    type Group: Send + 'static;
    type Open: Send + 'static;
    type Done: Send + 'static;

    fn encode(&self, batches: &[RecordBatch]) -> Result<Self::Group>;
    fn open(&self, route: &Route) -> Result<Self::Open>;
    /// Gives whether the file is full.
    fn append(&self, file: &mut Self::Open, group: Self::Group) -> Result<bool>;
    /// Blocks until the file is stored.
    fn finish(&self, file: Self::Open) -> Result<Self::Done>;
}

#[derive(Default)]
struct Buffer {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Buffer {
    fn push(&mut self, batch: RecordBatch, memory: &MemoryReservation) -> Result<()> {
        let bytes = logical_size(&batch);
        (self.rows, self.bytes) = (self.rows + batch.num_rows(), self.bytes + bytes);
        self.batches.push(batch);
        memory.try_grow(bytes).sql()
    }

    fn is_full(&self, budget: usize) -> bool {
        self.rows >= ROW_GROUP_ROWS || self.bytes >= MAX_ROW_GROUP_BYTES.min(budget)
    }
}

struct Output<K: FileKind> {
    waiting: Buffer,
    /// The rows that it has taken since it last reached the most that a file may have.
    records: usize,
    file: Option<K::Open>,
}

type Pending<T> = SpawnedTask<Result<T>>;

/// Use it on the query threads.
pub struct Writer<K: FileKind> {
    kind: Arc<K>,
    router: Router,
    catalog: Arc<Catalog>,

    max_records: usize,
    threads: usize,
    budget: usize,
    /// Of the rows that are not yet being encoded.
    memory: MemoryReservation,
    /// Rows are routed many at a time, so that each of many routes gets more than a few.
    unrouted: Buffer,
    /// One for each route.
    outputs: Vec<Output<K>>,
    /// Each group's route, and whether it is the last of its file.
    encoding: VecDeque<(usize, bool, Pending<K::Group>)>,
    closing: VecDeque<Pending<K::Done>>,
    written: Vec<K::Done>,
}

impl<K: FileKind> Writer<K> {
    pub fn new(
        kind: K,
        router: Router,
        max_records: Option<usize>,
        catalog: Arc<Catalog>,
        resources: &Resources,
    ) -> Self {
        Self {
            kind: Arc::new(kind),
            router,
            catalog,
            max_records: max_records.unwrap_or(usize::MAX),
            threads: resources.threads,
            budget: resources.memory_limit / BUFFER_SHARE,
            memory: MemoryConsumer::new("writing files").register(&resources.pool),
            unrouted: Buffer::default(),
            outputs: Vec::new(),
            encoding: VecDeque::new(),
            closing: VecDeque::new(),
            written: Vec::new(),
        }
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.router.has_one_route() {
            return self.add(0, batch).await;
        }
        self.unrouted.push(batch, &self.memory)?;
        if self.unrouted.is_full(self.budget) { self.route().await } else { Ok(()) }
    }

    async fn route(&mut self) -> Result<()> {
        let Buffer { batches, bytes, .. } = std::mem::take(&mut self.unrouted);
        let Some(first) = batches.first() else { return Ok(()) };
        let all = concat_batches(&first.schema(), &batches)?;
        drop(batches);
        self.memory.shrink(bytes);
        for (route, batch) in self.router.split(&all, self.catalog.host())? {
            // A few rows must not keep the text of all the others alive.
            let columns = batch.columns().iter().map(crate::encoding::compact);
            self.add(route, RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?)
                .await?;
        }
        while self.memory.size() > self.budget
            && let Some(fullest) =
                (0..self.outputs.len()).max_by_key(|&at| self.outputs[at].waiting.bytes)
        {
            self.encode(fullest).await?;
        }
        Ok(())
    }

    async fn add(&mut self, route: usize, batch: RecordBatch) -> Result<()> {
        let unused = || Output { waiting: Buffer::default(), records: 0, file: None };
        self.outputs.resize_with(self.router.routes.len(), unused);
        let mut start = 0;
        while start < batch.num_rows() {
            let Output { waiting, records, .. } = &mut self.outputs[route];
            let count = (batch.num_rows() - start).min(self.max_records - *records);
            waiting.push(batch.slice(start, count), &self.memory)?;
            (start, *records) = (start + count, *records + count);
            if *records == self.max_records || waiting.is_full(self.budget) {
                self.encode(route).await?;
            }
        }
        Ok(())
    }

    async fn encode(&mut self, route: usize) -> Result<()> {
        let Buffer { batches, bytes, .. } = std::mem::take(&mut self.outputs[route].waiting);
        if batches.is_empty() {
            return Ok(());
        }
        let (kind, memory) = (self.kind.clone(), self.memory.split(bytes));
        let task = SpawnedTask::spawn(async move {
            let _held = memory;
            kind.encode(&batches)
        });
        let records = &mut self.outputs[route].records;
        *records %= self.max_records;
        self.encoding.push_back((route, *records == 0, task));
        self.append_all_but(self.threads).await
    }

    async fn append_all_but(&mut self, left: usize) -> Result<()> {
        while self.encoding.len() > left
            && let Some((route, is_last, task)) = self.encoding.pop_front()
        {
            let group = joined(task.join().await)?;
            let open = || self.kind.open(&self.router.routes[route]);
            let mut file = self.outputs[route].file.take().map_or_else(open, Ok)?;
            match self.kind.append(&mut file, group)? || is_last {
                true => self.close(file).await?,
                false => self.outputs[route].file = Some(file),
            }
        }
        Ok(())
    }

    /// Several files wait for the disk at once, while encoding goes on.
    async fn close(&mut self, file: K::Open) -> Result<()> {
        const SYNCS_AT_ONCE: usize = 8;
        let kind = self.kind.clone();
        self.closing.push_back(SpawnedTask::spawn_blocking(move || kind.finish(file)));
        self.collect_all_but(SYNCS_AT_ONCE).await
    }

    async fn collect_all_but(&mut self, left: usize) -> Result<()> {
        while self.closing.len() > left
            && let Some(task) = self.closing.pop_front()
        {
            self.written.push(joined(task.join().await)?);
        }
        Ok(())
    }

    /// Makes a file with no rows, in the top folder.
    pub fn open_empty(&mut self) -> Result<()> {
        let file = Some(self.kind.open(&Route::default())?);
        self.outputs.push(Output { waiting: Buffer::default(), records: 0, file });
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<K::Done>> {
        self.route().await?;
        for route in 0..self.outputs.len() {
            self.encode(route).await?;
        }
        self.append_all_but(0).await?;
        for file in std::mem::take(&mut self.outputs).into_iter().filter_map(|output| output.file) {
            self.close(file).await?;
        }
        self.collect_all_but(0).await.map(|()| self.written)
    }
}
