//! Tenancy's memory when one large Secret is copied down a wide tree.

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::{
    Bench,
    binary::Addresses,
    interfaces::cluster::{collection, tenancy_object},
    platform::ALL,
};
use crate::{population::text::Dice, server::each};

const BYTES: usize = 900 << 10;

impl Bench<'_> {
    pub async fn large_secret(&self) -> Result<String> {
        let (server, kubeconfig) = (self.server, self.install("tenancy").await?);
        let children: Vec<_> = (0..self.options.objects / 50).map(|at| format!("child-{at}")).collect();
        server.create_namespaces(&[&children[..], &["parent".into()]].concat()).await?;
        each(&children, async |name| {
            let metadata = json!({"namespace": name, "name": "hierarchy"});
            let hierarchy = tenancy_object("HierarchyConfiguration", &metadata, &json!({"parent": "parent"}));
            server.write(Method::POST, &collection(&hierarchy), &hierarchy).await
        })
        .await?;
        let copied = json!({"resources": [{"resource": "secrets", "mode": "Propagate"}]});
        let config = tenancy_object("HNCConfiguration", &json!({"name": "config"}), &copied);
        server.write(Method::POST, "/apis/hnc.x-k8s.io/v1alpha2/hncconfigurations", &config).await?;
        let entrant = crate::contestant::Entrant { arguments: &["run", "--log-level=warn"], ..ALL };
        let mut trimtab =
            self.run(&entrant, &["--components=tenancy"], Addresses::free()?, &kubeconfig).await?;
        trimtab.idle().await?;
        let before = trimtab.memory("VmHWM")?;

        let secret =
            json!({"metadata": {"name": "bundle"}, "stringData": {"bundle": Dice::at(&[8]).tag(BYTES)}});
        server.write(Method::POST, "/api/v1/namespaces/parent/secrets", &secret).await?;
        let counted = |config: &serde_json::Value| {
            let resources = config["status"]["resources"].as_array();
            resources
                .into_iter()
                .flatten()
                .any(|it| it["resource"] == "secrets" && it["numPropagatedObjects"] == children.len())
        };
        self.await_object("/apis/hnc.x-k8s.io/v1alpha2/hncconfigurations/config", counted).await?;
        trimtab.idle().await?;
        let (peak, cpu) = (trimtab.memory("VmHWM")?, trimtab.cpu()?);
        trimtab.kill().await?;
        Ok(format!(
            "## A Secret of {} KiB, copied to {} namespaces\n\nPeak RSS goes from {before:.1} to {peak:.1} MiB, with {cpu:.2?} of CPU.\n",
            BYTES >> 10,
            children.len()
        ))
    }
}
