//! What a watch asks the server for, and how to read and match what comes back.

use trimtab_wire::{Encoding, Format, Object, Packer};

use super::Partition;
use crate::{
    ErrorKind, ResourceType, Selector,
    client::ApiClient,
    client::request::{accept, with_query},
    selector::FieldSelector,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query {
    pub(crate) resource: ResourceType,
    pub(crate) labels: Selector,
    pub(crate) fields: FieldSelector,
    pub(crate) metadata_only: bool,
}

impl Query {
    pub(crate) const METADATA: &str = "PartialObjectMetadata";

    pub(crate) fn new(resource: ResourceType) -> Self {
        Self { resource, labels: Selector::default(), fields: FieldSelector::default(), metadata_only: false }
    }

    pub(crate) fn uri(&self, part: &Partition, parameters: &[(&str, &str)]) -> Result<String, ErrorKind> {
        let (labels, fields) = (self.labels.to_string(), self.fields.to_string());
        let selectors = [("labelSelector", &*labels), ("fieldSelector", &*fields)];
        Ok(with_query(
            &self.resource.path(part.namespace(), &[])?,
            parameters.iter().copied().chain(selectors),
        ))
    }

    pub(crate) fn accept(&self, protobuf: bool, list: bool) -> String {
        let kind = if list { "PartialObjectMetadataList" } else { Self::METADATA };
        accept(if protobuf { Encoding::Protobuf } else { Encoding::Json }, self.metadata_only.then_some(kind))
    }

    pub(crate) async fn may_use_protobuf(&self, api: &ApiClient) -> Result<bool, ErrorKind> {
        Ok(self.format(Encoding::Protobuf).is_ok() && api.speaks_protobuf().await?)
    }

    pub(crate) fn format(&self, encoding: Encoding) -> Result<Format, ErrorKind> {
        let api = self.resource.api();
        let (version, kind) = if self.metadata_only {
            ("meta.k8s.io/v1", Self::METADATA)
        } else {
            (&*api.api_version, &*api.kind)
        };
        match encoding {
            Encoding::Protobuf => Format::protobuf(version, kind).ok_or_else(|| {
                ErrorKind::Invalid("the reply is in protobuf, which was not asked for".to_owned())
            }),
            _ => Ok(Format::json(version, kind)),
        }
    }

    pub(crate) fn selects(&self, object: Object<'_>) -> bool {
        self.labels.matches_by(|key| object.label(key).ok()?)
            && self.fields.matches_by(|path| object.field(path).ok()?)
    }

    /// Compressing one Secret against another would leak information through the size.
    pub(crate) fn packer(&self) -> Packer {
        if self.resource.is_secret() { Packer::unshared() } else { Packer::new() }
    }
}
