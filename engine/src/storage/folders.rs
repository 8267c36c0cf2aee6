//! Columns whose values are in the names of folders, such as `year=2024`, and the folders that a
//! scan can leave out.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use firesteel_catalog::{Column, FileSource, Result};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::output::NULL_FOLDER;
use super::{Deferred, FileIndex, Scannable, Wanted, identity_of};
use crate::error::FromDataFusion;
use crate::exec::expression::compile;
use crate::postgres::context::Context;
use crate::postgres::input::parse_one;

/// Each `name=value` folder between a table's location and a file.
pub type FolderValues = Vec<(String, Option<String>)>;

pub fn folder_values(path: &str) -> FolderValues {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().replace('\0', "");
    let pairs = path.split('/').filter_map(|folder| folder.split_once('='));
    pairs
        .map(|(name, value)| (decode(name), (value != NULL_FOLDER).then(|| decode(value))))
        .collect()
}

/// Of two folders with one name, the inner one counts.
pub fn value_in<'a>(values: &'a FolderValues, column: &Column) -> Option<Option<&'a str>> {
    values
        .iter()
        .rfind(|(name, _)| name.eq_ignore_ascii_case(&column.name))
        .map(|own| own.1.as_deref())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Out,
    /// The folders in it may tell.
    Undecided,
    In,
}

pub struct FolderFilter {
    /// Those that the scan reads.
    columns: Vec<Column>,
    schema: SchemaRef,
    /// Each with the places of its columns.
    tests: Vec<(PhysicalExprRef, Vec<usize>)>,
    context: Arc<Context>,
}

impl FolderFilter {
    /// Of the conditions that are about `folder_columns` alone, if there are any.
    pub fn new(wanted: &Wanted, all: &[Column], folder_columns: &[String]) -> Result<Option<Self>> {
        let columns = wanted.columns.iter().map(|&at| all[at].clone()).collect_vec();
        let mut tests = Vec::new();
        for conjunct in wanted.conjuncts.iter().filter(|own| !own.is_volatile()) {
            let test = compile(conjunct, wanted.schema)?;
            let places = collect_columns(&test).iter().map(|own| own.index()).collect_vec();
            if !places.is_empty()
                && places.iter().all(|&at| folder_columns.contains(&columns[at].name))
            {
                tests.push((test, places));
            }
        }
        let fields = columns.iter().map(|own| Field::new(&own.name, own.ty.arrow(), true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        Ok((!tests.is_empty()).then(|| Self {
            columns,
            schema,
            tests,
            context: wanted.context.clone(),
        }))
    }

    /// A value that cannot be read or tested rules nothing out, so that the scan reports it.
    pub fn verdict(&self, values: &FolderValues) -> Verdict {
        let known = self.columns.iter().map(|own| value_in(values, own)).collect_vec();
        let value = |(column, text): (&Column, &Option<Option<&str>>)| match text.flatten() {
            Some(text) => parse_one(text, column.ty, &self.context),
            None => Ok(new_null_array(&column.ty.arrow(), 1)),
        };
        let row = self.columns.iter().zip(&known).map(value).collect::<Result<Vec<ArrayRef>>>();
        let Ok(row) = row.and_then(|row| Ok(RecordBatch::try_new(self.schema.clone(), row)?))
        else {
            return Verdict::In;
        };
        let verdict = |(test, places): &(PhysicalExprRef, Vec<usize>)| {
            if places.iter().any(|&at| known[at].is_none()) {
                return Verdict::Undecided;
            }
            match test.evaluate(&row).and_then(|own| own.into_array(1)).sql() {
                Ok(passes) if passes.as_boolean_opt().is_some_and(|own| own.true_count() == 0) => {
                    Verdict::Out
                }
                _ => Verdict::In,
            }
        };
        self.tests.iter().map(verdict).min().unwrap_or(Verdict::In)
    }
}

/// A table whose columns are known, so that its files need not be until a scan's filter is.
pub struct Unlisted {
    pub index: Arc<FileIndex>,
    pub source: FileSource,
    pub columns: Arc<[Column]>,
}

impl Deferred for Unlisted {
    fn identity(&self) -> Option<u64> {
        Some(identity_of(&self.source, &self.columns))
    }

    fn open(&self, wanted: &Wanted) -> Result<Arc<dyn Scannable>> {
        let filter = FolderFilter::new(wanted, &self.columns, &self.source.folder_columns)?;
        let files = self.index.list(
            &self.source,
            wanted.context.settings().listing_max_age,
            filter.as_ref(),
        )?;
        Ok(Arc::new(self.index.table(&self.source, &self.columns, files)?))
    }
}
