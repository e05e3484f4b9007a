//! Session clusters and their jobs.

use std::process::{Command, Stdio};

use flink_rig::{Crashing, Files, contract};
use serde_json::{Value, json};
use trimtab_testkit::eventually_within;

use super::site::{PATIENCE, SESSION, Site, jar};
use crate::rig::Process;

const S3: &str = "http://127.0.0.1:8333";

async fn keeps_the_contract(version: &str) {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.create(SESSION, json!({"spec": site.session(version)})).await;
    site.until_state(SESSION, "STABLE").await;
    let (url, jar) = (site.url("session", ""), std::fs::read(jar(version)).unwrap());
    contract::check(&flink_rig::client(None), url.trim_end_matches('/'), jar, "file:///data/savepoints")
        .await;
}

#[tokio::test]
async fn flink_2_2_keeps_the_contract_that_the_stand_in_keeps() {
    keeps_the_contract("2.2").await;
}

#[tokio::test]
#[ignore = "needs the image of 1.20"]
async fn flink_1_20_keeps_the_contract_that_the_stand_in_keeps() {
    keeps_the_contract("1.20").await;
}

/// An S3 server that has the jar as `jars/job.jar`, for the holder of one key.
async fn object_store(site: &Site) -> Process {
    let folder = site.folder();
    let identity = json!({"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]});
    std::fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
    let mut weed = Command::new("weed");
    weed.args("server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.volumeSizeLimitMB=8 -volume.max=50 -s3 -s3.config=s3.json".split(' '));
    let server =
        Process(weed.current_dir(folder).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap());
    let put = |path: &str, more: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args("-sf -m 20 -X PUT --user key:secret --aws-sigv4 aws:amz:us-east-1:s3 -H x-amz-content-sha256:UNSIGNED-PAYLOAD".split(' '));
        curl.args(more).arg(format!("{S3}/{path}")).output().unwrap().status.success()
    };
    eventually_within(PATIENCE, "a bucket", || async { put("jars", &[]) }).await;
    eventually_within(PATIENCE, "the jar to be stored", || async {
        put("jars/job.jar", &["-T", &jar("2.2")])
    })
    .await;
    server
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn two_jobs_share_a_cluster_and_none_runs_twice_however_the_operator_dies() {
    let site = Site::new().await;
    let (_store, files) = (object_store(&site).await, Files::start(std::fs::read(jar("2.2")).unwrap()).await);
    let store =
        json!({"endpoint": S3, "allow_http": true, "access_key_id": "key", "secret_access_key": "secret"});
    site.configure(json!({"user.artifacts": {"allowed-schemes": "https;s3", "allowed-hosts": "localhost", "ca-file": files.certificate, "store": store}}));
    let crashing = Crashing::new(&site.setup, None).await;
    site.create(SESSION, json!({"spec": site.session("2.2")})).await;
    let job = |jar: &str| json!({"spec": {"deploymentName": "session", "job": {"jarURI": jar, "parallelism": 1, "upgradeMode": "savepoint"}}});
    let jobs = async || {
        let url = site.url("session", "jobs/overview");
        let overview: Value = flink_rig::client(None).get(url).send().await.unwrap().json().await.unwrap();
        let mut all: Vec<_> = overview["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", it["name"], it["state"]).replace('"', ""))
            .collect();
        all.sort();
        all
    };

    site.create("FlinkSessionJob/first", job("s3://jars/job.jar")).await;
    crashing.until(false, site.until_state("FlinkSessionJob/first", "STABLE")).await;
    site.create("FlinkSessionJob/second", job(&format!("https://localhost:{}/job.jar", files.port))).await;
    crashing.until(false, site.until_state("FlinkSessionJob/second", "STABLE")).await;
    assert_eq!(jobs().await, ["first RUNNING", "second RUNNING"]);

    eventually_within(PATIENCE, "both to count", || async {
        site.counts().iter().filter(|it| it.len() > 5).count() == 2
    })
    .await;
    site.change("FlinkSessionJob/first", json!({"restartNonce": 1})).await;
    crashing.until(false, site.until_state("FlinkSessionJob/first", "STABLE")).await;
    assert_eq!(jobs().await, ["first FINISHED", "first RUNNING", "second RUNNING"]);

    // The upgraded job is on its old TaskManager or a third, and either way there is no gap and no repeat.
    let of_the_first = || {
        site.counts().into_iter().enumerate().filter(|it| it.0 != 1).flat_map(|it| it.1).collect::<Vec<_>>()
    };
    let so_far = of_the_first().len();
    eventually_within(PATIENCE, "the count to go on", || async { of_the_first().len() > so_far + 10 }).await;
    for counted in [of_the_first(), site.counts().remove(1)] {
        assert!(counted.iter().copied().eq(0..counted.len() as u64), "{counted:?}");
    }
}
