//! One immutable state of the database.

use std::sync::Arc;

use imbl::OrdMap;

use crate::{Oid, Relation};

/// The OID that PostgreSQL gives to `public`.
pub const PUBLIC_SCHEMA: Oid = 2200;

#[derive(Clone, Debug)]
pub struct Schema {
    pub oid: Oid,
    pub name: String,
    pub(crate) relations: OrdMap<String, Oid>,
}

impl Schema {
    pub fn new(oid: Oid, name: impl Into<String>) -> Self {
        Self { oid, name: name.into(), relations: OrdMap::new() }
    }

    /// Whether this holds one connection's temporary objects.
    pub fn is_temporary(&self) -> bool {
        self.name.starts_with("pg_temp_")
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

    /// Every view that reads one of `roots`, directly or through other views.
    pub fn dependents(&self, roots: &[Oid]) -> Vec<&Arc<Relation>> {
        let mut found: Vec<&Arc<Relation>> = Vec::new();
        let mut pending = roots.to_vec();
        while let Some(oid) = pending.pop() {
            for view in self.relations().filter(|view| view.depends_on(oid)) {
                if !roots.contains(&view.oid) && found.iter().all(|seen| seen.oid != view.oid) {
                    found.push(view);
                    pending.push(view.oid);
                }
            }
        }
        found
    }
}
