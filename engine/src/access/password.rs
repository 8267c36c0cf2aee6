//! What is kept of a password: enough to check a SCRAM-SHA-256 login, and not to make one.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const PREFIX: &str = "SCRAM-SHA-256$";
/// As PostgreSQL has it, and so as a made-up verifier must too.
const ITERATIONS: u32 = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl Verifier {
    /// `password` may be a verifier already, as psql's `\password` sends.
    pub(crate) fn new(password: &str) -> Result<Self> {
        let digest = password.strip_prefix("md5").filter(|own| own.len() == 32);
        if digest.is_some_and(|own| hex::decode(own).is_ok()) {
            return Err(Error::unsupported("a password in MD5 form"));
        }
        Self::parse(password).map_or_else(|| Self::of_password(password), Ok)
    }

    pub(crate) fn of_password(password: &str) -> Result<Self> {
        Self::parse(&postgres_protocol::password::scram_sha_256(password.as_bytes()))
            .ok_or_else(|| Error::internal("a new verifier is malformed"))
    }

    fn parse(text: &str) -> Option<Self> {
        let [iterations, salt, stored_key, server_key] =
            text.strip_prefix(PREFIX)?.split([':', '$']).collect_array()?;
        let key = |text| BASE64_STANDARD.decode(text).ok().filter(|own| own.len() == 32);
        Some(Self {
            iterations: iterations.parse().ok().filter(|&count| count > 0)?,
            salt: BASE64_STANDARD.decode(salt).ok()?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }

    /// One that no password fits. Its salt is the same each time, as a real one's is, so a login
    /// does not show whether `user` exists.
    pub(super) fn made_up(secret: &[u8], user: &str) -> Self {
        let key = || rand::random::<[u8; 32]>().to_vec();
        let salt = Sha256::digest([secret, user.as_bytes()].concat())[..16].to_vec();
        Self { iterations: ITERATIONS, salt, stored_key: key(), server_key: key() }
    }
}
