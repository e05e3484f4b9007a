//! The controller on a real control plane, with only the rights of its service account.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Api, CustomResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use trimtab::Cluster;
use trimtab_testkit::{ControlPlane, FaultProxy, Match, eventually};

use super::{
    api::{Website, WebsiteSpec},
    controller::manager,
};

#[tokio::test]
async fn a_website_is_deployed_listed_left_alone_and_unlisted() -> anyhow::Result<()> {
    let plane = ControlPlane::shared().await;
    plane.install_crd(Website::crd()).await;
    let manifest = plane.dir().join("websites.yaml");
    std::fs::write(&manifest, include_str!("install.yaml"))?;
    let applied = plane.kubectl().args(["apply", "-f"]).arg(manifest).output()?;
    assert!(applied.status.success(), "{applied:?}");

    let proxy = FaultProxy::start(plane.config_for("system:serviceaccount:websites:controller", &[])).await?;
    let start = || manager(&Cluster::builder(proxy.config()).build()?);
    let namespace = plane.namespace("shop").await;
    let sites = Api::<Website>::namespaced(plane.client(), &namespace);
    let maps = Api::<ConfigMap>::namespaced(plane.client(), "websites");
    let directory = async || json!(maps.get("directory").await.unwrap().data);
    let ready = async || json!(sites.get("shop").await.unwrap().status)["conditions"][0]["message"].clone();

    // There are no nodes, so no pod comes up.
    let shop = Website::new("shop", WebsiteSpec { image: "shop:1".into(), replicas: 2 });
    sites.create(&PostParams::default(), &shop).await?;
    start()?.run_until(eventually("a condition", || async { ready().await == "0 of 2 are up" })).await?;
    assert_eq!(directory().await, json!({ format!("{namespace}.shop"): "shop:1" }));

    sites.patch("shop", &PatchParams::default(), &Patch::Merge(json!({ "spec": { "replicas": 3 } }))).await?;
    start()?.run_until(eventually("the change", || async { ready().await == "0 of 3 are up" })).await?;
    let deployment = Api::<Deployment>::namespaced(plane.client(), &namespace).get("shop").await?;
    assert_eq!(deployment.spec.replicas, Some(3));

    // A new manager runs every object once, and should find nothing to do.
    let again = start()?;
    let diagnostics = again.diagnostics();
    let one_pass =
        eventually("a run", || async { diagnostics.controllers().iter().any(|it| it.runs > it.failures) });
    proxy.assert_no_writes(&Match::any().except("leases"), again.run_until(one_pass)).await?;

    sites.delete("shop", &DeleteParams::default()).await?;
    start()?
        .run_until(eventually("its removal", || async { sites.get_opt("shop").await.unwrap().is_none() }))
        .await?;
    assert_eq!(directory().await, json!(null));
    Ok(())
}
