//! Which files, row groups and rows a predicate rules out.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array, new_null_array};
use arrow::compute::interleave;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as PlanColumn, ScalarValue};

use firesteel_catalog::{Buckets, Column, DataFile, Part, StoredType};
use itertools::Itertools;
use std::sync::Arc;

use super::reader::{Footer, GroupBounds};
use crate::storage::Request;
use crate::storage::output::buckets_of;

/// Whether each container may have a row that the request wants.
fn verdicts(request: &Request, statistics: &impl PruningStatistics) -> Vec<bool> {
    let pruned = request.pruning.as_ref().and_then(|pruning| pruning.prune(statistics).ok());
    pruned.unwrap_or_else(|| vec![true; statistics.num_containers()])
}

/// Uses the catalog alone, and opens no file.
pub fn prune_files(files: &mut Vec<&Part<DataFile>>, buckets: Option<&Buckets>, request: &Request) {
    let mut verdicts = verdicts(request, &Files { files, request }).into_iter();
    let wanted = buckets.and_then(|buckets| wanted_buckets(buckets, request));
    files.retain(|file| {
        let is_in_bucket = |(wanted, own): (&HashSet<u32>, u32)| wanted.contains(&own);
        verdicts.next().unwrap_or(true)
            && wanted.as_ref().zip(file.source.bucket).is_none_or(is_in_bucket)
    });
}

pub fn prune_groups(footer: &Footer, request: &Request) -> Vec<bool> {
    verdicts(request, &Groups { footer, request })
}

pub fn pinned_columns(request: &Request) -> impl Iterator<Item = (&Column, ArrayRef)> {
    let pinned = request.pinned().map(|(place, values)| (&request.columns[place].1, values));
    pinned.filter(|(column, _)| StoredType::has_bounds(column.ty))
}

fn wanted_buckets(buckets: &Buckets, request: &Request) -> Option<HashSet<u32>> {
    let values_of = |&id| Some(pinned_columns(request).find(|(column, _)| column.id == id)?.1);
    let keys: Vec<ArrayRef> = buckets.columns.iter().map(values_of).collect::<Option<_>>()?;
    let is_one_list = keys.len() == 1 || keys.iter().all(|values| values.len() == 1);
    let numbers = buckets_of(&keys, buckets.count).ok().filter(|_| is_one_list)?;
    Some(numbers.iter().flatten().collect())
}

struct Files<'a> {
    files: &'a [&'a Part<DataFile>],
    request: &'a Request,
}

impl Files<'_> {
    fn bounds(&self, column: &PlanColumn, end: usize) -> Option<ArrayRef> {
        let column = self.request.column(&column.name)?;
        let unknown = new_null_array(&column.ty.arrow(), 2);
        let range = |file: &&'_ Part<DataFile>| {
            file.source.bounds.get(&column.id).map_or(&unknown, |bounds| &bounds.range).clone()
        };
        let ranges = self.files.iter().map(range).collect_vec();
        let picks = (0..ranges.len()).map(|file| (file, end)).collect_vec();
        interleave(&ranges.iter().map(AsRef::as_ref).collect_vec(), &picks).ok()
    }
}

impl PruningStatistics for Files<'_> {
    fn min_values(&self, column: &PlanColumn) -> Option<ArrayRef> {
        self.bounds(column, 0)
    }

    fn max_values(&self, column: &PlanColumn) -> Option<ArrayRef> {
        self.bounds(column, 1)
    }

    fn num_containers(&self) -> usize {
        self.files.len()
    }

    fn null_counts(&self, column: &PlanColumn) -> Option<ArrayRef> {
        let id = self.request.column(&column.name)?.id;
        let counts = self.files.iter().map(|file| Some(file.source.bounds.get(&id)?.nulls));
        Some(Arc::new(counts.collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = self.files.iter().map(|file| file.source.rows.into());
        Some(Arc::new(UInt64Array::from_iter_values(counts)))
    }

    fn contained(&self, _: &PlanColumn, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

struct Groups<'a> {
    footer: &'a Footer,
    request: &'a Request,
}

impl Groups<'_> {
    fn bounds(&self, column: &PlanColumn) -> Option<GroupBounds> {
        self.footer.bounds(self.request.column(&column.name)?)
    }
}

impl PruningStatistics for Groups<'_> {
    fn min_values(&self, column: &PlanColumn) -> Option<ArrayRef> {
        Some(self.bounds(column)?.least)
    }

    fn max_values(&self, column: &PlanColumn) -> Option<ArrayRef> {
        Some(self.bounds(column)?.greatest)
    }

    fn num_containers(&self) -> usize {
        self.footer.groups()
    }

    fn null_counts(&self, column: &PlanColumn) -> Option<ArrayRef> {
        Some(Arc::new(self.bounds(column)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = (0..self.footer.groups()).map(|group| self.footer.group_rows(group) as u64);
        Some(Arc::new(UInt64Array::from_iter_values(counts)))
    }

    fn contained(&self, _: &PlanColumn, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
