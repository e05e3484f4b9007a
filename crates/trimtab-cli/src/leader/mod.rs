//! Who leads each component, according to its Lease.

mod client;
mod scheduler;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;
use trimtab::{Key, ResourceType, install::OPERATOR_ANNOTATION};
use trimtab_console::{
    location::{self, Location},
    reader::{Query, Reader},
    registration::{Descriptor, OtherLease},
    text::age,
};

pub use self::{
    client::{ConsoleFlags, LeaderClient},
    scheduler::SchedulerFlags,
};
use crate::components::{Components, PROGRAM};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leader {
    /// For another operator, the name of its Lease.
    pub component: String,
    #[serde(rename = "standing")]
    pub state: LeaseState,
    /// The Lease's `holderIdentity`.
    pub holder: Option<String>,
    /// Absent if the holder is another program.
    pub at: Option<Location>,
    pub renewed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum LeaseState {
    Elected,
    /// It runs with `--leader-elect=false`, or did.
    Unelected,
    /// By this machine's clock.
    Expired,
    Released,
}

/// The leaders of the components and other operators that have run in `namespace`, or `None` if its Leases cannot be read.
pub async fn find(reader: &Reader, namespace: &str, components: &[Descriptor]) -> Option<Vec<Leader>> {
    let (ours, mut leaders) = (reader.page::<Lease>(Query::within(namespace)).await?.items, Vec::new());
    for component in components {
        let other = match component.other_lease {
            Some(OtherLease::At(namespace, name)) => {
                reader.get::<Lease>(&Key::new(namespace, name)).await.found()
            }
            _ => None,
        };
        leaders.extend(choose(component, &ours, other.as_ref(), Timestamp::now()));
    }
    leaders.extend(ours.iter().filter(|it| is_operators(it)).map(Leader::of_operator));
    Some(leaders)
}

/// Whether an operator holds it that is not part of this binary, and serves the console.
fn is_operators(lease: &Lease) -> bool {
    lease.spec.as_ref().and_then(|it| it.holder_identity.as_deref()).is_some_and(Location::is_operator)
}

/// The leaders that may reconcile a resource: the one that its CRD names, or else those of the operators in `namespace`.
pub async fn of_resource(reader: &Reader, resource: &ResourceType, namespace: &str) -> Vec<Leader> {
    // A caller who may not read the CRD can still name the namespace.
    let definition = reader.cluster().definition_of(resource).await.ok().flatten();
    let named = definition.and_then(|it| it.annotations?.remove(OPERATOR_ANNOTATION));
    let Some((namespace, name)) = named.as_deref().and_then(|it| it.split_once('/')) else {
        return find(reader, namespace, &[]).await.unwrap_or_default();
    };
    reader.get::<Lease>(&Key::new(namespace, name)).await.found().iter().map(Leader::of_operator).collect()
}

/// Whoever holds the component's Lease among `ours`, and still renews it.
pub fn live_holder(component: &Descriptor, ours: &[Lease], now: Timestamp) -> Option<String> {
    choose(component, ours, None, now).filter(|it| it.state == LeaseState::Elected)?.holder
}

fn choose(component: &Descriptor, ours: &[Lease], other: Option<&Lease>, now: Timestamp) -> Option<Leader> {
    let is_its = |lease: &&Lease| {
        let name = lease.name_any();
        let is_known =
            |it: &Descriptor| matches!(it.other_lease, Some(OtherLease::At(_, known)) if known == name);
        // A configured Lease is one that a replica of ours holds, under a name that is no component's.
        let is_configured = || {
            !name.starts_with(PROGRAM)
                && !Components::new().descriptors().iter().any(is_known)
                && !is_operators(lease)
                && Leader::of(component.name, lease, now).at.is_some()
        };
        name == component.full_name()
            || component.other_lease == Some(OtherLease::Configured) && is_configured()
    };
    let leases = ours.iter().filter(is_its).chain(other);
    leases.map(|lease| Leader::of(component.name, lease, now)).min_by_key(|leader| leader.state)
}

impl Leader {
    fn of_operator(lease: &Lease) -> Self {
        Self::of(&lease.name_any(), lease, Timestamp::now())
    }

    fn of(component: &str, lease: &Lease, now: Timestamp) -> Self {
        let (spec, renewed) = (lease.spec.clone().unwrap_or_default(), location::renewed(lease));
        let (component, holder) = (component.to_owned(), spec.holder_identity.filter(|it| !it.is_empty()));
        let lasts = i64::from(spec.lease_duration_seconds.unwrap_or_default());
        let state = match (&holder, Location::of_unelected(lease)) {
            (_, at @ Some(_)) => {
                return Self { component, state: LeaseState::Unelected, holder: None, at, renewed: None };
            }
            (None, _) => LeaseState::Released,
            _ if renewed.is_some_and(|time| now.duration_since(time).as_secs() < lasts) => {
                LeaseState::Elected
            }
            _ => LeaseState::Expired,
        };
        Self { component, state, at: holder.as_deref().and_then(Location::of_holder), holder, renewed }
    }

    /// The leader and the state of its Lease, for people.
    pub fn describe(&self, now: Timestamp) -> String {
        let who =
            self.at.as_ref().map(ToString::to_string).or_else(|| self.holder.clone()).unwrap_or_default();
        let ago = age(self.renewed, now);
        match self.state {
            LeaseState::Elected => format!("{who}, which renewed its Lease {ago} ago"),
            LeaseState::Unelected => format!("{who}, without an election"),
            LeaseState::Expired => format!("nobody: {who} last renewed its Lease {ago} ago"),
            LeaseState::Released => "nobody: the last leader has stopped".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn lease(name: &str, holder: &str, renewed: i64) -> Lease {
        let spec =
            json!({ "holderIdentity": holder, "renewTime": second(renewed), "leaseDurationSeconds": 15 });
        serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap()
    }

    fn named(name: &str) -> Descriptor {
        Components::new().select(Some(name)).unwrap()[0].descriptor()
    }

    fn told(component: &str, leases: &[Lease]) -> Option<String> {
        Some(choose(&named(component), leases, None, second(100))?.describe(second(100)))
    }

    fn place(pod_namespace: Option<&str>) -> Location {
        let (console, pod_namespace) = ("[::1]:9080".parse().unwrap(), pod_namespace.map(Into::into));
        Location { host: "a".into(), console, pod_namespace }
    }

    #[test]
    fn the_holder_tells_who_leads_and_where() {
        let in_pod = place(Some("ours")).identity() + "_0f";
        let told = |holder, renewed| told("tenancy", &[lease("trimtab-tenancy", holder, renewed)]).unwrap();
        assert_eq!(told(&in_pod, 98), "pod ours/a, which renewed its Lease 2s ago");
        assert_eq!(told(&in_pod, 40), "nobody: pod ours/a last renewed its Lease 60s ago");
        assert_eq!(told("hnc_1", 98), "hnc_1, which renewed its Lease 2s ago");
        assert_eq!(told("", 98), "nobody: the last leader has stopped");
        assert_eq!(Location::of_holder("../secrets_127.0.0.1:1_ours_0f"), None);
    }

    #[test]
    fn a_run_without_an_election_counts_until_the_next_election() {
        let mut noted = place(None).noted_on(lease("trimtab-tenancy", "old", 10));
        let now = told("tenancy", std::slice::from_ref(&noted)).unwrap();
        assert_eq!(now, "the process at [::1]:9080 on a, without an election");
        noted.spec = lease("", "", 50).spec;
        assert_eq!(told("tenancy", &[noted]).unwrap(), "nobody: the last leader has stopped");
    }

    #[test]
    fn only_flink_is_looked_for_under_another_name() {
        let leases = [
            lease("trimtab-flink", "", 1),
            lease("flink-operator-lease", &(place(Some("ours")).identity() + "_0f"), 99),
        ];
        assert!(told("flink", &leases).unwrap().starts_with("pod ours/a"));
        assert_eq!(told("scheduler", &leases), None);
        assert_eq!(live_holder(&named("flink"), &leases, second(100)).unwrap(), "a_[::1]:9080_ours_0f");
        assert_eq!(live_holder(&named("flink"), &leases, second(200)), None);
    }
}
