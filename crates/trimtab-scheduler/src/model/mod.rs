//! The scheduler's core. Objects, outcomes and the time go in; writes come out. It does no I/O.
//!
//! [`cluster`] has the nodes and [`queues`] the tenants. A pod comes in through [`pods`], waits in [`waiting`],
//! gets a node in [`decide`], perhaps by way of [`gang`], [`preempt`] or [`lend`], and is seen through to its
//! binding in [`binding`].

mod action;
mod apps;
mod audit;
mod binding;
mod cluster;
mod counts;
mod decide;
mod declared;
mod directory;
mod gang;
mod interner;
mod lend;
mod pods;
mod preempt;
mod queues;
mod records;
mod resize;
mod tenants;
#[cfg(test)]
mod tests;
pub mod view;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use foldhash::HashMap;
use slab::Slab;
use trimtab::Key;

pub use self::{
    action::{Action, Deed, Notice, Outcome, Placeholder, PodRef, Reason},
    cluster::{Step, StorageInput},
    declared::Progress,
    queues::AppState,
};
use self::{
    apps::Outsider,
    binding::Underway,
    cluster::Cluster,
    declared::Declarations,
    directory::Directory,
    lend::Windows,
    pods::Pod,
    queues::{AppId, Origin, Queues},
    records::Records,
    waiting::Waiting,
};
use crate::{
    config::Config,
    facts::{
        BudgetFacts, Declaration, NamespaceFacts, NodeFacts, PodFacts, PriorityFacts, ResizeHolds,
        TenantTerms, Text, Window,
    },
    time::Time,
    work::Meter,
};

type PodId = usize;
type GroupId = usize;

/// An object as it now is, or `None` once it is gone or no longer matters.
#[derive(Clone, Debug)]
pub enum Input {
    Pod(Option<Box<PodFacts>>),
    Node(Option<Box<NodeFacts>>),
    Namespace(Option<Box<NamespaceFacts>>),
    /// Those of a namespace, from its root down.
    Ancestors(Vec<Text>),
    Quota(Option<Box<TenantTerms>>),
    PriorityClass(Option<PriorityFacts>),
    Budget(Option<BudgetFacts>),
    Window(Option<Window>),
    Declaration(Option<Box<Declaration>>),
    Storage(Box<StorageInput>),
}

/// What to look at when its time comes. Each look checks for itself whether anything is due, so a timer whose
/// subject has gone, or whose id has been given to another, does no harm.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Group(GroupId),
    Placement(PodId),
    Outsider(Key),
    Resize(Key),
    App(AppId),
    Gang(AppId),
    Window(Text),
    Retry,
    Review,
    Quotas,
}

pub struct Core {
    now: Time,
    config: Arc<Config>,
    cluster: Cluster,
    queues: Queues,
    pods: Slab<Pod>,
    directory: Directory,
    /// By namespace and id, so that nobody gets into a queue by naming another tenant's application.
    app_ids: HashMap<(Text, Text), AppId>,
    /// Unbound pods that are in no application.
    outsiders: BTreeMap<Key, Outsider>,
    waiting: Waiting,
    underway: Underway,
    /// Applications whose gang or placeholders need a look.
    untended: BTreeSet<AppId>,
    /// Gangs that hold room and still lack some.
    gathering: BTreeSet<AppId>,
    /// Applications that an earlier leader had promised room, which they take before anybody's turn.
    owed: BTreeSet<AppId>,
    windows: Windows,
    resizes: ResizeHolds,
    namespaces: HashMap<Text, NamespaceFacts>,
    priority_classes: HashMap<Text, PriorityFacts>,
    budgets: BTreeMap<Key, BudgetFacts>,
    timers: BTreeSet<(Time, Timer)>,
    actions: VecDeque<Action>,
    /// Those that concern placeholders which are only in our books.
    unwritten: VecDeque<Action>,
    notices: Vec<Notice>,
    declarations: Declarations,
    records: Records,
}

