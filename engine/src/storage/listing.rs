//! Finds the data files at a location: a file, a folder, or a pattern with wildcards.

use std::time::Duration;

use firesteel_catalog::store::{FileVersion, Listing, Stores, is_hidden};
use firesteel_catalog::{Error, FileFormat, FileSource, Location, Result, error};
use glob::{MatchOptions, Pattern};
use itertools::Itertools;

use super::folders::{FolderFilter, FolderValues, Verdict, folder_values};

/// Ends an export, as it does Spark's.
pub const SUCCESS: &str = "_SUCCESS";
/// Is there while an export puts its files in place.
pub const INCOMPLETE: &str = "_INCOMPLETE";
pub const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Folders are listed level by level, for a filter to choose among, to at most this depth.
const MAX_LEVELS: usize = 16;

#[derive(Clone)]
pub struct ListedFile {
    pub version: FileVersion,
    /// How often REFRESH has named it, which makes it new whatever its version says.
    pub refreshes: u64,
    pub folder_values: FolderValues,
    /// Whether it was asked for by its name, or by a pattern that matches that.
    is_named: bool,
}

/// The format and the compression that a file's name says it has, and the name without them.
pub fn describe_name(name: &str) -> (&str, Option<FileFormat>, Option<&'static str>) {
    let packing = name.rsplit_once('.').and_then(|(stem, extension)| {
        let known = [("gz", "gzip"), ("gzip", "gzip"), ("zst", "zstd"), ("zstd", "zstd")];
        let others = ["bz2", "xz", "snappy", "lz4", "deflate", "zip"].map(|own| (own, own));
        let found =
            known.into_iter().chain(others).find(|own| own.0.eq_ignore_ascii_case(extension));
        Some((stem, found?.1))
    });
    let (name, packing) = packing.map_or((name, None), |(stem, own)| (stem, Some(own)));
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    match extension.to_ascii_lowercase().as_str() {
        "parquet" | "parq" | "pq" => (stem, Some(FileFormat::Parquet), packing),
        "csv" | "tsv" => (stem, Some(FileFormat::Csv), packing),
        "json" | "jsonl" | "ndjson" => (stem, Some(FileFormat::Json), packing),
        _ => (name, None, packing),
    }
}

impl ListedFile {
    pub fn format(&self) -> Option<FileFormat> {
        describe_name(&self.version.location.name()).1
    }

    /// Hive and Hadoop name their output `000000_0` or `part-00000`, with no extension.
    pub fn is_part(&self) -> bool {
        let name = self.version.location.name();
        matches!(describe_name(&name), (stem, None, _) if !stem.contains('.') && stem.contains(|c: char| c.is_ascii_digit()))
    }

    fn is_of(&self, format: FileFormat) -> Result<bool> {
        let (location, name) = (&self.version.location, self.version.location.name());
        let (_, own, packing) = describe_name(&name);
        let is_data = self.is_named || own == Some(format) || self.is_part();
        match packing.filter(|own| is_data && !["gzip", "zstd"].contains(own)) {
            Some(packing) => Err(location.error(Error::unsupported(format_args!(
                "the .{packing} compression of a whole file"
            )))),
            None => Ok(is_data),
        }
    }
}

/// What is to be found under a folder.
struct Search<'a> {
    base: Location,
    /// With the pattern of each level, as far as they have one each.
    pattern: Option<(Pattern, Vec<Pattern>)>,
    filter: Option<&'a FolderFilter>,
}

impl<'a> Search<'a> {
    fn new(location: &Location, filter: Option<&'a FolderFilter>) -> Result<Self> {
        let is_literal = |own: &Location| {
            !own.to_string().contains(WILDCARDS) || own.as_path().is_some_and(|path| path.exists())
        };
        let base = std::iter::successors(Some(location.clone()), Location::parent).find(is_literal);
        let base = base.unwrap_or_else(|| location.clone());
        let parse = |text: &str| {
            Pattern::new(text)
                .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "\"{location}\": {cause}"))
        };
        let pattern = location.relative_to(&base).filter(|text| !text.is_empty()).map(|text| {
            let levels =
                text.split('/').take_while(|&part| part != "**").map(parse).try_collect()?;
            Ok::<_, Error>((parse(&text)?, levels))
        });
        Ok(Self { pattern: pattern.transpose()?, base, filter })
    }

    fn verdict(&self, folder: &Location, depth: usize) -> Verdict {
        let level = self.pattern.as_ref().and_then(|own| own.1.get(depth - 1..));
        let relative = folder.relative_to(&self.base).unwrap_or_default();
        match level {
            _ if is_hidden(&folder.name()) => Verdict::Out,
            Some([own, ..]) if !own.matches(&folder.name()) => Verdict::Out,
            _ => {
                match self.filter.map_or(Verdict::In, |own| own.verdict(&folder_values(&relative)))
                {
                    Verdict::In if level.is_some_and(|own| own.len() > 1) => Verdict::Undecided,
                    verdict => verdict,
                }
            }
        }
    }

    fn accept(&self, version: &FileVersion) -> Option<ListedFile> {
        let relative = version.location.relative_to(&self.base)?;
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |text| self.pattern.as_ref().map(|own| own.0.matches_with(text, options));
        let mut folders = relative.match_indices('/').map(|(end, _)| &relative[..end]);
        let is_named = matches(&relative).unwrap_or(relative.is_empty());
        let is_wanted =
            is_named || self.pattern.is_none() || folders.any(|own| matches(own) == Some(true));
        (is_wanted && !relative.split('/').any(is_hidden)).then(|| ListedFile {
            version: version.clone(),
            refreshes: 0,
            folder_values: folder_values(relative.rsplit_once('/').unwrap_or_default().0),
            is_named,
        })
    }
}

