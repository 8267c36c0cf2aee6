//! The files of one table, as one statement sees them.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, new_null_array};
use datafusion::common::ScalarValue;
use firesteel_catalog::{Base, Column, FileFormat, FileSource, Result, Type, bail, error};
use itertools::Itertools;

use super::cells::Guess;
use super::listing::{FileVersion, ListedFile};
use super::scan::{OPEN_COST_BYTES, pack};
use super::{
    Batches, Cacheable, FilePartition, Layout, Request, RowGroup, Scannable, Split, Survey, csv,
    fingerprint, in_file, json, parquet,
};
use crate::error::FromDataFusion;
use crate::postgres::cast::cast;
use crate::postgres::coercion::{Coercion, coercion, common_type, is_number};
use crate::postgres::input;
use crate::postgres::settings::Settings;

/// Where a file has one of the table's columns.
#[derive(Clone, Hash)]
enum Origin {
    Column(usize),
    Folder(String),
    Absent,
}

struct File {
    version: FileVersion,
    /// Of its version, and of how its columns map to the table's.
    identity: u64,
    survey: Arc<Survey>,
    origins: Vec<Origin>,
}

pub struct FileTable {
    pub columns: Vec<Column>,
    files: Vec<Arc<File>>,
    source: FileSource,
}

/// Neighbouring pieces of one file.
#[derive(Clone)]
struct FileSplit {
    file: Arc<File>,
    pieces: Range<usize>,
}

/// Names in files are folded to lower case, as names in SQL are, unless two would then clash.
pub fn column_names(written: &[String]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (position, name) in written.iter().enumerate() {
        let name = name.trim();
        let clashes = written
            .iter()
            .any(|other| other.trim() != name && other.trim().eq_ignore_ascii_case(name));
        let name = match name {
            "" => format!("column{}", position + 1),
            _ if clashes || name.contains(|c: char| !c.is_alphanumeric() && c != '_') => {
                name.replace('\0', "")
            }
            _ => name.to_ascii_lowercase(),
        };
        let name = &name[..name.floor_char_boundary(input::NAME_LENGTH)];
        let numbered = (2..).map(|number| {
            format!("{}_{number}", &name[..name.floor_char_boundary(input::NAME_LENGTH - 6)])
        });
        let unused = [name.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|candidate| !names.contains(candidate));
        names.extend(unused);
    }
    names
}

fn merges_schemas(source: &FileSource) -> Result<bool> {
    source.options.get(super::MERGE_SCHEMA).map_or(Ok(false), |value| input::parse_bool(value))
}

