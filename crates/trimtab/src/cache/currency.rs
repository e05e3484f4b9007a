//! What a cache knows of being current: by proof, which a catch-up needs, or by its watch's silence.

use tokio::time::Instant;

use super::{Cache, Part, Wait, health::Health};
use crate::Key;

impl Cache {
    /// Records the proof that the part shows all that the server had at `time`.
    pub(crate) fn confirm(&self, part: &Part, time: Instant) {
        // A barrier can outlast its write only by our misjudging a selector. It must not do so for ever.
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

    /// Records that a watch opened at `time` has had no backlog. That keeps the part fresh, and proves nothing.
    pub(crate) fn assume_current(&self, part: &Part, time: Instant) {
        self.update(|state| {
            if let Some(health) = state.health(part) {
                health.current_at = health.current_at.max(Some(time));
                health.error = None;
            }
        });
    }

    /// Whether a catch-up waits for the part, or a write of ours is overdue in it.
    pub(crate) fn needs_proof(&self, part: &Part, now: Instant) -> bool {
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

    pub(crate) fn count(&self, part: &Part) -> usize {
        self.state.read().store.entries(part.namespace()).count()
    }

    /// Why the controllers that depend on it may be waiting, if they may.
    pub(crate) fn hold_up(&self, absence_counts: bool) -> Option<String> {
        let (asked, state) = (self.last_catch_up(), self.state.read());
        let Some(parts) = &state.parts else {
            let error = self.reach.error().map(|error| format!(": {error}")).unwrap_or_default();
            return Some(format!("its namespaces are not known yet{error}"));
        };
        let stale_after = self.api.settings().stale_after;
        let problem = |health: &Health| match health {
            Health { absent: true, .. } => absence_counts.then_some("the resource is not served"),
            Health { listed: false, .. } => Some("its first list is not complete"),
            _ if health.confirmed_at < asked => Some("it has not caught up with the server"),
            _ => health.current_at.filter(|time| time.elapsed() > stale_after).map(|_| "it is stale"),
        };
        let troubled = parts.values().filter_map(|health| Some((problem(health)?, health.error.as_ref())));
        let (problem, error) = troubled.max_by_key(|(_, error)| error.is_some())?;
        Some(error.map_or_else(|| problem.to_owned(), |error| format!("{problem}: {error}")))
    }
}
