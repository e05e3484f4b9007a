//! The console's routes: the web page and its data, a manager's diagnostics, and the components' own routes.

mod assets;
mod health;
mod objects;
mod pages;
mod password;
pub(crate) mod scrub;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Context;
use axum::{
    Router,
    body::Bytes,
    extract::{RawQuery, Request, State},
    http::{HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::{Next, from_fn, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use serde_json::{Value, json};
use tower::ServiceExt;
use trimtab::{HttpServer, Manager, ManagerBuilder};

pub use self::{pages::Component, password::Password};
use self::{
    pages::{HEALTH, Pages},
    scrub::scrub,
};
use crate::{
    diagnostics::{controllers, informers, key_records},
    location::Location,
    page::{BadRequest, OVERVIEW, Query},
    text::clean_json,
};

const PATHS: [&str; 3] =
    ["/diagnostics/informers", "/diagnostics/controllers", "/diagnostics/runs?key=NAMESPACE/NAME"];

/// Builds a manager that serves the console on this port of 127.0.0.1, and names that in its Leases. So `trimtab why` and
/// `trimtab status` find its leader. With port 0 the system chooses one.
///
/// It sets the manager's [identity](ManagerBuilder::identity). For another address, or a password, use [`Console`].
pub fn build(builder: ManagerBuilder, port: u16) -> anyhow::Result<Manager> {
    if builder.cluster().is_offline() {
        return Ok(builder.build()?);
    }
    let console = Console::bind((Ipv4Addr::LOCALHOST, port).into(), &[], None);
    console.with_context(|| format!("cannot serve the console on port {port}"))?.build(builder)
}

/// A console whose port is open.
pub struct Console {
    server: HttpServer,
    access: Access,
}

struct Access {
    hosts: Vec<String>,
    password: Option<Password>,
}

impl Console {
    /// `hosts` are the names that it answers to, besides `localhost` and IP addresses. Without a password, it
    /// answers anybody who can connect.
    pub fn bind(address: SocketAddr, hosts: &[String], password: Option<Password>) -> io::Result<Self> {
        Ok(Self { server: HttpServer::bind(address)?, access: Access { hosts: hosts.into(), password } })
    }

    /// The bound address, which tells the port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// As [`build`], with this console.
    pub fn build(self, builder: ManagerBuilder) -> anyhow::Result<Manager> {
        let identity = Location::here(builder.cluster(), self.address()).operator_identity();
        let manager = builder.identity(&identity).build()?;
        self.add_to(&manager, vec![objects::component(manager.diagnostics())]);
        Ok(manager)
    }

    /// Serves for as long as `manager` runs. With no components, it shows the manager's watches and controllers.
    pub fn add_to(self, manager: &Manager, components: Vec<Component>) {
        let pages = Pages { diagnostics: manager.diagnostics(), components, rendering: Arc::default() };
        let router = router(Arc::new(pages)).layer(from_fn_with_state(Arc::new(self.access), authorize));
        manager.spawn("console", async move {
            self.server.serve(move |request| router.clone().oneshot(request)).await;
            Ok(())
        });
    }
}

type Shared = State<Arc<Pages>>;

fn router(pages: Arc<Pages>) -> Router {
    let unknown = "there is no such path; / is the console, and /diagnostics lists more";
    let mut router = Router::new()
        .route("/diagnostics", get(paths))
        .route("/diagnostics/informers", get(async |it: Shared| data(json!(informers(&it.diagnostics)))))
        .route("/diagnostics/controllers", get(async |it: Shared| data(json!(controllers(&it.diagnostics)))))
        .route("/diagnostics/runs", get(runs))
        .fallback(async move || error(StatusCode::NOT_FOUND, unknown));
    let of_components =
        pages.components.iter().flat_map(|it| it.section.pages.iter().map(|page| (it.name, page)));
    for name in of_components.clone().map(|(_, page)| page.name).chain([OVERVIEW, HEALTH]) {
        router =
            router.route(&format!("/api/console/{name}"), get(move |pages, query| page(pages, name, query)));
    }
    for (path, content_type, content) in assets::all(of_components) {
        router =
            router.route(&path, get(move || async move { reply(StatusCode::OK, content_type, content) }));
    }
    // The layer covers only the routes above. A component decides which methods its own routes take.
    router = router.layer(from_fn(read_only));
    for Component { name, section, backend, .. } in &pages.components {
        let (name, backend) = (*name, backend.clone());
        let handler = any(move |request| async move {
            let absent =
                format!("this path belongs to the component {name}, which is not among --components");
            let Some(backend) = backend else { return error(StatusCode::NOT_FOUND, &absent) };
            backend.respond(request).await
        });
        router = section.routes.iter().fold(router, |router, path| router.route(path, handler.clone()));
    }
    router.with_state(pages)
}

async fn authorize(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    if !is_our_host(request.headers().get(header::HOST), &access.hosts) {
        error(StatusCode::FORBIDDEN, "this host name is not allowed; use an IP address, or --console-host")
    } else if access.password.as_ref().is_some_and(|it| !it.is_given_in(request.headers())) {
        let refusal =
            reply(StatusCode::UNAUTHORIZED, "text/plain", "the console needs its password\n".into());
        ([(header::WWW_AUTHENTICATE, r#"Basic realm="Trimtab""#)], refusal).into_response()
    } else {
        next.run(request).await
    }
}

async fn read_only(request: Request, next: Next) -> Response {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return error(StatusCode::METHOD_NOT_ALLOWED, "the console is read-only");
    }
    next.run(request).await
}

async fn page(State(pages): Shared, name: &'static str, RawQuery(query): RawQuery) -> Response {
    let answer = match Query::parse(&query.unwrap_or_default()) {
        Ok(query) => pages.answer(name, query).await,
        Err(bad) => Some(Err(bad)),
    };
    match answer {
        Some(Ok(body)) => data(body),
        Some(Err(BadRequest(message))) => error(StatusCode::BAD_REQUEST, &message),
        None => error(StatusCode::SERVICE_UNAVAILABLE, "the process is stopping"),
    }
}

async fn paths(pages: Shared) -> Response {
    let running = pages.components.iter().filter(|it| it.backend.is_some());
    let paths: Vec<_> = PATHS.iter().chain(running.flat_map(|it| it.section.listed_paths)).collect();
    data(json!({ "paths": paths }))
}

async fn runs(pages: Shared, RawQuery(query): RawQuery) -> Response {
    match form_urlencoded::parse(query.unwrap_or_default().as_bytes()).find(|(name, _)| name == "key") {
        Some((_, key)) => data(json!(key_records(&pages.diagnostics, &key))),
        None => error(StatusCode::BAD_REQUEST, "add ?key=NAMESPACE/NAME, or ?key=NAME"),
    }
}

fn data(mut body: Value) -> Response {
    scrub(&mut body);
    json_reply(StatusCode::OK, &body)
}

fn error(status: StatusCode, message: &str) -> Response {
    json_reply(status, &json!({ "error": message }))
}

fn json_reply(status: StatusCode, body: &Value) -> Response {
    reply(status, "application/json", clean_json(&format!("{body:#}\n")).into())
}

fn reply(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, assets::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    (status, headers, body).into_response()
}

/// A web page can point a name of its own at loopback and then read from us (DNS rebinding), but the
/// browser still sends that name as the host.
fn is_our_host(header: Option<&HeaderValue>, hosts: &[String]) -> bool {
    let Some(authority) = header.and_then(|value| Authority::try_from(value.as_bytes()).ok()) else {
        return false;
    };
    let host = authority.host();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || hosts.iter().map(String::as_str).chain(["localhost"]).any(|ours| ours.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_listed_names_are_our_host() {
        let allows = |host| is_our_host(Some(&HeaderValue::from_static(host)), &["console.example".into()]);
        for host in ["127.0.0.1:9080", "[::1]:9080", "LOCALHOST", "console.example:80"] {
            assert!(allows(host), "{host}");
        }
        for host in ["other.example", "127.0.0.1.other.example", "localhost.other.example:9080", "", "a b"] {
            assert!(!allows(host), "{host}");
        }
        assert!(!is_our_host(None, &[]));
    }
}
