//! The settings that SET and SHOW reach. A value that would have no effect is refused.

mod role;
mod spark;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use firesteel_catalog::{Error, Oid, Result, SUPERUSER_OID, bail, error};
use spark::SparkSettings;
pub use spark::is_resource_setting;

use super::context::Severity;
use super::datetime::Zone;
use super::datetime::output::write_offset;
use super::input::parse_bool;
use super::names::split_identifiers;
use crate::cache::Level;

/// The most partitions that a hint or a setting may ask for.
pub const MAX_PARTITIONS: usize = 10_000;
pub const SERVER_VERSION: &str = "16.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Connection,
    Transaction,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Each setting as SHOW gives it, by its name in lower case.
    shown: BTreeMap<String, String>,
    /// What RESET returns to: the defaults, and the client's start-up options.
    initial: Arc<BTreeMap<String, String>>,
    /// What `session_user` and `current_user` name.
    pub session_role: Oid,
    pub role: Oid,
    /// How long a client may send nothing, outside a transaction and inside one.
    pub idle_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub zone: Zone,
    pub search_path: Vec<String>,
    pub extra_float_digits: i32,
    pub statement_timeout: Option<Duration>,
    pub fast_paths: bool,
    pub storage_cache: bool,
    pub cache_level: Level,
    pub shuffle_partitions: usize,
    pub max_partition_bytes: u64,
    pub spark: SparkSettings,
    pub lock_timeout: Option<Duration>,
    pub snapshot_retention: Duration,
    /// How old a listing of S3 may be for a query to use it.
    pub listing_max_age: Duration,
    /// Whether a transaction keeps one snapshot, as a SERIALIZABLE one does too.
    pub is_repeatable_read: bool,
    pub is_serializable: bool,
    pub is_read_only: bool,
    lowest_message: usize,
}

/// Checks a new value, takes it into the typed fields, and gives the text that SHOW prints.
type Assign = fn(&mut Settings, &str) -> Result<String>;

enum Access {
    ReadOnly,
    /// Can be set, but only to one of these spellings of what it already is.
    Fixed(&'static [&'static str]),
    Free(Assign),
}

pub struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    /// Whether clients are told of every change.
    pub is_reported: bool,
    access: Access,
}

impl Definition {
    /// As `pg_settings` says who may change it.
    pub fn context(&self) -> &'static str {
        if let Access::ReadOnly = self.access { "internal" } else { "user" }
    }
}

const fn quiet(name: &'static str, default: &'static str, access: Access) -> Definition {
    Definition { name, default, is_reported: false, access }
}

const fn reported(name: &'static str, default: &'static str, access: Access) -> Definition {
    Definition { name, default, is_reported: true, access }
}

