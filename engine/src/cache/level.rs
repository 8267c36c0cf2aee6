//! Spark's storage levels.

use firesteel_catalog::{Result, bail};
use itertools::Itertools;

/// How a partition is first held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Columns that queries work on directly.
    Encoded,
    /// Compressed further, and so decoded at each read.
    Compressed,
    Disk,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub name: &'static str,
    pub form: Form,
    /// Whether what memory has no room for goes to disk, rather than being computed again.
    pub uses_disk: bool,
    pub copies: u8,
}

const fn level(name: &'static str, form: Form, uses_disk: bool, copies: u8) -> Level {
    Level { name, form, uses_disk, copies }
}

const LEVELS: [Level; 13] = [
    Level::DEFAULT,
    level("MEMORY_AND_DISK_2", Form::Encoded, true, 2),
    level("MEMORY_AND_DISK_SER", Form::Compressed, true, 1),
    level("MEMORY_AND_DISK_SER_2", Form::Compressed, true, 2),
    level("MEMORY_ONLY", Form::Encoded, false, 1),
    level("MEMORY_ONLY_2", Form::Encoded, false, 2),
    level("MEMORY_ONLY_SER", Form::Compressed, false, 1),
    level("MEMORY_ONLY_SER_2", Form::Compressed, false, 2),
    level("DISK_ONLY", Form::Disk, true, 1),
    level("DISK_ONLY_2", Form::Disk, true, 2),
    level("DISK_ONLY_3", Form::Disk, true, 3),
    level("OFF_HEAP", Form::Compressed, false, 1),
    level("NONE", Form::Nothing, false, 1),
];

impl Level {
    pub const DEFAULT: Self = level("MEMORY_AND_DISK", Form::Encoded, true, 1);

    pub fn named(name: &str) -> Result<Self> {
        match LEVELS.into_iter().find(|level| level.name.eq_ignore_ascii_case(name)) {
            Some(level) => Ok(level),
            None => bail!(
                INVALID_PARAMETER_VALUE,
                "unknown storage level \"{name}\": the levels are {}",
                LEVELS.iter().map(|level| level.name).format(", ")
            ),
        }
    }
}
