//! `ROWS FROM (f(…), g(…))`: the rows of several functions, joined by their numbers.

use datafusion::logical_expr::JoinType;
use firesteel_catalog::{Error, Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, FunctionArg, TableAlias};

use super::{MAX_JOINS, Source};
use crate::bind::arguments::{argument_list, split_argument};
use crate::bind::scope::Scope;
use crate::bind::{Binder, Typed};
use crate::parse::too_deep;
use crate::plan::build;

impl Binder<'_> {
    pub(super) fn rows_from(
        &mut self,
        calls: &[FunctionArg],
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        if calls.len() > MAX_JOINS {
            return Err(too_deep());
        }
        let call = |argument| match split_argument(argument)? {
            (None, Ast::Function(call)) => Ok((&call.name, argument_list(call))),
            _ => bail!(SYNTAX_ERROR, "ROWS FROM can have only function calls"),
        };
        let calls: Vec<_> = calls.iter().map(call).collect::<Result<_>>()?;
        let (&(name, arguments), others) = match calls.split_first() {
            Some((&(name, arguments), [])) => {
                return self.function_source(name, arguments, with_ordinality, alias);
            }
            Some(split) => split,
            None => bail!(SYNTAX_ERROR, "syntax error at or near \")\""),
        };
        let numbered = |this: &mut Self, name, arguments| {
            let (plan, Scope { mut columns, .. }) =
                this.function_source(name, arguments, true, None)?;
            let number = columns.pop().ok_or_else(|| Error::internal("no ordinality"))?;
            Ok::<_, Error>((plan, columns, number.value.expr))
        };
        let (mut plan, mut columns, mut number) = numbered(self, name, arguments)?;
        for &(name, arguments) in others {
            let (right, more, own) = numbered(self, name, arguments)?;
            plan = build::join(plan, right, JoinType::Full, vec![number.clone().eq(own.clone())])?;
            let named;
            (named, number) = self.name_freshly("ordinality", build::or_else(number, own));
            plan = build::extend(plan, [named])?;
            columns.extend(more);
        }
        let plan = build::sort(plan, vec![number.clone().sort(true, false)]);
        let ordinality =
            with_ordinality.then(|| Typed::new(number, Type::INT8).named("ordinality"));
        let columns = columns.into_iter().chain(ordinality).collect_vec();
        Ok((plan, Scope::of_table(&self.function_name(name)?, None, columns).aliased(alias)?))
    }
}
