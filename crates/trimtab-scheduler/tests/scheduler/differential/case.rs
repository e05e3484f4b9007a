//! One seeded case: a few nodes, what runs on them, and a new pod that can only go to the first.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{pods, storage};
use crate::user::{object, with};

/// These stand for the copy's own name, its scheduler, and the uid of the pod that was made last.
pub const ID: &str = "@@";
pub const SCHEDULER: &str = "@scheduler";
pub const POD_UID: &str = "@uid";

pub const ZONE: &str = "@@.example.com/zone";
pub const HOST: &str = "@@.example.com/host";
const PIN: &str = "@@.example.com/pin";
/// The new pod's, and another.
pub const NAMESPACES: [&str; 2] = ["@@", "@@-other"];

type Constraint = (&'static str, fn(&mut Case));

pub const CONSTRAINTS: [Constraint; 21] = [
    ("init containers, sidecars and overhead", pods::containers),
    ("pod-level resources", pods::pod_level),
    ("other resources", pods::other_resources),
    ("resize", pods::resize),
    ("finished and terminating pods", pods::endings),
    ("gates", pods::gates),
    ("taints", pods::taints),
    ("node affinity", pods::node_affinity),
    ("pod affinity", pods::affinity),
    ("anti-affinity", pods::anti_affinity),
    ("others' anti-affinity", pods::others_anti_affinity),
    ("spread", pods::spread),
    ("host ports", pods::host_ports),
    ("bound volumes", storage::bound),
    ("volume zones", storage::zones),
    ("ReadWriteOncePod", storage::one_pod),
    ("ephemeral volumes", storage::ephemeral),
    ("free volumes", storage::free_volumes),
    ("provisioning", storage::provisioning),
    ("CSI limits", storage::limits),
    ("resource claims", storage::resource_claims),
];

/// An object with a `status` is given it, and one with `finalizers` is deleted, and so stays as terminating.
pub struct Case {
    pub seed: u64,
    pub constraints: Vec<&'static str>,
    pub rng: Rng,
    pub nodes: Vec<Value>,
    /// Made before the new pod.
    pub before: Vec<Value>,
    pub pod: Value,
    /// Made after it, so that they can name its uid.
    pub after: Vec<Value>,
    /// Whether kube-scheduler keeps the pod out of its queue, and so never gives it a condition.
    pub is_held_in_silence: bool,
}

/// Appends to a list that may not exist yet.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = Value::Array(vec![item]),
    }
}

pub fn terminating(object: Value) -> Value {
    with(object, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
}

impl Case {
    /// Constraints take turns by seed. One case in four has a second.
    pub fn new(seed: u64) -> Self {
        let (pin, other) = (json!({"limits": {PIN: "1"}}), json!({"name": "main", "image": "none"}));
        let spec =
            json!({"schedulerName": SCHEDULER, "containers": [with(other, json!({"resources": pin}))]});
        let mut case = Self {
            seed,
            constraints: Vec::new(),
            rng: Rng::with_seed(seed),
            nodes: Vec::new(),
            before: Vec::new(),
            pod: with(object("Pod", "@@/new"), json!({"spec": spec})),
            after: Vec::new(),
            is_held_in_silence: false,
        };
        for _ in 0..case.rng.usize(2..=3) {
            case.add_node();
        }
        case.allocatable(PIN, "1");
        let first = usize::try_from(seed).unwrap() % CONSTRAINTS.len();
        let second = case.rng.usize(..4 * CONSTRAINTS.len());
        for (name, add) in [first]
            .iter()
            .chain(Some(&second).filter(|it| **it != first))
            .filter_map(|it| CONSTRAINTS.get(*it))
        {
            case.constraints.push(name);
            add(&mut case);
        }
        case
    }

    pub fn objects(&self) -> Vec<Value> {
        let namespace =
            |name| with(object("Namespace", name), json!({"metadata": {"labels": {"team": name}}}));
        [
            &NAMESPACES.map(namespace)[..],
            &self.nodes,
            &self.before,
            std::slice::from_ref(&self.pod),
            &self.after,
        ]
        .concat()
    }

    pub fn add_node(&mut self) {
        let name = format!("@@-{}", self.nodes.len());
        let labels = json!({
            ZONE: self.chance(90).then(|| self.pick(&["a", "b", "c"])),
            HOST: name,
            "disk": self.chance(80).then(|| self.pick(&["ssd", "hdd"])),
            "rank": self.pick(&["1", "5", "10", "high"]),
        });
        let room = json!({"cpu": "64", "memory": "64Gi", "pods": "110"});
        let more = json!({"metadata": {"labels": labels}, "status": {"capacity": room, "allocatable": room}});
        self.nodes.push(with(object("Node", &name), more));
    }

    pub fn allocatable(&mut self, resource: &str, amount: &str) {
        self.nodes[0]["status"]["allocatable"][resource] = amount.into();
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// From `least` to `most` things.
    pub fn some<T>(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(least..=most)).map(|_| make(self)).collect()
    }

    /// A name that nothing else in the case has.
    pub fn fresh(&mut self, prefix: &str) -> String {
        format!("{prefix}-{:x}", self.rng.u32(..))
    }

    pub fn any_node(&mut self) -> usize {
        self.rng.usize(..self.nodes.len())
    }

    /// Adds a pod on a node, placed by the scheduler under test or by another.
    pub fn run(&mut self, node: usize, more: Value) {
        let spec = json!({
            "nodeName": format!("@@-{node}"),
            "schedulerName": self.pick(&[SCHEDULER, "another"]),
            "containers": [{"name": "main", "image": "none"}],
        });
        let pod = with(object("Pod", &self.fresh("@@/old")), json!({"spec": spec}));
        self.before.push(with(pod, more));
    }

    pub fn node_selector(&mut self) -> Value {
        let expression = |case: &mut Self| match case.rng.u8(..7) {
            0 | 1 => {
                json!({"key": "disk", "operator": case.pick(&["In", "NotIn"]), "values": [case.pick(&["ssd", "hdd"])]})
            }
            2 => json!({"key": "disk", "operator": case.pick(&["Exists", "DoesNotExist"])}),
            3 | 4 => {
                json!({"key": "rank", "operator": case.pick(&["Gt", "Lt"]), "values": [case.pick(&["1", "5", "7"])]})
            }
            _ => json!({"key": ZONE, "operator": case.pick(&["In", "NotIn"]), "values": ["a", "b"]}),
        };
        let field = |case: &mut Self| {
            let node = case.pick(&["@@-0", "@@-1"]);
            json!([{"key": "metadata.name", "operator": case.pick(&["In", "NotIn"]), "values": [node]}])
        };
        let term = |case: &mut Self| match case.rng.u8(..10) {
            0 => json!({}),
            1 => json!({"matchFields": field(case)}),
            2 => json!({"matchFields": field(case), "matchExpressions": [expression(case)]}),
            _ => json!({"matchExpressions": case.some(1, 2, expression)}),
        };
        json!({"nodeSelectorTerms": self.some(1, 2, term)})
    }
}
