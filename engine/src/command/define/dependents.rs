//! What a change to one object would break in others.

use std::sync::Arc;

use firesteel_catalog::{
    Column, Constraint, Error, ForeignKey, Oid, Relation, Result, Rule, Snapshot, SqlState, error,
};
use itertools::Itertools;

use super::constraint::supports;
use super::sequence::explicit_default;
use crate::bind::Binder;
use crate::connection::Connection;
use crate::parse::map_sequences;

/// A foreign key, enforced or not, and the table that has it.
pub struct Referrer<'a> {
    pub table: &'a Relation,
    pub constraint: &'a Constraint,
    pub key: &'a ForeignKey,
}

impl Referrer<'_> {
    pub fn describe(&self) -> String {
        format!("constraint {} on table {}", self.constraint.name, self.table.name)
    }
}

pub fn describe(relation: &Relation) -> String {
    format!("{} {}", relation.noun(), relation.name)
}

/// Those of `target` itself too.
pub fn foreign_keys_to<'a>(
    catalog: &'a Snapshot,
    target: &'a Relation,
) -> impl Iterator<Item = Referrer<'a>> {
    catalog.needing(target.oid).map(Arc::as_ref).chain([target]).flat_map(move |table| {
        let constraints = table.table().into_iter().flat_map(|own| &own.definition.constraints);
        constraints.filter_map(move |constraint| match &constraint.rule {
            Rule::Foreign(key) if key.table == target.oid => {
                Some(Referrer { table, constraint, key })
            }
            _ => None,
        })
    })
}

/// The columns whose defaults take values from a sequence that has one of these full names.
pub fn defaults_using<'a>(
    catalog: &'a Snapshot,
    sequences: &[String],
) -> Result<Vec<(&'a Relation, &'a Column)>> {
    let mut found = Vec::new();
    for table in catalog.relations().filter(|own| !sequences.is_empty() && own.table().is_some()) {
        for column in table.columns.iter() {
            let Some(sql) = explicit_default(catalog, column) else { continue };
            // Parsing every default in the database would be slow.
            if !sequences.iter().any(|name| sql.contains(&name.replace('\'', "''"))) {
                continue;
            }
            let mut is_user = false;
            map_sequences(&sql, |name| {
                is_user |= sequences.iter().any(|own| own == name);
                None
            })?;
            found.extend(is_user.then_some((table.as_ref(), column)));
        }
    }
    Ok(found)
}

/// Whether losing a column can cause this. Anything else, such as a missing file, must not get a
/// view dropped. DataFusion's complaint about a missing column comes as an internal error.
fn is_about_columns(state: SqlState) -> bool {
    state == SqlState::INTERNAL_ERROR
        || state.0.starts_with("42") && state != SqlState::UNDEFINED_TABLE
}

pub fn refusal(verb: &str, subject: &str, dependents: &[String]) -> Error {
    error!(DEPENDENT_OBJECTS_EXIST, "cannot {verb} {subject} because other objects depend on it")
        .with_detail(dependents.iter().map(|own| format!("{own} depends on {subject}")).join("\n"))
}

impl Connection {
    /// Refuses to drop `subject` if it has `dependents`, or with CASCADE says that they go too.
    pub(super) fn cascade_to(
        &self,
        subject: &str,
        dependents: &[String],
        cascade: bool,
    ) -> Result<()> {
        if !cascade && !dependents.is_empty() {
            return Err(refusal("drop", subject, dependents)
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        dependents.iter().for_each(|own| self.context.notice(format!("drop cascades to {own}")));
        Ok(())
    }

    /// The views, materialized or not, that name `table`.
    pub(super) fn readers(&self, table: Oid) -> Vec<Arc<Relation>> {
        self.context.catalog().needing(table).filter(|view| view.reads(table)).cloned().collect()
    }

    /// The readers of `table` that cannot be bound as it is now.
    pub(super) async fn broken_views(&self, table: Oid) -> Result<Vec<Arc<Relation>>> {
        let views = self.readers(table);
        let test = move |binder: &mut Binder| {
            let mut broken = Vec::new();
            for view in views {
                match binder.bind_definition(&view) {
                    Ok(_) => {}
                    Err(error) if is_about_columns(error.state()) => broken.push(view),
                    Err(error) => {
                        return Err(error.with_context(format!("checking {}", describe(&view))));
                    }
                }
            }
            Ok(broken)
        };
        self.bind(&[], test).await
    }

    /// Deals with the foreign keys and views that `table` no longer serves, now that it has lost
    /// `subject`. Only a column or a primary key `may_be_in_views`.
    pub(super) async fn drop_stranded(
        &mut self,
        table: Oid,
        subject: &str,
        may_be_in_views: bool,
        cascade: bool,
    ) -> Result<()> {
        let views = if may_be_in_views { self.broken_views(table).await? } else { Vec::new() };
        let (catalog, table) = (self.context.catalog(), self.current(table)?);
        let definition = &table.as_table()?.definition;
        let keys = foreign_keys_to(&catalog, &table)
            .filter(|own| !supports(definition, own.key, own.constraint.is_enforced))
            .collect_vec();
        let dependents =
            keys.iter().map(Referrer::describe).chain(views.iter().map(|view| describe(view)));
        self.cascade_to(subject, &dependents.collect_vec(), cascade)?;
        self.drop_foreign_keys(&keys).await?;
        self.drop_relations(views.iter().map(|view| view.oid).collect(), subject, cascade).await
    }

    pub(super) async fn drop_foreign_keys(&mut self, keys: &[Referrer<'_>]) -> Result<()> {
        for key in keys {
            let mut draft = self.lock_draft(key.table.oid).await?;
            draft.definition.constraints.retain(|own| own.oid != key.constraint.oid);
            self.save(&draft)?;
        }
        Ok(())
    }
}
