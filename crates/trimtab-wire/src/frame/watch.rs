//! The body of a watch goes in, and events come out.

use super::{Buffer, check_size};
use crate::json::{self, Members};
use crate::proto::{self, bytes_field};
use crate::{Encoding, Error};

/// What a watch event reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The object is new, or newly matches the watch.
    Added,
    /// The object changed.
    Modified,
    /// The object is gone, or no longer matches the watch.
    Deleted,
    /// Nothing changed up to the object's resourceVersion.
    Bookmark,
    /// The watch failed, and the object is a Status.
    Error,
}

/// One event, borrowed from its decoder.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("{kind:?} with {} bytes", object.len())]
#[non_exhaustive]
pub struct WatchEvent<'a> {
    /// What happened.
    pub kind: EventKind,
    /// The bare bytes of the object, for [`Object::new`](crate::Object::new).
    pub object: &'a [u8],
}

impl<'a> WatchEvent<'a> {
    fn parse(encoding: Encoding, frame: &'a [u8]) -> Result<Self, Error> {
        let (name, object) = match encoding {
            Encoding::Protobuf => {
                let envelope = bytes_field(bytes_field(frame, 2)?, 1)?;
                (proto::text(bytes_field(frame, 1)?), proto::open_envelope(envelope)?.1)
            }
            Encoding::Json => {
                let member = |key| {
                    Members::new(frame)
                        .find(key)?
                        .ok_or_else(|| Error::new(format!("a watch event has no {key}")))
                };
                (json::string(member("type")?)?, member("object")?)
            }
        };
        let kind = match &*name {
            "ADDED" => EventKind::Added,
            "MODIFIED" => EventKind::Modified,
            "DELETED" => EventKind::Deleted,
            "BOOKMARK" => EventKind::Bookmark,
            "ERROR" => EventKind::Error,
            _ => return Err(Error::new("a watch event is of an unknown type")),
        };
        Ok(Self { kind, object })
    }
}

/// Cuts the body of a watch into events, however its bytes are chunked.
#[derive(Debug)]
pub struct WatchDecoder {
    encoding: Encoding,
    buffer: Buffer,
}

impl WatchDecoder {
    /// A decoder for one reply.
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, buffer: Buffer::default() }
    }

    /// Adds bytes. Take all events before the next call, or they pile up.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// The next event, or `None` if it needs more bytes. After an error, drop the watch: an event is lost.
    pub fn next_event(&mut self) -> Result<Option<WatchEvent<'_>>, Error> {
        let frame = self.buffer.step(|buffer| match self.encoding {
            Encoding::Json if buffer.peek_json().is_some_and(|first| first != b'{') => Err(json::malformed()),
            Encoding::Json => buffer.take_json(),
            Encoding::Protobuf => {
                let Some(prefix) = buffer.unread().first_chunk() else { return Ok(None) };
                let length = check_size(u32::from_be_bytes(*prefix).into())?;
                Ok(buffer.take(4 + length).map(|frame| frame.start + 4..frame.end))
            }
        })?;
        frame.map(|frame| WatchEvent::parse(self.encoding, &self.buffer.bytes[frame])).transpose()
    }

    /// Call when the body has ended and all events are taken. Fails if it ended inside an event.
    pub fn finish(self) -> Result<(), Error> {
        self.buffer.check()?;
        if self.buffer.unread().is_empty() {
            Ok(())
        } else {
            Err(Error::new("the watch was cut off inside an event"))
        }
    }
}
