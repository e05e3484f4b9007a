//! The webhooks, on a plane of their own since they concern the whole cluster.

use std::time::Duration;

use flink_rig::{Setup, User, with};
use futures::future::BoxFuture;
use serde_json::{Value, json};
use trimtab_flink::{Mutator, check::Checker};
use trimtab_testkit::{ControlPlane, eventually};

use crate::site::{APP, SESSION, application, conf, install, session, without_ha};

struct Stamp;

impl Mutator for Stamp {
    fn mutate(&self, object: Value) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async { Ok(with(object, json!({"metadata": {"annotations": {"stamped": "yes"}}}))) })
    }
}

#[tokio::test]
async fn admission_and_the_offline_check_name_the_same_field() {
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    let user = User { client: plane.client(), namespace: "default".into(), patience: Duration::from_mins(1) };
    let mut setup = Setup::new(plane.config_for_token(&install(&plane, &user).await), "default");
    (setup.webhooks, setup.flink) = (true, setup.flink.mutator(Stamp));
    let operator = setup.start().await;
    let mut probes = 0..;
    eventually("the webhooks", || {
        let (user, path) = (&user, format!("FlinkDeployment/probe-{}", probes.next().unwrap()));
        async move {
            user.try_create(&path, json!({"spec": {}}))
                .await
                .is_err_and(|it| it.contains("flinkVersion is missing"))
        }
    })
    .await;

    let cases = [
        (json!({"serviceAccount": null}), "spec.serviceAccount"),
        (json!({"flinkVersion": "v1_14"}), "spec.flinkVersion"),
        (json!({"ingress": {"className": "a"}}), "spec.ingress.template"),
        (json!({"logConfiguration": {"a.xml": ""}}), "spec.logConfiguration.a.xml"),
        (json!({"jobManager": {"replicas": 2}}), "spec.jobManager.replicas"),
        (json!({"jobManager": {"resource": null}}), "spec.jobManager.resources.requests.memory"),
        (
            json!({"taskManager": {"resources": {"requests": {"cpu": 1.5}, "limits": {"cpu": "1"}}}}),
            "spec.taskManager.resources.requests.cpu",
        ),
        (json!({"podTemplate": {"spec": {"containers": "all"}}}), "spec.podTemplate"),
        (json!({"podTemplate": {"spec": {"containers": [{"name": "main"}]}}}), "spec.podTemplate"),
        (json!({"job": {"parallelism": 0}}), "spec.job.parallelism"),
        (json!({"job": {"args": ["a", "b#c"]}}), "spec.job.args[1]"),
        (conf(json!({"state.checkpoints.dir": null})), "spec.job.upgradeMode"),
        (conf(json!({"kubernetes": {"cluster-id": "a"}})), "spec.flinkConfiguration.kubernetes.cluster-id"),
        (conf(json!({"password": "a#b"})), "spec.flinkConfiguration.password"),
        (conf(json!({"text": "a\nb"})), "spec.flinkConfiguration.text"),
        (
            conf(json!({"kubernetes.pod-template-file.default": "/a"})),
            "spec.flinkConfiguration.kubernetes.pod-template-file.default",
        ),
        (
            conf(json!({"kubernetes.operator.deployment.rollback.enabled": true})),
            "spec.flinkConfiguration.kubernetes.operator.deployment.rollback.enabled",
        ),
        (
            conf(json!({"kubernetes.operator.periodic.savepoint.interval": "often"})),
            "spec.flinkConfiguration.kubernetes.operator.periodic.savepoint.interval",
        ),
        (
            conf(json!({"job.autoscaler": {"enabled": true, "target.utilization": 2}})),
            "spec.flinkConfiguration.job.autoscaler.utilization.target",
        ),
    ];
    for (change, field) in cases {
        let spec = with(without_ha(application("savepoint")), change);
        let invalid = Checker::default()
            .check(&json!({"kind": "FlinkDeployment", "metadata": {"name": "app"}, "spec": spec}), &[])
            .unwrap_err();
        let refusal = user.try_create(APP, json!({"spec": spec})).await.unwrap_err();
        assert!(invalid.field == field && refusal.contains(&invalid.to_string()), "{invalid}\n{refusal}");
        let pair = json!({"spec": {"template": {"spec": spec}}});
        let refusal = user.try_create("FlinkBlueGreenDeployment/app", pair).await.unwrap_err();
        assert!(refusal.contains(&format!("spec.template.{invalid}")), "{invalid}\n{refusal}");
    }

    user.create(APP, json!({"spec": application("savepoint")})).await;
    user.until_state(APP, "DEPLOYED").await;
    let refusal = user.try_patch(APP, json!({"spec": {"mode": "standalone"}})).await.unwrap_err();
    assert!(refusal.contains("spec.mode cannot be changed"), "{refusal}");
    let job = |cluster| json!({"spec": {"deploymentName": cluster, "job": {"parallelism": 1}}});
    assert!(
        user.try_create("FlinkSessionJob/job", job("app"))
            .await
            .unwrap_err()
            .contains("not a session cluster")
    );
    user.create(SESSION, json!({"spec": session()})).await;
    let metadata = user.create("FlinkSessionJob/job", job("session")).await["metadata"].take();
    assert_eq!(
        json!([metadata["labels"], metadata["annotations"]]),
        json!([{"target.session": "session"}, {"stamped": "yes"}])
    );
    let orphan =
        json!({"spec": {"jobReference": {"kind": "FlinkDeployment", "name": "none"}, "checkpoint": {}}});
    assert!(
        user.try_create("FlinkStateSnapshot/a", orphan)
            .await
            .unwrap_err()
            .contains("names a job that does not exist")
    );

    // While it is down nobody is locked in, and after uninstalling nothing holds a deletion.
    drop(operator);
    user.try_patch(APP, json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
    trimtab_flink::install::uninstall(&trimtab::Cluster::builder(plane.config()).build().unwrap())
        .await
        .unwrap();
    user.delete(APP).await;
    user.until_gone(APP).await;
}
