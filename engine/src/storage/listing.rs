//! Finds files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use firesteel_catalog::{Error, FileFormat, FileSource, Result, error};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use walkdir::WalkDir;

use super::in_file;

/// How Hive and Spark name the folder of a NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// A file's contents are taken to be the same while all of this is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub path: PathBuf,
    bytes: u64,
    modified: Option<SystemTime>,
    /// A program can set a file's time back, but not these.
    inode_and_change: (u64, i64, i64),
    pub refreshes: u64,
}

#[cfg(unix)]
fn inode_and_change(metadata: &std::fs::Metadata) -> (u64, i64, i64) {
    use std::os::unix::fs::MetadataExt;
    (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

#[cfg(not(unix))]
fn inode_and_change(_: &std::fs::Metadata) -> (u64, i64, i64) {
    Default::default()
}

pub struct ListedFile {
    pub version: FileVersion,
    /// The `name=value` folders between the table's location and the file.
    pub folder_values: Vec<(String, Option<String>)>,
}

/// The absolute path for a location as a user wrote it.
pub fn locate(location: &str) -> Result<PathBuf> {
    let local = location.strip_prefix("file://").unwrap_or(location);
    if let Some((scheme, _)) = local.split_once("://") {
        return Err(Error::unsupported(format_args!("reading from {scheme}://")));
    }
    std::path::absolute(local).map_err(|cause| in_file(Error::from(cause), Path::new(local)))
}

/// The path and size of each file that `source` has now.
pub fn file_sizes(source: &FileSource) -> Result<Vec<(PathBuf, u64)>> {
    Ok(list(source)?.into_iter().map(|file| (file.version.path, file.version.bytes)).collect())
}

/// The format that a file's name says it has.
fn format_of(path: &Path) -> Result<Option<FileFormat>> {
    Ok(match path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
        "parquet" | "parq" | "pq" => Some(FileFormat::Parquet),
        "csv" | "tsv" => Some(FileFormat::Csv),
        "json" | "jsonl" | "ndjson" => Some(FileFormat::Json),
        packing @ ("gz" | "zst" | "bz2" | "xz")
            if format_of(&path.with_extension(""))?.is_some() =>
        {
            return Err(in_file(
                Error::unsupported(format_args!("the .{packing} compression of a whole file")),
                path,
            ));
        }
        _ => None,
    })
}

/// Names such as `_SUCCESS`, `_temporary` and `.part.crc` are a writer's, and not data.
fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// Every file at or under `location` that is not hidden.
fn files_under(location: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let entries = WalkDir::new(location).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
        let entry = entry.map_err(|cause| {
            let path = cause.path().unwrap_or(location).to_owned();
            in_file(
                cause
                    .into_io_error()
                    .map_or_else(|| error!(IO_ERROR, "its links form a loop"), Error::from),
                &path,
            )
        })?;
        // Such a folder also holds files of old versions, so reading them all would be wrong.
        let logs = [
            ("_delta_log", "Delta"),
            ("metadata/version-hint.text", "Iceberg"),
            (".hoodie", "Hudi"),
        ];
        let logged = logs
            .iter()
            .find(|(log, _)| entry.file_type().is_dir() && entry.path().join(log).exists());
        let is_iceberg =
            entry.file_name().to_string_lossy().ends_with(".metadata.json") && entry.depth() > 0;
        if let Some(kind) = logged.map(|(_, kind)| *kind).or(is_iceberg.then_some("Iceberg")) {
            return Err(Error::unsupported(format_args!(
                "the {kind} table \"{}\"",
                location.display()
            )));
        }
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

pub fn list(source: &FileSource) -> Result<Vec<ListedFile>> {
    let (location, pattern) = (&source.location, source.location.to_string_lossy());
    let roots: Vec<PathBuf> = match pattern.contains(['*', '?', '[']) && !location.exists() {
        true => glob::glob(&pattern)
            .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "\"{pattern}\": {cause}"))?
            .flatten()
            .filter(|path| !is_hidden(path))
            .collect(),
        false => vec![location.clone()],
    };
    let fixed_depth = location
        .iter()
        .take_while(|part| location.exists() || !part.to_string_lossy().contains(['*', '?', '[']))
        .count();
    let mut listed = Vec::new();
    for root in &roots {
        for path in files_under(root)? {
            // A file that was asked for by name is read whatever its name says.
            if format_of(&path)? == Some(source.format)
                || path == *root
                || path.extension().is_none() && is_part(&path)
            {
                let metadata =
                    path.metadata().map_err(|cause| in_file(Error::from(cause), &path))?;
                let folder_values = path
                    .parent()
                    .into_iter()
                    .flatten()
                    .skip(fixed_depth)
                    .filter_map(|folder| folder_value(folder.to_str()?))
                    .collect();
                listed.push(ListedFile {
                    version: FileVersion {
                        bytes: metadata.len(),
                        modified: metadata.modified().ok(),
                        inode_and_change: inode_and_change(&metadata),
                        refreshes: 0,
                        path,
                    },
                    folder_values,
                });
            }
        }
    }
    Ok(listed)
}

/// Hive and Hadoop name their output `000000_0` or `part-00000`, with no extension.
fn is_part(path: &Path) -> bool {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .trim_start_matches("part-")
        .contains(|c: char| c.is_ascii_digit())
}

fn folder_value(folder: &str) -> Option<(String, Option<String>)> {
    let (name, value) = folder.split_once('=')?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(name), (value != NULL_FOLDER).then(|| decode(value))))
}

/// The tables that `path` stands for: a file is one, and in a folder each data file and each
/// sub-folder is. Gives each one's name, and its source or why it has none.
pub fn discover(path: &Path) -> Result<Vec<(String, Result<FileSource>)>> {
    let path = locate(&path.to_string_lossy())?;
    let failed = |cause| in_file(Error::from(cause), &path);
    let mut entries = match path.metadata().map_err(failed)?.is_dir() {
        true => path
            .read_dir()
            .map_err(failed)?
            .map_ok(|entry| entry.path())
            .filter_ok(|entry| !is_hidden(entry))
            .try_collect()
            .map_err(failed)?,
        false => vec![path.clone()],
    };
    // The partitions of one table are not tables themselves.
    let is_partition = |entry: &PathBuf| {
        entry.is_dir() && entry.file_name().unwrap_or_default().to_string_lossy().contains('=')
    };
    if entries.iter().any(is_partition)
        || ["_SUCCESS", "_delta_log"].iter().any(|marker| path.join(marker).exists())
    {
        entries = vec![path.clone()];
    }
    let mut tables = Vec::new();
    for location in entries.into_iter().sorted() {
        let name = if location.is_dir() { location.file_name() } else { location.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let formats = files_under(&location).and_then(|files| {
            files.iter().map(|file| format_of(file)).flatten_ok().try_collect::<_, Vec<_>, _>()
        });
        let source =
            match formats.map(|formats| formats.into_iter().unique().collect_vec()).as_deref() {
                Ok([]) if location == path => Err(error!(
                    WRONG_OBJECT_TYPE,
                    "\"{}\" is not named as a Parquet, CSV or JSON file",
                    path.display()
                )),
                Ok([]) => continue,
                Ok(&[format]) => Ok(FileSource {
                    location,
                    format,
                    options: Default::default(),
                    has_declared_columns: false,
                    is_for_this_run: true,
                }),
                Ok(_) => Err(error!(
                    WRONG_OBJECT_TYPE,
                    "folder \"{}\" has files of several formats",
                    location.display()
                )),
                Err(error) => Err(error.clone()),
            };
        tables.push((name, source));
    }
    Ok(tables)
}
