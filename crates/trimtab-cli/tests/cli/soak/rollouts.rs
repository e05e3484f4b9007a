//! One extension, whose values keep changing. The agent upgrades it with the real helm.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use serde_json::json;

use super::{api::Kind, site::Site};

pub const COMPLETED: &str = "rollouts completed";
const NAME: &str = "soak";
const TEMPLATE: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: edition}\ndata: {edition: '{{ .Values.edition }}'}\n";

fn chart(site: &Site) -> String {
    let dir = site.plane.dir().join(NAME);
    fs::create_dir_all(dir.join("templates")).unwrap();
    fs::write(dir.join("Chart.yaml"), format!("apiVersion: v2\nname: {NAME}\nversion: 1.0.0\n")).unwrap();
    fs::write(dir.join("templates/edition.yaml"), TEMPLATE).unwrap();
    BASE64_STANDARD.encode(
        Command::new("tar").args(["-cz", NAME]).current_dir(site.plane.dir()).output().unwrap().stdout,
    )
}

/// Until the site winds down. The chart's object must keep its uid through every upgrade.
pub async fn keep_rolling(site: &Site, mut rng: Rng) {
    let (chart, registration) = (chart(site), Kind::ControllerRegistration.at("", NAME));
    let placement =
        json!({"policy": "Always", "deploymentRefs": [{"name": NAME}], "rollout": {"minHealthyTime": "2s"}});
    site.put(&registration, json!({"spec": {"deployment": placement}})).await;
    let (map, mut stable) = (Kind::ConfigMap.at(&format!("extension-{NAME}"), "edition"), json!(null));
    for edition in 1.. {
        let helm = json!({"rawChart": chart, "values": {"edition": edition}});
        site.put(&Kind::ControllerDeployment.at("", NAME), json!({"helm": helm})).await;
        stable = site
            .until(&format!("the rollout of edition {edition}"), async || {
                let status = site.api.get(&registration).await?["status"].take();
                if status["phase"] == "Complete" && status["stable"] != stable {
                    Ok(status["stable"].clone())
                } else {
                    Err(status.to_string())
                }
            })
            .await;
        let stored = site.until("the chart's ConfigMap", async || site.api.get(&map).await).await;
        if stored["data"]["edition"] != json!(edition.to_string()) {
            site.tally.breach(format!(
                "the rollout of edition {edition} is complete, and the member has {}",
                stored["data"]
            ));
        }
        site.keep.hold(&map, stored["metadata"]["uid"].as_str().unwrap().into());
        site.tally.count(COMPLETED);
        if !site.goes_on_after(rng.u64(10_000..30_000)).await {
            return;
        }
    }
}
