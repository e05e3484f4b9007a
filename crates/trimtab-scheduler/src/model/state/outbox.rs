//! The writes and notices that have been decided, until the shell takes them.

use std::collections::{BTreeMap, VecDeque};

use trimtab::Key;

use super::Pod;
use crate::{
    action::{Action, Notice, PodRef, Write},
    time::Time,
};

#[derive(Clone, Default)]
pub struct Outbox {
    pub actions: VecDeque<Action>,
    /// Actions on pods that exist only in memory. Their dialect takes them.
    pub in_memory: VecDeque<Action>,
    pub notices: Vec<Notice>,
    retries: BTreeMap<Time, Vec<Action>>,
}

sizes!(Outbox: retries);

impl Outbox {
    pub fn send(&mut self, pod: PodRef, write: Write) {
        self.actions.push_back(Action { pod, write, attempts: 0 });
    }

    /// As [`send`](Self::send), for a pod that may exist only in memory.
    pub fn send_for(&mut self, pod: &Pod, write: Write) {
        let is_in_memory = pod.member.as_ref().is_some_and(|it| it.is_in_memory);
        let actions = if is_in_memory { &mut self.in_memory } else { &mut self.actions };
        actions.push_back(Action { pod: pod.reference(), write, attempts: 0 });
    }

    pub fn retry_at(&mut self, at: Time, action: Action) {
        self.retries.entry(at).or_default().push(action);
    }

    pub fn release_retries(&mut self, now: Time) {
        while let Some(due) = self.retries.first_entry().filter(|it| *it.key() <= now) {
            self.actions.extend(due.remove());
        }
    }

    /// Has the shell look at the pod's wait reason again.
    pub fn note_waiting(&mut self, key: Key) {
        self.notices.push(Notice::Waiting(key));
    }

    pub fn warn(&mut self, pod: PodRef, reason: &'static str, note: String) {
        self.notices.push(Notice::Warning { pod, reason, note });
    }
}
