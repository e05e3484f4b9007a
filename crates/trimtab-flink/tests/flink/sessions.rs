//! Session clusters, their jobs, and where jars may come from.

use flink_rig::{Files, Origin, contract, with};
use serde_json::{Value, json};
use trimtab_testkit::eventually_within;

use crate::site::{SESSION, Site, conf, session};

fn job(jar: Option<&str>, mode: &str) -> Value {
    json!({"spec": {"deploymentName": "session", "job": {"jarURI": jar, "parallelism": 1, "upgradeMode": mode}}})
}

#[tokio::test]
async fn the_stand_in_keeps_the_contract_that_real_flink_keeps() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.create(SESSION, json!({"spec": session()})).await;
    site.until_state(SESSION, "STABLE").await;
    let (client, url) = (
        flink_rig::client(Some(&site.flink.server.url())),
        format!("http://session-rest.{}:8081", site.namespace),
    );
    contract::check(&client, &url, b"a jar".to_vec(), "file:///savepoints").await;
}

#[tokio::test]
async fn a_cluster_waits_for_its_jobs_and_only_a_stateless_job_is_submitted_again() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.create("FlinkSessionJob/light", job(None, "stateless")).await;
    site.until_error("FlinkSessionJob/light", "names session, which does not exist").await;
    let labels = format!(r#"resourcens="{}",resourcetype="FlinkSessionJob""#, site.namespace);
    operator.until_metric(&format!("Lifecycle_State_FAILED_Count{{{labels}}} 1")).await;
    site.create("FlinkSessionJob/heavy", job(None, "savepoint")).await;
    site.create(SESSION, json!({"spec": session()})).await;
    for path in ["FlinkSessionJob/light", "FlinkSessionJob/heavy"] {
        site.until_state(path, "STABLE").await;
    }

    site.change(SESSION, json!({"restartNonce": 1})).await;
    site.until_error("FlinkSessionJob/heavy", "Job Not Found").await;
    eventually_within(site.patience, "the stateless job to run again", || async {
        site.flink.runs("light").len() == 2
    })
    .await;
    assert_eq!((site.flink.runs("light")[1].origin, site.flink.runs("heavy").len()), (Origin::Empty, 1));

    site.delete(SESSION).await;
    site.until_error(SESSION, "these FlinkSessionJobs must be deleted first: heavy, light").await;
    site.delete("FlinkSessionJob/heavy").await;
    site.delete("FlinkSessionJob/light").await;
    site.until_gone(SESSION).await;
    assert_eq!(site.flink.runs("light")[1].state, "CANCELED");
}

#[tokio::test]
async fn a_jar_comes_only_from_where_the_operators_own_configuration_allows() {
    let site = Site::new().await;
    let (files, large) = (Files::start(vec![0; 1000]).await, Files::start(vec![0; 3000]).await);
    let authorities = site.setup.folder().join("ca.pem");
    std::fs::write(&authorities, [&files, &large].map(|it| std::fs::read(&it.certificate).unwrap()).concat())
        .unwrap();
    site.setup.configure(
        json!({"user.artifacts": {"allowed-hosts": "127.0.0.1", "max-size": "2k", "ca-file": authorities}}),
    );
    let _operator = site.setup.start().await;
    site.create(SESSION, json!({"spec": session()})).await;

    let (port, allowed) = (files.port, format!("https://127.0.0.1:{}", files.port));
    let refused = [
        (format!("https://localhost:{port}/job.jar"), "localhost is at a restricted address"),
        (format!("https://[::ffff:127.0.0.1]:{port}/job.jar"), "is at a restricted address"),
        (format!("{allowed}/to?https://localhost:{port}/job.jar"), "localhost is at a restricted address"),
        (format!("{allowed}/to?https://[::ffff:127.0.0.1]:{port}/job.jar"), "is at a restricted address"),
        (format!("{allowed}/to?http://127.0.0.1:{port}/job.jar"), "leads to the scheme http, which"),
        (format!("file://{}", authorities.display()), "leads to the scheme file, which"),
        (format!("{allowed}/loop"), "it redirects more than 5 times"),
        (format!("{allowed}/none.jar?token=hush"), "/none.jar cannot be fetched: the answer was 404"),
        (format!("{allowed}/to?https://127.0.0.1:{}/job.jar", large.port), "larger than the 2048 bytes"),
    ];
    let tries_to_lift = json!({"disallow-restricted-hosts": false, "allowed-schemes": "http;https;file", "http.header": "x-token:secret"});
    let own = json!({"spec": conf(json!({"kubernetes.operator.user.artifacts": tries_to_lift}))});
    for (at, (jar, cause)) in refused.iter().enumerate() {
        let path = format!("FlinkSessionJob/bad-{at}");
        site.create(&path, with(job(Some(jar), "stateless"), own.clone())).await;
        assert!(!site.until_error(&path, cause).await["status"]["error"].to_string().contains("hush"));
        site.delete(&path).await;
    }
    assert!(
        files.requests.lock().iter().all(|(address, _)| !address.ends_with("/job.jar")),
        "a refused address was asked"
    );
    assert!(
        large.requests.lock().iter().all(|(_, token)| token.is_none()),
        "a header went to another origin"
    );

    site.create("FlinkSessionJob/good", with(job(Some(&format!("{allowed}/to?/job.jar")), "stateless"), own))
        .await;
    site.until_state("FlinkSessionJob/good", "STABLE").await;
    assert!(files.requests.lock().contains(&("127.0.0.1/job.jar".into(), Some("secret".into()))));
}
