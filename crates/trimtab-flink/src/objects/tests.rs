//! What the fields and keys of a spec become in its pods.

use super::*;
use crate::config::settings::Settings;

fn objects(change: &Value) -> Objects {
    let mut spec = json!({
        "flinkVersion": "v1_20", "serviceAccount": "flink", "image": "flink:1",
        "jobManager": {"resources": {"requests": {"cpu": 0.5, "memory": "2048m", "ephemeral-storage": "1Gi"}, "limits": {"cpu": "2"}}},
        "taskManager": {"resource": {"cpu": 1, "memory": "1Gi"}},
        "job": {"jarURI": "local:///a.jar", "entryClass": "Main", "args": ["a b", "it's"], "parallelism": 3},
    });
    template::merge(&mut spec, change, false);
    let spec: Spec = serde_json::from_value(spec).unwrap();
    let start = Start { path: Some("file:/sp".into()), ..Start::default() };
    let conf = Effective::of_cluster(&Settings::default(), "n", "a", &spec);
    build(&spec, &conf, &start, &Shipped::default(), &OwnerReference::default(), 7)
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn a_native_job_manager_has_what_flinks_keys_ask_for() {
    let keys = json!({
        "kubernetes.jobmanager": {"labels": "team:a,app:not-this", "node-selector": "disk:ssd", "tolerations": "key:k,operator:Exists,tolerationSeconds:5"},
        "kubernetes.secrets": "keys:/keys",
        "kubernetes.env.secretKeyRef": "env:TOKEN,secret:keys,key:token",
        "containerized.master.env.ZONE": "é",
    });
    let made = objects(
        &json!({"flinkConfiguration": keys, "podTemplate": {"spec": {"containers": [{"name": "helper"}]}}}),
    );
    let pod = &made.job_manager["spec"]["template"];
    let main = &pod["spec"]["containers"][1];
    assert_eq!(
        pod["metadata"]["labels"],
        json!({"app": "a", "component": "jobmanager", "team": "a", "type": NATIVE})
    );
    assert_eq!(
        pod["spec"]["tolerations"],
        json!([{"key": "k", "operator": "Exists", "tolerationSeconds": 5}])
    );
    assert_eq!(
        names(&pod["spec"]["volumes"]),
        ["flink-config-volume", "keys-volume", "user-artifacts-volume", "pod-template-volume"]
    );
    assert_eq!(names(&main["env"]), ["_POD_IP_ADDRESS", "ZONE", "TOKEN"]);
    let resources = json!({"requests": {"cpu": "500m", "memory": "2048Mi", "ephemeral-storage": "1Gi"}, "limits": {"cpu": "2000m", "memory": "2048Mi"}});
    assert_eq!(
        (&main["resources"], &main["args"][2]),
        (&resources, &json!("kubernetes-jobmanager.sh kubernetes-application "))
    );
    let file = made.config_maps[1]["data"][file::LINES].as_str().unwrap();
    for line in [
        "$internal.application.program-args: 'a b';'it''s'",
        "execution.savepoint.path: file:/sp",
        "env.java.opts.all: -Dfile.encoding=UTF-8",
    ] {
        assert!(file.lines().any(|it| it == line), "{line} in {file}");
    }
    assert_eq!(made.services[1]["spec"]["clusterIP"], "None");
}

#[test]
fn a_standalone_cluster_has_its_own_task_managers() {
    let keys = json!({"taskmanager.numberOfTaskSlots": 2, "high-availability": "kubernetes"});
    let made = objects(&json!({"mode": "standalone", "flinkConfiguration": keys}));
    let arguments = json!([
        "standalone-job",
        "--job-classname",
        "Main",
        "--fromSavepoint",
        "file:/sp",
        "-D",
        "jobmanager.rpc.address=$(_POD_IP_ADDRESS)",
        "a b",
        "it's"
    ]);
    assert_eq!(made.job_manager["spec"]["template"]["spec"]["containers"][0]["args"], arguments);
    assert_eq!(
        (&made.task_managers.unwrap()["spec"]["replicas"], made.services.len(), made.config_maps.len()),
        (&json!(2), 2, 1)
    );
}

#[test]
fn a_log_configuration_replaces_ours() {
    let files = |own: Value| {
        let made = objects(&json!({"logConfiguration": own}));
        LOG_FILES.map(|name| made.config_maps.last().unwrap()["data"][name].is_string())
    };
    assert_eq!(
        [files(json!({})), files(json!({"logback-console.xml": "<a/>"}))],
        [[true, false], [false, true]]
    );
}

#[test]
fn templates_merge_by_position_or_by_name() {
    let (base, upper) = (json!([{"name": "a", "x": 1}, {"name": "b"}]), json!([{"name": "b", "y": 2}]));
    let merged = [false, true].map(|by_name| {
        let mut merged = base.clone();
        template::merge(&mut merged, &upper, by_name);
        merged
    });
    assert_eq!(merged[0], json!([{"name": "b", "x": 1, "y": 2}, {"name": "b"}]));
    assert_eq!(merged[1], json!([{"name": "a", "x": 1}, {"name": "b", "y": 2}]));
}

#[test]
fn a_gang_has_room_for_every_process_with_its_sidecars_unless_the_template_schedules_itself() {
    let keys =
        json!({"kubernetes.operator.gang-scheduling.enabled": true, "taskmanager.numberOfTaskSlots": 2});
    let asking = |cpu: &str| json!({"requests": {"cpu": cpu}});
    let helpers = json!({"spec": {
        "nodeSelector": {"disk": "ssd"},
        "initContainers": [{"name": "fetch", "resources": asking("1100m")}],
        "containers": [{"name": "logs", "resources": asking("200m")}],
    }});
    let made = objects(&json!({"flinkConfiguration": keys, "podTemplate": helpers}));
    let worker = made.config_maps[0]["data"]["taskmanager-pod-template.yaml"].as_str().unwrap();
    let pods = [made.job_manager["spec"]["template"].clone(), serde_json::from_str(worker).unwrap()];
    for (pod, group) in pods.iter().zip(["jobmanager", "taskmanager"]) {
        let said =
            |key| pod["metadata"]["annotations"][format!("yunikorn.apache.org/{key}")].as_str().unwrap();
        assert_eq!((said("task-group-name"), &pod["spec"]["schedulerName"]), (group, &json!("trimtab")));
        let groups: Vec<Value> = serde_json::from_str(said("task-groups")).unwrap();
        let rows = groups
            .iter()
            .map(|it| json!([it["minMember"], it["minResource"]["cpu"], it["nodeSelector"]["disk"]]));
        assert_eq!(rows.collect::<Value>(), json!([[1, "1100m", "ssd"], [2, "1200m", "ssd"]]));
    }
    let other =
        objects(&json!({"flinkConfiguration": keys, "podTemplate": {"spec": {"schedulerName": "other"}}}));
    for made in [other, objects(&json!({}))] {
        assert!(!made.job_manager.to_string().contains("yunikorn"));
    }
}
