//! The rows of a table in which ALTER TABLE changes or adds a column.

use std::sync::Arc;

use firesteel_catalog::{Column, Relation, Result};

use super::{Outputs, Write};
use crate::bind::block::Clause;
use crate::bind::scope::Scope;
use crate::bind::{Binder, BoundPlan};
use crate::parse::parse_expression;

impl Binder<'_> {
    /// The rows of `table` with `column` at `position`, which may be past the last. Its values are
    /// those of `using`, or else of the column that it replaces, or else its default.
    pub fn bind_rewrite(
        &mut self,
        table: Arc<Relation>,
        position: usize,
        column: &Column,
        using: Option<&str>,
    ) -> Result<(Write, BoundPlan)> {
        self.in_block(Scope::default(), |this| {
            let (plan, target) = this.target(table, None)?;
            let mut values = target.values();
            this.block().scope = target.scope;
            let value = match (using, values.get(position)) {
                (Some(sql), _) => this
                    .in_clause(Clause::Standalone, |this| {
                        this.value_for(&parse_expression(sql)?, column)
                    })
                    .map_err(|error| error.without_place())?,
                (None, Some(old)) => this
                    .store(old.clone(), column)
                    .map_err(|error| error.with_hint("You might need to specify USING."))?,
                (None, None) => this.default_value(column)?,
            };
            match values.get_mut(position) {
                Some(old) => *old = value,
                None => values.push(value),
            }
            this.finish_write(plan, Outputs { values: Some(values), ..Outputs::default() }, None)
        })
    }
}
