//! The columns of a table over files, and where each file has them.

use firesteel_catalog::{
    Base, Column, Error, FileFormat, FileSource, MAX_PRECISION, Modifier, Result, Type, bail, error,
};
use itertools::Itertools;

use super::folders::value_in;
use super::table::Surveyed;
use super::text::Guess;
use super::{MERGE_SCHEMA, flag};
use crate::parse::parse_columns;
use crate::postgres::coercion::{coercion, common_type, is_number};
use crate::postgres::input;

/// The option of this name adds a column of this name, with each row's file.
const FILENAME: &str = "filename";

/// Where a file has one of the table's columns.
#[derive(Clone, Hash)]
pub enum Origin {
    Column(usize),
    /// The same text for every row, such as the value in a folder's name.
    Constant(String),
    Absent,
    /// This number, plus each row's line.
    Place(i64),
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

/// A type that holds the values of both, if there is one.
fn widened(one: Type, other: Type, format: FileFormat) -> Option<Type> {
    let scale = |ty: Type| ty.decimal().map(|own| own.1).or(ty.is_integer().then_some(0));
    let is_lossless = |ty: &Type| is_number(*ty) || matches!(ty.base, Base::Date | Base::Timestamp);
    Some(match (scale(one), scale(other)) {
        _ if one == other || other.is(Base::Unknown) => one,
        _ if one.is(Base::Unknown) => other,
        (Some(a), Some(b)) if format != FileFormat::Parquet => {
            Type::NUMERIC.with(Modifier::Decimal(MAX_PRECISION, a.max(b)))
        }
        _ if format == FileFormat::Json && [one, other].contains(&Type::JSONB) => Type::JSONB,
        _ => {
            let common = common_type(&[one, other]).ok().filter(is_lossless);
            common.or((format != FileFormat::Parquet).then_some(Type::TEXT))?
        }
    })
}

/// Whether reading values of `own` as `wanted` changes none of them. One out of range fails.
fn fits(own: Type, wanted: Type, format: FileFormat) -> bool {
    widened(wanted, own, format) == Some(wanted)
        || own.is_integer() && is_number(wanted)
        || own.decimal().zip(wanted.decimal()).is_some_and(|(own, wanted)| own.1 <= wanted.1)
        || own == Type::DATE && wanted == Type::TIMESTAMPTZ
}

fn listed(columns: &[Column]) -> String {
    columns.iter().map(|column| &column.name).sorted().join(", ")
}

/// The columns of the `types` option.
fn overrides(source: &FileSource) -> Result<Vec<Column>> {
    let given = source.options.get("types").map_or(Ok(Vec::new()), |text| parse_columns(text));
    given.map_err(|error| error.about("the option types"))
}

/// The names of the columns that the folders of `files` give values for.
pub fn folder_columns(files: &[Surveyed]) -> Vec<String> {
    let names = files.iter().flat_map(|own| &own.file.folder_values).map(|own| &own.0).unique();
    names.map(|name| name.to_ascii_lowercase()).unique().collect()
}

/// The columns that all of `files` have, or any if schemas are merged, in types that hold the
/// values of each.
pub fn common_columns(source: &FileSource, files: &[Surveyed]) -> Result<Vec<Column>> {
    let (mut columns, mut previous) = (Vec::<Column>::new(), None);
    let Matcher { merges, has_filename, overridden: given, .. } = Matcher::new(source)?;
    for Surveyed { file, survey } in files.iter().filter(|own| !own.survey.columns.is_empty()) {
        let (own, is_first) = (&survey.columns, columns.is_empty());
        if previous.replace(own) == Some(own) {
            continue;
        }
        if !is_first && !merges && listed(&columns) != listed(own) {
            let mismatch = error!(
                BAD_FILE_FORMAT,
                "its columns are ({}), but earlier files have ({})",
                listed(own),
                listed(&columns)
            );
            return Err(file
                .version
                .location
                .error(mismatch.with_hint("The option mergeSchema lets files differ.")));
        }
        columns
            .iter_mut()
            .for_each(|known| known.nullable |= own.iter().all(|own| own.name != known.name));
        for column in own {
            let Some(known) = columns.iter_mut().find(|known| known.name == column.name) else {
                columns.push(Column { nullable: column.nullable || !is_first, ..column.clone() });
                continue;
            };
            let conflict = || {
                error!(
                    BAD_FILE_FORMAT,
                    "its column \"{}\" is {}, but earlier files have {}",
                    column.name,
                    column.ty,
                    known.ty
                )
            };
            let chosen = given.iter().find(|own| own.name == column.name).map(|own| own.ty);
            let ty = chosen.or_else(|| widened(known.ty, column.ty, source.format));
            (known.ty, known.nullable) = (
                ty.ok_or_else(|| file.version.location.error(conflict()))?,
                known.nullable || column.nullable,
            );
        }
    }
    for name in folder_columns(files) {
        let (mut guess, mut column) = (Guess::default(), Column::new(name, Type::TEXT));
        let values = files
            .iter()
            .filter_map(|own| value_in(&own.file.folder_values, &column)?)
            .collect_vec();
        // A word such as `none` is a value here, as NULL has a spelling of its own.
        values.iter().for_each(|value| guess.observe_exactly(value));
        column.ty = guess.plain_type();
        match columns.iter_mut().find(|own| own.name == column.name) {
            Some(known) => known.nullable = true,
            None => columns.push(column),
        }
    }
    for column in given {
        match columns.iter_mut().find(|own| own.name == column.name) {
            Some(known) => known.ty = column.ty,
            None if merges => columns.push(column),
            None => bail!(
                UNDEFINED_COLUMN,
                "the option types names \"{}\", but the columns are ({})",
                column.name,
                listed(&columns)
            ),
        }
    }
    if has_filename {
        if columns.iter().any(|own| own.name == FILENAME) {
            bail!(DUPLICATE_COLUMN, "the files have a column named \"{FILENAME}\" already");
        }
        columns.push(Column::new(FILENAME, Type::TEXT));
    }
    columns
        .iter_mut()
        .filter(|column| column.ty.is(Base::Unknown))
        .for_each(|column| column.ty = Type::TEXT);
    Ok(columns)
}

/// Finds a table's columns in its files.
pub struct Matcher<'a> {
    source: &'a FileSource,
    merges: bool,
    has_filename: bool,
    overridden: Vec<Column>,
}

