//! The TCP stream under a connection, read in few system calls and, during a list, with few wake-ups.
//!
//! A server sends a list in 4 KiB pieces, and waking for each costs more than caching its objects. So, like a
//! network card under load, a flooded socket is taken off the reactor and read on a timer until the flood ends.

use std::{
    io::{self, IoSlice, Read, Write},
    ops::Range,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep},
};

use super::waiters::Waiters;
use crate::time::Rate;

/// rustls would otherwise make a system call for every 4 KiB.
const BUFFER: usize = 64 * 1024;
/// The pieces that a paced socket may bring before it is polled: 16 MB a second. That is a list, or thousands of
/// events a second, which is more than an API server writes.
const PIECES: Rate = Rate { burst: 256, interval: Duration::from_micros(125) };
const PIECE: usize = 2048;
/// The time between two reads of a polled socket. Tokio's timers add up to a millisecond.
const PAUSE: Duration = Duration::from_millis(1);
/// With this much at one wake-up there is little left to save, and a pause could stall the server.
const FLOOD: usize = 4 * BUFFER;

pub(super) struct Socket {
    /// `None` only if moving it on or off the reactor failed.
    stream: Option<Stream>,
    /// `None` if the socket is not paced.
    waiters: Option<Waiters>,
    /// When the token bucket of pieces is full again.
    full_at: Instant,
    /// Runs out when a polled stream is next to be read.
    pause: Pin<Box<Sleep>>,
    /// The bytes read since the socket was last empty.
    drained: usize,
    buffer: Box<[u8]>,
    unread: Range<usize>,
}

enum Stream {
    Notified(TcpStream),
    /// Off the reactor, which would wake for every packet whether or not anyone is waiting.
    Polled(std::net::TcpStream),
}

impl Socket {
    /// With `waiters` it is paced, except while there are any.
    pub(super) fn new(stream: TcpStream, waiters: Option<Waiters>) -> Self {
        let now = Instant::now();
        Self {
            stream: Some(Stream::Notified(stream)),
            waiters,
            full_at: now,
            pause: Box::pin(tokio::time::sleep_until(now)),
            drained: 0,
            buffer: vec![0; BUFFER].into(),
            unread: 0..0,
        }
    }

    fn set_polled(&mut self, polled: bool) -> io::Result<()> {
        self.stream = Some(match (self.stream.take().ok_or(io::ErrorKind::NotConnected)?, polled) {
            (Stream::Notified(stream), true) => Stream::Polled(stream.into_std()?),
            (Stream::Polled(stream), false) => Stream::Notified(TcpStream::from_std(stream)?),
            (stream, _) => stream,
        });
        Ok(())
    }

