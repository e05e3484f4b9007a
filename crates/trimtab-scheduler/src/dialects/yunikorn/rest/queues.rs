//! The tree of queues, and what each user and group uses in it.

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use serde_json::{Value, json};

use super::{Answer, HttpError, PARTITION, View, advance, amounts, bounds, lean, percentages};
use crate::{
    amounts::Bounds,
    config::{ApplicationOrder, PreemptionPolicy},
    facts::Text,
    model::{
        QueueId, ROOT,
        queues::{App, Origin, Queue, Usage},
    },
};

/// The properties that hold for the queues below too.
const INHERITED: [&str; 4] =
    ["application.sort.policy", "application.sort.priority", "preemption.delay", "quota.preemption.delay"];

/// As Go prints a duration: `1m30s`.
fn duration(time: Duration) -> String {
    let (minutes, mut text) = (time.as_secs() / 60, String::new());
    if minutes >= 60 {
        let _ = write!(text, "{}h", minutes / 60);
    }
    if minutes > 0 {
        let _ = write!(text, "{}m", minutes % 60);
    }
    format!("{text}{}s", Duration::new(time.as_secs() % 60, time.subsec_nanos()).as_secs_f64())
}

impl View<'_> {
    /// The least room that any maximum on a queue's path leaves.
    fn headroom(&self, id: QueueId) -> Bounds {
        let mut headroom = Bounds::default();
        for (id, queue) in self.queues.path(id) {
            for (resource, max) in self.max_of(id).0 {
                let room = max - queue.usage.used.get(&resource);
                headroom.lower(resource, room);
            }
        }
        headroom
    }

    pub(super) fn show_queue(&self, id: QueueId, with_subtree: bool) -> Answer {
        let (queue, max) = (&self.queues.all[id], self.max_of(id));
        let (terms, policy) = (&queue.terms, &queue.policy);
        let mut properties = BTreeMap::new();
        for (above, it) in self.queues.path(id) {
            let written = it.terms.properties.written.iter();
            for (key, value) in written.filter(|it| above == id || INHERITED.contains(&it.0.as_str())) {
                properties.entry(key).or_insert(value);
            }
        }
        let template = queue.template.as_ref().map(|it| {
            lean(json!({
                "maxApplications": it.max_applications,
                "maxResource": bounds(&it.max),
                "guaranteedResource": bounds(&it.guaranteed),
                "properties": it.properties.written,
            }))
        });
        let is_fifo = !queue.is_parent && policy.order == ApplicationOrder::Fifo;
        let plain = json!({
            "queuename": queue.path,
            "status": if queue.origin == Origin::Draining { "Draining" } else { "Active" },
            "partition": PARTITION,
            "parent": queue.parent.map(|it| &self.queues.all[it].path),
            "childNames": queue.children.values().map(|it| &self.queues.all[*it].path).collect::<Vec<_>>(),
            "isLeaf": !queue.is_parent,
            "isManaged": matches!(queue.origin, Origin::Configured | Origin::Draining),
            "maxResource": bounds(&max),
            "guaranteedResource": bounds(&terms.guaranteed),
            "allocatedResource": amounts(&queue.usage.used),
            "pendingResource": amounts(&queue.pending),
            "preemptingResource": amounts(&queue.leaving),
            "headroom": bounds(&self.headroom(id)),
            "absUsedCapacity": percentages(&queue.usage.used, max.iter()),
            "properties": properties,
            "template": template,
            "maxRunningApps": terms.max_applications,
            "runningApps": queue.usage.apps,
            "currentPriority": queue.priority().unwrap_or(i64::MIN).clamp(i32::MIN.into(), i32::MAX.into()),
            "sortingPolicy": if is_fifo { "fifo" } else { "fair" },
            "prioritySorting": policy.priority_first,
            "preemptionEnabled": !policy.shielded,
            "isPreemptionFence": terms.properties.preemption == PreemptionPolicy::Fence,
            "preemptionDelay": duration(policy.preemption_delay),
            "quotaPreemptionDelay": duration(policy.quota_preemption_delay),
            "isPriorityFence": terms.properties.priority_fence,
            "priorityOffset": terms.properties.priority_offset,
        });
        if !with_subtree || queue.children.is_empty() {
            return plain.into();
        }
        let (path, mut cursor) = (queue.path.clone(), None);
        let children = Answer::list(move |core, items| {
            let (_, child) = advance(&core.queues.all[core.queues.find(&path)?].children, &mut cursor)?;
            items.push(core.show_queue(*child, true));
            Some(())
        });
        Answer::object(plain, [("children", children)])
    }
}

/// Who has an account in each queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    User,
    Group,
}

impl Holder {
    fn accounts(self, queue: &Queue) -> &BTreeMap<Text, Usage> {
        if self == Self::User { &queue.users } else { &queue.groups }
    }

    fn runs(self, name: &str, app: &App) -> bool {
        app.counted
            && if self == Self::User {
                app.submitter.identity.user == name
            } else {
                app.group.as_deref() == Some(name)
            }
    }

    pub fn all(self) -> Answer {
        let mut cursor = None;
        Answer::list(move |core, items| {
            let (name, _) = advance(self.accounts(&core.queues.all[ROOT]), &mut cursor)?;
            core.spend(2 * (core.queues.all.len() + core.queues.apps.len()));
            items.push(self.show(core, name).ok()?.into());
            Some(())
        })
    }

    pub fn show(self, core: &View<'_>, name: &str) -> Result<Value, HttpError> {
        let mut apps = Vec::new();
        let missing = || HttpError::missing(if self == Self::User { "User" } else { "Group" }, name);
        let queues = self.show_in(core, ROOT, name, &mut apps).ok_or_else(missing)?;
        Ok(match self {
            Self::User => {
                let groups: BTreeMap<_, _> =
                    apps.iter().filter_map(|it| Some((&it.id, it.group.as_ref()?))).collect();
                json!({ "userName": name, "groups": groups, "queues": queues })
            }
            Self::Group => json!({ "groupName": name, "applications": ids(&apps), "queues": queues }),
        })
    }

    /// Adds the running applications of the subtree to `apps`.
    fn show_in<'c>(
        self,
        core: &'c View<'c>,
        id: QueueId,
        name: &str,
        apps: &mut Vec<&'c App>,
    ) -> Option<Value> {
        let queue = &core.queues.all[id];
        let (usage, before) = (self.accounts(queue).get(name)?, apps.len());
        apps.extend(queue.apps.iter().map(|it| &core.queues.apps[*it]).filter(|it| self.runs(name, it)));
        let children: Value =
            queue.children.values().filter_map(|it| self.show_in(core, *it, name, apps)).collect();
        let limit = if self == Self::User { queue.limits.of_user(name) } else { queue.limits.of_group(name) };
        Some(lean(json!({
            "queuePath": queue.path,
            "resourceUsage": amounts(&usage.used),
            "runningApplications": ids(&apps[before..]),
            "maxResources": limit.map(|it| bounds(&it.max)),
            "maxApplications": limit.and_then(|it| it.max_applications),
            "children": children,
        })))
    }
}

fn ids(apps: &[&App]) -> Value {
    apps.iter().map(|it| &*it.id).collect()
}
