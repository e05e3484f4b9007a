//! The hub's objects for each member: RBAC while it has a Seed or an invitation, and a namespace while it has a Seed.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Namespace, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use trimtab::{
    Action, Cached, Children, Cluster, Context, Controller, Failure, Informer, Key, Kind, Reconciler,
    predicate::{generation_changed, labels_changed},
};

use super::{Fleet, all_of, deliveries::Deliveries, seed_of};
use crate::{
    Error,
    api::{
        ControllerInstallation, Seed,
        names::{self, GARDEN, LEASE_NAMESPACE, MEMBER, MEMBER_UID, ROLE},
    },
    plan::{
        is_deleting,
        permissions::{self, SECRET_READER, role_ref},
    },
};

/// The bootstrap tokens that are invitations.
pub(super) fn tokens(cluster: &Cluster) -> trimtab::Result<Informer<Secret>> {
    cluster.select::<Secret>().namespace(names::TOKEN_NAMESPACE).labels(MEMBER).informer()
}

pub(super) fn controller(
    cluster: &Cluster,
    fleet: &Arc<Fleet>,
    identity: String,
) -> Result<Controller, Error> {
    fn ours<K: Kind>(cluster: &Cluster) -> trimtab::Result<Informer<K>> {
        cluster.select::<K>().labels(MEMBER).informer()
    }
    fn member_of<T>(object: &Cached<T>) -> Option<Key> {
        object.label(MEMBER).map(|name| Key::cluster_scoped(&name))
    }

    let (cluster_roles, cluster_bindings) =
        (ours::<ClusterRole>(cluster)?, ours::<ClusterRoleBinding>(cluster)?);
    let (roles, bindings, copies) =
        (ours::<Role>(cluster)?, ours::<RoleBinding>(cluster)?, ours::<Secret>(cluster)?);
    let (namespaces, tokens) = (cluster.informer::<Namespace>()?, tokens(cluster)?);
    let accounts = cluster.select::<ServiceAccount>().namespace(LEASE_NAMESPACE).labels(MEMBER).informer()?;
    let originals = cluster.select::<Secret>().namespace(GARDEN).labels(ROLE).informer()?;
    let members = Members {
        fleet: fleet.clone(),
        deliveries: Deliveries {
            fleet: fleet.clone(),
            hub_identity: identity,
            originals: originals.clone(),
            // A Secret's type cannot change.
            children: Children::new(&copies).replacing_when_immutable(),
        },
        cluster_roles: cluster_roles.clone(),
        cluster_bindings: Children::new(&cluster_bindings),
        roles: Children::new(&roles),
        bindings: Children::new(&bindings),
        namespaces: namespaces.clone(),
        own_namespaces: Children::new(&namespaces),
        tokens: tokens.clone(),
        accounts: accounts.clone(),
    };
    Ok(Controller::new("fleet-members", members)
        .reconciles(fleet.seeds.changes().filter(|event| generation_changed(event) || labels_changed(event)))
        .watches(fleet.installations.changes().filter(generation_changed), seed_of)
        .reads(&fleet.revisions.secrets)
        .watches(&originals, all_of(&fleet.seeds))
        .watches(&namespaces, |it| it.key().name().strip_prefix("seed-").map(Key::cluster_scoped))
        .watches(&cluster_roles, member_of)
        .watches(&cluster_bindings, member_of)
        .watches(&roles, member_of)
        .watches(&bindings, member_of)
        .watches(&copies, member_of)
        .watches(&tokens, member_of)
        .watches(&accounts, member_of))
}

struct Members {
    fleet: Arc<Fleet>,
    /// Each owns the rest of its member's roles and bindings, which exist before the Seed does.
    cluster_roles: Informer<ClusterRole>,
    cluster_bindings: Children<ClusterRoleBinding>,
    roles: Children<Role>,
    bindings: Children<RoleBinding>,
    deliveries: Deliveries,
    namespaces: Informer<Namespace>,
    own_namespaces: Children<Namespace>,
    tokens: Informer<Secret>,
    accounts: Informer<ServiceAccount>,
}

