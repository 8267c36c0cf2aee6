//! Files on the server's disk or on S3, behind one blocking interface.
//!
//! | Module | Duty |
//! |---|---|
//! | `location` | Where a file is |
//! | `list`, `read`, `write` | Finding files, reading ranges of them, and making them appear whole |
//! | `blocks` | The remote bytes that are kept on the local disk |
//! | `s3`, `network` | S3's clients and errors, and the threads that wait for sockets |

mod blocks;
mod list;
mod location;
pub mod network;
mod read;
mod s3;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use blocks::Blocks;
use list::Listings;
pub use list::{FileVersion, Listing, is_hidden};
pub use location::Location;
pub use read::Reader;
use s3::Buckets;
use tempfile::TempPath;
pub use write::Staged;

use crate::Result;

/// Starts the name of each file in the scratch folder.
const SCRATCH_PREFIX: &str = "scratch-";

pub struct Stores {
    buckets: Buckets,
    listings: Listings,
    blocks: Blocks,
    scratch: Scratch,
}

/// Where bytes wait that were read from S3, were decompressed, or are yet to be uploaded.
#[derive(Clone)]
struct Scratch(Arc<Path>);

impl Scratch {
    fn new_file(&self) -> Result<tempfile::NamedTempFile> {
        std::fs::create_dir_all(&self.0)?;
        Ok(tempfile::NamedTempFile::with_prefix_in(SCRATCH_PREFIX, &self.0)?)
    }
}

impl Stores {
    /// No other process may be using `scratch`, in which up to `cache_bytes` of reads are kept.
    pub fn new(scratch: PathBuf, cache_bytes: u64) -> Arc<Self> {
        for entry in scratch.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX) {
                std::fs::remove_file(entry.path()).ok();
            }
        }
        let scratch = Scratch(scratch.into());
        Arc::new(Self {
            buckets: Buckets::default(),
            listings: Listings::default(),
            blocks: Blocks::new(scratch.clone(), cache_bytes),
            scratch,
        })
    }

    pub fn scratch_file(&self) -> Result<TempPath> {
        Ok(self.scratch.new_file()?.into_temp_path())
    }
}
