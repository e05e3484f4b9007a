//! The calls that we make to a JobManager.

use std::time::Duration;

use reqwest::{Method, multipart};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use trimtab::util::drop_nulls;

use super::{
    About, Checkpoint, CheckpointPolicy, Checkpoints, Error, Exception, JobDetails, JobSummary, Metric,
    Operation, Rest,
};
use crate::api::Strings;

const DISPOSAL_POLL: Duration = Duration::from_millis(200);

/// A request for a snapshot. Flink does it once for each id, so it can be sent again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Stop { id: String, folder: Option<String>, format: Option<String>, drain: bool },
    Savepoint { id: String, folder: Option<String>, format: Option<String> },
    Checkpoint { id: String, format: Option<String> },
}

impl Request {
    /// Whether Flink would refuse it again, however often it were sent.
    pub fn is_refused_by(&self, error: &Error) -> bool {
        match error.code() {
            Some(400) => true,
            // A Flink before 1.17 has no route for checkpoints.
            Some(404 | 405) => matches!(self, Self::Checkpoint { .. }),
            _ => false,
        }
    }
}

/// Flink answers 404 both for a job that takes no checkpoints and for one that it does not know. Only the first has none.
fn empty_if_disabled(answer: Result<Checkpoints, Error>) -> Result<Checkpoints, Error> {
    match answer {
        Err(error) if error.mentions("Checkpointing has not been enabled") => {
            Ok(Checkpoints { is_unsupported: true, ..Checkpoints::default() })
        }
        other => other,
    }
}

/// The stack trace of an operation that failed.
fn failure(result: &Value) -> Option<&str> {
    result
        .get("failure-cause")
        .filter(|it| !it.is_null())
        .map(|cause| cause["stack-trace"].as_str().unwrap_or("it failed"))
}

fn is_complete(reply: &Value) -> bool {
    reply["status"]["id"] == "COMPLETED"
}

impl Rest {
    async fn post<T: serde::de::DeserializeOwned>(
        &self,
        path: &[&str],
        mut body: Value,
        timeout: Duration,
    ) -> Result<T, Error> {
        drop_nulls(&mut body);
        self.send(self.request(Method::POST, path, &[]).json(&body).timeout(timeout)).await
    }

    pub async fn about(&self) -> Result<About, Error> {
        self.get(&["config"]).await
    }

    pub async fn jobs(&self) -> Result<Vec<JobSummary>, Error> {
        #[derive(Deserialize)]
        struct Overview {
            jobs: Vec<JobSummary>,
        }
        Ok(self.get::<Overview>(&["jobs", "overview"]).await?.jobs)
    }

    pub async fn task_managers(&self) -> Result<u32, Error> {
        #[derive(Deserialize)]
        struct All {
            taskmanagers: Vec<IgnoredAny>,
        }
        Ok(self.get::<All>(&["taskmanagers"]).await?.taskmanagers.len().try_into().unwrap_or(u32::MAX))
    }

    pub async fn checkpoints(&self, job: &str) -> Result<Checkpoints, Error> {
        empty_if_disabled(self.get(&["jobs", job, "checkpoints"]).await)
    }

    pub async fn checkpoint_policy(&self, job: &str) -> Result<CheckpointPolicy, Error> {
        self.get(&["jobs", job, "checkpoints", "config"]).await
    }

    pub async fn exceptions(&self, job: &str) -> Result<Vec<Exception>, Error> {
        let reply: Value = self.get(&["jobs", job, "exceptions"]).await?;
        Ok(Vec::deserialize(&reply["exceptionHistory"]["entries"]).unwrap_or_default())
    }

    /// The stack trace of a job that has failed.
    pub async fn failure(&self, job: &str) -> Result<Option<String>, Error> {
        let reply: Value = self.get(&["jobs", job, "execution-result"]).await?;
        Ok(failure(&reply["job-execution-result"]).map(String::from))
    }

