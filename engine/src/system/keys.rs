//! The keys of tables, in both catalogs.

use firesteel_catalog::{Constraint as Key, Relation, Rule, Schema};
use itertools::Itertools;

use super::information_schema::qualified_name;
use super::table::{Row, Sources, SystemTable, row};

pub const CATALOG_TABLES: &[SystemTable] = &[SystemTable {
    oid: 2606,
    name: "pg_constraint",
    columns: r#"oid oid, conname name, connamespace oid, contype "char", condeferrable bool = f,
        condeferred bool = f, convalidated bool = t, conrelid oid, contypid oid = 0,
        conindid oid = 0, conparentid oid = 0, confrelid oid = 0, confupdtype "char",
        confdeltype "char", confmatchtype "char", conislocal bool = t, coninhcount int2 = 0,
        connoinherit bool = t, conkey int2[], confkey int2[], conpfeqop oid[], conppeqop oid[],
        conffeqop oid[], confdelsetcols int2[], conexclop oid[], conbin text"#,
    rows: constraints,
}];

pub const STANDARD_TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_505,
        name: "table_constraints",
        columns: "constraint_catalog name, constraint_schema name, constraint_name name,
            table_catalog name, table_schema name, table_name name, constraint_type varchar,
            is_deferrable varchar = NO, initially_deferred varchar = NO, enforced varchar = YES,
            nulls_distinct varchar",
        rows: table_constraints,
    },
    SystemTable {
        oid: 12_506,
        name: "key_column_usage",
        columns: "constraint_catalog name, constraint_schema name, constraint_name name,
            table_catalog name, table_schema name, table_name name, column_name name,
            ordinal_position int4, position_in_unique_constraint int4",
        rows: key_columns,
    },
];

fn keys<'a>(sources: &'a Sources) -> impl Iterator<Item = (&'a Schema, &'a Relation, &'a Key)> {
    sources.resolver.accessible_relations().flat_map(|(schema, table)| {
        table
            .table()
            .into_iter()
            .flat_map(|own| &own.definition.constraints)
            .map(move |key| (schema, table, key))
    })
}

fn constraints(sources: &Sources) -> Vec<Row> {
    let row = |(schema, table, key): (&Schema, &Relation, &Key)| {
        row! {
            oid: key.oid, conname: key.name, connamespace: schema.oid, conrelid: table.oid,
            contype: if matches!(key.rule, Rule::Primary(_)) { 'p' } else { 'u' },
            conkey: format!("{{{}}}", table.positions(key.rule.columns()).unwrap_or_default().iter().map(|position| position + 1).join(",")),
        }
    };
    keys(sources).map(row).collect()
}

fn names(sources: &Sources, (schema, table, key): (&Schema, &Relation, &Key), rest: Row) -> Row {
    let mut row = qualified_name(sources, schema, table);
    row.extend(row! {
        constraint_catalog: sources.context.identity.database,
        constraint_schema: schema.name,
        constraint_name: key.name,
    });
    row.extend(rest);
    row
}

fn table_constraints(sources: &Sources) -> Vec<Row> {
    let kind = |key: &Key| match matches!(key.rule, Rule::Primary(_)) {
        true => row! { constraint_type: "PRIMARY KEY" },
        false => row! { constraint_type: "UNIQUE", nulls_distinct: "YES" },
    };
    keys(sources).map(|found| names(sources, found, kind(found.2))).collect()
}

fn key_columns(sources: &Sources) -> Vec<Row> {
    let mut rows = Vec::new();
    for found @ (_, table, key) in keys(sources) {
        for (&column, position) in
            table.positions(key.rule.columns()).unwrap_or_default().iter().zip(1usize..)
        {
            let own = row! { column_name: table.columns[column].name, ordinal_position: position };
            rows.push(names(sources, found, own));
        }
    }
    rows
}
