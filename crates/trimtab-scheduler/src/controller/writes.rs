//! Each of the core's actions as requests to the API server, and their answers as an outcome.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{api::Patch, core::ObjectMeta};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use trimtab::{Context, Error, Informer, Key, Result, Subject, Writes, util::cut};
use trimtab_api::outlook::Outlook;

use super::faults::Faults;
use crate::{
    action::{Action, GangWrite, Outcome, Placeholder, PodRef, PreBindStep, Write},
    config::Config,
    dialects::yunikorn::placeholders,
    facts::{BindMarks, Loan, Lowered, PodFacts, PodView, Text},
    names::{self, SchedulerNames},
    wait_reason::{self, PlaceInLine, WaitReason},
};

/// The most of a reason that goes into a condition, in bytes.
const MAX_MESSAGE: usize = 2048;

#[derive(Clone)]
pub struct Executor {
    pub context: Context,
    pub pods: Informer<PodView>,
    pub schedulers: SchedulerNames,
    pub faults: Option<Faults>,
}

impl Subject for PodRef {
    fn reference(&self) -> ObjectReference {
        target(self).reference()
    }
}

fn target(PodRef { key, uid }: &PodRef) -> Pod {
    Pod { metadata: ObjectMeta { uid: Some(uid.to_string()), ..key.to_metadata() }, ..Pod::default() }
}

fn is_refusal(error: &Error) -> bool {
    error.code().is_some_and(|code| code < 500)
}

fn failure(error: &Error) -> Outcome {
    if is_refusal(error) { Outcome::Refused(error.to_string()) } else { Outcome::Unclear(error.to_string()) }
}

pub(super) fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now })
}

/// The condition that holds a wait reason as data.
fn wait_condition(reason: &WaitReason, place: Option<PlaceInLine>, outlook: Option<&Outlook>) -> Value {
    let mut data = json!(reason);
    place.inspect(|place| data["line"] = json!(place));
    outlook.inspect(|outlook| data["outlook"] = json!(outlook));
    condition(wait_reason::CONDITION, "True", reason.condition_reason(), &data.to_string())
}

fn requests(loan: &Loan, amount: fn(&Lowered) -> i64) -> Value {
    let each = loan.containers.iter().map(|(name, it)| json!({ "name": name, "resources": { "requests": { "cpu": format!("{}m", amount(it)) } } }));
    json!({ "containers": each.collect::<Value>() })
}

impl Executor {
    fn write(&self) -> Writes<IgnoredAny> {
        self.context.write::<Pod>().view()
    }

    pub async fn perform(&self, Action { pod, write, attempts }: &Action, config: &Config) -> Outcome {
        // The rarer ones are boxed, so that a binding's future stays small.
        let result = match write {
            Write::Bind { node, loan, marks, .. } => {
                return self.bind(pod, node, loan.as_ref(), *marks, *attempts).await;
            }
            Write::PreBind { steps, .. } => return Box::pin(self.pre_bind(pod, steps, *attempts > 0)).await,
            Write::Gang(GangWrite::CreatePlaceholder(_))
                if self.faults.as_ref().is_some_and(Faults::fails_creation) =>
            {
                return Outcome::Refused("the fault POD_CREATE_ERROR is injected".into());
            }
            Write::Gang(GangWrite::CreatePlaceholder(placeholder)) => {
                Box::pin(self.create_placeholder(pod, placeholder, config)).await
            }
            other => match Box::pin(self.change(pod, other)).await {
                Err(error) if error.is_not_found() => Ok(()),
                result => result,
            },
        };
        result.map_or_else(|error| failure(&error), |()| Outcome::Done)
    }

    async fn change(&self, pod: &PodRef, write: &Write) -> Result<()> {
        match write {
            Write::Restore => match self.unbound(pod).await? {
                Some(live) => self.restore_requests(pod, &live).await,
                None => Ok(()),
            },
            Write::Fail { reason, message, cause } => {
                let mut status = json!({ "phase": "Failed", "reason": reason, "message": message });
                if let Some(cause) = cause {
                    status["conditions"] = json!([wait_condition(cause, None, None)]);
                }
                self.set_status(pod, status).await
            }
            Write::Gang(GangWrite::Record(stage)) => {
                self.set_condition(pod, condition(names::GANG_CONDITION, "True", stage.reason(), "")).await
            }
            Write::Nominate { node, .. } => self.set_status(pod, json!({ "nominatedNodeName": node })).await,
            Write::Preempt { message } => {
                let disrupted = condition("DisruptionTarget", "True", "PreemptionByScheduler", message);
                self.set_condition(pod, disrupted).await?;
                self.write().delete(&target(pod)).await
            }
            Write::ReleaseClaim { claim, version, how } => {
                match self.release_claim(pod, claim, version, *how).await {
                    // The claim has changed, and the watch will show how.
                    Err(error) if error.code() == Some(409) => Ok(()),
                    result => result,
                }
            }
            Write::Delete => self.write().delete(&target(pod)).await,
            Write::Bind { .. } | Write::PreBind { .. } | Write::Gang(GangWrite::CreatePlaceholder(_)) => {
                Ok(())
            }
        }
    }

