//! No object holds the model's lock for long: the largest that the API server stores is refused, or costs each step
//! a few allocations for each of its entries, however many namespaces and copies it bears on.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use kube::api::DynamicObject;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::admission::limit::check_size;
use crate::admission::rules::{self, MAX_PAIRS, Write};
use crate::api::names::annotation;
use crate::controller::Queues;
use crate::model::counts::Counted;
use crate::model::facts::{Anchor, Hierarchy, Namespace};
use crate::model::objects::{GroupResource, Object};
use crate::model::usage::Usage;
use crate::model::{Change, MAX_TERMS, Name};
use crate::plan::tests::{Simulation, stored};

/// What etcd takes by default.
const MAX_OBJECT_BYTES: usize = 1536 << 10;
const ROOT: &str = "org";
const CHILDREN: usize = 20;
const SOURCES: usize = 20;
/// A step may make this many allocations, and [`PER_ENTRY`] more for each entry of the object.
const PER_STEP: usize = 100_000;
const PER_ENTRY: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Shape {
    NamespaceLabels,
    ExternalLabels,
    DeclaredLabels,
    AnchorLabels,
    QuotaNames,
    QuotaScopes,
    ResourceQuotaNames,
    SourceKeys,
    PodResources,
}

impl Shape {
    /// With the most entries that admission allows.
    const ALL: [(Self, Option<usize>); 9] = [
        (Self::NamespaceLabels, None),
        (Self::ExternalLabels, Some(MAX_PAIRS)),
        (Self::DeclaredLabels, Some(MAX_PAIRS)),
        (Self::AnchorLabels, Some(MAX_PAIRS)),
        (Self::QuotaNames, Some(MAX_TERMS)),
        (Self::QuotaScopes, Some(MAX_TERMS - 1)),
        (Self::ResourceQuotaNames, None),
        (Self::SourceKeys, None),
        (Self::PodResources, None),
    ];
}

/// A tree under a quota, in which every copy depends on its namespace's labels.
struct Trial {
    simulation: Simulation,
    shape: Shape,
    keys: Vec<String>,
}

impl Trial {
    fn new(shape: Shape, entries: usize, width: usize) -> Self {
        let mut simulation = Simulation::new(&[(ROOT, "")]);
        for child in 0..CHILDREN {
            simulation.add(&format!("team-{child}"), ROOT);
        }
        for source in 0..SOURCES {
            let selective = json!({"metadata": {"annotations": {annotation::SELECT: "!secret"}}});
            simulation.secret(ROOT, &format!("source-{source}"), Some(selective));
        }
        simulation.limit(ROOT, &json!({"hard": {"pods": 9}}));
        simulation.anchor(ROOT, "sub", json!({"spec": {}}));
        simulation.settle(&mut Rng::with_seed(0));
        Self { simulation, shape, keys: (0..entries).map(|index| format!("{index:0width$}")).collect() }
    }

    fn bounded<R>(&mut self, step: &str, run: impl FnOnce(&mut Simulation) -> R) -> R {
        let mut result = None;
        let count = allocation_counter::measure(|| result = Some(run(&mut self.simulation))).count_total;
        let (shape, entries) = (self.shape, self.keys.len());
        let most = PER_STEP + PER_ENTRY * entries;
        assert!(count <= most as u64, "{shape:?} with {entries} entries: {step} made {count} allocations");
        result.unwrap()
    }

    fn map(&self, prefix: &str) -> Value {
        self.keys.iter().map(|key| (format!("{prefix}{key}"), json!("1"))).collect()
    }

    fn declaration(&self) -> Value {
        let pairs: Vec<_> =
            self.keys.iter().map(|key| json!({"key": format!("tier{key}"), "value": "1"})).collect();
        json!({"spec": {"labels": pairs}})
    }

