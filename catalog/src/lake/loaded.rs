//! The record of the files that COPY INTO has loaded into each table.

use imbl::ordmap::DiffItem;

use super::Sql;
use super::commit::Writing;
use super::load::Reading;
use crate::{LoadedFile, LoadedFiles, Oid, Result};

impl Writing<'_> {
    pub(super) fn loaded_files(
        &self,
        table: Oid,
        before: &LoadedFiles,
        after: &LoadedFiles,
    ) -> Result<()> {
        for difference in before.diff(after) {
            match difference {
                DiffItem::Add(location, file) | DiffItem::Update { new: (location, file), .. } => self.sql.run(
                    "INSERT OR REPLACE INTO firesteel_loaded_file VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                    (table, &**location, file.bytes as i64, file.modified, file.loaded, file.is_rejected),
                ),
                DiffItem::Remove(location, _) => self.sql.run(
                    "DELETE FROM firesteel_loaded_file WHERE table_id = ?1 AND location = ?2",
                    (table, &**location),
                ),
            }?;
        }
        Ok(())
    }
}

impl Reading<'_> {
    pub(super) fn loaded_files(&self, table: Oid) -> Result<LoadedFiles> {
        let sql = "SELECT location, bytes, modified, loaded, is_rejected
            FROM firesteel_loaded_file WHERE table_id = ?1";
        let files = self.sql.all(sql, [table], |row| {
            let (location, bytes, modified, loaded, is_rejected) =
                <(String, i64, _, _, _)>::try_from(row)?;
            Ok((location, LoadedFile { bytes: bytes as u64, modified, loaded, is_rejected }))
        })?;
        Ok(files.into_iter().collect())
    }
}
