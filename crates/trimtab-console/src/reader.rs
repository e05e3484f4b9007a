//! Bounded reads for a caller with limited permissions. A failed read is recorded, and is not an error.
#![expect(missing_docs, reason = "the names say enough")]

use std::{collections::BTreeSet, time::Duration};

use kube::{
    Resource,
    api::ListParams,
    core::{DynamicObject, ListMeta, Request},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use trimtab::{Cluster, Key, Kind, ResourceType, util::causes};

/// Of each list, only this many objects are read.
const MAX_ITEMS: u32 = 1000;

/// Reads objects, and records each [gap](Gaps).
pub struct Reader {
    cluster: Cluster,
    timeout: Duration,
    gaps: Mutex<Gaps>,
}

/// What could not be read.
#[derive(Default, Serialize)]
pub struct Gaps {
    /// The caller has no permission to read these.
    #[serde(rename = "closed")]
    pub forbidden: BTreeSet<Forbidden>,
    /// These failed or were cut short, each with the cause.
    pub unread: BTreeSet<String>,
}

/// A read that the API server answered with 403.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub struct Forbidden {
    /// Such as `pods in shop`.
    pub what: String,
    /// Such as `Pod`.
    #[serde(skip)]
    pub kind: String,
}

/// The result of asking for one object.
pub enum Seen<T> {
    Found(T),
    Absent,
    Unknown,
}

impl<T> Seen<T> {
    pub fn found(self) -> Option<T> {
        if let Self::Found(object) = self { Some(object) } else { None }
    }
}

/// The first page of a list.
#[derive(Deserialize)]
pub struct Page<T> {
    metadata: ListMeta,
    pub items: Vec<T>,
}

impl<T> Page<T> {
    /// Whether no page follows.
    pub(crate) fn is_whole(&self) -> bool {
        self.metadata.continue_.as_ref().is_none_or(String::is_empty)
    }
}

/// One list to ask for.
#[must_use]
pub struct Query<'a> {
    namespace: Option<&'a str>,
    parameters: ListParams,
    is_optional: bool,
}

impl<'a> Query<'a> {
    pub fn everywhere() -> Self {
        Self { namespace: None, parameters: ListParams::default().limit(MAX_ITEMS), is_optional: false }
    }

    pub fn within(namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..Self::everywhere() }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self { parameters: self.parameters.labels(selector), ..self }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { parameters: self.parameters.fields(selector), ..self }
    }

    /// A 403 is not recorded, for a caller that has a fallback.
    pub(crate) fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

impl Reader {
    pub fn new(cluster: Cluster, timeout: Duration) -> Self {
        Self { cluster, timeout, gaps: Mutex::default() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn has_gaps(&self) -> bool {
        let gaps = self.gaps.lock();
        !gaps.forbidden.is_empty() || !gaps.unread.is_empty()
    }

    pub fn take_gaps(&self) -> Gaps {
        std::mem::take(&mut self.gaps.lock())
    }

    fn note_forbidden(&self, resource: &ResourceType, what: String) {
        self.gaps.lock().forbidden.insert(Forbidden { what, kind: resource.api().kind.clone() });
    }

    pub fn note_unread(&self, what: &str, cause: &str) {
        self.gaps.lock().unread.insert(format!("{what}: {cause:.300}"));
    }

    pub async fn get<K: Kind>(&self, key: &Key) -> Seen<K> {
        self.get_as(&ResourceType::of::<K>(), key).await
    }

    pub async fn get_as<T: DeserializeOwned>(&self, resource: &ResourceType, key: &Key) -> Seen<T> {
        let error = match self.cluster.select_dynamic(resource.clone()).view().get(key).await {
            Ok(found) => return found.map_or(Seen::Absent, Seen::Found),
            Err(error) => error,
        };
        let what = match key.namespace() {
            Some(namespace) => described(resource, Some(namespace)),
            None => format!("{} {}", resource.api().kind.to_lowercase(), key.name()),
        };
        match error.code() {
            Some(403) => self.note_forbidden(resource, what),
            _ => self.note_unread(&what, &error.kind().to_string()),
        }
        Seen::Unknown
    }

    /// The first page, or `None` if it cannot be read. A kind that is not installed has no objects.
    pub async fn page<K: Kind>(&self, query: Query<'_>) -> Option<Page<K>> {
        self.page_as(&ResourceType::of::<K>(), query).await
    }

    /// The same, for any resource and any view of its objects.
    pub async fn page_as<T: DeserializeOwned>(
        &self,
        resource: &ResourceType,
        query: Query<'_>,
    ) -> Option<Page<T>> {
        let request = Request::new(DynamicObject::url_path(resource.api(), query.namespace));
        let (client, what) = (self.cluster.client(), described(resource, query.namespace));
        let read = async {
            client
                .request::<Page<T>>(request.list(&query.parameters).map_err(kube::Error::BuildRequest)?)
                .await
        };
        match tokio::time::timeout(self.timeout, read).await {
            Ok(Ok(page)) => {
                if !page.is_whole() {
                    self.note_unread(&what, &format!("there are more than {MAX_ITEMS}"));
                }
                return Some(page);
            }
            Ok(Err(kube::Error::Api(status))) => match status.code {
                404 => return Some(Page { metadata: ListMeta::default(), items: Vec::new() }),
                403 if query.is_optional => {}
                403 => self.note_forbidden(resource, what),
                _ => self.note_unread(&what, &status.message),
            },
            Ok(Err(error)) => self.note_unread(&what, &causes(&error)),
            Err(_) => self.note_unread(&what, &format!("no answer within {:?}", self.timeout)),
        }
        None
    }

    /// The objects of that page, or none.
    pub async fn list<K: Kind>(&self, query: Query<'_>) -> Vec<K> {
        self.page(query).await.map(|page| page.items).unwrap_or_default()
    }
}

fn described(resource: &ResourceType, namespace: Option<&str>) -> String {
    let plural = &resource.api().plural;
    namespace.map_or_else(|| plural.clone(), |namespace| format!("{plural} in {namespace}"))
}
