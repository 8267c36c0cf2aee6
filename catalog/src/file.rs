//! The Parquet files that hold tables' rows, and the folder that they are in.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, fs};

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use uuid::Uuid;

use crate::store::{FileVersion, Reader, Stores};
use crate::{ColumnId, Error, Location, Result, RowId};

/// Under the 255 bytes that file systems allow, with room for a digest.
const MAX_NAME_BYTES: usize = 200;
const SEAL_BYTES: usize = 4;

#[derive(Debug)]
pub struct DataFile {
    /// Its rows have this ID and the following ones. The file is known by it too.
    pub first_row: RowId,
    pub rows: u32,
    pub bytes: u64,
    pub footer_bytes: u64,
    pub handle: Arc<FileHandle>,
    /// The value of each partition column, spelled as the catalog stores values.
    pub partition: Vec<Option<String>>,
    pub bucket: Option<u32>,
    pub bounds: BTreeMap<ColumnId, Bounds>,
}

/// What a file's values in one column lie between.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub nulls: u64,
    /// Two values: the least and the greatest. Either is NULL if it is not known.
    pub range: ArrayRef,
}

/// Keeps a file from being vacuumed. A file that no commit took in is deleted with its last handle.
pub struct FileHandle {
    pub location: Location,
    /// Its path under its table's folder.
    pub(crate) name: String,
    /// Where a remote file is written, until it is uploaded.
    spool: Mutex<Option<TempPath>>,
    is_kept: AtomicBool,
    in_use: Arc<InUse>,
    stores: Arc<Stores>,
}

type InUse = Mutex<HashMap<Location, Weak<FileHandle>>>;

impl FileHandle {
    pub(crate) fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }

    /// The local path at which a new file is to be written.
    pub fn draft(&self) -> PathBuf {
        self.spool.lock().as_deref().or(self.location.as_path()).map(Into::into).unwrap_or_default()
    }

    /// Makes the written `file` durable. Gives its size, and that of its footer.
    pub fn finish(&self, mut file: &fs::File) -> Result<(u64, u64)> {
        // A Parquet file ends with its footer's length and four letters.
        let (mut length, tail) = ([0; 4], file.seek(SeekFrom::End(-8))?);
        file.read_exact(&mut length)?;
        let spool = self.spool.lock().take();
        match spool {
            Some(spool) => self.stores.upload(&spool, &self.location)?,
            None => {
                file.sync_all()?;
                self.draft().parent().map_or(Ok(()), sync_folder)?;
            }
        }
        Ok((tail + 8, u32::from_le_bytes(length).into()))
    }

    /// The catalog knows its size, which spares a request.
    pub fn open(&self, bytes: u64) -> Result<Reader> {
        self.stores.open(&FileVersion::unchanging(self.location.clone(), bytes))
    }

    pub fn error(&self, cause: impl Into<Error>) -> Error {
        self.location.error(cause)
    }
}

impl fmt::Debug for FileHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl Drop for FileHandle {
    fn drop(&mut self) {
        if !self.is_kept.load(Ordering::Relaxed) && self.spool.get_mut().is_none() {
            // If this fails, VACUUM removes the file as an orphan.
            self.stores.discard(&self.location);
        }
        let mut in_use = self.in_use.lock();
        if in_use.get(&self.location).is_some_and(|handle| handle.strong_count() == 0) {
            in_use.remove(&self.location);
        }
    }
}

/// The folder of one database's files.
pub struct DataFolder {
    pub root: Location,
    /// Random, and fixed when the database is made.
    identity: String,
    in_use: Arc<InUse>,
    stores: Arc<Stores>,
}

impl DataFolder {
    pub(crate) fn new(root: Location, identity: String, stores: Arc<Stores>) -> Self {
        Self { root, identity, in_use: Arc::default(), stores }
    }

    /// Names a new file, in `subfolder` of a table's folder. `subfolder` is empty or ends in `/`.
    /// The folders exist on return, durably.
    pub fn new_file(&self, table: &str, subfolder: &str) -> Result<Arc<FileHandle>> {
        let stem = format!("{subfolder}part-{}", Uuid::new_v4().simple());
        let name = format!("{stem}-{}.parquet", self.seal(&format!("{table}/{stem}")));
        let spool = match self.root.join(table).join(subfolder).as_path() {
            Some(folder) => make_folder(folder).map(|()| None)?,
            None => Some(self.stores.scratch_file()?),
        };
        let handle = self.handle(table, name, false);
        *handle.spool.lock() = spool;
        Ok(handle)
    }

