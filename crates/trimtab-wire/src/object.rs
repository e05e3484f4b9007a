//! One object's bytes, and the ways to read them.

use std::borrow::Cow;

use crate::format::{Format, Layout};
use crate::tree::{Node, Value};
use crate::{Error, Header, json, normalize, proto};

/// The bare bytes of one object, with their format. Nothing is parsed until it is asked for.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("{} bytes of {format:?}", bytes.len())]
pub struct Object<'a> {
    format: &'a Format,
    bytes: &'a [u8],
}

impl<'a> Object<'a> {
    /// Takes a list's item, a watch event's object, or the output of [`normalize`](Self::normalize).
    pub fn new(format: &'a Format, bytes: &'a [u8]) -> Self {
        Self { format, bytes }
    }

    /// Takes the body of a reply that holds one object. Protobuf must be of the format's kind, because
    /// another kind's field numbers would read as nonsense.
    pub fn from_body(format: &'a Format, body: &'a [u8]) -> Result<Self, Error> {
        if let Layout::Json { .. } = format.layout {
            return Ok(Self::new(format, body.trim_ascii()));
        }
        let (type_meta, bytes) = proto::open_envelope(body)?;
        if proto::bytes_field(type_meta, 2)? != format.kind.as_bytes() {
            return Err(Error::new(format!("the reply is not of kind {}", format.kind)));
        }
        Ok(Self::new(format, bytes))
    }

    /// The bare bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Decodes into any serde type, as if from the server's JSON with `apiVersion` and `kind` in it.
    ///
    /// Fields that the type does not name cost next to nothing in protobuf. A `&str` can borrow only
    /// text that is in the bytes as it reads: not a JSON string with escapes, nor a protobuf time or
    /// byte string. A `Cow<str>` takes all of them.
    pub fn decode<T: serde::Deserialize<'a>>(self) -> Result<T, Error> {
        T::deserialize(self.root())
    }

    /// As [`decode`](Self::decode), for a reader that has state of its own.
    pub fn decode_with<S: serde::de::DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.root())
    }

    /// Reads what a cache needs of the metadata. Missing fields are empty or zero, as in a bookmark.
    pub fn header(self) -> Result<Header<'a>, Error> {
        match self.format.layout {
            Layout::Json { .. } => Header::from_json(self.bytes),
            Layout::Protobuf(message) => Header::from_protobuf(message, self.bytes),
        }
    }

    /// The value of one label.
    pub fn label(self, key: &str) -> Result<Option<Cow<'a, str>>, Error> {
        self.scalar(["metadata", "labels", key].into_iter())
    }

    /// A string, number or boolean as field selectors spell it, by a path such as `spec.nodeName`.
    /// `None` if JSON would show nothing there, or null, an array or an object.
    pub fn field(self, dotted_path: &str) -> Result<Option<Cow<'a, str>>, Error> {
        self.scalar(dotted_path.split('.'))
    }

    /// Replaces the content of `out` with the form to store: without `managedFields` unless they are
    /// to be kept, and, in JSON, with `apiVersion` and `kind`.
    ///
    /// The protobuf that is kept is checked at every depth. If the error
    /// [`is_unknown_field`](Error::is_unknown_field), the server knows more than the schema table, and
    /// must be asked for JSON.
    pub fn normalize(self, keep_managed_fields: bool, out: &mut Vec<u8>) -> Result<(), Error> {
        out.clear();
        match &self.format.layout {
            Layout::Json { opening } => {
                normalize::json(self.format, opening, self.bytes, keep_managed_fields, out)
            }
            Layout::Protobuf(message) => normalize::protobuf(message, self.bytes, keep_managed_fields, out),
        }
    }

    fn root(self) -> Node<'a> {
        Node::Root(self.format, self.bytes)
    }

    fn scalar<'p>(self, mut path: impl Iterator<Item = &'p str>) -> Result<Option<Cow<'a, str>>, Error> {
        Ok(match path.try_fold(self.root(), Node::get)?.open()? {
            Value::Text(text) => Some(text),
            Value::Int(value) => Some(value.to_string().into()),
            Value::Bool(value) => Some(if value { "true" } else { "false" }.into()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
            Value::Json(document) => match document.trim_ascii() {
                quoted @ [b'"', ..] => Some(json::string(quoted)?),
                [b'{' | b'[', ..] | b"null" => None,
                bare => Some(json::parse::<&serde_json::value::RawValue>(bare)?.get().into()),
            },
        })
    }
}
