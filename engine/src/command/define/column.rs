//! Adds and drops columns, and changes their types.

use arrow::array::{Array, AsArray};
use firesteel_catalog::{
    Change, Column, ColumnId, Definition, Edit, Error, Oid, Result, Rule, StoredType, Type, bail,
    error,
};
use itertools::Itertools;

use super::constraint::{require_alike, require_comparable};
use super::dependents::{describe, foreign_keys_to};
use super::draft::Draft;
use super::index::mentioned;
use super::sequence::is_identity;
use crate::bind::Binder;
use crate::connection::Connection;
use crate::error::FromDataFusion;
use crate::exec::evaluate_constant;
use crate::parse::{DeclaredColumn, SequenceOptions, parse_index};

/// Puts `new` for `old`, a column of `table`, wherever the definition of `owner` has it.
fn renumber(definition: &mut Definition, owner: Oid, table: Oid, old: ColumnId, new: ColumnId) {
    let mut lists = Vec::new();
    for constraint in &mut definition.constraints {
        let own = match &mut constraint.rule {
            Rule::Primary(columns) | Rule::Unique(columns) | Rule::Check { columns, .. } => columns,
            Rule::Foreign(key) => {
                lists.extend((key.table == table).then_some(&mut key.referenced));
                &mut key.columns
            }
        };
        lists.extend((owner == table).then_some(own));
    }
    lists.extend(
        definition.indexes.iter_mut().filter(|_| owner == table).map(|own| &mut own.columns),
    );
    lists.into_iter().flatten().filter(|id| **id == old).for_each(|id| *id = new);
}

fn require_outside_layout(draft: &Draft, column: &Column, verb: &str) -> Result<()> {
    if draft.definition.layout.columns().contains(&column.id) {
        bail!(
            INVALID_TABLE_DEFINITION,
            "cannot {verb} column \"{}\" because it is part of the layout of relation \"{}\"",
            column.name,
            draft.head.name
        );
    }
    Ok(())
}

impl Connection {
    pub(super) async fn add_column(
        &mut self,
        mut draft: Draft,
        declared: &DeclaredColumn,
        if_not_exists: bool,
    ) -> Result<()> {
        let (name, position) = (&declared.column.name, draft.columns.len());
        let is_new = match draft.position(name) {
            Ok(_) => Err(error!(
                DUPLICATE_COLUMN,
                "column \"{name}\" of relation \"{}\" already exists", draft.head.name
            )),
            Err(_) => Ok(()),
        };
        if self.unless_skipped(is_new, if_not_exists)?.is_none() {
            return Ok(());
        }
        draft.push(Column { nullable: true, ..declared.column.clone() });
        draft.check()?;
        let column = &mut draft.columns[position];
        if let Some(counter) = &declared.counter {
            self.add_counter(&draft.head, column, counter)?;
        }
        self.check_defaults(std::slice::from_mut(column)).await?;
        let has_rows = !self.current(draft.head.oid)?.as_table()?.rows.is_empty();
        if has_rows && !self.set_initial(column).await? {
            column.nullable = declared.column.nullable;
            self.rewrite(&draft, position, None).await?;
        } else {
            column.nullable = declared.column.nullable || column.initial.is_none();
            self.save(&draft)?;
            if !declared.column.nullable {
                self.forbid_nulls(&mut draft, position).await?;
                self.save(&draft)?;
            }
        }
        self.add_constraints(&mut draft, &declared.constraints).await
    }

    /// Records the value that older rows have in a new column. Gives false if they do not all
    /// have the same, or if the catalog has no place for it.
    async fn set_initial(&self, column: &mut Column) -> Result<bool> {
        let own = column.clone();
        let constant = move |binder: &mut Binder| {
            let default = binder.bind_default(&own)?;
            (!default.is_volatile()).then(|| evaluate_constant(&default)).transpose()
        };
        let Some(value) = self.bind(&[], constant).await? else { return Ok(false) };
        if value.is_null() {
            return Ok(true);
        }
        if column.ty.is_array || StoredType::of(column.ty) == StoredType::IntervalStruct {
            return Ok(false);
        }
        let spelled = self.engine.catalog.host().spell(&value.to_array().sql()?, column.ty)?;
        let text = spelled.as_string_view_opt().filter(|texts| texts.len() == 1);
        let text = text.ok_or_else(|| Error::internal("a value was not spelled as text"))?;
        column.initial = Some(text.value(0).to_owned());
        Ok(true)
    }

