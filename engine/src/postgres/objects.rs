//! Indexes, constraints, defaults and comments, as PostgreSQL's catalogs and functions show them.

use std::borrow::Cow;

use firesteel_catalog::{
    Column, ColumnId, Constraint, CounterKind, Oid, OnDelete, Relation, Result, Rule, Schema,
};
use itertools::Itertools;

use super::names::{Resolver, quote_identifier};
use crate::parse::parse_index;

/// The OIDs of system tables, by which others say what kind an object is.
pub const PG_AUTHID: Oid = 1260;
pub const PG_CLASS: Oid = 1259;
pub const PG_CONSTRAINT: Oid = 2606;
pub const PG_DATABASE: Oid = 1262;
pub const PG_NAMESPACE: Oid = 2615;
pub const PG_REWRITE: Oid = 2618;

/// An index that was created, or that a primary or unique key shows.
pub struct ShownIndex<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub table: &'a Relation,
    pub is_unique: bool,
    /// Its keys, if it is unique.
    pub unique_key: &'a [ColumnId],
    pub constraint: Option<&'a Constraint>,
    pub comment: Option<&'a str>,
    /// What follows the table's name in its definition.
    sql: Cow<'a, str>,
}

pub struct IndexShape {
    pub method: String,
    /// The keys, and then the columns of INCLUDE.
    pub columns: Vec<IndexColumn>,
    pub keys: usize,
    pub predicate: Option<String>,
}

pub struct IndexColumn {
    pub name: String,
    /// A column's name or an expression, without its ordering.
    pub sql: String,
    /// Absent for an expression.
    pub position: Option<usize>,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

pub struct Description<'a> {
    pub class: Oid,
    pub object: Oid,
    /// A column's number, or zero.
    pub part: usize,
    pub text: &'a str,
}

/// The numbers by which SQL knows these columns.
pub fn column_numbers(table: &Relation, ids: &[ColumnId]) -> Vec<usize> {
    ids.iter().filter_map(|&id| Some(table.position(id).ok()? + 1)).collect()
}

fn column_list(table: &Relation, ids: &[ColumnId]) -> String {
    let name = |number: usize| quote_identifier(&table.columns[number - 1].name);
    column_numbers(table, ids).into_iter().map(name).join(", ")
}

pub fn constraints(table: &Relation) -> &[Constraint] {
    table.table().map_or(&[], |own| &own.definition.constraints)
}

pub fn indexes(table: &Relation) -> impl Iterator<Item = ShownIndex<'_>> {
    let keys = constraints(table).iter();
    let keys = keys.filter(|own| matches!(own.rule, Rule::Primary(_) | Rule::Unique(_)));
    let of_keys = keys.map(move |key| ShownIndex {
        oid: key.oid + 1,
        name: &key.name,
        table,
        is_unique: true,
        unique_key: key.rule.columns(),
        constraint: Some(key),
        comment: None,
        sql: format!("USING btree ({})", column_list(table, key.rule.columns())).into(),
    });
    let created = table.table().into_iter().flat_map(|own| &own.definition.indexes);
    of_keys.chain(created.map(move |index| ShownIndex {
        oid: index.oid,
        name: &index.name,
        table,
        is_unique: index.is_unique,
        unique_key: if index.is_unique { &index.columns } else { &[] },
        constraint: None,
        comment: index.comment.as_deref(),
        sql: index.sql.as_str().into(),
    }))
}

impl ShownIndex<'_> {
    pub fn is_primary(&self) -> bool {
        self.constraint.is_some_and(|key| matches!(key.rule, Rule::Primary(_)))
    }

    pub fn shape(&self) -> Result<IndexShape> {
        let column = |name: String, expression: Option<String>, options: &str| {
            let position = self.table.columns.iter().position(|own| own.name == name);
            let is_descending = options.contains(" DESC");
            IndexColumn {
                position: position.filter(|_| expression.is_none()),
                sql: expression.unwrap_or_else(|| quote_identifier(&name).into()),
                name,
                is_descending,
                // The place of NULLs is written only where it is not the direction's own.
                has_nulls_first: is_descending != options.contains(" NULLS "),
            }
        };
        let body = parse_index(&self.sql)?;
        let count = body.keys.len();
        let keys = body.keys.into_iter().map(|key| column(key.label, key.expression, &key.options));
        let columns =
            keys.chain(body.included.into_iter().map(|name| column(name, None, ""))).collect();
        Ok(IndexShape { method: body.method, columns, keys: count, predicate: body.predicate })
    }
}

