//! The console's address: the web page and its data, a manager's diagnostics, and the scheduler's routes.

mod assets;
mod history;
mod pages;
mod password;
mod scrub;
mod table;

use std::{
    borrow::Cow,
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use http::{HeaderValue, Method, Request, Response, StatusCode, header, uri::Authority};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    body::{Body, Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
    time::timeout,
};
use trimtab::{Diagnostics, Failure, Manager};
use trimtab_scheduler::HttpApi;

pub use self::password::Password;
use self::{
    pages::{Page, Pages},
    scrub::scrub,
    table::{BadRequest, Query},
};
use super::diagnostics::{controller, informer, key_status};
use crate::components::Component;

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 64;
/// Each connection carries one request. It gets this long until its answer begins, and again for each further piece.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// The longest head of a request, and about the most of an answer that waits for a slow reader.
const MAX_BUFFER: usize = 64 << 10;
const PATHS: [&str; 3] =
    ["/diagnostics/informers", "/diagnostics/controllers", "/diagnostics/runs?key=NAMESPACE/NAME"];
const SCHEDULER_PATHS: [&str; 4] = [
    "/ws/v1/partitions",
    "/ws/v1/partition/default/queues",
    "/ws/v1/partition/default/applications/active",
    "/ws/v1/partition/default/nodes",
];

pub struct Console {
    listener: TcpListener,
    address: SocketAddr,
    hosts: Arc<[String]>,
    password: Option<Password>,
}

impl Console {
    /// `hosts` are the names that it answers to, besides `localhost` and IP addresses.
    pub async fn bind(address: SocketAddr, hosts: &[String]) -> Result<Self> {
        let taken = |error| anyhow!("cannot listen on {address}: {error}; choose another --console-address");
        let listener = TcpListener::bind(address).await.map_err(taken)?;
        Ok(Self { address: listener.local_addr()?, listener, hosts: hosts.into(), password: None })
    }

    pub fn require(&mut self, password: Password) {
        self.password = Some(password);
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves for as long as `manager` runs, to which the components must have been added.
    pub fn add_to(mut self, manager: &Manager, components: &[Component], scheduler: Option<HttpApi>) {
        let pages = Arc::new(Pages::new(manager, components, scheduler.clone()));
        manager.spawn("console-history", pages.clone().keep_history());
        let site = Site {
            hosts: self.hosts.clone(),
            password: self.password.take(),
            diagnostics: manager.diagnostics(),
            scheduler,
            pages,
        };
        manager.spawn("console", self.serve(Arc::new(site)));
    }

    async fn serve(self, site: Arc<Site>) -> Result<(), Failure> {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                Some(_) = connections.join_next() => continue,
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            };
            let Ok((stream, _)) = accepted else {
                // Most often there are no file descriptors left, and trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            connections.spawn(site.clone().converse(stream));
        }
    }
}

struct Site {
    hosts: Arc<[String]>,
    password: Option<Password>,
    diagnostics: Diagnostics,
    scheduler: Option<HttpApi>,
    pages: Arc<Pages>,
}

impl Site {
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let (site, progress) = (&self, &Arc::new(Notify::new()));
        let service = service_fn(move |request| async move {
            let (reply, progress) = (site.answer(request).await, progress.clone());
            let noted = move |frame| {
                progress.notify_one();
                frame
            };
            // Watching a body would hide its length, and one whose length is known is a single frame.
            let is_whole = reply.body().size_hint().exact().is_some();
            Ok::<_, Infallible>(if is_whole {
                reply
            } else {
                reply.map(|body| body.map_frame(noted).boxed_unsync())
            })
        });
        let mut server = http1::Builder::new();
        let connection =
            server.keep_alive(false).max_buf_size(MAX_BUFFER).serve_connection(TokioIo::new(stream), service);
        let stalled = async { while timeout(STALL_LIMIT, progress.notified()).await.is_ok() {} };
        tokio::select! {
            _ = connection => {}
            () = stalled => {}
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let answer = if !is_our_host(request.headers().get(header::HOST), &self.hosts) {
            refuse(
                StatusCode::FORBIDDEN,
                "this host name is not allowed; use an IP address, or --console-host",
            )
        } else if self.password.as_ref().is_some_and(|it| !it.is_given_in(request.headers())) {
            let mut reply =
                reply(StatusCode::UNAUTHORIZED, "text/plain", "the console needs its password\n".into());
            reply
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="Trimtab""#));
            return reply;
        } else if HttpApi::serves(path) {
            match &self.scheduler {
                Some(scheduler) => return scheduler.answer(request).await,
                None => refuse(
                    StatusCode::NOT_FOUND,
                    "this path is the scheduler's, which is not among --components",
                ),
            }
        } else if ![Method::GET, Method::HEAD].contains(request.method()) {
            refuse(StatusCode::METHOD_NOT_ALLOWED, "the console is read-only")
        } else if let Some((content_type, content)) = assets::find(path) {
            return reply(StatusCode::OK, content_type, content.into());
        } else if let Some(page) = path.strip_prefix("/api/console/").and_then(Page::named) {
            self.page(page, query).await
        } else {
            self.diagnose(path, query)
        };
        let (status, body) = match answer {
            Ok(mut body) => {
                scrub(&mut body);
                (StatusCode::OK, body)
            }
            Err((status, error)) => (status, json!({ "error": error })),
        };
        reply(status, "application/json", crate::terminal::text::clean_json(&format!("{body:#}\n")).into())
    }

    async fn page(&self, page: Page, query: &str) -> Answer {
        let bad = |BadRequest(message)| (StatusCode::BAD_REQUEST, message.into());
        match self.pages.clone().answer(page, Query::parse(query).map_err(bad)?).await {
            Some(made) => made.map_err(bad),
            None => refuse(StatusCode::SERVICE_UNAVAILABLE, "the process is stopping"),
        }
    }

    fn diagnose(&self, path: &str, query: &str) -> Answer {
        match path {
            "/diagnostics" => {
                let more = SCHEDULER_PATHS.iter().filter(|_| self.scheduler.is_some());
                Ok(json!({ "paths": PATHS.iter().chain(more).collect::<Vec<_>>() }))
            }
            "/diagnostics/informers" => Ok(self.diagnostics.informers().iter().map(informer).collect()),
            "/diagnostics/controllers" => Ok(self.diagnostics.controllers().iter().map(controller).collect()),
            "/diagnostics/runs" => match form_urlencoded::parse(query.as_bytes()).find(|it| it.0 == "key") {
                Some((_, key)) => Ok(self.diagnostics.key(&key).iter().map(key_status).collect()),
                None => refuse(StatusCode::BAD_REQUEST, "add ?key=NAMESPACE/NAME, or ?key=NAME"),
            },
            _ => refuse(
                StatusCode::NOT_FOUND,
                "there is no such path; / is the console, and /diagnostics lists more",
            ),
        }
    }
}

type Answer = Result<Value, (StatusCode, Cow<'static, str>)>;
type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

fn refuse(status: StatusCode, message: &'static str) -> Answer {
    Err((status, message.into()))
}

fn reply(status: StatusCode, content_type: &'static str, body: Bytes) -> Reply {
    let mut reply = Response::new(Full::new(body).map_err(|never| match never {}).boxed_unsync());
    *reply.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, assets::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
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
