//! Staged rollouts: on two real members, and in waves over simulated ones across a restart of the hub.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab_fleet::api::RolloutStatus;
use trimtab_testkit::{Nodes, eventually};

use crate::{
    api::{INSTALLATIONS, REGISTRATIONS, object, seed, text, within},
    rig::{Fleet, of_template},
};

/// The pod of a bad version never starts.
const WORKLOAD: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {version: "{{ .Values.version }}"}}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, version: "{{ .Values.version }}"}}
    spec:
      containers: [{name: web, image: web}]
      {{- if eq .Values.version "bad" }}
      schedulingGates: [{name: example.com/never}]
      {{- end }}
"#;

async fn in_phase(fleet: &Fleet, name: &str, phase: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let is_there = |it: &Value| {
        it["status"]["phase"] == phase
            && it["status"]["observedGeneration"] == it["metadata"]["generation"]
            && holds(&it["status"])
    };
    fleet.hub.until(&format!("{REGISTRATIONS}/{name}"), is_there).await["status"].take()
}

#[tokio::test]
async fn a_change_that_makes_a_member_unhealthy_stops_there_and_is_rolled_back() {
    let fleet = Fleet::take().await;
    let _hub = fleet.start_hub(json!({})).await;
    let _agents = [fleet.admit(0, "teak").await, fleet.admit(1, "thuja").await];
    let nodes = async |member: usize| {
        Nodes::builder(1).pool("teak").place_pods(true).start(fleet.planes[member].config()).await.unwrap()
    };
    let _nodes = tokio::join!(nodes(1), nodes(2));
    fleet.label("thuja", json!({ "teak": "yes" })).await;
    let helm = |version: &str| of_template(WORKLOAD, &json!({ "version": version }));
    let run = async |wanted: [&str; 2]| {
        for (member, version) in fleet.members.iter().zip(wanted) {
            member
                .until("/apis/apps/v1/namespaces/extension-web/deployments/web", |it| {
                    it["metadata"]["labels"]["version"] == version
                })
                .await;
        }
    };
    fleet.register_with("web", "teak", helm("one"), json!({ "rollout": { "minHealthyTime": "1s" } })).await;
    let first = in_phase(&fleet, "web", "Complete", |it| it["updated"] == 2).await;
    run(["one", "one"]).await;
    fleet.hub.condition(&seed("thuja"), "ExtensionsReady", "True/AllExtensionsReady").await;

    fleet.amend("web", json!({ "rollout": { "progressDeadline": "5s" } })).await;
    fleet.deploy("web", helm("bad")).await;
    run(["bad", "one"]).await;
    let halted = in_phase(&fleet, "web", "Halted", |_| true).await;
    assert_eq!(
        (&halted["failed"], &halted["updated"]),
        (&json!([{ "member": "teak", "reason": "DeadlineExceeded" }]), &json!(1))
    );
    assert!(fleet.hub.event("web", "RolloutHalted").await.contains("teak did not become healthy"));

    let back = serde_json::from_value::<RolloutStatus>(halted).unwrap().roll_back().unwrap();
    fleet.amend("web", json!({ "rollout": { "rollBack": back, "progressDeadline": null } })).await;
    in_phase(&fleet, "web", "Complete", |it| it["target"] == first["target"]).await;
    run(["one", "one"]).await;
    fleet.installed("thuja", "web", 1).await;

    // The next edit ends the rollback.
    fleet.amend("web", json!({ "rollout": { "paused": true } })).await;
    fleet.deploy("web", helm("two")).await;
    in_phase(&fleet, "web", "Paused", |it| it["updated"] == 0).await;
    fleet.amend("web", json!({ "rollout": { "paused": null } })).await;
    run(["two", "two"]).await;
    let last = in_phase(&fleet, "web", "Complete", |it| it["previous"] == first["target"]).await;
    let mut kept =
        [&last["previous"], &last["stable"]].map(|it| format!("trimtab-revision-web-{}", text(it)));
    kept.sort();
    for path in [within("garden", "secrets"), "/apis/apps/v1/namespaces/garden/controllerrevisions".into()] {
        let are_kept = |list: &Value| {
            list["items"].as_array().unwrap().iter().map(|it| text(&it["metadata"]["name"])).eq(&kept)
        };
        fleet.hub.until(&format!("{path}?labelSelector=trimtab.dev/extension=web"), are_kept).await;
    }
}

