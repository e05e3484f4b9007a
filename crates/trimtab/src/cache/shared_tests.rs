use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Status;

use super::*;
use crate::{ResourceType, Scope, cache::barrier::MAX_WAITS};

const SECOND: Duration = Duration::from_secs(1);

/// A cache of every namespace. It has no watch, so nothing connects.
fn cache() -> Cache {
    let mut config = kube::Config::new("https://cluster.invalid".parse().unwrap());
    config.root_cert = Some(Vec::new());
    let api = ApiClient::new(config, crate::client::Settings::default()).unwrap();
    let cache =
        Cache::new(api, Query::new(ResourceType::of::<ConfigMap>()), WatchScope::All, ManagedFields::Dropped);
    cache.set_parts(&BTreeSet::from([Partition::all()]));
    cache
}

fn refusal(code: u16) -> Error {
    Error::new("list", ErrorKind::Api(Status::failure("no", "Refused").with_code(code).boxed()))
}

/// Records a write made a second ago, and returns that time.
fn wrote(cache: &Cache, key: &Key, wait: Wait) -> Instant {
    let time = Instant::now().checked_sub(SECOND).unwrap();
    cache.state.write().barriers.add(key, wait, time);
    time
}

fn read_waits(cache: &Cache, key: &Key) -> bool {
    cache.state.read().barriers.holds_key(key, Instant::now())
}

#[tokio::test]
async fn a_write_is_waited_for_though_the_first_list_of_a_resource_that_was_absent_fails() {
    let (cache, part, key) = (cache(), Partition::all(), Key::new("a", "b"));
    cache.absent(&part, refusal(404), Instant::now());
    wrote(&cache, &key, Wait::Version(10));
    cache.failed(&part, refusal(429));
    assert!(cache.is_absent(&part) && read_waits(&cache, &key));
    cache.replace(&part, Vec::new(), "10", Instant::now(), ManagedFields::Dropped);
    assert!(!cache.is_absent(&part) && !read_waits(&cache, &key));
}

#[tokio::test]
async fn writes_are_not_remembered_while_reads_fail_for_want_of_a_first_list() {
    let (cache, key) = (cache(), Key::new("a", "b"));
    wrote(&cache, &key, Wait::Version(10));
    cache.failed(&Partition::all(), refusal(403));
    assert!(!read_waits(&cache, &key));
}

#[tokio::test]
async fn a_write_that_is_shown_holds_no_read_once_the_one_before_it_is_given_up() {
    let (cache, key) = (cache(), Key::new("a", "b"));
    let first = wrote(&cache, &key, Wait::Version(10));
    let later = first + cache.api.settings().read_wait + SECOND;
    cache.state.write().barriers.add(&key, Wait::Gone("u".into()), later);
    cache.confirm(&Partition::all(), later);
    assert!(cache.state.read().barriers.is_empty());
}

#[tokio::test]
async fn a_404_ends_only_the_waits_for_writes_made_before_it_was_asked_for() {
    let (cache, part, key) = (cache(), Partition::all(), Key::new("a", "b"));
    let written = wrote(&cache, &key, Wait::Version(10));
    cache.absent(&part, refusal(404), written.checked_sub(SECOND).unwrap());
    assert!(read_waits(&cache, &key));
    cache.absent(&part, refusal(404), written + SECOND);
    assert!(!read_waits(&cache, &key));
}

#[tokio::test]
async fn too_many_unseen_writes_become_one_wait_for_their_namespace_to_catch_up() {
    let cache = cache();
    let parts = WatchScope::Scope(Scope::namespaces(["down", "up"])).parts().unwrap();
    cache.set_parts(&parts);
    let (down, commands) = (parts.first().unwrap(), cache.commands());
    let [written, other, elsewhere] =
        [("down", "a"), ("down", "b"), ("up", "a")].map(|(namespace, name)| Key::new(namespace, name));
    let first = wrote(&cache, &written, Wait::Version(10));
    for _ in 1..MAX_WAITS {
        cache.state.write().barriers.add(&written, Wait::Version(10), first);
    }

    // The object is absent, but its creation is among the waits that are dropped.
    cache.expect(&other, Wait::Gone("u".into()));
    assert_eq!(cache.state.read().barriers.keys(), std::slice::from_ref(&other));
    assert!(commands.has_changed().unwrap() && !read_waits(&cache, &elsewhere));
    let holds = |namespace| cache.state.read().barriers.holds_namespace(namespace, first);
    assert_eq!([None, Some("down"), Some("up")].map(holds), [true, true, false]);

    cache.confirm(down, first);
    assert!(read_waits(&cache, &written));
    cache.confirm(down, Instant::now() + SECOND);
    assert!(cache.state.read().barriers.is_empty());
}

#[tokio::test]
async fn the_first_429_of_each_namespace_is_routine_and_no_other_error_is() {
    let cache = cache();
    let parts = WatchScope::Scope(Scope::namespaces(["a", "b"])).parts().unwrap();
    cache.set_parts(&parts);
    for part in &parts {
        assert!(cache.is_routine(part, &refusal(429)) && !cache.is_routine(part, &refusal(403)));
        cache.failed(part, refusal(429));
        assert!(!cache.is_routine(part, &refusal(429)));
        cache.absent(part, refusal(404), Instant::now());
        assert!(cache.is_routine(part, &refusal(429)), "its CRD has just arrived");
    }
}