/// The columns that all of `files` have, or any if schemas are merged, in types
/// that hold the values of each.
fn common_columns(source: &FileSource, files: &[(Arc<Survey>, ListedFile)]) -> Result<Vec<Column>> {
    let (mut columns, merges): (Vec<Column>, _) = (Vec::new(), merges_schemas(source)?);
    for (survey, file) in files.iter().filter(|(survey, _)| !survey.columns.is_empty()) {
        let names = |columns: &[Column]| {
            columns.iter().map(|column| column.name.clone()).sorted().join(", ")
        };
        if !columns.is_empty()
            && source.format != FileFormat::Json
            && !merges
            && names(&columns) != names(&survey.columns)
        {
            let mismatch = error!(
                BAD_FILE_FORMAT,
                "its columns are ({}), but earlier files have ({})",
                names(&survey.columns),
                names(&columns)
            );
            return Err(in_file(mismatch, &file.version.path));
        }
        for column in &survey.columns {
            let Some(known) = columns.iter_mut().find(|known| known.name == column.name) else {
                columns.push(column.clone());
                continue;
            };
            known.nullable |= column.nullable;
            let is_lossless = |ty: &Type| {
                is_number(*ty)
                    || matches!(ty.base, Base::Date | Base::Timestamp)
                    || known.ty == column.ty
            };
            known.ty = match common_type(&[known.ty, column.ty]) {
                _ if known.ty.is(Base::Unknown) => column.ty,
                _ if column.ty.is(Base::Unknown) => known.ty,
                Ok(ty) if is_lossless(&ty) => ty,
                _ if source.format != FileFormat::Parquet => Type::TEXT,
                _ => {
                    let mismatch = error!(
                        BAD_FILE_FORMAT,
                        "its column \"{}\" is {}, but earlier files have {}",
                        column.name,
                        column.ty,
                        known.ty
                    );
                    return Err(in_file(mismatch, &file.version.path));
                }
            };
        }
    }
    for column in columns.iter_mut().filter(|_| merges) {
        let has = |survey: &Survey| survey.columns.iter().any(|own| own.name == column.name);
        column.nullable |= !files.iter().all(|(survey, _)| has(survey));
    }
    for name in files
        .iter()
        .flat_map(|(_, file)| &file.folder_values)
        .map(|(name, _)| name.to_ascii_lowercase())
        .unique()
    {
        let mut guess = Guess::default();
        let values = files
            .iter()
            .flat_map(|(_, file)| &file.folder_values)
            .filter(|(own, _)| own.eq_ignore_ascii_case(&name));
        values.filter_map(|(_, value)| value.as_deref()).for_each(|value| guess.observe(value));
        if columns.iter().all(|column| column.name != name) {
            columns.push(Column::new(name, guess.plain_type()));
        }
    }
    columns
        .iter_mut()
        .filter(|column| column.ty.is(Base::Unknown))
        .for_each(|column| column.ty = Type::TEXT);
    Ok(columns)
}

impl FileTable {
    pub(super) fn new(
        source: &FileSource,
        files: Vec<(Arc<Survey>, ListedFile)>,
        declared: Option<&[Column]>,
    ) -> Result<Self> {
        let columns = match declared {
            Some(declared) => declared.to_vec(),
            None if files.is_empty() => bail!(
                UNDEFINED_FILE,
                "there is no {:?} file at \"{}\"",
                source.format,
                source.location.display()
            ),
            None => common_columns(source, &files)?,
        };
        let merges = merges_schemas(source)?;
        let may_be_by_position = declared.is_some() && source.format == FileFormat::Csv;
        let map = |(survey, listed): (Arc<Survey>, ListedFile)| {
            let in_folder = |column: &Column| {
                listed
                    .folder_values
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(&column.name))
            };
            let in_file_only =
                columns.iter().filter(|column| in_folder(column).is_none()).collect_vec();
            let is_by_position = may_be_by_position
                && !in_file_only.iter().all(|wanted| {
                    survey.columns.iter().any(|own| own.name.eq_ignore_ascii_case(&wanted.name))
                });
            let origin = |column: &Column| {
                let named = |is_match: fn(&str, &str) -> bool| {
                    survey.columns.iter().position(|own| is_match(&own.name, &column.name))
                };
                let own = match is_by_position {
                    true => in_file_only
                        .iter()
                        .take(survey.columns.len())
                        .position(|own| own.name == column.name),
                    false => named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case)),
                };
                match (own, in_folder(column)) {
                    (Some(own), _)
                        if source.format == FileFormat::Parquet
                            && coercion(survey.columns[own].ty, column.ty).is_none() =>
                    {
                        bail!(
                            DATATYPE_MISMATCH,
                            "its column \"{}\" is {}, which cannot be read as {}",
                            column.name,
                            survey.columns[own].ty,
                            column.ty
                        )
                    }
                    (Some(own), _) => Ok(Origin::Column(own)),
                    (None, Some((_, value))) => {
                        Ok(value.clone().map_or(Origin::Absent, Origin::Folder))
                    }
                    (None, None)
                        if declared.is_none()
                            || merges && column.nullable
                            || source.format == FileFormat::Json
                            || survey.pieces.is_empty() =>
                    {
                        Ok(Origin::Absent)
                    }
                    (None, None) => bail!(UNDEFINED_COLUMN, "it has no column \"{}\"", column.name),
                }
            };
            let origins: Vec<Origin> = columns
                .iter()
                .map(origin)
                .collect::<Result<_>>()
                .map_err(|error| in_file(error, &listed.version.path))?;
            Ok(Arc::new(File {
                identity: fingerprint((&listed.version, &origins)),
                version: listed.version,
                survey,
                origins,
            }))
        };
        Ok(Self {
            files: files.into_iter().map(map).collect::<Result<_>>()?,
            columns,
            source: source.clone(),
        })
    }

    /// Whether its values are not simply those that its files hold.
    pub fn has_conversions(&self) -> bool {
        self.source.format != FileFormat::Parquet || self.source.has_declared_columns
    }

    /// Changes whenever a file does.
    pub fn version(&self) -> u64 {
        fingerprint(self.files.iter().map(|file| file.identity).collect_vec())
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        let of = |file: &Arc<File>| {
            file.survey
                .notices
                .iter()
                .map(|notice| format!("file \"{}\": {notice}", file.version.path.display()))
                .collect_vec()
        };
        self.files.iter().flat_map(of).take(10)
    }
}

