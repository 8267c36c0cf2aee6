//! Runs constant queries, key look-ups and INSERT … VALUES on the caller's task.
//!
//! Optimizing and scheduling take far longer than such a statement's work. This interprets the
//! bound plan directly, with the same expressions as any other plan.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, Projection, SkipType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::filter::batch_filter;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::expression::{all_true, compile_all, compile_conjuncts, one_row};
use super::fused::{FusedScanExec, Source};
use crate::bind::Parameter;
use crate::error::FromDataFusion;
use crate::plan::inspect::{contains, each_expression, replace, walk};
use crate::plan::{Table, TableData};
use crate::postgres::context::Context;

/// A statement is short only if it reads at most this many rows of a table in memory...
const MAX_ROWS: usize = 1 << 16;
/// ...or this many chunks of a cached one.
pub(super) const MAX_CHUNKS: usize = 2;

pub enum ShortPlan {
    OneRow,
    Batches(Vec<RecordBatch>),
    Cached(FusedScanExec),
    Filter(Box<ShortPlan>, PhysicalExprRef),
    Project {
        input: Box<ShortPlan>,
        /// The parameters that follow the input's columns, and the schema of both.
        parameters: Option<(Vec<usize>, SchemaRef)>,
        outputs: Vec<PhysicalExprRef>,
        schema: SchemaRef,
    },
    Union(Vec<ShortPlan>),
    Limit(Box<ShortPlan>, usize),
}

/// The caller's task must not be made to wait.
pub(super) fn may_wait(node: &LogicalPlan) -> bool {
    let is_sleep =
        |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.name() == "pg_sleep");
    let mut sleeps = false;
    each_expression(node, |expr| sleeps |= contains(expr, is_sleep));
    sleeps
}

impl ShortPlan {
    /// Gives nothing if `plan` is not short.
    pub fn compile(plan: &LogicalPlan, context: &Context) -> Option<Self> {
        Self::translate(plan, context.statement_number()).filter(Self::is_cheap)
    }

