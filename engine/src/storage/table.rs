//! The files of one table, as one statement sees them.

use std::ops::Range;
use std::sync::Arc;

use firesteel_catalog::store::Stores;
use firesteel_catalog::{Column, FileFormat, FileSource, Location, Result, bail};
use itertools::Itertools;

use super::columns::{Matcher, Origin, common_columns, folder_columns};
use super::folders::{FolderFilter, Verdict};
use super::listing::ListedFile;
use super::scan::{OPEN_COST_BYTES, pack};
use super::split::FileSplit;
use super::{
    Deferred, FilePartition, Layout, Request, Scannable, Split, Survey, Triage, Wanted, fingerprint,
};
use crate::postgres::settings::Settings;

#[derive(Clone)]
pub(super) struct Surveyed {
    pub file: ListedFile,
    pub survey: Arc<Survey>,
}

pub(super) struct File {
    pub listed: ListedFile,
    pub survey: Arc<Survey>,
    pub origins: Vec<Origin>,
    /// Of its version, and of how it is read.
    pub reading: u64,
    /// Of that, and of how its columns map to the table's.
    pub identity: u64,
    pub stores: Arc<Stores>,
    /// Present if it is being loaded.
    pub triage: Option<Arc<Triage>>,
}

pub struct FileTable {
    pub columns: Vec<Column>,
    /// Those whose values are in the names of folders.
    pub folder_columns: Vec<String>,
    files: Vec<Arc<File>>,
    source: FileSource,
}

/// Equal for two tables with the same files and columns.
pub fn identity_of(
    FileSource { location, format, options, .. }: &FileSource,
    columns: &[Column],
) -> u64 {
    fingerprint((
        location,
        format,
        options,
        columns.iter().map(|own| (&own.name, own.ty, own.nullable)).collect_vec(),
    ))
}

impl FileTable {
    pub(super) fn new(
        source: &FileSource,
        files: Vec<Surveyed>,
        known: &[Column],
        stores: &Arc<Stores>,
    ) -> Result<Self> {
        let (columns, matched) = Self::matched(source, files, known)?;
        Ok(Self::of(source, columns, matched, stores, None))
    }

    /// The table's columns, and where each file has them.
    #[expect(clippy::type_complexity, reason = "the parts that `of` takes")]
    pub(super) fn matched(
        source: &FileSource,
        files: Vec<Surveyed>,
        known: &[Column],
    ) -> Result<(Vec<Column>, Vec<(Surveyed, Vec<Origin>)>)> {
        let columns = match source.follows_files() {
            false => known.to_vec(),
            true if files.is_empty() => bail!(
                UNDEFINED_FILE,
                "there is no {:?} file at \"{}\"",
                source.format,
                source.location
            ),
            true => common_columns(source, &files)?,
        };
        let matcher = Matcher::new(source)?;
        let with_origins = |own: Surveyed| match matcher.origins(&own, &columns) {
            Ok(origins) => Ok((own, origins)),
            Err(error) => Err(own.file.version.location.error(error)),
        };
        let matched = files.into_iter().map(with_origins).try_collect()?;
        Ok((columns, matched))
    }

