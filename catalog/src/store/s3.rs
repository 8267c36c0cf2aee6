//! A client for each bucket, set up from the standard environment, and its errors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, RetryConfig};
use parking_lot::Mutex;

use super::network;
use crate::{Error, Result, SqlState, error};

/// Of one request, unless `AWS_MAX_ATTEMPTS` says otherwise.
const ATTEMPTS: usize = 8;
const RETRY_TIME: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Buckets(Mutex<HashMap<Arc<str>, AmazonS3>>);

#[derive(Clone)]
pub struct Object {
    pub client: AmazonS3,
    pub key: Key,
}

impl Buckets {
    pub fn object(&self, bucket: &Arc<str>, key: &str) -> Result<Object> {
        let key = Key::parse(key)
            .map_err(|_| error!(INVALID_NAME, "its path has an empty part, \".\" or \"..\""))?;
        Ok(Object { client: self.client(bucket)?, key })
    }

    pub fn client(&self, bucket: &Arc<str>) -> Result<AmazonS3> {
        if let Some(known) = self.0.lock().get(bucket) {
            return Ok(known.clone());
        }
        let name = bucket.clone();
        let client = network::run(async move { Ok(connect(&name)?) })?;
        Ok(self.0.lock().entry(bucket.clone()).or_insert(client).clone())
    }
}

fn connect(bucket: &str) -> object_store::Result<AmazonS3> {
    let attempts = std::env::var("AWS_MAX_ATTEMPTS").ok().and_then(|text| text.parse().ok());
    let retries = RetryConfig {
        max_retries: attempts.unwrap_or(ATTEMPTS).saturating_sub(1),
        retry_timeout: RETRY_TIME,
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries);
    let keys = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = keys.iter().find_map(|key| builder.get_config_value(key));
    // Whoever writes `http://` means it, as with AWS's own tools.
    if endpoint.is_some_and(|url| url.starts_with("http://")) {
        builder =
            builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    builder.build()
}

pub fn changed() -> Error {
    error!(SERIALIZATION_FAILURE, "it changed or was deleted after it was listed")
        .with_hint("Run the statement again.")
}

/// What the server answered, without the rest of its reply, which may repeat keys and tokens.
fn answer(text: &str) -> Option<String> {
    let (_, reply) = text.split_once("Server returned")?;
    let status = reply.split_once("status code: ").and_then(|(_, rest)| rest.get(..3));
    let code = reply.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
    let words = status.into_iter().chain(code.map(|own| own.0));
    let plain = words.filter(|word| word.chars().all(|c| c.is_ascii_alphanumeric()));
    Some(["S3 answered"].into_iter().chain(plain).collect::<Vec<_>>().join(" "))
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::*;
        let state = match error {
            NotFound { .. } => SqlState::UNDEFINED_FILE,
            AlreadyExists { .. } => SqlState::DUPLICATE_FILE,
            PermissionDenied { .. } | Unauthenticated { .. } => SqlState::INSUFFICIENT_PRIVILEGE,
            Precondition { .. } => return changed(),
            _ => SqlState::IO_ERROR,
        };
        // The outer messages have the URL, and an endpoint's may have a password.
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |own| own.source());
        let innermost = causes.last().map(ToString::to_string).unwrap_or_default();
        match answer(&error.to_string()) {
            Some(answer) => Self::new(state, answer),
            None => Self::new(state, format!("the request to S3 failed: {innermost}"))
                .with_hint("Check the server's AWS_REGION, AWS_ENDPOINT_URL and credentials."),
        }
    }
}