    fn translate(plan: &LogicalPlan, statement: u64) -> Option<Self> {
        Some(match plan {
            _ if may_wait(plan) => return None,
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => Self::OneRow,
            LogicalPlan::TableScan(scan) => match Table::of(scan).ok()? {
                Table { data: TableData::Batches(batches), .. } => Self::Batches(batches.clone()),
                Table { data: TableData::Files(table), .. } => {
                    Self::Batches(table.in_memory(MAX_ROWS)?.ok()?)
                }
                Table { data: TableData::Cached(read), name, schema } => {
                    let table = read.hold_if_resident(statement)?;
                    Self::Cached(FusedScanExec::new(
                        name,
                        Source::Held(table),
                        Default::default(),
                        &(0..schema.fields().len()).collect_vec(),
                    ))
                }
                _ => return None,
            },
            LogicalPlan::Filter(filter) => {
                let conjuncts = compile_conjuncts(&filter.predicate, filter.input.schema()).ok()?;
                match Self::translate(&filter.input, statement)? {
                    Self::Cached(scan) => Self::Cached(scan.filtered(&conjuncts)?),
                    input => Self::Filter(Box::new(input), all_true(conjuncts)),
                }
            }
            LogicalPlan::Projection(projection) => {
                Self::project(Self::translate(&projection.input, statement)?, projection)?
            }
            LogicalPlan::Union(union) => Self::Union(
                union
                    .inputs
                    .iter()
                    .map(|input| Self::translate(input, statement))
                    .collect::<Option<_>>()?,
            ),
            LogicalPlan::Limit(limit) => {
                match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                    (SkipType::Literal(0), FetchType::Literal(Some(fetch @ 1..))) => {
                        Self::Limit(Box::new(Self::translate(&limit.input, statement)?), fetch)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    fn project(input: Self, projection: &Projection) -> Option<Self> {
        let WithParameters { exprs: outputs, positions, visible } =
            WithParameters::compile(projection.expr.iter().collect(), &projection.input)?;
        let fields = projection
            .schema
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(arrow::datatypes::Schema::new(fields.collect_vec()));
        if let Self::Cached(scan) = &input {
            let named = outputs
                .into_iter()
                .zip(schema.fields().iter().map(|field| field.name().clone()))
                .collect_vec();
            return scan.projected(&named).filter(|_| positions.is_empty()).map(Self::Cached);
        }
        let parameters = (!positions.is_empty()).then(|| (positions, visible.inner().clone()));
        Some(Self::Project { input: Box::new(input), parameters, outputs, schema })
    }

    fn is_cheap(&self) -> bool {
        match self {
            Self::OneRow => true,
            Self::Batches(batches) => {
                batches.iter().map(RecordBatch::num_rows).sum::<usize>() <= MAX_ROWS
            }
            Self::Cached(scan) => scan.reads_at_most(MAX_CHUNKS),
            // The optimizer would spare the rows past a limit from being computed, and so from
            // failing.
            Self::Limit(input, _) if matches!(**input, Self::Project { .. }) => {
                !input.reads_tables()
            }
            Self::Filter(input, _) | Self::Project { input, .. } | Self::Limit(input, _) => {
                input.is_cheap()
            }
            Self::Union(inputs) => inputs.iter().all(Self::is_cheap),
        }
    }

    /// If not, the plan holds no rows that can change, and may be kept and run again.
    pub fn reads_tables(&self) -> bool {
        match self {
            Self::OneRow => false,
            Self::Batches(_) | Self::Cached(_) => true,
            Self::Filter(input, _) | Self::Project { input, .. } | Self::Limit(input, _) => {
                input.reads_tables()
            }
            Self::Union(inputs) => inputs.iter().any(Self::reads_tables),
        }
    }

    pub fn run(&self, values: &[Parameter]) -> Result<Vec<RecordBatch>> {
        match self {
            Self::OneRow => Ok(vec![one_row()?]),
            Self::Batches(batches) => Ok(batches.clone()),
            Self::Cached(scan) => {
                scan.collect(MAX_CHUNKS)?.ok_or_else(|| Error::internal("a short scan is long"))
            }
            Self::Filter(input, predicate) => input
                .run(values)?
                .iter()
                .map(|batch| batch_filter(batch, predicate).sql())
                .collect(),
            Self::Union(inputs) => {
                inputs.iter().map(|input| input.run(values)).flatten_ok().collect()
            }
            Self::Limit(input, fetch) => Ok(first_rows(input.run(values)?, *fetch)),
            Self::Project { input, parameters, outputs, schema } => {
                let project = |mut batch: RecordBatch| {
                    let rows = batch.num_rows();
                    if let Some((positions, visible)) = parameters {
                        let given = positions
                            .iter()
                            .filter_map(|&position| values.get(position))
                            .map(|given| given.value.to_array_of_size(rows).sql());
                        let columns =
                            batch.columns().iter().cloned().map(Ok).chain(given).try_collect()?;
                        batch = RecordBatch::try_new(visible.clone(), columns)?;
                    }
                    let columns: Vec<ArrayRef> = outputs
                        .iter()
                        .map(|output| output.evaluate(&batch)?.into_array(rows))
                        .try_collect()
                        .sql()?;
                    Ok(RecordBatch::try_new_with_options(
                        schema.clone(),
                        columns,
                        &RecordBatchOptions::new().with_row_count(Some(rows)),
                    )?)
                };
                input.run(values)?.into_iter().map(project).collect()
            }
        }
    }
}

/// Expressions over a plan's columns, followed by the parameters that they use.
pub(super) struct WithParameters {
    pub exprs: Vec<PhysicalExprRef>,
    pub positions: Vec<usize>,
    pub visible: DFSchema,
}

impl WithParameters {
    pub fn compile(exprs: Vec<&Expr>, input: &LogicalPlan) -> Option<Self> {
        let mut placeholders = Vec::new();
        let mut note = |part: &Expr| {
            if let Expr::Placeholder(placeholder) = part {
                placeholders.extend(
                    placeholder.field.clone().filter(|field| !placeholders.contains(field)),
                );
            }
        };
        exprs.iter().for_each(|expr| walk(expr, &mut note));
        let positions = placeholders
            .iter()
            .map(|field| field.name()[1..].parse::<usize>().ok()?.checked_sub(1))
            .collect::<Option<Vec<_>>>()?;
        let visible = input
            .schema()
            .join(&DFSchema::from_unqualified_fields(placeholders.into(), Default::default()).ok()?)
            .ok()?;
        let as_column = |part: &Expr| match part {
            Expr::Placeholder(placeholder) => {
                Some(Expr::Column(Column::new_unqualified(&placeholder.id)))
            }
            _ => None,
        };
        let exprs: Vec<Expr> =
            exprs.into_iter().map(|expr| replace(expr.clone(), as_column)).try_collect().ok()?;
        let outputs = compile_all(&exprs, &visible).ok()?;
        Some(Self { exprs: outputs, positions, visible })
    }
}

pub(super) fn first_rows(batches: Vec<RecordBatch>, mut wanted: usize) -> Vec<RecordBatch> {
    let cut = |batch: RecordBatch| {
        let rows = batch.num_rows().min(wanted);
        wanted -= rows;
        batch.slice(0, rows)
    };
    batches.into_iter().map(cut).collect()
}
