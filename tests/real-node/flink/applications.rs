//! Application clusters, whose job checks its own state.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use flink_rig::{Crashing, HOME, with};
use serde_json::{Value, json};

use super::site::{APP, Site, assert_follows};
use crate::rig::{Process, from_xtask, image, output};

/// Flink 1 can hold all but the last two.
const ODD: [&str; 7] = ["a: b", "it's \"so\"", "x;y,z", "é 日本 😀", "\\n $HOME", "a #b", " two\nlines "];

/// Starts `app` with odd values in its configuration and arguments, and checks that they arrive unchanged.
async fn start(site: &Site, version: &str, more: Value) -> Vec<Vec<u64>> {
    let odd = &ODD[..if version == "2.2" { 7 } else { 5 }];
    let keys: Value = odd.iter().enumerate().map(|(at, value)| (format!("test.odd{at}"), *value)).collect();
    site.create(APP, json!({"spec": with(with(site.counter(version), json!({"flinkConfiguration": keys, "job": {"args": odd}})), more)})).await;
    let runs = site.runs_on("STABLE", &[]).await;
    let log = site.manager_log("app").await;
    let printed = |start: &str| -> Vec<_> {
        let values = log
            .lines()
            .filter_map(|line| line.strip_prefix(start))
            .map(|rest| if start == "arg=" { rest } else { &rest[2..] });
        values.map(|it| String::from_utf8(BASE64_STANDARD.decode(it).unwrap()).unwrap()).collect()
    };
    assert_eq!(
        (printed("arg="), printed("conf=test.odd"), runs[0][0]),
        (odd.iter().map(|it| (*it).to_owned()).collect(), odd.iter().map(|it| (*it).to_owned()).collect(), 0)
    );
    runs
}

fn restart(nonce: i64, mode: &str) -> Value {
    json!({"restartNonce": nonce, "job": {"upgradeMode": mode}})
}

#[tokio::test]
async fn a_job_gets_its_values_unchanged_goes_on_exactly_after_a_savepoint_and_leaves_nothing() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let mut runs = start(&site, "2.2", json!({})).await;
    site.goes_on_exactly(&mut runs, "STABLE", restart(1, "savepoint")).await;
    site.delete(APP).await;
    site.until_gone(APP).await;
    assert_eq!(site.footprint("app").await, [""; 0]);
}

