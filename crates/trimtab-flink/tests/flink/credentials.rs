//! Credentials reach neither the readers of a resource nor a tenant's server.

use flink_rig::{Files, with};
use serde_json::json;

use crate::site::{APP, SESSION, Site, application, conf, session};

#[tokio::test]
async fn a_jobs_exception_loses_its_passwords_in_the_status_and_in_events() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let args = json!({"job": {"args": ["--db-password", "hunter2-args"]}});
    site.deploy(with(with(application("stateless"), args), conf(json!({"s3.secret-key": "hunter2-conf"}))))
        .await;
    let message =
        "hunter2-conf and hunter2-args are refused by jdbc:x://db/orders?user=me&password=hunter2-secret";
    site.flink.fail("app", message).await;
    let status = site.until_error(APP, "are refused by").await["status"].take();
    site.until_told("app", "are refused by").await;
    let shown = json!([status["error"], site.list("Event", "").await]).to_string();
    assert!(!shown.contains("hunter2") && shown.contains("db/orders"), "{shown}");
}

#[tokio::test]
async fn the_operators_header_goes_only_to_hosts_that_its_file_names() {
    let (site, files) = (Site::new().await, Files::start(vec![0; 10]).await);
    // Without the host rule, a loopback name can stand for a tenant's public host.
    site.setup.configure(json!({"user.artifacts": {
        "disallow-restricted-hosts": false, "allowed-hosts": "127.0.0.1", "ca-file": files.certificate,
        "http.header": "x-token:secret",
    }}));
    let _operator = site.setup.start().await;
    site.create(SESSION, json!({"spec": session()})).await;
    for (name, host) in [("ours", "127.0.0.1"), ("theirs", "localhost")] {
        let (path, jar) =
            (format!("FlinkSessionJob/{name}"), format!("https://{host}:{}/job.jar", files.port));
        site.create(
            &path,
            json!({"spec": {"deploymentName": "session", "job": {"jarURI": jar, "parallelism": 1}}}),
        )
        .await;
        site.until_state(&path, "STABLE").await;
    }
    let mut requests = files.requests.lock().clone();
    requests.dedup();
    assert_eq!(
        requests,
        [("127.0.0.1/job.jar".into(), Some("secret".into())), ("localhost/job.jar".into(), None)]
    );
}
