//! The watches, and how each one's objects become the core's input.

use std::time::Duration;

use futures::{
    StreamExt,
    future::{BoxFuture, try_join_all},
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::api::{
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    scheduling::v1::PriorityClass,
    storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment},
};
use kube::core::{ApiResource, GroupVersionKind};
use serde::{Deserialize, de::DeserializeOwned};
use trimtab::{Cluster, Event, Informer, Key, ResourceType, Result, Selection};

use crate::{
    api::{Application, OpportunisticResource},
    facts::{Attachment, Driver, Object, PodFacts, PodView, Window, ancestors},
    model::{Input, StorageInput},
    time::Time,
};

/// How long one wait for the watches lasts. After that the error is logged, and the wait begins again.
const PATIENCE: Duration = Duration::from_mins(1);

type Inputs = BoxStream<'static, (Key, Input)>;

/// It is kept on every replica, so that a standby's caches are warm.
pub struct Feeds {
    pub pods: Informer<PodView>,
    nodes: Informer<()>,
    windows: Informer<()>,
    /// Placement needs all but the first. Each comes after those that it refers to.
    all: Vec<Box<dyn Feed>>,
}

trait Feed: Send + Sync {
    fn informer(&self) -> Informer<()>;

    /// Gives every present object to `apply`, oldest first, and returns the changes after that.
    fn subscribe(&self, apply: &mut dyn FnMut(Key, Input)) -> Inputs;
}

struct Typed<T> {
    informer: Informer<T>,
    read: fn(Option<T>) -> Input,
}

#[derive(Deserialize)]
struct Dated {
    metadata: Created,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Created {
    creation_timestamp: Time,
}

impl<T: DeserializeOwned + 'static> Feed for Typed<T> {
    fn informer(&self) -> Informer<()> {
        self.informer.view()
    }

    fn subscribe(&self, apply: &mut dyn FnMut(Key, Input)) -> Inputs {
        let read = self.read;
        let input = move |event: &Event<T>| {
            let is_there = matches!(event, Event::Added(_) | Event::Updated { .. });
            // The runtime reports an object that does not decode. Only one of a custom kind can be such.
            (event.object().key().clone(), read(is_there.then(|| event.object().decode().ok()).flatten()))
        };
        let mut events = self.informer.subscribe();
        let mut present: Vec<_> = std::iter::from_fn(|| events.try_recv()).collect();
        present.sort_by_cached_key(|event| {
            let created = event.object().view::<Dated>().decode().map(|it| it.metadata.creation_timestamp);
            (created.ok(), event.object().key().clone())
        });
        for (key, input) in present.iter().map(input) {
            apply(key, input);
        }
        stream::unfold(events, move |mut events| async move { Some((input(&events.recv().await?), events)) })
            .boxed()
    }
}

fn feed<K, T: DeserializeOwned + 'static>(
    objects: Selection<K>,
    read: fn(Option<T>) -> Input,
) -> Result<Box<dyn Feed>> {
    Ok(Box::new(Typed { informer: objects.view().informer()?, read }))
}

fn storage(input: StorageInput) -> Input {
    Input::Storage(Box::new(input))
}

fn facts<V, F: From<V>>(view: Option<V>) -> Option<F> {
    view.map(F::from)
}

/// Named by hand, since the user's choice of `k8s-openapi` release may be from before the kind.
pub fn resource_claims() -> ResourceType {
    ResourceType::new(
        ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", "ResourceClaim")),
        true,
    )
}

/// Tenancy's kind, which we know only by its objects.
pub fn hierarchical_quotas() -> ResourceType {
    let kind = GroupVersionKind::gvk("hnc.x-k8s.io", "v1alpha2", "HierarchicalResourceQuota");
    ResourceType::new(ApiResource::from_gvk_with_plural(&kind, "hierarchicalresourcequotas"), true)
}

