//! Protobuf's wire format, and the envelope that Kubernetes puts around it.

use std::borrow::Cow;

use crate::Error;

/// What every envelope starts with.
pub(crate) const MAGIC: &[u8] = b"k8s\0";

/// How deep messages may nest. Built-in kinds use about a third of this.
pub(crate) const MAX_DEPTH: u8 = 32;

/// One field's value, before the schema gives it a meaning.
#[derive(Clone, Copy)]
pub(crate) enum Wire<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// A 32- or 64-bit value. No field in the table is one.
    Fixed,
}

impl<'a> Wire<'a> {
    #[inline]
    pub(crate) fn bytes(self) -> Result<&'a [u8], Error> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(wrong_wire_type()) }
    }

    #[inline]
    pub(crate) fn int(self) -> Result<i64, Error> {
        if let Self::Varint(value) = self { Ok(value.cast_signed()) } else { Err(wrong_wire_type()) }
    }

    #[inline]
    pub(crate) fn text(self) -> Result<Cow<'a, str>, Error> {
        self.bytes().map(text)
    }

    #[inline]
    pub(crate) fn is_zero(self) -> bool {
        matches!(self, Self::Varint(0) | Self::Bytes([]))
    }
}

fn wrong_wire_type() -> Error {
    Error::new("a protobuf field has the wrong wire type")
}

pub(crate) fn malformed() -> Error {
    Error::new("the protobuf is cut off or corrupt")
}

pub(crate) fn repeated_singular() -> Error {
    Error::new("a protobuf field that holds one value occurs twice")
}

/// The depth of a message inside one at `depth`.
#[inline]
pub(crate) fn deeper(depth: u8) -> Result<u8, Error> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(Error::new(format!("messages nest over {MAX_DEPTH} deep")))
    }
}

/// Reads a string as Go's JSON encoder does: each invalid byte becomes U+FFFD.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    #[cold]
    fn repair(bytes: &[u8]) -> String {
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        text
    }
    str::from_utf8(bytes).map_or_else(|_| Cow::Owned(repair(bytes)), Cow::Borrowed)
}

/// The unread part of a message.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

#[expect(clippy::inline_always, reason = "a call for each field would cost more than reading it")]
impl<'a> Reader<'a> {
    /// `None` if the bytes end first, or the number is over ten bytes long.
    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Option<u64> {
        let (value, rest) = match self.0 {
            [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
            [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
            bytes => long_varint(bytes)?,
        };
        self.0 = rest;
        Some(value)
    }

    /// The next field's number and value, or `None` if no whole, sound field is next.
    #[inline(always)]
    pub(crate) fn field(&mut self) -> Option<(u32, Wire<'a>)> {
        let tag = u32::try_from(self.varint()?).ok()?;
        let wire = if tag & 7 == 2 {
            let length = usize::try_from(self.varint()?).ok()?;
            Wire::Bytes(self.0.split_off(..length)?)
        } else if tag.trailing_zeros() >= 3 {
            Wire::Varint(self.varint()?)
        } else {
            let width = [(1, 8), (5, 4)].into_iter().find(|(wire_type, _)| tag & 7 == *wire_type)?.1;
            self.0.split_off(..width).map(|_| Wire::Fixed)?
        };
        Some((tag >> 3, wire))
    }

    /// The next field, or `None` at the end of the message.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<Option<(u32, Wire<'a>)>, Error> {
        if self.0.is_empty() { Ok(None) } else { self.field().map(Some).ok_or_else(malformed) }
    }

    /// The next value of one field, skipping others.
    #[inline]
    pub(crate) fn find(&mut self, wanted: u32) -> Result<Option<Wire<'a>>, Error> {
        let mut reader = *self;
        let found = loop {
            match reader.next()? {
                Some((number, _)) if number != wanted => {}
                other => break other.map(|(_, wire)| wire),
            }
        };
        *self = reader;
        Ok(found)
    }
}

fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}

/// The value of a length-delimited field, which is empty if the field is absent.
#[inline]
pub(crate) fn bytes_field(message: &[u8], number: u32) -> Result<&[u8], Error> {
    Reader(message).find(number)?.map_or(Ok(&[]), Wire::bytes)
}

/// The value of an integer field, which is 0 if the field is absent.
pub(crate) fn int_field(message: &[u8], number: u32) -> Result<i64, Error> {
    Reader(message).find(number)?.map_or(Ok(0), Wire::int)
}

pub(crate) fn put_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
}

pub(crate) fn not_an_envelope() -> Error {
    Error::new("the reply is not Kubernetes protobuf")
}

/// Splits an envelope into its type (a message of apiVersion and kind) and the bare object.
pub(crate) fn open_envelope(body: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    let envelope = body.strip_prefix(MAGIC).ok_or_else(not_an_envelope)?;
    Ok((bytes_field(envelope, 1)?, Reader(envelope).find(2)?.ok_or_else(malformed)?.bytes()?))
}
