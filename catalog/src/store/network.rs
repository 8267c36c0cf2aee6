//! The threads that talk to other servers, and how blocking code waits for them.

use std::sync::{Arc, LazyLock};

use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::{Error, Result};

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs no C toolchain beyond cc"
)]
pub fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Apart from the query threads, whose long tasks would make requests time out.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        // It fails only if a provider is there already.
        Arc::unwrap_or_clone(cryptography()).install_default().ok();
        Ok(Builder::new_multi_thread().thread_name("remote").enable_all().build()?)
    });
    RUNTIME.as_ref().map_err(Error::clone)
}

/// Starts `work`, which stops if its handle is dropped.
pub fn start<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<RemoteHandle<T>> {
    let (task, handle) = work.remote_handle();
    runtime().map(|runtime| drop(runtime.spawn(task))).map(|()| handle)
}

/// Runs `work` to its end, with nobody waiting.
pub fn detach(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(handle) = start(work) {
        handle.forget();
    }
}

pub fn run<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    wait(start(work)?)
}

/// Blocks for something that the network's threads are working on.
pub fn wait<T>(outcome: impl Future<Output = T>) -> T {
    let mut outcome = std::pin::pin!(outcome);
    outcome
        .as_mut()
        .now_or_never()
        .unwrap_or_else(|| blocking(|| futures::executor::block_on(outcome)))
}

/// Runs work that waits, or computes for long, without holding up the other tasks of this thread.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
