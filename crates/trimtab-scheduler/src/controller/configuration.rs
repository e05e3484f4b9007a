//! Following the two ConfigMaps on every replica, and storing the last good configuration for those that start later.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{sync::watch, time::Duration};
use trimtab::{Cluster, Context, Failure, Recorder, Result};

use super::named_map::NamedMap;
use crate::config::{Config, MAPS, Problem};

/// How long one wait for the first list lasts, after which its error is logged.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);

pub type Configs = watch::Receiver<Option<Arc<Config>>>;

pub struct Follower {
    maps: [NamedMap; 2],
    last_good: NamedMap,
    recorder: Recorder,
}

impl Follower {
    pub fn new(cluster: &Cluster, namespace: &str, last_good: NamedMap, recorder: Recorder) -> Result<Self> {
        let [defaults, configs] = MAPS.map(|name| NamedMap::watch(cluster, namespace, name));
        Ok(Self { maps: [defaults?, configs?], last_good, recorder })
    }

    /// Publishes each good configuration, and until the first the stored one. With neither, nothing is placed: the
    /// defaults would put running applications outside their quotas.
    pub async fn run(self, current: watch::Sender<Option<Arc<Config>>>) -> Result<(), Failure> {
        for map in &self.maps {
            while let Err(error) = map.informer.wait_synced(SYNC_TIMEOUT).await {
                tracing::error!(%error, "the scheduler cannot read its configuration");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        let [mut defaults, mut configs] = self.maps.each_ref().map(|it| it.informer.subscribe());
        // Followed only until this replica has read a good configuration itself.
        let mut stored = Some(self.last_good.informer.subscribe());
        loop {
            while defaults.try_recv().or_else(|| configs.try_recv()).is_some() {}
            let is_fixed =
                stored.is_none() && current.borrow().as_ref().is_some_and(|it| !it.settings.hot_refresh);
            if is_fixed {
                tracing::warn!("the configuration has changed, but service.enableConfigHotRefresh is false");
            } else if let Some(config) = self.read().await? {
                stored = None;
                current.send_replace(Some(Arc::new(config)));
            }
            loop {
                tokio::select! {
                    Some(_) = defaults.recv() => break,
                    Some(_) = configs.recv() => break,
                    Some(_) = async { stored.as_mut()?.recv().await } => {}
                    else => return Ok(()),
                }
                if let Some(config) = self.read_last_good().await? {
                    current.send_replace(Some(Arc::new(config)));
                }
            }
        }
    }

    async fn read(&self) -> Result<Option<Config>, Failure> {
        let [Ok(defaults), Ok(configs)] = self.maps.each_ref().map(peek) else { return Ok(None) };
        let subject = configs.as_ref().or(defaults.as_ref()).map(|it| it.metadata.clone());
        match parse(defaults, configs).await? {
            Ok(config) => {
                for warning in &config.warnings {
                    tracing::warn!(warning = warning.to_string(), "in the scheduler's configuration");
                }
                tracing::info!("the scheduler has loaded its configuration");
                Ok(Some(config))
            }
            Err(problem) => {
                tracing::error!(%problem, "the scheduler's configuration is refused");
                if let Some(metadata) = subject {
                    let map = ConfigMap { metadata, ..ConfigMap::default() };
                    self.recorder.warning(&map, "InvalidConfiguration", &problem.to_string());
                }
                Ok(None)
            }
        }
    }

    async fn read_last_good(&self) -> Result<Option<Config>, Failure> {
        let Ok(Some(stored)) = peek(&self.last_good) else { return Ok(None) };
        let (map, config) = (&self.last_good.key, parse(None, Some(stored)).await?);
        match &config {
            Ok(_) => tracing::warn!(%map, "the scheduler uses its last good configuration"),
            Err(problem) => tracing::error!(%map, problem.cause, "the stored configuration is refused too"),
        }
        Ok(config.ok())
    }
}

fn peek(map: &NamedMap) -> Result<Option<ConfigMap>> {
    map.peek().inspect_err(|error| tracing::error!(%error, "the scheduler cannot read its configuration"))
}

/// A large file takes a while, and this thread may be the one that schedules.
async fn parse(
    defaults: Option<ConfigMap>,
    configs: Option<ConfigMap>,
) -> Result<Result<Config, Problem>, Failure> {
    Ok(tokio::task::spawn_blocking(move || Config::from_maps(defaults.as_ref(), configs.as_ref())).await?)
}

/// For the leader: keeps the configuration in force in `last_good`.
pub async fn store(last_good: NamedMap, mut configs: Configs, context: Context) -> Result<(), Failure> {
    let (mut changes, writes) = (last_good.informer.subscribe(), context.write::<ConfigMap>());
    loop {
        let config = configs.borrow_and_update().clone();
        if let Some(ConfigMap { data, binary_data, .. }) = config.map(|it| it.source.clone()) {
            match last_good.get().await? {
                Some(stored) if (&stored.data, &stored.binary_data) == (&data, &binary_data) => {}
                // Applying would leave the keys that somebody else has added.
                Some(stored) => drop(writes.replace(&ConfigMap { data, binary_data, ..stored }).await?),
                None => drop(writes.apply(&ConfigMap { data, binary_data, ..last_good.empty() }).await?),
            }
        }
        tokio::select! {
            Ok(()) = configs.changed() => {}
            Some(_) = changes.recv() => {}
            else => return Ok(()),
        }
    }
}
