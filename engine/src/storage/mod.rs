//! Tables over Parquet, CSV and JSON files.
//!
//! Each version of a file is surveyed once, for its columns and the places where it can be split.
//! For Parquet that is its footer. A text file is read whole, so that no later row can contradict
//! the types that the first rows suggest.
//!
//! | Module | Duty |
//! |---|---|
//! | `scan` | What a scan asks of any table in files |
//! | `output` | Rows to files |
//! | `managed` | The files of our own tables. The other modules are for external ones |
//! | `listing`, `folders`, `discover` | A location's files, the folders that a filter leaves, and its tables |
//! | `index`, `parallel` | The surveys, and the threads that make them |
//! | `columns`, `table`, `split` | What a table's files have in common, its partitions, and their rows |
//! | `load`, `triage` | The files of a COPY INTO, and their bad rows |
//! | `parquet`, `conform` | Parquet, and Arrow's types as PostgreSQL's |
//! | `pages` | Parquet decoded for the tuned path |
//! | `text` | CSV and JSON |

mod columns;
mod conform;
mod discover;
mod folders;
mod index;
mod listing;
mod load;
pub mod managed;
pub mod output;
mod pages;
mod parallel;
mod parquet;
mod scan;
mod split;
mod table;
mod text;
mod triage;
mod writers;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use columns::column_names;
pub use discover::Discovered;
use firesteel_catalog::{Column, Error, FileFormat, FileSource, Result, bail};
pub use folders::Unlisted;
pub use index::FileIndex;
pub use listing::{INCOMPLETE, SUCCESS, check_markers, describe_name};
pub use load::Load;
pub use pages::{ChunkReader, RowGroup};
pub use parallel::share_out;
pub use scan::{
    Batches, Cacheable, Deferred, FilePartition, Request, Scannable, SomeSplits, Split, Wanted,
    fingerprint, read_ahead,
};
pub use table::{FileTable, identity_of};
pub use triage::{BadRow, Triage, find_bad_rows, is_bad_data};

use crate::postgres::input::parse_bool;
use crate::postgres::settings::Settings;

/// The option that lets files have different columns.
const MERGE_SCHEMA: &str = "mergeschema";
/// Those about a table, and not about each of its files.
const TABLE_OPTIONS: &str = "mergeschema types filename hive_partitioning";

type Options = BTreeMap<String, String>;

/// `source`, with the options that settings give defaults for.
pub fn with_default_options(mut source: FileSource, settings: &Settings) -> FileSource {
    if source.format == FileFormat::Parquet && settings.spark.merges_schemas {
        source.options.entry(MERGE_SCHEMA.to_owned()).or_insert_with(|| "true".to_owned());
    }
    source
}

fn is_option_of(format: FileFormat, option: &str) -> bool {
    let own = match format {
        FileFormat::Csv => text::csv::OPTIONS,
        FileFormat::Json => text::json::OPTIONS,
        FileFormat::Parquet => "",
    };
    own.split_whitespace().chain(TABLE_OPTIONS.split(' ')).any(|known| known == option)
}

fn check_options(source: &FileSource) -> Result<()> {
    match source.options.keys().find(|option| !is_option_of(source.format, option)) {
        Some(option) => {
            Err(Error::unsupported(format_args!("the option \"{option}\" for this format")))
        }
        None => Ok(()),
    }
}

fn flag(source: &FileSource, option: &str, default: bool) -> Result<bool> {
    source.options.get(option).map_or(Ok(default), |value| parse_bool(value))
}

/// A part of a file that can be read alone: a row group, or a run of lines.
#[derive(Clone, Copy, Debug, Default)]
struct Piece {
    /// In the file's text, which may be compressed.
    offset: u64,
    bytes: u64,
    rows: u64,
    /// The line on which it starts, or in Parquet the row. Both count from 1.
    line: u64,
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
    Text(Arc<text::Layout>),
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
