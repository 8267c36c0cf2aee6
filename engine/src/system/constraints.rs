//! The constraints of tables, in both catalogs.

use firesteel_catalog::{Constraint, OnDelete, Relation, Result, Rule, Schema};

use super::information_schema::{known_relations, qualified_name, yes_or_no};
use super::relations::numbered_columns;
use super::table::{Row, Sources, SystemTable, array, row};
use crate::postgres::objects::{PG_CONSTRAINT, column_numbers, delete_rule};

pub const CATALOG_TABLES: &[SystemTable] = &[SystemTable {
    oid: PG_CONSTRAINT,
    name: "pg_constraint",
    columns: r#"oid oid, conname name, connamespace oid, contype "char", condeferrable bool = f,
        condeferred bool = f, convalidated bool, conrelid oid, contypid oid = 0,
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
    SystemTable {
        oid: 12_507,
        name: "referential_constraints",
        columns: "constraint_catalog name, constraint_schema name, constraint_name name,
            unique_constraint_catalog name, unique_constraint_schema name,
            unique_constraint_name name, match_option varchar = NONE, update_rule varchar,
            delete_rule varchar",
        rows: foreign_keys,
    },
    SystemTable {
        oid: 12_508,
        name: "check_constraints",
        columns: "constraint_catalog name, constraint_schema name, constraint_name name,
            check_clause varchar",
        rows: checks,
    },
    SystemTable {
        oid: 12_509,
        name: "constraint_column_usage",
        columns: "table_catalog name, table_schema name, table_name name, column_name name,
            constraint_catalog name, constraint_schema name, constraint_name name",
        rows: used_columns,
    },
];

fn constraints(Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, table, constraint): (&Schema, &Relation, &Constraint)| {
        let numbers = column_numbers(table, constraint.rule.columns());
        let mut row = row! {
            oid: constraint.oid,
            conname: constraint.name,
            connamespace: schema.oid,
            convalidated: constraint.is_enforced,
            conrelid: table.oid,
            conkey: (!numbers.is_empty()).then(|| array(numbers)),
            confupdtype: ' ',
            confdeltype: ' ',
            confmatchtype: ' ',
        };
        row.extend(match &constraint.rule {
            Rule::Primary(_) => row! { contype: 'p', conindid: constraint.oid + 1 },
            Rule::Unique(_) => row! { contype: 'u', conindid: constraint.oid + 1 },
            Rule::Check { sql, .. } => {
                row! { contype: 'c', connoinherit: false, conbin: format!("({sql})") }
            }
            Rule::Foreign(key) => row! {
                contype: 'f',
                conindid: resolver.referenced_index(constraint).map_or(0, |index| index.oid),
                confrelid: key.table,
                confupdtype: 'a',
                confdeltype: match key.on_delete {
                    OnDelete::NoAction => 'a',
                    OnDelete::Restrict => 'r',
                    OnDelete::Cascade => 'c',
                    OnDelete::SetNull => 'n',
                },
                confmatchtype: 's',
                confkey: array(column_numbers(resolver.catalog.relation(key.table)?, &key.referenced)),
            },
        });
        Some(row)
    };
    Ok(resolver.constraints().filter_map(describe).collect())
}

fn known_constraints<'a>(
    sources: &'a Sources,
) -> impl Iterator<Item = (&'a Schema, &'a Relation, &'a Constraint)> {
    sources.resolver.constraints().filter(|(_, table, _)| sources.resolver.rights().may_know(table))
}

/// A constraint's name, and `rest`.
fn named(sources: &Sources, schema: &Schema, name: &str, mut rest: Row) -> Row {
    rest.extend(row! {
        constraint_catalog: sources.context.identity.database,
        constraint_schema: schema.name,
        constraint_name: name,
    });
    rest
}

/// The standard counts NOT NULL as a check. Gives each with the name that PostgreSQL makes up for
/// it, and its column's.
fn not_nulls<'a>(
    sources: &'a Sources,
) -> impl Iterator<Item = (&'a Schema, &'a Relation, String, &'a str)> {
    let relations = known_relations(sources);
    let tables = relations.filter(|(_, own)| own.table().is_some() && own.query().is_none());
    tables.flat_map(|(schema, table)| {
        numbered_columns(table).filter(|(_, own)| !own.nullable).map(move |(number, column)| {
            let name = format!("{}_{}_{number}_not_null", schema.oid, table.oid);
            (schema, table, name, column.name.as_str())
        })
    })
}

