//! Roles, and what each may do.
//!
//! An object's owner and grants are part of its definition in the catalog. What belongs to no one
//! database's catalog is here, in one file of the data folder.
//!
//! | Module | Duty |
//! |---|---|
//! | `roles` | The roles, and the rules of each database |
//! | `store` | Their file, and a transaction's changes to them |
//! | `rights` | What one role may do |
//! | `password` | SCRAM verifiers |

mod password;
mod rights;
mod roles;
mod store;

pub use password::Verifier;
pub use rights::{Rights, denied};
pub use roles::{Attribute, DatabaseRules, DefaultGrants, Membership, READ_ALL_STATS, Role, Roles};
pub use store::{ROLES_FILE, RoleChanges, RoleStore};
