//! The builder of a [`Cluster`].

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Cluster, Inner, Registry, child_sets::Sets};
use crate::{
    ConfigError,
    client::{ApiClient, Keepalive, Settings},
    install::Declared,
};

/// Builds a [`Cluster`].
#[must_use]
pub struct ClusterBuilder {
    config: kube::Config,
    settings: Settings,
}

impl Cluster {
    /// A builder for a connection made with `config`.
    pub fn builder(config: kube::Config) -> ClusterBuilder {
        ClusterBuilder { config, settings: Settings::default() }
    }
}

impl ClusterBuilder {
    /// The name in errors, metrics and cluster maps. Default: `local`.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Who owns the fields that we write; also the user agent. Default: the name of the [`Manager`](crate::Manager)
    /// that is built on this cluster, or until there is one the executable's.
    ///
    /// After a change, [`Children`](crate::Children) takes over its fields by itself. Move those of other applies with
    /// [`adopt_fields`](crate::Writes::adopt_fields).
    pub fn field_manager(mut self, name: &str) -> Self {
        name.clone_into(&mut self.settings.field_manager);
        self.settings.is_field_manager_chosen = true;
        self
    }

    /// The timeout of a get or a write, retries included, and of an idle list. Default: 30 s. If it is shorter than the
    /// admission webhooks' timeouts, a write may be reported as failed and still be stored.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.settings.request_timeout = timeout;
        self
    }

    /// Pings a connection that has been silent for `idle`, and drops it if no answer comes in `timeout`.
    /// Default: 25 s and 15 s. A short timeout drops healthy connections to a busy server.
    pub fn keepalive(mut self, idle: Duration, timeout: Duration) -> Self {
        self.settings.keepalive = Keepalive { idle, timeout };
        self
    }

    /// The age at which an informer is stale and its controllers pause. Default: 90 s; at least 3 s.
    /// Each quiet watch costs a request in every third of this time.
    pub fn stale_after(mut self, age: Duration) -> Self {
        self.settings.stale_after = age;
        self
    }

    /// How long a read from an informer waits for the first list or for our own writes before it
    /// fails. Default: 10 s. A longer wait holds a worker for longer when a watch is stuck.
    pub fn read_wait(mut self, wait: Duration) -> Self {
        self.settings.read_wait = wait;
        self
    }

    /// The initial and maximum backoff of a failing watch. Default: 0.8 s and 30 s. Shorter ones add load to a
    /// struggling server. Watches reconnect at once when an outage ends.
    pub fn watch_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.watch_backoff = (first, longest);
        self
    }

    /// Objects per page of a list. Default: 500. Larger pages cost memory only in the API server.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.settings.page_size = objects;
        self
    }

    /// Whether to try a streaming list before a paged one. Default: yes, as it spares the server's memory.
    pub fn streaming_lists(mut self, enabled: bool) -> Self {
        self.settings.streaming_lists = enabled;
        self
    }

    /// Whether to request protobuf for built-in kinds. Default: yes. JSON costs several times the CPU.
    pub fn protobuf(mut self, enabled: bool) -> Self {
        self.settings.protobuf = enabled;
        self
    }

    /// Checks the settings and reads the credentials. Nothing connects until it is used.
    /// The cluster's tasks will run on the tokio runtime that this is called in.
    pub fn build(self) -> Result<Cluster, ConfigError> {
        self.finish(None)
    }

    pub(super) fn finish(self, declared: Option<Mutex<Declared>>) -> Result<Cluster, ConfigError> {
        Ok(Cluster(Arc::new(Inner {
            api: ApiClient::new(self.config, self.settings)?,
            informers: Registry::new(declared.is_some()),
            declared,
            child_sets: Sets::default(),
            program: Arc::default(),
        })))
    }
}
