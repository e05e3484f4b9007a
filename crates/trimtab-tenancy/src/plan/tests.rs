//! Seeded runs that feed the plans' actions back into the model, as the watches would.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{anchor, config, copy, hierarchy, namespace, quota};
use crate::api::names::{annotation, label};
use crate::api::{AnchorState, Mode};
use crate::model::counts::Counts;
use crate::model::facts::{Meta, Namespace, Quota};
use crate::model::objects::{GroupResource, Object, Objects, Place, Role, Watch};
use crate::model::{Change, Key, Model, Name, Settings, Wanted};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "kube-system"];

/// A stored object, from its metadata's namespace and name and the rest as JSON.
pub(crate) fn stored<T: DeserializeOwned>(namespace: &str, name: &str, mut rest: Value) -> T {
    rest["metadata"]["namespace"] = namespace.into();
    rest["metadata"]["name"] = name.into();
    serde_json::from_value(rest).unwrap()
}

pub(crate) struct Simulation {
    pub model: Model,
    pub secrets: Arc<GroupResource>,
    pub dirty: Vec<Key>,
}

impl Simulation {
    /// With these namespaces, each with its parent.
    pub fn new(namespaces: &[(&str, &str)]) -> Self {
        let settings = Settings {
            excluded: ["kube-system".into()].into(),
            managed_labels: vec![Regex::new("^tier").unwrap()],
            ..Settings::default()
        };
        let mut model = Model::new(Arc::new(settings));
        let secrets = Arc::new(GroupResource::new("", "secrets"));
        let mut objects =
            Objects::new(ApiResource::erase::<k8s_openapi::api::core::v1::Secret>(&()), Mode::Propagate);
        objects.watch = Watch::Loaded;
        model.resources.insert(secrets.clone(), objects);
        let mut pods = Counts::default();
        pods.watch = Watch::Loaded;
        model.counts.insert(GroupResource::new("", "pods"), pods);
        let mut simulation = Self { model, secrets, dirty: Vec::new() };
        for (name, parent) in namespaces {
            simulation.add(name, parent);
        }
        simulation
    }

    pub fn apply(&mut self, change: Change) {
        self.model.apply(change, &mut self.dirty);
    }

    /// Makes a namespace, under `parent` unless that is empty.
    pub fn add(&mut self, name: &str, parent: &str) {
        self.namespace(name, json!({}));
        self.hierarchy(name, Some(json!({"spec": {"parent": parent}})));
    }

    fn namespace(&mut self, name: &str, body: Value) {
        self.apply(Change::Namespace(name.into(), Some(stored("", name, body))));
    }

    fn hierarchy(&mut self, namespace: &str, body: Option<Value>) {
        self.apply(Change::Hierarchy(namespace.into(), body.map(|it| stored(namespace, "hierarchy", it))));
    }

    pub fn anchor(&mut self, parent: &str, child: &str, body: Value) {
        self.apply(Change::Anchor(parent.into(), child.into(), Some(stored(parent, child, body))));
    }

    pub fn limit(&mut self, namespace: &str, spec: &Value) {
        let limit = stored(namespace, "cap", json!({"spec": spec}));
        self.apply(Change::Limit(namespace.into(), "cap".into(), Some(limit)));
    }

    pub fn secret(&mut self, namespace: &str, name: &str, body: Option<Value>) {
        let object = body.map(|body| stored::<DynamicObject>(namespace, name, body));
        let object = object.map(|it| Object::of(&self.model.forest.settings, &self.secrets, &it));
        self.model.apply_object(&self.secrets, [&namespace.into(), &name.into()], object, &mut self.dirty);
    }

