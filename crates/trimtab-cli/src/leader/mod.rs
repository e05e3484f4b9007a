//! Who leads each component, as its Lease tells.

mod line;
#[cfg(test)]
mod stored_tests;
mod whereabouts;

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;
use trimtab::Key;
use trimtab_fleet::api::names::GARDEN;

pub use self::{
    line::{Dialer, Line, Reach},
    whereabouts::Whereabouts,
};
use crate::{
    components::{Component, PROGRAM},
    reader::{Query, Reader},
    terminal::text::age,
};

/// Where an agent elects, unless its configuration says otherwise.
const AGENT_LEASE: &str = "gardenlet-leader-election";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leader {
    pub component: &'static str,
    pub standing: Standing,
    /// The Lease's `holderIdentity`.
    pub holder: Option<String>,
    /// Absent if the holder is another program.
    pub at: Option<Whereabouts>,
    pub renewed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Standing {
    Elected,
    /// It runs with `--leader-elect=false`, or did.
    Unelected,
    /// By this machine's clock.
    Expired,
    Released,
}

/// The leaders of the components that have run in `namespace`, or `None` if its Leases cannot be read.
pub async fn find(reader: &Reader, namespace: &str, components: &[Component]) -> Option<Vec<Leader>> {
    let ours = reader.page::<Lease>(Query::within(namespace)).await?.items;
    let agents = if components.contains(&Component::FleetAgent) {
        reader.get::<Lease>(&Key::new(GARDEN, AGENT_LEASE)).await.found()
    } else {
        None
    };
    Some(components.iter().filter_map(|&it| choose(it, &ours, agents.as_ref(), Timestamp::now())).collect())
}

/// Whoever holds the component's Lease among `ours`, and still renews it.
pub fn live_holder(component: Component, ours: &[Lease], now: Timestamp) -> Option<String> {
    choose(component, ours, None, now).filter(|it| it.standing == Standing::Elected)?.holder
}

fn choose(component: Component, ours: &[Lease], agents: Option<&Lease>, now: Timestamp) -> Option<Leader> {
    let is_its = |lease: &&Lease| {
        let name = lease.name_any();
        // The Flink operator may be told to use the Java one's Lease, whatever that is called.
        let is_borrowed = || {
            !name.starts_with(PROGRAM)
                && name != AGENT_LEASE
                && Leader::of(component, lease, now).at.is_some()
        };
        name == component.full_name() || component == Component::Flink && is_borrowed()
    };
    let leases = ours.iter().filter(is_its).chain(agents.filter(|_| component == Component::FleetAgent));
    leases.map(|lease| Leader::of(component, lease, now)).min_by_key(|leader| leader.standing)
}

impl Leader {
    fn of(component: Component, lease: &Lease, now: Timestamp) -> Self {
        let (spec, renewed) = (lease.spec.clone().unwrap_or_default(), whereabouts::renewed(lease));
        let (component, holder) = (component.name(), spec.holder_identity.filter(|it| !it.is_empty()));
        let lasts = i64::from(spec.lease_duration_seconds.unwrap_or_default());
        let standing = match (&holder, Whereabouts::of_unelected(lease)) {
            (_, at @ Some(_)) => {
                return Self { component, standing: Standing::Unelected, holder: None, at, renewed: None };
            }
            (None, _) => Standing::Released,
            _ if renewed.is_some_and(|time| now.duration_since(time).as_secs() < lasts) => Standing::Elected,
            _ => Standing::Expired,
        };
        Self { component, standing, at: holder.as_deref().and_then(Whereabouts::of_holder), holder, renewed }
    }

    /// Who leads, and by what right.
    pub fn in_words(&self, now: Timestamp) -> String {
        let who = fmt::from_fn(|f| match &self.at {
            Some(at) => write!(f, "{at}"),
            None => f.write_str(self.holder.as_deref().unwrap_or_default()),
        });
        let ago = age(self.renewed, now);
        match self.standing {
            Standing::Elected => format!("{who}, which renewed its Lease {ago} ago"),
            Standing::Unelected => format!("{who}, without an election"),
            Standing::Expired => format!("nobody: {who} last renewed its Lease {ago} ago"),
            Standing::Released => "nobody: the last leader has stopped".into(),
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

    fn told(component: Component, leases: &[Lease]) -> Option<String> {
        Some(choose(component, leases, None, second(100))?.in_words(second(100)))
    }

    fn place(pod_namespace: Option<&str>) -> Whereabouts {
        let (console, pod_namespace) = ("[::1]:9080".parse().unwrap(), pod_namespace.map(Into::into));
        Whereabouts { host: "a".into(), console, pod_namespace }
    }

    #[test]
    fn the_holder_tells_who_leads_and_where() {
        let in_pod = place(Some("ours")).identity() + "_0f";
        let told =
            |holder, renewed| told(Component::Tenancy, &[lease("trimtab-tenancy", holder, renewed)]).unwrap();
        assert_eq!(told(&in_pod, 98), "pod ours/a, which renewed its Lease 2s ago");
        assert_eq!(told(&in_pod, 40), "nobody: pod ours/a last renewed its Lease 60s ago");
        assert_eq!(told("hnc_1", 98), "hnc_1, which renewed its Lease 2s ago");
        assert_eq!(told("", 98), "nobody: the last leader has stopped");
        assert_eq!(Whereabouts::of_holder("../secrets_127.0.0.1:1_ours_0f"), None);
    }

    #[test]
    fn a_run_without_an_election_counts_until_the_next_election() {
        let mut noted = place(None).noted_on(lease("trimtab-tenancy", "old", 10));
        let now = told(Component::Tenancy, std::slice::from_ref(&noted)).unwrap();
        assert_eq!(now, "the process at [::1]:9080 on a, without an election");
        noted.spec = lease("", "", 50).spec;
        assert_eq!(told(Component::Tenancy, &[noted]).unwrap(), "nobody: the last leader has stopped");
    }

    #[test]
    fn only_flink_is_looked_for_under_another_name() {
        let leases = [
            lease("trimtab-flink", "", 1),
            lease("flink-operator-lease", &(place(Some("ours")).identity() + "_0f"), 99),
        ];
        assert!(told(Component::Flink, &leases).unwrap().starts_with("pod ours/a"));
        assert_eq!(told(Component::Scheduler, &leases), None);
        assert_eq!(live_holder(Component::Flink, &leases, second(100)).unwrap(), "a_[::1]:9080_ours_0f");
        assert_eq!(live_holder(Component::Flink, &leases, second(200)), None);
    }
}
