//! Sets of three control planes that the tests take turns with, each test under names of its own.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::select_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use trimtab::{Cluster, install::Needs};
use trimtab_fleet::{Invite, install};
use trimtab_testkit::{Binaries, ControlPlane, FaultProxy, eventually};

use crate::{
    api::{Api, DEPLOYMENTS, INSTALLATIONS, LEASES, REGISTRATIONS, STORED, object, seed, text, within},
    process::{Options, Process, Role},
};

/// The tests mostly wait, so two run at once.
const SETS: usize = 2;

/// The example chart, as an archive.
pub fn hello() -> Vec<u8> {
    archive(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/fleet"), "hello", &[])
}

/// A chart with these files, as an archive.
pub fn chart(files: &[(&str, &str)], tar_flags: &[&str]) -> Vec<u8> {
    let dir = TempDir::new().unwrap();
    for (name, content) in
        [("Chart.yaml", "apiVersion: v2\nname: test\nversion: 1.0.0\n")].iter().chain(files)
    {
        let path = dir.path().join("test").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    archive(dir.path(), "test", tar_flags)
}

pub fn archive(parent: &Path, name: &str, flags: &[&str]) -> Vec<u8> {
    let output = Command::new("tar").current_dir(parent).args(flags).args(["-cz", name]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

pub fn raw(archive: &[u8], values: &Value) -> Value {
    json!({ "rawChart": BASE64_STANDARD.encode(archive), "values": values })
}

/// A chart with one template, as the `helm` of a deployment.
pub fn of_template(template: &str, values: &Value) -> Value {
    raw(&chart(&[("templates/a.yaml", template)], &[]), values)
}

/// Standard output, after a success.
pub async fn output(command: Command) -> String {
    let output = tokio::process::Command::from(command).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub async fn apply(plane: &ControlPlane, flags: &[&str], objects: impl IntoIterator<Item = Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) }).to_string(),
    )
    .unwrap();
    let mut kubectl = plane.kubectl();
    kubectl
        .args(["apply", "--server-side", "--force-conflicts", "--validate=false"])
        .args(flags)
        .arg("-f")
        .arg(file.path());
    output(kubectl).await;
}

pub async fn provide(plane: &ControlPlane, needs: Needs) {
    for crd in &needs.crds {
        plane.install_crd(crd.clone()).await;
    }
    let home = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "trimtab-system" } });
    apply(
        plane,
        &[],
        [home].into_iter().chain(needs.objects.clone()).chain(needs.grants("trimtab-system", "trimtab")),
    )
    .await;
}

/// The API server enforces an admission policy up to a second after it is stored.
async fn until_members_are_confined(hub: &ControlPlane) {
    let member = Api::new(hub.config_for("gardener.cloud:system:seed:one", &["system:masters"]));
    let (path, lease) = (format!("{LEASES}?dryRun=All"), json!({ "metadata": { "name": "another" } }));
    eventually("the members' admission policy", || async {
        member.send("POST", &path, lease.clone()).await.0 == 403
    })
    .await;
}

pub fn cluster(plane: &ControlPlane) -> Cluster {
    Cluster::builder(plane.config()).field_manager("trimtab").build().unwrap()
}

/// An agent's configuration with short periods, and `more`.
pub fn config(more: &Value) -> String {
    let mut config = json!({
        "apiVersion": "gardenlet.config.gardener.cloud/v1alpha1",
        "kind": "GardenletConfiguration",
        "controllers": { "seed": { "leaseResyncSeconds": 1 }, "controllerInstallationCare": { "syncPeriod": "1s" } },
    });
    json_patch::merge(&mut config, more);
    config.to_string()
}

