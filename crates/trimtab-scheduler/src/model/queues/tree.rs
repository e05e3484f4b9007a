//! How queues come and go: from the configuration, on demand, and when they are empty.

use super::{App, AppId, Origin, Policy, Queue, QueueChange, QueueId, Queues, ROOT};
use crate::{
    config::{Partition, PreemptionPolicy, QueueConfig, Terms},
    facts::{NamespaceTerms, lower},
    work,
};

impl Queues {
    /// Applications keep their queues. One that is no longer configured drains.
    pub fn configure(&mut self, partition: &Partition) {
        if self.all.is_empty() {
            self.all.insert(Queue { path: "root".into(), ..Queue::default() });
        }
        // Limits decide which group an application is charged to, and policies its place in the order.
        let apps = self.apps.ids();
        for app in &apps {
            self.detach(*app);
        }
        self.rules.clone_from(&partition.rules);
        for (_, queue) in self.all.iter_mut().filter(|it| it.1.origin == Origin::Configured) {
            queue.origin = Origin::Draining;
        }
        self.adopt(ROOT, &partition.root);
        self.inherit(ROOT);
        for app in apps {
            self.attach(app);
        }
        for id in self.all.ids() {
            self.prune(id);
        }
    }

    fn adopt(&mut self, id: QueueId, config: &QueueConfig) {
        let queue = &mut self.all[id];
        queue.origin = Origin::Configured;
        queue.is_parent = config.is_parent;
        queue.acls = [config.submit_acl.clone(), config.admin_acl.clone()];
        queue.configured = config.terms.clone();
        queue.limits.clone_from(&config.limits);
        queue.template.clone_from(&config.template);
        for child in &config.children {
            let id = self.child(id, &child.name, Origin::Configured);
            self.adopt(id, child);
        }
    }

    /// The child of this name, made with `origin` if it is missing.
    pub(super) fn child(&mut self, parent: QueueId, name: &str, origin: Origin) -> QueueId {
        if let Some(id) = self.all[parent].children.get(name) {
            return *id;
        }
        let path = format!("{}.{name}", self.all[parent].path).into();
        let id = self.all.insert(Queue { path, parent: Some(parent), origin, ..Queue::default() });
        self.all[parent].children.insert(name.into(), id);
        let path = self.all[id].path.clone();
        self.changes.push(QueueChange { path, is_added: true, is_dynamic: origin != Origin::Configured });
        id
    }

    /// Fills in, for a queue and all below it, what they take from above.
    pub(super) fn inherit(&mut self, id: QueueId) {
        work::spend(work::POD / 4);
        let above = self.all[id].parent.map_or_else(Policy::default, |parent| self.all[parent].policy);
        let mut terms = self.given_terms(id);
        work::spend(terms.max.0.len() + terms.guaranteed.0.len());
        let declared = self.all[id].tenant.as_ref().map(|it| self.tenants.terms(it)).unwrap_or_default();
        lower(&mut terms.max, &declared.max);
        terms.guaranteed.0.extend(declared.guaranteed.0);
        let queue = &mut self.all[id];
        (queue.terms, queue.weight) = (terms, declared.weight);
        self.unranked.extend(&queue.apps);
        let own = &queue.terms.properties;
        queue.policy = Policy {
            order: declared.order.or(own.application_order).unwrap_or(above.order),
            priority_preempts: own.priority_preempts.or(above.priority_preempts),
            priority_first: own.priority_first.unwrap_or(above.priority_first),
            shielded: above.shielded || own.preemption == PreemptionPolicy::Disabled,
            preemption_delay: own.preemption_delay.unwrap_or(above.preemption_delay),
            quota_preemption_delay: own.quota_preemption_delay.unwrap_or(above.quota_preemption_delay),
        };
        for child in queue.children.values().copied().collect::<Vec<_>>() {
            self.inherit(child);
        }
    }

    /// A queue's terms from the file, or else from a template and a namespace's annotations.
    fn given_terms(&self, id: QueueId) -> Terms {
        let queue = &self.all[id];
        if queue.origin != Origin::Dynamic {
            return queue.configured.clone();
        } else if queue.is_parent {
            return Terms::default();
        }
        let mut terms = self.path(id).find_map(|it| it.1.template.clone()).unwrap_or_default();
        if queue.tenant.is_none() {
            let NamespaceTerms { max, guaranteed, max_applications } = queue.from_namespace.clone();
            terms.max = max.unwrap_or(terms.max);
            terms.guaranteed = guaranteed.unwrap_or(terms.guaranteed);
            terms.max_applications = max_applications.or(terms.max_applications);
        }
        terms
    }

    /// Lets a namespace set the terms of a dynamic queue. Returns whether they changed.
    pub fn take_terms(&mut self, id: QueueId, terms: &NamespaceTerms) -> bool {
        let queue = &mut self.all[id];
        // A namespace that sets nothing does not lift what another has set on a queue that they share.
        let applies = queue.origin == Origin::Dynamic
            && *terms != NamespaceTerms::default()
            && queue.from_namespace != *terms;
        if applies {
            queue.from_namespace = terms.clone();
            self.inherit(id);
        }
        applies
    }

    /// Removes a queue that is empty and not configured, and then such ancestors.
    fn prune(&mut self, mut id: QueueId) {
        while let Some(queue) = self.all.get(id)
            && let Some(parent) = queue.parent
            && queue.origin != Origin::Configured
            && queue.apps.is_empty()
            && queue.children.is_empty()
        {
            let is_dynamic = queue.origin != Origin::Draining;
            self.changes.push(QueueChange { path: queue.path.clone(), is_added: false, is_dynamic });
            let path = self.all.remove(id).path;
            let above = &mut self.all[parent];
            above.children.remove(&path[above.path.len() + 1..]);
            id = parent;
        }
    }

    pub fn open(&mut self, app: App) -> AppId {
        let id = self.apps.insert(app);
        self.attach(id);
        id
    }

    /// Lets the next pod with this application's id start a new one.
    pub fn close_to_newcomers(&mut self, id: AppId) {
        let key = (self.apps[id].submitter.namespace.clone(), self.apps[id].id.clone());
        if self.open_apps.get(&key) == Some(&id) {
            self.open_apps.remove(&key);
        }
    }

    /// Removes an application that has no pods.
    pub fn close(&mut self, id: AppId) -> App {
        self.book(id, 1.0);
        self.detach(id);
        let app = self.apps.remove(id);
        self.prune(app.queue);
        app
    }

    pub fn relocate(&mut self, id: AppId, to: QueueId) {
        self.detach(id);
        let from = std::mem::replace(&mut self.apps[id].queue, to);
        self.attach(id);
        self.prune(from);
    }
}
