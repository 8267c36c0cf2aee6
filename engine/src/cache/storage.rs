//! The storage cache: columns of Parquet row groups, encoded, that statements keep reading.
//!
//! A column is kept when a second statement reads it, so a first read costs nothing extra and a
//! single large scan displaces nothing. It may displace only what has gone unread since its own
//! last read, so a table that is too large keeps the part that it has.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use firesteel_catalog::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::encoding::{EncodedTable, Partition, PartitionEncoder};
use crate::resources::Resources;
use crate::storage::{Batches, Cacheable, FilePartition, Request, Split};

/// It takes at most this share of the memory limit.
const SHARE: usize = 2;
/// How many columns that were read once are remembered.
const MAX_NOTED: usize = 1 << 18;
/// A guess at a value's encoded size, for judging whether there is room before the work is done.
const VALUE_BYTES: usize = 4;
/// Rows in memory are encoded for each statement, if they are at most this many.
const MAX_LOOSE_ROWS: u64 = 1 << 14;

/// A row group, and a column of it.
type Key = (u64, u64);

#[derive(Default)]
pub struct StorageCache {
    columns: Mutex<Columns>,
    bytes: AtomicUsize,
    hits: AtomicUsize,
}

#[derive(Default)]
struct Columns {
    /// Each with the last statement that read it.
    kept: HashMap<Key, (Arc<Partition>, u64), foldhash::fast::RandomState>,
    noted: HashMap<Key, u64, foldhash::fast::RandomState>,
}

impl StorageCache {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The columns of row groups that it has, and the reads of one that it has served.
    pub fn counts(&self) -> (usize, usize) {
        (self.columns.lock().kept.len(), self.hits.load(Relaxed))
    }

    /// Frees `wanted` bytes, or as many as it can, of what was last read before `statement`.
    pub fn evict(&self, statement: u64, wanted: usize) {
        /// Each call sorts all columns, so it frees enough to be called seldom.
        const LEAST_SHARE: usize = 32;
        if wanted == 0 || self.bytes() == 0 {
            return;
        }
        let (mut columns, wanted, mut freed) =
            (self.columns.lock(), wanted.max(self.bytes() / LEAST_SHARE), 0);
        let idle = columns
            .kept
            .iter()
            .filter(|(_, (own, used))| *used < statement && Arc::strong_count(own) == 1);
        for (_, key) in idle.map(|(&key, &(_, used))| (used, key)).sorted_unstable() {
            if freed < wanted {
                freed += columns.kept.remove(&key).map_or(0, |(column, _)| column.bytes());
            }
        }
        self.bytes.fetch_sub(freed, Relaxed);
    }

    fn get(&self, split: &Cacheable, statement: u64) -> Vec<Option<Arc<Partition>>> {
        let mut columns = self.columns.lock();
        let get = |&column: &u64| {
            let (found, used) = columns.kept.get_mut(&(split.identity, column))?;
            *used = statement;
            Some(found.clone())
        };
        split.columns.iter().map(get).collect()
    }

    /// Notes a read of `keys`. Gives the earliest statement that last read one, if each was read
    /// by an earlier one than this.
    fn note(&self, keys: impl Iterator<Item = Key>, statement: u64) -> Option<u64> {
        let noted = &mut self.columns.lock().noted;
        if noted.len() >= MAX_NOTED {
            noted.clear();
        }
        let earlier = keys
            .map(|key| noted.insert(key, statement).filter(|&last| last != statement))
            .collect_vec();
        earlier.into_iter().collect::<Option<Vec<u64>>>()?.into_iter().min()
    }

    fn has_room(&self, bytes: usize, last_read: u64, resources: &Resources) -> bool {
        let shortfall = || {
            let own_room = (resources.memory_limit / SHARE).saturating_sub(self.bytes());
            bytes.saturating_sub(own_room.min(resources.unused_cache_room()))
        };
        self.evict(last_read, shortfall());
        shortfall() == 0
    }

