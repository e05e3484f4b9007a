//! Random allocation cases in the format of `tests/device-oracle`.
//!
//! The objects are valid and defaulted, as the API server would store them. Two things that Kubernetes does and we do
//! not are avoided: using a superseded generation on a node that the newer one does not reach, and failing because of
//! a device that does not reach the node.

use serde_json::{Value, json};

const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";
const RACK: &str = "topology.example.com/rack";
const SELECTORS: [&str; 8] = [
    "device.attributes[device.driver].model == 'a'",
    "device.attributes[device.driver].index >= 1",
    "device.attributes[device.driver].?fast.orValue(true)",
    "device.attributes['topology.example.com'].?rack.orValue(0) != 1",
    "device.capacity[device.driver].memory.compareTo(quantity('16Gi')) >= 0",
    "device.attributes[device.driver].firmware.isGreaterThan(semver('1.2.0'))",
    "cel.bind(a, device.attributes[device.driver], a.model.matches('^[ab]$') && a.index < 3)",
    "!device.allowMultipleAllocations",
];
/// Fails on the devices that have no profile.
const FAILING_SELECTOR: &str = "device.attributes[device.driver].profile == 'small'";

pub fn case(seed: u64) -> Value {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (nodes, sharing) = (rng.usize(2..=3), [0, 25, 80][rng.usize(..3)]);
    let mut maker = Maker { rng, nodes, sharing, names: 0 };
    let slices: Vec<_> = (0..maker.rng.usize(3..=5)).flat_map(|pool| maker.pool(pool)).collect();
    json!({
        "nodes": (0..nodes).map(node).collect::<Vec<_>>(),
        "classes": [maker.class("gpu", Some(GPU)), maker.class("nic", Some(NIC)), maker.class("any", None)],
        "rules": maker.several(&[0, 0, 1, 2], |maker, _| maker.rule(&slices)),
        "steps": maker.several(&[3, 4, 5, 6], |maker, _| maker.step()),
        "slices": slices,
    })
}

fn node(index: usize) -> Value {
    let labels =
        json!({"zone": format!("zone-{}", index % 2), "tier": if index < 2 { "fast" } else { "slow" }});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": format!("node-{index}"), "labels": labels},
        "status": {"allocatable": {"cpu": "64", "memory": "64Gi", "pods": "110"}},
    })
}

fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn selector(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}

struct Maker {
    rng: fastrand::Rng,
    nodes: usize,
    /// The percentage of devices that allow several allocations.
    sharing: u8,
    names: usize,
}

impl Maker {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn several(&mut self, counts: &[usize], mut make: impl FnMut(&mut Self, usize) -> Value) -> Vec<Value> {
        (0..self.pick(counts)).map(|index| make(self, index)).collect()
    }

