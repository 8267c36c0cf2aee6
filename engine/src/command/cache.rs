//! CACHE TABLE and UNCACHE TABLE.

use firesteel_catalog::{RelationKind, Result, bail};

use crate::bind::{Binder, BoundPlan};
use crate::cache::check_storage_level;
use crate::connection::{Connection, Outcome};
use crate::exec::Executor;
use crate::parse::{At, CreateView, Name, Statement};
use crate::postgres::names::Resolver;

impl Connection {
    pub(super) async fn cache(
        &mut self,
        statement: &Statement,
        name: &Name,
        level: Option<&str>,
        view: Option<&CreateView>,
    ) -> Result<Outcome> {
        level.map_or(Ok(()), check_storage_level)?;
        let relation = match view {
            Some(_) if name.parts.len() > 1 => bail!(
                SYNTAX_ERROR,
                "a cached query is a temporary view, so its name cannot have a schema"
            ),
            Some(view) => self.create_view(statement, view).await?,
            None => {
                Resolver::new(&self.context).require_relation(&name.parts).cloned().at(name.place)?
            }
        };
        if let RelationKind::System = relation.kind {
            bail!(
                WRONG_OBJECT_TYPE,
                "\"{}\" is a system table, which cannot be cached",
                relation.name
            );
        }
        // The entry is published only once it is full, so a fill that fails leaves none.
        let entry = self.engine.cache.entry(relation.oid).unwrap_or_default();
        let (own_relation, own_entry) = (relation.clone(), entry.clone());
        let bind = move |binder: &mut Binder| binder.bind_cached(&own_relation, own_entry);
        let fill = async |bound: Result<BoundPlan>, executor: Executor| {
            executor.fill(&bound?.caches).await
        };
        self.wait(self.spawn(&[], bind, fill)).await?;
        if let Some(contents) = entry.contents().filter(|contents| !contents.is_complete()) {
            let (resident, all) = (contents.resident.partitions.len(), contents.partitions);
            self.context.notice(format!("{resident} of the {all} partitions of \"{}\" fit in memory; the rest are read from their source", relation.name));
        }
        self.engine.cache.insert(relation.oid, entry);
        Outcome::done("CACHE TABLE")
    }

    pub(super) fn uncache(&mut self, name: &Name, if_exists: bool) -> Result<Outcome> {
        let resolver = Resolver::new(&self.context);
        let found = if if_exists {
            resolver.relation(&name.parts)
        } else {
            resolver.require_relation(&name.parts).map(Some)
        };
        if let Some(relation) = found.at(name.place)? {
            self.engine.cache.retain(|cached| cached != relation.oid);
        }
        Outcome::done("UNCACHE TABLE")
    }
}
