//! The SQL/JSON path language. There is no `jsonpath` type: a path is text.

mod evaluate;
mod syntax;

use arrow::array::ArrayRef;
use firesteel_catalog::{Error, Result, SqlState, Type, bail};
use itertools::Itertools;
use typed_arena::Arena;

use self::evaluate::{Item, Scope, is_about_data};
use self::syntax::Path;
use super::{Call, Compiled, Registry, Setup};
use crate::postgres::json::Kind;
use crate::postgres::value::{List, Output, build, check_size};

pub fn register(r: &mut Registry) {
    let all = [Type::JSONB, Type::TEXT, Type::JSONB, Type::BOOL];
    for parameters in [&all[..2], &all[..3], &all] {
        r.fixed("jsonb_path_query", parameters, Type::JSONB.array(), |call| {
            query(call, false, |items, _| {
                Ok(Some(texts(items)?.into_iter().map(Some).collect::<List<_>>()))
            })
        })
        .returns_set();
        r.fixed("jsonb_path_query_array", parameters, Type::JSONB, |call| {
            query(call, false, |items, _| {
                Ok(Some(format!("[{}]", texts(items)?.iter().join(", "))))
            })
        });
        r.fixed("jsonb_path_query_first", parameters, Type::JSONB, |call| {
            query(call, false, |items, _| Ok(items.first().map(|item| item.text().into_owned())))
        });
        r.fixed("jsonb_path_exists", parameters, Type::BOOL, |call| query(call, false, exists));
        r.fixed("jsonb_path_match", parameters, Type::BOOL, |call| query(call, false, truth));
    }
    r.fixed("@?", &all[..2], Type::BOOL, |call| query(call, true, exists));
    r.fixed("@@", &all[..2], Type::BOOL, |call| query(call, true, truth));
}

/// How the evaluation of a path ended.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Complete {
        is_silent: bool,
    },
    /// With an error that the caller asked not to see.
    Silenced,
}

fn query<T: Output>(
    call: &Call,
    is_operator: bool,
    answer: impl Fn(&[Item], Ending) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let mut paths = Compiled::<Path>::new(call);
    let (documents, sources) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let (variables, silences) = (call.reader::<&str>(2).ok(), call.reader::<bool>(3).ok());
    build(call.rows, |row| {
        if (0..call.arguments.len()).any(|position| call.is_null(position, row)) {
            return Ok(None);
        }
        let path = paths.get(&[sources.value(row)], || Path::parse(sources.value(row)))?;
        let variables = variables.as_ref().map_or("{}", |given| given.value(row));
        if Kind::of(variables) != Kind::Object {
            bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object");
        }
        let is_silent = silences.as_ref().map_or(is_operator, |given| given.value(row));
        let made = Arena::with_capacity(0);
        let scope = Scope::new(documents.value(row), variables, path.is_lax, call.context, &made);
        let mut items = Vec::new();
        match scope.evaluate(&path.node, &mut items) {
            Err(cause) if is_silent && is_about_data(&cause) => answer(&items, Ending::Silenced),
            result => result.and_then(|()| answer(&items, Ending::Complete { is_silent })),
        }
    })
}

fn texts(items: &[Item]) -> Result<Vec<String>> {
    check_size(items.iter().map(|item| item.text().len()).sum())?;
    Ok(items.iter().map(|item| item.text().into_owned()).collect())
}

fn exists(items: &[Item], ending: Ending) -> Result<Option<bool>> {
    Ok((ending != Ending::Silenced).then_some(!items.is_empty()))
}

fn truth(items: &[Item], ending: Ending) -> Result<Option<bool>> {
    match (items, ending) {
        ([Item::Json(value @ ("true" | "false" | "null"))], _) => Ok(value.parse().ok()),
        (_, Ending::Complete { is_silent: false }) => {
            Err(Error::new(SqlState("22038"), "single boolean result is expected"))
        }
        _ => Ok(None),
    }
}