    fn notified(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if !matches!(self.stream, Some(Stream::Notified(_))) {
            self.set_polled(false)?;
        }
        match &mut self.stream {
            Some(Stream::Notified(stream)) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    fn poll_fill(&mut self, task: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if let Some(Stream::Polled(stream)) = &mut self.stream {
            if self.pause.as_mut().poll(task).is_pending()
                && let Some(waiters) = &self.waiters
            {
                ready!(waiters.poll_any(task));
            }
            match stream.read(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.set_polled(false)?,
                read => return Poll::Ready(read),
            }
        }
        let Some(Stream::Notified(stream)) = &mut self.stream else {
            return Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
        };
        let mut buffer = ReadBuf::new(&mut self.buffer);
        Pin::new(stream).poll_read(task, &mut buffer).map_ok(|()| buffer.filled().len())
    }

    /// Counts a wake-up that brought `bytes`, and decides whether the next read waits for a pause.
    fn pace(&mut self, bytes: usize, now: Instant) -> io::Result<()> {
        let Some(waiters) = &self.waiters else { return Ok(()) };
        let cost = PIECES.interval * u32::try_from(bytes.div_ceil(PIECE)).unwrap_or(u32::MAX);
        // The debt is bounded, so that pacing ends soon after the flood does.
        self.full_at = (self.full_at.max(now) + cost).min(now + PIECES.interval * PIECES.burst + 2 * PAUSE);
        let pauses = PIECES.next(self.full_at, now) > now && bytes < FLOOD && waiters.is_empty();
        if pauses {
            self.pause.as_mut().reset(now + PAUSE);
        }
        self.set_polled(pauses)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread == (BUFFER..BUFFER) {
            // HTTP/2 would read on until its window is full. Yielding lets the readers take this much first.
            self.unread = 0..0;
            task.waker().wake_by_ref();
            return Poll::Pending;
        } else if self.unread.is_empty() {
            self.unread = 0..ready!(self.poll_fill(task))?;
            self.drained = self.drained.saturating_add(self.unread.end);
            // After a full buffer more is waiting, so throughput has no limit.
            if self.unread.end < BUFFER {
                let bytes = std::mem::take(&mut self.drained);
                self.pace(bytes, Instant::now())?;
            }
        }
        let start = self.unread.start;
        self.unread.start += self.unread.len().min(out.remaining());
        out.put_slice(&self.buffer[start..self.unread.start]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(Stream::Polled(stream)) = &mut self.stream {
            match stream.write_vectored(parts) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
        self.notified()?.poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.notified()?.poll_shutdown(task)
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    fn is_polled(socket: &Socket) -> bool {
        matches!(socket.stream, Some(Stream::Polled(_)))
    }

    async fn connect(waiters: &Waiters) -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (Socket::new(stream, Some(waiters.clone())), listener.accept().await.unwrap().0)
    }

    fn flood(socket: &mut Socket, now: Instant) {
        for _ in 0..16 {
            socket.pace(BUFFER, now).unwrap();
        }
    }

    #[tokio::test]
    async fn a_list_is_paced_and_thousands_of_events_a_second_are_not() {
        let (mut socket, _peer) = connect(&Waiters::default()).await;
        let mut now = Instant::now();
        for _ in 0..2000 {
            socket.pace(4 * PIECE - 1, now).unwrap();
            assert!(!is_polled(&socket));
            now += Duration::from_micros(500);
        }
        flood(&mut socket, now);
        assert!(is_polled(&socket));
        socket.pace(PIECE, now + 3 * PAUSE).unwrap();
        assert!(!is_polled(&socket));
    }

    #[tokio::test]
    async fn a_waiter_ends_a_pause_and_prevents_the_next() {
        let waiters = Waiters::default();
        let (mut socket, mut peer) = connect(&waiters).await;
        socket.set_polled(true).unwrap();
        socket.pause.as_mut().reset(Instant::now() + Duration::from_hours(1));
        peer.write_u8(7).await.unwrap();
        let reading = tokio::spawn(async move { (socket.read_u8().await.unwrap(), socket) });
        tokio::task::yield_now().await;
        assert!(!reading.is_finished());
        let waiter = waiters.join();
        let (byte, mut socket) = reading.await.unwrap();
        assert_eq!(byte, 7);
        let now = Instant::now();
        flood(&mut socket, now);
        assert!(!is_polled(&socket));
        drop(waiter);
        flood(&mut socket, now);
        assert!(is_polled(&socket));
    }

    #[tokio::test]
    async fn a_polled_socket_returns_to_the_reactor_when_quiet_and_loses_nothing() {
        let (mut socket, mut peer) = connect(&Waiters::default()).await;
        socket.set_polled(true).unwrap();
        let quiet = tokio::time::timeout(PAUSE * 50, socket.read_u8()).await;
        assert!(quiet.is_err() && !is_polled(&socket));

        // More than the kernel holds, so that writing must wait, while reading goes on beside it.
        socket.set_polled(true).unwrap();
        let sent: Vec<u8> =
            std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 16).collect::<Vec<_>>().repeat(256);
        let ((mut from_peer, mut to_peer), mut received) = (tokio::io::split(socket), Vec::new());
        let echo = async move {
            let (mut input, mut output) = peer.split();
            tokio::io::copy(&mut input, &mut output).await.map(drop)
        };
        let writing = async {
            to_peer.write_all(&sent).await?;
            to_peer.shutdown().await
        };
        tokio::try_join!(echo, writing, from_peer.read_to_end(&mut received)).unwrap();
        assert!(received == sent);
    }
}