    /// Takes the object through admission and into the model. False if it is refused.
    fn store(&mut self) -> bool {
        match self.shape {
            Shape::NamespaceLabels => self.namespace("team-0", &self.map("k"), None),
            Shape::ExternalLabels => self.namespace(ROOT, &self.map("tier"), Some("other")),
            Shape::DeclaredLabels => {
                let new: Arc<Hierarchy> = stored(ROOT, "hierarchy", self.declaration());
                let write = Write::Create((*new).clone());
                self.bounded("admission", |it| rules::hierarchy::judge(&it.model, &write, false).is_ok())
                    && self.apply(Change::Hierarchy(ROOT.into(), Some(new)))
            }
            Shape::AnchorLabels => {
                let new: Arc<Anchor> = stored(ROOT, "sub", self.declaration());
                let write = Write::Create((*new).clone());
                self.bounded("admission", |it| rules::anchor::judge(&it.model, &write).is_ok())
                    && self.apply(Change::Anchor(ROOT.into(), "sub".into(), Some(new)))
            }
            Shape::QuotaNames => self.limit(&json!({"hard": self.map("requests.a.io/")})),
            Shape::QuotaScopes => {
                let term = json!({"scopeName": "PriorityClass", "operator": "In", "values": self.keys});
                self.limit(&json!({"hard": {"pods": 1}, "scopeSelector": {"matchExpressions": [term]}}))
            }
            Shape::ResourceQuotaNames => {
                let new = stored("team-0", "own", json!({"spec": {"hard": self.map("requests.a.io/")}}));
                self.apply(Change::Quota("team-0".into(), "own".into(), Some(new)))
            }
            Shape::SourceKeys => self.source(),
            Shape::PodResources => self.pod(),
        }
    }

    fn apply(&mut self, change: Change) -> bool {
        self.bounded("the change", |it| it.apply(change));
        true
    }

    fn namespace(&mut self, name: &str, labels: &Value, manager: Option<&str>) -> bool {
        let old = (**self.simulation.model.forest.namespace(name).unwrap()).clone();
        let mut new: Namespace = old.clone();
        new.metadata.labels.append(&mut serde_json::from_value(labels.clone()).unwrap());
        new.metadata.annotations.extend(manager.map(|it| (annotation::MANAGED_BY.into(), it.into())));
        let write = Write::Update { old, new: new.clone() };
        self.bounded("admission", |it| rules::namespace::judge(&it.model, &write).is_ok())
            && self.apply(Change::Namespace(name.into(), Some(Arc::new(new))))
    }

    fn limit(&mut self, spec: &Value) -> bool {
        let new = stored(ROOT, "large", json!({"spec": spec}));
        self.bounded("admission", |_| check_size("large", spec).is_ok())
            && self.apply(Change::Limit(ROOT.into(), "large".into(), Some(new)))
    }

    fn source(&mut self) -> bool {
        let new: Arc<DynamicObject> = stored(ROOT, "large", json!({"metadata": {"labels": self.map("k")}}));
        let write = Write::Create((*new).clone());
        self.bounded("the change", |Simulation { model, secrets, dirty }| {
            let object = Object::of(&model.forest.settings, secrets, &new);
            let is_admitted = rules::object::judge(model, secrets, ROOT, &write).is_ok();
            model.apply_object(secrets, [&ROOT.into(), &"large".into()], Some(object), dirty);
            is_admitted
        })
    }

    /// As from before its namespace came under a quota.
    fn pod(&mut self) -> bool {
        let pod = json!({"spec": {"containers": [{"resources": {"limits": self.map("a.io/")}}]}});
        let (pods, namespace) = (GroupResource::new("", "pods"), Name::from("team-0"));
        self.bounded("the change", |Simulation { model, dirty, .. }| {
            let (usage, ends) = Usage::of(&pods, &pod).unwrap();
            let counted = Counted { uid: "uid".into(), version: 1, usage: Arc::new(usage), ends };
            let changed =
                model.counts.get_mut(&pods).unwrap().put(&namespace, &"large".into(), Some(counted));
            model.touch_limits_above(&namespace, dirty);
            changed
        })
    }

    /// Queues the keys that the change has named, and plans each.
    fn plan(&mut self) {
        let dirty = std::mem::take(&mut self.simulation.dirty);
        assert!(!dirty.is_empty(), "{:?} called for no work", self.shape);
        self.bounded("queueing", |it| Queues::default().add(&it.model, dirty.iter().cloned()));
        for key in BTreeSet::from_iter(dirty) {
            self.bounded(&format!("the plan of {key:?}"), |it| it.act(&key));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2))]

    #[test]
    fn the_largest_objects_are_refused_or_cost_no_more_than_their_size(width in 6..59usize) {
        for (shape, allowed) in Shape::ALL {
            let most = MAX_OBJECT_BYTES / (width + 8);
            for entries in allowed.into_iter().flat_map(|it| [it, it + 1]).chain([most]) {
                let mut trial = Trial::new(shape, entries, width);
                let is_stored = trial.store();
                prop_assert_eq!(is_stored, entries <= allowed.unwrap_or(most), "{:?}: {}", shape, entries);
                if is_stored {
                    trial.plan();
                }
            }
        }
    }
}