impl<'a> Matcher<'a> {
    pub fn new(source: &'a FileSource) -> Result<Self> {
        let merges = source.format == FileFormat::Json || flag(source, MERGE_SCHEMA, false)?;
        Ok(Self {
            source,
            merges,
            has_filename: flag(source, FILENAME, false)?,
            overridden: overrides(source)?,
        })
    }

    /// If the file's path gives the column's value.
    pub fn in_path(&self, Surveyed { file, .. }: &Surveyed, column: &Column) -> Option<Origin> {
        if self.has_filename && column.name == FILENAME {
            return Some(Origin::Constant(file.version.location.to_string()));
        }
        let value = value_in(&file.folder_values, column)?;
        Some(value.map_or(Origin::Absent, |text| Origin::Constant(text.to_owned())))
    }

    pub fn by_name(file: &Surveyed, column: &Column) -> Option<usize> {
        let named = |is_match: fn(&str, &str) -> bool| {
            file.survey.columns.iter().position(|own| is_match(&own.name, &column.name))
        };
        named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case))
    }

    /// The file's column `own`, if it can be read as `column`.
    pub fn checked(&self, file: &Surveyed, own: usize, column: &Column) -> Result<Origin> {
        let (FileSource { format, has_fixed_columns, .. }, found) =
            (self.source, file.survey.columns[own].ty);
        let conflict = |verb: &str| {
            error!(
                DATATYPE_MISMATCH,
                "its column \"{}\" is {found}, which {verb} {}", column.name, column.ty
            )
        };
        if *format == FileFormat::Parquet && coercion(found, column.ty).is_none() {
            return Err(conflict("cannot be read as"));
        }
        if *has_fixed_columns
            && !fits(found, column.ty, *format)
            && self.overridden.iter().all(|own| own.name != column.name)
        {
            let error = file
                .survey
                .notices
                .iter()
                .fold(conflict("does not fit the table's"), Error::with_detail);
            return Err(error.with_hint(
                "CRAWL or CREATE OR REPLACE TABLE takes the columns from the files again.",
            ));
        }
        Ok(Origin::Column(own))
    }

    pub fn origins(&self, file: &Surveyed, columns: &[Column]) -> Result<Vec<Origin>> {
        let found = columns
            .iter()
            .map(|own| self.in_path(file, own).ok_or_else(|| Self::by_name(file, own)))
            .collect_vec();
        let is_by_position = self.source.has_declared_columns
            && self.source.format == FileFormat::Csv
            && !self.merges
            && found.iter().any(|own| matches!(own, Err(None)));
        let mut positions = 0..file.survey.columns.len();
        let origin = |(column, found): (&Column, Result<Origin, Option<usize>>)| match found {
            Ok(origin) => Ok(origin),
            Err(named) => match if is_by_position { positions.next() } else { named } {
                Some(own) => self.checked(file, own, column),
                None if self.source.follows_files()
                    || self.merges && column.nullable
                    || file.survey.pieces.is_empty() =>
                {
                    Ok(Origin::Absent)
                }
                None => bail!(UNDEFINED_COLUMN, "it has no column \"{}\"", column.name),
            },
        };
        columns.iter().zip(found).map(origin).collect()
    }
}
