//! DROP.

use std::collections::HashSet;
use std::sync::Arc;

use firesteel_catalog::{Change, Oid, Relation, Result, Schema, Snapshot, SqlState, bail, error};
use itertools::Itertools;

use super::dependents::{Referrer, defaults_using, describe, foreign_keys_to};
use super::draft::Draft;
use super::naming::{Need, require_kind, wrong_kind};
use super::sequence::{NO_DEFAULT, full_name, is_identity, owned_sequences, owner};
use crate::connection::{Connection, Lock};
use crate::parse::{Name, ObjectKind};
use crate::postgres::names::Resolver;

/// What ON COMMIT DROP takes with those of `tables` that are still there.
pub fn dropped_with(catalog: &Snapshot, tables: &[Oid]) -> Vec<Oid> {
    let (mut doomed, views) = with_dependents(catalog, tables);
    doomed.extend(views.iter().map(|view| view.oid));
    doomed
}

/// `roots` with the sequences that they own, and the views that read any of those.
fn with_dependents(catalog: &Snapshot, roots: &[Oid]) -> (Vec<Oid>, Vec<Arc<Relation>>) {
    let present = roots.iter().filter_map(|&oid| catalog.relation(oid));
    let with_owned = present.flat_map(|own| [own.oid].into_iter().chain(owned_sequences(own)));
    let named = with_owned.unique().collect_vec();
    let views = catalog.dependents(&named).into_iter().cloned().collect();
    (named, views)
}

impl Connection {
    pub(super) async fn drop_objects(
        &mut self,
        kind: ObjectKind,
        names: &[Name],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        if kind == ObjectKind::Schema {
            return self.drop_schemas(self.schemas_to_drop(names, if_exists)?, cascade).await;
        }
        let (action, mut relations) = (kind.tag("DROP"), Vec::new());
        for name in names.iter().unique_by(|name| &name.parts).collect_vec() {
            match self.lock_object_as(Need::Disposal, &action, name, kind.noun(), if_exists).await?
            {
                None => {}
                Some((table, true)) if kind == ObjectKind::Index => {
                    self.drop_index(&table, name.last(), cascade).await?;
                }
                Some((_, true)) => return Err(wrong_kind(name.last(), kind)),
                Some((relation, false)) => {
                    require_kind(&relation, kind)?;
                    relations.push(relation.oid);
                }
            }
        }
        let subject = format!("{} {}", kind.noun(), names.iter().map(Name::last).join(", "));
        self.drop_relations(relations, &subject, cascade).await
    }

    fn schemas_to_drop(&self, names: &[Name], if_exists: bool) -> Result<Vec<Schema>> {
        let mut schemas = Vec::new();
        for name in names {
            let found = self.changeable_schema("DROP SCHEMA", name.last());
            let is_absent =
                found.as_ref().is_err_and(|own| own.state() == SqlState::UNDEFINED_SCHEMA);
            schemas.extend(self.unless_skipped(found, if_exists && is_absent)?);
        }
        let rights = self.context.rights();
        schemas
            .iter()
            .try_for_each(|own| rights.require_owner(&own.access, "schema", &own.name))?;
        Ok(schemas)
    }

    pub(super) async fn drop_schemas(&mut self, schemas: Vec<Schema>, cascade: bool) -> Result<()> {
        let (catalog, subject) = (
            self.context.catalog(),
            format!("schema {}", schemas.iter().map(|own| &own.name).join(", ")),
        );
        let relations = schemas.iter().flat_map(|schema| schema.relation_oids()).collect_vec();
        let unowned = relations.iter().filter(|&&oid| owner(&catalog, oid).is_none());
        let contents = unowned.filter_map(|&oid| Some(describe(catalog.relation(oid)?)));
        self.cascade_to(&subject, &contents.collect_vec(), cascade)?;
        self.drop_relations(relations, &subject, cascade).await?;
        let mut oids = schemas.iter().map(|schema| schema.oid).unique();
        oids.try_for_each(|oid| self.apply(Change::DropSchema(oid)))
    }

