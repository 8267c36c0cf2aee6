//! The files that one COPY INTO takes: those at its location that its table has not had.

use std::cell::LazyCell;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use firesteel_catalog::store::FileVersion;
use firesteel_catalog::{
    Column, Error, FileFormat, FileSource, LoadedFile, LoadedFiles, Location, Result, Type, bail,
    error,
};
use itertools::Itertools;

use super::columns::{Matcher, Origin};
use super::listing::{ListedFile, of_source, visible_files};
use super::table::Surveyed;
use super::triage::is_bad_data;
use super::writers::Writers;
use super::{BadRow, FileIndex, FileTable, Layout, Options, Triage, check_options};
use crate::postgres::datetime::TimestampTz;
use crate::resources::blocking;

/// A local file that was written to more lately than this may not be whole yet.
const QUIET_TIME: Duration = Duration::from_millis(500);
/// The same for a file whose writer, if it has one, cannot be seen.
const UNSEEN_QUIET_TIME: Duration = Duration::from_secs(60);

pub struct Load {
    index: Arc<FileIndex>,
    pub triage: Arc<Triage>,
    /// What the table had before.
    earlier: LoadedFiles,
    /// What it is to note as loaded.
    pub taken: LoadedFiles,
    /// The files that it had already.
    pub skipped: usize,
    /// Those of them that are no longer as they were.
    pub changed: Vec<Location>,
    /// The new files that were left, as they are still being written.
    pub growing: usize,
}

impl Load {
    pub fn new(index: Arc<FileIndex>, earlier: LoadedFiles, keeps_rejects: bool) -> Self {
        let triage = Arc::new(Triage::new(keeps_rejects));
        Self {
            index,
            triage,
            earlier,
            taken: LoadedFiles::new(),
            skipped: 0,
            changed: Vec::new(),
            growing: 0,
        }
    }

    fn note(
        &mut self,
        &FileVersion { ref location, bytes, modified, .. }: &FileVersion,
        is_rejected: bool,
    ) {
        self.taken.insert(
            location.to_string().into(),
            LoadedFile { bytes, modified, loaded: TimestampTz::now().0, is_rejected },
        );
    }

    /// Sets a whole file aside, if that is allowed and the file is to blame.
    fn reject(&mut self, file: &FileVersion, error: Error) -> Result<()> {
        if !self.triage.keeps_rejects() || !is_bad_data(&error) {
            return Err(file.location.error(error));
        }
        self.note(file, true);
        self.triage.reject(BadRow {
            file: Some(file.location.clone()),
            line: None,
            error,
            text: None,
        })
    }

    /// Absent if there is no file to tell the format by.
    fn new_files(
        &mut self,
        location: &Location,
        format: Option<FileFormat>,
        options: &Options,
    ) -> Result<Option<(FileSource, Vec<ListedFile>)>> {
        // However the location is spelled, a file has one name.
        let location = location.resolved();
        let files = visible_files(&self.index.stores, &location, Duration::ZERO, None)?;
        let named = files.iter().filter_map(ListedFile::format).all_equal_value();
        let format = match format.or(named.ok()) {
            Some(format) => format,
            None if files.is_empty() => return Ok(None),
            None => {
                return Err(error!(
                    WRONG_OBJECT_TYPE,
                    "the names of the files at \"{location}\" do not show one format"
                )
                .with_hint("Add FILEFORMAT = CSV, JSON or PARQUET."));
            }
        };
        let source = FileSource::new(location, format, options.clone());
        check_options(&source)?;
        let mut files = of_source(&source, files)?;
        files.retain(|ListedFile { version, .. }| {
            // An empty file may be about to get its rows.
            let Some(loaded) = self.earlier.get(version.location.to_string().as_str()) else {
                return version.bytes > 0;
            };
            let has_changed = (loaded.bytes, loaded.modified) != (version.bytes, version.modified);
            let is_retried = has_changed && loaded.is_rejected;
            self.skipped += usize::from(!is_retried);
            self.changed.extend((has_changed && !is_retried).then(|| version.location.clone()));
            is_retried
        });
        Ok(Some((source, self.without_growing(files))))
    }