const ON: &[&str] = &["on", "true", "yes", "1"];
const OFF: &[&str] = &["off", "false", "no", "0"];
const MESSAGE_LEVELS: [&str; 9] =
    ["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];

use Access::{Fixed, Free, ReadOnly};

pub const DEFINITIONS: &[Definition] = &[
    reported("application_name", "", Free(|_, value| Ok(value.to_owned()))),
    quiet("bytea_output", "hex", Fixed(&["hex"])),
    reported("client_encoding", "UTF8", Free(assign_encoding)),
    quiet("client_min_messages", "notice", Free(assign_lowest_message)),
    reported("DateStyle", "ISO, MDY", Fixed(&["iso", "iso,mdy", "mdy", "mdy,iso", "iso,us"])),
    quiet("default_transaction_isolation", "read committed", Free(assign_isolation)),
    reported(
        "default_transaction_read_only",
        "off",
        Free(|_, value| Ok(on_or_off(parse_bool(value)?))),
    ),
    quiet("extra_float_digits", "1", Free(assign_float_digits)),
    quiet("firesteel.fast_paths", "on", Free(assign_fast_paths)),
    quiet("firesteel.listing_max_age", "10s", Free(assign_listing_age)),
    quiet("firesteel.snapshot_retention", "7d", Free(assign_retention)),
    quiet("firesteel.storage_cache", "on", Free(assign_storage_cache)),
    quiet(
        "idle_in_transaction_session_timeout",
        "0",
        Free(|own, value| assign_timeout(&mut own.idle_in_transaction_timeout, value)),
    ),
    quiet(
        "idle_session_timeout",
        "0",
        Free(|own, value| assign_timeout(&mut own.idle_timeout, value)),
    ),
    reported("in_hot_standby", "off", ReadOnly),
    reported("integer_datetimes", "on", ReadOnly),
    reported("IntervalStyle", "postgres", Fixed(&["postgres"])),
    reported("is_superuser", "on", ReadOnly),
    quiet("jit", "off", Fixed(OFF)),
    quiet("lc_collate", "C", ReadOnly),
    quiet("lc_ctype", "C.UTF-8", ReadOnly),
    quiet("lock_timeout", "0", Free(|own, value| assign_timeout(&mut own.lock_timeout, value))),
    quiet("max_identifier_length", "63", ReadOnly),
    quiet("max_index_keys", "32", ReadOnly),
    quiet("password_encryption", "scram-sha-256", Fixed(&["scram-sha-256"])),
    quiet("role", "none", ReadOnly),
    quiet("search_path", "\"$user\", public", Free(assign_search_path)),
    reported("server_encoding", "UTF8", ReadOnly),
    reported("server_version", SERVER_VERSION, ReadOnly),
    quiet("server_version_num", "160000", ReadOnly),
    reported("session_authorization", "", ReadOnly),
    quiet(
        "spark.sql.adaptive.advisoryPartitionSizeInBytes",
        "64MB",
        Free(spark::assign_advisory_bytes),
    ),
    quiet("spark.sql.autoBroadcastJoinThreshold", "auto", Free(spark::assign_broadcast_threshold)),
    quiet(
        "spark.sql.defaultCacheStorageLevel",
        Level::DEFAULT.name,
        Free(spark::assign_cache_level),
    ),
    quiet("spark.sql.files.maxPartitionBytes", "128MB", Free(spark::assign_partition_bytes)),
    quiet("spark.sql.files.maxRecordsPerFile", "0", Free(spark::assign_records_per_file)),
    quiet("spark.sql.parquet.filterPushdown", "true", Free(spark::assign_filter_pushdown)),
    quiet("spark.sql.parquet.mergeSchema", "false", Free(spark::assign_merge_schema)),
    quiet("spark.sql.shuffle.partitions", "1", Free(spark::assign_shuffle_partitions)),
    reported("standard_conforming_strings", "on", Fixed(ON)),
    quiet(
        "statement_timeout",
        "0",
        Free(|own, value| assign_timeout(&mut own.statement_timeout, value)),
    ),
    reported("TimeZone", "UTC", Free(assign_zone)),
    quiet("transaction_isolation", "read committed", Free(assign_own_isolation)),
    quiet("transaction_read_only", "off", Free(assign_read_only)),
];

fn definition(name: &str) -> Option<&'static Definition> {
    let name =
        if name.eq_ignore_ascii_case("spark.sql.session.timeZone") { "TimeZone" } else { name };
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}

/// The spelling by which a setting is shown.
pub fn proper_name(name: &str) -> &str {
    definition(name).map_or(name, |definition| definition.name)
}

