//! The settings of a connection to one cluster, and their defaults.

use std::{sync::Arc, time::Duration};

use super::transport::Keepalive;
use crate::ConfigError;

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
    /// How long a watch may be idle before it is reopened. A third of the stale age allows one failed attempt.
    pub(crate) fn confirm_after(&self) -> Duration {
        self.stale_after / 3
    }
}

fn is_manager_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(super) fn check(settings: &Settings) -> Result<(), ConfigError> {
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
        return Err(ConfigError::new(setting, format!("{span:?} must be above zero and at most 24 hours")));
    }
    let rules = [
        (
            is_manager_name(&settings.field_manager),
            "field manager",
            "it must be 1 to 128 visible ASCII characters",
        ),
        (settings.stale_after >= Duration::from_secs(3), "stale age", "it must be at least 3 s"),
        (first <= longest, "watch backoff", "the initial backoff exceeds the maximum"),
        (settings.page_size > 0, "page size", "it must be at least 1"),
    ];
    match rules.into_iter().find(|(holds, ..)| !holds) {
        Some((_, setting, problem)) => Err(ConfigError::new(setting, problem)),
        None => Ok(()),
    }
}
