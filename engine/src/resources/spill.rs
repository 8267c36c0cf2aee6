//! Temporary files for what does not fit in memory, under one cap for our operators and
//! DataFusion's. A file is open only while it is being read or written, since there may be many.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use datafusion::common::human_readable_size;
use datafusion::execution::{SpillWriter, TempFileFactory};
use firesteel_catalog::{Result, error};
use futures::StreamExt;
use futures::stream::BoxStream;
use tempfile::TempPath;

use crate::error::{DataFusionResult, IntoDataFusion};

pub const FILE_PREFIX: &str = "spill-";
/// How much DataFusion's readers and writers move at a time.
const BUFFER_BYTES: usize = 1 << 17;

pub struct SpillSpace {
    folder: PathBuf,
    pub limit: u64,
    used: AtomicU64,
}

impl SpillSpace {
    pub(super) fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit, used: 0.into() }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn create(self: &Arc<Self>) -> Result<Arc<SpillFile>> {
        std::fs::create_dir_all(&self.folder)?;
        let file = tempfile::Builder::new().prefix(FILE_PREFIX).tempfile_in(&self.folder)?;
        Ok(Arc::new(SpillFile {
            path: file.into_temp_path(),
            space: self.clone(),
            bytes: 0.into(),
        }))
    }

    pub(super) fn factory(self: &Arc<Self>) -> Arc<dyn TempFileFactory> {
        Arc::new(Factory(self.clone()))
    }

    fn take(&self, bytes: u64) -> Result<()> {
        let grown = |used: u64| Some(used + bytes).filter(|&used| used <= self.limit);
        self.used.try_update(Relaxed, Relaxed, grown).map(drop).map_err(|_| {
            let limit = human_readable_size(self.limit as usize);
            error!(OUT_OF_MEMORY, "out of memory, and the {limit} of spill space are full")
                .with_hint("Start the server with a higher --memory-limit or --spill-limit.")
        })
    }
}

/// It is deleted when it is dropped.
pub struct SpillFile {
    path: TempPath,
    space: Arc<SpillSpace>,
    bytes: AtomicU64,
}

impl SpillFile {
    /// Gives where `data` starts. Threads may append at the same time.
    pub fn append(&self, data: &[u8]) -> Result<u64> {
        self.space.take(data.len() as u64)?;
        let offset = self.bytes.fetch_add(data.len() as u64, Relaxed);
        File::options().write(true).open(&self.path)?.write_all_at(data, offset)?;
        Ok(offset)
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut data = vec![0; length];
        File::open(&self.path)?.read_exact_at(&mut data, offset)?;
        Ok(data)
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.space.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

struct Factory(Arc<SpillSpace>);

impl TempFileFactory for Factory {
    fn create_temp_file(
        &self,
        _: &str,
    ) -> DataFusionResult<Arc<dyn datafusion::execution::SpillFile>> {
        Ok(Arc::new(Lent(self.0.create().into_datafusion()?)))
    }
}

/// A file as DataFusion's operators use it: written in order, and then read in order.
struct Lent(Arc<SpillFile>);

impl datafusion::execution::SpillFile for Lent {
    fn path(&self) -> Option<&Path> {
        Some(&self.0.path)
    }

    fn size(&self) -> Option<u64> {
        Some(self.0.bytes.load(Relaxed))
    }

    fn read_stream(&self) -> DataFusionResult<BoxStream<'static, DataFusionResult<Bytes>>> {
        let parts = futures::stream::try_unfold((self.0.clone(), 0), async |(file, offset)| {
            let length = (file.bytes.load(Relaxed) - offset).min(BUFFER_BYTES as u64);
            let part = file.read(offset, length as usize).into_datafusion()?;
            Ok((length > 0).then(|| (part.into(), (file, offset + length))))
        });
        Ok(parts.boxed())
    }

    fn open_writer(&self) -> DataFusionResult<Box<dyn SpillWriter>> {
        Ok(Box::new(Buffered(io::BufWriter::with_capacity(BUFFER_BYTES, Self(self.0.clone())))))
    }
}

impl Write for Lent {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.append(data).map(|_| data.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Buffered(io::BufWriter<Lent>);

impl Write for Buffered {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Buffered {
    fn finish(&mut self) -> DataFusionResult<()> {
        Ok(self.flush()?)
    }
}
