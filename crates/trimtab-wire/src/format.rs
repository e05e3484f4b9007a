//! What a run of bytes is: its encoding and its kind.

use std::sync::Arc;

use crate::table::{Message, NEWEST_MINOR, OLDEST_MINOR};

/// How the API server writes objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// `application/json`
    Json,
    /// `application/vnd.kubernetes.protobuf`
    Protobuf,
}

/// The encoding, apiVersion and kind of some objects. Cheap to clone.
#[derive(Clone, derive_more::Debug)]
#[debug("{api_version} {kind} as {:?}", self.encoding())]
pub struct Format {
    pub(crate) api_version: Arc<str>,
    pub(crate) kind: Arc<str>,
    pub(crate) layout: Layout,
}

#[derive(Clone)]
pub(crate) enum Layout {
    /// `opening` is how a stored object starts: `{"apiVersion":"v1","kind":"Pod"`.
    Json {
        opening: Arc<str>,
    },
    Protobuf(&'static Message),
}

impl Format {
    /// JSON, which serves for any kind.
    pub fn json(api_version: &str, kind: &str) -> Self {
        let opening = crate::json::opening(api_version, kind).into();
        Self { api_version: api_version.into(), kind: kind.into(), layout: Layout::Json { opening } }
    }

    /// Protobuf, or `None` if the kind is not in the schema table. It takes the server to be of
    /// [`NEWEST_MINOR`] until [`for_minor`](Self::for_minor) says otherwise.
    pub fn protobuf(api_version: &str, kind: &str) -> Option<Self> {
        let layout = Layout::Protobuf(Message::of_kind(api_version, kind, NEWEST_MINOR)?);
        Some(Self { api_version: api_version.into(), kind: kind.into(), layout })
    }

    /// Reads protobuf as a Kubernetes 1.`minor` server would write the JSON. Releases differ in
    /// which empty fields they show, and a few in a field's name or type. A release outside the table
    /// counts as the nearest one inside. JSON is not affected.
    #[must_use]
    pub fn for_minor(mut self, minor: u32) -> Self {
        if let Layout::Protobuf(message) = &mut self.layout {
            *message =
                Message::named(message.name, minor.clamp(OLDEST_MINOR, NEWEST_MINOR)).unwrap_or(message);
        }
        self
    }

    /// The encoding to ask the server for.
    pub fn encoding(&self) -> Encoding {
        match self.layout {
            Layout::Json { .. } => Encoding::Json,
            Layout::Protobuf(_) => Encoding::Protobuf,
        }
    }
}
