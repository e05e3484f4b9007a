//! The two webhooks that judge counted objects, and what a move or a limit owes them before it is stored.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use kube::api::{DynamicObject, Patch};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use trimtab::rbac::permission;
use trimtab::webhook::{Admission, Rules};
use trimtab::{Failure, Key, Manager};

use super::refusal::Refusal;
use super::{Judge, Request, Verdict, managed};
use crate::api::names::{annotation, label, webhook};
use crate::model::coverage::{create_rule, update_rule};
use crate::model::facts::Move;
use crate::model::objects::GroupResource;
use crate::model::usage::{self, FROM_TEMPLATE, GENERATED, Usage};
use crate::model::{Model, Name};
use crate::quota::decide::{Decision, Increase};
use crate::quota::label::value_for;
use crate::quota::ledger::Write;
use crate::quota::round::Job;
use crate::world::probe;

/// How long a request that does not fit waits for the watch to show a deletion that came just before it.
const SECOND_LOOK: Duration = Duration::from_millis(150);
/// How long it waits for a ResourceQuota's count to agree with ours.
const DISPUTE: Duration = Duration::from_secs(2);
/// How long it waits to be decided at all. The API server allows 10 s.
const PATIENCE: Duration = Duration::from_secs(7);
/// For the other API servers to notice a namespace's label, once the one that we ask has.
const LABEL_LAG: Duration = Duration::from_millis(250);
/// The most amounts that one object may count in. Each takes room in the ledger.
const MAX_AMOUNTS: usize = 128;

/// Most updates cannot raise usage, and must go on while no replica answers: finalizers, labels, a claim's binding.
fn may_rise() -> String {
    let is_marked = |object| {
        let all = format!("{object}.metadata.?annotations");
        format!("{all}[?'{GENERATED}'].orValue('') == 'true' && !{all}[?'{FROM_TEMPLATE}'].hasValue()")
    };
    let (is_marked, was_marked) = (is_marked("object"), is_marked("oldObject"));
    format!(
        "request.?subResource.orValue('') == 'resize' || (\
        request.resource.resource == 'pods' ? \
            has(object.spec.activeDeadlineSeconds) != has(oldObject.spec.activeDeadlineSeconds) : \
        request.resource.resource == 'services' ? \
            object.spec.type in ['NodePort', 'LoadBalancer'] && object.spec != oldObject.spec : \
        request.resource.resource == 'resourceclaims' ? \
            {is_marked} && !({was_marked} && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences) : \
        object.spec.?resources != oldObject.spec.?resources || \
            object.spec.?storageClassName != oldObject.spec.?storageClassName || \
            object.spec.?volumeAttributesClassName != oldObject.spec.?volumeAttributesClassName)"
    )
}

/// Our own copies count like anybody's objects, so nobody is exempt.
pub(super) fn add(manager: &Manager, judge: &Arc<Judge>, admission: Admission) -> Admission {
    let settings = &judge.world.settings;
    let mut selector = managed(settings, None);
    selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement {
        key: label::QUOTA_ENFORCED.into(),
        operator: "Exists".into(),
        values: None,
    });
    // A replica of release 0.1.0 removes any webhook that it does not know, if its path ends with its name.
    let [creates, updates] = ["quota", "quotaupdates"].map(|name| {
        let hook = judge.webhook(name, Judge::counted_object).path_segment(name).with_side_effects();
        if settings.fail_open { hook.fail_open() } else { hook }.namespace_selector(selector.clone())
    });
    manager.spawn("tenancy-quota-rules", judge.clone().follow_limits([creates.rules(), updates.rules()]));
    // A condition costs the API server a conversion of the object, which creates are spared.
    let admission = admission.webhook(creates).webhook(updates.condition("usage-may-rise", &may_rise()));
    let admission = admission.webhook(probe::webhook(selector));
    webhook::SUPERSEDED.into_iter().fold(admission, Admission::keep_registered)
}

