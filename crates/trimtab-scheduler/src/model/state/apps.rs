//! An application's state, which follows its pods.

use std::{collections::BTreeSet, time::Duration};

use super::{AppId, AppState, BucketId, Change, PodId, Stage, State, Timer};
use crate::{facts::Text, work};

/// How long an application without pods is kept, in case another comes.
const COMPLETING: Duration = Duration::from_secs(30);
const GANG_FAILURE: &str = "its gang did not get all its room in time";

impl State {
    pub fn buckets_of(&self, app: AppId) -> BTreeSet<BucketId> {
        let bucket = |pod: &PodId| {
            if let Stage::Waiting(bucket) = self.pods[*pod].stage { Some(bucket) } else { None }
        };
        work::spend(self.queues.apps[app].pods.len());
        self.queues.apps[app].pods.iter().filter_map(bucket).collect()
    }

    /// Brings an application's state, and its place among the running ones, in line with its pods.
    pub fn refresh_app(&mut self, id: AppId) {
        let app = &self.queues.apps[id];
        let state = match app.state() {
            AppState::Failing => AppState::Failing,
            _ if app.running > 0 => AppState::Running,
            _ if !app.has_workload() => AppState::Completing,
            before @ (AppState::Running | AppState::Resuming) => before,
            _ => AppState::Accepted,
        };
        self.set_app_state(id, state);
        let app = &self.queues.apps[id];
        let was_counted = app.counted;
        let is_counted = app.used.pods > 0 || (was_counted && app.pending.pods > 0);
        if app.pods.is_empty() {
            self.timers.set(app.state_since() + COMPLETING, Timer::App(id));
        }
        self.queues.count(id, is_counted);
        if is_counted && !was_counted {
            // A limit on applications may have blocked its other pods.
            self.backlog.wake(self.buckets_of(id), &mut self.queues);
        } else if was_counted && !is_counted {
            self.backlog.wake_limited(id, &mut self.queues);
        }
    }

    pub fn set_app_state(&mut self, id: AppId, state: AppState) {
        let app = &mut self.queues.apps[id];
        app.enter(state, self.now);
        if app.journaled.replace(state) != Some(state) {
            self.history.add(Change::AppState(state), &app.id, None);
            // A failing application takes no more pods, so it is no longer found by its id.
            let ending = (state == AppState::Failing).then(|| (state, Some(GANG_FAILURE.into())));
            self.declarations.note(&app.submitter.namespace, &app.id, ending);
        }
    }

    /// Closes an application that has had no pod for a while, and tells whether it did.
    pub fn close_if_over(&mut self, id: AppId) -> bool {
        let Some(app) = self.queues.apps.get(id) else { return false };
        if !app.pods.is_empty() || self.now < app.state_since() + COMPLETING {
            return false;
        }
        let (leaf, has_failed) = (app.queue, app.state() == AppState::Failing);
        self.queues.close_to_newcomers(id);
        for tally in [&mut self.history.tally, &mut self.queues.all[leaf].tally] {
            *if has_failed { &mut tally.failed } else { &mut tally.completed } += 1;
        }
        let state = if has_failed { AppState::Failed } else { AppState::Completed };
        let (queue, cause) =
            (self.queues.all[leaf].path.clone(), has_failed.then(|| Text::from(GANG_FAILURE)));
        let app = self.queues.close(id);
        self.declarations.note(&app.submitter.namespace, &app.id, Some((state, cause.clone())));
        self.history.app_ended(app, queue, state, cause);
        self.history.take_queue_changes(&mut self.queues);
        true
    }
}
