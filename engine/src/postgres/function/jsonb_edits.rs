//! Functions and operators that give a changed copy of a `jsonb` value.

use arrow::array::ArrayRef;
use firesteel_catalog::{Result, Type, bail, error};
use itertools::Itertools;

use super::jsons::{member, require, resolve_index, write_object};
use super::{Call, Registry, scalar};
use crate::postgres::json::{Kind, canonical, elements, members, quote};
use crate::postgres::value::{Jsonb, List, build};

/// What to do at the end of a path.
#[derive(Clone, Copy)]
enum Change<'a> {
    Remove,
    Set { value: &'a str, creates: bool },
    Insert { value: &'a str, is_after: bool },
}

pub fn register(r: &mut Registry) {
    scalar!(r, "||", |a: Jsonb<&str>, b: Jsonb<&str>| -> Jsonb<String> {
        Jsonb(concatenate(a.0, b.0)?)
    });
    scalar!(r, "-", |document: Jsonb<&str>, key: &str| -> Jsonb<String> {
        Jsonb(without_keys(document.0, &[Some(key)])?)
    });
    scalar!(r, "-", |document: Jsonb<&str>, keys: List<&str>| -> Jsonb<String> {
        Jsonb(without_keys(document.0, &keys)?)
    });
    scalar!(r, "-", |document: Jsonb<&str>, index: i32| -> Jsonb<String> {
        require(document.0, Kind::Array, "delete by position from")?;
        Jsonb(edit(document.0, &[Some(&index.to_string())], Change::Remove)?)
    });
    scalar!(r, "#-", |document: Jsonb<&str>, path: List<&str>| -> Jsonb<String> {
        Jsonb(edit(document.0, &path, Change::Remove)?)
    });
    let parameters = [Type::JSONB, Type::TEXT.array(), Type::JSONB, Type::BOOL, Type::TEXT];
    for count in 3..=4 {
        r.fixed("jsonb_set", &parameters[..count], Type::JSONB, |call| {
            edit_rows(call, true, |value, creates, _| {
                Ok(value.map(|value| Some(Change::Set { value, creates })))
            })
        });
        r.fixed("jsonb_insert", &parameters[..count], Type::JSONB, |call| {
            edit_rows(call, false, |value, is_after, _| {
                Ok(value.map(|value| Some(Change::Insert { value, is_after })))
            })
        });
    }
    for count in 3..=5 {
        r.fixed("jsonb_set_lax", &parameters[..count], Type::JSONB, set_lax).takes_nulls();
    }
}

/// `choose` gets each row's value, flag and number. It gives nothing for a NULL result, and no
/// change to keep the document.
fn edit_rows<'a>(
    call: &Call<'a>,
    default_flag: bool,
    choose: impl Fn(Option<&'a str>, bool, usize) -> Result<Option<Option<Change<'a>>>>,
) -> Result<ArrayRef> {
    let (documents, paths) = (call.reader::<&str>(0)?, call.reader::<List<&str>>(1)?);
    let (values, flags) = (call.reader::<&str>(2)?, call.reader::<bool>(3).ok());
    build(call.rows, |row| {
        let flag = flags.as_ref().map_or(Some(default_flag), |flags| flags.get(row));
        let (Some(document), Some(path), Some(flag)) = (documents.get(row), paths.get(row), flag)
        else {
            return Ok(None);
        };
        let apply = |change: Option<Change>| {
            change.map_or(Ok(document.to_owned()), |change| edit(document, &path, change))
        };
        choose(values.get(row), flag, row)?.map(apply).transpose()
    })
}

fn set_lax(call: &Call) -> Result<ArrayRef> {
    let treatments = call.reader::<&str>(4).ok();
    edit_rows(call, true, |value, creates, row| {
        let treatment = treatments.as_ref().map_or(Some("use_json_null"), |given| given.get(row));
        Ok(Some(match (value, treatment) {
            (Some(value), Some(_)) => Some(Change::Set { value, creates }),
            (_, Some("use_json_null")) => Some(Change::Set { value: "null", creates }),
            (_, Some("delete_key")) => Some(Change::Remove),
            (_, Some("return_target")) => None,
            (_, Some("raise_exception")) => bail!(NULL_NOT_ALLOWED, "JSON value must not be null"),
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                "null_value_treatment must be delete_key, return_target, use_json_null or raise_exception"
            ),
        }))
    })
}

