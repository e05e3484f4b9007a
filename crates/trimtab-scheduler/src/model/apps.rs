//! Applications from first pod to last, and the unbound pods that are kept out of any.

use std::time::Duration;

use trimtab::Key;

use super::{
    Core, Deed, Notice, PodId, PodRef, Reason, Timer,
    queues::{App, AppId, AppState, Submitter},
};
use crate::{
    facts::{GangText, PodFacts, Standing, Submission, Text},
    time::Time,
};

/// How long an application without pods is kept, in case another comes.
const COMPLETING: Duration = Duration::from_secs(30);
/// A rejection cannot be taken back, and the queue that would take the pod may have been configured just before
/// it, on another watch. So we wait this long first.
const SECOND_THOUGHTS: Duration = Duration::from_secs(1);

pub(super) struct Outsider {
    pub uid: Text,
    pub state: Outside,
}

pub(super) enum Outside {
    /// Its namespace has not been seen, or no queue takes it. In the second case it is rejected at that time.
    Unplaced(Box<PodFacts>, Option<Time>),
    Failing,
    /// Its requests are being put back, unless this keeps them from it.
    Restoring(Option<Reason>),
}

impl Core {
    /// Takes in a pod that is not in the books. `before` is what was known of a pod of its name.
    pub(super) fn admit(&mut self, facts: Box<PodFacts>, before: Option<&Outsider>) {
        let Some(submission) = &facts.submission else { return self.insert(*facts, None) };
        let pod = PodRef { key: facts.key.clone(), uid: facts.uid.clone() };
        let before = before.filter(|it| it.uid == pod.uid).map(|it| &it.state);
        let state = match (&facts.standing, before) {
            (Standing::Lowered, Some(Outside::Restoring(problem))) => Outside::Restoring(problem.clone()),
            (Standing::Lowered, _) => {
                self.act(pod.clone(), Deed::Restore);
                Outside::Restoring(None)
            }
            (Standing::Unbound { .. }, Some(Outside::Failing)) => Outside::Failing,
            (Standing::Unbound { .. }, _) if !self.namespaces.contains_key(&facts.footprint.namespace) => {
                Outside::Unplaced(facts, None)
            }
            _ => match (self.application_for(&facts, submission), before) {
                (Ok(app), _) => return self.insert(*facts, Some(app)),
                (Err(cause), Some(Outside::Unplaced(_, Some(at)))) if *at <= self.now => {
                    self.note_rejection(&facts, submission, &cause);
                    return self.fail(pod, "ApplicationRejected", cause.into());
                }
                (Err(_), Some(Outside::Unplaced(_, Some(at)))) => Outside::Unplaced(facts, Some(*at)),
                (Err(_), _) => {
                    self.set_timer(self.now + SECOND_THOUGHTS, Timer::Outsider(pod.key.clone()));
                    Outside::Unplaced(facts, Some(self.now + SECOND_THOUGHTS))
                }
            },
        };
        self.outsiders.insert(pod.key, Outsider { uid: pod.uid, state });
    }

    /// Ends an unbound pod that is not in the books.
    pub(super) fn fail(&mut self, pod: PodRef, reason: &'static str, message: Text) {
        self.outsiders.insert(pod.key.clone(), Outsider { uid: pod.uid.clone(), state: Outside::Failing });
        self.act(pod, Deed::Fail { reason, message });
    }

    /// Tries again, oldest first, the pods that had no queue.
    pub(super) fn readmit(&mut self, is_concerned: impl Fn(&Key) -> bool) {
        let unplaced =
            self.outsiders.iter().filter(|it| is_concerned(it.0)).filter_map(|(key, it)| match &it.state {
                Outside::Unplaced(facts, _) => Some((facts.submission.as_ref()?.created, key.clone())),
                Outside::Failing | Outside::Restoring(_) => None,
            });
        let mut unplaced: Vec<_> = unplaced.collect();
        unplaced.sort();
        for (_, key) in unplaced {
            self.readmit_one(&key);
        }
    }

    pub(super) fn readmit_one(&mut self, key: &Key) {
        if let Some(Outsider { state: Outside::Unplaced(facts, _), .. }) = self.outsiders.get(key) {
            self.set_pod(key, Some(facts.clone()));
        }
    }

