//! Finds what a statement names, and chooses names for what it makes.

use std::sync::Arc;

use firesteel_catalog::{
    Definition, Error, Oid, Privileges, Relation, RelationKind, Result, Schema, Snapshot, SqlState,
    bail, error,
};

use crate::connection::{Connection, Lock};
use crate::parse::{Name, ObjectKind};
use crate::postgres::input::NAME_LENGTH;
use crate::postgres::names::Resolver;

/// The first table in `schema` whose definition passes `test`.
pub fn table_in(
    catalog: &Snapshot,
    schema: Oid,
    test: impl Fn(&Definition) -> bool,
) -> Option<&Arc<Relation>> {
    let mut relations =
        catalog.schema(schema)?.relation_oids().filter_map(|oid| catalog.relation(oid));
    relations.find(|relation| relation.table().is_some_and(|table| test(&table.definition)))
}

/// A name such as `table_a_b_key`, shortened to fit and numbered if need be, as in PostgreSQL.
pub fn default_name(
    table: &str,
    columns: &[String],
    suffix: &str,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let columns = columns.join("_");
    let numbered = |suffix: &str| {
        let room = NAME_LENGTH - suffix.len() - 1 - usize::from(!columns.is_empty());
        let first = table.len().min(room.div_ceil(2).max(room.saturating_sub(columns.len())));
        let parts = [
            &table[..table.floor_char_boundary(first)],
            &columns[..columns.floor_char_boundary(room - first)],
            suffix,
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_")
    };
    let (mut name, mut number) = (numbered(suffix), 0);
    while is_taken(&name) {
        number += 1;
        name = numbered(&format!("{suffix}{number}"));
    }
    name
}

pub fn wrong_kind(name: &str, kind: ObjectKind) -> Error {
    let article = if kind == ObjectKind::Index { "an" } else { "a" };
    error!(WRONG_OBJECT_TYPE, "\"{name}\" is not {article} {}", kind.noun())
}

pub fn require_kind(relation: &Relation, kind: ObjectKind) -> Result<()> {
    if relation.noun() == kind.noun() { Ok(()) } else { Err(wrong_kind(&relation.name, kind)) }
}

/// Refuses a table from the command line, which would lose any change at the next start.
pub fn require_lasting(relation: &Relation) -> Result<()> {
    match &relation.kind {
        RelationKind::Files(source) if source.is_for_this_run => {
            Err(Error::unsupported("changing the definition of a table from the command line"))
        }
        _ => Ok(()),
    }
}

pub fn require_changeable(resolver: &Resolver, schema: Oid, name: &str) -> Result<()> {
    if resolver.catalog.schema(schema).is_some_and(Schema::is_built_in)
        || resolver.is_private_to_another(schema)
    {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{name}\" belongs to the system");
    }
    Ok(())
}

/// The relation of this name, or the table that has the index of this name. Gives whether it was
/// an index too.
pub fn find(resolver: &Resolver, name: &Name) -> Result<Option<(Arc<Relation>, bool)>> {
    let (schemas, last) = resolver.places(&name.parts)?;
    let found = schemas.iter().find_map(|schema| {
        let index = || resolver.catalog.table_with_index(schema.oid, last);
        let relation = resolver.catalog.relation_named(schema.oid, last);
        relation.map(|own| (own.clone(), false)).or_else(|| Some((index()?.clone(), true)))
    });
    found
        .iter()
        .try_for_each(|(relation, _)| require_changeable(resolver, relation.schema, last))?;
    Ok(found)
}

/// What a statement asks of the current role, for a relation that it names.
#[derive(Clone, Copy)]
pub enum Need {
    Ownership,
    /// Ownership of it, or of its schema.
    Disposal,
    Privilege(Privileges),
}

impl Need {
    fn check(self, resolver: &Resolver, relation: &Relation) -> Result<()> {
        let (rights, schema) = (resolver.rights(), resolver.catalog.schema(relation.schema));
        match self {
            Self::Privilege(needed) => rights.require(relation, needed),
            Self::Disposal if schema.is_some_and(|own| rights.holds(own.access.owner)) => Ok(()),
            _ => rights.require_ownership(relation),
        }
    }
}

impl Connection {
    /// Locks what [`find`] gives, which the current role must own. `noun` is what to call it if it
    /// is missing.
    pub(super) async fn lock_object(
        &mut self,
        action: &str,
        name: &Name,
        noun: &str,
        if_exists: bool,
    ) -> Result<Option<(Arc<Relation>, bool)>> {
        self.lock_object_as(Need::Ownership, action, name, noun, if_exists).await
    }

    pub(super) async fn lock_object_as(
        &mut self,
        need: Need,
        action: &str,
        name: &Name,
        noun: &str,
        if_exists: bool,
    ) -> Result<Option<(Arc<Relation>, bool)>> {
        self.require_writable(action)?;
        let missing = |resolver: &Resolver| {
            let schema = resolver.split(&name.parts)?.0.filter(|&schema| schema != "pg_temp");
            schema.map(|schema| resolver.require_schema(schema)).transpose()?;
            let state = if noun == "index" {
                SqlState::UNDEFINED_OBJECT
            } else {
                SqlState::UNDEFINED_TABLE
            };
            Err(Error::new(state, format!("{noun} \"{}\" does not exist", name.last())))
        };
        let relation = |resolver: &Resolver| {
            let Some((relation, _)) = find(resolver, name)? else { return missing(resolver) };
            need.check(resolver, &relation).map(|()| relation)
        };
        let absences =
            [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_OBJECT, SqlState::UNDEFINED_SCHEMA];
        let found = self.lock(action, Lock::Exclusive, relation).await;
        let is_absent = found.as_ref().is_err_and(|error| absences.contains(&error.state()));
        let found = self.unless_skipped(found, if_exists && is_absent)?;
        Ok(found.map(|relation| (relation.clone(), relation.name != name.last())))
    }

    /// Locks a relation that must exist, and that the current role must own.
    pub(super) async fn lock_named(&mut self, action: &str, name: &Name) -> Result<Arc<Relation>> {
        self.lock_named_as(Need::Ownership, action, name).await
    }

    pub(super) async fn lock_named_as(
        &mut self,
        need: Need,
        action: &str,
        name: &Name,
    ) -> Result<Arc<Relation>> {
        match self.lock_object_as(need, action, name, "relation", false).await? {
            Some((relation, false)) => Ok(relation),
            _ => bail!(WRONG_OBJECT_TYPE, "\"{}\" is an index", name.last()),
        }
    }

    /// Whether a new relation or index is to be made: false if IF NOT EXISTS skips it.
    pub(super) fn is_new(&self, schema: Oid, name: &str, if_not_exists: bool) -> Result<bool> {
        let is_free = self.context.catalog().require_free(schema, name);
        Ok(self.unless_skipped(is_free, if_not_exists)?.is_some())
    }

    /// With IF EXISTS or IF NOT EXISTS, a failed look-up is only a notice.
    pub(in crate::command) fn unless_skipped<T>(
        &self,
        found: Result<T>,
        may_skip: bool,
    ) -> Result<Option<T>> {
        match found {
            Err(error) if may_skip => {
                self.context.notice(format!("{}, skipping", error.message()));
                Ok(None)
            }
            found => found.map(Some),
        }
    }
}
