//! CRAWL: makes a table of each that a location has, and keeps those up to date.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_catalog::{
    Change, Column, FileSource, Location, Oid, Relation, RelationKind, Result, SqlState, Type,
    error,
};
use itertools::Itertools;

use super::draft::check_columns;
use crate::bind::Binder;
use crate::connection::{Connection, Lock, Outcome, Rows};
use crate::parse::{Crawl, Name, RoleName};
use crate::postgres::value::collect;
use crate::storage::{Discovered, FileTable};

pub fn columns() -> Arc<[Column]> {
    let texts = ["table_name", "action", "format", "location", "partitions", "detail"]
        .map(|name| Column::new(name, Type::TEXT));
    let mut all = texts.to_vec();
    all.insert(4, Column::new("files", Type::INT8));
    all.into()
}

/// What became of one table, or of one file or folder that is none.
struct Finding {
    name: String,
    action: &'static str,
    location: Location,
    source: Option<FileSource>,
    files: Option<usize>,
    detail: Vec<String>,
}

fn crawled(relation: &Relation) -> Option<&FileSource> {
    if let RelationKind::Files(source) = &relation.kind {
        Some(source).filter(|own| own.is_crawled)
    } else {
        None
    }
}

fn differences(old: &[Column], new: &[Column]) -> Vec<String> {
    let named = |columns: &[Column], name: &str| {
        columns.iter().find(|own| own.name == name).map(|own| own.ty)
    };
    let changed = new.iter().filter_map(|Column { name, ty, .. }| match named(old, name) {
        None => Some(format!("added column {name} {ty}")),
        Some(before) => (before != *ty).then(|| format!("column {name} was {before}, and is {ty}")),
    });
    let gone = old.iter().filter(|own| named(new, &own.name).is_none());
    changed.chain(gone.map(|own| format!("dropped column {}", own.name))).collect()
}

fn summary(findings: &[Finding]) -> Result<RecordBatch> {
    let texts = |of: &dyn Fn(&Finding) -> Option<String>| {
        collect(findings.iter().map(|own| of(own).filter(|text| !text.is_empty())))
    };
    let values = vec![
        texts(&|own| Some(own.name.clone()))?,
        texts(&|own| Some(own.action.to_owned()))?,
        texts(&|own| Some(format!("{:?}", own.source.as_ref()?.format).to_ascii_lowercase()))?,
        texts(&|own| Some(own.location.to_string()))?,
        collect(findings.iter().map(|own| own.files.map(|count| count as i64)))?,
        texts(&|own| Some(own.source.as_ref()?.folder_columns.join(", ")))?,
        texts(&|own| Some(own.detail.join("; ")))?,
    ];
    Ok(RecordBatch::try_new(Column::arrow_schema(&columns()), values)?)
}

impl Connection {
    pub(in crate::command) async fn crawl(
        &mut self,
        Crawl { location, schema, options }: &Crawl,
    ) -> Result<Outcome> {
        self.context.rights().require_server_files()?;
        if self.context.catalog().schema_named(schema).is_none() {
            self.create_schema(Some(schema), &RoleName::Current, false)?;
        }
        let place = sqlparser::tokenizer::Location::empty();
        let schema = self
            .creation_schema(&Name { parts: vec![schema.clone(), String::new()], place }, false)?;
        let location = Location::parse(location)?;
        let (index, root, options) = (self.engine.files.clone(), location.clone(), options.clone());
        let discovered =
            self.bind(&[], move |_: &mut Binder| index.discover(&root, &options)).await?;
        let mut findings = Vec::new();
        for Discovered { name, location, source, table } in discovered {
            let mut finding = Finding {
                name,
                action: "skipped",
                location,
                source: None,
                files: None,
                detail: Vec::new(),
            };
            let nothing = || {
                error!(
                    WRONG_OBJECT_TYPE,
                    "it is not, and does not hold, a Parquet, CSV or JSON file"
                )
            };
            match source.and_then(|_| table.ok_or_else(nothing)?) {
                Ok(table) => self.register(schema, table, &mut finding).await?,
                // The other tables may be as out of reach, and a job must not take that for success.
                Err(error)
                    if error.state() == SqlState::IO_ERROR && finding.location.is_remote() =>
                {
                    return Err(error);
                }
                Err(error) => finding.detail.push(error.message().to_owned()),
            }
            findings.push(finding);
        }
        let catalog = self.context.catalog();
        let tables = catalog
            .schema(schema)
            .into_iter()
            .flat_map(|own| own.relation_oids())
            .filter_map(|oid| catalog.relation(oid));
        let missing = tables.filter_map(|table| {
            let source = crawled(table).filter(|own| {
                own.location.is_within(&location)
                    && findings.iter().all(|found| found.location != own.location)
            })?;
            let detail = vec![
                "its files are gone, or are no longer one table; it was not dropped".to_owned(),
            ];
            Some(Finding {
                name: table.name.clone(),
                action: "missing",
                location: source.location.clone(),
                source: None,
                files: None,
                detail,
            })
        });
        findings.extend(missing.collect_vec());
        Ok(Outcome::Rows(
            Rows::ready(columns(), vec![summary(&findings)?]).tagged("CRAWL".to_owned()),
        ))
    }

