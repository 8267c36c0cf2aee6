//! Deletes a database.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::owner::{OWNER_FILE, owns};
use super::{CATALOG_FILE, DATA_FOLDER, Sql, connect, data_root};
use crate::store::Stores;
use crate::{DataFolder, Result};

/// Deletes what we wrote in the folder of a closed database, and every folder that is then empty.
///
/// The catalog goes last, since it tells our files from others. A crash can thus be made good by
/// calling this again.
pub fn erase(folder: &Path, stores: &Arc<Stores>) -> Result<()> {
    let catalog = folder.join(CATALOG_FILE);
    if catalog.exists() {
        let sql = connect(&catalog)?;
        if sql.has_table("firesteel_database")?
            && let Some(identity) = sql.one("SELECT identity FROM firesteel_database", [])?
        {
            let data = DataFolder::new(
                data_root(&sql, &folder.join(DATA_FOLDER))?,
                identity,
                stores.clone(),
            );
            if owns(folder, &data.root)? {
                data.delete(&data.unused_files("")?)?;
            }
        }
    }
    let catalogs = ["-journal", "-wal", "-shm", ""].map(|suffix| format!("{CATALOG_FILE}{suffix}"));
    for name in std::iter::once(OWNER_FILE.to_owned()).chain(catalogs) {
        match fs::remove_file(folder.join(name)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause.into()),
            _ => {}
        }
    }
    for entry in walkdir::WalkDir::new(folder).contents_first(true).into_iter().flatten() {
        // This fails for a file, and for a folder that still holds one.
        fs::remove_dir(entry.path()).ok();
    }
    Ok(())
}