    pub(super) fn of(
        source: &FileSource,
        columns: Vec<Column>,
        files: Vec<(Surveyed, Vec<Origin>)>,
        stores: &Arc<Stores>,
        triage: Option<&Arc<Triage>>,
    ) -> Self {
        let (files, origins): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let names = folder_columns(&files);
        let in_folders = columns
            .iter()
            .map(|own| own.name.clone())
            .filter(|own| names.contains(&own.to_ascii_lowercase()));
        let options = fingerprint((source.format, &source.options));
        let file = |(Surveyed { file, survey }, origins): (Surveyed, Vec<Origin>)| {
            let reading = fingerprint((&file.version, file.refreshes, options));
            let (identity, stores, triage) =
                (fingerprint((reading, &origins)), stores.clone(), triage.cloned());
            Arc::new(File { listed: file, survey, origins, reading, identity, stores, triage })
        };
        Self {
            folder_columns: in_folders.collect(),
            files: files.into_iter().zip(origins).map(file).collect(),
            columns,
            source: source.clone(),
        }
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Whether its values are not simply those that its files hold.
    pub fn has_conversions(&self) -> bool {
        self.source.format != FileFormat::Parquet
            || !self.source.follows_files()
            || !self.source.options.is_empty()
    }

    /// Changes whenever a file does.
    pub fn version(&self) -> u64 {
        fingerprint(self.files.iter().map(|file| file.identity).collect_vec())
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        let of = |file: &Arc<File>| {
            let location = &file.listed.version.location;
            file.survey
                .notices
                .iter()
                .map(|notice| format!("file \"{location}\": {notice}"))
                .collect_vec()
        };
        self.files.iter().flat_map(of).take(10)
    }

    /// To follow its files, a table on S3 would have to list them all for every statement.
    pub fn into_definition(self) -> (FileSource, Vec<Column>) {
        if self.source.follows_files() && !self.source.location.is_remote() {
            (self.source, self.columns)
        } else {
            self.fixed()
        }
    }

    /// The definition of a table that keeps these columns, whatever files arrive. Those of a later
    /// file may have NULLs.
    pub fn fixed(self) -> (FileSource, Vec<Column>) {
        let has_fixed_columns = !self.source.has_declared_columns;
        let columns = self
            .columns
            .into_iter()
            .map(|own| Column { nullable: own.nullable || has_fixed_columns, ..own });
        let folder_columns = self
            .source
            .folder_columns
            .iter()
            .cloned()
            .chain(self.folder_columns)
            .unique()
            .collect();
        (FileSource { has_fixed_columns, folder_columns, ..self.source }, columns.collect())
    }
}

impl Deferred for FileTable {
    fn identity(&self) -> Option<u64> {
        Some(Scannable::identity(self))
    }

    fn open(&self, wanted: &Wanted) -> Result<Arc<dyn Scannable>> {
        let filter = FolderFilter::new(wanted, &self.columns, &self.folder_columns)?;
        let neighbours = self
            .files
            .chunk_by(|one, other| one.listed.folder_values == other.listed.folder_values);
        let is_left = |files: &&[Arc<File>]| {
            filter
                .as_ref()
                .is_none_or(|own| own.verdict(&files[0].listed.folder_values) != Verdict::Out)
        };
        let files = neighbours.filter(is_left).flatten().cloned().collect();
        Ok(Arc::new(Self {
            files,
            columns: self.columns.clone(),
            folder_columns: Vec::new(),
            source: self.source.clone(),
        }))
    }
}

impl Scannable for FileTable {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// A load has only some of its location's files, so no cache may answer for it.
    fn identity(&self) -> u64 {
        let load = self.files.first().and_then(|file| file.triage.as_ref());
        load.map_or_else(
            || identity_of(&self.source, &self.columns),
            |own| fingerprint(Arc::as_ptr(own)),
        )
    }

    fn location(&self) -> Option<&Location> {
        Some(&self.source.location)
    }

    fn has_row_groups(&self) -> bool {
        self.files.first().is_none_or(|file| file.triage.is_none())
    }

    /// Splits large files, and packs small ones.
    fn partitions(
        &self,
        settings: &Settings,
        threads: usize,
        _: Option<&Request>,
    ) -> Vec<FilePartition> {
        let splits_of = |file: &Arc<File>| {
            let (file, count) = (file.clone(), file.survey.pieces.len());
            let is_whole = matches!(&file.survey.layout, Layout::Text(text) if !text.is_seekable());
            let step = if is_whole { count.max(1) } else { 1 };
            (0..count)
                .step_by(step)
                .map(move |first| FileSplit { file: file.clone(), pieces: first..first + step })
        };
        let splits = self.files.iter().flat_map(splits_of).collect_vec();
        let size = |FileSplit { file, pieces }: &FileSplit| {
            let bytes = file.survey.pieces[pieces.clone()].iter().map(|own| own.bytes.max(1));
            bytes.fold(if pieces.start == 0 { OPEN_COST_BYTES } else { 0 }, u64::saturating_add)
        };
        let partition = |run: Range<usize>| {
            splits[run].iter().map(|own| Arc::new(own.clone()) as Arc<dyn Split>).collect()
        };
        pack(&splits.iter().map(size).collect_vec(), settings, threads)
            .into_iter()
            .map(partition)
            .collect()
    }
}