    pub async fn details(&self, job: &str) -> Result<JobDetails, Error> {
        self.get(&["jobs", job]).await
    }

    /// The named metrics under `scope`, or with no names the names of all.
    pub async fn metrics(&self, scope: &[&str], names: &[&str]) -> Result<Vec<Metric>, Error> {
        let names = names.join(",");
        let query: &[_] = if names.is_empty() { &[] } else { &[("get", names.as_str())] };
        self.send(self.request(Method::GET, &[scope, &["metrics"]].concat(), query)).await
    }

    /// A job that is missing or has ended needs no cancelling.
    pub async fn cancel(&self, job: &str) -> Result<(), Error> {
        let request = self.request(Method::PATCH, &["jobs", job], &[("mode", "cancel")]);
        match self.send::<IgnoredAny>(request).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn trigger(&self, job: &str, request: &Request) -> Result<(), Error> {
        let (path, body) = match request {
            Request::Stop { id, folder, format, drain } => (
                "stop",
                json!({"triggerId": id, "targetDirectory": folder, "formatType": format, "drain": drain}),
            ),
            Request::Savepoint { id, folder, format } => (
                "savepoints",
                json!({"triggerId": id, "target-directory": folder, "formatType": format, "cancel-job": false}),
            ),
            Request::Checkpoint { id, format } => {
                ("checkpoints", json!({"triggerId": id, "checkpointType": format}))
            }
        };
        self.post::<IgnoredAny>(&["jobs", job, path], body, self.timeout).await.map(drop)
    }

    pub async fn operation(&self, job: &str, id: &str, is_savepoint: bool) -> Result<Operation, Error> {
        let kind = if is_savepoint { "savepoints" } else { "checkpoints" };
        let reply: Value = match self.get(&["jobs", job, kind, id]).await {
            Err(error) if error.code() == Some(404) => return Ok(Operation::Unknown),
            other => other?,
        };
        let result = &reply["operation"];
        let path = match (failure(result), result["checkpointId"].as_i64()) {
            _ if !is_complete(&reply) => return Ok(Operation::InProgress),
            (Some(trace), _) => return Ok(Operation::failed(trace)),
            (None, None) => result["location"].as_str().map(String::from),
            (None, Some(number)) => match self
                .get::<Checkpoint>(&["jobs", job, "checkpoints", "details", &number.to_string()])
                .await
            {
                Err(error) if error.code() == Some(404) => None,
                details => details?.path().map(String::from),
            },
        };
        Ok(path.map_or_else(|| Operation::Failed("Flink does not report its path".into()), Operation::Done))
    }

    /// Deletes a savepoint's files. That they are already gone is success.
    pub async fn dispose(&self, path: &str) -> Result<(), Error> {
        let started: Value =
            self.post(&["savepoint-disposal"], json!({"savepoint-path": path}), self.timeout).await?;
        let (call, deadline) = (format!("dispose of {path}"), tokio::time::Instant::now() + self.timeout);
        while tokio::time::Instant::now() < deadline {
            let reply: Value =
                self.get(&["savepoint-disposal", started["request-id"].as_str().unwrap_or_default()]).await?;
            match failure(&reply["operation"]) {
                _ if !is_complete(&reply) => tokio::time::sleep(DISPOSAL_POLL).await,
                Some(trace) if !trace.contains("FileNotFoundException") => {
                    return Err(Error::Refused { call, code: 500, trace: trace.into() });
                }
                _ => return Ok(()),
            }
        }
        Err(Error::NoResponse { call, cause: "timed out".into() })
    }

    /// Tells the adaptive scheduler the parallelism of these vertices.
    pub async fn rescale(&self, job: &str, parallelism: &Strings) -> Result<(), Error> {
        let path = ["jobs", job, "resource-requirements"];
        let present: std::collections::BTreeMap<String, Value> = self.get(&path).await?;
        let mut wanted = present.clone();
        for (vertex, needs) in &mut wanted {
            if let Some(target) = parallelism.get(vertex).and_then(|it| it.parse::<i64>().ok()) {
                // The job goes on with what it has until the new slots are there.
                let least = needs["parallelism"]["lowerBound"].as_i64().unwrap_or(1).min(target);
                *needs = json!({"parallelism": {"lowerBound": least, "upperBound": target}});
            }
        }
        if wanted == present {
            return Ok(());
        }
        self.send::<IgnoredAny>(self.request(Method::PUT, &path, &[]).json(&wanted)).await.map(drop)
    }

    /// Uploads a jar, runs it with `run` as the body, and deletes it. A duplicate job id counts as success.
    pub async fn submit(
        &self,
        jar: reqwest::Body,
        length: u64,
        run: Value,
        timeout: Duration,
    ) -> Result<(), Error> {
        let part = multipart::Part::stream_with_length(jar, length).file_name("job.jar");
        let upload = self
            .request(Method::POST, &["jars", "upload"], &[])
            .multipart(multipart::Form::new().part("jarfile", part));
        let uploaded: Value = self.send(upload.timeout(timeout)).await?;
        let name = uploaded["filename"].as_str().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
        let ran = self.post::<IgnoredAny>(&["jars", name, "run"], run, timeout).await;
        if let Err(error) = self.send::<IgnoredAny>(self.request(Method::DELETE, &["jars", name], &[])).await
        {
            tracing::warn!(code = error.code(), "cannot delete an uploaded jar from its JobManager");
        }
        match ran {
            Err(error) if !error.mentions("DuplicateJobSubmissionException") => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Error, Request, empty_if_disabled};
    use crate::rest::{root_cause, root_cause_with_frames};

    fn refused(code: u16, trace: &str) -> Error {
        Error::Refused { call: String::new(), code, trace: trace.into() }
    }

    fn from_a_proxy() -> Error {
        Error::NoResponse { call: String::new(), cause: "the answer was 404 Not Found".into() }
    }

    #[test]
    fn a_long_cause_is_cut_between_words_so_that_no_credential_is_split() {
        let long = format!("{} password hunter22", "é".repeat(985));
        assert!(root_cause(&long).ends_with("password"));
    }

    #[test]
    fn an_event_shows_the_innermost_cause_and_its_first_frames() {
        let trace = "a.Outer\n\tat one\nCaused by: a.Inner: no\n\tat two\n\tat three\n\tat four";
        assert_eq!(root_cause_with_frames(trace, 3), "a.Inner: no\n\tat two\n\tat three");
        assert_eq!(root_cause_with_frames(trace, 0), "a.Inner: no");
        assert_eq!(root_cause_with_frames("a.Only\n\tat one", 5), "a.Only\n\tat one");
    }

    #[test]
    fn a_404_means_no_checkpoints_only_if_flink_says_that_it_takes_none() {
        let errors = [
            refused(404, "RestHandlerException: Checkpointing has not been enabled."),
            refused(404, "FlinkJobNotFoundException: Could not find Flink job"),
            from_a_proxy(),
        ];
        let has_none = errors.map(|error| empty_if_disabled(Err(error)).ok().map(|it| it.newest().is_none()));
        assert_eq!(has_none, [Some(true), None, None]);
    }

    #[test]
    fn a_404_ends_a_request_for_a_checkpoint_but_never_one_for_a_savepoint() {
        let errors = [refused(400, ""), refused(404, ""), refused(405, ""), refused(500, ""), from_a_proxy()];
        let ends = |request: Request| errors.each_ref().map(|error| request.is_refused_by(error));
        let checkpoint = Request::Checkpoint { id: String::new(), format: None };
        assert_eq!(ends(checkpoint), [true, true, true, false, false]);
        let savepoint = Request::Savepoint { id: String::new(), folder: None, format: None };
        let stop = Request::Stop { id: String::new(), folder: None, format: None, drain: false };
        assert_eq!([savepoint, stop].map(ends), [[true, false, false, false, false]; 2]);
    }
}
