//! Schemas, and which one a new relation goes in.

use firesteel_catalog::{Access, Change, Class, Oid, Privileges, Result, Schema, bail, error};

use super::naming::require_changeable;
use crate::connection::Connection;
use crate::parse::{At, Name, RoleName};
use crate::postgres::names::Resolver;

pub fn require_unreserved(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        return Err(error!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
            .with_hint("The prefix \"pg_\" is reserved for system schemas."));
    }
    Ok(())
}

impl Connection {
    pub(super) fn create_schema(
        &mut self,
        name: Option<&str>,
        owner: &RoleName,
        if_not_exists: bool,
    ) -> Result<()> {
        self.require_writable("CREATE SCHEMA")?;
        let (owner, rights) = (self.assumable_role(owner)?, self.context.rights());
        rights.require_on_database(&self.context.identity.database, Privileges::CREATE)?;
        let name = &*name.map_or(rights.roles.name(owner), Into::into);
        require_unreserved(name)?;
        if if_not_exists && self.context.catalog().schema_named(name).is_some() {
            self.context.notice(format!("schema \"{name}\" already exists, skipping"));
            return Ok(());
        }
        let access = self.new_access(owner, Class::Schema, None);
        self.apply(Change::CreateSchema(Schema::new(self.engine.catalog.new_oid(), name, access)))
    }

    /// Locks a schema that only its owner may change.
    pub(super) async fn owned_schema(&mut self, action: &str, name: &str) -> Result<Schema> {
        let (seen, rights) = (self.changeable_schema(action, name)?, self.context.rights());
        rights.require_owner(&seen.access, "schema", name)?;
        let schema = self.lock_schema(seen.oid).await?;
        rights.require_owner(&schema.access, "schema", name).map(|()| schema)
    }

    /// A schema that `action` is about to change.
    pub(super) fn changeable_schema(&self, action: &str, name: &str) -> Result<Schema> {
        self.require_writable(action)?;
        let resolver = Resolver::new(&self.context);
        let schema = resolver.require_schema(name)?;
        require_changeable(&resolver, schema.oid, name).map(|()| schema.clone())
    }

    /// The schema that a new relation goes in. A connection's temporary one is made on first use.
    pub(super) fn creation_schema(&mut self, name: &Name, is_temporary: bool) -> Result<Oid> {
        self.require_writable("CREATE")?;
        let context = self.context.clone();
        let resolver = Resolver::new(&context);
        let (written, temporary) =
            (resolver.split(&name.parts)?.0, resolver.temporary_schema_name());
        let may_make_temporary = || {
            resolver.rights().require_on_database(&context.identity.database, Privileges::TEMPORARY)
        };
        let schema = match written {
            Some(other) if other != "pg_temp" && other != temporary => {
                resolver.require_schema(other).at(name.place)?
            }
            None if !is_temporary => *resolver.search_path(false).first().ok_or_else(|| {
                error!(UNDEFINED_SCHEMA, "no schema has been selected to create in")
            })?,
            _ if let Some(existing) = resolver.schema(&temporary) => existing,
            _ => {
                let oid = self.engine.catalog.new_oid();
                may_make_temporary()?;
                return self
                    .apply(Change::CreateSchema(Schema::new(oid, temporary, Access::default())))
                    .map(|()| oid);
            }
        };
        if is_temporary && !schema.is_temporary() {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot create temporary relation in non-temporary schema"
            );
        }
        require_changeable(&resolver, schema.oid, &schema.name)?;
        if schema.is_temporary() {
            may_make_temporary()?;
        }
        resolver.require_on_schema(schema, Privileges::CREATE).map(|()| schema.oid)
    }
}
