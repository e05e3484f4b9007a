//! A cluster's settings and their defaults.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;

use super::{
    Cluster, Inner,
    recovery::Recovery,
    transport::{Keepalive, Transport},
};
use crate::{ConfigError, cache::Registry, observe::ClientMetrics, write::Sets};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) name: Arc<str>,
    /// The executable's name, unless one was chosen.
    pub(crate) field_manager: String,
    pub(crate) is_field_manager_chosen: bool,
    pub(crate) request_timeout: Duration,
    pub(crate) keepalive: Keepalive,
    pub(crate) stale_after: Duration,
    pub(crate) read_wait: Duration,
    pub(crate) watch_backoff: (Duration, Duration),
    pub(crate) page_size: u32,
    pub(crate) streaming_lists: bool,
    pub(crate) protobuf: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let program =
            std::env::current_exe().ok().and_then(|path| Some(path.file_stem()?.to_str()?.to_owned()));
        Self {
            name: "local".into(),
            field_manager: program
                .filter(|name| is_manager_name(name))
                .unwrap_or_else(|| "trimtab".to_owned()),
            is_field_manager_chosen: false,
            request_timeout: Duration::from_secs(30),
            keepalive: Keepalive { idle: Duration::from_secs(25), timeout: Duration::from_secs(15) },
            stale_after: Duration::from_secs(90),
            read_wait: Duration::from_secs(10),
            watch_backoff: (Duration::from_millis(800), Duration::from_secs(30)),
            page_size: 500,
            streaming_lists: true,
            protobuf: true,
        }
    }
}

impl Settings {
    /// The silence after which a watch is reopened to confirm it. A third of the stale age leaves
    /// room for one attempt to fail.
    pub(crate) fn confirm_after(&self) -> Duration {
        self.stale_after / 3
    }
}

/// Describes a [`Cluster`].
#[must_use]
pub struct ClusterBuilder {
    config: kube::Config,
    settings: Settings,
}

impl ClusterBuilder {
    pub(super) fn new(config: kube::Config) -> Self {
        Self { config, settings: Settings::default() }
    }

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

    /// The deadline of a get or a write, retries included, and the longest silence within a list.
    /// Default: 30 s. Below the time that admission webhooks may take, writes land but seem to fail.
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

    /// The first and the longest pause of a failing watch. Default: 0.8 s and 30 s. Shorter pauses
    /// press harder on a server that is already in trouble. The end of an outage ends the pause anyway.
    pub fn watch_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.watch_backoff = (first, longest);
        self
    }

    /// Objects in each page of a list. Default: 500. Pages are parsed as they arrive, so a larger one
    /// costs the server memory, not us.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.settings.page_size = objects;
        self
    }

    /// Whether to try a streaming list before a paged one. Default: yes, as it spares the server's memory.
    pub fn streaming_lists(mut self, enabled: bool) -> Self {
        self.settings.streaming_lists = enabled;
        self
    }

    /// Whether to ask for protobuf for built-in kinds. Default: yes. JSON gives the same data for
    /// several times the CPU.
    pub fn protobuf(mut self, enabled: bool) -> Self {
        self.settings.protobuf = enabled;
        self
    }

    /// Checks the settings and reads the credentials. Nothing connects until it is used.
    /// The cluster's tasks will run on the tokio runtime that this is called in.
    pub fn build(self) -> Result<Cluster, ConfigError> {
        let Self { config, settings } = self;
        check(&settings)?;
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| ConfigError::new("place to build a cluster", "there is no tokio runtime"))?;
        let user_agent = format!("{} trimtab/{}", settings.field_manager, env!("CARGO_PKG_VERSION"));
        Ok(Cluster(Arc::new(Inner {
            user_agent: user_agent
                .parse()
                .map_err(|_| ConfigError::new("field manager", "it is not text"))?,
            runtime,
            transport: RwLock::new(Arc::new(Transport::new(config, settings.keepalive)?)),
            informers: Registry::default(),
            child_sets: Sets::default(),
            recovery: Recovery::new(),
            program: Arc::default(),
            minor: u32::MAX.into(),
            minor_asked: tokio::sync::Mutex::default(),
            warnings: parking_lot::Mutex::default(),
            metrics: ClientMetrics::default(),
            settings,
        })))
    }
}

fn is_manager_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
}

fn check(settings: &Settings) -> Result<(), ConfigError> {
    const DAY: Duration = Duration::from_hours(24);
    let Settings { keepalive, watch_backoff: (first, longest), .. } = *settings;
    let spans = [
        ("request timeout", settings.request_timeout),
        ("keepalive", keepalive.idle),
        ("keepalive", keepalive.timeout),
        ("stale age", settings.stale_after),
        ("read wait", settings.read_wait),
        ("watch backoff", first),
        ("watch backoff", longest),
    ];
    if let Some((setting, span)) = spans.into_iter().find(|(_, span)| span.is_zero() || *span > DAY) {
        return Err(ConfigError::new(setting, format!("{span:?} is not above zero and within a day")));
    }
    let rules = [
        (
            is_manager_name(&settings.field_manager),
            "field manager",
            "it must be 1 to 128 visible ASCII characters",
        ),
        (settings.stale_after >= Duration::from_secs(3), "stale age", "it must be at least 3 s"),
        (first <= longest, "watch backoff", "the first pause is longer than the longest"),
        (settings.page_size > 0, "page size", "it must be at least 1"),
    ];
    match rules.into_iter().find(|(holds, ..)| !holds) {
        Some((_, setting, problem)) => Err(ConfigError::new(setting, problem)),
        None => Ok(()),
    }
}
