//! The place of one partition of an entry, and what is in it now.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use firesteel_catalog::{Column, Result, SqlState};
use futures::{Stream, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::frozen::{Freezer, Frozen, no_room};
use super::{Form, Level};
use crate::encoding::{Partition, PartitionEncoder};
use crate::exec::yielding;
use crate::resources::Resources;
use crate::storage::Batches;

/// Whoever has a clone keeps it from being evicted.
#[derive(Clone)]
pub enum Held {
    Encoded(Arc<Partition>),
    Frozen(Arc<Frozen>),
}

impl Held {
    pub fn rows(&self) -> usize {
        match self {
            Self::Encoded(partition) => partition.rows,
            Self::Frozen(frozen) => frozen.rows,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Encoded(partition) => partition.bytes(),
            Self::Frozen(frozen) => frozen.memory_bytes(),
        }
    }

    pub fn disk_bytes(&self) -> usize {
        if let Self::Frozen(frozen) = self { frozen.disk_bytes() } else { 0 }
    }

    pub fn encoded(&self) -> Option<Arc<Partition>> {
        if let Self::Encoded(partition) = self { Some(partition.clone()) } else { None }
    }

    fn is_in_use(&self) -> bool {
        match self {
            Self::Encoded(partition) => Arc::strong_count(partition) > 1,
            Self::Frozen(frozen) => Arc::strong_count(frozen) > 1,
        }
    }

    /// `columns` must ascend, and `schema` is theirs.
    pub fn read(self, columns: Vec<usize>, schema: SchemaRef) -> Batches {
        match self {
            Self::Encoded(partition) => Box::new(partition.decode(columns, schema)),
            Self::Frozen(frozen) => frozen.read(columns, schema),
        }
    }
}

pub struct Slot {
    /// The splits that its rows come from, if they can be computed alone.
    pub(super) splits: Vec<u64>,
    level: Level,
    columns: Arc<[Column]>,
    held: Mutex<Option<Held>>,
    /// Held while it alone is filled.
    pub(super) filling: tokio::sync::Mutex<()>,
    /// The last statement that read it.
    pub(super) last_used: AtomicU64,
    /// The room that it is known to need in memory, so that a hopeless fill is not tried again.
    needed: AtomicUsize,
}

impl Slot {
    pub(super) fn new(
        splits: Vec<u64>,
        level: Level,
        columns: Arc<[Column]>,
        resources: &Resources,
    ) -> Arc<Self> {
        let slot = Arc::new(Self {
            splits,
            level,
            columns,
            held: Mutex::default(),
            filling: tokio::sync::Mutex::default(),
            last_used: 0.into(),
            needed: 0.into(),
        });
        resources.evictor.watch(&slot);
        slot
    }

    pub fn held(&self) -> Option<Held> {
        self.held.lock().clone()
    }

    pub(super) fn hold(&self, held: Option<Held>) {
        *self.held.lock() = held;
    }

    /// What is in it, unless that is a file which has been damaged or lost.
    pub(super) fn verified(&self) -> Option<Held> {
        let held = self.held()?;
        if let Held::Frozen(frozen) = &held
            && frozen.is_on_disk()
            && !frozen.is_intact()
        {
            self.held
                .lock()
                .take_if(|own| matches!(own, Held::Frozen(own) if Arc::ptr_eq(own, frozen)));
            return None;
        }
        Some(held)
    }

    /// Whether a fill has any hope of being kept.
    pub(super) fn may_fit(&self, resources: &Resources) -> bool {
        self.level.uses_disk || self.needed.load(Relaxed) <= resources.cache_room(true)
    }

    /// `held`, in memory again if it was on disk only for want of room, and there is room now.
    pub(super) async fn brought_back(&self, held: Held, resources: &Resources) -> Result<Held> {
        let is_displaced = self.level.form != Form::Disk && held.disk_bytes() > 0;
        if !is_displaced || self.needed.load(Relaxed) > resources.cache_room(false) {
            return Ok(held);
        }
        let batches = yielding(self.whole(held.clone()));
        let held = self.fill(std::pin::pin!(batches), resources).await?.unwrap_or(held);
        self.hold(Some(held.clone()));
        Ok(held)
    }

    /// Call it once the memory that the fill took is free. Only clearly more room is worth a try.
    pub(super) fn note_refusal(&self, resources: &Resources) {
        let room = resources.cache_room(true);
        self.needed.fetch_max(room + room / 4 + 1, Relaxed);
    }

    pub(super) fn forget_refusal(&self) {
        self.needed.store(0, Relaxed);
    }

    pub(super) fn whole(&self, held: Held) -> Batches {
        held.read((0..self.columns.len()).collect_vec(), Column::arrow_schema(&self.columns))
    }

    /// Stores `batches` as its level says. Gives nothing if neither memory nor disk takes them.
    pub(super) async fn fill(
        &self,
        mut batches: impl Stream<Item = Result<RecordBatch>> + Unpin,
        resources: &Resources,
    ) -> Result<Option<Held>> {
        let mut filler = Filler::new(self, resources);
        while let Some(batch) = batches.try_next().await? {
            filler = filler.and_then(|filler| filler.push(batch));
            if filler.is_err() {
                break;
            }
        }
        let held = match filler.and_then(Filler::finish) {
            Ok(held) => Some(held),
            Err(error) if is_for_want_of_room(error.state()) => None,
            Err(error) => return Err(error),
        };
        match &held {
            Some(Held::Frozen(_)) if self.level.form == Form::Encoded => {}
            Some(held) => self.needed.store(held.memory_bytes() + held.disk_bytes(), Relaxed),
            None => self.note_refusal(resources),
        }
        self.hold(held.clone());
        Ok(held)
    }

    /// The memory that evicting it would free now.
    pub(super) fn evictable_bytes(&self) -> usize {
        let held = self.held.try_lock();
        let idle = held.as_ref().and_then(|held| held.as_ref().filter(|own| !own.is_in_use()));
        idle.map_or(0, Held::memory_bytes)
    }

    /// Readers wait meanwhile, rather than take it for lost.
    pub(super) fn evict(&self, resources: &Resources) {
        let Some(mut place) = self.held.try_lock() else { return };
        let Some(held) = place.take_if(|held| !held.is_in_use() && held.memory_bytes() > 0) else {
            return;
        };
        let freeze = || match held {
            Held::Frozen(frozen) => frozen.moved_to(&resources.spill_folder),
            encoded => {
                let mut freezer = self.freezer_on_disk(resources)?;
                self.whole(encoded).try_for_each(|batch| freezer.push(batch?))?;
                freezer.finish()
            }
        };
        if self.level.uses_disk {
            // With the disk full too, it is computed again when it is next read.
            *place = freeze().ok().map(|frozen| Held::Frozen(frozen.into()));
        }
    }

    fn freezer<'r>(&self, resources: &'r Resources) -> Freezer<'r> {
        let folder = self.level.uses_disk.then_some(resources.spill_folder.as_path());
        Freezer::new(&self.columns, resources.cache_reservation(), folder)
    }

    fn freezer_on_disk<'r>(&self, resources: &'r Resources) -> Result<Freezer<'r>> {
        let mut freezer = self.freezer(resources);
        freezer.move_to_disk().map(|()| freezer)
    }
}

