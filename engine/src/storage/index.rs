//! The surveys of recently read files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use firesteel_catalog::store::{FileVersion, Stores};
use firesteel_catalog::{Column, FileFormat, FileSource, Location, Result, bail};
use itertools::Itertools;
use parking_lot::Mutex;

use super::folders::FolderFilter;
use super::listing::{ListedFile, WILDCARDS, of_source, visible_files};
use super::table::Surveyed;
use super::{
    FileTable, Layout, Survey, Triage, check_options, fingerprint, managed, parquet, share_out,
    text,
};
use crate::postgres::current::check_interrupt;
use crate::resources::blocking;

/// Surveys take one part in this many of the memory limit, within these bounds.
const MEMORY_SHARE: usize = 32;
const MEMORY_RANGE: (usize, usize) = (16 << 20, 256 << 20);
/// A larger text file has all threads to itself.
const SHARED_FILE_BYTES: u64 = 8 << 20;
/// Threads that mostly wait for S3.
const REMOTE_THREADS: usize = 32;

pub struct FileIndex {
    pub stores: Arc<Stores>,
    /// By a fingerprint of the file's version and of how it is read.
    surveys: moka::sync::Cache<u64, Arc<Survey>>,
    pub footers: managed::Footers,
    /// How often each location was named in REFRESH.
    refreshes: Mutex<BTreeMap<Location, u64>>,
    threads: usize,
    /// A file that no statement may read.
    secrets: Option<Location>,
}

impl FileIndex {
    pub fn new(
        stores: Arc<Stores>,
        threads: usize,
        memory_limit: usize,
        secrets: Option<Location>,
    ) -> Self {
        let capacity = (memory_limit / MEMORY_SHARE).clamp(MEMORY_RANGE.0, MEMORY_RANGE.1) as u64;
        let weigh = move |_: &_, survey: &Arc<Survey>| {
            let footer = match &survey.layout {
                Layout::Parquet(footer) => footer.bytes(),
                // So that copies on disk give way to newer ones, before their room is used up.
                Layout::Text(own) => (own.spooled_bytes()
                    / (text::MAX_SPOOLED_BYTES / 2 / capacity))
                    .min(capacity / 2) as usize,
            };
            (1024 + footer + size_of_val(&survey.pieces[..]) + 256 * survey.columns.len())
                .try_into()
                .unwrap_or(u32::MAX)
        };
        let surveys = moka::sync::Cache::builder().max_capacity(capacity).weigher(weigh).build();
        let secrets = secrets.map(|own| own.resolved());
        Self {
            stores,
            surveys,
            footers: Default::default(),
            refreshes: Mutex::default(),
            threads,
            secrets,
        }
    }

    /// The table of the files that `source` has. `columns` count unless it follows its files.
    pub fn open(
        &self,
        source: &FileSource,
        columns: &[Column],
        max_age: Duration,
    ) -> Result<FileTable> {
        self.table(source, columns, self.list(source, max_age, None)?)
    }

    /// The location and size of each file that `source` has.
    pub fn file_sizes(
        &self,
        source: &FileSource,
        max_age: Duration,
    ) -> Result<Vec<(Location, u64)>> {
        let files = self.list(source, max_age, None)?.into_iter();
        Ok(files.map(|file| (file.version.location, file.version.bytes)).collect())
    }

    /// Has the files at or under `location` read anew, whatever their sizes and times say.
    pub fn forget(&self, location: &Location) {
        *self.refreshes.lock().entry(location.clone()).or_default() += 1;
        let mut upward = std::iter::successors(Some(location.clone()), Location::parent);
        upward
            .find(|own| !own.to_string().contains(WILDCARDS))
            .inspect(|own| self.stores.forget_listings(own));
    }

    pub(super) fn list(
        &self,
        source: &FileSource,
        max_age: Duration,
        filter: Option<&FolderFilter>,
    ) -> Result<Vec<ListedFile>> {
        check_options(source)?;
        let mut files =
            of_source(source, visible_files(&self.stores, &source.location, max_age, filter)?)?;
        for (location, count) in self.refreshes.lock().iter() {
            let covered = files.iter_mut().filter(|file| file.version.location.is_within(location));
            covered.for_each(|file| file.refreshes += count);
        }
        Ok(files)
    }