impl IndexColumn {
    /// The number of the table's column, or zero for an expression.
    pub fn number(&self) -> usize {
        self.position.map_or(0, |at| at + 1)
    }
}

pub fn delete_rule(action: OnDelete) -> &'static str {
    match action {
        OnDelete::NoAction => "NO ACTION",
        OnDelete::Restrict => "RESTRICT",
        OnDelete::Cascade => "CASCADE",
        OnDelete::SetNull => "SET NULL",
    }
}

impl Resolver<'_> {
    pub fn indexes(&self) -> impl Iterator<Item = (&Schema, ShownIndex<'_>)> {
        let relations = self.accessible_relations();
        relations.flat_map(|(schema, table)| indexes(table).map(move |index| (schema, index)))
    }

    pub fn constraints(&self) -> impl Iterator<Item = (&Schema, &Relation, &Constraint)> {
        self.accessible_relations().flat_map(|(schema, table)| {
            constraints(table).iter().map(move |constraint| (schema, table, constraint))
        })
    }

    /// The index of the key that a foreign key refers to.
    pub fn referenced_index(&self, constraint: &Constraint) -> Option<ShownIndex<'_>> {
        let Rule::Foreign(key) = &constraint.rule else { return None };
        let table = self.catalog.relation(key.table)?;
        indexes(table)
            .find(|index| index.unique_key.iter().sorted().eq(key.referenced.iter().sorted()))
    }

    /// The pretty form leaves out a schema that is on the search path.
    pub fn index_definition(&self, index: &ShownIndex, is_pretty: bool) -> String {
        format!(
            "CREATE {}INDEX {} ON {} {}",
            if index.is_unique { "UNIQUE " } else { "" },
            quote_identifier(index.name),
            self.shown_name(
                index.table.schema,
                &index.table.name,
                is_pretty && self.is_visible(index.table)
            ),
            index.sql
        )
    }

    pub fn constraint_definition(
        &self,
        table: &Relation,
        constraint: &Constraint,
        is_pretty: bool,
    ) -> Option<String> {
        let columns = column_list(table, constraint.rule.columns());
        let rule = match &constraint.rule {
            Rule::Primary(_) => format!("PRIMARY KEY ({columns})"),
            Rule::Unique(_) => format!("UNIQUE ({columns})"),
            Rule::Check { sql, .. } if is_pretty => format!("CHECK ({sql})"),
            Rule::Check { sql, .. } => format!("CHECK (({sql}))"),
            Rule::Foreign(key) => {
                let parent = self.catalog.relation(key.table)?;
                let action = match key.on_delete {
                    OnDelete::NoAction => String::new(),
                    other => format!(" ON DELETE {}", delete_rule(other)),
                };
                format!(
                    "FOREIGN KEY ({columns}) REFERENCES {}({}){action}",
                    self.relation_name(parent),
                    column_list(parent, &key.referenced)
                )
            }
        };
        Some(if constraint.is_enforced { rule } else { rule + " NOT ENFORCED" })
    }

    /// An identity column has none.
    pub fn default_of(&self, column: &Column) -> Option<String> {
        column.default.clone().or_else(|| {
            let counter = column.counter.filter(|own| own.kind == CounterKind::Serial)?;
            let name = self.relation_name(self.catalog.relation(counter.sequence)?);
            Some(format!("nextval('{}'::regclass)", name.replace('\'', "''")))
        })
    }

    /// `part` is a column's number, or zero.
    pub fn description(&self, object: Oid, part: usize) -> Option<Description<'_>> {
        let (class, text) =
            match (self.catalog.schema(object), self.accessible_relation(object), part) {
                (Some(schema), _, 0) => (PG_NAMESPACE, schema.comment.as_deref()),
                (_, Some(relation), 0) => (PG_CLASS, relation.comment.as_deref()),
                (_, Some(relation), _) => {
                    (PG_CLASS, relation.columns.get(part - 1)?.comment.as_deref())
                }
                (_, _, 0) => (PG_CLASS, self.index(object)?.comment),
                _ => return None,
            };
        Some(Description { class, object, part, text: text? })
    }

    pub fn descriptions(&self) -> Vec<Description<'_>> {
        let wholes =
            self.accessible_schemas().map(|own| own.oid).chain(self.indexes().map(|own| own.1.oid));
        let parts = self
            .accessible_relations()
            .flat_map(|(_, own)| (0..=own.columns.len()).map(|part| (own.oid, part)));
        let all = wholes.map(|oid| (oid, 0)).chain(parts);
        all.filter_map(|(oid, part)| self.description(oid, part)).collect()
    }
}
