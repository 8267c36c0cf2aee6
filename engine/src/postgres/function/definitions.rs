//! Functions that give an object's definition, comment or size.

use arrow::array::ArrayRef;
use firesteel_catalog::{Base, Oid, Result, Type, bail};

use super::catalog::{database, object};
use super::{Call, Registry};
use crate::access::READ_ALL_STATS;
use crate::engine::Listing;
use crate::postgres::names::{CATALOG_SCHEMA_OID, Resolver};
use crate::postgres::objects::{PG_CLASS, constraints};
use crate::postgres::value::{ListShape, build, collect};

const RELATION: Type = Type::of(Base::RegClass);

pub fn register(r: &mut Registry) {
    // Views and expressions are kept as SQL, so there is nothing to turn back into it, or to lay
    // out.
    for layout in [&[][..], &[Type::BOOL]] {
        let with_layout = |parameters: &[Type]| [parameters, layout].concat();
        r.fixed("pg_get_expr", &with_layout(&[Type::TEXT, Type::OID]), Type::TEXT, |call| {
            let (sql, relations) = (call.reader::<&str>(0)?, call.reader::<u32>(1)?);
            build(call.rows, |row| Ok(relations.get(row).and(sql.get(row))))
        });
        for view in [Type::OID, Type::TEXT] {
            r.fixed("pg_get_viewdef", &with_layout(&[view]), Type::TEXT, view_definition);
        }
        let by_oid = with_layout(&[Type::OID]);
        r.fixed("pg_get_ruledef", &by_oid, Type::TEXT, rule_definition);
        r.fixed("pg_get_constraintdef", &by_oid, Type::TEXT, constraint_definition);
    }
    for parameters in [&[Type::OID][..], &[Type::OID, Type::INT4, Type::BOOL]] {
        r.fixed("pg_get_indexdef", parameters, Type::TEXT, index_definition);
    }
    r.fixed("obj_description", &[Type::OID], Type::TEXT, description);
    r.fixed("obj_description", &[Type::OID, Type::NAME], Type::TEXT, description);
    r.fixed("col_description", &[Type::OID, Type::INT4], Type::TEXT, description);
    r.fixed("shobj_description", &[Type::OID, Type::NAME], Type::TEXT, shared_description);
    register_sizes(r);
    // No table is a partition of another.
    r.fixed("pg_partition_ancestors", &[RELATION], RELATION.array(), |call| {
        let mut shape = ListShape::new(call.rows);
        (0..call.rows).try_for_each(|_| shape.push(Some(0)))?;
        shape.finish(collect::<u32>([])?)
    })
    .shape = super::Shape::NamedSet("relid");
}

fn view_definition(call: &Call) -> Result<ArrayRef> {
    let resolver = Resolver::new(call.context);
    build(call.rows, |row| {
        let oid = object(call, 0, row, Base::RegClass)?;
        let relation = oid.and_then(|oid| resolver.accessible_relation(oid));
        Ok(relation.and_then(|found| resolver.view_sql(found)))
    })
}

/// The only rules are those that define views, and each has its view's OID.
fn rule_definition(call: &Call) -> Result<ArrayRef> {
    let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
    let definition = |row| {
        let view = resolver.accessible_relation(oids.get(row)?)?;
        let (name, sql) = (resolver.relation_name(view), resolver.view_sql(view)?);
        Some(format!("CREATE RULE \"_RETURN\" AS ON SELECT TO {name} DO INSTEAD {sql};"))
    };
    collect((0..call.rows).map(definition))
}

fn constraint_definition(call: &Call) -> Result<ArrayRef> {
    let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
    let pretty = (call.arguments.len() > 1).then(|| call.reader::<bool>(1)).transpose()?;

    let definition = |row| {
        let (oid, table) =
            oids.get(row).and_then(|oid| Some((oid, resolver.table_with_part(oid)?)))?;
        let constraint = constraints(table).iter().find(|own| own.oid == oid)?;
        let is_pretty = pretty.as_ref().map_or(Some(false), |pretty| pretty.get(row))?;
        resolver.constraint_definition(table, constraint, is_pretty)
    };
    collect((0..call.rows).map(definition))
}

