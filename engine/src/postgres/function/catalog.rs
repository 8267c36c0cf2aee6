//! Functions that tell about the objects in the catalog.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::Field;
use firesteel_catalog::{Base, Oid, Result, Type};
use itertools::Itertools;
use sqlparser::ast::{SelectItem, SetExpr};

use super::{Call, Registry, Setup, Shape, Signature, procedures, scalar};
use crate::engine::Listing;
use crate::parse::parse_query;
use crate::postgres::context::Context;
use crate::postgres::names::{
    COLLATIONS, COLUMN_NAME_WORDS, FUNCTION_NAME_WORDS, RESERVED_WORDS, Resolver, UTF8_ENCODING,
    oid_of,
};
use crate::postgres::value::{ListShape, Name, build, collect};

const KEYWORD_COLUMNS: &[(&str, Type)] = &[
    ("word", Type::TEXT),
    ("catcode", Type::CHAR),
    ("barelabel", Type::BOOL),
    ("catdesc", Type::TEXT),
    ("baredesc", Type::TEXT),
];

impl<'a> Setup<'a> for Resolver<'a> {
    fn new(call: &Call<'a>) -> Self {
        Resolver::new(call.context)
    }
}

pub fn register(r: &mut Registry) {
    scalar!(r, "pg_table_is_visible", resolver as Resolver, |oid: u32| -> Option<bool> {
        resolver
            .accessible_relation(oid)
            .map(|relation| resolver.is_visible(relation))
            .or_else(|| Some(resolver.is_index_visible(&resolver.index(oid)?)))
    });
    // Every type and function is in `pg_catalog`, which is always searched.
    scalar!(r, "pg_type_is_visible", |oid: u32| -> Option<bool> {
        Type::from_oid(oid).map(|_| true)
    });
    scalar!(r, "pg_function_is_visible", |oid: u32| -> Option<bool> {
        procedures().iter().any(|found| found.oid == oid).then_some(true)
    });
    scalar!(r, "pg_collation_is_visible", |oid: u32| -> Option<bool> {
        COLLATIONS.iter().any(|own| own.0 == oid).then_some(true)
    });
    // No query reads an index.
    scalar!(r, "pg_stat_get_numscans", resolver as Resolver, |oid: u32| -> Option<i64> {
        resolver.index(oid).map(|_| 0)
    });
    // The one tablespace is the data folder, for which PostgreSQL gives no path either.
    scalar!(r, "pg_tablespace_location", |_oid: u32| -> &str { "" });

    scalar!(r, "pg_my_temp_schema", resolver as Resolver, || -> u32 {
        resolver.schema("pg_temp").map_or(0, |schema| schema.oid)
    });
    scalar!(r, "pg_is_other_temp_schema", resolver as Resolver, |oid: u32| -> bool {
        resolver.is_private_to_another(oid)
    });
    scalar!(r, "pg_get_userbyid", context as &Context, |oid: u32| -> Name<String> {
        Name(context.roles().name(oid).into_owned())
    });
    scalar!(r, "pg_encoding_to_char", |encoding: i32| -> Name<&str> {
        Name(if encoding == UTF8_ENCODING { "UTF8" } else { "" })
    });
    r.fixed("pg_get_keywords", &[], Type::of(Base::Record).array(), keywords).shape =
        Shape::SetOfRows(KEYWORD_COLUMNS);
    register_absent_objects(r);
    register_procedures(r);
}

/// The types of a generic function are worked out for each call, and so are left NULL.
fn register_procedures(r: &mut Registry) {
    fn signature(oid: Oid) -> Option<(&'static [Type], Type, Shape)> {
        let function = procedures().iter().find(|own| own.oid == oid)?.function?;
        let Signature::Fixed(parameters, result) = &function.signature else { return None };
        Some((parameters, *result, function.shape))
    }
    for name in ["pg_get_function_arguments", "pg_get_function_identity_arguments"] {
        scalar!(r, name, |oid: u32| -> Option<String> {
            signature(oid).map(|own| own.0.iter().join(", "))
        });
    }
    scalar!(r, "pg_get_function_result", |oid: u32| -> Option<String> {
        signature(oid).map(|(_, result, shape)| match shape.columns(result)[..] {
            _ if shape == Shape::Value => result.to_string(),
            [(_, only)] => format!("SETOF {only}"),
            _ => "SETOF record".to_owned(),
        })
    });
}

