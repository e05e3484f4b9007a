//! Leaving in order, and by force.

use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::{
    api::{Api, STORED, seed, text, within},
    rig::{Fleet, of_template},
};

const SLOW: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: slow, finalizers: [example.com/slow]}}";

#[tokio::test]
async fn a_seed_goes_after_its_extensions_even_if_its_agent_is_killed_and_a_dead_one_goes_by_force() {
    let fleet = Fleet::take().await;
    let periods = json!({ "seed": { "syncPeriod": "500ms", "monitorPeriod": "6s" } });
    let (hub, member, _hub) = (&fleet.hub, &fleet.members[0], fleet.start_hub(periods).await);
    let (mut oak, mut pine) = (fleet.admit(0, "oak").await, fleet.admit(1, "pine").await);
    let credentials = [Api::as_agent_of(member).await, Api::as_agent_of(&fleet.members[1]).await];
    for name in ["oak", "pine"] {
        fleet.register(&format!("on-{name}"), name, of_template(SLOW, &json!({}))).await;
    }
    let (home, slow) = ("extension-on-oak", within("extension-on-oak", "configmaps/slow"));
    let (installation, abandoned) =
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
    assert!(hub.event("oak", "ResourceReferenced").await.contains("on-oak-"));
    fleet.heartbeats("pine", 2).await;
    assert_eq!(hub.get(&seed("oak")).await["status"]["lastOperation"]["type"], "Delete");
    assert!(hub.get(&abandoned).await.is_object());

    oak.kill().await;
    pine.kill().await;
    let oak = fleet.agent(0);
    fleet.heartbeats("oak", 2).await;
    member.must("PATCH", &slow, json!({ "metadata": { "finalizers": null } })).await;
    hub.until_gone(&seed("oak")).await;
    assert_eq!([member.get(&slow).await, hub.get(&installation).await], [Value::Null, Value::Null]);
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
    fleet.agent(1).printed("invite this member again").await;
    assert_eq!([hub.get(&seed("oak")).await, hub.get(&seed("pine")).await], [Value::Null, Value::Null]);
    fleet.join(0, fleet.invite("oak-again"), &[], json!({})).await.unwrap();
    fleet.until_ready("oak-again").await;

    // The member that was deleted by force was half way through its uninstall. It gets no second copy.
    fleet.members[1].delete(STORED).await;
    fleet.join(1, fleet.invite("pine-again"), &["pine"], json!({})).await.unwrap();
    let _pine = fleet.agent(1);
    fleet.installed("pine-again", "on-pine", 2).await;
    let releases = fleet.members[1].list("/api/v1/secrets?labelSelector=owner=helm,name=on-pine").await;
    assert!(releases.iter().all(|it| it["metadata"]["namespace"] == "extension-on-pine"));
}
