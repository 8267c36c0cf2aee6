//! Who owns an object, and what others have been granted on it. These are stored as JSON.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{Oid, Result, error};

/// The OID that PostgreSQL gives to its first superuser.
pub const SUPERUSER_OID: Oid = 10;
/// As a grantee, every role.
pub const EVERYONE: Oid = 0;
/// `pg_database_owner`, whose one member is the owner of the current database.
pub const DATABASE_OWNER: Oid = 6171;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

bitflags::bitflags! {
    impl Privileges: u16 {
        const INSERT = 1;
        const SELECT = 1 << 1;
        const UPDATE = 1 << 2;
        const DELETE = 1 << 3;
        const TRUNCATE = 1 << 4;
        const REFERENCES = 1 << 5;
        const TRIGGER = 1 << 6;
        const USAGE = 1 << 7;
        const CREATE = 1 << 8;
        const TEMPORARY = 1 << 9;
        const CONNECT = 1 << 10;
    }
}

impl Privileges {
    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        Self::from_name(if name == "TEMP" { "TEMPORARY" } else { &name })
    }

    /// The letter of each, as PostgreSQL lists them.
    pub fn letters(self) -> impl Iterator<Item = (Self, char)> {
        Self::all().iter().zip("arwdDxtUCTc".chars()).filter(move |(own, _)| self.contains(*own))
    }
}

/// The kinds of object that differ in their privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// Views too.
    Table,
    Sequence,
    Schema,
    Database,
}

impl Class {
    pub fn privileges(self) -> Privileges {
        use Privileges as P;
        match self {
            Self::Table => {
                P::INSERT
                    | P::SELECT
                    | P::UPDATE
                    | P::DELETE
                    | P::TRUNCATE
                    | P::REFERENCES
                    | P::TRIGGER
            }
            Self::Sequence => P::SELECT | P::UPDATE | P::USAGE,
            Self::Schema => P::USAGE | P::CREATE,
            Self::Database => P::CREATE | P::TEMPORARY | P::CONNECT,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those of them that the grantee may grant in turn.
    pub grantable: Privileges,
}

impl Grant {
    pub fn new(grantee: Oid, grantor: Oid, privileges: Privileges) -> Self {
        Self { grantee, grantor, privileges, grantable: Privileges::empty() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub owner: Oid,
    /// Absent while it has only what its class starts with.
    pub grants: Option<Vec<Grant>>,
}

impl Default for Access {
    fn default() -> Self {
        Self::new(SUPERUSER_OID)
    }
}

impl Access {
    pub fn new(owner: Oid) -> Self {
        Self { owner, grants: None }
    }

    pub fn open_to_everyone(owner: Oid, class: Class, privileges: Privileges) -> Self {
        let mut access = Self::new(owner);
        access.grant(class, Grant::new(EVERYONE, owner, privileges));
        access
    }

    pub fn grants(&self, class: Class) -> Cow<'_, [Grant]> {
        let own = Grant::new(self.owner, self.owner, class.privileges());
        let logins = Grant::new(EVERYONE, self.owner, Privileges::CONNECT | Privileges::TEMPORARY);
        match &self.grants {
            Some(grants) => grants.into(),
            None if class == Class::Database => vec![logins, own].into(),
            None => vec![own].into(),
        }
    }

    pub fn mentions(&self, role: Oid) -> bool {
        let mut grants = self.grants.iter().flatten();
        self.owner == role || grants.any(|own| own.grantee == role || own.grantor == role)
    }

    pub fn grant(&mut self, class: Class, new: Grant) {
        let mut grants = self.grants(class).into_owned();
        match grants.iter_mut().find(|own| (own.grantee, own.grantor) == (new.grantee, new.grantor))
        {
            Some(own) => {
                own.privileges |= new.privileges;
                own.grantable |= new.grantable;
            }
            None => grants.push(new),
        }
        self.grants = Some(grants);
    }

    /// With `cascade`, also takes what was granted on the strength of `taken`.
    pub fn revoke(&mut self, class: Class, taken: Grant, cascade: bool) -> Result<()> {
        let mut grants = self.grants(class).into_owned();
        for own in grants
            .iter_mut()
            .filter(|own| (own.grantee, own.grantor) == (taken.grantee, taken.grantor))
        {
            own.privileges -= taken.privileges;
            own.grantable -= taken.privileges | taken.grantable;
        }
        let options = self.grant_options(&grants);
        for own in &mut grants {
            let supported = options.get(&own.grantor).copied().unwrap_or_default();
            if !cascade && !supported.contains(own.privileges) {
                return Err(error!(DEPENDENT_OBJECTS_EXIST, "dependent privileges exist")
                    .with_hint("Use CASCADE to revoke them too."));
            }
            own.privileges &= supported;
            own.grantable &= supported;
        }
        grants.retain(|own| !own.privileges.is_empty());
        self.grants = Some(grants);
        Ok(())
    }

    /// What each role may grant. It must lead back to the owner, so a circle of grants supports
    /// nothing.
    fn grant_options(&self, grants: &[Grant]) -> HashMap<Oid, Privileges> {
        let (mut options, mut has_grown) = (HashMap::from([(self.owner, Privileges::all())]), true);
        while std::mem::take(&mut has_grown) {
            for grant in grants {
                let passed =
                    options.get(&grant.grantor).copied().unwrap_or_default() & grant.grantable;
                let own = options.entry(grant.grantee).or_default();
                has_grown |= !own.contains(passed);
                *own |= passed;
            }
        }
        options
    }

    /// The new owner takes the old one's place in every grant.
    pub fn hand_over(&mut self, class: Class, owner: Oid) {
        let old = std::mem::replace(&mut self.owner, owner);
        let moved = |role| if role == old { owner } else { role };
        for grant in self.grants.as_mut().map(std::mem::take).into_iter().flatten() {
            self.grant(
                class,
                Grant { grantee: moved(grant.grantee), grantor: moved(grant.grantor), ..grant },
            );
        }
    }
}
