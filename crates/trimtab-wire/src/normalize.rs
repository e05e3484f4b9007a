//! Turns an object as it arrived into the form to store, and checks protobuf against the table.

use crate::Error;
use crate::format::Format;
use crate::header::metadata_number;
use crate::json::{self, Members};
use crate::proto::{self, Reader, Wire};
use crate::table::{Arity, Field, Message, Type};

/// The number of `managedFields` in `ObjectMeta`.
const MANAGED_FIELDS: u32 = 17;

/// How embedded CBOR starts. The server converts it for JSON clients, and we cannot.
const CBOR: &[u8] = b"\xd9\xd9\xf7";

pub(crate) fn json(
    format: &Format,
    opening: &str,
    object: &[u8],
    keep_managed_fields: bool,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    // The type goes first, where `decode` sees at a glance that it is there.
    out.extend_from_slice(opening.as_bytes());
    let (mut api_version, mut kind) = (None, None);
    let mut members = Members::new(object);
    while let Some(member) = members.next()? {
        match &*member.key {
            "apiVersion" => api_version = Some(json::string(member.value)?),
            "kind" => kind = Some(json::string(member.value)?),
            "metadata" if !keep_managed_fields && member.value.starts_with(b"{") => {
                out.extend_from_slice(br#","metadata":{"#);
                let mut metadata = Members::new(member.value);
                while let Some(member) = metadata.next()? {
                    if member.key != "managedFields" {
                        out.extend_from_slice(member.whole);
                        out.push(b',');
                    }
                }
                out.pop_if(|last| *last == b',');
                out.push(b'}');
            }
            _ => {
                out.push(b',');
                out.extend_from_slice(member.whole);
            }
        }
    }
    out.push(b'}');
    let own =
        (api_version.as_deref().unwrap_or(&format.api_version), kind.as_deref().unwrap_or(&format.kind));
    if own != (&format.api_version, &format.kind) {
        out.splice(..opening.len(), json::opening(own.0, own.1).into_bytes());
    }
    Ok(())
}

pub(crate) fn protobuf(
    message: &'static Message,
    object: &[u8],
    keep_managed_fields: bool,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let metadata = metadata_number(message).filter(|_| !keep_managed_fields);
    for_each_field(object, |number, wire, whole| match wire {
        Wire::Bytes(fields) if Some(number) == metadata => {
            let mut length = 0;
            for_each_field(fields, |number, _, whole| {
                length += if number == MANAGED_FIELDS { 0 } else { whole.len() };
                Ok(())
            })?;
            proto::put_varint((number as usize) << 3 | 2, out);
            proto::put_varint(length, out);
            for_each_field(fields, |number, _, whole| {
                out.extend_from_slice(if number == MANAGED_FIELDS { &[] } else { whole });
                Ok(())
            })
        }
        _ => {
            out.extend_from_slice(whole);
            Ok(())
        }
    })?;
    check_message(message, out, 0)
}

/// Calls `visit` with each field's number, its value, and all of its bytes.
fn for_each_field<'a>(
    message: &'a [u8],
    mut visit: impl FnMut(u32, Wire<'a>, &'a [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut reader = Reader(message);
    loop {
        let from_here = reader.0;
        let Some((number, wire)) = reader.next()? else { return Ok(()) };
        visit(number, wire, &from_here[..from_here.len() - reader.0.len()])?;
    }
}

fn check_message(message: &'static Message, bytes: &[u8], depth: u8) -> Result<(), Error> {
    let (mut reader, mut seen) = (Reader(bytes), 0);
    // Most fields hold one plain value. They are struck off these sets, with no look at their entries.
    let (mut texts, mut varints) = (message.single_texts, message.single_varints);
    while let Some((number, wire)) = reader.next()? {
        let bit = 1u64.checked_shl(number).unwrap_or(0);
        match wire {
            Wire::Bytes(_) if texts & bit != 0 => {
                texts ^= bit;
                continue;
            }
            Wire::Varint(_) if varints & bit != 0 => {
                varints ^= bit;
                continue;
            }
            _ => {}
        }
        let struck = (message.single_texts ^ texts) | (message.single_varints ^ varints);
        let field = message.field(number).ok_or_else(|| Error::unknown_field(number))?;
        if struck & bit != 0 || seen & field.bit != 0 && !field.repeats() {
            return Err(proto::repeated_singular().within(field.name));
        }
        seen |= field.bit;
        let checked = match (field.arity, wire) {
            (Arity::Map, Wire::Bytes(entry)) => check_entry(field, entry, depth),
            (Arity::Map, _) => Err(Error::unknown_field(number)),
            _ => check_value(field, wire, depth),
        };
        checked.map_err(|error| error.within(if field.inline { "" } else { field.name }))?;
    }
    Ok(())
}

fn check_entry(field: &'static Field, entry: &[u8], depth: u8) -> Result<(), Error> {
    for_each_field(entry, |number, wire, _| match (number, wire) {
        (1, Wire::Bytes(_)) => Ok(()),
        (2, _) => check_value(field, wire, depth),
        _ => Err(Error::unknown_field(number)),
    })
}

#[inline]
fn check_value(field: &'static Field, wire: Wire<'_>, depth: u8) -> Result<(), Error> {
    match (field.ty, wire) {
        (Type::String | Type::Bytes, Wire::Bytes(_))
        | (Type::Bool | Type::Int32 | Type::Int64, Wire::Varint(_)) => Ok(()),
        (Type::Message, Wire::Bytes(bytes)) => check_message(field.message()?, bytes, proto::deeper(depth)?),
        (_, Wire::Bytes(bytes)) => check_wrapper(field, bytes),
        _ => Err(Error::unknown_field(field.number)),
    }
}

/// Checks a value that has parts on the wire, but no message in the table.
fn check_wrapper(field: &Field, bytes: &[u8]) -> Result<(), Error> {
    if field.ty.is_varint() {
        if field.arity != Arity::List {
            return Err(Error::unknown_field(field.number));
        }
        let mut packed = Reader(bytes);
        while !packed.0.is_empty() {
            packed.varint().ok_or_else(proto::malformed)?;
        }
        return Ok(());
    }
    for_each_field(bytes, |number, wire, _| match (field.ty, number, wire) {
        (Type::Time | Type::MicroTime | Type::IntOrString, 1 | 2, Wire::Varint(_))
        | (Type::IntOrString, 3, Wire::Bytes(_))
        | (Type::Quantity | Type::Strings, 1, Wire::Bytes(_)) => Ok(()),
        (Type::Json, 1, Wire::Bytes(document)) if !document.starts_with(CBOR) => Ok(()),
        _ => Err(Error::unknown_field(number)),
    })
}
