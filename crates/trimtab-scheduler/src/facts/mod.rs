//! What the core needs to know of each Kubernetes object, read through small views of it.

mod declaration;
mod demands;
mod disks;
mod gang;
mod lending;
mod node;
mod pod;
mod ports;
mod request;
mod resize;
mod selector;
mod size;
mod storage;
#[cfg(test)]
mod stored_tests;
mod submission;
mod tenant;

use std::sync::Arc;

use serde::Deserialize;

pub use self::{
    declaration::*, demands::*, disks::*, gang::*, lending::*, node::*, pod::*, ports::*, resize::*,
    selector::*, size::*, storage::*, submission::*, tenant::*,
};
use crate::time::Time;

pub type Text = Arc<str>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub creation_timestamp: Time,
    pub deletion_timestamp: Option<Time>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Owner>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    kind: Text,
    uid: Text,
    controller: bool,
}

impl Meta {
    /// The uid of the owner that controls it.
    fn controller(&self) -> Option<Text> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| owner.uid.clone())
    }

    fn controller_kind(&self) -> Option<&str> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| &*owner.kind)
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
