//! What the operator relies on in Flink's REST interface. It runs against both the stand-in and real Flink.

use reqwest::{Client, Method, multipart};
use serde_json::{Value, json};
use trimtab_testkit::eventually;

struct Manager<'a> {
    client: &'a Client,
    url: &'a str,
}

fn id(digit: char) -> String {
    digit.to_string().repeat(32)
}

impl Manager<'_> {
    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let request = self.client.request(method, format!("{}{path}", self.url));
        let reply = body.iter().fold(request, reqwest::RequestBuilder::json).send().await.unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap())
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        self.call(Method::GET, path, None).await
    }

    async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.call(Method::POST, path, Some(body)).await
    }

    async fn cancel(&self, job: &str) -> u16 {
        self.call(Method::PATCH, &format!("/jobs/{job}?mode=cancel"), None).await.0
    }

    async fn result(&self, path: &str) -> Value {
        eventually(path, || async {
            Some(self.get(path).await.1).filter(|it| it["status"]["id"] == "COMPLETED")
        })
        .await
    }

    async fn reaches(&self, job: &str, state: &str) {
        eventually(&format!("the job to be {state}"), || async {
            let all = self.get("/jobs/overview").await.1;
            let has_tasks = |it: &Value| state != "RUNNING" || it["tasks"]["running"] == it["tasks"]["total"];
            let found = all["jobs"].as_array().unwrap().iter().any(|it| {
                it["jid"] == job && it["state"] == state && it["start-time"].is_i64() && has_tasks(it)
            });
            if found { Ok(()) } else { Err(all) }
        })
        .await;
    }

    /// Waits for this entry of the job's statistics, which are cached.
    async fn latest(&self, job: &str, entry: &str) -> Value {
        let path = format!("/jobs/{job}/checkpoints");
        eventually(entry, || async {
            Some(self.get(&path).await.1["latest"].take()).filter(|it| it[entry].is_object())
        })
        .await
    }

    /// Asks for a snapshot, and returns the result.
    async fn snapshot(&self, job: &str, kind: &str, trigger: char, mut body: Value) -> Value {
        body["triggerId"] = id(trigger).into();
        assert_eq!(
            self.post(&format!("/jobs/{job}/{kind}"), body).await,
            (202, json!({"request-id": id(trigger)}))
        );
        self.result(&format!("/jobs/{job}/{}/{}", kind.replace("stop", "savepoints"), id(trigger))).await["operation"].take()
    }

    async fn dispose(&self, path: &Value) -> Value {
        let started = self.post("/savepoint-disposal", json!({"savepoint-path": path})).await.1;
        self.result(&format!("/savepoint-disposal/{}", started["request-id"].as_str().unwrap())).await["operation"].take()
    }
}

