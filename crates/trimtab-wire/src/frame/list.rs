//! The body of a list goes in, and items come out as soon as each is whole.

use std::ops::Range;

use serde::Deserialize;

use super::{Buffer, check_size};
use crate::proto::{self, MAGIC, Reader, bytes_field};
use crate::{Encoding, Error, json};

/// What a list says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListMeta {
    /// The version to watch from.
    pub resource_version: String,
    /// Set if there is another page.
    pub continue_token: Option<String>,
}

impl ListMeta {
    fn new(resource_version: String, token: String) -> Self {
        Self { resource_version, continue_token: Some(token).filter(|token| !token.is_empty()) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonMeta {
    resource_version: Option<String>,
    r#continue: Option<String>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Json(Json),
    Protobuf(Protobuf),
}

#[derive(Clone, Copy, Debug)]
enum Json {
    Start,
    Key,
    Colon(Member),
    Value(Member),
    AfterValue,
    FirstItem,
    Item,
    AfterItem,
    End,
}

#[derive(Clone, Copy, Debug)]
enum Member {
    Items,
    Metadata,
    Other,
}

#[derive(Clone, Copy, Debug)]
enum Protobuf {
    Magic,
    Envelope,
    /// A field of the list, which has this many bytes left.
    List(u64),
}

enum Step<S> {
    NeedsBytes,
    Next(S),
    Item(Range<usize>, S),
}

#[derive(Debug, Default)]
struct Found {
    meta: ListMeta,
    /// Without this, a reply that is no list at all would pass for an empty one.
    items: bool,
}

/// Splits a list's body into items, however it is chunked. It buffers one chunk and one incomplete item.
#[derive(Debug)]
pub struct ListDecoder {
    state: State,
    buffer: Buffer,
    found: Found,
}

impl ListDecoder {
    /// A decoder for one reply, which is one page.
    pub fn new(encoding: Encoding) -> Self {
        let state = match encoding {
            Encoding::Json => State::Json(Json::Start),
            Encoding::Protobuf => State::Protobuf(Protobuf::Magic),
        };
        Self { state, buffer: Buffer::default(), found: Found::default() }
    }

    /// Adds bytes. Take all items before the next call, or they pile up.
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.push(chunk);
    }

    /// The bare bytes of the next item, or `None` if it needs more bytes or the list is over. An error is final.
    pub fn next_item(&mut self) -> Result<Option<&[u8]>, Error> {
        let found = &mut self.found;
        let item = self.buffer.step(|buffer| match &mut self.state {
            State::Json(state) => run(state, |state| step_json(state, buffer, found)),
            State::Protobuf(state) => run(state, |state| step_protobuf(state, buffer, found)),
        })?;
        Ok(item.map(|item| &self.buffer.bytes[item]))
    }

    /// Call when the body has ended and all items are taken. Fails if the list was cut off.
    pub fn finish(mut self) -> Result<ListMeta, Error> {
        if self.next_item()?.is_some() {
            return Err(Error::new("the list has items that were not taken"));
        }
        let at_end = matches!(self.state, State::Json(Json::End) | State::Protobuf(Protobuf::Envelope));
        match (at_end && self.buffer.unread().is_empty(), self.found.items, self.state) {
            (true, true, _) => Ok(self.found.meta),
            (true, false, State::Json(_)) => Err(not_a_list()),
            _ => Err(Error::new("the list was cut off")),
        }
    }
}

fn not_a_list() -> Error {
    Error::new("the reply is not a list")
}

fn run<S: Copy>(
    state: &mut S,
    mut step: impl FnMut(S) -> Result<Step<S>, Error>,
) -> Result<Option<Range<usize>>, Error> {
    loop {
        match step(*state)? {
            Step::NeedsBytes => return Ok(None),
            Step::Next(next) => *state = next,
            Step::Item(item, next) => {
                *state = next;
                return Ok(Some(item));
            }
        }
    }
}

fn step_json(state: Json, buffer: &mut Buffer, found: &mut Found) -> Result<Step<Json>, Error> {
    let Some(byte) = buffer.peek_json() else { return Ok(Step::NeedsBytes) };
    let after_punctuation = match (state, byte) {
        (Json::Start, b'{') | (Json::AfterValue, b',') => Some(Json::Key),
        (Json::Colon(member), b':') => Some(Json::Value(member)),
        (Json::Value(Member::Items), b'[') => Some(Json::FirstItem),
        (Json::AfterItem, b',') => Some(Json::Item),
        (Json::FirstItem | Json::AfterItem, b']') => Some(Json::AfterValue),
        (Json::AfterValue, b'}') => Some(Json::End),
        (Json::Key, b'"') | (Json::Value(_), _) | (Json::FirstItem | Json::Item, b'{') => None,
        _ => return Err(json::malformed()),
    };
    if let Some(next) = after_punctuation {
        buffer.take(1);
        return Ok(Step::Next(next));
    }
    let Some(range) = buffer.take_json()? else { return Ok(Step::NeedsBytes) };
    let value = &buffer.bytes[range.clone()];
    match state {
        Json::Key => {
            let member = match &*json::string(value)? {
                "items" => Member::Items,
                "metadata" => Member::Metadata,
                _ => Member::Other,
            };
            found.items |= matches!(member, Member::Items);
            return Ok(Step::Next(Json::Colon(member)));
        }
        Json::Value(Member::Items) if value != b"null" => return Err(not_a_list()),
        Json::Value(Member::Metadata) => {
            let meta: Option<JsonMeta> = json::parse(value).map_err(|error| error.within("metadata"))?;
            let JsonMeta { resource_version, r#continue } = meta.unwrap_or_default();
            found.meta = ListMeta::new(resource_version.unwrap_or_default(), r#continue.unwrap_or_default());
        }
        Json::Value(_) => {}
        _ => return Ok(Step::Item(range, Json::AfterItem)),
    }
    Ok(Step::Next(Json::AfterValue))
}

fn step_protobuf(state: Protobuf, buffer: &mut Buffer, found: &mut Found) -> Result<Step<Protobuf>, Error> {
    /// A tag and a length are at most ten bytes each.
    const LONGEST_PREFIX: usize = 20;
    let left = match state {
        Protobuf::Magic => {
            let Some(magic) = buffer.take(MAGIC.len()) else { return Ok(Step::NeedsBytes) };
            let matches = &buffer.bytes[magic] == MAGIC;
            return if matches { Ok(Step::Next(Protobuf::Envelope)) } else { Err(proto::not_an_envelope()) };
        }
        Protobuf::List(0) => return Ok(Step::Next(Protobuf::Envelope)),
        Protobuf::List(left) => Some(left),
        Protobuf::Envelope => None,
    };
    // Every field of an envelope or a list has a length.
    let mut reader = Reader(buffer.unread());
    let Some((tag, length)) = reader.varint().and_then(|tag| Some((tag, reader.varint()?))) else {
        return if buffer.unread().len() < LONGEST_PREFIX {
            Ok(Step::NeedsBytes)
        } else {
            Err(proto::malformed())
        };
    };
    let (number, prefix) = (tag >> 3, buffer.unread().len() - reader.0.len());
    if tag & 7 != 2 {
        return Err(proto::malformed());
    }
    if (left, number) == (None, 2) {
        buffer.take(prefix);
        found.items = true;
        return Ok(Step::Next(Protobuf::List(length)));
    }
    let size = prefix + check_size(length)?;
    let next = match left {
        Some(left) => Protobuf::List(left.checked_sub(size as u64).ok_or_else(proto::malformed)?),
        None => Protobuf::Envelope,
    };
    let Some(field) = buffer.take(size) else { return Ok(Step::NeedsBytes) };
    let range = field.start + prefix..field.end;
    let text = |number| bytes_field(&buffer.bytes[range.clone()], number).map(proto::text);
    match (left, number) {
        (None, 1) if !text(2)?.ends_with("List") => return Err(not_a_list()),
        (Some(_), 1) => found.meta = ListMeta::new(text(2)?.into(), text(3)?.into()),
        (Some(_), 2) => return Ok(Step::Item(range, next)),
        _ => {}
    }
    Ok(Step::Next(next))
}
