//! The roles by which a team's lead writes the quotas below the team, and not the team's own.
//!
//! A binding applies in its own namespace as well as below it. So the lead's role grants no write, and each copy of
//! its binding names a role that does. RBAC alone then keeps the lead from the team's quota, even while no replica runs.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::objects::RBAC;

/// What is bound in the team's namespace.
pub(crate) const LEAD: &str = "trimtab-tenancy-lead";
/// What the copies of that binding name.
pub(crate) const QUOTA_EDITOR: &str = "trimtab-tenancy-quota-editor";
/// Both roles have this verb on quotas and `admin` lacks it, so Kubernetes lets no namespace's admin appoint a lead.
pub(crate) const DELEGATE: &str = "delegate";
/// The verb on quotas that allows a guarantee which no ancestor's covers.
pub(crate) const ESCALATE: &str = "escalate";
pub(crate) const QUOTAS: &str = "hierarchicalresourcequotas";

/// The `roleRef` that a copy has, given its source's.
pub(crate) fn inherited_role(role: &Value) -> &Value {
    static EDITOR: LazyLock<Value> =
        LazyLock::new(|| json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": QUOTA_EDITOR}));
    if role["kind"] == "ClusterRole" && role["name"] == LEAD { &EDITOR } else { role }
}
