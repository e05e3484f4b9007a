//! The fleet's commands. The components themselves are tested in their own crate.

mod commands;
mod offline;

use std::{fs, path::PathBuf};

use serde_json::Value;
use trimtab_testkit::{Binaries, ControlPlane, eventually};

use crate::rig::{Ended, Process, finish, trimtab};

/// A hub that is also its own member, which saves a second control plane.
pub struct Site {
    pub plane: ControlPlane,
    helm: PathBuf,
}

impl Site {
    pub async fn new() -> Self {
        let plane = ControlPlane::builder().start().await.unwrap();
        let site = Self { plane, helm: Binaries::helm(drop).await.unwrap() };
        site.run("install --components fleet-hub").await.ok();
        site
    }

    pub async fn run(&self, line: &str) -> Ended {
        finish(&mut trimtab(line, self.plane.kubeconfig())).await
    }

    pub async fn kubectl(&self, line: &str) -> Ended {
        finish(self.plane.kubectl().args(line.split_whitespace())).await
    }

    pub async fn apply(&self, object: &Value) {
        self.kubectl(&format!("apply --server-side -f {}", self.file("object.json", &object.to_string())))
            .await
            .ok();
    }

    pub fn file(&self, name: &str, content: &str) -> String {
        let path = self.plane.dir().join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// `invite` with the words of `invite`, piped to `join` with those of `join`.
    pub async fn join(&self, invite: &str, join: &str) -> Ended {
        let invitation = self.file("invitation", &self.run(&format!("fleet invite {invite}")).await.ok());
        let mut command = trimtab(&format!("fleet join --namespace agent {join}"), self.plane.kubeconfig());
        finish(command.stdin(fs::File::open(invitation).unwrap())).await
    }

    /// Runs a component with no more permissions than were granted to the service account of `home`.
    pub fn start(&self, component: &str, home: &str, environment: &[(&str, &str)]) -> Process {
        let line = format!(
            "run --components {component} --namespace {home} --as system:serviceaccount:{home}:trimtab --log-format json \
             --probe-address 127.0.0.1:0 --console-address 127.0.0.1:0"
        );
        Process::start(
            trimtab(&line, self.plane.kubeconfig())
                .env("TRIMTAB_HELM", &self.helm)
                .envs(environment.iter().copied()),
        )
    }

    /// Repeats a command until it prints each of `words`, with runs of spaces as one.
    pub async fn shows(&self, line: &str, words: &[&str]) -> String {
        eventually(&format!("`{line}` to print {words:?}"), || async {
            let ended = self.run(line).await;
            let text = ended.out.split_whitespace().collect::<Vec<_>>().join(" ");
            if words.iter().all(|word| text.contains(word)) { Ok(text) } else { Err(ended.out + &ended.err) }
        })
        .await
    }
}
