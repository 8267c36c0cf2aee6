//! Window functions and their OVER clauses.

use std::sync::Arc;

use datafusion::common::{Column, ScalarValue};
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    AggregateUDF, Expr, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, cast, lit,
};
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, Ident, NamedWindowExpr, WindowSpec, WindowType};

use super::block::Step;
use super::typed::{no_such_function, types_of};
use super::{Binder, Typed};
use crate::error::FromDataFusion;
use crate::parse::{Exclusion, identifier};
use crate::plan::build;
use crate::plan::inspect::reads_rows;
use crate::postgres::aggregate::{GeneralWindow, Task};
use crate::postgres::coercion::{Coercion, exact_digits, is_implicit};

const NAMES: &str = "row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value";

pub fn is_window_function(name: &str) -> bool {
    NAMES.split(' ').contains(&name)
}

#[derive(Clone)]
pub struct Over {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
    exclusion: Exclusion,
}

/// Adds one node for each distinct partitioning and order.
pub fn attach(mut plan: LogicalPlan, mut calls: Vec<(Expr, Column)>) -> Result<LogicalPlan> {
    let keys = |call: &Expr| match call {
        Expr::WindowFunction(call) => {
            Some((call.params.partition_by.clone(), call.params.order_by.clone()))
        }
        _ => None,
    };
    while let Some(first) = calls.first().map(|(call, _)| keys(call)) {
        let alike = calls.extract_if(.., |(call, _)| keys(call) == first);
        plan = build::window(plan, alike.map(|(call, column)| call.alias(column.name)).collect())?;
    }
    Ok(plan)
}

