//! The Parquet files that hold tables' rows, and the folder that they are in.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{ColumnId, Error, Result, RowId};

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
#[derive(Debug)]
pub struct FileHandle {
    pub path: PathBuf,
    /// Its path under its table's folder.
    pub(crate) name: String,
    is_kept: AtomicBool,
    in_use: Arc<InUse>,
}

type InUse = Mutex<HashMap<PathBuf, Weak<FileHandle>>>;

impl FileHandle {
    pub(crate) fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }

    /// Makes the written `file` durable. Gives its size, and that of its footer.
    pub fn finish(&self, mut file: &fs::File) -> Result<(u64, u64)> {
        // A Parquet file ends with its footer's length and four letters.
        let (mut length, tail) = ([0; 4], file.seek(SeekFrom::End(-8))?);
        file.read_exact(&mut length)?;
        file.sync_all()?;
        self.path.parent().map_or(Ok(()), sync_folder)?;
        Ok((tail + 8, u32::from_le_bytes(length).into()))
    }

    pub fn error(&self, cause: impl Into<Error>) -> Error {
        cause.into().about(format_args!("file \"{}\"", self.path.display()))
    }
}

impl Drop for FileHandle {
    fn drop(&mut self) {
        if !self.is_kept.load(Ordering::Relaxed) {
            // If this fails, VACUUM removes the file as an orphan.
            fs::remove_file(&self.path).ok();
        }
        let mut in_use = self.in_use.lock();
        if in_use.get(&self.path).is_some_and(|handle| handle.strong_count() == 0) {
            in_use.remove(&self.path);
        }
    }
}

/// The folder of one database's files.
pub struct DataFolder {
    pub(crate) root: PathBuf,
    /// Random, and fixed when the database is made.
    identity: String,
    in_use: Arc<InUse>,
}

impl DataFolder {
    pub(crate) fn new(root: PathBuf, identity: String) -> Self {
        Self { root, identity, in_use: Arc::default() }
    }

    /// Names a new file, in `subfolder` of a table's folder. `subfolder` is empty or ends in `/`.
    /// The folders exist on return, durably.
    pub fn new_file(&self, table: &str, subfolder: &str) -> Result<Arc<FileHandle>> {
        let stem = format!("{subfolder}part-{}", Uuid::new_v4().simple());
        let name = format!("{stem}-{}.parquet", self.seal(&format!("{table}/{stem}")));
        self.make_folder(&self.root.join(table).join(subfolder))?;
        Ok(self.handle(table, name, false))
    }

    fn make_folder(&self, folder: &Path) -> Result<()> {
        /// Nobody may use a folder between its creation and its parent's sync.
        static MAKING: Mutex<()> = Mutex::new(());
        let _making = MAKING.lock();
        let missing: Vec<&Path> = folder.ancestors().take_while(|path| !path.exists()).collect();
        missing.into_iter().rev().try_for_each(|path| {
            fs::create_dir(path)?;
            path.parent().map_or(Ok(()), sync_folder)
        })
    }

    pub(crate) fn handle(&self, table: &str, name: String, is_kept: bool) -> Arc<FileHandle> {
        let path = self.root.join(table).join(&name);
        let mut in_use = self.in_use.lock();
        if let Some(known) = in_use.get(&path).and_then(Weak::upgrade) {
            return known;
        }
        let handle = Arc::new(FileHandle {
            path: path.clone(),
            name,
            is_kept: is_kept.into(),
            in_use: self.in_use.clone(),
        });
        in_use.insert(path, Arc::downgrade(&handle));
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
    pub(crate) fn unused_files(&self, folder: &str) -> Vec<PathBuf> {
        let is_ours = |path: &Path| {
            let name = path.strip_prefix(&self.root).ok()?.to_str()?.strip_suffix(".parquet")?;
            name.rsplit_once('-').map(|(stem, seal)| self.seal(stem) == seal)
        };
        let entries = walkdir::WalkDir::new(self.root.join(folder)).into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        let paths = files.map(walkdir::DirEntry::into_path);
        paths
            .filter(|path| is_ours(path) == Some(true) && !self.in_use.lock().contains_key(path))
            .collect()
    }
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> Result<()> {
    Ok(fs::File::open(folder)?.sync_all()?)
}

/// Users' text as one part of a path, escaped as Hive does. Different texts give different names.
pub fn folder_name(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let mut name = utf8_percent_encode(text, ESCAPED).to_string();
    if name.starts_with('.') {
        name.replace_range(..1, "%2E");
    }
    if name.len() > MAX_NAME_BYTES {
        name.truncate(MAX_NAME_BYTES - 33);
        name = format!("{name}~{}", hex::encode(&Sha256::digest(text)[..16]));
    }
    name
}