/// The installations of `staged`, by member.
async fn staged(fleet: &Fleet) -> BTreeMap<String, Value> {
    let all = fleet
        .hub
        .list(INSTALLATIONS)
        .await
        .into_iter()
        .filter(|it| it["spec"]["registrationRef"]["name"] == "staged");
    all.map(|it| (text(&it["spec"]["seedRef"]["name"]).into(), it)).collect()
}

/// Reports, as an agent would, on each member that has been given a revision. It fails on `bad`.
async fn report(fleet: &Fleet, bad: &Value) {
    for installation in staged(fleet).await.values() {
        let revision = &installation["spec"]["assignment"]["revision"];
        if *revision != installation["status"]["observedRevision"] {
            let installed = if revision == bad { ("False", "InstallationFailed") } else { ("True", "") };
            let conditions = [
                ("Valid", ("True", "")),
                ("Installed", installed),
                ("Healthy", ("True", "")),
                ("Progressing", ("False", "")),
            ];
            let conditions = conditions.map(
                |(type_, (status, reason))| json!({ "type": type_, "status": status, "reason": reason }),
            );
            let path = format!("{INSTALLATIONS}/{}/status", text(&installation["metadata"]["name"]));
            fleet
                .hub
                .must(
                    "PATCH",
                    &path,
                    json!({ "status": { "observedRevision": revision, "conditions": conditions } }),
                )
                .await;
        }
    }
}

#[tokio::test]
async fn a_bad_version_reaches_only_the_first_wave_also_across_a_restart_of_the_hub() {
    let fleet = Fleet::take().await;
    let patient = json!({ "seed": { "monitorPeriod": "1h" } });
    let (hub, mut process) = (&fleet.hub, fleet.start_hub(patient.clone()).await);
    for number in 0..10 {
        let name = format!("willow-{number}");
        hub.must(
            "APPLY",
            &seed(&name),
            object("Seed", &name, &json!({ "provider": { "type": "a", "region": "b" } })),
        )
        .await;
        let ready = json!({ "status": { "conditions": [{ "type": "GardenletReady", "status": "True" }] } });
        hub.must("PATCH", &(seed(&name) + "/status"), ready).await;
        fleet
            .label(&name, json!({ "willow": "yes", "ring": if number < 7 { "late" } else { "early" } }))
            .await;
    }
    let waves = json!([{ "name": "early", "seedSelector": { "matchLabels": { "ring": "early" } }, "maxConcurrent": "100%" }]);
    let helm = |version: u8| of_template("", &json!({ "version": version }));
    fleet
        .register_with(
            "staged",
            "willow",
            helm(1),
            json!({ "rollout": { "waves": waves, "maxConcurrent": 4 } }),
        )
        .await;
    let registration = format!("{REGISTRATIONS}/staged");
    let complete = async |bad: &Value, updated: u8| {
        eventually("the rollout to complete", || async {
            report(&fleet, bad).await;
            let status = hub.get(&registration).await["status"].take();
            if status["phase"] == "Complete" && status["updated"] == updated {
                Ok(status)
            } else {
                Err(status)
            }
        })
        .await
    };
    let first = complete(&Value::Null, 10).await;

    fleet.deploy("staged", helm(2)).await;
    let bad = in_phase(&fleet, "staged", "Progressing", |it| it["updated"] == 3).await["target"].take();
    let reached = async || {
        let all =
            staged(&fleet).await.into_iter().filter(|(_, it)| it["spec"]["assignment"]["revision"] == bad);
        all.map(|(name, _)| name).collect::<Vec<_>>()
    };
    eventually("the first wave", || async { reached().await.len() == 3 }).await;
    process.kill().await;
    report(&fleet, &bad).await;
    let _process = fleet.start_hub(patient).await;
    let halted = in_phase(&fleet, "staged", "Halted", |_| true).await;
    assert_eq!(
        halted["waves"],
        json!([
            { "name": "early", "members": 3, "updated": 3, "done": 0, "failed": 3 },
            { "name": "rest", "members": 7, "updated": 0, "done": 0, "failed": 0 },
        ])
    );
    assert_eq!(
        (reached().await, &halted["stable"]),
        (["willow-7", "willow-8", "willow-9"].map(String::from).into(), &first["target"])
    );

    fleet.deploy("staged", helm(3)).await;
    in_phase(&fleet, "staged", "Progressing", |_| true).await;
    assert_eq!(complete(&bad, 10).await["previous"], first["target"]);
}
