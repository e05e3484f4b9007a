//! What a subtree quota costs: the rate of pod creates beside plain ResourceQuotas, and tenancy's memory.
//!
//! Both parts end by filling the quota and being refused, so neither can measure a quota that is not enforced.

use std::{cell::Cell, fmt::Write, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Bench,
    binary::{Addresses, wait},
    scheduling::objects,
    shuffled,
    tenancy::{HNC, TRIMTAB},
};
use crate::{
    contestant::Contestant,
    report::{percentile, spread, verdict},
    server::each,
};

const ROOT: &str = "company";
const NAMESPACES: usize = 50;
const CLIENTS: [usize; 3] = [1, 8, 32];
const LEAST_PERCENT: f64 = 80.0;
const MOST_MIB: f64 = 48.0;
const STATUS_CHANGES: usize = 5000;
const MAX_ATTEMPTS: usize = 200;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const SUBTREE_REFUSAL: &str = "exceeded hierarchical quota";

/// Namespaces under one kind of quota.
struct Side {
    namespaces: Vec<String>,
    /// What the reply says when the quota is full.
    refusal: &'static str,
    created: Cell<usize>,
}

impl Side {
    fn new(prefix: &str, refusal: &'static str) -> Self {
        let namespaces = (0..NAMESPACES).map(|index| format!("{prefix}-{index}")).collect();
        Self { namespaces, refusal, created: Cell::new(0) }
    }

    /// The namespace and name of another pod. The namespaces take turns.
    fn next_pod(&self) -> (&str, String) {
        let index = self.created.replace(self.created.get() + 1);
        (&self.namespaces[index % NAMESPACES], format!("pod-{index}"))
    }
}

/// The figures of one side at one number of clients.
#[derive(Default)]
struct Samples {
    /// Creates per second, in each round.
    rates: Vec<f64>,
    /// Of each create, with its retries.
    milliseconds: Vec<f64>,
    retries: usize,
}

/// Only the number of pods is ever reached, but all three are counted.
fn hard(pods: usize) -> Value {
    json!({"pods": pods.to_string(), "requests.cpu": "1M", "requests.memory": "1Pi"})
}

fn quota_path() -> String {
    format!("{HNC}/namespaces/{ROOT}/hierarchicalresourcequotas/cap")
}

