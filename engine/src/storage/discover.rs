//! Finds the tables under a location.

use std::io::Read;
use std::time::Duration;

use firesteel_catalog::store::is_hidden;
use firesteel_catalog::{Error, FileFormat, FileSource, Location, Result, error};
use itertools::Itertools;

use super::listing::{ListedFile, SUCCESS, check_markers, describe_name, of_source, visible_files};
use super::table::Surveyed;
use super::text::Decoding;
use super::{FileIndex, FileTable, MERGE_SCHEMA, Options, column_names, is_option_of};

/// A folder of unlike files becomes at most this many tables. More suggest a stray file among many.
const MAX_LOOSE_FILES: usize = 50;
/// How far folders are taken apart.
const MAX_DEPTH: usize = 8;

pub struct Discovered {
    pub name: String,
    pub location: Location,
    /// Absent if there is no data, and an error if the data is no table.
    pub source: Result<Option<FileSource>>,
    /// If there is a source, its table or why that cannot be read.
    pub table: Option<Result<FileTable>>,
}

type Examined = (FileSource, Result<FileTable>);

struct Crawler<'a> {
    index: &'a FileIndex,
    options: &'a Options,
    found: Vec<Discovered>,
}

/// Whether most columns of each file are those of the others, as when a few were added over time.
/// If so, gives whether any differ. If not, says which file is the first not to.
fn kinship(files: &[Surveyed]) -> Result<bool> {
    let (mut known, mut differ) = (Vec::<&String>::new(), false);
    for Surveyed { file, survey } in files.iter().filter(|own| !own.survey.columns.is_empty()) {
        let new = survey
            .columns
            .iter()
            .map(|own| &own.name)
            .filter(|own| !known.contains(own))
            .collect_vec();
        let (width, shared) = (survey.columns.len(), survey.columns.len() - new.len());
        if !known.is_empty() && 3 * shared <= 2 * width.min(known.len()) {
            let unlike =
                error!(WRONG_OBJECT_TYPE, "its columns are unlike those of the files before it");
            return Err(file.version.location.error(unlike));
        }
        differ |= !known.is_empty() && (!new.is_empty() || shared < known.len());
        known.extend(new);
    }
    Ok(differ)
}

/// Names that differ only in their numbers, such as dates, are those of one table's files.
fn are_named_alike(files: &[ListedFile]) -> bool {
    let letters =
        |file: &ListedFile| file.version.location.name().replace(|c: char| c.is_ascii_digit(), "");
    files.iter().map(letters).all_equal()
        && files.iter().map(|own| own.version.location.parent()).all_equal()
}

