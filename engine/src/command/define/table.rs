//! CREATE [OR REPLACE] TABLE.

use std::sync::Arc;

use firesteel_catalog::{
    Change, Column, Definition, FileSource, Index, Location, Oid, Privileges, Relation,
    RelationKind, Result, Rule, View, bail,
};

use super::dependents::{describe, foreign_keys_to, refusal};
use super::draft::{Draft, position_of, stored_columns};
use super::layout;
use super::naming::{require_kind, require_lasting};
use super::sequence::{explicit_default, is_identity, owned_sequences};
use crate::bind::{Binder, Parameter};
use crate::connection::{Connection, Lock, Rows};
use crate::parse::{
    At, CreateTable, DeclaredColumn, DeclaredConstraint, DeclaredRule, Element, Name, ObjectKind,
    SequenceOptions, Statement, TableContents, parse_index,
};
use crate::postgres::names::Resolver;
use crate::storage;
use crate::write::Shape;

/// What a new table is to have.
#[derive(Default)]
struct Parts {
    columns: Vec<DeclaredColumn>,
    constraints: Vec<DeclaredConstraint>,
    indexes: Vec<Index>,
    rows: Option<(Shape, Rows)>,
}

fn plain(column: Column) -> DeclaredColumn {
    DeclaredColumn { column, counter: None, constraints: Vec::new() }
}

impl Connection {
    /// Gives the command tag.
    pub(super) async fn create_table(
        &mut self,
        statement: &Statement,
        table: &CreateTable,
        parameters: &[Parameter],
    ) -> Result<String> {
        let has_query = matches!(table.contents, TableContents::Query { .. });
        let tag = if has_query { "CREATE TABLE AS" } else { "CREATE TABLE" }.to_owned();
        let schema = self.creation_schema(&table.name, table.is_temporary)?;
        if table.drops_at_commit
            && !self.context.catalog().schema(schema).is_some_and(|own| own.is_temporary())
        {
            bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables");
        }
        let old =
            if table.or_replace { self.lock_replaced(schema, &table.name).await? } else { None };
        if old.is_none() && !self.is_new(schema, table.name.last(), table.if_not_exists)? {
            return Ok(tag);
        }
        let parts = match &table.contents {
            TableContents::Empty(elements) => self.declared_parts(elements)?,
            TableContents::Query { column_names, with_data, .. } => {
                self.queried_parts(statement, column_names, *with_data, parameters).await?
            }
            TableContents::Files { columns, format, location, options, folder_columns } => {
                let mut source = FileSource::new(
                    Location::parse(location)?,
                    storage::format_named(format)?,
                    options.clone(),
                );
                (source.has_declared_columns, source.folder_columns) =
                    (!columns.is_empty(), folder_columns.clone());
                let source = storage::with_default_options(source, &self.context.settings());
                let found = self.examine_files(source, columns).await?;
                folder_columns
                    .iter()
                    .try_for_each(|own| position_of(table.name.last(), &found.1, own).map(drop))?;
                return self.create_external(schema, table, found, old).await.map(|()| tag);
            }
            TableContents::Remote(options) => {
                let found = self.examine_remote(table.name.last(), options).await?;
                return self.create_external(schema, table, found, old).await.map(|()| tag);
            }
        };
        let count = self.create_managed(schema, table, parts, old).await?;
        Ok(count.map_or(tag, |count| format!("SELECT {count}")))
    }

    /// Locks the relation that OR REPLACE would replace, if there is one.
    pub(super) async fn lock_existing(
        &mut self,
        schema: Oid,
        name: &Name,
    ) -> Result<Option<Arc<Relation>>> {
        let catalog = self.context.catalog();
        let Some(own) = catalog
            .schema(schema)
            .filter(|_| catalog.relation_named(schema, name.last()).is_some())
        else {
            return Ok(None);
        };
        let name =
            Name { parts: vec![own.name.clone(), name.last().to_owned()], place: name.place };
        let found = self.lock_object("CREATE", &name, "relation", true).await?;
        Ok(found.filter(|(_, is_index)| !is_index).map(|(relation, _)| relation))
    }

