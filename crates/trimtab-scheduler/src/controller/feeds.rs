//! The watches, and how each one's objects become the core's input.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::try_join_all,
    stream::{BoxStream, SelectAll},
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, ResourceQuota},
    policy::v1::PodDisruptionBudget,
    scheduling::v1::PriorityClass,
    storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment},
};
use kube::core::{ApiResource, GroupVersionKind};
use serde::{Deserialize, de::DeserializeOwned};
use trimtab::{Cluster, Event, Informer, Key, ResourceType, Result, Selection};

use super::kinds;
use crate::{
    api::{Application, OpportunisticResource},
    dialects::{pod_groups, workloads},
    facts::{Attachment, Driver, GangObject, GangSource, Object, PodView, Window, ancestors},
    model::{DeviceInput, Input, StorageInput},
    names::SchedulerNames,
    time::Time,
};

/// How long one wait for the watches lasts. After that the error is logged, and the wait begins again.
pub(super) const CATCH_UP_TIMEOUT: Duration = Duration::from_mins(1);

type Inputs = BoxStream<'static, (Key, Input)>;

/// It is kept on every replica, so that a standby's caches are warm.
pub struct Feeds {
    pub pods: Informer<PodView>,
    pub schedulers: SchedulerNames,
    nodes: Informer<()>,
    claims: Informer<()>,
    windows: Informer<()>,
    /// Placement needs all but the first. Each comes after those that it refers to.
    all: Vec<Feed>,
}

type Decode = dyn Fn(&Event<()>) -> (Key, Input) + Send + Sync;

struct Feed {
    informer: Informer<()>,
    decode: Arc<Decode>,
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

impl Feed {
    /// Gives every present object to `apply`, oldest first, and returns the changes after that.
    fn subscribe(&self, apply: &mut impl FnMut(Key, Input)) -> Inputs {
        let decode = self.decode.clone();
        let mut events = self.informer.subscribe();
        let mut present: Vec<_> = std::iter::from_fn(|| events.try_recv()).collect();
        present.sort_by_cached_key(|event| {
            let created = event.object().view::<Dated>().decode().map(|it| it.metadata.creation_timestamp);
            (created.ok(), event.object().key().clone())
        });
        for (key, input) in present.iter().map(&*decode) {
            apply(key, input);
        }
        events.map(move |event| decode(&event)).boxed()
    }
}

fn feed<K, T: DeserializeOwned + 'static>(
    objects: Selection<K>,
    read: impl Fn(Option<T>) -> Input + Send + Sync + 'static,
) -> Result<Feed> {
    let decode = move |event: &Event<()>| {
        let (object, exists) = (event.object(), matches!(event, Event::Added(_) | Event::Updated { .. }));
        // The runtime reports an object that does not decode, which only a custom resource can be.
        (object.key().clone(), read(exists.then(|| object.view().decode().ok()).flatten()))
    };
    Ok(Feed { informer: objects.view().informer()?, decode: Arc::new(decode) })
}

fn storage(input: StorageInput) -> Input {
    Input::Storage(Box::new(input))
}

/// Each comes after those that it refers to.
fn device_feeds(cluster: &Cluster) -> Result<Vec<Feed>> {
    let select = |kind: &kinds::Kind| cluster.select_dynamic(kind.resource()).optional();
    let device = |input| Input::Device(Box::new(input));
    let mut all = vec![feed(select(&kinds::DEVICE_CLASS), move |it| device(DeviceInput::Class(it)))?];
    for kind in &kinds::TAINT_RULES {
        all.push(feed(select(kind), move |it: Option<Object<_>>| {
            device(DeviceInput::Rule(kind.version, it.map(|it| it.spec)))
        })?);
    }
    all.push(feed(select(&kinds::SLICE), move |it: Option<Object<_>>| {
        device(DeviceInput::Slice(it.map(|it| it.spec)))
    })?);
    all.push(feed(select(&kinds::CLAIM), move |it| device(DeviceInput::Claim(it)))?);
    Ok(all)
}

/// Tenancy's kind, which we know only by its objects.
pub fn hierarchical_quotas() -> ResourceType {
    let kind = GroupVersionKind::gvk("hnc.x-k8s.io", "v1alpha2", "HierarchicalResourceQuota");
    ResourceType::new(ApiResource::from_gvk_with_plural(&kind, "hierarchicalresourcequotas"), true)
}