fn concatenate(first: &str, second: &str) -> Result<String> {
    if (Kind::of(first), Kind::of(second)) == (Kind::Object, Kind::Object) {
        return canonical(&write_object(members(first)?.into_iter().chain(members(second)?)));
    }
    let items = |document| {
        if Kind::of(document) == Kind::Array { elements(document) } else { Ok(vec![document]) }
    };
    Ok(format!("[{}]", [items(first)?, items(second)?].concat().join(", ")))
}

fn without_keys(document: &str, keys: &[Option<&str>]) -> Result<String> {
    match Kind::of(document) {
        Kind::Object => canonical(&write_object(
            members(document)?.into_iter().filter(|(key, _)| !keys.contains(&Some(key))),
        )),
        Kind::Array => {
            let removed = keys.iter().flatten().map(|key| quote(key)).collect_vec();
            Ok(format!(
                "[{}]",
                elements(document)?
                    .into_iter()
                    .filter(|element| removed.iter().all(|key| key != element))
                    .join(", ")
            ))
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
    }
}

fn edit(document: &str, path: &[Option<&str>], change: Change) -> Result<String> {
    let adds = matches!(change, Change::Set { creates: true, .. } | Change::Insert { .. });
    match Kind::of(document) {
        _ if !adds && matches!(document, "[]" | "{}") => Ok(document.to_owned()),
        Kind::Object | Kind::Array => canonical(&descend(document, path, change)?),
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot follow a path into a scalar"),
    }
}

fn descend(document: &str, path: &[Option<&str>], change: Change) -> Result<String> {
    let Some((step, rest)) = path.split_first() else { return Ok(document.to_owned()) };
    let step = step.ok_or_else(|| error!(NULL_NOT_ALLOWED, "a path element is null"))?;
    let kind = Kind::of(document);
    // The values that take the place of one that the step finds, or does not.
    let replacing = |old: Option<&str>| -> Result<Vec<String>> {
        let new = match (old, change) {
            (Some(old), _) if !rest.is_empty() => return Ok(vec![descend(old, rest, change)?]),
            (None, Change::Set { creates: false, .. }) | (_, Change::Remove) => Vec::new(),
            _ if !rest.is_empty() => Vec::new(),
            (_, Change::Set { value, .. }) | (None, Change::Insert { value, .. }) => vec![value],
            _ if kind == Kind::Object => {
                bail!(INVALID_PARAMETER_VALUE, "cannot replace existing key")
            }
            (Some(old), Change::Insert { value, is_after: true }) => vec![old, value],
            (Some(old), Change::Insert { value, .. }) => vec![value, old],
        };
        Ok(new.into_iter().map(str::to_owned).collect())
    };
    match kind {
        Kind::Object => {
            let new = replacing(member(document, step)?)?;
            let others = members(document)?.into_iter().filter(|(key, _)| key != step);
            Ok(write_object(others.chain(new.iter().map(|new| (step.into(), new.as_str())))))
        }
        Kind::Array => {
            let index: i32 = step.parse().map_err(|_| {
                error!(INVALID_TEXT_REPRESENTATION, "path element is not an integer: \"{step}\"")
            })?;
            let mut items = elements(document)?;
            let place = match resolve_index(index, items.len()) {
                Some(at) if at < items.len() => at..at + 1,
                Some(_) => items.len()..items.len(),
                None => 0..0,
            };
            let new = replacing(items[place.clone()].first().copied())?;
            items.splice(place, new.iter().map(String::as_str));
            Ok(format!("[{}]", items.join(",")))
        }
        _ => Ok(document.to_owned()),
    }
}
