//! Reading relations through the cache, by their names or because a plan equals theirs.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Column, Oid, Relation, Result};

use super::{Binder, Bound};
use crate::cache::matching::{Candidate, bases_in, each_table, serve};
use crate::cache::{CacheRead, Entry, Form, Version, constants_in};
use crate::plan::{Table, TableData, build};
use crate::postgres::settings::Settings;
use crate::storage::fingerprint;

impl Binder<'_> {
    /// Notes something that the rows being bound depend on.
    pub(super) fn note_definition(&mut self, definition: impl Hash) {
        self.versions.push(Version { definition: fingerprint(definition), rows: 0, table: None });
    }

    /// Whether a cache needs to know all the files of a table, as one that may stand in for it does.
    pub(super) fn is_tracked(&self, table: u64) -> bool {
        self.is_for_cache
            || self
                .engine
                .cache
                .entries()
                .iter()
                .any(|(_, entry)| entry.footprint().tables.contains(&table))
    }

    pub(super) fn read(&mut self, relation: &Arc<Relation>, qualifier: &str) -> Result<Bound> {
        let entry =
            self.engine.cache.entry(relation.oid).filter(|entry| entry.level.form != Form::Nothing);
        let Some(entry) = entry else { return self.read_source(relation, qualifier) };
        let read = self.cache_read(relation, entry)?;
        let (columns, schema) = (read.columns.clone(), Column::arrow_schema(&read.columns));
        let table = Table { name: relation.name.clone(), schema, data: TableData::Cached(read) };
        self.scan(table, qualifier, columns.iter().map(|column| (&column.name, column.ty)))
    }

    fn cache_read(
        &mut self,
        relation: &Arc<Relation>,
        entry: Arc<Entry>,
    ) -> Result<Arc<CacheRead>> {
        let (first_version, clock_reads) = (self.versions.len(), self.context.clock_reads());
        let (settings, role_reads) =
            (relation.view().map(|_| self.settings_fingerprint()), self.role_reads.get());
        let was_for_cache = std::mem::replace(&mut self.is_for_cache, true);
        let source = self.read_source(relation, &format!("{}#source", relation.name));
        self.is_for_cache = was_for_cache;
        let Bound { mut plan, columns, .. } = source?;
        if relation.view().is_some() {
            plan = build::project(
                plan,
                columns.iter().map(|own| own.value.expr.clone().alias(&own.name)).collect(),
            )?;
        }
        let described = columns.iter().zip(plan.schema().fields());
        let columns = described.map(|(own, field)| Column {
            nullable: field.is_nullable(),
            ..Column::new(&own.name, own.value.ty)
        });
        let (columns, has_clock) = (columns.collect(), self.context.clock_reads() != clock_reads);
        if let Some(settings) = settings {
            // A view that reads the clock keeps the time at which it was filled.
            self.note_definition((settings, (!has_clock).then(|| constants_in(&plan))));
        }
        if self.role_reads.get() != role_reads {
            let (Settings { role, session_role, .. }, catalog) =
                (&*self.context.settings(), &self.resolver.catalog);
            let (roles, definitions) =
                (self.context.roles().version, catalog.definitions_version());
            self.note_definition((role, session_role, roles, definitions));
        }
        let (versions, head) =
            (self.versions[first_version..].to_vec(), self.engine.catalog.snapshot());
        Ok(Arc::new(CacheRead::new(entry, columns, plan, versions, has_clock, settings, &head)))
    }

    /// The cache's entry for a relation that has been bound before.
    pub fn reread(&mut self, relation: Oid) -> Result<Option<Arc<CacheRead>>> {
        let found = self
            .resolver
            .catalog
            .relation(relation)
            .cloned()
            .zip(self.engine.cache.entry(relation));
        found.map(|(relation, entry)| self.cache_read(&relation, entry)).transpose()
    }

    fn settings_fingerprint(&self) -> u64 {
        fingerprint(self.context.settings().affecting_values())
    }

    /// A scan of `relation` through `entry`, which is new.
    pub fn bind_new_entry(
        &mut self,
        relation: &Arc<Relation>,
        entry: Arc<Entry>,
    ) -> Result<LogicalPlan> {
        let read = self.cache_read(relation, entry)?;
        read.record_footprint();
        let schema = Column::arrow_schema(&read.columns);
        Table { name: relation.name.clone(), schema, data: TableData::Cached(read) }
            .scan(&relation.name)
    }

    /// `plan`, with each part that a cached view or query has taken from there.
    pub(super) fn served_from_caches(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (mut scanned, mut bases, mut candidates) = (None, None, Vec::new());
        for (oid, entry) in self.engine.cache.entries() {
            let Some(view) =
                self.resolver.catalog.relation(oid).filter(|own| own.view().is_some()).cloned()
            else {
                continue;
            };
            let scanned = scanned.get_or_insert_with(|| {
                let mut identities = HashSet::new();
                each_table(&plan, &mut |table| _ = identities.insert(table.identity()));
                identities
            });
            let footprint = entry.footprint();
            let may_match = entry.level.form != Form::Nothing
                && !footprint.tables.is_empty()
                && footprint.tables.iter().all(|table| scanned.contains(table))
                && footprint.settings == Some(self.settings_fingerprint())
                && footprint.base.is_some_and(|base| {
                    bases.get_or_insert_with(|| bases_in(&plan)).contains(&base)
                });
            if may_match {
                // Its notices and faults are for those who name it.
                let read = self.context.clone().silently(|| self.cache_read(&view, entry));
                candidates.extend(read.ok().and_then(|read| Candidate::new(&view.name, read)));
            }
        }
        if candidates.is_empty() { Ok(plan) } else { serve(plan, &candidates) }
    }
}