impl Core {
    /// Give it namespaces before pods, and pods oldest first, so that each application starts from its first pod.
    pub fn new(config: Arc<Config>, now: Time) -> Self {
        let mut core = Self {
            now,
            config: config.clone(),
            cluster: Cluster::default(),
            queues: Queues::default(),
            pods: Slab::new(),
            directory: Directory::default(),
            app_ids: HashMap::default(),
            outsiders: BTreeMap::new(),
            waiting: Waiting::default(),
            underway: Underway::default(),
            untended: BTreeSet::new(),
            gathering: BTreeSet::new(),
            owed: BTreeSet::new(),
            windows: Windows::default(),
            resizes: ResizeHolds::default(),
            namespaces: HashMap::default(),
            priority_classes: HashMap::default(),
            budgets: BTreeMap::new(),
            timers: BTreeSet::new(),
            actions: VecDeque::new(),
            unwritten: VecDeque::new(),
            notices: Vec::new(),
            declarations: Declarations::default(),
            records: Records::new(now),
        };
        core.configure(config);
        core
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn configure(&mut self, config: Arc<Config>) {
        self.cluster.configure(&config.partition);
        self.queues.configure(&config.partition);
        self.config = config;
        self.resettle(|queues, app| {
            queues.all[app.queue].origin == Origin::Recovery || queues.is_tenant(&app.submitter.namespace)
        });
        self.readmit(|_| true);
        self.reconsider();
    }

    /// Moves the clock, which never goes back.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.note_time();
    }

    pub fn apply(&mut self, key: Key, input: Input) {
        match input {
            Input::Pod(facts) => self.observe_pod(key, facts),
            Input::Node(facts) => {
                let name = key.name().into();
                let node = self.cluster.node_named(&name);
                self.note_node(node, facts.as_deref());
                if self.cluster.set_node(node, facts.map(|it| *it)) {
                    self.choose_window(&name);
                }
                self.cluster.tidy(node);
            }
            Input::Namespace(facts) => {
                let name = key.name().into();
                self.cluster.label_namespace(&name, facts.as_ref().map(|it| &it.labels));
                match facts {
                    Some(facts) => self.namespaces.insert(name, *facts),
                    None => self.namespaces.remove(&name),
                };
                self.readmit(|pod| pod.namespace() == Some(key.name()));
            }
            Input::Ancestors(ancestors) => self.set_ancestors(&key, ancestors),
            Input::Quota(terms) => self.set_quota(&key, terms.map(|it| *it)),
            Input::PriorityClass(Some(facts)) => drop(self.priority_classes.insert(key.name().into(), facts)),
            Input::PriorityClass(None) => drop(self.priority_classes.remove(key.name())),
            Input::Budget(Some(facts)) => drop(self.budgets.insert(key, facts)),
            Input::Budget(None) => drop(self.budgets.remove(&key)),
            Input::Window(window) => self.set_window(key, window),
            Input::Declaration(facts) => self.declare(&key, facts.map(|it| *it)),
            Input::Storage(input) => {
                self.cluster.storage.apply(key, *input);
                self.cluster.changes.storage = true;
            }
        }
    }

    /// When [`decide`](Self::decide) next has something to do, if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|it| it.0)
    }

    /// The oldest write that is still wanted. Report its outcome to [`done`](Self::done).
    pub fn take_action(&mut self) -> Option<Action> {
        while let Some(action) = self.actions.pop_front() {
            if self.wants(&action) {
                return Some(action);
            }
        }
        None
    }

    /// How many actions have not been taken.
    pub fn backlog(&self) -> usize {
        self.actions.len()
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn act(&mut self, pod: PodRef, deed: Deed) {
        let actions = if gang::is_unwritten(&pod, &deed) { &mut self.unwritten } else { &mut self.actions };
        actions.push_back(Action { pod, deed, attempts: 0 });
    }

    fn set_timer(&mut self, at: Time, timer: Timer) {
        self.timers.insert((at, timer));
    }

    /// For a time that may be years away, and a look that sets its timer again. It goes off within two hours, at a
    /// full one, so that what has gone leaves no timer for long and what stays has only one.
    fn set_far_timer(&mut self, at: Time, timer: Timer) {
        const HOUR: i64 = 3_600_000;
        self.set_timer(at.min(Time((self.now.0 / HOUR + 2).saturating_mul(HOUR))), timer);
    }

    fn fire_timers(&mut self, meter: &Meter) {
        while !meter.is_exhausted()
            && self.next_deadline().is_some_and(|at| at <= self.now)
            && let Some((_, timer)) = self.timers.pop_first()
        {
            match timer {
                Timer::Group(group) => self.wake(group),
                Timer::Placement(pod) => self.check_overdue(pod),
                Timer::Outsider(key) => self.readmit_one(&key),
                Timer::Resize(key) => self.expire_resize(key),
                Timer::App(app) | Timer::Gang(app) => self.check_app(app),
                Timer::Window(node) => self.choose_window(&node),
                Timer::Retry => self.release_retries(),
                Timer::Review => self.review_waiting(false),
                Timer::Quotas => self.trim_queues(),
            }
        }
    }
}
