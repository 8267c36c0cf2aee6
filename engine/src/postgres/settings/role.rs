//! The settings that say which role a connection acts as.

use firesteel_catalog::{Oid, Result, bail, error};

use super::{Scope, on_or_off};
use crate::access::Attribute;
use crate::postgres::context::Context;

/// RESET ALL leaves these alone.
pub const NAMES: [&str; 3] = ["role", "session_authorization", "is_superuser"];

impl Context {
    /// Any setting, as SET and `set_config` change it. With no value, resets.
    pub(crate) fn set(&self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        if name.eq_ignore_ascii_case("role") {
            return self.set_role(value.filter(|&own| own != "none"), scope);
        }
        self.change_settings(scope, |settings| match value {
            Some(value) => settings.set(name, value),
            None => settings.reset(name),
        })
    }

    fn named_role(&self, name: &str) -> Result<Oid> {
        self.roles().oid_of(name).map_err(|cause| error!(INVALID_PARAMETER_VALUE, "{cause}"))
    }

    fn set_role(&self, name: Option<&str>, scope: Scope) -> Result<()> {
        let (role, session) =
            (name.map(|own| self.named_role(own)).transpose()?, self.settings().session_role);
        if let Some((role, name)) = role.zip(name)
            && !self.rights().of(session).may_assume(role)
        {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{name}\"");
        }
        self.act_as(session, role, scope)
    }

    /// With no name, returns to the role that logged in.
    pub(crate) fn set_session_role(&self, name: Option<&str>, scope: Scope) -> Result<()> {
        let login = self.identity.role;
        let role = name.map_or(Ok(login), |own| self.named_role(own))?;
        if role != login && !self.roles().has(login, Attribute::Superuser) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization");
        }
        self.act_as(role, None, scope)
    }

    /// Checks nothing.
    pub(crate) fn act_as(&self, session: Oid, assumed: Option<Oid>, scope: Scope) -> Result<()> {
        let (roles, role) = (self.roles(), assumed.unwrap_or(session));
        let shown = [
            assumed.map_or("none".into(), |own| roles.name(own).into_owned()),
            roles.name(session).into_owned(),
            on_or_off(roles.has(role, Attribute::Superuser)),
        ];
        self.change_settings(scope, |settings| {
            (settings.session_role, settings.role) = (session, role);
            settings.shown.extend(NAMES.map(String::from).into_iter().zip(shown.clone()));
            Ok(())
        })
    }
}
