//! The component's options, and its wiring into a manager.

use std::sync::Arc;

use trimtab::Manager;

use crate::{
    Error, HttpApi, Publisher, admission,
    controller::{
        self, Feeds, applications,
        configuration::{self, Follower},
        faults::Faults,
        handle::CoreHandle,
        named_map::NamedMap,
        pod_groups,
        resizes::Resizes,
        usage,
        watchdog::Watchdog,
    },
    http::Trials,
    names::{self, SchedulerNames},
    publisher,
};

/// The scheduler component. Every replica must be given the same options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scheduler {
    names: SchedulerNames,
    takeover: bool,
    tenant_queues: bool,
    fault_injection: bool,
    config_namespace: Option<String>,
    publisher: Option<Publisher>,
}

impl Scheduler {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The values of `spec.schedulerName` to answer to besides `trimtab` and `yunikorn`, such as `volcano` for
    /// operators that write that name themselves. No other scheduler may answer to them. Default: none.
    pub fn names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.names.others = names.into_iter().map(Into::into).collect();
        self
    }

    /// Whether new pods that name another scheduler are made ours, unless they are system-critical. Default: no.
    pub fn takeover(mut self, takeover: bool) -> Self {
        self.takeover = takeover;
        self
    }

    /// Whether a namespace that has a parent, a child or a hierarchical quota gets its queue from its place in the
    /// tree, and the queue its terms from those quotas. Default: no, so the placement rules decide for all.
    pub fn tenant_queues(mut self, follow: bool) -> Self {
        self.tenant_queues = follow;
        self
    }

    /// Where the ConfigMaps are. Default: in the manager's namespace.
    pub fn config_namespace(mut self, name: impl Into<String>) -> Self {
        self.config_namespace = Some(name.into());
        self
    }

    /// Offers the CPUs of idle pods for lending, from the usage in `metrics.k8s.io`. Default: no.
    pub fn publish_windows(mut self, publisher: Publisher) -> Self {
        self.publisher = Some(publisher);
        self
    }

    /// Whether whoever reaches the [`HttpApi`] may inject faults, which stop scheduling. Default: no.
    pub fn fault_injection(mut self, allowed: bool) -> Self {
        self.fault_injection = allowed;
        self
    }

    /// Adds the component `scheduler` to a manager that has a webhook server and is not running yet.
    /// Returns its HTTP routes, for the caller to serve if it likes.
    pub async fn add_to(self, manager: &Manager) -> Result<HttpApi, Error> {
        let config_namespace = self.config_namespace.unwrap_or_else(|| manager.namespace().into());
        let (cluster, component) = (manager.cluster(), manager.component(trimtab_api::SCHEDULER)?);
        let identity = cluster.username().await?;
        let (current, config) = tokio::sync::watch::channel(None);
        // A bad configuration is reported at start-up too, when nobody leads yet.
        let recorder = component.recorder().with_writer(&cluster.writer_without_lease());
        let last_good = NamedMap::watch(cluster, manager.namespace(), names::LAST_GOOD)?;
        let trials = Trials::new(cluster, &config_namespace, self.tenant_queues)?;
        let follower = Follower::new(cluster, &config_namespace, last_good.clone(), recorder)?;
        manager.spawn("scheduler-config", follower.run(current));
        let stored = config.clone();
        component.spawn("scheduler-last-good", move |context| {
            configuration::store(last_good.clone(), stored.clone(), context)
        });

        let feeds = Arc::new(Feeds::start(cluster, self.tenant_queues, self.names.clone())?);
        let handle = CoreHandle::new(component.leadership().clone());
        let map = NamedMap::watch(cluster, manager.namespace(), names::RESIZES)?;
        let resizes = Resizes { handle: handle.clone(), feeds: feeds.clone(), map };
        let options = admission::Options {
            schedulers: self.names.clone(),
            takeover: self.takeover,
            tenant_queues: self.tenant_queues,
            config_namespace,
            identity,
            config: config.clone(),
            resizes: resizes.clone(),
        };
        admission::add(manager, &component, options)?;
        component.spawn("scheduler-resizes", move |context| resizes.clone().answer(context));

        if let Some(options) = self.publisher {
            publisher::add(&component, options)?;
        }

        let (checked, configured, leadership) =
            (feeds.clone(), config.clone(), component.leadership().clone());
        manager.readiness_check("scheduler", move || {
            // So a rollout stops before it replaces a leader that has one. A leader stays ready, since its process
            // may be the last to serve other components' webhooks.
            if configured.borrow().is_none() && leadership.term().is_none() {
                return Err("there is no valid configuration, and none is stored".into());
            }
            checked.check_synced().map_err(|error| error.to_string())
        });
        let watchdog = Watchdog::default();
        let watched = watchdog.clone();
        manager.liveness_check("scheduler", move || watched.check());
        let faults = self.fault_injection.then(|| Faults::new(cluster));
        applications::add(&component, &handle)?;
        pod_groups::add(&component, &handle, self.names.contains("volcano"))?;
        let past_use = NamedMap::watch(cluster, manager.namespace(), names::USAGE)?;
        usage::add(&component, past_use.clone(), handle.clone());
        if let Some(faults) = &faults {
            manager.spawn("scheduler-faults", faults.clone().run());
        }
        let api = HttpApi::new(manager, handle.clone(), faults.clone(), trials);
        component.spawn("scheduler", move |context| {
            let term = controller::lead(
                feeds.clone(),
                config.clone(),
                handle.clone(),
                past_use.clone(),
                faults.clone(),
                watchdog.clone(),
                context,
            );
            watchdog.clone().watch(term)
        });
        Ok(api)
    }
}
