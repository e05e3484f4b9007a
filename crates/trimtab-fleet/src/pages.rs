//! The page of the fleet's members and rollouts. It has no messages, since helm's errors can quote a chart's values.

use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Cached, Cluster, Informer};
use trimtab_console::page::{
    Backend, Group, OVERVIEW, Order, Page, PageError, Query, Row, Section, blocking, word,
};

use crate::api::{
    self, ControllerInstallation, ControllerRegistration, FailedMember, Fault, Phase, Provider, SeedStatus,
    Status, WaveStatus, names,
};

pub const SECTION: Section = Section {
    pages: &[Page { name: "fleet", title: "Fleet", script: include_str!("../web/pages/fleet.js") }],
    routes: &[],
    listed_paths: &[],
};

/// Of a member's extensions, those that are not ready come first.
const MAX_EXTENSIONS: usize = 12;
const MAX_ROLLOUTS: usize = 200;

#[derive(Default, Deserialize)]
struct Seed {
    spec: Spec,
    status: Option<SeedStatus>,
}

#[derive(Default, Deserialize)]
struct Spec {
    provider: Provider,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    name: String,
    state: &'static str,
    reason: Option<String>,
    /// When the state last changed.
    since: Option<i64>,
    leaving: bool,
    provider: String,
    region: String,
    kubernetes: Option<String>,
    agent: Option<String>,
    extensions: Vec<Extension>,
    more_extensions: usize,
}

#[derive(Serialize)]
struct Extension {
    /// That of its registration.
    name: String,
    /// Why it is not ready.
    fault: Option<&'static str>,
    /// The reason of the condition that shows the fault, and when that condition last changed.
    reason: Option<String>,
    since: Option<i64>,
}

impl Extension {
    fn new(installation: &ControllerInstallation) -> Self {
        let fault = installation.fault().map(|(fault, _)| fault);
        let condition = installation.failed_condition().filter(|it| Some(it.0) == fault).map(|it| it.1);
        Self {
            name: installation.spec.registration_ref.name.clone(),
            fault: fault.map(|it| match it {
                Fault::Invalid => "invalid",
                Fault::NotInstalled => "not installed",
                Fault::Unhealthy => "unhealthy",
                Fault::Progressing => "progressing",
            }),
            reason: condition.and_then(|it| word(&it.reason)),
            since: condition.and_then(|it| Some(it.last_transition_time.as_ref()?.0.as_millisecond())),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    name: String,
    phase: Phase,
    revision: Option<String>,
    rolled_back: bool,
    members: u32,
    updated: u32,
    waves: Vec<WaveStatus>,
    failed: Vec<FailedMember>,
}

pub struct Pages {
    seeds: Informer<Seed>,
    registrations: Informer<ControllerRegistration>,
    installations: Informer<ControllerInstallation>,
}

impl Pages {
    /// These are the hub's own selections, so they share its watches.
    pub fn new(cluster: &Cluster) -> trimtab::Result<Self> {
        let seeds = cluster.informer::<api::Seed>()?.view();
        Ok(Self { seeds, registrations: cluster.informer()?, installations: cluster.informer()? })
    }
}

#[async_trait]
impl Backend for Pages {
    async fn render(self: Arc<Self>, page: &'static str, query: Query) -> Result<Value, PageError> {
        blocking(move || {
            let members = query.select(members(&self)?)?;
            Ok(if page == OVERVIEW {
                json!(members)
            } else {
                json!({ "members": members, "rollouts": rollouts(&self)? })
            })
        })
        .await
    }
}

/// A member's state in one word, from the status of its agent's `Ready` condition.
pub fn liveness(ready: Option<Status>) -> &'static str {
    match ready {
        None => "Pending",
        Some(Status::True) => "Ready",
        Some(Status::Unknown) => "Unknown",
        Some(_) => "NotReady",
    }
}

/// Incomplete rollouts come first. Otherwise they stay as listed, in the order of their names.
fn rollouts(pages: &Pages) -> Result<Vec<Rollout>, PageError> {
    let rollout = |registration: Cached<ControllerRegistration>| {
        let status = registration.decode().ok()?.status?;
        Some(Rollout {
            name: registration.key().name().into(),
            phase: status.phase,
            rolled_back: status.is_rolled_back(),
            revision: status.target,
            members: status.members,
            updated: status.updated,
            waves: status.waves,
            failed: status.failed,
        })
    };
    let all = pages.registrations.peek_all()?.into_iter().filter_map(rollout);
    Ok(all.sorted_by_key(|it| it.phase == Phase::Complete).take(MAX_ROLLOUTS).collect())
}

fn members(pages: &Pages) -> Result<Vec<Member>, PageError> {
    // One that cannot be read names no member. The page of health counts it.
    let installations = pages.installations.peek_all()?.into_iter().filter_map(|it| it.decode().ok());
    let mut extensions =
        installations.map(|it| (it.spec.seed_ref.name.clone(), Extension::new(&it))).into_group_map();
    let seeds = pages.seeds.peek_all()?.into_iter();
    Ok(seeds.map(|it| Member::new(&it, extensions.remove(it.key().name()).unwrap_or_default())).collect())
}

impl Member {
    fn new(object: &Cached<Seed>, mut extensions: Vec<Extension>) -> Self {
        let decoded = object.decode().ok();
        let is_readable = decoded.is_some();
        let Seed { spec, status } = decoded.unwrap_or_default();
        let (status, more_extensions) =
            (status.unwrap_or_default(), extensions.len().saturating_sub(MAX_EXTENSIONS));
        let ready = status.conditions.get(names::AGENT_READY);
        extensions.sort_by_key(|it| (it.fault.is_none(), it.name.clone()));
        extensions.truncate(MAX_EXTENSIONS);
        Self {
            name: object.key().name().into(),
            state: if is_readable { liveness(ready.map(|it| it.status)) } else { "Unreadable" },
            reason: ready.filter(|it| it.status != Status::True).and_then(|it| word(&it.reason)),
            since: ready.and_then(|it| Some(it.last_transition_time.as_ref()?.0.as_millisecond())),
            leaving: object.is_deleting(),
            provider: spec.provider.type_,
            region: spec.provider.region,
            kubernetes: status.kubernetes_version,
            agent: status.gardener.map(|it| it.version),
            extensions,
            more_extensions,
        }
    }

    fn is_troubled(&self) -> bool {
        self.state != "Ready" || self.extensions.iter().any(|it| it.fault.is_some())
    }
}

impl Row for Member {
    const GROUPS: &[Group<Self>] = &[("ready", |it| it.state == "Ready"), ("troubled", Self::is_troubled)];
    const ORDERS: &[Order<Self>] = &[
        ("state", |a, b| (b.is_troubled(), &a.name).cmp(&(a.is_troubled(), &b.name))),
        ("name", |a, b| a.name.cmp(&b.name)),
        ("place", |a, b| (&a.provider, &a.region).cmp(&(&b.provider, &b.region))),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let extensions =
            self.extensions.iter().flat_map(|it| [Some(&*it.name), it.fault, it.reason.as_deref()]);
        let own = [&self.reason, &self.kubernetes, &self.agent].map(Option::as_deref);
        let optional = own.into_iter().chain([self.leaving.then_some("leaving")]).chain(extensions).flatten();
        [&*self.name, self.state, &self.provider, &self.region].into_iter().chain(optional)
    }
}
