//! Stores a query's rows in a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryConsumer;
use firesteel_catalog::{Change, Column, Relation, Result, bail};

use crate::connection::{Connection, Outcome, Rows};
use crate::encoding::compact;
use crate::error::FromDataFusion;
use crate::postgres::cast::cast;
use crate::postgres::coercion::Coercion;

impl Connection {
    /// Hands the rows to the client, or stores them if there is a table for them.
    pub(crate) async fn deliver(
        &mut self,
        target: Option<Arc<Relation>>,
        rows: Rows,
    ) -> Result<Outcome> {
        let Some(table) = target else { return Ok(Outcome::Rows(rows)) };
        if !self.context.catalog().schema(table.schema).is_some_and(|schema| schema.is_temporary())
        {
            self.require_writable("INSERT")?;
        }
        Ok(Outcome::Done(format!("INSERT 0 {}", self.store(&table, rows).await?)))
    }

    /// Appends all of `rows` or none, and gives their number.
    pub(super) async fn store(&mut self, table: &Relation, mut rows: Rows) -> Result<usize> {
        let (schema, types) = (Column::arrow_schema(&table.columns), rows.columns.clone());
        let memory = MemoryConsumer::new("INSERT").register(&self.engine.resources.pool);
        let (mut batches, mut count) = (Vec::new(), 0);
        while let Some(batch) = rows.next().await? {
            let mut columns = Vec::new();
            for ((values, from), to) in
                batch.columns().iter().zip(types.iter()).zip(table.columns.iter())
            {
                if !to.nullable && values.null_count() > 0 {
                    bail!(
                        NOT_NULL_VIOLATION,
                        "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                        to.name,
                        table.name
                    );
                }
                columns.push(compact(&cast(
                    values,
                    from.ty,
                    to.ty,
                    Coercion::Assignment,
                    &self.context,
                )?)?);
            }
            let options =
                arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let stored = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
            memory.try_grow(stored.get_array_memory_size()).sql()?;
            count += stored.num_rows();
            batches.push(stored);
        }
        // The table counts them from here on.
        drop(memory);
        self.apply(Change::Append(table.oid, batches)).map(|()| count)
    }
}
