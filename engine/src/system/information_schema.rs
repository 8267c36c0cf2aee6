//! The SQL standard's description of the catalog.

use firesteel_catalog::{Base, Column, CounterKind, Modifier, Relation, Result, Schema, Type};

use super::relations::{kind, numbered_columns};
use super::table::{Row, Sources, SystemTable, row};
use super::types::type_name;
use crate::postgres::names::CATALOG_SCHEMA;
use crate::postgres::value::MAX_VALUE_BYTES;

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_501,
        name: "schemata",
        columns: "catalog_name name, schema_name name, schema_owner name,
            default_character_set_catalog name, default_character_set_schema name,
            default_character_set_name name, sql_path varchar",
        rows: schemata,
    },
    SystemTable {
        oid: 12_502,
        name: "tables",
        columns: "table_catalog name, table_schema name, table_name name, table_type varchar,
            self_referencing_column_name name, reference_generation varchar,
            user_defined_type_catalog name, user_defined_type_schema name,
            user_defined_type_name name, is_insertable_into varchar, is_typed varchar = NO,
            commit_action varchar",
        rows: tables,
    },
    SystemTable {
        oid: 12_503,
        name: "views",
        columns: "table_catalog name, table_schema name, table_name name, view_definition varchar,
            check_option varchar = NONE, is_updatable varchar = NO, is_insertable_into varchar = NO,
            is_trigger_updatable varchar = NO, is_trigger_deletable varchar = NO,
            is_trigger_insertable_into varchar = NO",
        rows: views,
    },
    SystemTable {
        oid: 12_504,
        name: "columns",
        columns: "table_catalog name, table_schema name, table_name name, column_name name,
            ordinal_position int4, column_default varchar, is_nullable varchar, data_type varchar,
            character_maximum_length int4, character_octet_length int4, numeric_precision int4,
            numeric_precision_radix int4, numeric_scale int4, datetime_precision int4,
            interval_type varchar, interval_precision int4, character_set_catalog name,
            character_set_schema name, character_set_name name, collation_catalog name,
            collation_schema name, collation_name name, domain_catalog name, domain_schema name,
            domain_name name, udt_catalog name, udt_schema name, udt_name name, scope_catalog name,
            scope_schema name, scope_name name, maximum_cardinality int4, dtd_identifier name,
            is_self_referencing varchar = NO, is_identity varchar = NO, identity_generation varchar,
            identity_start varchar, identity_increment varchar, identity_maximum varchar,
            identity_minimum varchar, identity_cycle varchar = NO, is_generated varchar = NEVER,
            generation_expression varchar, is_updatable varchar",
        rows: columns,
    },
    SystemTable {
        oid: 12_520,
        name: "character_sets",
        columns: "character_set_catalog name, character_set_schema name,
            character_set_name name = UTF8, character_repertoire name = UCS, form_of_use name = UTF8,
            default_collate_catalog name, default_collate_schema name, default_collate_name name",
        rows: |sources| Ok(vec![row! { default_collate_catalog: sources.context.identity.database }]),
    },
    SystemTable {
        oid: 12_521,
        name: "view_table_usage",
        columns: "view_catalog name, view_schema name, view_name name, table_catalog name,
            table_schema name, table_name name",
        rows: used_tables,
    },
];

pub(super) fn yes_or_no(value: bool) -> &'static str {
    if value { "YES" } else { "NO" }
}

fn is_writable(relation: &Relation) -> bool {
    relation.table().is_some() && relation.query().is_none()
}

/// The standard shows a role only what it has some privilege on.
pub(super) fn known_relations<'a>(
    sources: &'a Sources,
) -> impl Iterator<Item = (&'a Schema, &'a Relation)> {
    sources
        .resolver
        .accessible_relations()
        .filter(|(_, own)| sources.resolver.rights().may_know(own))
}

/// The standard knows no materialized views, and lists sequences apart.
pub(super) fn tables_and_views<'a>(
    sources: &'a Sources,
) -> impl Iterator<Item = (&'a Schema, &'a Relation)> {
    known_relations(sources).filter(|(_, own)| matches!(kind(own), 'r' | 'v'))
}

fn identity(sources: &Sources, column: &Column) -> Option<Row> {
    let counter = column.counter?;
    let sequence = sources.resolver.catalog.relation(counter.sequence)?.sequence()?;
    Some(row! {
        is_identity: "YES",
        identity_generation: match counter.kind {
            CounterKind::Serial => return None,
            CounterKind::IdentityByDefault => "BY DEFAULT",
            CounterKind::IdentityAlways => "ALWAYS",
        },
        identity_start: sequence.start,
        identity_increment: sequence.increment,
        identity_maximum: sequence.max,
        identity_minimum: sequence.min,
        identity_cycle: yes_or_no(sequence.cycles),
    })
}