    pub(crate) fn handle(&self, table: &str, name: String, is_kept: bool) -> Arc<FileHandle> {
        let location = self.root.join(table).join(&name);
        let mut in_use = self.in_use.lock();
        if let Some(known) = in_use.get(&location).and_then(Weak::upgrade) {
            return known;
        }
        let handle = Arc::new(FileHandle {
            location: location.clone(),
            name,
            spool: Mutex::default(),
            is_kept: is_kept.into(),
            in_use: self.in_use.clone(),
            stores: self.stores.clone(),
        });
        in_use.insert(location, Arc::downgrade(&handle));
        handle
    }

    /// A file's name ends with a digest of the database and of the rest of its path. A file from
    /// anywhere else, or a copy of ours under another name, is thus never taken for an orphan.
    fn seal(&self, stem: &str) -> String {
        hex::encode(
            &Sha256::new_with_prefix(&self.identity).chain_update(stem).finalize()[..SEAL_BYTES],
        )
    }

    /// The files under `folder` that we wrote, and that no snapshot in memory has.
    pub(crate) fn unused_files(&self, folder: &str) -> Result<Vec<FileVersion>> {
        let is_ours = |location: &Location| {
            let name = location.relative_to(&self.root)?;
            let (stem, seal) = name.strip_suffix(".parquet")?.rsplit_once('-')?;
            Some(self.seal(stem) == seal)
        };
        let mut files = match self.root.join(folder) {
            Location::Disk(path) => {
                let entries = walkdir::WalkDir::new(path).into_iter().flatten();
                let version = |entry: walkdir::DirEntry| {
                    let bytes = entry.metadata().ok().filter(walkdir::Metadata::is_file)?.len();
                    Some(FileVersion::unchanging(Location::Disk(entry.into_path()), bytes))
                };
                entries.filter_map(version).collect()
            }
            remote => self.stores.list(&remote, true, Duration::ZERO)?.files.clone(),
        };
        files.retain(|FileVersion { location, .. }| {
            is_ours(location) == Some(true) && !self.in_use.lock().contains_key(location)
        });
        Ok(files)
    }

    pub(crate) fn delete(&self, files: &[FileVersion]) -> Result<()> {
        self.stores.delete(&files.iter().map(|own| own.location.clone()).collect::<Vec<_>>())
    }
}

/// Makes a folder and any missing parents, durably.
pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    /// Nobody may use a folder between its creation and its parent's sync.
    static MAKING: Mutex<()> = Mutex::new(());
    let _making = MAKING.lock();
    let missing: Vec<&Path> = folder.ancestors().take_while(|path| !path.exists()).collect();
    missing.into_iter().rev().try_for_each(|path| {
        fs::create_dir(path)?;
        path.parent().map_or(Ok(()), sync_folder)
    })
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> Result<()> {
    Ok(fs::File::open(folder)?.sync_all()?)
}

/// Users' text as one part of a path, escaped as Hive does. Different texts give different names.
pub fn folder_name(text: &str) -> String {
    escaped_name(text, |_| true)
}

/// The same for a partition's folder. It escapes only ASCII, since Spark takes each escape for a
/// whole character.
pub fn partition_name(text: &str) -> String {
    escaped_name(text, |own| own.is_ascii())
}

fn escaped_name(text: &str, may_escape: impl Fn(char) -> bool) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let mut name = String::new();
    for own in text.chars() {
        match may_escape(own) {
            true => name.extend(utf8_percent_encode(own.encode_utf8(&mut [0; 4]), ESCAPED)),
            false => name.push(own),
        }
    }
    if name.starts_with('.') {
        name.replace_range(..1, "%2E");
    }
    if name.len() > MAX_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES - 33));
        name = format!("{name}~{}", hex::encode(&Sha256::digest(text)[..16]));
    }
    name
}
