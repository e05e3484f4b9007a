//! A cache's freshness: confirmed against the server, or assumed while its watch is open and idle.

use tokio::time::Instant;

use super::{Cache, Partition, Wait, health::Health};
use crate::Key;

impl Cache {
    /// Records that the partition holds everything that the server had at `time`.
    pub(crate) fn confirm(&self, part: &Partition, time: Instant) {
        // If we evaluate a selector differently from the server, a barrier's event never comes, so it expires.
        let long_before = time.checked_sub(self.api.settings().read_wait);
        self.update(|state| {
            let Some(health) = state.health(part) else { return };
            health.confirm(time);
            health.error = None;
            state.barriers.forget(|namespace, wait| *wait == Wait::Confirmed && part.covers(namespace), time);
            if let Some(time) = long_before {
                state.barriers.forget(|namespace, _| part.covers(namespace), time);
            }
            state.release_all();
        });
    }

    /// Records that a watch opened at `time` had no backlog. That keeps the partition fresh, but does not confirm it.
    pub(crate) fn assume_current(&self, part: &Partition, time: Instant) {
        self.update(|state| {
            if let Some(health) = state.health(part) {
                health.current_at = health.current_at.max(Some(time));
                health.error = None;
            }
        });
    }

    /// Whether a catch-up is waiting for the partition, or one of our writes is overdue in it.
    pub(crate) fn needs_proof(&self, part: &Partition, now: Instant) -> bool {
        let (asked, state) = (self.last_catch_up(), self.state.read());
        let overdue = now.checked_sub(self.api.settings().read_wait);
        state.covering(part.namespace()).is_some_and(|health| health.confirmed_at < asked)
            || overdue.is_some_and(|time| state.barriers.holds_namespace(part.namespace(), time))
    }

    pub(crate) fn holds(&self, key: &Key, uid: &str, version: &str) -> bool {
        self.state
            .read()
            .store
            .get(key)
            .is_some_and(|slot| (slot.entry.uid(), slot.entry.version()) == (uid, version))
    }

    pub(crate) fn count(&self, part: &Partition) -> usize {
        self.state.read().store.entries(part.namespace()).count()
    }

    pub(crate) fn wait_reason(&self, absence_counts: bool) -> Option<String> {
        let (asked, state) = (self.last_catch_up(), self.state.read());
        let Some(parts) = &state.parts else {
            let error = self.scope.error().map(|error| format!(": {error}")).unwrap_or_default();
            return Some(format!("its namespaces are not known yet{error}"));
        };
        let stale_after = self.api.settings().stale_after;
        let problem = |health: &Health| match health {
            Health { absent: true, .. } => absence_counts.then_some("the resource is not served"),
            Health { listed: false, .. } => Some("the initial list has not finished"),
            _ if health.confirmed_at < asked => Some("it has not caught up with the server"),
            _ => health.current_at.filter(|time| time.elapsed() > stale_after).map(|_| "it is stale"),
        };
        let troubled = parts.values().filter_map(|health| Some((problem(health)?, health.error.as_ref())));
        let (problem, error) = troubled.max_by_key(|(_, error)| error.is_some())?;
        Some(error.map_or_else(|| problem.to_owned(), |error| format!("{problem}: {error}")))
    }
}
