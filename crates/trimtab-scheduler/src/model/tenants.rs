//! Keeps applications in their tenants' queues while namespaces move and quotas change.

use trimtab::Key;

use super::{Core, Timer};
use crate::facts::{TenantTerms, Text};

impl Core {
    pub(super) fn set_ancestors(&mut self, key: &Key, ancestors: Vec<Text>) {
        let concerned = self.queues.tenants.set_ancestors(&key.name().into(), ancestors);
        if !concerned.is_empty() && self.resettle(|namespace, _| concerned.contains(namespace)) {
            self.reconsider();
        }
        self.readmit(|pod| concerned.iter().any(|it| pod.namespace() == Some(it)));
    }

    pub(super) fn set_quota(&mut self, key: &Key, terms: Option<TenantTerms>) {
        let namespace = key.namespace().unwrap_or_default().into();
        if self.queues.tenants.set_quota(&namespace, key.name(), terms) {
            self.queues.restate(&namespace);
            self.resettle(|its, _| *its == namespace);
            self.readmit(|pod| pod.namespace() == key.namespace());
            self.reconsider();
        }
    }

    /// Moves applications to the queue that they would get now, if there is one. `is_concerned` is given each one's
    /// namespace, and whether that is a tenant's. Returns whether it chose any.
    pub(super) fn resettle(&mut self, is_concerned: impl Fn(&Text, bool) -> bool) -> bool {
        let queues = &self.queues;
        let chosen = queues.apps.iter().map(|(id, app)| (id, &app.submitter));
        let chosen = chosen.filter(|(_, it)| is_concerned(&it.namespace, queues.is_tenant(&it.namespace)));
        let chosen: Vec<_> = chosen.map(|(id, it)| (id, it.clone())).collect();
        for (app, submitter) in &chosen {
            if let Ok(queue) = self.queues.place(submitter) {
                self.queues.relocate(*app, queue);
            }
        }
        !chosen.is_empty()
    }

    /// Looks afresh at all that depends on the queues' terms.
    pub(super) fn reconsider(&mut self) {
        self.note_queues();
        self.review_waiting(true);
        self.set_timer(self.now, Timer::Quotas);
    }
}
