//! The few fields of the metadata that are read from every object as it arrives.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Error;
use crate::json::{self, Members};
use crate::proto::{self, Reader};
use crate::table::Message;

/// What identifies an object and its version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header<'a> {
    /// `metadata.name`
    pub name: Cow<'a, str>,
    /// `metadata.namespace`, empty for a cluster-scoped object.
    pub namespace: Cow<'a, str>,
    /// `metadata.uid`
    pub uid: Cow<'a, str>,
    /// `metadata.resourceVersion`
    pub resource_version: Cow<'a, str>,
    /// `metadata.generation`
    pub generation: i64,
    /// Whether `metadata.deletionTimestamp` is set.
    pub deleting: bool,
    /// The uid of the controlling owner, or else of the first owner.
    pub owner_uid: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonMetadata<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    resource_version: Cow<'a, str>,
    generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(borrow)]
    owner_references: Option<Vec<JsonOwner<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonOwner<'a> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
    controller: Option<bool>,
}

/// The number of the field that holds a kind's `ObjectMeta`. A Status has none.
pub(crate) fn metadata_number(message: &'static Message) -> Option<u32> {
    let field = message.fields.iter().find(|field| field.type_name == "meta/v1.ObjectMeta")?;
    Some(field.number)
}

impl<'a> Header<'a> {
    pub(crate) fn from_json(object: &'a [u8]) -> Result<Self, Error> {
        let document = Members::new(object).find("metadata")?.unwrap_or(b"null");
        let metadata: Option<JsonMetadata> =
            json::parse(document).map_err(|error| error.within("metadata"))?;
        let metadata = metadata.unwrap_or_default();
        let owners = metadata.owner_references.into_iter().flatten();
        Ok(Self {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            deleting: metadata.deletion_timestamp.is_some(),
            owner_uid: owners.min_by_key(|owner| owner.controller != Some(true)).map(|owner| owner.uid),
        })
    }

    pub(crate) fn from_protobuf(message: &'static Message, object: &'a [u8]) -> Result<Self, Error> {
        let mut header = Self::default();
        let Some(number) = metadata_number(message) else { return Ok(header) };
        let mut metadata = Reader(proto::bytes_field(object, number)?);
        let mut controlled = false;
        while let Some((number, wire)) = metadata.next()? {
            match number {
                1 => header.name = wire.text()?,
                3 => header.namespace = wire.text()?,
                5 => header.uid = wire.text()?,
                6 => header.resource_version = wire.text()?,
                7 => header.generation = wire.int()?,
                9 => header.deleting = !wire.is_zero(),
                13 if !controlled => {
                    let owner = wire.bytes()?;
                    controlled = proto::int_field(owner, 6)? != 0;
                    if controlled || header.owner_uid.is_none() {
                        header.owner_uid = Some(proto::text(proto::bytes_field(owner, 4)?));
                    }
                }
                _ => {}
            }
        }
        Ok(header)
    }
}
