//! `json_to_record` and its kin in FROM. Their columns are listed after the alias, or are those of
//! a table whose name is the type of a NULL.

use firesteel_catalog::{Column, Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{DataType, Expr as Ast, TableAlias, TableAliasColumnDef, Value};

use super::expr::unparenthesized;
use super::typed::{no_such_function, types_of};
use super::{Binder, Named, Typed};
use crate::parse::{Name, identifier, resolve_type};
use crate::postgres::coercion::{Coercion, is_implicit};
use crate::postgres::function::{Function, internal};

pub struct RecordFunction<'a> {
    name: &'a str,
    document: Type,
    /// Whether a row comes before the document, to give the columns.
    takes_row: bool,
    kernel: &'static Function,
}

impl<'a> RecordFunction<'a> {
    pub fn named(name: &'a str) -> Option<Self> {
        let (prefix, rest) = name.split_once('_')?;
        let (verb, noun) = rest.split_once('_')?;
        let document = match prefix {
            "json" => Type::JSON,
            "jsonb" => Type::JSONB,
            _ => return None,
        };
        let kernel = match (verb, noun) {
            ("to" | "populate", "record") => &internal::JSON_ROW,
            ("to" | "populate", "recordset") => &internal::JSON_ROWS,
            _ => return None,
        };
        Some(Self { name, document, takes_row: verb == "populate", kernel })
    }
}

/// The columns after an alias, if they come with types.
pub fn column_definitions(alias: Option<&TableAlias>) -> Result<Option<Vec<Column>>> {
    let listed = alias.map_or(&[][..], |alias| &alias.columns);
    if listed.iter().all(|column| column.data_type.is_none()) {
        return Ok(None);
    }
    let column = |TableAliasColumnDef { name, data_type }: &TableAliasColumnDef| match data_type {
        Some(ty) => Ok(Column::new(identifier(name), resolve_type(ty)?)),
        None => bail!(SYNTAX_ERROR, "column \"{}\" needs a type", identifier(name)),
    };
    let columns = listed.iter().map(column).collect::<Result<Vec<_>>>()?;
    if let Some(name) = columns.iter().map(|column| &column.name).duplicates().next() {
        bail!(DUPLICATE_COLUMN, "column name \"{name}\" specified more than once");
    }
    Ok(Some(columns))
}

pub fn needless_definitions() -> Error {
    error!(
        SYNTAX_ERROR,
        "a column definition list is only allowed for functions returning \"record\""
    )
}

impl Binder<'_> {
    pub(super) fn json_records(
        &mut self,
        function: RecordFunction,
        arguments: &[&Ast],
        defined: Option<Vec<Column>>,
    ) -> Result<Vec<Named>> {
        let (of_table, rest) = match arguments {
            [row, rest @ ..] if function.takes_row => (self.columns_of_null(row)?, rest),
            _ => (None, arguments),
        };
        let given = self.exprs(rest.iter().copied())?;
        let document = match &given[..] {
            [document] if is_implicit(document.ty, function.document) => document.clone(),
            _ => return Err(no_such_function(function.name, &types_of(&given))),
        };
        let columns = match (of_table, defined) {
            (Some(columns), None) | (None, Some(columns)) => columns,
            (Some(_), Some(_)) => return Err(needless_definitions()),
            (None, None) => bail!(
                SYNTAX_ERROR,
                "a column definition list is required for functions returning \"record\""
            ),
        };
        let mut arguments = vec![self.convert(document, function.document, Coercion::Implicit)?];
        for column in &columns {
            arguments.extend([Typed::text(&column.name), Typed::null(column.ty)?]);
        }
        let rows = self.call(function.kernel, arguments, Type::TEXT.array());
        let row = Typed::new(self.unnested(function.name, rows.expr)?, Type::TEXT.array());
        let field = |(column, position): (&Column, i32)| {
            let arguments = vec![row.clone(), Typed::constant(position, Type::INT4)];
            let text = self.call(&internal::ELEMENT, arguments, Type::TEXT);
            // An explicit cast would cut a text that is too long, rather than fail.
            let value = self.convert(text, column.ty.unmodified(), Coercion::Explicit)?;
            Ok(self.convert(value, column.ty, Coercion::Assignment)?.named(&column.name))
        };
        columns.iter().zip(1..).map(field).collect()
    }

    /// The columns of `NULL::table`. `NULL::record` leaves them to be defined.
    fn columns_of_null(&self, row: &Ast) -> Result<Option<Vec<Column>>> {
        if let Ast::Cast { expr, data_type: DataType::Custom(name, _), .. } = unparenthesized(row)
            && matches!(unparenthesized(expr), Ast::Value(value) if value.value == Value::Null)
        {
            let name = Name::from(name);
            return match self.resolver.relation(&name.parts)? {
                _ if name.parts == ["record"] => Ok(None),
                Some(relation) => Ok(Some(relation.columns.to_vec())),
                None => bail!(UNDEFINED_OBJECT, "type \"{}\" does not exist", name.parts.join(".")),
            };
        }
        Err(Error::unsupported("populating a row other than NULL::table or NULL::record"))
    }
}
