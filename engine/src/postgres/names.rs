//! Names: how they are written, how the search path resolves them, and how the `reg*` types
//! show an OID as one.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use firesteel_catalog::{
    Base, Class, Error, Oid, Privileges, Relation, Result, Schema, Snapshot, Type, bail, error,
};
use itertools::Itertools;

use super::context::Context;
use super::function::procedures;
use super::objects::{ShownIndex, indexes};
use crate::access::{Rights, denied};

pub const CATALOG_SCHEMA: &str = "pg_catalog";
pub const CATALOG_SCHEMA_OID: Oid = 11;

/// The number by which PostgreSQL's catalog knows UTF-8.
pub const UTF8_ENCODING: i32 = 6;

pub const DEFAULT_COLLATION: Oid = 100;
pub const C_COLLATION: Oid = 950;
pub const COLLATIONS: [(Oid, &str); 3] =
    [(DEFAULT_COLLATION, "default"), (C_COLLATION, "C"), (951, "POSIX")];

/// Words that can never be a name without quotes.
pub const RESERVED_WORDS: &str = "all analyse analyze and any array as asc asymmetric both case \
    cast check collate column constraint create current_catalog current_date current_role \
    current_time current_timestamp current_user default deferrable desc distinct do else end \
    except false fetch for foreign from grant group having in initially intersect into lateral \
    leading limit localtime localtimestamp not null offset on only or order placing primary \
    references returning select session_user some symmetric system_user table then to trailing \
    true union unique user using variadic when where window with";

/// Words that can name a function or a type, but not a column.
pub const FUNCTION_NAME_WORDS: &str = "authorization binary collation concurrently cross \
    current_schema freeze full ilike inner is isnull join left like natural notnull outer \
    overlaps right similar tablesample verbose";

/// Words that can name a column, but not a function or a type.
pub const COLUMN_NAME_WORDS: &str = "between bigint bit boolean char character coalesce dec \
    decimal exists extract float greatest grouping inout int integer interval least national \
    nchar none normalize nullif numeric out overlay position precision real row setof smallint \
    substring time timestamp treat trim values varchar";

pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let mut keywords = [RESERVED_WORDS, FUNCTION_NAME_WORDS, COLUMN_NAME_WORDS]
        .into_iter()
        .flat_map(|words| words.split(' '));
    match is_plain && !keywords.contains(&name) {
        true => name.into(),
        false => format!("\"{}\"", name.replace('"', "\"\"")).into(),
    }
}

/// Splits text such as `a."B"` into names, folding those without quotes to lower case.
pub fn split_identifiers(text: &str, separator: char) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut chars = text.trim().chars().peekable();
    while chars.peek().is_some() {
        let mut name = String::new();
        if chars.next_if_eq(&'"').is_some() {
            while chars.next_if_eq(&'"').is_none() || chars.peek() == Some(&'"') {
                name.push(chars.next()?);
            }
        } else {
            while let Some(c) = chars.next_if(|&c| c != separator && !c.is_whitespace()) {
                name.push(c.to_ascii_lowercase());
            }
            if name.is_empty() {
                return None;
            }
        }
        names.push(name);
        while chars.next_if(|c| c.is_whitespace()).is_some() {}
        if let Some(next) = chars.next() {
            while chars.next_if(|c| c.is_whitespace()).is_some() {}
            chars.peek().filter(|_| next == separator)?;
        }
    }
    Some(names)
}

/// Resolves names for one connection against one snapshot.
pub struct Resolver<'a> {
    pub catalog: Arc<Snapshot>,
    context: &'a Context,
    rights: OnceLock<Rights>,
}

