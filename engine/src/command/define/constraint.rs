//! Checks, names and adds a table's constraints, and tests the rows that it has against them.

use std::sync::Arc;

use firesteel_catalog::{
    Base, Column, ColumnId, Constraint, Definition, Error, ForeignKey, Privileges, Result, Rule,
    SqlState, Type, bail, error,
};
use itertools::Itertools;

use super::draft::{Draft, ids};
use super::naming::{Need, default_name, table_in};
use crate::connection::Connection;
use crate::parse::{DeclaredConstraint, DeclaredReference, DeclaredRule, map_columns};
use crate::write::KeyIndex;

pub fn is_comparable(ty: Type) -> bool {
    ty.base != Base::Json
}

pub fn require_comparable(columns: &[&Column]) -> Result<()> {
    match columns.iter().find(|column| !is_comparable(column.ty)) {
        Some(column) => bail!(
            UNDEFINED_OBJECT,
            "data type {} has no default operator class for access method \"btree\"",
            column.ty.sql_name()
        ),
        None => Ok(()),
    }
}

/// Whether `referenced` has a unique key on just the columns that `key` refers to.
pub fn supports(referenced: &Definition, key: &ForeignKey, is_enforced: bool) -> bool {
    let declared = referenced.constraints.iter().filter(|own| own.is_key() && !is_enforced);
    let mut keys = referenced
        .unique_keys()
        .map(|own| own.columns)
        .chain(declared.map(|own| own.rule.columns()));
    keys.any(|columns| columns.iter().sorted().eq(key.referenced.iter().sorted()))
}

pub fn require_alike(name: &str, key: &ForeignKey, own: &Draft, referenced: &Draft) -> Result<()> {
    let mut pairs =
        own.with_ids(&key.columns).into_iter().zip(referenced.with_ids(&key.referenced));
    let Some((own, other)) = pairs.find(|(own, other)| !KeyIndex::are_alike(own.ty, other.ty))
    else {
        return Ok(());
    };
    // PostgreSQL can compare most types of one category.
    let state = match own.ty.category() == other.ty.category() {
        true => SqlState::FEATURE_NOT_SUPPORTED,
        false => SqlState::DATATYPE_MISMATCH,
    };
    Err(Error::new(state, format!("foreign key constraint \"{name}\" cannot be implemented"))
        .with_detail(format!(
            "Key columns \"{}\" and \"{}\" are of incompatible types: {} and {}.",
            own.name,
            other.name,
            own.ty.sql_name(),
            other.ty.sql_name()
        )))
}

pub fn require_unused(draft: &Draft, name: &str) -> Result<()> {
    if draft.definition.constraints.iter().any(|own| own.name == name) {
        bail!(
            DUPLICATE_OBJECT,
            "constraint \"{name}\" for relation \"{}\" already exists",
            draft.head.name
        );
    }
    Ok(())
}

fn primary_key(definition: &Definition) -> Option<&[ColumnId]> {
    let mut rules = definition.constraints.iter().map(|constraint| &constraint.rule);
    rules.find(|rule| matches!(rule, Rule::Primary(_))).map(Rule::columns)
}

/// A table like `draft` that asks nothing of its rows.
pub fn unconstrained(draft: &Draft) -> Draft {
    let mut bare = draft.clone();
    bare.columns.iter_mut().for_each(|column| column.nullable = true);
    (bare.definition.constraints, bare.definition.indexes) = Default::default();
    bare
}

impl Connection {
    /// Adds the constraints of one CREATE TABLE or ADD COLUMN. Keys go before what may refer to
    /// them, and one that repeats another is left out.
    pub(super) async fn add_constraints(
        &mut self,
        draft: &mut Draft,
        declared: &[DeclaredConstraint],
    ) -> Result<()> {
        let rank = |own: &&DeclaredConstraint| match own.rule {
            DeclaredRule::Check(_) => 0,
            DeclaredRule::Key { is_primary, .. } => 2 - u8::from(is_primary),
            DeclaredRule::Foreign(_) => 3,
        };
        let mut keys = Vec::new();
        for constraint in declared.iter().sorted_by_key(rank) {
            if let DeclaredRule::Key { is_primary, columns } = &constraint.rule {
                let key = (columns, constraint.is_enforced);
                if !is_primary && constraint.name.is_none() && keys.contains(&key) {
                    continue;
                }
                keys.push(key);
            }
            self.add_constraint(draft, constraint).await?;
        }
        Ok(())
    }

