//! The scheduler's part of the console: its pages, and the routes of its HTTP API.

pub mod history;
pub mod rows;
mod tables;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::{extract::Request, response::Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use trimtab::{Failure, Manager};
use trimtab_console::page::{Backend, Page, PageError, Query, Section, blocking};

use self::{
    history::{History, Point},
    rows::{APPLICATIONS, LINE, NODES, QUEUES, RACKS, Snapshot},
};
use crate::http::HttpApi;

pub const SECTION: Section = Section {
    pages: &[
        Page { name: QUEUES, title: "Queues", script: include_str!("../../web/pages/queues.js") },
        Page {
            name: APPLICATIONS,
            title: "Applications",
            script: include_str!("../../web/pages/applications.js"),
        },
        Page { name: NODES, title: "Nodes", script: include_str!("../../web/pages/nodes.js") },
        Page { name: RACKS, title: "Racks", script: include_str!("../../web/pages/racks.js") },
        Page { name: LINE, title: "Waiting", script: include_str!("../../web/pages/line.js") },
    ],
    routes: &["/ws/v1/{*path}", "/api/diagnostic/{*path}", "/debug/fullstatedump"],
    listed_paths: &[
        "/ws/v1/partitions",
        "/ws/v1/partition/default/queues",
        "/ws/v1/partition/default/applications/active",
        "/ws/v1/partition/default/nodes",
    ],
};
/// Short, so that the history begins soon after this replica starts to lead.
const RETRY: Duration = Duration::from_secs(1);

pub struct Pages {
    api: HttpApi,
    history: Mutex<History>,
}

impl Pages {
    pub fn start(manager: &Manager, api: HttpApi) -> Arc<Self> {
        let pages = Arc::new(Self { api, history: Mutex::default() });
        manager.spawn("console-history", pages.clone().keep_history());
        pages
    }

    /// Samples the queues. It is all that the console does while nobody looks.
    async fn keep_history(self: Arc<Self>) -> Result<(), Failure> {
        loop {
            let read = self.api.read(|board| (board.queues(), board.scarce().gpus)).await;
            // A replica that cannot answer leaves a gap, which the history notices by itself.
            let pause = read.map_or(RETRY, |(queues, gpus)| {
                let now = Timestamp::now().as_millisecond();
                self.history
                    .lock()
                    .record(now, queues.iter().map(|it| (it.path.clone(), Point::new(now, it, &gpus))));
                history::PERIOD
            });
            tokio::time::sleep(pause).await;
        }
    }
}

#[async_trait]
impl Backend for Pages {
    async fn render(self: Arc<Self>, page: &'static str, query: Query) -> Result<Value, PageError> {
        let asked = query.clone();
        let snapshot = self.api.read(move |board| Snapshot::take(board, page, &asked)).await;
        let snapshot = snapshot.map_err(|error| PageError::Unavailable(error.to_string()))?;
        blocking(move || {
            snapshot.render(page, &query, &self.history.lock(), Timestamp::now().as_millisecond())
        })
        .await
    }

    async fn respond(&self, request: Request) -> Response {
        self.api.answer(request).await
    }
}
