//! Last of all, breaks the rules on purpose, to show that the checks were still awake and can fail.

use std::cell::Cell;

use jiff::Timestamp;
use serde_json::json;

use super::{
    api::Kind,
    books::{BLUE, NODES, RED},
    gpus, load,
    moves::{self, MOVERS},
    rest,
    site::Site,
    tally::say,
};

pub async fn break_each_rule(site: &Site) {
    say("the drill, whose breaches are meant");
    let before = Timestamp::now();
    site.put(&Kind::ConfigMap.at(RED.name, "source-drill"), load::source(0)).await;
    site.until("the audit log to show a copy", async || {
        let (_, writes) = rest::writes(site, before);
        writes.iter().any(|it| it.resource == "configmaps").then_some(()).ok_or(format!("{writes:?}"))
    })
    .await;

    for replica in site.replicas.both() {
        replica.kill();
    }
    site.remove(&Kind::ValidatingWebhookConfiguration.at("", trimtab_api::hnc::names::VALIDATING_WEBHOOKS))
        .await;
    // Blue is full again after the move, and the resize passes its quota only if both movers are counted.
    site.remove(&Kind::Pod.at("blue-b", "last-blue-b")).await;
    moves::move_to(site, MOVERS[0], BLUE.name).await;
    let resized = Kind::Pod.at("blue-a", "last-blue-a");
    site.until("a resize", async || site.api.resize(&resized, BLUE.hard - 500).await).await;
    site.api.delete(&Kind::Pod.at("red-b", "final-0")).await.unwrap();
    gpus::give_a_device_twice(site).await;
    let (pod, serial) =
        (flink_rig::with(load::pod(2000), json!({"spec": {"nodeName": NODES[1]}})), Cell::new(0));
    site.until("each breach to be noticed", async || {
        // Each namespace's own quota still holds, and refuses some of these.
        for namespace in ["red", "red-a", "red-a-x"] {
            let place = Kind::Pod.at(namespace, &format!("drill-{}", serial.replace(serial.get() + 1)));
            let _ = site.api.apply(&place, &pod).await;
        }
        let expected = [
            NODES[1],
            "quota red ",
            "quota red-a ",
            "quota blue ",
            "queue root.red ",
            "queue root.red.red-a ",
            "lost",
            gpus::GIVEN_TWICE,
        ];
        expected.iter().find(|it| !site.tally.has_breach(it)).map_or(Ok(()), |it| Err(format!("not {it:?}")))
    })
    .await;
    site.until("the counts to differ", async || match rest::counts_agree(site).await {
        Err(reason) if reason.starts_with(rest::COUNTS_DIFFER) => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}
