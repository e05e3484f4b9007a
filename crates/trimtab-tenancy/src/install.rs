//! Installing and uninstalling the component.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use trimtab::{
    Cluster, ResourceType, Result,
    install::{Needs, patch_all, remove_finalizers, remove_webhooks},
    rbac::{READ, aggregated, for_certificate, for_lease, for_metrics, for_webhooks, named, rule},
};

use crate::api::names::{self, GROUP, annotation, finalizer, label};
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};
use crate::model::delegation::{DELEGATE, ESCALATE, LEAD, QUOTA_EDITOR, QUOTAS as LIMITS};
use crate::model::objects::{GroupResource, RBAC};
use crate::takeover::API_SERVICE;

const NAME: &str = "trimtab-tenancy";
const HIERARCHIES: &str = "hierarchyconfigurations";
const ANCHORS: &str = "subnamespaceanchors";
const CONFIGS: &str = "hncconfigurations";

/// The objects to apply, and the permissions of the component's service account.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Tenancy", about = None, long_about = None)]
#[group(skip)]
#[must_use]
pub struct Install {
    /// Let the roles edit and admin write hierarchical quotas, as HNC does, and so lift them
    #[arg(long, env = "TRIMTAB_TENANTS_EDIT_QUOTAS")]
    tenants_edit_quotas: bool,
    /// Grant the right to copy only roles, role bindings and these, such as secrets,limitranges [default: any]
    #[arg(long, env = "TRIMTAB_PROPAGATE_ONLY", value_delimiter = ',', value_name = "RESOURCES")]
    propagate_only: Option<Vec<String>>,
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

    /// Grants permission to copy only roles, role bindings and these resources, each named as `secrets` or
    /// `networkpolicies.networking.k8s.io`. Default: any resource.
    pub fn propagate_only(mut self, resources: impl IntoIterator<Item: Into<String>>) -> Self {
        self.propagate_only = Some(resources.into_iter().map(Into::into).collect());
        self
    }

    /// What it needs to run in a manager that is named `trimtab` and lives in `namespace`.
    pub fn needs(&self, namespace: &str) -> Needs {
        let ledgers =
            vec![rule(&[""], &["configmaps"], &["get", "list", "watch", "create", "update", "delete"])];
        Needs::new()
            .with_crds([
                HierarchyConfiguration::crd(),
                SubnamespaceAnchor::crd(),
                HncConfiguration::crd(),
                HierarchicalResourceQuota::crd(),
            ])
            .with_objects(self.roles_for_tenants())
            .with_role(NAME, None, self.cluster_rules())
            .with_role(NAME, Some(namespace), [for_lease(NAME), for_certificate(NAME), ledgers].concat())
    }

    /// The roles that extend `view`, `edit` and `admin`, and those of a team's lead.
    fn roles_for_tenants(&self) -> Vec<Value> {
        let write = &["create", "update", "patch", "delete", "deletecollection"];
        let edited: &[&str] = if self.tenants_edit_quotas { &[ANCHORS, LIMITS] } else { &[ANCHORS] };
        let levels = [
            ("view", rule(&[GROUP], &[HIERARCHIES, ANCHORS, CONFIGS, LIMITS], READ)),
            ("edit", rule(&[GROUP], edited, write)),
            ("admin", rule(&[GROUP], &[HIERARCHIES], write)),
        ];
        let [view, mut edit, admin] = levels.map(|(level, rule)| aggregated(NAME, level, rule));
        if self.tenants_edit_quotas {
            edit.rules.get_or_insert_default().push(rule(&[GROUP], &[LIMITS], &[ESCALATE]));
        }
        let of_leads = |name: &str, more: &[&str]| ClusterRole {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            rules: Some(vec![rule(&[GROUP], &[LIMITS], &[READ, &[DELEGATE], more].concat())]),
            aggregation_rule: None,
        };
        [view, edit, admin, of_leads(LEAD, &[]), of_leads(QUOTA_EDITOR, write)].map(|it| json!(it)).into()
    }

