//! The tables that list grants, and the form in which others show them.

use firesteel_catalog::{Access, Class, EVERYONE, Grant, Privileges, Relation, Result};

use super::information_schema::{qualified_name, tables_and_views, yes_or_no};
use super::table::{Row, Sources, SystemTable, row, texts};
use crate::access::DefaultGrants;

const ON_TABLES: &str = "grantor name, grantee name, table_catalog name, table_schema name,
    table_name name, privilege_type varchar, is_grantable varchar, with_hierarchy varchar";
const ON_COLUMNS: &str = "grantor name, grantee name, table_catalog name, table_schema name,
    table_name name, column_name name, privilege_type varchar, is_grantable varchar";

pub const CATALOG_TABLES: &[SystemTable] = &[SystemTable {
    oid: 826,
    name: "pg_default_acl",
    columns: r#"oid oid, defaclrole oid, defaclnamespace oid, defaclobjtype "char",
        defaclacl aclitem[]"#,
    rows: defaults,
}];

pub const STANDARD_TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_540,
        name: "table_privileges",
        columns: ON_TABLES,
        rows: |sources| Ok(on_tables(sources, true)),
    },
    SystemTable {
        oid: 12_541,
        name: "role_table_grants",
        columns: ON_TABLES,
        rows: |sources| Ok(on_tables(sources, false)),
    },
    SystemTable {
        oid: 12_542,
        name: "column_privileges",
        columns: ON_COLUMNS,
        rows: |sources| Ok(on_columns(sources, true)),
    },
    SystemTable {
        oid: 12_543,
        name: "role_column_grants",
        columns: ON_COLUMNS,
        rows: |sources| Ok(on_columns(sources, false)),
    },
];

/// The text of an `aclitem[]`.
pub fn acl(sources: &Sources, access: &Access) -> Option<String> {
    let name = |role| match sources.role_name(role) {
        _ if role == EVERYONE => String::new(),
        name if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => name,
        name => format!("\"{}\"", name.replace('"', "\"\"")),
    };
    let item = |grant: &Grant| {
        let marked = |(own, letter)| [Some(letter), grant.grantable.contains(own).then_some('*')];
        let letters: String = grant.privileges.letters().flat_map(marked).flatten().collect();
        format!("{}={letters}/{}", name(grant.grantee), name(grant.grantor))
    };
    Some(texts(access.grants.as_ref()?.iter().map(item)))
}

fn defaults(sources: &Sources) -> Result<Vec<Row>> {
    let rules = sources.resolver.rights().roles.rules(&sources.context.identity.database);
    let exists = |own: &&DefaultGrants| {
        own.schema.is_none_or(|oid| sources.resolver.catalog.schema(oid).is_some())
    };
    let describe = |DefaultGrants { schema, class, access }: &DefaultGrants| {
        row! {
            defaclrole: access.owner,
            defaclnamespace: schema.unwrap_or_default(),
            defaclobjtype: match class {
                Class::Table => 'r',
                Class::Sequence => 'S',
                _ => 'n',
            },
            defaclacl: acl(sources, access),
        }
    };
    Ok(rules.defaults.iter().filter(exists).map(describe).collect())
}

/// A row for each privilege that the current role gave or got, with its relation.
fn grants<'a>(sources: &'a Sources, with_public: bool) -> Vec<(&'a Relation, Privileges, Row)> {
    let (rights, mut rows) = (sources.resolver.rights(), Vec::new());
    let is_shown = |own: &&Grant| {
        rights.holds(own.grantor)
            || rights.holds(own.grantee) && (with_public || own.grantee != EVERYONE)
    };
    for (schema, relation) in tables_and_views(sources) {
        for grant in relation.access.grants(Class::Table).iter().filter(is_shown) {
            for (name, privilege) in grant.privileges.iter_names() {
                let mut row = qualified_name(sources, schema, relation);
                row.extend(row! {
                    grantor: sources.role_name(grant.grantor),
                    grantee: if grant.grantee == EVERYONE { "PUBLIC".to_owned() } else { sources.role_name(grant.grantee) },
                    privilege_type: name,
                    is_grantable: yes_or_no(grant.grantee == relation.access.owner || grant.grantable.contains(privilege)),
                });
                rows.push((relation, privilege, row));
            }
        }
    }
    rows
}

fn on_tables(sources: &Sources, with_public: bool) -> Vec<Row> {
    let rows = grants(sources, with_public).into_iter().map(|(_, privilege, mut row)| {
        row.extend(row! { with_hierarchy: yes_or_no(privilege == Privileges::SELECT) });
        row
    });
    rows.collect()
}

fn on_columns(sources: &Sources, with_public: bool) -> Vec<Row> {
    let of_whole = Privileges::DELETE | Privileges::TRUNCATE | Privileges::TRIGGER;
    let all = grants(sources, with_public).into_iter().filter(|own| !of_whole.contains(own.1));
    let rows = all.flat_map(|(relation, _, row)| {
        relation.columns.iter().map(move |column| {
            row.clone().into_iter().chain(row! { column_name: column.name }).collect()
        })
    });
    rows.collect()
}