async fn lives_through_everything(version: &str) -> (Site, Vec<Vec<u64>>) {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let mut runs = start(&site, version, json!({})).await;
    site.goes_on_exactly(&mut runs, "STABLE", restart(1, "savepoint")).await;

    site.change(APP, json!({"job": {"state": "suspended"}})).await;
    site.until_state(APP, "SUSPENDED").await;
    site.goes_on_exactly(&mut runs, "STABLE", json!({"job": {"state": "running"}})).await;

    let keys = json!({"kubernetes.operator.deployment.rollback.enabled": true, "kubernetes.operator.deployment.readiness.timeout": "10 s"});
    site.goes_on_exactly(
        &mut runs,
        "ROLLED_BACK",
        json!({"image": "localhost/absent:1", "imagePullPolicy": "Never", "flinkConfiguration": keys}),
    )
    .await;

    // The new arguments show that the old job graph was not recovered.
    let keys = json!({"kubernetes.operator.deployment.rollback.enabled": null});
    let mended = json!({"image": image(&format!("flink-{version}")), "flinkConfiguration": keys, "job": {"args": ["new"], "upgradeMode": "last-state"}});
    let upgraded = with(mended, json!({"flinkConfiguration": {"pipeline.name": "renamed"}}));
    site.change(APP, upgraded).await;
    let earlier = runs.len();
    runs = site.runs_on("STABLE", &runs).await;
    assert_follows(&runs, earlier, false);
    let job = site.get(APP).await["status"]["jobStatus"].take();
    assert_eq!(
        json!([job["jobName"], job["upgradeSavepointPath"]]),
        json!(["renamed", "KUBERNETES_OPERATOR_LAST_STATE"])
    );

    site.rig.kubectl("delete pod --selector component=jobmanager --grace-period 0 --force");
    let earlier = runs.len();
    runs = site.runs_on("STABLE", &runs).await;
    assert_follows(&runs, earlier, false);
    site.until_state(APP, "STABLE").await;
    (site, runs)
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn on_flink_1_20_the_count_survives_everything_and_then_the_move_to_2_2() {
    let (site, mut runs) = lives_through_everything("1.20").await;
    let _operator = site.setup.start().await;
    site.goes_on_exactly(&mut runs, "STABLE", json!({"image": image("flink-2.2"), "flinkVersion": "v2_2"}))
        .await;
    site.until(APP, "to be of 2.2", |it| it["status"]["clusterInfo"]["flink-version"] == "2.2.1").await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn on_flink_2_2_the_count_survives_everything() {
    lives_through_everything("2.2").await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn in_standalone_mode_the_count_survives_a_savepoint_upgrade() {
    for version in ["1.20", "2.2"] {
        let site = Site::new().await;
        let _operator = site.setup.start().await;
        site.create(APP, json!({"spec": with(site.counter(version), json!({"mode": "standalone"}))})).await;
        let mut runs = site.runs_on("STABLE", &[]).await;
        site.goes_on_exactly(&mut runs, "STABLE", restart(1, "savepoint")).await;
    }
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_count_survives_the_operators_death_after_each_write() {
    let site = Site::new().await;
    let crashing = Crashing::new(&site.setup, None).await;
    site.create(APP, json!({"spec": site.counter("2.2")})).await;
    crashing.until(false, site.until_state(APP, "STABLE")).await;
    let mut runs = site.runs_on("STABLE", &[]).await;
    let cancels = json!({"flinkConfiguration": {"kubernetes.operator.job.upgrade.last-state.job-cancel.enabled": true}});
    for (change, is_exact) in [
        (restart(1, "savepoint"), true),
        (restart(2, "last-state"), false),
        (with(restart(3, "last-state"), cancels), false),
    ] {
        site.change(APP, change).await;
        assert!(crashing.until(false, site.until_state(APP, "STABLE")).await >= 8);
        let earlier = runs.len();
        runs = site.runs_on("STABLE", &runs).await;
        assert_follows(&runs, earlier, is_exact);
        assert_eq!(site.list("Pod", "app=app").await.len(), 2, "one JobManager and one TaskManager");
    }
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_binary_reaches_a_job_manager_that_asks_for_a_certificate() {
    let site = Site::new().await;
    let folder = site.folder();
    let keytool = |arguments: &str| {
        output(
            Command::new("keytool")
                .current_dir(&folder)
                .args(arguments.split(' '))
                .args(["-storepass", "secret"]),
        )
    };
    keytool(&format!(
        "-genkeypair -alias a -keyalg RSA -dname CN=flink -ext SAN=dns:app-rest.{} -keystore keys.p12",
        site.namespace
    ));
    keytool("-exportcert -alias a -keystore keys.p12 -file a.der");
    keytool("-importcert -noprompt -alias a -file a.der -storetype JKS -keystore trust.jks");

    let kubeconfig = from_xtask("TRIMTAB_NODE_KUBECONFIG");
    let trimtab = |arguments: &str| {
        let mut trimtab = Command::new("trimtab");
        trimtab.args(arguments.split(' ')).args(["--components", "flink", "--kubeconfig"]).arg(&kubeconfig);
        trimtab
    };
    output(&mut trimtab("install"));
    let mut run = trimtab("run --leader-elect=false --flink-webhooks=false");
    run.env("FLINK_CONF_DIR", site.setup.folder()).env("OPERATOR_KEYSTORE_PASSWORD", "secret");
    run.env("OPERATOR_KEYSTORE_PATH", folder.join("keys.p12"))
        .env("OPERATOR_TRUSTSTORE_PATH", folder.join("trust.jks"));
    let _operator = Process(run.spawn().unwrap());
    let tls = json!({
        "enabled": true, "authentication-enabled": true, "keystore": "/data/keys.p12", "truststore": "/data/trust.jks",
        "keystore-password": "secret", "key-password": "secret", "truststore-password": "secret",
    });
    site.create(
        APP,
        json!({"spec": with(site.session("2.2"), json!({"flinkConfiguration": {"security.ssl.rest": tls}}))}),
    )
    .await;
    site.until_state(APP, "STABLE").await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_operators_files_reach_the_task_managers_that_flink_creates() {
    let site = Site::new().await;
    let write = |name: &str, text: &str| {
        std::fs::write(site.setup.folder().join(name), text).unwrap();
        site.setup.folder().join(name)
    };
    write("core-site.xml", "<configuration/>");
    write("log4j-console.properties", "rootLogger.level = WARN\n");
    let kerberos = json!({
        "login": {"keytab": write("a.keytab", "key"), "principal": "flink"},
        "krb5-conf.path": write("a.conf", "[realms]"),
    });
    let keys = json!({"security.kerberos": kerberos, "env.hadoop.conf.dir": site.setup.folder()});
    site.configure(json!({"default-configuration.namespace": {&site.namespace: keys}}));
    site.rig.kubectl("create role keytabs --verb create,delete --resource secrets");
    site.rig.kubectl(&format!("create rolebinding keytabs --role keytabs --serviceaccount {HOME}:operator"));
    let _operator = site.setup.start().await;
    site.create(APP, json!({"spec": site.counter("2.2")})).await;
    site.runs_on("STABLE", &[]).await;
    let files = "/opt/kerberos/kerberos-keytab/keytab /etc/krb5.conf /opt/hadoop/conf/core-site.xml \
        /opt/flink/conf/log4j-console.properties";
    assert_eq!(
        site.rig.kubectl(&format!("exec app-taskmanager-1-1 -- cat {files}")).trim(),
        "key[realms]<configuration/>rootLogger.level = WARN"
    );
}
