//! A headless Chromium that can reach loopback only, and the ways in which tests use and read it.

use std::{env, os::unix::process::CommandExt};

use fantoccini::{
    Client, ClientBuilder,
    actions::{InputSource, KeyAction, KeyActions},
};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab_testkit::{eventually, missing_part};

use crate::rig::{Process, command};

/// A name that somebody else owns, and has pointed at loopback.
pub const FOREIGN_HOST: &str = "rebound.example";

pub struct Browser {
    pub client: Client,
    /// It leads a process group, which Chromium is in.
    driver: Process,
    _home: TempDir,
}

impl Browser {
    /// `None`, said aloud, if there is no `chromedriver`.
    pub async fn start() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let Some(program) = env::split_paths(&path).map(|it| it.join("chromedriver")).find(|it| it.is_file())
        else {
            missing_part("Chromium, and its chromedriver on PATH");
            return None;
        };
        let (home, mut driver) = (TempDir::new().unwrap(), command(program, "--port=0"));
        driver.env("PATH", path).env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Process::start(driver.process_group(0));
        let port = eventually("the driver's port", || async {
            let out = driver.out();
            Some(out.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        })
        .await;
        // The last rule also fails every other address that is given as a number.
        let hosts =
            format!("--host-resolver-rules=MAP {FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        let mut args = vec![
            &*hosts,
            "--headless",
            "--remote-debugging-pipe",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-extensions",
            "--disable-features=DnsOverHttps,MediaRouter",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--window-size=1280,900",
        ];
        args.extend(geteuid().is_root().then_some("--no-sandbox"));
        let capabilities = [("goog:chromeOptions".into(), json!({ "args": args }))].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client =
            builder.capabilities(capabilities).connect(&format!("http://127.0.0.1:{port}")).await.unwrap();
        Some(Self { client, driver, _home: home })
    }

    /// Opens a page such as `nodes?page=2`, waits until its data is drawn, and gives its text.
    pub async fn open(&self, console: &str, page: &str) -> String {
        self.client.goto(&format!("http://{console}/#/{page}")).await.unwrap();
        self.is_at(page).await;
        self.text().await
    }

    pub async fn is_at(&self, page: &str) {
        self.holds("document.getElementById('view').dataset.shown", format!("#/{page}")).await;
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }

    pub async fn holds(&self, expression: &str, expected: impl Into<Value>) {
        let expected = &expected.into();
        eventually(&format!("{expression} to be {expected}"), || async {
            let value = self.value(expression).await;
            if value == *expected { Ok(()) } else { Err(value) }
        })
        .await;
    }

    /// What a reader sees, with single spaces between its words.
    pub async fn text(&self) -> String {
        let text = self.value("document.body.innerText").await;
        text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub async fn shows(&self, words: &str) {
        eventually(&format!("the page to show {words:?}"), || async {
            let text = self.text().await;
            if text.contains(words) { Ok(()) } else { Err(text) }
        })
        .await;
    }

    /// Presses each key in turn, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.client
            .perform_actions(strokes.fold(KeyActions::new("keys".into()), KeyActions::then))
            .await
            .unwrap();
    }
}

impl Drop for Browser {
    /// Left to notice that its driver has gone, Chromium would still write to its home.
    fn drop(&mut self) {
        let group = Pid::from_raw(self.driver.id().cast_signed()).unwrap();
        let _ = kill_process_group(group, Signal::KILL);
    }
}
