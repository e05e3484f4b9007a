//! The real kube-scheduler and ours are given the same seeded cases, and must agree on each.
//!
//! A case is made twice in one cluster, once for each scheduler. Its names, labels and topology keys are its own,
//! and its new pod asks for a resource that only one of its nodes has, so the question is whether it fits there.
//! `TRIMTAB_DIFFERENTIAL_CASES` sets the number of cases, and `TRIMTAB_DIFFERENTIAL_FIRST` the first seed.

mod case;
mod pods;
mod storage;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use trimtab_testkit::{Binaries, ControlPlane, eventually_within, missing_part};

use self::case::{CONSTRAINTS, Case, ID, POD_UID, SCHEDULER};
use crate::{
    harness::{Launch, install},
    user::{User, name, node_of, text, why_waiting},
    volumes::SELECTED_NODE,
};

const USUAL_CASES: u64 = 200;
/// Each batch has a control plane of its own, since kube-scheduler's work grows with the square of its size.
const BATCH: usize = 200;
const COPIES: [(&str, &str); 2] = [("k", "default-scheduler"), ("t", "trimtab")];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Verdict {
    /// With the volumes that were taken and the claims that are to be provisioned.
    Fits(BTreeSet<String>),
    Waits,
}

/// A verdict, and the scheduler's words for it.
type Answer = (Verdict, String);

#[tokio::test]
async fn whether_a_pod_fits_a_node_is_what_kube_scheduler_says() {
    if Binaries::locate(drop).await.unwrap().scheduler().is_none() {
        return missing_part("kube-scheduler beside kube-apiserver");
    }
    let number = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().expect(name));
    let (first, count) =
        (number("TRIMTAB_DIFFERENTIAL_FIRST", 0), number("TRIMTAB_DIFFERENTIAL_CASES", USUAL_CASES));
    let cases: Vec<_> = (first..first + count).map(Case::new).collect();
    let (mut tally, mut differing) = (BTreeMap::from(CONSTRAINTS.map(|it| (it.0, [0, 0]))), Vec::new());
    for batch in cases.chunks(BATCH) {
        for (case, [theirs, ours]) in batch.iter().zip(answers(batch).await) {
            if theirs.0 != ours.0 {
                let (seed, of, objects) = (case.seed, &case.constraints, json!(case.objects()));
                println!("seed {seed} {of:?}\n  kube-scheduler: {theirs:?}\n  ours: {ours:?}\n  {objects}");
                differing.push(seed);
            }
            // Of two constraints, there is no telling which kept the pod out.
            let waits = theirs.0 == Verdict::Waits;
            for constraint in case.constraints.iter().filter(|_| !waits || case.constraints.len() == 1) {
                tally.get_mut(constraint).unwrap()[usize::from(waits)] += 1;
            }
        }
    }
    println!("of {count} cases, those that fit and those that wait: {tally:?}");
    assert!(differing.is_empty(), "the cases with these seeds differ: {differing:?}");
    assert!(
        count < USUAL_CASES || tally.values().flatten().all(|it| *it > 0),
        "a verdict never occurs: {tally:?}"
    );
}

async fn answers(cases: &[Case]) -> Vec<[Answer; 2]> {
    // These would add taints, and refuse an overhead that no runtime class states.
    let plain = "--disable-admission-plugins=TaintNodesByCondition,RuntimeClass";
    let plane = ControlPlane::builder().controller_manager(false).apiserver_arg(plain).start().await.unwrap();
    let (admin, token) = (User(plane.client()), install(&plane).await);
    let copies = cases.iter().flat_map(|case| COPIES.map(|copy| make(&admin, case, copy)));
    stream::iter(copies).buffer_unordered(16).count().await;
    plane.start_scheduler(&["--kube-api-qps=1000", "--kube-api-burst=1000"]).unwrap();
    let _replica = Launch::new(plane.config_for_token(&token)).start().await;

    let mut answers =
        eventually_within(Duration::from_mins(3), "every verdict", || read(&admin, cases)).await;
    // A pod's volumes are taken one after another, so a verdict may be seen in part.
    let deadline = Instant::now() + Duration::from_secs(5);
    while answers.iter().any(|[theirs, ours]| theirs.0 != ours.0) && Instant::now() < deadline {
        answers = read(&admin, cases).await.unwrap();
    }
    answers
}

