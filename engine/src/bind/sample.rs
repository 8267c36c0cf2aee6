//! TABLESAMPLE, as PostgreSQL and Spark write it. Every method draws each row by itself.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, lit};
use firesteel_catalog::{Error, Result, Type, bail};
use sqlparser::ast::{TableSample, TableSampleKind, TableSampleUnit};

use super::Binder;
use crate::plan::build;

impl Binder<'_> {
    pub(super) fn sampled(
        &mut self,
        plan: LogicalPlan,
        sample: &TableSampleKind,
    ) -> Result<LogicalPlan> {
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            sample;
        let TableSample {
            quantity: Some(quantity),
            seed: None,
            bucket: None,
            offset: None,
            name,
            ..
        } = &**sample
        else {
            return Err(Error::unsupported("TABLESAMPLE with a seed, a bucket or an offset"));
        };
        if name.is_none() && quantity.unit.is_none() {
            bail!(SYNTAX_ERROR, "TABLESAMPLE needs a method, or PERCENT or ROWS");
        }
        let is_count = quantity.unit == Some(TableSampleUnit::Rows);
        let amount = self.expr(&quantity.value)?;
        let amount =
            self.assign(amount, if is_count { Type::INT8 } else { Type::FLOAT8 }, "TABLESAMPLE")?;
        match self.constant(&amount, "a TABLESAMPLE size")? {
            None => Ok(plan),
            Some(ScalarValue::Int64(Some(rows @ 0..))) => Ok(build::limit(plan, None, Some(rows))),
            Some(ScalarValue::Float64(Some(percent @ 0.0..=100.0))) => {
                let draw = self.call_named("random", Vec::new())?;
                build::filter(plan, vec![draw.expr.lt(lit(percent / 100.0))])
            }
            Some(_) if is_count => {
                bail!(INVALID_SAMPLE_SIZE, "sample size must not be negative or null")
            }
            Some(_) => bail!(INVALID_SAMPLE_SIZE, "sample percentage must be between 0 and 100"),
        }
    }
}
