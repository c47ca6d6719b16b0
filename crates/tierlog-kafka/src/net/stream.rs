//! A client's socket, and the ways to write to it.

use std::any::Any;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tierlog_core::Slice;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// The most slices that the kernel takes in one write.
const MAX_SLICES: usize = 1024;

/// A socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Any {}
impl<S: AsyncRead + AsyncWrite + Send + Any> Stream for S {}

/// Writes the start of `pieces`, of which there is at least one. Without TLS, a piece that has a file goes from
/// the page cache to the socket with no copy.
pub fn poll_write(
    stream: Pin<&mut dyn Stream>,
    context: &mut Context<'_>,
    pieces: &VecDeque<Slice>,
) -> Poll<io::Result<usize>> {
    let plain_socket = (&*stream as &dyn Any).downcast_ref::<TcpStream>();
    let can_sendfile = cfg!(target_os = "linux") && plain_socket.is_some();
    if let Some(socket) = plain_socket
        && pieces[0].has_file()
        && let Some(sent) = ready!(poll_sendfile(socket, context, &pieces[0]))?
    {
        return Poll::Ready(Ok(sent));
    }

    // One write takes the first piece, and those after it up to the next that goes by `sendfile`.
    let later = pieces.iter().take(MAX_SLICES).skip(1);
    let count = 1 + later.take_while(|piece| !(can_sendfile && piece.has_file())).count();
    if count == 1 {
        return stream.poll_write(context, &pieces[0]);
    }
    let slices: Vec<_> = pieces.iter().take(count).map(|piece| IoSlice::new(piece)).collect();
    stream.poll_write_vectored(context, &slices)
}

/// Sends the start of `piece` from its file. Gives `None` if it must be written from memory instead.
#[cfg(target_os = "linux")]
fn poll_sendfile(
    socket: &TcpStream,
    context: &mut Context<'_>,
    piece: &Slice,
) -> Poll<io::Result<Option<usize>>> {
    loop {
        // The file is opened only once the socket has room, so a slow client holds no file descriptor.
        ready!(socket.poll_write_ready(context))?;
        let Some((file, mut offset)) = piece.open_file() else { return Poll::Ready(Ok(None)) };
        let send = || Ok(rustix::fs::sendfile(socket, &file, Some(&mut offset), piece.len())?);
        match socket.try_io(tokio::io::Interest::WRITABLE, send) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(sent @ 1..) => return Poll::Ready(Ok(Some(sent))),
            // The socket is broken, or the file system has no `sendfile`. A plain write will tell which.
            _ => return Poll::Ready(Ok(None)),
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn poll_sendfile(_: &TcpStream, _: &mut Context<'_>, _: &Slice) -> Poll<io::Result<Option<usize>>> {
    Poll::Ready(Ok(None))
}
