//! Names that are part of the API. Gardener's are kept, and ours begin with `trimtab`.

/// The API group of the four kinds.
pub const GROUP: &str = "core.gardener.cloud";
/// On the hub it holds the Secrets for members; on a member, the agent's own objects.
pub const GARDEN: &str = "garden";
/// On the hub it holds the heartbeats, and the service accounts of members that have no certificate.
pub const LEASE_NAMESPACE: &str = "gardener-system-seed-lease";
/// The ConfigMap in [`GARDEN`] in which joining stores the agent's configuration.
pub(crate) const CONFIG_MAP: &str = "gardenlet-config";
/// The condition of a Seed that says whether its agent sends heartbeats.
pub const AGENT_READY: &str = "GardenletReady";
/// The condition of a Seed that sums up its installations.
pub const EXTENSIONS_READY: &str = "ExtensionsReady";
/// What [`is_seed_name`] accepts. `seed-NAME` must be the name of a namespace.
pub(crate) const SEED_NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9]{0,56}[a-z0-9])?$";
/// A registration's name is that of a Helm release.
pub(crate) const REGISTRATION_NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9]{0,51}[a-z0-9])?$";

pub(crate) const CONFIG_KEY: &str = "config.yaml";
pub(crate) const KUBECONFIG_KEY: &str = "kubeconfig";
pub(crate) const TOKEN_NAMESPACE: &str = "kube-system";

pub(crate) const BOOTSTRAPPED: &str = "Bootstrapped";
pub(crate) const VALID: &str = "Valid";
pub(crate) const INSTALLED: &str = "Installed";
pub(crate) const HEALTHY: &str = "Healthy";
pub(crate) const PROGRESSING: &str = "Progressing";
pub(crate) const REQUIRED: &str = "Required";

/// The reason of `Installed` when helm, or a repair, has failed.
pub(crate) const INSTALLATION_FAILED: &str = "InstallationFailed";
/// Its reason while the rollout or helm has yet to finish.
pub(crate) const INSTALLATION_PENDING: &str = "InstallationPending";

pub(crate) const SEED_FINALIZER: &str = "gardener";
pub(crate) const REGISTRATION_FINALIZER: &str = "core.gardener.cloud/controllerregistration";
pub(crate) const DEPLOYMENT_FINALIZER: &str = "core.gardener.cloud/controllerdeployment";
pub(crate) const INSTALLATION_FINALIZER: &str = "core.gardener.cloud/controllerinstallation";

pub(crate) const ROLE: &str = "gardener.cloud/role";
pub(crate) const OPERATION: &str = "gardener.cloud/operation";
pub(crate) const FORCE_DELETION: &str = "confirmation.gardener.cloud/force-deletion";
pub(crate) const REGISTRATION_NAME: &str = "controllerregistration.core.gardener.cloud/name";
/// On what the hub keeps for one member, and on invitations.
pub(crate) const MEMBER: &str = "trimtab.dev/seed";
/// On an invitation, the uid of the Seed whose deletion ends it.
pub(crate) const MEMBER_UID: &str = "trimtab.dev/seed-uid";
/// On an invitation's service account, when it is deleted unless its Seed has come.
pub(crate) const EXPIRES: &str = "trimtab.dev/expires";
/// On a Seed's namespace, so that agents need no rights in the hub's `kube-system`.
pub(crate) const HUB_IDENTITY: &str = "trimtab.dev/hub-identity";
/// On an invitation whose holder may not set its Seed's labels.
pub(crate) const NO_LABELS: &str = "trimtab.dev/no-labels";
/// On a Helm release and on the hub's revisions, the registration that it belongs to.
pub(crate) const EXTENSION: &str = "trimtab.dev/extension";

pub(crate) const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
pub(crate) const USAGES: [&str; 3] = ["client auth", "digital signature", "key encipherment"];
pub(crate) const USER_PREFIX: &str = "gardener.cloud:system:seed:";
pub(crate) const AGENTS: &str = "gardener.cloud:system:seeds";
pub(crate) const BOOTSTRAPPER_ROLE: &str = "gardener.cloud:system:seed-bootstrapper";
/// Every invitation's token is in this group, and in `INVITED:NAME`.
pub(crate) const INVITED: &str = "system:bootstrappers:gardener-seeds";

/// Whether a Seed may have this name: up to 58 lower-case letters, digits and inner dashes.
pub(crate) fn is_seed_name(name: &str) -> bool {
    name.len() <= 58 && trimtab::names::is_dns_label(name)
}

pub(crate) fn check_seed_name(name: &str) -> Result<(), String> {
    is_seed_name(name).then_some(()).ok_or_else(|| {
        format!("{name:?} is not a valid Seed name: use up to 58 lower-case letters, digits and inner dashes")
    })
}

/// The user that a member's certificate names, and the name of the roles that hold its rights.
pub(crate) fn user(seed: &str) -> String {
    format!("{USER_PREFIX}{seed}")
}

/// The hub's namespace for a member.
pub(crate) fn seed_namespace(seed: &str) -> String {
    format!("seed-{seed}")
}

/// A release's namespace, unless its deployment names one.
pub(crate) fn extension_namespace(registration: &str) -> String {
    format!("extension-{registration}")
}

/// In [`GARDEN`] on the hub: a revision's Secret, and the `ControllerRevision` with its `rawChart`.
pub(crate) fn revision(registration: &str, revision: &str) -> String {
    format!("trimtab-revision-{registration}-{revision}")
}

/// In a member's namespace on the hub: the Secret with its part of the revision that it should run.
pub(crate) fn delivery(installation: &str) -> String {
    format!("trimtab-release-{installation}")
}

pub(crate) fn token_secret(id: &str) -> trimtab::Key {
    trimtab::Key::new(TOKEN_NAMESPACE, &format!("bootstrap-token-{id}"))
}
