//! Makes a subnamespace while its anchor is being admitted, so that the next object of a manifest can go in it.
//!
//! The anchor is not stored yet, and a later step of admission could still refuse it. So this is done only if no
//! such step exists, or the sender could have created the namespace anyway.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use serde::de::IgnoredAny;

use super::refusal::Refusal;
use super::{Judge, Request};
use crate::api::AnchorState;
use crate::api::names::{GROUP, VALIDATING_WEBHOOKS};
use crate::model::coverage::{Configuration, create_rule, overlap};
use crate::model::facts::{Anchor, Quota};
use crate::model::objects::GroupResource;
use crate::model::{Model, Wanted};
use crate::plan::anchor::{is_ready, name_state, new_namespace};

const ANCHOR_COUNT: &str = "count/subnamespaceanchors.hnc.x-k8s.io";
/// How long the reply waits for the copies and quotas. The API server allows 30 s.
const FILLING: Duration = Duration::from_secs(10);

impl Judge {
    pub(super) async fn create_subnamespace(
        &self,
        anchor: &Anchor,
        request: &Request,
    ) -> Result<(), Refusal> {
        let (parent, child) = (&anchor.metadata.namespace, &anchor.metadata.name);
        if !self.world.catch_up_with(parent).await? || !self.is_safe_ahead_of(parent, request).await? {
            return Ok(());
        }
        self.reservations.catch_up().await?;
        let plan = |Model { forest, .. }: &Model| {
            let ancestry = forest.ancestry(parent);
            let is_new = name_state(forest, parent, child) == AnchorState::Missing
                && forest.anchor(parent, child).is_none();
            let is_counted = Wanted::limits(&ancestry).any(|it| it.spec.hard.contains_key(ANCHOR_COUNT));
            (is_new && !is_counted && !ancestry.is_empty() && !forest.deleting_crd)
                .then(|| new_namespace(forest, anchor).manifest(child))
        };
        if let Some(namespace) = self.world.read(plan) {
            let writer = self.world.cluster.writer_without_lease();
            writer.of::<Namespace>().view::<IgnoredAny>().create(&namespace).await?;
            self.world.wait(FILLING, |model| is_ready(model, child)).await;
        }
        Ok(())
    }

    async fn is_safe_ahead_of(&self, parent: &str, request: &Request) -> trimtab::Result<bool> {
        let cluster = &self.world.cluster;
        for quota in cluster.select::<ResourceQuota>().namespace(parent).view::<Quota>().list().await? {
            if quota.decode()?.spec.hard.contains_key(ANCHOR_COUNT) {
                return Ok(false);
            }
        }
        let anchors = create_rule(&GroupResource::new(GROUP, "subnamespaceanchors"));
        let mut is_judged_by_others = false;
        for stored in
            cluster.select::<ValidatingWebhookConfiguration>().view::<Configuration>().list().await?
        {
            let Configuration { metadata, webhooks } = stored.decode()?;
            let mut rules = webhooks.iter().flat_map(|webhook| &webhook.rules);
            is_judged_by_others |=
                *metadata.name != *VALIDATING_WEBHOOKS && rules.any(|rule| overlap(rule, &anchors));
        }
        let right = trimtab::rbac::permission("create", "", "namespaces");
        Ok(!is_judged_by_others || cluster.allows(&request.user_info, &right).await?)
    }
}
