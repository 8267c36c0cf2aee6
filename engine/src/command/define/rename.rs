//! Gives things new names and schemas, and keeps the SQL that names them up to date.

use firesteel_catalog::{Change, Oid, Privileges, Relation, RelationKind, Result, Rule, bail};
use itertools::Itertools;

use super::alter::alterable;
use super::constraint::require_unused;
use super::dependents::defaults_using;
use super::draft::{Draft, position_of};
use super::schema::require_unreserved;
use super::sequence::{full_name, owned_sequences, owner};
use crate::connection::{Connection, Lock};
use crate::parse::{map_columns, map_sequences, parse_index};
use crate::postgres::names::Resolver;

impl Connection {
    /// Applies `change`, which alters the full names of `relations`. Defaults follow those that
    /// are sequences.
    async fn apply_renaming(&mut self, change: Change, relations: &[Oid]) -> Result<()> {
        let before = self.context.catalog();
        self.apply(change)?;
        let after = self.context.catalog();
        let is_sequence =
            |oid: &&Oid| before.relation(**oid).is_some_and(|own| own.sequence().is_some());
        let names = |&oid: &Oid| full_name(&before, oid).zip(full_name(&after, oid));
        let (old, new): (Vec<_>, Vec<_>) =
            relations.iter().filter(is_sequence).filter_map(names).unzip();
        let users =
            defaults_using(&before, &old)?.into_iter().filter(|(_, own)| own.default.is_some());
        for table in users.map(|(table, _)| table.oid).dedup().collect_vec() {
            let mut draft = self.lock_draft(table).await?;
            for sql in draft.columns.iter_mut().filter_map(|column| column.default.as_mut()) {
                *sql = map_sequences(sql, |name| {
                    Some(new[old.iter().position(|own| own == name)?].clone())
                })?;
            }
            self.save(&draft)?;
        }
        Ok(())
    }

    pub(super) async fn rename_schema(&mut self, name: &str, new: &str) -> Result<()> {
        let mut schema = self.owned_schema("ALTER SCHEMA", name).await?;
        self.context
            .rights()
            .require_on_database(&self.context.identity.database, Privileges::CREATE)?;
        require_unreserved(&schema.name)?;
        require_unreserved(new)?;
        if self.context.catalog().schema_named(new).is_some() {
            bail!(DUPLICATE_SCHEMA, "schema \"{new}\" already exists");
        }
        schema.name = new.to_owned();
        let relations = schema.relation_oids().collect_vec();
        self.apply_renaming(Change::ReplaceSchema(schema), &relations).await
    }

    pub(super) async fn move_relation(
        &mut self,
        old: &Relation,
        schema: Oid,
        name: &str,
    ) -> Result<()> {
        self.context.catalog().require_free(schema, name)?;
        let mut new = old.clone();
        (new.schema, new.name) = (schema, name.to_owned());
        self.apply_renaming(Change::ReplaceRelation(new), &[old.oid]).await
    }

    /// A table takes its indexes and sequences along.
    pub(super) async fn set_schema(&mut self, relation: &Relation, name: &str) -> Result<()> {
        let catalog = self.context.catalog();
        let is_temporary =
            name == "pg_temp" || Resolver::new(&self.context).require_schema(name)?.is_temporary();
        if is_temporary || catalog.is_temporary(relation) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
        }
        if owner(&catalog, relation.oid).is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema");
        }
        let schema = self.changeable_schema("ALTER TABLE", name)?;
        Resolver::new(&self.context).require_on_schema(&schema, Privileges::CREATE)?;
        let schema = schema.oid;
        if schema == relation.schema {
            return Ok(());
        }
        self.move_relation(relation, schema, &relation.name).await?;
        for sequence in owned_sequences(relation).collect_vec() {
            let sequence = self.lock_relation(sequence, Lock::Exclusive).await?;
            self.move_relation(&sequence, schema, &sequence.name).await?;
        }
        Ok(())
    }

    pub(super) fn rename_column(
        &mut self,
        relation: &Relation,
        from: &str,
        to: &str,
    ) -> Result<()> {
        let mut new = match &relation.kind {
            RelationKind::View(_) => relation.clone(),
            RelationKind::Table(_) => with_renamed_mentions(Draft::of(relation)?, from, to)?,
            _ => alterable(relation)?.relation(),
        };
        let mut columns = relation.columns.to_vec();
        let position = position_of(&relation.name, &columns, from)?;
        if columns.iter().any(|column| column.name == to) {
            bail!(
                DUPLICATE_COLUMN,
                "column \"{to}\" of relation \"{}\" already exists",
                relation.name
            );
        }
        columns[position].name = to.to_owned();
        new.columns = columns.into();
        self.apply(Change::ReplaceRelation(new))
    }

    pub(super) fn rename_constraint(
        &mut self,
        table: &Relation,
        from: &str,
        to: &str,
    ) -> Result<()> {
        let mut draft = alterable(table)?;
        let position = draft.constraint(from)?;
        if draft.definition.constraints[position].is_key() {
            self.context.catalog().require_free(table.schema, to)?;
        }
        require_unused(&draft, to)?;
        draft.definition.constraints[position].name = to.to_owned();
        self.save(&draft).map(drop)
    }

    pub(super) fn rename_index(&mut self, table: &Relation, from: &str, to: &str) -> Result<()> {
        let mut draft = Draft::of(table)?;
        let Some(index) = draft.definition.indexes.iter_mut().find(|own| own.name == from) else {
            return self.rename_constraint(table, from, to);
        };
        self.context.catalog().require_free(table.schema, to)?;
        index.name = to.to_owned();
        self.save(&draft).map(drop)
    }
}

/// The table, with `to` for the column `from` in its CHECKs and indexes.
fn with_renamed_mentions(mut draft: Draft, from: &str, to: &str) -> Result<Relation> {
    let rename = |name: &str| (name == from).then(|| to.to_owned());
    for constraint in &mut draft.definition.constraints {
        if let Rule::Check { sql, .. } = &mut constraint.rule {
            *sql = map_columns(sql, rename)?;
        }
    }
    for index in &mut draft.definition.indexes {
        index.sql = parse_index(&index.sql)?.map_columns(rename)?.to_string();
    }
    Ok(draft.relation())
}
