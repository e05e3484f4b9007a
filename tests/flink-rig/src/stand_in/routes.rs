//! The stand-in's REST interface.

use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};
use trimtab::Key;

use super::{
    Shared,
    flink::{Code, Flink, Run, Submission, now},
};
use crate::server::reply;

const SOURCE: &str = "11111111111111111111111111111111";
const WORKER: &str = "abcdefabcdefabcdefabcdefabcdefab";
/// The records a second that one task of the worker can process.
const TASK_RATE: f64 = 10.0;

type Answer = (u16, Value);

fn error(code: u16, text: &str) -> Answer {
    (code, json!({"errors": [text]}))
}

fn failure(trace: &str) -> Value {
    json!({"failure-cause": {"class": "java.util.concurrent.CompletionException", "stack-trace": trace}})
}

fn exceptions(run: &Run) -> Value {
    let entry = json!({"timestamp": 1, "stacktrace": run.failure});
    let entries = if run.state == "FAILED" { vec![entry] } else { Vec::new() };
    json!({"exceptionHistory": {"entries": entries, "truncated": false}})
}

struct Call<'a> {
    flink: &'a mut Flink,
    cluster: Key,
    body: Value,
    query: &'a str,
    /// A job that the call ends, and how.
    ends: Option<(usize, &'static str)>,
}

pub(super) async fn answer(shared: Shared, request: Request<Bytes>) -> Response<Bytes> {
    let host = request.headers()["host"].to_str().unwrap().split(':').next().unwrap();
    let Some((name, namespace)) = host.split_once("-rest.") else { return reply(502, "") };
    if shared.flink.lock().frozen.contains(name) {
        std::future::pending::<()>().await;
    }
    let ((code, body), ends) = {
        let (mut flink, cluster) = (shared.flink.lock(), Key::new(namespace, name));
        if !flink.managers.get(&cluster).is_some_and(|it| it.is_up) {
            return reply(502, "");
        }
        let (body, query) = (
            serde_json::from_slice(request.body()).unwrap_or_default(),
            request.uri().query().unwrap_or_default(),
        );
        let mut call = Call { flink: &mut flink, cluster, body, query, ends: None };
        let path: Vec<_> =
            request.uri().path().split('/').filter(|it| !it.is_empty() && *it != "v1").collect();
        (call.route(request.method().as_str(), &path), call.ends)
    };
    if let Some((run, state)) = ends {
        shared.end(run, state).await;
    }
    reply(code, body.to_string())
}