impl Crawler<'_> {
    /// A file with no extension may show its format in its first bytes.
    fn format_within(&self, file: &ListedFile) -> Option<FileFormat> {
        let (reader, mut start) = (self.index.stores.open(&file.version).ok()?, Vec::new());
        Decoding::detect(&reader, None)
            .ok()?
            .text(reader)
            .ok()?
            .take(4)
            .read_to_end(&mut start)
            .ok()?;
        match &start[..] {
            b"PAR1" => Some(FileFormat::Parquet),
            [b'{', b'"', ..] => Some(FileFormat::Json),
            _ => None,
        }
    }

    /// The files and the folders in `folder`, and whether they must be parts of one table.
    fn children(&self, folder: &Location) -> Result<(Vec<Location>, usize, bool)> {
        let listing = self.index.stores.list(folder, false, Duration::MAX)?;
        let files = listing.files.iter().map(|own| &own.location);
        let loose = files.clone().filter(|own| !is_hidden(&own.name())).collect_vec();
        let is_one_table = check_markers(folder, &listing).is_err()
            || files.clone().any(|own| own == folder || own.name() == SUCCESS)
            || listing.folders.iter().any(|own| own.name().contains('='))
            || listing.folders.iter().any(|own| own.name() == "metadata")
                && visible_files(&self.index.stores, &folder.join("metadata"), Duration::MAX, None)
                    .is_err()
            || !loose.is_empty() && loose.iter().all(|own| own.name().starts_with("part-"));
        let folders = listing.folders.iter().filter(|own| !is_hidden(&own.name()));
        Ok((
            folders.chain(loose.iter().copied()).cloned().sorted().collect(),
            loose.len(),
            is_one_table,
        ))
    }

    fn source(&self, location: &Location, format: FileFormat) -> FileSource {
        let options = self.options.iter().filter(|own| is_option_of(format, own.0));
        FileSource::new(
            location.clone(),
            format,
            options.map(|(name, value)| (name.clone(), value.clone())).collect(),
        )
    }

    /// What is at `location` as one table. The inner error says why it is not one.
    fn examine(&self, location: &Location, is_one_table: bool) -> Result<Result<Option<Examined>>> {
        let files = visible_files(&self.index.stores, location, Duration::MAX, None)?;
        let formats = files.iter().filter_map(ListedFile::format).unique().collect_vec();
        let format = match formats[..] {
            [] => files.iter().find(|own| own.is_part()).and_then(|own| self.format_within(own)),
            [format] => Some(format),
            _ => {
                return Ok(Err(error!(
                    WRONG_OBJECT_TYPE,
                    "folder \"{location}\" has files of several formats"
                )));
            }
        };
        let Some(mut source) = format.map(|own| self.source(location, own)) else {
            return Ok(Ok(None));
        };
        let files = of_source(&source, files)?;
        let is_one_table = is_one_table || are_named_alike(&files);
        let surveyed = self.index.surveyed(&source, files);
        match surveyed.as_deref().map_or(Ok(false), kinship) {
            Ok(true) if source.format != FileFormat::Json => {
                _ = source.options.entry(MERGE_SCHEMA.to_owned()).or_insert("true".to_owned())
            }
            Err(unlike) if !is_one_table => return Ok(Err(unlike)),
            _ => {}
        }
        let table =
            surveyed.and_then(|files| FileTable::new(&source, files, &[], &self.index.stores));
        Ok(Ok(Some((source, table))))
    }

    /// `names` are those of the folders that were taken apart to reach `location`.
    fn visit(&mut self, location: Location, names: &[String]) {
        let names = [names, &[describe_name(&location.name()).0.to_owned()]].concat();
        let examined = self.children(&location).and_then(|(children, loose, is_one_table)| {
            match self.examine(&location, is_one_table)? {
                Err(_) if !is_one_table && loose <= MAX_LOOSE_FILES && names.len() < MAX_DEPTH => {
                    Ok(Err(children))
                }
                whole => whole.map(Ok),
            }
        });
        let (source, table) = match examined {
            Ok(Err(children)) => {
                return children.into_iter().for_each(|child| self.visit(child, &names));
            }
            Ok(Ok(found)) => {
                let (source, table) = found.unzip();
                (Ok(source), table)
            }
            Err(error) => (Err(error), None),
        };
        self.found.push(Discovered {
            name: column_names(&[names.join("_")]).concat(),
            location,
            source,
            table,
        });
    }
}

impl FileIndex {
    /// A file is a table, and in a folder each data file and each sub-folder is. A sub-folder of
    /// unlike files is taken apart in the same way. Each format gets those `options` that it has.
    pub fn discover(&self, location: &Location, options: &Options) -> Result<Vec<Discovered>> {
        let formats = [FileFormat::Csv, FileFormat::Json];
        if let Some(option) = options
            .keys()
            .find(|own| *own == "types" || !formats.iter().any(|&format| is_option_of(format, own)))
        {
            return Err(Error::unsupported(format_args!("the option \"{option}\" for a crawl")));
        }
        self.stores.forget_listings(location);
        let mut crawler = Crawler { index: self, options, found: Vec::new() };
        match crawler.children(location)? {
            (_, _, true) => crawler.visit(location.clone(), &[]),
            (children, ..) => children.into_iter().for_each(|child| crawler.visit(child, &[])),
        }
        Ok(crawler.found)
    }
}
