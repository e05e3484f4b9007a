//! The HTTP routes, fault injection and the `Application` resource.

use std::time::Duration;

use axum::body::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use trimtab::Election;
use trimtab_scheduler::{Scheduler, install::Install};
use trimtab_testkit::eventually;

use crate::{
    harness::{HOME, Launch, Replica, Site, open_to_all},
    user::{name, object, text, with},
};

const PARTITION: &str = "/ws/v1/partition/default";
const FAULTS: &str = "/api/diagnostic/fit/actions";

fn request(line: &str, body: impl Into<Bytes>) -> Request<Full<Bytes>> {
    let (method, path) = line.split_once(' ').unwrap();
    let head = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, "application/json");
    head.body(Full::new(body.into())).unwrap()
}

/// The status and the body, which is a string unless it is JSON.
async fn send(replica: &Replica, request: Request<Full<Bytes>>) -> (u16, Value) {
    let (head, body) = replica.api.answer(request).await.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (
        head.status.as_u16(),
        serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
    )
}

async fn get(replica: &Replica, path: &str) -> (u16, Value) {
    send(replica, request(&format!("GET {path}"), "")).await
}

async fn shows(replica: &Replica, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(path, || async {
        let (status, body) = get(replica, path).await;
        if status == 200 && holds(&body) { Ok(body) } else { Err(format!("{status} {body}")) }
    })
    .await
}