    fn disturb(&mut self, rng: &mut Rng) {
        let [name, other] = [(); 2].map(|()| NAMES[rng.usize(..NAMES.len())]);
        let tier = json!([{"key": if rng.u8(..4) == 0 { "other" } else { "tier" }, "value": other}]);
        let exists = self.model.forest.namespace(name).is_some();
        match rng.u8(..12) {
            _ if !exists => self.add(name, if rng.bool() { other } else { "" }),
            0 => self.delete_namespace(&name.into()),
            1 | 2 => self.add(name, other),
            3 => {
                let spec = json!({"spec": {"labels": tier, "allowCascadingDeletion": rng.bool()}});
                self.hierarchy(name, rng.bool().then_some(spec));
            }
            4 => self.anchor(name, other, json!({"spec": {"labels": tier}})),
            5 => {
                let anchors = self.model.forest.get(name).unwrap().anchors.clone();
                if let Some((child, mut anchor)) = anchors.into_iter().next() {
                    Arc::make_mut(&mut anchor).metadata.terminating = true;
                    self.apply(Change::Anchor(
                        name.into(),
                        child,
                        (!anchor.metadata.finalizers.is_empty()).then_some(anchor),
                    ));
                }
            }
            6 => {
                let key = [annotation::MANAGED_BY, annotation::SUBNAMESPACE_OF, "note"][rng.usize(..3)];
                let mut meta = json!({
                    "metadata": {"annotations": {key: other}, "labels": {"tier": other, label::tree_depth("x"): "1"}},
                });
                let level = ["privileged", "baseline", "restricted"][rng.usize(..3)];
                meta["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = level.into();
                if rng.bool() {
                    meta["metadata"]["annotations"][annotation::RESTORING] = NOW.to_string().into();
                }
                self.namespace(name, meta);
            }
            7 => {
                let scope = json!({"matchExpressions": [{"scopeName": "BestEffort", "operator": "Exists"}]});
                self.limit(
                    name,
                    &json!({"hard": {"pods": rng.u8(..)}, "scopeSelector": rng.bool().then_some(scope)}),
                );
            }
            8 => self.apply(Change::Limit(name.into(), "cap".into(), None)),
            9 => self.secret(name, "s", None),
            _ => {
                let selectors = [
                    ("note", other.into()),
                    (annotation::SELECT, format!("tier={other}")),
                    (annotation::TREE_SELECT, format!("!{other}")),
                ];
                let (key, text) = &selectors[rng.usize(..3)];
                self.secret(
                    name,
                    "s",
                    Some(json!({"metadata": {"annotations": {*key: text}}, "data": rng.u8(..)})),
                );
            }
        }
    }

    fn delete_namespace(&mut self, name: &Name) {
        let node = self.model.forest.get(name).unwrap();
        let mut gone =
            vec![Change::Hierarchy(name.clone(), None), Change::Limit(name.clone(), "cap".into(), None)];
        gone.extend(node.anchors.keys().map(|child| Change::Anchor(name.clone(), child.clone(), None)));
        gone.extend(node.quotas.keys().map(|quota| Change::Quota(name.clone(), quota.clone(), None)));
        self.secret(name, "s", None);
        for change in gone.into_iter().chain([Change::Namespace(name.clone(), None)]) {
            self.apply(change);
        }
    }

    /// Works through the dirty keys, in random order, and returns those that needed a write.
    pub fn settle(&mut self, rng: &mut Rng) -> Vec<Key> {
        let mut written = Vec::new();
        while !self.dirty.is_empty() {
            let key = self.dirty.swap_remove(rng.usize(..self.dirty.len()));
            if self.act(&key).is_some() {
                written.push(key);
                assert!(written.len() < 2000, "no end of writes: {:?}", &written[1990..]);
            }
        }
        written
    }

    pub fn act(&mut self, key: &Key) -> Option<()> {
        let forest = &self.model.forest;
        let change = match key.clone() {
            Key::Namespace(name) | Key::QuotaLabel(name) => {
                let edits = match key {
                    Key::Namespace(_) => namespace::plan(forest, &name),
                    _ => crate::quota::label::plan(&self.model, &name, NOW),
                };
                let edits = Some(edits).filter(|edits| !edits.is_empty())?;
                let mut new = forest.namespace(&name)?.clone();
                let Meta { labels, annotations, .. } = &mut Arc::make_mut(&mut new).metadata;
                for (pairs, edits) in [(labels, edits.labels), (annotations, edits.annotations)] {
                    pairs.retain(|key, _| !edits.contains_key(key));
                    pairs.extend(edits.into_iter().filter_map(|(key, value)| Some((key, value?))));
                }
                Change::Namespace(name, Some(new))
            }
            Key::Hierarchy(name) => {
                Change::Hierarchy(name.clone(), Some(Arc::new(hierarchy::plan(&self.model, &name, NOW)?)))
            }
            Key::Anchor(parent, child) => match anchor::plan(&self.model, &parent, &child)? {
                anchor::Step::Update { finalizers, status } => {
                    let mut new = (**forest.anchor(&parent, &child)?).clone();
                    (new.metadata.finalizers, new.status) = (finalizers, status);
                    let gone = new.metadata.terminating && new.metadata.finalizers.is_empty();
                    Change::Anchor(parent, child, (!gone).then(|| Arc::new(new)))
                }
                anchor::Step::CreateNamespace(it) => {
                    let metadata = Meta {
                        name: child.clone(),
                        labels: it.labels,
                        annotations: it.annotations,
                        ..Meta::default()
                    };
                    Change::Namespace(child, Some(Arc::new(Namespace { metadata, ..Namespace::default() })))
                }
                anchor::Step::DeleteNamespace => {
                    self.delete_namespace(&child);
                    return Some(());
                }
            },
            Key::Quotas(namespace) => {
                let (name, step) = quota::plan(forest, &namespace).into_iter().next()?;
                let new = match step {
                    quota::Step::Write(wanted) => Some(counted(&namespace, &name, &wanted)),
                    quota::Step::Delete => None,
                };
                Change::Quota(namespace, name, new)
            }
            Key::Limit(namespace, name) => {
                let mut new = (**forest.get(&namespace)?.limits.get(&name)?).clone();
                new.status = quota::status(&self.model, &new)?;
                Change::Limit(namespace, name, Some(Arc::new(new)))
            }
            Key::Object(resource, namespace, name) => {
                let objects = &self.model.resources[&resource];
                let new = match copy::plan(objects, &Place::new(forest, &namespace), &name)? {
                    copy::Step::Write(from) => Some(Object {
                        role: Role::Copy { from: from.clone(), marked: true },
                        ..objects.get(&from, &name)?.clone()
                    }),
                    copy::Step::Delete => None,
                };
                self.model.apply_object(&resource, [&namespace, &name], new, &mut self.dirty);
                return Some(());
            }
            Key::Config => return None,
        };
        self.apply(change);
        Some(())
    }
}

/// The ResourceQuota once Kubernetes has counted one pod in it.
fn counted(namespace: &str, name: &str, wanted: &Wanted) -> Arc<Quota> {
    let metadata =
        json!({"labels": wanted.labels, "annotations": {annotation::NONE: "true"}, "uid": namespace});
    let spec = json!({"hard": wanted.hard, "scopeSelector": wanted.scope});
    stored(
        namespace,
        name,
        json!({"metadata": metadata, "spec": spec, "status": {"hard": wanted.hard, "used": {"pods": 1}}}),
    )
}

#[test]
fn after_any_changes_the_dirty_keys_alone_reach_a_state_in_which_no_plan_writes() {
    for seed in 0..120 {
        let (mut simulation, mut rng) = (Simulation::new(&[]), Rng::with_seed(seed));
        for round in 0..25 {
            for _ in 0..rng.u8(1..4) {
                simulation.disturb(&mut rng);
            }
            simulation.settle(&mut rng);
            simulation.model.touch_all(&mut simulation.dirty);
            assert_eq!(simulation.settle(&mut rng), [], "seed {seed}, round {round}");

            let forest = &simulation.model.forest;
            for name in NAMES {
                let below: BTreeSet<_> = forest.subtree(name).iter().map(|node| &*node.name).collect();
                let leads_up = |other: &&str| forest.ancestry(other).iter().any(|node| *node.name == *name);
                assert_eq!(below, NAMES.into_iter().filter(leads_up).collect(), "seed {seed}, round {round}");
                assert_eq!(
                    forest.get(name).is_some_and(crate::model::Node::is_under_webhook),
                    Wanted::are_any(&forest.ancestry(name)),
                    "seed {seed}: {name}"
                );
            }
        }
    }
}

#[test]
fn a_subnamespace_is_born_labelled_and_is_ok_only_when_filled() {
    let (mut simulation, mut rng) = (Simulation::new(&[("a", "")]), Rng::with_seed(0));
    simulation.limit("a", &json!({"hard": {"pods": "5"}}));
    simulation.secret("a", "s", Some(json!({})));
    simulation.settle(&mut rng);
    simulation.anchor("a", "b", json!({}));
    let anchor = Key::Anchor("a".into(), "b".into());
    let state = |simulation: &mut Simulation| {
        while simulation.act(&anchor).is_some() {}
        simulation.model.forest.anchor("a", "b").unwrap().status.state
    };
    assert_eq!(state(&mut simulation), Some(AnchorState::Missing));
    let born = &simulation.model.forest.namespace("b").unwrap().metadata;
    assert_eq!(
        [born.label(label::QUOTA_ENFORCED), born.label(&label::tree_depth("a"))],
        [Some("0"), Some("1")]
    );

    let copy = Key::Object(simulation.secrets.clone(), "b".into(), "s".into());
    for key in [Key::Hierarchy("b".into()), Key::Quotas("b".into()), copy] {
        assert_eq!(state(&mut simulation), Some(AnchorState::Missing), "before {key:?}");
        simulation.act(&key).unwrap();
    }
    assert_eq!(state(&mut simulation), Some(AnchorState::Ok));
}

#[test]
fn descendants_of_an_external_namespace_inherit_its_tree_and_its_managed_keys() {
    let mut simulation = Simulation::new(&[("b", "a"), ("a", "ignored")]);
    let metadata = json!({
        "annotations": {annotation::MANAGED_BY: "other"},
        "labels": {"tier": "gold", label::tree_depth("org"): "2"},
    });
    simulation.namespace("a", json!({"metadata": metadata}));
    simulation.settle(&mut Rng::with_seed(0));
    let expected = json!({
        label::INCLUDED: "true",
        "tier": "gold",
        label::tree_depth("org"): "3",
        label::tree_depth("a"): "1",
        label::tree_depth("b"): "0",
    });
    assert_eq!(json!(simulation.model.forest.namespace("b").unwrap().metadata.labels), expected);
}

#[test]
fn an_anchor_that_is_seen_before_its_parent_gets_its_namespace() {
    let (mut simulation, mut rng) = (Simulation::new(&[]), Rng::with_seed(0));
    simulation.anchor("a", "b", json!({}));
    simulation.settle(&mut rng);
    simulation.add("a", "");
    simulation.settle(&mut rng);
    assert!(simulation.model.forest.namespace("b").is_some());
}

#[test]
fn config_is_looked_at_when_a_child_becomes_or_stops_being_a_subnamespace() {
    let mut simulation = Simulation::new(&[("a", ""), ("b", "a")]);
    for annotations in [json!({annotation::SUBNAMESPACE_OF: "a"}), json!({})] {
        simulation.dirty.clear();
        simulation.namespace("b", json!({"metadata": {"annotations": annotations}}));
        assert!(simulation.dirty.contains(&Key::Config));
    }
}

/// Whether a ResourceQuota stored as `spec` serves the limit, with nothing left to write.
fn is_served_by(limit: &Value, spec: &Value) -> bool {
    let mut simulation = Simulation::new(&[("a", "")]);
    simulation.limit("a", limit);
    let (name, wanted) = Wanted::under(&simulation.model.forest.ancestry("a")).pop_first().unwrap();
    let metadata = json!({"labels": wanted.labels, "annotations": {annotation::NONE: "true"}});
    let quota: Arc<Quota> = stored("a", &name, json!({"metadata": metadata, "spec": spec}));
    wanted.is_met_by(&quota)
}

#[test]
fn a_limit_finer_than_a_thousandth_is_met_by_the_rounded_quota() {
    let hard = |cpu: &str| json!({"hard": {"requests.cpu": cpu, "requests.memory": "1Ei"}});
    assert!(is_served_by(&hard("3.3333"), &hard("3334m")));
}

#[test]
fn a_scope_with_an_empty_list_of_values_is_met_by_a_quota_without_one() {
    let scoped = |term: &Value| json!({"hard": {"pods": "1"}, "scopeSelector": {"matchExpressions": [term]}});
    assert!(is_served_by(
        &scoped(&json!({"scopeName": "BestEffort", "operator": "Exists", "values": []})),
        &scoped(&json!({"scopeName": "BestEffort", "operator": "Exists"})),
    ));
}

#[test]
fn a_watch_that_goes_stale_after_loading_is_a_condition() {
    let mut simulation = Simulation::new(&[]);
    simulation.model.resources.get_mut(&simulation.secrets).unwrap().outage = Some("forbidden".into());
    let conditions = config::status(&simulation.model, NOW).unwrap().conditions;
    let shown: Vec<_> = conditions.iter().map(|it| (it.type_.as_str(), it.message.as_str())).collect();
    assert_eq!(shown, [("OutOfSync", "secrets cannot be watched: forbidden")]);
}

#[test]
fn only_a_watch_that_has_loaded_has_an_outage_and_each_change_is_news_once() {
    let mut simulation = Simulation::new(&[]);
    let objects = simulation.model.resources.get_mut(&simulation.secrets).unwrap();
    let steps = [
        (Watch::Loading, Some("gone"), (false, false)),
        (Watch::Loaded, None, (false, true)),
        (Watch::Loaded, Some("gone"), (true, false)),
        (Watch::Loaded, Some("gone"), (false, false)),
        (Watch::Loaded, Some("forbidden"), (true, false)),
        (Watch::Loaded, None, (true, true)),
    ];
    for (step, (watch, cause, expected)) in steps.into_iter().enumerate() {
        objects.watch = watch;
        let news = objects.note_outage(|| cause.map(str::to_owned));
        assert_eq!((news, objects.is_current()), expected, "step {step}");
    }
}
