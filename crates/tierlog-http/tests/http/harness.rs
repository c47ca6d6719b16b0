//! Starting a server, and talking to it with and without the typed client.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tierlog_auth::Auth;
use tierlog_core::batch::{BatchBuilder, CheckedBatch, Codec, Sequence};
use tierlog_core::{Record, StorageAdapter};
use tierlog_http::{Client, ClientOptions, Options};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::scripted::{Members, Scripted};

pub struct Server {
    pub address: SocketAddr,
    pub client: Client,
    pub storage: Arc<Scripted>,
    pub members: Arc<Members>,
    pub stop: CancellationToken,
    pub serving: JoinHandle<()>,
    slot: Arc<OnceLock<Arc<dyn StorageAdapter>>>,
}

impl Server {
    pub async fn start() -> Self {
        Self::starting(Auth::default(), |_| ()).await.opened()
    }

    /// A server whose storage is not open yet.
    pub async fn starting(auth: Auth, configure: impl FnOnce(&mut Options)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut options = Options::default();
        options.client_timeout = Duration::from_secs(600);
        configure(&mut options);
        let slot = Arc::default();
        let members = Arc::new(Members::default());
        let stop = CancellationToken::new();
        let serve =
            tierlog_http::serve(listener, Arc::clone(&slot), auth, members.clone(), options, stop.clone());
        let client = Client::new(&address.to_string(), ClientOptions::default()).unwrap();
        Self {
            address,
            client,
            storage: Arc::new(Scripted::new()),
            members,
            stop,
            serving: tokio::spawn(serve),
            slot,
        }
    }

    pub fn opened(self) -> Self {
        let storage = self.storage.clone();
        self.opened_on(storage)
    }

    /// On other storage than its own.
    pub fn opened_on(self, storage: Arc<dyn StorageAdapter>) -> Self {
        assert!(self.slot.set(storage).is_ok());
        self
    }

    pub async fn with_topic(self, name: &str, partitions: u32) -> Self {
        for partition in 0..partitions {
            self.storage.create_shard(name, &partition.to_string()).await.unwrap();
        }
        self
    }

    /// Connects and sends just these bytes.
    pub async fn connect(&self, bytes: &str) -> Wire {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        socket.write_all(bytes.as_bytes()).await.unwrap();
        Wire { socket, seen: String::new() }
    }

    /// Sends a request such as `GET /healthz`, in HTTP/1.0 so that the answer is not chunked and ends with a close.
    pub async fn open(&self, request: &str, headers: &[&str], body: &str) -> Wire {
        let host = format!("Host: {}", self.address);
        let host = Some(host.as_str()).filter(|_| !headers.iter().any(|header| header.starts_with("Host")));
        let headers: String =
            headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        self.connect(&format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()))
            .await
    }

    pub async fn ask(&self, request: &str, headers: &[&str], body: &str) -> Answer {
        self.open(request, headers, body).await.answer().await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.ask(&format!("GET {path}"), &[], "").await
    }

    pub async fn post(&self, path: &str, body: &str) -> Answer {
        self.ask(&format!("POST {path}"), &[], body).await
    }
}

pub struct Wire {
    pub socket: TcpStream,
    seen: String,
}

impl Wire {
    /// Reads until `text` has come.
    pub async fn expect(&mut self, text: &str) {
        while !self.seen.contains(text) {
            assert!(self.read().await, "no {text:?} in {:?}", self.seen);
        }
    }

    /// Reads until the server hangs up.
    pub async fn rest(mut self) -> String {
        while self.read().await {}
        self.seen
    }

    pub async fn answer(self) -> Answer {
        let whole = self.rest().await;
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    async fn read(&mut self) -> bool {
        let mut bytes = Vec::with_capacity(1 << 20);
        let count = soon(self.socket.read_buf(&mut bytes)).await.unwrap_or(0);
        self.seen += &String::from_utf8_lossy(&bytes);
        count > 0
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Checks that this is the error with this status and code, and that its message has `words`.
    #[track_caller]
    pub fn is_error(&self, status: u16, code: &str, words: &str) {
        let error = &self.json()["error"];
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{self:?}");
        assert!(error["message"].as_str().unwrap().contains(words), "{self:?}");
    }
}

/// Fails, in the end, where a test would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it took over a minute")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub fn batch(records: &[Record], codec: Codec, sequence: Option<Sequence>) -> CheckedBatch {
    let mut builder = BatchBuilder::new(0);
    assert!(records.iter().all(|record| builder.push(record, usize::MAX)));
    builder.finish_with(codec, sequence).unwrap()
}

pub fn one(value: impl Into<tierlog_core::Bytes>) -> CheckedBatch {
    batch(&[Record::new(value)], Codec::None, None)
}