    fn has_changed(&self, location: &Location, seen: (u64, Option<i64>)) -> bool {
        let now = self.index.stores.list(location, false, Duration::ZERO);
        now.is_ok_and(|own| own.files.iter().any(|file| (file.bytes, file.modified) != seen))
    }

    /// Leaves for a later load the files that someone is still writing, as `cp` does in place.
    fn without_growing(&mut self, mut files: Vec<ListedFile>) -> Vec<ListedFile> {
        let now = TimestampTz::now().0;
        let age =
            |file: &FileVersion| Some(Duration::from_micros((file.modified? / 1000).abs_diff(now)));
        let wait = |file: &FileVersion| {
            QUIET_TIME.checked_sub(age(file)?).filter(|_| !file.location.is_remote())
        };
        let (count, writers) = (files.len(), LazyCell::new(|| blocking(Writers::find)));
        files.retain(|ListedFile { version: own, .. }| {
            match own.location.as_path().map(|path| writers.have_open(path)) {
                Some(Some(is_open)) => !is_open,
                Some(None) => {
                    was_renamed(own) || age(own).is_none_or(|age| age > UNSEEN_QUIET_TIME)
                }
                None => true,
            }
        });
        if let Some(longest) = files.iter().filter_map(|own| wait(&own.version)).max() {
            blocking(|| std::thread::sleep(longest));
            files.retain(|ListedFile { version: own, .. }| {
                wait(own).is_none() || !self.has_changed(&own.location, (own.bytes, own.modified))
            });
        }
        self.growing = count - files.len();
        files
    }

    /// Fails if a local file has changed while it was read. On S3, each read has made sure of that.
    pub fn require_unchanged(&self) -> Result<()> {
        for (location, file) in self.taken.iter().filter(|own| !own.1.is_rejected) {
            let location = Location::parse(location)?;
            if !location.is_remote() && self.has_changed(&location, (file.bytes, file.modified)) {
                return Err(location
                    .error(error!(SERIALIZATION_FAILURE, "it changed while it was being loaded")));
            }
        }
        Ok(())
    }

    /// The surveys are not kept, as each file is read once.
    fn surveyed(
        &mut self,
        source: &FileSource,
        files: Vec<ListedFile>,
        knows_types: bool,
    ) -> Result<Vec<Surveyed>> {
        let survey = |file: &ListedFile, threads| match self.index.survey(
            &file.version,
            source,
            threads,
            Some((&self.triage, knows_types)),
        ) {
            Err(error) if !self.triage.keeps_rejects() => Err(file.version.location.error(error)),
            outcome => Ok(outcome),
        };
        let (surveys, mut good) =
            (self.index.each_file(source, &files.iter().collect_vec(), survey)?, Vec::new());
        for (file, survey) in files.into_iter().zip(surveys) {
            match survey {
                Ok(survey) => {
                    self.note(&file.version, false);
                    good.push(Surveyed { file, survey: Arc::new(survey) });
                }
                Err(error) => self.reject(&file.version, error)?,
            }
        }
        Ok(good)
    }

    /// The new files with the columns that they have, for a query. Absent if they have no row.
    pub fn as_they_are(
        &mut self,
        location: &Location,
        format: Option<FileFormat>,
        options: &Options,
    ) -> Result<Option<FileTable>> {
        let Some((source, files)) = self.new_files(location, format, options)? else {
            return Ok(None);
        };
        let files = self.surveyed(&source, files, false)?;
        if files.iter().all(|own| own.survey.pieces.is_empty()) {
            return Ok(None);
        }
        let (columns, files) = FileTable::matched(&source, files, &[])?;
        Ok(Some(FileTable::of(&source, columns, files, &self.index.stores, Some(&self.triage))))
    }

