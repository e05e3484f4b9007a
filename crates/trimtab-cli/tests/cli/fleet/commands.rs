//! Joining, listing and steering a rollout, as the documentation has them.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use trimtab_testkit::Nodes;

use super::Site;

async fn deploy(site: &Site, values: Value) {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/fleet");
    let chart = BASE64_STANDARD
        .encode(Command::new("tar").args(["-cz", "-C", examples, "hello"]).output().unwrap().stdout);
    let helm = json!({ "rawChart": chart, "values": values });
    site.apply(&json!({ "apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": { "name": "hello" }, "helm": helm })).await;
}

#[tokio::test]
async fn a_member_joins_and_a_rollout_is_shown_paused_explained_and_rolled_back() {
    let site = Site::new().await;
    let _nodes = Nodes::builder(1).place_pods(true).start(site.plane.config()).await.unwrap();
    site.join("north", "--label tier=gold --provider metal --region cold").await.ok();
    let mirror = site.file("images.yaml", "images: [{name: hello, ref: 'mirror.example/hello:7'}]");
    let _hub = site.start("fleet-hub", "trimtab-system", &[]);
    let _agent = site.start("fleet-agent", "agent", &[("IMAGEVECTOR_OVERWRITE", &mirror)]);
    site.shows("fleet list -l tier=gold", &["north Ready", "metal cold <none>"]).await;
    site.join("south", "").await.failed_in_one_line(&["already the member north"]);

    deploy(&site, json!({ "greeting": "first" })).await;
    let placement = json!({ "policy": "Always", "deploymentRefs": [{ "name": "hello" }], "rollout": { "minHealthyTime": "0s" } });
    let (version, spec) = ("core.gardener.cloud/v1beta1", json!({ "deployment": placement }));
    site.apply(&json!({ "apiVersion": version, "kind": "ControllerRegistration", "metadata": { "name": "hello" }, "spec": spec })).await;
    site.shows("fleet rollout", &["hello Complete 1/1"]).await;
    assert_eq!(site.run("fleet list -o json").await.json()[0]["extensions"], json!({ "hello": true }));
    assert!(
        site.kubectl("get deployment hello -n extension-hello -o wide")
            .await
            .ok()
            .contains("mirror.example/hello:7")
    );
    site.run("fleet rollout rollback hello").await.failed_in_one_line(&["it has no earlier revision"]);

    site.run("fleet rollout pause hello").await.ok();
    deploy(
        &site,
        json!({ "gardener": { "images": "none" }, "greeting": { "too": "deep" }, "imageVector": 7 }),
    )
    .await;
    site.shows("why ctrlreg/hello", &["has a paused rollout", "trimtab fleet rollout resume hello"]).await;
    site.run("fleet rollout resume hello").await.ok();
    site.shows(
        "fleet rollout status hello",
        &["Phase: Halted", "all 1 1 0 1", "north cannot pull or render the chart."],
    )
    .await;
    site.shows("why seed/north", &["is not valid", "values.imageVector"]).await;
    site.run("fleet rollout resume hello").await.failed_in_one_line(&["is halted", "--skip MEMBER"]);
    site.run("fleet rollout resume hello --skip nobody").await.failed_in_one_line(&["no member \"nobody\""]);

    site.run("fleet rollout rollback hello").await.ok();
    site.shows("fleet rollout status hello", &["Every member has been rolled back", "Rolled back from:"])
        .await;
    site.shows("why seed/north", &["Nothing blocks"]).await;
    site.run("fleet rollout retry hello").await.ok();
    site.shows("fleet rollout", &["hello Halted"]).await;
    site.run("fleet rollout resume hello --skip north").await.ok();
    site.shows("fleet rollout", &["waits for a member that can take it"]).await;
}