impl Call<'_> {
    fn manager(&mut self) -> &mut super::Manager {
        self.flink.managers.get_mut(&self.cluster).unwrap()
    }

    fn runs(&self) -> impl Iterator<Item = (usize, &Run)> {
        self.flink.managers[&self.cluster].runs.iter().map(|run| (*run, &self.flink.runs[*run]))
    }

    fn find(&self, id: &str) -> Option<usize> {
        self.runs().find(|(_, run)| run.id == id).map(|it| it.0)
    }

    fn text(&self, field: &str) -> Option<String> {
        self.body[field].as_str().map(String::from)
    }

    fn route(&mut self, method: &str, path: &[&str]) -> Answer {
        let body = match (method, path) {
            ("GET", ["config"]) => {
                json!({"flink-version": self.manager().version, "flink-revision": "stand-in", "refresh-interval": 3000})
            }
            ("GET", ["taskmanagers"]) => {
                json!({"taskmanagers": self.runs().filter(|it| !it.1.has_ended()).map(|it| task_manager(it.1)).collect::<Vec<_>>()})
            }
            ("GET", ["taskmanagers", "metrics"]) => {
                let used =
                    [("JVM.Memory.Heap", 50), ("JVM.Memory.Metaspace", 60), ("Flink.Memory.Managed", 0)];
                json!(used.map(|(pool, mib)| json!({"id": format!("Status.{pool}.Used"), "max": mib << 20})))
            }
            ("GET", ["jobs", "overview"]) => {
                self.manager().polls += 1;
                json!({"jobs": self.runs().map(|it| summary(it.1)).collect::<Vec<_>>()})
            }
            ("POST", ["jars", "upload"]) => {
                self.flink.counter += 1;
                let name = format!("{}_job.jar", self.flink.counter);
                self.manager().jars.insert(name.clone());
                json!({"filename": format!("/tmp/flink-web-upload/{name}"), "status": "success"})
            }
            ("DELETE", ["jars", jar]) if self.manager().jars.remove(*jar) => json!({}),
            ("POST", ["jars", jar, "run"]) if self.manager().jars.contains(*jar) => return self.run(),
            ("POST", ["jars", _, "run"]) => {
                return error(500, "RestHandlerException: Jar file does not exist");
            }
            ("POST", ["savepoint-disposal"]) => {
                let existed =
                    self.flink.stored.remove(self.body["savepoint-path"].as_str().unwrap()).is_some();
                let (id, result) = (
                    "d".repeat(32),
                    if existed {
                        json!({})
                    } else {
                        failure("Caused by: java.io.FileNotFoundException: gone")
                    },
                );
                self.manager().operations.insert(id.clone(), result);
                json!({"request-id": id})
            }
            ("GET", ["savepoint-disposal", id] | ["jobs", _, "savepoints" | "checkpoints", id])
                if *id != "config" =>
            {
                match self.manager().operations.get(*id) {
                    Some(result) => json!({"status": {"id": "COMPLETED"}, "operation": result}),
                    None => return error(404, "RestHandlerException: There is no such operation"),
                }
            }
            ("POST", ["jobs", job, kind @ ("stop" | "savepoints" | "checkpoints")]) => {
                return self.snapshot(job, kind);
            }
            (_, ["jobs", job, rest @ ..]) => {
                return self.find(job).map_or_else(
                    || error(404, "FlinkJobNotFoundException"),
                    |run| self.route_job(method, run, rest),
                );
            }
            _ => return error(404, "Not found"),
        };
        (200, body)
    }

    fn route_job(&mut self, method: &str, index: usize, path: &[&str]) -> Answer {
        let run = &mut self.flink.runs[index];
        let bounds = |upper: u32| json!({"parallelism": {"lowerBound": 1, "upperBound": upper}});
        let body = match (method, path) {
            ("PATCH", []) if matches!(run.state, "FINISHED" | "FAILED") => {
                return error(409, "the job has already reached another terminal state");
            }
            ("PATCH", []) => {
                self.ends = Some((index, "CANCELED")).filter(|_| !run.has_ended());
                return (202, json!({}));
            }
            ("GET", []) => {
                let vertex = |id, parallelism| json!({"id": id, "parallelism": parallelism, "maxParallelism": 12, "status": "RUNNING"});
                json!({
                    "now": now(),
                    "timestamps": {"RUNNING": run.since},
                    "vertices": [vertex(SOURCE, 1), vertex(WORKER, run.parallelism)],
                    "plan": {"nodes": [{"id": SOURCE}, {"id": WORKER, "inputs": [{"id": SOURCE, "ship_strategy": "HASH"}]}]},
                })
            }
            ("GET", ["checkpoints"]) => {
                let [completed, savepoint, restored] =
                    [&run.checkpoint, &run.savepoint, &run.restored].map(|it| it.as_deref().map(statistics));
                json!({"latest": {"completed": completed, "savepoint": savepoint, "restored": restored}, "history": []})
            }
            ("GET", ["checkpoints", "config"]) => json!({
                "interval": if run.code.takes_checkpoints { 1000 } else { i64::MAX },
                "externalization": {"enabled": true, "delete_on_cancellation": run.code.deletes_on_cancellation},
            }),
            ("GET", ["checkpoints", "details", number]) => {
                statistics(&format!("file:/checkpoints/chk-{number}"))
            }
            ("GET", ["exceptions"]) => exceptions(run),
            ("GET", ["execution-result"]) if run.state == "FAILED" => {
                let cause = &run.failure;
                json!({"status": {"id": "COMPLETED"}, "job-execution-result": failure(&format!("Exception\nCaused by: {cause}"))})
            }
            ("GET", ["execution-result"]) => {
                json!({"status": {"id": if run.has_ended() { "COMPLETED" } else { "IN_PROGRESS" }}})
            }
            ("GET", ["metrics"]) => {
                json!([{"id": "numRestarts", "value": "0"}, {"id": "numberOfCompletedCheckpoints", "value": "1"}])
            }
            ("GET", ["resource-requirements"]) => json!({SOURCE: bounds(1), WORKER: bounds(run.parallelism)}),
            ("PUT", ["resource-requirements"]) => {
                (run.parallelism, run.since) = (
                    serde_json::from_value(self.body[WORKER]["parallelism"]["upperBound"].take()).unwrap(),
                    now(),
                );
                json!({})
            }
            ("GET", ["vertices", vertex, "subtasks", "metrics"]) => {
                let (load, capacity) = (
                    self.flink.loads.get(&run.name).copied().unwrap_or(0.0),
                    TASK_RATE * f64::from(run.parallelism),
                );
                let (rate, age) =
                    (load.min(capacity), jiff::SignedDuration::from_millis(now() - run.since).as_secs_f64());
                let mut metrics = vec![("numRecordsIn", rate * age), ("numRecordsOut", rate * age)];
                if *vertex == SOURCE {
                    metrics.extend([
                        ("Source__a.numRecordsIn", rate * age),
                        ("Source__a.pendingRecords", (load - rate) * age),
                    ]);
                }
                metrics.push((
                    "busyTimeMsPerSecond",
                    if *vertex == SOURCE { 10.0 } else { 1000.0 * rate / capacity },
                ));
                let each = |(id, value)| {
                    if self.query.is_empty() {
                        json!({"id": id})
                    } else {
                        json!({"id": id, "max": value, "sum": value})
                    }
                };
                metrics.into_iter().map(each).collect()
            }
            _ => return error(404, "Not found"),
        };
        (200, body)
    }

    fn run(&mut self) -> Answer {
        let (id, conf) = (self.text("jobId").unwrap(), &self.body["flinkConfiguration"]);
        if self.find(&id).is_some() {
            return error(
                400,
                "Could not execute application.\nCaused by: DuplicateJobSubmissionException: Job has already been submitted.",
            );
        }
        let [name, version] =
            ["pipeline.name", "test.version"].map(|key| conf[key].as_str().unwrap_or_default().to_owned());
        let job = Submission {
            id: id.clone(),
            name,
            version,
            path: self.text("savepointPath"),
            in_ha_data: None,
            code: Code::new(|key| conf[key].as_str().map(String::from)),
        };
        let run = self.flink.start(&self.cluster, job);
        self.manager().runs.push(run);
        (200, json!({"jobid": id}))
    }

    fn snapshot(&mut self, job: &str, kind: &str) -> Answer {
        let (id, folder) = (
            self.text("triggerId").unwrap(),
            self.text("targetDirectory").or(self.text("target-directory")).unwrap_or_default(),
        );
        if !self.manager().operations.contains_key(&id) {
            let result = match self.find(job).filter(|run| self.flink.runs[*run].state == "RUNNING") {
                None => failure("Caused by: FlinkJobNotFoundException: Could not find Flink job"),
                Some(_) if folder.contains("/proc/") => {
                    failure("Caused by: java.io.IOException: Failed to create savepoint directory")
                }
                Some(run) if kind == "checkpoints" => {
                    self.flink.runs[run].checkpoint = Some(self.flink.store(run, "file:/checkpoints/chk-"));
                    json!({"checkpointId": self.flink.counter})
                }
                Some(run) => {
                    let path = self.flink.store(run, &format!("{folder}/savepoint-"));
                    self.flink.runs[run].savepoint = Some(path.clone());
                    if kind == "stop" {
                        (self.flink.runs[run].state, self.ends) = ("FINISHED", Some((run, "FINISHED")));
                    }
                    json!({"location": path})
                }
            };
            self.manager().operations.insert(id.clone(), result);
        }
        (202, json!({"request-id": id}))
    }
}

