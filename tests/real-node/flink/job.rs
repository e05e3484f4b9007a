//! A `Counter` with a name, whose counts are read from its file. Several can run at once.

use std::{fs, path::PathBuf};

use flink_rig::with;
use serde_json::{Value, json};
use trimtab_testkit::eventually_within;

use super::site::{Site, assert_follows};

/// Where a job's count goes on.
#[derive(Clone, Copy, Debug)]
pub enum Resumed {
    /// With the next number.
    Savepoint,
    /// A few numbers back.
    Checkpoint,
    Empty,
}

pub struct Job<'a> {
    pub site: &'a Site,
    pub name: String,
    /// Its resource.
    pub path: String,
}

impl<'a> Job<'a> {
    /// Creates it as an application, or as a session job if `spec` names a cluster.
    pub async fn create(site: &'a Site, name: &str, spec: Value) -> Self {
        let kind = if spec["deploymentName"].is_null() { "FlinkDeployment" } else { "FlinkSessionJob" };
        let mut args = spec["job"]["args"].as_array().cloned().unwrap_or_default();
        args.extend([json!("--name"), json!(name)]);
        let job = Self { site, name: name.into(), path: format!("{kind}/{name}") };
        site.create(&job.path, json!({"spec": with(spec, json!({"job": {"args": args}}))})).await;
        job
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.site.folder().join(format!("{}.{extension}", self.name))
    }

    /// The counts of each start that got as far as one.
    pub fn runs(&self) -> Vec<Vec<u64>> {
        let text = fs::read_to_string(self.file("counts")).unwrap_or_default();
        let counts = |run: &str| run.lines().map(|it| it.parse().unwrap()).collect::<Vec<_>>();
        text.split("start\n").map(counts).filter(|it| !it.is_empty()).collect()
    }

    pub async fn change(&self, spec: Value) {
        self.site.change(&self.path, spec).await;
    }

    pub async fn status(&self) -> Value {
        self.site.get(&self.path).await["status"].take()
    }

    pub async fn until_job_is(&self, state: &str) {
        self.site
            .until(&self.path, &format!("to be {state}"), |it| it["status"]["jobStatus"]["state"] == state)
            .await;
    }

    /// Waits until its start of this number has counted for a while.
    pub async fn until_run(&self, number: usize) -> Vec<Vec<u64>> {
        eventually_within(self.site.patience, &format!("run {number} of {}", self.name), || async {
            let runs = self.runs();
            if runs.get(number - 1).is_some_and(|it| it.len() >= 5) || runs.len() > number {
                Ok(runs)
            } else {
                Err(format!("{runs:?}\n{}", self.status().await))
            }
        })
        .await
    }

    /// The number of its newest complete checkpoint, and the path by which its pods know it.
    pub async fn newest_checkpoint(&self) -> Option<(u64, String)> {
        let folder = format!("checkpoints/{}", self.status().await["jobStatus"]["jobId"].as_str()?);
        let all = fs::read_dir(self.site.folder().join(&folder)).ok()?.flatten();
        let complete = all.filter(|it| it.path().join("_metadata").exists());
        let number =
            complete.filter_map(|it| it.file_name().to_str()?.strip_prefix("chk-")?.parse().ok()).max()?;
        Some((number, format!("file:///data/{folder}/chk-{number}")))
    }

    /// Waits until that start runs, and a checkpoint holds some of its counts.
    pub async fn until_checkpoint(&self, number: usize) {
        self.until_run(number).await;
        self.until_job_is("RUNNING").await;
        self.until_more_checkpoints().await;
    }

    /// It needs no operator.
    pub async fn until_more_checkpoints(&self) {
        let before = self.newest_checkpoint().await.map_or(0, |it| it.0);
        eventually_within(self.site.patience, &format!("a checkpoint of {}", self.name), || async {
            self.newest_checkpoint().await.is_some_and(|it| it.0 >= before + 2)
        })
        .await;
    }

    /// Does `act`, and checks that the job starts once more, and where its count goes on. Returns that start's number.
    pub async fn goes_on(&self, from: Resumed, act: impl Future<Output = ()>) -> usize {
        let earlier = self.runs().len();
        act.await;
        let runs = self.until_run(earlier + 1).await;
        match from {
            Resumed::Empty => {
                assert_eq!((runs.len(), runs[earlier][0]), (earlier + 1, 0), "{}: {runs:?}", self.name);
            }
            _ => assert_follows(&runs, earlier, matches!(from, Resumed::Savepoint)),
        }
        let next = runs[earlier - 1].last().unwrap() + 1;
        println!("{}: stopped before {next}, went on at {}", self.name, runs[earlier][0]);
        earlier + 1
    }

    /// Does `act`, and checks that this error comes and no further start.
    pub async fn is_held(&self, error: &str, act: impl Future<Output = ()>) {
        let earlier = self.runs().len();
        act.await;
        let has_answered =
            |it: &Value| self.runs().len() > earlier || it["status"]["error"].to_string().contains(error);
        let held = self.site.until(&self.path, &format!("to say {error:?}"), has_answered).await;
        assert_eq!(self.runs().len(), earlier, "{}: {:?}", self.name, self.runs());
        println!("{}: held with {}", self.name, held["status"]["error"]);
    }

    /// Makes the running job fail for good. Its next start will work.
    pub async fn fail(&self) {
        fs::write(self.file("fail"), "").unwrap();
        self.until_job_is("FAILED").await;
        fs::remove_file(self.file("fail")).unwrap();
    }

    /// Starts it from its newest checkpoint, as the error of a held job says.
    pub async fn restore_by_hand(&self) {
        let path = self.newest_checkpoint().await.unwrap().1;
        let redeploy = json!({"job": {"initialSavepointPath": path, "savepointRedeployNonce": 1}});
        self.goes_on(Resumed::Checkpoint, self.change(redeploy)).await;
    }
}
