//! The data of each page: asks the components for their parts, and adds the warnings that apply.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use trimtab::{Diagnostics, Leadership};

use super::health::{self, ComponentState, WatchRow};
use crate::{
    diagnostics::{controllers, informers},
    page::{Backend, BadRequest, OVERVIEW, PageError, Query, Section},
};

pub const HEALTH: &str = "health";

/// A component that the console knows of.
pub struct Component {
    /// As in `--components`.
    pub name: &'static str,
    /// Its pages and routes.
    pub section: Section,
    /// `None` if it does not run in this process.
    pub leadership: Option<Leadership>,
    /// `None` if it does not run in this process, or has no pages.
    pub backend: Option<Arc<dyn Backend>>,
}

pub struct Pages {
    pub diagnostics: Diagnostics,
    pub components: Vec<Component>,
    /// Pages are rendered one at a time, so that readers take at most one core, and the memory of one set of rows.
    pub rendering: Arc<Mutex<()>>,
}

impl Pages {
    /// `None` if the process is stopping.
    pub async fn answer(
        self: Arc<Self>,
        page: &'static str,
        query: Query,
    ) -> Option<Result<Value, BadRequest>> {
        let lock = self.rendering.clone().lock_owned().await;
        // A blocking thread outlives a cancelled request, so a task holds the lock until the work has ended.
        let task = tokio::spawn(async move {
            let _lock = lock;
            self.render(page, query).await
        });
        task.await.ok()
    }

    async fn render(&self, page: &'static str, query: Query) -> Result<Value, BadRequest> {
        let owner = self.components.iter().find(|it| it.section.pages.iter().any(|it| it.name == page));
        let state = |it: &Component| {
            Some(ComponentState { name: it.name, standby: it.leadership.as_ref()?.term().is_none() })
        };
        let running: Vec<_> = self.components.iter().filter_map(state).collect();
        let watches = informers(&self.diagnostics).into_iter().map(WatchRow::from).collect::<Vec<_>>();
        let notes = health::notes(&running, owner.map(|it| it.name), &watches);
        let liveness = health::liveness(&watches);
        let part = match owner {
            Some(component) => component.render(page, query).await?,
            None if page == HEALTH => {
                json!({ "data": { "controllers": controllers(&self.diagnostics), "watches": query.select(watches)? } })
            }
            None => {
                let counts = Query::first(1, "", "");
                let mut data = json!({ "watches": counts.select(watches)? });
                for component in self.components.iter().filter(|it| !it.section.pages.is_empty()) {
                    data["parts"][component.name] = component.render(OVERVIEW, counts.clone()).await?;
                }
                json!({ "data": data })
            }
        };
        let (now, version) = (Timestamp::now().as_millisecond(), env!("CARGO_PKG_VERSION"));
        Ok(
            json!({ "now": now, "version": version, "components": running, "notes": notes, "liveness": liveness, "page": part }),
        )
    }
}

impl Component {
    async fn render(&self, page: &'static str, query: Query) -> Result<Value, BadRequest> {
        let Some(backend) = self.backend.clone() else {
            let why = format!(
                "the component {} does not run in this process; open the console of one that runs it",
                self.name
            );
            return Ok(json!({ "unavailable": why, "elsewhere": true }));
        };
        match backend.render(page, query).await {
            Ok(data) => Ok(json!({ "data": data })),
            Err(PageError::Unavailable(why)) => Ok(json!({ "unavailable": why })),
            Err(PageError::BadRequest(bad)) => Err(bad),
        }
    }
}