fn unrecognized(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

impl Settings {
    /// What a query's values can depend on. Rows computed under other such settings are stale.
    pub fn affecting_values(&self) -> impl std::hash::Hash + '_ {
        let is_custom = |name: &str| {
            name.contains('.') && definition(name).is_none() && !is_resource_setting(name)
        };
        let named = self.shown.iter().filter(|(name, _)| *name == "timezone" || is_custom(name));
        (named.collect::<Vec<_>>(), &self.search_path, self.extra_float_digits.min(1))
    }

    /// The defaults with `options` applied.
    pub fn new(cores: usize, options: &[(String, String)]) -> Result<Self> {
        let mut settings = Self {
            shown: BTreeMap::new(),
            initial: Arc::default(),
            session_role: SUPERUSER_OID,
            role: SUPERUSER_OID,
            idle_timeout: None,
            idle_in_transaction_timeout: None,
            zone: Zone::utc(),
            search_path: Vec::new(),
            extra_float_digits: 0,
            statement_timeout: None,
            fast_paths: false,
            storage_cache: false,
            cache_level: Level::DEFAULT,
            shuffle_partitions: 0,
            max_partition_bytes: 0,
            spark: SparkSettings::default(),
            lock_timeout: None,
            snapshot_retention: Duration::ZERO,
            listing_max_age: Duration::ZERO,
            is_repeatable_read: false,
            is_serializable: false,
            is_read_only: false,
            lowest_message: 0,
        };
        for definition in DEFINITIONS {
            if let Free(assign) = definition.access {
                assign(&mut settings, definition.default)?;
            }
            settings
                .shown
                .insert(definition.name.to_ascii_lowercase(), definition.default.to_owned());
        }

        settings.set("spark.sql.shuffle.partitions", &cores.to_string())?;
        options.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        settings.initial = Arc::new(settings.shown.clone());
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        let shown = self.shown.get(&proper_name(name).to_ascii_lowercase());
        shown.map(String::as_str).ok_or_else(|| unrecognized(name))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, key) = (proper_name(name), proper_name(name).to_ascii_lowercase());
        let shown = match definition(name).map(|definition| &definition.access) {
            Some(ReadOnly) => {
                bail!(CANNOT_CHANGE_SETTING, "parameter \"{name}\" cannot be changed")
            }
            Some(Fixed(spellings))
                if spellings.contains(&value.to_ascii_lowercase().replace(' ', "").as_str()) =>
            {
                return Ok(());
            }
            Some(Fixed(_)) => return Err(Error::unsupported(format_args!("{name} = '{value}'"))),
            Some(Free(assign)) => assign(self, value).map_err(|cause| match cause.state().0 {
                "0A000" => cause,
                _ => error!(
                    INVALID_PARAMETER_VALUE,
                    "invalid value for parameter \"{name}\": \"{value}\""
                )
                .with_hint(cause.message()),
            })?,
            None if key.starts_with("spark.") && !is_resource_setting(name) => {
                return Err(Error::unsupported(format_args!("the setting {name}")));
            }
            // As in PostgreSQL, applications may keep values of their own under a prefix.
            None if key.contains('.') && !key.starts_with("firesteel.") => value.to_owned(),
            None => return Err(unrecognized(name)),
        };
        self.shown.insert(key, shown);
        Ok(())
    }

    pub fn reset(&mut self, name: &str) -> Result<()> {
        let initial = self.initial.get(&proper_name(name).to_ascii_lowercase()).cloned();
        self.set(name, &initial.unwrap_or_default())
    }

    pub fn reset_all(&mut self) -> Result<()> {
        let changed =
            self.shown.iter().filter(|(name, value)| self.initial.get(*name) != Some(value));
        let names: Vec<String> = changed.map(|(name, _)| name.clone()).collect();
        names
            .iter()
            .filter(|name| {
                !name.starts_with("transaction_") && !role::NAMES.contains(&name.as_str())
            })
            .try_for_each(|name| self.reset(name))
    }

    /// The modes that a new transaction must take, if they are not those that it has already.
    pub fn transaction_defaults(&self) -> Option<[(&'static str, String); 2]> {
        let names = [
            ("transaction_isolation", "default_transaction_isolation"),
            ("transaction_read_only", "default_transaction_read_only"),
        ];
        let differs =
            names.iter().any(|(own, default)| self.shown.get(*own) != self.shown.get(*default));
        differs.then(|| {
            names.map(|(own, default)| (own, self.shown.get(default).cloned().unwrap_or_default()))
        })
    }

    pub fn shows(&self, severity: Severity) -> bool {
        let level = if severity == Severity::Notice { "notice" } else { "warning" };
        MESSAGE_LEVELS[self.lowest_message..].contains(&level)
    }
}

fn invalid(expected: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "Expected {expected}.")
}

fn on_or_off(value: bool) -> String {
    if value { "on" } else { "off" }.to_owned()
}

fn assign_fast_paths(settings: &mut Settings, value: &str) -> Result<String> {
    settings.fast_paths = parse_bool(value)?;
    Ok(on_or_off(settings.fast_paths))
}

fn assign_encoding(_: &mut Settings, value: &str) -> Result<String> {
    match value.to_ascii_lowercase().replace(['-', '_', '\''], "").as_str() {
        "utf8" | "unicode" => Ok("UTF8".into()),
        // This asks for no conversion, which is what UTF-8 gets too.
        "sqlascii" => Ok("SQL_ASCII".into()),
        _ => {
            Err(Error::unsupported(format_args!("the client encoding {value}"))
                .with_hint("Use UTF8."))
        }
    }
}

fn assign_lowest_message(settings: &mut Settings, value: &str) -> Result<String> {
    let level = MESSAGE_LEVELS.iter().position(|level| level.eq_ignore_ascii_case(value));
    settings.lowest_message = level.ok_or_else(|| invalid("log, notice, warning or error"))?;
    Ok(value.to_ascii_lowercase())
}