    /// `draft` must be saved, and is saved again.
    pub(super) async fn add_constraint(
        &mut self,
        draft: &mut Draft,
        declared: &DeclaredConstraint,
    ) -> Result<()> {
        let (name, rule) = match &declared.rule {
            DeclaredRule::Check(sql) => {
                let (sql, names) = self.checked_condition(draft, sql).await?;
                let only = if names.len() == 1 { &names[..] } else { &[] };
                let name = self.constraint_name(draft, declared, only, "check")?;
                (name, Rule::Check { sql, columns: ids(&draft.named(&names)?) })
            }
            DeclaredRule::Key { is_primary, columns } => {
                self.key(draft, declared, *is_primary, columns)?
            }
            DeclaredRule::Foreign(reference) => {
                let name = self.constraint_name(draft, declared, &reference.columns, "fkey")?;
                let key = self.foreign_key(draft, &name, reference, declared.is_enforced).await?;
                (name, Rule::Foreign(key))
            }
        };
        let oid = self.engine.catalog.new_oids(2);
        let constraint = Constraint { oid, name, is_enforced: declared.is_enforced, rule };
        draft.definition.constraints.push(constraint.clone());
        self.save(draft)?;
        self.test_constraint(draft, constraint).await?;
        if let DeclaredRule::Key { is_primary: true, columns } = &declared.rule
            && declared.is_enforced
        {
            for name in columns {
                self.forbid_nulls(draft, draft.position(name)?).await?;
            }
            self.save(draft)?;
        }
        Ok(())
    }

    fn constraint_name(
        &self,
        draft: &Draft,
        declared: &DeclaredConstraint,
        columns: &[String],
        suffix: &str,
    ) -> Result<String> {
        let (catalog, schema) = (self.context.catalog(), draft.head.schema);
        let is_index = matches!(declared.rule, DeclaredRule::Key { .. });
        match &declared.name {
            Some(name) => {
                is_index.then(|| catalog.require_free(schema, name)).transpose()?;
                require_unused(draft, name).map(|()| name.clone())
            }
            None => Ok(default_name(&draft.head.name, columns, suffix, |name| {
                let has_it = |own: &Definition| own.constraints.iter().any(|own| own.name == name);
                table_in(&catalog, schema, has_it).is_some()
                    || is_index && catalog.is_taken(schema, name)
            })),
        }
    }

    /// A condition on one row, as it is stored, and the columns that it names.
    pub(super) async fn checked_condition(
        &self,
        draft: &Draft,
        sql: &str,
    ) -> Result<(String, Vec<String>)> {
        let (table, own) = (draft.relation(), sql.to_owned());
        self.bind(&[], move |binder| binder.bind_check(&table, &own).map(drop)).await?;
        let (mut names, mut names_table) = (Vec::new(), false);
        // Qualifiers go, as the table may be renamed.
        let sql = map_columns(sql, |name| {
            let is_column = draft.position(name).is_ok();
            names_table |= !is_column && name == draft.head.name;
            is_column.then(|| name.to_owned()).inspect(|name| names.push(name.clone()))
        })?;
        if names_table {
            return Err(Error::unsupported("a reference to the whole row in a table's definition"));
        }
        Ok((sql, names.into_iter().unique().collect()))
    }

    fn key(
        &self,
        draft: &Draft,
        declared: &DeclaredConstraint,
        is_primary: bool,
        names: &[String],
    ) -> Result<(String, Rule)> {
        if let Some(name) = names.iter().duplicates().next() {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in a key");
        }
        let columns = draft.named(names)?;
        let columns = require_comparable(&columns).map(|()| ids(&columns))?;
        if !is_primary {
            return Ok((
                self.constraint_name(draft, declared, names, "key")?,
                Rule::Unique(columns),
            ));
        }
        if primary_key(&draft.definition).is_some() {
            bail!(
                INVALID_TABLE_DEFINITION,
                "multiple primary keys for table \"{}\" are not allowed",
                draft.head.name
            );
        }
        Ok((self.constraint_name(draft, declared, &[], "pkey")?, Rule::Primary(columns)))
    }

