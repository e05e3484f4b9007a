//! One long term, in which no name of a pod, application, user, queue, namespace or node comes twice.

use fastrand::Rng;
use serde_json::json;

use super::{
    gangs::gang,
    seeds,
    tenants::{namespace, quota, within},
    world::{NAMESPACE, OPEN, Thing, World, node, object, pod, window},
};
use crate::names;

const YEAR: i64 = 365 * 24 * 3600;

/// The objects of one round, in the batches in which they arrive. The last finds the node full, and preempts.
fn batches(round: u64) -> [Vec<Thing>; 4] {
    let named = |stem: &str| format!("{stem}-{round}");
    let [host, lone, top, leaf] = ["host", "lone", "top", "leaf"].map(named);
    let queue = format!("root.{}.jobs", named("team"));
    let ours = |pod: Thing| within(&lone, pod).queue(&queue).user(&named("user"), &["dev"]);
    let first_of =
        |stem: &str| gang(&named(stem), 2, 500, &format!("placeholderTimeoutInSeconds={YEAR}")).remove(0);
    let term =
        json!([{ "topologyKey": "host", "labelSelector": { "matchLabels": { "is": named("rival") } } }]);

    let mut surroundings = vec![
        node(&host, 8),
        quota(&top).annotation(names::QUEUE_GUARANTEED, "cpu=2"),
        window(&host, &host, 4, 0, YEAR),
        object("PodDisruptionBudget", &lone, "budget"),
        object("Application", &lone, "hogs"),
        object("Job", &lone, "job")
            .annotation(names::GANG, "true")
            .spec("parallelism", 2)
            .with(&["metadata", "uid"], "job"),
        object("ResourceQuota", &leaf, "quota").spec("hard", json!({ "cpu": 9 })),
        object("Topology", "", &host),
    ];
    surroundings.extend([&lone, &top, &format!("{top}/{leaf}")].into_iter().flat_map(|it| namespace(it)));
    let gangs = vec![ours(first_of("written")), within(&leaf, first_of("held"))];
    let hog = |at: u8| ours(pod(&named(&format!("hog{at}")), 1000)).app(&format!("{lone}-hogs"));
    let mut running: Vec<_> = (0..6).map(hog).map(|it| it.requires("podAntiAffinity", &term)).collect();
    running.extend([
        ours(pod(&named("borrower"), 1000)).annotation(names::RUNTIME, "60s"),
        ours(pod(&named("foreign"), 0)).foreign_on(&host),
    ]);
    let waiting = vec![
        ours(pod(&named("patient"), 2000)).requires("podAntiAffinity", &term),
        ours(pod(&named("rejected"), 100)).queue("no such"),
        ours(pod(&named("member"), 100)).owned_by("Job", "job"),
        ours(pod(&named("finished"), 100))
            .label(names::KUEUE_GROUP, "g")
            .with(&["status", "phase"], "Succeeded"),
        within(&named("unseen"), pod(&named("stray"), 100)),
        within(&leaf, pod(&named("claimant"), 1000)),
    ];
    [surroundings, gangs, running, waiting]
}

#[test]
fn every_table_empties_in_whatever_order_things_go() {
    let limited = "limits: [{limit: l, groups: [dev], maxapplications: 99}], submitacl";
    let mut world = World::new(&OPEN.replace("submitacl", limited), []);
    world.remove(NAMESPACE);
    for round in seeds(30) {
        let mut all = Vec::new();
        for batch in batches(round) {
            world.add(batch.clone());
            world.pass(2);
            all.extend(batch);
        }
        world.pass(40);
        let writes = ["make", "evict", "fail"].map(|verb| world.did(verb).len());
        assert_eq!(writes, [1, 1, 1], "round {round} is too tame");

        Rng::with_seed(round).shuffle(&mut all);
        for thing in &all {
            world.delete(thing);
        }
        world.pass(3 * 3600);
        let left = world.leftovers();
        assert!(left.is_empty(), "round {round}: {left:?}");
        world.log.clear();
    }
}