/// The objects that declare gangs and topologies. None of the custom kinds has to exist.
fn gang_feeds(cluster: &Cluster) -> Result<Vec<Feed>> {
    fn gangs<K, T: DeserializeOwned + 'static>(
        objects: Selection<K>,
        source: GangSource,
        read: fn(T) -> GangObject,
    ) -> Result<Feed> {
        feed(objects, move |it| Input::Gang(source, it.map(read).map(Box::new)))
    }
    let select = |kind: &kinds::Kind| cluster.select_dynamic(kind.resource()).optional();
    let mut all = vec![
        gangs(cluster.select::<Job>(), GangSource::Job, workloads::job)?,
        gangs(select(&kinds::JOB_SET), GangSource::JobSet, workloads::job_set)?,
        gangs(select(&kinds::LEADER_WORKER_SET), GangSource::LeaderWorkerSet, workloads::leader_worker_set)?,
        gangs(select(&kinds::RAY_CLUSTER), GangSource::RayCluster, workloads::ray_cluster)?,
        gangs(select(&kinds::SPARK_APPLICATION), GangSource::SparkApplication, workloads::spark_application)?,
        gangs(select(&kinds::COSCHEDULING), GangSource::Coscheduling, pod_groups::coscheduling)?,
        gangs(select(&kinds::VOLCANO), GangSource::Volcano, pod_groups::volcano)?,
        gangs(select(&kinds::KAI), GangSource::Kai, pod_groups::kai)?,
    ];
    for kind in &kinds::NATIVE {
        all.push(gangs(select(kind), GangSource::Native, pod_groups::native)?);
    }
    for kind in &kinds::TOPOLOGIES {
        all.push(feed(select(kind), |it: Option<_>| {
            Input::Topology(kind.group, it.map(pod_groups::levels))
        })?);
    }
    Ok(all)
}

impl Feeds {
    pub fn start(cluster: &Cluster, follows_tenants: bool, schedulers: SchedulerNames) -> Result<Self> {
        use StorageInput as Stored;
        let windows = || {
            cluster.select::<OpportunisticResource>().namespace(OpportunisticResource::NAMESPACE).optional()
        };
        let mut all = vec![
            feed(windows(), |it| Input::Window(it.and_then(Window::read)))?,
            feed(cluster.select::<Namespace>(), Input::Namespace)?,
            feed(cluster.select::<Application>().optional(), Input::Declaration)?,
            feed(cluster.select::<PriorityClass>(), Input::PriorityClass)?,
            feed(cluster.select::<PodDisruptionBudget>(), Input::Budget)?,
            feed(cluster.select::<Node>(), Input::Node)?,
            feed(cluster.select::<StorageClass>(), |it| storage(Stored::Class(it)))?,
            feed(cluster.select::<CSIDriver>(), |it: Option<Object<Driver>>| {
                storage(Stored::Driver(it.map(|it| it.spec)))
            })?,
            feed(cluster.select::<CSINode>(), |it| storage(Stored::Limits(it)))?,
            feed(cluster.select::<CSIStorageCapacity>(), |it| storage(Stored::Room(it)))?,
            feed(cluster.select::<VolumeAttachment>(), |it: Option<Object<Attachment>>| {
                storage(Stored::Attachment(it.map(|it| it.spec)))
            })?,
            feed(cluster.select::<PersistentVolume>(), |it| storage(Stored::Volume(it)))?,
            feed(cluster.select::<PersistentVolumeClaim>(), |it| storage(Stored::Claim(it)))?,
            feed(cluster.select::<ResourceQuota>(), |it| Input::QuotaUse(false, it))?,
        ];
        all.extend(device_feeds(cluster)?);
        all.extend(gang_feeds(cluster)?);
        if follows_tenants {
            all.push(feed(cluster.select_dynamic(hierarchical_quotas()).optional(), |it| {
                Input::QuotaUse(true, it)
            })?);
            all.push(feed(cluster.select::<Namespace>(), |it: Option<Object>| {
                Input::Ancestors(it.map(|it| ancestors(&it.metadata.labels)).unwrap_or_default())
            })?);
            all.push(feed(cluster.select_dynamic(hierarchical_quotas()).optional(), Input::Quota)?);
        }
        let names = schedulers.clone();
        all.push(feed(cluster.select::<Pod>(), move |it| Input::of_pod(it, &names))?);
        Ok(Self {
            schedulers,
            pods: cluster.informer::<Pod>()?.view(),
            nodes: cluster.informer::<Node>()?.view(),
            claims: cluster.select_dynamic(kinds::CLAIM.resource()).optional().informer()?.view(),
            windows: windows().informer()?.view(),
            all,
        })
    }

    /// Waits until every watch that placement needs shows all that an earlier leader wrote.
    pub async fn catch_up(&self) -> Result<()> {
        let each = self.all.iter().skip(1).map(|feed| feed.informer.catch_up(CATCH_UP_TIMEOUT));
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
        self.pods.is_fresh() && self.nodes.is_fresh() && self.claims.is_fresh()
    }

    pub fn windows_are_fresh(&self) -> bool {
        self.windows.is_fresh()
    }
}
