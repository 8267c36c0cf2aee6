//! A prepared scan of a few chunks of a cached table. It keeps no rows between its runs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, Literal};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::expression::one_row;
use super::fused::{FusedScanExec, Source};
use super::short::{MAX_CHUNKS, WithParameters, first_rows, may_wait};
use crate::bind::Parameter;
use crate::encoding::EncodedTable;
use crate::error::IntoDataFusion;
use crate::plan::{Table, TableData};

/// Until it runs, a parameter is the column this far past its position, where no table has one.
const FIRST_PARAMETER: usize = 1 << 30;

pub struct LookUp {
    scan: FusedScanExec,
    limit: usize,
}

fn compile(exprs: Vec<&Expr>, input: &LogicalPlan) -> Option<Vec<PhysicalExprRef>> {
    let width = input.schema().fields().len();
    let WithParameters { exprs, positions, .. } = WithParameters::compile(exprs, input)?;
    let moved = |part: PhysicalExprRef| {
        let column = part
            .downcast_ref::<Column>()
            .and_then(|own| positions.get(own.index().checked_sub(width)?));
        Ok(column.map_or(Transformed::no(part), |position| {
            Transformed::yes(Arc::new(Column::new("", FIRST_PARAMETER + position)) as _)
        }))
    };
    exprs.into_iter().map(|expr| Some(expr.transform_up(moved).ok()?.data)).collect()
}

fn scan_of(plan: &LogicalPlan) -> Option<FusedScanExec> {
    match plan {
        _ if may_wait(plan) => None,
        LogicalPlan::Filter(own) => {
            scan_of(&own.input)?.filtered(&compile(split_conjunction(&own.predicate), &own.input)?)
        }
        LogicalPlan::Projection(own) => {
            let names = own.schema.fields().iter().map(|field| field.name().clone());
            let outputs = compile(own.expr.iter().collect(), &own.input)?;
            scan_of(&own.input)?.projected(&outputs.into_iter().zip(names).collect_vec())
        }
        _ => {
            let Table { name, schema, data: TableData::Cached(_) } = Table::scanned_by(plan)?
            else {
                return None;
            };
            let nothing = Source::Held(EncodedTable::new(schema.clone(), Vec::new()));
            Some(FusedScanExec::new(
                name,
                nothing,
                Default::default(),
                &(0..schema.fields().len()).collect_vec(),
            ))
        }
    }
}

/// Puts in the parameters, and computes what then is constant. Gives nothing if that fails, as only
/// the binder knows whether the failure counts.
fn with_values(expr: &PhysicalExprRef, values: &[Parameter]) -> Option<PhysicalExprRef> {
    let constant = |part: PhysicalExprRef| {
        let position =
            part.downcast_ref::<Column>().and_then(|own| own.index().checked_sub(FIRST_PARAMETER));
        let operands = part.children();
        let value = match position.and_then(|position| values.get(position)) {
            Some(given) => given.value.clone(),
            None if !operands.is_empty() && operands.iter().all(|own| own.is::<Literal>()) => {
                ScalarValue::try_from_array(
                    &part.evaluate(&one_row().into_datafusion()?)?.into_array(1)?,
                    0,
                )?
            }
            None => return Ok(Transformed::no(part)),
        };
        Ok(Transformed::yes(Arc::new(Literal::new(value)) as PhysicalExprRef))
    };
    Some(expr.clone().transform_up(constant).ok()?.data)
}

impl LookUp {
    pub fn compile(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::Limit(limit) = plan else {
            return Some(Self { scan: scan_of(plan)?, limit: usize::MAX });
        };
        match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
            (SkipType::Literal(0), FetchType::Literal(Some(fetch @ 1..))) => {
                Some(Self { scan: scan_of(&limit.input)?, limit: fetch })
            }
            _ => None,
        }
    }

    /// Gives nothing if these values make it long, or the table has changed its columns.
    pub fn run(
        &self,
        table: EncodedTable,
        values: &[Parameter],
    ) -> Result<Option<Vec<RecordBatch>>> {
        let scan = (table.schema == *self.scan.source.schema())
            .then(|| self.scan.over(table, |expr| with_values(expr, values)));
        let Some(scan) = scan.flatten() else { return Ok(None) };
        Ok(scan.collect(MAX_CHUNKS)?.map(|batches| first_rows(batches, self.limit)))
    }
}
