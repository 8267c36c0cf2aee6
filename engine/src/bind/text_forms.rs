//! Calls whose arguments are not all plain values: `normalize`, `row_to_json` with its `pretty`
//! argument, `IS NORMALIZED` and `IS JSON`.

use firesteel_catalog::{Base, Result, Type, bail};
use sqlparser::ast::{Expr as Ast, JsonKeyUniqueness, JsonPredicateType, NormalizationForm};

use super::{Binder, Typed};
use crate::parse::identifier;
use crate::postgres::coercion::Coercion;
use crate::postgres::function::internal;

fn negated_if(is_negated: bool, test: Typed) -> Typed {
    if is_negated { Typed::boolean(!test.expr) } else { test }
}

impl Binder<'_> {
    /// The form of `normalize` is a keyword, and the first argument of `row_to_json` a row.
    pub(super) fn special_call(&mut self, name: &str, arguments: &[&Ast]) -> Result<Typed> {
        let is_form = |word: &str| matches!(word, "nfc" | "nfd" | "nfkc" | "nfkd");
        let arguments = match (name, arguments) {
            ("normalize", [text, Ast::Identifier(form)]) if is_form(&identifier(form)) => {
                vec![self.expr(text)?, Typed::text(&form.value)]
            }
            ("row_to_json", [row, pretty]) => vec![self.json_operand(row)?, self.expr(pretty)?],
            _ => self.exprs(arguments.iter().copied())?,
        };
        self.call_named(name, arguments)
    }

    pub(super) fn is_normalized(
        &mut self,
        text: &Ast,
        form: &Option<NormalizationForm>,
        is_negated: bool,
    ) -> Result<Typed> {
        let mut arguments = vec![self.expr(text)?];
        arguments.extend(form.iter().map(|form| Typed::text(&form.to_string())));
        Ok(negated_if(is_negated, self.call_named("is_normalized", arguments)?))
    }

    pub(super) fn is_json(
        &mut self,
        text: &Ast,
        kind: &Option<JsonPredicateType>,
        keys: &Option<JsonKeyUniqueness>,
        is_negated: bool,
    ) -> Result<Typed> {
        let text = match self.expr(text)? {
            bytes if bytes.ty.is(Base::Bytea) => {
                self.call_named("convert_from", vec![bytes, Typed::text("UTF8")])?
            }
            text if text.ty.is_string()
                || text.is_unknown()
                || [Type::JSON, Type::JSONB].contains(&text.ty) =>
            {
                self.convert(text, Type::TEXT, Coercion::Explicit)?
            }
            other => bail!(
                DATATYPE_MISMATCH,
                "cannot use type {} in IS JSON predicate",
                other.ty.sql_name()
            ),
        };
        let kind = kind.as_ref().map_or("value".into(), |kind| kind.to_string().to_lowercase());
        let needs_unique_keys = matches!(keys, Some(JsonKeyUniqueness::WithUniqueKeys));
        let arguments =
            vec![text, Typed::text(&kind), Typed::constant(needs_unique_keys, Type::BOOL)];
        Ok(negated_if(is_negated, self.call(&internal::IS_JSON, arguments, Type::BOOL)))
    }
}
