//! CACHE TABLE, UNCACHE TABLE and REFRESH.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Oid, Privileges, Relation, RelationKind, Result, bail};

use crate::bind::Binder;
use crate::cache::{Entry, Form, Level, Urgency};
use crate::connection::{Connection, Outcome};
use crate::exec::Executor;
use crate::parse::{At, CacheTable, Name, Statement};
use crate::postgres::names::Resolver;

impl Connection {
    pub(super) async fn cache(
        &mut self,
        statement: &Statement,
        request: &CacheTable,
    ) -> Result<Outcome> {
        let level = request
            .level
            .as_deref()
            .map_or(Ok(self.context.settings().cache_level), Level::named)?;
        let relation = self.relation_to_cache(statement, request).await?;
        let rights = self.context.rights();
        rights.require(&relation, Privileges::SELECT)?;
        if level.copies > 1 {
            self.context.notice(format!(
                "{} asks for {} copies, but there is one machine, which keeps one",
                level.name, level.copies
            ));
        }
        // A new entry is published only once it is full, so a fill that fails leaves none.
        let entry = self.engine.cache.entry(relation.oid).filter(|entry| entry.level == level);
        if entry.is_none() {
            self.require_eviction(&relation)?;
        }
        let entry = entry.unwrap_or_else(|| Entry::new(level, rights.role));
        let urgency = if request.is_lazy { Urgency::Never } else { Urgency::Asked };
        let (own_relation, own_entry) = (relation.clone(), entry.clone());
        let bind = move |binder: &mut Binder| binder.bind_new_entry(&own_relation, own_entry);
        let fill = async move |scan: Result<LogicalPlan>, executor: Executor| match level.form {
            Form::Nothing => scan.map(drop),
            _ => executor.prepare_caches(&scan?, urgency).await,
        };
        self.wait(self.spawn(&[], bind, fill)).await?;
        if let Some(contents) = entry.contents().filter(|_| !request.is_lazy) {
            let kept = contents.slots.iter().filter(|slot| slot.held().is_some()).count();
            if kept < contents.slots.len() {
                self.context.notice(format!(
                    "there is room for {kept} of the {} partitions of \"{}\"; the rest are computed when they are read",
                    contents.slots.len(),
                    relation.name
                ));
            }
        }
        self.engine.cache.insert(relation.oid, entry);
        self.note_cached(relation.oid)?;
        Outcome::done("CACHE TABLE")
    }

    async fn relation_to_cache(
        &mut self,
        statement: &Statement,
        CacheTable { name, view, .. }: &CacheTable,
    ) -> Result<Arc<Relation>> {
        let found =
            Resolver::new(&self.context).require_relation(&name.parts).cloned().at(name.place);
        match (view, found) {
            (Some(_), _) if name.parts.len() > 1 => {
                bail!(
                    SYNTAX_ERROR,
                    "a cached query is a temporary view, so its name cannot have a schema"
                )
            }
            (Some(_), Ok(taken)) => {
                bail!(DUPLICATE_TABLE, "relation \"{}\" already exists", taken.name)
            }
            (Some(view), Err(_)) => self.create_view(statement, view).await,
            (None, Ok(found))
                if matches!(found.kind, RelationKind::System | RelationKind::Sequence(_)) =>
            {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "\"{}\" changes by itself, and cannot be cached",
                    found.name
                )
            }
            (None, found) => found,
        }
    }

    /// Whether the current role made the entry of `relation`, if it has one, or owns the relation.
    fn may_evict(&self, relation: Oid) -> bool {
        let (rights, catalog) = (self.context.rights(), self.context.catalog());
        self.engine.cache.entry(relation).is_none_or(|entry| rights.holds(entry.creator))
            || catalog.relation(relation).is_some_and(|own| rights.holds(own.access.owner))
    }

    fn require_eviction(&self, relation: &Relation) -> Result<()> {
        if !self.may_evict(relation.oid) {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "must be owner of {} {}, or of its cache",
                relation.noun(),
                relation.name
            );
        }
        Ok(())
    }

    fn evictable_entries(&self) -> impl Iterator<Item = (Oid, Arc<Entry>)> {
        self.engine.cache.entries().into_iter().filter(|(relation, _)| self.may_evict(*relation))
    }

    pub(super) fn clear_cache(&self) -> Result<Outcome> {
        let doomed: HashSet<Oid> = self.evictable_entries().map(|own| own.0).collect();
        self.engine.cache.retain(|relation| !doomed.contains(&relation));
        // The storage cache is every database's and every role's.
        if self.context.rights().is_superuser {
            self.engine.resources.evictor.storage.evict(u64::MAX, usize::MAX);
        }
        Outcome::done("CLEAR CACHE")
    }

    pub(super) fn uncache(&mut self, name: &Name, if_exists: bool) -> Result<Outcome> {
        let resolver = Resolver::new(&self.context);
        let found = if if_exists {
            resolver.relation(&name.parts)
        } else {
            resolver.require_relation(&name.parts).map(Some)
        };
        if let Some(relation) = found.at(name.place)? {
            self.require_eviction(relation)?;
            self.engine.cache.retain(|cached| cached != relation.oid);
        }
        Outcome::done("UNCACHE TABLE")
    }

    /// Empties the entries of the relation, and of the views that read it.
    pub(super) fn refresh_table(&mut self, name: &Name) -> Result<Outcome> {
        let resolver = Resolver::new(&self.context);
        let relation = resolver.require_relation(&name.parts).at(name.place)?;
        resolver.rights().require(relation, Privileges::SELECT)?;
        self.require_eviction(relation)?;
        if let RelationKind::Files(source) = &relation.kind {
            self.engine.files.forget(&source.location);
        }
        let affected = resolver.catalog.dependents(&[relation.oid]).into_iter().chain([relation]);
        // Whoever owns a table may say that it has changed, for the views of it too.
        let is_owner = resolver.rights().holds(relation.access.owner);
        affected
            .filter(|own| is_owner || self.may_evict(own.oid))
            .filter_map(|own| self.engine.cache.entry(own.oid))
            .for_each(|entry| entry.empty());
        Outcome::done("REFRESH TABLE")
    }

    /// Empties the entries that read files at, under or around `location`.
    pub(super) fn refresh_path(&mut self, location: &str) -> Result<Outcome> {
        self.context.rights().require_server_files()?;
        let path = firesteel_catalog::Location::parse(location)?;
        self.engine.files.forget(&path);
        for (_, entry) in self.evictable_entries() {
            if entry.footprint().paths.iter().any(|own| own.overlaps(&path)) {
                entry.empty();
            }
        }
        Outcome::done("REFRESH")
    }
}
