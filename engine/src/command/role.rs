//! CREATE, ALTER and DROP ROLE, membership, and the settings that connections start with.

use std::collections::BTreeMap;

use firesteel_catalog::{
    DATABASE_OWNER, EVERYONE, Error, FIRST_USER_OID, Oid, Result, SUPERUSER_OID, Snapshot, Type,
    bail, error,
};
use itertools::Itertools;

use crate::access::{Attribute, Membership, Rights, Role, Roles, Verifier};
use crate::connection::Connection;
use crate::parse::{MemberOption, RoleCommand, RoleName, RoleOption, SettingHolder};
use crate::postgres::datetime::TimestampTz;
use crate::postgres::input::parse_one;
use crate::postgres::settings::{Settings, proper_name};
use crate::postgres::value::Reader;

fn refuse<T>(action: &str) -> Result<T> {
    bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}")
}

fn require_free(roles: &Roles, name: &str) -> Result<()> {
    if name.starts_with("pg_")
        || ["", "public", "none", "current_user", "current_role", "session_user"].contains(&name)
    {
        bail!(RESERVED_NAME, "role name \"{name}\" is reserved");
    }
    if roles.find(name).is_some() {
        bail!(DUPLICATE_OBJECT, "role \"{name}\" already exists");
    }
    Ok(())
}

/// Beside a superuser, a role may be changed by those who administer it and have CREATEROLE.
fn require_manager(rights: &Rights, role: Oid, verb: &str) -> Result<()> {
    if !rights.has(Attribute::CreateRole) || !rights.administers(role) {
        return refuse(&format!("{verb} role"));
    }
    if role < FIRST_USER_OID && (role != SUPERUSER_OID || verb != "alter") {
        bail!(
            RESERVED_NAME,
            "cannot {verb} role \"{}\", which the server requires",
            rights.roles.name(role)
        );
    }
    Ok(())
}

/// What keeps `role` from being dropped in one database.
fn dependents(role: Oid, roles: &Roles, database: &str, catalog: &Snapshot) -> Vec<String> {
    let rules = roles.rules(database);
    let schemas = catalog
        .schemas()
        .filter(|own| !own.is_temporary())
        .map(|own| (&own.access, "schema", own.name.as_str()));
    let relations = catalog.relations().map(|own| (&own.access, own.noun(), own.name.as_str()));
    let defaults = rules
        .defaults
        .iter()
        .filter(|own| own.schema.is_none_or(|oid| catalog.schema(oid).is_some()));
    let defaults = defaults.map(|own| (&own.access, "new", "objects"));
    let all =
        schemas.chain(relations).chain(defaults).chain([(&rules.access, "database", database)]);
    let describe = |(access, noun, name): (&firesteel_catalog::Access, _, _)| {
        format!(
            "{} {noun} {name}",
            if access.owner == role { "owner of" } else { "privileges for" }
        )
    };
    let jobs = catalog
        .jobs()
        .filter(|own| own.owner == role)
        .map(|own| format!("owner of job {}", own.name));
    all.filter(|own| own.0.mentions(role)).map(describe).chain(jobs).collect()
}