pub(super) fn metadata(seed: &str, name: &str, namespace: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        namespace: namespace.map(Into::into),
        labels: Some([(MEMBER.into(), seed.into())].into()),
        ..ObjectMeta::default()
    }
}

impl Reconciler for Members {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let name = key.name();
        if !names::is_seed_name(name) {
            return Ok(Action::Done);
        }
        let seed = self.fleet.seeds.get(&key).await?;
        let installations =
            if seed.is_some() { self.fleet.installations_of(&key).await? } else { Vec::new() };
        let invitations = self.invitations(name, seed.as_ref(), context).await?;
        // A failure with the namespace must not block granting or revoking permissions.
        let namespace = self.ensure_namespace(name, seed.as_ref(), context).await;
        let has_namespace = matches!(namespace, Ok(true));
        if seed.is_some() || invitations.next_end.is_some() {
            self.grant(name, &installations, invitations.allow_labels, has_namespace, context).await?;
        } else {
            self.revoke(name, context).await?;
        }
        if let Some(seed) = seed.as_ref().filter(|_| has_namespace) {
            self.deliveries.keep(seed, &installations, context.writer()).await?;
        }
        namespace?;
        Ok(invitations.next_end.map_or(Action::Done, Action::RequeueAfter))
    }
}

#[derive(Default)]
struct Invitations {
    next_end: Option<Duration>,
    allow_labels: bool,
}

impl Invitations {
    fn add(&mut self, invitation: &impl ResourceExt, left: Duration, is_unexpired: bool) {
        self.next_end = Some(self.next_end.map_or(left, |it| it.min(left)));
        self.allow_labels |= is_unexpired && !invitation.labels().contains_key(names::NO_LABELS);
    }
}

impl Members {
    /// Deletes the invitations that have expired or whose Seed has gone, and returns the rest.
    async fn invitations(
        &self,
        name: &str,
        seed: Option<&Seed>,
        context: &Context,
    ) -> Result<Invitations, Failure> {
        let mut remaining = Invitations::default();
        for token in self.tokens.list().await?.iter().filter(|it| it.label(MEMBER).as_deref() == Some(name)) {
            let token = token.decode()?;
            let end = token.data.as_ref().and_then(|data| str::from_utf8(&data.get("expiration")?.0).ok());
            match permissions::time_left(end, Timestamp::now()) {
                Some(left) if bind_to_seed(&token, seed, context).await? => remaining.add(&token, left, true),
                Some(_) => {}
                None => context.write::<Secret>().delete(&token).await?,
            }
        }
        if let Some(account) = self.accounts.get(&Key::new(LEASE_NAMESPACE, name)).await? {
            // Once there is a Seed, the account is its member's identity and lasts as long as the Seed does.
            let end = account.annotations().get(names::EXPIRES);
            let left = permissions::time_left(end.map(String::as_str), Timestamp::now());
            if left.is_none() && seed.is_none() {
                context.write::<ServiceAccount>().delete(&account).await?;
            } else if bind_to_seed(&account, seed, context).await? {
                let is_unexpired = left.is_some_and(|it| it != Duration::MAX);
                remaining.add(&account, left.unwrap_or(Duration::MAX), is_unexpired);
            }
        }
        Ok(remaining)
    }

