//! Finds the rows of a table that have given keys, without scanning it.
//!
//! Bounds rule out most files and row groups. Each one that remains is indexed once, in memory:
//! it never changes, so its index serves every later snapshot.

use std::sync::Arc;

use arrow::array::ArrayRef;
use firesteel_catalog::{Column, ColumnId, DataFile, Inlined, Part, Relation, Result, RowId};
use itertools::Itertools;

use super::KeyIndex;
use crate::engine::Shared;
use crate::resources::blocking;
use crate::storage::managed::Footer;

/// Indexes of row groups may take this share of the memory limit.
const CACHE_SHARE: usize = 8;

/// By file, row group and columns.
pub struct KeyIndexes(
    moka::sync::Cache<(firesteel_catalog::Location, usize, Vec<ColumnId>), Arc<KeyIndex>>,
);

impl KeyIndexes {
    pub fn new(memory_limit: usize) -> Self {
        let weigh = |_: &_, index: &Arc<KeyIndex>| index.bytes().try_into().unwrap_or(u32::MAX);
        let capacity = (memory_limit / CACHE_SHARE) as u64;
        Self(moka::sync::Cache::builder().max_capacity(capacity).weigher(weigh).build())
    }
}

struct Search<'a> {
    engine: &'a Shared,
    ids: &'a [ColumnId],
    positions: Vec<usize>,
    columns: Vec<Column>,
    wanted: &'a KeyIndex,
    found: Vec<(u32, RowId)>,
}

/// Each row of `table` whose values in `columns` are in `wanted`, after the first entry with them.
pub fn find(
    engine: &Shared,
    table: &Relation,
    columns: &[ColumnId],
    wanted: &KeyIndex,
) -> Result<Vec<(u32, RowId)>> {
    /// More keys than this take long enough to hold up other connections.
    const MAX_QUICK_KEYS: usize = 4096;
    let (rows, positions) = (&table.as_table()?.rows, table.positions(columns)?);
    if wanted.len() == 0 {
        return Ok(Vec::new());
    }
    let own = positions.iter().map(|&position| table.columns[position].clone()).collect();
    let mut search =
        Search { engine, ids: columns, positions, columns: own, wanted, found: Vec::new() };
    let mut run = || {
        rows.inlined.iter().try_for_each(|part| search.inlined(part))?;
        let range = if rows.files.is_empty() { None } else { wanted.range()? };
        range.map_or(Ok(()), |range| {
            rows.files.values().try_for_each(|part| search.file(part, &range))
        })
    };
    if wanted.len() > MAX_QUICK_KEYS { blocking(run) } else { run() }?;
    Ok(search.found)
}

impl Search<'_> {
    fn new_index(&self) -> Result<KeyIndex> {
        KeyIndex::new(self.columns.clone(), &self.engine.resources)
    }

    fn inlined(&mut self, part: &Part<Inlined>) -> Result<()> {
        let Inlined { ids, batch, indexes, .. } = part.source.as_ref();
        let mut indexes = indexes.lock();
        let known = indexes.iter().find(|(columns, _)| columns == self.ids);
        let index = match known.and_then(|(_, index)| index.clone().downcast().ok()) {
            Some(index) => index,
            None => {
                let mut index = self.new_index()?;
                index.extend(
                    &self.positions.iter().map(|&at| batch.column(at).clone()).collect_vec(),
                )?;
                let index = Arc::new(index);
                indexes.push((self.ids.to_vec(), index.clone()));
                index
            }
        };
        drop(indexes);
        self.wanted.each_match(&index, |entry, position| {
            self.found.extend(
                (!part.deleted.contains(position)).then(|| (entry, ids[position as usize])),
            );
        });
        Ok(())
    }

    fn file(&mut self, part: &Part<DataFile>, range: &ArrayRef) -> Result<()> {
        let (file, first) = (part.source.as_ref(), &self.columns[0]);
        if let Some(bounds) = file.bounds.get(&first.id) {
            let (least, greatest) = (bounds.range.slice(0, 1), bounds.range.slice(1, 1));
            if !KeyIndex::overlaps(range, &least, &greatest, first.ty)?.value(0) {
                return Ok(());
            }
        }
        let footer = self.engine.files.footers.of(file)?;
        let bounds = footer.bounds(first);
        let may_hold =
            bounds.map(|own| KeyIndex::overlaps(range, &own.least, &own.greatest, first.ty));
        let may_hold = may_hold.transpose()?;
        for group in
            (0..footer.groups()).filter(|&at| may_hold.as_ref().is_none_or(|own| own.value(at)))
        {
            let index = self.group_index(file, &footer, group)?;
            self.wanted.each_match(&index, |entry, offset| {
                let position = footer.starts[group] + offset;
                if !part.deleted.contains(position) {
                    self.found.push((entry, file.first_row + u64::from(position)));
                }
            });
        }
        Ok(())
    }

    fn group_index(&self, file: &DataFile, footer: &Footer, group: usize) -> Result<Arc<KeyIndex>> {
        let build = || {
            let (mut index, catalog) = (self.new_index()?, &self.engine.catalog);
            for batch in footer.read(file, group, self.columns.clone(), None, catalog)? {
                index.extend(&batch?.0)?;
            }
            Ok(Arc::new(index))
        };
        let key = (file.handle.location.clone(), group, self.ids.to_vec());
        self.engine
            .key_indexes
            .0
            .try_get_with(key, || blocking(build))
            .map_err(Arc::unwrap_or_clone)
    }
}
