//! Moves inlined rows into files, and merges small files: for OPTIMIZE, and in the background.
//!
//! A move is an ordinary transaction that removes rows and adds them again. It leaves alone the
//! rows that another transaction holds, so it never waits for one.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use firesteel_catalog::{
    Change, Claim, DataFile, Edit, Inlined, Oid, Part, Relation, Result, RowIds, Rows,
};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::destination::Destination;
use crate::connection::Connection;
use crate::engine::Shared;
use crate::storage::output::TARGET_FILE_BYTES;

/// The background flushes a table's inlined rows when they reach either of these.
const FLUSH_ROWS: usize = 4096;
const FLUSH_BYTES: usize = 16 << 20;
/// It merges this many files of like size, which bounds how often a row is written again.
const MERGE_FILES: usize = 8;
/// How long it lets commits gather.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only what is worth its cost.
    Background,
    /// Only what cannot wait: a move fails a REPEATABLE READ transaction that then changes the row.
    Overdue,
    Full,
}

impl Effort {
    fn threshold(self, usual: usize, least: usize) -> usize {
        match self {
            Self::Background => usual,
            Self::Overdue => 16 * usual,
            Self::Full => least,
        }
    }
}

fn inlined_to_flush(rows: &Rows, effort: Effort) -> Vec<RowIds> {
    let bytes: usize = rows.inlined.iter().map(|part| part.source.bytes).sum();
    let is_due = rows.inlined_count() >= effort.threshold(FLUSH_ROWS, 1)
        || bytes >= effort.threshold(FLUSH_BYTES, 1);
    is_due
        .then(|| rows.inlined.iter().flat_map(Part::<Inlined>::ids).collect())
        .into_iter()
        .collect()
}

/// Sets of files, each to become one file, or several of full size.
fn files_to_merge(rows: &Rows, effort: Effort) -> Vec<RowIds> {
    let is_sparse = |file: &Part<DataFile>| match effort {
        Effort::Background => file.deleted.len() > file.count(),
        Effort::Overdue => false,
        Effort::Full => !file.deleted.is_empty(),
    };
    let small =
        if effort == Effort::Full { TARGET_FILE_BYTES / 4 * 3 } else { TARGET_FILE_BYTES / 4 };
    let candidates =
        rows.files.values().filter(|file| file.source.bytes < small || is_sparse(file));
    let sets = candidates.into_group_map_by(|file| {
        let size_class =
            (effort != Effort::Full).then(|| file.count().max(1).ilog(MERGE_FILES as u64));
        (&file.source.partition, file.source.bucket, size_class)
    });
    let is_due = |files: &Vec<&Part<DataFile>>| {
        files.len() >= effort.threshold(MERGE_FILES, 2) || files.iter().any(|file| is_sparse(file))
    };
    let ids = |files: Vec<&Part<DataFile>>| {
        files.iter().fold(RowIds::new(), |all, file| all | file.ids())
    };
    sets.into_values().filter(is_due).map(ids).sorted_by_key(RowIds::min).collect()
}

impl Connection {
    /// Needs the claim to write to `table`. Gives whether anything was moved.
    pub(crate) async fn compact(&mut self, table: Oid, effort: Effort) -> Result<bool> {
        let mut has_moved = false;
        for choose in [inlined_to_flush, files_to_merge] {
            let Some(table) = self.context.catalog().relation(table).cloned() else { break };
            for ids in choose(&table.as_table()?.rows, effort) {
                has_moved |= self.move_rows(&table, ids).await?;
            }
        }
        Ok(has_moved)
    }

    async fn move_rows(&mut self, table: &Arc<Relation>, mut ids: RowIds) -> Result<bool> {
        let mut destination =
            Destination::new(self.engine.clone(), self.executor(), table.clone()).never_inlining();
        let (catalog, transaction) = (self.engine.catalog.clone(), self.transaction()?);
        ids -= transaction.rows_held_by_others();
        if !destination.has_files()
            || !transaction.try_claim(Claim::Rows(table.oid, Arc::new(ids.clone())))
        {
            return Ok(false);
        }
        // Others may have changed some of the rows before they were claimed.
        let missing = |table: Option<&Arc<Relation>>| {
            table
                .and_then(|own| own.table())
                .map(|own| own.rows.locate(&ids).missing)
                .unwrap_or_default()
        };
        ids -= missing(catalog.snapshot().relation(table.oid))
            - missing(transaction.base().relation(table.oid));
        if ids.is_empty() {
            return Ok(false);
        }
        let source = self.engine.managed(table)?.only(&ids);
        let batches = source.read(source.whole_request(&self.context));
        let write = async move {
            for batch in batches {
                destination.push(batch?).await?;
            }
            destination.finish().await
        };
        let added = self.on_query_threads(write).await?;
        let edit = Edit { removed: Arc::new(ids), added, only_moves: true, clears: false };
        self.apply(Change::Edit(table.oid, edit)).map(|()| true)
    }

    /// One transaction for each step, so that writers wait for little.
    async fn compact_in_background(&mut self, table: Oid) -> Result<bool> {
        let effort =
            if self.engine.has_fixed_snapshots() { Effort::Overdue } else { Effort::Background };
        let mut is_done = effort == Effort::Background;
        for choose in [inlined_to_flush, files_to_merge] {
            let Some(seen) = self.engine.catalog.snapshot().relation(table).cloned() else { break };
            for ids in seen.table().map(|own| choose(&own.rows, effort)).unwrap_or_default() {
                let is_claimed = self.begin_implicitly()?.try_claim(Claim::Write(table));
                self.refresh()?;
                let current = self.context.catalog().relation(table).cloned();
                if let Some(current) =
                    current.filter(|own| is_claimed && own.has_definition_of(&seen))
                {
                    let gone = current.as_table()?.rows.locate(&ids).missing;
                    self.move_rows(&current, ids - gone).await?;
                }
                is_done &= is_claimed;
                self.sync()?;
            }
        }
        Ok(is_done)
    }
}

/// The tables that were written to since the background last looked.
#[derive(Default)]
pub struct Backlog {
    tables: Mutex<BTreeSet<Oid>>,
    grew: Notify,
}

impl Backlog {
    pub fn add(&self, table: Oid) {
        if self.tables.lock().insert(table) {
            self.grew.notify_one();
        }
    }

    /// Runs for as long as the database is open.
    pub async fn work_off(self: Arc<Self>, database: Weak<Shared>) {
        loop {
            self.grew.notified().await;
            tokio::time::sleep(DELAY).await;
            let tables = std::mem::take(&mut *self.tables.lock());
            let Some(Ok(mut connection)) = database.upgrade().map(|own| own.connect_for_upkeep())
            else {
                return;
            };
            for table in tables {
                match connection.compact_in_background(table).await {
                    Ok(true) => {}
                    Ok(false) => self.add(table),
                    Err(error) => {
                        connection.fail();
                        tracing::warn!(%error, table, "could not compact a table");
                    }
                }
            }
        }
    }
}