impl<'a> Resolver<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { catalog: context.catalog(), context, rights: OnceLock::new() }
    }

    /// Those of the current role.
    pub(crate) fn rights(&self) -> &Rights {
        self.rights.get_or_init(|| self.context.rights())
    }

    /// A connection may use its temporary schema as any role.
    pub(crate) fn on_schema(&self, schema: &Schema) -> Privileges {
        match schema.is_temporary() && !self.is_private_to_another(schema.oid) {
            true => Class::Schema.privileges(),
            false => self.rights().privileges(&schema.access, Class::Schema),
        }
    }

    pub(crate) fn require_on_schema(&self, schema: &Schema, needed: Privileges) -> Result<()> {
        self.on_schema(schema).contains(needed).ok_or_else(|| denied("schema", &schema.name))
    }

    pub fn temporary_schema_name(&self) -> String {
        format!("pg_temp_{}", self.context.identity.process_id)
    }

    pub fn schema(&self, name: &str) -> Option<&Schema> {
        match name {
            "pg_temp" => self.catalog.schema_named(&self.temporary_schema_name()),
            "$user" => self.catalog.schema_named(&self.rights().roles.name(self.rights().role)),
            _ => self.catalog.schema_named(name),
        }
    }

    pub fn require_schema(&self, name: &str) -> Result<&Schema> {
        self.schema(name)
            .ok_or_else(|| error!(UNDEFINED_SCHEMA, "schema \"{name}\" does not exist"))
    }

    /// The schemas on the search path that exist and may be used, with or without those searched
    /// unasked.
    pub fn search_path(&self, with_implicit: bool) -> Vec<&Schema> {
        let settings = self.context.settings();
        let listed = || settings.search_path.iter().map(String::as_str);
        let implicit = ["pg_temp", CATALOG_SCHEMA]
            .into_iter()
            .filter(|name| with_implicit && !listed().contains(name));
        implicit
            .chain(listed())
            .filter_map(|name| self.schema(name))
            .filter(|schema| self.on_schema(schema).contains(Privileges::USAGE))
            .unique_by(|schema| schema.oid)
            .collect()
    }

    /// Splits a qualified name into its schema and its last part.
    pub fn split<'n>(&self, parts: &'n [String]) -> Result<(Option<&'n str>, &'n str)> {
        match parts {
            [name] => Ok((None, name)),
            [schema, name] => Ok((Some(schema), name)),
            [database, schema, name] if *database == self.context.identity.database => {
                Ok((Some(schema), name))
            }
            [_, _, _] => Err(Error::unsupported(format_args!(
                "the cross-database reference {}",
                parts.join(".")
            ))),
            _ => bail!(
                SYNTAX_ERROR,
                "improper qualified name (too many dotted names): {}",
                parts.join(".")
            ),
        }
    }

    /// The schemas in which to look for a name, and its last part.
    pub(crate) fn places<'n>(&self, parts: &'n [String]) -> Result<(Vec<&Schema>, &'n str)> {
        let (schema, name) = self.split(parts)?;
        let Some(schema) = schema else { return Ok((self.search_path(true), name)) };
        let usable = |own| self.require_on_schema(own, Privileges::USAGE).map(|()| own);
        Ok((self.schema(schema).into_iter().map(usable).try_collect()?, name))
    }

    /// The OID of a relation or an index, which share their names.
    fn class(&self, parts: &[String]) -> Result<Oid> {
        let (schemas, name) = self.places(parts)?;
        let mut before_relation = schemas
            .into_iter()
            .take_while(|schema| self.catalog.relation_named(schema.oid, name).is_none())
            .filter(|schema| !self.is_private_to_another(schema.oid));
        let table =
            before_relation.find_map(|schema| self.catalog.table_with_index(schema.oid, name));
        match table.and_then(|own| indexes(own).find(|index| index.name == name)) {
            Some(index) => Ok(index.oid),
            None => Ok(self.require_relation(parts)?.oid),
        }
    }

    pub(crate) fn index(&self, oid: Oid) -> Option<ShownIndex<'_>> {
        indexes(self.table_with_part(oid)?).find(|index| index.oid == oid)
    }

    /// The table that has the index or constraint with this OID.
    pub(crate) fn table_with_part(&self, oid: Oid) -> Option<&Arc<Relation>> {
        self.accessible_relation(self.catalog.table_with_part(oid)?.oid)
    }

    /// A view's text may hold secrets, such as paths, so it is shown only to those who may use the
    /// view.
    pub(crate) fn view_sql<'r>(&self, view: &'r Relation) -> Option<&'r str> {
        view.query().filter(|_| self.rights().may_know(view)).map(|own| own.sql.as_str())
    }

    pub(crate) fn is_index_visible(&self, index: &ShownIndex) -> bool {
        self.class(&[index.name.to_owned()]).is_ok_and(|oid| oid == index.oid)
    }

    pub fn relation(&self, parts: &[String]) -> Result<Option<&Arc<Relation>>> {
        let (schemas, name) = self.places(parts)?;
        let found = schemas.iter().find_map(|schema| self.catalog.relation_named(schema.oid, name));
        if found.is_some_and(|relation| self.is_private_to_another(relation.schema)) {
            return Err(Error::unsupported("access to the temporary tables of another connection"));
        }
        Ok(found)
    }

    pub fn require_relation(&self, parts: &[String]) -> Result<&Arc<Relation>> {
        self.relation(parts)?.ok_or_else(|| {
            error!(UNDEFINED_TABLE, "relation \"{}\" does not exist", parts.join("."))
        })
    }

    pub fn is_private_to_another(&self, schema: Oid) -> bool {
        let schema = self.catalog.schema(schema);
        schema.is_some_and(|schema| {
            schema.is_temporary() && schema.name != self.temporary_schema_name()
        })
    }

    /// All schemas but the temporary ones of other connections.
    pub fn accessible_schemas(&self) -> impl Iterator<Item = &Schema> {
        self.catalog.schemas().filter(|schema| !self.is_private_to_another(schema.oid))
    }

    pub fn accessible_relations(&self) -> impl Iterator<Item = (&Schema, &Relation)> {
        self.accessible_schemas().flat_map(move |schema| {
            let relations = schema.relation_oids().filter_map(|oid| self.catalog.relation(oid));
            relations.map(move |relation| (schema, relation.as_ref()))
        })
    }

    pub fn accessible_relation(&self, oid: Oid) -> Option<&Arc<Relation>> {
        self.catalog.relation(oid).filter(|found| !self.is_private_to_another(found.schema))
    }

    /// Whether the bare name of `relation` finds it.
    pub fn is_visible(&self, relation: &Relation) -> bool {
        let found = self.relation(std::slice::from_ref(&relation.name));
        found.ok().flatten().is_some_and(|found| found.oid == relation.oid)
    }

    /// The shortest name that finds `relation`, ready to put in SQL.
    pub fn relation_name(&self, relation: &Relation) -> String {
        self.shown_name(relation.schema, &relation.name, self.is_visible(relation))
    }

    pub(super) fn shown_name(&self, schema: Oid, name: &str, is_bare: bool) -> String {
        let name = quote_identifier(name);
        match self.catalog.schema(schema).filter(|_| !is_bare) {
            Some(schema) => format!("{}.{name}", quote_identifier(&schema.name)),
            None => name.into_owned(),
        }
    }
}

