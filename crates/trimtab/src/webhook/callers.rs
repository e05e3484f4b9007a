//! Which addresses belong to an API server, as pure code.
//!
//! A token alone is not proof, because the API server quotes it to the user when a call fails. It never quotes the URL
//! of a webhook that fails open. So while an address is unverified, each of our webhooks has a twin that fails open and
//! allows everything. Only an API server can call a twin, and its address is then stored for all replicas.

use std::{net::IpAddr, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::tokens::WebhookPath;

/// The last segment of every twin's path.
pub(super) const TWIN_SEGMENT: &str = "caller-check.trimtab.dev";
/// How long the twins stay, during which the API server makes each call twice. client-go retries for as long.
const CHECK: Duration = Duration::from_secs(10);
/// Past this many addresses, the oldest are dropped, and are checked again if they still call.
const MAX_ADDRESSES: usize = 128;
const TWIN_TIMEOUT_SECONDS: u64 = 2;

pub(super) fn annotation(component: &str) -> String {
    format!("callers.webhooks.trimtab.dev/{component}")
}

/// The twin of a stored webhook, which is called for the same requests.
pub(super) fn twin(webhook: &Value, client_config: Value) -> Value {
    let mut twin = webhook.clone();
    let name = format!("caller-check.{}", webhook["name"].as_str().unwrap_or_default());
    let fields = json!({ "name": name, "failurePolicy": "Ignore", "sideEffects": "None", "timeoutSeconds": TWIN_TIMEOUT_SECONDS });
    json_patch::merge(&mut twin, &fields);
    twin["clientConfig"] = client_config;
    twin
}

/// Of one component, in one configuration.
#[derive(Default)]
pub(super) struct Callers {
    annotation: String,
    pub(super) twin_route: String,
    /// Whether to register the twins while no address is known, so that the first request need not be retried.
    expects_remote: bool,
    /// Oldest first.
    stored: Vec<IpAddr>,
    unstored: Vec<IpAddr>,
    /// When this replica first saw the twins that are stored now.
    twins_since: Option<Instant>,
    last_request: Option<Instant>,
}

impl Callers {
    pub(super) fn new(component: &str, twin_route: String, expects_remote: bool) -> Self {
        Self { annotation: annotation(component), twin_route, expects_remote, ..Self::default() }
    }

    /// Takes the configuration as it is now, which is null if there is none.
    pub(super) fn set_stored(&mut self, configuration: &Value, now: Instant) {
        let text = configuration["metadata"]["annotations"][&self.annotation].as_str().unwrap_or_default();
        self.stored = text.split(',').filter_map(|address| address.trim().parse().ok()).collect();
        self.unstored.retain(|address| !self.stored.contains(address));
        let has_twins = WebhookPath::all_in(configuration).any(|path| path.route == self.twin_route);
        self.twins_since = has_twins.then(|| self.twins_since.unwrap_or(now));
    }

    pub(super) fn knows(&self, address: IpAddr) -> bool {
        self.stored.contains(&address) || self.unstored.contains(&address)
    }

    /// Takes the address of a twin's caller, and tells whether it is new.
    pub(super) fn learn(&mut self, address: IpAddr) -> bool {
        let is_new = !self.knows(address) && self.unstored.len() < MAX_ADDRESSES;
        self.unstored.extend(is_new.then_some(address));
        is_new
    }

    /// Notes that an unknown address has sent a valid token, and tells whether the twins are yet to be stored.
    pub(super) fn request_check(&mut self, now: Instant) -> bool {
        self.last_request = Some(now);
        self.twins_since.is_none()
    }

    /// Twins that another replica has stored are left for a while, but never restored, so that replicas do not fight.
    pub(super) fn check_ends(&self, now: Instant) -> Option<Instant> {
        self.last_request.max(self.twins_since).map(|since| since + CHECK).filter(|end| now < *end)
    }

    pub(super) fn wants_twins(&self, now: Instant) -> bool {
        self.check_ends(now).is_some()
            || (self.expects_remote && self.stored.is_empty() && self.unstored.is_empty())
    }

    /// The annotations to merge into the configuration's.
    pub(super) fn annotations(&self) -> Value {
        let all: Vec<_> = self.stored.iter().chain(&self.unstored).map(IpAddr::to_string).collect();
        let newest = all[all.len().saturating_sub(MAX_ADDRESSES)..].join(",");
        json!({ &self.annotation: Some(newest).filter(|it| !it.is_empty()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTE: &str = "/part/validate/caller-check.trimtab.dev";

    fn stored(addresses: &str, has_twins: bool) -> Value {
        let twins = has_twins.then(|| json!({ "clientConfig": { "url": format!("https://host{ROUTE}") } }));
        let annotations = json!({ "callers.webhooks.trimtab.dev/part": addresses });
        json!({ "metadata": { "annotations": annotations }, "webhooks": Vec::from_iter(twins) })
    }

    #[test]
    fn the_twins_stay_until_an_address_is_known_and_return_only_for_this_replicas_own_doubt() {
        let (mut callers, now) = (Callers::new("part", ROUTE.into(), true), Instant::now());
        callers.set_stored(&stored("", true), now);
        assert!(callers.wants_twins(now + CHECK * 9));
        callers.set_stored(&stored("10.0.0.1", true), now);
        assert_eq!([now, now + CHECK].map(|it| callers.wants_twins(it)), [true, false]);
        callers.set_stored(&stored("10.0.0.1", false), now);
        assert!(!callers.wants_twins(now));
        assert!(callers.request_check(now));
        assert_eq!([now, now + CHECK].map(|it| callers.wants_twins(it)), [true, false]);
    }

    #[test]
    fn a_stored_list_is_extended_and_loses_its_oldest_past_the_limit() {
        let mut callers = Callers::new("part", ROUTE.into(), true);
        callers.set_stored(&stored("10.0.0.1, fd00::1,junk", false), Instant::now());
        assert!(!callers.learn([10, 0, 0, 1].into()) && callers.learn([10, 0, 0, 2].into()));
        let list = |callers: &Callers| callers.annotations()[annotation("part")].as_str().unwrap().to_owned();
        assert_eq!(list(&callers), "10.0.0.1,fd00::1,10.0.0.2");
        (0..126).for_each(|host| assert!(callers.learn([10, 0, 1, host].into())));
        assert!(list(&callers).starts_with("fd00::1,") && list(&callers).ends_with(",10.0.1.125"));
    }
}
