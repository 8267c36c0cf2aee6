//! A local copy of the text of a compressed or re-encoded file. It is decoded only once, and
//! scans can share its pieces among threads.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use firesteel_catalog::Result;
use firesteel_catalog::store::Stores;
use parking_lot::Mutex;
use tempfile::TempPath;

use super::decoding::Text;

/// For all copies together. A file that would pass this is decoded by each scan instead.
pub const MAX_SPOOLED_BYTES: u64 = 8 << 30;
static SPOOLED_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct Spool {
    pub path: TempPath,
    pub bytes: u64,
}

impl Drop for Spool {
    fn drop(&mut self) {
        SPOOLED_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

/// Empty once the copy has been given up.
pub type Spooling = Arc<Mutex<Option<Spool>>>;

struct Copying {
    text: Text,
    file: File,
    spool: Spooling,
}

/// `text`, which is copied as it is read.
pub fn spooled(text: Text, stores: &Stores, into: &Spooling) -> Text {
    let open = || -> Result<_> {
        let path = stores.scratch_file()?;
        Ok((File::create(&path)?, path))
    };
    let Ok((file, path)) = open() else { return text };
    *into.lock() = Some(Spool { path, bytes: 0 });
    Box::new(Copying { text, file, spool: into.clone() })
}

impl Read for Copying {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(into)?;
        self.spool.lock().take_if(|spool| {
            spool.bytes += length as u64;
            SPOOLED_BYTES.fetch_add(length as u64, Relaxed) > MAX_SPOOLED_BYTES
                || self.file.write_all(&into[..length]).is_err()
        });
        Ok(length)
    }
}
