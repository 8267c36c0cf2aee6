//! The aggregates that collect their values in an array.

use datafusion::functions_aggregate::array_agg;
use datafusion::logical_expr::{Expr, SortExpr};
use firesteel_catalog::{Base, Error, Result, Type, error};

use super::aggregate::Modifiers;
use super::typed::{no_such_function, types_of};
use super::{Binder, Typed};
use crate::postgres::aggregate;
use crate::postgres::coercion::{Coercion, is_implicit, is_number};
use crate::postgres::function::internal;

fn order_not_in_arguments() -> Error {
    error!(
        INVALID_COLUMN_REFERENCE,
        "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
    )
}

impl Binder<'_> {
    fn collect(&mut self, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        let value = self.settle(value.clone())?;
        if value.ty.is_array {
            return Err(crate::postgres::array::multidimensional());
        }
        let ty = value.ty.computed().array();
        if !modifiers.is_distinct {
            return self.emit(array_agg::array_agg_udaf(), vec![value.expr], ty, modifiers);
        }
        // PostgreSQL finds distinct values by sorting, and people rely on the order that leaves.
        let key = self.order_key(value.clone());
        if let (Ok(key), true) = (&key, value.ty.is(Base::Record)) {
            return self.collect_distinct_by(&value, vec![key.expr.clone()], modifiers);
        }
        let key = key.or_else(|_| self.equality_key(value.clone()))?.expr;
        let (ascending, nulls_first) = match &modifiers.order_by[..] {
            [] => (true, false),
            [only] if only.expr == key => (only.asc, only.nulls_first),
            _ => return Err(order_not_in_arguments()),
        };
        let all = self.emit(
            array_agg::array_agg_udaf(),
            vec![value.expr],
            ty,
            &Modifiers { order_by: Vec::new(), ..modifiers.clone() },
        )?;
        let flags = [!ascending, nulls_first].map(|flag| Typed::constant(flag, Type::BOOL));
        Ok(self.call(&internal::SORT_DISTINCT, [all].into_iter().chain(flags).collect(), ty))
    }

    fn collect_present(&mut self, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        self.collect(value, &modifiers.also_where(value.expr.clone().is_not_null()))
    }

    /// The values that are not NULL.
    fn collect_unordered(&mut self, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        match aggregate::collect(value.ty)
            .filter(|_| modifiers.over.is_none() && !modifiers.is_distinct)
        {
            Some(function) => self.emit(
                function,
                vec![value.expr.clone()],
                value.ty.computed().array(),
                modifiers,
            ),
            None => self.collect_present(value, modifiers),
        }
    }

    /// The distinct values of `value`, which stands for arguments that sort by `keys`.
    fn collect_distinct_by(
        &mut self,
        value: &Typed,
        keys: Vec<Expr>,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let mut order_by = modifiers.order_by.clone();
        if order_by.iter().any(|item| !keys.contains(&item.expr)) {
            return Err(order_not_in_arguments());
        }
        order_by.extend(keys.into_iter().map(|key| SortExpr::new(key, true, false)));
        let all =
            self.collect(value, &Modifiers { is_distinct: false, order_by, ..modifiers.clone() })?;
        let ty = all.ty;
        Ok(self.call(&internal::DROP_REPEATS, vec![all], ty))
    }

    /// `string_agg` with a separator that varies by row. One array holds both, to keep them paired.
    fn join_separated(
        &mut self,
        value: Typed,
        separator: Typed,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let keys = vec![value.expr.clone(), separator.expr.clone()];
        let tail = self.call_named("concat", vec![Typed::text("\0"), separator])?;
        let pair = self.call_named("||", vec![value, tail])?;
        let modifiers = modifiers.also_where(keys[0].clone().is_not_null());
        let pairs = match modifiers.is_distinct {
            true => self.collect_distinct_by(&pair, keys, &modifiers)?,
            false => self.collect(&pair, &modifiers)?,
        };
        Ok(self.call(&internal::JOIN_SEPARATED, vec![pairs], Type::TEXT))
    }

    /// `string_agg` of `bytea`, by way of hexadecimal text, which joins and sorts as the bytes do.
    fn join_bytes(&mut self, arguments: Vec<Typed>, mut modifiers: Modifiers) -> Result<Typed> {
        let mut texts = Vec::new();
        for bytes in arguments {
            let bytes = self.convert(bytes, Type::BYTEA, Coercion::Implicit)?;
            let text = self.call_named("encode", vec![bytes.clone(), Typed::text("hex")])?;
            for key in modifiers.order_by.iter_mut().filter(|key| key.expr == bytes.expr) {
                key.expr = text.expr.clone();
            }
            texts.push(text);
        }
        let joined = self.over_collected("string_agg", texts, &modifiers)?;
        self.call_named("decode", vec![joined, Typed::text("hex")])
    }

    /// The aggregates that are a function of all the values, collected in an array.
    pub(super) fn over_collected(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let types = types_of(&arguments);
        let (finish, inputs) = match (name, &arguments[..]) {
            ("array_agg", [value]) => {
                let all = self.collect(value, modifiers)?;
                self.records.inherit(&all.expr, [&value.expr]);
                return Ok(all);
            }
            ("collect_list" | "collect_set", [value]) => {
                let all = self.collect_present(
                    value,
                    &Modifiers {
                        is_distinct: name == "collect_set" || modifiers.is_distinct,
                        ..modifiers.clone()
                    },
                )?;
                return self.coalesce(vec![all, Typed::untyped(Some("{}"))]);
            }
            ("string_agg", [value, separator])
                if is_implicit(value.ty, Type::TEXT) && is_implicit(separator.ty, Type::TEXT) =>
            {
                let value = self.convert(value.clone(), Type::TEXT, Coercion::Implicit)?;
                let separator = self.convert(separator.clone(), Type::TEXT, Coercion::Implicit)?;
                if separator.expr.any_column_refs() || separator.expr.is_volatile() {
                    return self.join_separated(value, separator, modifiers);
                }
                let separator = self.coalesce(vec![separator, Typed::text("")])?;
                ("array_to_string", vec![self.collect_present(&value, modifiers)?, separator])
            }
            ("string_agg", [_, _]) if types.iter().all(|&ty| is_implicit(ty, Type::BYTEA)) => {
                return self.join_bytes(arguments, modifiers.clone());
            }
            ("json_agg" | "jsonb_agg", [value]) => {
                let json = self.call_named(
                    if name == "json_agg" { "to_json" } else { "to_jsonb" },
                    vec![value.clone()],
                )?;
                let collected =
                    self.collect(if modifiers.is_distinct { value } else { &json }, modifiers)?;
                let list = self.call(&internal::JSON_LIST, vec![collected], Type::JSON);
                return self.convert(list, json.ty, Coercion::Explicit);
            }
            ("json_object_agg" | "jsonb_object_agg", [key, value]) if !modifiers.is_distinct => {
                let member =
                    self.call_named("json_build_object", vec![key.clone(), value.clone()])?;
                let members = self.collect(&member, modifiers)?;
                let object = self.call(&internal::JSON_MERGE, vec![members], Type::JSON);
                return self.convert(
                    object,
                    if name == "json_object_agg" { Type::JSON } else { Type::JSONB },
                    Coercion::Explicit,
                );
            }
            ("median", [value]) => {
                let arguments = vec![
                    Typed::constant(0.5, Type::FLOAT8),
                    value.clone(),
                    Typed::constant(false, Type::BOOL),
                ];
                return self.over_collected("percentile_cont", arguments, modifiers);
            }
            ("percentile_cont" | "percentile_disc" | "mode", [direct @ .., value, descending])
                if direct.len() == usize::from(name != "mode") =>
            {
                let value = match name == "percentile_cont" && is_number(value.ty) {
                    true => self.convert(value.clone(), Type::FLOAT8, Coercion::Implicit)?,
                    false => self.settle(value.clone())?,
                };
                if name == "percentile_cont" && !matches!(value.ty, Type::FLOAT8 | Type::INTERVAL) {
                    return Err(no_such_function(name, &types[..2]));
                }
                self.order_key(Typed::null(value.ty)?)?;
                let mut inputs =
                    vec![self.collect_unordered(&value, modifiers)?, descending.clone()];
                let mut result = value.ty.computed();
                for fraction in direct {
                    let ty = if fraction.ty.is_array { Type::FLOAT8.array() } else { Type::FLOAT8 };
                    result.is_array = ty.is_array;
                    inputs.push(
                        self.convert(fraction.clone(), ty, Coercion::Implicit)
                            .map_err(|_| no_such_function(name, &types[..2]))?,
                    );
                }
                let function = match name {
                    "mode" => &internal::MODE,
                    "percentile_disc" => &internal::PERCENTILE_DISC,
                    _ => &internal::PERCENTILE_CONT,
                };
                return Ok(self.call(function, inputs, result));
            }
            _ => return Err(no_such_function(name, &types)),
        };
        self.call_named(finish, inputs)
    }
}