/// Refuses a folder whose files, taken together, are not its rows.
pub fn check_markers(base: &Location, listing: &Listing) -> Result<()> {
    for entry in listing.folders.iter().chain(listing.files.iter().map(|own| &own.location)) {
        let relative = entry.relative_to(base).unwrap_or_default();
        let telling =
            relative.split('/').find(|own| is_hidden(own)).or(relative.rsplit('/').next());
        // Such a table's folder also holds the files of old versions.
        let kind = match telling.unwrap_or_default() {
            "_delta_log" => "Delta",
            ".hoodie" => "Hudi",
            name if name == "version-hint.text"
                || name.contains(".metadata.json") && !is_hidden(name) =>
            {
                "Iceberg"
            }
            INCOMPLETE => {
                return Err(error!(
                    OBJECT_NOT_IN_STATE,
                    "an export to \"{}\" has not finished",
                    entry.parent().as_ref().unwrap_or(base)
                )
                .with_hint("If it was cut short, run it again with OVERWRITE."));
            }
            _ => continue,
        };
        return Err(Error::unsupported(format_args!("the {kind} table \"{base}\"")));
    }
    Ok(())
}

/// The same, if `base` is a partition of such a table or Iceberg's folder of data.
fn check_surroundings(stores: &Stores, base: &Location, max_age: Duration) -> Result<()> {
    let mut upward = std::iter::successors(Some(base.clone()), Location::parent);
    let Some(root) = upward.find(|own| !own.name().contains('=')) else { return Ok(()) };
    let beside =
        root.parent().filter(|_| root.name() == "data").map(|own| (own.join("metadata"), own));
    for (folder, table) in beside.into_iter().chain((root != *base).then(|| (root.clone(), root))) {
        // One may have access to no more than the partition.
        if let Ok(listing) = stores.list(&folder, false, max_age) {
            check_markers(&table, &listing)?;
        }
    }
    Ok(())
}

/// Every file at `location` that is not hidden, in order. Folders that `filter` rules out are not
/// listed.
pub fn visible_files(
    stores: &Stores,
    location: &Location,
    max_age: Duration,
    filter: Option<&FolderFilter>,
) -> Result<Vec<ListedFile>> {
    let search = Search::new(location, filter)?;
    check_surroundings(stores, &search.base, max_age)?;
    // The top folder is listed apart on S3, so that those in it can be listed side by side.
    let is_stepwise = search.base.is_remote() || filter.is_some() || search.pattern.is_some();
    let (mut stepwise, mut whole) = (vec![search.base.clone()], Vec::new());
    let mut files = Vec::new();
    let mut take_in = |listing: &Listing| {
        files.extend(listing.files.iter().filter_map(|own| search.accept(own)));
        check_markers(&search.base, listing)
    };
    for depth in (1..=MAX_LEVELS).take_while(|_| is_stepwise) {
        for listing in stores.list_all(&std::mem::take(&mut stepwise), false, max_age)? {
            take_in(&listing)?;
            for folder in &listing.folders {
                match search.verdict(folder, depth) {
                    Verdict::Out => {}
                    Verdict::In => whole.push(folder.clone()),
                    Verdict::Undecided => stepwise.push(folder.clone()),
                }
            }
        }
    }
    whole.append(&mut stepwise);
    stores.list_all(&whole, true, max_age)?.iter().try_for_each(|own| take_in(own))?;
    files.sort_by_cached_key(|own| own.version.location.to_string());
    Ok(files)
}

/// Those of `files` that belong to `source`.
pub fn of_source(source: &FileSource, files: Vec<ListedFile>) -> Result<Vec<ListedFile>> {
    let reads_folders = super::flag(source, "hive_partitioning", true)?;
    let keep = |mut file: ListedFile| {
        file.folder_values.retain(|_| reads_folders);
        file.is_of(source.format).map(|is_data| is_data.then_some(file)).transpose()
    };
    files.into_iter().filter_map(keep).collect()
}
