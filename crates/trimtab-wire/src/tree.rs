//! Protobuf seen as the JSON that Go would write for it, one level at a time.
//!
//! A [`Node`] is a value not yet looked at, and costs nothing to skip. Opening it gives a [`Value`].

use std::borrow::Cow;

use base64::Engine;

use crate::Error;
use crate::format::{Format, Layout};
use crate::json::Members;
use crate::proto::{self, Reader, Wire, bytes_field, int_field};
use crate::table::{Arity, Field, Message, STRINGS_ITEMS, Type};

#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    Null,
    Text(&'a str),
    /// A whole object, which gets its apiVersion and kind from the format.
    Root(&'a Format, &'a [u8]),
    /// JSON text.
    Json(&'a [u8]),
    /// One value of a field.
    One {
        field: &'static Field,
        wire: Wire<'a>,
        depth: u8,
    },
    /// All values of a list or map. `rest` is the parent message, from the first of them on.
    Many {
        field: &'static Field,
        rest: Reader<'a>,
        depth: u8,
    },
}

pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Text(Cow<'a, str>),
    Array(Items<'a>),
    Object(Entries<'a>),
    Json(&'a [u8]),
}

impl<'a> Node<'a> {
    /// The node for one value of a field. It settles now whether JSON shows null.
    #[inline]
    fn one(field: &'static Field, wire: Wire<'a>, depth: u8) -> Result<Self, Error> {
        Ok(match field.ty {
            Type::Time | Type::MicroTime if wire.is_zero() => Self::Null,
            Type::Strings if wire.is_zero() && field.arity == Arity::One => Self::Null,
            Type::Json => match bytes_field(wire.bytes()?, 1)? {
                [] => Self::Null,
                document => Self::Json(document),
            },
            _ => Self::One { field, wire, depth },
        })
    }

    pub(crate) fn is_null(&self) -> bool {
        match self {
            Self::Json(document) => document.trim_ascii() == b"null",
            node => matches!(node, Self::Null),
        }
    }

    pub(crate) fn open(self) -> Result<Value<'a>, Error> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Text(text) => Value::Text(text.into()),
            Self::Json(document) => Value::Json(document),
            Self::Root(format, bytes) => return open_root(format, bytes),
            Self::Many { field, rest, depth } if field.arity == Arity::Map => {
                Value::Object(Entries::new(Source::Map { field, rest, depth }, None))
            }
            Self::Many { field, rest, depth } => Value::Array(Items::new(field, rest, depth)),
            Self::One { field, wire, depth } => match field.ty {
                Type::String => Value::Text(wire.text()?),
                Type::Message => {
                    let fields = Fields::new(field.message()?, wire.bytes()?, proto::deeper(depth)?);
                    Value::Object(Entries::new(Source::Message(fields), field.typed))
                }
                Type::Bool => Value::Bool(wire.int()? != 0),
                Type::Int32 => Value::Int(low_half(wire.int()?)),
                Type::Int64 => Value::Int(wire.int()?),
                Type::Bytes => Value::Text(base64::prelude::BASE64_STANDARD.encode(wire.bytes()?).into()),
                Type::Time | Type::MicroTime => Value::Text(timestamp(wire.bytes()?, field.ty)?.into()),
                Type::Quantity => Value::Text(match bytes_field(wire.bytes()?, 1)? {
                    [] => "0".into(),
                    amount => proto::text(amount),
                }),
                Type::IntOrString => match int_field(wire.bytes()?, 1)? {
                    0 => Value::Int(low_half(int_field(wire.bytes()?, 2)?)),
                    _ => Value::Text(proto::text(bytes_field(wire.bytes()?, 3)?)),
                },
                Type::Strings => Value::Array(Items::new(&STRINGS_ITEMS, Reader(wire.bytes()?), depth)),
                Type::Json => Value::Json(bytes_field(wire.bytes()?, 1)?),
            },
        })
    }

    /// The value under `key`, or null if there is none or this is no object.
    pub(crate) fn get(self, key: &str) -> Result<Self, Error> {
        match self.open()? {
            Value::Object(mut entries) => {
                while let Some((name, node)) = entries.next()? {
                    if name == key {
                        return Ok(node);
                    }
                }
                Ok(Self::Null)
            }
            Value::Json(document) if document.trim_ascii_start().starts_with(b"{") => {
                Ok(Members::new(document).find(key)?.map_or(Self::Null, Self::Json))
            }
            _ => Ok(Self::Null),
        }
    }
}

fn open_root<'a>(format: &'a Format, bytes: &'a [u8]) -> Result<Value<'a>, Error> {
    let typed = Some((&*format.api_version, &*format.kind));
    match &format.layout {
        Layout::Protobuf(message) => {
            Ok(Value::Object(Entries::new(Source::Message(Fields::new(message, bytes, 0)), typed)))
        }
        Layout::Json { opening } if bytes.starts_with(opening.as_bytes()) => Ok(Value::Json(bytes)),
        Layout::Json { .. } => {
            let mut entries = Entries::new(Source::Json(Members::new(bytes)), typed);
            let mut members = Members::new(bytes);
            while let Some(member) = members.next()? {
                match &*member.key {
                    "apiVersion" => entries.api_version = None,
                    "kind" => entries.kind = None,
                    _ => {}
                }
                if entries.api_version.or(entries.kind).is_none() {
                    return Ok(Value::Json(bytes));
                }
            }
            Ok(Value::Object(entries))
        }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "protobuf defines int32 as the low half of a varint")]
fn low_half(value: i64) -> i64 {
    i64::from(value as i32)
}

/// RFC 3339 in UTC: whole seconds for a `Time`, six decimals for a `MicroTime`.
fn timestamp(message: &[u8], ty: Type) -> Result<String, Error> {
    const EPOCH: jiff::civil::DateTime = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let nanos = if ty == Type::MicroTime { low_half(int_field(message, 2)?) } else { 0 };
    let at = EPOCH
        .checked_add(jiff::SignedDuration::from_secs(int_field(message, 1)?))
        .and_then(|at| at.checked_add(jiff::SignedDuration::from_micros(nanos / 1000)))
        .map_err(|_| Error::new("a time is outside the years -9999 to 9999"))?;
    let mut text = String::with_capacity(28);
    let mut push = |before: &str, value: i32, width: u32| {
        text.push_str(before);
        let digit = |place| char::from_digit(value.unsigned_abs() / 10u32.pow(place) % 10, 10);
        text.extend((0..width).rev().filter_map(digit));
    };
    push(if at.year() < 0 { "-" } else { "" }, at.year().into(), 4);
    push("-", at.month().into(), 2);
    push("-", at.day().into(), 2);
    push("T", at.hour().into(), 2);
    push(":", at.minute().into(), 2);
    push(":", at.second().into(), 2);
    if ty == Type::MicroTime {
        push(".", at.subsec_nanosecond() / 1000, 6);
    }
    text.push('Z');
    Ok(text)
}

/// The unread items of an array.
pub(crate) struct Items<'a> {
    field: &'static Field,
    /// Items need not be next to each other, so the search for them runs to the message's end.
    rest: Reader<'a>,
    /// What is left of a run of packed numbers.
    packed: Reader<'a>,
    depth: u8,
    pub read: usize,
}

