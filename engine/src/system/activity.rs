//! What connections are doing, and how large tables are.

use std::sync::Arc;

use firesteel_catalog::{Relation, Result, Schema};

use super::table::{Row, Sources, SystemTable, instant, row};
use crate::access::READ_ALL_STATS;
use crate::postgres::context::Context;

/// As PostgreSQL's `track_activity_query_size`.
const MAX_QUERY_BYTES: usize = 1023;

/// Scans and changes are not counted, so those columns are NULL.
const TABLE_STATISTICS: &str = "relid oid, schemaname name, relname name, seq_scan int8,
    last_seq_scan timestamptz, seq_tup_read int8, idx_scan int8, last_idx_scan timestamptz,
    idx_tup_fetch int8, n_tup_ins int8, n_tup_upd int8, n_tup_del int8, n_tup_hot_upd int8,
    n_tup_newpage_upd int8, n_live_tup int8, n_dead_tup int8, n_mod_since_analyze int8,
    n_ins_since_vacuum int8, last_vacuum timestamptz, last_autovacuum timestamptz,
    last_analyze timestamptz, last_autoanalyze timestamptz, vacuum_count int8,
    autovacuum_count int8, analyze_count int8, autoanalyze_count int8";

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_222,
        name: "pg_stat_activity",
        columns: "datid oid, datname name, pid int4, leader_pid int4, usesysid oid, usename name,
            application_name text, client_addr text, client_hostname text, client_port int4,
            backend_start timestamptz, xact_start timestamptz, query_start timestamptz,
            state_change timestamptz, wait_event_type text, wait_event text, state text,
            backend_xid oid, backend_xmin oid, query_id int8, query text, backend_type text",
        rows: connections,
    },
    SystemTable {
        oid: 12_136,
        name: "pg_stat_all_tables",
        columns: TABLE_STATISTICS,
        rows: tables,
    },
    SystemTable {
        oid: 12_155,
        name: "pg_stat_user_tables",
        columns: TABLE_STATISTICS,
        rows: tables,
    },
];

fn connections(sources: &Sources) -> Result<Vec<Row>> {
    let (databases, rights) = (sources.context.databases()?, sources.resolver.rights());
    let describe = |client: Arc<Context>| {
        let (identity, activity) = (&client.identity, client.activity.lock().clone());
        let mut row = row! {
            datid: databases.named(&identity.database).ok().map(|own| own.oid),
            datname: identity.database,
            pid: identity.process_id,
            usesysid: identity.role,
            usename: sources.role_name(identity.role),
            application_name: client.settings().get("application_name").ok(),
            query: "<insufficient privilege>",
        };
        if rights.holds(identity.role) || rights.holds(READ_ALL_STATS) {
            row.extend(row! {
                client_addr: identity.address.map(|own| own.ip().to_string()),
                client_port: identity.address.map(|own| u32::from(own.port())),
                backend_start: instant(identity.started.0),
                xact_start: activity.transaction_start.map(instant),
                query_start: activity.query_start.map(instant),
                state_change: activity.state_change.map(instant),
                state: Some(activity.state).filter(|own| !own.is_empty()),
                query: activity.query[..activity.query.floor_char_boundary(MAX_QUERY_BYTES)],
                backend_type: "client backend",
            });
        }
        row
    };
    Ok(databases.clients().into_iter().map(describe).collect())
}

fn tables(Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        let rows =
            relation.table().filter(|_| resolver.rights().may_read(relation)).map(|own| &own.rows);
        row! {
            relid: relation.oid,
            schemaname: schema.name,
            relname: relation.name,
            n_live_tup: rows.map(|own| own.count()),
            n_dead_tup: rows.map(|own| own.files.values().map(|file| file.deleted.len()).sum::<u64>()),
        }
    };
    let is_table = |(schema, own): &(&Schema, &Relation)| {
        !schema.is_built_in() && own.view().is_none() && own.sequence().is_none()
    };
    Ok(resolver.accessible_relations().filter(is_table).map(describe).collect())
}
