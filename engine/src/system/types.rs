//! The tables of `pg_catalog` that list the built-in types, collations and functions.

use firesteel_catalog::{Base, Category, Oid, Result, SUPERUSER_OID, Type};

use super::table::{Row, Sources, SystemTable, row, vector};
use crate::postgres::coercion::is_preferred;
use crate::postgres::function::{Procedure, Shape, Signature, io_function, procedures};
use crate::postgres::names::{C_COLLATION, CATALOG_SCHEMA_OID, COLLATIONS, DEFAULT_COLLATION};

const INTERNAL_LANGUAGE: Oid = 12;

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 1247,
        name: "pg_type",
        columns: r#"oid oid, typname name, typnamespace oid, typowner oid, typlen int2,
            typbyval bool, typtype "char", typcategory "char", typispreferred bool,
            typisdefined bool = t, typdelim "char", typrelid oid = 0, typsubscript regproc = 0,
            typelem oid, typarray oid, typinput regproc, typoutput regproc, typreceive regproc,
            typsend regproc, typmodin regproc = 0, typmodout regproc = 0, typanalyze regproc = 0,
            typalign "char", typstorage "char", typnotnull bool = f, typbasetype oid = 0,
            typtypmod int4 = -1, typndims int4 = 0, typcollation oid, typdefaultbin text,
            typdefault text, typacl aclitem[]"#,
        rows: |_| Ok(Type::all().map(describe_type).collect()),
    },
    SystemTable {
        oid: 3456,
        name: "pg_collation",
        columns: r#"oid oid, collname name, collnamespace oid, collowner oid, collprovider "char",
            collisdeterministic bool = t, collencoding int4 = -1, collcollate text, collctype text,
            colliculocale text, collicurules text, collversion text"#,
        rows: collations,
    },
    SystemTable {
        oid: 2612,
        name: "pg_language",
        columns: "oid oid, lanname name = internal, lanowner oid, lanispl bool = f,
            lanpltrusted bool = f, lanplcallfoid oid = 0, laninline oid = 0, lanvalidator oid = 0,
            lanacl aclitem[]",
        rows: |_| Ok(vec![row! { oid: INTERNAL_LANGUAGE, lanowner: SUPERUSER_OID }]),
    },
    SystemTable {
        oid: 1255,
        name: "pg_proc",
        columns: r#"oid oid, proname name, pronamespace oid, proowner oid, prolang oid,
            procost float4, prorows float4, provariadic oid, prosupport regproc = 0,
            prokind "char" = f, prosecdef bool = f, proleakproof bool = f, proisstrict bool = t,
            proretset bool = f, provolatile "char" = s, proparallel "char", pronargs int2,
            pronargdefaults int2, prorettype oid, proargtypes oidvector, proallargtypes oid[],
            proargmodes "char"[], proargnames text[], proargdefaults text, protrftypes oid[],
            prosrc text, probin text, prosqlbody text, proconfig text[], proacl aclitem[]"#,
        rows: |_| Ok(procedures().iter().map(describe_procedure).collect()),
    },
];

pub fn type_name(ty: Type) -> String {
    if ty.is_vector() {
        return ty.to_string();
    }
    format!("{}{}", if ty.is_array { "_" } else { "" }, ty.base.name())
}

pub fn is_passed_by_value(ty: Type) -> bool {
    matches!(ty.length(), 1..=8)
}

pub fn alignment(ty: Type) -> char {
    match (ty.base, ty.element().length()) {
        (Base::Interval | Base::Record, _) | (_, 8) => 'd',
        _ if ty.is_array => 'i',
        (_, 2) => 's',
        (_, 4 | -1) => 'i',
        _ => 'c',
    }
}

pub fn storage(ty: Type) -> char {
    match ty.length() {
        _ if ty.is(Base::Numeric) => 'm',
        -1 => 'x',
        _ => 'p',
    }
}

pub fn collation(ty: Type) -> Oid {
    match ty.base {
        Base::Name => C_COLLATION,
        _ if ty.element().is_string() => DEFAULT_COLLATION,
        _ => 0,
    }
}

fn category(ty: Type) -> char {
    match ty.category() {
        Category::Array if ty.base == Base::Record => 'P',
        Category::Array => 'A',
        Category::Boolean => 'B',
        Category::DateTime => 'D',
        Category::Internal => 'Z',
        Category::Numeric => 'N',
        Category::Pseudo => 'P',
        Category::String => 'S',
        Category::Timespan => 'T',
        Category::Unknown => 'X',
        Category::User => 'U',
    }
}

fn describe_type(ty: Type) -> Row {
    row! {
        oid: ty.oid(),
        typname: type_name(ty),
        typnamespace: CATALOG_SCHEMA_OID,
        typowner: SUPERUSER_OID,
        typlen: ty.length(),
        typbyval: is_passed_by_value(ty),
        typtype: if matches!(ty.base, Base::Record | Base::Unknown | Base::Void) { 'p' } else { 'b' },
        typcategory: category(ty),
        typispreferred: is_preferred(ty),
        typdelim: ',',
        typelem: if ty.is_array { ty.element().oid() } else { 0 },
        typarray: if ty.is_array { 0 } else { ty.array().oid() },
        typinput: io_function(ty, "in"),
        typoutput: io_function(ty, "out"),
        typreceive: io_function(ty, "recv"),
        typsend: io_function(ty, "send"),
        typalign: alignment(ty),
        typstorage: storage(ty),
        typcollation: collation(ty),
    }
}

fn collations(_: &Sources) -> Result<Vec<Row>> {
    let describe = |(oid, name): (Oid, &str)| {
        let locale = (oid != DEFAULT_COLLATION).then_some(name);
        row! {
            oid: oid,
            collname: name,
            collnamespace: CATALOG_SCHEMA_OID,
            collowner: SUPERUSER_OID,
            collprovider: if locale.is_some() { 'c' } else { 'd' },
            collcollate: locale,
            collctype: locale,
        }
    };
    Ok(COLLATIONS.map(describe).into())
}

/// The types of a generic function are worked out for each call, and so are left NULL.
fn describe_procedure(procedure: &Procedure) -> Row {
    let mut row = row! {
        oid: procedure.oid,
        proname: procedure.name,
        pronamespace: CATALOG_SCHEMA_OID,
        proowner: SUPERUSER_OID,
        prolang: INTERNAL_LANGUAGE,
    };
    let Some(function) = procedure.function else { return row };
    row.extend(row! {
        proisstrict: function.is_strict,
        proretset: function.shape != Shape::Value,
        provolatile: if function.is_volatile { 'v' } else { 's' },
    });
    if let Signature::Fixed(parameters, result) = &function.signature {
        let result = match function.shape.columns(*result)[..] {
            [(_, only)] => only,
            _ => Type::of(Base::Record),
        };
        row.extend(row! {
            pronargs: parameters.len(),
            prorettype: result.oid(),
            proargtypes: vector(parameters.iter().map(|ty| ty.oid())),
        });
    }
    row
}