fn write_of(request: &Request) -> Write {
    let metadata = request.object.as_ref().map(|it| &it.metadata);
    let base = request.old_object.as_ref().and_then(|it| it.metadata.resource_version.as_deref());
    Write {
        resource: GroupResource::new(&request.resource.group, &request.resource.resource),
        namespace: request.namespace.as_deref().unwrap_or_default().into(),
        // A generated name is only in the object.
        name: metadata.and_then(|it| it.name.as_deref()).unwrap_or(&request.name).into(),
        uid: metadata.and_then(|it| it.uid.as_deref()).unwrap_or_default().into(),
        base: base.and_then(|it| it.parse().ok()),
    }
}

/// `None` if no quota could count the object as more than before.
fn increase_of(request: Request) -> Result<Option<Increase>, String> {
    let whole = |DynamicObject { mut metadata, mut data, .. }| {
        metadata.managed_fields = None;
        if let Value::Object(fields) = &mut data {
            fields.insert("metadata".into(), json!(metadata));
        }
        data
    };
    let write = write_of(&request);
    let usage = |object: &Value| {
        let (usage, ends) = Usage::of(&write.resource, object)?;
        Ok::<_, String>(if ends.is_some_and(|at| at <= Timestamp::now()) { usage.ended() } else { usage })
    };
    let object = request.object.map(whole).ok_or("the request holds no object")?;
    let (old, new) =
        (request.old_object.map(whole).as_ref().map(usage).transpose()?.unwrap_or_default(), usage(&object)?);
    if !new.may_exceed(&old) {
        return Ok(None);
    }
    if new.amounts.len() > MAX_AMOUNTS {
        return Err(format!("under a hierarchical quota, an object may use at most {MAX_AMOUNTS} resources"));
    }
    let is_pod = write.resource == GroupResource::pods();
    let unstated = is_pod.then(|| usage::unstated(&object)).transpose()?.unwrap_or_default();
    Ok(Some(Increase { write, old, new, unstated, dry_run: request.dry_run }))
}

impl Judge {
    async fn counted_object(self: Arc<Self>, request: Request) -> Verdict {
        let user = request.user_info.username.clone().unwrap_or_default();
        self.refuse_forged_claim(&request).await?;
        let increase = increase_of(request).map_err(Refusal::bad_request)?;
        let Some(increase) = increase.filter(|it| self.world.settings.manages(&it.write.namespace)) else {
            return Ok(());
        };
        self.refuse_duplicate(&increase.write).await?;
        let increase = Arc::new(increase);
        self.until_decided(&user, |patient| Job::Decide { increase: increase.clone(), patient }).await
    }

    /// A generated claim shares its pod's room. Only the scheduler knows that the pod gets no other devices for it.
    async fn refuse_forged_claim(&self, request: &Request) -> Verdict {
        let namespace = request.namespace.as_deref().unwrap_or_default();
        if GroupResource::new(&request.resource.group, &request.resource.resource)
            != GroupResource::device_claims()
            || !self.world.settings.manages(namespace)
            || !self.world.read(|model| model.forest.may_count_claims_with_pods())
        {
            return Ok(());
        }
        let pod_of = |claim: Option<&DynamicObject>| {
            let pod = claim.map(|it| usage::generated_for(&json!({"metadata": it.metadata})));
            pod.transpose().map(Option::flatten).map_err(Refusal::bad_request)
        };
        let (old, new) = (pod_of(request.old_object.as_ref())?, pod_of(request.object.as_ref())?);
        let mut right = permission("create", "", "pods");
        (right.namespace, right.subresource) = (Some(namespace.into()), Some("binding".into()));
        if new.is_none() || new == old || self.world.cluster.allows(&request.user_info, &right).await? {
            return Ok(());
        }
        Err(Refusal::denied(format_args!(
            "under a hierarchical quota, only a scheduler may give a pod a claim with the annotation {GENERATED}: \
             you cannot create pods/binding in namespace {namespace:?}"
        )))
    }

    /// The API server would refuse it too, but only after we had reserved room for it.
    async fn refuse_duplicate(&self, write: &Write) -> Verdict {
        let Write { resource, namespace, name, base, .. } = write;
        let is_known =
            |model: &Model| model.counts.get(resource).is_some_and(|it| it.get(namespace, name).is_some());
        if base.is_none() && self.world.read(is_known) && self.reservations.live(write).await?.is_some() {
            return Err(Refusal::already_exists(resource, name));
        }
        Ok(())
    }

