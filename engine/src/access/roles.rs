//! The roles, and the rules of each database. These are stored as JSON, so a field's name is part
//! of the format.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use firesteel_catalog::{
    Access, Class, DATABASE_OWNER, FIRST_USER_OID, Grant, Oid, Result, SUPERUSER_OID, error,
};
use serde::{Deserialize, Serialize};

use super::Verifier;
use crate::engine::SUPERUSER;

pub const READ_ALL_STATS: Oid = 3375;
pub const SIGNAL_BACKEND: Oid = 4200;
pub const READ_SERVER_FILES: Oid = 4569;
pub const WRITE_SERVER_FILES: Oid = 4570;
pub const READ_ALL_DATA: Oid = 6181;
pub const WRITE_ALL_DATA: Oid = 6182;

const PREDEFINED: [(Oid, &str); 7] = [
    (READ_ALL_STATS, "pg_read_all_stats"),
    (SIGNAL_BACKEND, "pg_signal_backend"),
    (READ_SERVER_FILES, "pg_read_server_files"),
    (WRITE_SERVER_FILES, "pg_write_server_files"),
    (DATABASE_OWNER, "pg_database_owner"),
    (READ_ALL_DATA, "pg_read_all_data"),
    (WRITE_ALL_DATA, "pg_write_all_data"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attribute {
    Superuser,
    CreateDb,
    CreateRole,
    Inherit,
    Login,
}

impl Attribute {
    pub const ALL: [Self; 5] =
        [Self::Superuser, Self::CreateDb, Self::CreateRole, Self::Inherit, Self::Login];

    pub fn keyword(self) -> String {
        format!("{self:?}").to_ascii_uppercase()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub attributes: BTreeSet<Attribute>,
    pub verifier: Option<Verifier>,
    /// When its password expires, in microseconds since 1970.
    pub valid_until: Option<i64>,
    pub connection_limit: Option<u32>,
    pub member_of: BTreeMap<Oid, Membership>,
    /// What its connections start with.
    pub settings: BTreeMap<String, String>,
    pub comment: Option<String>,
}

impl Role {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            attributes: [Attribute::Inherit].into(),
            verifier: None,
            valid_until: None,
            connection_limit: None,
            member_of: BTreeMap::new(),
            settings: BTreeMap::new(),
            comment: None,
        }
    }

    pub fn has(&self, attribute: Attribute) -> bool {
        self.attributes.contains(&attribute)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Membership {
    pub grantor: Oid,
    /// Whether the member may change the role and its members.
    pub is_admin: bool,
    pub inherits: bool,
    /// Whether the member may `SET ROLE` to it.
    pub may_assume: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DatabaseRules {
    pub access: Access,
    pub defaults: Vec<DefaultGrants>,
    /// By their OIDs. The catalog does not store tables from the command line.
    pub path_tables: BTreeMap<Oid, Access>,
    /// Those of remote tables, by their keys. They are here as others may read the catalog.
    #[serde(default)]
    pub passwords: BTreeMap<u64, String>,
    /// What its connections start with.
    pub settings: BTreeMap<String, String>,
}

/// What the objects that one role creates start with.
#[derive(Clone, Serialize, Deserialize)]
pub struct DefaultGrants {
    /// With a schema, these add to those that have none.
    pub schema: Option<Oid>,
    pub class: Class,
    pub access: Access,
}

impl DatabaseRules {
    pub fn new_access(&self, owner: Oid, class: Class, schema: Option<Oid>) -> Access {
        let find = |schema| {
            let mut all = self.defaults.iter();
            all.find(|own| (own.access.owner, own.class, own.schema) == (owner, class, schema))
        };
        let mut access = find(None).map_or(Access::new(owner), |own| own.access.clone());
        let added = schema.and_then(|_| find(schema)).map(|own| own.access.grants(class));
        added
            .iter()
            .flat_map(|own| own.iter())
            .for_each(|&grant: &Grant| access.grant(class, grant));
        access
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Roles {
    pub all: BTreeMap<Oid, Role>,
    pub databases: BTreeMap<String, DatabaseRules>,
    /// Differs between any two states that one process has seen.
    #[serde(skip)]
    pub version: u64,
}

impl Default for Roles {
    fn default() -> Self {
        let superuser = Role { attributes: Attribute::ALL.into(), ..Role::new(SUPERUSER) };
        let predefined = PREDEFINED.map(|(oid, name)| (oid, Role::new(name)));
        let all = predefined.into_iter().chain([(SUPERUSER_OID, superuser)]).collect();
        Self { all, databases: BTreeMap::new(), version: 0 }
    }
}

impl Roles {
    /// At random, so that a database folder from another server grants nothing to this one's roles.
    /// Some clients read an OID as a signed number.
    pub fn new_oid() -> Oid {
        rand::random_range(FIRST_USER_OID..i32::MAX as Oid)
    }

    pub fn find(&self, name: &str) -> Option<(Oid, &Role)> {
        self.all.iter().find(|(_, role)| role.name == name).map(|(&oid, role)| (oid, role))
    }

    pub fn oid_of(&self, name: &str) -> Result<Oid> {
        let found = self.find(name).map(|(oid, _)| oid);
        found.ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }

    pub fn name(&self, oid: Oid) -> Cow<'_, str> {
        self.all
            .get(&oid)
            .map_or_else(|| format!("unknown (OID={oid})").into(), |own| own.name.as_str().into())
    }

    pub fn role_mut(&mut self, oid: Oid) -> Result<&mut Role> {
        self.all
            .get_mut(&oid)
            .ok_or_else(|| error!(UNDEFINED_OBJECT, "role with OID {oid} was dropped"))
    }

    pub fn has(&self, role: Oid, attribute: Attribute) -> bool {
        self.all.get(&role).is_some_and(|own| own.has(attribute))
    }

    /// `role`, and all that it is a member of by a chain of memberships that `count`.
    pub fn reach(&self, role: Oid, counts: fn(&Membership) -> bool) -> BTreeSet<Oid> {
        let (mut reached, mut pending) = (BTreeSet::from([role]), vec![role]);
        while let Some(member) = pending.pop() {
            let groups = self.all.get(&member).into_iter().flat_map(|own| &own.member_of);
            pending.extend(
                groups
                    .filter(|&(&group, own)| counts(own) && reached.insert(group))
                    .map(|own| own.0),
            );
        }
        reached
    }

    pub fn rules(&self, database: &str) -> Cow<'_, DatabaseRules> {
        self.databases.get(database).map_or_else(Cow::default, Cow::Borrowed)
    }

    pub fn rules_mut(&mut self, database: &str) -> &mut DatabaseRules {
        self.databases.entry(database.to_owned()).or_default()
    }
}
