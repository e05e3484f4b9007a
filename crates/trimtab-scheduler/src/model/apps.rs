//! Applications from first pod to last, and the unbound pods that are kept out of any.

use std::time::Duration;

use trimtab::Key;

use super::{
    Core, Deed, Notice, PodId, PodRef, Reason, Timer,
    queues::{App, AppId, AppState, Submitter},
};
use crate::{
    facts::{GangError, GangText, PodFacts, Standing, Submission, Text},
    limits::SizeLimit,
    time::Time,
    work,
};

/// How long an application without pods is kept, in case another comes.
const COMPLETING: Duration = Duration::from_secs(30);
/// A rejection cannot be taken back, and the queue that would take the pod may have been configured just before
/// it, on another watch. So we wait this long first.
const SECOND_THOUGHTS: Duration = Duration::from_secs(1);
/// How often a rejected pod that waits is tried again. A new configuration has it tried at once, but nothing tells it
/// that a queue has drained or that another pod has opened its application.
const RETRY_REJECTED: Duration = Duration::from_secs(30);

pub(super) struct Outsider {
    pub uid: Text,
    pub state: Outside,
}

pub(super) enum Outside {
    /// Its namespace has not been seen, or no queue takes it. In the second case it is rejected at that time.
    Unplaced(Box<PodFacts>, Option<Time>),
    /// It waits, since its controller would answer each failed pod with another.
    Rejected {
        facts: Box<PodFacts>,
        cause: Text,
        retry: Time,
    },
    Oversized(SizeLimit),
    Failing,
    /// Its requests are being put back, unless this keeps them from it.
    Restoring(Option<Reason>),
}

impl Outside {
    /// The pod, if it is to be tried again.
    fn retried(&self) -> Option<&PodFacts> {
        match self {
            Self::Unplaced(facts, _) | Self::Rejected { facts, .. } => Some(facts),
            Self::Oversized(_) | Self::Failing | Self::Restoring(_) => None,
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Rejected { cause, .. } => {
                Some(Reason::held(format!("its application is rejected: {cause}")))
            }
            Self::Oversized(limit) => Some(Reason::held(format!("it has {limit}"))),
            Self::Restoring(reason) => reason.clone(),
            Self::Unplaced(..) | Self::Failing => None,
        }
    }
}

impl Core {
    /// Takes in a pod that is not in the books. `before` is what was known of a pod of its name.
    pub(super) fn admit(&mut self, facts: Box<PodFacts>, before: Option<&Outsider>) {
        let Some(submission) = &facts.submission else { return self.insert(*facts, None) };
        work::spend(work::POD);
        let pod = PodRef { key: facts.key.clone(), uid: facts.uid.clone() };
        let before = before.filter(|it| it.uid == pod.uid).map(|it| &it.state);
        let state = match (&facts.standing, before) {
            (Standing::Lowered, Some(Outside::Restoring(problem))) => Outside::Restoring(problem.clone()),
            (Standing::Lowered, _) => {
                self.act(pod.clone(), Deed::Restore);
                Outside::Restoring(None)
            }
            (Standing::Unbound { .. } | Standing::Oversized(_), Some(Outside::Failing)) => Outside::Failing,
            (Standing::Oversized(limit), _) => Outside::Oversized(*limit),
            (Standing::Unbound { .. }, _) if !self.namespaces.contains_key(&facts.footprint.namespace) => {
                Outside::Unplaced(facts, None)
            }
            _ => match (self.application_for(&facts, submission), before) {
                (Ok(app), _) => return self.insert(*facts, Some(app)),
                (Err(cause), Some(Outside::Unplaced(_, Some(at)))) if *at <= self.now => {
                    self.note_rejection(&facts, submission, &cause);
                    if !submission.is_replaced {
                        return self.fail(pod, "ApplicationRejected", cause.into());
                    }
                    self.keep_rejected(facts, &cause, self.now)
                }
                (Err(cause), Some(Outside::Rejected { retry, .. })) => {
                    self.keep_rejected(facts, &cause, *retry)
                }
                (Err(_), Some(Outside::Unplaced(_, Some(at)))) => Outside::Unplaced(facts, Some(*at)),
                (Err(_), _) => {
                    self.set_timer(self.now + SECOND_THOUGHTS, Timer::Outsider(pod.key.clone()));
                    Outside::Unplaced(facts, Some(self.now + SECOND_THOUGHTS))
                }
            },
        };
        if matches!(state, Outside::Rejected { .. } | Outside::Oversized(_)) {
            self.notices.push(Notice::Waiting(pod.key.clone()));
        }
        self.outsiders.insert(pod.key, Outsider { uid: pod.uid, state });
    }

    fn keep_rejected(&mut self, facts: Box<PodFacts>, cause: &str, mut retry: Time) -> Outside {
        self.note_queues();
        if retry <= self.now {
            retry = self.now + RETRY_REJECTED;
            self.set_timer(retry, Timer::Outsider(facts.key.clone()));
        }
        Outside::Rejected { facts, cause: cause.into(), retry }
    }

    /// Ends an unbound pod that is not in the books.
    pub(super) fn fail(&mut self, pod: PodRef, reason: &'static str, message: Text) {
        self.outsiders.insert(pod.key.clone(), Outsider { uid: pod.uid.clone(), state: Outside::Failing });
        self.act(pod, Deed::Fail { reason, message });
    }

    /// Tries again, oldest first, the pods that had no queue.
    pub(super) fn readmit(&mut self, is_concerned: impl Fn(&Key) -> bool) {
        let concerned = self.outsiders.iter().filter(|it| is_concerned(it.0));
        let unplaced = concerned
            .filter_map(|(key, it)| Some((it.state.retried()?.submission.as_ref()?.created, key.clone())));
        let mut unplaced: Vec<_> = unplaced.collect();
        unplaced.sort();
        for (_, key) in unplaced {
            self.readmit_one(&key);
        }
    }

    pub(super) fn readmit_one(&mut self, key: &Key) {
        if let Some(facts) = self.outsiders.get(key).and_then(|it| it.state.retried()) {
            self.set_pod(key, Some(Box::new(facts.clone())));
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
            Some(Err(GangError::TooLarge(cause))) if !is_bound => {
                self.queues.close(app);
                return Err(cause);
            }
            Some(Err(error)) => warnings.push(("TaskGroupsError", error.to_string())),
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
