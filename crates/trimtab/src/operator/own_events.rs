//! The versions that a run has written and taken into account, so that their events need no further run.

use parking_lot::Mutex;

use crate::{Event, cache::version_number, recent::Recent};

/// A version that is forgotten, or whose event comes first, only costs that run.
#[derive(Default)]
pub(super) struct OwnEvents(Mutex<Recent<1024>>);

fn number(version: &str) -> Option<u64> {
    version_number(version)?.try_into().ok()
}

impl OwnEvents {
    pub(super) fn expect(&self, version: &str) {
        number(version).inspect(|it| self.0.lock().insert(*it));
    }

    pub(super) fn is_news(&self, event: &Event<()>) -> bool {
        let is_write = matches!(event, Event::Added(_) | Event::Updated { .. });
        !(is_write && number(event.object().resource_version()).is_some_and(|it| self.0.lock().remove(it)))
    }
}
