//! The values of Spark's settings.

use firesteel_catalog::Result;

use super::{MAX_PARTITIONS, Settings, invalid};
use crate::cache::Level;
use crate::postgres::input::parse_bool;

/// These size or tune the parts of a cluster, which one process does not have.
const RESOURCE_PREFIXES: &str = "app. broadcast. cores. default.parallelism driver. \
    dynamicallocation. executor. executorenv. io.compression. kryo. kryoserializer. kubernetes. \
    locality. master memory. network. rdd.compress reducer. rpc. scheduler. serializer shuffle. \
    speculation storage. task. yarn.";

#[derive(Clone, Debug, Default)]
pub struct SparkSettings {
    pub max_records_per_file: Option<usize>,
    /// The largest side, in bytes, that a join shares without a hint. With -1, none is so small.
    pub broadcast_threshold: Option<i64>,
    pub advisory_partition_bytes: u64,
    pub prunes_files: bool,
    pub merges_schemas: bool,
}

/// Whether `name` is accepted only so that scripts for Spark run.
pub fn is_resource_setting(name: &str) -> bool {
    name.to_ascii_lowercase()
        .strip_prefix("spark.")
        .is_some_and(|rest| RESOURCE_PREFIXES.split(' ').any(|prefix| rest.starts_with(prefix)))
}

fn size(value: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(value).ok()
}

fn positive_size(value: &str) -> Result<u64> {
    size(value).filter(|&bytes| bytes > 0).ok_or_else(|| invalid("a size such as 128MB"))
}

pub fn assign_partition_bytes(settings: &mut Settings, value: &str) -> Result<String> {
    settings.max_partition_bytes = positive_size(value)?;
    Ok(value.to_owned())
}

pub fn assign_advisory_bytes(settings: &mut Settings, value: &str) -> Result<String> {
    settings.spark.advisory_partition_bytes = positive_size(value)?;
    Ok(value.to_owned())
}

pub fn assign_broadcast_threshold(settings: &mut Settings, value: &str) -> Result<String> {
    settings.spark.broadcast_threshold = match size(value).map(i64::try_from) {
        Some(Ok(bytes)) => Some(bytes),
        _ if value == "-1" => Some(-1),
        _ if value.eq_ignore_ascii_case("auto") => None,
        _ => return Err(invalid("auto, -1 or a size such as 10MB")),
    };
    Ok(value.to_owned())
}

pub fn assign_records_per_file(settings: &mut Settings, value: &str) -> Result<String> {
    let count: i64 = value.parse().map_err(|_| invalid("a number of rows, or 0 for no limit"))?;
    settings.spark.max_records_per_file = usize::try_from(count).ok().filter(|&count| count > 0);
    Ok(count.to_string())
}

pub fn assign_filter_pushdown(settings: &mut Settings, value: &str) -> Result<String> {
    settings.spark.prunes_files = parse_bool(value)?;
    Ok(settings.spark.prunes_files.to_string())
}

pub fn assign_merge_schema(settings: &mut Settings, value: &str) -> Result<String> {
    settings.spark.merges_schemas = parse_bool(value)?;
    Ok(settings.spark.merges_schemas.to_string())
}

pub fn assign_shuffle_partitions(settings: &mut Settings, value: &str) -> Result<String> {
    let count = value.parse().ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    settings.shuffle_partitions =
        count.ok_or_else(|| invalid(&format!("a number from 1 to {MAX_PARTITIONS}")))?;
    Ok(settings.shuffle_partitions.to_string())
}

pub fn assign_cache_level(settings: &mut Settings, value: &str) -> Result<String> {
    settings.cache_level = Level::named(value)?;
    Ok(settings.cache_level.name.to_owned())
}
