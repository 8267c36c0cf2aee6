//! `IS JSON`.

use firesteel_catalog::Result;
use itertools::Itertools;

use super::Function;
use crate::postgres::json::{Kind, check_depth, elements, members, validate};
use crate::postgres::value::build;

/// Takes a text, the kind of value that it must be, and whether its keys must be unique.
pub static IS_JSON: Function = Function::internal("is_json", |call| {
    let (texts, wanted) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let needs_unique_keys = call.reader::<bool>(2)?;
    build(call.rows, |row| {
        let Some(text) = texts.get(row) else { return Ok(None) };
        let Ok(json) = validate(text) else { return Ok(Some(false)) };
        let fits = match (wanted.value(row), Kind::of(json)) {
            ("value", _) => true,
            (wanted, kind @ (Kind::Array | Kind::Object)) => wanted == kind.name(),
            (wanted, _) => wanted == "scalar",
        };
        Ok(Some(fits && (!needs_unique_keys.value(row) || has_unique_keys(json, 0)?)))
    })
});

fn has_unique_keys(json: &str, depth: usize) -> Result<bool> {
    check_depth(depth)?;
    let (keys, values): (Vec<_>, _) = match Kind::of(json) {
        Kind::Object => members(json)?.into_iter().unzip(),
        Kind::Array => (Vec::new(), elements(json)?),
        _ => return Ok(true),
    };
    let inner = values.into_iter().map(|value| has_unique_keys(value, depth + 1));
    Ok(keys.iter().all_unique() && inner.process_results(|mut all| all.all(|unique| unique))?)
}
