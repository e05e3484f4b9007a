//! What a cluster needs before the component runs, and how to leave it.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};
use trimtab::{
    Cluster, Key, Kind, Result,
    rbac::{READ, aggregated, for_certificate, for_lease, for_webhooks, named, rule},
};

use crate::api::names::{self, GROUP, annotation, finalizer, label};
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};
use crate::model::facts::{Meta, Stored, Unread};
use crate::model::objects::RBAC;
use crate::takeover::API_SERVICE;

const HIERARCHIES: &str = "hierarchyconfigurations";
const ANCHORS: &str = "subnamespaceanchors";
const CONFIGS: &str = "hncconfigurations";
const LIMITS: &str = "hierarchicalresourcequotas";

/// The objects to apply, and the rights to grant the component's service account.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Install {
    tenants_edit_quotas: bool,
    propagated: Option<Vec<String>>,
}

impl Install {
    /// The default choices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the roles `edit` and `admin` may write hierarchical quotas, as under HNC. Default: they only
    /// read them, since whoever may write one may lift it.
    pub fn tenants_edit_quotas(mut self, allow: bool) -> Self {
        self.tenants_edit_quotas = allow;
        self
    }

    /// Grants the right to copy only roles, role bindings and these resources, each named as `secrets` or
    /// `networkpolicies.networking.k8s.io`. Default: any resource, so that `config` may name any.
    pub fn propagate_only(mut self, resources: impl IntoIterator<Item: Into<String>>) -> Self {
        self.propagated = Some(resources.into_iter().map(Into::into).collect());
        self
    }

    /// The definitions of the four kinds.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        vec![
            HierarchyConfiguration::crd(),
            SubnamespaceAnchor::crd(),
            HncConfiguration::crd(),
            HierarchicalResourceQuota::crd(),
        ]
    }

    /// The roles that extend `view`, `edit` and `admin`.
    pub fn aggregated_roles(&self) -> Vec<ClusterRole> {
        let write = &["create", "update", "patch", "delete", "deletecollection"];
        let edited: &[&str] = if self.tenants_edit_quotas { &[ANCHORS, LIMITS] } else { &[ANCHORS] };
        let levels = [
            ("view", rule(&[GROUP], &[HIERARCHIES, ANCHORS, CONFIGS, LIMITS], READ)),
            ("edit", rule(&[GROUP], edited, write)),
            ("admin", rule(&[GROUP], &[HIERARCHIES], write)),
        ];
        levels.map(|(level, rule)| aggregated("trimtab-tenancy", level, rule)).into()
    }

    /// The rights that the component needs in the whole cluster.
    pub fn cluster_rules(&self) -> Vec<PolicyRule> {
        let copy = &["get", "list", "watch", "create", "update", "delete"];
        let mut rules = vec![
            rule(&[GROUP], &[HIERARCHIES, CONFIGS], &["get", "list", "watch", "create", "patch"]),
            rule(&[GROUP], &[ANCHORS, LIMITS], &["get", "list", "watch", "patch"]),
            rule(
                &[""],
                &["namespaces", "resourcequotas"],
                &["get", "list", "watch", "create", "patch", "delete"],
            ),
            rule(&[""], &["events"], &["create", "patch"]),
            // A copy grants what its source does, which may be more than we hold.
            rule(&[RBAC], &["roles", "rolebindings"], copy),
            rule(&[RBAC], &["roles"], &["bind", "escalate"]),
            rule(&[RBAC], &["clusterroles"], &["bind"]),
            rule(&["apiextensions.k8s.io"], &["customresourcedefinitions"], READ),
            rule(&["authorization.k8s.io"], &["subjectaccessreviews"], &["create"]),
            named(rule(&["apiregistration.k8s.io"], &["apiservices"], &["get", "delete"]), &[API_SERVICE]),
        ];
        rules.extend(for_webhooks(&[names::MUTATING_WEBHOOKS, names::VALIDATING_WEBHOOKS]));
        let any = ["*.*".to_owned()];
        rules.extend(self.propagated.as_deref().unwrap_or(&any).iter().map(|name| {
            let (resource, group) = name.split_once('.').unwrap_or((name, ""));
            rule(&[group], &[resource], copy)
        }));
        rules
    }

    /// The rights that it needs in the namespace of a manager named `trimtab`: for its Lease, its certificate and the quota ledgers.
    pub fn namespace_rules(&self) -> Vec<PolicyRule> {
        let ledgers = rule(&[""], &["configmaps"], &["get", "create", "update"]);
        [&for_lease("trimtab-tenancy")[..], &for_certificate("trimtab-tenancy"), &[ledgers]].concat()
    }
}