pub struct Fleet {
    /// The hub, and then the members.
    pub planes: &'static [ControlPlane; 3],
    pub hub: Api,
    pub members: [Api; 2],
    pub helm: PathBuf,
    pub dir: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Fleet {
    /// Waits for this test's turn. No component runs, and neither member has joined.
    pub async fn take() -> Self {
        static PLANES: [OnceCell<[ControlPlane; 3]>; SETS] = [const { OnceCell::const_new() }; SETS];
        static TURNS: [Mutex<()>; SETS] = [const { Mutex::const_new(()) }; SETS];

        let helm = Binaries::helm(drop).await.unwrap();
        let (turn, set, _) = select_all(TURNS.iter().map(|turn| Box::pin(turn.lock()))).await;
        let start = async || {
            let launch = async |needs, is_hub| {
                let plane = ControlPlane::builder().audit_log(is_hub).start().await.unwrap();
                provide(&plane, needs).await;
                if is_hub {
                    until_members_are_confined(&plane).await;
                }
                plane
            };
            let hub = install::hub_needs("trimtab-system");
            tokio::join!(
                launch(hub, true),
                launch(install::agent_needs(), false),
                launch(install::agent_needs(), false)
            )
            .into()
        };
        let planes = PLANES[set].get_or_init(start).await;
        let [hub, members @ ..] = planes.each_ref().map(|plane| Api::new(plane.config()));
        for member in &members {
            for path in
                [STORED, &format!("{STORED}-bootstrap"), &within("garden", "configmaps/gardenlet-config")]
            {
                member.delete(path).await;
            }
        }
        Self { planes, hub, members, helm, dir: TempDir::new().unwrap(), _turn: turn }
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// Starts `fleet-hub` with these `controllers` in its configuration.
    pub async fn start_hub(&self, controllers: Value) -> Process {
        let version = "controllermanager.config.gardener.cloud/v1alpha1";
        let config = json!({ "apiVersion": version, "kind": "ControllerManagerConfiguration", "controllers": controllers });
        let process = Process::start(&Role::Hub(config.to_string()), &self.planes[0].config());
        process.probes().await;
        process
    }

    pub fn invite(&self, name: &str) -> Invite {
        Invite::new(name, &self.planes[0].config())
    }

    /// Joins with each of `labels` set to `yes`, and with `more` in the configuration.
    pub async fn join(
        &self,
        member: usize,
        invite: Invite,
        labels: &[&str],
        more: Value,
    ) -> Result<(), trimtab_fleet::Error> {
        let invitation = invite.issue(&cluster(&self.planes[0])).await?;
        let labels: BTreeMap<_, _> = labels.iter().map(|it| ((*it).into(), "yes".into())).collect();
        let configuration = invitation.configure(Some(&config(&more)), (None, None), &labels)?;
        invitation.accept(&cluster(&self.planes[member + 1]), &configuration).await
    }

    /// With no election, so that a successor to a killed agent need not wait.
    pub fn options(&self) -> Options {
        Options { helm: self.helm.clone(), ..Options::default() }
    }

    pub fn agent_with(&self, member: usize, options: Options) -> Process {
        Process::start(&Role::Agent(options), &self.planes[member + 1].config())
    }

    pub fn agent(&self, member: usize) -> Process {
        self.agent_with(member, self.options())
    }

    /// An agent for the first member, whose requests to it can be seen and stopped.
    pub async fn observed_agent(&self, options: Options) -> (Process, FaultProxy) {
        let proxy = FaultProxy::start(self.planes[1].config()).await.unwrap();
        (Process::start(&Role::Agent(options), &proxy.config()), proxy)
    }

    pub async fn until_ready(&self, name: &str) -> Value {
        self.hub.condition(&seed(name), "Bootstrapped", "True/BootstrappingSucceeded").await;
        self.hub.condition(&seed(name), "GardenletReady", "True/GardenletReady").await
    }

    /// Joins with the label `NAME=yes`, and starts the agent.
    pub async fn admit(&self, member: usize, name: &str) -> Process {
        self.join(member, self.invite(name), &[name], json!({})).await.unwrap();
        let agent = self.agent(member);
        self.until_ready(name).await;
        agent
    }

    pub async fn label(&self, name: &str, labels: Value) {
        self.hub.must("PATCH", &seed(name), json!({ "metadata": { "labels": labels } })).await;
    }

    pub async fn deploy(&self, name: &str, mut helm: Value) {
        let (metadata, resources) =
            (json!({ "name": name }), helm.as_object_mut().unwrap().remove("resources"));
        let deployment = json!({
            "apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": metadata, "helm": helm,
            "resources": resources.unwrap_or(json!([])),
        });
        self.hub.must("APPLY", &format!("{DEPLOYMENTS}/{name}"), deployment).await;
    }

    /// An extension for every Seed with the label `LABEL=yes`.
    pub async fn register(&self, name: &str, label: &str, helm: Value) {
        self.register_with(name, label, helm, json!({})).await;
    }

    /// The same with `more` in its `spec.deployment`.
    pub async fn register_with(&self, name: &str, label: &str, helm: Value, more: Value) {
        self.deploy(name, helm).await;
        let mut placement = json!({
            "policy": "Always", "seedSelector": { "matchLabels": { label: "yes" } }, "deploymentRefs": [{ "name": name }],
            "rollout": { "minHealthyTime": "0s" },
        });
        json_patch::merge(&mut placement, &more);
        let registration = object("ControllerRegistration", name, &json!({ "deployment": placement }));
        self.hub.must("APPLY", &format!("{REGISTRATIONS}/{name}"), registration).await;
    }

    /// Changes a registration's `spec.deployment`.
    pub async fn amend(&self, name: &str, change: Value) {
        self.hub
            .must("PATCH", &format!("{REGISTRATIONS}/{name}"), json!({ "spec": { "deployment": change } }))
            .await;
    }

    pub async fn unregister(&self, name: &str) {
        self.hub.delete(&format!("{REGISTRATIONS}/{name}")).await;
        self.hub.until_gone(&format!("{REGISTRATIONS}/{name}")).await;
    }

    /// Waits until a release is deployed as this revision of helm's, and returns the installation's path.
    pub async fn installed(&self, seed: &str, registration: &str, revision: u32) -> String {
        let path = self.installation(seed, registration).await;
        let is_deployed = |it: &Value| {
            let installed = crate::api::condition(it, "Installed");
            installed["status"] == "True"
                && text(&installed["message"]).contains(&format!("revision {revision},"))
        };
        self.hub.until(&path, is_deployed).await;
        path
    }

    /// The user's own helm, on a member.
    pub async fn run_helm(&self, member: usize, line: &str) -> String {
        let mut helm = Command::new(&self.helm);
        helm.args(line.split_whitespace()).current_dir(&self.dir).env_clear().env("HOME", self.dir.path());
        helm.env("KUBECONFIG", self.planes[member + 1].kubeconfig());
        output(helm).await
    }

    pub async fn installations(&self, seed: &str) -> Vec<Value> {
        self.hub.list(&format!("{INSTALLATIONS}?fieldSelector=spec.seedRef.name={seed}")).await
    }

    /// Waits for an installation, and returns its path on the hub.
    pub async fn installation(&self, seed: &str, registration: &str) -> String {
        let what = format!("{registration} to be placed on {seed}");
        let found = eventually(&what, || async {
            self.installations(seed)
                .await
                .into_iter()
                .find(|it| it["spec"]["registrationRef"]["name"] == registration)
        });
        format!("{INSTALLATIONS}/{}", text(&found.await["metadata"]["name"]))
    }

    /// Waits for `count` more renewals of a Lease.
    pub async fn heartbeats(&self, name: &str, count: usize) {
        let path = format!("{LEASES}/{name}");
        let mut last = self.hub.get(&path).await;
        for _ in 0..count {
            last = self.hub.until(&path, |lease| lease["spec"] != last["spec"]).await;
        }
    }
}
