//! A client's socket, and the ways to write to it.

use std::any::Any;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tierlog_core::mapped;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// The most slices that the kernel takes in one write.
const SLICES: usize = 1024;
/// From this size, sending from the file saves more than its calls cost.
const FILE_BYTES: usize = 64 << 10;

/// A socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Any {}
impl<S: AsyncRead + AsyncWrite + Send + Any> Stream for S {}

/// Writes the start of `pieces`, of which there is at least one. Without TLS, a large piece of a segment goes
/// from the page cache to the socket with no copy.
pub fn poll_write(
    stream: Pin<&mut dyn Stream>,
    context: &mut Context<'_>,
    pieces: &VecDeque<Bytes>,
) -> Poll<io::Result<usize>> {
    let socket = (&*stream as &dyn Any).downcast_ref::<TcpStream>().filter(|_| cfg!(target_os = "linux"));
    let is_in_a_file = |piece: &Bytes| piece.len() >= FILE_BYTES && socket.is_some() && mapped::has(piece);
    #[cfg(target_os = "linux")]
    if let Some(socket) = socket.filter(|_| is_in_a_file(&pieces[0])) {
        while let () = std::task::ready!(socket.poll_write_ready(context))?
            && let Some((file, mut offset)) = mapped::open(&pieces[0])
        {
            let send = || Ok(rustix::fs::sendfile(socket, &file, Some(&mut offset), pieces[0].len())?);
            match socket.try_io(tokio::io::Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(sent @ 1..) => return Poll::Ready(Ok(sent)),
                // A plain write tells a broken socket from a file system that cannot do this.
                _ => break,
            }
        }
    }
    match 1 + pieces.iter().take(SLICES).skip(1).take_while(|piece| !is_in_a_file(piece)).count() {
        1 => stream.poll_write(context, &pieces[0]),
        count => stream.poll_write_vectored(
            context,
            &Vec::from_iter(pieces.iter().take(count).map(|it| IoSlice::new(it))),
        ),
    }
}
