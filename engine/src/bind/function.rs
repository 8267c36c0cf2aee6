//! Function calls: which kind a name is, and the few whose types need more than a signature.

use datafusion::logical_expr::Expr;
use firesteel_catalog::{Base, MAX_PRECISION, Result, Type, bail};
use sqlparser::ast::{self, FunctionArguments};

use super::arguments::{argument_list, plain_arguments};
use super::block::Step;
use super::hypothetical::HYPOTHETICAL;
use super::json_records::RecordFunction;
use super::typed::{no_such_function, types_of};
use super::{Binder, Named, Typed, aggregate, window};
use crate::parse::Name;
use crate::plan::build;
use crate::postgres::coercion::{Coercion, decimal_or_bare, is_number};
use crate::postgres::function::arithmetic::Arithmetic;
use crate::postgres::function::{internal, overloads};

/// Functions that take a row as well as a value, and write it as a JSON object.
const JSON_CONVERTERS: [&str; 3] = ["to_json", "to_jsonb", "row_to_json"];

impl Binder<'_> {
    /// The bare name of a function. All of them live in the system's schemas.
    pub(super) fn function_name(&self, name: &ast::ObjectName) -> Result<String> {
        let name = Name::from(name);
        match self.resolver.split(&name.parts)? {
            (None | Some("pg_catalog" | "information_schema"), bare) => Ok(bare.to_owned()),
            (Some(schema), _) => {
                self.resolver.require_schema(schema)?;
                bail!(UNDEFINED_FUNCTION, "function {} does not exist", name.parts.join("."))
            }
        }
    }

    pub(super) fn function(&mut self, call: &ast::Function) -> Result<Typed> {
        let name = self.function_name(&call.name)?;
        if HYPOTHETICAL.contains(&name.as_str()) && !call.within_group.is_empty() {
            return self.hypothetical(&name, call);
        }
        if aggregate::is_aggregate(&name)
            || call.over.is_some() && window::is_window_function(&name)
        {
            return self.aggregate_or_window(&name, call);
        }
        if window::is_window_function(&name) {
            bail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause");
        }
        let has_modifiers = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_modifiers
            || call.over.is_some()
            || call.filter.is_some()
            || !call.within_group.is_empty()
        {
            if overloads(&name).is_empty() {
                return Err(no_such_function(
                    &name,
                    &types_of(&self.exprs(plain_arguments(call)?)?),
                ));
            }
            bail!(WRONG_OBJECT_TYPE, "{name} is not an aggregate or a window function");
        }
        match (name.as_str(), &call.args) {
            ("array", FunctionArguments::Subquery(query)) => self.array_subquery(query),
            (_, FunctionArguments::Subquery(_)) => {
                bail!(SYNTAX_ERROR, "a subquery used as an argument needs its own brackets")
            }
            ("grouping", _) => self.grouping(&plain_arguments(call)?),
            _ if JSON_CONVERTERS.contains(&name.as_str()) && argument_list(call).len() == 1 => {
                let value = self.json_operand(plain_arguments(call)?[0])?;
                self.call_named(
                    if name == "to_jsonb" { "to_jsonb" } else { "to_json" },
                    vec![value],
                )
            }
            ("row", _) => {
                self.row_items(plain_arguments(call)?).and_then(|fields| self.record(fields))
            }
            ("normalize" | "row_to_json", _) => self.special_call(&name, &plain_arguments(call)?),
            _ if RecordFunction::named(&name).is_some() => {
                bail!(FEATURE_NOT_SUPPORTED, "{name} is supported only in FROM")
            }
            _ => self.call_with(&name, argument_list(call)),
        }
    }

    pub(super) fn function_call(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        match (name, &arguments[..]) {
            ("coalesce", [_, ..]) | ("nvl" | "ifnull", [_, _]) => {
                arguments.iter().try_for_each(|value| self.refuse_sets(&value.expr, "COALESCE"))?;
                self.coalesce(arguments)
            }
            ("greatest" | "least", [_, ..]) => self.extreme(arguments, name == "greatest"),
            ("nullif", [value, other]) => self.null_if(value.clone(), other.clone()),
            ("if", [test, _, _]) => {
                let test = self.condition(test.clone(), "IF")?;
                let (mut results, ty) = self.unify(arguments.split_off(1), "IF")?;
                let otherwise = results.pop();
                Ok(Typed::new(
                    build::case(
                        results.into_iter().map(|then| (test.clone(), then)).collect(),
                        otherwise,
                    ),
                    ty,
                ))
            }
            ("array_to_json", [array, ..]) if array.ty == Type::of(Base::Record).array() => {
                arguments[0] = self.record_as_json(array.clone())?;
                self.call_named(name, arguments)
            }
            ("pg_typeof", [value]) => Ok(Typed::constant(value.ty.oid(), Type::of(Base::RegType))),
            ("spark_partition_id", []) => Ok(self.partition_id()),
            ("mod", [left, right])
                if [left, right].iter().all(|value| {
                    is_number(value.ty) && !value.ty.is_float() || value.is_unknown()
                }) =>
            {
                self.arithmetic(left.clone(), Arithmetic::Modulo, right.clone())
            }
            ("octet_length", [value]) => self.call_named(name, vec![self.padded(value.clone())]),
            ("round" | "trunc", [value, ..])
                if value.ty.is(Base::Numeric) || arguments.len() == 2 =>
            {
                self.rounding(name, arguments)
            }
            ("extract", _) => {
                let (function, arguments, result) = self.overload(name, arguments)?;
                Ok(
                    match arguments[0]
                        .as_text()
                        .and_then(|field| internal::extracted_type(field, arguments[1].ty))
                    {
                        Some(fixed) => self.call(&internal::EXTRACT, arguments, fixed),
                        None => self.call(function, arguments, result),
                    },
                )
            }
            ("year" | "quarter" | "month" | "day" | "hour" | "minute", [value]) => {
                let field =
                    self.function_call("extract", vec![Typed::text(name), value.clone()])?;
                self.convert(field, Type::INT4, Coercion::Explicit)
            }
            (_, [value])
                if overloads(name).is_empty()
                    && let Some(&base) = Base::ALL.iter().find(|base| base.name() == name) =>
            {
                self.coerce(value.clone(), Type::of(base), Coercion::Explicit)
            }
            _ => match <[Named; 1]>::try_from(self.function_columns(name, arguments)?) {
                Ok([only]) => Ok(only.value),
                Err(fields) => self.named_record(fields),
            },
        }
    }

    /// With a constant scale the result is a fixed decimal, and so keeps its trailing zeros.
    fn rounding(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let (function, mut arguments, result) = self.overload(name, arguments)?;
        let scale = arguments
            .get(1)
            .map_or(Some(0), Typed::as_integer)
            .filter(|scale| (0..=20).contains(scale));
        let Some(scale) = scale.map(|scale| scale as i32) else {
            return Ok(self.call(function, arguments, result));
        };
        let room = i32::from(MAX_PRECISION) - scale;
        let whole_digits = arguments[0]
            .ty
            .decimal()
            .map_or(room, |(all, own)| i32::from(all) - i32::from(own) + 1);
        let value = if name == "round" {
            arguments.swap_remove(0)
        } else {
            self.call(function, arguments, result)
        };
        self.convert(value, decimal_or_bare(whole_digits.min(room), scale), Coercion::Explicit)
    }

    fn partition_id(&mut self) -> Typed {
        let known = self.block().steps.iter().find_map(|step| match step {
            Step::PartitionId(column) => Some(column.clone()),
            _ => None,
        });
        let column = known.unwrap_or_else(|| {
            let column = self.fresh("spark_partition_id");
            self.block().steps.push(Step::PartitionId(column.clone()));
            column
        });
        Typed::new(Expr::Column(column), Type::INT4)
    }
}