/// These give NULL for an object that does not exist, and none of these kinds can be created.
fn register_absent_objects(r: &mut Registry) {
    let lookups: [(&str, &[Type]); 4] = [
        ("pg_get_triggerdef", &[Type::OID]),
        ("pg_get_triggerdef", &[Type::OID, Type::BOOL]),
        ("pg_get_partkeydef", &[Type::OID]),
        ("pg_get_statisticsobjdef_columns", &[Type::OID]),
    ];
    for (name, parameters) in lookups {
        r.fixed(name, parameters, Type::TEXT, |call| build::<&str>(call.rows, |_| Ok(None)));
    }
    r.fixed("pg_relation_is_publishable", &[Type::of(Base::RegClass)], Type::BOOL, |call| {
        let (resolver, oids) = (Resolver::new(call.context), call.reader::<u32>(0)?);
        build(call.rows, |row| {
            Ok(oids.get(row).and_then(|oid| resolver.accessible_relation(oid)).map(|_| false))
        })
    });
}

/// An argument that gives an object by OID or by name. `kind` is the `reg*` type for it.
pub(super) fn object(call: &Call, position: usize, row: usize, kind: Base) -> Result<Option<Oid>> {
    if call.types.get(position).is_some_and(|ty| ty.is_oid()) {
        return Ok(call.reader::<u32>(position)?.get(row));
    }
    let name = call.reader::<&str>(position)?.get(row);
    name.map(|name| match kind {
        // Only the name of a relation is read as SQL. The others are taken as they are.
        Base::RegClass => oid_of(kind, name, call.context),
        _ => oid_of(kind, &format!("\"{}\"", name.replace('"', "\"\"")), call.context),
    })
    .transpose()
}

/// An argument that gives a database. An unknown name is an error, and an unknown OID is not.
pub(super) fn database(call: &Call, position: usize, row: usize) -> Result<Option<Listing>> {
    let databases = call.context.databases()?;
    if call.types.get(position).is_some_and(|ty| ty.is_oid()) {
        let oid = call.reader::<u32>(position)?.get(row);
        return Ok(databases.list().into_iter().find(|database| Some(database.oid) == oid));
    }
    call.reader::<&str>(position)?.get(row).map(|name| databases.named(name)).transpose()
}

/// Whether `word` can name an output column without AS.
fn is_bare_label(word: &str) -> bool {
    parse_query(&format!("SELECT 1 {word}")).is_ok_and(|query| {
        matches!(query.body.as_ref(), SetExpr::Select(select)
            if matches!(select.projection[..], [SelectItem::ExprWithAlias { .. }]))
    })
}

/// The words that need quotes somewhere. Those that are free to use as any name are left out.
fn keywords(call: &Call) -> Result<ArrayRef> {
    let categories = [
        (RESERVED_WORDS, "R", "reserved"),
        (FUNCTION_NAME_WORDS, "T", "reserved (can be function or type name)"),
        (COLUMN_NAME_WORDS, "C", "unreserved (cannot be function or type name)"),
    ];
    let mut words = Vec::new();
    for (list, code, description) in categories {
        words.extend(list.split(' ').map(|word| (word, code, is_bare_label(word), description)));
    }
    words.sort_unstable();
    let mut shape = ListShape::new(call.rows);
    (0..call.rows).try_for_each(|_| shape.push(Some(words.len())))?;
    let rows = || (0..call.rows).flat_map(|_| words.iter().copied());
    let label_rule = |is_bare| if is_bare { "can be bare label" } else { "requires AS" };
    let columns = vec![
        collect(rows().map(|(word, ..)| Some(word)))?,
        collect(rows().map(|(_, code, ..)| Some(code)))?,
        collect(rows().map(|(_, _, is_bare, _)| Some(is_bare)))?,
        collect(rows().map(|(.., description)| Some(description)))?,
        collect(rows().map(|(_, _, is_bare, _)| Some(label_rule(is_bare))))?,
    ];
    let fields = KEYWORD_COLUMNS.iter().map(|(name, ty)| Field::new(*name, ty.arrow(), true));
    shape.finish(Arc::new(StructArray::try_new(fields.collect(), columns, None)?))
}
