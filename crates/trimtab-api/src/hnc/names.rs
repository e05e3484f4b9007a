//! The names of objects, labels, annotations, finalizers, conditions and events.
#![expect(missing_docs, reason = "the names say enough")]

/// The API group. It is also the source of events, and the manager named on copies.
pub const GROUP: &str = "hnc.x-k8s.io";
pub const VERSION: &str = "v1alpha2";
/// The group and version, as in a manifest.
pub const API_VERSION: &str = "hnc.x-k8s.io/v1alpha2";

/// The name of every `HierarchyConfiguration`.
pub const HIERARCHY: &str = "hierarchy";
/// The name of the `HNCConfiguration`.
pub const CONFIG: &str = "config";
/// The name of the ResourceQuota that holds the unscoped limits above a namespace.
pub const RESOURCE_QUOTA: &str = "hrq.hnc.x-k8s.io";
pub const VALIDATING_WEBHOOKS: &str = "hnc-validating-webhook-configuration";
pub const MUTATING_WEBHOOKS: &str = "hnc-mutating-webhook-configuration";

/// The name of the ConfigMap, in our namespace, that holds the quota ledger.
pub const LEDGER: &str = "quota-ledger";

/// Names of validating webhooks.
pub mod webhook {
    pub const QUOTA: &str = "quota.hnc.x-k8s.io";
    pub const QUOTA_UPDATES: &str = "quotaupdates.hnc.x-k8s.io";
    pub const QUOTA_PROBE: &str = "quotaprobe.hnc.x-k8s.io";
    /// The quota webhooks of HNC and release 0.1.0. They are removed once ours are active.
    pub const SUPERSEDED: [&str; 2] = ["resourcesquotasstatus.hnc.x-k8s.io", "quotapending.hnc.x-k8s.io"];
}

pub mod label {
    /// `"true"` on every managed namespace.
    pub const INCLUDED: &str = "hnc.x-k8s.io/included-namespace";
    /// After an ancestor's name, the key of a namespace's distance from that ancestor.
    pub const TREE_DEPTH_SUFFIX: &str = ".tree.hnc.x-k8s.io/depth";
    /// On a namespace under a hierarchical quota, with any value. It selects the namespace for the quota webhooks.
    pub const QUOTA_ENFORCED: &str = "hnc.x-k8s.io/quota-enforced";
    /// In the probe webhook's object selector, with a value that follows the rules of our webhooks.
    pub const RULES_VERSION: &str = "hnc.x-k8s.io/rules-version";
    /// What release 0.1.0 put on a namespace that was not counted yet. It is removed on upgrading.
    pub const QUOTA_PENDING: &str = "hnc.x-k8s.io/quota-pending";
    /// On a copy, the namespace of its source.
    pub const INHERITED_FROM: &str = "hnc.x-k8s.io/inherited-from";
    /// Set to [`GROUP`](super::GROUP) on a copy.
    pub const APP_MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    /// `"true"` on every ResourceQuota that serves a hierarchical one.
    pub const HRQ: &str = "hnc.x-k8s.io/hrq";
    /// On the ResourceQuota of a scoped hierarchical quota, that quota's name, cut to fit a label.
    pub const HRQ_NAME: &str = "hnc.x-k8s.io/hrq-name";
    /// On the ResourceQuota of a scoped hierarchical quota, that quota's namespace.
    pub const HRQ_NAMESPACE: &str = "hnc.x-k8s.io/hrq-namespace";
    /// On a ConfigMap that holds a quota ledger.
    pub const LEDGER: &str = "hnc.x-k8s.io/quota-ledger";

    /// The key of the label that `ancestor` and all its descendants carry.
    pub fn tree_depth(ancestor: &str) -> String {
        format!("{ancestor}{TREE_DEPTH_SUFFIX}")
    }
}

