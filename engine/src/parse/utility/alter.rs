//! The grammar of ALTER.

use firesteel_catalog::{Error, Result, error};

use super::Grammar;
use crate::parse::{Alter, Alteration, ColumnChange, ObjectKind, SequenceOptions};

impl Grammar<'_, '_> {
    pub(super) fn alter(&mut self) -> Result<Alter> {
        let kind = self.object_kind("ALTER")?;
        let if_exists = kind != ObjectKind::Schema && self.accept("if exists");
        let name = match kind {
            ObjectKind::Table => self.table_name()?,
            _ => self.object_name(kind)?,
        };
        let is_relation = !matches!(kind, ObjectKind::Schema | ObjectKind::Index);
        let actions = if self.accept("rename to") {
            vec![Alteration::Rename(self.new_name(&name.parts)?)]
        } else if !matches!(kind, ObjectKind::Table | ObjectKind::Index) && self.accept("owner to")
        {
            vec![Alteration::Owner(self.role_name()?)]
        } else if is_relation && self.accept("set schema") {
            vec![Alteration::SetSchema(self.identifier()?)]
        } else if is_relation && kind != ObjectKind::Sequence && self.accept("rename") {
            let is_constraint = !self.accept("column") && self.accept("constraint");
            let (from, to) =
                (self.identifier()?, self.expect("to").and_then(|()| self.identifier())?);
            vec![match is_constraint {
                true => Alteration::RenameConstraint { from, to },
                false => Alteration::RenameColumn { from, to },
            }]
        } else if kind == ObjectKind::Table {
            self.list(Self::alteration)?
        } else if kind == ObjectKind::Sequence && !self.is_at_end() {
            self.refuse("set", "in ALTER SEQUENCE")?;
            vec![Alteration::Sequence(self.sequence_options(false)?)]
        } else {
            return self.unsupported_action(&kind.tag("ALTER"));
        };
        Ok(Alter { kind, name, if_exists, actions })
    }

    /// Spark repeats the qualifiers of the `old` name.
    fn new_name(&mut self, old: &[String]) -> Result<String> {
        let new = self.name()?;
        let qualifiers = |parts: &[String]| parts.split_last().map(|(_, rest)| rest.to_vec());
        match new.parts.len() == 1 || qualifiers(&new.parts) == qualifiers(old) {
            true => Ok(new.last().to_owned()),
            false => Err(error!(SYNTAX_ERROR, "RENAME TO cannot change the schema")
                .with_hint("Use SET SCHEMA.")),
        }
    }

    fn unsupported_action<T>(&self, context: &str) -> Result<T> {
        const VERBS: &str = "add alter attach change cluster depends detach disable drop enable force \
            inherit no not of options owner recover replace replica reset set unset validate";
        let Some(verb) = self.word_at(0).filter(|word| VERBS.split(' ').any(|own| own == word))
        else {
            return self.expected("something to change");
        };
        let phrase = format!("{verb} {}", self.word_at(1).unwrap_or_default()).to_uppercase();
        Err(Error::unsupported(format_args!("{} in {context}", phrase.trim_end())))
    }

    fn alteration(&mut self) -> Result<Alteration> {
        if self.accept("add") {
            self.refuse("partition columns", "after ADD")?;
            if !self.accept("column")
                && let Some(constraint) = self.table_constraint()?
            {
                return Ok(Alteration::AddConstraint(constraint));
            }
            let if_not_exists = self.accept("if not exists");
            Ok(Alteration::AddColumn { column: Box::new(self.column()?), if_not_exists })
        } else if self.accept("owner to") {
            self.role_name().map(Alteration::Owner)
        } else if self.accept("drop") {
            let is_constraint = !self.accept("column") && self.accept("constraint");
            let (if_exists, name, cascade) =
                (self.accept("if exists"), self.identifier()?, self.cascade());
            Ok(match is_constraint {
                true => Alteration::DropConstraint { name, if_exists, cascade },
                false => Alteration::DropColumn { name, if_exists, cascade },
            })
        } else if self.word_at(1).as_deref() != Some("constraint")
            && self.accept_any(&["alter column", "alter"])
        {
            Ok(Alteration::Column(self.identifier()?, self.column_change()?))
        } else {
            self.unsupported_action("ALTER TABLE")
        }
    }

    fn column_change(&mut self) -> Result<ColumnChange> {
        Ok(if self.accept("set default") {
            ColumnChange::Default(Some(self.expression()?))
        } else if self.accept("drop default") {
            ColumnChange::Default(None)
        } else if self.accept("set not null") {
            ColumnChange::Nullable(false)
        } else if self.accept("drop not null") {
            ColumnChange::Nullable(true)
        } else if self.accept_any(&["type", "set data type"]) {
            let ty = self.data_type()?;
            self.refuse("collate", "in a column's definition")?;
            ColumnChange::Type(ty, self.accept("using").then(|| self.expression()).transpose()?)
        } else if self.accept("add generated") {
            ColumnChange::AddIdentity(self.identity()?)
        } else if self.accept("drop identity") {
            ColumnChange::DropIdentity { if_exists: self.accept("if exists") }
        } else if self.accept("restart") {
            let restart = Some(self.restart_value()?);
            ColumnChange::Identity(SequenceOptions { restart, ..SequenceOptions::default() })
        } else {
            return self.unsupported_action("ALTER COLUMN");
        })
    }
}
