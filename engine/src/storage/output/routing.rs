//! Which folder and file each row goes to.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use firesteel_catalog::{Base, Column, Host, Result, StoredType, Type, partition_name};
use itertools::Itertools;
use murmur3::murmur3_32_of_slice;

/// What Hive and Spark call the folder of NULLs.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

pub fn can_bucket(ty: Type) -> bool {
    StoredType::has_bounds(ty) && !ty.is(Base::Bool)
}

/// Murmur3, over the bytes that Iceberg and DuckLake define. The hash of one key seeds the next.
/// A row whose keys are all NULL has no bucket.
pub fn buckets_of(keys: &[ArrayRef], count: u32) -> Result<UInt32Array> {
    let mut hashes = vec![None; keys.first().map_or(0, |key| key.len())];
    for key in keys {
        let mut mix = |row: usize, bytes: &[u8]| {
            hashes[row] = Some(murmur3_32_of_slice(bytes, hashes[row].unwrap_or(0)));
        };
        let rows = (0..key.len()).filter(|&row| key.is_valid(row));
        match key.data_type() {
            DataType::Utf8View => {
                let texts = key.as_string_view();
                rows.for_each(|row| mix(row, texts.value(row).as_bytes()));
            }
            DataType::FixedSizeBinary(_) => {
                let values = key.as_fixed_size_binary();
                rows.for_each(|row| mix(row, values.value(row)));
            }
            DataType::Decimal128(..) => {
                let values = key.as_primitive::<Decimal128Type>();
                rows.for_each(|row| mix(row, &values.value(row).to_le_bytes()));
            }
            _ => {
                let wide = cast(key, &DataType::Int64)?;
                let values = wide.as_primitive::<Int64Type>();
                rows.for_each(|row| mix(row, &values.value(row).to_le_bytes()));
            }
        }
    }
    Ok(hashes.into_iter().map(|hash| hash.map(|hash| (hash & i32::MAX as u32) % count)).collect())
}

/// Where the rows with one partition, bucket and file number go.
#[derive(Clone, Default)]
pub struct Route {
    /// Under the table's folder. Empty, or ends with `/`.
    pub folder: String,
    pub partition: Vec<Option<String>>,
    pub bucket: Option<u32>,
}

pub struct Router {
    columns: Arc<[Column]>,
    partition_by: Vec<usize>,
    buckets: Option<(Vec<usize>, u32)>,
    /// Whether batches end with a column of file numbers.
    has_numbers: bool,
    known: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    pub routes: Vec<Route>,
}

impl Router {
    /// `partition_by` and `buckets` have positions among `columns`.
    pub fn new(
        columns: Arc<[Column]>,
        partition_by: Vec<usize>,
        buckets: Option<(Vec<usize>, u32)>,
        has_numbers: bool,
    ) -> Self {
        let mut router = Self {
            columns,
            partition_by,
            buckets,
            has_numbers,
            known: HashMap::default(),
            routes: Vec::new(),
        };
        if router.has_one_route() {
            router.routes.push(Route::default());
        }
        router
    }

    pub fn has_one_route(&self) -> bool {
        self.partition_by.is_empty() && self.buckets.is_none() && !self.has_numbers
    }

    /// The rows of `batch` by their place in `routes`, in their order.
    pub fn split(
        &mut self,
        batch: &RecordBatch,
        host: &dyn Host,
    ) -> Result<Vec<(usize, RecordBatch)>> {
        let pick = |positions: &[usize]| {
            positions.iter().map(|&at| batch.column(at).clone()).collect_vec()
        };
        let buckets = self.buckets.as_ref().map(|(keys, count)| buckets_of(&pick(keys), *count));
        let (buckets, mut keys) = (buckets.transpose()?, pick(&self.partition_by));
        keys.extend(buckets.clone().map(|numbers| Arc::new(numbers) as ArrayRef));
        keys.extend(batch.columns().last().filter(|_| self.has_numbers).cloned());
        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
        let mut members = vec![Vec::new(); self.routes.len()];
        for (row, key) in RowConverter::new(fields)?.convert_columns(&keys)?.iter().enumerate() {
            let route = match self.known.get(key.data()) {
                Some(&route) => route,
                None => {
                    let bucket =
                        buckets.as_ref().map(|all| all.is_valid(row).then(|| all.value(row)));
                    self.routes.push(self.route(&batch.slice(row, 1), bucket, host)?);
                    self.known.insert(key.data().into(), members.len());
                    members.push(Vec::new());
                    members.len() - 1
                }
            };
            members[route].push(row as u32);
        }
        let used = members.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        used.map(|(route, rows)| Ok((route, take_record_batch(batch, &UInt32Array::from(rows))?)))
            .collect()
    }

    fn route(
        &self,
        row: &RecordBatch,
        bucket: Option<Option<u32>>,
        host: &dyn Host,
    ) -> Result<Route> {
        let mut route = Route { bucket: bucket.flatten(), ..Route::default() };
        for &position in &self.partition_by {
            let column = &self.columns[position];
            let spelled = host.spell(row.column(position), column.ty)?;
            let mut value = spelled.as_string_view().iter().next().flatten();
            if column.ty.is(Base::Bool) {
                value = value.map(|digit| if digit == "1" { "true" } else { "false" });
            }
            route.folder += &hive_folder(&column.name, value);
            route.partition.push(value.map(str::to_owned));
        }
        if let Some(bucket) = bucket {
            route.folder += &hive_folder("bucket", bucket.map(|own| own.to_string()).as_deref());
        }
        Ok(route)
    }
}

fn hive_folder(column: &str, value: Option<&str>) -> String {
    /// Leaves room in a folder's name for the longest value.
    const MAX_COLUMN_BYTES: usize = 54;
    let mut column = partition_name(column);
    column.truncate(column.floor_char_boundary(MAX_COLUMN_BYTES));
    format!("{column}={}/", escaped_value(value))
}

/// What follows the `=` in a folder's name. A long value ends with `~` and a digest.
pub fn escaped_value(value: Option<&str>) -> String {
    match value {
        None => NULL_FOLDER.to_owned(),
        Some(NULL_FOLDER) => format!("%5F{}", &NULL_FOLDER[1..]),
        Some(value) => partition_name(value),
    }
}
