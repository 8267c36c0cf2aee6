//! The functions on sequences.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use firesteel_catalog::{Base, Privileges, Result, Type, error};
use itertools::Itertools;

use super::{Call, Function, Registry, scalar};
use crate::access::denied;
use crate::postgres::context::Context;
use crate::postgres::names::{Resolver, oid_of, quote_identifier};
use crate::postgres::sequences::{current_value, next_values, set_value};
use crate::postgres::value::build;

const SEQUENCE: Type = Type::of(Base::RegClass);

/// For a serial or identity column, whose sequence needs no privilege of its own.
pub static NEXT_DEFAULT: Function = {
    let mut function = Function::internal("nextval", next);
    function.is_volatile = true;
    function
};

/// The first argument must name only sequences on which the current role has one of `enough`.
fn authorize(call: &Call, enough: Privileges) -> Result<()> {
    let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
    let named = (0..call.rows)
        .filter_map(|row| oids.get(row))
        .dedup()
        .filter_map(|oid| resolver.catalog.relation(oid));
    let mut refused = named
        .filter(|own| own.sequence().is_some() && !resolver.rights().on(own).intersects(enough));
    refused.next().map_or(Ok(()), |own| Err(denied(own.noun(), &own.name)))
}

pub fn register(r: &mut Registry) {
    r.fixed("nextval", &[SEQUENCE], Type::INT8, |call| {
        authorize(call, Privileges::USAGE | Privileges::UPDATE).and_then(|()| next(call))
    })
    .volatile();
    r.fixed("currval", &[SEQUENCE], Type::INT8, |call| {
        authorize(call, Privileges::USAGE | Privileges::SELECT)?;
        let oids = call.reader::<u32>(0)?;
        build(call.rows, |row| {
            oids.get(row).map(|oid| current_value(Some(oid), call.context)).transpose()
        })
    })
    .volatile();
    scalar!(r, "lastval", context as &Context, || -> i64 { current_value(None, context)? })
        .volatile();
    r.fixed("setval", &[SEQUENCE, Type::INT8], Type::INT8, set).volatile();
    r.fixed("setval", &[SEQUENCE, Type::INT8, Type::BOOL], Type::INT8, set).volatile();
    scalar!(r, "pg_get_serial_sequence", context as &Context, |table: &str,
                                                               column: &str|
     -> Option<String> {
        owned_sequence(table, column, context)?
    });
}

fn next(call: &Call) -> Result<ArrayRef> {
    let oids = call.reader::<u32>(0)?;
    match oids.get(0).filter(|_| call.arguments[0].len() == 1) {
        Some(oid) => Ok(Arc::new(Int64Array::from(next_values(oid, call.rows, call.context)?))),
        None => build(call.rows, |row| {
            oids.get(row).map_or(Ok(None), |oid| Ok(next_values(oid, 1, call.context)?.pop()))
        }),
    }
}

fn set(call: &Call) -> Result<ArrayRef> {
    authorize(call, Privileges::UPDATE)?;
    let (oids, values) = (call.reader::<u32>(0)?, call.reader::<i64>(1)?);
    let flags = (call.arguments.len() > 2).then(|| call.reader::<bool>(2)).transpose()?;
    build(call.rows, |row| {
        let is_used = flags.as_ref().map_or(Some(true), |flags| flags.get(row));
        let given = oids.get(row).zip(values.get(row)).zip(is_used);
        given
            .map(|((oid, value), is_used)| set_value(oid, value, is_used, call.context))
            .transpose()
    })
}

fn owned_sequence(table: &str, column: &str, context: &Context) -> Result<Option<String>> {
    let (oid, catalog) = (oid_of(Base::RegClass, table, context)?, Resolver::new(context).catalog);
    let mut columns = catalog.relation(oid).into_iter().flat_map(|table| table.columns.iter());
    let found = columns.find(|own| own.name == column).ok_or_else(|| {
        error!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{table}\" does not exist")
    })?;
    Ok(found.counter.and_then(|counter| {
        let sequence = catalog.relation(counter.sequence)?;
        let schema = quote_identifier(&catalog.schema(sequence.schema)?.name);
        Some(format!("{schema}.{}", quote_identifier(&sequence.name)))
    }))
}
