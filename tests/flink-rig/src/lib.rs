//! What the Flink operator's tests and benchmark share. It panics where a test would fail.
#![allow(clippy::unwrap_used, clippy::panic, clippy::missing_panics_doc, reason = "it is part of the tests")]

pub mod contract;
mod operator;
mod server;
mod stand_in;
mod tripwire;
mod user;

pub use self::{
    operator::{Crashing, HOME, Operator, Setup, install},
    server::{Files, Server},
    stand_in::{Origin, Run, StandIn},
    tripwire::Tripwire,
    user::{User, with},
};

/// A client that sends every request to `proxy`, if there is one.
pub fn client(proxy: Option<&str>) -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    proxy
        .into_iter()
        .fold(builder, |builder, url| builder.proxy(reqwest::Proxy::http(url).unwrap()))
        .build()
        .unwrap()
}