    async fn lock_replaced(&mut self, schema: Oid, name: &Name) -> Result<Option<Arc<Relation>>> {
        let Some(old) = self.lock_existing(schema, name).await? else { return Ok(None) };
        require_kind(&old, ObjectKind::Table)?;
        require_lasting(&old)?;
        let catalog = self.context.catalog();
        let keys = foreign_keys_to(&catalog, &old).filter(|key| key.table.oid != old.oid);
        let keys: Vec<String> = keys.map(|key| key.describe()).collect();
        match keys.is_empty() {
            true => Ok(Some(old)),
            false => Err(refusal("replace", &format!("table {}", old.name), &keys)),
        }
    }

    fn declared_parts(&self, elements: &[Element]) -> Result<Parts> {
        let mut parts = Parts::default();
        for element in elements {
            match element {
                Element::Column(column) => {
                    parts.constraints.extend_from_slice(&column.constraints);
                    parts.columns.push(DeclaredColumn::clone(column));
                }
                Element::Constraint(constraint) => parts.constraints.push(constraint.clone()),
                Element::Like(name, included) => self.copy_parts(name, included, &mut parts)?,
            }
        }
        Ok(parts)
    }

    /// Adds what `LIKE name` stands for.
    fn copy_parts(&self, name: &Name, included: &[&str], parts: &mut Parts) -> Result<()> {
        let resolver = Resolver::new(&self.context);
        let (source, catalog) =
            (resolver.require_relation(&name.parts).at(name.place)?, &resolver.catalog);
        resolver.rights().require(source, Privileges::SELECT)?;
        if source.sequence().is_some() {
            bail!(WRONG_OBJECT_TYPE, "relation \"{}\" is invalid in LIKE clause", source.name);
        }
        let has = |property| included.contains(&property);
        for old in source.columns.iter() {
            let column = Column {
                nullable: old.nullable,
                default: explicit_default(catalog, old).filter(|_| has("defaults")),
                comment: old.comment.clone().filter(|_| has("comments")),
                ..Column::new(&old.name, old.ty)
            };
            let counter =
                old.counter.filter(|_| is_identity(old) && has("identity")).and_then(|own| {
                    let sequence = catalog.relation(own.sequence)?.sequence()?;
                    let options = SequenceOptions {
                        start: Some(sequence.start),
                        increment: Some(sequence.increment),
                        min: Some(Some(sequence.min)),
                        max: Some(Some(sequence.max)),
                        cycles: Some(sequence.cycles),
                        ..SequenceOptions::default()
                    };
                    Some((own.kind, options))
                });
            parts.columns.push(DeclaredColumn { counter, ..plain(column) });
        }
        let Some(table) = source.table() else { return Ok(()) };
        for constraint in &table.definition.constraints {
            let (name, rule) = match &constraint.rule {
                Rule::Check { sql, .. } if has("constraints") => {
                    (Some(constraint.name.clone()), DeclaredRule::Check(sql.clone()))
                }
                Rule::Primary(ids) | Rule::Unique(ids) if has("indexes") => {
                    let names = source
                        .positions(ids)?
                        .into_iter()
                        .map(|at| source.columns[at].name.clone());
                    let is_primary = matches!(constraint.rule, Rule::Primary(_));
                    (None, DeclaredRule::Key { is_primary, columns: names.collect() })
                }
                _ => continue,
            };
            parts.constraints.push(DeclaredConstraint {
                name,
                is_enforced: constraint.is_enforced,
                rule,
            });
        }
        parts.indexes.extend(table.definition.indexes.iter().filter(|_| has("indexes")).cloned());
        Ok(())
    }

    async fn queried_parts(
        &self,
        statement: &Statement,
        names: &[String],
        with_data: bool,
        parameters: &[Parameter],
    ) -> Result<Parts> {
        let own = statement.clone();
        let (outputs, rows) = if with_data {
            let bind =
                move |binder: &mut Binder| binder.bind_stored_query(own.command().as_query()?);
            let (write, rows) = self.run_plan(false, true, parameters, bind).await?;
            let width = write.shape.file_number.unwrap_or(rows.columns.len());
            (rows.columns[..width].to_vec(), Some((write.shape, rows)))
        } else {
            let bind = move |binder: &mut Binder| {
                Ok(binder.bind_query(own.command().as_query()?)?.columns)
            };
            (self.bind(parameters, bind).await?, None)
        };
        let columns = stored_columns(&outputs, names)?.into_iter().map(plain).collect();
        Ok(Parts { columns, rows, ..Parts::default() })
    }

