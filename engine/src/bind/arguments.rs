//! A call's arguments: positional, named and VARIADIC.

use std::borrow::Cow;

use firesteel_catalog::{Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, Expr as Ast, FunctionArg, FunctionArgExpr, FunctionArguments, Value};

use super::typed::{no_such_function, types_of};
use super::{Binder, Typed};
use crate::parse::{identifier, prefixed};
use crate::postgres::coercion::Coercion;
use crate::postgres::function::{Signature, internal, overloads};

pub fn argument_list(function: &ast::Function) -> &[FunctionArg] {
    match &function.args {
        FunctionArguments::List(list) => &list.args,
        _ => &[],
    }
}

/// An argument's name, if it has one, and its value.
pub fn split_argument(argument: &FunctionArg) -> Result<(Option<String>, &Ast)> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed {
            name: Ast::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Ok((Some(identifier(name)), value)),
        other => Err(Error::unsupported(format_args!("the argument {other}"))),
    }
}

pub fn positional(arguments: &[FunctionArg]) -> Result<Vec<&Ast>> {
    let value = |argument| match split_argument(argument)? {
        (None, value) => Ok(value),
        (Some(name), _) => {
            Err(error!(UNDEFINED_FUNCTION, "this function has no parameter named \"{name}\""))
        }
    };
    arguments.iter().map(value).collect()
}

pub fn plain_arguments(function: &ast::Function) -> Result<Vec<&Ast>> {
    positional(argument_list(function))
}

/// Puts named arguments in their places, and fills in defaults.
pub fn arranged<'e>(function: &str, given: &'e [FunctionArg]) -> Result<Vec<Cow<'e, Ast>>> {
    let given: Vec<(Option<String>, &Ast)> = given.iter().map(split_argument).try_collect()?;
    let (unnamed, named) =
        given.split_at(given.iter().take_while(|given| given.0.is_none()).count());
    let names: Option<Vec<&String>> = named.iter().map(|(name, _)| name.as_ref()).collect();
    let Some(names) = names else {
        bail!(SYNTAX_ERROR, "positional argument cannot follow named argument")
    };
    if let Some(name) = names.iter().duplicates().next() {
        bail!(SYNTAX_ERROR, "argument name \"{name}\" used more than once");
    }
    let overloads = overloads(function);
    let parameters = overloads.first().map_or(&[][..], |found| found.named_parameters);
    let mut slots = unnamed.iter().map(|(_, value)| Some(*value)).collect_vec();
    for (name, (_, value)) in names.into_iter().zip(named) {
        let position = parameters.iter().position(|(known, _)| known == name);
        let Some(position) = position.filter(|&position| position >= unnamed.len()) else {
            bail!(UNDEFINED_FUNCTION, "function {function} has no free parameter named \"{name}\"")
        };
        slots.resize(slots.len().max(position + 1), None);
        slots[position] = Some(value);
    }
    let has_overload = |count: usize| {
        overloads.iter().any(
            |found| !matches!(&found.signature, Signature::Fixed(types, _) if types.len() != count),
        )
    };
    while !has_overload(slots.len())
        && parameters.get(slots.len()).is_some_and(|next| !next.1.is_empty())
    {
        slots.push(None);
    }
    let filled = |(position, slot): (usize, Option<&'e Ast>)| match slot {
        Some(value) => Ok(Cow::Borrowed(value)),
        None => match parameters[position] {
            (name, "") => {
                bail!(UNDEFINED_FUNCTION, "function {function} needs a value for \"{name}\"")
            }
            (_, default) => {
                Ok(Cow::Owned(Ast::value(Value::SingleQuotedString(default.to_owned()))))
            }
        },
    };
    slots.into_iter().enumerate().map(filled).collect()
}

impl Binder<'_> {
    /// Binds the arguments of a scalar function, and calls it.
    pub(super) fn call_with(&mut self, name: &str, given: &[FunctionArg]) -> Result<Typed> {
        let given = arranged(name, given)?;
        let mut given: Vec<&Ast> = given.iter().map(AsRef::as_ref).collect();
        let variadic = given.last().and_then(|last| prefixed(last, "VARIADIC"));
        if let Some(array) = variadic {
            given.pop();
            given.push(array);
        }
        let builds_json = name.starts_with("json") && name.contains("_build_");
        let bind = |value| if builds_json { self.json_operand(value) } else { self.expr(value) };
        let arguments: Vec<Typed> = given.into_iter().map(bind).try_collect()?;
        match variadic.and_then(|_| internal::before_variadic(name)) {
            Some(fixed) if fixed + 1 == arguments.len() => self.spread_call(name, arguments),
            Some(_) => Err(no_such_function(name, &types_of(&arguments))),
            // PostgreSQL ignores the word before a parameter that is not variadic.
            None => self.function_call(name, arguments),
        }
    }

    /// Calls a variadic function with the elements of the last of `arguments`.
    fn spread_call(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        let mut array = arguments.swap_remove(arguments.len() - 1);
        if array.is_unknown() && name.contains("extract_path") {
            array = self.convert(array, Type::TEXT.array(), Coercion::Implicit)?;
        }
        if !array.ty.is_array {
            bail!(DATATYPE_MISMATCH, "VARIADIC argument must be an array");
        }
        // One element stands for them all in finding the types.
        arguments.push(Typed::null(array.ty.element())?);
        let (_, mut arguments, result) = self.overload(name, arguments)?;
        let element = arguments.swap_remove(arguments.len() - 1).ty;
        arguments.push(self.convert(array, element.array(), Coercion::Implicit)?);
        arguments.insert(0, Typed::text(name));
        Ok(self.call(&internal::SPREAD, arguments, result))
    }
}
