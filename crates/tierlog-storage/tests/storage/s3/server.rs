//! An S3 server in this process: `s3s-fs` behind a lock, which makes create-if-absent atomic. It has one or more
//! proxies in front, which record requests and inject faults.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use parking_lot::Mutex;
use s3s::service::{S3Service, S3ServiceBuilder};
use tierlog_auth::TlsAcceptor;
use tierlog_storage::Bytes;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::place::{Endpoint, Place};

pub const ACCESS_KEY: &str = "tierlog-test";
pub const SECRET_KEY: &str = "hunter2-hunter2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Get,
    List,
    Put,
    Delete,
    CreateBucket,
    BeginUpload,
    PutPart,
    CompleteUpload,
    AbortUpload,
}

/// A request, as a proxy saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub op: Op,
    /// The path and the query.
    pub uri: String,
    pub size: usize,
    pub storage_class: Option<String>,
    pub headers: hyper::HeaderMap,
}

impl Call {
    pub fn is(&self, op: Op, in_uri: &str) -> bool {
        self.op == op && self.uri.contains(in_uri)
    }

    pub fn changes(&self) -> bool {
        !matches!(self.op, Op::Get | Op::List)
    }

    fn new(head: &Parts, size: usize) -> Self {
        let asks = |name| head.uri.query().is_some_and(|query| query.contains(name));
        let op = match head.method.as_str() {
            "GET" if asks("list-type") => Op::List,
            "GET" | "HEAD" => Op::Get,
            "PUT" if asks("uploadId") => Op::PutPart,
            "PUT" if !head.uri.path().trim_matches('/').contains('/') => Op::CreateBucket,
            "PUT" => Op::Put,
            "POST" if asks("uploadId") => Op::CompleteUpload,
            "POST" if asks("uploads") => Op::BeginUpload,
            "DELETE" if asks("uploadId") => Op::AbortUpload,
            _ => Op::Delete,
        };
        let class = head.headers.get("x-amz-storage-class").map(|class| class.to_str().unwrap().to_owned());
        Self { op, uri: head.uri.to_string(), size, storage_class: class, headers: head.headers.clone() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this status and code.
    Refuse(u16, &'static str),
    /// Answers 200 with this text.
    Say(&'static str),
    /// Answers with this status and body.
    Answer(u16, &'static str),
    /// Answers a listing, after this time, with a page that has no objects and this token for the next.
    EmptyPage(Duration, usize),
    /// Applies a listing as if it had no token.
    FirstPage,
    /// Closes the connection.
    HangUp,
    /// Applies the request, and answers 500.
    LoseReply,
    /// Applies the request once the faults are changed, whether or not the client still waits.
    Hold,
    /// Applies the request after this time.
    Delay(Duration),
    /// Overwrites an object that was to be created only if absent.
    Overwrite,
    /// Sends half of the body, and closes the connection.
    Cut,
    /// Sends half of the body, and then nothing.
    Stall,
    /// Spreads the body over this time.
    Trickle(Duration),
    /// Changes a bit in the middle of the body.
    Flip,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;
type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

struct Disk {
    dir: tempfile::TempDir,
    service: tokio::sync::Mutex<S3Service>,
    /// Whether it takes requests as GCS's XML API does.
    is_gcs: bool,
    /// The address of another server, which takes the requests in its place.
    upstream: Option<String>,
}

struct Proxy {
    disk: Arc<Disk>,
    rule: Mutex<Rule>,
    rule_changed: watch::Sender<()>,
    calls: Mutex<Vec<Call>>,
}

/// One proxy of a server. It listens for as long as the test's runtime lasts.
pub struct Server {
    pub endpoint: Endpoint,
    proxy: Arc<Proxy>,
}

impl Server {
    pub async fn start() -> Self {
        Self::proxy_for(Disk::new(false), None).await
    }

    pub async fn with_tls(acceptor: TlsAcceptor) -> Self {
        Self::proxy_for(Disk::new(false), Some(acceptor)).await
    }

    /// A stand-in for GCS, with the bucket `logs`. It takes any token.
    pub async fn like_gcs() -> Self {
        let disk = Disk::new(true);
        std::fs::create_dir(disk.file("logs")).unwrap();
        Self::proxy_for(disk, None).await
    }

    /// A proxy for another server, at `http://host:port`.
    pub async fn in_front_of(upstream: &str) -> Self {
        let disk = Arc::into_inner(Disk::new(false)).unwrap();
        Self::proxy_for(Arc::new(Disk { upstream: Some(upstream.to_owned()), ..disk }), None).await
    }

    /// A new server, and a place in it.
    pub async fn with_place() -> (Self, Place) {
        let server = Self::start().await;
        let place = server.endpoint.place();
        (server, place)
    }

    /// Another proxy for the same buckets, with faults of its own.
    pub async fn other_proxy(&self) -> Self {
        Self::proxy_for(self.proxy.disk.clone(), None).await
    }

    /// Replaces the rule that gives each request its fault.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.proxy.rule.lock() = Box::new(rule);
        self.proxy.rule_changed.send_replace(());
    }

    /// Gives the next `times` such requests this fault.
    pub fn fail(&self, mut times: usize, op: Op, in_uri: &'static str, fault: Fault) {
        self.inject(move |call| {
            (times > 0 && call.is(op, in_uri)).then(|| {
                times -= 1;
                fault
            })
        });
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.proxy.calls.lock().clone()
    }

    pub fn count(&self, op: Op, in_uri: &str) -> usize {
        self.proxy.calls.lock().iter().filter(|call| call.is(op, in_uri)).count()
    }

    /// How many multipart uploads are neither completed nor aborted.
    pub fn pending_uploads(&self) -> usize {
        let files = std::fs::read_dir(self.proxy.disk.dir.path()).unwrap().flatten();
        files.filter(|file| file.file_name().to_string_lossy().starts_with(".upload-")).count()
    }

    async fn proxy_for(disk: Arc<Disk>, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint =
            Endpoint::new(format!("{scheme}://{}", listener.local_addr().unwrap()), ACCESS_KEY, SECRET_KEY);
        let proxy = Arc::new(Proxy {
            disk,
            rule: Mutex::new(Box::new(|_| None)),
            rule_changed: watch::Sender::new(()),
            calls: Mutex::default(),
        });
        let server = Self { endpoint, proxy: proxy.clone() };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let proxy = proxy.clone();
                // A task of its own, as a real server goes on when its client hangs up.
                let answer = hyper::service::service_fn(move |request| {
                    let answering = tokio::spawn(proxy.clone().answer(request));
                    async { answering.await? }
                });
                let http = hyper::server::conn::http1::Builder::new();
                let tls = tls.clone();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => {
                            let socket = tls.accept(socket).await.ok()?;
                            http.serve_connection(TokioIo::new(socket), answer).await.ok()
                        }
                        None => http.serve_connection(TokioIo::new(socket), answer).await.ok(),
                    }
                });
            }
        });
        server
    }
}

