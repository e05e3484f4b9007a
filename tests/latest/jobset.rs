//! The real JobSet controller, with its webhooks. It declares no gang, so the scheduler infers one.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    members::{INFER, Members, pod_spec},
    site::{Site, free_address, program, read_in_module},
};

/// One leader, and two Jobs of two workers.
const SIZE: usize = 5;

async fn site_with_room_for(members: usize) -> Site {
    let mut site = Site::new().await;
    site.install_crd("jobset/config/components/crd/bases/jobset.x-k8s.io_jobsets.yaml").await;
    start_controller(&mut site).await;
    site.add_nodes("first", members, 1).await;
    site.start_scheduler(None).await;
    site
}

/// The controller relies on the defaults that its webhooks set, so they are served too, on loopback.
async fn start_controller(site: &mut Site) {
    let (folder, address) = (site.plane.dir().join("jobset"), free_address());
    let identity = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
    let config = json!({
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1", "kind": "Configuration",
        "webhook": {"host": address.ip(), "port": address.port(), "certDir": folder},
        "internalCertManagement": {"enable": false},
        "leaderElection": {"leaderElect": false},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
    });
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("tls.crt"), identity.cert.pem()).unwrap();
    fs::write(folder.join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    site.start_operator(Command::new(program("jobset")).arg("--config").arg(folder.join("config.json")));

    let manifests = read_in_module("jobset/config/components/webhook/manifests.yaml");
    for mut configuration in serde_saphyr::from_multiple::<Value>(&manifests).unwrap() {
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let url =
                format!("https://{address}{}", webhook["clientConfig"]["service"]["path"].as_str().unwrap());
            webhook["clientConfig"] =
                json!({"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())});
        }
        site.create(&configuration).await;
    }
}

fn job_set(site: &Site) -> Value {
    let jobs = |name: &str, replicas: usize, pods: usize| {
        let job = json!({"parallelism": pods, "completions": pods, "template": {"spec": pod_spec()}});
        json!({"name": name, "replicas": replicas, "template": {"spec": job}})
    };
    let spec = json!({"replicatedJobs": [jobs("leader", 1, 1), jobs("workers", 2, 2)]});
    site.object("jobset.x-k8s.io/v1alpha2", "JobSet", "train", spec)
}

fn annotated_job_set(site: &Site) -> Value {
    let mut job_set = job_set(site);
    job_set["metadata"]["annotations"] = json!({INFER: "true"});
    job_set
}

fn members() -> Members {
    Members::new("jobset.sigs.k8s.io/jobset-name=train", SIZE)
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn an_annotated_job_set_starts_whole() {
    let mut site = site_with_room_for(SIZE - 1).await;
    site.create(&annotated_job_set(&site)).await;
    members().assert_start_together(&mut site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_job_set_in_a_labelled_namespace_starts_whole() {
    let mut site = site_with_room_for(SIZE - 1).await;
    site.mark_namespace("labels", INFER, "true").await;
    site.create(&job_set(&site)).await;
    members().assert_start_together(&mut site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_job_set_that_asks_for_no_gang_starts_in_part() {
    let mut site = site_with_room_for(SIZE - 1).await;
    site.create(&job_set(&site)).await;
    members().bound(&site, SIZE - 1).await;
    site.add_nodes("added", 1, 1).await;
    members().all_bound(&site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_leader_does_not_wait_for_workers_that_depend_on_it() {
    let site = site_with_room_for(SIZE).await;
    let mut job_set = annotated_job_set(&site);
    job_set["spec"]["replicatedJobs"][1]["dependsOn"] = json!([{"name": "leader", "status": "Ready"}]);
    site.create(&job_set).await;
    members().all_bound(&site).await;
}
