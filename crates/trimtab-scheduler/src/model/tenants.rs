//! Keeps applications in their tenants' queues while namespaces move and quotas change.

use trimtab::Key;

use super::{
    Core, Timer,
    queues::{App, Queues},
};
use crate::facts::{TenantTerms, Text};

impl Core {
    pub(super) fn set_ancestors(&mut self, key: &Key, ancestors: Vec<Text>) {
        let concerned = self.queues.tenants.set_ancestors(&key.name().into(), ancestors);
        if concerned.is_empty() {
            return;
        }
        if self.resettle(|_, app| concerned.contains(&app.submitter.namespace)) {
            self.reconsider();
        }
        self.readmit(|pod| concerned.iter().any(|it| pod.namespace() == Some(it)));
    }

    pub(super) fn set_quota(&mut self, key: &Key, terms: Option<TenantTerms>) {
        let namespace = key.namespace().unwrap_or_default().into();
        if self.queues.tenants.set_quota(&namespace, key.name(), terms) {
            self.queues.restate(&namespace);
            self.resettle(|_, app| app.submitter.namespace == namespace);
            self.readmit(|pod| pod.namespace() == key.namespace());
            self.reconsider();
        }
    }

    /// Moves the chosen applications to the queue that they would get now, if there is one. Returns whether it chose any.
    pub(super) fn resettle(&mut self, is_chosen: impl Fn(&Queues, &App) -> bool) -> bool {
        let chosen = self.queues.apps.iter().filter(|it| is_chosen(&self.queues, it.1));
        let chosen: Vec<_> = chosen.map(|(id, app)| (id, app.submitter.clone())).collect();
        for (app, submitter) in &chosen {
            if let Ok(queue) = self.queues.place(submitter) {
                self.queues.relocate(*app, queue);
                if let Some(namespace) = self.namespaces.get(&submitter.namespace) {
                    self.queues.take_terms(queue, &namespace.terms);
                }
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
