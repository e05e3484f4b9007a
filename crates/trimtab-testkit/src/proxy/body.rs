//! The body of a reply on its way to the client: split into events, edited, and stopped where the plan says.

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream::BoxStream};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    After, ErrorReply,
    error_reply::Encoding,
    fault::{Flow, Plan},
};

/// The most that is held at once: one event, one request, or a whole reply that is to be rewritten.
pub(super) const BUFFER_LIMIT: usize = 64 << 20;

/// hyper discards what it has not yet sent when a body fails, and does not tell when it has sent it.
const FLUSH_BEFORE_CUT: Duration = Duration::from_millis(50);

pub(super) type Chunks = BoxStream<'static, io::Result<Bytes>>;

pub(super) struct Relay {
    source: Chunks,
    /// The encoding of the events, if this is a watch.
    events: Option<Encoding>,
    plan: Plan,
    flow: watch::Sender<Flow>,
    changes: watch::Receiver<Flow>,
    /// Read from the server, but not yet a whole event.
    partial: BytesMut,
    /// What remains to be sent of the current event or chunk.
    pending: Bytes,
    sent_bytes: usize,
    sent_events: usize,
}

impl Relay {
    pub(super) fn new(
        source: Chunks,
        events: Option<Encoding>,
        plan: Plan,
        flow: watch::Sender<Flow>,
    ) -> Self {
        let (changes, partial, pending) = (flow.subscribe(), BytesMut::new(), Bytes::new());
        Self { source, events, plan, flow, changes, partial, pending, sent_bytes: 0, sent_events: 0 }
    }

    pub(super) fn into_chunks(self) -> Chunks {
        let step = |mut relay: Self| async move {
            let next = relay.next().await;
            if next.is_err() {
                tokio::time::sleep(FLUSH_BEFORE_CUT).await;
            }
            Ok(next?.map(|piece| (piece, relay)))
        };
        futures::stream::try_unfold(self, step).boxed()
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            self.stop_if_due();
            let flow = *self.changes.borrow_and_update();
            match flow {
                Flow::Cut => return Err(io::Error::other("cut by the fault proxy")),
                Flow::Frozen => _ = self.changes.changed().await,
                // Ending and expiring wait for the end of an event, as a server's do.
                _ if !self.pending.is_empty() => return Ok(Some(self.piece())),
                Flow::Ended => return Ok(None),
                Flow::Expired => {
                    let expired = ErrorReply::new(410).message("too old resource version");
                    self.pending = expired.event(self.events.unwrap_or(Encoding::Json));
                    self.flow.send_replace(Flow::Ended);
                }
                Flow::Open => match self.whole_unit() {
                    Some(unit) => self.pending = self.edited(unit),
                    None => self.read().await?,
                },
            }
        }
    }

    fn stop_if_due(&mut self) {
        let due = self.plan.stop.take_if(|(point, _)| match *point {
            After::Bytes(bytes) => self.sent_bytes >= bytes,
            After::Events(events) => self.events.is_some() && self.sent_events >= events,
        });
        if let Some((_, flow)) = due.filter(|_| !self.plan.healed.is_cancelled()) {
            if flow == Flow::Ended {
                self.pending.clear();
            }
            self.flow.send_replace(flow);
        }
    }

    fn piece(&mut self) -> Bytes {
        let mut length = self.pending.len().min(self.plan.chunk.unwrap_or(usize::MAX));
        if let Some((After::Bytes(bytes), _)) = self.plan.stop {
            length = length.min(bytes - self.sent_bytes);
        }
        self.sent_bytes += length;
        self.sent_events += usize::from(length == self.pending.len());
        self.pending.split_to(length)
    }

    /// Waits for more from the server, or for a change of flow.
    async fn read(&mut self) -> io::Result<()> {
        let chunk = tokio::select! {
            biased;
            _ = self.changes.changed() => return Ok(()),
            chunk = self.source.next() => chunk.transpose()?,
        };
        match chunk {
            Some(chunk) if self.partial.len() + chunk.len() > BUFFER_LIMIT => {
                return Err(io::Error::other("too large for the fault proxy"));
            }
            Some(chunk) => self.partial.extend_from_slice(&chunk),
            None if self.partial.is_empty() => _ = self.flow.send_replace(Flow::Ended),
            None => {
                let rest = self.partial.split().freeze();
                self.pending = self.edited(rest);
                self.source = futures::stream::empty().boxed();
            }
        }
        Ok(())
    }

    /// Takes the next event; or, outside a watch, whatever has come, unless it must be rewritten whole.
    fn whole_unit(&mut self) -> Option<Bytes> {
        let length = match self.events {
            Some(Encoding::Json) => memchr::memchr(b'\n', &self.partial)? + 1,
            Some(Encoding::Protobuf) => 4 + u32::from_be_bytes(*self.partial.first_chunk()?) as usize,
            None if self.plan.json_edits.is_empty() => self.partial.len(),
            None => return None,
        };
        (1..=self.partial.len()).contains(&length).then(|| self.partial.split_to(length).freeze())
    }

    /// What to send for `unit`; empty to leave it out.
    fn edited(&self, unit: Bytes) -> Bytes {
        let is_bookmark = match self.events {
            Some(Encoding::Json) => unit.starts_with(br#"{"type":"BOOKMARK""#),
            Some(Encoding::Protobuf) => {
                unit.get(4..).is_some_and(|event| event.starts_with(b"\x0a\x08BOOKMARK"))
            }
            None => false,
        };
        if is_bookmark && self.plan.drop_bookmarks {
            return Bytes::new();
        }
        if self.plan.json_edits.is_empty() {
            return unit;
        }
        let Ok(mut value) = serde_json::from_slice::<Value>(&unit) else { return unit };
        for edit in &self.plan.json_edits {
            edit(&mut value);
            if value.is_null() {
                return Bytes::new();
            }
        }
        // An event has its `type` first, as the server sends it and as a streaming parser may expect.
        match (value.get("type"), value.get("object"), value.as_object().map(serde_json::Map::len)) {
            (Some(kind), Some(object), Some(2)) => {
                format!("{{\"type\":{kind},\"object\":{object}}}\n").into()
            }
            _ => format!("{value}\n").into(),
        }
    }
}
