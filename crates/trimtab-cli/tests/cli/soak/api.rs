//! A tenant's requests, which may fail at any time.

use std::time::Duration;

use kube::{
    Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch,
        PatchParams, VersionMatch,
    },
};
use serde_json::{Value, json};
use tokio::time::timeout;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespace,
    SubnamespaceAnchor,
    HierarchicalResourceQuota,
    HierarchyConfiguration,
    ResourceQuota,
    ConfigMap,
    Pod,
    FlinkDeployment,
    Seed,
    HNCConfiguration,
    ValidatingWebhookConfiguration,
    DeviceClass,
    ResourceSlice,
    ResourceClaimTemplate,
    ResourceClaim,
    ControllerDeployment,
    ControllerRegistration,
}

impl Kind {
    fn resource(self) -> ApiResource {
        let (group, version) = match self {
            Self::Namespace | Self::ResourceQuota | Self::ConfigMap | Self::Pod => ("", "v1"),
            Self::FlinkDeployment => ("flink.apache.org", "v1beta1"),
            Self::Seed | Self::ControllerRegistration => ("core.gardener.cloud", "v1beta1"),
            Self::ControllerDeployment => ("core.gardener.cloud", "v1"),
            Self::DeviceClass | Self::ResourceSlice | Self::ResourceClaimTemplate | Self::ResourceClaim => {
                ("resource.k8s.io", "v1")
            }
            Self::ValidatingWebhookConfiguration => ("admissionregistration.k8s.io", "v1"),
            _ => ("hnc.x-k8s.io", "v1alpha2"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &format!("{self:?}")))
    }

    /// The namespace of a cluster-scoped object is empty.
    pub fn at(self, namespace: &str, name: &str) -> Place {
        Place { kind: self, namespace: namespace.into(), name: name.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

pub async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    timeout(REQUEST_LIMIT, request).await.map_err(|_| "no answer")?.map_err(|error| match error {
        kube::Error::Api(status) => format!("{} {}", status.code, status.message),
        error => error.to_string(),
    })
}

pub struct Api(pub Client);

impl Api {
    fn of(&self, kind: Kind, namespace: &str) -> kube::Api<DynamicObject> {
        match namespace {
            "" => kube::Api::all_with(self.0.clone(), &kind.resource()),
            namespace => kube::Api::namespaced_with(self.0.clone(), namespace, &kind.resource()),
        }
    }

    /// Creates or changes an object, and returns its uid. It is safe to repeat.
    pub async fn apply(&self, place: &Place, fields: &Value) -> Result<String, String> {
        let empty = DynamicObject::new(&place.name, &place.kind.resource());
        let object = Patch::Apply(flink_rig::with(json!(empty), fields.clone()));
        let (api, params) = (self.of(place.kind, &place.namespace), PatchParams::apply("soak").force());
        Ok(answer(api.patch_metadata(&place.name, &params, &object)).await?.metadata.uid.unwrap())
    }

    /// Sets the CPU request of a pod's container `main`, in place.
    pub async fn resize(&self, pod: &Place, millis: u64) -> Result<(), String> {
        let main = json!({"name": "main", "resources": {"requests": {"cpu": format!("{millis}m")}}});
        let (api, patch) =
            (self.of(pod.kind, &pod.namespace), Patch::Strategic(json!({"spec": {"containers": [main]}})));
        answer(api.patch_subresource("resize", &pod.name, &PatchParams::default(), &patch)).await.map(drop)
    }

    pub async fn delete(&self, place: &Place) -> Result<(), String> {
        match answer(self.of(place.kind, &place.namespace).delete(&place.name, &DeleteParams::default()))
            .await
        {
            Err(refusal) if !refusal.starts_with("404") => Err(refusal),
            _ => Ok(()),
        }
    }

    pub async fn get(&self, place: &Place) -> Result<Value, String> {
        Ok(json!(answer(self.of(place.kind, &place.namespace).get(&place.name)).await?))
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<DynamicObject>, String> {
        Ok(answer(self.of(kind, "").list(&ListParams::default())).await?.items)
    }

    /// The objects as they were at one revision of etcd.
    pub async fn list_at(&self, kind: Kind, revision: &str) -> Result<Vec<DynamicObject>, String> {
        let params = ListParams::default().at(revision).matching(VersionMatch::Exact);
        Ok(answer(self.of(kind, "").list(&params)).await?.items)
    }

    pub async fn metadata(&self, kind: Kind) -> Result<Vec<ObjectMeta>, String> {
        let list = answer(self.of(kind, "").list_metadata(&ListParams::default())).await?;
        Ok(list.into_iter().map(|it| it.metadata).collect())
    }
}