    async fn until_decided(&self, user: &str, job: impl Fn(bool) -> Job) -> Verdict {
        let (began, mut pause, mut seat) = (Instant::now(), Duration::from_millis(10), None);
        let mut is_patient = true;
        loop {
            let age = began.elapsed();
            is_patient &= age < DISPUTE;
            let decision = self.reservations.submit(job(is_patient)).await;
            seat = seat.or_else(|| (age >= SECOND_LOOK).then(|| self.waiting.try_acquire().ok()).flatten());
            let may_wait = age < SECOND_LOOK || (seat.is_some() && began.elapsed() < PATIENCE);
            match decision {
                Decision::Admit => return Ok(()),
                Decision::Exceeded(_) if age < SECOND_LOOK => pause = pause.max(SECOND_LOOK / 3),
                Decision::Exceeded(exceeded) => return Err(Refusal::denied(exceeded.message_for(user))),
                Decision::Refuse(message) => return Err(Refusal::denied(message)),
                Decision::Wait(cause) if !may_wait => return Err(Refusal::unavailable(cause)),
                Decision::Wait(_) | Decision::Disputed => is_patient &= may_wait,
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    /// Tells every replica of a write that changes which limits apply in the trees of `namespaces`.
    pub(super) async fn announce(&self, request: &Request, namespaces: Vec<Name>) -> Verdict {
        let write = write_of(request);
        self.until_decided("", |_| Job::Announce { write: write.clone(), namespaces: namespaces.clone() })
            .await?;
        self.reservations.outlast_allowances().await;
        Ok(())
    }

    /// Puts namespaces under the quota webhooks, so that their first request after the move is judged.
    pub(super) async fn label_ahead_of(&self, change: &Move, namespaces: &[Name]) -> Verdict {
        let writes = self.world.cluster.writer_without_lease().of::<Namespace>().view::<IgnoredAny>();
        let patches: Vec<_> = self.world.read(|model| {
            let patch = |namespace: &crate::model::facts::Namespace| {
                let metadata = json!({
                    "labels": {label::QUOTA_ENFORCED: value_for(namespace)},
                    "annotations": {annotation::PENDING_MOVE: json!(change).to_string()},
                });
                (Key::cluster_scoped(&namespace.metadata.name), Patch::Merge(json!({"metadata": metadata})))
            };
            namespaces.iter().filter_map(|name| model.forest.namespace(name)).map(|it| patch(it)).collect()
        });
        if !patches.is_empty() {
            let writes = &writes;
            let write =
                |(key, patch): (Key, Patch<Value>)| async move { writes.patch(&key, &patch).await.map(drop) };
            stream::iter(patches).map(Ok).try_for_each_concurrent(16, write).await?;
            self.world.until_noticed(namespaces, PATIENCE).await.map_err(|late| {
                Refusal::unavailable(format_args!(
                    "the API server has not noticed yet that namespace {late:?} comes under a hierarchical quota"
                ))
            })?;
            sleep(LABEL_LAG).await;
        }
        Ok(())
    }

    /// Keeps the rules of the two webhooks. Until it has loaded, the stored ones stay.
    async fn follow_limits(self: Arc<Self>, [creates, updates]: [Rules; 2]) -> Result<(), Failure> {
        let world = &self.world;
        let basis = |model: &Model| (model.forest.limited_changes, model.coverage.registered.clone());
        let set = |resources: &BTreeSet<GroupResource>| {
            updates.set(resources.iter().filter_map(update_rule).collect());
            creates.set(resources.iter().map(create_rule).collect());
        };
        world.loaded.wait().await;
        loop {
            let (known, mut needed, awaits_classes) = world.read(|model| {
                (basis(model), model.forest.counted_resources(), model.forest.awaits_classes())
            });
            needed.extend(known.1.get(&GroupResource::device_claims()).filter(|_| awaits_classes).cloned());
            // Another replica may have registered a rule for a limit that this one has yet to see.
            set(&(&needed | &known.1));
            let mut longest = Duration::from_hours(24);
            if !known.1.is_subset(&needed) {
                if self.reservations.catch_up().await.is_err() {
                    longest = Duration::from_secs(5);
                } else if world.read(basis) == known {
                    set(&needed);
                }
            }
            world.wait(longest, |model| basis(model) != known).await;
        }
    }
}
