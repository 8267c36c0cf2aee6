//! Blocks of remote files, kept on the local disk. Missing neighbours are fetched by one request,
//! and nobody asks again for a block that is on its way.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use itertools::Itertools;
use moka::policy::EvictionPolicy;
use object_store::{GetOptions, ObjectStore};
use parking_lot::Mutex;
use tempfile::TempPath;
use tokio::sync::Semaphore;

use super::s3::{Object, changed};
use super::{FileVersion, Scratch, network};
use crate::{Error, Result, SqlState, error};

pub const BLOCK_BYTES: u64 = 512 << 10;
const BLOCKS_PER_REQUEST: usize = 8;
/// With the two above, this bounds the memory of downloads at 128 MB.
const REQUESTS_AT_ONCE: usize = 32;
/// Blocks are weighed in the pages that they take on disk.
const PAGE_BYTES: u64 = 4096;

pub enum Block {
    Disk(TempPath),
    /// The disk had no room. It lasts only as long as its readers.
    Memory(Bytes),
}

impl Block {
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match self {
            Self::Disk(path) => std::fs::File::open(path)?.read_exact_at(into, offset)?,
            Self::Memory(bytes) => into.copy_from_slice(&bytes[offset as usize..][..into.len()]),
        }
        Ok(())
    }
}

/// A block that may still be on its way. It stays readable while this is held.
#[derive(Clone)]
pub struct Promised(Shared<oneshot::Receiver<Result<Arc<Block>>>>);

impl Promised {
    pub fn wait(self) -> Result<Arc<Block>> {
        network::wait(self.0).map_err(|_| Error::internal("a download stopped"))?
    }
}

type Kept = moka::sync::Cache<(Arc<FileVersion>, u64), Promised>;
type Promise = (u64, oneshot::Sender<Result<Arc<Block>>>);

pub struct Blocks {
    kept: Kept,
    asking: Mutex<()>,
    requests: Arc<Semaphore>,
    scratch: Scratch,
}

fn span(file: &FileVersion, blocks: Range<u64>) -> Range<u64> {
    blocks.start * BLOCK_BYTES..file.bytes.min(blocks.end * BLOCK_BYTES)
}

impl Blocks {
    pub(super) fn new(scratch: Scratch, capacity: u64) -> Self {
        let weigh = |(file, number): &(Arc<FileVersion>, u64), _: &_| {
            let Range { start, end } = span(file, *number..number + 1);
            (end - start).div_ceil(PAGE_BYTES) as u32
        };
        let builder = Kept::builder().eviction_policy(EvictionPolicy::lru()).weigher(weigh);
        Self {
            kept: builder.max_capacity(capacity / PAGE_BYTES).build(),
            asking: Mutex::default(),
            requests: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
            scratch,
        }
    }

    /// The blocks with these `numbers`, which ascend. This does not wait for them.
    pub fn ask(&self, object: &Object, file: &Arc<FileVersion>, numbers: &[u64]) -> Vec<Promised> {
        let (_asking, mut requests) = (self.asking.lock(), Vec::<Vec<Promise>>::new());
        let promise = |&number: &u64| {
            self.kept.get(&(file.clone(), number)).unwrap_or_else(|| {
                let (sender, receiver) = oneshot::channel();
                let continues = |own: &&mut Vec<Promise>| {
                    own.len() < BLOCKS_PER_REQUEST && own[own.len() - 1].0 + 1 == number
                };
                match requests.last_mut().filter(continues) {
                    Some(request) => request.push((number, sender)),
                    None => requests.push(vec![(number, sender)]),
                }
                let promised = Promised(receiver.shared());
                self.kept.insert((file.clone(), number), promised.clone());
                promised
            })
        };
        let promised = numbers.iter().map(promise).collect_vec();
        requests.into_iter().for_each(|own| self.start(object.clone(), file.clone(), own));
        promised
    }

    fn start(&self, object: Object, file: Arc<FileVersion>, promises: Vec<Promise>) {
        let (kept, requests, scratch) =
            (self.kept.clone(), self.requests.clone(), self.scratch.clone());
        network::detach(async move {
            let (_turn, first) = (requests.acquire().await, promises[0].0);
            let fetched =
                fetch(&object, &file, span(&file, first..first + promises.len() as u64)).await;
            network::blocking(|| {
                for (number, sender) in promises {
                    let block = fetched.clone().map(|bytes| {
                        let Range { start, end } = span(&file, number..number + 1);
                        let skipped = first * BLOCK_BYTES;
                        stored(
                            bytes.slice((start - skipped) as usize..(end - skipped) as usize),
                            &scratch,
                        )
                    });
                    if !matches!(block, Ok(Block::Disk(_))) {
                        kept.invalidate(&(file.clone(), number));
                    }
                    sender.send(block.map(Arc::new)).ok();
                }
                // Evicted blocks leave the disk only now.
                kept.run_pending_tasks();
            });
        });
    }
}

fn stored(bytes: Bytes, scratch: &Scratch) -> Block {
    let written =
        scratch.new_file().and_then(|mut file| Ok(file.write_all(&bytes).map(|()| file)?));
    written.map_or(Block::Memory(bytes), |file| Block::Disk(file.into_temp_path()))
}

async fn fetch(object: &Object, file: &FileVersion, range: Range<u64>) -> Result<Bytes> {
    let options = GetOptions {
        if_match: file.e_tag.clone(),
        range: Some(range.clone().into()),
        ..GetOptions::default()
    };
    let answer = match object.client.get_opts(&object.key, options).await.map_err(Error::from) {
        Err(error) if error.state() == SqlState::UNDEFINED_FILE && file.modified.is_some() => {
            return Err(changed());
        }
        answer => answer?,
    };
    if !file.is(&answer.meta) {
        return Err(changed());
    }
    let bytes = answer.bytes().await?;
    (bytes.len() as u64 == range.end - range.start)
        .then_some(bytes)
        .ok_or_else(|| error!(IO_ERROR, "S3 sent other bytes than were asked for"))
}
