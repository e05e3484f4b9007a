//! What the hub's and a member's cluster need before the components run, and how to leave them.

use itertools::Itertools;
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, JSONSchemaProps, ValidationRule,
    },
};
use kube::CustomResourceExt;
use serde_json::{Value, json};
use trimtab::{
    Cluster, Kind, ResourceType, Result,
    install::{Needs, remove_finalizers},
    rbac::{for_lease, named, rule},
};

use crate::{
    api::{
        ControllerDeployment, ControllerInstallation, ControllerRegistration, Seed,
        names::{self, GROUP, LEASE_NAMESPACE},
    },
    plan::permissions::{self, CERTIFICATES, RBAC, SECRET_READER},
};

const HUB: &str = "trimtab-fleet-hub";
const KEEP: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
const POLICY: &str = "trimtab-fleet-members";
const FIXED_IN_SEEDS: [&str; 8] = [
    "spec.networks.pods",
    "spec.networks.services",
    "spec.networks.nodes",
    "spec.networks.ipFamilies",
    "spec.ingress.domain",
    "spec.backup.provider",
    "spec.backup.region",
    "status.clusterIdentity",
];

/// What the hub needs to run in a manager that is named `trimtab` and lives in `namespace`.
pub fn hub_needs(namespace: &str) -> Needs {
    let heartbeats = vec![
        rule(&["coordination.k8s.io"], &["leases"], KEEP),
        rule(&[""], &["serviceaccounts"], &["list", "watch", "patch", "delete"]),
        rule(&[""], &["serviceaccounts/token"], &["create"]),
    ];
    let revisions = vec![
        rule(&["apps"], &["controllerrevisions"], KEEP),
        rule(&[""], &["configmaps"], &["list", "watch"]),
    ];
    Needs::new()
        .with_crds(crds())
        .with_objects(hub_objects())
        .with_role(HUB, None, hub_rules())
        .with_role(HUB, Some(namespace), for_lease(HUB))
        .with_role(&format!("{HUB}-revisions"), Some(names::GARDEN), revisions)
        .with_role(&format!("{HUB}-heartbeats"), Some(LEASE_NAMESPACE), heartbeats)
}

/// What the agent needs in its member: every permission, since a chart may contain anything.
pub fn agent_needs() -> Needs {
    Needs::new().with_role("trimtab-fleet-agent", None, vec![rule(&["*"], &["*"], &["*"])])
}

fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        constrained(Seed::crd(), Some(names::SEED_NAME_PATTERN), &FIXED_IN_SEEDS),
        constrained(ControllerRegistration::crd(), Some(names::REGISTRATION_NAME_PATTERN), &[]),
        constrained(ControllerInstallation::crd(), None, &["spec.seedRef.name", "spec.registrationRef.name"]),
        ControllerDeployment::crd(),
    ]
}

/// The rules are at the root, because one on a field is not run when the field, or its parent, is removed.
fn constrained(
    mut crd: CustomResourceDefinition,
    name: Option<&str>,
    fixed: &[&str],
) -> CustomResourceDefinition {
    let fixed_once_set = |path: &&str| {
        let has = |root: &str| {
            let ends = path.match_indices('.').map(|(at, _)| at).chain([path.len()]);
            ends.map(|end| format!("has({root}.{})", &path[..end])).join(" && ")
        };
        ValidationRule {
            rule: format!("!({}) || ({} && self.{path} == oldSelf.{path})", has("oldSelf"), has("self")),
            message: Some(format!("{path} cannot change once it is set")),
            ..ValidationRule::default()
        }
    };
    let typed = |type_: &str| JSONSchemaProps { type_: Some(type_.into()), ..JSONSchemaProps::default() };
    for root in crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        root.x_kubernetes_validations =
            (!fixed.is_empty()).then(|| fixed.iter().map(fixed_once_set).collect());
        if let Some(pattern) = name {
            let name = JSONSchemaProps { pattern: Some(pattern.into()), ..typed("string") };
            let metadata =
                JSONSchemaProps { properties: Some([("name".into(), name)].into()), ..typed("object") };
            root.properties.get_or_insert_default().insert("metadata".into(), metadata);
        }
    }
    crd
}

/// The hub's cluster-wide permissions. It has each one that it grants, so it needs no `escalate`.
fn hub_rules() -> Vec<PolicyRule> {
    let mut rules = vec![
        rule(
            &[GROUP],
            &["seeds", "controllerregistrations", "controllerdeployments", "controllerinstallations"],
            KEEP,
        ),
        rule(
            &[GROUP],
            &["seeds/status", "controllerinstallations/status", "controllerregistrations/status"],
            &["patch"],
        ),
        rule(&["apps"], &["controllerrevisions"], &["get"]),
        permissions::to_label(),
        rule(&[""], &["namespaces", "secrets"], KEEP),
        rule(&[""], &["events"], &["create", "patch"]),
        rule(&[RBAC], &["clusterroles", "clusterrolebindings", "roles", "rolebindings"], KEEP),
        rule(&[CERTIFICATES], &["certificatesigningrequests"], &["list", "watch"]),
        rule(&[CERTIFICATES], &["certificatesigningrequests/approval"], &["update"]),
        rule(&["authorization.k8s.io"], &["subjectaccessreviews"], &["create"]),
        rule(&["apiregistration.k8s.io"], &["apiservices"], &["list"]),
    ];
    rules.extend(permissions::to_request_certificates());
    rules.extend(named(rule(&[CERTIFICATES], &["signers"], &["approve"]), [names::SIGNER]));
    rules.extend(named(rule(&[""], &["configmaps"], &["get"]), ["cluster-identity"]));
    rules
}