impl Scannable for FileTable {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn identity(&self) -> u64 {
        let FileSource { location, format, options, .. } = &self.source;
        fingerprint((
            location,
            format,
            options,
            self.columns.iter().map(|own| (&own.name, own.ty, own.nullable)).collect_vec(),
        ))
    }

    fn location(&self) -> Option<&Path> {
        Some(&self.source.location)
    }

    fn has_row_groups(&self) -> bool {
        self.source.format == FileFormat::Parquet
    }

    /// Splits large files, and packs small ones.
    fn partitions(
        &self,
        settings: &Settings,
        threads: usize,
        _: Option<&Request>,
    ) -> Vec<FilePartition> {
        let pieces = self
            .files
            .iter()
            .flat_map(|file| (0..file.survey.pieces.len()).map(move |index| (file, index)));
        let pieces = pieces.collect_vec();
        let size = |&(file, index): &(&Arc<File>, usize)| {
            file.survey.pieces[index].bytes.max(1).saturating_add(if index == 0 {
                OPEN_COST_BYTES
            } else {
                0
            })
        };
        // Row groups stay apart, for the storage cache.
        let is_text = self.source.format != FileFormat::Parquet;
        let partition = |run: Range<usize>| {
            let of_one_file =
                pieces[run].chunk_by(|one, other| is_text && Arc::ptr_eq(one.0, other.0));
            let split = |own: &[(&Arc<File>, usize)]| {
                let (file, first) = own[0];
                Arc::new(FileSplit { file: file.clone(), pieces: first..first + own.len() })
                    as Arc<dyn Split>
            };
            of_one_file.map(split).collect()
        };
        pack(&pieces.iter().map(size).collect_vec(), settings, threads)
            .into_iter()
            .map(partition)
            .collect()
    }
}

impl FileSplit {
    /// The requested columns that are in the file, each with its position there.
    fn own_columns(&self, request: &Request) -> Vec<(usize, Column)> {
        let own = |(position, column): &(usize, Column)| {
            if let Origin::Column(own) = self.file.origins[*position] {
                Some((own, column.clone()))
            } else {
                None
            }
        };
        request.columns.iter().filter_map(own).collect()
    }
}

impl Split for FileSplit {
    fn rows(&self) -> u64 {
        self.file.survey.pieces[self.pieces.clone()]
            .iter()
            .map(|piece| piece.rows)
            .fold(0, u64::saturating_add)
    }

    fn identity(&self) -> u64 {
        fingerprint((self.file.identity, &self.pieces))
    }

