//! The edits that a transaction can make.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;

use crate::{
    Error, MemoryAccount, Oid, Relation, RelationKind, Result, Schema, Snapshot, bail, error,
};

/// A change checks its own preconditions, because it is applied again whenever another
/// transaction commits first.
#[derive(Clone, Debug)]
pub enum Change {
    CreateSchema(Schema),
    DropSchema(Oid),
    CreateRelation(Arc<Relation>),
    /// Gives a view a new definition under the same OID and name.
    ReplaceRelation(Arc<Relation>),
    DropRelations(Vec<Oid>),
    Append(Oid, Vec<RecordBatch>),
}

impl Change {
    pub(crate) fn apply(&self, snapshot: &mut Snapshot, memory: &dyn MemoryAccount) -> Result<()> {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        match self {
            Self::CreateSchema(schema) => create_schema(snapshot, schema)?,
            Self::DropSchema(oid) => drop_schema(snapshot, *oid)?,
            Self::CreateRelation(relation) => create_relation(snapshot, relation)?,
            Self::ReplaceRelation(relation) => {
                snapshot.relation(relation.oid).ok_or_else(dropped_concurrently)?;
                store_relation(snapshot, relation)?;
            }
            Self::DropRelations(oids) => drop_relations(snapshot, oids)?,
            Self::Append(oid, batches) => return append(snapshot, *oid, batches, memory),
        }
        snapshot.definitions_version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

fn dropped_concurrently() -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent DROP")
}

fn create_schema(snapshot: &mut Snapshot, schema: &Schema) -> Result<()> {
    if snapshot.schema_names.insert(schema.name.clone(), schema.oid).is_some() {
        bail!(DUPLICATE_SCHEMA, "schema \"{}\" already exists", schema.name);
    }
    snapshot.schemas.insert(schema.oid, schema.clone());
    Ok(())
}

fn drop_schema(snapshot: &mut Snapshot, oid: Oid) -> Result<()> {
    let schema = snapshot.schemas.remove(&oid).ok_or_else(dropped_concurrently)?;
    if !schema.relations.is_empty() {
        return Err(has_dependents("schema", &schema.name));
    }
    snapshot.schema_names.remove(&schema.name);
    Ok(())
}

fn create_relation(snapshot: &mut Snapshot, relation: &Arc<Relation>) -> Result<()> {
    let schema = snapshot.schemas.get_mut(&relation.schema).ok_or_else(dropped_concurrently)?;
    if schema.relations.insert(relation.name.clone(), relation.oid).is_some() {
        bail!(DUPLICATE_TABLE, "relation \"{}\" already exists", relation.name);
    }
    store_relation(snapshot, relation)
}

fn store_relation(snapshot: &mut Snapshot, relation: &Arc<Relation>) -> Result<()> {
    for &used in relation.view().iter().flat_map(|view| view.references.values()) {
        snapshot.relation(used).ok_or_else(dropped_concurrently)?;
    }
    snapshot.relations.insert(relation.oid, relation.clone());
    Ok(())
}

fn drop_relations(snapshot: &mut Snapshot, oids: &[Oid]) -> Result<()> {
    let dropped: Vec<_> = oids.iter().filter_map(|oid| snapshot.relations.remove(oid)).collect();
    for relation in dropped {
        if snapshot.relations().any(|view| view.depends_on(relation.oid)) {
            return Err(has_dependents(relation.noun(), &relation.name));
        }
        if let Some(schema) = snapshot.schemas.get_mut(&relation.schema) {
            schema.relations.remove(&relation.name);
        }
    }
    Ok(())
}

fn has_dependents(noun: &str, name: &str) -> Error {
    error!(DEPENDENT_OBJECTS_EXIST, "cannot drop {noun} {name} because other objects depend on it")
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}

fn append(
    snapshot: &mut Snapshot,
    oid: Oid,
    batches: &[RecordBatch],
    memory: &dyn MemoryAccount,
) -> Result<()> {
    let relation = snapshot.relations.get_mut(&oid).ok_or_else(dropped_concurrently)?;
    let RelationKind::Table(rows) = &mut Arc::make_mut(relation).kind else {
        return Err(Error::internal("rows were appended to something other than a table"));
    };
    batches.iter().try_for_each(|batch| rows.append(batch, memory))
}
