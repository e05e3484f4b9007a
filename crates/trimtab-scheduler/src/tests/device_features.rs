//! Which features of device allocation the answers to a random case exercise.

use std::collections::BTreeSet;

use serde_json::Value;

pub const FEATURES: [&str; 41] = [
    "fit",
    "refusal",
    "two claims",
    "class selector",
    "request selector",
    "quantity selector",
    "version selector",
    "selector error",
    "missing class",
    "several devices",
    "all devices",
    "huge count",
    "first alternative",
    "later alternative",
    "match in claim",
    "match in requests",
    "distinct in claim",
    "distinct in requests",
    "nodeName",
    "nodeSelector",
    "allNodes",
    "perDeviceNodeSelection",
    "several slices",
    "incomplete pool",
    "invalid pool",
    "superseded pool",
    "shared counters",
    "shared device",
    "default capacity",
    "validValues",
    "validRange",
    "capacity filter",
    "taint avoided",
    "taint tolerated",
    "rule avoided",
    "rule tolerated",
    "admin access to a busy device",
    "bindingConditions",
    "bindsToNode",
    "FromClass",
    "FromClaim",
];

type Features = BTreeSet<&'static str>;

fn each(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    each(list).find(|item| item["name"] == name || item["metadata"]["name"] == name).unwrap()
}

