//! Plans for a GROUP BY that has several grouping sets.

use std::sync::Arc;

use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{AggregateUDF, Expr, JoinType, LogicalPlan, lit};
use firesteel_catalog::{Result, Type};
use itertools::Itertools;

use super::grouping::GroupBy;
use super::{Binder, Typed};
use crate::plan::build;
use crate::plan::inspect::shared;
use crate::postgres::aggregate::sum;

/// For fewer sets, copying the groups is faster than a step for each. For more, the plan grows too large.
const CASCADED_SETS: std::ops::RangeInclusive<usize> = 5..=16;

/// The plan, the column of each key, and the one that numbers the sets.
type Grouped = (LogicalPlan, Vec<Expr>, Expr);

/// Groups by some keys, from which those by fewer keys can be merged.
struct Level {
    plan: LogicalPlan,
    /// For each key, its column if this has it.
    keys: Vec<Option<Expr>>,
    /// For each call, the function that merges its results, and the column that has them.
    results: Vec<(Arc<AggregateUDF>, Expr)>,
}

impl Binder<'_> {
    pub(super) fn group_by_sets(
        &mut self,
        input: LogicalPlan,
        group_by: &GroupBy,
        calls: Vec<Expr>,
    ) -> Result<Grouped> {
        let is_count = calls
            .iter()
            .map(|call| function_of(call).is_some_and(|own| own.name() == "count"))
            .collect_vec();
        let mergers: Option<Vec<_>> = calls.iter().map(merger).collect();
        let Some(mergers) =
            mergers.filter(|_| !group_by.keys.is_empty() && self.context.settings().fast_paths)
        else {
            return self.group_copies(input, &group_by.keys, &group_by.sets, calls, is_count);
        };
        // Grouping by all keys first leaves fewer rows for each set.
        let (mut partial, mut results, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (function, named) in mergers {
            let (call, column) = self.name_freshly("partial", *named.expr);
            partial.push(call);
            results.push((function, column));
            names.push(named.name);
        }
        let (plan, keys) = self.group(input, &group_by.keys, partial)?;
        let narrows = group_by
            .sets
            .array_windows()
            .all(|[one, next]| next.iter().all(|key| one.contains(key)));
        if narrows
            && CASCADED_SETS.contains(&group_by.sets.len())
            && let once = self.evaluated_once(plan.clone(), true)?
            && shared(&once).is_some()
        {
            let finest = Level { plan: once, keys: keys.into_iter().map(Some).collect(), results };
            return self.cascade(finest, group_by, &names, &is_count);
        }
        let keys = keys.into_iter().zip(&group_by.keys).map(|(own, key)| Typed::new(own, key.ty));
        let merged = results
            .into_iter()
            .zip(names)
            .map(|((function, column), name)| function.call(vec![column]).alias(name));
        self.group_copies(plan, &keys.collect_vec(), &group_by.sets, merged.collect(), is_count)
    }

    /// Merges each set's groups from those of the set before it, as ROLLUP allows.
    fn cascade(
        &mut self,
        mut level: Level,
        group_by: &GroupBy,
        names: &[String],
        is_count: &[bool],
    ) -> Result<Grouped> {
        let (key_names, set_name) =
            (group_by.keys.iter().map(|_| self.fresh("key")).collect_vec(), self.fresh("set"));
        for (name, key) in key_names.iter().zip(&group_by.keys) {
            self.records.inherit(&Expr::Column(name.clone()), [&key.expr]);
        }
        let mut branches = Vec::new();
        for (set, number) in group_by.sets.iter().zip(0i32..) {
            if level.keys.iter().positions(Option::is_some).any(|key| !set.contains(&key)) {
                level = self.merge_level(level, &group_by.keys, set)?;
            }
            let mut values = Vec::new();
            for ((own, key), name) in level.keys.iter().zip(&group_by.keys).zip(&key_names) {
                values.push(own.clone().unwrap_or(Typed::null(key.ty)?.expr).alias(&name.name));
            }
            for (((_, column), name), &is_count) in level.results.iter().zip(names).zip(is_count) {
                values.push(
                    if is_count {
                        build::or_else(column.clone(), lit(0i64))
                    } else {
                        column.clone()
                    }
                    .alias(name),
                );
            }
            values.push(lit(number).alias(&set_name.name));
            branches.push(build::project(level.plan.clone(), values)?);
        }
        Ok((
            build::union(branches)?,
            key_names.into_iter().map(Expr::Column).collect(),
            Expr::Column(set_name),
        ))
    }

    fn merge_level(&mut self, finer: Level, keys: &[Typed], set: &[usize]) -> Result<Level> {
        let kept =
            finer.keys.iter().zip(keys).enumerate().filter(|(position, _)| set.contains(position));
        let kept =
            kept.filter_map(|(_, (own, key))| Some(Typed::new(own.clone()?, key.ty))).collect_vec();
        let (calls, results) = finer
            .results
            .into_iter()
            .map(|(function, column)| {
                let (call, column) = self.name_freshly("partial", function.call(vec![column]));
                (call, (function, column))
            })
            .unzip();
        let (plan, outputs) = self.group(finer.plan, &kept, calls)?;
        let mut outputs = outputs.into_iter();
        let keys = (0..keys.len())
            .map(|position| set.contains(&position).then(|| outputs.next()).flatten())
            .collect();
        Ok(Level { plan: self.evaluated_once(plan, true)?, keys, results })
    }

    /// Groups a copy of each row for each set, with NULL for the keys that the set lacks.
    fn group_copies(
        &mut self,
        input: LogicalPlan,
        all_keys: &[Typed],
        sets: &[Vec<usize>],
        calls: Vec<Expr>,
        is_count: Vec<bool>,
    ) -> Result<Grouped> {
        let numbers_where = |test: &dyn Fn(&Vec<usize>) -> bool| {
            sets.iter().positions(test).map(|number| number as i32).collect_vec()
        };
        let (numbers, set) = self.number_table(numbers_where(&|_| true))?;
        let mut keys = Vec::new();
        for (position, key) in all_keys.iter().enumerate() {
            let has_key = set.clone().in_list(
                numbers_where(&|keys| keys.contains(&position)).into_iter().map(lit).collect(),
                false,
            );
            keys.push(Typed::new(build::case(vec![(has_key, key.expr.clone())], None), key.ty));
        }
        keys.push(Typed::new(set.clone(), Type::INT4));
        let (grouped, mut outputs) =
            self.group(build::join(numbers, input, JoinType::Inner, Vec::new())?, &keys, calls)?;
        outputs.pop();
        let empty_sets = numbers_where(&Vec::is_empty);
        if empty_sets.is_empty() {
            return Ok((grouped, outputs, set));
        }
        // An empty set has its one group even when there are no rows.
        let (required, required_set) = self.number_table(empty_sets)?;
        let mut values = build::columns(&grouped);
        if let LogicalPlan::Aggregate(own) = &grouped {
            let results =
                grouped.schema().columns().into_iter().zip(&mut values).skip(own.group_expr.len());
            for ((column, value), _) in results.zip(is_count).filter(|(_, is_count)| *is_count) {
                *value = build::or_else(value.clone(), lit(0i64)).alias(column.name);
            }
        }
        let joined = build::join(
            required,
            grouped,
            JoinType::Full,
            vec![required_set.clone().eq(set.clone())],
        )?;
        let (named, set) = self.name_freshly("set", build::or_else(set, required_set));
        Ok((build::project(joined, values.into_iter().chain([named]).collect())?, outputs, set))
    }

    fn number_table(&mut self, numbers: Vec<i32>) -> Result<(LogicalPlan, Expr)> {
        let rows = numbers.into_iter().map(|number| vec![Typed::constant(number, Type::INT4)]);
        let mut table = self.rows_to_table(rows.collect(), &[Type::INT4])?;
        Ok((table.plan, table.columns.swap_remove(0).value.expr))
    }
}

/// The function that merges the results of a named call, if there is one.
fn merger(call: &Expr) -> Option<(Arc<AggregateUDF>, Alias)> {
    let (function, Expr::Alias(named)) = (function_of(call)?, call) else { return None };
    let function = match function.name() {
        "count" => sum(Type::INT8),
        "sum" | "min" | "max" => function.clone(),
        _ => return None,
    };
    let is_distinct =
        matches!(named.expr.as_ref(), Expr::AggregateFunction(own) if own.params.distinct);
    (!is_distinct && !call.is_volatile()).then(|| (function, named.clone()))
}

/// The function of a named aggregate call.
fn function_of(call: &Expr) -> Option<&Arc<AggregateUDF>> {
    match call {
        Expr::Alias(named) if let Expr::AggregateFunction(own) = named.expr.as_ref() => {
            Some(&own.func)
        }
        _ => None,
    }
}
