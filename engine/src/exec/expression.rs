//! Logical expressions to physical ones.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator, SortExpr};
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{
    PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr, conjunction, create_physical_expr,
};
use firesteel_catalog::Result;

use super::logical::{Connective, LogicalExpr};
use crate::error::FromDataFusion;

pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<PhysicalExprRef> {
    if let Expr::Column(column) = expr {
        return Ok(Arc::new(Column::new(&column.name, schema.index_of_column(column).sql()?)));
    }
    static PROPERTIES: std::sync::LazyLock<ExecutionProps> = std::sync::LazyLock::new(|| {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(Arc::default());
        properties
    });
    let compiled =
        create_physical_expr(expr, schema, &PROPERTIES, &PhysicalPlanningContext::default())
            .sql()?;
    let guard = |part: PhysicalExprRef| {
        let (connective, operator) = match part.downcast_ref::<BinaryExpr>().map(BinaryExpr::op) {
            Some(Operator::And) => (Connective::And, Operator::And),
            Some(Operator::Or) => (Connective::Or, Operator::Or),
            _ => return Ok(Transformed::no(part)),
        };
        let (mut terms, mut pending) = (Vec::new(), vec![&part]);
        while let Some(next) = pending.pop() {
            match next.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == operator) {
                Some(binary) => pending.extend([binary.right(), binary.left()]),
                None => terms.push(next.clone()),
            }
        }
        Ok(Transformed::yes(Arc::new(LogicalExpr::new(connective, terms)) as PhysicalExprRef))
    };
    Ok(compiled.transform_down(guard).sql()?.data)
}

pub fn compile_all<'e>(
    exprs: impl IntoIterator<Item = &'e Expr>,
    schema: &DFSchema,
) -> Result<Vec<PhysicalExprRef>> {
    exprs.into_iter().map(|expr| compile(expr, schema)).collect()
}

pub fn compile_conjuncts(predicate: &Expr, schema: &DFSchema) -> Result<Vec<PhysicalExprRef>> {
    compile_all(split_conjunction(predicate), schema)
}

/// One predicate, which is true where all of `conjuncts` are.
pub fn all_true(conjuncts: Vec<PhysicalExprRef>) -> PhysicalExprRef {
    /// DataFusion's AND nests one level deeper for each term.
    const MAX_NESTED: usize = 32;
    let can_fail = |term: &PhysicalExprRef| {
        term.exists(|part| Ok(part.is::<ScalarFunctionExpr>())).unwrap_or(true)
    };
    match conjuncts.len() > MAX_NESTED || conjuncts.len() > 1 && conjuncts.iter().any(can_fail) {
        true => Arc::new(LogicalExpr::new(Connective::Filter, conjuncts)),
        false => conjunction(conjuncts),
    }
}

pub fn compile_order(keys: &[SortExpr], schema: &DFSchema) -> Result<Vec<PhysicalSortExpr>> {
    let options = |key: &SortExpr| arrow::compute::SortOptions {
        descending: !key.asc,
        nulls_first: key.nulls_first,
    };
    keys.iter()
        .map(|key| Ok(PhysicalSortExpr::new(compile(&key.expr, schema)?, options(key))))
        .collect()
}

pub fn one_row() -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?)
}

pub fn evaluate_constant(expr: &Expr) -> Result<ScalarValue> {
    let value = compile(expr, &DFSchema::empty())?.evaluate(&one_row()?).sql()?;
    ScalarValue::try_from_array(&value.into_array(1).sql()?, 0).sql()
}

pub fn evaluate_all<'e>(
    exprs: impl IntoIterator<Item = &'e PhysicalExprRef>,
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    exprs
        .into_iter()
        .map(|expr| expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).sql())
        .collect()
}