fn table_constraints(sources: &Sources) -> Result<Vec<Row>> {
    let declared = known_constraints(sources).map(|(schema, table, constraint)| {
        let mut row = match constraint.rule {
            Rule::Primary(_) => row! { constraint_type: "PRIMARY KEY" },
            Rule::Unique(_) => row! { constraint_type: "UNIQUE", nulls_distinct: "YES" },
            Rule::Check { .. } => row! { constraint_type: "CHECK" },
            Rule::Foreign(_) => row! { constraint_type: "FOREIGN KEY" },
        };
        row.extend(row! { enforced: yes_or_no(constraint.is_enforced) });
        (schema, table, constraint.name.clone(), row)
    });
    let implied = not_nulls(sources)
        .map(|(schema, table, name, _)| (schema, table, name, row! { constraint_type: "CHECK" }));
    let rows = declared.chain(implied).map(|(schema, table, name, mut row)| {
        row.extend(qualified_name(sources, schema, table));
        named(sources, schema, &name, row)
    });
    Ok(rows.collect())
}

fn key_columns(sources: &Sources) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (schema, table, constraint) in known_constraints(sources) {
        let (index, referenced) = match &constraint.rule {
            Rule::Check { .. } => continue,
            Rule::Foreign(key) => {
                (sources.resolver.referenced_index(constraint), &key.referenced[..])
            }
            _ => (None, &[][..]),
        };
        for (place, at) in table.positions(constraint.rule.columns())?.into_iter().enumerate() {
            let place_in_key = index.as_ref().and_then(|index| {
                index.unique_key.iter().position(|id| Some(id) == referenced.get(place))
            });
            let mut row = qualified_name(sources, schema, table);
            row.extend(row! {
                column_name: table.columns[at].name,
                ordinal_position: place + 1,
                position_in_unique_constraint: place_in_key.map(|own| own + 1),
            });
            rows.push(named(sources, schema, &constraint.name, row));
        }
    }
    Ok(rows)
}

fn foreign_keys(sources: &Sources) -> Result<Vec<Row>> {
    let Sources { resolver, context, .. } = sources;
    let describe = |(schema, _, constraint): (&Schema, _, &Constraint)| {
        let Rule::Foreign(key) = &constraint.rule else { return None };
        let mut row = row! { update_rule: "NO ACTION", delete_rule: delete_rule(key.on_delete) };
        if let Some(index) =
            resolver.referenced_index(constraint).filter(|own| own.constraint.is_some())
        {
            row.extend(row! {
                unique_constraint_catalog: context.identity.database,
                unique_constraint_schema: resolver.catalog.schema(index.table.schema)?.name,
                unique_constraint_name: index.name,
            });
        }
        Some(named(sources, schema, &constraint.name, row))
    };
    Ok(known_constraints(sources).filter_map(describe).collect())
}

fn checks(sources: &Sources) -> Result<Vec<Row>> {
    let declared = known_constraints(sources).filter_map(|(schema, _, constraint)| {
        let Rule::Check { sql, .. } = &constraint.rule else { return None };
        Some(named(sources, schema, &constraint.name, row! { check_clause: format!("(({sql}))") }))
    });
    let implied = not_nulls(sources).map(|(schema, _, name, column)| {
        named(sources, schema, &name, row! { check_clause: format!("{column} IS NOT NULL") })
    });
    Ok(declared.chain(implied).collect())
}

/// For a foreign key, these are the columns that it refers to.
fn used_columns(sources: &Sources) -> Result<Vec<Row>> {
    let (catalog, mut rows) = (&sources.resolver.catalog, Vec::new());
    for (schema, table, constraint) in known_constraints(sources) {
        let (oid, ids) = match &constraint.rule {
            Rule::Foreign(key) => (key.table, &key.referenced[..]),
            rule => (table.oid, rule.columns()),
        };
        let Some(used) = catalog.relation(oid) else { continue };
        let Some(its_schema) = catalog.schema(used.schema) else { continue };
        for at in used.positions(ids)? {
            let mut row = qualified_name(sources, its_schema, used);
            row.extend(row! { column_name: used.columns[at].name });
            rows.push(named(sources, schema, &constraint.name, row));
        }
    }
    Ok(rows)
}
