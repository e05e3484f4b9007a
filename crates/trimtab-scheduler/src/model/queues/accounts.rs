//! What each queue, user and group uses, and whether one more pod stays within their limits.

use std::collections::BTreeMap;

use super::{AppId, QueueId, Queues, shift};
use crate::{
    amounts::{Amount, Amounts, Bounds, Resource},
    config::{ANYONE, Limit},
    facts::Text,
    wait_reason::{Account, LimitCause, QueueLimit},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: Amounts,
    pub apps: u64,
}

/// The accounts that a pod's request can be in.
#[derive(Clone, Copy)]
pub enum Charge {
    /// With the pod's priority.
    Pending(i32),
    Used,
    /// Besides `Used`.
    Leaving,
}

/// A limit that a pod would pass.
pub struct Exceeded {
    pub queue: QueueId,
    /// Whose limit within the queue it is, if not the queue's own.
    account: Option<Account>,
    bound: Bound,
}

enum Bound {
    Applications(u64),
    Resource { resource: Resource, needed: Amount, maximum: Amount },
}

impl Exceeded {
    /// The resource, if it is one of which the queue's own maximum would have room with less in use.
    pub fn busy_resource(&self) -> Option<&Resource> {
        match &self.bound {
            Bound::Resource { resource, needed, maximum } if self.account.is_none() && needed <= maximum => {
                Some(resource)
            }
            _ => None,
        }
    }
}

impl Bound {
    fn of_resource((resource, maximum): (&Resource, Amount), request: &Amounts) -> Self {
        Self::Resource { resource: resource.clone(), needed: request.get(resource), maximum }
    }
}

impl Usage {
    fn shift(&mut self, by: &Self, up: bool) {
        shift(&mut self.used, &by.used, up);
        self.apps = if up { self.apps + by.apps } else { self.apps - by.apps };
    }

    fn shift_in(accounts: &mut BTreeMap<Text, Self>, name: &str, by: &Self, up: bool) {
        match accounts.get_mut(name) {
            Some(usage) => {
                usage.shift(by, up);
                if *usage == Self::default() {
                    accounts.remove(name);
                }
            }
            None if *by == Self::default() => {}
            None => drop(accounts.insert(name.into(), by.clone())),
        }
    }

    fn passes(&self, max: &Bounds, max_apps: Option<u64>, request: &Amounts, is_new: bool) -> Option<Bound> {
        match max_apps.filter(|most| is_new && self.apps >= *most) {
            Some(most) => Some(Bound::Applications(most)),
            None => {
                max.passed_by(&self.used, request).next().map(|passed| Bound::of_resource(passed, request))
            }
        }
    }
}

impl Queues {
    /// Adds a pod's request to one account of its application and of every queue above, or takes it away.
    pub fn charge(&mut self, id: AppId, charge: Charge, request: &Amounts, up: bool) {
        self.unranked.insert(id);
        self.charge_tentatively(id, charge, request, up);
    }

    /// The same without changing the order, for a charge that is undone before the next pod's turn.
    pub fn charge_tentatively(&mut self, id: AppId, charge: Charge, request: &Amounts, up: bool) {
        let app = &mut self.apps[id];
        let queue = app.queue;
        match charge {
            Charge::Pending(priority) => {
                app.priorities.add(priority, if up { 1 } else { -1 });
                shift(&mut app.pending, request, up);
                self.along_path(queue, |queue| shift(&mut queue.pending, request, up));
            }
            Charge::Leaving => {
                shift(&mut app.leaving, request, up);
                self.along_path(queue, |queue| shift(&mut queue.leaving, request, up));
            }
            Charge::Used => {
                shift(&mut app.used, request, up);
                self.shift_usage(id, &Usage { used: request.clone(), apps: 0 }, up);
            }
        }
    }

    /// Counts a pod that has a node in or out of its leaf's priorities, and has the order computed again.
    pub fn count_running(&mut self, id: AppId, priority: i32, up: bool) {
        let (app, times) = (&mut self.apps[id], if up { 1 } else { -1 });
        app.running_priorities.add(priority, times);
        self.all[app.queue].running_priorities.add(priority, times);
        self.unranked.insert(id);
    }

