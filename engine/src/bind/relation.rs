//! What a name in FROM stands for: a WITH query, a table, a view, or the cached copy of one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::{LogicalPlan, col};
use firesteel_catalog::{
    Base, Column, ColumnId, Error, Privileges, Reference, Relation, RelationKind, Result, Type,
    View, bail, error,
};
use sqlparser::ast::{Expr, TableAlias};

use super::from::Source;
use super::scope::Scope;
use super::{Binder, Bound, BoundPlan, Named, Typed};
use crate::cache::Version;
use crate::parse::{At, Name, identifier, parse_query};
use crate::plan::{Table, TableData, build};
use crate::postgres::coercion::Coercion;
use crate::postgres::value::collect;
use crate::remote::RemoteSource;
use crate::resources::blocking;
use crate::storage::{
    FileTable, Scannable, Unlisted, fingerprint, identity_of, with_default_options,
};

/// Stands for a column that a view's table has lost. No plan has one of this name.
const DROPPED: &str = "#dropped";

/// Makes a view fail to bind wherever it names such a column.
pub(super) fn require_present(column: &Named) -> Result<()> {
    match column.value.expr.try_as_col() {
        Some(own) if own.relation.is_none() && own.name == DROPPED => {
            bail!(UNDEFINED_COLUMN, "column \"{}\" has been dropped", column.name)
        }
        _ => Ok(()),
    }
}

fn may_hide_rows(plan: &LogicalPlan) -> bool {
    match (plan, Table::scanned_by(plan).map(|table| &table.data)) {
        (LogicalPlan::Projection(own), _) => may_hide_rows(&own.input),
        (_, Some(TableData::Cached(read))) => may_hide_rows(&read.lineage),
        (_, scanned) => scanned.is_none(),
    }
}

/// `bound` is a reading of `relation`. The query sees the columns that `seen` had.
fn source(
    name: &Name,
    relation: &Relation,
    seen: &Reference,
    mut bound: Bound,
    alias: Option<&TableAlias>,
) -> Result<Source> {
    match relation.kind {
        RelationKind::Table(_) if !Arc::ptr_eq(&seen.columns, &relation.columns) => {
            let named = |column: &Column| {
                let present =
                    relation.position(column.id).ok().map(|at| bound.columns[at].value.clone());
                present.unwrap_or_else(|| Typed::new(col(DROPPED), column.ty)).named(&column.name)
            };
            bound.columns = seen.columns.iter().map(named).collect();
        }
        RelationKind::View(_) => {
            bound.columns.truncate(seen.columns.len());
            bound
                .columns
                .iter_mut()
                .zip(&*seen.columns)
                .for_each(|(own, seen)| own.name = seen.name.clone());
        }
        _ => {}
    }
    let mut scope =
        Scope::of_table(name.last(), Some(seen.schema.clone()), bound.columns).aliased(alias)?;
    scope.ranges[0].primary_key = relation.table().and_then(|table| {
        let position = |id: &ColumnId| seen.columns.iter().position(|column| column.id == *id);
        table.definition.primary_key()?.iter().map(position).collect()
    });
    Ok((bound.plan, scope))
}

