//! The tables of `pg_catalog` that list the databases, their role and the connection's settings.

use firesteel_catalog::{Oid, Result};

use super::table::{Row, Sources, SystemTable, row};
use crate::postgres::names::{SUPERUSER_OID, UTF8_ENCODING};
use crate::postgres::objects::PG_DATABASE;
use crate::postgres::settings::{DEFINITIONS, Definition};

const DEFAULT_TABLESPACE: Oid = 1663;

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: PG_DATABASE,
        name: "pg_database",
        columns: r#"oid oid, datname name, datdba oid, encoding int4, datlocprovider "char" = c,
            datistemplate bool = f, datallowconn bool, datconnlimit int4 = -1,
            datfrozenxid oid = 0, datminmxid oid = 0, dattablespace oid, datcollate text = C,
            datctype text = C.UTF-8, daticulocale text, daticurules text, datcollversion text,
            datacl text[]"#,
        rows: databases,
    },
    SystemTable {
        oid: 2396,
        name: "pg_shdescription",
        columns: "objoid oid, classoid oid, description text",
        rows: descriptions,
    },
    SystemTable {
        oid: 1213,
        name: "pg_tablespace",
        columns: "oid oid, spcname name = pg_default, spcowner oid, spcacl text[], spcoptions text[]",
        rows: |_| Ok(vec![row! { oid: DEFAULT_TABLESPACE, spcowner: SUPERUSER_OID }]),
    },
    SystemTable {
        oid: 12_005,
        name: "pg_roles",
        columns: "rolname name, rolsuper bool = t, rolinherit bool = t, rolcreaterole bool = f,
            rolcreatedb bool = t, rolcanlogin bool = t, rolreplication bool = f,
            rolconnlimit int4 = -1, rolpassword text = ********, rolvaliduntil timestamptz,
            rolbypassrls bool = t, rolconfig text[], oid oid",
        rows: |sources| {
            Ok(vec![row! { rolname: sources.context.identity.user, oid: SUPERUSER_OID }])
        },
    },
    SystemTable {
        oid: 12_014,
        name: "pg_user",
        columns: "usename name, usesysid oid, usecreatedb bool = t, usesuper bool = t,
            userepl bool = f, usebypassrls bool = t, passwd text = ********, valuntil timestamptz,
            useconfig text[]",
        rows: |sources| {
            Ok(vec![row! { usename: sources.context.identity.user, usesysid: SUPERUSER_OID }])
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

fn databases(sources: &Sources) -> Result<Vec<Row>> {
    let rows = sources.context.databases()?.list().into_iter().map(|database| {
        row! {
            oid: database.oid,
            datname: database.name,
            datdba: SUPERUSER_OID,
            encoding: UTF8_ENCODING,
            datallowconn: database.is_open,
            dattablespace: DEFAULT_TABLESPACE,
        }
    });
    Ok(rows.collect())
}

fn descriptions(sources: &Sources) -> Result<Vec<Row>> {
    let rows = sources.context.databases()?.list().into_iter().filter_map(|database| {
        Some(row! { objoid: database.oid, classoid: PG_DATABASE, description: database.comment? })
    });
    Ok(rows.collect())
}

fn settings(sources: &Sources) -> Result<Vec<Row>> {
    let settings = sources.context.settings();
    let describe = |&Definition { name, .. }| match name {
        // SHOW picks a unit to suit the value. Here it is fixed, so that the value is a number.
        "statement_timeout" => {
            let millis = settings.statement_timeout.unwrap_or_default().as_millis();
            row! { name: name, setting: millis.to_string(), unit: "ms" }
        }
        _ => row! { name: name, setting: settings.get(name).ok() },
    };
    Ok(DEFINITIONS.iter().map(describe).collect())
}
