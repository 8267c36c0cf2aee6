//! Views and materialized views.

use std::sync::Arc;

use firesteel_catalog::{
    Change, Column, Materialized, Relation, RelationKind, Result, View, bail, error,
};

use super::draft::{Draft, check_columns, stored_columns};
use super::naming::require_kind;
use crate::bind::Binder;
use crate::connection::Connection;
use crate::parse::{CreateView, Name, ObjectKind, Statement};
use crate::postgres::settings::Scope;
use crate::write::Shape;

impl Connection {
    /// The columns and the definition of `view`, and whether it reads a temporary relation.
    /// Locks what it reads, as whoever changes that cannot see the view yet.
    async fn describe_view(
        &mut self,
        statement: &Statement,
        view: &CreateView,
    ) -> Result<(Vec<Column>, View, bool)> {
        let (outputs, references) = loop {
            let statement = statement.clone();
            let bind = move |binder: &mut Binder| {
                let bound = binder.bind_query(statement.command().as_query()?)?;
                Ok((bound.columns, std::mem::take(&mut binder.references)))
            };
            let (outputs, references) = self.bind(&[], bind).await?;
            let read: Vec<_> = references.values().map(|used| used.oid).collect();
            if self.hold_definitions(&read).await? {
                break (outputs, references);
            }
        };
        let (columns, catalog) =
            (stored_columns(&outputs, &view.column_names)?, self.context.catalog());
        check_columns(&columns)?;
        let reads_temporary = references
            .values()
            .filter_map(|used| catalog.relation(used.oid))
            .any(|used| catalog.is_temporary(used));
        Ok((columns, View { sql: view.sql.clone(), references }, reads_temporary))
    }

    pub(in crate::command) async fn create_view(
        &mut self,
        statement: &Statement,
        view: &CreateView,
    ) -> Result<Arc<Relation>> {
        let (mut columns, query, reads_temporary) = self.describe_view(statement, view).await?;
        let name = view.name.last();
        if reads_temporary && !view.is_temporary {
            self.context.notice(format!("view \"{name}\" will be a temporary view"));
        }
        let schema = self.creation_schema(&view.name, view.is_temporary || reads_temporary)?;
        let old =
            if view.or_replace { self.lock_existing(schema, &view.name).await? } else { None };
        let Some(old) = old else {
            self.context.catalog().require_free(schema, name)?;
            let new = self.new_relation(schema, name, columns, RelationKind::View(query));
            let oid = new.oid;
            return self.apply(Change::CreateRelation(new)).and_then(|()| self.current(oid));
        };
        require_kind(&old, ObjectKind::View)?;
        columns
            .iter_mut()
            .zip(&*old.columns)
            .for_each(|(new, old)| new.comment = old.comment.clone());
        if !columns.starts_with(&old.columns) {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot drop, rename or change the type of a column of view \"{name}\""
            );
        }
        let mut new = Relation::clone(&old);
        (new.columns, new.kind) = (columns.into(), RelationKind::View(query));
        self.apply(Change::ReplaceRelation(new))?;
        self.current(old.oid)
    }

    /// Gives the command tag.
    pub(super) async fn create_materialized_view(
        &mut self,
        statement: &Statement,
        view: &CreateView,
        if_not_exists: bool,
        with_data: bool,
    ) -> Result<String> {
        let (schema, tag) = (self.creation_schema(&view.name, false)?, "CREATE MATERIALIZED VIEW");
        if !self.is_new(schema, view.name.last(), if_not_exists)? {
            return Ok(tag.to_owned());
        }
        let (columns, query, reads_temporary) = self.describe_view(statement, view).await?;
        if reads_temporary {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "materialized views must not use temporary tables or views"
            );
        }
        let mut draft = self.new_draft(schema, view.name.last());
        columns.into_iter().for_each(|column| draft.push(column));
        draft.check()?;
        draft.definition.materialized = Some(Materialized { query, is_populated: with_data });
        self.apply(Change::CreateRelation(draft.relation()))?;
        match with_data {
            true => Ok(format!("SELECT {}", self.populate(self.current(draft.head.oid)?).await?)),
            false => Ok(tag.to_owned()),
        }
    }

    /// Readers are never held up, so CONCURRENTLY only asks what it does in PostgreSQL.
    pub(super) async fn refresh_view(
        &mut self,
        name: &Name,
        is_concurrent: bool,
        with_data: bool,
    ) -> Result<()> {
        let view = self.lock_named("REFRESH MATERIALIZED VIEW", name).await?;
        let mut draft =
            Draft::of(&view).ok().filter(|_| view.query().is_some()).ok_or_else(|| {
                error!(FEATURE_NOT_SUPPORTED, "\"{}\" is not a materialized view", view.name)
            })?;
        let was_populated =
            draft.definition.materialized.as_ref().is_some_and(|own| own.is_populated);
        if is_concurrent && !was_populated {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "CONCURRENTLY cannot be used when the materialized view is not populated"
            );
        }
        if is_concurrent && !with_data {
            bail!(SYNTAX_ERROR, "CONCURRENTLY and WITH NO DATA options cannot be used together");
        }
        if is_concurrent && draft.definition.unique_keys().next().is_none() {
            return Err(error!(
                OBJECT_NOT_IN_STATE,
                "cannot refresh materialized view \"{}\" concurrently", view.name
            )
            .with_hint("Give it a unique index."));
        }
        self.clear(std::slice::from_ref(&view))?;
        if was_populated != with_data {
            draft.definition.materialized.iter_mut().for_each(|own| own.is_populated = with_data);
            self.save(&draft)?;
        }
        if with_data {
            self.populate(self.current(view.oid)?).await?;
        }
        Ok(())
    }

    /// Stores the rows of an empty materialized view's query. It runs as the view's owner, who must
    /// gain nothing when a superuser refreshes it.
    async fn populate(&mut self, view: Arc<Relation>) -> Result<u64> {
        let settings = self.context.settings_state();
        self.context.act_as(view.access.owner, None, Scope::Transaction)?;
        let count = self.store_query(view).await;
        self.context.restore_settings(settings);
        count
    }

    async fn store_query(&mut self, view: Arc<Relation>) -> Result<u64> {
        let own = view.clone();
        let bind = move |binder: &mut Binder| Ok(((), binder.bind_definition(&own)?));
        let ((), rows) = self.run_plan(false, true, &[], bind).await?;
        self.store(&view, Shape::appending(), rows).await
    }
}
