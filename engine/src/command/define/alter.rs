//! ALTER: the order of its actions, and those that leave a table's rows as they are.

use firesteel_catalog::{Error, Oid, Relation, RelationKind, Result, Rule, bail, error};
use itertools::Itertools;

use super::draft::Draft;
use super::naming::{require_kind, require_lasting, wrong_kind};
use super::sequence::{NO_DEFAULT, is_identity};
use crate::connection::Connection;
use crate::parse::{Alter, Alteration, ColumnChange, DeclaredRule, ObjectKind};

/// As in PostgreSQL, the actions of one statement run by kind, whatever their written order.
fn turn(action: &Alteration) -> u8 {
    use ColumnChange::{AddIdentity, Default, DropIdentity, Nullable, Type};
    match action {
        Alteration::DropColumn { .. }
        | Alteration::DropConstraint { .. }
        | Alteration::Column(_, Default(None) | Nullable(true) | DropIdentity { .. }) => 0,
        Alteration::Column(_, Type(..)) => 1,
        Alteration::AddColumn { .. } => 2,
        Alteration::Column(_, Nullable(false)) => 3,
        Alteration::AddConstraint(own) if matches!(own.rule, DeclaredRule::Key { .. }) => 4,
        Alteration::AddConstraint(_) | Alteration::Column(_, AddIdentity(_)) => 5,
        _ => 6,
    }
}

/// A table whose columns and constraints may be changed.
pub fn alterable(relation: &Relation) -> Result<Draft> {
    require_kind(relation, ObjectKind::Table)?;
    match relation.kind {
        RelationKind::Files(_) | RelationKind::Remote(_) => {
            Err(Error::unsupported("changing the columns of an external table")
                .with_hint("Use CREATE OR REPLACE."))
        }
        _ => Draft::of(relation),
    }
}

impl Connection {
    pub(super) async fn alter(&mut self, alter: &Alter) -> Result<()> {
        let Alter { kind, name, if_exists, actions } = alter;
        match (kind, &actions[..]) {
            (ObjectKind::Schema, [Alteration::Rename(new)]) => {
                return self.rename_schema(name.last(), new).await;
            }
            (ObjectKind::Schema, [Alteration::Owner(role)]) => {
                return self.hand_over_schema(name.last(), self.assumable_role(role)?).await;
            }
            _ => {}
        }
        let Some((relation, is_index)) =
            self.lock_object(&kind.tag("ALTER"), name, "relation", *if_exists).await?
        else {
            return Ok(());
        };
        match (kind, &actions[..]) {
            (ObjectKind::Table | ObjectKind::Index, [Alteration::Rename(new)]) if is_index => {
                return self.rename_index(&relation, name.last(), new);
            }
            _ if is_index => return Err(wrong_kind(name.last(), *kind)),
            (ObjectKind::Table, [Alteration::Owner(_)]) => {}
            (ObjectKind::Table, _) => require_lasting(&relation)?,
            _ => require_kind(&relation, *kind)?,
        }
        for action in actions.iter().sorted_by_key(|action| turn(action)) {
            self.alter_relation(relation.oid, action).await?;
        }
        Ok(())
    }

    async fn alter_relation(&mut self, oid: Oid, action: &Alteration) -> Result<()> {
        let relation = self.current(oid)?;
        match action {
            Alteration::Rename(name) => self.move_relation(&relation, relation.schema, name).await,
            Alteration::Owner(role) => {
                self.hand_over_relation(&relation, self.assumable_role(role)?).await
            }
            Alteration::SetSchema(schema) => self.set_schema(&relation, schema).await,
            Alteration::RenameColumn { from, to } => self.rename_column(&relation, from, to),
            Alteration::RenameConstraint { from, to } => {
                self.rename_constraint(&relation, from, to)
            }
            Alteration::Sequence(options) => self.alter_sequence(oid, options).await,
            Alteration::AddColumn { column, if_not_exists } => {
                self.add_column(alterable(&relation)?, column, *if_not_exists).await
            }
            Alteration::DropColumn { name, if_exists, cascade } => {
                let draft = alterable(&relation)?;
                match self.unless_skipped(draft.position(name), *if_exists)? {
                    Some(position) => self.drop_column(draft, position, *cascade).await,
                    None => Ok(()),
                }
            }
            Alteration::Column(name, change) => {
                self.alter_column(alterable(&relation)?, name, change).await
            }
            Alteration::AddConstraint(constraint) => {
                self.add_constraint(&mut alterable(&relation)?, constraint).await
            }
            Alteration::DropConstraint { name, if_exists, cascade } => {
                let mut draft = alterable(&relation)?;
                let Some(position) = self.unless_skipped(draft.constraint(name), *if_exists)?
                else {
                    return Ok(());
                };
                let is_primary =
                    matches!(draft.definition.constraints.remove(position).rule, Rule::Primary(_));
                self.save(&draft)?;
                let subject = format!("constraint {name} on table {}", relation.name);
                self.drop_stranded(oid, &subject, is_primary, *cascade).await
            }
        }
    }

    async fn alter_column(
        &mut self,
        mut draft: Draft,
        name: &str,
        change: &ColumnChange,
    ) -> Result<()> {
        let position = draft.position(name)?;
        let subject = format!("column \"{name}\" of relation \"{}\"", draft.head.name);
        let column = &mut draft.columns[position];
        let identity = column.counter.filter(|_| is_identity(column)).map(|own| own.sequence);
        let required = identity
            .ok_or_else(|| error!(OBJECT_NOT_IN_STATE, "{subject} is not an identity column"));
        match change {
            ColumnChange::Default(_) | ColumnChange::Nullable(true) if identity.is_some() => {
                bail!(SYNTAX_ERROR, "{subject} is an identity column")
            }
            ColumnChange::Default(sql) => {
                column.default = sql.clone().or(column.counter.map(|_| NO_DEFAULT.to_owned()));
                self.check_defaults(std::slice::from_mut(column)).await?;
            }
            ColumnChange::Nullable(true) => {
                if draft.definition.primary_key().is_some_and(|key| key.contains(&column.id)) {
                    bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key");
                }
                column.nullable = true;
            }
            ColumnChange::Nullable(false) => self.forbid_nulls(&mut draft, position).await?,
            ColumnChange::Type(ty, using) => {
                return self.change_type(draft, position, *ty, using.clone()).await;
            }
            ColumnChange::AddIdentity(_) if column.nullable => {
                bail!(
                    OBJECT_NOT_IN_STATE,
                    "{subject} must be declared NOT NULL before identity can be added"
                )
            }
            ColumnChange::AddIdentity(_)
                if column.default.is_some() || column.counter.is_some() =>
            {
                bail!(OBJECT_NOT_IN_STATE, "{subject} already has a default value or a sequence")
            }
            ColumnChange::AddIdentity(counter) => self.add_counter(&draft.head, column, counter)?,
            ColumnChange::DropIdentity { if_exists } => {
                let Some(sequence) = self.unless_skipped(required, *if_exists)? else {
                    return Ok(());
                };
                column.counter = None;
                self.save(&draft)?;
                return self.drop_relations(vec![sequence], &subject, false).await;
            }
            ColumnChange::Identity(options) => {
                return self.alter_sequence(required?, options).await;
            }
        }
        self.save(&draft).map(drop)
    }
}