impl Bench<'_> {
    pub async fn quota_rate(&self) -> Result<String> {
        let (rounds, batch) = (self.options.rounds, (self.options.objects / 20).next_multiple_of(NAMESPACES));
        // Each namespace also gets one pod to warm up, and one to fill the quota.
        let limit = CLIENTS.len() * rounds * batch + 2 * NAMESPACES;
        let sides = [Side::new("plain", "exceeded quota"), Side::new("subtree", SUBTREE_REFUSAL)];
        let [plain, subtree] = &sides;
        let kubeconfig = self.install("tenancy").await?;
        for side in &sides {
            self.server.create_namespaces(&side.namespaces).await?;
        }
        let quota = json!({"metadata": {"name": "cap"}, "spec": {"hard": hard(limit / NAMESPACES)}});
        each(&plain.namespaces, async |name| {
            self.server
                .write(Method::POST, &format!("/api/v1/namespaces/{name}/resourcequotas"), &quota)
                .await
        })
        .await?;
        self.put_under_quota(&subtree.namespaces, limit).await?;
        let mut trimtab = self.run(&TRIMTAB, &[], Addresses::free()?, &kubeconfig).await?;
        self.await_object(&quota_path(), |it| it["status"]["hard"]["pods"].is_string()).await?;
        for side in &sides {
            self.add_one_to_each(side).await?;
        }

        let mut text = format!(
            "## Pod creates over {NAMESPACES} namespaces, {batch} in each of {rounds} rounds\n\n\
             | Clients | ResourceQuotas, per s | Subtree quota, per s | ResourceQuotas, median ms | \
             Subtree quota, median ms | Retries of each | Rate kept, % | At least {LEAST_PERCENT}% |\n\
             | --- | --- | --- | --- | --- | --- | --- | --- |\n"
        );
        for (row, clients) in CLIENTS.into_iter().enumerate() {
            eprintln!("creating pods, {clients} at a time");
            let mut samples = [Samples::default(), Samples::default()];
            for round in 0..rounds {
                // The sides take turns to go first.
                for index in [(row + round) % 2, (row + round + 1) % 2] {
                    trimtab.idle().await?;
                    self.time_creates(&sides[index], batch, clients, &mut samples[index]).await?;
                }
            }
            text += &rate_row(clients, samples);
        }

        for side in &sides {
            self.add_one_to_each(side).await?;
            self.expect_refusal(&side.namespaces[0], side.refusal).await?;
        }
        trimtab.kill().await?;
        writeln!(text, "\nEach side took exactly its {limit} pods, and refused the next.")?;
        Ok(text)
    }

    pub async fn quota_memory(&self) -> Result<String> {
        let (count, population) = (self.options.objects, self.population(0));
        let kubeconfig = self.install("tenancy").await?;
        let load = async {
            self.server.create_namespaces(&population.namespaces).await?;
            each(shuffled(population.pods(), 0), async |pod| self.server.create_pod(&pod).await).await?;
            self.put_under_quota(&population.namespaces, count + 1).await
        };
        self.server.load_once(&format!("{count} pods under a quota"), load).await?;

        let mut text = format!(
            "## Tenancy alone, with {count} pods under a subtree quota\n\n\
             | After | Peak RSS, MiB | Steady RSS, MiB | Not from files, MiB | Within {MOST_MIB} MiB |\n\
             | --- | --- | --- | --- | --- |\n"
        );
        let mut trimtab = self.run(&TRIMTAB, &[], Addresses::free()?, &kubeconfig).await?;
        self.await_object(&quota_path(), |it| it["status"]["hard"]["pods"].is_string()).await?;
        self.check_room_for_one(&population.namespaces[0]).await?;
        text += &memory_row("Starting", &mut trimtab).await?;

        let trouble = jiff::Timestamp::now().to_string();
        each(shuffled(population.pods(), 1).into_iter().take(STATUS_CHANGES), async |pod| {
            self.server.put_status(&pod, &pod.status_report(Some(&trouble))).await
        })
        .await?;
        self.check_room_for_one(&population.namespaces[0]).await?;
        text += &memory_row(&format!("{} status changes", STATUS_CHANGES.min(count)), &mut trimtab).await?;
        trimtab.kill().await?;
        writeln!(
            text,
            "\nEach time, the quota admitted the one pod that it had room for, and refused the next."
        )?;
        Ok(text)
    }

    async fn put_under_quota(&self, namespaces: &[String], pods: usize) -> Result<()> {
        let create = async |namespace: &str, kind: &str, name: &str, spec: Value| {
            let metadata = json!({"name": name});
            let object = json!({"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": kind, "metadata": metadata, "spec": spec});
            let path = format!("{HNC}/namespaces/{namespace}/{}s", kind.to_lowercase());
            self.server.write(Method::POST, &path, &object).await
        };
        self.server.create_namespaces(&[ROOT.into()]).await?;
        create(ROOT, "HierarchicalResourceQuota", "cap", json!({"hard": hard(pods)})).await?;
        each(namespaces, async |name| {
            create(name, "HierarchyConfiguration", "hierarchy", json!({"parent": ROOT})).await
        })
        .await
    }

    async fn time_creates(&self, side: &Side, pods: usize, clients: usize, into: &mut Samples) -> Result<()> {
        let create = async |_| {
            let ((namespace, name), start) = (side.next_pod(), Instant::now());
            for retries in 0..MAX_ATTEMPTS {
                match self.try_create(namespace, &name).await? {
                    (201, _) => return Ok((start.elapsed(), retries)),
                    (409 | 429 | 500.., _) => sleep(RETRY_PAUSE).await,
                    (code, reply) => bail!("create pod {namespace}/{name}: {code} {reply}"),
                }
            }
            bail!("create pod {namespace}/{name}: it failed {MAX_ATTEMPTS} times")
        };
        let start = Instant::now();
        let creates: Vec<_> =
            stream::iter(0..pods).map(create).buffer_unordered(clients).try_collect().await?;
        into.rates.push(f64::from(u32::try_from(pods)?) / start.elapsed().as_secs_f64());
        for (time, retries) in creates {
            into.milliseconds.push(1000.0 * time.as_secs_f64());
            into.retries += retries;
        }
        Ok(())
    }

    async fn add_one_to_each(&self, side: &Side) -> Result<()> {
        each((0..NAMESPACES).map(|_| side.next_pod()), async |(namespace, name)| {
            self.create_when_admitted(namespace, &name).await
        })
        .await
    }

    async fn check_room_for_one(&self, namespace: &str) -> Result<()> {
        self.create_when_admitted(namespace, "last").await?;
        // The root holds no pod, so its own ResourceQuota cannot be what refuses.
        self.expect_refusal(ROOT, SUBTREE_REFUSAL).await?;
        self.server
            .write(Method::DELETE, &format!("/api/v1/namespaces/{namespace}/pods/last"), &json!({}))
            .await
    }

    /// A new ResourceQuota refuses pods until it has a status, and a failed request holds its room for a while.
    async fn create_when_admitted(&self, namespace: &str, name: &str) -> Result<()> {
        let is_admitted = async || Ok(self.try_create(namespace, name).await?.0 == 201);
        wait(&format!("pod {namespace}/{name} to be admitted"), is_admitted).await
    }

    async fn expect_refusal(&self, namespace: &str, words: &str) -> Result<()> {
        wait(&format!("the refusal {words:?}"), async || {
            let (code, reply) = self.try_create(namespace, "one-too-many").await?;
            ensure!(
                code != 201,
                "the quota is not enforced: namespace {namespace} took a pod over the limit"
            );
            Ok(code == 403 && reply.contains(words))
        })
        .await
    }

    /// The code and body of the reply.
    async fn try_create(&self, namespace: &str, name: &str) -> Result<(u16, String)> {
        let mut pod = objects::pod(0, "default-scheduler", false);
        pod["metadata"] = json!({"name": name});
        let request = Request::post(format!("/api/v1/namespaces/{namespace}/pods"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_vec(&pod)?.into())?;
        let (head, reply) = self.server.client.send(request).await?.into_parts();
        Ok((head.status.as_u16(), String::from_utf8_lossy(&reply.collect().await?.to_bytes()).into_owned()))
    }
}