    fn cacheable(&self, request: &Request) -> Result<Option<Cacheable>> {
        let Layout::Parquet(footer) = &self.file.survey.layout else { return Ok(None) };
        let origin = |position: &usize| &self.file.origins[*position];
        // A conversion may depend on the connection's time zone or other settings.
        let is_fixed = |(position, column): &(usize, Column)| match origin(position) {
            Origin::Column(own) => {
                [self.file.survey.columns[*own].ty, column.ty].iter().all_equal()
                    || is_number(column.ty)
            }
            _ => !column.ty.is(Base::TimestampTz),
        };
        let key = |(position, column): &(usize, Column)| {
            fingerprint((origin(position), column.ty, column.nullable))
        };
        Ok(request.columns.iter().all(is_fixed).then(|| Cacheable {
            identity: fingerprint((&self.file.version, &self.pieces)),
            columns: request.columns.iter().map(key).collect(),
            is_ruled_out: footer
                .prune(self.pieces.clone(), request.pruning.as_deref(), &self.own_columns(request))
                .is_empty(),
            whole: Arc::new(self.clone()),
            live: None,
        }))
    }

    fn row_group(&self, request: &Request) -> Result<Option<RowGroup>> {
        let File { version, survey, origins, .. } = self.file.as_ref();
        let Layout::Parquet(footer) = &survey.layout else { return Ok(None) };
        let unconverted = |(position, wanted): &(usize, Column)| {
            let Origin::Column(own) = origins[*position] else { return None };
            let stored = &survey.columns[own];
            (stored.ty == wanted.ty && (wanted.nullable || !stored.nullable))
                .then_some((own, wanted.ty))
        };
        let columns = request.columns.iter().map(unconverted);
        RowGroup::open(&version.path, &footer.metadata, self.pieces.start, columns).map(Some)
    }

    fn read(&self, request: &Request, skipped: &dyn Fn(usize)) -> Result<Batches> {
        let (file, request) = (self.file.clone(), request.clone());
        let origins = request
            .columns
            .iter()
            .map(|(position, _)| file.origins[*position].clone())
            .collect_vec();
        let wanted = self.own_columns(&request);
        let (path, first) = (file.version.path.clone(), file.survey.pieces[self.pieces.start]);
        let raw = match &file.survey.layout {
            Layout::Parquet(footer) => {
                let kept = footer.prune(self.pieces.clone(), request.pruning.as_deref(), &wanted);
                skipped(self.pieces.len() - kept.len());
                parquet::read(&path, footer, kept, &wanted, request.context.clone())
            }
            Layout::Csv(layout) => {
                csv::read(&path, layout, first.offset, self.rows(), wanted, request.context.clone())
            }
            Layout::Json(layout) => json::read(
                &path,
                layout,
                first.offset,
                self.rows(),
                wanted,
                request.context.clone(),
            ),
        };
        let assemble = move |(found, rows): (Vec<ArrayRef>, usize)| {
            let mut found = found.into_iter();
            let mut column = |(origin, (_, column)): (&Origin, &(usize, Column))| {
                let values = match origin {
                    Origin::Column(_) => found.next(),
                    Origin::Folder(text) => {
                        let text: ArrayRef = Arc::new(StringViewArray::from(vec![text.as_str()]));
                        let value = cast(
                            &text,
                            Type::TEXT,
                            column.ty,
                            Coercion::Assignment,
                            &request.context,
                        )?;
                        Some(
                            ScalarValue::try_from_array(&value, 0)
                                .and_then(|value| value.to_array_of_size(rows))
                                .sql()?,
                        )
                    }
                    Origin::Absent => None,
                };
                match values.unwrap_or_else(|| new_null_array(&column.ty.arrow(), rows)) {
                    values if !column.nullable && values.null_count() > 0 => {
                        bail!(NOT_NULL_VIOLATION, "its column \"{}\" has a NULL", column.name)
                    }
                    values => Ok(values),
                }
            };
            let columns =
                origins.iter().zip(request.columns.iter()).map(&mut column).try_collect()?;
            request.batch(columns, rows)
        };
        let raw = raw.map_err(|error| in_file(error, &path))?;
        Ok(Box::new(
            raw.map(move |batch| batch.and_then(&assemble).map_err(|error| in_file(error, &path))),
        ))
    }
}