/// Checks the session cluster at `url`. `jar` is a streaming job, and `folder` where it may write savepoints.
pub async fn check(client: &Client, url: &str, jar: Vec<u8>, folder: &str) {
    let flink = Manager { client, url };
    let trace =
        |result: &Value| result["failure-cause"]["stack-trace"].as_str().unwrap_or_default().to_owned();
    assert!(flink.get("/config").await.1["flink-version"].is_string());
    // This answers a moment after the rest, once the resource manager is up.
    eventually("its TaskManagers", || async {
        flink.get("/taskmanagers").await.1["taskmanagers"].is_array()
    })
    .await;
    assert_eq!(
        (flink.cancel(&id('0')).await, flink.get(&format!("/jobs/{}/checkpoints", id('0'))).await.0),
        (404, 404)
    );

    let form = multipart::Form::new().part("jarfile", multipart::Part::bytes(jar).file_name("job.jar"));
    let uploaded: Value =
        client.post(format!("{url}/jars/upload")).multipart(form).send().await.unwrap().json().await.unwrap();
    let jar = format!("/jars/{}", uploaded["filename"].as_str().unwrap().rsplit('/').next().unwrap());
    let run = async |job: &str, path: &Value| {
        let conf = json!({"pipeline.name": "contract", "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION"});
        flink
            .post(
                &format!("{jar}/run"),
                json!({"jobId": job, "savepointPath": path, "flinkConfiguration": conf}),
            )
            .await
    };
    let is_duplicate = |(code, reply): (u16, Value)| {
        code == 400 && reply["errors"].to_string().contains("DuplicateJobSubmissionException")
    };

    let first = id('1');
    assert_eq!(run(&first, &Value::Null).await, (200, json!({"jobid": first})));
    flink.reaches(&first, "RUNNING").await;
    assert!(is_duplicate(run(&first, &Value::Null).await));
    let started = async || flink.get("/jobs/overview").await.1["jobs"][0]["start-time"].take();
    let start_time = started().await;
    let policy = flink.get(&format!("/jobs/{first}/checkpoints/config")).await.1;
    assert_eq!(
        json!([policy["interval"], policy["externalization"]]),
        json!([1000, {"enabled": true, "delete_on_cancellation": false}])
    );
    assert!(
        flink.get(&format!("/jobs/{first}/exceptions")).await.1["exceptionHistory"]["entries"].is_array()
    );
    assert_eq!(
        flink.get(&format!("/jobs/{first}/savepoints/{}", id('a'))).await.0,
        404,
        "a request that never arrived"
    );

    let saved = flink.snapshot(&first, "savepoints", 'a', json!({"target-directory": folder})).await;
    assert_eq!(
        flink.snapshot(&first, "savepoints", 'a', json!({"target-directory": folder})).await,
        saved,
        "an id is done once"
    );
    assert_eq!(trace(&flink.dispose(&saved["location"]).await), "");
    assert!(trace(&flink.dispose(&saved["location"]).await).contains("FileNotFoundException"));
    let number =
        flink.snapshot(&first, "checkpoints", 'b', json!({"checkpointType": "FULL"})).await["checkpointId"]
            .take();
    let details = eventually("its details", || async {
        Some(flink.get(&format!("/jobs/{first}/checkpoints/details/{number}")).await.1)
            .filter(|it| it["external_path"].is_string())
    })
    .await;
    assert!(details["external_path"].as_str().unwrap().ends_with(&format!("chk-{number}")));

    let failed = flink.snapshot(&first, "stop", 'c', json!({"targetDirectory": "file:///proc/none"})).await;
    assert!(trace(&failed).contains("IOException"), "{failed}");
    flink.reaches(&first, "RUNNING").await;
    let path =
        flink.snapshot(&first, "stop", 'e', json!({"targetDirectory": folder})).await["location"].take();
    flink.reaches(&first, "FINISHED").await;
    assert_eq!(started().await, start_time, "only a new JobManager gives a job a new start time");
    let latest = eventually("fresh statistics", || async {
        Some(flink.latest(&first, "savepoint").await).filter(|it| it["savepoint"]["external_path"] == path)
    })
    .await;
    assert!(latest["savepoint"]["id"].as_i64() > latest["completed"]["id"].as_i64());
    assert!(is_duplicate(run(&first, &Value::Null).await), "an id stays taken after its job's end");
    assert_eq!(flink.cancel(&first).await, 409);
    assert!(
        trace(&flink.snapshot(&first, "stop", 'f', json!({"targetDirectory": folder})).await)
            .contains("FlinkJobNotFoundException")
    );

    let second = id('2');
    run(&second, &path).await;
    flink.reaches(&second, "RUNNING").await;
    assert_eq!(flink.latest(&second, "restored").await["restored"]["external_path"], path);
    flink.latest(&second, "completed").await;
    assert_eq!(flink.cancel(&second).await, 202);
    flink.reaches(&second, "CANCELED").await;
    assert_eq!(flink.cancel(&second).await, 202);

    let third = id('3');
    // The answer depends on how soon the job fails. Either way its id is taken, and it is listed.
    assert!([200, 400].contains(&run(&third, &json!(format!("{folder}/none-1"))).await.0));
    flink.reaches(&third, "FAILED").await;
    let ended = flink.result(&format!("/jobs/{third}/execution-result")).await;
    assert!(trace(&ended["job-execution-result"]).contains("FileNotFoundException"));
    let latest = flink.get(&format!("/jobs/{third}/checkpoints")).await.1["latest"].take();
    assert!(["completed", "savepoint", "restored"].iter().all(|it| latest[it].is_null()), "{latest}");
    assert_eq!(flink.call(Method::DELETE, &jar, None).await.0, 200);
}