    /// Counts an application among the running ones, or no longer.
    pub fn count(&mut self, id: AppId, counted: bool) {
        if std::mem::replace(&mut self.apps[id].counted, counted) != counted {
            self.shift_usage(id, &Usage { used: Amounts::default(), apps: 1 }, counted);
        }
    }

    fn shift_usage(&mut self, id: AppId, by: &Usage, up: bool) {
        let app = &self.apps[id];
        let mut next = Some(app.queue);
        while let Some(queue) = next.map(|id| &mut self.all[id]) {
            queue.usage.shift(by, up);
            Usage::shift_in(&mut queue.users, &app.submitter.identity.user, by, up);
            if let Some(group) = &app.group {
                Usage::shift_in(&mut queue.groups, group, by, up);
            }
            next = queue.parent;
        }
    }

    pub(super) fn attach(&mut self, id: AppId) {
        let app = &self.apps[id];
        let limits = || self.path(app.queue).map(|it| &it.1.limits);
        let named = limits().find_map(|it| it.first_named(&app.submitter.identity.groups));
        let pooled = || limits().any(|it| it.of_group(ANYONE).is_some()).then_some(ANYONE);
        self.apps[id].group = named.or_else(pooled).map(Text::from);
        self.all[self.apps[id].queue].apps.insert(id);
        self.shift_all(id, true);
        self.unranked.insert(id);
    }

    pub(super) fn detach(&mut self, id: AppId) {
        self.all[self.apps[id].queue].apps.remove(&id);
        self.shift_all(id, false);
        self.unlist(id);
    }

    fn shift_all(&mut self, id: AppId, up: bool) {
        let app = &self.apps[id];
        for (priority, count) in app.running_priorities.iter() {
            self.all[app.queue]
                .running_priorities
                .add(*priority, count.cast_signed() * if up { 1 } else { -1 });
        }
        let (queue, pending, leaving) = (app.queue, app.pending.clone(), app.leaving.clone());
        self.shift_usage(id, &Usage { used: app.used.clone(), apps: app.counted.into() }, up);
        self.along_path(queue, |queue| {
            shift(&mut queue.pending, &pending, up);
            shift(&mut queue.leaving, &leaving, up);
        });
    }

    /// Whether an application may place this much more.
    pub fn check(&self, id: AppId, request: &Amounts) -> Result<(), Exceeded> {
        self.check_with(id, request, |_, _| false)
    }

    /// The same, where `waives` can excuse a queue's own maximum of a resource.
    pub fn check_with(
        &self,
        id: AppId,
        request: &Amounts,
        waives: impl Fn(QueueId, &Resource) -> bool,
    ) -> Result<(), Exceeded> {
        let (app, none) = (&self.apps[id], Usage::default());
        for (id, queue) in self.path(app.queue) {
            let refusal = |account, bound| Err(Exceeded { queue: id, account, bound });
            if let Some(bound) =
                queue.usage.passes(&Bounds::default(), queue.terms.max_applications, request, !app.counted)
            {
                return refusal(None, bound);
            }
            if let Some(passed) =
                queue.terms.max.passed_by(&queue.usage.used, request).find(|it| !waives(id, it.0))
            {
                return refusal(None, Bound::of_resource(passed, request));
            }
            let passes = |limit: Option<&Limit>, usage: Option<&Usage>| {
                usage.unwrap_or(&none).passes(&limit?.max, limit?.max_applications, request, !app.counted)
            };
            let user = &*app.submitter.identity.user;
            if let Some(bound) = passes(queue.limits.of_user(user), queue.users.get(user)) {
                return refusal(Some(Account::User(user.into())), bound);
            }
            if let Some(group) = &app.group
                && let Some(bound) = passes(queue.limits.of_group(group), queue.groups.get(group))
            {
                return refusal(Some(Account::Group(group.clone())), bound);
            }
        }
        Ok(())
    }

    pub fn describe(&self, Exceeded { queue, account, bound }: &Exceeded) -> QueueLimit {
        let cause = match *bound {
            Bound::Applications(most) => LimitCause::Applications(most),
            Bound::Resource { ref resource, needed, maximum } => {
                let shortage = resource.shortage(needed, maximum);
                if needed > maximum { LimitCause::TooLarge(shortage) } else { LimitCause::NoRoom(shortage) }
            }
        };
        QueueLimit { queue: self.all[*queue].path.clone(), account: account.clone(), for_gang: false, cause }
    }
}
