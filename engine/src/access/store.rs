//! The file of roles, and a transaction's changes to them.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use firesteel_catalog::{Error, Result, SUPERUSER_OID, bail, error, sync_folder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Roles, Verifier};
use crate::postgres::datetime::TimestampTz;
use crate::resources::blocking;

pub const ROLES_FILE: &str = "roles.json";
const FORMAT: u32 = 1;

/// It checks its own preconditions, because it is made again if another transaction commits first.
type Edit = Arc<dyn Fn(&mut Roles) -> Result<()> + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    format: u32,
    /// Makes up verifiers.
    secret: [u8; 16],
    roles: R,
}

pub struct RoleStore {
    head: Mutex<Arc<Roles>>,
    committing: Mutex<()>,
    /// Absent if roles live in memory only.
    folder: Option<PathBuf>,
    secret: [u8; 16],
    /// Given at each start, and never stored.
    superuser: Mutex<Option<Verifier>>,
}

fn read(path: &Path) -> Result<Option<Stored<Roles>>> {
    let text = match std::fs::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    // The cause may quote the file.
    let damaged =
        |cause: serde_json::Error| error!(DATA_CORRUPTED, "it is damaged at line {}", cause.line());
    let header: serde_json::Value = serde_json::from_str(&text).map_err(damaged)?;
    if let Some(newer) = header["format"].as_u64().filter(|&own| own > FORMAT.into()) {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "it has format {newer}, but this Firesteel reads only {FORMAT}: upgrade it"
        );
    }
    serde_json::from_str(&text).map(Some).map_err(damaged)
}

impl RoleStore {
    pub fn open(folder: Option<&Path>) -> Result<Self> {
        let path = folder.map(|folder| folder.join(ROLES_FILE));
        let stored = path.map(|path| read(&path).map_err(|error| error.about(path.display())));
        let Stored { secret, mut roles, .. } = stored.transpose()?.flatten().unwrap_or_else(|| {
            Stored { format: FORMAT, secret: rand::random(), roles: Roles::default() }
        });
        // The file may be older than a predefined role.
        for (oid, role) in Roles::default().all {
            roles.all.entry(oid).or_insert(role);
        }
        Ok(Self {
            head: Arc::new(roles).into(),
            committing: Mutex::default(),
            folder: folder.map(std::path::absolute).transpose()?,
            secret,
            superuser: Mutex::default(),
        })
    }

    pub fn head(&self) -> Arc<Roles> {
        self.head.lock().clone()
    }

    pub fn begin(&self) -> RoleChanges {
        RoleChanges { base: self.head(), current: self.head(), edits: Vec::new() }
    }

    /// Blocks until the changes are on disk.
    pub fn commit(&self, mut changes: RoleChanges) -> Result<()> {
        if changes.edits.is_empty() {
            return Ok(());
        }
        blocking(|| {
            let _committing = self.committing.lock();
            changes.rebase(self.head())?;
            if let Some(folder) = &self.folder {
                let stored =
                    Stored { format: FORMAT, secret: self.secret, roles: &*changes.current };
                // Only its owner can read a temporary file.
                let mut file = tempfile::NamedTempFile::with_prefix_in(".roles-", folder)?;
                file.write_all(&serde_json::to_vec(&stored).map_err(Error::internal)?)?;
                file.as_file().sync_all()?;
                file.persist(folder.join(ROLES_FILE)).map_err(|lost| lost.error)?;
                sync_folder(folder)?;
            }
            *self.head.lock() = changes.current;
            Ok(())
        })
    }

    /// Commits one edit by itself.
    pub fn update(
        &self,
        edit: impl Fn(&mut Roles) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let mut changes = self.begin();
        changes.apply(edit).and_then(|()| self.commit(changes))
    }

    pub fn set_superuser_password(&self, password: &str) -> Result<()> {
        Verifier::of_password(password).map(|own| *self.superuser.lock() = Some(own))
    }

    /// No password fits the verifier of a role that is missing, has none, or has one that has
    /// expired.
    pub fn verifier(&self, user: &str) -> Verifier {
        let real = match self.head().find(user) {
            Some((SUPERUSER_OID, _)) => self.superuser.lock().clone(),
            Some((_, role)) if role.valid_until.is_none_or(|end| end > TimestampTz::now().0) => {
                role.verifier.clone()
            }
            _ => None,
        };
        real.unwrap_or_else(|| Verifier::made_up(&self.secret, user))
    }
}

#[derive(Clone)]
pub struct RoleChanges {
    base: Arc<Roles>,
    /// `base` with `edits` made.
    pub current: Arc<Roles>,
    edits: Vec<Edit>,
}

impl RoleChanges {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// Makes `edit` whole, or not at all.
    pub fn apply(
        &mut self,
        edit: impl Fn(&mut Roles) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.current = edited(&self.current, [&edit as &dyn Fn(&mut Roles) -> _])?;
        self.edits.push(Arc::new(edit));
        Ok(())
    }

    pub fn undo(&mut self) {
        (self.current, self.edits) = (self.base.clone(), Vec::new());
    }

    /// Takes in what others have committed.
    pub fn rebase(&mut self, head: Arc<Roles>) -> Result<()> {
        if !Arc::ptr_eq(&head, &self.base) {
            self.current = match self.is_empty() {
                true => head.clone(),
                false => edited(&head, self.edits.iter().map(|own| &**own as _))?,
            };
            self.base = head;
        }
        Ok(())
    }
}

fn edited<'e>(
    roles: &Roles,
    edits: impl IntoIterator<Item = &'e dyn Fn(&mut Roles) -> Result<()>>,
) -> Result<Arc<Roles>> {
    let mut next = Roles { version: rand::random(), ..roles.clone() };
    edits.into_iter().try_for_each(|edit| edit(&mut next)).map(|()| Arc::new(next))
}
