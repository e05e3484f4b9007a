//! The routes that `trimtab why` asks.

use std::sync::Arc;

use axum::{Router, extract::Path, http::Uri, routing::get};
use serde::Serialize;
use serde_json::json;
use trimtab::Key;

use super::{Api, HttpError, Reply, Shared, parameters, reply};
use crate::why::leader::{self, Draft, Holdings};

type PodPath = Path<(String, String, String)>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/api/diagnostic/pods/{namespace}/{name}/{uid}/application", get(application))
        .route("/api/diagnostic/pods/{namespace}/{name}/{uid}/wait", get(wait))
        .route("/api/diagnostic/holders", get(holders))
}

async fn application(api: Api, Path((namespace, name, uid)): PodPath) -> Reply {
    let found =
        api.handle.ask(move |core| leader::application(core.state(), &Key::new(&namespace, &name), &uid));
    Ok(reply::json(&json!(found.await?)))
}

async fn wait(api: Api, Path((namespace, name, uid)): PodPath) -> Reply {
    let channel = api.handle.channel()?;
    let draft = channel.change(move |core| Draft::take(core, &Key::new(&namespace, &name), &uid)).await?;
    summed(move || draft.finish()).await
}

async fn holders(api: Api, uri: Uri) -> Reply {
    let parameters = parameters(&uri);
    let given = |name| {
        parameters.given(name).map(str::to_owned).ok_or_else(|| HttpError(400, format!("give ?{name}=")))
    };
    let (queue, resource) = (given("queue")?, given("resource")?);
    let missing = HttpError(404, format!("there is no queue {queue:?}"));
    let holdings = api.handle.ask(move |core| Holdings::in_queue(core.state(), &queue, &resource)).await?;
    let holdings = holdings.ok_or(missing)?;
    summed(move || holdings.sum()).await
}

async fn summed<T: Serialize>(sum: impl FnOnce() -> T + Send + 'static) -> Reply {
    let done = tokio::task::spawn_blocking(move || reply::json(&json!(sum()))).await;
    done.map_err(|error| HttpError(500, format!("the holders could not be summed: {error}")))
}
