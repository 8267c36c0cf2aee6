//! CREATE INDEX. An index is only recorded, unless it is unique.

use firesteel_catalog::{Constraint, Error, Index, RelationKind, Result, Rule, bail};
use itertools::Itertools;

use super::constraint::require_comparable;
use super::draft::{Draft, ids};
use super::naming::default_name;
use crate::connection::Connection;
use crate::parse::{CreateIndex, IndexBody};

const METHODS: [&str; 6] = ["btree", "hash", "gin", "gist", "spgist", "brin"];

/// The columns that an index names anywhere.
pub fn mentioned(body: &IndexBody, draft: &Draft) -> Result<Vec<String>> {
    let mut names = Vec::new();
    body.map_columns(|name| {
        names.extend(draft.position(name).ok().map(|_| name.to_owned()));
        None
    })?;
    Ok(names.into_iter().unique().collect())
}

/// The columns' part of a default name. A repeated one gets a number.
fn labels(body: &IndexBody) -> Vec<String> {
    let mut labels: Vec<String> = Vec::new();
    for label in body.keys.iter().map(|key| &key.label).chain(&body.included) {
        let numbered = (1..=labels.len()).map(|number| format!("{label}{number}"));
        let mut choices = [label.clone()].into_iter().chain(numbered);
        labels.extend(choices.find(|choice| !labels.contains(choice)));
    }
    labels
}

impl Connection {
    pub(super) async fn create_index(&mut self, index: &CreateIndex) -> Result<()> {
        if index.is_concurrent {
            self.require_own_transaction("CREATE INDEX CONCURRENTLY")?;
        }
        let table = self.lock_named("CREATE INDEX", &index.table).await?;
        let mut draft = match table.kind {
            RelationKind::Table(_) => Draft::of(&table)?,
            RelationKind::Files(_) | RelationKind::Remote(_) => {
                return Err(Error::unsupported("an index on an external table"));
            }
            _ => bail!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", table.name),
        };
        if let Some(name) = &index.name
            && !self.is_new(table.schema, name, index.if_not_exists)?
        {
            return Ok(());
        }
        self.add_index(&mut draft, index.name.clone(), index.is_unique, &index.body).await
    }

    /// `draft` must be saved, and is saved again.
    pub(super) async fn add_index(
        &mut self,
        draft: &mut Draft,
        name: Option<String>,
        is_unique: bool,
        body: &IndexBody,
    ) -> Result<()> {
        let keys = self.check_index(draft, is_unique, body).await?;
        let names = if is_unique { keys } else { mentioned(body, draft)? };
        let (columns, catalog) = (ids(&draft.named(&names)?), self.context.catalog());
        let name = name.unwrap_or_else(|| {
            let is_taken = |name: &str| catalog.is_taken(draft.head.schema, name);
            default_name(&draft.head.name, &labels(body), "idx", is_taken)
        });
        let unqualified =
            body.map_columns(|name| draft.position(name).ok().map(|_| name.to_owned()))?;
        let (oid, sql) = (self.engine.catalog.new_oid(), unqualified.to_string());
        let rule = Rule::Unique(columns.clone());
        let key = Constraint { oid, name: name.clone(), is_enforced: is_unique, rule };
        draft.definition.indexes.push(Index { oid, name, is_unique, columns, sql, comment: None });
        self.save(draft)?;
        self.test_constraint(draft, key).await
    }

    /// Gives the keys that are plain columns.
    pub(super) async fn check_index(
        &self,
        draft: &Draft,
        is_unique: bool,
        body: &IndexBody,
    ) -> Result<Vec<String>> {
        let IndexBody { method, keys, included, predicate } = body;
        if !METHODS.contains(&method.as_str()) {
            bail!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist");
        }
        if is_unique && method != "btree" {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "access method \"{method}\" does not support unique indexes"
            );
        }
        let expressions = keys.iter().filter_map(|key| key.expression.as_ref());
        let tests = expressions.map(|sql| format!("({sql}) IS NULL")).chain(predicate.clone());
        for test in tests.collect_vec() {
            if is_unique {
                return Err(Error::unsupported("a unique index on expressions or with WHERE"));
            }
            self.checked_condition(draft, &test).await?;
        }
        let plain = keys.iter().filter(|key| key.expression.is_none());
        let names = plain.map(|key| key.label.clone()).unique().collect_vec();
        require_comparable(&draft.named(&names)?)?;
        draft.named(included).map(|_| names)
    }
}
