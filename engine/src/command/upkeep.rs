//! OPTIMIZE, VACUUM and ANALYZE.

use std::sync::Arc;
use std::time::Duration;

use firesteel_catalog::{Privileges, Relation, RelationKind, Result, bail};

use crate::connection::{Connection, Lock, Outcome};
use crate::parse::{At, Name};
use crate::postgres::names::Resolver;
use crate::resources::blocking;
use crate::storage::{Scannable, with_default_options};
use crate::write::compaction::Effort;

fn managed_table(resolver: &Resolver, name: &Name) -> Result<Arc<Relation>> {
    let found = resolver.require_relation(&name.parts).at(name.place)?;
    resolver.rights().require_ownership(found)?;
    if found.table().is_none() {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table whose files Firesteel manages", found.name);
    }
    Ok(found.clone())
}

impl Connection {
    pub(super) async fn optimize(&mut self, name: &Name) -> Result<Outcome> {
        let table =
            self.lock("OPTIMIZE", Lock::Write, |resolver| managed_table(resolver, name)).await?;
        self.compact(table.oid, Effort::Full).await.and(Outcome::done("OPTIMIZE"))
    }

    /// Takes the samples that the first join of each table would otherwise wait for.
    pub(super) async fn analyze(&mut self, names: &[Name]) -> Result<Outcome> {
        let relations: Vec<Arc<Relation>> = {
            let resolver = Resolver::new(&self.context);
            let named = |name: &Name| {
                let found = resolver.require_relation(&name.parts).at(name.place)?;
                resolver.rights().require(found, Privileges::SELECT).map(|()| found.clone())
            };
            match names {
                [] => resolver
                    .catalog
                    .relations()
                    .filter(|own| own.table().is_some() && resolver.rights().may_read(own))
                    .cloned()
                    .collect(),
                _ => names.iter().map(named).collect::<Result<_>>()?,
            }
        };
        for relation in relations {
            let table: Arc<dyn Scannable> = match &relation.kind {
                RelationKind::Table(_) => Arc::new(self.engine.managed(&relation)?),
                RelationKind::Files(source) => {
                    let max_age = self.context.settings().listing_max_age;
                    let source = with_default_options(source.clone(), &self.context.settings());
                    Arc::new(blocking(|| {
                        self.engine.files.open(&source, &relation.columns, max_age)
                    })?)
                }
                _ => {
                    self.context
                        .notice(format!("skipping \"{}\", which is not a table", relation.name));
                    continue;
                }
            };
            for column in 0..table.columns().len() {
                blocking(|| self.executor().sample(table.clone(), column));
                tokio::task::yield_now().await;
            }
        }
        Outcome::done("ANALYZE")
    }

    /// With no names, vacuums the whole database.
    pub(super) fn vacuum(
        &mut self,
        names: &[Name],
        retention: Option<Duration>,
    ) -> Result<Outcome> {
        self.require_own_transaction("VACUUM")?;
        self.require_writable("VACUUM")?;
        let retention = retention.unwrap_or(self.context.settings().snapshot_retention);
        let resolver = Resolver::new(&self.context);
        // Versions are numbered for the whole database, so forgetting some takes them from every
        // table.
        resolver.rights().require_database_owner(&self.context.identity.database)?;
        let tables = names.iter().map(|name| managed_table(&resolver, name).map(Some));
        let tables: Vec<_> =
            tables.chain(names.is_empty().then_some(Ok(None))).collect::<Result<_>>()?;
        let (mut snapshots, mut files, mut bytes) = (0, 0, 0);
        for table in tables {
            let own = blocking(|| self.engine.catalog.vacuum(table.as_deref(), retention))?;
            (snapshots, files, bytes) =
                (snapshots + own.snapshots, files + own.files, bytes + own.bytes);
        }
        if snapshots + files > 0 {
            self.context.notice(format!(
                "removed {snapshots} snapshots, and {files} files of {bytes} bytes"
            ));
        }
        Outcome::done("VACUUM")
    }
}
