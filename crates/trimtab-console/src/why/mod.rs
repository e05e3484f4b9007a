//! What components use to explain why an object is blocked.
//!
//! A component reads the object and what it waits for through an [`Inquiry`], and reports a [`Finding`].
#![expect(missing_docs, reason = "the names say enough")]

mod finding;
mod members;
pub mod object;
pub mod pod;
mod target;
pub mod tree;
mod waiting;
mod workload;

use std::cmp::Reverse;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures::future::join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Event;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{
    finding::{Finding, Hold, Warning, created, reasoned},
    target::{Kind, Target, parse},
    waiting::Waiting,
};
use crate::reader::{Query, Reader};

/// Events are read for this many of the blocked objects, and this many are shown.
const MAX_WARNED: usize = 3;
const MAX_WARNINGS: usize = 5;

/// One run of `why`.
pub struct Inquiry<'a> {
    pub reader: &'a Reader,
    pub target: &'a Target,
    /// The component that explains the target's kind.
    pub component: &'static str,
}

/// A finding, and what to ask the component's leader, if the component manages the object.
pub type Explanation = (Finding, Option<Subject>);

/// How a component's leader knows an object.
pub enum Subject {
    /// By a key of some controllers. `enqueued` says why the component adds that key to a queue itself.
    Key { controllers: Vec<&'static str>, key: String, enqueued: Option<&'static str> },
    /// By its key, in whichever controllers reconcile its resource.
    Object(Target),
    /// As a pod of an application.
    Pod { key: trimtab::Key, uid: String },
}

/// The application of a pod.
#[derive(Serialize, Deserialize)]
pub struct Application {
    pub id: String,
    pub queue: String,
    pub state: String,
}

/// A client of the console of a component's leader.
#[async_trait(?Send)]
pub trait ConsoleClient {
    /// The body of a successful GET.
    async fn fetch(&self, path: &str) -> Result<Vec<u8>>;
}

impl dyn ConsoleClient {
    /// The same, decoded from JSON.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        serde_json::from_slice(&self.fetch(path).await?)
            .context("the answer is not that of a Trimtab console")
    }
}

impl Inquiry<'_> {
    /// The target's namespace, which is empty if it has none.
    pub fn namespace(&self) -> &str {
        self.target.key.namespace().unwrap_or_default()
    }

    /// The target itself. Unlike any other read, a failure of this one is an error.
    pub async fn fetch<T: DeserializeOwned>(&self) -> Result<T> {
        let Self { reader, target, component, .. } = self;
        let (cluster, resource) = (reader.cluster(), &target.resource);
        match cluster.select_dynamic(resource.clone()).view().get(&target.key).await {
            Ok(Some(object)) => return Ok(object),
            Ok(None) => {}
            Err(error) if error.code() == Some(403) => {
                bail!("permission denied: you cannot get {target}")
            }
            Err(error) => return Err(error.into()),
        }
        let api = resource.api();
        if !api.group.is_empty() && cluster.discover(&api.group, &api.plural).await?.is_none() {
            bail!("this cluster has no {resource}; run `trimtab install --components {component}`");
        } else if api.kind == "Pod" {
            bail!(
                "{target} does not exist; if its creation was denied, `kubectl get events --field-selector reason=FailedCreate` shows why"
            );
        }
        bail!("{target} does not exist")
    }
}

/// The newest Warning Events of the blocked objects, without those that a hold already quotes.
pub async fn warnings(reader: &Reader, target: &Target, finding: &Finding) -> Vec<Warning> {
    let uids = finding.holds.iter().filter_map(|hold| hold.uid.as_deref()).dedup();
    // The Events of an object that is in no namespace are in this one.
    let namespace = target.key.namespace().unwrap_or("default");
    let read = |uid| {
        reader
            .list::<Event>(Query::within(namespace).fields(&format!("type=Warning,involvedObject.uid={uid}")))
    };
    let events = join_all(uids.take(MAX_WARNED).map(read)).await;
    let warnings = events.iter().flatten().map(Warning::of).filter(|it| !finding.quotes(&it.message));
    warnings.sorted_by_key(|it| Reverse(it.last_seen)).take(MAX_WARNINGS).collect()
}
