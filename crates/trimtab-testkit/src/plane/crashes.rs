//! Running a program that is killed after each of its writes.

use std::{fmt::Display, pin::pin};

use itertools::Itertools;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Config, api::DeleteParams};
use trimtab::{Cluster, Manager};

use super::ControlPlane;
use crate::{FaultProxy, Match, Verb, error::must};

impl ControlPlane {
    /// Awaits `scenario` while a manager runs that is killed as each of its writes lands, before it gets the reply.
    /// `start` builds each new one, on a connection with the identity of `config`. Returns the scenario's value, and those
    /// writes in order, each as a line such as `Patch /api/v1/namespaces/a/services/b`.
    ///
    /// Leases, Events and webhook configurations do not count, since a program may write those at every start. A killed
    /// manager's Leases are deleted, so that its successor need not wait. Webhooks are down between two managers, so the
    /// scenario should retry the writes that they check.
    ///
    /// # Panics
    /// If a manager cannot be built or stops with an error, or if the scenario ends before any write.
    pub async fn crash_after_each_write<T, E: Display>(
        &self,
        config: &Config,
        mut start: impl FnMut(&Cluster) -> Result<Manager, E>,
        scenario: impl Future<Output = T>,
    ) -> (T, Vec<String>) {
        let routine =
            ["leases", "events", "validatingwebhookconfigurations", "mutatingwebhookconfigurations"];
        let counted = routine.into_iter().fold(Match::writes(), Match::except);
        let (mut scenario, mut writes) = (pin!(scenario), Vec::new());
        loop {
            // Each has a proxy of its own, so that nothing of a killed manager reaches the server later.
            let proxy = must(FaultProxy::start(config.clone()).await);
            let killed = proxy.stop_after_writes(1, &counted);
            let manager = must(start(&must(Cluster::builder(proxy.config()).build())));
            let outcome = tokio::select! {
                biased;
                () = killed => None,
                value = &mut scenario => Some(value),
                ended = manager.run_until(std::future::pending()) => must(ended.map(|()| None)),
            };
            let landed =
                proxy.requests(&counted).into_iter().filter(|it| it.status.is_some_and(|code| code < 300));
            writes.extend(landed.map(|it| format!("{:?} {}", it.verb, it.path)));
            let leases = proxy.requests(&Match::verb(Verb::Get).resource("leases"));
            drop(proxy);
            for (namespace, name) in leases.iter().map(|it| (&it.namespace, &it.name)).unique() {
                let deleted = Api::<Lease>::namespaced(self.client(), namespace)
                    .delete(name, &DeleteParams::default())
                    .await;
                must(deleted.map(drop).or_else(|error| {
                    if matches!(&error, kube::Error::Api(it) if it.code == 404) { Ok(()) } else { Err(error) }
                }));
            }
            if let Some(value) = outcome {
                assert!(!writes.is_empty(), "the scenario ended before the manager had written anything");
                return (value, writes);
            }
        }
    }
}
