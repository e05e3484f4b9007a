//! What a component implements to have pages in the console.
//!
//! Each row type is an allow-list: no object is passed on whole, and no Secret or configuration is decoded.

mod table;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use derive_more::From;
use serde_json::Value;

pub use self::table::{BadRequest, Group, Order, Query, Row, Table, keep_subtree};

/// The name under which a component is asked for its part of the overview.
pub const OVERVIEW: &str = "overview";
/// The rows of a table on the overview.
pub const OVERVIEW_ROWS: usize = 5;

/// One entry of the navigation.
#[derive(Clone, Copy)]
pub struct Page {
    /// Its name in URLs. It must be a JavaScript identifier.
    pub name: &'static str,
    /// Its name for the reader.
    pub title: &'static str,
    /// An ES module, served as `assets/pages/NAME.js`, that exports a function `NAME` to draw the page. One page of
    /// a component may also export `summary`, to draw its part of the overview.
    pub script: &'static str,
}

/// The pages and routes of one component, whether or not it runs in this process.
#[derive(Clone, Copy, Default)]
pub struct Section {
    /// In the order of the navigation.
    pub pages: &'static [Page],
    /// The axum route patterns that go to [`Backend::respond`].
    pub routes: &'static [&'static str],
    /// The paths that `/diagnostics` lists.
    pub listed_paths: &'static [&'static str],
}

/// The data behind a running component's [`Section`].
#[async_trait]
pub trait Backend: Send + Sync {
    /// The data of one of its pages, or of [`OVERVIEW`]. Decode objects within [`blocking`].
    async fn render(self: Arc<Self>, page: &'static str, query: Query) -> Result<Value, PageError>;

    /// Answers a request to one of its routes, once the host and the password have been checked.
    async fn respond(&self, _request: Request) -> Response {
        StatusCode::NOT_FOUND.into_response()
    }
}

/// Why a page has no data.
#[derive(From)]
pub enum PageError {
    /// The request was valid. The text is shown in place of the page.
    Unavailable(String),
    /// The request was not.
    #[from]
    BadRequest(BadRequest),
}

impl From<trimtab::Error> for PageError {
    fn from(error: trimtab::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Runs `render` on a blocking thread, so that decoding thousands of objects does not delay a webhook.
pub async fn blocking(
    render: impl FnOnce() -> Result<Value, PageError> + Send + 'static,
) -> Result<Value, PageError> {
    let stopping = |_| PageError::Unavailable("the process is stopping".into());
    tokio::task::spawn_blocking(render).await.map_err(stopping)?
}

/// A status's reason or state, if it has the form of one. Messages are left out, since they can quote anything.
pub fn word(text: &str) -> Option<String> {
    let fits = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    Some(text).filter(|it| (1..=128).contains(&it.len()) && it.chars().all(fits)).map(String::from)
}
