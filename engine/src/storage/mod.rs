//! Tables over Parquet, CSV and JSON files.
//!
//! Each version of a file is surveyed once, for its columns and the places where it can be split.
//! For Parquet that is its footer. A text file is read whole, so that no later row can contradict
//! the types that the first rows suggest.
//!
//! | Module | Duty |
//! |---|---|
//! | `scan` | What a scan asks of any table in files |
//! | `managed` | The files of our own tables. The other modules are for external ones |
//! | `listing` | Which files a location has, and which tables a folder has |
//! | `table` | One table's files: their common columns, and their partitions |
//! | `parquet`, `conform` | Parquet, and Arrow's types as PostgreSQL's |
//! | `pages` | Parquet decoded for the tuned path |
//! | `csv`, `dialect`, `json`, `cells` | Text formats, and the types of their values |

mod cells;
mod conform;
mod csv;
mod dialect;
mod json;
mod listing;
pub mod managed;
mod pages;
mod parquet;
mod scan;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::ArrayRef;
use firesteel_catalog::{Column, Error, FileFormat, FileSource, Result, bail};
use listing::FileVersion;
pub use listing::{discover, file_sizes, locate};
pub use pages::{ChunkReader, RowGroup};
use parking_lot::Mutex;
pub use scan::{
    Batches, Cacheable, FilePartition, Request, Scannable, SomeSplits, Split, fingerprint,
};
pub use table::{FileTable, column_names};

use crate::postgres::settings::Settings;

/// Memory for the surveys of files.
const INDEX_BYTES: u64 = 64 << 20;

/// Batches of some of a file's own columns, each with its number of rows.
pub type RawBatches = Box<dyn Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + Send>;
/// The option that lets Parquet files have different columns.
const MERGE_SCHEMA: &str = "mergeschema";

/// `source`, with the options that settings give defaults for.
pub fn with_default_options(mut source: FileSource, settings: &Settings) -> FileSource {
    if source.format == FileFormat::Parquet && settings.spark.merges_schemas {
        source.options.entry(MERGE_SCHEMA.to_owned()).or_insert_with(|| "true".to_owned());
    }
    source
}

type Options = BTreeMap<String, String>;

/// A part of a file that can be read alone: a row group, or a run of lines.
#[derive(Clone, Copy, Debug, Default)]
struct Piece {
    offset: u64,
    bytes: u64,
    rows: u64,
}

/// Text files are cut into pieces of about this size.
const TEXT_PIECE_BYTES: u64 = 1 << 20;

/// Adds a row that lies from `start` to `end` to the last piece, or starts another.
fn add_row(pieces: &mut Vec<Piece>, start: u64, end: u64) {
    match pieces.last_mut().filter(|piece| piece.bytes < TEXT_PIECE_BYTES) {
        Some(piece) => (piece.bytes, piece.rows) = (end - piece.offset, piece.rows + 1),
        None => pieces.push(Piece { offset: start, bytes: end - start, rows: 1 }),
    }
}

struct Survey {
    columns: Vec<Column>,
    pieces: Vec<Piece>,
    /// What was guessed or skipped, for the user to check.
    notices: Vec<String>,
    layout: Layout,
}

enum Layout {
    Parquet(parquet::Footer),
    Csv(csv::Layout),
    Json(json::Layout),
}

/// The surveys of recently read files.
pub struct FileIndex {
    surveys: moka::sync::Cache<(FileVersion, FileFormat, Options), Arc<Survey>>,
    pub footers: managed::Footers,
    /// How often each location was named in REFRESH, which is part of its files' versions.
    refreshes: Mutex<BTreeMap<PathBuf, u64>>,
}

impl Default for FileIndex {
    fn default() -> Self {
        let weigh = |_: &_, survey: &Arc<Survey>| {
            let footer =
                if let Layout::Parquet(footer) = &survey.layout { footer.bytes() } else { 0 };
            (1024 + footer + size_of_val(&survey.pieces[..]) + 256 * survey.columns.len())
                .try_into()
                .unwrap_or(u32::MAX)
        };
        let surveys = moka::sync::Cache::builder().max_capacity(INDEX_BYTES).weigher(weigh).build();
        Self { surveys, footers: managed::Footers::default(), refreshes: Mutex::default() }
    }
}

impl FileIndex {
    /// The files that `source` has now. Without `declared` columns, the files decide them.
    pub fn open(&self, source: &FileSource, declared: Option<&[Column]>) -> Result<FileTable> {
        let known: &[&str] = match source.format {
            FileFormat::Csv => &dialect::OPTIONS,
            FileFormat::Parquet => &[MERGE_SCHEMA],
            _ => &[],
        };
        if let Some(option) = source.options.keys().find(|option| !known.contains(&option.as_str()))
        {
            return Err(Error::unsupported(format_args!(
                "the option \"{option}\" for this format"
            )));
        }
        let refreshes = self.refreshes.lock().clone();
        let surveyed = listing::list(source)?.into_iter().map(|mut file| {
            let covering =
                refreshes.iter().filter(|(location, _)| file.version.path.starts_with(location));
            file.version.refreshes = covering.map(|(_, count)| count).sum();
            Ok((self.survey(&file.version, source)?, file))
        });
        FileTable::new(source, surveyed.collect::<Result<_>>()?, declared)
    }

    /// Has the files at or under `location` read anew, whatever their sizes and times say.
    pub fn forget(&self, location: &Path) {
        self.refreshes
            .lock()
            .entry(location.to_owned())
            .and_modify(|count| *count += 1)
            .or_insert(1);
    }

    fn survey(&self, file: &FileVersion, source: &FileSource) -> Result<Arc<Survey>> {
        let survey = || match source.format {
            FileFormat::Parquet => parquet::survey(&file.path),
            FileFormat::Csv => csv::survey(&file.path, &source.options),
            FileFormat::Json => json::survey(&file.path),
        };
        let found = self
            .surveys
            .try_get_with((file.clone(), source.format, source.options.clone()), || {
                survey().map(Arc::new)
            });
        found.map_err(|error| in_file(Arc::unwrap_or_clone(error), &file.path))
    }
}

fn in_file(error: Error, path: &Path) -> Error {
    error.about(format_args!("file \"{}\"", path.display()))
}

pub fn format_named(name: &str) -> Result<FileFormat> {
    match name.to_ascii_lowercase().as_str() {
        "parquet" => Ok(FileFormat::Parquet),
        "csv" => Ok(FileFormat::Csv),
        "json" => Ok(FileFormat::Json),
        _ => bail!(
            FEATURE_NOT_SUPPORTED,
            "the file format {name} is not supported: the formats are parquet, csv and json"
        ),
    }
}

/// The format that a function such as `read_csv` reads.
pub fn format_read_by(function: &str) -> Option<FileFormat> {
    format_named(function.strip_prefix("read_")?).ok()
}