fn summary(run: &Run) -> Value {
    // A job that waits for its TaskManagers is `RUNNING` too.
    let state = if run.has_ended() { run.state } else { "RUNNING" };
    let tasks = json!({"total": 2, "running": if run.state == "RUNNING" { 2 } else { 0 }});
    json!({
        "jid": run.id, "name": run.name, "state": state, "tasks": tasks,
        "start-time": run.started, "end-time": -1, "duration": now() - run.started, "last-modification": run.since,
    })
}

/// The Java operator refuses one that lacks any of these parts.
fn task_manager(run: &Run) -> Value {
    const MIB: u64 = 1 << 20;
    let resources = |cores: f64, heap: u32, managed: u32, network: u32| {
        json!({
            "cpuCores": cores, "taskHeapMemory": heap, "taskOffHeapMemory": 0, "managedMemory": managed,
            "networkMemory": network, "extendedResources": {},
        })
    };
    json!({
        "id": run.id, "path": "pekko.tcp://flink@127.0.0.1:6122/user/rpc/taskmanager_0",
        "dataPort": 6121, "jmxPort": -1, "timeSinceLastHeartbeat": now(), "slotsNumber": 1, "freeSlots": 0,
        "totalResource": resources(0.1, 26, 230, 64), "freeResource": resources(0.0, 0, 0, 0),
        "hardware": {"cpuCores": 1, "physicalMemory": 1024 * MIB, "freeMemory": 154 * MIB, "managedMemory": 230 * MIB},
        "memoryConfiguration": {
            "frameworkHeap": 128 * MIB, "taskHeap": 26 * MIB, "frameworkOffHeap": 128 * MIB, "taskOffHeap": 0,
            "networkMemory": 64 * MIB, "managedMemory": 230 * MIB, "jvmMetaspace": 256 * MIB, "jvmOverhead": 192 * MIB,
            "totalFlinkMemory": 576 * MIB, "totalProcessMemory": 1024 * MIB,
        },
    })
}

fn statistics(path: &str) -> Value {
    let id: u32 = path.rsplit('-').next().unwrap().parse().unwrap();
    json!({"id": id, "status": "COMPLETED", "trigger_timestamp": now(), "state_size": 100, "external_path": path})
}