fn rate_row(clients: usize, mut samples: [Samples; 2]) -> String {
    for side in &mut samples {
        side.rates.sort_by(f64::total_cmp);
        side.milliseconds.sort_by(f64::total_cmp);
    }
    let median = |sorted: &[f64]| percentile(sorted, 50).unwrap_or(f64::NAN);
    let [plain, subtree] = samples;
    let kept = 100.0 * median(&subtree.rates) / median(&plain.rates);
    format!(
        "| {clients} | {} | {} | {:.1} | {:.1} | {}; {} | {kept:.1} | {} |\n",
        spread(&plain.rates).unwrap_or_default(),
        spread(&subtree.rates).unwrap_or_default(),
        median(&plain.milliseconds),
        median(&subtree.milliseconds),
        plain.retries,
        subtree.retries,
        verdict(kept >= LEAST_PERCENT),
    )
}

async fn memory_row(phase: &str, trimtab: &mut Contestant) -> Result<String> {
    trimtab.idle().await?;
    let (peak, steady, heap) =
        (trimtab.memory("VmHWM")?, trimtab.memory("VmRSS")?, trimtab.memory("RssAnon")?);
    Ok(format!("| {phase} | {peak:.1} | {steady:.1} | {heap:.1} | {} |\n", verdict(peak <= MOST_MIB)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_judged_by_the_subtrees_share_of_the_median_rate() {
        let side = |rates: &[f64]| Samples { rates: rates.into(), milliseconds: vec![9.0], retries: 0 };
        let row = |subtree| rate_row(8, [side(&[300.0, 50.0, 100.0]), side(&[subtree])]);
        assert!(row(80.0).ends_with("| 80.0 | met |\n"), "{}", row(80.0));
        assert!(row(79.0).ends_with("| 79.0 | MISSED |\n"), "{}", row(79.0));
    }
}