    /// Adds or updates one table, and tells `finding` which, or why neither.
    async fn register(
        &mut self,
        schema: Oid,
        table: FileTable,
        finding: &mut Finding,
    ) -> Result<()> {
        let (catalog, notices) = (self.context.catalog(), table.notices().collect_vec());
        finding.files = Some(table.file_count());
        let (source, mut columns) = table.fixed();
        let source = finding.source.insert(FileSource { is_crawled: true, ..source }).clone();
        // It may have been renamed.
        let mut tables = catalog
            .schema(schema)
            .into_iter()
            .flat_map(|own| own.relation_oids())
            .filter_map(|oid| catalog.relation(oid));
        let old =
            tables.find(|own| crawled(own).is_some_and(|own| own.location == source.location));
        let start = self.statement_savepoint()?;
        let outcome = match old {
            _ if columns.is_empty() => Err(error!(WRONG_OBJECT_TYPE, "its files are empty")),
            _ if let Err(error) = check_columns(&columns) => Err(error),
            None => {
                let relation =
                    self.new_relation(schema, &finding.name, columns, RelationKind::Files(source));
                self.apply(Change::CreateRelation(relation)).map(|()| ("added", notices))
            }
            Some(old) => {
                // A column keeps its place and its comment, and new ones come last.
                let place =
                    |column: &Column| old.columns.iter().position(|own| own.name == column.name);
                columns.sort_by_key(|own| place(own).unwrap_or(usize::MAX));
                columns.iter_mut().for_each(|own| {
                    own.comment = place(own).and_then(|at| old.columns[at].comment.clone())
                });
                finding.name = old.name.clone();
                self.update_crawled(old, source, columns).await
            }
        };
        match outcome {
            Ok(done) => (finding.action, finding.detail) = done,
            Err(error) if matches!(&error.state().0[..2], "2B" | "42" | "54") => {
                self.undo_to(start)?;
                finding.detail.extend(
                    [Some(error.message()), error.detail()]
                        .into_iter()
                        .flatten()
                        .map(str::to_owned),
                );
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn update_crawled(
        &mut self,
        old: &Relation,
        source: FileSource,
        columns: Vec<Column>,
    ) -> Result<(&'static str, Vec<String>)> {
        let mut changes = differences(&old.columns, &columns);
        if changes.is_empty() && crawled(old) == Some(&source) {
            return Ok(("unchanged", changes));
        }
        changes.extend(
            changes.is_empty().then(|| "its format, options or partitions differ".to_owned()),
        );
        self.context.rights().require_ownership(old)?;
        let mut new = Relation::clone(&*self.lock_relation(old.oid, Lock::Exclusive).await?);
        (new.columns, new.kind) = (columns.into(), RelationKind::Files(source));
        self.apply(Change::ReplaceRelation(new))?;
        self.require_working_views(old).await.map(|()| ("changed", changes))
    }
}
