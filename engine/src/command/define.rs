//! CREATE and DROP.

use std::sync::Arc;

use firesteel_catalog::{
    Change, Column, Definition, FIRST_USER_OID, FileSource, Oid, PUBLIC_SCHEMA, Reference,
    Relation, RelationKind, Result, Schema, Table, View, bail, error, folder_name,
};
use itertools::Itertools;

use crate::bind::{Binder, Parameter, Parameters};
use crate::connection::{Connection, Outcome};
use crate::parse::{At, CreateTable, CreateView, Name, ObjectKind, Statement, TableContents};
use crate::postgres::names::Resolver;
use crate::storage;

/// As in PostgreSQL.
const MAX_COLUMNS: usize = 1600;

fn is_built_in(schema: Oid) -> bool {
    schema < FIRST_USER_OID && schema != PUBLIC_SCHEMA
}

/// The columns for a table or view that holds a query's rows.
fn stored_columns(outputs: &[Column], names: &[String]) -> Result<Vec<Column>> {
    if names.len() > outputs.len() {
        bail!(SYNTAX_ERROR, "too many column names were specified");
    }
    let column = |(position, output): (usize, &Column)| {
        Column::new(names.get(position).unwrap_or(&output.name), output.ty.declarable())
    };
    Ok(outputs.iter().enumerate().map(column).collect())
}

impl Connection {
    pub(super) fn create_schema(&mut self, name: &str, if_not_exists: bool) -> Result<Outcome> {
        self.require_writable("CREATE SCHEMA")?;
        if name.starts_with("pg_") {
            return Err(error!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
                .with_hint("The prefix \"pg_\" is reserved for system schemas."));
        }
        match if_not_exists && self.context.catalog().schema_named(name).is_some() {
            true => self.context.notice(format!("schema \"{name}\" already exists, skipping")),
            false => {
                self.apply(Change::CreateSchema(Schema::new(self.engine.catalog.new_oid(), name)))?
            }
        }
        Outcome::done("CREATE SCHEMA")
    }

