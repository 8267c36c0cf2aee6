//! Tables whose rows are elsewhere: in files, or in another server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use firesteel_catalog::{Change, Column, FileSource, Oid, Relation, RelationKind, Result, bail};

use super::draft::check_columns;
use crate::bind::Binder;
use crate::connection::Connection;
use crate::parse::CreateTable;
use crate::remote;

impl Connection {
    /// The definition and the columns of a table over files.
    pub(super) async fn examine_files(
        &mut self,
        source: FileSource,
        declared: &[Column],
    ) -> Result<(RelationKind, Vec<Column>)> {
        self.context.rights().require_server_files()?;
        let (index, declared) = (self.engine.files.clone(), declared.to_vec());
        let files = self
            .bind(&[], move |_: &mut Binder| index.open(&source, &declared, Duration::ZERO))
            .await?;
        files.notices().for_each(|notice| self.context.notice(notice));
        let (source, columns) = files.into_definition();
        Ok((RelationKind::Files(source), columns))
    }

    /// The same for a table of a PostgreSQL server. Its password is stored with the roles.
    pub(super) async fn examine_remote(
        &mut self,
        name: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<(RelationKind, Vec<Column>)> {
        // The other server may trust whoever connects from this one.
        if !self.context.rights().is_superuser {
            bail!(INSUFFICIENT_PRIVILEGE, "only a superuser may connect to another server");
        }
        let (table, password) = remote::define(options, name)?;
        let (own, given) = (table.clone(), password.clone());
        let columns =
            self.bind(&[], move |_: &mut Binder| remote::describe(&own, given.as_deref())).await?;
        if let Some((key, password)) = table.secret.zip(password) {
            let database = self.context.identity.database.clone();
            self.change_roles(move |roles| {
                roles.rules_mut(&database).passwords.insert(key, password.clone());
                Ok(())
            })?;
        }
        Ok((RelationKind::Remote(table), columns))
    }

    /// Deletes the passwords of those of `relations` that have one.
    pub(super) fn forget_passwords(&mut self, relations: &[Oid]) -> Result<()> {
        let (catalog, database) = (self.context.catalog(), self.context.identity.database.clone());
        let key = |&oid: &Oid| {
            if let RelationKind::Remote(own) = &catalog.relation(oid)?.kind {
                own.secret
            } else {
                None
            }
        };
        let keys: Vec<u64> = relations.iter().filter_map(key).collect();
        if keys.is_empty() {
            return Ok(());
        }
        self.change_roles(move |roles| {
            roles.rules_mut(&database).passwords.retain(|own, _| !keys.contains(own));
            Ok(())
        })
    }

    pub(super) async fn create_external(
        &mut self,
        schema: Oid,
        table: &CreateTable,
        (kind, columns): (RelationKind, Vec<Column>),
        old: Option<Arc<Relation>>,
    ) -> Result<()> {
        check_columns(&columns)?;
        let old = self.kept_if(old, |old| old.table().is_none()).await?;
        let mut relation = self.new_relation(schema, table.name.last(), columns, kind);
        if let Some(old) = &old {
            (relation.oid, relation.access) = (old.oid, old.access.clone());
        }
        if table.drops_at_commit {
            self.drop_at_commit(relation.oid)?;
        }
        relation.comment = table.comment.clone();
        let Some(old) = old else { return self.apply(Change::CreateRelation(relation)) };
        self.forget_passwords(&[old.oid])?;
        self.apply(Change::ReplaceRelation(relation))?;
        self.require_working_views(&old).await
    }
}