impl Proxy {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Reply> {
        let (mut head, body) = request.into_parts();
        if self.disk.is_gcs {
            from_gcs(&mut head);
        }
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let call = Call::new(&head, body.len());
        let mut rule_changed = self.rule_changed.subscribe();
        let fault = self.rule.lock()(&call);
        self.calls.lock().push(call);
        match fault {
            Some(Fault::Refuse(status, code)) => return Ok(refusal(status, code)),
            Some(Fault::Say(text)) => return Ok(reply(Response::new(text.into()), None)),
            Some(Fault::Answer(status, text)) => {
                return Ok(reply(Response::builder().status(status).body(text.into()).unwrap(), None));
            }
            Some(Fault::EmptyPage(time, token)) => {
                tokio::time::sleep(time).await;
                let page = format!(
                    "<ListBucketResult><NextContinuationToken>{token}</NextContinuationToken></ListBucketResult>"
                );
                return Ok(reply(Response::new(page.into()), None));
            }
            Some(Fault::FirstPage) => {
                let query = head.uri.query().unwrap().split('&');
                let query = Vec::from_iter(query.filter(|pair| !pair.starts_with("continuation-token")));
                head.uri = format!("{}?{}", head.uri.path(), query.join("&")).parse().unwrap();
            }
            Some(Fault::HangUp) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::Hold) => rule_changed.changed().await.unwrap(),
            Some(Fault::Delay(time)) => tokio::time::sleep(time).await,
            Some(Fault::Overwrite) => drop(std::fs::remove_file(self.disk.file(&head.uri.path()[1..]))),
            _ => {}
        }
        let answer = match &self.disk.upstream {
            Some(upstream) => forward(upstream, head, body).await,
            None => self.disk.apply(Request::from_parts(head, body.into())).await,
        };
        Ok(match fault {
            Some(Fault::LoseReply) => refusal(500, "InternalError"),
            _ => reply(answer, fault),
        })
    }
}

