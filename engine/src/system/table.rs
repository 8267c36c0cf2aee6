//! How a system table is declared, and how its rows become a batch.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use firesteel_catalog::{
    Access, Class, Column, Error, Oid, Privileges, Relation, RelationKind, Result, SUPERUSER_OID,
};
use itertools::Itertools;

use crate::engine::Shared;
use crate::parse::parse_type;
use crate::postgres::context::Context;
use crate::postgres::datetime::output::{Style, write_timestamptz};
use crate::postgres::datetime::{TimestampTz, Zone};
use crate::postgres::input;
use crate::postgres::names::Resolver;

/// What rows are made from.
pub struct Sources<'a> {
    pub context: &'a Context,
    pub resolver: Resolver<'a>,
    pub engine: &'a Shared,
}

impl Sources<'_> {
    pub fn role_name(&self, role: Oid) -> String {
        self.resolver.rights().roles.name(role).into_owned()
    }
}

/// Values by column name, each as the text that its column's type reads.
pub type Row = HashMap<&'static str, Option<String>>;

/// Makes a [`Row`] of `column: value` pairs.
macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        $crate::system::table::Row::from([
            $((stringify!($column), $crate::system::table::Cell::text(&$value))),*
        ])
    };
}
pub(super) use row;

/// The text of an array of numbers.
pub fn array(numbers: impl IntoIterator<Item: Display>) -> String {
    format!("{{{}}}", numbers.into_iter().join(","))
}

/// The text of a vector of numbers.
pub fn vector(numbers: impl IntoIterator<Item: Display>) -> String {
    numbers.into_iter().join(" ")
}

/// The text of an array of texts.
pub fn texts(values: impl Iterator<Item = String>) -> String {
    array(values.map(|own| format!("\"{}\"", own.replace('\\', "\\\\").replace('"', "\\\""))))
}

/// The text of a time that is given in microseconds since 1970.
pub fn instant(micros: i64) -> String {
    let mut text = Vec::new();
    write_timestamptz(TimestampTz(micros), &Zone::utc(), Style::Sql, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

pub trait Cell {
    fn text(&self) -> Option<String>;
}

macro_rules! displayed_cells {
    ($($ty:ty),*) => {$(
        impl Cell for $ty {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}

displayed_cells!(bool, char, i8, u8, i16, i32, i64, u32, u64, usize, str, String);

impl<T: Cell + ?Sized> Cell for &T {
    fn text(&self) -> Option<String> {
        T::text(self)
    }
}

impl<T: Cell> Cell for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

pub struct SystemTable {
    pub oid: Oid,
    pub name: &'static str,
    /// A list of `name type` or `name type = value`. A row that does not mention a column has
    /// that value, or else NULL.
    pub columns: &'static str,
    pub rows: fn(&Sources) -> Result<Vec<Row>>,
}

impl SystemTable {
    /// A table of a kind of object that cannot be created here.
    pub const fn empty(oid: Oid, name: &'static str, columns: &'static str) -> Self {
        Self { oid, name, columns, rows: |_| Ok(Vec::new()) }
    }

    /// The name, type and default of each column.
    fn definitions(&self) -> impl Iterator<Item = (&str, &str, Option<&str>)> {
        self.columns.split(',').filter_map(|definition| {
            let mut words = definition.split_whitespace();
            Some((words.next()?, words.next()?, words.nth(1).map(|value| value.trim_matches('\''))))
        })
    }

    pub fn relation(&self, schema: Oid) -> Result<Relation> {
        let columns =
            self.definitions().map(|(name, ty, _)| Ok(Column::new(name, parse_type(ty)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut relation =
            Relation::new(self.oid, schema, self.name, columns, RelationKind::System);
        relation.access = Access::open_to_everyone(SUPERUSER_OID, Class::Table, Privileges::SELECT);
        Ok(relation)
    }

    pub fn read(&self, columns: &[Column], sources: &Sources) -> Result<RecordBatch> {
        let rows = (self.rows)(sources)?;
        let mut mentioned = rows.first().into_iter().flat_map(Row::keys);
        if let Some(name) = mentioned.find(|name| columns.iter().all(|own| own.name != **name)) {
            return Err(Error::internal(format_args!("{} has no column {name}", self.name)));
        }
        let arrays = self.definitions().zip(columns).map(|((name, _, default), column)| {
            let texts: StringViewArray =
                rows.iter().map(|row| row.get(name).map_or(default, Option::as_deref)).collect();
            input::parse(&(Arc::new(texts) as ArrayRef), column.ty, sources.context)
        });
        Ok(RecordBatch::try_new(Column::arrow_schema(columns), arrays.try_collect()?)?)
    }
}