    fn fetch(
        &self,
        split: &Cacheable,
        request: &Request,
        resources: &Resources,
    ) -> Result<Option<Partition>> {
        let statement = request.context().statement_number();
        let mut found = self.get(split, statement);
        let missing = found.iter().positions(Option::is_none).collect_vec();
        if missing.is_empty() {
            self.hits.fetch_add(found.len(), Relaxed);
        } else {
            let key = |&position: &usize| (split.identity, split.columns[position]);
            let bytes = split.whole.rows() as usize * missing.len() * VALUE_BYTES;
            let last_read = self.note(missing.iter().map(key), statement);
            if !last_read.is_some_and(|last_read| self.has_room(bytes, last_read, resources)) {
                return Ok(None);
            }
            let Some(encoded) = encode(split.whole.as_ref(), &request.only(&missing), resources)?
            else {
                return Ok(None);
            };
            let mut columns = self.columns.lock();
            for (position, column) in missing.iter().zip(encoded) {
                columns.noted.remove(&key(position));
                let (kept, _) = columns.kept.entry(key(position)).or_insert_with(|| {
                    self.bytes.fetch_add(column.bytes(), Relaxed);
                    (column, statement)
                });
                found[*position] = Some(kept.clone());
            }
        }
        Partition::zip(
            found.into_iter().flatten().collect(),
            request.schema.clone(),
            split.live.as_ref(),
        )
        .map(Some)
    }

    /// The request's columns of `split`, if they are kept or are worth keeping now.
    pub fn partition(
        &self,
        split: &Cacheable,
        request: &Request,
        resources: &Resources,
    ) -> Option<Partition> {
        let is_read = !split.is_ruled_out && !split.columns.is_empty();
        // A value that cannot be read may be in a row that the statement would never come to.
        is_read.then(|| self.fetch(split, request, resources).ok().flatten())?
    }

    /// Reads `split` through the cache.
    pub fn read(
        &self,
        split: &dyn Split,
        request: &Request,
        resources: &Resources,
        skipped: &dyn Fn(usize),
    ) -> Result<Batches> {
        match split.cacheable(request)?.and_then(|own| self.partition(&own, request, resources)) {
            Some(found) => {
                let all = (0..request.schema.fields().len()).collect();
                Ok(Box::new(Arc::new(found).decode(all, request.schema.clone())))
            }
            None => split.read(request, skipped),
        }
    }

    /// All that `request` may want of `partitions`, if every column of it is here.
    pub fn table(
        &self,
        partitions: &[FilePartition],
        request: &Request,
        resources: &Resources,
    ) -> Result<Option<EncodedTable>> {
        let (statement, schema) = (request.context().statement_number(), &request.schema);
        if self.bytes() == 0 || schema.fields().is_empty() {
            return Ok(None);
        }
        let (mut found, mut loose_rows) = (Vec::new(), 0);
        for (number, partition) in partitions.iter().enumerate() {
            for split in partition {
                match split.cacheable(request)? {
                    Some(own) if own.is_ruled_out => {}
                    Some(own) => {
                        match self.get(&own, statement).into_iter().collect::<Option<Vec<_>>>() {
                            Some(columns) => found.push((number, split, Some((columns, own.live)))),
                            None => return Ok(None),
                        }
                    }
                    None if split.is_in_memory() && loose_rows + split.rows() <= MAX_LOOSE_ROWS => {
                        loose_rows += split.rows();
                        found.push((number, split, None));
                    }
                    None => return Ok(None),
                }
            }
        }
        let kept = found.iter().filter(|(.., columns)| columns.is_some()).count();
        if kept == 0 {
            return Ok(None);
        }
        let mut groups = vec![Vec::new(); partitions.len()];
        for (number, split, columns) in found {
            let loose =
                || Ok(encode(split.as_ref(), request, resources)?.map(|columns| (columns, None)));
            let Some((columns, live)) =
                columns.map_or_else(loose, |own| Result::<_>::Ok(Some(own)))?
            else {
                return Ok(None);
            };
            groups[number].push(Arc::new(Partition::zip(columns, schema.clone(), live.as_ref())?));
        }
        self.hits.fetch_add(kept * schema.fields().len(), Relaxed);
        Ok(Some(EncodedTable::grouped(schema.clone(), groups)))
    }
}

/// A partition of one column for each that `request` has. Nothing, if there is no room for them.
fn encode(
    split: &dyn Split,
    request: &Request,
    resources: &Resources,
) -> Result<Option<Vec<Arc<Partition>>>> {
    let encoder = |position| {
        let schema = Arc::new(request.schema.project(&[position])?);
        Ok(PartitionEncoder::new(schema, resources.storage_reservation()))
    };
    let mut encoders: Vec<_> =
        (0..request.schema.fields().len()).map(encoder).collect::<Result<_>>()?;
    for batch in split.read(request, &|_| {})? {
        let batch = batch?;
        for (position, encoder) in encoders.iter_mut().enumerate() {
            if !encoder.push(batch.project(&[position])?)? {
                return Ok(None);
            }
        }
    }
    let finish =
        |encoder: PartitionEncoder| encoder.finish().map(|(own, fits)| fits.then(|| Arc::new(own)));
    encoders.into_iter().map(finish).collect()
}
