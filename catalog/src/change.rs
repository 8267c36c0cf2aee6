//! The edits that a transaction can make.

use std::sync::Arc;

use crate::snapshot::new_stamp;
use crate::{
    Edit, Error, Host, Job, LoadedFiles, Oid, Relation, RelationKind, Result, Rows, Schema,
    Snapshot, Trigger, bail, error,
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
    /// Notes files as loaded into a table, or with none, forgets all that were.
    Load(Oid, Option<LoadedFiles>),
    /// Adds a job, or replaces the one with its OID.
    PutJob {
        job: Arc<Job>,
        is_new: bool,
    },
    DropJobs(Vec<Oid>),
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
            Self::Edit(oid, edit) => return rows_of(snapshot, *oid)?.apply(edit, host),
            Self::Load(oid, files) => {
                let loaded = &mut rows_of(snapshot, *oid)?.loaded;
                match files {
                    Some(files) => loaded.extend(files.clone()),
                    None => loaded.clear(),
                }
                return Ok(());
            }
            Self::PutJob { job, is_new } => return store_job(snapshot, job, *is_new),
            Self::DropJobs(oids) => return drop_jobs(snapshot, oids),
        }
        snapshot.definitions_version = new_stamp();
        Ok(())
    }

    /// The schemas, relations and jobs that it changes.
    pub(crate) fn subjects(&self) -> &[Oid] {
        match self {
            Self::CreateSchema(Schema { oid, .. })
            | Self::ReplaceSchema(Schema { oid, .. })
            | Self::CreateRelation(Relation { oid, .. })
            | Self::ReplaceRelation(Relation { oid, .. })
            | Self::DropSchema(oid)
            | Self::Load(oid, _)
            | Self::Edit(oid, _) => std::slice::from_ref(oid),
            Self::PutJob { job, .. } => std::slice::from_ref(&job.oid),
            Self::DropRelations(oids) | Self::DropJobs(oids) => oids,
        }
    }
}

fn dropped_concurrently() -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent DROP")
}

fn rows_of(snapshot: &mut Snapshot, table: Oid) -> Result<&mut Rows> {
    let relation = snapshot.relations.get_mut(&table).ok_or_else(dropped_concurrently)?;
    match &mut Arc::make_mut(relation).kind {
        RelationKind::Table(table) => Ok(&mut table.rows),
        _ => Err(Error::internal("rows were written to something but a table")),
    }
}

fn store_job(snapshot: &mut Snapshot, job: &Arc<Job>, is_new: bool) -> Result<()> {
    if snapshot.job_named(&job.name).is_some_and(|other| other.oid != job.oid) {
        bail!(DUPLICATE_OBJECT, "job \"{}\" already exists", job.name);
    }
    if snapshot.jobs.insert(job.oid, job.clone()).is_none() && !is_new {
        return Err(dropped_concurrently());
    }
    let mut earlier = job;
    while let Trigger::After(oid) = earlier.trigger {
        if oid == job.oid {
            bail!(INVALID_RECURSION, "job \"{}\" would run after itself", job.name);
        }
        earlier = snapshot.jobs.get(&oid).ok_or_else(dropped_concurrently)?;
    }
    Ok(())
}

fn drop_jobs(snapshot: &mut Snapshot, oids: &[Oid]) -> Result<()> {
    let dropped: Vec<_> = oids.iter().filter_map(|oid| snapshot.jobs.remove(oid)).collect();
    let is_awaited =
        |job: &&Arc<Job>| snapshot.jobs().any(|own| own.trigger == Trigger::After(job.oid));
    dropped.iter().find(is_awaited).map_or(Ok(()), |job| Err(has_dependents("job", &job.name)))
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
