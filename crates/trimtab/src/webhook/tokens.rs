//! Which request paths the API server has been given, as pure code.
//!
//! The API server presents no credentials by default, so each stored webhook's path has a random token, which only
//! readers of the configuration know. The API server quotes that path to a user whenever a call fails. So a token is
//! replaced on any sign that it may have been quoted, and the caller's [address](super::callers) is checked too.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use itertools::Itertools;
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tokio::time::Instant;

/// How long a path works after it has left the configuration. Each API server learns of that by a watch of its own.
const GRACE: Duration = Duration::from_secs(10);
/// Counted from a token's first use, so that an idle process writes nothing.
const LIFETIME: Duration = Duration::from_hours(1);
/// Past this many addresses, all are forgotten.
const MAX_CALLERS: usize = 1024;
const TOKEN_PREFIX: &str = "token-";
const TOKEN_BYTES: usize = 16;

/// Random bytes, from which new tokens are derived.
pub(super) type Seed = [u8; 32];

/// The end of a webhook's path: `/TOKEN/COMPONENT/VERB/SEGMENT`. It has no `Debug`, to keep tokens out of logs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct WebhookPath {
    pub(super) token: Option<String>,
    /// The last three segments, which choose the handler.
    pub(super) route: String,
}

impl WebhookPath {
    /// What comes before those segments is ignored, since a proxy in front of us may leave the URL's own path in place.
    pub(super) fn parse(path: &str) -> Self {
        let (before, route) = path.split_at(path.rmatch_indices('/').nth(2).map_or(0, |(start, _)| start));
        let token = before.rsplit('/').next().filter(|segment| is_token(segment));
        Self { token: token.map(str::to_owned), route: route.to_owned() }
    }

    /// The path of one webhook of a stored configuration.
    pub(super) fn of(webhook: &Value) -> Self {
        let config = &webhook["clientConfig"];
        Self::parse(config["url"].as_str().or(config["service"]["path"].as_str()).unwrap_or_default())
    }

    pub(super) fn all_in(configuration: &Value) -> impl Iterator<Item = Self> {
        configuration["webhooks"].as_array().into_iter().flatten().map(Self::of)
    }
}

#[derive(Default)]
struct Accepted {
    /// `None` while the path is in the configuration.
    expires: Option<Instant>,
    first_used: Option<Instant>,
    is_exposed: bool,
}

impl Accepted {
    fn is_valid(&self, now: Instant) -> bool {
        self.expires.is_none_or(|expires| now < expires)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Unknown,
    Admit,
    /// Admit the request, and then replace the exposed tokens.
    AdmitAndRotate,
}

/// The paths that one configuration has, or had a moment ago.
#[derive(Default)]
pub(super) struct Tokens {
    paths: HashMap<WebhookPath, Accepted>,
    callers: HashSet<IpAddr>,
}

impl Tokens {
    /// Takes the configuration as it is now, which is null if there is none.
    pub(super) fn set_stored(&mut self, configuration: &Value, now: Instant) {
        for accepted in self.paths.values_mut() {
            accepted.expires.get_or_insert(now + GRACE);
        }
        for path in WebhookPath::all_in(configuration) {
            self.paths.entry(path).or_default().expires = None;
        }
        self.paths.retain(|_, accepted| accepted.is_valid(now));
    }

    /// Takes a version of the configuration that may have been replaced already.
    pub(super) fn add_recent(&mut self, configuration: &Value, now: Instant) {
        for path in WebhookPath::all_in(configuration) {
            let new = Accepted { expires: Some(now), ..Accepted::default() };
            if let Some(expires) = &mut self.paths.entry(path).or_insert(new).expires {
                *expires = now + GRACE;
            }
        }
    }

    /// Judges a request. `caller` is `None` for a trusted address.
    pub(super) fn judge(&mut self, path: &WebhookPath, caller: Option<IpAddr>, now: Instant) -> Verdict {
        // A path that is stored without a token is one that the API server calls so.
        let open = WebhookPath { token: None, route: path.route.clone() };
        if self.paths.get(&open).is_some_and(|it| it.is_valid(now)) {
            return Verdict::Admit;
        }
        let Some(accepted) = self.paths.get_mut(path).filter(|it| it.is_valid(now)) else {
            return Verdict::Unknown;
        };
        let is_old = now >= *accepted.first_used.get_or_insert(now) + LIFETIME;
        if self.callers.len() >= MAX_CALLERS {
            self.callers.clear();
        }
        // An address is new for the first review after an outage, during which every token may have been quoted,
        // and for whoever uses a quoted token. Only an API server learns the next ones.
        if caller.is_some_and(|address| self.callers.insert(address)) {
            self.paths.values_mut().for_each(|it| it.is_exposed = true);
            return Verdict::AdmitAndRotate;
        }
        if is_old && self.expose(path) { Verdict::AdmitAndRotate } else { Verdict::Admit }
    }