pub mod annotation {
    /// On a subnamespace, its parent.
    pub const SUBNAMESPACE_OF: &str = "hnc.x-k8s.io/subnamespace-of";
    /// On a namespace, the other system that places it in a tree.
    pub const MANAGED_BY: &str = "hnc.x-k8s.io/managed-by";
    /// On a namespace that has been labelled ahead of a move under a quota, that move.
    pub const PENDING_MOVE: &str = "hnc.x-k8s.io/quota-pending-move";
    /// On a namespace that was created from a backup, the time of that. The rest of the backup is waited for
    /// until the annotation is removed, which tenancy does after an hour.
    pub const RESTORING: &str = "hnc.x-k8s.io/restoring";
    /// On a `hierarchy` or `config` that tenancy made and nobody has written to. Creating one replaces it.
    pub const PLACEHOLDER: &str = "hnc.x-k8s.io/placeholder";
    /// On a subnamespace, the Pod Security labels that were raised to its parent's, with its own values.
    pub const POD_SECURITY: &str = "hnc.x-k8s.io/inherited-pod-security";
    /// On a source, a label selector that a destination must match.
    pub const SELECT: &str = "propagate.hnc.x-k8s.io/select";
    /// On a source, the subtrees that a destination must be inside (`a`) or outside (`!a`).
    pub const TREE_SELECT: &str = "propagate.hnc.x-k8s.io/treeSelect";
    /// On a source, true to copy it nowhere.
    pub const NONE: &str = "propagate.hnc.x-k8s.io/none";
    /// On a source, true to copy it everywhere.
    pub const ALL: &str = "propagate.hnc.x-k8s.io/all";
}

pub mod finalizer {
    /// Keeps an anchor until its namespace is gone.
    pub const ANCHOR: &str = "hnc.x-k8s.io";
    /// Used in place of [`ANCHOR`] from admission until a leader has seen the anchor, because the API server would
    /// warn the anchor's creator about that finalizer's name.
    pub const NEW_ANCHOR: &str = "hnc.x-k8s.io/newAnchor";
    /// Keeps a `hierarchy` object while its terminating namespace holds anchors.
    pub const HAS_SUBNAMESPACE: &str = "hnc.x-k8s.io/hasSubnamespace";
}

/// Types of conditions.
pub mod condition {
    /// No copy is created, changed or deleted in the namespace.
    pub const ACTIVITIES_HALTED: &str = "ActivitiesHalted";
    /// Part of the object's settings cannot be followed.
    pub const BAD_CONFIGURATION: &str = "BadConfiguration";
    /// A resource cannot be watched.
    pub const OUT_OF_SYNC: &str = "OutOfSync";
    /// Some namespaces have a condition, whose type is the reason.
    pub const NAMESPACE_CONDITION: &str = "NamespaceCondition";
}

/// Reasons in the status of an anchor.
pub mod reason {
    /// The API server refuses to create the namespace. It is retried.
    pub const CREATION_REFUSED: &str = "CreationRefused";
    /// The API server refuses something that the namespace inherits. It is retried.
    pub const SETUP_REFUSED: &str = "SetupRefused";
    /// The anchor comes from a backup, and its namespace has not been restored yet.
    pub const AWAITING_RESTORE: &str = "AwaitingRestore";
    /// The namespace of this name was deleted, and this anchor does not make it again.
    pub const NAMESPACE_DELETED: &str = "NamespaceDeleted";
}

/// Reasons of warning events.
pub mod event {
    /// On a source, and on an object of the same name below it that is kept in place of a copy.
    pub const OBJECT_CONFLICT: &str = "ObjectConflict";
    /// On a source, when a copy cannot be written.
    pub const CANNOT_PROPAGATE: &str = "CannotPropagateObject";
    /// On a copy that cannot be written.
    pub const CANNOT_UPDATE: &str = "CannotUpdateObject";
    /// On a source whose selector does not parse.
    pub const CANNOT_PARSE_SELECTOR: &str = "CannotParseSelector";
    /// On a hierarchical quota, when a ResourceQuota below it cannot be written.
    pub const CANNOT_WRITE_QUOTA: &str = "CannotWriteResourceQuota";
    /// On a hierarchical quota, when the objects that it limits cannot be watched.
    pub const CANNOT_COUNT: &str = "CannotCountObjects";
}

/// Whether a key's prefix ends in our API group.
pub fn is_ours(key: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(GROUP))
}