    pub(super) async fn set_status(&self, pod: &PodRef, status: Value) -> Result<()> {
        let patch = Patch::Strategic(json!({ "metadata": { "uid": pod.uid }, "status": status }));
        self.write().status().patch(&pod.key, &patch).await.map(drop)
    }

    async fn set_condition(&self, pod: &PodRef, condition: Value) -> Result<()> {
        self.set_status(pod, json!({ "conditions": [condition] })).await
    }

    /// The pod as the server has it now, if it is there and has no node.
    async fn unbound(&self, pod: &PodRef) -> Result<Option<PodView>> {
        let live = self.context.cluster().select::<Pod>().view::<PodView>().get(&pod.key).await?;
        Ok(live.filter(|it| it.metadata.uid == pod.uid && it.spec.node_name.is_empty()))
    }

    async fn bind(
        &self,
        pod: &PodRef,
        node: &Text,
        loan: Option<&Loan>,
        marks: BindMarks,
        attempts: u8,
    ) -> Outcome {
        let mut binding = json!({
            "kind": "Binding",
            "metadata": { "namespace": pod.key.namespace(), "name": pod.key.name(), "uid": pod.uid },
            "target": { "kind": "Node", "name": node },
        });
        let borrowed = loan.map(|it| {
            [(names::BORROWED_CPUS, it.cpus.to_string()), (names::BORROWED_FROM, it.window.to_string())]
        });
        for (key, value) in marks.annotations().chain(borrowed.into_iter().flatten()) {
            binding["metadata"]["annotations"][key] = value.into();
        }
        if let Some(loan) = loan
            && let Err(error) = Box::pin(self.lower(pod, loan)).await
        {
            return Box::pin(self.bind_outcome(pod, &error, attempts, Outcome::NoLoan)).await;
        }
        match self.write().subresource("binding").create(&binding).await {
            Ok(_) => Outcome::Done,
            Err(error) => Box::pin(self.bind_outcome(pod, &error, attempts, Outcome::Refused)).await,
        }
    }

    /// Finds out what a failure on the way to a binding means. The room is given up only if the pod is certain to
    /// be unbound: an earlier attempt may have landed after all.
    async fn bind_outcome(
        &self,
        pod: &PodRef,
        error: &Error,
        attempts: u8,
        refused: fn(String) -> Outcome,
    ) -> Outcome {
        // An admission webhook that is down answers 500 for as long as it is, and the pod should say so.
        if !is_refusal(error) && (error.code() != Some(500) || attempts == 0) {
            return Outcome::Unclear(error.to_string());
        }
        match self.unbound(pod).await {
            Ok(None) => Outcome::Done,
            Ok(Some(live)) => {
                // If this fails, the watch shows a lowered pod, and the core asks again.
                let _ = self.restore_requests(pod, &live).await;
                refused(error.to_string())
            }
            Err(unknown) => Outcome::Unclear(unknown.to_string()),
        }
    }

    /// The record comes before the lowering, so that whoever finds lowered requests also finds what they were.
    async fn lower(&self, pod: &PodRef, loan: &Loan) -> Result<()> {
        let patch =
            Patch::Strategic(json!({ "metadata": { "uid": pod.uid }, "spec": requests(loan, |it| it.to) }));
        let resize = self.write().subresource("resize");
        resize.clone().dry_run().patch(&pod.key, &patch).await?;
        let borrowed = condition(names::LOAN_CONDITION, "True", "Borrowed", &json!(loan).to_string());
        self.set_condition(pod, borrowed).await?;
        resize.patch(&pod.key, &patch).await.map(drop)
    }

    async fn restore_requests(&self, pod: &PodRef, live: &PodView) -> Result<()> {
        let Some(loan) = Loan::recorded(&live.status) else { return Ok(()) };
        // The version keeps this from a pod that a late binding has reached meanwhile.
        let patch = json!({ "metadata": { "resourceVersion": live.metadata.resource_version }, "spec": requests(&loan, |it| it.from) });
        self.write().subresource("resize").patch(&pod.key, &Patch::Strategic(patch)).await?;
        self.set_condition(pod, json!({ "type": names::LOAN_CONDITION, "$patch": "delete" })).await
    }

