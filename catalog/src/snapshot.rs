//! One immutable state of the database.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{Access, FIRST_USER_OID, Job, Oid, Relation, Result, bail};

/// The OID that PostgreSQL gives to `public`.
pub const PUBLIC_SCHEMA: Oid = 2200;

/// A number that this process has not given before.
pub(crate) fn new_stamp() -> u64 {
    static STAMPS: AtomicU64 = AtomicU64::new(1);
    STAMPS.fetch_add(1, Ordering::Relaxed)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schema {
    pub oid: Oid,
    pub name: String,
    pub comment: Option<String>,
    #[serde(default)]
    pub access: Access,
    #[serde(skip)]
    pub(crate) relations: OrdMap<String, Oid>,
}

impl Schema {
    pub fn new(oid: Oid, name: impl Into<String>, access: Access) -> Self {
        Self { oid, name: name.into(), comment: None, access, relations: OrdMap::new() }
    }

    /// Whether this holds one connection's temporary objects.
    pub fn is_temporary(&self) -> bool {
        self.name.starts_with("pg_temp_")
    }

    /// Whether this is one of those that describe the server, such as `pg_catalog`.
    pub fn is_built_in(&self) -> bool {
        self.oid < FIRST_USER_OID && self.oid != PUBLIC_SCHEMA
    }

    pub fn relation_oids(&self) -> impl Iterator<Item = Oid> {
        self.relations.values().copied()
    }
}

/// Clones share their structure, so taking and changing one costs little at any size.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) schema_names: OrdMap<String, Oid>,
    pub(crate) schemas: OrdMap<Oid, Schema>,
    pub(crate) relations: OrdMap<Oid, Arc<Relation>>,
    pub(crate) jobs: OrdMap<Oid, Arc<Job>>,
    /// Pairs of a relation and one that needs it.
    needs: OrdSet<(Oid, Oid)>,
    /// The table that has each index or key, by its schema and name.
    indexes: OrdMap<(Oid, String), Oid>,
    /// The table that has each index or constraint, by its OID.
    parts: OrdMap<Oid, Oid>,
    pub(crate) definitions_version: u64,
}

impl Snapshot {
    /// Changes with every definition, and not with rows.
    pub fn definitions_version(&self) -> u64 {
        self.definitions_version
    }

    pub fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.schemas.values()
    }

    pub fn schema(&self, oid: Oid) -> Option<&Schema> {
        self.schemas.get(&oid)
    }

    pub fn schema_named(&self, name: &str) -> Option<&Schema> {
        self.schema(*self.schema_names.get(name)?)
    }

    pub fn relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.relations.values()
    }

    pub fn relation(&self, oid: Oid) -> Option<&Arc<Relation>> {
        self.relations.get(&oid)
    }

    pub fn relation_named(&self, schema: Oid, name: &str) -> Option<&Arc<Relation>> {
        self.relation(*self.schema(schema)?.relations.get(name)?)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    pub fn job(&self, oid: Oid) -> Option<&Arc<Job>> {
        self.jobs.get(&oid)
    }

    pub fn job_named(&self, name: &str) -> Option<&Arc<Job>> {
        self.jobs().find(|job| job.name == name)
    }

    pub fn table_with_index(&self, schema: Oid, name: &str) -> Option<&Arc<Relation>> {
        self.relation(*self.indexes.get(&(schema, name.to_owned()))?)
    }

    pub fn table_with_part(&self, oid: Oid) -> Option<&Arc<Relation>> {
        self.relation(*self.parts.get(&oid)?)
    }

    /// Relations, indexes and keys share a schema's names.
    pub fn is_taken(&self, schema: Oid, name: &str) -> bool {
        self.relation_named(schema, name).or_else(|| self.table_with_index(schema, name)).is_some()
    }

    pub fn require_free(&self, schema: Oid, name: &str) -> Result<()> {
        if self.is_taken(schema, name) {
            bail!(DUPLICATE_TABLE, "relation \"{name}\" already exists");
        }
        Ok(())
    }

    pub fn is_temporary(&self, relation: &Relation) -> bool {
        self.schema(relation.schema).is_some_and(Schema::is_temporary)
    }

    /// The other relations that read `oid`, have a foreign key to it, or take values from it.
    pub fn needing(&self, oid: Oid) -> impl Iterator<Item = &Arc<Relation>> {
        self.needs.range((oid, 0)..=(oid, Oid::MAX)).filter_map(|(_, user)| self.relation(*user))
    }

    pub(crate) fn insert(&mut self, relation: Relation) {
        if let Some(schema) = self.schemas.get_mut(&relation.schema) {
            schema.relations.insert(relation.name.clone(), relation.oid);
        }
        self.needs.extend(relation.needs().map(|needed| (needed, relation.oid)));
        for name in relation.index_names() {
            self.indexes.insert((relation.schema, name.to_owned()), relation.oid);
        }
        self.parts.extend(relation.part_oids().map(|part| (part, relation.oid)));
        self.relations.insert(relation.oid, Arc::new(relation));
    }

    pub(crate) fn remove(&mut self, oid: Oid) -> Option<Arc<Relation>> {
        let relation = self.relations.remove(&oid)?;
        if let Some(schema) = self.schemas.get_mut(&relation.schema) {
            schema.relations.remove(&relation.name);
        }
        relation.needs().for_each(|needed| _ = self.needs.remove(&(needed, oid)));
        for name in relation.index_names() {
            self.indexes.remove(&(relation.schema, name.to_owned()));
        }
        relation.part_oids().for_each(|part| _ = self.parts.remove(&part));
        Some(relation)
    }

    /// Every view, materialized or not, that reads one of `roots`, directly or through others.
    pub fn dependents(&self, roots: &[Oid]) -> Vec<&Arc<Relation>> {
        let mut found: Vec<&Arc<Relation>> = Vec::new();
        let mut pending = roots.to_vec();
        while let Some(oid) = pending.pop() {
            for view in self.needing(oid).filter(|view| view.reads(oid)) {
                if !roots.contains(&view.oid) && found.iter().all(|seen| seen.oid != view.oid) {
                    found.push(view);
                    pending.push(view.oid);
                }
            }
        }
        found
    }
}