impl Feeds {
    pub fn start(cluster: &Cluster, follows_tenants: bool) -> Result<Self> {
        use StorageInput as Stored;
        let windows = || {
            cluster.select::<OpportunisticResource>().namespace(OpportunisticResource::NAMESPACE).optional()
        };
        let mut all = vec![
            feed(windows(), |it| Input::Window(it.and_then(Window::read)))?,
            feed(cluster.select::<Namespace>(), |it: Option<Object>| {
                Input::Namespace(facts(it).map(Box::new))
            })?,
            feed(cluster.select::<Application>().optional(), |it: Option<Object<_>>| {
                Input::Declaration(facts(it).map(Box::new))
            })?,
            feed(cluster.select::<PriorityClass>(), |it: Option<Object>| Input::PriorityClass(facts(it)))?,
            feed(cluster.select::<PodDisruptionBudget>(), |it: Option<Object<_, _>>| {
                Input::Budget(facts(it))
            })?,
            feed(cluster.select::<Node>(), |it: Option<Object<_, _>>| Input::Node(facts(it).map(Box::new)))?,
            feed(cluster.select::<StorageClass>(), |it| storage(Stored::Class(it)))?,
            feed(cluster.select::<CSIDriver>(), |it: Option<Object<Driver>>| {
                storage(Stored::Driver(it.map(|it| it.spec)))
            })?,
            feed(cluster.select::<CSINode>(), |it: Option<Object<_>>| storage(Stored::Limits(facts(it))))?,
            feed(cluster.select::<CSIStorageCapacity>(), |it| storage(Stored::Room(it)))?,
            feed(cluster.select::<VolumeAttachment>(), |it: Option<Object<Attachment>>| {
                storage(Stored::Attachment(it.map(|it| it.spec)))
            })?,
            feed(cluster.select::<PersistentVolume>(), |it: Option<Object<_, _>>| {
                storage(Stored::Volume(facts(it)))
            })?,
            feed(cluster.select::<PersistentVolumeClaim>(), |it: Option<Object<_, _>>| {
                storage(Stored::Claim(facts(it)))
            })?,
            feed(cluster.select_dynamic(resource_claims()).optional(), |it: Option<Object<_, _>>| {
                Input::ResourceClaim(facts(it).map(Box::new))
            })?,
        ];
        if follows_tenants {
            all.push(feed(cluster.select::<Namespace>(), |it: Option<Object>| {
                Input::Ancestors(it.map(|it| ancestors(&it.metadata.labels)).unwrap_or_default())
            })?);
            all.push(feed(
                cluster.select_dynamic(hierarchical_quotas()).optional(),
                |it: Option<Object<_>>| Input::Quota(facts(it).map(Box::new)),
            )?);
        }
        all.push(feed(cluster.select::<Pod>(), |it| Input::Pod(it.and_then(PodFacts::read).map(Box::new)))?);
        Ok(Self {
            pods: cluster.informer::<Pod>()?.view(),
            nodes: cluster.informer::<Node>()?.view(),
            windows: windows().informer()?.view(),
            all,
        })
    }

    /// Waits until every watch that placement needs shows all that an earlier leader wrote.
    pub async fn catch_up(&self) -> Result<()> {
        let each = self.all.iter().skip(1).map(|feed| -> BoxFuture<'static, _> {
            let informer = feed.informer();
            Box::pin(async move { informer.catch_up(PATIENCE).await })
        });
        try_join_all(each).await.map(drop)
    }

    pub fn subscribe(&self, mut apply: impl FnMut(Key, Input)) -> SelectAll<Inputs> {
        self.all.iter().map(|feed| feed.subscribe(&mut apply)).collect()
    }

    /// Whether the pod and node watches have a complete list, however old.
    pub fn check_synced(&self) -> Result<()> {
        let any = Key::new(OpportunisticResource::NAMESPACE, "-");
        self.pods.peek(&any)?;
        self.nodes.peek(&any).map(drop)
    }

    pub fn are_fresh(&self) -> bool {
        self.pods.is_fresh() && self.nodes.is_fresh()
    }

    pub fn windows_are_fresh(&self) -> bool {
        self.windows.is_fresh()
    }
}