/// A client for requests that a test makes itself.
pub fn http_client() -> HttpClient {
    tierlog_tls::install_provider();
    let options = ClientOptions::new().with_allow_http(true).with_no_system_certificates(true);
    ReqwestConnector::default().connect(&options).unwrap()
}

async fn forward(upstream: &str, mut head: Parts, body: Bytes) -> Response<Bytes> {
    head.uri = format!("{upstream}{}", head.uri).parse().unwrap();
    let answer = http_client().execute(Request::from_parts(head, body.into())).await.unwrap();
    let (head, body) = answer.into_parts();
    Response::from_parts(head, body.bytes().await.unwrap())
}

/// Turns a request to GCS into the same one to S3, with no signature.
fn from_gcs(head: &mut Parts) {
    head.headers.remove("authorization");
    if head.headers.remove("x-goog-if-generation-match").is_some() {
        head.headers.insert("if-none-match", "*".parse().unwrap());
    }
    head.uri = head.uri.to_string().replace("%2F", "/").replace("%2D", "-").parse().unwrap();
}

impl Disk {
    fn new(is_gcs: bool) -> Arc<Self> {
        let dir = tempfile::tempdir().unwrap();
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(dir.path()).unwrap());
        if !is_gcs {
            service.set_auth(s3s::auth::SimpleAuth::from_single(ACCESS_KEY, SECRET_KEY));
        }
        Arc::new(Self { dir, service: service.build().into(), is_gcs, upstream: None })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    async fn apply(&self, request: Request<s3s::Body>) -> Response<Bytes> {
        let service = self.service.lock().await;
        // `s3s-fs` denies access to an upload that has ended, where S3 says that there is none.
        let mut query = request.uri().query().unwrap_or_default().split('&');
        if let Some(id) = query.find_map(|pair| pair.strip_prefix("uploadId="))
            && !self.file(&format!(".upload-{id}.json")).exists()
        {
            return error(404, "NoSuchUpload");
        }
        let is_get = request.method() == "GET";
        let file = self.file(&request.uri().path()[1..]);
        let (head, body) = service.call(request).await.unwrap().into_parts();
        // `s3s-fs` would pass each 4 KiB of an object from thread to thread, which is very slow on a busy machine.
        if is_get && head.status.is_success() && file.is_file() {
            let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
            let start = header("content-range").map_or("0", |range| range.split([' ', '-']).nth(1).unwrap());
            let mut bytes = vec![0; header("content-length").unwrap().parse().unwrap()];
            std::fs::File::open(file).unwrap().read_exact_at(&mut bytes, start.parse().unwrap()).unwrap();
            return Response::from_parts(head, bytes.into());
        }
        Response::from_parts(head, BodyExt::collect(body).await.unwrap().to_bytes())
    }
}

fn error(status: u16, code: &str) -> Response<Bytes> {
    Response::builder().status(status).body(format!("<Error><Code>{code}</Code></Error>").into()).unwrap()
}

fn refusal(status: u16, code: &str) -> Reply {
    reply(error(status, code), None)
}

fn reply(answer: Response<Bytes>, fault: Option<Fault>) -> Reply {
    const DROPS: usize = 32;
    let (mut head, body) = answer.into_parts();
    head.headers.remove("transfer-encoding");
    head.headers.entry("content-length").or_insert(body.len().into());
    let half = stream::iter([Ok(body.slice(..body.len() / 2))]);
    let pieces = match fault {
        Some(Fault::Cut) => half.chain(stream::iter([Err(io::ErrorKind::BrokenPipe.into())])).boxed(),
        Some(Fault::Stall) => half.chain(stream::pending()).boxed(),
        Some(Fault::Trickle(time)) => stream::iter(0..DROPS)
            .then(move |n| {
                let piece = body.slice(body.len() * n / DROPS..body.len() * (n + 1) / DROPS);
                async move {
                    tokio::time::sleep(time / DROPS as u32).await;
                    Ok(piece)
                }
            })
            .boxed(),
        Some(Fault::Flip) if !body.is_empty() => {
            let mut flipped = body.to_vec();
            flipped[body.len() / 2] ^= 1;
            stream::once(future::ok(flipped.into())).boxed()
        }
        _ => stream::once(future::ok(body)).boxed(),
    };
    Response::from_parts(head, StreamBody::new(pieces.map(|piece| piece.map(Frame::data))).boxed_unsync())
}