impl<'a> Items<'a> {
    fn new(field: &'static Field, rest: Reader<'a>, depth: u8) -> Self {
        Self { field, rest, packed: Reader::default(), depth, read: 0 }
    }

    pub(crate) fn next(&mut self) -> Result<Option<Node<'a>>, Error> {
        let wire = loop {
            if !self.packed.0.is_empty() {
                break Wire::Varint(self.packed.varint().ok_or_else(proto::malformed)?);
            }
            match self.rest.find(self.field.number)? {
                Some(Wire::Bytes(run)) if self.field.ty.is_varint() => self.packed = Reader(run),
                Some(wire) => break wire,
                None => return Ok(None),
            }
        };
        self.read += 1;
        Node::one(self.field, wire, self.depth).map(Some)
    }
}

/// The unread entries of an object.
pub(crate) struct Entries<'a> {
    api_version: Option<&'a str>,
    kind: Option<&'a str>,
    source: Source<'a>,
}

enum Source<'a> {
    Message(Fields<'a>),
    Map { field: &'static Field, rest: Reader<'a>, depth: u8 },
    Json(Members<'a>),
}

impl<'a> Entries<'a> {
    fn new(source: Source<'a>, typed: Option<(&'a str, &'a str)>) -> Self {
        let (api_version, kind) = typed.unzip();
        Self { api_version, kind, source }
    }

    /// Whether the keys are content, and not the names of fields.
    pub(crate) fn is_map(&self) -> bool {
        matches!(self.source, Source::Map { .. })
    }

    /// Skips a message's fields that are not in `names`, of which `left` are still unread.
    pub(crate) fn keep_only(&mut self, names: &'static [&'static str], left: usize) {
        if let Source::Message(fields) = &mut self.source {
            (fields.wanted, fields.wanted_left) = (Some(names), left);
        }
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<(Cow<'a, str>, Node<'a>)>, Error> {
        if let Some(api_version) = self.api_version.take() {
            return Ok(Some(("apiVersion".into(), Node::Text(api_version))));
        }
        if let Some(kind) = self.kind.take() {
            return Ok(Some(("kind".into(), Node::Text(kind))));
        }
        match &mut self.source {
            Source::Message(fields) => Ok(fields.next()?.map(|(name, node)| (name.into(), node))),
            Source::Json(members) => Ok(members.next()?.map(|member| (member.key, Node::Json(member.value)))),
            Source::Map { field, rest, depth } => {
                let Some(entry) = rest.find(field.number)? else { return Ok(None) };
                let entry = entry.bytes()?;
                let node = match Reader(entry).find(2)? {
                    Some(wire) => Node::one(field, wire, *depth)?,
                    None if field.ty == Type::Bytes => Node::Null,
                    None if field.ty.is_varint() => Node::one(field, Wire::Varint(0), *depth)?,
                    None => Node::one(field, Wire::Bytes(&[]), *depth)?,
                };
                Ok(Some((proto::text(bytes_field(entry, 1)?), node)))
            }
        }
    }
}

/// The unread fields of a message, with those of the messages inlined in it.
struct Fields<'a> {
    current: Frame<'a>,
    /// The messages that `current` is inlined in.
    outer: Vec<Frame<'a>>,
    wanted: Option<&'static [&'static str]>,
    wanted_left: usize,
}