fn those<const N: usize>(candidates: [(&'static str, bool); N]) -> impl Iterator<Item = &'static str> {
    candidates.into_iter().filter_map(|(feature, holds)| holds.then_some(feature))
}

/// The features that show in the oracle's answers to a case: in a device that was allocated, or in a refusal's reason.
pub fn features(case: &Value, answers: &Value) -> BTreeSet<&'static str> {
    let mut found = Features::new();
    let mut earlier = Vec::new();
    for (step, answer) in each(&case["steps"]).zip(each(answers)) {
        let error = answer["error"].as_str();
        let says = |words| error.is_some_and(|error| error.contains(words));
        found.extend(those([
            ("fit", error.is_none()),
            ("refusal", error == Some("")),
            ("two claims", each(&answer["allocations"]).len() == 2),
            ("selector error", says("no such key")),
            ("missing class", says("no such class")),
            ("huge count", says("exceeds the claim limit")),
            ("incomplete pool", says("being updated")),
            ("invalid pool", says("invalid")),
        ]));
        for (claim, allocation) in each(&step["claims"]).zip(each(&answer["allocations"])) {
            let (claim, allocation) = (&claim["spec"]["devices"], &allocation["devices"]);
            found.extend(claim_features(claim, allocation));
            for result in each(&allocation["results"]) {
                let taken = Taken::find(case, claim, result);
                found.extend(taken.request_features(case).chain(taken.device_features(case, &earlier)));
                found.extend(taken.taint_features(case));
                if result["adminAccess"] != true {
                    earlier.push(taken);
                }
            }
        }
    }
    found
}

fn claim_features(claim: &Value, allocation: &Value) -> Features {
    let has_config = |source: &str| each(&allocation["config"]).any(|config| config["source"] == source);
    let mut found: Features =
        ["FromClass", "FromClaim"].into_iter().filter(|source| has_config(source)).collect();
    for constraint in each(&claim["constraints"]) {
        let (listed, matches) = (constraint.get("requests"), constraint.get("matchAttribute").is_some());
        let covered =
            each(&allocation["results"]).filter_map(|result| result["request"].as_str()).filter(|name| {
                listed
                    .is_none_or(|listed| each(listed).any(|entry| name.starts_with(entry.as_str().unwrap())))
            });
        if covered.count() > 1 {
            found.insert(match (matches, listed) {
                (true, None) => "match in claim",
                (true, Some(_)) => "match in requests",
                (false, None) => "distinct in claim",
                (false, Some(_)) => "distinct in requests",
            });
        }
    }
    found
}

/// An allocation's result, with the parts of the case that it names.
struct Taken<'a> {
    result: &'a Value,
    demand: &'a Value,
    slice: &'a Value,
    device: &'a Value,
}

impl<'a> Taken<'a> {
    fn find(case: &'a Value, claim: &'a Value, result: &'a Value) -> Self {
        let name = result["request"].as_str().unwrap();
        let demand = match name.split_once('/') {
            Some((request, choice)) => named(&named(&claim["requests"], request)["firstAvailable"], choice),
            None => &named(&claim["requests"], name)["exactly"],
        };
        let (slice, device) = each(&case["slices"])
            .map(|slice| &slice["spec"])
            .filter(|slice| slice["pool"]["name"] == result["pool"] && slice["pool"]["generation"] == 2)
            .find_map(|slice| Some((slice, each(&slice["devices"]).find(|d| d["name"] == result["device"])?)))
            .unwrap();
        Self { result, demand, slice, device }
    }

    fn request_features(&self, case: &Value) -> impl Iterator<Item = &'static str> {
        let Self { demand, .. } = self;
        let class = &named(&case["classes"], demand["deviceClassName"].as_str().unwrap())["spec"];
        let calls = |function| {
            let mut selectors = each(&class["selectors"]).chain(each(&demand["selectors"]));
            selectors.any(|selector| selector["cel"]["expression"].as_str().unwrap().contains(function))
        };
        those([
            ("class selector", class.get("selectors").is_some()),
            ("request selector", demand.get("selectors").is_some()),
            ("quantity selector", calls("quantity(")),
            ("version selector", calls("semver(")),
            ("several devices", demand["count"].as_i64() > Some(1)),
            ("all devices", demand["allocationMode"] == "All"),
            ("first alternative", demand["name"] == "choice-0"),
            ("later alternative", demand.get("name").is_some_and(|name| name != "choice-0")),
        ])
    }

    fn device_features(&self, case: &Value, earlier: &[Self]) -> impl Iterator<Item = &'static str> {
        let Self { result, demand, slice, device } = self;
        let in_pool = || earlier.iter().filter(|other| other.result["pool"] == result["pool"]);
        let is_busy = in_pool().any(|other| other.device["name"] == device["name"]);
        let is_admin = result["adminAccess"] == true;
        let first_set = |device: &Value| device["consumesCounters"][0].get("counterSet").cloned();
        let shares_counters = in_pool().any(|other| first_set(other.device) == first_set(device));
        let is_old = |pool: &Value| pool["name"] == result["pool"] && pool["generation"] == 1;
        let policy = &device["capacity"]["memory"]["requestPolicy"];
        let asked = demand["capacity"]["requests"].get("memory");
        let was_rounded = asked.is_some_and(|asked| *asked != result["consumedCapacity"]["memory"]);
        let placement = ["nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"];
        placement.into_iter().filter(|field| slice.get(field).is_some()).chain(those([
            ("several slices", in_pool().any(|other| other.slice != *slice)),
            ("superseded pool", each(&case["slices"]).any(|slice| is_old(&slice["spec"]["pool"]))),
            ("shared counters", first_set(device).is_some() && shares_counters && !is_busy),
            ("shared device", is_busy && !is_admin),
            ("admin access to a busy device", is_busy && is_admin),
            ("default capacity", asked.is_none() && policy.get("default").is_some()),
            ("validValues", was_rounded && policy.get("validValues").is_some()),
            ("validRange", was_rounded && policy.get("validRange").is_some()),
            ("capacity filter", demand.get("capacity").is_some() && result.get("shareID").is_none()),
            ("bindingConditions", result.get("bindingConditions").is_some()),
            ("bindsToNode", device["bindsToNode"] == true && slice["allNodes"] == true),
        ]))
    }

    fn taint_features(&self, case: &Value) -> impl Iterator<Item = &'static str> {
        let Self { result, demand, slice, device } = self;
        let has_taint = |device: &Value| each(&device["taints"]).any(|taint| taint["effect"] != "None");
        let has_rule = |device: &Value| {
            each(&case["rules"]).map(|rule| &rule["spec"]).any(|rule| {
                let id =
                    [("driver", &result["driver"]), ("pool", &result["pool"]), ("device", &device["name"])];
                let selects =
                    |selector: &Value| id.iter().all(|(key, is)| selector.get(key).is_none_or(|v| v == *is));
                rule["taint"]["effect"] != "None" && rule.get("deviceSelector").is_some_and(selects)
            })
        };
        let is_plain =
            ["tolerations", "selectors", "capacity"].iter().all(|field| demand.get(field).is_none());
        let passed_over = || each(&slice["devices"]).take_while(|other| is_plain && other != device);
        those([
            ("taint avoided", passed_over().any(has_taint)),
            ("taint tolerated", has_taint(device)),
            ("rule avoided", passed_over().any(has_rule)),
            ("rule tolerated", has_rule(device)),
        ])
    }
}
