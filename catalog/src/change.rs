//! The edits that a transaction can make.

use std::sync::Arc;

use crate::snapshot::new_stamp;
use crate::{
    Edit, Error, Host, Oid, Relation, RelationKind, Result, Schema, Snapshot, bail, error,
};

/// A change checks its own preconditions, because it is applied again whenever another
/// transaction commits first.
#[derive(Clone, Debug)]
pub enum Change {
    CreateSchema(Schema),
    /// Gives a schema a new name, comment or access.
    ReplaceSchema(Schema),
    DropSchema(Oid),
    CreateRelation(Relation),
    /// Gives the relation with this OID a new definition, name or schema. A table keeps its rows.
    ReplaceRelation(Relation),
    DropRelations(Vec<Oid>),
    Edit(Oid, Edit),
}

impl Change {
    pub(crate) fn apply(&self, snapshot: &mut Snapshot, host: &dyn Host) -> Result<()> {
        match self {
            Self::CreateSchema(schema) => store_schema(snapshot, schema.clone())?,
            Self::ReplaceSchema(schema) => {
                let relations = remove_schema(snapshot, schema.oid)?.relations;
                store_schema(snapshot, Schema { relations, ..schema.clone() })?;
            }
            Self::DropSchema(oid) => {
                let schema = remove_schema(snapshot, *oid)?;
                if !schema.relations.is_empty() {
                    return Err(has_dependents("schema", &schema.name));
                }
            }
            Self::CreateRelation(relation) => store_relation(snapshot, relation.clone(), None)?,
            Self::ReplaceRelation(relation) => replace_relation(snapshot, relation.clone(), host)?,
            Self::DropRelations(oids) => drop_relations(snapshot, oids)?,
            Self::Edit(oid, edit) => {
                let relation = snapshot.relations.get_mut(oid).ok_or_else(dropped_concurrently)?;
                let RelationKind::Table(table) = &mut Arc::make_mut(relation).kind else {
                    return Err(Error::internal("rows were written to something but a table"));
                };
                return table.rows.apply(edit, host);
            }
        }
        snapshot.definitions_version = new_stamp();
        Ok(())
    }

    /// The schemas and relations that it changes.
    pub(crate) fn subjects(&self) -> &[Oid] {
        match self {
            Self::CreateSchema(Schema { oid, .. })
            | Self::ReplaceSchema(Schema { oid, .. })
            | Self::CreateRelation(Relation { oid, .. })
            | Self::ReplaceRelation(Relation { oid, .. })
            | Self::DropSchema(oid)
            | Self::Edit(oid, _) => std::slice::from_ref(oid),
            Self::DropRelations(oids) => oids,
        }
    }
}

fn dropped_concurrently() -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent DROP")
}

fn store_schema(snapshot: &mut Snapshot, schema: Schema) -> Result<()> {
    if snapshot.schema_names.insert(schema.name.clone(), schema.oid).is_some() {
        bail!(DUPLICATE_SCHEMA, "schema \"{}\" already exists", schema.name);
    }
    snapshot.schemas.insert(schema.oid, schema);
    Ok(())
}

fn remove_schema(snapshot: &mut Snapshot, oid: Oid) -> Result<Schema> {
    let schema = snapshot.schemas.remove(&oid).ok_or_else(dropped_concurrently)?;
    snapshot.schema_names.remove(&schema.name);
    Ok(schema)
}

/// What `old` needed may be missing already, if it was a table of an earlier run's command line.
fn store_relation(snapshot: &mut Snapshot, new: Relation, old: Option<&Relation>) -> Result<()> {
    for needed in new.needs().filter(|&oid| old.is_none_or(|old| old.needs().all(|own| own != oid)))
    {
        snapshot.relation(needed).ok_or_else(dropped_concurrently)?;
    }
    snapshot.schema(new.schema).ok_or_else(dropped_concurrently)?;
    for name in new.index_names().chain([new.name.as_str()]) {
        snapshot.require_free(new.schema, name)?;
    }
    snapshot.insert(new);
    Ok(())
}

fn replace_relation(snapshot: &mut Snapshot, mut new: Relation, host: &dyn Host) -> Result<()> {
    let old = snapshot.remove(new.oid).ok_or_else(dropped_concurrently)?;
    if let (Some(before), RelationKind::Table(after)) = (old.table(), &mut new.kind) {
        after.rows = before.rows.clone();
        after.rows.reshape(&old.columns, &new.columns, host)?;
    }
    store_relation(snapshot, new, Some(&old))
}

fn drop_relations(snapshot: &mut Snapshot, oids: &[Oid]) -> Result<()> {
    let dropped: Vec<_> = oids.iter().filter_map(|&oid| snapshot.remove(oid)).collect();
    match dropped.iter().find(|relation| snapshot.needing(relation.oid).next().is_some()) {
        Some(relation) => Err(has_dependents(relation.noun(), &relation.name)),
        None => Ok(()),
    }
}

fn has_dependents(noun: &str, name: &str) -> Error {
    error!(DEPENDENT_OBJECTS_EXIST, "cannot drop {noun} {name} because other objects depend on it")
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}