    pub(super) fn table(
        &self,
        source: &FileSource,
        columns: &[Column],
        files: Vec<ListedFile>,
    ) -> Result<FileTable> {
        FileTable::new(source, self.surveyed(source, files)?, columns, &self.stores)
    }

    pub(super) fn surveyed(
        &self,
        source: &FileSource,
        files: Vec<ListedFile>,
    ) -> Result<Vec<Surveyed>> {
        let of_files =
            source.options.iter().filter(|own| !super::is_option_of(FileFormat::Parquet, own.0));
        let reading = fingerprint((source.format, of_files.collect_vec()));
        let key = |file: &ListedFile| fingerprint((&file.version, file.refreshes, reading));
        let known = files.iter().map(|file| self.surveys.get(&key(file))).collect_vec();
        let missing =
            files.iter().zip(&known).filter(|own| own.1.is_none()).map(|own| own.0).collect_vec();
        let shared = |file: &ListedFile, threads| loop {
            let survey = || self.survey(&file.version, source, threads, None).map(Arc::new);
            match self.surveys.try_get_with(key(file), survey) {
                // It may have been another statement's survey that was interrupted.
                Err(error) if error.is_interruption() => check_interrupt()?,
                outcome => {
                    return outcome
                        .map_err(|error| file.version.location.error(Arc::unwrap_or_clone(error)));
                }
            }
        };
        let survey_missing = || self.each_file(source, &missing, shared);
        let mut new =
            if missing.is_empty() { Vec::new() } else { blocking(survey_missing)? }.into_iter();
        let surveys = known.into_iter().filter_map(|own| own.or_else(|| new.next()));
        Ok(files.into_iter().zip(surveys).map(|(file, survey)| Surveyed { file, survey }).collect())
    }

    /// Calls `work` with each file and the threads that it may use. Small files go side by side.
    pub(super) fn each_file<T: Send>(
        &self,
        source: &FileSource,
        files: &[&ListedFile],
        work: impl Fn(&ListedFile, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        // Only one thread can decompress a file.
        let is_packed =
            |file: &ListedFile| super::describe_name(&file.version.location.name()).2.is_some();
        let is_large = |file: &ListedFile| {
            source.format != FileFormat::Parquet
                && file.version.bytes > SHARED_FILE_BYTES
                && !is_packed(file)
                || files.len() == 1
        };
        let small = files.iter().filter(|file| !is_large(file)).collect_vec();
        let threads = if source.location.is_remote() { REMOTE_THREADS } else { self.threads };
        let (_, done) = share_out(
            small.iter().map(Ok),
            threads.min(small.len()),
            || (),
            |(), file| work(file, 1),
        )?;
        let mut done = done.into_iter();
        let outcome = |file: &&ListedFile| match is_large(file) {
            true => Some(work(file, self.threads)),
            false => done.next().map(Ok),
        };
        files.iter().filter_map(outcome).collect()
    }

    /// `triage` comes with whether the columns' types are decided already.
    pub(super) fn survey(
        &self,
        version: &FileVersion,
        source: &FileSource,
        threads: usize,
        triage: Option<(&Triage, bool)>,
    ) -> Result<Survey> {
        let location = &version.location;
        if !location.is_remote()
            && self.secrets.as_ref().is_some_and(|own| *own == location.resolved())
        {
            bail!(INSUFFICIENT_PRIVILEGE, "only the server may read it");
        }
        let (file, (triage, knows_types)) = (self.stores.open(version)?, triage.unzip());
        let task = text::Task {
            file,
            stores: &self.stores,
            spool: Default::default(),
            location,
            options: &source.options,
            threads,
            triage,
            knows_types: knows_types == Some(true),
        };
        match source.format {
            FileFormat::Parquet => parquet::survey(&task.file),
            FileFormat::Csv => text::csv::survey(&task),
            FileFormat::Json => text::json::survey(&task),
        }
    }
}