impl Connection {
    /// Gives the command tag.
    pub(super) fn change_role(&mut self, command: &RoleCommand) -> Result<&'static str> {
        let tag = match command {
            RoleCommand::Create { .. } => "CREATE ROLE",
            RoleCommand::Drop { .. } => "DROP ROLE",
            RoleCommand::Comment { .. } => "COMMENT",
            RoleCommand::Membership { is_grant: true, .. } => "GRANT ROLE",
            RoleCommand::Membership { .. } => "REVOKE ROLE",
            RoleCommand::Setting { holder: SettingHolder::Database(_), .. } => "ALTER DATABASE",
            _ => "ALTER ROLE",
        };
        self.require_writable(tag)?;
        let rights = self.context.rights();
        match command {
            RoleCommand::Create { name, options } => self.create_role(name, options, &rights)?,
            RoleCommand::Alter { role, options } => {
                let role = self.role(role)?;
                if role != rights.role || !matches!(options[..], [RoleOption::Password(_)]) {
                    require_manager(&rights, role, "alter")?;
                }
                options.iter().try_for_each(|option| self.apply_option(role, option, &rights))?
            }
            RoleCommand::Rename { role, name } => {
                let (role, name) = (self.role(role)?, name.clone());
                require_manager(&rights, role, "rename")?;
                if self.is_in_use(role) {
                    bail!(FEATURE_NOT_SUPPORTED, "current user cannot be renamed");
                }
                self.change_roles(move |roles| {
                    require_free(roles, &name)?;
                    roles.role_mut(role).map(|own| own.name = name.clone())
                })?
            }
            RoleCommand::Comment { role, text } => {
                let (role, text) = (self.role(role)?, text.clone());
                require_manager(&rights, role, "alter")?;
                self.edit_role(role, move |own| own.comment = text.clone())?
            }
            RoleCommand::Drop { names, if_exists } => {
                for name in names {
                    if let Some(role) =
                        self.unless_skipped(self.context.roles().oid_of(name), *if_exists)?
                    {
                        self.drop_role(role, &rights)?;
                    }
                }
            }
            RoleCommand::Membership { groups, members, is_grant, options } => {
                for (group, member) in groups.iter().cartesian_product(members) {
                    self.change_membership(
                        [self.role(group)?, self.role(member)?],
                        *is_grant,
                        options,
                    )?;
                }
            }
            RoleCommand::Setting { holder, name, value } => {
                self.set_default(holder, name.clone(), value.clone(), &rights)?
            }
        }
        Ok(tag)
    }

    /// A role, or everyone.
    pub(super) fn grantee(&self, name: &RoleName) -> Result<Oid> {
        match name {
            RoleName::Named(name) => self.context.roles().oid_of(name),
            RoleName::Current => Ok(self.context.settings().role),
            RoleName::Session => Ok(self.context.settings().session_role),
            RoleName::Public => Ok(EVERYONE),
        }
    }

    pub(super) fn role(&self, name: &RoleName) -> Result<Oid> {
        let role = Some(self.grantee(name)?).filter(|&own| own != EVERYONE);
        role.ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"public\" does not exist"))
    }

    /// A role to which the current one may give things.
    pub(super) fn assumable_role(&self, name: &RoleName) -> Result<Oid> {
        self.role(name)
            .and_then(|role| self.context.rights().require_assumable(role).map(|()| role))
    }

    fn is_in_use(&self, role: Oid) -> bool {
        let settings = self.context.settings();
        [settings.role, settings.session_role, self.context.identity.role].contains(&role)
    }

    fn edit_role(
        &mut self,
        role: Oid,
        edit: impl Fn(&mut Role) + Send + Sync + 'static,
    ) -> Result<()> {
        self.change_roles(move |roles| roles.role_mut(role).map(&edit))
    }

    fn create_role(&mut self, name: &str, options: &[RoleOption], rights: &Rights) -> Result<()> {
        if !rights.has(Attribute::CreateRole) {
            return refuse("create role");
        }
        let (oid, role, creator) = (Roles::new_oid(), Role::new(name), rights.role);
        let as_admin = Membership {
            grantor: SUPERUSER_OID,
            is_admin: true,
            inherits: false,
            may_assume: false,
        };
        let as_admin = (!rights.is_superuser).then_some(as_admin);
        self.change_roles(move |roles| {
            require_free(roles, &role.name)?;
            if roles.all.insert(oid, role.clone()).is_some() {
                bail!(SERIALIZATION_FAILURE, "the OID that was drawn for the role is taken");
            }
            roles.role_mut(creator).map(|own| own.member_of.extend(as_admin.map(|how| (oid, how))))
        })?;
        // A membership takes its default from INHERIT, wherever that is written.
        let (memberships, others): (Vec<_>, Vec<_>) = options
            .iter()
            .partition(|own| matches!(own, RoleOption::InRoles(_) | RoleOption::Members { .. }));
        others
            .into_iter()
            .chain(memberships)
            .try_for_each(|option| self.apply_option(oid, option, rights))
    }

    fn apply_option(&mut self, role: Oid, option: &RoleOption, rights: &Rights) -> Result<()> {
        match *option {
            RoleOption::Attribute(attribute, is_on)
                if rights.roles.has(role, attribute) == is_on && role == SUPERUSER_OID =>
            {
                Ok(())
            }
            RoleOption::Attribute(..) | RoleOption::Password(_) | RoleOption::ValidUntil(_)
                if role == SUPERUSER_OID =>
            {
                Err(Error::unsupported(
                    "changing the login or the attributes of the first superuser",
                )
                .with_hint("Its password is FIRESTEEL_PASSWORD, or the one in the data folder."))
            }
            RoleOption::Attribute(
                attribute @ (Attribute::Superuser | Attribute::CreateDb),
                true,
            ) if !rights.has(attribute) => refuse(&format!("give a role {}", attribute.keyword())),
            RoleOption::Attribute(attribute, true) => {
                self.edit_role(role, move |own| _ = own.attributes.insert(attribute))
            }
            RoleOption::Attribute(attribute, false) => {
                self.edit_role(role, move |own| _ = own.attributes.remove(&attribute))
            }
            RoleOption::Password(ref password) => {
                let verifier = password.as_deref().map(Verifier::new).transpose()?;
                self.edit_role(role, move |own| own.verifier = verifier.clone())
            }
            RoleOption::ValidUntil(ref text) => {
                let parsed = parse_one(text, Type::TIMESTAMPTZ, &self.context)?;
                let end = Reader::<TimestampTz>::new(&parsed)?.value(0).0;
                self.edit_role(role, move |own| own.valid_until = Some(end))
            }
            RoleOption::ConnectionLimit(limit) => {
                self.edit_role(role, move |own| own.connection_limit = limit)
            }
            RoleOption::InRoles(ref groups) => groups
                .iter()
                .try_for_each(|group| self.change_membership([self.role(group)?, role], true, &[])),
            RoleOption::Members { ref names, are_admins } => names.iter().try_for_each(|member| {
                let options = Vec::from_iter(are_admins.then_some((MemberOption::Admin, true)));
                self.change_membership([role, self.role(member)?], true, &options)
            }),
        }
    }

    fn change_membership(
        &mut self,
        [group, member]: [Oid; 2],
        is_grant: bool,
        options: &[(MemberOption, bool)],
    ) -> Result<()> {
        let (rights, options) = (self.context.rights(), options.to_vec());
        if !rights.administers(group) {
            return refuse(&format!(
                "{} role \"{}\"",
                if is_grant { "grant" } else { "revoke" },
                rights.roles.name(group)
            ));
        }
        if group == DATABASE_OWNER || member == DATABASE_OWNER {
            bail!(
                INVALID_GRANT,
                "the one member of pg_database_owner is the owner of the database"
            );
        }
        let grantor = rights.role;
        self.change_roles(move |roles| {
            roles.role_mut(group)?;
            if is_grant && roles.reach(group, |_| true).contains(&member) {
                bail!(
                    INVALID_GRANT,
                    "role \"{}\" is a member of role \"{}\"",
                    roles.name(group),
                    roles.name(member)
                );
            }
            let own = roles.role_mut(member)?;
            let new = Membership {
                grantor,
                is_admin: false,
                inherits: own.has(Attribute::Inherit),
                may_assume: true,
            };
            let kept = own.member_of.remove(&group).filter(|_| is_grant || !options.is_empty());
            if let Some(mut membership) = kept.or(is_grant.then_some(new)) {
                for &(option, is_on) in &options {
                    match option {
                        MemberOption::Admin => membership.is_admin = is_on,
                        MemberOption::Inherit => membership.inherits = is_on,
                        MemberOption::Set => membership.may_assume = is_on,
                    }
                }
                own.member_of.insert(group, membership);
            }
            Ok(())
        })
    }

    fn drop_role(&mut self, role: Oid, rights: &Rights) -> Result<()> {
        require_manager(rights, role, "drop")?;
        if self.is_in_use(role) {
            bail!(OBJECT_IN_USE, "current user cannot be dropped");
        }
        let (roles, current) = (self.context.roles(), &self.context.identity.database);
        let mut found = dependents(role, &roles, current, &self.context.catalog());
        for (name, catalog) in self.databases.snapshots().iter().filter(|own| own.0 != *current) {
            let count = dependents(role, &roles, name, catalog).len();
            found.extend((count > 0).then(|| format!("{count} objects in database {name}")));
        }
        if !found.is_empty() {
            return Err(error!(
                DEPENDENT_OBJECTS_EXIST,
                "role \"{}\" cannot be dropped because some objects depend on it",
                roles.name(role)
            )
            .with_detail(found.join("\n"))
            .with_hint("Use REASSIGN OWNED or DROP OWNED."));
        }
        self.change_roles(move |roles| {
            roles.all.remove(&role);
            roles.all.values_mut().for_each(|other| _ = other.member_of.remove(&role));
            Ok(())
        })
    }

    fn set_default(
        &mut self,
        holder: &SettingHolder,
        name: Option<String>,
        value: Option<String>,
        rights: &Rights,
    ) -> Result<()> {
        if let Some((name, value)) = name.as_ref().zip(value.as_ref()) {
            Settings::clone(&self.context.settings()).set(name, value)?;
        }
        let name = name.map(|own| proper_name(&own).to_owned());
        let edit = move |settings: &mut BTreeMap<String, String>| {
            settings.retain(|own, _| name.as_ref().is_some_and(|name| name != own));
            settings.extend(name.clone().zip(value.clone()));
        };
        match holder {
            SettingHolder::Role(role) => {
                let role = self.role(role)?;
                if role != rights.role {
                    require_manager(rights, role, "alter")?;
                }
                self.edit_role(role, move |own| edit(&mut own.settings))
            }
            SettingHolder::Database(name) => {
                let name = self.databases.named(name)?.name;
                rights.require_database_owner(&name)?;
                self.change_roles(move |roles| {
                    edit(&mut roles.rules_mut(&name).settings);
                    Ok(())
                })
            }
        }
    }
}
