//! The tables of `pg_catalog` that list the database, its role and the connection's settings.

use firesteel_catalog::Oid;

use super::table::{Row, Sources, SystemTable, row};
use crate::postgres::names::{SUPERUSER_OID, UTF8_ENCODING};
use crate::postgres::settings::{DEFINITIONS, Definition};

/// The OID that PostgreSQL gives to the database that it starts with.
const DATABASE_OID: Oid = 5;

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 1262,
        name: "pg_database",
        columns: r#"oid oid, datname name, datdba oid, encoding int4, datlocprovider "char" = c,
            datistemplate bool = f, datallowconn bool = t, datconnlimit int4 = -1,
            datfrozenxid oid = 0, datminmxid oid = 0, dattablespace oid = 0, datcollate text = C,
            datctype text = C.UTF-8, daticulocale text, daticurules text, datcollversion text,
            datacl text[]"#,
        rows: |Sources { context, .. }| {
            vec![row! {
                oid: DATABASE_OID,
                datname: context.identity.database,
                datdba: SUPERUSER_OID,
                encoding: UTF8_ENCODING,
            }]
        },
    },
    SystemTable {
        oid: 12_005,
        name: "pg_roles",
        columns: "rolname name, rolsuper bool = t, rolinherit bool = t, rolcreaterole bool = f,
            rolcreatedb bool = f, rolcanlogin bool = t, rolreplication bool = f,
            rolconnlimit int4 = -1, rolpassword text = ********, rolvaliduntil timestamptz,
            rolbypassrls bool = t, rolconfig text[], oid oid",
        rows: |sources| vec![row! { rolname: sources.context.identity.user, oid: SUPERUSER_OID }],
    },
    SystemTable {
        oid: 12_014,
        name: "pg_user",
        columns: "usename name, usesysid oid, usecreatedb bool = f, usesuper bool = t,
            userepl bool = f, usebypassrls bool = t, passwd text = ********, valuntil timestamptz,
            useconfig text[]",
        rows: |sources| {
            vec![row! { usename: sources.context.identity.user, usesysid: SUPERUSER_OID }]
        },
    },
    SystemTable {
        oid: 12_104,
        name: "pg_settings",
        columns: "name text, setting text, unit text, category text, short_desc text,
            extra_desc text, context text, vartype text, source text, min_val text, max_val text,
            enumvals text[], boot_val text, reset_val text, sourcefile text, sourceline int4,
            pending_restart bool = f",
        rows: settings,
    },
];

fn settings(sources: &Sources) -> Vec<Row> {
    let settings = sources.context.settings();
    let describe = |&Definition { name, .. }| match name {
        // SHOW picks a unit to suit the value. Here it is fixed, so that the value is a number.
        "statement_timeout" => {
            let millis = settings.statement_timeout.unwrap_or_default().as_millis();
            row! { name: name, setting: millis.to_string(), unit: "ms" }
        }
        _ => row! { name: name, setting: settings.get(name).ok() },
    };
    DEFINITIONS.iter().map(describe).collect()
}