async fn make(admin: &User, case: &Case, (suffix, scheduler): (&str, &str)) {
    let mut pod_uid = String::new();
    for object in case.objects() {
        let object = object.to_string().replace(ID, &format!("c{}{suffix}", case.seed));
        let object: Value =
            serde_json::from_str(&object.replace(SCHEDULER, scheduler).replace(POD_UID, &pod_uid)).unwrap();
        let stored = admin.create(object.clone()).await;
        if object["kind"] == "Pod" {
            pod_uid = text(&stored["metadata"]["uid"]).into();
        }
        if object["status"].is_object() && object["kind"] != "Node" {
            admin.set_status(&object, &object["status"]).await;
        }
        if object["metadata"]["finalizers"].is_array() {
            admin.delete(&object, 3600).await;
        }
    }
}

async fn read(admin: &User, cases: &[Case]) -> Result<Vec<[Answer; 2]>, String> {
    // Listing takes the processor from the schedulers.
    sleep(Duration::from_secs(1)).await;
    let pods = admin.list("Pod", "").await;
    let pods: BTreeMap<_, _> = pods
        .iter()
        .filter(|pod| name(pod) == "new")
        .map(|pod| (text(&pod["metadata"]["namespace"]), pod))
        .collect();
    let mut prepared = BTreeMap::<String, BTreeSet<String>>::new();
    // A case leaves the uid out of the references that it makes itself.
    for volume in
        admin.list("PersistentVolume", "").await.iter().filter(|it| it["spec"]["claimRef"]["uid"].is_string())
    {
        let (id, own_name) = name(volume).split_once('-').unwrap();
        let taken = prepared.entry(id.into()).or_default();
        // kube-scheduler also adds the uid to such a reference, which we leave to the volume controller.
        if volume["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"].is_string() {
            taken.insert(format!("{} takes {own_name}", volume["spec"]["claimRef"]["name"]));
        }
    }
    for claim in admin.list("PersistentVolumeClaim", "").await {
        if text(&claim["metadata"]["annotations"][SELECTED_NODE]).ends_with("-0") {
            let id = text(&claim["metadata"]["namespace"]);
            prepared.entry(id.into()).or_default().insert(format!("{} is provisioned", name(&claim)));
        }
    }
    let answer = |case: &Case, suffix: &str| {
        let id = format!("c{}{suffix}", case.seed);
        match (prepared.get(&id), node_of(pods[id.as_str()]), why_waiting(pods[id.as_str()])) {
            (Some(storage), ..) => Ok((Verdict::Fits(storage.clone()), String::new())),
            (None, Some(node), _) => {
                assert_eq!(node, format!("{id}-0"));
                Ok((Verdict::Fits(BTreeSet::new()), String::new()))
            }
            (None, None, Some((_, message)))
                if message.ends_with(&format!("to be bound for node {id}-0")) =>
            {
                Ok((Verdict::Fits(BTreeSet::new()), message.into()))
            }
            (None, None, Some((reason, message))) => Ok((Verdict::Waits, format!("{reason}: {message}"))),
            (None, None, None) if case.is_held_in_silence && suffix == COPIES[0].0 => {
                Ok((Verdict::Waits, String::new()))
            }
            (None, None, None) => Err(format!("{id} {:?} has none", case.constraints)),
        }
    };
    cases.iter().map(|case| Ok([answer(case, COPIES[0].0)?, answer(case, COPIES[1].0)?])).collect()
}
