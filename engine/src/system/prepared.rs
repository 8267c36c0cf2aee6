//! `pg_prepared_statements`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use firesteel_catalog::{Column, Result, Type};

use super::table::{Row, Sources, SystemTable, array, row};

pub struct ListedStatement {
    pub sql: Arc<str>,
    pub parameters: Vec<Type>,
    pub columns: Option<Arc<[Column]>>,
    pub runs: Arc<AtomicU64>,
    /// The runs that used a kept plan.
    pub reuses: Arc<AtomicU64>,
}

pub const TABLES: &[SystemTable] = &[SystemTable {
    oid: 12_190,
    name: "pg_prepared_statements",
    columns: "name text, statement text, prepare_time timestamptz, parameter_types regtype[],
        result_types regtype[], from_sql bool, generic_plans int8, custom_plans int8",
    rows: statements,
}];

fn statements(sources: &Sources) -> Result<Vec<Row>> {
    let described = |(name, own): (&String, &ListedStatement)| {
        let (reuses, runs) = (own.reuses.load(Relaxed), own.runs.load(Relaxed));
        row! {
            name: name,
            statement: own.sql.to_string(),
            parameter_types: array(own.parameters.iter().map(|ty| ty.oid())),
            result_types: own.columns.as_ref().map(|all| array(all.iter().map(|own| own.ty.oid()))),
            generic_plans: reuses,
            custom_plans: runs.saturating_sub(reuses),
        }
    };
    Ok(sources.context.prepared.lock().iter().map(described).collect())
}