    fn cluster_rules(&self) -> Vec<PolicyRule> {
        let copy = &["get", "list", "watch", "create", "update", "delete"];
        let mut rules = vec![
            rule(&[GROUP], &[HIERARCHIES, CONFIGS], &["get", "list", "watch", "create", "patch", "delete"]),
            rule(&[GROUP], &[ANCHORS, LIMITS], &["get", "list", "watch", "patch"]),
            rule(
                &[""],
                &["namespaces", "resourcequotas"],
                &["get", "list", "watch", "create", "patch", "delete"],
            ),
            rule(&[""], &["events"], &["create", "patch"]),
            // What quotas usually count. Secrets are left to the choice of what may be copied.
            rule(
                &[""],
                &["pods", "services", "persistentvolumeclaims", "configmaps", "replicationcontrollers"],
                READ,
            ),
            rule(&["apps"], &["deployments", "replicasets", "statefulsets", "daemonsets"], READ),
            rule(&["batch"], &["jobs", "cronjobs"], READ),
            rule(&["resource.k8s.io"], &["resourceclaims", "deviceclasses"], READ),
            // Other webhooks' timeouts bound how long a request can be in flight.
            rule(&["admissionregistration.k8s.io"], &["validatingwebhookconfigurations"], READ),
            // A copy grants what its source does, which may be more than we hold.
            rule(&[RBAC], &["roles", "rolebindings"], copy),
            rule(&[RBAC], &["roles"], &["bind", "escalate"]),
            rule(&[RBAC], &["clusterroles"], &["bind"]),
            rule(&["apiextensions.k8s.io"], &["customresourcedefinitions"], READ),
            rule(&["authorization.k8s.io"], &["subjectaccessreviews"], &["create"]),
        ];
        rules.extend(named(
            rule(&["apiregistration.k8s.io"], &["apiservices"], &["get", "delete"]),
            [API_SERVICE],
        ));
        rules.extend(for_webhooks(&[names::MUTATING_WEBHOOKS, names::VALIDATING_WEBHOOKS]));
        rules.extend(for_metrics());
        let any = ["*.*".to_owned()];
        let propagated = self.propagate_only.as_deref().unwrap_or(&any);
        rules.extend(propagated.iter().filter(|name| !name.is_empty()).map(|name| {
            let GroupResource { group, resource } = name.clone().into();
            rule(&[&group], &[&resource], copy)
        }));
        rules
    }
}

/// Removes the webhooks, our finalizers, the quota labels, and the ledger in `namespace`.
///
/// No namespace, copy, ResourceQuota, CRD or object of ours is deleted. Stop every replica first, or they
/// will put it all back. It is safe to repeat.
pub async fn uninstall(cluster: &Cluster, namespace: &str) -> Result<()> {
    remove_webhooks(cluster, names::MUTATING_WEBHOOKS, names::VALIDATING_WEBHOOKS).await?;
    for ours in [finalizer::ANCHOR, finalizer::NEW_ANCHOR] {
        remove_finalizers(cluster, &ResourceType::of::<SubnamespaceAnchor>(), ours).await?;
    }
    remove_finalizers(cluster, &ResourceType::of::<HierarchyConfiguration>(), finalizer::HAS_SUBNAMESPACE)
        .await?;
    let release = json!({
        "labels": {label::QUOTA_ENFORCED: null, label::QUOTA_PENDING: null},
        "annotations": {annotation::PENDING_MOVE: null},
    });
    let if_labelled = |it: &ObjectMeta| {
        let labels = it.labels.as_ref()?;
        labels.get(label::QUOTA_ENFORCED).or(labels.get(label::QUOTA_PENDING)).map(|_| release.clone())
    };
    patch_all(cluster, &ResourceType::of::<Namespace>(), if_labelled).await?;

    for ledger in cluster.select::<ConfigMap>().namespace(namespace).labels(label::LEDGER).list().await? {
        cluster.writer_without_lease().of::<ConfigMap>().delete(&ledger).await?;
    }
    Ok(())
}
