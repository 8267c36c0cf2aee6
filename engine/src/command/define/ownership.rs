//! Who owns what is new, and the statements that change owners.

use firesteel_catalog::{
    Access, Change, Class, Column, FIRST_USER_OID, Grant, Oid, Privileges, Relation, RelationKind,
    Result, bail,
};
use itertools::Itertools;

use super::sequence::{owned_sequences, owner};
use crate::access::{Attribute, denied};
use crate::connection::{Connection, Lock};
use crate::parse::RoleName;
use crate::postgres::names::Resolver;

/// Takes away all that `roles` were granted, and all that they passed on.
fn revoke_all(access: &mut Access, class: Class, roles: &[Oid]) -> Result<()> {
    let held = access
        .grants
        .iter()
        .flatten()
        .filter(|own| roles.contains(&own.grantee) && own.grantee != access.owner);
    held.copied()
        .collect_vec()
        .into_iter()
        .try_for_each(|grant: Grant| access.revoke(class, grant, true))
}

impl Connection {
    pub(super) fn new_access(&self, owner: Oid, class: Class, schema: Option<Oid>) -> Access {
        self.context.roles().rules(&self.context.identity.database).new_access(owner, class, schema)
    }

    /// One that the current role owns, with its default privileges.
    pub(super) fn new_relation(
        &self,
        schema: Oid,
        name: &str,
        columns: Vec<Column>,
        kind: RelationKind,
    ) -> Relation {
        let mut relation =
            Relation::new(self.engine.catalog.new_oid(), schema, name, columns, kind);
        relation.access =
            self.new_access(self.context.settings().role, relation.class(), Some(schema));
        relation
    }

    /// A table takes its sequences along.
    pub(super) async fn hand_over_relation(
        &mut self,
        relation: &Relation,
        role: Oid,
    ) -> Result<()> {
        let (rights, catalog) = (self.context.rights(), self.context.catalog());
        if owner(&catalog, relation.oid).is_some() {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "cannot change owner of sequence \"{}\", which is linked to a table",
                relation.name
            );
        }
        if let Some(schema) = catalog
            .schema(relation.schema)
            .filter(|_| !rights.is_superuser && role != relation.access.owner)
            && !rights
                .of(role)
                .privileges(&schema.access, Class::Schema)
                .contains(Privileges::CREATE)
        {
            return Err(denied("schema", &schema.name));
        }
        for oid in owned_sequences(relation).chain([relation.oid]).collect_vec() {
            self.edit_access(oid, |access, class| {
                access.hand_over(class, role);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn edit_access(
        &mut self,
        relation: Oid,
        edit: impl FnOnce(&mut Access, Class) -> Result<()>,
    ) -> Result<()> {
        let mut relation = Relation::clone(&*self.lock_relation(relation, Lock::Exclusive).await?);
        let class = relation.class();
        edit(&mut relation.access, class)?;
        self.store_access(relation)
    }

    pub(super) async fn hand_over_schema(&mut self, name: &str, role: Oid) -> Result<()> {
        let mut schema = self.owned_schema("ALTER SCHEMA", name).await?;
        self.context
            .rights()
            .require_on_database(&self.context.identity.database, Privileges::CREATE)?;
        schema.access.hand_over(Class::Schema, role);
        self.apply(Change::ReplaceSchema(schema))
    }

    pub(super) fn hand_over_database(&mut self, name: &str, role: Oid) -> Result<()> {
        let (name, rights) = (self.databases.named(name)?.name, self.context.rights());
        rights.require_database_owner(&name)?;
        if !rights.has(Attribute::CreateDb) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to change owner of database");
        }
        self.change_roles(move |roles| {
            roles.rules_mut(&name).access.hand_over(Class::Database, role);
            Ok(())
        })
    }

    /// Roles whose objects the current one may give away or drop.
    fn held_roles(&self, names: &[RoleName]) -> Result<Vec<Oid>> {
        let held = |name| match self.role(name)? {
            role if !self.context.rights().holds(role) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to act on another role's objects")
            }
            role if role < FIRST_USER_OID => {
                bail!(DEPENDENT_OBJECTS_EXIST, "the server requires the objects of that role")
            }
            role => Ok(role),
        };
        names.iter().map(held).collect()
    }

    /// Other connections' temporary objects are left alone.
    fn relations_where(&self, test: impl Fn(&Access) -> bool) -> Vec<Oid> {
        let resolver = Resolver::new(&self.context);
        resolver
            .accessible_relations()
            .filter(|own| test(&own.1.access))
            .map(|own| own.1.oid)
            .collect()
    }

    fn schemas_where(&self, test: impl Fn(&Access) -> bool) -> Vec<Oid> {
        let catalog = self.context.catalog();
        catalog
            .schemas()
            .filter(|own| !own.is_temporary() && test(&own.access))
            .map(|own| own.oid)
            .collect()
    }

    pub(super) async fn reassign_owned(
        &mut self,
        roles: &[RoleName],
        owner: &RoleName,
    ) -> Result<()> {
        let (roles, new) = (self.held_roles(roles)?, self.assumable_role(owner)?);
        let is_theirs = |access: &Access| roles.contains(&access.owner);
        for oid in self.schemas_where(is_theirs) {
            let mut schema = self.lock_schema(oid).await?;
            schema.access.hand_over(Class::Schema, new);
            self.apply(Change::ReplaceSchema(schema))?;
        }
        for oid in self.relations_where(is_theirs) {
            if self::owner(&self.context.catalog(), oid).is_none() {
                self.hand_over_relation(&*self.current(oid)?, new).await?;
            }
        }
        self.hand_over_jobs(&roles, new)?;
        let all = self.context.roles();
        let mut databases = all.databases.iter().filter(|own| is_theirs(&own.1.access));
        databases.try_for_each(|(name, _)| self.hand_over_database(name, new))
    }

    pub(super) async fn drop_owned(&mut self, roles: &[RoleName], cascade: bool) -> Result<()> {
        let roles = self.held_roles(roles)?;
        let is_theirs = |access: &Access| roles.contains(&access.owner);
        self.drop_jobs_of(&roles, cascade)?;
        self.drop_relations(self.relations_where(is_theirs), "what the role owns", cascade).await?;
        let catalog = self.context.catalog();
        let schemas = self
            .schemas_where(is_theirs)
            .into_iter()
            .filter_map(|oid| catalog.schema(oid).cloned());
        self.drop_schemas(schemas.collect(), cascade).await?;
        let mentions = |access: &Access| roles.iter().any(|&role| access.mentions(role));
        for oid in self.relations_where(mentions) {
            self.edit_access(oid, |access, class| revoke_all(access, class, &roles)).await?;
        }
        for oid in self.schemas_where(mentions) {
            let mut schema = self.lock_schema(oid).await?;
            revoke_all(&mut schema.access, Class::Schema, &roles)?;
            self.apply(Change::ReplaceSchema(schema))?;
        }
        let database = self.context.identity.database.clone();
        self.change_roles(move |all| {
            let defaults = &mut all.rules_mut(&database).defaults;
            defaults.retain(|own| !roles.contains(&own.access.owner));
            defaults
                .iter_mut()
                .try_for_each(|own| revoke_all(&mut own.access, own.class, &roles))?;
            all.databases
                .values_mut()
                .try_for_each(|own| revoke_all(&mut own.access, Class::Database, &roles))
        })
    }
}