/// Removes the webhooks, our finalizers, the marks of pending quotas, and the ledgers in `namespace`.
///
/// No namespace, copy, ResourceQuota, CRD or object of ours is deleted. Stop every replica first, or they
/// will put it all back. It is safe to repeat.
pub async fn uninstall(cluster: &Cluster, namespace: &str) -> Result<()> {
    let writer = cluster.writer_without_lease();
    writer
        .of::<ValidatingWebhookConfiguration>()
        .delete(&Key::cluster_scoped(names::VALIDATING_WEBHOOKS))
        .await?;
    writer
        .of::<MutatingWebhookConfiguration>()
        .delete(&Key::cluster_scoped(names::MUTATING_WEBHOOKS))
        .await?;

    let without = |ours: &'static str| {
        move |meta: &Meta| {
            let others: Vec<_> = meta.finalizers.iter().filter(|finalizer| *finalizer != ours).collect();
            meta.has_finalizer(ours)
                .then(|| json!({"finalizers": others, "resourceVersion": meta.version.to_string()}))
        }
    };
    edit_all::<SubnamespaceAnchor>(cluster, without(finalizer::ANCHOR)).await?;
    edit_all::<HierarchyConfiguration>(cluster, without(finalizer::HAS_SUBNAMESPACE)).await?;
    let release =
        json!({"labels": {label::QUOTA_PENDING: null}, "annotations": {annotation::PENDING_MOVE: null}});
    edit_all::<Namespace>(cluster, |meta| meta.label(label::QUOTA_PENDING).map(|_| release.clone())).await?;

    for ledger in cluster.select::<ConfigMap>().namespace(namespace).labels(label::LEDGER).list().await? {
        writer.of::<ConfigMap>().delete(&ledger).await?;
    }
    Ok(())
}

/// Patches the metadata of each `K` for which `edit` gives a patch.
async fn edit_all<K: Kind>(cluster: &Cluster, edit: impl Fn(&Meta) -> Option<Value>) -> Result<()> {
    let writes = cluster.writer_without_lease().of::<K>().view::<IgnoredAny>();
    let mut deadline = None;
    loop {
        let listed =
            cluster.select::<K>().metadata_only().optional().view::<Stored<Unread, Unread>>().list().await?;
        let patch = |it: &Stored<_, _>| {
            Some((Key::new(&it.metadata.namespace, &it.metadata.name), edit(&it.metadata)?))
        };
        let patches: Vec<_> = listed.decode()?.iter().filter_map(patch).collect();
        let writes = &writes;
        let sent = stream::iter(patches).map(Ok).try_for_each_concurrent(8, |(key, metadata)| async move {
            writes.patch(&key, &Patch::Merge(json!({"metadata": metadata}))).await.map(drop)
        });
        // The API server goes on calling a webhook for a moment after its deletion, and objects come and go.
        let result = sent.await;
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + Duration::from_secs(10));
        match result {
            Err(error) if matches!(error.code(), Some(404 | 409 | 500)) && Instant::now() < deadline => {
                sleep(Duration::from_millis(100)).await;
            }
            done => return done,
        }
    }
}
