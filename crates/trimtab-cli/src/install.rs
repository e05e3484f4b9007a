//! `trimtab install` and `uninstall`.

mod hook;

use anyhow::{Result, bail, ensure};
use clap::Args;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        coordination::v1::Lease,
        core::v1::Namespace,
        rbac::v1::ClusterRoleBinding,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::json;
use trimtab::{Cluster, Key, ResourceType};

use crate::{
    components::{self, Component, Components, InstallFlags, PROGRAM},
    connection::Connection,
    flags::Home,
    leader,
    manifest::{Manifest, settle},
    permissions::{self, Permission},
    terminal::{self, Output},
};

const AS_ADMINISTRATOR: &str = "pass the --kubeconfig of a cluster administrator";

#[derive(Args)]
pub struct Install {
    #[arg(long, env = "TRIMTAB_COMPONENTS", value_name = "LIST", help = components::help("install"))]
    components: String,
    /// Print the objects as YAML, and touch no cluster
    #[arg(long, env = "TRIMTAB_DRY_RUN")]
    dry_run: bool,
    /// With json, --dry-run prints them as a List
    #[arg(short, long, env = "TRIMTAB_OUTPUT", value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    flags: InstallFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Install {
    pub async fn execute(self) -> Result<()> {
        let all = Components::new().with(&self.home.shared)?.with(&self.flags)?;
        let components = all.select(Some(&self.components))?;
        let manifests = manifests(&components, &self.home.namespace)?;
        if self.dry_run {
            let items = manifests.iter().map(|it| &it.object).collect_vec();
            if self.output == Output::Json {
                return terminal::print_json(&json!({ "apiVersion": "v1", "kind": "List", "items": items }));
            }
            let documents: Vec<_> = items.into_iter().map(serde_saphyr::to_string).try_collect()?;
            return terminal::print(documents.iter().flat_map(|it| ["---"].into_iter().chain(it.lines())));
        }
        let cluster = self.connection.open(&[], |cluster| cluster).await?;
        require_permissions(&cluster, &manifests).await?;
        if let Some(release) = helm_release(&cluster, &components).await? {
            bail!("the Helm release {release} has installed Trimtab here; change it with `helm upgrade`");
        }
        // A closed standard output must not stop the installation half way.
        apply(&cluster, &manifests, |manifest| drop(terminal::print([format!("{manifest} applied")]))).await
    }
}

/// The release that has granted one of `components` its permissions. Our bindings would take them from its service account.
pub async fn helm_release(cluster: &Cluster, components: &[Component<'_>]) -> Result<Option<String>> {
    for component in components {
        let key = Key::cluster_scoped(&component.descriptor().full_name());
        let binding = cluster.select::<ClusterRoleBinding>().get(&key).await?;
        if let Some(release) =
            binding.and_then(|it| it.metadata.annotations?.remove("meta.helm.sh/release-name"))
        {
            return Ok(Some(release));
        }
    }
    Ok(None)
}

/// Fails unless we may apply all of `manifests`.
pub async fn require_permissions(cluster: &Cluster, manifests: &[Manifest]) -> Result<()> {
    let needed = |it: &Manifest| {
        ["create", "patch"].map(|verb| Permission::to(verb, &it.resource, it.key.namespace()))
    };
    permissions::require(cluster, &manifests.iter().flat_map(needed).collect_vec(), AS_ADMINISTRATOR).await
}

/// The objects of an installation, in the order to apply them. Each component has roles of its own, so
/// installing one takes nothing from another.
pub fn manifests(components: &[Component<'_>], namespace: &str) -> Result<Vec<Manifest>> {
    let labels = json!({ "app.kubernetes.io/part-of": PROGRAM });
    let metadata = |name: &str, namespace: Option<&str>| json!({ "name": name, "namespace": namespace, "labels": labels });
    let mut objects = vec![
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata(namespace, None) }),
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(PROGRAM, Some(namespace)) }),
    ];
    for component in components {
        let needs = component.needs(namespace);
        objects.extend(needs.crds.iter().map(|crd| json!(crd)).chain(needs.objects.clone()));
        for mut grant in needs.grants(namespace, PROGRAM) {
            grant["metadata"]["labels"] = labels.clone();
            objects.push(grant);
        }
    }
    objects.iter().map(Manifest::new).collect()
}

/// Applies an installation, and waits until its kinds are served.
pub async fn apply(cluster: &Cluster, manifests: &[Manifest], applied: impl Fn(&Manifest)) -> Result<()> {
    for manifest in manifests {
        // Even an apply that changes nothing goes to tenancy's webhooks, which may be down.
        let is_guarded = matches!(manifest.kind(), "Namespace" | "Role" | "RoleBinding");
        if !is_guarded || !manifest.is_in_place(cluster).await? {
            manifest.apply(cluster).await?;
        }
        applied(manifest);
    }
    for crd in manifests.iter().filter(|it| it.resource == ResourceType::of::<CustomResourceDefinition>()) {
        let (plural, group) = crd.key.name().split_once('.').unwrap_or_default();
        settle(&format!("{crd} to be served"), async || {
            ensure!(
                cluster.discover(group, plural).await?.is_some(),
                "see its conditions with `kubectl describe`"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[derive(Args)]
pub struct Uninstall {
    /// The components to remove, with commas between them [default: all]
    #[arg(long, env = "TRIMTAB_COMPONENTS", value_name = "LIST")]
    components: Option<String>,
    /// As the Helm chart's hook: remove only components that the chart has run, after stopping their pods
    #[arg(long, env = "TRIMTAB_HELM_HOOK")]
    helm_hook: bool,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    connection: Connection,
}

impl Uninstall {
    pub async fn execute(self) -> Result<()> {
        let all = Components::new().with(&self.home.shared)?;
        let (components, namespace) = (all.select(self.components.as_deref())?, &self.home.namespace);
        let cluster = self.connection.open(&[], |cluster| cluster).await?;
        if self.helm_hook {
            return hook::uninstall(&cluster, namespace, &components).await;
        }
        let needed = [
            Permission::to("delete", &ResourceType::of::<ValidatingWebhookConfiguration>(), None),
            Permission::to("delete", &ResourceType::of::<MutatingWebhookConfiguration>(), None),
            Permission::to("patch", &ResourceType::of::<Namespace>(), None),
        ];
        permissions::require(&cluster, &needed, AS_ADMINISTRATOR).await?;
        let leases = cluster.select::<Lease>().namespace(namespace).list().await?.decode()?;
        for component in components.iter().map(|it| it.descriptor()) {
            if let Some(holder) = leader::live_holder(&component, &leases, Timestamp::now()) {
                bail!(
                    "{} is still running as {holder}, and would put everything back; stop it first",
                    component.name
                );
            }
        }
        for component in components {
            terminal::note(component.uninstall(&cluster, namespace).await?);
        }
        Ok(())
    }
}