impl Binder<'_> {
    /// Fills in what a window takes from the one that it names, which must come `before` it.
    fn complete(&mut self, mut spec: WindowSpec, before: usize) -> Result<WindowSpec> {
        let Some(name) = spec.window_name.take() else { return Ok(spec) };
        let base = self.named_window(&name, before)?;
        if !Exclusion::of(&spec).1.is_empty()
            || base.window_frame.is_some()
            || !spec.order_by.is_empty() && !base.order_by.is_empty()
        {
            bail!(WINDOWING_ERROR, "cannot override a clause of window \"{}\"", identifier(&name));
        }
        Ok(WindowSpec {
            // All that is left of its own is the mark of an EXCLUDE.
            partition_by: [spec.partition_by, base.partition_by].concat(),
            order_by: [base.order_by, spec.order_by].concat(),
            window_frame: spec.window_frame,
            ..base
        })
    }

    fn named_window(&mut self, name: &Ident, before: usize) -> Result<WindowSpec> {
        let windows = &self.block().named_windows;
        let position = windows
            .iter()
            .take(before)
            .position(|window| identifier(&window.0) == identifier(name));
        let position = position.ok_or_else(|| {
            error!(UNDEFINED_OBJECT, "window \"{}\" does not exist", identifier(name))
        })?;
        match windows[position].1.clone() {
            NamedWindowExpr::NamedWindow(other) => self.named_window(&other, position),
            NamedWindowExpr::WindowSpec(spec) => self.complete(spec, position),
        }
    }

    pub(super) fn over(&mut self, window: &WindowType) -> Result<Over> {
        let spec = match window {
            WindowType::NamedWindow(name) => self.named_window(name, usize::MAX)?,
            WindowType::WindowSpec(spec) => self.complete(spec.clone(), usize::MAX)?,
        };
        let (exclusion, partition_by) = Exclusion::of(&spec);
        let partition_by = self
            .exprs(partition_by)?
            .into_iter()
            .map(|key| self.partition_key(key))
            .try_collect()?;
        let values = self.exprs(spec.order_by.iter().map(|key| &key.expr))?;
        let mut order_by: Vec<SortExpr> = values
            .iter()
            .zip(&spec.order_by)
            .map(|(value, key)| self.sort_key(value.clone(), key))
            .try_collect()?;
        let Some(frame) = &spec.window_frame else {
            return Ok(Over {
                partition_by,
                frame: WindowFrame::new((!order_by.is_empty()).then_some(false)),
                order_by,
                exclusion,
            });
        };
        let units = match frame.units {
            ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
            ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
            ast::WindowFrameUnits::Groups if values.is_empty() => {
                bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause")
            }
            ast::WindowFrameUnits::Groups => WindowFrameUnits::Groups,
        };
        let end = frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow);
        check_frame(&frame.start_bound, end)?;
        let key = match &values[..] {
            [only] if units == WindowFrameUnits::Range => Some(range_key_type(only.ty)),
            _ => None,
        };
        let (start, end) =
            (self.frame_bound(&frame.start_bound, units, key)?, self.frame_bound(end, units, key)?);
        let has_offset = |bound: &WindowFrameBound| {
            !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow
        };
        if let Some(key) = key.filter(|_| has_offset(&start) || has_offset(&end)) {
            let widened = self.convert(values[0].clone(), key, Coercion::Implicit)?;
            order_by = vec![self.sort_key(widened, &spec.order_by[0])?];
        }
        // Without an order all rows are peers, so a range is the whole partition.
        let is_whole = units == WindowFrameUnits::Range && order_by.is_empty();
        let frame = if is_whole {
            WindowFrame::new(None)
        } else {
            WindowFrame::new_bounds(units, start, end)
        };
        Ok(Over { partition_by, order_by, frame, exclusion })
    }

    fn frame_bound(
        &mut self,
        bound: &ast::WindowFrameBound,
        units: WindowFrameUnits,
        key: Option<Type>,
    ) -> Result<WindowFrameBound> {
        let mut distance = |offset: &Option<Box<ast::Expr>>| match offset {
            Some(offset) => self.frame_offset(offset, units, key),
            None => Ok(ScalarValue::UInt64(None)),
        };
        Ok(match bound {
            ast::WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
            ast::WindowFrameBound::Preceding(offset) => {
                WindowFrameBound::Preceding(distance(offset)?)
            }
            ast::WindowFrameBound::Following(offset) => {
                WindowFrameBound::Following(distance(offset)?)
            }
        })
    }

    fn frame_offset(
        &mut self,
        offset: &ast::Expr,
        units: WindowFrameUnits,
        key: Option<Type>,
    ) -> Result<ScalarValue> {
        let offset = self.expr(offset)?;
        let ty = match (units, key) {
            (WindowFrameUnits::Range, None) => bail!(
                WINDOWING_ERROR,
                "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"
            ),
            (_, Some(Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::INTERVAL)) => Type::INTERVAL,
            (_, Some(key)) if key.is_float() || key.decimal().is_some() => key,
            (_, Some(key)) => {
                return Err(Error::unsupported(format_args!(
                    "RANGE with an offset for type {}",
                    key.sql_name()
                )));
            }
            (_, None) => Type::INT8,
        };
        if key.is_some() && !is_implicit(offset.ty, ty) {
            return Err(Error::unsupported(format_args!(
                "RANGE with an offset of type {} for this column",
                offset.ty.sql_name()
            )));
        }
        let columns = offset.expr.column_refs();
        if columns.iter().any(|column| self.block().mentions.contains_key(column)) {
            bail!(INVALID_COLUMN_REFERENCE, "a frame's offset must not contain variables");
        }
        let mut offset = self.assign(offset, ty, "a frame's offset")?;
        if key == Some(Type::INTERVAL) {
            // Intervals are sorted by their lengths.
            offset = self.order_key(offset)?;
        }
        let zero = ScalarValue::new_zero(&offset.ty.arrow()).sql()?;
        match self.constant(&offset, "a frame offset")?.unwrap_or(zero.clone()) {
            value if value.is_null() => bail!(NULL_NOT_ALLOWED, "frame offset must not be null"),
            value if value < zero => {
                bail!(INVALID_FRAME_OFFSET, "frame offset must not be negative")
            }
            ScalarValue::Int64(rows) => Ok(ScalarValue::UInt64(rows.map(|rows| rows as u64))),
            value => Ok(value),
        }
    }

    pub(super) fn emit_over(
        &mut self,
        function: Arc<AggregateUDF>,
        mut arguments: Vec<Expr>,
        filter: Option<Expr>,
        over: &Over,
        ty: Type,
    ) -> Typed {
        if over.exclusion == Exclusion::NoOthers {
            return self.emit_window(function.into(), arguments, filter, over, ty);
        }
        arguments.push(filter.unwrap_or(lit(true)));
        self.emit_general(Task::Aggregate(function), arguments, over, ty)
    }

    fn emit_general(&mut self, task: Task, arguments: Vec<Expr>, over: &Over, ty: Type) -> Typed {
        let function = GeneralWindow::udf(task, over.exclusion, self.context.clone());
        self.emit_window(function.into(), arguments, None, over, ty)
    }

    fn emit_window(
        &mut self,
        function: WindowFunctionDefinition,
        arguments: Vec<Expr>,
        filter: Option<Expr>,
        over: &Over,
        ty: Type,
    ) -> Typed {
        let column = self.fresh(function.name());
        let mut call = WindowFunction::new(function, arguments);
        call.params.filter = filter.map(Box::new);
        let Over { partition_by, order_by, frame, .. } = over.clone();
        (call.params.partition_by, call.params.order_by, call.params.window_frame) =
            (partition_by, order_by, frame);
        let call = Expr::from(call);
        let known = self.block().steps.iter().find_map(|step| match step {
            Step::Window(known, column) if *known == call && !call.is_volatile() => {
                Some(column.clone())
            }
            _ => None,
        });
        if known.is_none() {
            self.block().steps.push(Step::Window(call, column.clone()));
        }
        Typed::new(Expr::Column(known.unwrap_or(column)), ty)
    }

    /// The value of an argument that DataFusion needs as a constant. NULL gives `None`.
    fn count_argument(&mut self, function: &str, value: &Typed) -> Result<Option<i64>> {
        let value = self.convert(value.clone(), Type::INT4, Coercion::Implicit)?;
        Ok(match self.constant(&value, &format!("a count for {function}"))? {
            Some(ScalarValue::Int32(count)) => count.map(i64::from),
            _ => None,
        })
    }

    pub(super) fn window_function(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        over: &Over,
    ) -> Result<Typed> {
        let is_count = |value: &Typed| is_implicit(value.ty, Type::INT4);
        let excludes = over.exclusion != Exclusion::NoOthers;
        let (function, inputs, ty) = match (name, &arguments[..]) {
            ("row_number", []) => (row_number::row_number_udwf(), Vec::new(), Type::INT8),
            ("rank", []) => (rank::rank_udwf(), Vec::new(), Type::INT8),
            ("dense_rank", []) => (rank::dense_rank_udwf(), Vec::new(), Type::INT8),
            ("percent_rank", []) => (rank::percent_rank_udwf(), Vec::new(), Type::FLOAT8),
            ("cume_dist", []) => (cume_dist::cume_dist_udwf(), Vec::new(), Type::FLOAT8),
            ("ntile", [buckets]) if is_count(buckets) => {
                match self.count_argument(name, buckets)? {
                    Some(..=0) => {
                        bail!(INVALID_NTILE_ARGUMENT, "argument of ntile must be greater than zero")
                    }
                    Some(buckets) => (ntile::ntile_udwf(), vec![lit(buckets)], Type::INT4),
                    None => return Typed::null(Type::INT4),
                }
            }
            ("first_value" | "last_value", [value]) if excludes => {
                let Typed { expr, ty } = self.settle(value.clone())?;
                return Ok(match name {
                    "last_value" => self.emit_general(Task::Last, vec![expr], over, ty.computed()),
                    _ => self.emit_general(Task::Nth, vec![expr, lit(1)], over, ty.computed()),
                });
            }
            ("nth_value", [value, position])
                if is_count(position) && (excludes || varies(position)) =>
            {
                let Typed { expr, ty } = self.settle(value.clone())?;
                let position = self.convert(position.clone(), Type::INT4, Coercion::Implicit)?;
                return Ok(self.emit_general(
                    Task::Nth,
                    vec![expr, position.expr],
                    over,
                    ty.computed(),
                ));
            }
            ("first_value" | "last_value", [value]) => {
                let value = self.settle(value.clone())?;
                let function = if name == "first_value" {
                    nth_value::first_value_udwf()
                } else {
                    nth_value::last_value_udwf()
                };
                return Ok(self.emit_window(
                    function.into(),
                    vec![value.expr],
                    None,
                    over,
                    value.ty.computed(),
                ));
            }
            ("nth_value", [value, position]) if is_count(position) => {
                let value = self.settle(value.clone())?;
                return match self.count_argument(name, position)? {
                    Some(..=0) => bail!(
                        INVALID_NTH_VALUE_ARGUMENT,
                        "argument of nth_value must be greater than zero"
                    ),
                    Some(position) => Ok(self.emit_window(
                        nth_value::nth_value_udwf().into(),
                        vec![value.expr, lit(position)],
                        None,
                        over,
                        value.ty.computed(),
                    )),
                    None => Typed::null(value.ty),
                };
            }
            ("lag" | "lead", [value, rest @ ..])
                if rest.len() <= 2 && rest.first().is_none_or(is_count) =>
            {
                return self.shifted(name, value, rest, over);
            }
            _ => return Err(no_such_function(name, &types_of(&arguments))),
        };
        // DataFusion counts in unsigned numbers.
        let value = self.emit_window(function.into(), inputs, None, over, ty);
        Ok(Typed::new(cast(value.expr, ty.arrow()), ty))
    }

    fn shifted(&mut self, name: &str, value: &Typed, rest: &[Typed], over: &Over) -> Result<Typed> {
        let (mut values, ty) =
            self.unify([value].into_iter().chain(rest.get(1)).cloned().collect(), name)?;
        let (ty, default) = (ty.computed(), values.pop_if(|_| rest.len() == 2));
        let offset = rest.first().cloned().unwrap_or(Typed::constant(1, Type::INT4));
        let is_lag = name == "lag";
        let (function, offset) = if varies(&offset) {
            let task = if is_lag { Task::Lag } else { Task::Lead };
            let function = GeneralWindow::udf(task, Exclusion::NoOthers, self.context.clone());
            (function, self.convert(offset, Type::INT4, Coercion::Implicit)?.expr)
        } else {
            let Some(offset) = self.count_argument(name, &offset)? else { return Typed::null(ty) };
            (if is_lag { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() }, lit(offset))
        };
        // A NULL offset gives NULL, and not the default.
        let default = default.map(|default| match offset {
            Expr::Literal(..) => default,
            _ => build::case(vec![(offset.clone().is_not_null(), default)], None),
        });
        let mut shift = |value: Expr| {
            self.emit_window(function.clone().into(), vec![value, offset.clone()], None, over, ty)
        };
        let shifted = shift(values.swap_remove(0));
        Ok(match default {
            Some(default) => Typed::new(
                build::case(vec![(shift(lit(true)).expr, shifted.expr)], Some(default)),
                ty,
            ),
            None => shifted,
        })
    }
}

fn varies(argument: &Typed) -> bool {
    reads_rows(&argument.expr) || argument.expr.is_volatile()
}

/// The type in which an offset is added to a RANGE's key, with room for any offset and sum.
fn range_key_type(ty: Type) -> Type {
    match exact_digits(ty) {
        Some((precision, scale)) if precision < 28 => Type::inferred_decimal(38, scale + 6),
        _ if ty.is_float() => Type::FLOAT8,
        _ if ty.is(Base::Date) => Type::TIMESTAMP,
        _ if ty.is(Base::Time) => Type::INTERVAL,
        _ => ty.computed(),
    }
}

fn check_frame(start: &ast::WindowFrameBound, end: &ast::WindowFrameBound) -> Result<()> {
    use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
    match (start, end) {
        (Following(None), _)
        | (_, Preceding(None))
        | (Following(_), CurrentRow | Preceding(_))
        | (CurrentRow, Preceding(_)) => {
            bail!(WINDOWING_ERROR, "a frame cannot start at {start} and end at {end}")
        }
        _ => Ok(()),
    }
}