/// The text of a value of one of the `reg*` types.
pub fn name_of(base: Base, oid: Oid, context: &Context) -> String {
    let resolver = Resolver::new(context);
    let name = match base {
        _ if oid == 0 => Some("-".to_owned()),
        Base::RegClass => resolver
            .accessible_relation(oid)
            .map(|found| resolver.relation_name(found))
            .or_else(|| {
                let index = resolver.index(oid)?;
                Some(resolver.shown_name(
                    index.table.schema,
                    index.name,
                    resolver.is_index_visible(&index),
                ))
            }),
        Base::RegNamespace => {
            resolver.catalog.schema(oid).map(|found| quote_identifier(&found.name).into())
        }
        Base::RegRole => {
            context.roles().all.get(&oid).map(|role| quote_identifier(&role.name).into())
        }
        Base::RegType => Type::from_oid(oid).map(Type::sql_name),
        _ => procedures().iter().find(|found| found.oid == oid).map(|found| found.name.clone()),
    };
    name.unwrap_or_else(|| oid.to_string())
}

/// Reads a value of one of the `reg*` types.
pub fn oid_of(base: Base, text: &str, context: &Context) -> Result<Oid> {
    if let Ok(oid) = if text == "-" { Ok(0) } else { text.parse() } {
        return Ok(oid);
    }
    if base == Base::RegType {
        return Ok(crate::parse::parse_type(text)?.oid());
    }
    let parts = split_identifiers(text, '.').filter(|parts| !parts.is_empty());
    let parts = parts.ok_or_else(|| error!(INVALID_NAME, "invalid name syntax"))?;
    let resolver = Resolver::new(context);
    let (_, name) = resolver.split(&parts)?;
    match base {
        Base::RegClass => resolver.class(&parts),
        Base::RegNamespace => Ok(resolver.require_schema(name)?.oid),
        Base::RegRole => context.roles().oid_of(name),
        _ => match procedures().iter().find(|found| found.name == name) {
            Some(found) => Ok(found.oid),
            None => bail!(UNDEFINED_FUNCTION, "function \"{name}\" does not exist"),
        },
    }
}