#[tokio::test]
async fn the_leader_serves_the_routes_and_a_standby_says_why_it_does_not() {
    let site = Site::new().await;
    let _nodes = site.nodes("routes", 1, "4").await;
    site.configure(open_to_all(json!([{"name": "a/b", "resources": {"max": {"vcore": "1"}}}]))).await;
    let lease = object("Lease", &format!("{HOME}/trimtab-scheduler"));
    site.delete(&lease, 0).await;
    let elected = || Launch { election: Some(Election::default()), ..site.launch(site.account()) };
    let leader = site.serve(elected()).await;
    shows(&leader, "/ws/v1/clusters", |it| it[0]["partition"] == "default").await;
    let mut feed = leader.api.answer(request("GET /ws/v1/events/stream", "")).await.into_body();

    let queue = json!({"metadata": {"annotations": {"yunikorn.apache.org/queue": "root.a/b"}}});
    let (sue, pod) = (site.person("sue", "dev"), |name| with(site.pod(name, "1"), queue.clone()));
    let node = site.bound(&sue.create(pod("first")).await).await;
    sue.create(pod("second")).await;
    shows(&leader, &format!("{PARTITION}/queue/root.a%2Fb/application/second"), |it| {
        it["user"] == "sue"
            && text(&it["requests"][0]["allocationLog"][0]["message"]).contains("queue root.a/b has no room")
    })
    .await;
    shows(&leader, &format!("{PARTITION}/node/{node}"), |it| {
        it["allocations"][0]["applicationId"] == "first"
    })
    .await;
    shows(&leader, "/ws/v1/scheduler/healthcheck", |it| it["Healthy"] == true).await;
    shows(&leader, "/debug/fullstatedump", |it| it["applications"][1]["applicationID"] == "second").await;
    shows(&leader, "/ws/v1/config", |it| it["partitions"][0]["queues"][0]["queues"][0]["name"] == "a/b")
        .await;
    let mut as_json = request("GET /ws/v1/config", "");
    as_json.headers_mut().insert(header::ACCEPT, "application/json, */*".parse().unwrap());
    assert_eq!(send(&leader, as_json).await.1["Partitions"][0]["Name"], "default");
    let (_, metrics) = get(&leader, "/ws/v1/metrics").await;
    for line in [
        r#"yunikorn_queue_resource{queue="root.a/b",resource="vcore",state="allocated"} 1000"#,
        r#"yunikorn_scheduler_container_allocation_attempt_total{state="allocated"} 1"#,
        "yunikorn_scheduler_scheduling_latency_milliseconds_count 1",
        "trimtab_scheduler_borrowed_cpus 0",
    ] {
        assert!(text(&metrics).lines().any(|it| it == line), "{line} in {}", text(&metrics));
    }
    let mut followed = String::new();
    let mut follow = async |words: &str| {
        while !followed.contains(words) {
            followed += str::from_utf8(feed.frame().await.unwrap().unwrap().data_ref().unwrap()).unwrap();
        }
    };
    let limit = Duration::from_secs(30);
    tokio::time::timeout(limit, follow(r#""eventChangeDetail":200"#)).await.unwrap();

    let standby = elected().start().await.ready().await;
    let (status, refusal) = get(&standby, "/ws/v1/partitions").await;
    assert!(
        status == 503 && refusal["status_code"] == 503 && text(&refusal["message"]).contains("standby"),
        "{refusal}"
    );
    let validate = async |body: String| send(&standby, request("POST /ws/v1/validate-conf", body)).await;
    assert_eq!(
        validate("partitions: [{name: default, queues: [{name: a}]}]".into()).await,
        (200, json!({"allowed": true}))
    );
    let (_, verdict) = validate("partitions:\n- nome: default".into()).await;
    assert!(verdict["allowed"] == false && text(&verdict["reason"]).starts_with("line 2"), "{verdict}");
    assert_eq!(validate("#".repeat(9 << 20)).await.0, 413);
    assert_eq!(get(&leader, "/ws/v1/validate-conf").await.0, 405);
    assert_eq!(get(&leader, FAULTS).await.0, 404, "fault injection is off by default");

    let mut feeds = Vec::new();
    for _ in 0..16 {
        feeds.push(leader.api.answer(request("GET /ws/v1/events/stream", "")).await);
    }
    assert_eq!(feeds.iter().filter(|it| it.status() == 503).count(), 1, "one was open already");
    drop((standby, leader));
    tokio::time::timeout(limit, follow("stopped leading")).await.unwrap();
    site.delete(&lease, 0).await;
}

fn gang_of_two() -> Value {
    json!([{"name": "workers", "minMember": 2, "minResource": {"cpu": 1, "memory": "1Mi"}}])
}

fn member(site: &Site, name: &str, app: &str) -> Value {
    let metadata = json!({"labels": {"applicationId": app}, "annotations": {"yunikorn.apache.org/task-group-name": "workers"}});
    with(site.pod(name, "1"), json!({"metadata": metadata}))
}

#[tokio::test]
async fn injected_faults_hold_up_scheduling_until_they_are_deleted() {
    let site = Site::new().await;
    let _nodes = site.nodes("faults", 1, "4").await;
    let replica = site
        .serve(Launch { scheduler: Scheduler::new().fault_injection(true), ..site.launch(site.account()) })
        .await;
    shows(&replica, "/ws/v1/partitions", |it| it[0]["totalNodes"] == 1).await;
    let fault = |kind: &str, watch: &str| {
        let properties = json!({"errorKinds": kind, "type": watch, "percentage": "100", "upTime": "0s"});
        request(&format!("POST {FAULTS}"), json!({"actionId": "drill", "properties": properties}).to_string())
    };
    let end = async || send(&replica, request(&format!("DELETE {FAULTS}/drill"), "")).await.0;

    for (watch, resource) in
        [("opportunistic", "opportunistic-resources"), ("pod", "pods"), ("node", "nodes")]
    {
        assert_eq!(send(&replica, fault("INFORMER_NOT_SYNCED", watch)).await.0, 204);
        eventually("only that watch to be unsynced", || async {
            let unsynced = replica.cluster.informer_statuses().into_iter().filter(|it| !it.synced);
            unsynced.map(|it| it.resource.api().plural.clone()).eq([resource])
        })
        .await;
    }
    assert_eq!(get(&replica, FAULTS).await.1[0]["properties"]["type"], "node");
    let pod = site.create(site.pod("held", "1")).await;
    // The core decides between any two answers, so after the first of these it would have placed the pod.
    for _ in 0..3 {
        let app = shows(&replica, &format!("{PARTITION}/application/held"), |_| true).await;
        assert_eq!(app["applicationState"], "Accepted");
    }
    assert_eq!([end().await, end().await], [204, 404]);
    site.bound(&pod).await;

    assert_eq!(send(&replica, fault("POD_CREATE_ERROR", "pod")).await.0, 204);
    let groups =
        json!({"metadata": {"annotations": {"yunikorn.apache.org/task-groups": gang_of_two().to_string()}}});
    let pod = site.create(with(member(&site, "member", "gang"), groups)).await;
    site.waits(&pod, "SchedulingSkipped", &["POD_CREATE_ERROR"]).await;
    assert_eq!(site.list("Pod", &site.namespace).await.len(), 2, "no placeholder was made");
    assert_eq!(end().await, 204);
    site.bound(&pod).await;

    assert_eq!(send(&replica, fault("FIRE", "pod")).await.0, 400);
    let mut plain = fault("POD_CREATE_ERROR", "pod");
    plain.headers_mut().insert(header::CONTENT_TYPE, "text/plain".parse().unwrap());
    assert_eq!(send(&replica, plain).await.0, 415);
    assert_eq!(get(&replica, FAULTS).await.1, json!([]));
}

#[tokio::test]
async fn an_application_resource_works_from_when_its_definition_arrives() {
    let site = Site::new().await;
    let _nodes = site.nodes("declared", 1, "4").await;
    site.configure(open_to_all(json!([{"name": "chosen"}]))).await;
    let replica = site.start().await;
    site.bound(&site.create(site.pod_in("root.chosen", "before", "100m")).await).await;

    let definition = site.create(json!(Install::new().applications(true).needs("unused").crds[0])).await;
    let declared = |name: &str, spec: Value| {
        let names = object("Application", &format!("{}/{name}", site.namespace));
        with(names, json!({"apiVersion": "yunikorn.apache.org/v1alpha1", "spec": spec}))
    };
    let job = declared("job", json!({"queue": "root.chosen", "taskGroups": gang_of_two()}));
    eventually("the kind to be served", || site.rehearse(job.clone())).await;
    let lost = site.create(declared("lost", json!({"queue": "root.nowhere"}))).await;
    site.create(job.clone()).await;
    let reaches = async |object: &Value, state: &str| {
        site.until(object, state, |it| (it["status"]["appstatus"] == state).then(|| it.clone())).await
    };
    let id = text(&reaches(&job, "New").await["status"]["appID"]).to_owned();
    assert_eq!(id, format!("{}-job", site.namespace));

    site.bound(&site.create(member(&site, "one", &id)).await).await;
    let running = reaches(&job, "Running").await;
    assert_eq!(running["status"]["message"], "it is in queue root.chosen");
    let second = site.create(member(&site, "two", &id)).await;
    site.bound(&second).await;
    shows(&replica, &format!("{PARTITION}/application/{id}"), |it| it["placeholderData"][0]["replaced"] == 1)
        .await;

    drop(replica);
    let _replica = site.start().await;
    site.rejected(&site.create(member(&site, "stray", &format!("{}-lost", site.namespace))).await).await;
    assert!(text(&reaches(&lost, "Rejected").await["status"]["message"]).contains("root.nowhere"));
    assert_eq!(
        site.get(&job).await,
        running,
        "neither another pod nor a restart changed its state, so nothing was written"
    );
    site.delete_all("Pod").await;
    reaches(&job, "Completing").await;

    site.delete(&definition, 0).await;
    eventually("the kind to be gone", || async {
        site.list("CustomResourceDefinition", "").await.iter().all(|it| name(it) != name(&definition))
    })
    .await;
    site.bound(&site.create(site.pod_in("root.chosen", "after", "100m")).await).await;
}
