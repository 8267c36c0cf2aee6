//! A scan's splits as encoded chunks, for the tuned path.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::physical_plan::metrics::Count;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::FileScanExec;
use crate::encoding::Chunk;
use crate::exec::key_filter::{KeySet, KeySets};
use crate::exec::{Executor, in_batches};
use crate::storage::{ChunkReader, Split, read_ahead};

enum Open {
    Whole(Box<dyn Iterator<Item = Result<Chunk>> + Send>),
    Pages(Box<ChunkReader>),
}

impl Open {
    fn nothing() -> Self {
        Self::Whole(Box::new(std::iter::empty()))
    }
}

pub struct FileChunks {
    scan: FileScanExec,
    splits: Vec<Arc<dyn Split>>,
    /// Other threads may be taking from the same splits.
    next_split: Arc<AtomicUsize>,
    key_sets: KeySets,
    skipped: Count,
    chunks_unread: Count,
    open: Open,
    pub chunk: Chunk,
}

impl FileChunks {
    /// Over one partition of `scan`, or all.
    pub fn new(
        scan: &FileScanExec,
        partition: Option<usize>,
        next_split: Arc<AtomicUsize>,
        key_sets: KeySets,
        counter: impl Fn(&'static str) -> Count,
    ) -> Self {
        let splits = match partition {
            Some(own) => scan.partitions.get(own).cloned().unwrap_or_default(),
            None => scan.partitions.concat(),
        };
        Self {
            scan: scan.clone(),
            splits,
            next_split,
            key_sets,
            skipped: counter("row_groups_skipped"),
            chunks_unread: counter("chunks_unread"),
            open: Open::nothing(),
            chunk: Chunk::default(),
        }
    }

    /// Moves to the next chunk, which may have no rows. Gives whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        let next = match &mut self.open {
            Open::Whole(chunks) => chunks.next().transpose()?,
            Open::Pages(reader) => reader.next_chunk(),
        };
        if next.is_none() {
            let number = self.next_split.fetch_add(1, Ordering::Relaxed);
            let Some(split) = self.splits.get(number) else { return Ok(false) };
            read_ahead(&self.splits, number, &self.scan.request);
            self.open = self.start(split.as_ref())?;
        }
        self.chunk = next.unwrap_or_default();
        Ok(true)
    }

    /// A column of the chunk may be used only after this.
    pub fn fill(&mut self, columns: impl Iterator<Item = usize>) -> Result<()> {
        match &mut self.open {
            Open::Whole(_) => Ok(()),
            Open::Pages(reader) => reader.fill(&mut self.chunk, columns),
        }
    }

    fn start(&self, split: &dyn Split) -> Result<Open> {
        let FileScanExec { request, executor, .. } = &self.scan;
        let Executor { resources, uses_storage_cache, .. } = executor;
        if let Some(group) = split.cacheable(request)? {
            let skip = || {
                self.skipped.add(1);
                Open::nothing()
            };
            if group.is_ruled_out {
                return Ok(skip());
            }
            if *uses_storage_cache
                && let Some(kept) = resources.evictor.storage.partition(&group, request, resources)
            {
                let chunks = (0..kept.chunks.len()).map(move |own| Ok(kept.chunk(own)));
                return Ok(Open::Whole(Box::new(chunks)));
            }
            if let Some(reader) = ChunkReader::open(&group, request)? {
                let misses = |(column, set): &(usize, Arc<KeySet>)| {
                    reader.bounds(*column).is_some_and(|(low, high)| !set.overlaps(low, high))
                };
                return Ok(if self.key_sets.iter().any(misses) || reader.is_ruled_out(request) {
                    skip()
                } else {
                    self.chunks_unread.add(reader.chunks_ruled_out());
                    Open::Pages(Box::new(reader))
                });
            }
        }
        let batches = split.read(request, &|count| self.skipped.add(count))?;
        let batches = batches.map_ok(in_batches).flatten_ok();
        Ok(Open::Whole(Box::new(batches.map_ok(|batch| Chunk::of(&batch)))))
    }
}
