//! Applies the watch events of every kind of object, and a new configuration, to the state.

use std::sync::Arc;

use trimtab::Key;

use super::{
    Dialect, State, Timer,
    claims::{self, DeviceInput},
    constraints::StorageInput,
    intake::{self, readmit},
    queues::{App, Origin, Queues},
    state::QuotaKey,
};
use crate::{
    config::Config,
    facts::{
        BudgetFacts, Declaration, GangObject, GangSource, GatedPod, NamespaceFacts, NodeFacts, PodFacts,
        PodView, PriorityFacts, QuotaFacts, Submission, TenantTerms, Text, Window,
    },
    names::SchedulerNames,
};

/// An object as it now is, or `None` once it is gone or no longer matters.
#[derive(Clone, Debug)]
pub enum Input {
    Pod(Option<Box<PodFacts>>),
    Gated(Box<GatedPod>),
    /// A pod of ours that may have been in a gang.
    Succeeded(Box<Submission>),
    Node(Option<Box<NodeFacts>>),
    Namespace(Option<Box<NamespaceFacts>>),
    /// A namespace's ancestors, from its root down.
    Ancestors(Vec<Text>),
    Quota(Option<Box<TenantTerms>>),
    PriorityClass(Option<PriorityFacts>),
    Budget(Option<BudgetFacts>),
    Window(Option<Window>),
    Declaration(Option<Box<Declaration>>),
    Storage(Box<StorageInput>),
    Device(Box<DeviceInput>),
    Gang(GangSource, Option<Box<GangObject>>),
    /// A Topology object's API group, and the node labels of its levels, widest first.
    Topology(&'static str, Option<Vec<Text>>),
    /// What a quota has counted. The flag is whether it is a hierarchical one.
    QuotaUse(bool, Option<Box<QuotaFacts>>),
}

impl Input {
    pub fn of_pod(pod: Option<PodView>, schedulers: &SchedulerNames) -> Self {
        if let Some(gated) = pod.as_ref().and_then(|it| GatedPod::read(it, schedulers)) {
            return Self::Gated(Box::new(gated));
        }
        let succeeded =
            pod.as_ref().filter(|it| &*it.status.phase == "Succeeded" && it.spec.is_for(schedulers));
        match succeeded.map(Submission::read).filter(|it| it.membership.is_some()) {
            Some(submission) => Self::Succeeded(Box::new(submission)),
            None => Self::Pod(pod.and_then(|it| PodFacts::read(it, schedulers)).map(Box::new)),
        }
    }
}

pub fn apply(state: &mut State, dialect: &mut impl Dialect, key: Key, input: Input) {
    let policies = &mut state.policies;
    match input {
        Input::Pod(facts) => intake::observe(state, dialect, key, facts),
        Input::Gated(pod) => {
            intake::observe(state, dialect, key.clone(), None);
            state.gated.insert(key, pod);
        }
        Input::Succeeded(submission) => intake::observe_success(state, dialect, &key, &submission),
        Input::Gang(source, object) => {
            if dialect.declare(state, source, &key, object.map(|it| *it)) {
                readmit(state, dialect, key.namespace());
            }
        }
        Input::Topology(group, levels) => {
            let key = Key::new(group, key.name());
            policies.topologies.remove(&key);
            policies.topologies.extend(levels.map(|it| (key, it)));
            state.cluster.changes.everything = true;
        }
        Input::QuotaUse(is_hierarchical, facts) => {
            let (key, quotas) = (QuotaKey { key, is_hierarchical }, &mut state.quotas);
            match facts.filter(|it| !it.hard.0.is_empty()) {
                Some(facts) => drop(quotas.all.insert(key, *facts)),
                None => drop((quotas.all.remove(&key), quotas.precedence.remove(&key))),
            }
            state.gangs.changed.extend(&quotas.incomplete);
        }
        Input::Node(mut facts) => {
            let name = key.name().into();
            let node = state.cluster.node_named(&name);
            if let Some(facts) = &mut facts {
                state.cluster.nodes[node].add_claimable(facts);
            }
            state.history.node_changing(&state.cluster.nodes[node], facts.as_deref());
            if state.cluster.set_node(node, facts.map(|it| *it)) {
                choose_window(state, &name);
                claims::survey(state, node);
            }
            state.cluster.prune(node);
        }
        Input::Namespace(facts) => {
            let name = key.name().into();
            state.cluster.label_namespace(&name, facts.as_ref().map(|it| &it.labels));
            match facts {
                Some(facts) => policies.namespaces.insert(name, *facts),
                None => policies.namespaces.remove(&name),
            };
            readmit(state, dialect, Some(key.name()));
        }
        Input::Ancestors(ancestors) => {
            let affected = state.queues.tenants.set_ancestors(&key.name().into(), ancestors);
            if !affected.is_empty() {
                let is_divided_anew = state.queues.divide_guarantees();
                if requeue(state, |_, app| affected.contains(&app.submitter.namespace)) || is_divided_anew {
                    review_queues(state);
                }
                for it in &affected {
                    readmit(state, dialect, Some(it));
                }
            }
        }
        Input::Quota(terms) => {
            let namespace = key.namespace().unwrap_or_default().into();
            if state.queues.tenants.set_quota(&namespace, key.name(), terms.map(|it| *it)) {
                state.queues.apply_quotas(&namespace);
                requeue(state, |_, app| app.submitter.namespace == namespace);
                readmit(state, dialect, key.namespace());
                review_queues(state);
            }
        }
        Input::PriorityClass(Some(facts)) => drop(policies.priority_classes.insert(key.name().into(), facts)),
        Input::PriorityClass(None) => drop(policies.priority_classes.remove(key.name())),
        Input::Budget(Some(facts)) => drop(policies.budgets.insert(key, facts)),
        Input::Budget(None) => drop(policies.budgets.remove(&key)),
        Input::Window(window) => {
            let windows = &mut state.constraints.loans.windows;
            let before = windows.remove(&key).map(|(node, _)| node);
            let after = window.map(|window| windows.insert(key, window.node.clone(), window));
            before.into_iter().chain(after).for_each(|node| choose_window(state, &node));
        }
        Input::Declaration(facts) => {
            if state.declarations.set(&key, facts.map(|it| *it)) {
                readmit(state, dialect, key.namespace());
            }
        }
        Input::Storage(input) => {
            state.constraints.volumes.apply(key, *input);
            state.cluster.changes.claims = true;
        }
        Input::Device(input) => claims::apply(state, key, *input),
    }
}

pub fn configure(state: &mut State, dialect: &mut impl Dialect, config: Arc<Config>) {
    state.cluster.configure(&config.partition);
    state.queues.configure(&config.partition);
    state.config = config;
    requeue(state, |queues, app| {
        queues.all[app.queue].origin == Origin::Recovery || queues.is_tenant(&app.submitter.namespace)
    });
    readmit(state, dialect, None);
    review_queues(state);
}

/// Gives a node its current lending window.
pub fn choose_window(state: &mut State, name: &Text) {
    let Some(&node) = state.cluster.by_name.get(name) else { return };
    let uid = state.cluster.nodes[node].facts.as_ref().map(|it| &it.uid);
    let (open, next_change) = state.constraints.loans.window_at(name, uid, state.now);
    state.cluster.set_window(node, open);
    if let Some(at) = next_change {
        state.timers.set_distant(at, Timer::Window(name.clone()), state.now);
    }
}

/// Moves the chosen applications to the queue that they would get now, if there is one. Returns whether it chose any.
fn requeue(
    State { queues, policies, now, .. }: &mut State,
    is_chosen: impl Fn(&Queues, &App) -> bool,
) -> bool {
    let chosen = queues.apps.iter().filter(|(_, app)| is_chosen(queues, app));
    let chosen: Vec<_> = chosen.map(|(id, app)| (id, app.submitter.clone())).collect();
    for (app, submitter) in &chosen {
        if let Ok(queue) = queues.place(submitter) {
            if queues.apps[*app].queue != queue {
                queues.book_until(*app, *now);
            }
            queues.relocate(*app, queue);
            if let Some(namespace) = policies.namespaces.get(&submitter.namespace) {
                queues.take_terms(queue, &namespace.terms);
            }
        }
    }
    !chosen.is_empty()
}

/// Has everything that depends on the queues' terms computed again.
fn review_queues(state: &mut State) {
    state.history.take_queue_changes(&mut state.queues);
    state.backlog.review(true, &mut state.queues);
    state.line.is_stale = true;
    state.timers.set(state.now, Timer::Quotas);
}
