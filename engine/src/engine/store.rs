//! The folders of databases. One appears or disappears by a single rename, so a crash leaves it
//! whole or absent.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use firesteel_catalog::store::Stores;
use firesteel_catalog::{CATALOG_FILE, Result, bail, erase, folder_name, sync_folder};
use percent_encoding::percent_decode_str;

/// Starts the name of a folder that is being built or deleted. No database's starts with a dot.
const LIMBO: &str = ".limbo-";
const COMMENT: &str = "COMMENT";
const NEXT_COMMENT: &str = "COMMENT.next";

pub struct Store {
    root: PathBuf,
    /// Keeps other engines out. The system lets go of it when the process ends, however it does.
    _lock: File,
}

/// Makes `path` and any missing parents, for their owner alone. What exists keeps its mode.
pub fn create_private_folder(path: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Capitals are escaped too, since some file systems ignore case.
fn escaped(name: &str) -> String {
    let (plain, mut escaped) = (folder_name(name), String::new());
    let mut chars = plain.chars();
    while let Some(c) = chars.next() {
        match c {
            '%' => escaped.extend([c].into_iter().chain(chars.by_ref().take(2))),
            'A'..='Z' => escaped.push_str(&format!("%{:02X}", c as u8)),
            _ => escaped.push(c),
        }
    }
    escaped
}

impl Store {
    /// Locks the data folder.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let data_dir = std::path::absolute(data_dir)?;
        let root = data_dir.join("databases");
        create_private_folder(&root)?;
        let lock = File::create(data_dir.join("LOCK"))?;
        match lock.try_lock() {
            Ok(()) => sync_folder(&data_dir)?,
            Err(TryLockError::Error(cause)) => return Err(cause.into()),
            Err(TryLockError::WouldBlock) => bail!(
                OBJECT_IN_USE,
                "another Firesteel is using {}: stop it, or choose another folder with --data-dir",
                data_dir.display()
            ),
        }
        Ok(Self { root, _lock: lock })
    }

    /// Clears away what a crash left half made or half deleted.
    pub fn recover(&self, stores: &Arc<Stores>) -> Result<()> {
        for name in self.folders()?.iter().filter(|name| name.starts_with(LIMBO)) {
            if let Some(left) = discard(self.root.join(name), stores) {
                tracing::warn!("{} has files left by a dropped database", left.display());
            }
        }
        Ok(())
    }

    fn folders(&self) -> Result<Vec<String>> {
        let entries = self.root.read_dir()?.collect::<Result<Vec<_>, _>>()?;
        let folders = entries.iter().filter(|entry| entry.path().is_dir());
        Ok(folders.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let name = |folder: &String| {
            let name = percent_decode_str(folder).decode_utf8_lossy().into_owned();
            let is_database = escaped(&name) == *folder;
            if !is_database && !folder.starts_with('.') {
                tracing::warn!("to serve \"{folder}\", rename its folder to {}", escaped(&name));
            }
            is_database.then_some(name)
        };
        Ok(self.folders()?.iter().filter_map(name).collect())
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.root.join(escaped(name))
    }

    /// A database is born with its catalog, so a folder without one must not pass for a new one.
    pub fn existing_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder(name);
        let catalog = folder.join(CATALOG_FILE);
        if !catalog.metadata().is_ok_and(|file| file.len() > 0) {
            bail!(UNDEFINED_FILE, "{} is missing or empty", catalog.display());
        }
        Ok(folder)
    }

    fn new_limbo(&self) -> PathBuf {
        self.root.join(format!("{LIMBO}{:016x}", rand::random::<u64>()))
    }

    /// `build` makes a database in the folder that it is given, and closes it.
    pub fn create(
        &self,
        name: &str,
        stores: &Arc<Stores>,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let (limbo, folder) = (self.new_limbo(), self.folder(name));
        if folder.exists() {
            bail!(DUPLICATE_DATABASE, "{} exists already", folder.display());
        }
        let built = build(&limbo).and_then(|()| sync_folder(&limbo));
        if let Err(error) = built.and_then(|()| Ok(fs::rename(&limbo, folder)?)) {
            discard(limbo, stores);
            return Err(error);
        }
        sync_folder(&self.root)
    }

    /// Gives the folder that is left, if any.
    pub fn remove(&self, name: &str, stores: &Arc<Stores>) -> Result<Option<PathBuf>> {
        let limbo = self.new_limbo();
        fs::rename(self.folder(name), &limbo)?;
        sync_folder(&self.root).map(|()| discard(limbo, stores))
    }

    pub fn comment(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder(name).join(COMMENT)).ok().filter(|text| !text.is_empty())
    }

    pub fn set_comment(&self, name: &str, comment: Option<&str>) -> Result<()> {
        let folder = self.folder(name);
        let mut next = File::create(folder.join(NEXT_COMMENT))?;
        next.write_all(comment.unwrap_or_default().as_bytes())?;
        next.sync_all()?;
        fs::rename(folder.join(NEXT_COMMENT), folder.join(COMMENT))?;
        sync_folder(&folder)
    }

    pub fn bytes(&self, name: &str) -> u64 {
        let entries = walkdir::WalkDir::new(self.folder(name)).into_iter().flatten();
        let files =
            entries.filter_map(|entry| entry.metadata().ok()).filter(walkdir::Metadata::is_file);
        files.map(|file| file.len()).sum()
    }
}

/// Deletes our files in `folder`. Gives it back if anything is left.
fn discard(folder: PathBuf, stores: &Arc<Stores>) -> Option<PathBuf> {
    for name in [COMMENT, NEXT_COMMENT] {
        fs::remove_file(folder.join(name)).ok();
    }
    if let Err(error) = erase(&folder, stores) {
        tracing::warn!(%error, "could not delete {}", folder.display());
    }
    folder.exists().then_some(folder)
}
