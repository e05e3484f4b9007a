//! One operator on each runtime: it gives every Site four children and a status, and is then started again.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use http::Method;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service, ServiceAccount},
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::ListParams,
    core::{ApiResource, DynamicObject},
};
use serde_json::json;
use tokio::time::{Instant, sleep};
use trimtab_bench::{Site, SiteSpec};

use super::{Bench, ONE_THREAD};
use crate::{
    Options,
    contestant::{Contestant, Entrant},
    population::{self, text::Dice},
    programs::Programs,
    report::{Metric, Table},
    server::{Server, each},
};

const GO: Entrant =
    Entrant { name: "controller-runtime", program: "go/operator", arguments: &[], environment: &[] };
const ENTRANTS: [Entrant; 3] = [
    Entrant { name: "Trimtab", program: "bench-operator", arguments: &[], environment: &[] },
    GO,
    Entrant { name: "controller-runtime, one thread", environment: ONE_THREAD, ..GO },
];
const PATIENCE: Duration = Duration::from_mins(20);

const CONVERGE: [Metric; 2] = [
    Metric { name: "Converge: CPU, s", target: Some(5.0) },
    Metric { name: "Converge: peak RSS, MiB", target: Some(5.0) },
];
const RESTART: [Metric; 2] = [
    Metric { name: "Restart: CPU, s", target: Some(5.0) },
    Metric { name: "Restart: peak RSS, MiB", target: Some(5.0) },
];
const TIME: Metric = Metric { name: "Time to converge, s", target: None };

/// Each turn has a server of its own, since it begins with no children.
pub async fn operator(options: &Options, programs: &Programs) -> Result<String> {
    let count = options.objects / 4;
    let mut table = Table::new(format!("Four children for each of {count} owners"));
    for entrant in options.turns(&ENTRANTS) {
        eprintln!("operating with {}", entrant.name);
        let server = Server::start(None).await?;
        let measured = Bench { options, programs, server: &server }.operate(entrant, count, &mut table).await;
        server.plane.stop().await;
        measured?;
    }
    Ok(table.to_string())
}

impl Bench<'_> {
    async fn operate(&self, entrant: &Entrant, count: usize, table: &mut Table) -> Result<()> {
        self.load_sites(count).await?;
        let mut contestant = self.start(entrant, &[])?;
        // It may only seem idle, while the server stalls.
        loop {
            settle(&mut contestant, count).await?;
            let converged = contestant.started.elapsed();
            if self.count_reported().await? == count {
                table.record(entrant.name, TIME, converged.as_secs_f64());
                break;
            }
        }
        record(table, CONVERGE, contestant).await?;
        let stored = self.versions().await?;
        ensure!(stored.len() == 5 * count, "{} left {} objects", entrant.name, stored.len());

        let mut contestant = self.start(entrant, &[])?;
        settle(&mut contestant, count).await?;
        record(table, RESTART, contestant).await?;
        ensure!(self.versions().await? == stored, "{} changed something at its restart", entrant.name);
        Ok(())
    }

    async fn load_sites(&self, count: usize) -> Result<()> {
        let namespaces = population::namespaces(count);
        self.server.plane.install_crd(Site::crd()).await;
        self.server.create_namespaces(&namespaces).await?;
        each(0..count, async |index| {
            let mut dice = Dice::at(&[4, index]);
            let spec = SiteSpec {
                image: format!("images.example/{}/{}:{}", dice.noun(), dice.name(), dice.version()),
                replicas: dice.0.u32(1..10),
                settings: (0..dice.0.u8(2..=10)).map(|_| (dice.setting_name(), dice.setting())).collect(),
            };
            let site = Site::new(&format!("{}-{index}", dice.name()), spec);
            let path = <Site as kube::Resource>::url_path(&(), Some(dice.pick(&namespaces).as_str()));
            self.server.write(Method::POST, &path, &json!(site)).await
        })
        .await
    }

    /// No pod ever starts, so each Site ends up waiting for its Deployment.
    async fn count_reported(&self) -> Result<usize> {
        let sites = Api::<Site>::all(self.server.client.clone()).list(&ListParams::default()).await?;
        let is_reported = |site: &&Site| {
            let (name, replicas) = (site.name_any(), site.spec.replicas);
            let message = format!("waiting for Deployment {name}, which has 0 of {replicas} pods available");
            site.status.iter().flat_map(|it| &it.conditions).any(|it| it.message == message)
        };
        Ok(sites.iter().filter(is_reported).count())
    }

    /// The resourceVersion of each Site and child, by uid.
    async fn versions(&self) -> Result<BTreeMap<Option<String>, Option<String>>> {
        let children = [
            ApiResource::erase::<ConfigMap>(&()),
            ApiResource::erase::<ServiceAccount>(&()),
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<Deployment>(&()),
        ];
        let children = children.map(|it| (it, ListParams::default().labels("app.kubernetes.io/name=site")));
        let mut versions = BTreeMap::new();
        for (resource, ours) in
            children.into_iter().chain([(ApiResource::erase::<Site>(&()), ListParams::default())])
        {
            let all = Api::<DynamicObject>::all_with(self.server.client.clone(), &resource)
                .list_metadata(&ours)
                .await?;
            versions.extend(all.into_iter().map(|it| (it.metadata.uid, it.metadata.resource_version)));
        }
        Ok(versions)
    }
}

/// Waits until it has made at least so many runs, and has nothing left to do.
async fn settle(contestant: &mut Contestant, runs: usize) -> Result<()> {
    loop {
        ensure!(Instant::now() < contestant.started + PATIENCE, "{} does not converge", contestant.name);
        contestant.tell("").await?;
        if contestant.line().await?.parse::<usize>()? >= runs {
            return contestant.idle().await;
        }
        sleep(Duration::from_millis(500)).await;
    }
}

async fn record(table: &mut Table, [cpu, peak]: [Metric; 2], mut contestant: Contestant) -> Result<()> {
    table.record(contestant.name, cpu, contestant.cpu()?.as_secs_f64());
    table.record(contestant.name, peak, contestant.memory("VmHWM")?);
    contestant.finish().await.map(drop)
}