fn assign_isolation(_: &mut Settings, value: &str) -> Result<String> {
    match value.to_ascii_lowercase() {
        level
            if ["read uncommitted", "read committed", "repeatable read", "serializable"]
                .contains(&level.as_str()) =>
        {
            Ok(level)
        }
        _ => Err(invalid("an isolation level")),
    }
}

fn assign_own_isolation(settings: &mut Settings, value: &str) -> Result<String> {
    let level = assign_isolation(settings, value)?;
    settings.is_serializable = level == "serializable";
    settings.is_repeatable_read = settings.is_serializable || level == "repeatable read";
    Ok(level)
}

fn assign_read_only(settings: &mut Settings, value: &str) -> Result<String> {
    settings.is_read_only = parse_bool(value)?;
    Ok(on_or_off(settings.is_read_only))
}

fn assign_float_digits(settings: &mut Settings, value: &str) -> Result<String> {
    let digits = value.parse().ok().filter(|digits| (-15..=3).contains(digits));
    settings.extra_float_digits = digits.ok_or_else(|| invalid("a number from -15 to 3"))?;
    Ok(settings.extra_float_digits.to_string())
}

fn assign_search_path(settings: &mut Settings, value: &str) -> Result<String> {
    settings.search_path =
        split_identifiers(value, ',').ok_or_else(|| invalid("a list of names"))?;
    Ok(value.to_owned())
}

fn assign_timeout(timeout: &mut Option<Duration>, value: &str) -> Result<String> {
    let (time, shown) = duration(value, i32::MAX.into())?;
    *timeout = Some(time).filter(|time| !time.is_zero());
    Ok(shown)
}

fn assign_storage_cache(settings: &mut Settings, value: &str) -> Result<String> {
    settings.storage_cache = parse_bool(value)?;
    Ok(on_or_off(settings.storage_cache))
}

fn assign_listing_age(settings: &mut Settings, value: &str) -> Result<String> {
    let shown;
    (settings.listing_max_age, shown) = duration(value, i32::MAX.into())?;
    Ok(shown)
}

fn assign_retention(settings: &mut Settings, value: &str) -> Result<String> {
    const CENTURY_MILLIS: f64 = 36_525.0 * 86_400_000.0;
    // A bare 7 would be milliseconds, and erase the history that was meant to be kept.
    if value.trim().parse::<f64>().is_ok_and(|amount| amount != 0.0) {
        return Err(invalid("a time with its unit, such as 7d or 12h"));
    }
    let shown;
    (settings.snapshot_retention, shown) = duration(value, CENTURY_MILLIS)?;
    Ok(shown)
}

/// A time with a unit, and the text that SHOW prints for it.
fn duration(value: &str, max_millis: f64) -> Result<(Duration, String)> {
    const UNITS: [(&str, u64); 5] =
        [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];
    let amount = value.trim_end_matches(char::is_alphabetic);
    let unit = if amount == value { "ms" } else { &value[amount.len()..] };
    let factor = UNITS.iter().find(|(name, _)| *name == unit).map(|&(_, factor)| factor as f64);
    let millis = amount
        .trim()
        .parse::<f64>()
        .ok()
        .zip(factor)
        .map(|(amount, factor)| (amount * factor).round());
    let millis = millis.filter(|millis| (0.0..=max_millis).contains(millis));
    let millis = millis.ok_or_else(|| invalid("a time such as 500ms or 30s"))? as u64;
    let largest = UNITS.iter().find(|(_, factor)| millis > 0 && millis.is_multiple_of(*factor));
    let shown = largest.map_or("0".into(), |(name, factor)| format!("{}{name}", millis / factor));
    Ok((Duration::from_millis(millis), shown))
}

fn assign_zone(settings: &mut Settings, value: &str) -> Result<String> {
    // A plain number counts hours east, and is shown as the POSIX rule that it stands for.
    let by_hours = value.parse::<f64>().ok().filter(|hours| hours.abs() < 25.0).and_then(|hours| {
        let seconds = (hours * 3600.0) as i32;
        let mut name = b"<".to_vec();
        write_offset(seconds, false, &mut name);
        name.push(b'>');
        write_offset(-seconds, false, &mut name);
        Zone::fixed(&String::from_utf8_lossy(&name), seconds)
    });
    settings.zone = by_hours
        .or_else(|| Zone::named(value))
        .ok_or_else(|| invalid("a zone such as Europe/Paris"))?;
    Ok(settings.zone.name().to_owned())
}