    /// Marks a token for replacement, and returns whether it was unmarked.
    pub(super) fn expose(&mut self, path: &WebhookPath) -> bool {
        self.paths.get_mut(path).is_some_and(|it| !std::mem::replace(&mut it.is_exposed, true))
    }

    /// The token to store for a route, whose webhook has the token `stored`.
    pub(super) fn wanted(&self, route: &str, stored: Option<&str>, seed: &Seed) -> String {
        let known = || self.paths.iter().filter(|(path, _)| path.route == route);
        let is_exposed =
            |token| known().any(|(path, it)| it.is_exposed && path.token.as_deref() == Some(token));
        let reusable = match stored {
            Some(token) => Some(token).filter(|token| !is_exposed(token)),
            // If something keeps removing the token, a new one each time would cost the API server a new connection.
            None => known().filter(|(_, it)| !it.is_exposed).find_map(|(path, _)| path.token.as_deref()),
        };
        reusable.map_or_else(|| format!("{TOKEN_PREFIX}{}", derive(seed, route)), str::to_owned)
    }
}

fn is_token(segment: &str) -> bool {
    let digits = segment.strip_prefix(TOKEN_PREFIX).unwrap_or_default();
    digits.len() == 2 * TOKEN_BYTES && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Random digits for one purpose, which tell nothing of those for another. So a quoted token opens no other webhook.
pub(super) fn derive(seed: &Seed, purpose: &str) -> String {
    let hash = digest(&SHA256, &[seed, purpose.as_bytes()].concat());
    format!("{:02x}", hash.as_ref().iter().take(TOKEN_BYTES).format(""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ROUTE: &str = "/part/validate/a";
    const ONE: &str = "token-11111111111111111111111111111111";
    const TWO: &str = "token-22222222222222222222222222222222";
    const SEED: Seed = [7; 32];

    fn stored(prefix: &str) -> Value {
        json!({ "webhooks": [{ "clientConfig": { "url": format!("https://host/token-service/{prefix}{ROUTE}") } }] })
    }

    fn judge(tokens: &mut Tokens, prefix: &str, caller: u8, now: Instant) -> Verdict {
        let caller = (caller > 0).then(|| [10, 0, 0, caller].into());
        tokens.judge(&WebhookPath::parse(&format!("/{prefix}{ROUTE}")), caller, now)
    }

    #[test]
    fn a_path_works_while_it_is_stored_and_for_the_grace_period() {
        let (mut tokens, now) = (Tokens::default(), Instant::now());
        tokens.set_stored(&stored(""), now);
        tokens.set_stored(&stored(ONE), now);
        let verdicts = |tokens: &mut _, now| ["", ONE, TWO].map(|it| judge(tokens, it, 0, now));
        assert_eq!(verdicts(&mut tokens, now), [Verdict::Admit, Verdict::Admit, Verdict::Admit]);
        let later = now + GRACE;
        assert_eq!(verdicts(&mut tokens, later), [Verdict::Unknown, Verdict::Admit, Verdict::Unknown]);
        tokens.set_stored(&stored(TWO), later);
        assert_eq!(verdicts(&mut tokens, later), [Verdict::Unknown, Verdict::Admit, Verdict::Admit]);
        assert_eq!(
            verdicts(&mut tokens, later + GRACE),
            [Verdict::Unknown, Verdict::Unknown, Verdict::Admit]
        );
    }

    #[test]
    fn a_token_is_replaced_for_a_new_caller_and_an_hour_after_its_first_use() {
        let (mut tokens, now) = (Tokens::default(), Instant::now());
        tokens.set_stored(&stored(ONE), now);
        assert_eq!(tokens.wanted(ROUTE, Some(ONE), &SEED), ONE);
        assert_eq!(judge(&mut tokens, ONE, 1, now), Verdict::AdmitAndRotate);
        assert_eq!(tokens.wanted(ROUTE, Some(ONE), &SEED), format!("{TOKEN_PREFIX}{}", derive(&SEED, ROUTE)));

        tokens.set_stored(&stored(TWO), now);
        let first_use = now + LIFETIME * 5;
        assert_eq!(judge(&mut tokens, TWO, 1, first_use), Verdict::Admit);
        assert_eq!(tokens.wanted(ROUTE, Some(TWO), &SEED), TWO);
        assert_eq!(judge(&mut tokens, TWO, 1, first_use + LIFETIME), Verdict::AdmitAndRotate);
        assert_ne!(tokens.wanted(ROUTE, Some(TWO), &SEED), TWO);
    }

    #[test]
    fn a_token_that_was_removed_a_moment_ago_is_stored_again() {
        let (mut tokens, now) = (Tokens::default(), Instant::now());
        tokens.set_stored(&stored(ONE), now);
        tokens.set_stored(&stored(""), now);
        assert_eq!(tokens.wanted(ROUTE, None, &SEED), ONE);
        tokens.set_stored(&stored(""), now + GRACE);
        assert_eq!(tokens.wanted(ROUTE, None, &SEED), format!("{TOKEN_PREFIX}{}", derive(&SEED, ROUTE)));
    }
}
