//! The tables of `pg_catalog` that list the databases, the time zones and the connection's
//! settings.

use std::time::Duration;

use firesteel_catalog::{Oid, Result, SUPERUSER_OID};

use super::privileges::acl;
use super::table::{Row, Sources, SystemTable, row};
use crate::postgres::names::UTF8_ENCODING;
use crate::postgres::objects::{PG_AUTHID, PG_DATABASE};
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
            datacl aclitem[]"#,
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
        columns: "oid oid, spcname name = pg_default, spcowner oid, spcacl aclitem[], spcoptions text[]",
        rows: |_| Ok(vec![row! { oid: DEFAULT_TABLESPACE, spcowner: SUPERUSER_OID }]),
    },
    SystemTable {
        oid: 12_122,
        name: "pg_timezone_names",
        columns: "name text, abbrev text, utc_offset interval, is_dst bool",
        rows: time_zones,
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
        let access = &sources.resolver.rights().roles.rules(&database.name).access;
        row! {
            oid: database.oid,
            datname: database.name,
            datdba: access.owner,
            datacl: acl(sources, access),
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
    let of_roles = sources.resolver.rights().roles.all.iter().filter_map(|(oid, role)| {
        Some(row! { objoid: oid, classoid: PG_AUTHID, description: role.comment.as_ref()? })
    });
    Ok(rows.chain(of_roles).collect())
}

fn time_zones(_: &Sources) -> Result<Vec<Row>> {
    let rows = jiff::tz::db().available().filter_map(|name| {
        let zone = jiff::tz::db().get(name.as_str()).ok()?;
        let now = zone.to_offset_info(jiff::Timestamp::now());
        Some(row! {
            name: name.as_str(),
            abbrev: now.abbreviation(),
            utc_offset: format!("{} seconds", now.offset().seconds()),
            is_dst: now.dst().is_dst(),
        })
    });
    Ok(rows.collect())
}

fn settings(sources: &Sources) -> Result<Vec<Row>> {
    let settings = sources.context.settings();
    let describe = |own: &Definition| {
        let mut row = row! { name: own.name, context: own.context(), boot_val: own.default };
        // SHOW picks a unit to suit a timeout. Here it is fixed, so that the value is a number.
        let in_millis = |timeout: Option<Duration>| row! { setting: timeout.unwrap_or_default().as_millis().to_string(), unit: "ms" };
        row.extend(match own.name {
            "statement_timeout" => in_millis(settings.statement_timeout),
            "lock_timeout" => in_millis(settings.lock_timeout),
            "idle_session_timeout" => in_millis(settings.idle_timeout),
            "idle_in_transaction_session_timeout" => {
                in_millis(settings.idle_in_transaction_timeout)
            }
            name => row! { setting: settings.get(name).ok() },
        });
        row
    };
    Ok(DEFINITIONS.iter().map(describe).collect())
}