    async fn drop_index(&mut self, table: &Relation, name: &str, cascade: bool) -> Result<()> {
        let mut draft = Draft::of(table)?;
        let Some(position) = draft.definition.indexes.iter().position(|own| own.name == name)
        else {
            return Err(error!(
                DEPENDENT_OBJECTS_EXIST,
                "cannot drop index {name} because constraint {name} on table {} requires it",
                table.name
            )
            .with_hint("Drop the constraint instead."));
        };
        draft.definition.indexes.remove(position);
        self.save(&draft)?;
        self.drop_stranded(table.oid, &format!("index {name}"), false, cascade).await
    }

    /// Locks what [`with_dependents`] gives. The views are locked only with `cascade`.
    async fn lock_doomed(
        &mut self,
        roots: &[Oid],
        cascade: bool,
    ) -> Result<(Vec<Oid>, Vec<Arc<Relation>>)> {
        let mut locked = HashSet::new();
        loop {
            let (named, views) = with_dependents(&self.context.catalog(), roots);
            let all =
                named.iter().copied().chain(views.iter().filter(|_| cascade).map(|view| view.oid));
            let unlocked = all.filter(|&oid| locked.insert(oid)).collect_vec();
            if unlocked.is_empty() {
                return Ok((named, views));
            }
            // Waiting for a lock may bring new dependents into sight.
            for oid in unlocked {
                if self.context.catalog().relation(oid).is_some() {
                    self.lock_relation(oid, Lock::Exclusive).await?;
                }
            }
        }
    }

    /// Drops `roots` with what they own. Messages call them `subject`.
    pub(super) async fn drop_relations(
        &mut self,
        roots: Vec<Oid>,
        subject: &str,
        cascade: bool,
    ) -> Result<()> {
        let (mut doomed, views) = self.lock_doomed(&roots, cascade).await?;
        if doomed.is_empty() {
            return Ok(());
        }
        let catalog = self.context.catalog();
        let stays = |table: &Relation| !doomed.contains(&table.oid);
        let (sequences, others): (Vec<_>, Vec<_>) = doomed
            .iter()
            .filter_map(|&oid| catalog.relation(oid))
            .partition(|own| own.sequence().is_some());
        let keys = others.iter().flat_map(|table| foreign_keys_to(&catalog, table));
        let keys = keys.filter(|key| stays(key.table)).collect_vec();
        let names = sequences.iter().filter_map(|own| full_name(&catalog, own.oid)).collect_vec();
        let mut defaults = defaults_using(&catalog, &names)?;
        defaults.retain(|(table, _)| stays(table));
        let owners = sequences.iter().filter_map(|own| owner(&catalog, own.oid));
        let owners = owners
            .filter(|(table, _)| stays(table))
            .map(|(table, at)| (table, &table.columns[at]))
            .collect_vec();
        if let Some((table, column)) = owners.iter().find(|(_, column)| is_identity(column)) {
            bail!(
                DEPENDENT_OBJECTS_EXIST,
                "cannot drop {subject} because column {} of table {} requires it",
                column.name,
                table.name
            );
        }
        let mut dependents = views.iter().map(|view| describe(view)).collect_vec();
        dependents.extend(keys.iter().map(Referrer::describe));
        dependents.extend(defaults.iter().map(|(table, column)| {
            format!("default value for column {} of table {}", column.name, table.name)
        }));
        self.cascade_to(subject, &dependents, cascade)?;
        self.drop_foreign_keys(&keys).await?;
        for (step, (table, used)) in defaults.iter().chain(&owners).enumerate() {
            let mut draft = self.lock_draft(table.oid).await?;
            for column in draft.columns.iter_mut().filter(|column| column.id == used.id) {
                column.counter.take_if(|counter| doomed.contains(&counter.sequence));
                if step < defaults.len() || column.default.as_deref() == Some(NO_DEFAULT) {
                    column.default = column.counter.map(|_| NO_DEFAULT.to_owned());
                }
            }
            self.save(&draft)?;
        }
        doomed.extend(views.iter().map(|view| view.oid));
        self.forget_passwords(&doomed)?;
        self.apply(Change::DropRelations(doomed))
    }

    /// Nothing permanent can depend on these, and no other connection can lock them.
    pub(crate) fn drop_temporary_objects(&mut self) -> Result<()> {
        let Some(schema) = Resolver::new(&self.context).schema("pg_temp").cloned() else {
            return Ok(());
        };
        self.apply(Change::DropRelations(schema.relation_oids().collect()))?;
        self.apply(Change::DropSchema(schema.oid))
    }
}
