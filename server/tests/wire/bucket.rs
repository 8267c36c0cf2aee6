//! A real S3 server on loopback, which counts requests and can be made to misbehave.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use s3s::auth::SimpleAuth;
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, HttpError};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::disk::files_under;
use crate::server::{PASSWORD, Server, command};

pub const KEY: &str = "AKIAFORTESTSONLY";
pub const SECRET: &str = "nobody-may-see-this";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    SlowDown,
    /// No answer comes.
    Stall,
    /// The connection closes halfway through the body.
    Cut,
    /// A refusal that repeats the request's credentials, as AWS's do.
    Denied,
}

/// Given a request's kind, such as `GET` or `LIST`, and its URL.
type Rule = Box<dyn FnMut(&str, &str) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    log: Vec<(&'static str, String)>,
    rule: Option<Rule>,
}

pub struct Bucket {
    folder: TempDir,
    port: u16,
    state: Arc<Mutex<State>>,
    runtime: Option<Runtime>,
}

fn kind(request: &Request<Incoming>) -> &'static str {
    let has = |word| request.uri().query().is_some_and(|own| own.contains(word));
    match request.method().as_str() {
        "GET" if has("list-type") => "LIST",
        "GET" => "GET",
        "HEAD" => "HEAD",
        "PUT" if has("partNumber") => "PART",
        "PUT" => "PUT",
        "POST" if has("uploads") => "BEGIN",
        "POST" if has("uploadId") => "COMPLETE",
        "DELETE" if has("uploadId") => "ABORT",
        _ => "DELETE",
    }
}

async fn answer(
    s3: S3Service,
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, HttpError> {
    let (kind, url) = (kind(&request), request.uri().to_string());
    let fault = {
        let mut state = state.lock();
        state.log.push((kind, url.clone()));
        state.rule.as_mut().and_then(|rule| rule(kind, &url))
    };
    let refusal = match fault {
        Some(Fault::SlowDown) => Some((503, "<Code>SlowDown</Code>".to_owned())),
        Some(Fault::Denied) => {
            Some((403, format!("<Code>AccessDenied</Code><Sent>{:?}</Sent>", request.headers())))
        }
        Some(Fault::Stall) => std::future::pending().await,
        _ => None,
    };
    if let Some((status, text)) = refusal {
        request.into_body().collect().await.ok();
        return Ok(Response::builder()
            .status(status)
            .body(format!("<Error>{text}</Error>").into())
            .unwrap());
    }
    let (head, body) = s3.call(request.map(Body::from)).await?.into_parts();
    if fault.is_none() {
        return Ok(Response::from_parts(head, body));
    }
    let whole = BodyExt::collect(body).await.unwrap().to_bytes();
    let half = stream::iter([Ok(Frame::data(whole.slice(..whole.len() / 2)))]);
    let end = stream::once(async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        Err(std::io::Error::other("cut"))
    });
    Ok(Response::from_parts(head, Body::http_body_unsync(StreamBody::new(half.chain(end)))))
}

impl Bucket {
    /// Its name is `lake`.
    pub fn start() -> Self {
        let (folder, state) = (tempfile::tempdir().unwrap(), Arc::<Mutex<State>>::default());
        std::fs::create_dir(folder.path().join("lake")).unwrap();
        let mut builder = S3ServiceBuilder::new(s3s_fs::FileSystem::new(folder.path()).unwrap());
        builder.set_auth(SimpleAuth::from_single(KEY, SECRET));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, s3, shared) =
            (listener.local_addr().unwrap().port(), builder.build(), state.clone());
        // Its own, as a test's thread blocks while a server starts.
        let runtime = Runtime::new().unwrap();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((socket, _)) = listener.accept().await {
                let (s3, state) = (s3.clone(), shared.clone());
                let service = service_fn(move |request| answer(s3.clone(), state.clone(), request));
                socket.set_nodelay(true).unwrap();
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Self { folder, port, state, runtime: Some(runtime) }
    }

    /// Where the server keeps the object with this key.
    pub fn path(&self, key: &str) -> PathBuf {
        self.folder.path().join("lake").join(key)
    }

    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let folder = self.path(prefix);
        let files = if folder.exists() { files_under(&folder) } else { Vec::new() };
        files.iter().map(|own| own.display().to_string()).collect()
    }

    /// With the endpoint and the keys set, so that it looks for neither elsewhere.
    pub fn server(&self, folder: TempDir, arguments: &[&str], settings: &[(&str, &str)]) -> Server {
        let mut command = command(folder.path());
        command.args(arguments).env("FIRESTEEL_PASSWORD", PASSWORD);
        command.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port));
        command.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
        command.envs(settings.iter().copied());
        command.stderr(std::fs::File::create(folder.path().join("log")).unwrap());
        Server::spawn(command, folder)
    }

    pub fn misbehave(&self, rule: impl FnMut(&str, &str) -> Option<Fault> + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    pub fn behave(&self) {
        self.state.lock().rule = None;
    }

    pub fn forget_requests(&self) {
        self.state.lock().log.clear();
    }

    /// The URLs of those of one kind, or with `""` of all.
    pub fn requests(&self, kind: &str) -> Vec<String> {
        self.state
            .lock()
            .log
            .iter()
            .filter(|own| own.0.starts_with(kind))
            .map(|own| own.1.clone())
            .collect()
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}