    /// Gives the number of rows, if there was a query to run.
    async fn create_managed(
        &mut self,
        schema: Oid,
        table: &CreateTable,
        parts: Parts,
        old: Option<Arc<Relation>>,
    ) -> Result<Option<u64>> {
        let old = self.kept_if(old, |old| old.table().is_some()).await?;
        let mut draft = self.new_draft(schema, table.name.last());
        if let Some(old) = &old {
            let Definition { folder, columns_made, .. } = &*old.as_table()?.definition;
            (draft.head.oid, draft.definition.folder) = (old.oid, folder.clone());
            (draft.definition.columns_made, draft.head.access) =
                (*columns_made, old.access.clone());
        }
        if table.drops_at_commit {
            self.drop_at_commit(draft.head.oid)?;
        }
        draft.head.comment = table.comment.clone();
        parts.columns.iter().for_each(|declared| draft.push(declared.column.clone()));
        draft.check()?;
        draft.definition.layout =
            layout::resolve(&table.layout, &draft, draft.definition.layout.oid)?;
        match &old {
            Some(old) => self.replace_table(old, &draft).await?,
            None => self.apply(Change::CreateRelation(draft.relation()))?,
        }
        for (column, declared) in draft.columns.iter_mut().zip(&parts.columns) {
            if let Some(counter) = &declared.counter {
                self.add_counter(&draft.head, column, counter)?;
            }
        }
        self.check_defaults(&mut draft.columns).await?;
        self.save(&draft)?;
        self.add_constraints(&mut draft, &parts.constraints).await?;
        for index in &parts.indexes {
            self.add_index(&mut draft, None, index.is_unique, &parse_index(&index.sql)?).await?;
        }
        let Some((shape, rows)) = parts.rows else { return Ok(None) };
        self.store(&self.current(draft.head.oid)?, shape, rows).await.map(Some)
    }

    /// Drops `old` unless it `is_same_kind` as what replaces it, since only then can it go on.
    pub(super) async fn kept_if(
        &mut self,
        old: Option<Arc<Relation>>,
        is_same_kind: fn(&Relation) -> bool,
    ) -> Result<Option<Arc<Relation>>> {
        match old {
            Some(old) if !is_same_kind(&old) => {
                let subject = format!("table {}", old.name);
                self.drop_relations(vec![old.oid], &subject, false).await.map(|()| None)
            }
            kept => Ok(kept),
        }
    }

    /// Views go on to read the new columns that have the names and types of the old.
    async fn replace_table(&mut self, old: &Arc<Relation>, draft: &Draft) -> Result<()> {
        self.clear(std::slice::from_ref(old))?;
        self.apply(Change::Load(old.oid, None))?;
        self.save(draft)?;
        let successor = |seen: &Column| {
            let before = old.position(seen.id).ok().map(|at| &old.columns[at]);
            let is_like =
                |new: &&Column| before.is_some_and(|old| old.name == new.name && old.ty == new.ty);
            Column {
                id: draft.columns.iter().find(is_like).map_or(seen.id, |new| new.id),
                ..seen.clone()
            }
        };
        let repoint = |view: &mut View| {
            for used in view.references.values_mut().filter(|used| used.oid == old.oid) {
                used.columns = used.columns.iter().map(successor).collect();
            }
        };
        for reader in self.readers(old.oid) {
            let mut reader =
                Relation::clone(&*self.lock_relation(reader.oid, Lock::Exclusive).await?);
            match &mut reader.kind {
                RelationKind::View(view) => repoint(view),
                RelationKind::Table(table) => {
                    let materialized = &mut Arc::make_mut(&mut table.definition).materialized;
                    materialized.iter_mut().for_each(|own| repoint(&mut own.query));
                }
                _ => {}
            }
            self.apply(Change::ReplaceRelation(reader))?;
        }
        self.require_working_views(old).await?;
        self.drop_relations(owned_sequences(old).collect(), &format!("table {}", old.name), false)
            .await
    }

    pub(super) async fn require_working_views(&self, old: &Relation) -> Result<()> {
        let broken = self.broken_views(old.oid).await?;
        if broken.is_empty() {
            return Ok(());
        }
        let views: Vec<String> = broken.iter().map(|view| describe(view)).collect();
        Err(refusal("replace", &format!("table {}", old.name), &views)
            .with_hint("The new table must have the columns that they use, with the same types."))
    }
}
