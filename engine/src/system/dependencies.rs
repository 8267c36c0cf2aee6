//! The tables of `pg_catalog` that say what depends on what.

use firesteel_catalog::{CounterKind, Oid, Relation, Result, Rule};
use itertools::Itertools;

use super::relations::numbered_columns;
use super::table::{Row, Sources, SystemTable, row};
use crate::postgres::objects::{
    PG_CLASS, PG_CONSTRAINT, PG_NAMESPACE, PG_REWRITE, column_numbers, constraints, indexes,
};

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 2608,
        name: "pg_depend",
        columns: r#"classid oid, objid oid, objsubid int4 = 0, refclassid oid, refobjid oid,
            refobjsubid int4, deptype "char""#,
        rows: dependencies,
    },
    SystemTable {
        oid: PG_REWRITE,
        name: "pg_rewrite",
        columns: r#"oid oid, rulename name = _RETURN, ev_class oid, ev_type "char" = 1,
            ev_enabled "char" = O, is_instead bool = t, ev_qual text = <>, ev_action text"#,
        rows: rules,
    },
];

/// What dropping the needed object does: it is refused, or takes the other along, or the two are
/// one.
const NORMAL: char = 'n';
const AUTOMATIC: char = 'a';
const INTERNAL: char = 'i';

/// PostgreSQL defines a view by a rule. Here the rule has the view's OID.
fn rules(sources: &Sources) -> Result<Vec<Row>> {
    let rules = sources.resolver.accessible_relations().filter_map(|(_, view)| {
        let sql = view.query().map(|_| sources.resolver.view_sql(view))?;
        Some(row! { oid: view.oid, ev_class: view.oid, ev_action: sql })
    });
    Ok(rules.collect())
}

fn dependencies(sources: &Sources) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |(class, object): (Oid, Oid), on: (Oid, Oid, usize), kind: char| {
        rows.push(row! {
            classid: class,
            objid: object,
            refclassid: on.0,
            refobjid: on.1,
            refobjsubid: on.2,
            deptype: kind,
        });
    };
    let part = |relation: &Relation, number| (PG_CLASS, relation.oid, number);
    for (schema, relation) in sources.resolver.accessible_relations() {
        if schema.is_built_in() {
            continue;
        }
        add((PG_CLASS, relation.oid), (PG_NAMESPACE, schema.oid, 0), NORMAL);
        if let Some(view) = relation.query() {
            add((PG_REWRITE, relation.oid), part(relation, 0), INTERNAL);
            for read in view.references.values().map(|read| read.oid).unique() {
                add((PG_REWRITE, relation.oid), (PG_CLASS, read, 0), NORMAL);
            }
        }
        for (number, column) in numbered_columns(relation) {
            if let Some(counter) = column.counter {
                let kind = if counter.kind == CounterKind::Serial { AUTOMATIC } else { INTERNAL };
                add((PG_CLASS, counter.sequence), part(relation, number), kind);
            }
        }
        for constraint in constraints(relation) {
            for number in column_numbers(relation, constraint.rule.columns()) {
                add((PG_CONSTRAINT, constraint.oid), part(relation, number), AUTOMATIC);
            }
            if let Rule::Foreign(key) = &constraint.rule
                && let Some(parent) = sources.resolver.catalog.relation(key.table)
            {
                for number in column_numbers(parent, &key.referenced) {
                    add((PG_CONSTRAINT, constraint.oid), part(parent, number), NORMAL);
                }
            }
        }
        for index in indexes(relation) {
            if let Some(key) = index.constraint {
                add((PG_CLASS, index.oid), (PG_CONSTRAINT, key.oid, 0), INTERNAL);
                continue;
            }
            for number in index.shape()?.columns.iter().map(|key| key.number()).unique() {
                add((PG_CLASS, index.oid), part(relation, number), AUTOMATIC);
            }
        }
    }
    Ok(rows)
}
