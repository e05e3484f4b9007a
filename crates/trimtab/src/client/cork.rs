//! Joins the small writes that ready tasks make to one connection, so that they cost one system call.
//!
//! hyper sends a request's headers, and its body from another task a moment later. Sent apart, each wakes
//! the server. So a flush first lets the other ready tasks run. It waits for no timer.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most that is held back. A write that does not fit is worth a system call of its own.
const HELD: usize = 16 * 1024;

pub(super) struct Cork<S> {
    stream: S,
    limit: usize,
    held: Vec<u8>,
    /// Whether what is held has already waited for the other tasks.
    yielded: bool,
}

impl<S: AsyncWrite + Unpin> Cork<S> {
    pub(super) fn new(stream: S, enabled: bool) -> Self {
        Self { stream, limit: if enabled { HELD } else { 0 }, held: Vec::new(), yielded: false }
    }

    fn poll_release(&mut self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(task, &self.held))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.held.drain(..written)),
            }
        }
        self.yielded = false;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Cork<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, out)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Cork<S> {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if self.held.len() + length > self.limit {
            ready!(self.poll_release(task))?;
            return Pin::new(&mut self.stream).poll_write_vectored(task, parts);
        }
        for part in parts {
            self.held.extend_from_slice(part);
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.held.is_empty() && !std::mem::replace(&mut self.yielded, true) {
            // Unlike waking ourselves, this rouses no other thread.
            ready!(pin!(tokio::task::yield_now()).poll(task));
        }
        ready!(self.poll_release(task))?;
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_release(task))?;
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

impl<S> Connection for Cork<S> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn what_is_written_while_a_flush_waits_goes_with_it() {
        let mut cork = Cork::new(Vec::new(), true);
        cork.write_all(b"head").await.unwrap();
        assert!(cork.flush().now_or_never().is_none() && cork.stream.is_empty());
        cork.write_all(b"body").await.unwrap();
        cork.flush().now_or_never().unwrap().unwrap();
        assert_eq!(cork.stream, b"headbody");
    }

    #[tokio::test]
    async fn writes_of_any_size_arrive_in_order_through_a_narrow_pipe() {
        let ((near, mut far), mut random) = (tokio::io::duplex(100), fastrand::Rng::with_seed(1));
        let sent: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(20 * HELD).collect();
        let writing = async {
            let (mut cork, mut rest) = (Cork::new(near, true), &sent[..]);
            while let Some(piece) = rest.split_off(..random.usize(1..2 * HELD)) {
                cork.write_all(piece).await?;
                if random.bool() {
                    cork.flush().await?;
                }
            }
            cork.write_all(rest).await?;
            cork.shutdown().await
        };
        let mut received = Vec::new();
        tokio::try_join!(writing, far.read_to_end(&mut received)).unwrap();
        assert!(received == sent);
    }
}
