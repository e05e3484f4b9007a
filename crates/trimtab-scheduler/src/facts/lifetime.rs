//! How long a pod says that it runs.

use std::time::Duration;

use trimtab::util::parse_duration;

use super::{Object, PodView};
use crate::{names, time::Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lifetime {
    /// In seconds: the lesser of its deadline and its predicted run time.
    runtime: Option<u32>,
    /// Its termination grace period in seconds, for which it keeps its room after that.
    grace: u32,
    /// Whether its containers are restarted when they succeed, so that it ends only when it is deleted.
    pub is_service: bool,
}

fn seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Lifetime {
    pub(super) fn read(Object { metadata, spec, .. }: &PodView) -> Self {
        let grace = seconds(Duration::from_secs(spec.termination_grace_period_seconds.max(0).unsigned_abs()));
        let mut lifetime = Self { runtime: None, grace, is_service: &*spec.restart_policy == "Always" };
        lifetime.limit(spec.active_deadline_seconds.map(Duration::from_secs));
        lifetime.limit(metadata.annotations.given(names::RUNTIME).and_then(parse_duration));
        lifetime
    }

    /// Lowers its run time to at most this. Zero states nothing.
    pub fn limit(&mut self, runtime: Option<Duration>) {
        self.runtime = runtime.map(seconds).filter(|it| *it > 0).into_iter().chain(self.runtime).min();
    }

    /// When it is to stop running.
    pub fn deadline(self, start: Time) -> Option<Time> {
        Some(start + Duration::from_secs(self.runtime?.into()))
    }

    /// When its room is free at the latest.
    pub fn end(self, start: Time) -> Option<Time> {
        Some(self.after_grace(self.deadline(start)?))
    }

    pub fn after_grace(self, deleted: Time) -> Time {
        deleted + Duration::from_secs(self.grace.into())
    }
}
