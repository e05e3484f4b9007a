//! Files from the operator's disk in a cluster: logging, a pod template, Kerberos and Hadoop.

use flink_rig::{HOME, with};
use serde_json::{Value, json};

use crate::site::{APP, Site, application, conf};

#[tokio::test]
async fn a_cluster_gets_the_files_that_the_operators_configuration_names_and_no_others() {
    let site = Site::new().await;
    let write = |name: &str, text: &str| {
        std::fs::write(site.setup.folder().join(name), text).unwrap();
        site.setup.folder().join(name)
    };
    write("log4j-console.properties", "\u{feff}rootLogger.level = WARN\r\n");
    write("core-site.xml", "<configuration/>");
    let keys = json!({
        "kubernetes.pod-template-file.default": write("pod.yaml", "metadata:\n  labels: {from: file}"),
        "security.kerberos": {"login.keytab": write("a.keytab", "key"), "krb5-conf.path": write("a.conf", "[realms]")},
        "env.hadoop.conf.dir": site.setup.folder(),
    });
    site.setup.configure(json!({"default-configuration.namespace": {&site.namespace: keys}}));
    let _operator = site.setup.start().await;
    site.create(APP, json!({"spec": application("stateless")})).await;
    site.until_error(APP, "secrets").await;
    let rules =
        json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "delete"]}]});
    site.create("Role/keytabs", rules).await;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "keytabs"},
        "subjects": [{"kind": "ServiceAccount", "namespace": HOME, "name": "operator"}],
    });
    site.create("RoleBinding/keytabs", binding).await;
    site.until_state(APP, "STABLE").await;

    let data = async |path: &str| site.get(path).await["data"].take();
    let files = data("ConfigMap/flink-config-app").await;
    assert_eq!(
        json!([
            files["log4j-console.properties"],
            data("Secret/kerberos-keytab-app").await,
            data("ConfigMap/kerberos-krb5conf-app").await,
            data("ConfigMap/hadoop-config-app").await,
        ]),
        json!(["rootLogger.level = WARN\r\n", {"keytab": "a2V5"}, {"krb5.conf": "[realms]"}, {"core-site.xml": "<configuration/>"}])
    );
    let text = files["flink-conf.yaml"].as_str().unwrap();
    assert!(!text.contains(site.setup.folder().to_str().unwrap()), "{text}");
    let pod = site.get("Deployment/app").await["spec"]["template"].take();
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    let paths: Vec<_> = mounts.iter().map(|it| it["mountPath"].as_str().unwrap()).collect();
    assert_eq!(
        paths[..4],
        ["/opt/kerberos/kerberos-keytab", "/etc/krb5.conf", "/opt/flink/conf", "/opt/hadoop/conf"]
    );
    assert_eq!(pod["metadata"]["labels"]["from"], "file");

    let other = conf(json!({"security.kerberos.krb5-conf.path": write("secret", "the operator's own")}));
    site.create("FlinkDeployment/curious", json!({"spec": with(application("stateless"), other)})).await;
    site.until_error("FlinkDeployment/curious", "only the operator's own configuration may").await;
    assert_eq!(site.get("ConfigMap/kerberos-krb5conf-curious").await, Value::Null);
}