    /// The pod's application, which is opened if this is its first pod. A bound pod always gets one.
    fn application_for(&mut self, facts: &PodFacts, submission: &Submission) -> Result<AppId, String> {
        let name = &facts.footprint.namespace;
        let id = submission.application(name, &facts.uid, self.config.settings.unique_app_ids);
        let key = (name.clone(), id);
        if let Some(app) = self.app_ids.get(&key) {
            return Ok(*app);
        }
        let namespace = self.namespaces.get(name).cloned().unwrap_or_default();
        let (queue, gang) =
            self.declarations.apply_to(name, &key.1).map(|it| (it.queue, it.gang)).unwrap_or_default();
        let submitter = Submitter {
            identity: submission.identity(),
            namespace: name.clone(),
            requested: queue.or_else(|| submission.queue.clone()),
            parent_queue: namespace.parent_queue,
        };
        let is_bound = matches!(facts.standing, Standing::Bound { .. });
        let queue = match self.queues.place(&submitter) {
            Err(_) if is_bound => self.queues.recovery(),
            placed => placed?,
        };
        let app = self.queues.open(App::new(
            key.1.clone(),
            submitter,
            facts.uid.clone(),
            submission.created,
            queue,
            self.now,
        ));
        if self.queues.take_terms(queue, &namespace.terms) {
            self.wake_held(app);
        }
        let mut warnings = Vec::from_iter(
            namespace.problem.map(|it| ("InvalidNamespace", format!("namespace {name}: {it}"))),
        );
        warnings.extend(self.queues.tenants.problem(name).map(|it| ("InvalidQuota", it)));
        match gang
            .as_ref()
            .or(submission.gang.as_ref())
            .filter(|_| self.config.settings.gangs)
            .map(GangText::parse)
        {
            Some(Ok(Some(spec))) => {
                if let Err(cause) = self.check_gang(app, &spec)
                    && !is_bound
                {
                    self.queues.close(app);
                    return Err(cause);
                }
                self.open_gang(app, spec);
            }
            Some(Err(cause)) => {
                warnings.push(("TaskGroupsError", format!("it is not scheduled as a gang: {cause}")));
            }
            Some(Ok(None)) | None => {}
        }
        for (reason, note) in warnings.into_iter().filter(|_| !is_bound) {
            let pod = PodRef { key: facts.key.clone(), uid: facts.uid.clone() };
            self.notices.push(Notice::Warning { pod, reason, note });
        }
        self.app_ids.insert(key, app);
        self.note_opening(app);
        Ok(app)
    }

    pub(super) fn review_app_of(&mut self, pod: PodId) {
        if let Some(member) = &self.pods[pod].member {
            let app = member.app;
            self.note_stage(pod);
            self.review_app(app);
        }
    }

    /// Brings an application's state in line with its pods.
    pub(super) fn review_app(&mut self, id: AppId) {
        let app = &mut self.queues.apps[id];
        let (was_counted, (since, before)) = (app.counted, app.state());
        let state = match before {
            AppState::Failing => before,
            _ if app.running > 0 => AppState::Running,
            _ if app.pods.len() == app.placeholders => AppState::Completing,
            AppState::Running | AppState::Resuming => before,
            _ => AppState::Accepted,
        };
        app.enter(state, self.now);
        let counted = app.used.pods > 0 || (was_counted && app.pending.pods > 0);
        if app.placeholders > 0 || app.gang.is_some() {
            self.untended.insert(id);
        }
        if app.pods.is_empty() {
            self.set_timer(if state == before { since } else { self.now } + COMPLETING, Timer::App(id));
        }
        self.note_state(id);
        self.queues.count(id, counted);
        if counted && !was_counted {
            // Its other pods may be held by the limit that it has now got under.
            self.wake_app(id);
        } else if was_counted && !counted {
            self.wake_held(id);
        }
    }

    pub(super) fn check_app(&mut self, id: AppId) {
        let Some(app) = self.queues.apps.get(id) else { return };
        if !app.pods.is_empty() {
            self.untended.insert(id);
        } else if app.state().0 + COMPLETING <= self.now {
            self.close_to_newcomers(id);
            self.untended.remove(&id);
            self.gathering.remove(&id);
            self.set_alarm(id, None);
            self.finish(id);
        }
    }

    /// Lets the next pod with this application's id start a new one.
    pub(super) fn close_to_newcomers(&mut self, id: AppId) {
        let app = &self.queues.apps[id];
        let key = (app.submitter.namespace.clone(), app.id.clone());
        if self.app_ids.get(&key) == Some(&id) {
            self.app_ids.remove(&key);
        }
    }
}
