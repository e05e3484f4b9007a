//! A seeded GPU cluster: racks of nodes, a tree of teams, and jobs of which a fifth wait.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use crate::{
    population::text::Dice,
    scenario::scheduling::objects,
    server::{Server, each},
};

pub const GPU: &str = "nvidia.com/gpu";
pub const ROOT: &str = "company";
const PROJECTS: usize = 5;

pub struct Cluster {
    nodes: usize,
    teams: usize,
    pub jobs: Vec<Job>,
}

pub struct Job {
    pub name: String,
    team: usize,
    pub namespace: String,
    pub size: usize,
    pub gpus: usize,
    /// The node of the first pod. The others follow it. `None` if the job waits.
    pub first_node: Option<usize>,
    is_gang: bool,
}

fn team_name(team: usize) -> String {
    format!("team-{team}")
}

/// Such a team is at its queue's maximum. The others have none, and wait for whole nodes.
fn is_capped(team: usize) -> bool {
    team.is_multiple_of(2)
}

impl Cluster {
    pub fn new(pods: usize) -> Self {
        let (nodes, teams, mut dice) = (pods / 10, (pods / 2500).max(2), Dice::at(&[7, pods]));
        let (mut jobs, mut made, mut next_nodes) = (Vec::new(), 0, [0, 0]);
        while made < pods {
            let (team, runs) = (jobs.len() % teams, made < pods * 4 / 5);
            let size = (1_usize << dice.0.u8(..9).min(dice.0.u8(..9))).min(pods / 25).min(pods - made);
            let gpus = match (runs, is_capped(team)) {
                (true, _) => usize::from(dice.percent(70)),
                (false, true) => 1,
                (false, false) => 8,
            };
            let first_node = runs.then(|| {
                next_nodes[gpus] += size;
                next_nodes[gpus] - size
            });
            let name = format!("{}-{}", dice.noun(), jobs.len());
            let namespace = format!("{}-{}", team_name(team), dice.0.usize(..PROJECTS));
            jobs.push(Job { name, team, namespace, size, gpus, first_node, is_gang: dice.percent(50) });
            made += size;
        }
        Self { nodes, teams, jobs }
    }

    pub fn gpus(&self, counts: impl Fn(&Job) -> bool) -> usize {
        self.jobs.iter().filter(|it| counts(it)).map(|it| it.size * it.gpus).sum()
    }

    /// The largest job that waits for its queue, or else for nodes.
    pub fn largest_waiting(&self, for_queue: bool) -> Option<&Job> {
        let waiting =
            self.jobs.iter().filter(|it| it.first_node.is_none() && is_capped(it.team) == for_queue);
        waiting.max_by_key(|it| it.size)
    }

    /// Each team's quota, as it is or with its maximum lifted.
    pub fn quotas(&self, is_lifted: bool) -> impl Iterator<Item = Value> {
        (0..self.teams).map(move |team| {
            let mut metadata = json!({"namespace": team_name(team), "name": "share"});
            if is_capped(team) && !is_lifted {
                let used = self.gpus(|it| it.team == team && it.first_node.is_some());
                metadata["annotations"] = json!({"trimtab.dev/queue-max": format!("{GPU}={used}")});
            }
            tenancy_object("HierarchicalResourceQuota", &metadata, &json!({"hard": {"pods": "1M"}}))
        })
    }

    pub async fn load(&self, server: &Server) -> Result<()> {
        let post = async |path: &str, object: &Value| server.write(Method::POST, path, object).await;
        let teams = (0..self.teams).map(team_name);
        let projects = teams
            .clone()
            .flat_map(|team| (0..PROJECTS).map(move |at| (format!("{team}-{at}"), team.clone())));
        let children: Vec<_> = teams.map(|team| (team, ROOT.to_owned())).chain(projects).collect();
        let names: Vec<_> = children.iter().map(|it| it.0.clone()).chain([ROOT.into()]).collect();
        server.create_namespaces(&names).await?;
        let hierarchies = children.iter().map(|(name, parent)| {
            let metadata = json!({"namespace": name, "name": "hierarchy"});
            tenancy_object("HierarchyConfiguration", &metadata, &json!({"parent": parent}))
        });
        each(hierarchies.chain(self.quotas(false)), async |it| post(&collection(&it), &it).await).await?;
        each(0..self.nodes, async |index| {
            let mut node = objects::node(index);
            node["metadata"]["labels"]["example.com/rack"] = format!("rack-{}", index / 20).into();
            for amounts in ["capacity", "allocatable"] {
                node["status"][amounts][GPU] = "8".into();
            }
            post("/api/v1/nodes", &node).await
        })
        .await?;
        each(&self.jobs, async |job| {
            let manifest = job.manifest();
            let request = http::Request::post(collection(&manifest)).body(serde_json::to_vec(&manifest)?)?;
            let stored: Value = server.client.request(request).await?;
            let owner = json!({
                "apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": stored["metadata"]["uid"], "controller": true,
            });
            for index in 0..job.size {
                let mut pod = job.pod(index);
                pod["metadata"]["ownerReferences"] = json!([owner]);
                if let Some(first) = job.first_node {
                    pod["spec"]["nodeName"] = objects::node_name((first + index) % self.nodes).into();
                }
                post(&collection(&pod), &pod).await?;
            }
            Ok(())
        })
        .await
    }
}

impl Job {
    fn template(&self) -> Value {
        let mut resources = json!({"requests": {"cpu": "1", "memory": "4Gi"}});
        if self.gpus > 0 {
            resources["limits"] = json!({GPU: self.gpus.to_string()});
        }
        let container = json!({"name": "main", "image": "example.com/worker:1", "resources": resources});
        json!({
            "metadata": {"labels": {"job": self.name}},
            "spec": {"schedulerName": "trimtab", "restartPolicy": "Never", "containers": [container]},
        })
    }

    pub fn manifest(&self) -> Value {
        let annotations = json!({"trimtab.dev/gang": self.is_gang.to_string()});
        json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"namespace": self.namespace, "name": self.name, "annotations": annotations},
            "spec": {
                "parallelism": self.size, "completions": self.size,
                "manualSelector": true, "selector": {"matchLabels": {"job": self.name}}, "template": self.template(),
            },
        })
    }

    pub fn pod(&self, index: usize) -> Value {
        let mut pod = self.template();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["namespace"] = self.namespace.clone().into();
        pod["metadata"]["name"] = format!("{}-{index}", self.name).into();
        pod
    }
}

pub fn tenancy_object(kind: &str, metadata: &Value, spec: &Value) -> Value {
    json!({"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": kind, "metadata": metadata, "spec": spec})
}

/// The path to which a namespaced object is posted.
pub fn collection(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let root = if version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{version}/namespaces/{}/{kind}s", text(&object["metadata"]["namespace"]))
}
