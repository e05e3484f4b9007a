//! The proxy's faults below HTTP.

use std::{io::ErrorKind, pin::pin};

use tokio::net::TcpStream;
use trimtab_testkit::{Match, eventually};

use crate::{
    create,
    rig::{JSON, Rig, stays_pending},
};

#[tokio::test]
async fn a_frozen_connection_is_silent_while_new_ones_work() {
    let rig = Rig::new().await;
    let mut watch = rig.raw.watch().await;
    rig.proxy.freeze_connections();
    create(&rig.direct, "c").await.unwrap();
    rig.proxy.watches(&Match::any()).freeze();
    assert!(stays_pending(rig.raw.get("/a")).await);
    assert_eq!(rig.proxy.count(&Match::any()), 1);
    rig.proxy.watches(&Match::any()).thaw();
    assert!(stays_pending(watch.more()).await);
    rig.proxied.get("a").await.unwrap();
    rig.proxy.heal();
    assert_eq!(watch.event().await["object"]["metadata"]["name"], "c");
}

#[tokio::test]
async fn a_frozen_connection_hides_even_that_it_was_closed() {
    let rig = Rig::new().await;
    let [_, http1] = rig.both();
    let mut watch = http1.watch().await;
    rig.proxy.freeze_connections();
    rig.proxy.watches(&Match::any()).cut();
    assert!(stays_pending(watch.more()).await);
    rig.proxy.heal();
    assert!(watch.finish().await.is_err());
}

#[tokio::test]
async fn a_frozen_network_holds_new_connections_too() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    proxy.freeze_network();
    let mut get = pin!(raw.get("/a"));
    assert!(stays_pending(&mut get).await);
    proxy.heal();
    assert_eq!(get.await.code, 200);
}

#[tokio::test]
async fn connections_are_refused_until_healed_and_end_with_the_proxy() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    let address = proxy.config().cluster_url.authority().unwrap().to_string();
    let mut watch = raw.watch().await;
    proxy.refuse_connections();
    assert!(watch.finish().await.is_err());
    // A child that another test is spawning holds a copy of the listener until it runs its program.
    eventually("a refusal", || async {
        TcpStream::connect(&address).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    })
    .await;
    proxy.heal();
    eventually("a new connection", || raw.try_get("/a", JSON)).await;
    let mut watch = raw.watch().await;
    drop(proxy);
    assert!(watch.finish().await.is_err());
}
