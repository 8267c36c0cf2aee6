//! Functions that tell what a role may do.

use arrow::array::ArrayRef;
use firesteel_catalog::{
    Access, Base, Class, EVERYONE, Oid, Privileges, Result, Type, bail, error,
};

use super::catalog::{database, object};
use super::{Call, Kernel, Registry};
use crate::access::Rights;
use crate::postgres::names::Resolver;
use crate::postgres::value::build;

pub fn register(r: &mut Registry) {
    let functions: [(&str, Kernel); 6] = [
        ("has_table_privilege", |call| on_objects(call, Class::Table, false)),
        ("has_any_column_privilege", |call| on_objects(call, Class::Table, false)),
        ("has_sequence_privilege", |call| on_objects(call, Class::Sequence, false)),
        ("has_schema_privilege", |call| on_objects(call, Class::Schema, false)),
        ("has_database_privilege", |call| on_objects(call, Class::Database, false)),
        ("pg_has_role", on_roles),
    ];
    for role in [&[][..], &[Type::NAME], &[Type::OID]] {
        for object in [Type::TEXT, Type::OID] {
            for (name, kernel) in functions {
                r.fixed(name, &[role, &[object, Type::TEXT]].concat(), Type::BOOL, kernel);
            }
            for column in [Type::TEXT, Type::INT2] {
                let parameters = [role, &[object, column, Type::TEXT]].concat();
                r.fixed("has_column_privilege", &parameters, Type::BOOL, |call| {
                    on_objects(call, Class::Table, true)
                });
            }
        }
    }
}

/// `test` is given a row, the place of the object's argument, the rights of the role that is asked
/// about, and one privilege in lower case. `parts` arguments name the object.
fn any_of(
    call: &Call,
    parts: usize,
    test: impl Fn(usize, usize, &Rights, &str) -> Result<Option<bool>>,
) -> Result<ArrayRef> {
    let (own, first) = (call.context.rights(), call.arguments.len() - parts - 1);
    let lists = call.reader::<&str>(first + parts)?;
    build(call.rows, |row| {
        let role = if first == 0 { Some(own.role) } else { role(call, row)? };
        let Some((role, list)) = role.zip(lists.get(row)) else { return Ok(None) };
        let (rights, mut any) = (own.of(role), Some(false));
        for privilege in list.to_ascii_lowercase().split(',') {
            any = any
                .zip(test(row, first, &rights, privilege.trim())?)
                .map(|(one, other)| one || other);
        }
        Ok(any)
    })
}

fn role(call: &Call, row: usize) -> Result<Option<Oid>> {
    match !call.types[0].is_oid() && call.reader::<&str>(0)?.get(row) == Some("public") {
        true => Ok(Some(EVERYONE)),
        false => object(call, 0, row, Base::RegRole),
    }
}

fn unrecognized(privilege: &str) -> firesteel_catalog::Error {
    error!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{privilege}\"")
}

/// A column has the privileges of its table.
fn on_objects(call: &Call, class: Class, has_column: bool) -> Result<ArrayRef> {
    let resolver = Resolver::new(call.context);
    let access = |row, at| -> Result<Option<Access>> {
        Ok(match class {
            Class::Database => database(call, at, row)?
                .map(|own| resolver.rights().roles.rules(&own.name).access.clone()),
            Class::Schema => object(call, at, row, Base::RegNamespace)?
                .and_then(|oid| Some(resolver.catalog.schema(oid)?.access.clone())),
            Class::Table | Class::Sequence => {
                let oid = object(call, at, row, Base::RegClass)?;
                let found = oid.and_then(|oid| {
                    resolver.accessible_relation(oid).or(resolver.table_with_part(oid))
                });
                let Some(relation) = found else { return Ok(None) };
                let is_there = match call.types[at + 1] {
                    _ if !has_column => true,
                    Type::INT2 => call
                        .reader::<i16>(at + 1)?
                        .get(row)
                        .is_some_and(|own| (1..=relation.columns.len()).contains(&(own as usize))),
                    _ => match call.reader::<&str>(at + 1)?.get(row) {
                        Some(name) if relation.columns.iter().all(|own| own.name != name) => {
                            bail!(
                                UNDEFINED_COLUMN,
                                "column \"{name}\" of relation \"{}\" does not exist",
                                relation.name
                            )
                        }
                        name => name.is_some(),
                    },
                };
                is_there.then(|| relation.access.clone())
            }
        })
    };
    any_of(call, 1 + usize::from(has_column), |row, at, rights, privilege| {
        let bare = privilege.strip_suffix(" with grant option");
        let wanted = Privileges::named(bare.unwrap_or(privilege))
            .filter(|&own| class.privileges().contains(own));
        let wanted = wanted.ok_or_else(|| unrecognized(privilege))?;
        Ok(access(row, at)?.map(|access| match bare {
            Some(_) => {
                rights.grant_options(&access, class).iter().any(|own| own.1.contains(wanted))
            }
            None => rights.privileges(&access, class).contains(wanted),
        }))
    })
}

fn on_roles(call: &Call) -> Result<ArrayRef> {
    any_of(call, 1, |row, at, rights, privilege| {
        let bare = [" with admin option", " with grant option"]
            .iter()
            .find_map(|end| privilege.strip_suffix(end));
        let test = match bare.unwrap_or(privilege) {
            "member" | "usage" | "set" if bare.is_some() => Rights::administers,
            "member" => Rights::is_member_of,
            "usage" => Rights::holds,
            "set" => Rights::may_assume,
            _ => return Err(unrecognized(privilege)),
        };
        Ok(object(call, at, row, Base::RegRole)?.map(|role| test(rights, role)))
    })
}
