//! What one role may do in one database.

use std::collections::BTreeSet;
use std::sync::Arc;

use firesteel_catalog::{
    Access, Class, DATABASE_OWNER, EVERYONE, Error, Oid, Privileges, Relation, Result, bail, error,
};

use super::roles::{
    READ_ALL_DATA, READ_SERVER_FILES, SIGNAL_BACKEND, WRITE_ALL_DATA, WRITE_SERVER_FILES,
};
use super::{Attribute, Roles};
use crate::postgres::context::Identity;

pub struct Rights {
    pub roles: Arc<Roles>,
    pub role: Oid,
    pub is_superuser: bool,
    database_owner: Oid,
    /// The roles whose privileges it has. Empty for a superuser, who has everyone's.
    held: BTreeSet<Oid>,
}

pub fn denied(noun: &str, name: &str) -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "permission denied for {noun} {name}")
}

impl Rights {
    pub fn new(roles: Arc<Roles>, role: Oid, database: &str) -> Self {
        let database_owner = roles.rules(database).access.owner;
        Self::with_owner(roles, role, database_owner)
    }

    fn with_owner(roles: Arc<Roles>, role: Oid, database_owner: Oid) -> Self {
        let is_superuser = roles.has(role, Attribute::Superuser);
        let mut held =
            if is_superuser { BTreeSet::new() } else { roles.reach(role, |own| own.inherits) };
        if held.contains(&database_owner) {
            held.insert(DATABASE_OWNER);
        }
        Self { roles, role, is_superuser, database_owner, held }
    }

    /// Another role's, in the same database.
    pub fn of(&self, role: Oid) -> Self {
        Self::with_owner(self.roles.clone(), role, self.database_owner)
    }

    /// Whether it has the privileges of `role`.
    pub fn holds(&self, role: Oid) -> bool {
        self.is_superuser || role == EVERYONE || self.held.contains(&role)
    }

    pub fn has(&self, attribute: Attribute) -> bool {
        self.is_superuser || self.roles.has(self.role, attribute)
    }

    pub fn is_member_of(&self, role: Oid) -> bool {
        self.holds(role) || self.roles.reach(self.role, |_| true).contains(&role)
    }

    pub fn may_assume(&self, role: Oid) -> bool {
        self.is_superuser || self.roles.reach(self.role, |own| own.may_assume).contains(&role)
    }

    pub fn require_assumable(&self, role: Oid) -> Result<()> {
        if !self.may_assume(role) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be able to SET ROLE \"{}\"", self.roles.name(role));
        }
        Ok(())
    }

    /// Whether it may change the members of `role`.
    pub fn administers(&self, role: Oid) -> bool {
        let mut memberships =
            self.held.iter().filter_map(|own| self.roles.all.get(own)?.member_of.get(&role));
        self.is_superuser
            || !self.roles.has(role, Attribute::Superuser) && memberships.any(|own| own.is_admin)
    }

    pub fn privileges(&self, access: &Access, class: Class) -> Privileges {
        use Privileges as P;
        if self.is_superuser {
            return class.privileges();
        }
        let predefined = [
            (READ_ALL_DATA, if class == Class::Schema { P::USAGE } else { P::SELECT }),
            (
                WRITE_ALL_DATA,
                if class == Class::Schema { P::USAGE } else { P::INSERT | P::UPDATE | P::DELETE },
            ),
        ];
        let grants = access.grants(class);
        let all = grants.iter().map(|own| (own.grantee, own.privileges)).chain(predefined);
        all.filter(|own| self.holds(own.0)).map(|own| own.1).collect::<P>() & class.privileges()
    }

    /// What it may grant, and in the name of which role.
    pub fn grant_options(&self, access: &Access, class: Class) -> Vec<(Oid, Privileges)> {
        if self.holds(access.owner) {
            return vec![(access.owner, class.privileges())];
        }
        let grants = access.grants(class);
        grants
            .iter()
            .filter(|own| self.holds(own.grantee))
            .map(|own| (own.grantee, own.grantable))
            .collect()
    }

    pub fn on(&self, relation: &Relation) -> Privileges {
        self.privileges(&relation.access, relation.class())
    }

    pub fn may_read(&self, relation: &Relation) -> bool {
        self.on(relation).contains(Privileges::SELECT)
    }

    /// Whether it owns `relation`, or has any privilege on it.
    pub fn may_know(&self, relation: &Relation) -> bool {
        self.holds(relation.access.owner) || !self.on(relation).is_empty()
    }

    pub fn require(&self, relation: &Relation, needed: Privileges) -> Result<()> {
        self.on(relation).contains(needed).ok_or_else(|| denied(relation.noun(), &relation.name))
    }

    pub fn require_on_database(&self, name: &str, needed: Privileges) -> Result<()> {
        let own = self.privileges(&self.roles.rules(name).access, Class::Database);
        own.contains(needed).ok_or_else(|| denied("database", name))
    }

    pub fn require_owner(&self, access: &Access, noun: &str, name: &str) -> Result<()> {
        self.holds(access.owner)
            .ok_or_else(|| error!(INSUFFICIENT_PRIVILEGE, "must be owner of {noun} {name}"))
    }

    pub fn require_ownership(&self, relation: &Relation) -> Result<()> {
        self.require_owner(&relation.access, relation.noun(), &relation.name)
    }

    pub fn require_database_owner(&self, name: &str) -> Result<()> {
        self.require_owner(&self.roles.rules(name).access, "database", name)
    }

    /// To cancel the statement of another connection, or to end it.
    pub fn require_signal(&self, &Identity { role, process_id, .. }: &Identity) -> Result<()> {
        let is_allowed = match self.roles.has(role, Attribute::Superuser) {
            true => self.is_superuser,
            false => self.holds(role) || self.holds(SIGNAL_BACKEND),
        };
        is_allowed.ok_or_else(|| {
            error!(INSUFFICIENT_PRIVILEGE, "permission denied to signal process {process_id}")
        })
    }

    pub fn require_writing_files(&self) -> Result<()> {
        self.holds(WRITE_SERVER_FILES).ok_or_else(|| {
            error!(INSUFFICIENT_PRIVILEGE, "permission denied to write a file on the server")
                .with_hint(
                    "A superuser can GRANT pg_write_server_files. Anyone can COPY TO STDOUT.",
                )
        })
    }

    pub fn require_server_files(&self) -> Result<()> {
        self.holds(READ_SERVER_FILES).ok_or_else(|| {
            error!(INSUFFICIENT_PRIVILEGE, "permission denied to name a file on the server")
                .with_hint(
                    "A superuser can GRANT pg_read_server_files, or make a table of the files.",
                )
        })
    }
}
