//! The names of parameters, and arrays given for variadic ones.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::concat;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::arrays::Lists;
use super::{Call, Function, Registry, overloads};

/// Each parameter's name and default. One that must be given has an empty default.
type Parameters = &'static [(&'static str, &'static str)];

const NAMES: [(&str, Parameters); 9] = [
    ("make_date", &[("year", ""), ("month", ""), ("day", "")]),
    ("make_time", &[("hour", ""), ("min", ""), ("sec", "")]),
    (
        "make_timestamp make_timestamptz",
        &[
            ("year", ""),
            ("month", ""),
            ("mday", ""),
            ("hour", ""),
            ("min", ""),
            ("sec", ""),
            ("timezone", ""),
        ],
    ),
    ("parse_ident", &[("str", ""), ("strict", "true")]),
    (
        "json_array_elements json_array_elements_text json_each json_each_text \
         jsonb_array_elements jsonb_array_elements_text jsonb_each jsonb_each_text",
        &[("from_json", "")],
    ),
    (
        "jsonb_insert",
        &[("jsonb_in", ""), ("path", ""), ("replacement", ""), ("insert_after", "false")],
    ),
    (
        "jsonb_set",
        &[("jsonb_in", ""), ("path", ""), ("replacement", ""), ("create_if_missing", "true")],
    ),
    (
        "jsonb_set_lax",
        &[
            ("jsonb_in", ""),
            ("path", ""),
            ("replacement", ""),
            ("create_if_missing", "true"),
            ("null_value_treatment", "use_json_null"),
        ],
    ),
    (
        "jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array \
         jsonb_path_query_first",
        &[("target", ""), ("path", ""), ("vars", "{}"), ("silent", "false")],
    ),
];

/// Must run after the functions themselves are registered.
pub fn register(registry: &mut Registry) {
    for (functions, parameters) in NAMES {
        for name in functions.split(' ') {
            for function in registry.0.get_mut(name).into_iter().flatten() {
                function.named_parameters = parameters;
            }
        }
    }
}

/// How many parameters come before the variadic one, if a function has that.
pub fn before_variadic(name: &str) -> Option<usize> {
    match name.strip_prefix("jsonb_").or(name.strip_prefix("json_")).unwrap_or(name) {
        _ if overloads(name).is_empty() => None,
        "concat" | "num_nulls" | "num_nonnulls" | "build_array" | "build_object" => Some(0),
        "concat_ws" | "format" | "extract_path" | "extract_path_text" => Some(1),
        _ => None,
    }
}

/// Takes a variadic function's name and arguments. The last is an array, whose elements are
/// passed one by one.
pub static SPREAD: Function = Function::internal("variadic", |call| {
    let (name, last) = (call.reader::<&str>(0)?.value(0), call.arguments.len() - 1);
    let function = overloads(name).first().ok_or_else(|| Error::internal("no such function"))?;
    let lists = Lists::new(call, last)?;
    let one_row = |row: usize| -> Result<ArrayRef> {
        // Only `format` takes a NULL array for an empty one.
        let Some(elements) = lists.get(row).or((name == "format").then_some(0..0)) else {
            return Ok(new_null_array(&call.result.arrow(), 1));
        };
        let fixed =
            (1..last).map(|at| (call.arguments[at].slice(call.index(at, row), 1), call.types[at]));
        let spread = elements.map(|at| (lists.elements.slice(at, 1), call.types[last].element()));
        let (arguments, types): (Vec<_>, Vec<_>) = fixed.chain(spread).unzip();
        // What a kernel compiles may depend on the number of arguments, so rows share nothing.
        let memo = &Default::default();
        (function.kernel)(&Call { arguments: &arguments, types: &types, rows: 1, memo, ..*call })
    };
    let results: Vec<ArrayRef> = (0..call.rows).map(one_row).try_collect()?;
    Ok(concat(&results.iter().map(|result| result as &dyn Array).collect_vec())?)
})
.taking_nulls();