    async fn pre_bind(&self, pod: &PodRef, steps: &[PreBindStep], is_repeated: bool) -> Outcome {
        for (at, step) in steps.iter().enumerate() {
            match self.take_step(pod, step, is_repeated).await {
                Ok(()) => {}
                Err(error) if is_refusal(&error) => return Outcome::StepRefused(at, error.to_string()),
                Err(error) => return Outcome::Unclear(error.to_string()),
            }
        }
        Outcome::Done
    }

    async fn take_step(&self, pod: &PodRef, step: &PreBindStep, is_repeated: bool) -> Result<()> {
        let writer = self.context.writer();
        match step {
            PreBindStep::ReserveVolume { volume, version, claim, claim_uid } => {
                let patch = Patch::Merge(json!({
                    "metadata": { "resourceVersion": version, "annotations": { "pv.kubernetes.io/bound-by-controller": "yes" } },
                    "spec": { "claimRef": {
                        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                        "namespace": claim.namespace(), "name": claim.name(), "uid": claim_uid,
                    } },
                }));
                let key = Key::cluster_scoped(volume);
                writer.of::<PersistentVolume>().view::<IgnoredAny>().patch(&key, &patch).await.map(drop)
            }
            PreBindStep::Provision { claim, version, node } => {
                let metadata =
                    json!({ "resourceVersion": version, "annotations": { names::SELECTED_NODE: node } });
                let patch = Patch::Merge(json!({ "metadata": metadata }));
                writer.of::<PersistentVolumeClaim>().view::<IgnoredAny>().patch(claim, &patch).await.map(drop)
            }
            PreBindStep::UseClaim(step) => self.use_claim(pod, step, is_repeated).await,
            PreBindStep::RecordClaim { claim, mappings } => self.record_claim(pod, claim, mappings).await,
        }
    }

    async fn create_placeholder(
        &self,
        owner: &PodRef,
        placeholder: &Placeholder,
        config: &Config,
    ) -> Result<()> {
        if let Some(there) = self.pods.peek(&placeholder.key)? {
            // One that the kubelet has ended keeps the name, and holds no room.
            let view = there.decode()?;
            let is_placeholder = view.metadata.annotations.get(names::PLACEHOLDER).is_some();
            match PodFacts::read(view, &self.schedulers) {
                Some(_) if is_placeholder => return Ok(()),
                None if is_placeholder => self.write().delete(&there).await?,
                _ => {}
            }
        }
        let Some(owner) = self.pods.peek(&owner.key)?.filter(|it| *it.uid() == *owner.uid) else {
            return Ok(());
        };
        // The owner may be large, and each of its placeholders is made on the scheduling loop's thread.
        let manifest =
            placeholders::pod::manifest(placeholder, &*owner.view().shared()?, &config.settings.placeholder);
        self.write().create(&manifest).await.map(drop)
    }

    /// The write that stores why a pod waits, unless its status says so already. Its result is whether to look at the pod
    /// again: a reason that went back to the cached one while the write was under way has been taken as stored.
    pub fn explain(
        &self,
        key: &Key,
        reason: &WaitReason,
        place: Option<PlaceInLine>,
        outlook: Option<&Outlook>,
    ) -> Option<impl Future<Output = Result<bool>> + use<>> {
        let cached = self.pods.peek(key).ok()??;
        let pod = cached.decode().ok().filter(|it| it.spec.node_name.is_empty())?;
        // No autoscaler removes a node for which a pod is nominated.
        let node = reason.node().cloned();
        let (short_reason, message) =
            (reason.condition_reason(), cut(&reason.sentence(place), MAX_MESSAGE).to_owned());
        let (before, data) = (pod.status.condition("PodScheduled"), wait_condition(reason, place, outlook));
        if before.is_some_and(|it| it.reason == short_reason && it.message == message)
            && pod.status.condition(wait_reason::CONDITION).is_some_and(|it| data["message"] == *it.message)
            && pod.status.nominated_node_name == node.clone().unwrap_or_default()
        {
            return None;
        }
        let mut condition = condition("PodScheduled", "False", short_reason, &message);
        let is_new_reason = before.is_none_or(|it| it.reason != short_reason);
        if let (Some(_), Some(fields)) = (before, condition.as_object_mut()) {
            fields.remove("lastTransitionTime");
        }
        let patch = Patch::Strategic(json!({
            // Without the version, this could be stored after the binding and say that a running pod waits.
            "metadata": { "resourceVersion": cached.resource_version() },
            "status": { "conditions": [condition, data], "nominatedNodeName": node },
        }));
        let (executor, had_reason) = (self.clone(), before.is_some());
        Some(async move {
            executor.write().status().patch(cached.key(), &patch).await?;
            if is_new_reason && node.is_none() {
                executor.context.recorder().warning(&cached, "FailedScheduling", &message);
            }
            // This read waits until the cache has our write.
            Ok(had_reason && executor.pods.get(cached.key()).await?.is_some())
        })
    }
}
