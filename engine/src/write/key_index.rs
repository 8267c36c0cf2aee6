//! A hash table of the values that some rows have in a key's columns.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use firesteel_catalog::{Base, Column, Result, Type, bail};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use itertools::Itertools;

use crate::error::FromDataFusion;
use crate::postgres::context::Context;
use crate::postgres::function::internal::sort_keys;
use crate::postgres::names::quote_identifier;
use crate::postgres::value::{map, map_elements};
use crate::postgres::{json, output};
use crate::resources::Resources;

/// One for all tables, so that a hash can stand for its key in a lock.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
const END: u32 = u32::MAX;

/// Entries are numbered as their rows came. One with a NULL equals nothing, not even itself.
pub struct KeyIndex {
    pub columns: Vec<Column>,
    converter: RowConverter,
    keys: Rows,
    /// The first entry with each value.
    firsts: HashTable<u32>,
    /// For each entry, another with the same value, until [`END`].
    links: Vec<u32>,
    /// The entries with the least and the greatest value.
    extremes: Option<(u32, u32)>,
    memory: MemoryReservation,
}

/// Values that have the same bytes just if they are equal, whichever integer type they had.
fn comparable(values: &ArrayRef, ty: Type) -> Result<ArrayRef> {
    match ty.base {
        Base::Jsonb if ty.is_array => sort_keys(
            &map_elements(values, |items| comparable(items, ty.element()))?,
            Type::TEXT.array(),
        ),
        Base::Jsonb => map(values, |text| Ok(json::equality_key(text))),
        _ if ty.is_integer() => Ok(cast(values, &Type::INT8.arrow())?),
        _ => sort_keys(values, ty),
    }
}

impl KeyIndex {
    pub fn new(columns: Vec<Column>, resources: &Resources) -> Result<Self> {
        let field = |column: &Column| {
            let none = arrow::array::new_empty_array(&column.ty.arrow());
            Ok(SortField::new(comparable(&none, column.ty)?.data_type().clone()))
        };
        let converter = RowConverter::new(columns.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self {
            columns,
            keys: converter.empty_rows(0, 0),
            converter,
            firsts: HashTable::new(),
            links: Vec::new(),
            extremes: None,
            memory: MemoryConsumer::new("the index of a key").register(&resources.pool),
        })
    }

    /// Whether a foreign key of type `own` can be looked up among values of `referenced`.
    pub fn are_alike(own: Type, referenced: Type) -> bool {
        own.is_integer() && referenced.is_integer()
            || own.is_string() && referenced.is_string()
            || own.base == referenced.base && own.arrow() == referenced.arrow()
    }

