//! The crate's error, and the filter that keeps object content out of it.

use std::borrow::Cow;
use std::fmt;

/// Bytes that could not be framed, checked, decoded or unpacked.
///
/// The message has the cause and the field's path. It never quotes a value, since the object may be a Secret.
#[derive(Clone, Debug, derive_more::Display)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug, derive_more::Display)]
#[display("{path}{}{cause}", if path.is_empty() { "" } else { ": " })]
struct Inner {
    cause: Cow<'static, str>,
    path: String,
    unknown_field: bool,
}

impl Error {
    /// Whether the protobuf has a field that the schema table lacks. The object can still be read as JSON.
    pub fn is_unknown_field(&self) -> bool {
        self.0.unknown_field
    }

    #[cold]
    pub(crate) fn new(cause: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Inner { cause: cause.into(), path: String::new(), unknown_field: false }))
    }

    #[cold]
    pub(crate) fn unknown_field(number: u32) -> Self {
        let mut error = Self::new(format!("protobuf field {number} does not match the schema table"));
        error.0.unknown_field = true;
        error
    }

    /// Puts a field name, or an index in brackets, in front of the path.
    #[cold]
    pub(crate) fn within(mut self, step: &str) -> Self {
        let path = &mut self.0.path;
        if !(step.is_empty() || path.is_empty() || path.starts_with('[')) {
            path.insert(0, '.');
        }
        path.insert_str(0, step);
        self
    }
}

/// Keeps the parts of a serde message that come from the reader's type, and drops those that come
/// from the data. Free text is dropped whole: nothing says what is in it.
pub(crate) fn without_content(message: &str) -> String {
    const FOUND: [&str; 8] =
        ["boolean", "integer", "floating point", "string", "byte array", "null", "sequence", "map"];
    const HARMLESS: [&str; 4] =
        ["missing field `", "duplicate field `", "invalid length ", "data did not match any variant"];
    if HARMLESS.iter().any(|start| message.starts_with(start)) {
        return message.to_owned();
    }
    // The data comes first, so the last ", expected" is the type's, unless the type expects nothing.
    let expects_nothing =
        message.ends_with("there are no variants") || message.ends_with("there are no fields");
    let expected = message.rfind(", expected ").filter(|_| !expects_nothing).map_or("", |at| &message[at..]);
    for problem in ["invalid type", "invalid value", "unknown variant", "unknown field"] {
        if let Some(rest) = message.strip_prefix(problem) {
            let rest = rest.strip_prefix(": ").unwrap_or_default().replace("unit value", "null");
            return match FOUND.iter().find(|found| rest.starts_with(**found)) {
                Some(found) => format!("{problem}: {found}{expected}"),
                None => format!("{problem}{expected}"),
            };
        }
    }
    "the reader's type refused the value".to_owned()
}

impl std::error::Error for Error {}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(without_content(&message.to_string()))
    }
}
