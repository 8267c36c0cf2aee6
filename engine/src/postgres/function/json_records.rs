//! Rows from JSON objects, for `json_to_record` and its kin.
//!
//! The arguments are a document, and then for each column its name and a value of its type. A row
//! is an array of texts, one for each column's input function.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use firesteel_catalog::{Base, Error, Result, Type, bail};
use itertools::Itertools;

use super::jsons::{array_elements, object_members};
use super::{Call, Function, Kernel, Shape};
use crate::postgres::array::{multidimensional, quote_element};
use crate::postgres::json::{Kind, elements, to_text};
use crate::postgres::value::{List, build};

/// One row from an object. NULL gives a row of NULLs.
pub static JSON_ROW: Function =
    of_rows("json_row", |call| rows(call, |object| Ok(vec![object.unwrap_or("{}")])));

/// A row from each object in an array.
pub static JSON_ROWS: Function =
    of_rows("json_rows", |call| rows(call, |array| array_elements(array.unwrap_or("[]"))));

const fn of_rows(name: &'static str, kernel: Kernel) -> Function {
    let mut function = Function::internal(name, kernel).taking_nulls();
    function.shape = Shape::SetOfArrays;
    function
}

fn rows(call: &Call, objects: fn(Option<&str>) -> Result<Vec<&str>>) -> Result<ArrayRef> {
    let documents = call.reader::<&str>(0)?;
    let column = |position| Ok((call.reader::<&str>(position)?.value(0), call.types[position + 1]));
    let columns = (1..call.types.len()).step_by(2).map(column).collect::<Result<Vec<_>>>()?;
    let fields = |object| {
        let members = object_members(object)?;
        let field = |&(name, ty): &(&str, Type)| {
            let member = members.iter().rfind(|(key, _)| key == name);
            member.map_or(Ok(None), |(_, value)| input_text(value, ty))
        };
        columns.iter().map(field).try_collect().map(Some)
    };
    build::<List<List<Cow<str>>>>(call.rows, |row| {
        objects(documents.get(row))?.into_iter().map(fields).try_collect().map(Some)
    })
}

fn input_text(value: &str, ty: Type) -> Result<Option<Cow<'_, str>>> {
    match Kind::of(value) {
        Kind::Null => Ok(None),
        Kind::Array if ty.is_array => Ok(Some(array_literal(value, ty.element())?.into())),
        Kind::String if ty.is_array => to_text(value),
        _ if ty.is_array => bail!(INVALID_TEXT_REPRESENTATION, "expected JSON array"),
        _ if matches!(ty.base, Base::Json | Base::Jsonb) => Ok(Some(value.into())),
        _ => to_text(value),
    }
}

fn array_literal(array: &str, element: Type) -> Result<String> {
    let (values, mut literal) = (elements(array)?, vec![b'{']);
    if values.first().is_some_and(|first| Kind::of(first) == Kind::Array) {
        return Err(multidimensional());
    }
    for (index, value) in values.into_iter().enumerate() {
        literal.extend((index > 0).then_some(b','));
        let start = literal.len();
        match input_text(value, element)? {
            Some(text) => {
                literal.extend(text.bytes());
                quote_element(&mut literal, start);
            }
            None => literal.extend(b"NULL"),
        }
    }
    literal.push(b'}');
    String::from_utf8(literal).map_err(Error::internal)
}
