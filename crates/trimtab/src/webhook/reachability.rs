//! Finding out whether the API server can call a webhook here, before any real one depends on that.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::{BodyExt, Collected, Limited};
use hyper::body::Incoming;
use k8s_openapi::api::{admissionregistration::v1::ValidatingWebhookConfiguration, coordination::v1::Lease};
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    Operation, Refusal, Rules,
    certificate::{self, Data, Issuer, Step, field},
    keeper::Identity,
    registration::Endpoint,
    review::{self, Handler},
    router::{self, Identities},
    server::tls_acceptor,
};
use crate::{
    Cluster, Error, ErrorKind, Failure, Key, ResourceType, Result,
    server::{self, Reply},
};

/// The test webhook selects only objects with this label, so one that a killed check leaves behind blocks nothing.
const LABEL: &str = "trimtab.dev/webhook-check";
const WEBHOOK: &str = "reachability.webhooks.trimtab.dev";
/// The `reason` with which the test webhook refuses. The API server passes it on to the client.
const REACHED: &str = "TestWebhookReached";
const MAX_REVIEW: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(250);

pub(super) struct Check<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) namespace: &'a str,
    /// Of the temporary configuration.
    pub(super) name: &'a str,
    pub(super) endpoint: Endpoint,
    pub(super) timeout: Duration,
}

impl Check<'_> {
    pub(super) async fn run(&self, listener: TcpListener) -> Result<()> {
        let issue = || {
            let issuer = Issuer { host: self.endpoint.host(), lifetime: Duration::from_hours(48) };
            let data = issuer.take(&Step::Replace, Data::new(), jiff::Timestamp::now())?;
            let pair = certificate::key_pair(field(&data, "tls.crt"), field(&data, "tls.key"))?;
            let identity = Identity { pair: RwLock::new(Some(pair)), ..Identity::default() };
            Ok::<_, Failure>((data, tls_acceptor(Arc::new(Identities(vec![Arc::new(identity)])), None)?))
        };
        let (data, tls) = issue().map_err(|cause| {
            Error::new("issue the test webhook's certificate", ErrorKind::Task(cause.to_string().into()))
        })?;
        let refusal = Refusal::new(403, REACHED, "the test webhook was reached");
        let handler = review::answering(Err(refusal));
        let serve = server::serve_tls(listener, tls, CancellationToken::new(), move |request, _| {
            answer(handler.clone(), request)
        });

        let configurations = self.cluster.writer_without_lease().of::<ValidatingWebhookConfiguration>();
        let key = Key::cluster_scoped(self.name);
        configurations.delete(&key).await?;
        configurations.create(&self.configuration(field(&data, "ca.crt"))).await?;
        let outcome = tokio::select! {
            outcome = self.call() => outcome,
            () = serve => Err(Error::new("serve the test webhook", ErrorKind::Stopped)),
        };
        outcome.and(configurations.delete(&key).await)
    }

    fn configuration(&self, bundle: &[u8]) -> Value {
        let mut client = self.endpoint.client_config("/check", None, &Value::Null);
        client["caBundle"] = BASE64_STANDARD.encode(bundle).into();
        let webhook = json!({
            "name": WEBHOOK,
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            // Only then does the API server tell why a call failed.
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": 5,
            "objectSelector": { "matchLabels": { LABEL: self.name } },
            "rules": [Rules::rule(&ResourceType::of::<Lease>(), None, [Operation::Create])],
        });
        json!({ "metadata": { "name": self.name }, "webhooks": [webhook] })
    }

    /// Repeats a dry run, since a new configuration and a new Service each take a moment to work.
    async fn call(&self) -> Result<()> {
        let metadata =
            json!({ "namespace": self.namespace, "name": self.name, "labels": { LABEL: self.name } });
        let (leases, began) = (self.cluster.writer_without_lease().of::<Lease>().dry_run(), Instant::now());
        loop {
            let cause = match leases.create(&json!({ "metadata": metadata })).await {
                Ok(_) => "the API server does not call the test webhook".to_owned(),
                Err(error) if error.status().is_some_and(|it| it.reason == REACHED) => return Ok(()),
                Err(error) => error.status().map_or_else(|| error.to_string(), |it| it.message.clone()),
            };
            if began.elapsed() >= self.timeout {
                return Err(Error::new("have the API server call a test webhook", ErrorKind::Invalid(cause)));
            }
            sleep(RETRY).await;
        }
    }
}

async fn answer(handler: Handler, request: http::Request<Incoming>) -> Reply {
    let body = Limited::new(request.into_body(), MAX_REVIEW).collect().await;
    router::reply(handler.answer(body.map(Collected::to_bytes).unwrap_or_default()).await)
}
