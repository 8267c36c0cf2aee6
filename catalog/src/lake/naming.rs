//! Our names and types as DuckLake's.

use std::collections::HashSet;

use crate::{Base, Column, Modifier, Type};

/// The columns that a table of inlined rows has besides the user's.
const BOOKKEEPING: [&str; 3] = ["row_id", "begin_snapshot", "end_snapshot"];

/// The names of `columns` in the catalog and in files. DuckDB ignores case, so a name that
/// differs from an earlier one only by case gets a number.
pub fn stored_names(columns: &[Column]) -> Vec<String> {
    let mut taken: HashSet<String> = BOOKKEEPING.map(str::to_owned).into();
    let name = |column: &Column| {
        let mut name = column.name.clone();
        while !taken.insert(name.to_lowercase()) {
            name = format!("{name}_{}", column.id);
        }
        name
    };
    columns.iter().map(name).collect()
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// How one value, or one element of an array, is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredType {
    /// As the DuckLake type of this name.
    Plain(&'static str),
    Decimal(u8, i8),
    /// DuckLake has no decimal whose scale varies, so this is a `varchar`.
    NumericText,
    /// DuckLake's interval loses the sign and the microseconds, so this is a struct.
    IntervalStruct,
}

impl StoredType {
    pub const INTERVAL_FIELDS: [(&str, Type); 3] =
        [("months", Type::INT4), ("days", Type::INT4), ("micros", Type::INT8)];

    pub fn of(ty: Type) -> Self {
        Self::Plain(match ty.base {
            Base::Numeric => {
                return match ty.modifier {
                    Modifier::Decimal(precision, scale)
                        if (0..=precision as i8).contains(&scale) =>
                    {
                        Self::Decimal(precision, scale)
                    }
                    _ => Self::NumericText,
                };
            }
            Base::Interval => return Self::IntervalStruct,
            Base::Bool => "boolean",
            Base::Int2 => "int16",
            Base::Int4 => "int32",
            Base::Int8 => "int64",
            Base::Float4 => "float32",
            Base::Float8 => "float64",
            Base::Bytea => "blob",
            Base::Date => "date",
            Base::Time => "time",
            Base::Timestamp => "timestamp",
            Base::TimestampTz => "timestamptz",
            Base::Uuid => "uuid",
            Base::Json | Base::Jsonb => "json",
            _ if ty.element().is_oid() => "uint32",
            _ => "varchar",
        })
    }

    /// Whether a column of `ty` has bounds in the catalog: its stored values sort as its own do.
    /// Floats are left out, as their bounds ignore NaN, which is the greatest of all.
    pub fn has_bounds(ty: Type) -> bool {
        !ty.is_array
            && match Self::of(ty) {
                Self::Plain(name) => !matches!(name, "float32" | "float64" | "json" | "blob"),
                other => matches!(other, Self::Decimal(..)),
            }
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::Plain(name) => name.to_owned(),
            Self::Decimal(precision, scale) => format!("decimal({precision},{scale})"),
            Self::NumericText => "varchar".to_owned(),
            Self::IntervalStruct => "struct".to_owned(),
        }
    }
}
