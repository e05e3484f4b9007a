//! The writes that give a pod its resource claims, and those that undo them.

use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use trimtab::{Key, Result, Writes};

use super::{kinds, writes::Executor};
use crate::{
    action::{ClaimStep, PodRef, Release, RequestMapping},
    facts::{DeviceRequest, Text},
    names,
};

fn extended_claim(pod: &PodRef, step: &ClaimStep) -> Value {
    let request = |DeviceRequest { name, alternatives }: &DeviceRequest| {
        let exactly = alternatives
            .first()
            .map(|it| json!({ "deviceClassName": it.device_class_name, "count": it.count() }));
        json!({ "name": name, "exactly": exactly })
    };
    json!({
        "metadata": {
            "namespace": step.claim.namespace(),
            "name": step.claim.name(),
            "annotations": { names::EXTENDED_CLAIM: "true" },
            "finalizers": [names::CLAIM_FINALIZER],
            "ownerReferences": [{ "apiVersion": "v1", "kind": "Pod", "name": pod.key.name(), "uid": pod.uid, "controller": true }],
        },
        "spec": { "devices": { "requests": step.spec.requests.iter().map(request).collect::<Value>() } },
    })
}

impl Executor {
    fn claims(&self) -> Writes<IgnoredAny> {
        self.context.writer().of_dynamic(kinds::CLAIM.resource()).view()
    }

    /// The API server lets nobody edit an allocation. So this fails if another has allocated the claim, and may be repeated,
    /// also by each pod that shares the claim.
    pub(super) async fn use_claim(&self, pod: &PodRef, step: &ClaimStep, is_repeated: bool) -> Result<()> {
        let metadata = step.uid.as_ref().map_or(json!({}), |uid| json!({ "uid": uid }));
        if step.uid.is_none() {
            match self.claims().create(&extended_claim(pod, step)).await {
                Err(error) if is_repeated && error.code() == Some(409) => {}
                result => drop(result?),
            }
        } else if step.allocation.is_some() && !step.is_protected {
            let patch = json!({ "metadata": { "uid": step.uid, "finalizers": [names::CLAIM_FINALIZER] } });
            self.claims().patch(&step.claim, &Patch::Strategic(patch)).await?;
        }
        let mut status =
            json!({ "reservedFor": [{ "resource": "pods", "name": pod.key.name(), "uid": pod.uid }] });
        if let Some(allocation) = &step.allocation {
            status["allocation"] = json!(allocation);
        }
        let patch = Patch::Strategic(json!({ "metadata": metadata, "status": status }));
        self.claims().status().patch(&step.claim, &patch).await.map(drop)
    }

    pub(super) async fn record_claim(
        &self,
        pod: &PodRef,
        claim: &Key,
        mappings: &[RequestMapping],
    ) -> Result<()> {
        let record = json!({ "resourceClaimName": claim.name(), "requestMappings": mappings });
        self.set_status(pod, json!({ "extendedResourceClaimStatus": record })).await
    }

    /// The version keeps this from a claim that another pod has begun to use.
    pub(super) async fn release_claim(
        &self,
        pod: &PodRef,
        claim: &Key,
        version: &Text,
        how: Release,
    ) -> Result<()> {
        let status = match how {
            Release::Unreserve => json!({ "reservedFor": [{ "uid": pod.uid, "$patch": "delete" }] }),
            Release::Deallocate => json!({ "allocation": null, "reservedFor": null, "devices": null }),
            Release::Delete => {
                self.set_status(pod, json!({ "extendedResourceClaimStatus": null })).await?;
                let metadata = json!({ "resourceVersion": version, "$deleteFromPrimitiveList/finalizers": [names::CLAIM_FINALIZER] });
                let patch = Patch::Strategic(json!({ "metadata": metadata }));
                self.claims().patch(claim, &patch).await?;
                return self.claims().delete(claim).await;
            }
        };
        let patch = Patch::Strategic(json!({ "metadata": { "resourceVersion": version }, "status": status }));
        self.claims().status().patch(claim, &patch).await.map(drop)
    }
}