    async fn foreign_key(
        &mut self,
        draft: &Draft,
        name: &str,
        reference: &DeclaredReference,
        is_enforced: bool,
    ) -> Result<ForeignKey> {
        let table = self
            .lock_named_as(Need::Privilege(Privileges::REFERENCES), "ALTER TABLE", &reference.table)
            .await?;
        if table.table().is_none() || table.query().is_some() {
            bail!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", table.name);
        }
        let catalog = self.context.catalog();
        if catalog.is_temporary(&table) != catalog.is_temporary(&draft.head) {
            let own = if catalog.is_temporary(&table) { "permanent" } else { "temporary" };
            bail!(
                INVALID_TABLE_DEFINITION,
                "constraints on {own} tables may reference only {own} tables"
            );
        }
        let (columns, other) = (ids(&draft.named(&reference.columns)?), Draft::of(&table)?);
        let referenced = match primary_key(&other.definition) {
            _ if !reference.referenced.is_empty() => ids(&other.named(&reference.referenced)?),
            Some(columns) => columns.to_vec(),
            None => bail!(
                UNDEFINED_OBJECT,
                "there is no primary key for referenced table \"{}\"",
                table.name
            ),
        };
        let key =
            ForeignKey { columns, table: table.oid, referenced, on_delete: reference.on_delete };
        if !supports(&other.definition, &key, is_enforced) {
            bail!(
                INVALID_FOREIGN_KEY,
                "there is no unique constraint matching given keys for referenced table \"{}\"",
                table.name
            );
        }
        if key.columns.len() != key.referenced.len() {
            bail!(
                INVALID_FOREIGN_KEY,
                "number of referencing and referenced columns for foreign key disagree"
            );
        }
        require_alike(name, &key, draft, &other)?;
        // A transaction with an older snapshot cannot see this key, so it must not delete there.
        self.save(&other).map(|_| key)
    }

    /// The column must be saved. What this changes is not.
    pub(super) async fn forbid_nulls(&mut self, draft: &mut Draft, position: usize) -> Result<()> {
        if !std::mem::replace(&mut draft.columns[position].nullable, false) {
            return Ok(());
        }
        let mut wanted = unconstrained(draft);
        wanted.columns[position].nullable = false;
        let (column, table) = (&draft.columns[position].name, &draft.head.name);
        self.test_rows(&wanted).await.map_err(|error| match error.state() {
            SqlState::NOT_NULL_VIOLATION => error!(
                NOT_NULL_VIOLATION,
                "column \"{column}\" of relation \"{table}\" contains null values"
            ),
            _ => error,
        })
    }

    /// `draft` must be saved with `constraint`.
    pub(super) async fn test_constraint(
        &mut self,
        draft: &Draft,
        constraint: Constraint,
    ) -> Result<()> {
        if !constraint.is_enforced {
            return Ok(());
        }
        let (mut wanted, name) = (unconstrained(draft), constraint.name.clone());
        wanted.definition.constraints.push(constraint);
        self.test_rows(&wanted).await.map_err(|error| match error.state() {
            SqlState::CHECK_VIOLATION => error!(
                CHECK_VIOLATION,
                "check constraint \"{name}\" of relation \"{}\" is violated by some row",
                draft.head.name
            ),
            SqlState::UNIQUE_VIOLATION => {
                let detail = error.detail().unwrap_or_default();
                let key = detail.strip_suffix(" already exists.").unwrap_or(detail);
                error!(UNIQUE_VIOLATION, "could not create unique index \"{name}\"")
                    .with_detail(format!("{key} is duplicated."))
            }
            _ => error,
        })
    }

    async fn test_rows(&mut self, wanted: &Draft) -> Result<()> {
        if self.current(wanted.head.oid)?.as_table()?.rows.is_empty() {
            return Ok(());
        }
        Box::pin(self.test_existing_rows(&Arc::new(wanted.relation()))).await
    }
}
