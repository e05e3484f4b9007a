//! The TCP stream under a connection, read in few system calls and, for watches, with few wake-ups.
//!
//! A server sends a list or a burst of events in 4 KiB pieces, and waking for each costs more than
//! caching its objects. So, like a network card under load, a busy socket is taken off the reactor and
//! polled on a timer until it falls quiet.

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

use crate::time::Rate;

/// rustls would otherwise make a system call for every 4 KiB.
const BUFFER: usize = 64 * 1024;
/// The wake-ups that a paced socket may cause before it is polled. Below this rate nothing waits. The burst is
/// a second's worth, so that the backlog after a stall of the server is not delayed further.
const WAKE_UPS: Rate = Rate { burst: 256, interval: Duration::from_millis(4) };
/// A read counts as a wake-up for each piece of this size in it. Counting reads alone would miss a heavy
/// stream on a busy machine, where several pieces arrive before the thread gets to run.
const PIECE: usize = 2048;

/// The longest that an event waits in a polled socket.
const POLL: Duration = Duration::from_millis(40);
/// A stream far below the rate of [`WAKE_UPS`] still has something at every poll. So after this many, unless its
/// bytes alone show that it is busy, it goes back on the reactor with a small allowance in which to prove that.
const POLLS: u32 = 50;
const TRIAL: u32 = 16;
/// The poll interval during a list.
const BULK_POLL: Duration = Duration::from_millis(4);
/// This much at one wake-up is taken for a list.
const BULK: usize = 2 * BUFFER;
/// How many pauses after that are short. A list has gaps, and a long pause in each would halve its speed.
const BULK_PAUSES: u8 = 3;
/// With this much at one wake-up the server may have run out of HTTP/2 window, so it is kept waiting least.
const FLOOD: usize = 6 * BUFFER;
const FLOOD_POLL: Duration = Duration::from_millis(1);

pub(super) struct Socket {
    /// `None` only if moving it on or off the reactor failed.
    stream: Option<Stream>,
    /// When the token bucket of wake-ups is full again, if the socket is paced.
    full_at: Option<Instant>,
    /// Runs out when a polled stream is next to be read.
    pause: Pin<Box<Sleep>>,
    polls: u32,
    short_pauses: u8,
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
    pub(super) fn new(stream: TcpStream, paced: bool) -> Self {
        let now = Instant::now();
        Self {
            stream: Some(Stream::Notified(stream)),
            full_at: paced.then_some(now),
            pause: Box::pin(tokio::time::sleep_until(now)),
            polls: 0,
            short_pauses: 0,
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
            ready!(self.pause.as_mut().poll(task));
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

    fn next_pause(&mut self, bytes: usize) -> Duration {
        self.short_pauses = if bytes >= BULK { BULK_PAUSES } else { self.short_pauses.saturating_sub(1) };
        match (bytes, self.short_pauses) {
            (FLOOD.., _) => FLOOD_POLL,
            (_, 1..) => BULK_POLL,
            _ => POLL,
        }
    }

    /// Counts a wake-up that brought `bytes`, and starts the polling or its next pause.
    fn pace(&mut self, bytes: usize) -> io::Result<()> {
        let Some(full_at) = &mut self.full_at else { return Ok(()) };
        let now = Instant::now();
        let cost = WAKE_UPS.interval * u32::try_from(bytes.div_ceil(PIECE)).unwrap_or(u32::MAX);
        *full_at = (*full_at).max(now) + cost;
        let next = WAKE_UPS.next(*full_at, now);
        let is_polled = matches!(self.stream, Some(Stream::Polled(_)));
        self.polls = if is_polled { self.polls.saturating_add(1) } else { 0 };
        if self.polls >= POLLS && cost < POLL {
            *full_at = now + WAKE_UPS.interval * (WAKE_UPS.burst - TRIAL);
            self.set_polled(false)?;
        } else if next > now || is_polled {
            // The allowance stays spent, so that one gap in a busy stream does not buy a whole new burst.
            *full_at = now + WAKE_UPS.interval * WAKE_UPS.burst;
            let pause = self.next_pause(bytes);
            self.pause.as_mut().reset(now + pause);
            self.set_polled(true)?;
        }
        Ok(())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = 0..ready!(self.poll_fill(task))?;
            self.drained = self.drained.saturating_add(self.unread.end);
            // After a full buffer more is waiting, so throughput has no limit.
            if self.unread.end < BUFFER {
                let bytes = std::mem::take(&mut self.drained);
                self.pace(bytes)?;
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

    #[tokio::test]
    async fn a_heavy_stream_is_polled_however_few_its_reads_and_gets_no_trial() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut socket = Socket::new(stream, true);
        let allowance = PIECE * WAKE_UPS.burst as usize;
        socket.pace(allowance / 2).unwrap();
        assert!(!is_polled(&socket));
        socket.pace(allowance).unwrap();
        for _ in 0..2 * POLLS {
            assert!(is_polled(&socket));
            socket.pace(BUFFER / 2).unwrap();
        }
        socket.pace(PIECE).unwrap();
        assert!(!is_polled(&socket));
    }

    #[tokio::test]
    async fn pauses_stay_short_across_a_gap_in_a_list() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut socket = Socket::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), true);
        let pauses = [PIECE, BULK, FLOOD, PIECE, PIECE, PIECE].map(|bytes| socket.next_pause(bytes));
        assert_eq!(pauses, [POLL, BULK_POLL, FLOOD_POLL, BULK_POLL, BULK_POLL, POLL]);
    }

    #[tokio::test]
    async fn a_busy_socket_is_polled_until_it_is_quiet_and_loses_nothing_either_way() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut socket = Socket::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), true);
        let (mut peer, _) = listener.accept().await.unwrap();
        peer.set_nodelay(true).unwrap();

        let mut reads = 0;
        while !is_polled(&socket) {
            peer.write_u32(reads).await.unwrap();
            assert_eq!(socket.read_u32().await.unwrap(), reads);
            reads += 1;
        }
        assert!(reads >= WAKE_UPS.burst);
        let quiet = tokio::time::timeout(POLL * 10, socket.read_u8()).await;
        assert!(quiet.is_err() && !is_polled(&socket));

        // A steady trickle does not keep it polled.
        socket.set_polled(true).unwrap();
        socket.polls = 0;
        for sent in 0..POLLS {
            assert!(is_polled(&socket));
            peer.write_u32(sent).await.unwrap();
            assert_eq!(socket.read_u32().await.unwrap(), sent);
        }
        assert!(!is_polled(&socket));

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