/// The hub's namespaces, and the roles and the policy of members.
fn hub_objects() -> Vec<Value> {
    let namespace =
        |name: &str| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
    let role = |name: &str, rules: &[PolicyRule]| json!({ "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": { "name": name }, "rules": rules });
    let invited = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": names::BOOTSTRAPPER_ROLE },
        "roleRef": permissions::role_ref("ClusterRole", names::BOOTSTRAPPER_ROLE),
        "subjects": [{ "kind": "Group", "apiGroup": RBAC, "name": names::INVITED }],
    });
    let objects = [
        namespace(names::GARDEN),
        namespace(LEASE_NAMESPACE),
        role(SECRET_READER, &[rule(&[""], &["secrets"], &["get", "list", "watch"])]),
        role(names::BOOTSTRAPPER_ROLE, &permissions::to_request_certificates()),
        invited,
    ];
    objects.into_iter().chain(admission_policy()).collect()
}

/// Rules that RBAC cannot express. An agent that could change its installation's spec or its Seed's labels could obtain
/// other members' charts, values and pull secrets.
fn admission_policy() -> [Value; 2] {
    let (user, account) = (names::USER_PREFIX, format!("system:serviceaccount:{LEASE_NAMESPACE}:"));
    let on = |group: &str, resources: &[&str]| json!({ "apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources });
    let demand = |resources: &[&str], holds: &str, message: &str| {
        let expression = format!("!(request.resource.resource in {resources:?}) || ({holds})");
        json!({ "expression": expression, "message": message, "reason": "Forbidden" })
    };
    let about_itself = |event: &str| {
        format!("{event}.involvedObject.kind == 'Seed' && {event}.involvedObject.name == variables.seed")
    };
    let is_member = format!(
        "request.userInfo.username.startsWith('{user}') || request.userInfo.username.startsWith('{account}')"
    );
    let seed = "request.userInfo.username.substring(request.userInfo.username.lastIndexOf(':') + 1)";
    let may_label = format!(
        "object.metadata.?labels.orValue({{}}) == (oldObject == null ? {{'{}': 'seed'}} : oldObject.metadata.?labels.orValue({{}})) \
         || authorizer.group('{GROUP}').resource('seeds').subresource('labels').name(variables.seed).check('update').allowed()",
        names::ROLE
    );
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": { "resourceRules": [
            on(GROUP, &["seeds", "seeds/status", "controllerinstallations", "controllerinstallations/status"]),
            on("coordination.k8s.io", &["leases"]),
            on("", &["events"]),
        ] },
        "matchConditions": [{ "name": "by-a-member", "expression": is_member }],
        "variables": [{ "name": "seed", "expression": seed }],
        "validations": [
            demand(&["seeds", "leases"], "object.metadata.name == variables.seed", "a member may write only under its own name"),
            demand(&["seeds"], &may_label, "a member may set its Seed's labels only while it has an invitation that allows it"),
            demand(
                &["controllerinstallations"],
                "oldObject != null && object.spec == oldObject.spec && object.spec.seedRef.name == variables.seed",
                "a member may only report on its own installations",
            ),
            demand(
                &["events"],
                &format!("{} && (oldObject == null || {})", about_itself("object"), about_itself("oldObject")),
                "a member may record events only about its own Seed",
            ),
        ],
    });
    let binding = json!({ "policyName": POLICY, "validationActions": ["Deny"] });
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": POLICY }, "spec": spec })
    })
}

/// Removes the fleet's finalizers from the hub, so that its objects can be deleted with nothing running.
/// Extensions stay on their members, and members keep their rights and the policy that confines them.
pub async fn uninstall_hub(cluster: &Cluster) -> Result<()> {
    release::<Seed>(cluster, names::SEED_FINALIZER).await?;
    release::<Seed>(cluster, names::REGISTRATION_FINALIZER).await?;
    release::<ControllerRegistration>(cluster, names::REGISTRATION_FINALIZER).await?;
    release::<ControllerDeployment>(cluster, names::DEPLOYMENT_FINALIZER).await?;
    release::<ControllerInstallation>(cluster, names::INSTALLATION_FINALIZER).await
}

async fn release<K: Kind>(cluster: &Cluster, finalizer: &str) -> Result<()> {
    let resource = ResourceType::of::<K>();
    // Where Gardener serves these kinds, the finalizers are its own.
    match cluster.definition_of(&resource).await? {
        Some(_) => remove_finalizers(cluster, &resource, finalizer).await,
        None => Ok(()),
    }
}
