//! The scheduler's memory while applications of one pod come and go, until its records of them are full.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::{
    Bench,
    binary::Addresses,
    scheduling::{TRIMTAB, objects, raise_rate_limit},
};
use crate::server::each;

const WAVES: usize = 12;
const PODS: &str = "/api/v1/namespaces/default/pods";
/// An application is completed 30 s after its last pod.
const COMPLETION: Duration = Duration::from_secs(35);

impl Bench<'_> {
    pub async fn turnover(&self) -> Result<String> {
        let (server, wave) = (self.server, self.options.objects / 5);
        raise_rate_limit(server).await?;
        each(0..wave / 20, async |index| {
            server.write(Method::POST, "/api/v1/nodes", &objects::node(index)).await
        })
        .await?;
        let trimtab = self.run(&TRIMTAB, &[], Addresses::free()?, &server.kubeconfig).await?;
        let mut text =
            "## Applications that come and go\n\n| Finished | RSS not from files, MiB |\n| --- | --- |\n"
                .to_owned();
        writeln!(text, "| 0 | {:.1} |", trimtab.memory("RssAnon")?)?;
        for number in 1..=WAVES {
            let names = (0..wave).map(|index| format!("nightly-report-{number}-{index}"));
            each(names.clone(), async |name| {
                let mut pod = objects::pod(0, "trimtab", false);
                pod["metadata"] = json!({"name": name, "labels": {"applicationId": name}});
                server.write(Method::POST, PODS, &pod).await
            })
            .await?;
            let unbound = format!("{PODS}?limit=1&fieldSelector=spec.nodeName%3D");
            self.await_object(&unbound, |it| it["items"] == json!([])).await?;
            each(names, async |name| {
                server
                    .write(Method::DELETE, &format!("{PODS}/{name}"), &json!({"gracePeriodSeconds": 0}))
                    .await
            })
            .await?;
            if number.is_multiple_of(WAVES / 2) {
                tokio::time::sleep(COMPLETION).await;
                writeln!(text, "| {} | {:.1} |", number * wave, trimtab.memory("RssAnon")?)?;
            }
        }
        trimtab.kill().await?;
        Ok(text)
    }
}