    /// Gives the first of the new entries whose value was there already.
    pub fn extend(&mut self, values: &[ArrayRef]) -> Result<Option<u32>> {
        let typed = values.iter().zip(&self.columns);
        let values: Vec<ArrayRef> =
            typed.map(|(own, column)| comparable(own, column.ty)).try_collect()?;
        let start = self.keys.num_rows();
        self.converter.append(&mut self.keys, &values)?;
        if self.keys.num_rows() >= END as usize {
            bail!(PROGRAM_LIMIT_EXCEEDED, "one statement may write at most {END} keys");
        }
        let nulls =
            values.iter().fold(None, |all, own| NullBuffer::union(all.as_ref(), own.nulls()));
        let Self { keys, firsts, links, extremes, .. } = self;
        let key = |entry: u32| keys.row(entry as usize).data();
        let hash = |entry: &u32| HASHER.hash_one(key(*entry));
        links.resize(keys.num_rows(), END);
        firsts.reserve(keys.num_rows() - start, hash);
        let mut repeat = None;
        for entry in start as u32..keys.num_rows() as u32 {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(entry as usize - start)) {
                continue;
            }
            let (own, (least, greatest)) = (key(entry), extremes.get_or_insert((entry, entry)));
            if own > key(*greatest) {
                *greatest = entry;
            } else if own < key(*least) {
                *least = entry;
            }
            match firsts.entry(hash(&entry), |&other| key(other) == own, hash) {
                Entry::Vacant(slot) => drop(slot.insert(entry)),
                Entry::Occupied(first) => {
                    links[entry as usize] =
                        std::mem::replace(&mut links[*first.get() as usize], entry);
                    repeat.get_or_insert(entry);
                }
            }
        }
        let bytes = self.keys.size() + self.firsts.allocation_size() + size_of_val(&self.links[..]);
        self.memory.try_resize(bytes).sql().map(|()| repeat)
    }

    pub fn bytes(&self) -> usize {
        self.memory.size()
    }

    /// The number of different values.
    pub fn len(&self) -> usize {
        self.firsts.len()
    }

    fn find(&self, key: &[u8]) -> Option<u32> {
        let is_same = |&entry: &u32| self.keys.row(entry as usize).data() == key;
        self.firsts.find(HASHER.hash_one(key), is_same).copied()
    }

    /// The first entry with the value that `entry` has. Nothing, if that has a NULL.
    pub fn first_like(&self, entry: usize) -> Option<u32> {
        self.find(self.keys.row(entry).data())
    }

    /// The first entry with each value.
    pub fn distinct(&self) -> impl Iterator<Item = u32> {
        self.firsts.iter().copied()
    }

    pub fn hashes(&self, salt: impl std::hash::Hash) -> impl Iterator<Item = u64> {
        let salt = HASHER.hash_one(salt);
        self.distinct()
            .map(move |entry| HASHER.hash_one((salt, self.keys.row(entry as usize).data())))
    }

    /// Calls `visit` with the first entry here and each entry of `other` that share a value.
    pub fn each_match(&self, other: &Self, mut visit: impl FnMut(u32, u32)) {
        let mut visit_all = |own: u32, first: u32| {
            let next = |&entry: &u32| Some(other.links[entry as usize]).filter(|&link| link != END);
            std::iter::successors(Some(first), next).for_each(|theirs| visit(own, theirs));
        };
        let is_smaller = self.len() <= other.len();
        let (few, many) = if is_smaller { (self, other) } else { (other, self) };
        for entry in few.distinct() {
            match many.find(few.keys.row(entry as usize).data()) {
                Some(found) if is_smaller => visit_all(entry, found),
                Some(found) => visit_all(found, entry),
                None => {}
            }
        }
    }

    fn values(&self, entries: &[u32]) -> Result<Vec<ArrayRef>> {
        Ok(self
            .converter
            .convert_rows(entries.iter().map(|&entry| self.keys.row(entry as usize)))?)
    }

    /// The least and the greatest value of the first column.
    pub fn range(&self) -> Result<Option<ArrayRef>> {
        let values = self.extremes.map(|(least, greatest)| self.values(&[least, greatest]));
        Ok(values.transpose()?.and_then(|columns| columns.into_iter().next()))
    }

    /// Whether each span from `least` to `greatest`, of the first column of a key of type `ty`,
    /// may hold a value in `range`. An unknown bound rules nothing out.
    pub fn overlaps(
        range: &ArrayRef,
        least: &ArrayRef,
        greatest: &ArrayRef,
        ty: Type,
    ) -> Result<BooleanArray> {
        let order = |bounds| -> Result<_> {
            Ok(arrow::array::make_comparator(&comparable(bounds, ty)?, range, Default::default())?)
        };
        let (low, high) = (order(least)?, order(greatest)?);
        let may_hold = |at| {
            (least.is_null(at) || low(at, 1).is_le())
                && (greatest.is_null(at) || high(at, 0).is_ge())
        };
        Ok((0..least.len()).map(may_hold).collect())
    }

    /// `Key (a, b)=(1, 2)`, as errors show an entry.
    pub fn describe(&self, entry: u32, context: &Context) -> String {
        let names = self.columns.iter().map(|column| quote_identifier(&column.name)).join(", ");
        let show = |(value, column): (&ArrayRef, &Column)| {
            let ty = if column.ty.is_integer() { Type::INT8 } else { column.ty };
            // Some values cannot be had back from what stands for them here.
            let is_kept = *value.data_type() == ty.arrow() && ty.base != Base::Jsonb;
            let text = is_kept.then(|| output::to_text(value, ty, context).ok()).flatten()?;
            Some(arrow::array::AsArray::as_string_view(&text).value(0).to_owned())
        };
        let values = self.values(&[entry]).unwrap_or_default();
        let shown: Option<Vec<String>> = values.iter().zip(&self.columns).map(show).collect();
        shown.map_or(format!("Key ({names})"), |shown| {
            format!("Key ({names})=({})", shown.join(", "))
        })
    }
}
