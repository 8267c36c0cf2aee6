//! The tables that list roles, their members and their settings. None shows a password.

use std::collections::BTreeMap;

use firesteel_catalog::{Oid, Result};

use super::information_schema::yes_or_no;
use super::table::{Row, Sources, SystemTable, array, instant, row, texts};
use crate::access::{Attribute, Membership, Role};

pub const CATALOG_TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_005,
        name: "pg_roles",
        columns: "rolname name, rolsuper bool, rolinherit bool, rolcreaterole bool,
            rolcreatedb bool, rolcanlogin bool, rolreplication bool = f, rolconnlimit int4,
            rolpassword text = ********, rolvaliduntil timestamptz, rolbypassrls bool = f,
            rolconfig text[], oid oid",
        rows: roles,
    },
    SystemTable {
        oid: 12_014,
        name: "pg_user",
        columns: "usename name, usesysid oid, usecreatedb bool, usesuper bool, userepl bool = f,
            usebypassrls bool = f, passwd text = ********, valuntil timestamptz, useconfig text[]",
        rows: users,
    },
    SystemTable {
        oid: 12_011,
        name: "pg_group",
        columns: "groname name, grosysid oid, grolist oid[]",
        rows: groups,
    },
    SystemTable {
        oid: 1261,
        name: "pg_auth_members",
        columns: "oid oid, roleid oid, member oid, grantor oid, admin_option bool,
            inherit_option bool, set_option bool",
        rows: members,
    },
    SystemTable {
        oid: 2964,
        name: "pg_db_role_setting",
        columns: "setdatabase oid = 0, setrole oid = 0, setconfig text[]",
        rows: settings,
    },
];

pub const STANDARD_TABLES: &[SystemTable] = &[
    SystemTable { oid: 12_530, name: "enabled_roles", columns: "role_name name", rows: enabled },
    SystemTable {
        oid: 12_531,
        name: "applicable_roles",
        columns: "grantee name, role_name name, is_grantable varchar",
        rows: applicable,
    },
];

fn all<'a>(sources: &'a Sources) -> impl Iterator<Item = (&'a Oid, &'a Role)> {
    sources.resolver.rights().roles.all.iter()
}

/// Each with its member and its role.
fn memberships<'a>(sources: &'a Sources) -> impl Iterator<Item = (Oid, Oid, &'a Membership)> {
    all(sources).flat_map(|(&member, own)| {
        own.member_of.iter().map(move |(&role, how)| (member, role, how))
    })
}

/// Applications keep values of their own in settings, so they are shown only to the role itself.
fn configuration(
    sources: &Sources,
    holder: Oid,
    settings: &BTreeMap<String, String>,
) -> Option<String> {
    let is_shown = !settings.is_empty() && sources.resolver.rights().holds(holder);
    is_shown.then(|| texts(settings.iter().map(|(name, value)| format!("{name}={value}"))))
}

fn roles(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |(&oid, role): (&Oid, &Role)| {
        row! {
            rolname: role.name,
            rolsuper: role.has(Attribute::Superuser),
            rolinherit: role.has(Attribute::Inherit),
            rolcreaterole: role.has(Attribute::CreateRole),
            rolcreatedb: role.has(Attribute::CreateDb),
            rolcanlogin: role.has(Attribute::Login),
            rolconnlimit: role.connection_limit.map_or(-1, i64::from),
            rolvaliduntil: role.valid_until.map(instant),
            rolconfig: configuration(sources, oid, &role.settings),
            oid: oid,
        }
    };
    Ok(all(sources).map(describe).collect())
}

fn users(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |(&oid, role): (&Oid, &Role)| {
        row! {
            usename: role.name,
            usesysid: oid,
            usecreatedb: role.has(Attribute::CreateDb),
            usesuper: role.has(Attribute::Superuser),
            valuntil: role.valid_until.map(instant),
            useconfig: configuration(sources, oid, &role.settings),
        }
    };
    Ok(all(sources).filter(|own| own.1.has(Attribute::Login)).map(describe).collect())
}

fn groups(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |(&oid, role): (&Oid, &Role)| {
        let members = memberships(sources).filter(|own| own.1 == oid).map(|own| own.0);
        row! { groname: role.name, grosysid: oid, grolist: array(members) }
    };
    Ok(all(sources).filter(|own| !own.1.has(Attribute::Login)).map(describe).collect())
}

/// A membership is part of its member here, and so has no OID of its own.
fn members(sources: &Sources) -> Result<Vec<Row>> {
    let rows = memberships(sources).map(|(member, role, how)| {
        row! {
            roleid: role,
            member: member,
            grantor: how.grantor,
            admin_option: how.is_admin,
            inherit_option: how.inherits,
            set_option: how.may_assume,
        }
    });
    Ok(rows.collect())
}

fn settings(sources: &Sources) -> Result<Vec<Row>> {
    let of_roles = all(sources).filter_map(|(&oid, role)| {
        Some(row! { setrole: oid, setconfig: configuration(sources, oid, &role.settings)? })
    });
    let of_databases = sources.context.databases()?.list().into_iter().filter_map(|database| {
        let rules = sources.resolver.rights().roles.rules(&database.name);
        Some(row! { setdatabase: database.oid, setconfig: configuration(sources, rules.access.owner, &rules.settings)? })
    });
    Ok(of_roles.chain(of_databases).collect())
}

fn enabled(sources: &Sources) -> Result<Vec<Row>> {
    let held = all(sources).filter(|own| sources.resolver.rights().holds(*own.0));
    Ok(held.map(|(_, role)| row! { role_name: role.name }).collect())
}

fn applicable(sources: &Sources) -> Result<Vec<Row>> {
    let held = memberships(sources).filter(|own| sources.resolver.rights().holds(own.0));
    let rows = held.map(|(member, role, how)| {
        row! {
            grantee: sources.role_name(member),
            role_name: sources.role_name(role),
            is_grantable: yes_or_no(how.is_admin),
        }
    });
    Ok(rows.collect())
}
