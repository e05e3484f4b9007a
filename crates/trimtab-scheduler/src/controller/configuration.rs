//! Following the two ConfigMaps on every replica, and keeping the last good configuration.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{sync::watch, time::Duration};
use trimtab::{Cluster, Failure, Informer, Key, Recorder, Result};

use crate::config::{Config, MAPS};

/// How long one wait for the first list lasts, after which its error is logged.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Follower {
    maps: [(Key, Informer<ConfigMap>); 2],
    recorder: Recorder,
}

impl Follower {
    pub fn new(cluster: &Cluster, namespace: &str, recorder: Recorder) -> Result<Self> {
        let [defaults, configs] = MAPS.map(|name| {
            let informer =
                cluster.select::<ConfigMap>().namespace(namespace).field("metadata.name", name).informer();
            informer.map(|informer| (Key::new(namespace, name), informer))
        });
        Ok(Self { maps: [defaults?, configs?], recorder })
    }

    /// Publishes each good configuration. Until the first there is none, and nothing is placed: the defaults would
    /// put running applications outside their quotas.
    pub async fn run(self, current: watch::Sender<Option<Arc<Config>>>) -> Result<(), Failure> {
        for (_, informer) in &self.maps {
            while let Err(error) = informer.wait_synced(PATIENCE).await {
                tracing::error!(%error, "the scheduler cannot read its configuration");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        let [mut defaults, mut configs] = self.maps.each_ref().map(|it| it.1.subscribe());
        loop {
            while defaults.try_recv().or_else(|| configs.try_recv()).is_some() {}
            let is_fixed = current.borrow().as_ref().is_some_and(|it| !it.settings.hot_refresh);
            if is_fixed {
                tracing::warn!("the configuration has changed, but service.enableConfigHotRefresh is false");
            } else if let Some(config) = self.read() {
                current.send_replace(Some(Arc::new(config)));
            }
            tokio::select! {
                Some(_) = defaults.recv() => {}
                Some(_) = configs.recv() => {}
                else => return Ok(()),
            }
        }
    }

    fn read(&self) -> Option<Config> {
        let [defaults, configs] =
            self.maps.each_ref().map(|(key, informer)| informer.peek(key)?.map(|it| it.decode()).transpose());
        let unread =
            |error: &trimtab::Error| tracing::error!(%error, "the scheduler cannot read its configuration");
        let (defaults, configs) = (defaults.inspect_err(unread).ok()?, configs.inspect_err(unread).ok()?);
        match Config::from_maps(defaults.as_ref(), configs.as_ref()) {
            Ok(config) => {
                config
                    .warnings
                    .iter()
                    .for_each(|warning| tracing::warn!(warning, "in the scheduler's configuration"));
                tracing::info!("the scheduler has loaded its configuration");
                Some(config)
            }
            Err(problem) => {
                tracing::error!(%problem, "the scheduler's configuration is refused");
                if let Some(map) = configs.or(defaults) {
                    self.recorder.warning(&map, "InvalidConfiguration", &problem.to_string());
                }
                None
            }
        }
    }
}