fn is_for_want_of_room(state: SqlState) -> bool {
    [SqlState::OUT_OF_MEMORY, SqlState::DISK_FULL, SqlState::UNDEFINED_FILE].contains(&state)
}

/// A partition on its way in.
enum Filler<'a> {
    Encoding(Box<PartitionEncoder>, &'a Slot, &'a Resources),
    Freezing(Freezer<'a>),
}

impl<'a> Filler<'a> {
    fn new(slot: &'a Slot, resources: &'a Resources) -> Result<Self> {
        let is_hopeless = slot.needed.load(Relaxed) > resources.cache_room(true);
        Ok(match slot.level.form {
            Form::Encoded if !is_hopeless => {
                let encoder = PartitionEncoder::new(
                    Column::arrow_schema(&slot.columns),
                    resources.cache_reservation(),
                );
                Self::Encoding(Box::new(encoder), slot, resources)
            }
            Form::Compressed => Self::Freezing(slot.freezer(resources)),
            _ => Self::Freezing(slot.freezer_on_disk(resources)?),
        })
    }

    fn push(self, batch: RecordBatch) -> Result<Self> {
        match self {
            Self::Freezing(mut freezer) => freezer.push(batch).map(|()| Self::Freezing(freezer)),
            Self::Encoding(mut encoder, slot, resources) => match encoder.push(batch)? {
                true => Ok(Self::Encoding(encoder, slot, resources)),
                false if slot.level.uses_disk => {
                    Self::spilled(encoder.finish()?.0, slot, resources)
                }
                false => Err(no_room()),
            },
        }
    }

    /// Goes on with the disk, starting with what was encoded so far.
    fn spilled(partition: Partition, slot: &'a Slot, resources: &'a Resources) -> Result<Self> {
        let mut freezer = slot.freezer_on_disk(resources)?;
        slot.whole(Held::Encoded(partition.into())).try_for_each(|batch| freezer.push(batch?))?;
        slot.note_refusal(resources);
        Ok(Self::Freezing(freezer))
    }

    fn finish(self) -> Result<Held> {
        match self {
            Self::Freezing(freezer) => Ok(Held::Frozen(freezer.finish()?.into())),
            Self::Encoding(encoder, slot, resources) => match encoder.finish()? {
                (partition, true) => Ok(Held::Encoded(partition.into())),
                (partition, false) => Self::spilled(partition, slot, resources)?.finish(),
            },
        }
    }
}