    /// Keeps the Seed's namespace, and returns whether it is there to be used.
    async fn ensure_namespace(
        &self,
        name: &str,
        seed: Option<&Seed>,
        context: &Context,
    ) -> Result<bool, Failure> {
        let key = Key::cluster_scoped(&names::seed_namespace(name));
        if let Some(found) = self.namespaces.get(&key).await? {
            let mut owners = found.owner_references().iter();
            let owner = owners.find(|it| {
                it.controller == Some(true) && it.api_version == Seed::api_version(&()) && it.name == name
            });
            match (owner, seed) {
                _ if is_deleting(&found) => return Ok(false),
                (None, None) => return Ok(false),
                (None, Some(seed)) => {
                    let problem = format!(
                        "the namespace {key} exists and does not belong to this Seed; delete it, or choose another name"
                    );
                    context.recorder().warning(seed, "NamespaceTaken", &problem);
                    return Err(Failure::terminal(problem));
                }
                (Some(owner), _) if seed.and_then(Seed::uid).as_ref() != Some(&owner.uid) => {
                    context.write::<Namespace>().delete(&found).await?;
                    return Ok(false);
                }
                (Some(_), Some(seed)) if is_deleting(seed) => return Ok(true),
                (Some(_), _) => {}
            }
        }
        let Some(seed) = seed.filter(|seed| !is_deleting(*seed)) else { return Ok(false) };
        let mut namespace = Namespace { metadata: metadata(name, key.name(), None), ..Namespace::default() };
        namespace.labels_mut().insert(ROLE.into(), "seed".into());
        namespace.annotations_mut().insert(names::HUB_IDENTITY.into(), self.deliveries.hub_identity.clone());
        self.own_namespaces.apply(context.writer(), seed, [namespace]).await?;
        Ok(true)
    }

    async fn grant(
        &self,
        seed: &str,
        installations: &[ControllerInstallation],
        may_label: bool,
        has_namespace: bool,
        context: &Context,
    ) -> trimtab::Result<()> {
        let (writer, name) = (context.writer(), names::user(seed));
        let rules = Some(permissions::cluster_rules(seed, installations, may_label));
        let owner = match self.cluster_roles.get(&Key::cluster_scoped(&name)).await? {
            Some(role) if role.rules == rules => role,
            _ => {
                let metadata = metadata(seed, &name, None);
                writer.apply(&ClusterRole { metadata, rules, aggregation_rule: None }).await?
            }
        };
        let role = Role {
            metadata: metadata(seed, &name, Some(LEASE_NAMESPACE)),
            rules: Some(permissions::lease_rules(seed)),
        };
        self.roles.apply(writer, &owner, [role]).await?;
        let subjects = || Some(permissions::subjects(seed));
        let within = |namespace: &str, role_ref| RoleBinding {
            metadata: metadata(seed, &name, Some(namespace)),
            role_ref,
            subjects: subjects(),
        };
        let mut bindings = vec![within(LEASE_NAMESPACE, role_ref("Role", &name))];
        bindings.extend(
            has_namespace
                .then(|| within(&names::seed_namespace(seed), role_ref("ClusterRole", SECRET_READER))),
        );
        self.bindings.apply(writer, &owner, bindings).await?;
        // Last, so that an agent that can make its Seed can also renew its Lease.
        let (metadata, role_ref) = (metadata(seed, &name, None), role_ref("ClusterRole", &name));
        self.cluster_bindings
            .apply(writer, &owner, [ClusterRoleBinding { metadata, role_ref, subjects: subjects() }])
            .await
    }

    /// The garbage collector would do the same, but not at once.
    async fn revoke(&self, seed: &str, context: &Context) -> trimtab::Result<()> {
        let Some(owner) = self.cluster_roles.get(&Key::cluster_scoped(&names::user(seed))).await? else {
            return Ok(());
        };
        self.cluster_bindings.apply(context.writer(), &owner, []).await?;
        self.bindings.apply(context.writer(), &owner, []).await?;
        self.roles.apply(context.writer(), &owner, []).await?;
        tracing::info!(seed, "the member's permissions are revoked");
        context.write::<ClusterRole>().delete(&owner).await
    }
}

/// Binds an invitation to its first Seed, so that a removed member cannot rejoin. Returns false once it is deleted.
async fn bind_to_seed<K: Kind>(
    invitation: &K,
    seed: Option<&Seed>,
    context: &Context,
) -> trimtab::Result<bool> {
    match (invitation.annotations().get(MEMBER_UID), seed.and_then(Seed::uid)) {
        (None, Some(uid)) => {
            let mark = |it: &mut K| drop(it.annotations_mut().insert(MEMBER_UID.into(), uid));
            context.write::<K>().update(invitation, mark).await?;
        }
        (Some(tied), uid) if uid.as_ref() != Some(tied) => {
            context.write::<K>().delete(invitation).await?;
            return Ok(false);
        }
        _ => {}
    }
    Ok(true)
}
