//! Carries our errors through DataFusion, and gives its own a SQLSTATE.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use firesteel_catalog::{Error, Result, error};
use futures::FutureExt;

pub type DataFusionResult<T> = std::result::Result<T, DataFusionError>;

pub trait IntoDataFusion<T> {
    fn into_datafusion(self) -> DataFusionResult<T>;
}

impl<T> IntoDataFusion<T> for Result<T> {
    fn into_datafusion(self) -> DataFusionResult<T> {
        self.map_err(|error| DataFusionError::External(Box::new(error)))
    }
}

pub trait FromDataFusion<T> {
    fn sql(self) -> Result<T>;
}

impl<T> FromDataFusion<T> for DataFusionResult<T> {
    fn sql(self) -> Result<T> {
        self.map_err(|error| translate(&error))
    }
}

fn translate(error: &DataFusionError) -> Error {
    let mut causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::ArrowError(cause, _) => Error::from(cause.as_ref() as &ArrowError),
        DataFusionError::ResourcesExhausted(detail) => out_of_memory(detail),
        DataFusionError::NotImplemented(what) => error!(FEATURE_NOT_SUPPORTED, "{what}"),
        DataFusionError::Execution(what) => error!(DATA_EXCEPTION, "{what}"),
        DataFusionError::IoError(cause) => cause.into(),
        _ => Error::internal(error.strip_backtrace()),
    }
}

fn out_of_memory(detail: &str) -> Error {
    error!(OUT_OF_MEMORY, "out of memory: {detail}")
        .with_hint("Uncache a table, or start the server with a higher --memory-limit.")
}

/// The error for a panic, which fails one statement and nothing more.
pub fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    Error::internal(text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic"))
}

/// What a task gave, or the error for its panic.
pub fn joined<T>(task: std::result::Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    task.map_err(|cause| cause.try_into_panic().map_or_else(Error::internal, panicked))?
}

/// What `work` gives, or the error for its panic.
pub async fn unwound<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(panic)))
}
