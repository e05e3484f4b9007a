//! What the core needs to know of each Kubernetes object, read through small views of it.

mod claims;
mod declaration;
mod demands;
mod devices;
mod disks;
mod features;
mod finished;
mod gang;
mod gang_terms;
mod gated;
mod lending;
mod lifetime;
mod membership;
mod node;
mod pod;
mod ports;
mod quota;
mod request;
mod resize;
mod selector;
mod size;
mod storage;
#[cfg(test)]
mod stored_tests;
mod submission;
mod tenant;

use serde::Deserialize;

pub use self::{
    claims::*, declaration::*, demands::*, devices::*, disks::*, features::*, finished::EndView, gang::*,
    gang_terms::*, gated::*, lending::*, lifetime::*, membership::*, node::*, pod::*, ports::*, quota::*,
    resize::*, selector::*, size::*, storage::*, submission::*, tenant::*,
};
pub use crate::text_set::Text;
use crate::time::Time;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: i64,
    pub creation_timestamp: Time,
    pub deletion_timestamp: Option<Time>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Owner>,
    pub finalizers: Vec<Text>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    kind: Text,
    name: Text,
    uid: Text,
    controller: bool,
}

impl Meta {
    fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

/// The three parts that most objects have.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default = Unread, Status: Default = Unread> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

pub type Unread = serde::de::IgnoredAny;

fn non_empty(text: Text) -> Option<Text> {
    Some(text).filter(|text| !text.is_empty())
}
