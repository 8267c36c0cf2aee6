//! What a server keeps on disk.

use std::fs;
use std::path::{Path, PathBuf};

use tokio_postgres::Client;
use walkdir::WalkDir;

use crate::server::{PASSWORD, Server, value};

/// Under a server's folder.
pub const DATABASE: &str = "data dir/databases/firesteel";
pub const CATALOG: &str = "data dir/databases/firesteel/catalog.sqlite";
pub const DATA: &str = "data dir/databases/firesteel/data";

/// The paths of the files under `folder`, relative to it, in order.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(|entry| entry.path().strip_prefix(folder).unwrap().to_owned()).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for name in files_under(from) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
}

/// A new server, whose database is a copy of the one in `database`.
pub fn start_on_copy(database: &Path) -> Server {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(database, &folder.path().join(DATABASE));
    Server::start_in(folder, &[], Some(PASSWORD))
}

pub async fn newest_version(client: &Client) -> String {
    value(client, "SELECT max(version) FROM system.snapshots").await
}

/// The number of data files that `table` has now.
pub async fn file_count(client: &Client, table: &str) -> usize {
    let sql = format!("SELECT count(*) FROM system.files WHERE table_name = '{table}'");
    value(client, &sql).await.parse().unwrap()
}
