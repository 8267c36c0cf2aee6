//! The statements about roles and privileges.

use firesteel_catalog::{Class, Privileges};

use super::Name;
use crate::access::Attribute;

#[derive(Clone)]
pub enum RoleName {
    Named(String),
    Current,
    Session,
    Public,
}

pub enum RoleCommand {
    Create {
        name: String,
        options: Vec<RoleOption>,
    },
    Alter {
        role: RoleName,
        options: Vec<RoleOption>,
    },
    Rename {
        role: RoleName,
        name: String,
    },
    Comment {
        role: RoleName,
        text: Option<String>,
    },
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
    /// GRANT or REVOKE. A REVOKE with options takes only those.
    Membership {
        groups: Vec<RoleName>,
        members: Vec<RoleName>,
        is_grant: bool,
        options: Vec<(MemberOption, bool)>,
    },
    /// With no name, resets all. With no value, resets.
    Setting {
        holder: SettingHolder,
        name: Option<String>,
        value: Option<String>,
    },
}

pub enum SettingHolder {
    Role(RoleName),
    Database(String),
}

pub enum RoleOption {
    Attribute(Attribute, bool),
    Password(Option<String>),
    ValidUntil(String),
    ConnectionLimit(Option<u32>),
    InRoles(Vec<RoleName>),
    Members { names: Vec<RoleName>, are_admins: bool },
}

#[derive(Clone, Copy)]
pub enum MemberOption {
    Admin,
    Inherit,
    Set,
}

pub enum PrivilegeCommand {
    OnObjects {
        change: PrivilegeChange,
        class: Class,
        objects: Objects,
    },
    /// With no roles, for the current one.
    Defaults {
        change: PrivilegeChange,
        class: Class,
        roles: Vec<RoleName>,
        schemas: Vec<String>,
    },
    DatabaseOwner {
        name: String,
        owner: RoleName,
    },
    ReassignOwned {
        roles: Vec<RoleName>,
        owner: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascade: bool,
    },
}

pub enum Objects {
    Named(Vec<Name>),
    InSchemas(Vec<String>),
}

pub struct PrivilegeChange {
    pub is_grant: bool,
    /// Absent for ALL.
    pub privileges: Option<Privileges>,
    pub grantees: Vec<RoleName>,
    /// WITH GRANT OPTION, or GRANT OPTION FOR.
    pub has_option: bool,
    pub cascade: bool,
}
