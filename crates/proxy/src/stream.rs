//! The byte streams that the proxy reads and writes.

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// How long a client may take to say where it wants to go.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A TCP stream that can be watched and spliced while a protocol library owns a clone of it.
#[derive(Clone, Debug)]
pub struct Socket(Arc<TcpStream>);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection to a server or to another proxy.
pub enum Stream {
    Tcp(Socket),
    /// Anything that cannot be spliced.
    Other(Box<dyn Duplex>),
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        // The programs at the two ends have already chosen when to send.
        let _ = stream.set_nodelay(true);
        Self(Arc::new(stream))
    }

    /// The first few bytes that have come, which stay unread. It waits for one, and is empty if none will come.
    pub async fn peek_start(&self) -> Vec<u8> {
        let mut start = [0; 8];
        let length = self.peek(&mut start).await.unwrap_or(0);
        start[..length].to_vec()
    }

    /// Resolves once the peer has stopped sending. It reads nothing.
    pub async fn hung_up(&self) {
        loop {
            // The wait lets a quick answer still reach a client that has only closed its sending half.
            tokio::time::sleep(Duration::from_millis(200)).await;
            if self.ready(Interest::READABLE).await.map_or(true, |state| state.is_read_closed()) {
                return;
            }
        }
    }

    /// Makes closing this socket an error at the far end, rather than an orderly end of data.
    pub fn reset(&self) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_socket_linger(&*self.0, Some(Duration::ZERO))?)
    }

    pub fn finish_writing(&self) -> io::Result<()> {
        match rustix::net::shutdown(&*self.0, rustix::net::Shutdown::Write) {
            Err(rustix::io::Errno::NOTCONN) => Ok(()),
            other => Ok(other?),
        }
    }

    fn poll_send(&self, context: &mut Context<'_>, send: impl Fn() -> io::Result<usize>) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_write_ready(context))?;
            match send() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                other => return Poll::Ready(other),
            }
        }
    }
}

impl Deref for Socket {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.0
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_read_ready(context))?;
            match self.try_read_buf(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                other => return Poll::Ready(other.map(drop)),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(context, || self.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, || self.try_write_vectored(parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.finish_writing())
    }
}

impl Stream {
    fn inner(self: Pin<&mut Self>) -> Pin<&mut dyn Duplex> {
        Pin::new(match self.get_mut() {
            Self::Tcp(socket) => socket,
            Self::Other(stream) => stream.as_mut(),
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.inner().poll_read(context, buffer) {
            // Many servers close without ending TLS first. HTTP's own framing tells whether anything was cut off.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.inner().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_shutdown(context)
    }
}
