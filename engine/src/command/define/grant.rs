//! GRANT, REVOKE and ALTER DEFAULT PRIVILEGES.

use std::sync::Arc;

use firesteel_catalog::{
    Access, Change, Class, EVERYONE, Grant, Oid, Privileges, Relation, Result, Schema, SqlState,
    bail,
};
use itertools::Itertools;

use super::naming::{require_changeable, wrong_kind};
use crate::access::{DefaultGrants, Rights, denied};
use crate::connection::{Connection, Lock};
use crate::parse::{At, Name, ObjectKind, Objects, PrivilegeChange, PrivilegeCommand, RoleName};
use crate::postgres::context::Severity;
use crate::postgres::names::Resolver;

/// One statement's work on one object, which may be done again on a newer state of it.
#[derive(Clone)]
struct Amendment {
    class: Class,
    grants: Vec<Grant>,
    is_grant: bool,
    cascade: bool,
}

impl Amendment {
    fn make(&self, access: &mut Access) -> Result<()> {
        for &grant in &self.grants {
            match self.is_grant {
                true => access.grant(self.class, grant),
                false => access.revoke(self.class, grant, self.cascade)?,
            }
        }
        Ok(())
    }
}

impl Connection {
    /// Gives the command tag.
    pub(in crate::command) async fn change_privileges(
        &mut self,
        command: &PrivilegeCommand,
    ) -> Result<&'static str> {
        let tag = match command {
            PrivilegeCommand::OnObjects { change, .. } if change.is_grant => "GRANT",
            PrivilegeCommand::OnObjects { .. } => "REVOKE",
            PrivilegeCommand::Defaults { .. } => "ALTER DEFAULT PRIVILEGES",
            PrivilegeCommand::DatabaseOwner { .. } => "ALTER DATABASE",
            PrivilegeCommand::ReassignOwned { .. } => "REASSIGN OWNED",
            PrivilegeCommand::DropOwned { .. } => "DROP OWNED",
        };
        self.require_writable(tag)?;
        match command {
            PrivilegeCommand::OnObjects { change, class, objects } => {
                self.amend(change, *class, objects).await
            }
            PrivilegeCommand::Defaults { change, class, roles, schemas } => {
                self.amend_defaults(change, *class, roles, schemas)
            }
            PrivilegeCommand::DatabaseOwner { name, owner } => {
                self.hand_over_database(name, self.assumable_role(owner)?)
            }
            PrivilegeCommand::ReassignOwned { roles, owner } => {
                self.reassign_owned(roles, owner).await
            }
            PrivilegeCommand::DropOwned { roles, cascade } => {
                self.drop_owned(roles, *cascade).await
            }
        }
        .map(|()| tag)
    }

    /// As much of `change` as `rights` allow. `subject` is the object's noun and name.
    fn amendment(
        &self,
        change: &PrivilegeChange,
        (access, class): (&Access, Class),
        (noun, name): (&str, &str),
        rights: &Rights,
    ) -> Result<Amendment> {
        let wanted = change.privileges.unwrap_or(class.privileges());
        if let Some((privilege, _)) = (wanted - class.privileges()).iter_names().next() {
            bail!(INVALID_GRANT, "invalid privilege type {privilege} for {noun}");
        }
        let options = rights.grant_options(access, class).into_iter();
        let options = options.map(|(role, own)| (role, own & wanted));
        let (grantor, allowed) =
            options.max_by_key(|own| own.1.bits().count_ones()).unwrap_or_default();
        if allowed.is_empty() && rights.privileges(access, class).is_empty() {
            return Err(denied(noun, name));
        }
        if allowed.is_empty() || change.privileges.is_some_and(|own| own != allowed) {
            let (state, verb) = match change.is_grant {
                true => (SqlState::PRIVILEGE_NOT_GRANTED, "were granted"),
                false => (SqlState::PRIVILEGE_NOT_REVOKED, "could be revoked"),
            };
            let amount = if allowed.is_empty() { "no" } else { "not all" };
            self.context.report(
                Severity::Warning,
                state,
                format!("{amount} privileges {verb} for \"{name}\""),
            );
        }
        let only_if = |is_meant| if is_meant { allowed } else { Privileges::empty() };
        let (privileges, grantable) =
            (only_if(change.is_grant || !change.has_option), only_if(change.has_option));
        let grant = |name| match self.grantee(name)? {
            EVERYONE if change.is_grant && change.has_option => {
                bail!(INVALID_GRANT, "grant options can only be granted to roles")
            }
            grantee => Ok(Grant { grantee, grantor, privileges, grantable }),
        };
        let mut grants: Vec<Grant> = change.grantees.iter().map(grant).try_collect()?;
        grants.retain(|_| !allowed.is_empty());
        Ok(Amendment { class, grants, is_grant: change.is_grant, cascade: change.cascade })
    }

    async fn amend(
        &mut self,
        change: &PrivilegeChange,
        class: Class,
        objects: &Objects,
    ) -> Result<()> {
        let (rights, names) = (
            self.context.rights(),
            if let Objects::Named(names) = objects { &names[..] } else { &[] },
        );
        match class {
            Class::Database => {
                for name in names.iter().map(Name::last) {
                    let (name, rules) =
                        (self.databases.named(name)?.name, rights.roles.rules(name));
                    let amendment = self.amendment(
                        change,
                        (&rules.access, class),
                        ("database", &name),
                        &rights,
                    )?;
                    self.change_roles(move |roles| {
                        amendment.make(&mut roles.rules_mut(&name).access)
                    })?;
                }
            }
            Class::Schema if !names.is_empty() => {
                for name in names {
                    let schema = self.changeable_schema("GRANT", name.last())?;
                    let amendment = |this: &Self, own: &firesteel_catalog::Schema| {
                        this.amendment(change, (&own.access, class), ("schema", &own.name), &rights)
                    };
                    // So that only those with a say can make others wait.
                    if !amendment(self, &schema)?.grants.is_empty() {
                        let mut schema = self.lock_schema(schema.oid).await?;
                        amendment(self, &schema)?.make(&mut schema.access)?;
                        self.apply(Change::ReplaceSchema(schema))?;
                    }
                }
            }
            _ => {
                for seen in self.relations_of(class, objects)? {
                    let amendment = |this: &Self, own: &Relation| {
                        this.amendment(
                            change,
                            (&own.access, own.class()),
                            (own.noun(), &own.name),
                            &rights,
                        )
                    };
                    if !amendment(self, &seen)?.grants.is_empty() {
                        let mut relation =
                            Relation::clone(&*self.lock_relation(seen.oid, Lock::Exclusive).await?);
                        amendment(self, &relation)?.make(&mut relation.access)?;
                        self.store_access(relation)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn relations_of(&self, class: Class, objects: &Objects) -> Result<Vec<Arc<Relation>>> {
        let resolver = Resolver::new(&self.context);
        let found: Vec<_> = match objects {
            Objects::Named(names) => names
                .iter()
                .map(|name| resolver.require_relation(&name.parts).at(name.place))
                .try_collect()?,
            Objects::InSchemas(_) if class == Class::Schema => {
                bail!(SYNTAX_ERROR, "a schema holds no schemas")
            }
            Objects::InSchemas(names) => {
                let usable = |own: &Schema| resolver.require_on_schema(own, Privileges::USAGE);
                let schemas: Vec<_> =
                    names.iter().map(|name| resolver.require_schema(name)).try_collect()?;
                schemas.iter().copied().try_for_each(usable)?;
                let all = schemas.into_iter().flat_map(Schema::relation_oids);
                all.filter_map(|oid| resolver.catalog.relation(oid))
                    .filter(|own| own.class() == class)
                    .collect()
            }
        };
        for relation in &found {
            require_changeable(&resolver, relation.schema, &relation.name)?;
            if class == Class::Sequence && relation.class() != class {
                return Err(wrong_kind(&relation.name, ObjectKind::Sequence));
            }
        }
        Ok(found.into_iter().cloned().collect())
    }

    /// Puts `relation` in place of the one that this transaction has locked, from which only its
    /// access differs.
    pub(super) fn store_access(&mut self, relation: Relation) -> Result<()> {
        if relation.is_transient() {
            let (database, oid, access) =
                (self.context.identity.database.clone(), relation.oid, relation.access.clone());
            self.change_roles(move |roles| {
                roles.rules_mut(&database).path_tables.insert(oid, access.clone());
                Ok(())
            })?;
        }
        self.apply(Change::ReplaceRelation(relation))
    }

    fn amend_defaults(
        &mut self,
        change: &PrivilegeChange,
        class: Class,
        roles: &[RoleName],
        schemas: &[String],
    ) -> Result<()> {
        if class == Class::Schema && !schemas.is_empty() {
            bail!(INVALID_GRANT, "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS");
        }
        let (rights, roles) =
            (self.context.rights(), if roles.is_empty() { &[RoleName::Current] } else { roles });
        let schema = |name: &String| {
            self.changeable_schema("ALTER DEFAULT PRIVILEGES", name).map(|own| Some(own.oid))
        };
        let places: Vec<Option<Oid>> = schemas
            .iter()
            .map(schema)
            .chain(schemas.is_empty().then_some(Ok(None)))
            .try_collect()?;
        for (role, &schema) in roles.iter().cartesian_product(&places) {
            let owner = self.role(role)?;
            if !rights.holds(owner) {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to change default privileges");
            }
            let (class_name, database) =
                (format!("{class:?}").to_lowercase(), self.context.identity.database.clone());
            let amendment =
                self.amendment(change, (&Access::new(owner), class), (&class_name, ""), &rights)?;
            let initial = Access { owner, grants: schema.map(|_| Vec::new()) };
            self.change_roles(move |roles| {
                let defaults = &mut roles.rules_mut(&database).defaults;
                let is_same = |own: &mut DefaultGrants| {
                    (own.access.owner, own.class, own.schema) == (owner, class, schema)
                };
                let mut access = defaults
                    .extract_if(.., is_same)
                    .last()
                    .map_or(initial.clone(), |own| own.access);
                amendment.make(&mut access)?;
                let differs = access.grants(class) != initial.grants(class);
                defaults.extend(differs.then_some(DefaultGrants { schema, class, access }));
                Ok(())
            })?;
        }
        Ok(())
    }
}
