//! Finds test files.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

/// The files that a file's name, a folder or a glob stands for. In a folder, those are the ones
/// that end in `.slt` or `.test`.
pub fn find_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let roots = match PathBuf::from(pattern) {
        path if path.exists() => vec![path],
        _ => glob::glob(pattern)?.collect::<Result<_, _>>()?,
    };
    let mut files = Vec::new();
    for entry in roots.iter().flat_map(|root| WalkDir::new(root).sort_by_file_name()) {
        let entry = entry?;
        let is_test = entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "slt" || extension == "test");
        if entry.path().is_file() && (is_test || entry.depth() == 0) {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "no test file matches {pattern}");
    Ok(files)
}
