//! Cuts streams of bytes into objects. This file has the buffer that lists and watches share.

mod list;
mod watch;

use std::ops::Range;

pub use list::{ListDecoder, ListMeta};
pub use watch::{EventKind, WatchDecoder, WatchEvent};

use crate::Error;
use crate::json::{self, Scanner};

/// The largest item or event. The API server stores up to 3 MiB, and JSON escapes can expand that six times.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;

/// A buffer that has grown past this for one large object is cut back afterwards.
const RESTING_CAPACITY: usize = 64 << 10;

fn check_size(length: u64) -> Result<usize, Error> {
    let length = usize::try_from(length).ok().filter(|length| *length <= MAX_OBJECT_BYTES);
    length.ok_or_else(|| Error::new(format!("an object is over the limit of {} MiB", MAX_OBJECT_BYTES >> 20)))
}

/// Received bytes that are not yet consumed. It never allocates by a length that the input declares.
#[derive(Default, derive_more::Debug)]
#[debug("{} unread bytes", self.unread().len())]
struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
    scanner: Scanner,
    /// The first error. After it nothing says where the next object starts, so it is final.
    failure: Option<Error>,
}

impl Buffer {
    fn push(&mut self, chunk: &[u8]) {
        if self.failure.is_some() {
            return;
        }
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        let needed = (self.bytes.len() + chunk.len()).max(RESTING_CAPACITY);
        if self.bytes.capacity() / 4 > needed {
            self.bytes.shrink_to(needed);
        }
        self.bytes.extend_from_slice(chunk);
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Consumes `length` bytes, if that many have arrived.
    fn take(&mut self, length: usize) -> Option<Range<usize>> {
        (length <= self.unread().len()).then(|| {
            self.consumed += length;
            self.consumed - length..self.consumed
        })
    }

    /// Consumes white space, and returns the byte after it.
    fn peek_json(&mut self) -> Option<u8> {
        self.consumed = self.bytes.len() - self.unread().trim_ascii_start().len();
        self.unread().first().copied()
    }

    /// Consumes one JSON value, if all of it has arrived.
    fn take_json(&mut self) -> Result<Option<Range<usize>>, Error> {
        self.peek_json();
        let length = self.scanner.value_length(&self.bytes[self.consumed..]);
        check_size(length.unwrap_or(self.unread().len()) as u64)?;
        if length == Some(0) {
            Err(json::malformed())
        } else {
            Ok(length.and_then(|length| self.take(length)))
        }
    }

    fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Runs one step of a decoder, unless an earlier one failed.
    fn step<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.check()?;
        step(self).inspect_err(|error| *self = Self { failure: Some(error.clone()), ..Self::default() })
    }
}
