//! Gives each installation of a registration its revision, and reports the rollout in the registration's status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Deserialize;
use trimtab::{
    Action, Cached, Context, Controller, Event, Failure, Key, Reconciler, predicate::generation_changed,
};

use super::{Fleet, registration_of};
use crate::{
    api::{
        Conditions, ControllerInstallation, ControllerRegistration, Phase, Placement, Status,
        names::AGENT_READY,
    },
    plan::{
        adoption::DEPLOYMENT_HASH,
        is_deleting,
        revision::Revision,
        rollout::{self, Member, Outcome, Report},
    },
};

/// A run reads every installation, so the reports of a large wave are taken together.
const DEBOUNCE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
const PARALLEL_WRITES: usize = 8;

pub(super) fn controller(fleet: &Arc<Fleet>) -> Controller {
    let seeds = fleet.seeds.view::<SeedFacts>().changes().filter(|event| match event {
        Event::Updated { old, new } => {
            let facts =
                |it: &Cached<SeedFacts>| it.decode().ok().map(|it| (it.is_reachable(), it.metadata.labels));
            facts(old) != facts(new)
        }
        _ => true,
    });
    let (by_seed, revisions) = (fleet.by_seed.clone(), &fleet.revisions);
    Controller::new("fleet-rollouts", Rollouts(fleet.clone()))
        .reconciles(fleet.registrations.changes().filter(generation_changed))
        .watches(&fleet.installations, registration_of)
        .watches(seeds, move |seed| {
            by_seed.peek(seed.key().name()).iter().filter_map(registration_of).collect_vec()
        })
        .watches(fleet.deployments.changes().filter(generation_changed), super::all_of(&fleet.registrations))
        .watches(&revisions.source_secrets, super::all_of(&fleet.registrations))
        .watches(&revisions.source_maps, super::all_of(&fleet.registrations))
        .watches(&revisions.secrets, super::extension_of)
        .watches(&revisions.charts, super::extension_of)
        .debounce(DEBOUNCE.0, DEBOUNCE.1)
}

#[derive(Deserialize)]
struct SeedFacts {
    metadata: Labels,
    status: Option<Reported>,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Reported {
    #[serde(default)]
    conditions: Conditions,
}

impl SeedFacts {
    fn is_reachable(&self) -> bool {
        self.status.as_ref().and_then(|it| it.conditions.status(AGENT_READY)) == Some(Status::True)
    }
}

struct Rollouts(Arc<Fleet>);

impl Rollouts {
    /// The revision of the deployment as it is now, or why none can be rolled out.
    async fn latest(
        &self,
        registration: &ControllerRegistration,
        placement: &Placement,
        context: &Context,
    ) -> Result<Result<(String, Revision), String>, Failure> {
        let Some(name) = placement.deployment_refs.first().map(|it| &it.name) else {
            return Ok(Err("spec.deployment.deploymentRefs is empty".into()));
        };
        let latest = match self.0.deployments.cached(&Key::cluster_scoped(name)).await? {
            Some(deployment) => self.0.revisions.record(context.writer(), registration, &deployment).await?,
            None => Err("it does not exist".into()),
        };
        let roll_back = placement.rollout.as_ref().and_then(|it| it.roll_back.as_ref());
        if let Some(back) = roll_back.filter(|it| latest.as_ref().is_ok_and(|(latest, _)| *latest == it.from))
            && self.0.revisions.get(&registration.name_any(), &back.to).await?.is_none()
        {
            return Ok(Err(format!(
                "spec.deployment.rollout.rollBack.to: there is no revision {:?}",
                back.to
            )));
        }
        Ok(latest.map_err(|mistake| format!("ControllerDeployment {name}: {mistake}")))
    }

    /// In the order of the Seeds' names.
    async fn members(
        &self,
        registration: &str,
    ) -> trimtab::Result<Vec<(Arc<ControllerInstallation>, Arc<SeedFacts>)>> {
        let (seeds, mut members) = (self.0.seeds.view::<SeedFacts>(), Vec::new());
        for installation in
            self.0.by_registration.get(registration).await?.iter().filter(|it| !it.is_deleting())
        {
            let installation = installation.shared()?;
            if let Some(seed) = seeds.cached(&Key::cluster_scoped(&installation.spec.seed_ref.name)).await? {
                members.push((installation, seed.shared()?));
            }
        }
        members.sort_by(|a, b| a.0.spec.seed_ref.name.cmp(&b.0.spec.seed_ref.name));
        Ok(members)
    }
}

impl Reconciler for Rollouts {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let Some(registration) = self.0.registrations.get(&key).await?.filter(|it| !is_deleting(it)) else {
            return Ok(Action::Done);
        };
        let Some(placement) = &registration.spec.deployment else { return Ok(Action::Done) };
        let latest = self.latest(&registration, placement, context).await?;
        let (placed, strategy) =
            (self.members(key.name()).await?, placement.rollout.clone().unwrap_or_default());
        let hash = latest.as_ref().ok().and_then(|(_, it)| it.deployment_hash.as_ref());
        let members = placed.iter().map(|(installation, seed)| Member {
            name: &installation.spec.seed_ref.name,
            labels: &seed.metadata.labels,
            is_reachable: seed.is_reachable(),
            assignment: installation.spec.assignment.clone(),
            report: Report::of(installation),
            has_latest_unrecorded: hash.is_some() && installation.labels().get(DEPLOYMENT_HASH) == hash,
        });
        let (mut members, old) = (members.collect_vec(), registration.status.clone().unwrap_or_default());
        let latest = latest.as_ref().map(|(name, _)| name.as_str()).map_err(String::clone);
        let Outcome { mut status, requeue_after } =
            rollout::advance(&strategy, latest, &old, &mut members, Timestamp::now());
        status.observed_generation = registration.metadata.generation;

        // The status first: a member must not run the stable revision before it is recorded as that.
        let statuses = context.write::<ControllerRegistration>().status();
        statuses.update(&registration, |it| it.status = Some(status.clone())).await?;
        if status.phase == Phase::Halted && old.phase != Phase::Halted {
            context.recorder().warning(&registration, "RolloutHalted", &status.message);
        }
        let writes = &context.write::<ControllerInstallation>();
        let changed =
            placed.iter().zip(&members).filter(|((it, _), member)| it.spec.assignment != member.assignment);
        let changed = changed.map(|((it, _), member)| (it.clone(), member.assignment.clone())).collect_vec();
        let assign = |(installation, assignment): (Arc<ControllerInstallation>, _)| async move {
            writes.update(&installation, |it| it.spec.assignment = assignment).await.map(drop)
        };
        stream::iter(changed).map(Ok).try_for_each_concurrent(PARALLEL_WRITES, assign).await?;

        let named = [&status.latest, &status.target, &status.stable, &status.previous].into_iter().flatten();
        let assigned = members.iter().filter_map(|it| Some(&it.assignment.as_ref()?.revision));
        let kept = named.chain(assigned).map(String::as_str).collect();
        self.0.revisions.keep_only(context.writer(), key.name(), &kept).await?;
        Ok(requeue_after.map_or(Action::Done, Action::RequeueAfter))
    }
}
