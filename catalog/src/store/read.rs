//! Ranges of one file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};

use super::blocks::{BLOCK_BYTES, Promised};
use super::s3::Object;
use super::{FileVersion, Location, Stores};
use crate::{Error, Result, bail};

/// How far a remote file is fetched ahead of whoever reads it in order.
const READ_AHEAD_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Reader {
    source: Arc<Source>,
    bytes: u64,
    failure: Arc<OnceLock<Error>>,
}

enum Source {
    Disk(File),
    Remote(Remote),
}

struct Remote {
    stores: Arc<Stores>,
    object: Object,
    file: Arc<FileVersion>,
    /// Eviction cannot take these before they are read.
    held: Mutex<BTreeMap<u64, Promised>>,
}

fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES)
}

impl Remote {
    fn hold(&self, blocks: impl Iterator<Item = u64>) {
        let mut held = self.held.lock();
        let missing = blocks.filter(|own| !held.contains_key(own)).sorted().dedup().collect_vec();
        if !missing.is_empty() {
            let promised = self.stores.blocks.ask(&self.object, &self.file, &missing);
            held.extend(missing.into_iter().zip(promised));
        }
    }

    fn read(&self, mut offset: u64, mut into: &mut [u8]) -> Result<()> {
        self.hold(blocks_of(&(offset..offset + into.len() as u64)));
        while !into.is_empty() {
            let (number, start) = (offset / BLOCK_BYTES, offset % BLOCK_BYTES);
            let (part, rest) = into.split_at_mut(into.len().min((BLOCK_BYTES - start) as usize));
            let promised = self.held.lock().get(&number).cloned();
            let ask = || self.stores.blocks.ask(&self.object, &self.file, &[number]).remove(0);
            // The listing may be out of date.
            let forget = |_: &_| self.stores.forget_listings(&self.file.location);
            promised.unwrap_or_else(ask).wait().inspect_err(forget)?.read(start, part)?;
            (offset, into) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }
}

impl Stores {
    pub fn open(self: &Arc<Self>, file: &FileVersion) -> Result<Reader> {
        let source = match &file.location {
            Location::Disk(path) => Source::Disk(File::open(path)?),
            Location::S3 { bucket, key } => Source::Remote(Remote {
                stores: self.clone(),
                object: self.buckets.object(bucket, key)?,
                file: Arc::new(file.clone()),
                held: Mutex::default(),
            }),
        };
        Ok(Reader { source: Arc::new(source), bytes: file.bytes, failure: Arc::default() })
    }
}

impl Reader {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Starts to fetch `ranges`, all at once, if the file is remote.
    pub fn expect(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        if let Source::Remote(remote) = &*self.source {
            let inside = ranges.into_iter().map(|own| own.start..own.end.min(self.bytes));
            remote.hold(inside.filter(|own| !own.is_empty()).flat_map(|own| blocks_of(&own)));
        }
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        if offset.saturating_add(length as u64) > self.bytes {
            bail!(DATA_CORRUPTED, "it ends before byte {}", offset.saturating_add(length as u64));
        }
        let mut bytes = vec![0; length];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    fn fill(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let outcome = match &*self.source {
            Source::Disk(file) => file.read_exact_at(into, offset).map_err(Error::from),
            Source::Remote(remote) => remote.read(offset, into),
        };
        outcome.inspect_err(|error| _ = self.failure.set(error.clone()))
    }

    /// The first error of the disk or the network, which a decoder may have put in its own words.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    /// The whole file, for a reader who goes from its start to its end.
    pub fn stream(self) -> impl Read + Send {
        Stream { reader: self, offset: 0, reads_ahead: true }
    }
}

pub struct Stream {
    reader: Reader,
    offset: u64,
    reads_ahead: bool,
}

impl Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self { reader, offset, reads_ahead } = self;
        let length = into.len().min(reader.bytes.saturating_sub(*offset) as usize);
        if let (Source::Remote(remote), true) = (&*reader.source, reads_ahead) {
            remote.held.lock().retain(|&number, _| number >= *offset / BLOCK_BYTES);
            // The end moves in large steps, so that requests are large too.
            let end = (*offset + READ_AHEAD_BYTES).next_multiple_of(READ_AHEAD_BYTES / 4);
            reader.expect(Some(*offset..end));
        }
        reader.fill(*offset, &mut into[..length]).map_err(io::Error::other)?;
        *offset += length as u64;
        Ok(length)
    }
}

impl Length for Reader {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for Reader {
    type T = BufReader<Stream>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        /// Enough for a page's header.
        const BUFFER_BYTES: usize = 1024;
        let stream = Stream { reader: self.clone(), offset, reads_ahead: false };
        Ok(BufReader::with_capacity(BUFFER_BYTES, stream))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read(offset, length).map_err(io::Error::other)?.into())
    }
}
