//! A client that sends exactly what it is told to.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::BufMut;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::prelude::*;
use crate::server::TEST_TIMEOUT;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub struct Client {
    pub stream: Box<dyn Stream>,
    sent: i32,
    /// The correlation id and version of each request that has not been answered.
    pub awaited: VecDeque<(i32, i16)>,
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream)
    }

    pub fn over(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), sent: 0, awaited: VecDeque::new() }
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(version, request).await;
        self.receive().await
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: R) {
        let frame = self.encode(version, request);
        self.stream.write_all(&frame).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    /// The request with its length in front, which the caller must send.
    pub fn encode<R: Request>(&mut self, version: i16, request: R) -> Vec<u8> {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.encode_body::<R>(version, &body)
    }

    pub fn encode_body<R: Request>(&mut self, version: i16, body: &[u8]) -> Vec<u8> {
        self.sent += 1;
        self.awaited.push_back((self.sent, version));
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let header = header.with_correlation_id(self.sent).with_client_id(Some("test".into()));
        let mut message = Vec::new();
        header.encode(&mut message, R::header_version(version)).unwrap();
        framed(&[&message, body].concat())
    }

    /// The next reply, which must be to the oldest request and have no bytes to spare.
    pub async fn receive<T: Decodable + HeaderVersion>(&mut self) -> T {
        let (correlation_id, version) = self.awaited.pop_front().unwrap();
        let mut frame = self.frame().await.expect("the connection stays open");
        let header = ResponseHeader::decode(&mut frame, T::header_version(version)).unwrap();
        let response = T::decode(&mut frame, version).unwrap();
        assert_eq!((header.correlation_id, frame.len()), (correlation_id, 0));
        response
    }

    /// `None` once the server has hung up.
    pub async fn frame(&mut self) -> Option<Bytes> {
        let read = async {
            let mut frame = vec![0; self.stream.read_u32().await.ok()? as usize];
            self.stream.read_exact(&mut frame).await.ok().map(|_| frame.into())
        };
        tokio::time::timeout(TEST_TIMEOUT, read).await.expect("the server answers or hangs up")
    }

    /// Sends bytes to a server that may hang up on them.
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
    }

    /// Writes a batch to topic `t`, and gives its offset.
    pub async fn produce(&mut self, partition: i32, batch: Bytes) -> Result<i64, Code> {
        placed(&self.call(9, produce("t", partition, batch)).await)
    }

    pub async fn is_served(&mut self) -> bool {
        let request = self.encode(0, ApiVersionsRequest::default());
        self.awaited.pop_back();
        self.write(&request).await;
        self.frame().await.is_some()
    }
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(message.len() as u32);
    frame.put_slice(message);
    frame
}
