//! A real Prometheus on loopback, and its `promtool`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use trimtab_testkit::{eventually, missing_part};

use crate::rig::{Process, command, finish};

/// The folder that has both programs: the one that `.ci/tools` fills, or one on `PATH`.
pub fn programs() -> Option<PathBuf> {
    let folders = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(env::var_os);
    let mut folders = folders.flat_map(|it| env::split_paths(&it).collect::<Vec<_>>());
    let found = folders.find(|it| ["prometheus", "promtool"].iter().all(|name| it.join(name).is_file()));
    if found.is_none() {
        missing_part("prometheus and promtool");
    }
    found
}

pub struct Prometheus {
    promtool: PathBuf,
    url: String,
    _process: Process,
}

impl Prometheus {
    pub async fn start(programs: &Path, dir: &Path, config: &Value) -> Self {
        fs::write(dir.join("prometheus.json"), config.to_string()).unwrap();
        let flags = "--config.file=prometheus.json --storage.tsdb.path=series --web.listen-address=127.0.0.1:0 \
                     --log.format=json --scrape.discovery-reload-interval=100ms";
        let process = Process::start(command(programs.join("prometheus"), flags).current_dir(dir));
        process.printed("Server is ready").await;
        let address = eventually("Prometheus' address", || async {
            let log = process.err();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let line = lines.find(|it| it["msg"] == "Listening on");
            line.and_then(|it| Some(it["address"].as_str()?.to_owned())).ok_or(log.clone())
        })
        .await;
        Self { promtool: programs.join("promtool"), url: format!("http://{address}"), _process: process }
    }

    /// The labels and value of each series, without those that are not a number.
    pub async fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let found =
            finish(command(&self.promtool, "query instant -o json").args([&self.url, query])).await.json();
        let series = found.as_array().unwrap().iter();
        let series =
            series.map(|it| (it["metric"].clone(), it["value"][1].as_str().unwrap().parse::<f64>().unwrap()));
        series.filter(|(_, value)| !value.is_nan()).collect()
    }

    /// Waits until the query gives one series, with this value.
    pub async fn shows(&self, query: &str, expected: f64) {
        eventually(&format!("{query} to be {expected}"), || async {
            let found = self.query(query).await;
            let is_right = matches!(found[..], [(_, value)] if (value - expected).abs() < 1e-9);
            if is_right { Ok(()) } else { Err(format!("{found:?}")) }
        })
        .await;
    }

    /// Waits until just these alerts fire, in the order of their names. A conflict between two replicas that start is
    /// a reconcile error too, so that alert is not looked at.
    pub async fn fires(&self, expected: &[&str]) {
        eventually(&format!("the alerts {expected:?}"), || async {
            let firing = self.query(r#"count by (alertname) (ALERTS{alertstate="firing",alertname!="TrimtabReconcileErrors"})"#).await;
            let mut names: Vec<_> = firing.iter().map(|(labels, _)| labels["alertname"].as_str().unwrap()).collect();
            names.sort_unstable();
            if names == expected { Ok(()) } else { Err(format!("{names:?}")) }
        })
        .await;
    }
}