impl Binder<'_> {
    pub(super) fn named_relation(
        &mut self,
        name: &Name,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        if let Some(cte) = self.ctes.iter_mut().rfind(|cte| name.parts == [cte.name.as_str()]) {
            cte.uses += 1;
            let bound = cte.bound.clone();
            self.count_copy(&bound.plan)?;
            let copy = self.renamed(bound)?;
            return Ok((
                copy.plan,
                Scope::of_table(name.last(), None, copy.columns).aliased(alias)?,
            ));
        }
        let (relation, seen) = self.find_relation(name)?;
        let qualifier = alias.map_or(name.last().to_owned(), |alias| identifier(&alias.name));
        let mut bound = self.read(&relation, &qualifier).at(name.place)?;
        if relation.view().is_some()
            && !self.reads_as_owner(&relation)
            && may_hide_rows(&bound.plan)
        {
            bound.plan = crate::plan::Marker::Barrier.over(bound.plan)?;
        }
        for (Named { value, .. }, number) in bound.columns.iter().zip(1..=i16::MAX) {
            self.origins.extend(
                value
                    .expr
                    .try_as_col()
                    .map(|column| (column.clone(), (value.ty, relation.oid, number))),
            );
        }
        source(name, &relation, &seen, bound, alias)
    }

    /// Inside a view the reader is its owner, so that a cached view has one plan for all roles.
    fn reads_as_owner(&self, relation: &Relation) -> bool {
        let own = self.resolver.rights();
        own.of(self.views.last().map_or(own.role, |view| view.access.owner))
            .holds(relation.access.owner)
    }

    /// `name VERSION AS OF version`.
    pub(super) fn old_version(
        &mut self,
        name: &Name,
        version: &Expr,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        let (current, mut seen) = self.find_relation(name)?;
        if current.table().is_none() {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table that has versions", current.name);
        }
        let version =
            self.expr(version).and_then(|value| self.assign(value, Type::INT8, "a version"))?;
        let Some(version) = version.as_integer() else {
            return Err(Error::unsupported("a version that is not a number"));
        };
        let old = blocking(|| self.engine.catalog.table_at(&current, version)).at(name.place)?;
        let table = self.engine.managed(&old)?.at_version(version);
        self.note_definition(table.identity());
        let bound = self.scan_table(&old.name, name.last(), Arc::new(table))?;
        seen.columns = old.columns.clone();
        source(name, &old, &seen, bound, alias)
    }

    /// The name by which a query may qualify the relation's own.
    pub(super) fn schema_name(&self, relation: &Relation) -> Option<String> {
        let schema = self.resolver.catalog.schema(relation.schema)?;
        Some(if schema.is_temporary() { "pg_temp".to_owned() } else { schema.name.clone() })
    }

    /// The relation, which must be readable, and how the query that is being bound knows it.
    fn find_relation(&mut self, name: &Name) -> Result<(Arc<Relation>, Reference)> {
        let (relation, seen) = self.look_up(name).at(name.place)?;
        self.authorize(|rights| rights.require(&relation, Privileges::SELECT))
            .map(|()| (relation, seen))
    }

    fn look_up(&mut self, name: &Name) -> Result<(Arc<Relation>, Reference)> {
        let Some(view) = self.views.last().and_then(|view| view.query()) else {
            let relation = self.resolver.require_relation(&name.parts)?.clone();
            let schema = self.schema_name(&relation).unwrap_or_default();
            let seen = Reference { oid: relation.oid, schema, columns: relation.columns.clone() };
            self.references.insert(name.parts.clone(), seen.clone());
            return Ok((relation, seen));
        };
        let seen = view.references.get(&name.parts);
        let found = seen.and_then(|seen| {
            Some((self.resolver.catalog.relation(seen.oid)?.clone(), seen.clone()))
        });
        found.ok_or_else(|| {
            // Nothing that a view reads can be dropped, but a path is a table for one run only.
            error!(UNDEFINED_TABLE, "relation \"{}\" does not exist", name.parts.join("."))
                .with_detail("A view reads it, and it was a path on the server's command line.")
                .with_hint("Start the server with that path again, or drop the view.")
        })
    }

    /// Plans the query of a view or a materialized view, as it was defined.
    pub fn bind_definition(&mut self, relation: &Arc<Relation>) -> Result<BoundPlan> {
        let view = relation.query().ok_or_else(|| Error::internal("a relation has no query"))?;
        let bound = self.expand_view(relation, view)?;
        self.finish(bound.plan, bound.columns)
    }

    pub(super) fn read_source(
        &mut self,
        relation: &Arc<Relation>,
        qualifier: &str,
    ) -> Result<Bound> {
        let data = match &relation.kind {
            RelationKind::View(view) => return self.expand_view(relation, view),
            RelationKind::Table(_) => return self.read_table(relation, qualifier, false),
            RelationKind::Sequence(_) => {
                self.note_definition(rand::random::<u64>());
                let (value, is_used) = self.engine.catalog.sequence_value(relation)?;
                let values = vec![
                    collect([Some(value)])?,
                    collect([Some(0i64)])?,
                    collect([Some(is_used)])?,
                ];
                TableData::Batches(vec![RecordBatch::try_new(
                    Column::arrow_schema(&relation.columns),
                    values,
                )?])
            }
            RelationKind::Files(source) => {
                let (settings, columns) = (self.context.settings(), relation.columns.clone());
                let source = with_default_options(source.clone(), &settings);
                if source.folder_columns.is_empty()
                    || self.is_tracked(identity_of(&source, &columns))
                {
                    let table =
                        self.engine.files.open(&source, &columns, settings.listing_max_age)?;
                    return self.scan_files(&relation.name, qualifier, table);
                }
                TableData::Deferred(Arc::new(Unlisted {
                    index: self.engine.files.clone(),
                    source,
                    columns,
                }))
            }
            RelationKind::Remote(table) => {
                // Nothing tells of changes there, so a cache lasts until it is refreshed.
                self.note_definition((
                    relation.oid,
                    table,
                    relation.columns.iter().map(|own| (&own.name, own.ty)).collect::<Vec<_>>(),
                ));
                let roles = self.context.roles();
                let rules = roles.rules(&self.context.identity.database);
                TableData::Deferred(Arc::new(RemoteSource {
                    password: table.secret.and_then(|key| rules.passwords.get(&key).cloned()),
                    table: table.clone(),
                    columns: relation.columns.clone(),
                    sessions: self.engine.remote_sessions.clone(),
                }))
            }
            RelationKind::System => {
                // These rows are made anew each time, so no cached copy is ever current.
                self.note_definition(rand::random::<u64>());
                TableData::Batches(vec![crate::system::rows(relation, self.context, self.engine)?])
            }
        };
        self.scan_columns(&relation.name, qualifier, &relation.columns, data)
    }

    /// With `with_row_ids`, the last column has each row's ID.
    pub(super) fn read_table(
        &mut self,
        relation: &Relation,
        qualifier: &str,
        with_row_ids: bool,
    ) -> Result<Bound> {
        let table = relation.as_table()?;
        if table.definition.materialized.as_ref().is_some_and(|view| !view.is_populated) {
            return Err(error!(
                OBJECT_NOT_IN_STATE,
                "materialized view \"{}\" has not been populated", relation.name
            )
            .with_hint("Use the REFRESH MATERIALIZED VIEW command."));
        }
        self.context.note_read(relation.oid);
        let (rows, own) = (table.rows.version(), self.engine.managed(relation)?);
        self.versions.push(Version { definition: own.identity(), rows, table: Some(relation.oid) });
        self.scan_table(
            &relation.name,
            qualifier,
            Arc::new(if with_row_ids { own.with_row_ids() } else { own }),
        )
    }

    pub(super) fn scan_files(
        &mut self,
        name: &str,
        qualifier: &str,
        table: FileTable,
    ) -> Result<Bound> {
        // Text is converted as it is read, and times then take the connection's zone.
        let has_zone = table.columns.iter().any(|column| column.ty.base == Base::TimestampTz)
            && table.has_conversions();
        let zone =
            has_zone.then(|| self.context.settings().get("TimeZone").map(str::to_owned).ok());
        self.versions.push(Version {
            definition: fingerprint((table.identity(), zone)),
            rows: table.version(),
            table: None,
        });
        if table.folder_columns.is_empty() || self.is_tracked(table.identity()) {
            return self.scan_table(name, qualifier, Arc::new(table));
        }
        let table = Arc::new(table);
        self.scan_columns(name, qualifier, &table.columns, TableData::Deferred(table.clone()))
    }

    pub(super) fn scan_table(
        &mut self,
        name: &str,
        qualifier: &str,
        table: Arc<dyn Scannable>,
    ) -> Result<Bound> {
        self.scan_columns(name, qualifier, table.columns(), TableData::Files(table.clone()))
    }

    pub(super) fn scan_columns(
        &mut self,
        name: &str,
        qualifier: &str,
        columns: &[Column],
        data: TableData,
    ) -> Result<Bound> {
        let table = Table { name: name.to_owned(), schema: Column::arrow_schema(columns), data };
        self.scan(table, qualifier, columns.iter().map(|column| (&column.name, column.ty)))
    }

    /// `columns` gives the name and type by which the query knows each of the table's columns.
    pub(super) fn scan<'n>(
        &mut self,
        table: Table,
        qualifier: &str,
        columns: impl Iterator<Item = (&'n String, Type)>,
    ) -> Result<Bound> {
        let is_new = self.qualifiers.insert(qualifier.to_owned());
        let plan =
            table.scan(&if is_new { qualifier.to_owned() } else { self.fresh(qualifier).name })?;
        let columns = build::columns(&plan)
            .into_iter()
            .zip(columns)
            .map(|(column, (name, ty))| Typed::new(column, ty).named(name));
        Ok(Bound { columns: columns.collect(), plan, order: Vec::new() })
    }

    fn expand_view(&mut self, relation: &Arc<Relation>, view: &View) -> Result<Bound> {
        if self.views.iter().any(|open| open.oid == relation.oid) {
            bail!(INVALID_RECURSION, "infinite recursion detected in view \"{}\"", relation.name);
        }
        self.note_definition((
            relation.oid,
            &view.sql,
            view.references.values().map(|own| own.oid).collect::<Vec<_>>(),
        ));
        let query = parse_query(&view.sql)?;
        // A view sees nothing of the query that uses it.
        let outside = (
            std::mem::replace(&mut self.blocks, vec![Default::default()]),
            std::mem::take(&mut self.ctes),
        );
        self.views.push(relation.clone());
        let bound = self.typed_query(&query).map_err(|error| error.without_place());
        self.views.pop();
        (self.blocks, self.ctes) = outside;
        let mut bound = bound?;
        // Files that the view reads directly may have changed their columns.
        if bound.columns.len() < relation.columns.len() {
            bail!(
                OBJECT_NOT_IN_STATE,
                "the sources of view \"{}\" no longer have its columns",
                relation.name
            );
        }
        let conform = |(found, own): (Named, &Column)| match found.value.ty.unmodified()
            == own.ty.unmodified()
        {
            true => Ok(found.value.named(&own.name)),
            false => Ok(self.convert(found.value, own.ty, Coercion::Assignment)?.named(&own.name)),
        };
        bound.columns = bound
            .columns
            .into_iter()
            .zip(relation.columns.iter())
            .map(conform)
            .collect::<Result<_>>()?;
        bound.plan = self.project(bound.plan, &mut bound.columns)?;
        Ok(bound)
    }

    /// `bound` with fresh names for its columns, so that it can appear in a plan again.
    pub(super) fn renamed(&mut self, mut bound: Bound) -> Result<Bound> {
        let mut expressions = Vec::new();
        for Named { name, value } in &mut bound.columns {
            let named;
            (named, value.expr) = self.name_freshly(name, std::mem::take(&mut value.expr));
            expressions.push(named);
        }
        Ok(Bound {
            plan: build::project(bound.plan, expressions)?,
            columns: bound.columns,
            order: Vec::new(),
        })
    }
}