pub(super) fn qualified_name(sources: &Sources, schema: &Schema, relation: &Relation) -> Row {
    row! {
        table_catalog: sources.context.identity.database,
        table_schema: schema.name,
        table_name: relation.name,
    }
}

fn schemata(sources @ Sources { context, resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |schema: &Schema| {
        row! {
            catalog_name: context.identity.database,
            schema_name: schema.name,
            schema_owner: sources.role_name(schema.access.owner),
        }
    };
    let is_known = |own: &&Schema| {
        resolver.rights().holds(own.access.owner) || !resolver.on_schema(own).is_empty()
    };
    Ok(resolver.accessible_schemas().filter(is_known).map(describe).collect())
}

fn tables(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        let table_type = match relation.view() {
            _ if schema.is_temporary() => "LOCAL TEMPORARY",
            Some(_) => "VIEW",
            None => "BASE TABLE",
        };
        let mut row = qualified_name(sources, schema, relation);
        row.extend(row! {
            table_type: table_type,
            is_insertable_into: yes_or_no(is_writable(relation)),
        });
        row
    };
    Ok(tables_and_views(sources).map(describe).collect())
}

fn views(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        let mut row = row! { view_definition: relation.view()?.sql };
        row.extend(qualified_name(sources, schema, relation));
        Some(row)
    };
    Ok(known_relations(sources).filter_map(describe).collect())
}

fn used_tables(sources: &Sources) -> Result<Vec<Row>> {
    let (catalog, mut rows) = (&sources.resolver.catalog, Vec::new());
    for (schema, table) in tables_and_views(sources) {
        for view in catalog
            .needing(table.oid)
            .filter(|own| own.view().is_some() && sources.resolver.rights().may_know(own))
        {
            let mut row = qualified_name(sources, schema, table);
            row.extend(row! {
                view_catalog: sources.context.identity.database,
                view_schema: catalog.schema(view.schema).map(|own| &own.name),
                view_name: view.name,
            });
            rows.push(row);
        }
    }
    Ok(rows)
}

fn columns(sources: &Sources) -> Result<Vec<Row>> {
    let of_each = tables_and_views(sources).flat_map(|(schema, relation)| {
        numbered_columns(relation).map(|(number, column)| {
            let mut row = row! {
                column_name: column.name,
                ordinal_position: number,
                column_default: sources.resolver.default_of(column),
                is_nullable: yes_or_no(column.nullable),
                data_type: if column.ty.is_array { "ARRAY" } else { column.ty.base.sql_name() },
                udt_catalog: sources.context.identity.database,
                udt_schema: CATALOG_SCHEMA,
                udt_name: type_name(column.ty),
                dtd_identifier: number,
                is_updatable: yes_or_no(is_writable(relation)),
            };
            row.extend(qualified_name(sources, schema, relation));
            row.extend(limits(column.ty));
            row.extend(identity(sources, column).unwrap_or_default());
            row
        })
    });
    Ok(of_each.collect())
}

/// The lengths and precisions that apply to a type.
pub(super) fn limits(ty: Type) -> Row {
    let binary = |bits: u32, scale: Option<u32>| {
        row! { numeric_precision: bits, numeric_precision_radix: 2, numeric_scale: scale }
    };
    match (ty.base, ty.modifier) {
        _ if ty.is_array => Row::new(),
        (_, Modifier::Length(length)) => row! {
            character_maximum_length: length,
            character_octet_length: length as usize * char::MAX.len_utf8(),
        },
        (_, Modifier::Decimal(precision, scale)) => {
            row! { numeric_precision: precision, numeric_precision_radix: 10, numeric_scale: scale }
        }
        (_, Modifier::Fraction(digits)) => row! { datetime_precision: digits },
        (Base::Text | Base::Varchar | Base::Bpchar, _) => {
            row! { character_octet_length: MAX_VALUE_BYTES }
        }
        (Base::Int2, _) => binary(16, Some(0)),
        (Base::Int4, _) => binary(32, Some(0)),
        (Base::Int8, _) => binary(64, Some(0)),
        (Base::Float4, _) => binary(f32::MANTISSA_DIGITS, None),
        (Base::Float8, _) => binary(f64::MANTISSA_DIGITS, None),
        (Base::Numeric, _) => row! { numeric_precision_radix: 10 },
        (Base::Date, _) => row! { datetime_precision: 0 },
        (Base::Time | Base::Timestamp | Base::TimestampTz | Base::Interval, _) => {
            row! { datetime_precision: 6 }
        }
        _ => Row::new(),
    }
}