    /// The schema that a new relation goes in. A connection's temporary one is made on first use.
    fn creation_schema(&mut self, name: &Name, is_temporary: bool) -> Result<Oid> {
        self.require_writable("CREATE")?;
        let context = self.context.clone();
        let resolver = Resolver::new(&context);
        let (written, temporary) =
            (resolver.split(&name.parts)?.0, resolver.temporary_schema_name());
        let schema = match written {
            Some(other) if other != "pg_temp" && other != temporary => {
                resolver.require_schema(other).at(name.place)?
            }
            None if !is_temporary => *resolver.search_path(false).first().ok_or_else(|| {
                error!(UNDEFINED_SCHEMA, "no schema has been selected to create in")
            })?,
            _ if let Some(existing) = resolver.schema(&temporary) => existing,
            _ => {
                let oid = self.engine.catalog.new_oid();
                return self.apply(Change::CreateSchema(Schema::new(oid, temporary))).map(|()| oid);
            }
        };
        if is_temporary && !schema.is_temporary() {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot create temporary relation in non-temporary schema"
            );
        }
        if is_built_in(schema.oid) || resolver.is_private_to_another(schema.oid) {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied to create \"{}.{}\"",
                schema.name,
                name.last()
            );
        }
        Ok(schema.oid)
    }

    fn new_relation(
        &self,
        schema: Oid,
        name: &Name,
        columns: Vec<Column>,
        kind: RelationKind,
    ) -> Result<Relation> {
        if let Some(repeated) = columns.iter().map(|column| &column.name).duplicates().next() {
            bail!(DUPLICATE_COLUMN, "column \"{repeated}\" specified more than once");
        }
        if columns.len() > MAX_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns");
        }
        Ok(Relation::new(self.engine.catalog.new_oid(), schema, name.last(), columns, kind))
    }

    pub(super) async fn create_table(
        &mut self,
        statement: &Statement,
        table: &CreateTable,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let schema = self.creation_schema(&table.name, table.is_temporary)?;
        if table.if_not_exists
            && self.context.catalog().relation_named(schema, table.name.last()).is_some()
        {
            self.context
                .notice(format!("relation \"{}\" already exists, skipping", table.name.last()));
            return Outcome::done("CREATE TABLE");
        }
        let (mut kind, mut rows, mut definition) = (None, None, Definition::default());
        let columns = match &table.contents {
            TableContents::Empty { columns, keys } => {
                let mut columns = columns.clone();
                columns.iter_mut().for_each(|column| column.id = definition.new_column_id());
                definition.constraints = super::keys::resolve(
                    keys,
                    table.name.last(),
                    &mut columns,
                    &self.engine.catalog,
                )?;
                let mut binder = Binder::new(&self.engine, &self.context, Parameters::Values(&[]));
                columns.iter().try_for_each(|column| binder.bind_default(column).map(drop))?;
                columns
            }
            TableContents::Query { column_names, with_data, .. } => {
                let own = statement.clone();
                let bind =
                    move |binder: &mut Binder| binder.bind_stored_query(own.command().as_query()?);
                let (write, result) = self.run_plan(false, true, parameters, bind).await?;
                let width = write.shape.file_number.unwrap_or(result.columns.len());
                let mut columns = stored_columns(&result.columns[..width], column_names)?;
                columns.iter_mut().for_each(|column| column.id = definition.new_column_id());
                rows = with_data.then_some((write.shape, result));
                columns
            }
            TableContents::Files { columns, format, location, options } => {
                let (location, format) =
                    (storage::locate(location)?, storage::format_named(format)?);
                let source = FileSource {
                    location,
                    format,
                    options: options.clone(),
                    has_declared_columns: !columns.is_empty(),
                    is_for_this_run: false,
                };
                let (engine, own, declared) =
                    (self.engine.clone(), source.clone(), columns.clone());
                let open = move |_: &mut Binder| {
                    engine.files.open(&own, own.has_declared_columns.then_some(&declared))
                };
                let files = self.wait(self.spawn(&[], open, async |opened, _| opened)).await?;
                files.notices().for_each(|notice| self.context.notice(notice));
                kind = Some(RelationKind::Files(source));
                files.columns
            }
        };
        let mut relation = self.new_relation(schema, &table.name, columns, RelationKind::System)?;
        let schema_name = self
            .context
            .catalog()
            .schema(schema)
            .map(|own| folder_name(&own.name))
            .unwrap_or_default();
        definition.folder =
            format!("{schema_name}/{}_{}", folder_name(&relation.name), relation.oid);
        definition.layout.oid = self.engine.catalog.new_oid();
        relation.kind = kind.unwrap_or_else(|| RelationKind::Table(Table::new(definition)));
        let oid = relation.oid;
        self.apply(Change::CreateRelation(relation))?;
        match rows {
            Some((shape, rows)) => Ok(Outcome::Done(format!(
                "SELECT {}",
                self.store(&self.current(oid)?, shape, rows).await?
            ))),
            None => Outcome::done("CREATE TABLE"),
        }
    }

    pub(super) async fn create_view(
        &mut self,
        statement: &Statement,
        view: &CreateView,
    ) -> Result<Arc<Relation>> {
        let statement = statement.clone();
        let bind = move |binder: &mut Binder| {
            let bound = binder.bind_query(statement.command().as_query()?)?;
            Ok((bound.columns, std::mem::take(&mut binder.references)))
        };
        let (outputs, references) =
            self.wait(self.spawn(&[], bind, async |bound, _| bound)).await?;
        let catalog = self.context.catalog();
        let is_temporary = |&Reference { oid, .. }: &Reference| {
            catalog
                .relation(oid)
                .and_then(|used| catalog.schema(used.schema))
                .is_some_and(Schema::is_temporary)
        };
        let reads_temporary = references.values().any(is_temporary);
        if reads_temporary && !view.is_temporary {
            self.context.notice(format!("view \"{}\" will be a temporary view", view.name.last()));
        }
        let schema = self.creation_schema(&view.name, view.is_temporary || reads_temporary)?;
        let kind = RelationKind::View(View { sql: view.sql.clone(), references });
        let mut relation = self.new_relation(
            schema,
            &view.name,
            stored_columns(&outputs, &view.column_names)?,
            kind,
        )?;
        let Some(old) =
            catalog.relation_named(schema, view.name.last()).filter(|_| view.or_replace)
        else {
            return self.apply(Change::CreateRelation(relation.clone())).map(|()| relation.into());
        };
        if old.view().is_none() {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a view", old.name);
        }
        if !relation.columns.starts_with(&old.columns) {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot drop, rename or change the type of a column of view \"{}\"",
                old.name
            );
        }
        relation.oid = old.oid;
        self.apply(Change::ReplaceRelation(relation.clone())).map(|()| relation.into())
    }

    pub(super) fn drop_objects(
        &mut self,
        kind: ObjectKind,
        names: &[Name],
        if_exists: bool,
        cascade: bool,
    ) -> Result<Outcome> {
        let noun = match kind {
            ObjectKind::Schema => "schema",
            ObjectKind::Table => "table",
            ObjectKind::View => "view",
        };
        self.require_writable("DROP")?;
        let context = self.context.clone();
        let (resolver, mut schemas, mut relations) =
            (Resolver::new(&context), Vec::new(), Vec::new());
        for name in names {
            let (schema, relation) = match kind {
                ObjectKind::Schema => (resolver.schema(name.last()).map(|schema| schema.oid), None),
                _ => resolver
                    .relation(&name.parts)?
                    .map(|relation| (relation.schema, relation))
                    .unzip(),
            };
            match (schema, relation) {
                (None, _) if if_exists => {
                    context.notice(format!("{noun} \"{}\" does not exist, skipping", name.last()))
                }
                (None, _) if kind == ObjectKind::Schema => {
                    bail!(UNDEFINED_SCHEMA, "schema \"{}\" does not exist", name.last())
                }
                (None, _) => bail!(UNDEFINED_TABLE, "{noun} \"{}\" does not exist", name.last()),
                (Some(schema), _)
                    if is_built_in(schema) || resolver.is_private_to_another(schema) =>
                {
                    bail!(
                        INSUFFICIENT_PRIVILEGE,
                        "permission denied: \"{}\" belongs to the system",
                        name.last()
                    )
                }
                (_, Some(relation)) if relation.noun() != noun => {
                    bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {noun}", relation.name)
                }
                (_, Some(relation)) => relations.push(relation.oid),
                (Some(schema), None) => schemas.push(schema),
            }
        }
        self.drop_all(schemas.into_iter().unique().collect(), relations, cascade)?;
        Ok(Outcome::Done(format!("DROP {}", noun.to_ascii_uppercase())))
    }

    fn drop_all(
        &mut self,
        schemas: Vec<Oid>,
        mut relations: Vec<Oid>,
        cascade: bool,
    ) -> Result<()> {
        let catalog = self.context.catalog();
        if cascade {
            relations.extend(
                schemas
                    .iter()
                    .filter_map(|&oid| catalog.schema(oid))
                    .flat_map(Schema::relation_oids),
            );
            for dependent in catalog.dependents(&relations) {
                self.context.notice(format!("drop cascades to view {}", dependent.name));
                relations.push(dependent.oid);
            }
        }
        self.apply(Change::DropRelations(relations))?;
        schemas.into_iter().try_for_each(|schema| self.apply(Change::DropSchema(schema)))
    }

    pub(crate) fn drop_temporary_objects(&mut self) -> Result<()> {
        let schema = Resolver::new(&self.context).schema("pg_temp").map(|schema| schema.oid);
        schema.map_or(Ok(()), |schema| self.drop_all(vec![schema], Vec::new(), true))
    }
}
