//! The client of Flink's REST interface. Every call has a deadline, and none is repeated here.

mod calls;
mod replies;
mod tls;

use std::{sync::OnceLock, time::Duration};

use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;

pub use self::{calls::Request, replies::*};
use crate::config::{effective::Effective, options};

/// The largest reply that is read.
const MAX_REPLY: usize = 16 << 20;
/// Short, so that connections are reused within a reconcile but not kept: each idle one holds 26 KiB.
const IDLE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request may or may not have arrived.
    #[error("{call}: {cause}")]
    NoResponse { call: String, cause: String },
    #[error("{call}: Flink answered {code}: {}", root_cause(trace))]
    Refused { call: String, code: u16, trace: String },
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    fn mentions(&self, text: &str) -> bool {
        matches!(self, Self::Refused { trace, .. } if trace.contains(text))
    }
}

/// An error and its causes on one line, without the address, whose query may hold a token.
pub fn describe(error: reqwest::Error) -> String {
    trimtab::util::causes(&error.without_url())
}

/// A reply's body, or `None` as soon as that is more than `limit` bytes.
pub async fn read_body(reply: &mut Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = reply.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((body.len() <= limit).then_some(body))
}

/// Whether this is the id of a job, a vertex or a request.
pub fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub struct Clients {
    proxy: Option<reqwest::Proxy>,
    plain: Client,
    secure: OnceLock<Client>,
}

impl Clients {
    pub fn new(proxy: Option<&str>) -> Result<Self, String> {
        let proxy = proxy.map(reqwest::Proxy::all).transpose().map_err(describe)?;
        let plain = Self::builder(proxy.as_ref()).tls_certs_only([]).build().map_err(describe)?;
        Ok(Self { proxy, plain, secure: OnceLock::new() })
    }

    /// A JobManager runs tenant code, so its redirects are not followed.
    fn builder(proxy: Option<&reqwest::Proxy>) -> ClientBuilder {
        let builder =
            Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).pool_idle_timeout(IDLE);
        proxy.cloned().into_iter().fold(builder, ClientBuilder::proxy)
    }

    pub fn to(&self, conf: &Effective, timeout: Duration) -> Result<Rest, Error> {
        let unusable = |cause: String| Error::NoResponse { call: format!("reach {}", conf.cluster), cause };
        let (scheme, client) = match (conf.get(options::REST_TLS), self.secure.get()) {
            (false, _) => ("http", &self.plain),
            (true, Some(client)) => ("https", client),
            (true, None) => {
                let builder = tls::from_environment(Self::builder(self.proxy.as_ref())).map_err(unusable)?;
                let client = builder.build().map_err(|error| unusable(describe(error)))?;
                ("https", self.secure.get_or_init(|| client))
            }
        };
        let address =
            format!("{scheme}://{}-rest.{}:{}", conf.cluster, conf.namespace, conf.get(options::REST_PORT));
        let base = address.parse::<Url>().map_err(|error| unusable(error.to_string()))?;
        Ok(Rest { client: client.clone(), base, timeout })
    }
}

#[derive(Clone)]
pub struct Rest {
    client: Client,
    base: Url,
    timeout: Duration,
}

impl Rest {
    /// Each part of `path` stays one segment, whatever it holds.
    fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.client.request(method, url).timeout(self.timeout)
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        self.send(self.request(Method::GET, path, &[])).await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        #[derive(Default, serde::Deserialize)]
        struct Errors {
            errors: Vec<String>,
        }
        let request = request.build();
        let call = request
            .as_ref()
            .map_or_else(|_| self.base.to_string(), |it| format!("{} {}", it.method(), it.url()));
        let no_response = |cause: String| Error::NoResponse { call: call.clone(), cause };
        let failed = |error| no_response(describe(error));
        let mut reply = self.client.execute(request.map_err(failed)?).await.map_err(failed)?;
        let body = read_body(&mut reply, MAX_REPLY).await.map_err(failed)?;
        let body = body.ok_or_else(|| no_response("the reply is larger than 16 MiB".into()))?;
        // An error page that is not Flink's comes from something in between, and says nothing about the job.
        match (reply.status(), serde_json::from_slice::<Errors>(&body)) {
            (code, _) if code.is_success() => serde_json::from_slice(&body)
                .map_err(|_| no_response("the response is not from Flink's REST API".into())),
            (code, Ok(Errors { mut errors })) => {
                Err(Error::Refused { call, code: code.as_u16(), trace: errors.pop().unwrap_or_default() })
            }
            (code, Err(_)) => Err(no_response(format!("the response was HTTP {code}"))),
        }
    }
}