#[derive(Clone, Copy)]
struct Frame<'a> {
    message: &'static Message,
    rest: Reader<'a>,
    seen: u64,
    depth: u8,
}

impl<'a> Fields<'a> {
    fn new(message: &'static Message, bytes: &'a [u8], depth: u8) -> Self {
        let current = Frame { message, rest: Reader(bytes), seen: 0, depth };
        Self { current, outer: Vec::new(), wanted: None, wanted_left: usize::MAX }
    }

    fn next(&mut self) -> Result<Option<(&'static str, Node<'a>)>, Error> {
        // The top level is always read to its end, which is how a cut shows.
        if self.wanted_left == 0 && self.current.depth > 0 {
            return Ok(None);
        }
        let wanted = self.wanted;
        let wants = |field: &Field| wanted.is_none_or(|names| names.contains(&field.name));
        let mut frame = self.current;
        let (field, node) = loop {
            let (from_here, Frame { message, depth, .. }) = (frame.rest, frame);
            let Some((number, wire)) = frame.rest.next()? else {
                let absent = message.null_if_absent & !frame.seen;
                if let Some(field) = message.fields.get(absent.trailing_zeros() as usize) {
                    frame.seen |= field.bit;
                    if wants(field) {
                        break (field, Node::Null);
                    }
                } else if let Some(outer) = self.outer.pop() {
                    frame = outer;
                } else {
                    self.current = frame;
                    return Ok(None);
                }
                continue;
            };
            let field = message.field(number).ok_or_else(|| Error::unknown_field(number))?;
            let is_first = frame.seen & field.bit == 0;
            frame.seen |= field.bit;
            if field.repeats() {
                if is_first && wants(field) {
                    break (field, Node::Many { field, rest: from_here, depth });
                }
            } else if !is_first {
                return Err(proto::repeated_singular().within(field.name));
            } else if field.inline {
                self.outer.push(frame);
                let (message, rest) = (field.message()?, Reader(wire.bytes()?));
                frame = Frame { message, rest, seen: 0, depth: proto::deeper(depth)? };
            } else if !(field.omit_if_zero && wire.is_zero()) && wants(field) {
                break (field, Node::one(field, wire, depth)?);
            }
        };
        self.current = frame;
        self.wanted_left = self.wanted_left.saturating_sub(1);
        Ok(Some((field.name, node)))
    }
}