    /// The new files as some of `targets`, and then each row's place. A column with a default is
    /// left out for the files that lack it, so there may be several tables.
    pub fn as_columns(
        &mut self,
        (location, format, options): (&Location, Option<FileFormat>, &Options),
        targets: &[Column],
        are_listed: bool,
    ) -> Result<Vec<FileTable>> {
        let Some((source, files)) = self.new_files(location, format, options)? else {
            return Ok(Vec::new());
        };
        let (matcher, mut groups) = (Matcher::new(&source)?, Vec::<(Vec<usize>, Vec<_>)>::new());
        for file in self.surveyed(&source, files, true)? {
            let origins = match origins(
                &matcher,
                &file,
                targets,
                (are_listed, options.contains_key("header")),
            ) {
                Ok(origins) => origins,
                Err(error) => {
                    self.reject(&file.file.version, error)?;
                    continue;
                }
            };
            let has_default =
                |column: &Column| column.default.is_some() || column.counter.is_some();
            let given = (0..targets.len())
                .filter(|&at| origins[at].is_some() || !has_default(&targets[at]))
                .collect_vec();
            let own = given.iter().map(|&at| origins[at].clone().unwrap_or(Origin::Absent));
            let own = own
                .chain([Origin::Place(self.triage.enrol(&file.file.version.location))])
                .collect_vec();
            match groups.iter_mut().find(|group| group.0 == given) {
                Some(group) => group.1.push((file, own)),
                None => groups.push((given, vec![(file, own)])),
            }
        }
        let table = |(given, files): (Vec<usize>, _)| {
            let columns = given.iter().map(|&at| Column::new(&targets[at].name, targets[at].ty));
            let columns = columns.chain([Column::new("#place", Type::INT8)]).collect();
            FileTable::of(&source, columns, files, &self.index.stores, Some(&self.triage))
        };
        Ok(groups.into_iter().map(table).collect())
    }
}

/// Whether a local file has been moved since it was last written to, as a finished one often is.
fn was_renamed(file: &FileVersion) -> bool {
    let own = file.location.as_path().and_then(|path| path.metadata().ok());
    own.is_some_and(|own| (own.ctime(), own.ctime_nsec()) > (own.mtime(), own.mtime_nsec()))
}

/// A file is loaded only once, so nothing in it may be left behind unasked.
fn origins(
    matcher: &Matcher,
    file: &Surveyed,
    targets: &[Column],
    (are_listed, knows_header): (bool, bool),
) -> Result<Vec<Option<Origin>>> {
    let (own, in_path) = (
        &file.survey.columns,
        targets.iter().map(|column| matcher.in_path(file, column)).collect_vec(),
    );
    let mut places = targets.iter().map(|column| Matcher::by_name(file, column)).collect_vec();
    let has_names = !matches!(&file.survey.layout, Layout::Text(text) if !text.has_names());
    let (open, names) = (in_path.iter().positions(Option::is_none).collect_vec(), || {
        own.iter().map(|own| &own.name).join(", ")
    });
    let has_rows = !file.survey.pieces.is_empty();
    if !has_names || places.iter().all(Option::is_none) && !own.is_empty() {
        if has_names && !knows_header {
            return Err(error!(
                UNDEFINED_COLUMN,
                "none of its columns ({}) is one to load",
                names()
            )
            .with_hint("To match a CSV file's columns by position, say whether it has a header."));
        }
        if open.len() != own.len() && has_rows {
            bail!(
                BAD_FILE_FORMAT,
                "it has {} columns, but {} are to be loaded",
                own.len(),
                open.len()
            );
        }
        places.fill(None);
        open.into_iter().zip(0..own.len()).for_each(|(at, own)| places[at] = Some(own));
    } else if let Some(extra) =
        (0..own.len()).find(|&at| !places.contains(&Some(at))).filter(|_| !are_listed && has_rows)
    {
        return Err(error!(UNDEFINED_COLUMN, "the table has no column \"{}\"", own[extra].name)
            .with_hint("To leave some columns out, list the others: COPY INTO t (a, b)."));
    }
    let origin = |((column, in_path), place): ((&Column, Option<Origin>), Option<usize>)| {
        in_path.map(Ok).or_else(|| place.map(|own| matcher.checked(file, own, column))).transpose()
    };
    targets.iter().zip(in_path).zip(places).map(origin).collect()
}
