//! Leaving in order, and by force.

use rustix::process::Signal;
use serde_json::{Value, json};
use trimtab_testkit::eventually;

use super::rig::{Api, Fleet, STORED, chart, raw, seed, text};
use crate::rig::Process;

const SLOW: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: slow, finalizers: [example.com/slow]}}";

#[tokio::test]
async fn a_seed_goes_after_its_extensions_even_if_its_agent_is_killed_and_a_dead_one_goes_by_force() {
    let Some(fleet) = Fleet::take().await else { return };
    let periods = json!({ "seed": { "syncPeriod": "500ms", "monitorPeriod": "6s" } });
    let (hub, member, _hub) = (&fleet.hub, &fleet.members[0], fleet.start_hub(periods).await);
    let (oak, pine) = (fleet.admit(0, "oak").await, fleet.admit(1, "pine").await);
    let credentials = [Api::as_agent_of(member).await, Api::as_agent_of(&fleet.members[1]).await];
    for name in ["oak", "pine"] {
        fleet
            .register(
                &format!("on-{name}"),
                name,
                raw(&chart(&[("templates/a.yaml", SLOW)], &[]), &json!({})),
            )
            .await;
    }
    let ((installation, home), (abandoned, _)) =
        (fleet.installation("oak", "on-oak").await, fleet.installation("pine", "on-pine").await);
    for installation in [&installation, &abandoned] {
        hub.condition(installation, "Installed", "True/InstallationSuccessful").await;
    }

    // The annotation does nothing while the member is alive.
    let force =
        json!({ "metadata": { "annotations": { "confirmation.gardener.cloud/force-deletion": "true" } } });
    hub.must("PATCH", &seed("pine"), force).await;
    for name in ["oak", "pine"] {
        hub.delete(&seed(name)).await;
    }
    let pending = hub.condition(&installation, "Installed", "False/DeletionPending").await;
    assert!(text(&pending["message"]).contains(&format!("configmaps {home}/slow")), "{pending}");
    assert!(hub.event("oak", "ResourceReferenced").await.contains(home.trim_start_matches("extension-")));
    fleet.heartbeats("pine", 2).await;
    assert_eq!(hub.get(&seed("oak")).await["status"]["lastOperation"]["type"], "Delete");
    assert!(hub.get(&abandoned).await.is_object());

    oak.signal(Signal::KILL).await;
    pine.signal(Signal::KILL).await;
    let oak = Process::start(&mut fleet.agent(0, ""));
    fleet.heartbeats("oak", 2).await;
    member
        .must(
            "PATCH",
            &format!("/api/v1/namespaces/{home}/configmaps/slow"),
            json!({ "metadata": { "finalizers": null } }),
        )
        .await;
    hub.until_gone(&seed("oak")).await;
    assert_eq!(
        [member.get(&format!("/api/v1/namespaces/{home}")).await, hub.get(&installation).await],
        [Value::Null, Value::Null]
    );
    member.until_gone(STORED).await;
    oak.printed("waiting for `trimtab fleet join`").await;

    hub.until_gone(&seed("pine")).await;
    assert_eq!(hub.get(&abandoned).await, Value::Null);
    for (name, agent) in ["oak", "pine"].into_iter().zip(credentials) {
        eventually("the rights to go", || async {
            agent.send("GET", &seed(name), Value::Null).await.0 == 403
        })
        .await;
        hub.until(&format!("/api/v1/namespaces/seed-{name}"), |it| it["status"]["phase"] != "Active").await;
    }
    // Neither comes back by itself, and an invitation needs no restart.
    Process::start(&mut fleet.agent(1, "")).printed("invite this member again").await;
    assert_eq!([hub.get(&seed("oak")).await, hub.get(&seed("pine")).await], [Value::Null, Value::Null]);
    fleet.try_join(0, "oak-again", "", json!({})).await.ok();
    fleet.until_ready("oak-again").await;
}