    /// Saves `draft`, and stores every row again with new values at `position`.
    async fn rewrite(
        &mut self,
        draft: &Draft,
        position: usize,
        using: Option<String>,
    ) -> Result<()> {
        let (old, column) = (self.current(draft.head.oid)?, draft.columns[position].clone());
        let bind = move |binder: &mut Binder| {
            binder.bind_rewrite(old.clone(), position, &column, using.as_deref())
        };
        let (write, rows) = self.run_plan(false, true, &[], bind).await?;
        // Other tables' foreign keys may stay, as the rows come back.
        self.apply(Change::Edit(draft.head.oid, Edit { clears: true, ..Edit::default() }))?;
        let table = self.save(draft)?;
        self.store(&table, write.shape, rows).await.map(drop)
    }

    pub(super) async fn drop_column(
        &mut self,
        mut draft: Draft,
        position: usize,
        cascade: bool,
    ) -> Result<()> {
        let column = draft.columns[position].clone();
        require_outside_layout(&draft, &column, "drop")?;
        for index in std::mem::take(&mut draft.definition.indexes) {
            if !mentioned(&parse_index(&index.sql)?, &draft)?.contains(&column.name) {
                draft.definition.indexes.push(index);
            }
        }
        draft.definition.constraints.retain(|own| !own.rule.columns().contains(&column.id));
        draft.columns.remove(position);
        draft.check()?;
        self.save(&draft)?;
        let subject = format!("column {} of table {}", column.name, draft.head.name);
        self.drop_stranded(draft.head.oid, &subject, true, cascade).await?;
        self.drop_relations(
            column.counter.iter().map(|own| own.sequence).collect(),
            &subject,
            cascade,
        )
        .await
    }

    /// The column takes a new ID, so that old versions' files are never read as the new type.
    pub(super) async fn change_type(
        &mut self,
        mut draft: Draft,
        position: usize,
        ty: Type,
        using: Option<String>,
    ) -> Result<()> {
        let (old, oid) = (draft.columns[position].clone(), draft.head.oid);
        if old.ty == ty && using.is_none() {
            return Ok(());
        }
        require_outside_layout(&draft, &old, "alter")?;
        let id = draft.definition.new_column_id();
        draft.columns[position] = Column { id, ty, initial: None, ..old.clone() };
        renumber(&mut draft.definition, oid, oid, old.id, id);
        draft.check()?;
        if let Some(counter) = old.counter.filter(|_| is_identity(&old)) {
            let options = SequenceOptions { ty: Some(ty), ..SequenceOptions::default() };
            self.alter_sequence(counter.sequence, &options).await?;
        }
        self.check_retyped(&draft, position).await?;
        self.rewrite(&draft, position, using).await?;
        let (catalog, table) = (self.context.catalog(), self.current(oid)?);
        let referrers =
            foreign_keys_to(&catalog, &table).filter(|own| own.key.referenced.contains(&old.id));
        for referrer in referrers.map(|own| own.table.oid).unique().collect_vec() {
            let mut child = self.lock_draft(referrer).await?;
            renumber(&mut child.definition, referrer, oid, old.id, id);
            self.save(&child)?;
            for constraint in child.definition.constraints.clone() {
                if let Rule::Foreign(key) = &constraint.rule
                    && key.table == oid
                    && key.referenced.contains(&id)
                {
                    require_alike(&constraint.name, key, &child, &draft)?;
                    self.test_constraint(&child, constraint).await?;
                }
            }
        }
        match self.broken_views(oid).await?.first() {
            Some(view) => Err(error!(
                FEATURE_NOT_SUPPORTED,
                "cannot alter type of a column used by a view or rule"
            )
            .with_detail(format!(
                "{} depends on column \"{}\"",
                describe(view),
                old.name
            ))),
            None => Ok(()),
        }
    }

    /// Checks that the table's own default, keys and indexes suit the new type of a column.
    async fn check_retyped(&self, draft: &Draft, position: usize) -> Result<()> {
        let column = draft.columns[position].clone();
        self.bind(&[], move |binder| binder.bind_default(&column).map(drop)).await?;
        for index in &draft.definition.indexes {
            self.check_index(draft, index.is_unique, &parse_index(&index.sql)?).await?;
        }
        for constraint in &draft.definition.constraints {
            match &constraint.rule {
                Rule::Primary(ids) | Rule::Unique(ids) => require_comparable(&draft.with_ids(ids))?,
                Rule::Check { sql, .. } => drop(self.checked_condition(draft, sql).await?),
                Rule::Foreign(key) if key.table == draft.head.oid => {
                    require_alike(&constraint.name, key, draft, draft)?;
                }
                Rule::Foreign(key) => {
                    require_alike(
                        &constraint.name,
                        key,
                        draft,
                        &Draft::of(&*self.current(key.table)?)?,
                    )?;
                }
            }
        }
        Ok(())
    }
}