/// With a column's number, gives that column alone.
fn index_definition(call: &Call) -> Result<ArrayRef> {
    let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
    let options = match call.arguments.len() {
        1 => None,
        _ => Some((call.reader::<i32>(1)?, call.reader::<bool>(2)?)),
    };

    build(call.rows, |row| {
        let index = oids.get(row).and_then(|oid| resolver.index(oid));
        let asked = options
            .as_ref()
            .map_or(Some((0, false)), |(numbers, pretty)| numbers.get(row).zip(pretty.get(row)));
        let Some((index, (number, is_pretty))) = index.zip(asked) else { return Ok(None) };
        if number == 0 {
            return Ok(Some(resolver.index_definition(&index, is_pretty)));
        }
        let column = (1..).zip(index.shape()?.columns).find(|(own, _)| *own == number);
        Ok(Some(column.map(|(_, key)| key.sql).unwrap_or_default()))
    })
}

fn system_table(resolver: &Resolver, name: &str) -> Option<Oid> {
    Some(resolver.catalog.relation_named(CATALOG_SCHEMA_OID, name)?.oid)
}

/// The second argument, if any, is a column's number or the name of the object's system table.
fn description(call: &Call) -> Result<ArrayRef> {
    let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
    build(call.rows, |row| {
        let Some(oid) = oids.get(row) else { return Ok(None) };
        let (class, part) = match call.types.get(1) {
            None => (None, Some(0)),
            Some(ty) if ty.is_integer() => (
                Some(PG_CLASS),
                call.reader::<i32>(1)?.get(row).and_then(|own| own.try_into().ok()),
            ),
            Some(_) => {
                let class =
                    call.reader::<&str>(1)?.get(row).and_then(|name| system_table(&resolver, name));
                (class, class.map(|_| 0))
            }
        };
        let found = part.and_then(|part| resolver.description(oid, part));
        Ok(found.filter(|own| class.is_none_or(|class| class == own.class)).map(|own| own.text))
    })
}

fn shared_description(call: &Call) -> Result<ArrayRef> {
    let (resolver, oids, classes) =
        (Resolver::new(call.context), call.reader::<u32>(0)?, call.reader::<&str>(1)?);
    build(call.rows, |row| {
        Ok(match classes.get(row) {
            Some("pg_database") => database(call, 0, row)?.and_then(|own| own.comment),
            Some("pg_authid") => {
                oids.get(row).and_then(|oid| resolver.rights().roles.all.get(&oid)?.comment.clone())
            }
            _ => None,
        })
    })
}

fn register_sizes(r: &mut Registry) {
    for name in ["pg_relation_size", "pg_table_size", "pg_total_relation_size"] {
        r.fixed(name, &[RELATION], Type::INT8, |call| relation_size(call, |_| Ok(Some(true))))
            .volatile();
    }
    r.fixed("pg_indexes_size", &[RELATION], Type::INT8, |call| {
        relation_size(call, |_| Ok(Some(false)))
    })
    .volatile();
    r.fixed("pg_relation_size", &[RELATION, Type::TEXT], Type::INT8, |call| {
        let forks = call.reader::<&str>(1)?;
        relation_size(call, |row| match forks.get(row) {
            fork @ (None | Some("main" | "fsm" | "vm" | "init")) => {
                Ok(fork.map(|own| own == "main"))
            }
            Some(_) => bail!(INVALID_PARAMETER_VALUE, "invalid fork name"),
        })
    })
    .volatile();
    for parameter in [Type::NAME, Type::OID] {
        r.fixed("pg_database_size", &[parameter], Type::INT8, |call| {
            let (databases, rights) = (call.context.databases()?, call.context.rights());
            build(call.rows, |row| {
                let is_shown = |found: &Listing| {
                    rights.holds(READ_ALL_STATS)
                        || rights.require_database_owner(&found.name).is_ok()
                };
                let size = database(call, 0, row)?
                    .filter(is_shown)
                    .map(|found| databases.bytes(&found.name));
                Ok(size.transpose()?.map(|bytes| bytes as i64))
            })
        })
        .volatile();
    }
}

/// Only rows take space. `counts_rows` says whether a call asks about them.
fn relation_size(
    call: &Call,
    counts_rows: impl Fn(usize) -> Result<Option<bool>>,
) -> Result<ArrayRef> {
    let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
    build(call.rows, |row| {
        let Some((oid, counts_rows)) = oids.get(row).zip(counts_rows(row)?) else {
            return Ok(None);
        };
        Ok(match resolver.accessible_relation(oid) {
            Some(relation) if !resolver.rights().may_read(relation) => None,
            Some(relation) => {
                let table = relation.table().filter(|_| counts_rows);
                Some(table.map_or(0, |table| table.rows.bytes() as i64))
            }
            None => resolver.index(oid).map(|_| 0),
        })
    })
}
