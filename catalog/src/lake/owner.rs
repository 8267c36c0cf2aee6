//! Tells a catalog from its copies. All name the same files on S3, and only one may delete any.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::CATALOG_FILE;
use crate::{Location, Result};

/// Holds what no copy of the catalog's file would share with it. An empty one is a new claim.
pub const OWNER_FILE: &str = "OWNER";

/// Whether the catalog in `folder` may delete files under `root`.
pub fn owns(folder: &Path, root: &Location) -> Result<bool> {
    if !root.is_remote() {
        return Ok(true);
    }
    let catalog = fs::metadata(folder.join(CATALOG_FILE))?;
    // Some file systems do not record when a file was made.
    let made = catalog.created().ok().and_then(|own| own.duration_since(UNIX_EPOCH).ok());
    let stamp = format!("{} {}\n", catalog.ino(), made.unwrap_or_default().as_nanos());
    let path = folder.join(OWNER_FILE);
    match fs::read(&path) {
        Ok(found) if found.is_empty() => Ok(fs::write(path, stamp).map(|()| true)?),
        Ok(found) => Ok(found == stamp.as_bytes()),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(cause.into()),
    }
}