    /// Names sort in another order than that in which they were made.
    fn name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("{kind}-{}{}", self.rng.lowercase(), self.names)
    }

    fn node_name(&mut self) -> String {
        format!("node-{}", self.rng.usize(..self.nodes))
    }

    fn place(&mut self, slice_or_device: &mut Value) {
        let label = |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
        match self.rng.u8(..10) {
            0..4 => slice_or_device["nodeName"] = json!(self.node_name()),
            4..7 => slice_or_device["allNodes"] = json!(true),
            _ => {
                let name = label("metadata.name", "NotIn", "node-1");
                let term = self.pick(&[
                    json!({"matchExpressions": [label("zone", "In", "zone-0")]}),
                    json!({"matchExpressions": [label("tier", "In", "fast")]}),
                    json!({"matchExpressions": [label("zone", "NotIn", "zone-0"), label("tier", "In", "fast")]}),
                    json!({"matchFields": [name]}),
                ]);
                slice_or_device["nodeSelector"] = json!({"nodeSelectorTerms": [term]});
            }
        }
    }

    fn pool(&mut self, index: usize) -> Vec<Value> {
        let driver = if index == 0 || self.chance(70) { GPU } else { NIC };
        let (has_counters, has_conditions) = (self.chance(30), self.chance(15));
        let mut devices = 0;
        let mut specs = self.several(&[1, 1, 2, 3], |maker, _| {
            let per_device = maker.chance(20);
            let mut spec = json!({"devices": maker.several(&[1, 2, 3, 4], |maker, _| {
                devices += 1;
                maker.device(devices - 1, per_device, has_counters, has_conditions)
            })});
            if per_device {
                spec["perDeviceNodeSelection"] = json!(true);
            } else {
                maker.place(&mut spec);
            }
            spec
        });
        if has_counters {
            let sets = self.several(&[2], |maker, set| {
                let counters =
                    json!({"slots": {"value": maker.pick(&["2", "3", "4"])}, "memory": {"value": "16Gi"}});
                json!({"name": format!("set-{set}"), "counters": counters})
            });
            let mut spec = json!({"sharedCounters": sets});
            self.place(&mut spec);
            specs.push(spec);
        }
        let is_invalid = self.chance(4);
        if is_invalid {
            self.invalidate(&mut specs);
        }
        let (name, count) = (self.name("pool"), specs.len() + usize::from(!is_invalid && self.chance(5)));
        for spec in &mut specs {
            spec["driver"] = json!(driver);
            spec["pool"] = json!({"name": name, "generation": 2, "resourceSliceCount": count});
        }
        if self.chance(15) {
            // A copy reaches the same nodes as the slice that supersedes it.
            let mut old = specs[0].clone();
            old["pool"] = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
            old["devices"][0]["name"] = json!("old");
            specs.push(old);
        }
        self.rng.shuffle(&mut specs);
        specs.iter().map(|spec| object("ResourceSlice", &self.name("slice"), spec)).collect()
    }

    /// The API server checks one slice at a time, so it accepts these.
    fn invalidate(&mut self, specs: &mut Vec<Value>) {
        match self.rng.u8(..3) {
            0 => specs.push(specs[0].clone()),
            1 => specs.extend(specs.last().cloned()),
            _ => {
                let unknown = json!([{"counterSet": "set-0", "counters": {"unknown": {"value": "1"}}}]);
                specs[0]["devices"][0]["consumesCounters"] = unknown;
            }
        }
    }

    fn device(
        &mut self,
        index: usize,
        places_itself: bool,
        has_counters: bool,
        has_conditions: bool,
    ) -> Value {
        let mut device = json!({
            "name": format!("device-{index}"),
            "attributes": {
                "index": {"int": index},
                "model": {"string": self.pick(&["a", "a", "b", "c"])},
                "firmware": {"version": self.pick(&["1.2.0", "1.10.0", "1.10.0+build", "2.0.0-rc.1"])},
            },
            "capacity": {"memory": {"value": self.pick(&["8Gi", "16Gi", "32Gi"])}},
        });
        if self.chance(85) {
            device["attributes"][RACK] =
                if self.chance(90) { json!({"int": self.rng.u8(..3)}) } else { json!({"string": "1"}) };
        }
        if self.chance(40) {
            device["attributes"]["fast"] = json!({"bool": self.rng.bool()});
        }
        if places_itself || self.chance(40) {
            device["attributes"]["profile"] = json!({"string": self.pick(&["small", "large"])});
        }
        if places_itself {
            self.place(&mut device);
        }
        if self.chance(50) {
            device["capacity"]["cores"] = json!({"value": "4"});
        }
        if self.chance(self.sharing) {
            self.share(&mut device);
        }
        if has_counters && self.chance(85) {
            let first = self.rng.usize(..2);
            device["consumesCounters"] = json!(self.several(&[1, 1, 2], |maker, set| {
                let (slots, memory) = (maker.pick(&["1", "1", "2"]), maker.pick(&["4Gi", "8Gi"]));
                let counters = json!({"slots": {"value": slots}, "memory": {"value": memory}});
                json!({"counterSet": format!("set-{}", (first + set) % 2), "counters": counters})
            }));
        }
        if self.chance(15) {
            device["taints"] = json!([self.taint()]);
        }
        if has_conditions && self.chance(70) {
            device["bindingConditions"] = json!(["Attached"]);
            device["bindingFailureConditions"] = json!(["AttachFailed"]);
        }
        if self.chance(10) {
            device["bindsToNode"] = json!(true);
        }
        device
    }

    fn share(&mut self, device: &mut Value) {
        device["allowMultipleAllocations"] = json!(true);
        if self.chance(80) {
            device["capacity"]["memory"]["requestPolicy"] = self.pick(&[
                json!({"default": "4Gi"}),
                json!({"default": "2Gi", "validValues": ["2Gi", "4Gi", "8Gi"]}),
                json!({"default": "4Gi", "validRange": {"min": "2Gi", "step": "2Gi", "max": "8Gi"}}),
                json!({"default": "2Gi", "validRange": {"min": "2Gi"}}),
            ]);
        }
        if device["capacity"].get("cores").is_some() && self.chance(80) {
            device["capacity"]["cores"]["requestPolicy"] = self.pick(&[
                json!({"default": "1"}),
                json!({"default": "500m", "validRange": {"min": "500m", "step": "250m"}}),
            ]);
        }
    }

    fn taint(&mut self) -> Value {
        let effect = self.pick(&["NoSchedule", "NoSchedule", "NoExecute", "None"]);
        json!({"key": self.pick(&["hot", "worn"]), "value": self.pick(&["yes", "very"]), "effect": effect})
    }

    fn rule(&mut self, slices: &[Value]) -> Value {
        let slice = &slices[self.rng.usize(..slices.len())]["spec"];
        let (driver, pool) = (&slice["driver"], &slice["pool"]["name"]);
        let mut spec = json!({"taint": self.taint()});
        match self.rng.u8(..20) {
            0 => {}
            1 => spec["deviceSelector"] = json!({}),
            2..5 => spec["deviceSelector"] = json!({"driver": NIC}),
            5..9 => spec["deviceSelector"] = json!({"pool": pool}),
            9..14 => spec["deviceSelector"] = json!({"device": "device-0"}),
            _ => spec["deviceSelector"] = json!({"driver": driver, "pool": pool, "device": "device-1"}),
        }
        object("DeviceTaintRule", &self.name("rule"), &spec)
    }

    fn config(&mut self) -> Value {
        json!({"opaque": {"driver": self.pick(&[GPU, NIC]), "parameters": {"level": self.rng.u8(..)}}})
    }

    fn class(&mut self, name: &str, driver: Option<&str>) -> Value {
        let mut spec = json!({});
        if let Some(driver) = driver {
            let mut selectors = vec![selector(&format!("device.driver == '{driver}'"))];
            selectors.extend(self.several(&[0, 0, 0, 0, 1], |maker, _| selector(maker.pick(&SELECTORS))));
            spec["selectors"] = json!(selectors);
        }
        if self.chance(30) {
            spec["config"] = json!(self.several(&[1, 2], |maker, _| maker.config()));
        }
        object("DeviceClass", name, &spec)
    }

    fn step(&mut self) -> Value {
        json!({"node": self.node_name(), "claims": self.several(&[1, 1, 1, 2], |maker, _| maker.claim())})
    }

    fn claim(&mut self) -> Value {
        let mut names = Vec::new();
        let requests = self.several(&[1, 1, 1, 2, 2], |maker, index| {
            let name = format!("request-{index}");
            names.push(name.clone());
            if maker.chance(75) {
                let mut exactly = maker.demand();
                if maker.chance(10) {
                    exactly["adminAccess"] = json!(true);
                }
                return json!({"name": name, "exactly": exactly});
            }
            let alternatives = maker.several(&[2, 3], |maker, index| {
                names.push(format!("{name}/choice-{index}"));
                let mut alternative = maker.demand();
                alternative["name"] = json!(format!("choice-{index}"));
                alternative
            });
            json!({"name": name, "firstAvailable": alternatives})
        });
        let mut devices = json!({"requests": requests});
        if self.chance(35) {
            devices["constraints"] = json!(self.several(&[1, 1, 1, 2], |maker, _| {
                let attribute =
                    maker.pick(&[RACK, RACK, "gpu.example.com/model", "gpu.example.com/firmware"]);
                let kind = maker.pick(&["matchAttribute", "distinctAttribute"]);
                maker.for_some(&names, json!({kind: attribute}))
            }));
        }
        if self.chance(25) {
            devices["config"] = json!(self.several(&[1, 2], |maker, _| {
                let config = maker.config();
                maker.for_some(&names, config)
            }));
        }
        let mut claim = object("ResourceClaim", &self.name("claim"), &json!({"devices": devices}));
        claim["metadata"]["namespace"] = json!("work");
        claim
    }

    fn for_some(&mut self, requests: &[String], mut entry: Value) -> Value {
        let chosen: Vec<_> = requests.iter().filter(|_| self.chance(60)).collect();
        if !chosen.is_empty() && self.chance(60) {
            entry["requests"] = json!(chosen);
        }
        entry
    }

    /// The fields that an exact request and an alternative share.
    fn demand(&mut self) -> Value {
        let class = if self.chance(1) {
            "missing"
        } else {
            self.pick(&["gpu", "gpu", "gpu", "any", "any", "any", "nic"])
        };
        let mut demand = json!({"deviceClassName": class, "allocationMode": "ExactCount"});
        match self.rng.u8(..100) {
            0..8 => demand["allocationMode"] = json!("All"),
            8..10 => demand["count"] = json!(self.pick(&[33, 1 << 32, 1_i64 << 60])),
            _ => demand["count"] = json!(self.pick(&[1, 1, 1, 1, 2, 2, 3])),
        }
        if self.chance(35) {
            demand["selectors"] = json!(self.several(&[1, 1, 1, 2], |maker, _| {
                selector(if maker.chance(5) { FAILING_SELECTOR } else { maker.pick(&SELECTORS) })
            }));
        }
        if self.chance(30) {
            demand["capacity"] = json!({"requests": self.pick(&[
                json!({"memory": "1Gi"}),
                json!({"memory": "3Gi"}),
                json!({"memory": "8Gi"}),
                json!({"memory": "12Gi"}),
                json!({"cores": "600m"}),
                json!({"memory": "5Gi", "cores": "2"}),
            ])});
        }
        if self.chance(30) {
            demand["tolerations"] = json!([self.pick(&[
                json!({"operator": "Exists"}),
                json!({"operator": "Exists", "key": "hot"}),
                json!({"operator": "Exists", "key": "worn", "effect": "NoSchedule"}),
                json!({"operator": "Equal", "key": "hot", "value": "yes"}),
                json!({"operator": "Equal", "key": "worn", "value": "very", "effect": "NoExecute"}),
            ])]);
        }
        demand
    }
}
