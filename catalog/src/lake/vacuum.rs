//! Forgets old snapshots, and deletes the files that nothing needs.

use std::collections::HashSet;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

use super::definitions::VERSIONED;
use super::deletes::inlined_deletes_table;
use super::owner::{OWNER_FILE, owns};
use super::{Lake, Sql};
use crate::{Oid, Relation, Result, error};

#[derive(Default)]
pub struct Reclaimed {
    pub snapshots: usize,
    pub files: usize,
    pub bytes: u64,
}

/// Records that belong to another: their table and key, and the table and key of their owner.
const DEPENDENT: [(&str, &str, &str); 6] = [
    ("ducklake_file_column_stats", "data_file_id", "ducklake_data_file"),
    ("ducklake_file_partition_value", "data_file_id", "ducklake_data_file"),
    ("ducklake_partition_column", "partition_id", "ducklake_partition_info"),
    ("ducklake_sort_expression", "sort_id", "ducklake_sort_info"),
    ("ducklake_table_stats", "table_id", "ducklake_table"),
    ("ducklake_schema_versions", "table_id", "ducklake_table"),
];

impl Lake {
    pub fn vacuum(&self, only: Option<&Relation>, retention: Duration) -> Result<Reclaimed> {
        self.require_ownership()?;
        let folder =
            only.map_or(Ok(""), |own| own.as_table().map(|own| &*own.definition.folder))?;
        let history = self.history.lock();
        // Listed first: a file that is unused now, and unrecorded later, can never be used again.
        let mut unused = self.data.unused_files(folder)?;
        let mut connection = self.writer.lock();
        let sql = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let snapshots = expire(&sql, only.map(|table| table.oid), retention)?;
        sql.commit()?;
        let recorded = connection.all(
            "SELECT DISTINCT tables.path || files.path FROM ducklake_table AS tables JOIN (
                 SELECT table_id, path FROM ducklake_data_file
                 UNION ALL SELECT table_id, path FROM ducklake_delete_file) AS files USING (table_id)",
            [],
            |row| Ok(self.data.root.join(&row.get::<_, String>(0)?)),
        )?;
        drop((connection, history));
        let recorded: HashSet<_> = recorded.into_iter().collect();
        unused.retain(|file| !recorded.contains(&file.location));
        self.data.delete(&unused)?;
        Ok(Reclaimed {
            snapshots,
            files: unused.len(),
            bytes: unused.iter().map(|own| own.bytes).sum(),
        })
    }

    fn require_ownership(&self) -> Result<()> {
        let (root, claim) = (&self.data.root, self.folder.join(OWNER_FILE));
        if owns(&self.folder, root)? {
            return Ok(());
        }
        Err(error!(
            OBJECT_NOT_IN_STATE,
            "this database is a copy, and the original may need the files in \"{root}\""
        )
        .with_hint(format!("If the original is gone, make {} an empty file.", claim.display())))
    }
}

/// Gives the number of snapshots removed. One table's history can go without any.
fn expire(sql: &Connection, only: Option<Oid>, retention: Duration) -> Result<usize> {
    // The snapshot that was current when the retention period began stays readable.
    let oldest_kept = sql.one::<i64>(
        "SELECT snapshot_id FROM ducklake_snapshot
         WHERE snapshot_time <= strftime('%Y-%m-%d %H:%M:%f+00', 'now', ?1)
         ORDER BY snapshot_id DESC LIMIT 1",
        [format!("-{} seconds", retention.as_secs_f64())],
    )?;
    let Some(oldest_kept) = oldest_kept else { return Ok(0) };
    let scope = (oldest_kept, only.unwrap_or(0), only.unwrap_or(Oid::MAX));
    let of_rows = ["ducklake_data_file", "ducklake_delete_file", "ducklake_partition_info"];
    let ended = VERSIONED.into_iter().chain(of_rows.map(|table| (table, "table_id")));
    let tables = "SELECT DISTINCT table_id FROM ducklake_table WHERE table_id BETWEEN ?1 AND ?2";
    let tables: Vec<Oid> = sql.all(tables, (scope.1, scope.2), |row| row.get(0))?;
    for (table, owner) in ended.chain([("ducklake_schema", "schema_id")]) {
        let condition = format!("end_snapshot <= ?1 AND {owner} BETWEEN ?2 AND ?3");
        sql.run(&format!("DELETE FROM {table} WHERE {condition}"), scope)?;
    }
    for (table, key, owner) in DEPENDENT {
        sql.run(
            &format!("DELETE FROM {table} WHERE {key} NOT IN (SELECT {key} FROM {owner})"),
            [],
        )?;
    }
    // What remains now begins at the oldest snapshot, so that no reader takes a table's earlier
    // versions for whole. This does for one table what removing snapshots does for all.
    for (table, owner) in VERSIONED.into_iter().chain([("ducklake_schema_versions", "table_id")]) {
        let condition = format!("begin_snapshot < ?1 AND {owner} BETWEEN ?2 AND ?3");
        sql.run(&format!("UPDATE {table} SET begin_snapshot = ?1 WHERE {condition}"), scope)?;
    }
    tables.into_iter().try_for_each(|table| expire_inlined(sql, table, oldest_kept))?;
    if only.is_some() {
        return Ok(0);
    }
    sql.run("DELETE FROM ducklake_snapshot_changes WHERE snapshot_id < ?1", [oldest_kept])?;
    sql.run("DELETE FROM ducklake_snapshot WHERE snapshot_id < ?1", [oldest_kept])
}

fn expire_inlined(sql: &Connection, table: Oid, oldest_kept: i64) -> Result<()> {
    let names = "SELECT table_name FROM ducklake_inlined_data_tables WHERE table_id = ?1";
    for name in sql.all(names, [table], |row| row.get::<_, String>(0))? {
        sql.execute(&format!("DELETE FROM {name} WHERE end_snapshot <= ?1"), [oldest_kept])?;
        if sql.one::<i64>(&format!("SELECT 1 FROM {name} LIMIT 1"), [])?.is_none() {
            sql.execute(&format!("DROP TABLE {name}"), [])?;
            sql.run("DELETE FROM ducklake_inlined_data_tables WHERE table_name = ?1", [name])?;
            // An attached DuckDB would go on asking for the table.
            sql.run(
                "UPDATE ducklake_snapshot SET schema_version = schema_version + 1
                 WHERE snapshot_id = (SELECT max(snapshot_id) FROM ducklake_snapshot)",
                [],
            )?;
        }
    }
    // This one stays for as long as its table, as DuckDB never forgets having seen it.
    let name = inlined_deletes_table(table);
    if sql.one::<i64>("SELECT 1 FROM ducklake_table WHERE table_id = ?1", [table])?.is_none() {
        sql.execute(&format!("DROP TABLE IF EXISTS {name}"), [])?;
    } else if sql.has_table(&name)? {
        let gone = "file_id NOT IN (SELECT data_file_id FROM ducklake_data_file)";
        sql.execute(&format!("DELETE FROM {name} WHERE {gone}"), [])?;
    }
    Ok(())
}
